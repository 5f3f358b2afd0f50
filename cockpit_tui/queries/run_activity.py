"""Inexpensive queries that the control room repeats whenever a run changes."""

from typing import Any, NamedTuple

from cockpit_tui.records.rows import Decision, Dispatch, Issue
from cockpit_tui.workspace.reader import WorkspaceReader


class BranchDecision(NamedTuple):
    """The decision in which the PM recorded the result of a revert or a sync."""

    id: int
    title: str


def list_running_dispatch_keys(reader: WorkspaceReader, run_id: str) -> list[str]:
    return [key for (key,) in reader.select_fields(Dispatch, ["key"], run=run_id, status="running")]


def list_pending_approach_keys(reader: WorkspaceReader, run_id: str) -> list[str]:
    """Return the keys of the issues that hold an approach awaiting approval."""
    filters: dict[str, Any] = {"$.kind": "approach"}
    return [key for (key,) in reader.select_fields(Issue, ["key"], run=run_id, status="triaged", **filters)]


def find_latest_branch_decision(reader: WorkspaceReader, run_id: str) -> BranchDecision | None:
    filters: dict[str, Any] = {"$.source": ("revert", "sync")}
    rows = reader.select_fields(Decision, ["id", "$.title"], newest_count=1, run=run_id, **filters)
    return BranchDecision(*rows[0]) if rows else None
