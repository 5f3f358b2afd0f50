"""Streams recorded from the real agents (`make test-agents ARGS=--record`), replayed through the real engine."""

import re
import signal
import time
from datetime import datetime
from functools import partial

import pytest
from harness import make_step, make_worker, wait_until
from real_agents import AGENT_NAMES, VENDOR_CLIS
from replay_workers import (
    REPLAY_SANDBOX,
    STREAMS_DIRECTORY,
    make_modified_replay_worker,
    make_replay_worker,
    make_scripted_worker,
)
from scenarios import FALLBACK_SCRIPT, FALLBACK_SETTINGS, FAULT_SCENARIOS, FINAL_REPLY, assert_failover, run_team_plan

from cockpit_tui.workers.faults import parse_retry_time
from cockpit_tui.workers.vendors.codex_stream import classify_error_message, parse_quota_reset_time

FALLBACK_WORKER = make_worker("fallback", FALLBACK_SCRIPT) | FALLBACK_SETTINGS


def write_config_without_review(repo, *workers, **limits):
    repo.write_config(*workers, sandbox=REPLAY_SANDBOX, review={"enabled": False}, limits=limits)


def test_all_agents_write_in_one_plan_with_review_by_another_vendor(repo):
    repo.write_config(*map(make_replay_worker, AGENT_NAMES), sandbox=REPLAY_SANDBOX)
    coder_dispatches = {
        dispatch["worker"]: dispatch
        for dispatch in run_team_plan(repo, AGENT_NAMES)["dispatches"]
        if dispatch["request"]["specialist"]["role"] == "coder"
    }
    assert {dispatch["outcome"]["text"] for dispatch in coder_dispatches.values()} == {FINAL_REPLY}
    assert coder_dispatches["claude"]["usage"]["model"].startswith("claude-")
    assert {coder_dispatches[name]["usage"]["cached_tokens"] for name in VENDOR_CLIS} == {800}


@pytest.mark.parametrize("agent_name", AGENT_NAMES)
def test_reviewer_verdict_passes_validation(repo, agent_name):
    reviewer = make_replay_worker(agent_name, roles=["reviewer"])
    repo.write_config(make_worker("coder1", "touch a"), reviewer, sandbox=REPLAY_SANDBOX)
    assert repo.run_plan(make_step(1)).exit_code == 0


def test_every_cli_fault_is_classified_and_preserves_snapshot(repo):
    workers, expected_kinds = [], {}
    for agent_name in VENDOR_CLIS:
        for scenario, (_, fault_kind) in FAULT_SCENARIOS.items():
            worker_name = f"{agent_name} {scenario}"
            workers.append(make_replay_worker(agent_name, scenario, name=worker_name))
            expected_kinds[worker_name] = fault_kind
    write_config_without_review(repo, *workers, wait_seconds=0, budget_usd=1000)
    result = repo.run_plan(*(make_step(index, assignee=name) for index, name in enumerate(expected_kinds)))
    export = repo.export_workspace()
    faults = {dispatch["worker"]: dispatch["outcome"]["fault"] for dispatch in export["dispatches"]}
    assert {name: fault and fault["kind"] for name, fault in faults.items()} == expected_kinds
    assert result.exit_code == 4
    assert {task["failure_count"] for task in export["tasks"]} == {0}
    for dispatch in export["dispatches"]:
        assert repo.read_branch_file("begun.txt", dispatch["outcome"]["snapshot"]["commit"]) == "so far"
    assert faults["claude plan used up"]["until"] and faults["codex plan used up"]["until"]
    assert faults["gemini 429, retry after 600 s"]["until"] > time.time() + 300
    assert "claude auth login" in faults["claude 401"]["message"]
    assert "codex login" in faults["codex 401"]["message"]


