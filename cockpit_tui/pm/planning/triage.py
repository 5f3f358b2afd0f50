"""The triage of open issues. Each leads to a repair task, a replan, a question for the user, or no action."""

from functools import partial
from itertools import count

from cockpit_tui.commands import plan_versions
from cockpit_tui.pm.context import PendingFlows, RunContext
from cockpit_tui.pm.dispatch import briefs
from cockpit_tui.pm.dispatch.pattern_runtime import NO_ANSWER_ERRORS, DurablePatternRuntime
from cockpit_tui.pm.planning.flow_support import can_replan, has_replans_remaining
from cockpit_tui.pm.planning.risk import find_plan_risks, format_risks
from cockpit_tui.queries.planning import find_pending_plan_check, list_planner_questions
from cockpit_tui.queries.tasks import list_task_keys, list_task_outlines
from cockpit_tui.records import keys
from cockpit_tui.records.answers import TriageAnswer, TriageDecision
from cockpit_tui.records.plan import REPAIR_KIND, Plan, Step
from cockpit_tui.records.rows import Decision, Issue, Memo, Run, Task
from cockpit_tui.records.text import (
    format_bullets,
    format_code_block,
    format_sections,
    format_single_line,
    strip_control_characters,
    truncate_middle,
)
from cockpit_tui.workspace.transaction import Transaction

TRIAGE_BATCH_SIZE = 20
REPLAN_RESOLUTION = "It requires a new version of the plan."
_ACTION_LABELS = {"repair": "A new step for", "replan": "A replan for", "ask": "Asking you about", "leave": "Leaving"}


def iter_pending_flows(context: RunContext) -> PendingFlows:
    """Yield the flows that process the open issues."""
    issues = context.workspace.list_rows(Issue, run=context.run_id, status="open")
    if not issues:
        return
    if minor_issues := [issue for issue in issues if _is_minor_issue(context, issue)]:
        store_issues = partial(_defer_open_issues, minor_issues, "It blocks nothing.")
        yield "triage/minor", partial(context.workspace.run_transaction, store_issues)
        issues = [issue for issue in issues if issue not in minor_issues]
    run, has_replans, has_planner = context.run, has_replans_remaining(context), can_replan(context)
    # Verification already judged a gap, so it becomes a repair task without a triager or a planner.
    gaps = [issue for issue in issues if issue.kind == "gap"] if has_replans else []
    if not has_planner and (other_issues := [issue for issue in issues if issue not in gaps]):
        reason = "This run has no planner." if has_replans else "The run has used its replans."
        yield "triage", partial(context.workspace.run_transaction, partial(_defer_open_issues, other_issues, reason))
    # Only the single flow named "plan" changes the plan, and only while no version is waiting for approval.
    if not run.plan_version or plan_versions.get_effective_version_status(context.workspace, run.key)[1] != "approved":
        return
    if find_pending_plan_check(context.workspace, run) or list_planner_questions(context.workspace, run.key):
        return
    if gaps:
        reason = "Verification found this gap."
        decisions = {
            gap.key: TriageDecision(issue=gap.key, action="repair", task=gap.body, reason=reason) for gap in gaps
        }
        yield "plan", partial(_apply_decisions, context, gaps, decisions, "PM")
    elif has_planner:
        new_issues = [
            issue
            for issue in issues
            if issue.disposition != "replan_requested" and not _belongs_to_running_loop(context, issue)
        ]
        if new_issues:
            yield "plan", partial(_triage_issues, context, new_issues[:TRIAGE_BATCH_SIZE])


def defer_issue_to_user(transaction: Transaction, issue: Issue, reason: str) -> None:
    next_step = "It waits for you." if issue.blocking else "It is left for you."
    transaction.update_row(
        issue, status="triaged", disposition="deferred", plan_version=None, resolution=f"{reason} {next_step}"
    )


def close_issue_as_planned(transaction: Transaction, issue: Issue, version_number: int) -> None:
    """Close `issue` as addressed by plan version `version_number`, by which it is found if that version is rejected."""
    resolution = f"Version {version_number} of the plan addresses it."
    transaction.update_row(
        issue, status="closed", disposition="planned", plan_version=version_number, resolution=resolution
    )


def _defer_open_issues(issues: list[Issue], reason: str, transaction: Transaction) -> None:
    for issue in issues:
        if _is_still_open(transaction, issue):
            defer_issue_to_user(transaction, issue, reason)


