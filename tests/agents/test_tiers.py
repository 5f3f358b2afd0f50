"""The default pool's tiers, the state that they share, and routing by remaining quota."""

import json
import shlex
import sqlite3
import time
from contextlib import closing

import pytest
from harness import make_step
from replay_workers import CLAUDE_SUCCESS_SCRIPT, make_modified_replay_worker, make_scripted_worker

from cockpit_tui.config.worker_discovery import build_cli_workers
from cockpit_tui.pm.routing.router import Router, WorkerRequirements
from cockpit_tui.queries.accounts import count_seats
from cockpit_tui.records.config import Config
from cockpit_tui.records.dispatch import Fault
from cockpit_tui.records.quota import QuotaWindow, merge_quota_windows
from cockpit_tui.workers.worker import create_workers
from cockpit_tui.workspace.migrations import MIGRATIONS
from cockpit_tui.workspace.transaction import Transaction

MISSING_MODEL_FAULT = Fault(kind="misconfigured", message="no such model", is_model_specific=True)
TASK_WORK = {"is_task_work": True, "task_kind": "bug"}


def create_default_workers(root, executables=("claude", "codex")):
    """Return the discovered workers of `executables`, with a program that is never started."""
    configs = [config for executable in executables for config in build_cli_workers(executable)]
    return create_workers([config.model_copy(update={"command": ["true"]}) for config in configs], root)


