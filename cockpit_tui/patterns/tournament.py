"""The `tournament` pattern: blind pairwise comparisons select one of several candidates."""

from cockpit_tui.concurrency import gather_results
from cockpit_tui.patterns.candidates import (
    RankedCandidate,
    generate_candidates,
    record_rejected_candidates,
    record_winner,
)
from cockpit_tui.patterns.pairwise_comparison import compare_candidates
from cockpit_tui.patterns.protocol import Candidate, NoValidAnswerError, PatternRuntime, TaskAssignment


async def run_tournament(task: TaskAssignment, runtime: PatternRuntime) -> Candidate:
    """Generate candidates for `task`, and return the winner of a single-elimination tournament."""
    remaining_entries, eliminated_entries = await generate_candidates(task, runtime)
    remaining_entries[0].rank_reason = "It alone passes the checks."  # Any comparison overwrites this.
    while len(remaining_entries) > 1:
        pairs = zip(remaining_entries[::2], remaining_entries[1::2], strict=False)
        try:
            ranked_pairs = await gather_results(*(_rank_pair(task, runtime, first, second) for first, second in pairs))
        except NoValidAnswerError as error:
            for entry in remaining_entries:
                entry.rank_reason = str(error)
            await record_rejected_candidates(task, runtime, [*remaining_entries, *eliminated_entries])
            raise NoValidAnswerError(str(error), remaining_entries[0].candidate) from None
        # An unpaired candidate moves to the front, so that it is paired in the next round.
        unpaired_entries = remaining_entries[len(ranked_pairs) * 2 :]
        remaining_entries = [*unpaired_entries, *(winner for winner, _ in ranked_pairs)]
        eliminated_entries = [*(loser for _, loser in ranked_pairs), *eliminated_entries]
    return await record_winner(task, runtime, [*remaining_entries, *eliminated_entries])


async def _rank_pair(
    task: TaskAssignment, runtime: PatternRuntime, first: RankedCandidate, second: RankedCandidate
) -> tuple[RankedCandidate, RankedCandidate]:
    """Return the winner and the loser of a comparison, and set the `rank_reason` of each."""
    key = f"bout-{first.number}-{second.number}"
    preference, reason = await compare_candidates(
        task, runtime, key, first.review_text, second.review_text, first.candidate.author
    )
    if not preference:
        preference = len(second.review_text) - len(first.review_text)
        reason = f"{reason} In a tie, the smaller candidate wins."
    winner, loser = (first, second) if preference >= 0 else (second, first)
    winner.rank_reason = f"It beat candidate {loser.number}. {reason}"
    loser.rank_reason = f"It lost to candidate {winner.number}. {reason}"
    return winner, loser
