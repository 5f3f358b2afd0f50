"""One batch of a fan-out: its dispatch, and the verification of each of its items."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from cockpit_tui.patterns.brief_sections import build_evaluation_brief, build_work_brief, format_candidate
from cockpit_tui.patterns.protocol import (
    AttemptFailedError,
    Candidate,
    NoValidAnswerError,
    PatternRuntime,
    TaskAssignment,
    UserInputRequiredError,
)
from cockpit_tui.patterns.replies import await_reply_or_error, has_diff_changed
from cockpit_tui.records.answers import Verdict
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.pattern_answers import FanOutAnswer
from cockpit_tui.records.text import format_code_block, truncate_middle

MAX_RESULT_CHARACTERS = 8000
BATCH_INSTRUCTIONS = (
    "Do these items and no others: other workers do the rest. "
    "Each item is checked separately, so give a separate result for each."
)
REVIEW_INSTRUCTIONS = (
    "Other items are reviewed separately. Approve only if each result is true, and shows that its item was completed: "
    "a bare claim such as “done” is not a result. To reject, give a finding for each invalid result that names its "
    "item exactly."
)


@dataclass(frozen=True)
class BatchResult:
    candidate: Candidate
    item_results: dict[str, str]
    """The result of each completed item."""
    item_failures: dict[str, str]
    """The failure message of each other item."""
    dispatch_error: AttemptFailedError | None
    """The error, if the dispatch returned no answer."""
    blocking_error: AttemptFailedError | None
    """An error that ends the turn: a question for the user, or a reviewer that gave no valid verdict."""


async def dispatch_batch(
    task: TaskAssignment,
    runtime: PatternRuntime,
    key: str,
    previous_failures: dict[str, str],
    snapshot: Snapshot | None,
    avoided_workers: Sequence[str],
) -> BatchResult:
    """Dispatch a batch that starts from `snapshot`, and verify its items by `item_check` or otherwise by review.

    `previous_failures` maps each item of the batch to its last failure message, which is empty for a new item.
    """
    items = list(previous_failures)
    brief = _build_batch_brief(task, previous_failures)
    reply = await await_reply_or_error(
        runtime.request_answer(
            key, task.specialist, brief, FanOutAnswer, snapshot=snapshot, items=items, avoided_workers=avoided_workers
        )
    )
    dispatch_error: AttemptFailedError | None = None
    results: dict[str, str] = {}
    uses_item_check = bool(task.step.item_check)
    if isinstance(reply, AttemptFailedError):
        assert reply.candidate
        candidate, dispatch_error = reply.candidate, reply
        # The file changes of a failed dispatch can still be checked. Nothing else from it is accepted.
        uses_item_check = uses_item_check and await has_diff_changed(runtime, snapshot, candidate.snapshot)
    else:
        candidate, results = Candidate.from_reply(reply), _extract_item_results(reply.answer, items)
    blocking_error: AttemptFailedError | None = reply if isinstance(reply, UserInputRequiredError) else None
    if uses_item_check:
        failures = await runtime.check_items(f"{key}/checks", candidate.snapshot, items)
        results = {item: results.get(item, "Its check passes.") for item in items}
        if dispatch_error:
            failures = {item: f"{dispatch_error}\n{message}" for item, message in failures.items()}
    else:
        missing_result_message = str(dispatch_error) if dispatch_error else "The worker gave no result for it."
        failures = {item: missing_result_message for item in items if item not in results}
        try:
            failures |= await _review_item_results(task, runtime, key, candidate, results)
        except NoValidAnswerError as error:
            failures, blocking_error = dict.fromkeys(items, str(error)), error
    results = {item: result for item, result in results.items() if item not in failures}
    if not blocking_error:
        await runtime.record_acceptance(candidate.dispatch_key, verified=not failures)
    return BatchResult(candidate, results, failures, dispatch_error, blocking_error)


def _build_batch_brief(task: TaskAssignment, previous_failures: dict[str, str]) -> str:
    item_list = format_code_block("\n".join(previous_failures))
    check_text = ""
    if task.step.item_check:
        check_text = f"This must exit 0 with the item in $COCKPIT_ITEM:\n{format_code_block(task.step.item_check)}"
    failure_text = "\n\n".join(f"{item}: {message}" for item, message in previous_failures.items() if message)
    return build_work_brief(
        task,
        ("Your items", f"{BATCH_INSTRUCTIONS}\n{item_list}"),
        ("Each item's check", check_text),
        ("Why these items failed", failure_text),
    )


def _extract_item_results(answer: FanOutAnswer, items: list[str]) -> dict[str, str]:
    """Return the non-empty results in `answer` that belong to `items`."""
    reported_results = {entry.item.strip(): entry.result.strip() for entry in answer.items if entry.result.strip()}
    return {
        item: truncate_middle(reported_results[item.strip()], MAX_RESULT_CHARACTERS)
        for item in items
        if item.strip() in reported_results
    }


async def _review_item_results(
    task: TaskAssignment, runtime: PatternRuntime, key: str, candidate: Candidate, results: dict[str, str]
) -> dict[str, str]:
    """Review `results`, and map each rejected item to its failure message.

    Only an approval accepts a result, so the items that a rejection does not name are reviewed again.
    """
    failures: dict[str, str] = {}
    pending_results = results
    while pending_results and await runtime.find_available_specialist("reviewer"):
        diff_text = await format_candidate(task, runtime, candidate) if task.writes_files else ""
        brief = build_evaluation_brief(
            task,
            ("The change so far", diff_text),
            ("The results", format_code_block(format_item_results(pending_results))),
            ("Judge only these items", REVIEW_INSTRUCTIONS),
        )
        review_key = f"{key}/review-{len(failures)}"
        reply = await runtime.request_answer(
            review_key, "reviewer", brief, Verdict, snapshot=candidate.snapshot, author=candidate.author
        )
        if reply.answer.is_approved:
            break
        findings = reply.answer.finding_texts
        findings_by_item = {
            item: matches
            for item in pending_results
            if (matches := [finding for finding in findings if mentions_item(finding, item)])
        }
        # A rejection that names no item applies to all of them.
        for item, item_findings in (findings_by_item or dict.fromkeys(pending_results, findings)).items():
            message = f"The reviewer rejected its result. {' '.join(item_findings)}".strip()
            failures[item] = truncate_middle(message, 2000)
        pending_results = {item: result for item, result in results.items() if item not in failures}
    return failures


def mentions_item(text: str, item: str) -> bool:
    """Return whether `text` contains `item`, other than as part of a longer name or path."""
    return bool(re.search(rf"(?<![\w/.-]){re.escape(item)}(?![\w/-]|\.\w)", text))


def format_item_results(results: dict[str, str]) -> str:
    return "\n".join(f"- {item}: " + result.replace("\n", "\n  ") for item, result in results.items())
