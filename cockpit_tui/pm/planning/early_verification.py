"""Verifying the merge of the last tasks' snapshots, beside their checks and reviews.

The verdict is stored under the tree, and applies only if that tree lands. Each plan version gets one such attempt.
"""

from contextlib import suppress
from graphlib import TopologicalSorter

from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.dispatch.pattern_runtime import NO_ANSWER_ERRORS, DurablePatternRuntime
from cockpit_tui.pm.planning.review_requests import list_requests_since_verification
from cockpit_tui.pm.planning.verifier_requests import VerifierReplies, request_verdicts
from cockpit_tui.pm.tasks.submissions import merge_submitted_snapshots
from cockpit_tui.records import keys
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.rows import Issue, Memo, Run, Task
from cockpit_tui.workers.worker import list_seat_owners

_COMMIT_MEMO_NAME, _FINISHED_MEMO_NAME = "commit", "over"


def find_submitted_snapshots(context: RunContext, run: Run) -> list[Snapshot] | None:
    """Return the snapshots of all unfinished tasks if each has submitted one and verification can start, or None."""
    workspace = context.workspace
    waiting_statuses = ("pending", "blocked", "failed", "cancelled")
    if workspace.select_fields(Task, ["key"], newest_count=1, run=run.key, dropped=False, status=waiting_statuses):
        return None
    rows = workspace.select_fields(
        Task, ["key", "$.turn", "$.submitted_turn"], run=run.key, dropped=False, status="running"
    )
    if any(turn != submitted_turn for _, turn, submitted_turn in rows):  # This runs after every workspace change.
        return None
    plan = context.plan
    # With one seat, the verifier would only delay the review, which may still reject the work.
    reviewers = context.worker_services.router.get_workers_with_role("reviewer")
    seat_count = sum(worker.config.count for worker in list_seat_owners(reviewers))
    finished_key = keys.join_key(keys.format_early_verification_prefix(run.plan_version), _FINISHED_MEMO_NAME)
    if (
        seat_count < 2
        or not plan
        or (len(plan.steps) == 1 and not run.replan_count)
        or run.is_landing_held
        or workspace.count_rows(Memo, run=run.key, key=finished_key)
        or workspace.count_rows(Issue, run=run.key, status="open")
        or list_requests_since_verification(context)
    ):
        return None
    snapshots, dependencies = {}, {}
    for key, *_ in rows:
        task = workspace.get_row(Task, run.key, key)
        # A report may be reworked with no effect on the tree, so it must be final before it is verified.
        if not task.unmerged_snapshot or task.unmerged_snapshot.is_empty:
            return None
        snapshots[key], dependencies[key] = task.unmerged_snapshot, task.step.dependencies
    return [snapshots[key] for key in TopologicalSorter(dependencies).static_order() if key in snapshots]


async def verify_submitted_work(context: RunContext, plan_version: int, snapshots: list[Snapshot]) -> None:
    """Request the verdicts on the merge of `snapshots` into the branch, unless they conflict."""
    runtime = DurablePatternRuntime(context, keys.format_early_verification_prefix(plan_version))
    commit = await runtime.memoize_async_value(
        _COMMIT_MEMO_NAME, lambda: _merge_snapshots(context, snapshots, runtime.key_prefix)
    )
    if commit:
        await find_early_verdicts(context, plan_version, commit)
    await runtime.memoize_value(_FINISHED_MEMO_NAME, lambda: None)


async def find_early_verdicts(context: RunContext, plan_version: int, commit: str) -> VerifierReplies | None:
    """Return the early verdicts if they apply to the tree of `commit`. An unfinished request is completed first."""
    memo_key = keys.join_key(keys.format_early_verification_prefix(plan_version), _COMMIT_MEMO_NAME)
    memo = context.workspace.find_row(Memo, context.run_id, memo_key)
    if memo and memo.value:
        tree = await context.object_store.get_tree(commit)
        if tree == await context.object_store.get_tree(memo.value):
            runtime = DurablePatternRuntime(context, keys.format_verification_prefix(plan_version, tree))
            with suppress(*NO_ANSWER_ERRORS):
                return await request_verdicts(runtime, memo.value, "the goal", None, [])
    return None


async def _merge_snapshots(context: RunContext, snapshots: list[Snapshot], ref_name: str) -> str | None:
    """Return a commit with the branch's tip and all `snapshots`, kept by the ref `ref_name`, or None on a conflict."""
    commit = await merge_submitted_snapshots(context.object_store, context.merge_queue.tip_commit, snapshots)
    if commit:
        await context.repository.set_ref(keys.format_run_ref(context.run_id, ref_name), commit)
    return commit
