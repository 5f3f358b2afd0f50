"""Blind review: the reviewer gets the step and the result, and not the author's name or claims."""

import re

from cockpit_tui.concurrency import gather_results
from cockpit_tui.patterns.protocol import AttemptFailedError, Candidate
from cockpit_tui.pm.dispatch import briefs, evidence_review
from cockpit_tui.pm.dispatch.pattern_runtime import DurablePatternRuntime
from cockpit_tui.pm.routing.router import INDEPENDENCE_LABELS, get_independence_level
from cockpit_tui.pm.tasks.previous_turns import find_previous_review
from cockpit_tui.records.answers import Verdict
from cockpit_tui.records.evidence import TaskEvidence
from cockpit_tui.records.keys import REVIEW_CALL_NAME, join_key
from cockpit_tui.records.plan import Step
from cockpit_tui.records.text import format_code_block, format_sections, split_text


async def review_candidate(
    runtime: DurablePatternRuntime, step: Step, candidate: Candidate, evidence: TaskEvidence, *, writes_files: bool
) -> tuple[str, TaskEvidence]:
    """Review the diff of `candidate` if `writes_files`, and otherwise its report.

    Return the reviewers' names, each with its independence from the author, and `evidence` with their findings and
    the test changes that they accept. A rejection raises `AttemptFailedError`.
    """
    context, snapshot = runtime.context, candidate.snapshot
    content = await runtime.get_diff(snapshot) if writes_files and snapshot else candidate.report
    max_characters = briefs.get_max_content_characters(context, "reviewer")
    previous_review = find_previous_review(context, runtime.task)
    findings_section = previous_review.format_findings(max_characters // 5)
    evidence_sections = evidence_review.format_evidence_sections(evidence, step.kind, max_characters // 5)
    review_context = "\n\n".join(filter(None, (evidence_sections, findings_section)))
    description = f"{briefs.format_step(step, 'The step')}\n\n{review_context}".strip()
    # The size is memoized so that a resume splits the content at the same offsets.
    part_size = await runtime.memoize_value(
        "review/size", lambda: max(briefs.MIN_CONTENT_CHARACTERS, max_characters - len(description))
    )
    sections = _format_review_parts(split_text(content, part_size, "\ndiff --git "), is_diff=writes_files)
    continuation = None
    if len(sections) == 1:
        continuation = await previous_review.build_continuation(
            context, snapshot if writes_files else None, candidate.report, review_context, part_size
        )
    replies = await gather_results(
        *(
            runtime.request_answer(
                join_key(REVIEW_CALL_NAME, str(number)),
                "reviewer",
                f"{description}\n\n{section}",
                Verdict,
                snapshot=snapshot,
                author=candidate.author,
                continuation=continuation,
                test_change_ids=evidence_review.list_open_ids(evidence.test_changes),
            )
            for number, section in enumerate(sections, 1)
        )
    )
    if findings := dict.fromkeys(reply.answer.format_findings() for reply in replies if not reply.answer.is_approved):
        raise AttemptFailedError("The reviewer rejected it:\n" + "\n".join(findings), candidate)
    workers = context.worker_services.workers
    reviewed_by = ", ".join(
        f"{name} ({INDEPENDENCE_LABELS[get_independence_level(workers[candidate.author], workers[name])]})"
        if {name, candidate.author} <= workers.keys()
        else name
        for name in dict.fromkeys(reply.worker for reply in replies)
    )
    return reviewed_by, evidence_review.apply_verdicts(evidence, step.kind, replies)


def _format_review_parts(parts: list[str], *, is_diff: bool) -> list[str]:
    """Return one brief section for each of `parts`. A part that starts inside a file names that file."""
    sections, file_header = [], ""
    for number, part in enumerate(parts, 1):
        heading = "The change" if is_diff else "The report"
        if len(parts) > 1:
            heading += f", part {number} of {len(parts)}. The other parts are reviewed separately: judge only this one"
        body = format_code_block(part, "diff" if is_diff else "")
        if file_header and not part.startswith("diff --git "):
            body = f"This part starts in the middle of: {file_header}\n{body}"
        if is_diff and (headers := re.findall(r"^diff --git .*", part, re.MULTILINE)):
            file_header = headers[-1]
        sections.append(format_sections((heading, body)))
    return sections
