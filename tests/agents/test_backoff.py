"""A worker's backoff after a fault, and the selection of a reviewer."""

import json
import time
from types import SimpleNamespace

import pytest
from harness import APPROVE_SCRIPT, WRITE_TASK_FILE_SCRIPT, make_step, make_worker
from replay_workers import CLAUDE_SUCCESS_SCRIPT, make_scripted_worker

from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.records.dispatch import Fault
from cockpit_tui.workers.backoff import MAX_BACKOFF_SECONDS
from cockpit_tui.workers.worker import Worker

QUOTA_EXHAUSTED_SCRIPT = """
echo '{"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": '$reset_time'}}'
echo '{"type": "result", "is_error": true, "api_error_status": 429, "result": "You have hit your limit"}'"""


@pytest.fixture
def clock(monkeypatch):
    """Replace `time.time()` with the `now` attribute of the returned object."""
    fake_clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(time, "time", lambda: fake_clock.now)
    return fake_clock


@pytest.fixture
def worker(tmp_path):
    return Worker(WorkerConfig(name="w", agent="command", command=["true"], count=4), tmp_path)


def test_run_waits_for_earliest_reset_when_all_workers_back_off(repo):
    script = f"""if [ -e "$NOTES/$WORKER_NAME" ]; then touch a; {CLAUDE_SUCCESS_SCRIPT}; exit; fi
    reset_time=$(($(date +%s) + RESET_SECONDS)); echo $reset_time > "$NOTES/$WORKER_NAME"{QUOTA_EXHAUSTED_SCRIPT}"""
    workers = [
        make_scripted_worker("claude", script, name=name, env={"WORKER_NAME": name, "RESET_SECONDS": reset_seconds})
        for name, reset_seconds in {"late": "9000", "early": "4"}.items()
    ]
    repo.write_config(*workers)
    result = repo.run_plan(make_step(1))
    dispatches = repo.export_workspace()["dispatches"]
    assert (result.exit_code, result.tasks["1"]["attempts"]) == (0, 1)
    assert [(dispatch["worker"], dispatch["status"]) for dispatch in dispatches] == [
        ("late", "unavailable"),
        ("early", "unavailable"),
        ("early", "done"),
    ]
    assert dispatches[-1]["created"] >= int((repo.records_directory / "early").read_text())
    messages = [event["text"] for event in map(json.loads, result.stdout.splitlines()) if event["type"] == "worker"]
    assert any(text.startswith("Worker late backs off until ") and "quota exhausted" in text for text in messages)


@pytest.mark.parametrize(("fault_kind", "initial_seconds"), [("login", 60), ("rate limit", 1)])
def test_backoff_grows_to_maximum_with_consecutive_faults(clock, worker, fault_kind, initial_seconds):
    delays = []
    for _ in range(12):
        worker.start_backoff(Fault(kind=fault_kind, message="", until=clock.now + 1))
        assert not worker.is_available
        retry_time = worker.build_state("r1").until
        delays.append(retry_time - clock.now)
        clock.now = retry_time
        assert worker.is_available and worker.next_free_seat == 0
    assert delays == sorted(delays)
    assert (delays[0], delays[-1]) == (initial_seconds, MAX_BACKOFF_SECONDS)


@pytest.mark.parametrize("fault_kind", ["login", "rate limit"])
def test_worker_uses_one_seat_until_backoff_is_reset(clock, worker, fault_kind):
    worker.start_backoff(Fault(kind=fault_kind, message="", until=clock.now + 1))
    clock.now = worker.build_state("r1").until
    worker.busy_seats.add(0)
    assert worker.next_free_seat is None
    worker.reset_backoff()
    assert (worker.next_free_seat, worker.build_state("r1").status) == (1, "ready")


@pytest.mark.parametrize(
    ("worker_count", "expected_reviewer"),
    [
        (1, "author (the same worker, in a fresh dispatch)"),
        (2, "same-vendor (another model)"),
        (3, "other-vendor (another vendor)"),
    ],
)
def test_most_independent_reviewer_is_selected_and_reported(repo, worker_count, expected_reviewer):
    script = f"if [ $COCKPIT_ROLE = coder ]; then {WRITE_TASK_FILE_SCRIPT}; else {APPROVE_SCRIPT}; fi"
    workers = [
        make_worker("author", script, ["coder", "reviewer"], vendor="a", model="m"),
        make_worker("same-vendor", script, ["reviewer"], vendor="a", model="n"),
        make_worker("other-vendor", script, ["reviewer"], vendor="b", model="o"),
    ]
    repo.write_config(*workers[:worker_count])
    assert repo.run_plan(make_step(1)).exit_code == 0
    final_report = next(report for report in repo.export_workspace()["reports"] if report["name"] == "final")
    assert f"reviewed by {expected_reviewer}" in final_report["body"]
