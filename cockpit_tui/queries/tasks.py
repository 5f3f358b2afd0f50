"""Queries about a run's tasks, and the notes and dispatches that their briefs and reports draw on."""

from collections.abc import Iterator
from itertools import batched
from typing import NamedTuple, get_args

from cockpit_tui.records.keys import (
    format_revision_prefix,
    format_task_report_name,
    is_goal_acceptance_key,
    is_milestone_acceptance_key,
)
from cockpit_tui.records.rows import Decision, Dispatch, Knowledge, Report, Research, Task, TaskStatus
from cockpit_tui.records.text import format_single_line
from cockpit_tui.workspace.reader import WorkspaceReader

_MAX_KEYS_PER_QUERY = 500

UNFINISHED_STATUSES = tuple(status for status in get_args(TaskStatus) if status != "done")


class TaskOutline(NamedTuple):
    key: str
    status: TaskStatus
    action: str


class NoteText(NamedTuple):
    run_id: str
    title: str
    body: str


class UnlandedSnapshot(NamedTuple):
    dispatch_key: str
    task_key: str
    worker: str
    attempt: int


def list_task_keys(reader: WorkspaceReader, run_id: str, status: TaskStatus | None = None) -> list[str]:
    """Return the keys of the run's tasks, dropped ones included, optionally only those with `status`."""
    filters = {"status": status} if status else {}
    return [key for (key,) in reader.select_fields(Task, ["key"], newest_count=None, run=run_id, **filters)]


def iter_unfinished_tasks(reader: WorkspaceReader, run_id: str) -> Iterator[Task]:
    """Yield the planned tasks that are not done, oldest first. Each row is loaded only when it is requested."""
    for (key,) in reader.select_fields(Task, ["key"], run=run_id, dropped=False, status=UNFINISHED_STATUSES):
        yield reader.get_row(Task, run_id, key)


def list_tasks_with_history(reader: WorkspaceReader, run_id: str) -> list[Task]:
    """Return the planned tasks that are done or failed, or that have an attempt or a note, oldest first."""
    rows = reader.select_fields(Task, ["key", "status", "attempts", "$.notes[0]"], run=run_id, dropped=False)
    return [
        reader.get_row(Task, run_id, key)
        for key, status, attempt_count, first_note in rows
        if status in ("done", "failed") or attempt_count or first_note is not None
    ]


def list_task_outlines(reader: WorkspaceReader, run_id: str) -> list[TaskOutline]:
    rows = reader.select_fields(Task, ["key", "status", "$.step.action"], run=run_id, dropped=False)
    return list(map(TaskOutline._make, rows))


def list_recent_done_tasks(reader: WorkspaceReader, run_id: str, limit: int) -> list[tuple[str, str | None]]:
    """Return the key and the commit of the last `limit` done tasks, oldest first."""
    rows = reader.select_fields(Task, ["key", "commit"], newest_count=limit, run=run_id, dropped=False, status="done")
    return rows[::-1]


def list_unmerged_dependencies(reader: WorkspaceReader, task: Task) -> list[str]:
    """Return the keys of the dependencies of `task` that are not done. A running task is stacked on them."""
    batches = batched(task.step.dependencies, _MAX_KEYS_PER_QUERY, strict=False)
    rows = (row for keys in batches for row in reader.select_fields(Task, ["key", "status"], run=task.run, key=keys))
    return [key for key, status in rows if status != "done"]


def list_stacked_parents(reader: WorkspaceReader, run_id: str) -> dict[str, list[str]]:
    """Return the unmerged dependencies of each running task that has any, by its key."""
    tasks = reader.list_rows(Task, run=run_id, dropped=False, status="running")
    return {task.key: parent_keys for task in tasks if (parent_keys := list_unmerged_dependencies(reader, task))}


def format_stack_label(reader: WorkspaceReader, task: Task) -> str:
    """Return the label that names the tasks on which `task` is stacked, or "" if there is none."""
    parent_keys = list_unmerged_dependencies(reader, task) if task.status == "running" else []
    return f"stacked on {format_single_line(', '.join(parent_keys), 60)}" if parent_keys else ""


def format_task_detail(reader: WorkspaceReader, task: Task) -> str:
    """Return the detail of `task`, after its stack's label."""
    return ": ".join(filter(None, (format_stack_label(reader, task), task.detail)))


def find_task_report(reader: WorkspaceReader, run_id: str, task_key: str) -> Report | None:
    return reader.find_latest_row(Report, run=run_id, name=format_task_report_name(task_key))


def list_failed_workers(reader: WorkspaceReader, task: Task) -> list[str]:
    """Return the worker of each failed attempt at the current revision of `task`, oldest first."""
    if not task.failed_by:
        return []
    fields, prefix = ["call", "$.request.attempt", "worker", "verified"], format_revision_prefix(task)
    workers_by_attempt = {
        attempt: worker
        for call_key, attempt, worker, verified in reader.select_fields(Dispatch, fields, run=task.run, task=task.key)
        if verified == 0 and attempt < task.failure_count and call_key.startswith(prefix)
    }
    return [*workers_by_attempt.values(), task.failed_by]


def list_unlanded_snapshots(reader: WorkspaceReader, run_id: str) -> list[UnlandedSnapshot]:
    """Return the task dispatches that changed files, and whose snapshot is not the one that landed."""
    fields = ["key", "task", "worker", "$.request.attempt", "verified"]
    fields += ["$.request.start.commit", "$.outcome.snapshot.commit", "$.outcome.snapshot.base"]
    done_keys, rows = set(list_task_keys(reader, run_id, "done")), reader.select_fields(Dispatch, fields, run=run_id)
    return [
        UnlandedSnapshot(key, task_key, worker, attempt)
        for key, task_key, worker, attempt, verified, start_commit, commit, base_commit in rows
        if task_key and commit not in (None, start_commit, base_commit) and not (verified and task_key in done_keys)
    ]


def find_goal_acceptance_title(reader: WorkspaceReader, run_id: str) -> str | None:
    """Return the title of the latest decision in which a verifier accepted the goal."""
    rows = reader.select_fields(Decision, ["key", "$.title"], run=run_id)
    return next((title for key, title in reversed(rows) if is_goal_acceptance_key(key)), None)


def list_verifier_findings(reader: WorkspaceReader, run_id: str) -> list[str]:
    """Return the findings of the verifiers that approved a milestone, and of the latest that approved the goal."""
    rows = reader.select_fields(Decision, ["key", "$.body"], run=run_id)
    bodies = [body for key, body in rows if is_milestone_acceptance_key(key)]
    bodies += [body for key, body in rows if is_goal_acceptance_key(key)][-1:]
    return list(dict.fromkeys(line for body in bodies for line in (body or "").splitlines()))


def list_recent_knowledge(reader: WorkspaceReader, limit: int) -> list[NoteText]:
    return list(map(NoteText._make, reader.select_fields(Knowledge, ["run", "$.title", "$.body"], newest_count=limit)))


def list_recent_worker_findings(reader: WorkspaceReader, limit: int) -> list[NoteText]:
    """Return those of the last `limit` research entries that workers added on their own, which have no focus."""
    rows = reader.select_fields(Research, ["run", "$.title", "$.body", "$.focus"], newest_count=limit)
    return [NoteText(run_id, title, body) for run_id, title, body, focus in rows if not focus]
