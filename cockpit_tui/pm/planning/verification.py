"""The verification of each milestone and of the goal, once their tasks are done. Each gap becomes an issue."""

from functools import lru_cache, partial

from cockpit_tui.checks.validation import ValidationPolicy
from cockpit_tui.commands import plan_versions
from cockpit_tui.pm.context import PendingFlows, RunContext
from cockpit_tui.pm.dispatch import evidence_review
from cockpit_tui.pm.dispatch.pattern_runtime import NO_ANSWER_ERRORS, DurablePatternRuntime
from cockpit_tui.pm.planning import early_verification
from cockpit_tui.pm.planning.finding_groups import group_findings
from cockpit_tui.pm.planning.flow_support import can_replan, open_flow_runtime, record_decision
from cockpit_tui.pm.planning.obsolete_checks import list_failing_done_checks, settle_done_checks
from cockpit_tui.pm.planning.review_requests import has_only_reviewed_requests
from cockpit_tui.pm.planning.triage import REPLAN_RESOLUTION
from cockpit_tui.pm.planning.verifier_requests import request_verdicts
from cockpit_tui.queries.run_status import are_all_tasks_done
from cockpit_tui.records import keys
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.errors import RunFailedError
from cockpit_tui.records.evidence import TestChange
from cockpit_tui.records.rows import Issue, Memo, Task
from cockpit_tui.records.text import (
    format_bullets,
    format_single_line,
)
from cockpit_tui.workspace.transaction import Transaction

MAX_GAP_ISSUES = 10
"""The maximum number of issues from one verification. Additional findings are merged into the last issue."""


def iter_pending_flows(context: RunContext) -> PendingFlows:
    """Yield the verification of the goal if all tasks are done, or else that of a completed milestone."""
    workspace, run, tip_commit = context.workspace, context.run, context.merge_queue.tip_commit
    if run.is_verified_at(tip_commit) or run.is_landing_held:
        return
    if plan_versions.get_effective_version_status(workspace, run.key)[1] != "approved":
        return
    if are_all_tasks_done(workspace, run):
        issues = workspace.list_rows(Issue, run=run.key, status=("open", "triaged"))
        if not any(issue.status == "open" or issue.blocking for issue in issues):
            yield "verification", partial(verify_goal, context, tip_commit)
    elif not context.config.review.enabled:
        return
    elif snapshots := early_verification.find_submitted_snapshots(context, run):
        yield "verification", partial(early_verification.verify_submitted_work, context, run.plan_version, snapshots)
    elif milestone := _find_unverified_milestone(context, run.plan_version):
        yield "verification", partial(verify_milestone, context, milestone)


async def verify_goal(context: RunContext, tip_commit: str) -> None:
    """Run the plan's checks and the verifiers on `tip_commit`, and mark the run as verified if all pass.

    A failure opens an issue. Raise `RunFailedError` if the same failure has already been processed without a fix.
    """
    workspace, run, plan = context.workspace, context.run, context.plan
    assert plan
    await context.adopt_branch()
    if not are_all_tasks_done(workspace, run):  # the user has removed a task's commit
        return
    await context.set_run_detail("verifying the goal")
    async with open_flow_runtime(context, keys.format_verification_prefix(run.plan_version, tip_commit)) as runtime:
        failure_message = await context.validator.find_check_failure(
            Snapshot(commit=tip_commit, base=tip_commit), ValidationPolicy(plan.checks), include_project_checks=False
        )
        if failure_message:
            # The check itself may be wrong, so the planner decides what to change.
            issue = Issue(
                title="A check of the plan fails",
                body=failure_message,
                source="PM",
                disposition="replan_requested",
                resolution=REPLAN_RESOLUTION,
            )
            if can_replan(context) and (await runtime.add_note("check", issue)).status == "open":
                return
            raise RunFailedError(f"Every task is done, but a check of the plan fails on the branch: {failure_message}")
        # The review of a plan's only task counts as verification, unless a replan may have narrowed that task.
        is_reviewed = len(plan.steps) == 1 and workspace.get_row(Task, run.key, plan.steps[0].step_id).reviewed_by
        needs_verifier = (run.replan_count or not is_reviewed) and not await has_only_reviewed_requests(
            context, tip_commit
        )
        failing_checks = await list_failing_done_checks(runtime, tip_commit)
        if context.config.review.enabled and (failing_checks or needs_verifier):
            gaps = await _run_verifiers(runtime, "the goal", None, failing_checks)
        else:
            findings = await settle_done_checks(runtime, failing_checks)
            gaps = await _add_gap_issues(runtime, dict.fromkeys(findings, "PM")) if findings else []
        if any(gap.status == "open" for gap in gaps):
            return
        if gaps:  # Triage has already processed these at the same commit, and added no task.
            gap_list = format_bullets(gap.body for gap in gaps)
            raise RunFailedError(f"Every task is done, but the goal is not met, and no task can be added:\n{gap_list}")
    await workspace.update_row(run, verified_commit=tip_commit, verified_plan_version=run.plan_version)