@pytest.mark.parametrize("agent_name", VENDOR_CLIS)
def test_fallback_worker_continues_from_snapshot(repo, agent_name):
    write_config_without_review(repo, make_replay_worker(agent_name, "out of credit"), FALLBACK_WORKER)
    assert_failover(repo, repo.run_plan(make_step(1)), agent_name, "out of credit")


def test_idle_timeout_is_stream_fault_and_uses_no_attempt(repo):
    idle_worker = make_scripted_worker("claude", 'echo "so far" > begun.txt; exec sleep 600')
    write_config_without_review(repo, idle_worker, FALLBACK_WORKER, idle_seconds=2)
    assert_failover(repo, repo.run_plan(make_step(1)), "claude", "stream hangs")


def test_rate_limit_is_detected_on_stderr_of_older_gemini(repo):
    message = "Attempt 1 failed: Resource has been exhausted. Retrying after 59000ms"
    worker = make_scripted_worker("gemini", f"echo '{message}...' >&2; exec sleep 600")
    write_config_without_review(repo, worker, wait_seconds=0)
    assert f"gemini: rate limit: {message}" in repo.run_plan(make_step(1)).summary["detail"]


def test_unknown_and_malformed_events_are_ignored(repo):
    event_types = ("unknown", "assistant", "stream_event", "item.completed", "error", None)
    invalid_events = [
        *({"type": event_type} for event_type in event_types),
        {"type": "assistant", "message": {"id": 1, "content": [None]}},
        {"type": "item.completed", "item": {"type": "file_change", "changes": 5}},
        {"method": "session/update", "params": {"update": {"sessionUpdate": "unknown"}}},
        {"method": "_vendor/unknown", "params": {}},
        {"kept": "forged", "usage": {}},  # the format of an ACP receipt
        {"id": 77, "result": {}},
        *(7, "text", None, [{}]),
    ]

    def insert_invalid_events(entries):
        for entry in entries:
            yield from ({"out": event} for event in invalid_events)
            yield entry

    workers = [make_modified_replay_worker(repo, name, "coder", insert_invalid_events) for name in AGENT_NAMES]
    write_config_without_review(repo, *workers)
    assert repo.run_plan(*(make_step(name, assignee=name) for name in AGENT_NAMES)).exit_code == 0
    assert [dispatch["outcome"]["text"] for dispatch in repo.export_workspace()["dispatches"]] == [FINAL_REPLY] * 4


def test_dispatch_is_done_on_final_event_and_not_on_process_exit(repo):
    def exit_after_first_write(exit_code, entries):
        write_index = next(index for index, entry in enumerate(entries) if "file" in entry)
        return [*entries[: write_index + 1], {"exit": exit_code}]

    workers = [
        make_modified_replay_worker(
            repo, name, "coder", partial(exit_after_first_write, exit_code), name=f"{name}{exit_code}"
        )
        for name in VENDOR_CLIS
        for exit_code in (0, 9)
    ]
    workers.append(make_modified_replay_worker(repo, "claude", "coder", lambda entries: entries[:-1], name="no-exit"))
    write_config_without_review(repo, *workers, wait_seconds=0, attempts=1, replans=0)
    repo.run_plan(*(make_step(worker["name"], assignee=worker["name"]) for worker in workers))
    assert {dispatch["worker"]: dispatch["status"] for dispatch in repo.export_workspace()["dispatches"]} == {
        **{f"{name}0": "unavailable" for name in VENDOR_CLIS},
        **{f"{name}9": "failed" for name in VENDOR_CLIS},
        "no-exit": "done",
    }


