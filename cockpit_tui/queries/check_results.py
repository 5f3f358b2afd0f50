"""The check results of a task's snapshots, read from the memos of its turns."""

import json

from cockpit_tui.records.keys import CHECKS_MEMO_NAME, get_task_key_range
from cockpit_tui.records.rows import Task
from cockpit_tui.workspace.reader import WorkspaceReader


def list_check_results(reader: WorkspaceReader, task: Task) -> list[str | None]:
    """Return the failure message of each checked snapshot of `task`, or None where it passed, oldest first."""
    # A task-level check is stored as REVISION/TURN/checks or REVISION/TURN/checks-N. Deeper keys hold other values,
    # such as the item checks of a fan-out batch.
    query = (
        "SELECT data FROM memos WHERE run = ? AND key BETWEEN ? AND ?"
        " AND key GLOB ? AND key NOT GLOB '*/*/*/*' ORDER BY +id"
    )
    rows = reader.db.execute(query, (task.run, *get_task_key_range(task), f"*/*/{CHECKS_MEMO_NAME}*"))
    return [json.loads(data).get("value") for (data,) in rows]
