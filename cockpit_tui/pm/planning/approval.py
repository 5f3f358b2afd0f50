"""Automatic approval of plan versions and task approaches: by --yes, by risk, or by the lead."""

from functools import partial

from cockpit_tui.commands import approvals, plan_versions, run_control
from cockpit_tui.pm.context import PendingFlows, RunContext
from cockpit_tui.pm.dispatch import briefs
from cockpit_tui.pm.dispatch.pattern_runtime import NO_ANSWER_ERRORS, DurablePatternRuntime
from cockpit_tui.pm.planning import planner_brief
from cockpit_tui.pm.planning.risk import RISKY_FILE_COUNT, find_plan_risks, format_risks
from cockpit_tui.queries.planning import find_pending_plan_check, get_hold_reason, list_rejected_versions
from cockpit_tui.queries.tasks import list_task_keys
from cockpit_tui.records import keys
from cockpit_tui.records.answers import ScoredVerdict
from cockpit_tui.records.plan import Plan, Step
from cockpit_tui.records.rows import Decision, Issue, PlanVersion, Run, Task
from cockpit_tui.records.text import (
    format_bullets,
    format_code_block,
    format_sections,
    format_single_line,
    strip_control_characters,
)
from cockpit_tui.workspace.transaction import Transaction

MIN_APPROVAL_SCORE = 0.8
MAX_APPROVAL_ROUNDS = 3
"""The number of proposals that the lead judges before it defers to the user."""
LEAD_SOURCE = "the lead"


def iter_pending_flows(context: RunContext) -> PendingFlows:
    """Yield a flow for each proposal that can be decided without the user."""
    workspace, run_id, approver = context.workspace, context.run_id, context.config.approval.by
    number, status = plan_versions.get_latest_version_status(workspace, run_id)
    if status == "proposed":
        if context.auto_approve:
            yield "approval", partial(_auto_approve_plan, context, number)
        elif (
            approver != "person"
            and not find_pending_plan_check(workspace, context.run)
            and not get_hold_reason(workspace, run_id, number)
        ):
            decide_plan = _decide_plan_by_lead if approver == "lead" else _decide_plan_by_risk
            yield "approval", partial(decide_plan, context, number)
    if approver == "lead":
        for issue in approvals.list_pending_approaches(workspace, run_id):
            if issue.disposition != "deferred":
                yield f"approval/{issue.key}", partial(_decide_approach_by_lead, context, issue)


async def _auto_approve_plan(context: RunContext, number: int) -> None:
    def store_approval(transaction: Transaction) -> None:
        if _is_still_proposed(transaction, context.run_id, number):
            plan_versions.approve_plan(transaction, context.run_id, number, "--yes")

    await context.workspace.run_transaction(store_approval)


async def _decide_plan_by_risk(context: RunContext, number: int) -> None:
    """Approve version `number` unless what it adds to the approved plan is risky."""
    run_id, approved_plan, resolver = context.run_id, context.plan, context.assignment_resolver
    version = context.workspace.get_row(PlanVersion, run_id, str(number))
    changed_steps = _list_changed_steps(version.plan, approved_plan)
    writing_steps = [step for step in changed_steps if resolver.resolve_assignee(step)[0].is_writer]
    statements = [version.plan.objective, *version.plan.risks] if writing_steps else version.plan.risks
    if approved_plan:
        statements = [text for text in statements if text not in (approved_plan.objective, *approved_plan.risks)]
    tracked_files = await context.object_store.list_files(context.merge_queue.tip_commit)
    risks = find_plan_risks(writing_steps, statements, tracked_files)

    def store_decision(transaction: Transaction) -> None:
        if not _is_still_proposed(transaction, run_id, number):
            return
        if risks:
            _defer_plan_to_user(transaction, version, format_risks(risks))
            return
        plan_versions.approve_plan(transaction, run_id, number, "risk")
        title = (
            f"Approved version {number}: it changes under {RISKY_FILE_COUNT} files, "
            "and involves no schema, outside API or security"
        )
        transaction.add_row(Decision(run=run_id, source="PM", title=title))

    await context.workspace.run_transaction(store_decision)


async def _decide_plan_by_lead(context: RunContext, number: int) -> None:
    """Approve version `number`, return it to the planner, or defer it to the user, by the lead's verdict."""
    workspace, run = context.workspace, context.run
    version = workspace.get_row(PlanVersion, run.key, str(number))
    rejection_reasons = [
        rejected_version.reason
        for rejected_version in list_rejected_versions(workspace, run.key, run.plan_version)
        if rejected_version.decided_by == LEAD_SOURCE
    ]
    changed_step_ids = {step.step_id for step in _list_changed_steps(version.plan, context.plan)}
    done_step_ids = set(list_task_keys(workspace, run.key, "done")) - changed_step_ids
    remaining_plan = plan_versions.exclude_steps(version.plan, done_step_ids)
    brief = format_sections(
        ("The plan, without the steps that are done", planner_brief.format_plan_json(remaining_plan)),
        ("Why this version was written", version.change_reason),
        ("Why earlier versions were rejected", "\n".join(rejection_reasons)),
    )
    runtime = DurablePatternRuntime(context, keys.format_lead_prefix(number))
    verdict, objection = await _request_lead_verdict(runtime, brief, version.author)
    can_rewrite = (
        version.author != "user"
        and bool(context.assignment_resolver.get_workers_with_role("planner"))
        and len(rejection_reasons) + 1 < MAX_APPROVAL_ROUNDS
    )

    def store_decision(transaction: Transaction) -> None:
        if not _is_still_proposed(transaction, run.key, number):
            return
        _add_must_not_constraints(transaction, run.key, verdict)
        if objection is None:
            assert verdict
            plan_versions.approve_plan(transaction, run.key, number, LEAD_SOURCE)
            title = f"The lead approved version {number} ({verdict.score:g})"
            transaction.add_row(Decision(run=run.key, source=LEAD_SOURCE, title=title))
        elif verdict and can_rewrite:
            plan_versions.reject_plan(transaction, run.key, objection, number, LEAD_SOURCE)
        else:
            _defer_plan_to_user(transaction, version, objection)

    await workspace.run_transaction(store_decision)