def _is_minor_issue(context: RunContext, issue: Issue) -> bool:
    """Return whether `issue` is a worker's non-blocking one. It needs no triager, since the verifier's brief has it."""
    is_minor = issue.kind == "issue" and not (issue.blocking or issue.disposition or issue.source == "user")
    return is_minor and not _belongs_to_running_loop(context, issue)


def _belongs_to_running_loop(context: RunContext, issue: Issue) -> bool:
    """Return whether `issue` was raised in a running loop task, which continues until it has resolved its issues."""
    task = context.workspace.find_row(Task, issue.run, issue.task)
    return bool(task and task.step.pattern == "loop" and task.status == "running")


async def _triage_issues(context: RunContext, issues: list[Issue]) -> None:
    """Request the triager's decisions on `issues`, and apply them."""
    workspace, run_id = context.workspace, context.run_id
    runtime = DurablePatternRuntime(context, keys.format_triage_prefix(issues[0]))
    issue_keys, brief = await runtime.memoize_value(
        "issues", lambda: ([issue.key for issue in issues], _format_triage_brief(context, issues))
    )
    start_time = workspace.get_row(Memo, run_id, keys.join_key(runtime.key_prefix, "issues")).created
    try:
        reply = await runtime.request_answer("decide", "triager", brief, TriageAnswer)
        decisions, source = {decision.issue: decision for decision in reply.answer.decisions}, reply.worker
    except NO_ANSWER_ERRORS:
        decisions, source = {}, "PM"
    # The triager's own issues get the default decision. Otherwise a triager that always adds one would never stop.
    planner_names = {worker.name for worker in context.assignment_resolver.get_workers_with_role("planner")}
    triager_issues = [
        issue
        for issue in workspace.list_rows(Issue, run=run_id, status="open")
        if issue.created >= start_time and issue.source in planner_names and not issue.task and issue.kind != "gap"
    ]
    briefed_issues = [issue for issue in issues if issue.key in issue_keys]
    await _apply_decisions(context, [*briefed_issues, *triager_issues], decisions, source)


