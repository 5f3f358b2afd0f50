"""The flow that merges the user's newer commits into the run's branch. A coder fixes conflicts and failing checks."""

from dataclasses import replace
from functools import partial
from typing import Any

from cockpit_tui.checks.evidence.acceptance import format_refusal
from cockpit_tui.checks.evidence.gate import list_unaccepted_changes
from cockpit_tui.checks.merge_queue import ChangeRejectedError, MergeRequest
from cockpit_tui.checks.validation import ValidationPolicy
from cockpit_tui.commands.done_checks import list_done_checks
from cockpit_tui.patterns.protocol import AttemptFailedError, Candidate
from cockpit_tui.pm.context import PendingFlows, RunContext
from cockpit_tui.pm.dispatch import briefs
from cockpit_tui.pm.dispatch.pattern_runtime import NO_ANSWER_ERRORS, DurablePatternRuntime
from cockpit_tui.pm.done_checks import add_passing_checks
from cockpit_tui.pm.tasks.review import review_candidate
from cockpit_tui.records import keys
from cockpit_tui.records.answers import WorkAnswer
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.evidence import TaskEvidence, TestChange
from cockpit_tui.records.plan import Step
from cockpit_tui.records.rows import Decision, Run
from cockpit_tui.records.text import format_bullets, format_sections
from cockpit_tui.repo.conflicts import list_resolutions
from cockpit_tui.repo.repository import Repository
from cockpit_tui.workspace.transaction import Transaction

CONFLICT_RESOLUTION_ACTION = (
    "The user's newer commits have been merged into the run's branch, and the two conflict. Make them work together: "
    "preserve the intent of each side, leave no conflict marker, and change nothing else."
)


def iter_pending_flows(context: RunContext) -> PendingFlows:
    """Yield the sync flow if the user has requested one."""
    if (run := context.run).sync_commit:
        yield "sync", partial(sync_run_branch, context, run)


async def get_user_head(repository: Repository) -> str:
    """Return the commit at the user's HEAD, or raise `UserError` if there is none."""
    if repository.is_git_repository and (head := await repository.resolve_commit("HEAD")):
        return head
    raise UserError("There is no commit at HEAD to merge into the run.")


async def branch_contains_commit(repository: Repository, run: Run, commit: str) -> bool:
    """Return whether `commit` is reachable from the branch of `run`."""
    merge_base = await repository.git("merge-base", commit, f"refs/heads/{run.branch}", allowed_exit_codes=(0, 1, 128))
    return merge_base == commit


async def sync_run_branch(context: RunContext, run: Run) -> None:
    """Merge `run.sync_commit` into the run's branch, and record the outcome as a decision.

    A verified run stays verified, so the merge must then also pass the plan's checks.
    """
    user_commit, plan = run.sync_commit, context.plan
    was_verified = run.is_verified_at(context.merge_queue.tip_commit)
    run_fields: dict[str, Any] = {}
    try:
        if not await branch_contains_commit(context.repository, run, user_commit):
            runtime = DurablePatternRuntime(context, keys.format_sync_prefix(run.sync_count))
            await _merge_user_commit(runtime, user_commit, plan.checks if plan and was_verified else [])
    except NO_ANSWER_ERRORS as error:
        title, body = f"Your commits cannot be merged into {run.branch}, which is unchanged", str(error)
    else:
        title, body = f"Merged your commits up to {user_commit[:10]} into {run.branch}", ""
        run_fields["base"] = await _advance_base(context, run.base, user_commit)
        if run.head:
            run_fields["head"] = user_commit
        if was_verified:
            run_fields["verified_commit"] = context.merge_queue.tip_commit
            run_fields["verified_plan_version"] = run.plan_version

    def store_outcome(transaction: Transaction) -> None:
        transaction.update_row(run, sync_commit="", **run_fields)
        transaction.add_row(Decision(run=run.key, source="sync", title=title, body=body))

    await context.workspace.run_transaction(store_outcome)


async def _advance_base(context: RunContext, base_commit: str, user_commit: str) -> str:
    """Return a base commit that includes `user_commit`, so that the run's diff shows only the run's changes."""
    object_store = context.object_store
    merge_base = await object_store.git("merge-base", base_commit, user_commit)
    if merge_base == user_commit:
        return base_commit
    if merge_base == base_commit:
        return user_commit
    merge = await object_store.merge_commits(base_commit, user_commit)
    if merge.conflicted_paths:
        new_base = user_commit
    else:
        new_base = await object_store.create_commit(merge.tree, [base_commit, user_commit], "The base, after a sync")
    await context.repository.set_ref(keys.format_run_ref(context.run_id, "base"), new_base)
    return new_base


