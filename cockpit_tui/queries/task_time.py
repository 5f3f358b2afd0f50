"""The time that agents have worked on a task, which excludes every wait for the user, a seat or a resume."""

from typing import NamedTuple

from cockpit_tui.records.rows import Dispatch
from cockpit_tui.workspace.reader import WorkspaceReader


class TaskTime(NamedTuple):
    ended_seconds: float
    running_since: float | None
    """The timestamp from which running dispatches add to `ended_seconds`, or None if none is running."""


def compute_task_time(reader: WorkspaceReader, run_id: str, task_key: str) -> TaskTime:
    """Return the length of the union of the dispatches of the task `task_key`, so that parallel ones count once."""
    total_seconds = covered_until = 0.0
    spans = reader.select_fields(Dispatch, ["created", "ended"], run=run_id, task=task_key)
    for start_time, end_time in sorted(spans, key=lambda span: span[0]):
        if end_time is None:
            return TaskTime(total_seconds, max(start_time, covered_until))
        total_seconds += max(0, end_time - max(start_time, covered_until))
        covered_until = max(covered_until, end_time)
    return TaskTime(total_seconds, None)
