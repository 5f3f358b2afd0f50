"""A blind comparison of two candidates, for a tournament and for a tie in a debate."""

from typing import NamedTuple

from cockpit_tui.concurrency import gather_results
from cockpit_tui.patterns.brief_sections import build_evaluation_brief
from cockpit_tui.patterns.protocol import PatternRuntime, TaskAssignment
from cockpit_tui.records.pattern_answers import ComparisonAnswer

COMPARISON_PROMPT = "Which of the two meets the step better? Your checkout contains neither."


class ComparisonResult(NamedTuple):
    preference: int
    """1 if the first candidate is better, -1 if the second is, and 0 if the choice depended on the order."""
    reason: str


async def compare_candidates(
    task: TaskAssignment, runtime: PatternRuntime, key: str, first_text: str, second_text: str, author: str
) -> ComparisonResult:
    """Have a judge independent of `author` compare the two texts in both orders, to cancel position bias."""

    async def request_choice(order: str, text_a: str, text_b: str) -> ComparisonAnswer:
        brief = build_evaluation_brief(
            task, ("Candidate A", text_a), ("Candidate B", text_b), ("Compare them", COMPARISON_PROMPT)
        )
        reply = await runtime.request_answer(f"{key}/{order}", "judge", brief, ComparisonAnswer, author=author)
        return reply.answer

    answer, swapped_answer = await gather_results(
        request_choice("straight", first_text, second_text), request_choice("swapped", second_text, first_text)
    )
    if answer.choice == swapped_answer.choice:
        return ComparisonResult(0, "The judge's choice changed with the order.")
    return ComparisonResult(1, answer.reason) if answer.choice == "A" else ComparisonResult(-1, swapped_answer.reason)