def _format_triage_brief(context: RunContext, issues: list[Issue]) -> str:
    max_characters = briefs.get_max_content_characters(context, "planner")
    step_list = format_bullets(
        f"{task.key} ({task.status}): {format_single_line(task.action, 200)}"
        for task in list_task_outlines(context.workspace, context.run_id)
    )
    return format_sections(
        ("The plan's steps", truncate_middle(step_list, min(max_characters // 3, 20_000))),
        ("The issues", "\n\n".join(_format_issue(issue, max_characters // 2 // len(issues)) for issue in issues)),
    )


def _format_issue(issue: Issue, max_body_characters: int) -> str:
    origin = f"{issue.source} in step {issue.task}" if issue.task else issue.source
    severity = "blocking" if issue.blocking else "not blocking"
    lines = [f"### {issue.key}: {format_single_line(issue.title, 300)}", f"Raised by {origin}, as {severity}."]
    if issue.body:
        lines.append(format_code_block(truncate_middle(issue.body, max_body_characters)))
    return "\n".join(lines)


async def _apply_decisions(
    context: RunContext, issues: list[Issue], decisions: dict[str, TriageDecision], source: str
) -> None:
    """Update `issues` by `decisions`, which is keyed by issue key, and propose one plan version with all repairs."""
    run, plan = context.run, context.plan
    assert plan
    template = _build_repair_template(context, plan)
    approves_by_risk = not context.auto_approve and all(issue.kind == "gap" for issue in issues)
    tracked_files = await context.object_store.list_files(context.merge_queue.tip_commit) if approves_by_risk else []

    def store_decisions(transaction: Transaction) -> None:
        latest_number, status = plan_versions.get_effective_version_status(transaction, run.key)
        if status != "approved" or transaction.get_row(Run, run.key, run.key).plan_version != run.plan_version:
            return  # The user changed the plan in the meantime. The issues stay open, and are triaged again.
        repair_steps: list[Step] = []
        for issue in issues:
            if not _is_still_open(transaction, issue):
                continue
            decision = _get_effective_decision(issue, decisions.get(issue.key))
            if decision.action == "repair":
                step = _build_repair_step(transaction, issue, decision, template, repair_steps)
                if context.assignment_resolver.validate_plan(plan.model_copy(update={"steps": [step]}), run):
                    reason = "The PM cannot create a valid repair step for it."
                    decision = TriageDecision(issue=issue.key, action="replan", reason=reason)
                else:
                    repair_steps.append(step)
            _update_issue(transaction, issue, decision, latest_number + 1)
            summary = f"{_ACTION_LABELS[decision.action]} “{format_single_line(issue.title, 100)}”. {decision.reason}"
            title = format_single_line(summary.strip(), 300)
            transaction.add_row(
                Decision(run=run.key, task=issue.task, source=source, title=title, body=decision.reason)
            )
        if repair_steps:
            titles = "; ".join(format_single_line(step.action.partition("\n")[0], 100) for step in repair_steps)
            new_plan = plan.model_copy(update={"steps": [*plan.steps, *repair_steps]})
            is_assessed = approves_by_risk and template.kind == REPAIR_KIND  # A report changes no file.
            risks = find_plan_risks(repair_steps, [], tracked_files) if is_assessed else []
            plan_versions.propose_plan(
                transaction,
                run.key,
                new_plan,
                author="PM",
                change_reason=f"To fix: {titles}",
                hold_reason=format_risks(risks),
            )
            if approves_by_risk and not risks:
                plan_versions.approve_plan(transaction, run.key, decided_by="risk")
            transaction.update_row(run, replan_count=lambda replan_count: replan_count + 1)

    await context.workspace.run_transaction(store_decisions)


def _get_effective_decision(issue: Issue, decision: TriageDecision | None) -> TriageDecision:
    """Return `decision` or a safe substitute: a blocking issue is never dismissed by default or against the user."""
    if not decision and issue.blocking:
        return TriageDecision(issue=issue.key, action="replan", reason="It blocks the goal.")
    if not decision:
        return TriageDecision(issue=issue.key, action="leave", reason="It blocks nothing.")
    if decision.action == "leave" and issue.blocking and issue.source == "user":
        return TriageDecision(issue=issue.key, action="ask", reason=f"May it be left as it is? {decision.reason}")
    return decision


def _update_issue(transaction: Transaction, issue: Issue, decision: TriageDecision, repair_version: int) -> None:
    """Record `decision` on `issue`. `repair_version` is the number of the plan version that will have the repairs."""
    match decision.action:
        case "repair":
            close_issue_as_planned(transaction, issue, repair_version)
        case "replan" if issue.kind == "gap":
            defer_issue_to_user(transaction, issue, decision.reason)
        case "replan":
            transaction.update_row(issue, disposition="replan_requested", resolution=REPLAN_RESOLUTION)
        case "ask":
            resolution = decision.reason or "It waits for you."
            transaction.update_row(
                issue, status="triaged", disposition="deferred", blocking=True, resolution=resolution
            )
        case "leave":
            resolution = f"Left as it is. {decision.reason}".strip()
            transaction.update_row(
                issue, status="triaged", disposition="deferred", blocking=False, resolution=resolution
            )


def _build_repair_template(context: RunContext, plan: Plan) -> Step:
    """Return the step that repair steps are copied from.

    If no step of `plan` changes files, a repair is a report too. If the project has no tests, a repair must pass
    those of the done steps.
    """
    if not any(context.assignment_resolver.resolve_assignee(step)[0].is_writer for step in plan.steps):
        return Step(step_id="fix", action="Fix", assignee=plan.steps[-1].assignee)
    checks = []
    if not context.run.test_checks:
        done_tasks = context.workspace.list_rows(Task, run=context.run_id, dropped=False, status="done")
        checks = list(dict.fromkeys(check for task in done_tasks for check in task.step.checks))
    return Step(step_id="fix", action="Fix", kind=REPAIR_KIND, checks=checks[-10:])


def _build_repair_step(
    transaction: Transaction, issue: Issue, decision: TriageDecision, template: Step, repair_steps: list[Step]
) -> Step:
    """Return a step that fixes `issue`, with an id that no task and none of `repair_steps` has."""
    used_ids = {*list_task_keys(transaction, issue.run), *(step.step_id for step in repair_steps)}
    step_id = next(f"fix-{number}" for number in count(1) if f"fix-{number}" not in used_ids)
    action = (
        strip_control_characters(decision.task).strip()
        or strip_control_characters(f"{issue.title}\n\n{issue.body}").strip()
        or f"Fix issue {issue.key}"
    )
    check = strip_control_characters(decision.check)
    checks = [check] if check.strip() else template.checks
    dependencies = []
    source_task = transaction.find_row(Task, issue.run, issue.task)
    if source_task and not source_task.dropped and source_task.status not in ("failed", "cancelled"):
        dependencies.append(source_task.key)
    return template.model_copy(
        update={"step_id": step_id, "action": action, "checks": checks, "dependencies": dependencies}
    )


def _is_still_open(transaction: Transaction, issue: Issue) -> bool:
    current_issue = transaction.find_row(Issue, issue.run, issue.key)
    return bool(current_issue and current_issue.status == "open")
