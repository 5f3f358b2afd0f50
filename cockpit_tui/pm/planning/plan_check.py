"""The plan check, which runs beside the approval and the first tasks. No task lands before its verdict."""

from functools import partial

from cockpit_tui.commands import plan_versions
from cockpit_tui.pm.context import PendingFlows, RunContext
from cockpit_tui.pm.dispatch.pattern_runtime import NO_ANSWER_ERRORS, DurablePatternRuntime
from cockpit_tui.pm.planning import planner_brief
from cockpit_tui.pm.planning.drafting import PlanDraft, PlanDrafter
from cockpit_tui.pm.planning.flow_support import record_decision
from cockpit_tui.pm.planning.replanning import PlanningState
from cockpit_tui.queries.planning import find_pending_plan_check
from cockpit_tui.records import keys
from cockpit_tui.records.answers import Verdict
from cockpit_tui.records.rows import Decision, Memo, PlanCheck, PlanVersion, Run
from cockpit_tui.records.text import format_sections, format_single_line
from cockpit_tui.workspace.transaction import Transaction

MAX_PLAN_REWRITES = 3
"""The number of times that the plan checker may return a draft to the planner."""


def iter_pending_flows(context: RunContext) -> PendingFlows:
    """Yield the check of the newest version, if that has no verdict yet."""
    if check := find_pending_plan_check(context.workspace, context.run):
        yield f"plan-check/{check.version_number}", partial(check_plan, context, check)


def propose_draft(
    transaction: Transaction, context: RunContext, draft: PlanDraft, change_reason: str, check: PlanCheck
) -> None:
    """Propose `draft` as version `check.version_number`, and request `check` unless the draft needs none."""
    run = transaction.get_row(Run, context.run_id, context.run_id)
    plan_versions.propose_plan(transaction, run.key, draft.plan, author=draft.author, change_reason=change_reason)
    if context.config.review.enabled and len(draft.plan.steps) > 1:
        held_numbers = [*run.held_plan_versions, check.version_number]
        transaction.update_row(run, plan_check=check, held_plan_versions=held_numbers, detail="checking the plan")
    else:
        transaction.update_row(run, plan_check=None, detail="")


async def check_plan(context: RunContext, check: PlanCheck) -> None:
    """Request the verdict on the version of `check`. If it is a rejection, propose the planner's rewrite."""
    workspace, run_id = context.workspace, context.run_id
    version = workspace.get_row(PlanVersion, run_id, str(check.version_number))
    state = PlanningState(
        **workspace.get_row(Memo, run_id, keys.join_key(check.key_prefix, keys.PLANNING_STATE_MEMO_NAME)).value
    )
    base_version = workspace.find_row(PlanVersion, run_id, str(check.base_version_number))
    drafter = PlanDrafter(
        DurablePatternRuntime(context, check.key_prefix), base_version.plan if base_version else None, state
    )
    plan_json = planner_brief.format_plan_json(plan_versions.exclude_steps(version.plan, state.done_step_ids))
    findings = objection = rewrite = None
    if context.config.review.enabled:
        try:
            findings = await _request_findings(drafter, check, plan_json, version.author)
        except NO_ANSWER_ERRORS as error:
            objection = f"The plan could not be checked. {error}"
    if findings:
        objection = f"The plan checker still objects:\n{findings}"
        if len(check.objections) < MAX_PLAN_REWRITES and find_pending_plan_check(workspace, context.run) == check:
            rewrite = await _request_rewrite(drafter, [*check.objections, findings], plan_json)

    def store_verdict(transaction: Transaction) -> None:
        run = transaction.get_row(Run, run_id, run_id)
        is_current = find_pending_plan_check(transaction, run) == check
        if is_current and findings and rewrite and rewrite.plan != version.plan:
            next_check = check.model_copy(
                update={"version_number": check.version_number + 1, "objections": [*check.objections, findings]}
            )
            reason = format_single_line(f"{state.change_reason} The plan checker objected: {findings}", 600)
            propose_draft(transaction, context, rewrite, reason, next_check)
            return
        if objection:
            title = format_single_line(f"Version {version.number}: {objection}", 300)
            transaction.add_row(Decision(run=run_id, source="PM", title=title, body=objection))
        held_numbers = [number for number in run.held_plan_versions if number != version.number]
        transaction.update_row(run, held_plan_versions=held_numbers)
        if not is_current:
            return
        transaction.update_row(run, plan_check=None, detail="")
        if objection and plan_versions.get_latest_version_status(transaction, run_id)[1] == "proposed":
            transaction.update_row(version, reason=objection)  # The lead and the risk rules cannot approve it now.

    await workspace.run_transaction(store_verdict)


async def _request_findings(drafter: PlanDrafter, check: PlanCheck, plan_json: str, author: str) -> str | None:
    """Return the plan checker's findings on `plan_json`, or None if it approves."""
    done_count = len(drafter.state.done_step_ids)
    brief = format_sections(
        ("The plan", plan_json),
        ("Already done, and in your checkout", f"{done_count} other steps." if done_count else ""),
        ("What was found in earlier drafts", "\n".join(check.objections)),
    )
    key = f"check-{len(check.objections) + 1}"
    reply = await drafter.runtime.request_answer(key, "plan-checker", brief, Verdict, author=author)
    return None if reply.answer.is_approved else reply.answer.format_findings()


async def _request_rewrite(drafter: PlanDrafter, objections: list[str], plan_json: str) -> PlanDraft | None:
    """Return the planner's rewrite of `plan_json` for `objections`, or None if it gives no valid one."""
    number = len(objections)
    title = f"The plan goes back to the planner ({number} of {MAX_PLAN_REWRITES}), since the plan checker objects"
    await record_decision(drafter.runtime, f"objection-{number}", title, objections[-1])
    await drafter.runtime.context.set_run_detail("rewriting the plan, since the plan checker objects")
    feedback = format_sections(
        ("Your last draft", plan_json),
        (
            "What the plan checker found. Fix each, and answer with the whole plan. Copy the other steps exactly",
            "\n".join(objections),
        ),
    )
    try:
        return await drafter.request_rewrite(f"rewrite-{number}", feedback)
    except NO_ANSWER_ERRORS:
        return None
