"""The `debate` pattern: several models answer independently, then critique each other's answers."""

from cockpit_tui.concurrency import gather_results
from cockpit_tui.patterns.brief_sections import build_work_brief
from cockpit_tui.patterns.pairwise_comparison import compare_candidates
from cockpit_tui.patterns.protocol import Candidate, NoValidAnswerError, PatternRuntime, TaskAssignment, WorkerReply
from cockpit_tui.patterns.replies import await_optional_reply
from cockpit_tui.records.answers import WorkAnswer
from cockpit_tui.records.keys import WORK_CALL_NAME
from cockpit_tui.records.pattern_answers import DebateAnswer
from cockpit_tui.records.rows import Decision
from cockpit_tui.records.text import (
    format_bullets,
    format_code_block,
    format_sections,
    format_single_line,
    truncate_middle,
)

DEFAULT_DEBATER_COUNT = 3
DEFAULT_MAX_ROUNDS = 3
FIRST_ROUND_INSTRUCTIONS = "Other workers answer it too. Answer independently, and do not change any file."
APPROACH_INSTRUCTIONS = "Do not implement the step yet: answer with the approach to take. "
CRITIQUE_INSTRUCTIONS = (
    "Look for the flaw in each answer, then answer again. Change your answer only for a better argument, never to "
    "join a majority. If you now agree with one of the answers, repeat it verbatim."
)
type AnswerGroups = list[list[WorkerReply[DebateAnswer]]]
"""Replies grouped by answer, largest group first."""


async def run_debate(task: TaskAssignment, runtime: PatternRuntime) -> Candidate:
    """Debate until the workers agree or the rounds run out, and take the answer with the most votes.

    If `task` writes files, the debate selects an approach, which one worker then implements.
    """
    groups, round_count = await _run_rounds(task, runtime)
    if groups:
        winner, explanation = await _select_winner(task, runtime, groups, round_count)
        other_answers = format_bullets(
            f"{group[0].answer.answer} ({len(group)})" for group in groups if group[0] is not winner
        )
        sections = format_sections(
            ("Why", winner.answer.reason), ("How it was settled", explanation), ("Other answers", other_answers)
        )
        title = f"Debate: {format_single_line(winner.answer.answer)}"
        conclusion = f"{winner.answer.answer}\n\n{sections}"
    elif task.writes_files:
        title, conclusion = "No debate: too few workers gave a valid answer, so one works alone", ""
    else:
        raise NoValidAnswerError("Too few workers gave a valid debate answer. See their logs for the replies.")
    await runtime.add_note("decision", Decision(title=title, body=conclusion, source="PM"))
    if not task.writes_files:
        return Candidate(winner.snapshot, conclusion, winner.worker, winner.dispatch_key)
    brief = build_work_brief(task, ("The approach to take, which a debate chose", conclusion))
    reply = await runtime.request_answer(WORK_CALL_NAME, task.specialist, brief, WorkAnswer, snapshot=task.snapshot)
    return Candidate.from_reply(reply)


async def _run_rounds(task: TaskAssignment, runtime: PatternRuntime) -> tuple[AnswerGroups, int]:
    """Return the groups of the last round that had a quorum (empty if none had), and the number of that round."""
    workers = await runtime.select_diverse_workers(task.specialist, task.step.width or DEFAULT_DEBATER_COUNT)
    workers_by_number = dict(enumerate(workers, 1))
    quorum = min(2, len(workers))
    groups: AnswerGroups = []
    previous_answers = ""
    for round_number in range(1, (task.step.rounds or DEFAULT_MAX_ROUNDS) + 1):
        instructions = CRITIQUE_INSTRUCTIONS if previous_answers else FIRST_ROUND_INSTRUCTIONS
        if task.writes_files:
            instructions = APPROACH_INSTRUCTIONS + instructions
        brief = build_work_brief(
            task, ("The last round's answers", previous_answers), ("This is a debate", instructions)
        )
        requests = (
            runtime.request_answer(
                f"round-{round_number}.{number}",
                task.specialist,
                brief,
                DebateAnswer,
                snapshot=task.snapshot,
                preferred_worker=worker,
                read_only=True,
            )
            for number, worker in workers_by_number.items()
        )
        replies = await gather_results(*map(await_optional_reply, requests))
        valid_replies = {number: reply for number, reply in zip(workers_by_number, replies, strict=True) if reply}
        if len(valid_replies) < quorum:
            return groups, round_number - 1
        workers_by_number = {number: workers_by_number[number] for number in valid_replies}
        groups = _group_by_answer(list(valid_replies.values()))
        if len(groups) == 1:
            break
        previous_answers = "\n".join(map(_format_reply, valid_replies.values()))
    return groups, round_number


def _group_by_answer(replies: list[WorkerReply[DebateAnswer]]) -> AnswerGroups:
    groups: dict[str, list[WorkerReply[DebateAnswer]]] = {}
    for reply in replies:
        normalized_answer = " ".join(reply.answer.answer.casefold().split()).rstrip(".")
        groups.setdefault(normalized_answer, []).append(reply)
    return sorted(groups.values(), key=len, reverse=True)


async def _select_winner(
    task: TaskAssignment, runtime: PatternRuntime, groups: AnswerGroups, round_count: int
) -> tuple[WorkerReply[DebateAnswer], str]:
    """Return the reply with the most votes, and an explanation. A judge breaks a tie, if one is available."""
    vote_count, voter_count = len(groups[0]), sum(map(len, groups))
    winner, *tied_replies = [group[0] for group in groups if len(group) == vote_count]
    if vote_count == voter_count:
        return winner, f"All {voter_count} agreed in round {round_count}."
    vote_summary = f"No agreement by round {round_count}. It had {vote_count} of {voter_count} votes"
    if not tied_replies:
        return winner, f"{vote_summary}."
    is_tie_broken = False
    if await runtime.find_available_specialist("judge"):
        for index, tied_reply in enumerate(tied_replies):
            comparison = await await_optional_reply(
                compare_candidates(
                    task, runtime, f"tie-{index}", _format_reply(winner), _format_reply(tied_reply), winner.worker
                )
            )
            preference = comparison.preference if comparison else 0
            is_tie_broken = preference != 0
            if preference < 0:
                winner = tied_reply
    tie_summary = "and a judge broke the tie." if is_tie_broken else "in a tie that no judge could break."
    return winner, f"{vote_summary}, {tie_summary}"


def _format_reply(reply: WorkerReply[DebateAnswer]) -> str:
    return format_code_block(
        f"Answer: {truncate_middle(reply.answer.answer, 6000)}\nReason: {truncate_middle(reply.answer.reason, 3000)}"
    )
