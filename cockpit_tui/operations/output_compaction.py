"""Shortening the agent output that the workspace stores for a finished run."""

from cockpit_tui.records.rows import Dispatch, Report, Task
from cockpit_tui.records.text import truncate_middle
from cockpit_tui.workspace.transaction import Transaction

MAX_KEPT_CHARACTERS = 50_000


def truncate_agent_output(transaction: Transaction, run_id: str) -> int:
    """Truncate the long outputs and reports of the done tasks that landed a commit, and return their number.

    No flow replays those outputs. The report of a task without a commit is its result, and stays whole.
    """
    task_fields = transaction.select_fields(Task, ["key", "commit"], run=run_id, status="done")
    task_keys, truncated_count = {key for key, commit in task_fields if commit}, 0
    max_length = 2 * MAX_KEPT_CHARACTERS  # above the length of a text that has been truncated
    for key, task_key in transaction.select_fields(Dispatch, ["key", "task"], run=run_id):
        dispatch = transaction.get_row(Dispatch, run_id, key)
        if task_key in task_keys and dispatch.outcome and len(dispatch.outcome.text) > max_length:
            text = truncate_middle(dispatch.outcome.text, MAX_KEPT_CHARACTERS)
            transaction.update_row(dispatch, outcome=dispatch.outcome.model_copy(update={"text": text}))
            truncated_count += 1
    for (key,) in transaction.select_fields(Report, ["key"], run=run_id):
        report = transaction.get_row(Report, run_id, key)
        if report.task in task_keys and report.source != "user" and len(report.body) > max_length:
            transaction.update_row(report, body=truncate_middle(report.body, MAX_KEPT_CHARACTERS))
            truncated_count += 1
    return truncated_count
