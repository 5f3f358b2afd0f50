"""The `generate_filter` pattern: the checks filter several candidates, and a critic scores the rest."""

from cockpit_tui.concurrency import gather_results
from cockpit_tui.patterns.brief_sections import build_evaluation_brief
from cockpit_tui.patterns.candidates import (
    RankedCandidate,
    generate_candidates,
    record_rejected_candidates,
    record_winner,
)
from cockpit_tui.patterns.protocol import (
    AttemptFailedError,
    Candidate,
    NoValidAnswerError,
    PatternRuntime,
    TaskAssignment,
)
from cockpit_tui.patterns.replies import await_optional_reply
from cockpit_tui.records.answers import Verdict

SCORING_INSTRUCTIONS = (
    "It is one of several candidates that passed the checks, and the one with the highest score is kept. "
    "Give a score from 0 to 1."
)
DEFAULT_APPROVED_SCORE = 0.5
REJECTED_SCORE = -1.0
NO_VERDICT_SCORE = -2.0


async def run_generate_filter(task: TaskAssignment, runtime: PatternRuntime) -> Candidate:
    """Generate candidates for `task`, and return the one with the highest score. The smallest wins a tie."""
    passing_entries, failing_entries = await generate_candidates(task, runtime)
    if len(passing_entries) > 1 and await runtime.find_available_specialist("critic"):
        scores = await gather_results(*(_score_candidate(task, runtime, entry) for entry in passing_entries))
    else:
        scores = [0.0] * len(passing_entries)
        for entry in passing_entries:
            entry.rank_reason = "It passes the checks. Without scores, the smallest passing candidate is selected."
    score_by_number = {entry.number: score for entry, score in zip(passing_entries, scores, strict=True)}
    passing_entries.sort(key=lambda entry: (-score_by_number[entry.number], len(entry.review_text)))
    ranking = [*passing_entries, *failing_entries]
    if max(scores) < 0:
        await record_rejected_candidates(task, runtime, ranking)
        error_type = AttemptFailedError if max(scores) == REJECTED_SCORE else NoValidAnswerError
        raise error_type(f"No candidate was approved. {ranking[0].rank_reason}", ranking[0].candidate)
    return await record_winner(task, runtime, ranking)


async def _score_candidate(task: TaskAssignment, runtime: PatternRuntime, entry: RankedCandidate) -> float:
    """Return a critic's score for `entry`, which is negative without an approval, and set `entry.rank_reason`."""
    candidate = entry.candidate
    brief = build_evaluation_brief(task, ("The candidate", entry.review_text), ("Score it", SCORING_INSTRUCTIONS))
    reply = await await_optional_reply(
        runtime.request_answer(
            f"score-{entry.number}", "critic", brief, Verdict, snapshot=candidate.snapshot, author=candidate.author
        )
    )
    if not reply:
        entry.rank_reason = "The critic gave no valid verdict."
        return NO_VERDICT_SCORE
    verdict = reply.answer
    findings = " ".join(verdict.finding_texts)
    if not verdict.is_approved:
        entry.rank_reason = f"The critic rejected it. {findings}"
        await runtime.record_acceptance(candidate.dispatch_key, verified=False)
        return REJECTED_SCORE
    if verdict.score is None:
        entry.rank_reason = f"Approved. {findings}"
        return DEFAULT_APPROVED_SCORE
    entry.rank_reason = f"Score {verdict.score:g}. {findings}"
    return verdict.score
