"""What a turn takes over from the task's earlier turns: the author's conversation, and the last review."""

from dataclasses import dataclass

from cockpit_tui.patterns.protocol import Continuation
from cockpit_tui.pm.context import RunContext
from cockpit_tui.records import keys
from cockpit_tui.records.answers import Verdict
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.parsing import InvalidAnswerError, parse_answer
from cockpit_tui.records.rows import Dispatch, Task
from cockpit_tui.records.text import format_bullets, format_code_block, format_sections, truncate_middle

FAILURES_BEFORE_NEW_CONVERSATION = 2
_AUTHOR_INSTRUCTIONS = "Continue with your step. Your work so far is in your checkout."
_REVIEWER_INSTRUCTIONS = (
    "The work has been revised. Check that each earlier finding is resolved, and that the revision adds no fault. "
    "Your verdict applies to the whole change, and replaces the earlier one."
)


def find_author_continuation(context: RunContext, task: Task, feedback: str) -> Continuation | None:
    """Return the continuation of the conversation that last worked on `task`, with `feedback` as its follow-up."""
    dispatches = _list_latest_dispatches(context, task, keys.WORK_CALL_NAME, keys.APPROACH_CALL_NAME)
    # A dispatch that failed, as by looping, would probably fail again with the same context.
    if not dispatches or dispatches[-1].status == "failed":
        return None
    is_new_attempt = dispatches[-1].request.attempt <= task.failure_count
    failure_count = task.failure_count - task.failures_before_retry or task.failure_count
    if is_new_attempt and failure_count >= FAILURES_BEFORE_NEW_CONVERSATION:
        return None
    is_approach = dispatches[-1].call.endswith(keys.APPROACH_CALL_NAME)
    instructions = "Your approach is approved. Implement it now." if is_approach else _AUTHOR_INSTRUCTIONS
    return Continuation(dispatches[-1].key, f"{instructions}\n\n{feedback}".strip())


@dataclass(frozen=True)
class PreviousReview:
    dispatches: list[Dispatch]
    """Those with a valid verdict, one for each part."""
    findings: list[str]

    def format_findings(self, max_characters: int) -> str:
        findings = truncate_middle(format_bullets(self.findings), max_characters)
        return format_sections(("Findings of the previous review: check that each is resolved", findings))

    async def build_continuation(
        self, context: RunContext, snapshot: Snapshot | None, report: str, sections: str, max_characters: int
    ) -> Continuation | None:
        """Return the continuation with `sections` and what has changed, if one conversation saw the whole result.

        The result is `snapshot`, or else `report`. None is also returned if that exceeds `max_characters`.
        """
        if len(self.dispatches) != 1 or not (outcome := self.dispatches[0].outcome) or not outcome.has_conversation:
            return None
        heading, content = "The revised report", format_code_block(report)
        if snapshot:
            # The rebase leaves out what other tasks have landed in the meantime.
            reviewed, _ = await context.object_store.rebase_snapshot(self.dispatches[0].request.start, snapshot.base)
            diff = await context.object_store.get_diff(reviewed.commit, snapshot.commit)
            heading, content = (
                "What has changed since your review",
                format_code_block(diff, "diff") if diff else "Nothing.",
            )
        if len(content) > max_characters:
            return None
        follow_up = [_REVIEWER_INSTRUCTIONS, sections, format_sections((heading, content))]
        return Continuation(self.dispatches[0].key, "\n\n".join(filter(None, follow_up)))


def find_previous_review(context: RunContext, task: Task | None) -> PreviousReview:
    """Return the latest review in an earlier turn of `task`. It has no dispatches if there is none."""
    dispatches, findings = [], []
    for dispatch in _list_latest_dispatches(context, task, keys.REVIEW_CALL_NAME) if task else []:
        if dispatch.status == "done" and dispatch.outcome:
            try:
                findings += parse_answer(dispatch.outcome.text, Verdict).finding_texts
            except InvalidAnswerError:
                continue
            dispatches.append(dispatch)
    return PreviousReview(dispatches, list(dict.fromkeys(findings)))


def _list_latest_dispatches(context: RunContext, task: Task, *call_names: str) -> list[Dispatch]:
    """Return the dispatches of `call_names` in the latest earlier turn of this revision of `task` that has any."""
    if task.turn == 1:
        return []
    dispatches = context.workspace.list_rows(Dispatch, run=task.run, task=task.key)
    for turn in range(task.turn - 1, 0, -1):
        prefixes = tuple(f"{keys.join_key(keys.format_turn_prefix(task, turn), name)}/" for name in call_names)
        if matches := [dispatch for dispatch in dispatches if f"{dispatch.call}/".startswith(prefixes)]:
            return matches
    return []
