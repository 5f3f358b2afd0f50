"""The `blackboard` pattern: specialists read a shared state and bid for the next action."""

from cockpit_tui.concurrency import gather_results
from cockpit_tui.patterns.brief_sections import build_evaluation_brief
from cockpit_tui.patterns.protocol import Candidate, PatternRuntime, TaskAssignment
from cockpit_tui.patterns.replies import await_optional_reply
from cockpit_tui.patterns.sequential_loop import (
    SharedState,
    SpecialistAction,
    choose_fallback_action,
    run_sequential_loop,
)
from cockpit_tui.records.pattern_answers import BidAnswer
from cockpit_tui.records.rows import Decision
from cockpit_tui.records.text import format_bullets, format_single_line

DEFAULT_BIDDER_COUNT = 4
DEFAULT_MAX_ROUNDS = 6
MIN_BID_CONFIDENCE = 0.3
BID_PROMPT = (
    "Do not change any file now. How confident are you that you, in your role, can make progress on the step? "
    "If the step is complete, answer 0."
)


async def run_blackboard(task: TaskAssignment, runtime: PatternRuntime) -> Candidate:
    """Let the specialist with the most confident bid act in each round, until `task` is complete."""
    unresponsive_bidders: set[str] = set()  # A specialist that gave no valid bid is not asked again.

    async def select_action(state: SharedState, key: str) -> SpecialistAction | None:
        has_passed_checks = state.action_history and task.step.checks and not state.failure_message
        if has_passed_checks or state.stalled_action_count > 1:
            return None
        excluded_bidders = set(unresponsive_bidders)
        if state.stalled_action_count:  # The specialist that just made no progress skips this round.
            excluded_bidders.add(state.action_history[-1][0])
        specialists = list(state.specialist_descriptions)[: task.step.width or DEFAULT_BIDDER_COUNT]
        bidders = [name for name in specialists if name not in excluded_bidders]
        brief = build_evaluation_brief(
            task,
            ("Why the last attempt failed", task.failure_message),
            *state.build_brief_sections(),
            ("Do you volunteer?", BID_PROMPT),
        )
        requests = (
            runtime.request_answer(f"{key}/{name}", name, brief, BidAnswer, snapshot=state.snapshot, read_only=True)
            for name in bidders
        )
        replies = await gather_results(*map(await_optional_reply, requests))
        bids: dict[str, BidAnswer] = {}
        for name, reply in zip(bidders, replies, strict=True):
            if not reply:
                unresponsive_bidders.add(name)
            elif reply.answer.confidence >= MIN_BID_CONFIDENCE:
                bids[name] = reply.answer
        if not bids:
            return choose_fallback_action(task, state)
        winner = max(bids, key=lambda name: bids[name].confidence)
        offers = format_bullets(
            f"{name} ({bid.confidence:g}): {format_single_line(bid.offer, 300)}" for name, bid in bids.items()
        )
        title = f"Task {task.step.step_id}: the {winner} acts next"
        await runtime.add_note(key, Decision(title=title, body=offers, source="PM"))
        return SpecialistAction(winner, bids[winner].offer)

    return await run_sequential_loop(task, runtime, select_action, task.step.rounds or DEFAULT_MAX_ROUNDS)
