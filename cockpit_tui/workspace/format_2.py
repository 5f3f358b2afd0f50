"""The migration to format 2, which renames fields and moves state from message text into typed fields.

The strings here are those that format 1 stored. They must not follow later changes to messages or keys.
"""

import json
import re
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any

type Document = dict[str, Any]

FAULT_KINDS = {"plan used up": "quota exhausted", "cut stream": "stream interrupted", "broken": "misconfigured"}
DISPOSITIONS_BY_RESOLUTION = {
    "It calls for a new version of the plan.": "replan_requested",
    "The next attempt goes a tier up.": "escalated",
}
RESOLUTIONS_WITHOUT_DISPOSITION = {
    "The task was cancelled.",
    "The task was retried.",
    "Its step has changed.",
    "Its step is no longer in the plan.",
    "The task redoes the work.",
}
PHASES_BY_DETAIL = {
    "running the checks": "checking",
    "in the merge queue": "merging",
    "accepted": "merging",
    "the branch needed no change": "no_change",
}


def migrate_to_format_2(db: sqlite3.Connection) -> None:
    converters: dict[str, Callable[[Document], None]] = {
        "runs": _convert_run,
        "plans": lambda version: _rename_fields(version, why="change_reason"),
        "tasks": _convert_task,
        "dispatches": _convert_dispatch,
        "workers": _convert_worker,
        "issues": _convert_issue,
        "memos": _convert_memo,
    }
    for table, convert in converters.items():
        for (row_id,) in db.execute(f"SELECT id FROM {table}").fetchall():
            (data,) = db.execute(f"SELECT data FROM {table} WHERE id = ?", (row_id,)).fetchone()
            try:
                convert(document := json.loads(data))
            except AttributeError, KeyError, TypeError, ValueError:
                raise sqlite3.DatabaseError(f"a row of {table} cannot be read") from None
            data = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
            db.execute(f"UPDATE {table} SET data = ? WHERE id = ?", (data, row_id))
    _convert_receipts(Path(db.execute("PRAGMA database_list").fetchone()[2]).parent)


def _convert_receipts(workspace_directory: Path) -> None:
    """Rename the fault in the outcome that a `model` agent left when Cockpit was killed."""
    template = b'"fault": {"kind": "%s"'
    for path in workspace_directory.glob("logs/*/*.receipt"):
        content = original = path.read_bytes()
        for old_kind, new_kind in FAULT_KINDS.items():
            content = content.replace(template % old_kind.encode(), template % new_kind.encode())
        if content != original:
            path.write_bytes(content)


def _rename_fields(document: Document, **new_names: str) -> None:
    for old_name, new_name in new_names.items():
        if old_name in document:
            document[new_name] = document.pop(old_name)


def _convert_run(run: Document) -> None:
    _rename_fields(
        run,
        held="paused_by_user",
        steered="command_count",
        syncing="sync_commit",
        syncs="sync_count",
        unpriced="unpriced_dispatches",
        dispatches="dispatch_count",
        replans="replan_count",
        plan="plan_version",
    )
    commit, _, plan_version = run.pop("verified", "").partition(" ")
    run.update(verified_commit=commit, verified_plan_version=int(plan_version or 0))


def _convert_task(task: Document) -> None:
    _rename_fields(
        task,
        forgiven="failures_before_retry",
        carry="pattern_state",
        evidence="failure_message",
        assigned="assigned_worker",
        allowed="allowed_files",
        reviewed="reviewed_by",
        failures="failure_count",
        conflicts="conflict_count",
    )
    is_working = task["status"] == "running" and " is at work as " in task["detail"]
    task["phase"] = "working" if is_working else PHASES_BY_DETAIL.get(task["detail"])
    _convert_fan_out_progress(task["pattern_state"])


def _convert_fan_out_progress(state: Document) -> None:
    if "one_by_one" in state:
        _rename_fields(
            state,
            done="results",
            faults="failure_messages",
            work="snapshot",
            idlers="unproductive_workers",
            one_by_one="sequential",
        )


def _convert_dispatch(dispatch: Document) -> None:
    dispatch["digest"] = ""  # It hashed the brief's text, and the row lacks the inputs of the new digest.
    if fault := (dispatch["outcome"] or {}).get("fault"):
        fault["kind"] = FAULT_KINDS.get(fault["kind"], fault["kind"])


def _convert_worker(worker: Document) -> None:
    match = re.fullmatch(r"(rate limit|plan used up|login|outage|cut stream): (.*)", worker["detail"], re.DOTALL)
    if match:
        worker.update(fault_kind=FAULT_KINDS.get(match[1], match[1]), detail=match[2])
    else:
        worker["fault_kind"] = "misconfigured" if worker["status"] == "out" else None


def _convert_issue(issue: Document) -> None:
    prefix, resolution = issue["key"].partition("-")[0], issue["resolution"]
    kind = prefix if prefix in ("approach", "gap") else "issue"
    issue.update(kind=kind, disposition=None, plan_version=None)
    if not resolution or resolution in RESOLUTIONS_WITHOUT_DISPOSITION:
        return
    if issue["status"] != "closed":
        issue["disposition"] = DISPOSITIONS_BY_RESOLUTION.get(resolution, "deferred")
    elif kind == "approach":
        is_approved = re.fullmatch(r"(approved?|yes|ok|go ahead)\W*", resolution, re.IGNORECASE)
        issue["disposition"] = "approved" if is_approved else "rejected"
    elif match := re.fullmatch(r"Version (\d+) of the plan deals with it\.", resolution):
        issue.update(disposition="planned", plan_version=int(match[1]))


def _convert_memo(memo: Document) -> None:
    key, value = memo["key"], memo["value"]
    if re.fullmatch(r"plan-.*/standing", key):
        _rename_fields(
            value,
            why="change_reason",
            issues="issue_keys",
            exhausted="replan_memo_keys",
            done="done_step_ids",
            shown="shown_step_ids",
        )
    elif re.fullmatch(r"sync-.*/(merge|checks)", key):
        _rename_fields(value, work="snapshot", theirs="user_files", own="resolution", evidence="failure_message")
    elif re.fullmatch(r"task-.*/carry", key):
        _convert_fan_out_progress(value)
    elif re.fullmatch(r"task-.*/checks.*", key) and value == "":
        memo["value"] = None
    elif key.startswith("task-") and isinstance(value, list):
        for item in value:
            if isinstance(item, dict) and "resolution" in item:
                _convert_issue(item)
