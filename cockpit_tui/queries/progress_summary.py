"""The ledger: a Markdown summary of the done, running and waiting tasks, and of the PM's latest decisions."""

from cockpit_tui.queries.pending_actions import describe_pending_actions
from cockpit_tui.queries.tasks import format_task_detail
from cockpit_tui.records.rows import Decision, Dispatch, Run, Task
from cockpit_tui.records.shared_files import list_owned_files
from cockpit_tui.records.text import format_bullets, format_sections, format_single_line
from cockpit_tui.workspace.reader import WorkspaceReader

MAX_LISTED_ROWS = 15
_MAX_CHECKED_DEPENDENCIES = 500


def format_progress_summary(reader: WorkspaceReader, run: Run) -> str:
    """Return the progress of `run` as Markdown, whose length does not grow with the number of tasks."""
    counts_by_status = reader.count_rows_by_field(Task, "status", run=run.key, dropped=False)

    def list_task_lines(*statuses: str) -> list[str]:
        query = "SELECT key FROM tasks WHERE run = ? AND dropped = 0 AND status = ? ORDER BY id LIMIT ?"
        keys = [key for status in statuses for (key,) in reader.db.execute(query, (run.key, status, MAX_LISTED_ROWS))]
        tasks = [reader.get_row(Task, run.key, key) for key in keys[:MAX_LISTED_ROWS]]
        lines = [f"{_format_task_title(task)}: {_get_status_reason(reader, task)}" for task in tasks]
        omitted_count = sum(counts_by_status.get(status, 0) for status in statuses) - MAX_LISTED_ROWS
        if omitted_count > 0:
            lines.append(f"… and {omitted_count:,} more")
        return lines

    dispatches = reader.list_rows(Dispatch, newest_count=MAX_LISTED_ROWS, run=run.key, status="running")
    done_tasks = reader.list_rows(Task, newest_count=MAX_LISTED_ROWS, run=run.key, dropped=False, status="done")[::-1]
    decisions = reader.list_rows(Decision, newest_count=MAX_LISTED_ROWS, run=run.key)[::-1]
    return format_sections(
        ("Needs you", format_bullets(format_single_line(line, 400) for line in describe_pending_actions(reader, run))),
        ("Running", format_bullets([*list_task_lines("running"), *map(_format_dispatch, dispatches)])),
        ("Stopped", format_bullets(list_task_lines("failed", "cancelled"))),
        ("Waiting", format_bullets(list_task_lines("blocked", "pending"))),
        (f"Done: {counts_by_status.get('done', 0)}", format_bullets(map(_format_task_title, done_tasks))),
        ("The latest decisions", format_bullets(format_single_line(decision.title, 300) for decision in decisions)),
    )


def _format_task_title(task: Task) -> str:
    return f"Task {format_single_line(task.key)}, {task.title}"


def _format_dispatch(dispatch: Dispatch) -> str:
    task_suffix = f" of task {format_single_line(dispatch.task)}" if dispatch.task else ""
    reason = format_single_line(dispatch.reason, 200)
    return f"{dispatch.worker} is the {dispatch.request.specialist.name}{task_suffix}: {reason}"


def _get_status_reason(reader: WorkspaceReader, task: Task) -> str:
    """Return the detail of `task` or, for a pending task without one, what it waits for."""
    if task.detail or task.status != "pending":
        return format_single_line(format_task_detail(reader, task) or task.status, 200)
    dependencies = tuple(task.step.dependencies[:_MAX_CHECKED_DEPENDENCIES])
    statuses = reader.select_fields(Task, ["key", "status"], run=task.run, key=dependencies)
    if unfinished_keys := [key for key, status in statuses if status != "done"]:
        return f"it needs {format_single_line(', '.join(unfinished_keys), 80)}"
    if task.step.files:
        for running_task in reader.list_rows(Task, run=task.run, dropped=False, status="running"):
            if shared_files := set(list_owned_files(task)).intersection(list_owned_files(running_task)):
                path = format_single_line(min(shared_files))
                return f"task {format_single_line(running_task.key)} is changing {path}"
    return "it is ready, and waits for a seat. The task with the longest remaining path starts first"