async def verify_milestone(context: RunContext, milestone: str) -> None:
    """Verify `milestone` once, without blocking any task. With no verdict, the goal's verification covers it."""
    runtime = DurablePatternRuntime(context, keys.format_milestone_prefix(milestone))
    label = f"milestone {format_single_line(milestone, 60)}"
    try:
        await _run_verifiers(runtime, label, milestone, [])
    except NO_ANSWER_ERRORS as error:
        title = f"Leaving {label} to the end, since it could not be verified"
        await record_decision(runtime, "undecided", title, str(error))
    await context.workspace.add_row(Memo(run=context.run_id, key=keys.format_milestone_finished_key(milestone)))


async def _run_verifiers(
    runtime: DurablePatternRuntime, label: str, milestone: str | None, failing_checks: list[TestChange]
) -> list[Issue]:
    """Return the verifiers' findings on the branch's tip as stored gap issues.

    `label` names the subject in messages. It is `milestone` or, if that is None, the goal. The first verifier
    decides on the `failing_checks` of done tasks.
    """
    context = runtime.context
    tip_commit = await runtime.memoize_value("tip", lambda: context.merge_queue.tip_commit)
    verdicts = None
    if milestone is None and not failing_checks:
        verdicts = await early_verification.find_early_verdicts(context, context.run.plan_version, tip_commit)
    verdicts = verdicts or await request_verdicts(runtime, tip_commit, label, milestone, failing_checks)
    replies = [reply for _, reply in verdicts]
    failing_checks = evidence_review.accept_from_verdicts(failing_checks, replies[:1])
    workers_by_finding = dict.fromkeys(await settle_done_checks(runtime, failing_checks), "PM")
    for specialist, reply in verdicts:
        if reply.answer.is_approved:
            continue
        fallback = f"Find what is missing for {label}, and add it. The {specialist} rejected it, and gave no reason."
        for finding in reply.answer.finding_texts or [fallback]:
            workers_by_finding.setdefault(finding, reply.worker)
    if workers_by_finding:
        return await _add_gap_issues(runtime, workers_by_finding)
    verifier = replies[0].worker
    remarks = dict.fromkeys(format_single_line(text, 2000) for reply in replies for text in reply.answer.finding_texts)
    title = f"{verifier} verified {label}"
    await record_decision(runtime, keys.VERIFICATION_ACCEPTED_NAME, title, "\n".join(remarks), source=verifier)
    return []


async def _add_gap_issues(runtime: DurablePatternRuntime, workers_by_finding: dict[str, str]) -> list[Issue]:
    """Store an issue for each group of findings, and return the rows. On a replay, these are the existing rows."""
    tracked_files = await runtime.context.object_store.list_files(runtime.context.merge_queue.tip_commit)
    groups = await runtime.memoize_value("groups", lambda: group_findings(list(workers_by_finding), tracked_files))
    groups[MAX_GAP_ISSUES - 1 :] = [[finding for group in groups[MAX_GAP_ISSUES - 1 :] for finding in group]]
    workers_by_body = {"\n\n".join(group): workers_by_finding.get(group[0], "PM") for group in groups if group}
    issues = [
        Issue(
            run=runtime.context.run_id,
            key=keys.format_gap_key(runtime.key_prefix, number),
            kind="gap",
            title=format_single_line(body, 200),
            body=body,
            source=worker,
        )
        for number, (body, worker) in enumerate(workers_by_body.items(), 1)
    ]

    def store_issues(transaction: Transaction) -> list[Issue]:
        return [transaction.add_row(issue) for issue in issues]

    return await runtime.context.workspace.run_transaction(store_issues)


def _find_unverified_milestone(context: RunContext, plan_version: int) -> str | None:
    """Return a milestone whose tasks are all done and that has not been verified.

    This runs after every workspace change, so it removes done tasks from the cache and usually queries only one task
    for each milestone.
    """
    workspace, run_id = context.workspace, context.run_id
    task_keys_by_milestone = _get_pending_milestone_tasks(context, plan_version)
    for milestone, task_keys in list(task_keys_by_milestone.items()):
        while task_keys and workspace.count_rows(Task, run=run_id, key=task_keys[-1], status="done"):
            task_keys.pop()
        if task_keys:
            continue
        if not workspace.count_rows(Memo, run=run_id, key=keys.format_milestone_finished_key(milestone)):
            return milestone
        del task_keys_by_milestone[milestone]
    return None


@lru_cache(maxsize=1)
def _get_pending_milestone_tasks(context: RunContext, plan_version: int) -> dict[str, list[str]]:
    """Return the task keys of each milestone. The result is cached for `plan_version`, and the caller mutates it."""
    task_keys_by_milestone: dict[str, list[str]] = {}
    for step in context.plan.steps if context.plan else []:
        if step.milestone:
            task_keys_by_milestone.setdefault(step.milestone, []).append(step.step_id)
    return task_keys_by_milestone