async def _decide_approach_by_lead(context: RunContext, issue: Issue) -> None:
    """Approve the approach in `issue`, reject it, or defer it to the user, by the lead's verdict."""
    run_id = context.run_id
    task = context.workspace.get_row(Task, run_id, issue.task)
    approach_section = format_sections(("The approach", format_code_block(issue.body)))
    brief = f"{briefs.format_step(task.step, 'The step')}\n\n{approach_section}"
    runtime = DurablePatternRuntime(context, keys.format_lead_prefix(issue.key))
    verdict, objection = await _request_lead_verdict(runtime, brief, issue.source)

    def store_decision(transaction: Transaction) -> None:
        if all(approach.key != issue.key for approach in approvals.list_pending_approaches(transaction, run_id)):
            return
        _add_must_not_constraints(transaction, run_id, verdict)
        if objection is None:
            outcome = approvals.approve_proposal(transaction, run_id, task.key)
        elif verdict and len(approvals.list_decided_approaches(transaction, task)) + 1 < MAX_APPROVAL_ROUNDS:
            outcome = approvals.reject_proposal(transaction, run_id, objection, task.key)
        else:
            transaction.update_row(issue, disposition="deferred", resolution=objection)
            outcome = f"The approach of task {task.key} waits for you."
        title = format_single_line(f"{outcome} {objection}" if objection else outcome, 300)
        transaction.add_row(Decision(run=run_id, task=task.key, source=LEAD_SOURCE, title=title))

    await context.workspace.run_transaction(store_decision)


async def _request_lead_verdict(
    runtime: DurablePatternRuntime, brief: str, author: str
) -> tuple[ScoredVerdict | None, str | None]:
    """Return the lead's verdict (None if it gave none) and the objection to the proposal (None if it is approved)."""
    try:
        stored_brief = await runtime.memoize_value("brief", lambda: brief)
        reply = await runtime.request_answer(
            "verdict", "lead", stored_brief, ScoredVerdict, author=author, validate_answer=_validate_score
        )
    except NO_ANSWER_ERRORS as error:
        return None, f"The lead could not decide. {error}"
    verdict = reply.answer
    if verdict.is_approved and (verdict.score or 0) >= MIN_APPROVAL_SCORE:
        return verdict, None
    score_text = "" if verdict.score is None else f" (it scored {verdict.score:g}, and needs {MIN_APPROVAL_SCORE})"
    objection = f"The lead did not approve it{score_text}:\n{verdict.format_findings()}"
    if verdict.must_not:
        objection += f"\nMust not:\n{format_bullets(verdict.must_not)}"
    return verdict, objection


def _validate_score(verdict: ScoredVerdict) -> str | None:
    return "An approval needs a `score`, from 0 to 1." if verdict.is_approved and verdict.score is None else None


def _add_must_not_constraints(transaction: Transaction, run_id: str, verdict: ScoredVerdict | None) -> None:
    """Add each `verdict.must_not` rule to the run's constraints, once."""
    for raw_rule in verdict.must_not if verdict else []:
        rule = strip_control_characters(raw_rule).strip()
        # Without the prefix, a rule such as "touch the API" would read as an instruction.
        constraint = f"Must not: {rule}"
        if rule and constraint not in transaction.get_row(Run, run_id, run_id).constraints:
            run_control.add_constraint(transaction, run_id, constraint)


def _list_changed_steps(plan: Plan, approved_plan: Plan | None) -> list[Step]:
    approved_steps = {step.step_id: step for step in approved_plan.steps} if approved_plan else {}
    return [step for step in plan.steps if approved_steps.get(step.step_id) != step]


def _is_still_proposed(transaction: Transaction, run_id: str, number: int) -> bool:
    """Return False if the user has approved, rejected or replaced version `number` in the meantime."""
    return plan_versions.get_latest_version_status(transaction, run_id) == (number, "proposed")


def _defer_plan_to_user(transaction: Transaction, version: PlanVersion, reason: str) -> None:
    transaction.update_row(version, reason=reason)
    title = format_single_line(f"Version {version.number} of the plan waits for you. {reason}", 300)
    transaction.add_row(Decision(run=version.run, source="PM", title=title, body=reason))
