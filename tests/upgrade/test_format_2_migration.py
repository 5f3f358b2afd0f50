"""The migration from workspace format 1, on the release's fixtures and on edited copies of their rows."""

import json
import sqlite3
from contextlib import closing

import pytest
from upgrade_fixtures import extract_fixture, update_stored_rows
from upgrade_scenarios import SCENARIOS

from cockpit_tui.filesystem import lock_file
from cockpit_tui.patterns.fan_out import FanOutProgress
from cockpit_tui.pm.planning.replanning import PlanningState
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.rows import STORED_ROW_TYPES, Dispatch, Issue, Memo, PlanVersion, Run, Task, WorkerState
from cockpit_tui.workspace.store import Workspace


def read_stored_rows(workspace_directory, table):
    with closing(sqlite3.connect(workspace_directory / "workspace.db")) as db:
        return [json.loads(data) for (data,) in db.execute(f"SELECT data FROM {table} ORDER BY id")]


def select_stored_fields(value, stored_value):
    """Return `value` without the fields, at any depth, that `stored_value` lacks. A later build may add fields."""
    if isinstance(value, dict):
        return {name: select_stored_fields(value[name], stored_value[name]) for name in value.keys() & stored_value}
    if isinstance(value, list):
        return list(map(select_stored_fields, value, stored_value, strict=True))
    return value


@pytest.fixture
def migrate_row(tmp_path):
    """A function that sets format 1 `fields` on every `row_type` row, migrates them, and returns the first."""

    async def migrate_row(row_type, fields, fixture_name="replan"):
        extract_fixture(fixture_name, tmp_path)
        update_stored_rows(tmp_path / "workspace", row_type.table, fields)
        async with Workspace(tmp_path / "workspace") as workspace:
            return workspace.list_rows(row_type)[0]

    return migrate_row


@pytest.mark.parametrize("fixture_name", SCENARIOS)
async def test_every_row_loads_without_losing_a_field(tmp_path, fixture_name):
    """A field that is renamed without a migration fails here. Loading alone would replace it with its default."""
    extract_fixture(fixture_name, tmp_path)
    directory = tmp_path / "workspace"
    row_counts = {row_type: len(read_stored_rows(directory, row_type.table)) for row_type in STORED_ROW_TYPES}
    async with Workspace(directory) as workspace:
        for row_type, row_count in row_counts.items():
            stored_rows = read_stored_rows(directory, row_type.table)
            loaded_rows = [row.model_dump(mode="json") for row in workspace.list_rows(row_type)]
            assert len(loaded_rows) == row_count
            assert select_stored_fields(loaded_rows, stored_rows) == stored_rows


@pytest.mark.parametrize(
    ("row_type", "old_name", "new_name", "value"),
    [
        (Run, "held", "paused_by_user", True),
        (Run, "steered", "command_count", 7),
        (Run, "syncing", "sync_commit", "abc"),
        (Run, "syncs", "sync_count", 7),
        (Run, "unpriced", "unpriced_dispatches", 7),
        (Run, "dispatches", "dispatch_count", 7),
        (Run, "replans", "replan_count", 7),
        (Run, "plan", "plan_version", 7),
        (PlanVersion, "why", "change_reason", "A task failed"),
        (Task, "failures", "failure_count", 7),
        (Task, "forgiven", "failures_before_retry", 7),
        (Task, "conflicts", "conflict_count", 7),
        (Task, "carry", "pattern_state", {"found": ["A report"]}),
        (Task, "evidence", "failure_message", "A check failed"),
        (Task, "assigned", "assigned_worker", "coder"),
        (Task, "allowed", "allowed_files", ["test_app.py"]),
        (Task, "reviewed", "reviewed_by", "judge"),
    ],
)
async def test_renamed_field_keeps_its_value(migrate_row, row_type, old_name, new_name, value):
    assert getattr(await migrate_row(row_type, {old_name: value}), new_name) == value


async def test_verified_run_is_verified_at_the_same_commit(migrate_row):
    run = await migrate_row(Run, {}, "no_change")
    assert run.is_verified_at(run.base)


@pytest.mark.parametrize(
    ("status", "detail", "expected_phase"),
    [
        ("running", "coder is at work as coder, attempt 1", "working"),
        ("running", "running the checks", "checking"),
        ("running", "in the merge queue", "merging"),
        ("running", "accepted", "merging"),
        ("done", "the branch needed no change", "no_change"),
        ("done", "", None),
        ("blocked", "asks: Who is at work as admin?", None),
    ],
)
async def test_task_detail_becomes_a_phase(migrate_row, status, detail, expected_phase):
    task = await migrate_row(Task, {"status": status, "detail": detail})
    assert task.phase == expected_phase


