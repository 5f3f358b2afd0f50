"""The briefs and dispatches of one verification: a single verifier, and separate auditors for a large change."""

from typing import Any

from cockpit_tui.commands import plan_versions
from cockpit_tui.concurrency import gather_results
from cockpit_tui.patterns.protocol import Continuation, WorkerReply
from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.dispatch import briefs, evidence_review
from cockpit_tui.pm.dispatch.pattern_runtime import DurablePatternRuntime
from cockpit_tui.pm.planning.audit_selection import CONDITIONAL_AUDIT_FOCUSES, needs_separate_auditors, select_audits
from cockpit_tui.pm.planning.flow_support import record_decision
from cockpit_tui.queries.tasks import find_task_report
from cockpit_tui.records import keys
from cockpit_tui.records.answers import Verdict
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.evidence import TestChange
from cockpit_tui.records.parsing import InvalidAnswerError, parse_answer
from cockpit_tui.records.rows import Dispatch, Issue, Task
from cockpit_tui.records.text import (
    format_bullets,
    format_code_block,
    format_sections,
    format_single_line,
    split_text,
    truncate_middle,
)
from cockpit_tui.repo.git import GitError
from cockpit_tui.repo.run_branch import find_current_base

MILESTONE_SCOPE_INSTRUCTION = "Other steps of the plan are still to come, so judge only what these were for."
_REVERIFICATION_INSTRUCTION = "Test only its findings, new requirements, and what the changes below affect."
SURVIVORS_HEADING = "Mutations that its tests miss. These show where to look, and are no gap by themselves"
REPLACED_STEPS_HEADING = "The user's steps that a replan replaced. Their requirements must still be met"

type VerificationRequest = tuple[str, str, str]
"""A specialist's name, the reason for its dispatch, and its brief. A memo stores it as a JSON array."""
type VerifierReplies = list[tuple[str, WorkerReply[Verdict]]]
"""Each specialist's name and its reply, the verifier's first."""


async def request_verdicts(
    runtime: DurablePatternRuntime, tip_commit: str, label: str, milestone: str | None, failing_checks: list[TestChange]
) -> VerifierReplies:
    """Dispatch all verifiers concurrently on `tip_commit`. The first decides on the `failing_checks` of done tasks.

    `label` names the subject in messages. It is `milestone` or, if that is None, the goal.
    """
    context = runtime.context
    requests = await runtime.memoize_async_value(
        "questions", lambda: _build_verification_requests(context, tip_commit, label, milestone)
    )
    for index, reason in enumerate(dict.fromkeys(reason for _, reason, _ in requests)):
        await record_decision(runtime, f"who-{index}", f"Testing {label} with {reason}")
    snapshot = Snapshot(commit=tip_commit, base=tip_commit)
    section = evidence_review.format_decision_section(
        failing_checks, briefs.get_max_content_characters(context, "reviewer") // 8
    )
    continuation = None
    # With several verifiers, the last verdict covers only a part of the steps.
    if milestone is None and sum(specialist == "verifier" for specialist, _, _ in requests) == 1:
        last_verification = await runtime.memoize_async_value(
            "last-verification", lambda: _describe_last_verification(context, tip_commit)
        )
        if last_verification:
            dispatch_key, changes, newer_steps = last_verification
            section = f"{changes}\n\n{section}".strip()
            continuation = Continuation(dispatch_key, f"{section}\n\n{newer_steps}".strip())
    calls = (
        runtime.request_answer(
            f"look-{index}",
            specialist,
            brief if index else f"{brief}\n\n{section}".strip(),
            Verdict,
            snapshot=snapshot,
            continuation=None if index else continuation,
            test_change_ids=[] if index else evidence_review.list_open_ids(failing_checks),
        )
        for index, (specialist, _, brief) in enumerate(requests)
    )
    replies = await gather_results(*calls)
    return [(specialist, reply) for (specialist, _, _), reply in zip(requests, replies, strict=True)]


