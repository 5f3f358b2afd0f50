"""The flow that reverts a landed task. The revert goes through the merge queue, so the branch's checks keep passing."""

from functools import partial
from typing import Any

from cockpit_tui.checks.merge_queue import ChangeRejectedError, MergeRequest
from cockpit_tui.checks.validation import ValidationPolicy
from cockpit_tui.commands.done_checks import list_done_checks
from cockpit_tui.pm.branch_reconciliation import build_reverted_task_fields
from cockpit_tui.pm.context import PendingFlows, RunContext
from cockpit_tui.pm.done_checks import add_passing_checks
from cockpit_tui.pm.tasks.scheduler import TaskScheduler
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.rows import Decision, PlanVersion, Run, Task
from cockpit_tui.records.text import format_single_line
from cockpit_tui.workspace.reader import WorkspaceReader
from cockpit_tui.workspace.transaction import Transaction


def iter_pending_flows(context: RunContext) -> PendingFlows:
    """Yield a flow for each task that the user asked to revert."""
    for task in context.workspace.list_rows(Task, run=context.run_id, reverting=True):
        yield f"revert/{task.key}", partial(revert_task, context, task)


def describe_revert_impact(reader: WorkspaceReader, run: Run, task_key: str) -> str:
    """Describe the dependents of the task `task_key` and the plan's rollback strategy, for the user to confirm."""
    tasks = reader.list_rows(Task, run=run.key, dropped=False)
    # If only this task were cancelled, the blocked tasks would be exactly its transitive dependents.
    simulated_tasks = [
        task.model_copy(update={"status": "cancelled" if task.key == task_key else "pending"}) for task in tasks
    ]
    dependent_keys = TaskScheduler(simulated_tasks).find_blocked_tasks()
    dependents = ", ".join(
        f"{format_single_line(task.key)} ({task.status})" for task in tasks if task.key in dependent_keys
    )
    strategy = reader.get_row(PlanVersion, run.key, str(run.plan_version)).plan.rollback_strategy
    return f"Tasks that depend on it: {dependents or 'none'}.\nThe plan's rollback strategy: {strategy or 'none given'}"


async def revert_task(context: RunContext, task: Task) -> None:
    """Land the inverse of the commit of `task`, and record the outcome as a decision.

    This is safe to repeat after a crash: a second revert of the same commit changes nothing.
    """
    object_store = context.object_store
    commit = task.commit or ""
    task_label = format_single_line(task.key)
    message = f'Revert "{task.title}"\n\nThis reverts commit {commit}.\n'
    parent_tree = await object_store.get_tree(f"{commit}^")
    snapshot = Snapshot(commit=await object_store.create_commit(parent_tree, [commit], message), base=commit)
    # The revert must be allowed to remove the tests that the task added.
    policy = ValidationPolicy(allowed_paths=await object_store.list_changed_paths(commit, snapshot.commit))
    other_checks = [check for check in list_done_checks(context.workspace, task.run) if check.task_key != task.key]
    policy = await add_passing_checks(context.validator, policy, context.merge_queue.tip_commit, other_checks)
    task_fields: dict[str, Any] = {}
    try:
        await context.merge_queue.land_change(MergeRequest(snapshot, message, policy))
    except ChangeRejectedError as error:
        title, body = f"Task {task_label} cannot be reverted, and the branch is unchanged", str(error)
    else:
        title, body = f"Reverted task {task_label}", f"Its work stays in commit {commit[:10]}."
        task_fields = build_reverted_task_fields(task, "reverted by the user")

    def store_outcome(transaction: Transaction) -> None:
        transaction.update_row(task, reverting=False, **task_fields)
        transaction.add_row(Decision(run=task.run, task=task.key, source="revert", title=title, body=body))

    await context.workspace.run_transaction(store_outcome)