@pytest.mark.parametrize(
    ("key", "status", "resolution", "expected"),
    [
        ("i1", "open", "", ("issue", None, None)),
        ("i1", "open", "It calls for a new version of the plan.", ("issue", "replan_requested", None)),
        ("i1", "triaged", "The next attempt goes a tier up.", ("issue", "escalated", None)),
        ("i1", "triaged", "This run has no planner. It waits for you.", ("issue", "deferred", None)),
        ("i1", "triaged", "The task redoes the work.", ("issue", None, None)),
        ("i1", "closed", "yes", ("issue", None, None)),
        ("gap-1a2b3c-1", "closed", "Version 12 of the plan deals with it.", ("gap", "planned", 12)),
        ("approach-1.1.1", "triaged", "", ("approach", None, None)),
        ("approach-1.1.1", "triaged", "The lead did not approve it", ("approach", "deferred", None)),
        ("approach-1.1.1", "closed", "Go ahead!", ("approach", "approved", None)),
        ("approach-1.1.1", "closed", "Rejected: too risky", ("approach", "rejected", None)),
        ("approach-1.1.1", "closed", "The task was cancelled.", ("approach", None, None)),
    ],
)
async def test_issue_key_and_resolution_become_kind_and_disposition(migrate_row, key, status, resolution, expected):
    issue = await migrate_row(Issue, {"key": key, "status": status, "resolution": resolution})
    assert (issue.kind, issue.disposition, issue.plan_version) == expected


async def test_issue_in_a_memo_gets_its_disposition(migrate_row):
    stored_issue = {
        "key": "i1",
        "title": "A cycle",
        "status": "triaged",
        "resolution": "The next attempt goes a tier up.",
    }
    memo = await migrate_row(Memo, {"key": "task-1.1/turn-2/issues", "value": [stored_issue]})
    assert Issue.model_validate(memo.value[0]).disposition == "escalated"


async def test_planning_state_in_a_memo_keeps_its_values(migrate_row):
    stored_state = {"why": "w", "brief": "b", "issues": ["i"], "exhausted": ["e"], "done": ["d"], "shown": ["s"]}
    memo = await migrate_row(Memo, {"key": "plan-2.0approved~1/standing", "value": stored_state})
    assert PlanningState(**memo.value) == PlanningState(
        change_reason="w",
        brief="b",
        issue_keys=["i"],
        replan_memo_keys=["e"],
        done_step_ids=["d"],
        shown_step_ids=["s"],
    )


async def test_fan_out_progress_of_a_task_keeps_its_values(migrate_row):
    snapshot = {"commit": "c", "base": "b"}
    stored_progress = {"items": ["a", "b"], "done": {"a": "ok"}, "faults": {"b": "failed"}, "work": snapshot}
    task = await migrate_row(Task, {"carry": stored_progress | {"idlers": ["coder"], "one_by_one": True}})
    assert FanOutProgress(**task.pattern_state) == FanOutProgress(
        items=["a", "b"],
        results={"a": "ok"},
        failure_messages={"b": "failed"},
        snapshot=snapshot,
        unproductive_workers=["coder"],
        sequential=True,
    )


@pytest.mark.parametrize(
    ("status", "detail", "expected"),
    [
        ("ready", "", (None, "")),
        ("resting", "plan used up: Resets at 9:\n00", ("quota exhausted", "Resets at 9:\n00")),
        ("resting", "cut stream: No result", ("stream interrupted", "No result")),
        ("out", "login: Log in again", ("login", "Log in again")),
        ("out", "agent: not installed", ("misconfigured", "agent: not installed")),
    ],
)
async def test_worker_detail_splits_into_fault_kind_and_message(migrate_row, status, detail, expected):
    worker = await migrate_row(WorkerState, {"status": status, "detail": detail})
    assert (worker.fault_kind, worker.detail) == expected


@pytest.mark.parametrize(
    ("old_kind", "new_kind"),
    [("plan used up", "quota exhausted"), ("cut stream", "stream interrupted"), ("broken", "misconfigured")],
)
async def test_fault_kind_of_a_dispatch_is_renamed(migrate_row, old_kind, new_kind):
    dispatch = await migrate_row(Dispatch, {"outcome": {"fault": {"kind": old_kind}}}, "backoff")
    assert dispatch.outcome.fault.kind == new_kind


async def test_unreadable_row_leaves_the_workspace_in_format_1(tmp_path, migrate_row):
    with pytest.raises(UserError, match="a row of issues cannot be read"):
        await migrate_row(Issue, {"resolution": None})
    assert "replans" in read_stored_rows(tmp_path / "workspace", "runs")[0]


async def test_workspace_of_a_running_pm_is_not_migrated(tmp_path):
    extract_fixture("replan", tmp_path)
    directory = tmp_path / "workspace"
    with (directory / "pm.lock").open() as pm_lock, pytest.raises(UserError, match="An older Cockpit is running"):
        lock_file(pm_lock)
        Workspace(directory)
    assert "replans" in read_stored_rows(directory, "runs")[0]


async def test_fault_in_the_receipt_of_a_model_agent_is_renamed(tmp_path):
    extract_fixture("replan", tmp_path)
    receipt_path = tmp_path / "workspace" / "logs" / "r1" / "d99.receipt"
    receipt_path.write_text("0\n" + json.dumps(["outcome", {"fault": {"kind": "plan used up", "message": "402"}}]))
    await Workspace(tmp_path / "workspace").close()
    _, outcome = json.loads(receipt_path.read_text().partition("\n")[2])
    assert outcome == {"fault": {"kind": "quota exhausted", "message": "402"}}
