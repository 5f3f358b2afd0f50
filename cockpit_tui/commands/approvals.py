"""Approval and rejection of proposals: a plan version, or the approach that a worker proposes for a task."""

from cockpit_tui.commands import plan_versions, run_control
from cockpit_tui.records import keys
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.rows import Issue, Task
from cockpit_tui.workspace.reader import WorkspaceReader
from cockpit_tui.workspace.transaction import Transaction


def approve_proposal(transaction: Transaction, run_id: str, task_key: str | None = None) -> str:
    """Approve the approach of `task_key`, and return a confirmation message.

    Without `task_key`, approve the proposed plan version or, if there is none, the only pending approach.
    """
    if issue := _select_approach(transaction, run_id, task_key):
        run_control.answer_task_question(transaction, run_id, issue.task, "Approved.", approves_approach=True)
        return f"Approved the approach of task {issue.task}."
    return f"Approved version {plan_versions.approve_plan(transaction, run_id).number} of the plan."


def reject_proposal(transaction: Transaction, run_id: str, reason: str, task_key: str | None = None) -> str:
    """Reject the proposal that `approve_proposal` would approve, and return a confirmation message."""
    issue = _select_approach(transaction, run_id, task_key)
    if not issue:
        return f"Rejected version {plan_versions.reject_plan(transaction, run_id, reason).number} of the plan."
    if not reason.strip():
        raise UserError("Give a reason, so that the worker knows what to change.")
    run_control.answer_task_question(transaction, run_id, issue.task, f"Rejected: {reason}", approves_approach=False)
    return f"Rejected the approach of task {issue.task}."


def list_pending_approaches(reader: WorkspaceReader, run_id: str) -> list[Issue]:
    """Return the approach issues that wait for a decision. The `body` of each is the approach."""
    return [issue for issue in reader.list_rows(Issue, run=run_id, status="triaged") if issue.kind == "approach"]


def list_decided_approaches(reader: WorkspaceReader, task: Task) -> list[Issue]:
    """Return the closed approach issues of the current revision of `task`."""
    key_prefix = keys.format_approach_prefix(task)
    closed_issues = reader.list_rows(Issue, run=task.run, status="closed")
    return [issue for issue in closed_issues if issue.key.startswith(key_prefix)]


def is_approach_approved(reader: WorkspaceReader, task: Task) -> bool:
    """Return whether an approach was approved for the current revision of `task`."""
    return any(issue.disposition == "approved" for issue in list_decided_approaches(reader, task))


def _select_approach(reader: WorkspaceReader, run_id: str, task_key: str | None) -> Issue | None:
    """Return the approach issue that a decision applies to, or None if it applies to the plan."""
    issues_by_task = {issue.task: issue for issue in list_pending_approaches(reader, run_id)}
    if task_key:
        if run_control.get_task(reader, run_id, task_key).key not in issues_by_task:
            raise UserError(f"Task {task_key} has no approach that waits for approval.")
        return issues_by_task[task_key]
    if plan_versions.get_latest_version_status(reader, run_id)[1] == "proposed":
        return None
    if len(issues_by_task) > 1:
        raise UserError(f"Tasks {', '.join(issues_by_task)} each have an approach waiting. Name one with --task.")
    return next(iter(issues_by_task.values()), None)