async def _merge_user_commit(runtime: DurablePatternRuntime, user_commit: str, checks: list[str]) -> None:
    """Land a merge of `user_commit` that passes `checks`, or raise `AttemptFailedError`."""
    context = runtime.context
    message = f"Merge {user_commit[:10]} into {context.run.branch}\n"
    merge = await runtime.memoize_async_value("merge", partial(_create_merge, runtime, user_commit, message))
    snapshot = merge_snapshot = Snapshot(**merge["snapshot"])
    # The user's commits may remove tests and change check settings.
    policy = ValidationPolicy(checks, allowed_paths=merge["user_files"])
    done_checks = list_done_checks(context.workspace, context.run_id)
    policy = await add_passing_checks(context.validator, policy, snapshot.base, done_checks)

    async def land_snapshot(snapshot: Snapshot, test_changes: list[TestChange]) -> str | None:
        """Return the merge queue's reason for rejecting `snapshot`, or None if it landed."""
        accepting_policy = replace(policy, accepted_test_ids=[change.id for change in test_changes])
        try:
            await context.merge_queue.land_change(
                MergeRequest(snapshot, message, accepting_policy, second_parent=user_commit)
            )
        except ChangeRejectedError as error:
            return str(error)
        if new_changes := [change for change in test_changes if change not in context.run.sync_test_changes]:
            await context.workspace.update_row(
                context.run, sync_test_changes=[*context.run.sync_test_changes, *new_changes]
            )
        return None

    # Memos of workspace format 1 contain "" for success, so a failure message is tested by its truth value.
    failure_message: str | None
    if merge["conflicts"]:
        failure_message = f"These files conflict:\n{format_bullets(merge['conflicts'])}"
    else:
        failure_message = await runtime.memoize_async_value("land", partial(land_snapshot, snapshot, []))
    step = Step(step_id="sync", action=CONFLICT_RESOLUTION_ACTION)
    for attempt in range(1, context.config.limits.attempts + 1):
        if not failure_message or context.assignment_resolver.find_missing_role_error("coder"):
            break
        attempt_runtime = DurablePatternRuntime(context, keys.join_key(runtime.key_prefix, f"attempt-{attempt}"))
        brief = f"{briefs.format_step(step)}\n\n{format_sections(('What is wrong', failure_message))}"
        try:
            reply = await attempt_runtime.request_answer(
                keys.WORK_CALL_NAME, "coder", brief, WorkAnswer, snapshot=snapshot
            )
            candidate = Candidate.from_reply(reply)
            snapshot = candidate.snapshot or snapshot
            candidate = replace(candidate, snapshot=snapshot)
            test_changes = await _validate_resolution(attempt_runtime, step, candidate, merge_snapshot, policy)
            failure_message = await attempt_runtime.memoize_async_value(
                "land", partial(land_snapshot, snapshot, test_changes)
            )
        except AttemptFailedError as error:
            failure_message = str(error)
    if failure_message:
        raise AttemptFailedError(failure_message)


async def _create_merge(runtime: DurablePatternRuntime, user_commit: str, message: str) -> dict[str, Any]:
    """Merge `user_commit` with the branch's tip, keeping any conflict markers, and return the "merge" memo's value."""
    context = runtime.context
    object_store, tip_commit = context.object_store, context.merge_queue.tip_commit
    merge_base = await object_store.git("merge-base", user_commit, tip_commit, allowed_exit_codes=(0, 1))
    if not merge_base:
        raise AttemptFailedError("Your branch shares no history with the run.")
    merge = await object_store.merge_commits(tip_commit, user_commit)
    snapshot = await object_store.create_snapshot(merge.tree, tip_commit, message)
    snapshot.conflicts = merge.markerless_conflicts
    await context.repository.set_ref(keys.format_run_ref(context.run_id, runtime.key_prefix), snapshot.commit)
    return {
        "snapshot": snapshot.model_dump(),
        "conflicts": merge.conflicted_paths,
        "user_files": await object_store.list_changed_paths(merge_base, user_commit),
    }


async def _validate_resolution(
    runtime: DurablePatternRuntime, step: Step, candidate: Candidate, merge_snapshot: Snapshot, policy: ValidationPolicy
) -> list[TestChange]:
    """Check and review `candidate`, and return its accepted test changes. A rejection raises `AttemptFailedError`.

    Protected paths and the review apply only to what the coder changed in `merge_snapshot`, not to the user's commits.
    """
    context = runtime.context
    object_store, validator, snapshot = context.object_store, context.validator, candidate.snapshot
    assert snapshot

    async def run_checks() -> dict[str, Any]:
        rebased_merge, _ = await object_store.rebase_snapshot(merge_snapshot, snapshot.base)
        tree = await object_store.get_tree(snapshot.commit)
        resolution = await object_store.create_snapshot(tree, rebased_merge.commit, "The resolution")
        resolution_policy = replace(policy, protected_paths=context.protected_paths)
        failure_message = (
            await validator.find_guard_violation(snapshot, policy)
            or await validator.find_guard_violation(resolution, resolution_policy)
            or await validator.find_check_failure(snapshot, policy)
        )
        changes = [] if failure_message else await list_unaccepted_changes(validator, snapshot, policy)
        evidence = TaskEvidence(test_changes=changes).model_dump()
        return {"resolution": resolution.model_dump(), "failure_message": failure_message, "evidence": evidence}

    result = await runtime.memoize_async_value(keys.CHECKS_MEMO_NAME, run_checks)
    if result["failure_message"]:
        raise AttemptFailedError(result["failure_message"])
    evidence = TaskEvidence.model_validate(result.get("evidence", {}))  # a memo of format 1 has none
    evidence.resolved_conflicts = list_resolutions(snapshot.conflicts)
    if context.config.review.enabled:
        resolution_candidate = replace(candidate, snapshot=Snapshot(**result["resolution"]))
        _, evidence = await review_candidate(runtime, step, resolution_candidate, evidence, writes_files=True)
    if refusal := format_refusal(evidence.test_changes):
        raise AttemptFailedError(refusal)
    return evidence.test_changes