def test_misconfigured_workers_are_reported_with_fix(repo):
    usage_error_script = "echo 'error: unknown option' >&2; exit 1"
    write_config_without_review(
        repo,
        *(make_replay_worker(name, env={"VERSION": "0.1.2"}) for name in VENDOR_CLIS),
        {"name": "missing", "agent": "codex"},
        make_replay_worker("claude", name="keyless", api_key_env="NO_SUCH_KEY"),
        make_scripted_worker("claude", usage_error_script, name="incompatible", env={"ANTHROPIC_API_KEY": "dummy"}),
    )
    result = repo.run_plan(make_step(1))
    detail = result.summary["detail"]
    assert result.exit_code == 4
    assert len(re.findall(r"0\.1\.2 is too old: Cockpit needs [\d.]+ or later\. .*npm", detail)) == 3
    assert "'codex' is missing. Get the latest" in detail
    assert "$NO_SUCH_KEY is not set" in detail
    assert "unknown option" in detail
    assert len(repo.export_workspace()["dispatches"]) == 4


def test_agent_is_stopped_at_allowance(repo):
    workers = [make_replay_worker(name, price={"input": 5000, "output": 0}) for name in ("claude", "gemini")]
    write_config_without_review(repo, *workers, attempts=1, budget_usd=4, replans=0)
    repo.run_plan(make_step(1, assignee="claude"), make_step(2, assignee="gemini"))
    errors = [dispatch["outcome"]["error"] for dispatch in repo.export_workspace()["dispatches"]]
    assert ["share of the budget" in error for error in errors] == [True, True]


def test_resume_does_not_repeat_acp_turn_that_finished_before_kill(repo):
    worker = make_replay_worker("opencode")
    command_ignoring_sigterm = ["sh", "-c", 'trap "" TERM; echo >> "$NOTES/starts"; "$@"', "sh", *worker["command"]]
    write_config_without_review(repo, worker | {"command": command_ignoring_sigterm})
    process = repo.start_plan(make_step(1))
    wait_until(lambda: list((repo.root / ".git" / "cockpit").rglob("*.receipt")) or process.poll() is not None)
    process.send_signal(signal.SIGKILL)
    process.wait()
    repo.resume_run()
    (dispatch,) = repo.export_workspace()["dispatches"]
    assert (dispatch["outcome"]["text"], repo.read_branch_file("opencode.txt")) == (FINAL_REPLY, "by opencode")
    assert dispatch["cost_usd"] > 0
    assert (repo.records_directory / "starts").read_text() == "\n"


@pytest.mark.parametrize(
    ("message", "expected_kind"),
    [
        ("unexpected status 503 Service Unavailable: rate limit of the gateway", "outage"),
        ("unexpected status 404 Not Found: no such model", "misconfigured"),
        ("Your access token could not be refreshed because your refresh token has expired.", "login"),
        ("Selected model is at capacity. Please try a different model.", "outage"),
        ("Codex ran out of room in the model's context window.", None),
        ('{"error": {"message": "Invalid value: rate limit"}}', None),
    ],
)
def test_codex_errors_without_recording_are_classified(message, expected_kind):
    assert classify_error_message(message) == expected_kind


def test_quota_reset_time_is_parsed_with_date():
    assert parse_quota_reset_time("or try again at Feb 2nd, 2031 12:05 AM.") == datetime(2031, 2, 2, 0, 6).timestamp()


def test_quota_reset_time_is_parsed_without_date():
    assert datetime.fromtimestamp(parse_quota_reset_time("Try again at 12:30 PM.")).strftime("%H:%M") == "12:31"


@pytest.mark.parametrize(
    ("message", "delay_seconds"),
    [("will reset after 1h2m3s.", 3723), ("try again in 250ms", 0.25), ("Retry in 2 minutes", 120)],
)
def test_retry_time_is_parsed_from_delay(message, delay_seconds):
    assert time.time() + delay_seconds <= parse_retry_time(message) <= time.time() + delay_seconds


def test_retry_time_is_none_without_delay():
    assert parse_retry_time("Try again later.") is None


def test_recordings_contain_no_machine_paths():
    root_directories = {
        directory
        for recording_path in STREAMS_DIRECTORY.iterdir()
        for directory in re.findall(r"(?<![\w:/.~])/\w+(?=/)", recording_path.read_text())
    }
    assert root_directories <= {"/checkout", "/seat", "/bin", "/programs"}