async def _build_verification_requests(
    context: RunContext, tip_commit: str, label: str, milestone: str | None
) -> list[VerificationRequest]:
    """Return the requests for the verifier, first, and for the integration checker and the audits that apply."""
    run, object_store = context.run, context.object_store
    max_characters = briefs.get_max_content_characters(context, "reviewer")
    all_tasks = context.workspace.list_rows(Task, run=run.key, dropped=False)
    tasks = [task for task in all_tasks if milestone in (None, task.step.milestone)]
    commits = [task.commit for task in tasks if task.commit]
    squash_commits = {task.squash_commit for task in all_tasks if task.squash_commit}
    base = await find_current_base(context.repository, run.base, tip_commit, run.branch, [run.key], squash_commits)
    if milestone is None:
        diff = await object_store.get_diff(base, tip_commit)
    else:
        diff = "".join([await object_store.get_diff(f"{commit}^", commit) for commit in commits])
    header = await _format_brief_header(context, base, tip_commit, label, milestone, max_characters)

    step_results = "\n\n".join(
        _format_step_result(context, task, max(400, max_characters // 2 // len(tasks))) for task in tasks
    )
    parts = split_text(step_results, max_characters * 3 // 4, "\n## Step ")
    notice = "These are some of the steps. The others are verified separately.\n\n" if len(parts) > 1 else ""
    verifier_briefs = [f"{header}\n\n{notice}{part}" for part in parts]

    step_list = format_bullets(f"{task.key}: {format_single_line(task.step.action, 300)}" for task in tasks)
    brief = f"{header}\n\n{format_sections(('The steps', truncate_middle(step_list, max_characters // 2)))}"
    requests = []
    is_large_change = needs_separate_auditors(diff)
    if is_large_change and len(tasks) > 1:
        requests.append(("integration-checker", "the integration checker, since the change is large", brief))
    audit_reasons = select_audits(diff, await object_store.list_files(tip_commit)) if diff else {}
    for focus, instructions in context.assignment_resolver.specialists.get_focus_sections("auditor").items():
        is_built_in = focus in CONDITIONAL_AUDIT_FOCUSES
        reason = audit_reasons.get(focus) if is_built_in else "you added that focus"
        if diff and reason and (is_large_change or not is_built_in):
            audit_brief = f"{brief}\n\n{format_sections((f'Your focus: {focus}', instructions))}"
            requests.append(("auditor", f"an audit of {focus}, since {reason}", audit_brief))
        elif diff and reason:
            verifier_briefs[0] += f"\n\n{format_sections((f'Also audit: {focus}', instructions))}"
    return [*(("verifier", "the verifier", text) for text in verifier_briefs), *requests]


async def _describe_last_verification(context: RunContext, tip_commit: str) -> tuple[str, str, str] | None:
    """Describe the goal's last verification, or return None if there is none.

    The result is its dispatch's key, its verdict with the diff to `tip_commit`, and the steps that ended since then.
    """
    filters: dict[str, Any] = {"task": "", "status": "done", "$.request.specialist.name": "verifier"}
    dispatch = context.workspace.find_latest_row(Dispatch, run=context.run_id, **filters)
    if not dispatch or not dispatch.outcome or not dispatch.call.startswith(keys.VERIFICATION_PREFIX):
        return None
    try:
        verdict = parse_answer(dispatch.outcome.text, Verdict)
        diff = await context.object_store.get_diff(dispatch.request.start.commit, tip_commit)
    except InvalidAnswerError, GitError:
        return None
    max_characters = briefs.get_max_content_characters(context, "reviewer") // 8
    result = "It approved." if verdict.is_approved else f"It found:\n{verdict.format_findings()}"
    diff_block = format_code_block(truncate_middle(diff, max_characters), "diff") if diff else "No file."
    changes = format_sections(
        ("The last verification", f"{truncate_middle(result, max_characters)}\n{_REVERIFICATION_INSTRUCTION}"),
        ("What has changed since then", diff_block),
    )
    newer_steps = "\n\n".join(
        _format_step_result(context, task, max_characters)
        for task in context.workspace.list_rows(Task, run=context.run_id, dropped=False)
        if not task.ended or task.ended > dispatch.created
    )
    return dispatch.key, changes, truncate_middle(newer_steps, max_characters * 4)


async def _format_brief_header(
    context: RunContext, base: str, tip_commit: str, label: str, milestone: str | None, max_characters: int
) -> str:
    """Return the sections that all verification briefs share."""
    run = context.run
    diffstat = await context.object_store.get_diff(base, tip_commit, "--stat=120", "--stat-count=100")
    changes = format_code_block(truncate_middle(diffstat, max_characters // 8)) if diffstat else "No file."
    scope = MILESTONE_SCOPE_INSTRUCTION if milestone else "Every step is implemented."
    replaced_steps = "" if milestone else _format_replaced_user_steps(context)
    issues = context.workspace.list_rows(Issue, newest_count=20, run=run.key, status="triaged")
    issue_list = format_bullets(format_single_line(f"{issue.title} {issue.body}", 600) for issue in issues)
    return format_sections(
        ("What you are judging", f"{label[0].upper()}{label[1:]}. {scope}"),
        (f"What has changed since {base[:12]}", changes),
        (REPLACED_STEPS_HEADING, truncate_middle(replaced_steps, max_characters // 8)),
        ("Unresolved issues", truncate_middle(issue_list, max_characters // 16)),
    )


def _format_step_result(context: RunContext, task: Task, max_report_characters: int) -> str:
    """Format the step of `task` in full, and its truncated report."""
    step_section = briefs.format_step(task.step, f"Step {task.key}")
    if task.commit or task.status != "done":  # The verifier can read the change itself, so it needs less of the report.
        max_report_characters = min(max_report_characters, 2000)
    report = find_task_report(context.workspace, task.run, task.key)
    report_text = format_code_block(truncate_middle(report.body, max_report_characters)) if report else ""
    survivors = format_bullets(mutant.format_line() for mutant in task.evidence.surviving_mutants)
    sections = format_sections(
        ("Its report", report_text),
        (SURVIVORS_HEADING, truncate_middle(survivors, max_report_characters)),
    )
    return f"{step_section}\n\n{sections}".strip()


def _format_replaced_user_steps(context: RunContext) -> str:
    """List the action and criteria of each step that the user wrote and that is no longer in the approved plan."""
    user_version, plan = plan_versions.find_latest_user_version(context.workspace, context.run_id), context.plan
    if not user_version:
        return ""
    current_requirements = {(step.action, step.acceptance_criteria) for step in plan.steps} if plan else set()
    return format_bullets(
        f"{step.action}\n  {step.acceptance_criteria}" if step.acceptance_criteria else step.action
        for step in user_version.plan.steps
        if (step.action, step.acceptance_criteria) not in current_requirements
    )
