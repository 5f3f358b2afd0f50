"""The state of a task that the user has checked out: no agent works on it until it is submitted or retried."""

from cockpit_tui.commands import plan_versions, run_control
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.rows import Takeover, Task
from cockpit_tui.workspace.reader import WorkspaceReader
from cockpit_tui.workspace.transaction import Transaction


def start_takeover(transaction: Transaction, run_id: str, task_key: str) -> None:
    """Block the task `task_key`, which stops its agent. A task that is checked out already stays as it is."""
    task = run_control.get_task(transaction, run_id, task_key)
    if task.is_checked_out:
        return
    if task.status == "done" or task.dropped:
        raise UserError(f"Task {task_key} is {'no longer in the plan' if task.dropped else 'done already'}.")
    if task.phase == "merging":
        raise UserError(f"Task {task_key} was accepted, and is about to land. To prevent that, cancel it first.")
    plan_versions.close_task_question(transaction, task, "The user checked out the task.")
    task = transaction.update_row(
        task,
        snapshot=task.unmerged_snapshot or task.snapshot,
        submitted_snapshot=None,
        takeover=Takeover(directory_name=f"{run_id}-{task.id}-{task.turn}"),
    )
    plan_versions.hold_task_for_user(transaction, task)


def get_checked_out_task(reader: WorkspaceReader, run_id: str, task_key: str) -> tuple[Task, Takeover]:
    task = run_control.get_task(reader, run_id, task_key)
    if not (task.takeover and task.is_checked_out):
        raise UserError(f"Task {task_key} is {task.status}, and not checked out. First: cockpit checkout {task_key}")
    return task, task.takeover


def record_checkout(transaction: Transaction, run_id: str, task_key: str, start: Snapshot) -> None:
    """Record that the user's directory has been populated with `start`."""
    task, takeover = get_checked_out_task(transaction, run_id, task_key)
    transaction.update_row(task, takeover=takeover.model_copy(update={"start": start}))


def submit_snapshot(transaction: Transaction, run_id: str, task_key: str, snapshot: Snapshot) -> None:
    """Queue a turn that validates the user's `snapshot` in place of a worker's."""
    task, takeover = get_checked_out_task(transaction, run_id, task_key)
    plan_versions.close_task_question(transaction, task, "The user submitted the work.")
    takeover = takeover.model_copy(update={"submitted_turn": task.turn + 1})
    run_control.reopen_task(transaction, task, snapshot=snapshot, takeover=takeover, has_unread_message=False)