@pytest.fixture
def workers(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return create_default_workers(tmp_path)


def select_worker_name(workers, role="coder", **fields):
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        for migration in MIGRATIONS:
            migration(connection)
        router, requirements = (
            Router(Config(), workers, Transaction(connection)),
            WorkerRequirements(role, "standard", **fields),
        )
        available_workers = [worker for worker in router.find_eligible_workers(requirements, 1) if worker.is_available]
        worker, _ = router.select_worker(requirements, router.filter_preferred_workers(requirements, available_workers))
        return worker.name


def make_window(used_fraction, remaining_seconds=3600):
    return QuotaWindow(duration_minutes=300, used_fraction=used_fraction, reset_time=time.time() + remaining_seconds)


@pytest.mark.parametrize(
    ("role", "fields", "expected_name"),
    [
        ("coder", TASK_WORK, "claude-fast"),
        ("planner", {"minimum_tier": "strong"}, "claude-strong"),
        ("reviewer", {"author": "claude-fast"}, "codex-standard"),
        ("coder", TASK_WORK | {"failed_workers": ("claude",)}, "claude-strong"),
        ("coder", TASK_WORK | {"assigned_worker": "codex"}, "codex"),
        ("coder", TASK_WORK | {"conversation_worker": "codex"}, "codex"),
    ],
)
def test_default_pool_routes_by_tier_and_keeps_the_released_names(workers, role, fields, expected_name):
    assert select_worker_name(workers, role, **fields) == expected_name


def test_single_cli_reviews_its_standard_model_with_its_strong_one(workers):
    claude_workers = {name: worker for name, worker in workers.items() if name.startswith("claude")}
    assert select_worker_name(claude_workers, "reviewer", author="claude-standard") == "claude-strong"


def test_tiers_of_one_cli_share_their_seats(workers):
    workers["claude-fast"].busy_seats.update(range(4))
    assert (workers["claude-strong"].next_free_seat, workers["codex-strong"].next_free_seat) == (None, 0)
    assert count_seats(worker.build_state("r1") for worker in workers.values()) == 8


@pytest.mark.parametrize(("is_model_specific", "expected_count"), [(False, 4), (True, 1)])
def test_backoff_is_shared_unless_it_is_specific_to_a_model_and_is_restored(
    workers, tmp_path, is_model_specific, expected_count
):
    workers["claude-strong"].start_backoff(
        Fault(kind="quota exhausted", message="", is_model_specific=is_model_specific)
    )
    restored_workers = create_default_workers(tmp_path)
    for name, worker in workers.items():
        restored_workers[name].restore_state(worker.build_state("r1"))
    for pool in (workers, restored_workers):
        assert sum(not worker.is_available for worker in pool.values()) == expected_count


def test_fallback_takes_the_step_that_is_assigned_to_a_missing_model(workers):
    assert select_worker_name(workers, assigned_worker="codex-strong", **TASK_WORK) == "codex-strong"
    workers["codex-strong"].start_backoff(MISSING_MODEL_FAULT)
    assert select_worker_name(workers, assigned_worker="codex-strong", **TASK_WORK) == "codex"


def test_cli_whose_models_are_all_missing_still_reviews(workers):
    for tier in ("fast", "standard", "strong"):
        workers[f"codex-{tier}"].start_backoff(MISSING_MODEL_FAULT)
    assert select_worker_name(workers, "reviewer", author="claude-fast") == "codex"


@pytest.mark.parametrize(
    ("claude_window", "codex_window", "expected_name"),
    [
        ((0.89,), (0,), "claude-fast"),
        ((0.9,), (0,), "codex-fast"),
        ((0.9, -1), (0,), "claude-fast"),
        ((0.95,), (0.95,), "claude-fast"),
    ],
)
def test_work_leaves_an_account_with_low_quota_until_its_reset(workers, claude_window, codex_window, expected_name):
    workers["claude-strong"].account.quota = [make_window(*claude_window)]
    workers["codex"].account.quota = [make_window(*codex_window)]
    assert select_worker_name(workers, **TASK_WORK) == expected_name


def test_late_quota_report_does_not_raise_the_remaining_quota():
    assert merge_quota_windows([make_window(0.95)], [make_window(0.5)])[0].used_fraction == 0.95


def test_quota_report_of_a_new_period_replaces_the_old_one():
    assert merge_quota_windows([make_window(0.95)], [make_window(0.1, 18_000)])[0].used_fraction == 0.1


def test_quota_in_the_stream_moves_the_next_task_and_is_shown_in_status(repo):
    reset_time = int(time.time()) + 3600
    windows = {
        "five_hour": {"utilization": 0.93, "resetsAt": reset_time},
        "seven_day": {"utilization": "malformed", "resetsAt": reset_time},
    }
    event = json.dumps({"type": "rate_limit_event", "rate_limit_info": {"unifiedWindows": windows}})
    work_script = f"touch $COCKPIT_TASK.txt; {CLAUDE_SUCCESS_SCRIPT}"
    shared_workers = [
        make_scripted_worker("claude", f"echo {shlex.quote(event)}; {work_script}", name=tier, tier=tier, account="max")
        for tier in ("standard", "fast")
    ]
    other_worker = make_scripted_worker("claude", work_script, name="other", tier="strong")
    repo.write_config(*shared_workers, other_worker, review={"enabled": False})
    result = repo.run_plan(make_step(1), make_step(2, 1, wait_for_merge=True))
    assert [result.tasks[key]["worker"] for key in "12"] == ["fast", "other"]
    assert result.summary["quota"] == [
        {"account": "max", "window_minutes": 300, "remaining_fraction": 0.07, "resets_at": reset_time}
    ]
    assert "Quota left for max: 7% of 5 h. Any other account is preferred" in repo.run_cli("status").stdout


def test_model_that_the_plan_lacks_uses_no_attempt_and_leaves_the_account_available(repo):
    message = "Claude Opus is not available with the Claude Pro plan."
    refusal = json.dumps({"type": "result", "is_error": True, "api_error_status": 400, "result": message})
    script = f"""case "$*" in *--model=opus*) echo {shlex.quote(refusal)}; exit 1;; esac
    touch a; {CLAUDE_SUCCESS_SCRIPT}"""
    configs = [config.model_dump(exclude_defaults=True) for config in build_cli_workers("claude")]
    repo.write_config(
        *(make_scripted_worker("claude", script, **config) for config in configs), review={"enabled": False}
    )
    result = repo.run_plan(make_step(1, assignee="claude-strong"))
    assert (result.exit_code, result.tasks["1"]["attempts"], result.tasks["1"]["worker"]) == (0, 1, "claude")


@pytest.mark.parametrize(
    ("scenario", "recorded_message", "message"),
    [
        ("401", "API key not valid.", "models/m is not found for API version v1beta."),
        (
            "plan used up",
            "You have exhausted your daily quota on this model.",
            "Quota exceeded for metric: requests, limit: 0",
        ),
    ],
)
def test_gemini_model_that_is_not_found_or_has_no_quota_is_missing(repo, scenario, recorded_message, message):
    def refuse_prompt(entries):
        text = json.dumps(entries)
        assert recorded_message in text
        return json.loads(text.replace(recorded_message, message))

    repo.write_config(make_modified_replay_worker(repo, "gemini", scenario, refuse_prompt), review={"enabled": False})
    repo.run_plan(make_step(1))
    assert repo.export_workspace()["dispatches"][0]["outcome"]["fault"]["kind"] == "misconfigured"


def test_allowance_is_a_share_for_each_seat_of_an_account_and_not_of_each_tier(repo):
    script = f"touch a; {CLAUDE_SUCCESS_SCRIPT}"
    settings = {"account": "key", "count": 2, "api_key_env": "MODEL_KEY", "env": {"MODEL_KEY": "dummy-key-0123456789"}}
    tier_workers = [make_scripted_worker("claude", script, name=name, **settings) for name in "abc"]
    repo.write_config(*tier_workers, review={"enabled": False}, limits={"budget_usd": 24})
    repo.run_plan(make_step(1))
    assert repo.export_workspace()["dispatches"][0]["request"]["allowance_usd"] == pytest.approx(12)
