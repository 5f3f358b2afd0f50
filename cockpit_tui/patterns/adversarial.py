"""The `adversarial` pattern: independent critics try to refute each result."""

from cockpit_tui.concurrency import gather_results
from cockpit_tui.patterns.brief_sections import build_evaluation_brief, build_work_brief, format_candidate
from cockpit_tui.patterns.protocol import (
    AttemptFailedError,
    Candidate,
    NoValidAnswerError,
    PatternRuntime,
    TaskAssignment,
)
from cockpit_tui.patterns.replies import find_candidate_failure
from cockpit_tui.records.answers import Verdict, WorkAnswer
from cockpit_tui.records.rows import Issue
from cockpit_tui.records.text import format_bullets, format_single_line

DEFAULT_CRITIC_COUNT = 2
DEFAULT_MAX_ROUNDS = 3
CRITIC_ISSUE_SOURCE = "critic"
REWORK_RESOLUTION = "The task redoes the work."
DEFAULT_FINDING = "A critic rejected it, and gave no reason."
"""Compared with the bodies of stored issues, like every finding, to avoid duplicates."""
CRITIC_PROMPTS = (
    "Find an input or a case for which it is wrong.",
    "Find a requirement of the step that it omits, or only appears to meet.",
    "Find something that it breaks, or an assumption in it that is false.",
)


async def run_adversarial(task: TaskAssignment, runtime: PatternRuntime) -> Candidate:
    """Redo `task` until no critic refutes the result, and record each finding as an issue."""
    snapshot, feedback = task.snapshot, ""
    for round_number in range(1, (task.step.rounds or DEFAULT_MAX_ROUNDS) + 1):
        brief = build_work_brief(task, ("Critics refuted the last result. Redo it, and fix this", feedback))
        reply = await runtime.request_answer(
            f"work-{round_number}", task.specialist, brief, WorkAnswer, snapshot=snapshot
        )
        candidate = Candidate.from_reply(reply)
        if await find_candidate_failure(task, runtime, f"checks-{round_number}", candidate):
            return candidate  # The task's validation rejects it, without the cost of the critics.
        findings = await _request_findings(task, runtime, round_number, candidate)
        if not findings:
            for issue in await runtime.list_open_issues("issues"):
                if issue.source == CRITIC_ISSUE_SOURCE:
                    await runtime.close_issue(issue, "The work was redone, and no critic could refute it.")
            return candidate
        await runtime.record_acceptance(candidate.dispatch_key, verified=False)
        await _record_new_findings(runtime, round_number, findings)
        snapshot = candidate.snapshot if task.writes_files else None
        feedback = format_bullets(findings)
        if not task.writes_files:
            feedback += f"\n\nThe refuted result:\n{await format_candidate(task, runtime, candidate)}"
    raise AttemptFailedError(f"The critics refuted it:\n{format_bullets(findings)}", candidate)


async def _request_findings(
    task: TaskAssignment, runtime: PatternRuntime, round_number: int, candidate: Candidate
) -> list[str]:
    """Return the distinct findings of the critics that reject `candidate`. The list is empty if all approve."""
    review_text = await format_candidate(task, runtime, candidate)
    workers = await runtime.select_diverse_workers("critic", task.step.width or DEFAULT_CRITIC_COUNT)
    requests = []
    for index, worker in enumerate(workers):
        prompt = CRITIC_PROMPTS[index % len(CRITIC_PROMPTS)]
        requests.append(
            runtime.request_answer(
                f"critic-{round_number}.{index + 1}",
                "critic",
                build_evaluation_brief(task, ("The result", review_text), ("Try to refute it", prompt)),
                Verdict,
                snapshot=candidate.snapshot,
                author=candidate.author,
                preferred_worker=worker,
            )
        )
    try:
        replies = await gather_results(*requests)
    except NoValidAnswerError as error:
        raise NoValidAnswerError(str(error), candidate) from None
    rejections = [reply.answer for reply in replies if not reply.answer.is_approved]
    if not rejections:
        return []
    findings = [finding for verdict in rejections for finding in verdict.finding_texts]
    return list(dict.fromkeys(findings)) or [DEFAULT_FINDING]


async def _record_new_findings(runtime: PatternRuntime, round_number: int, findings: list[str]) -> None:
    recorded_findings = {issue.body for issue in await runtime.list_open_issues(f"filed-{round_number}")}
    new_findings = [finding for finding in findings if finding not in recorded_findings]
    for number, finding in enumerate(new_findings, 1):
        issue = Issue(
            title=format_single_line(finding),
            body=finding,
            source=CRITIC_ISSUE_SOURCE,
            status="triaged",
            resolution=REWORK_RESOLUTION,
        )
        await runtime.add_note(f"finding-{round_number}.{number}", issue)
