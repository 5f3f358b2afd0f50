"""The flow that writes the next plan version, from the goal or after a rejection, a failed task or an issue."""

from functools import partial

from cockpit_tui.commands import plan_versions
from cockpit_tui.pm.context import PendingFlows, RunContext
from cockpit_tui.pm.dispatch import briefs
from cockpit_tui.pm.dispatch.pattern_runtime import NO_ANSWER_ERRORS
from cockpit_tui.pm.planning import discussion, planner_brief, replanning, research
from cockpit_tui.pm.planning.drafting import PlanDrafter
from cockpit_tui.pm.planning.flow_support import can_replan, open_flow_runtime, record_decision
from cockpit_tui.pm.planning.plan_check import propose_draft
from cockpit_tui.pm.planning.replanning import PlanningState
from cockpit_tui.pm.planning.triage import close_issue_as_planned, defer_issue_to_user
from cockpit_tui.queries.planning import (
    find_exhausted_tasks,
    find_pending_plan_check,
    list_escalated_issues,
    list_planner_questions,
    list_rejected_versions,
)
from cockpit_tui.records import keys
from cockpit_tui.records.answers import PlanAnswer
from cockpit_tui.records.errors import RunFailedError
from cockpit_tui.records.plan import Plan
from cockpit_tui.records.rows import Decision, Issue, Memo, PlanCheck, Report
from cockpit_tui.records.text import format_bullets, format_sections, truncate_middle
from cockpit_tui.workspace.transaction import Transaction


def iter_pending_flows(context: RunContext) -> PendingFlows:
    """Yield the planning flow if there is no plan, the latest version was rejected, or a replan is due."""
    workspace, run_id = context.workspace, context.run_id
    number, status = plan_versions.get_effective_version_status(workspace, run_id)
    is_due = status in ("", "rejected") or (status == "approved" and can_replan(context) and _needs_replan(context))
    if is_due and not find_pending_plan_check(workspace, context.run) and not list_planner_questions(workspace, run_id):
        yield "plan", partial(run_planning_flow, context, number + 1, status)


def _needs_replan(context: RunContext) -> bool:
    workspace, run_id = context.workspace, context.run_id
    return bool(
        list_escalated_issues(workspace, run_id)
        or find_exhausted_tasks(workspace, run_id, context.config.limits.attempts)
    )


async def run_planning_flow(context: RunContext, number: int, latest_status: str) -> None:
    """Propose version `number` of the plan, or keep the approved plan if the planner produces no different one.

    `latest_status` is the effective status of the previous version, or "" if there is none.
    """
    run, approved_plan = context.run, context.plan
    is_replan = latest_status == "approved"
    if number == 1 and (research_reason := research.find_research_reason(context)):
        await research.research_goal(context, research_reason)
    await context.set_run_detail("changing the plan" if approved_plan else "writing the plan")
    # A rewrite that changes nothing advances neither `number` nor `replan_count`, so the prefix needs the status too.
    key_prefix = keys.format_planning_prefix(number, run.replan_count, latest_status)
    async with open_flow_runtime(context, key_prefix) as runtime:
        state_fields = await runtime.memoize_value(
            keys.PLANNING_STATE_MEMO_NAME, lambda: _build_planning_state(context, approved_plan).model_dump()
        )
        state = PlanningState(**state_fields)
        if is_replan:
            title = f"Replan {run.replan_count + 1} of {context.config.limits.replans}. {state.change_reason}"
            await record_decision(runtime, "why", title)
        draft = None
        failure_message = context.assignment_resolver.find_missing_role_error("planner")
        if failure_message and not approved_plan:
            raise RunFailedError(f"The plan was rejected, and cannot be rewritten. {failure_message}")
        if not failure_message:
            try:
                draft = await PlanDrafter(runtime, approved_plan, state).request_first_draft()
                if not draft:
                    await context.set_run_detail("the planner waits for your answer")
                    return
            except NO_ANSWER_ERRORS as error:
                if not approved_plan:
                    raise
                failure_message = str(error)
    if draft and approved_plan and plan_versions.are_plans_equivalent(draft.plan, approved_plan):
        draft, failure_message = None, "The planner changed nothing."

    def store_outcome(transaction: Transaction) -> None:
        transaction.update_row(run, detail="")
        if plan_versions.get_latest_version_status(transaction, run.key)[0] >= number:
            return  # The user wrote a version in the meantime, which takes precedence.
        if is_replan:
            transaction.update_row(run, replan_count=lambda replan_count: replan_count + 1)
        for memo_key in state.replan_memo_keys:
            transaction.add_row(Memo(run=run.key, key=memo_key))
        issues = [issue for issue in list_escalated_issues(transaction, run.key) if issue.key in state.issue_keys]
        if draft:
            check = PlanCheck(
                version_number=number, base_version_number=run.plan_version, key_prefix=runtime.key_prefix
            )
            propose_draft(transaction, context, draft, state.change_reason, check)
            for issue in issues:
                close_issue_as_planned(transaction, issue, number)
            return
        plan_versions.retain_approved_plan(transaction, run.key)
        # The issues that the rejected versions would have addressed are still unresolved.
        rejected_numbers = range(run.plan_version + 1, number)
        for issue in transaction.list_rows(Issue, run=run.key, status="closed"):
            if issue.disposition == "planned" and issue.plan_version in rejected_numbers:
                issues.append(issue)
        title = f"The approved plan stays in effect. {failure_message}"[:300]
        transaction.add_row(Decision(run=run.key, source="PM", title=title, body=failure_message or ""))
        for issue in issues:
            defer_issue_to_user(transaction, issue, "The plan was not changed.")

    await context.workspace.run_transaction(store_outcome)


def _build_planning_state(context: RunContext, approved_plan: Plan | None) -> PlanningState:
    """Collect the planner's input: the pool, the run's progress, the roadmap, issues and rejected versions."""
    workspace, run = context.workspace, context.run
    max_characters = briefs.get_max_content_characters(context, "planner")
    sections: list[tuple[str, str]] = []
    if approved_plan:
        state = replanning.build_replanning_state(context, approved_plan)
    else:
        state = PlanningState()
        if roadmap := workspace.find_latest_row(Report, run=run.key, name=keys.ROADMAP_REPORT_NAME):
            roadmap_text = truncate_middle(roadmap.body, max_characters // 4)
            sections.append(("Roadmap: give each step its milestone", roadmap_text))
        issues = workspace.list_rows(Issue, newest_count=20, run=run.key, status=("open", "triaged"))
        issue_list = format_bullets(f"{issue.title}: {truncate_middle(issue.body, 400)}" for issue in issues)
        sections.append(("Issues raised so far", issue_list))
    if rejected_versions := list_rejected_versions(workspace, run.key, run.plan_version):
        last_version = rejected_versions[-1]
        plan_json = planner_brief.format_plan_json(last_version.plan)
        rejection_sections = [
            ("The last plan, which was rejected", truncate_middle(plan_json, max_characters)),
            ("Why it was written", rejected_versions[0].change_reason),
            ("Why plans were rejected", format_bullets(version.reason for version in rejected_versions)),
        ]
        sections += [*rejection_sections, ("The user's questions about them", discussion.format_discussion(context))]
        state.continued_dispatch_key = discussion.find_planner_dispatch_key(context)
        rejection = format_sections(
            *rejection_sections, ("What to do", "Answer with the whole plan, changed as asked.")
        )
        state.follow_up = f"{state.brief}\n\n{rejection}\n\n{discussion.format_answer_section(PlanAnswer)}".strip()
        if not state.change_reason:
            state.change_reason = f"Version {last_version.number} was rejected: {last_version.reason}"
    brief_parts = (planner_brief.format_planner_context(context), state.brief, format_sections(*sections))
    state.brief = "\n\n".join(part for part in brief_parts if part)
    return state
