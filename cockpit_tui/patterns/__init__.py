"""Collaboration patterns. Each is a function of a task and a runtime, which hides crash recovery and vendors."""

from collections.abc import Awaitable, Callable

from cockpit_tui.patterns.protocol import Candidate, PatternRuntime, TaskAssignment
from cockpit_tui.patterns.single import run_single
from cockpit_tui.records.plan import PatternName

type PatternFunction = Callable[[TaskAssignment, PatternRuntime], Awaitable[Candidate]]


def get_pattern_function(name: PatternName) -> PatternFunction:
    """Return the function that implements the pattern `name`."""
    if name == "single":
        return run_single  # Most runs use only the default, and need not import the other patterns.
    from cockpit_tui.patterns import (
        adversarial,
        blackboard,
        debate,
        fan_out,
        generate_filter,
        handoff,
        ledger,
        loop,
        reflexion,
        route,
        tournament,
    )

    functions: dict[PatternName, PatternFunction] = {
        "adversarial": adversarial.run_adversarial,
        "blackboard": blackboard.run_blackboard,
        "debate": debate.run_debate,
        "fan_out": fan_out.run_fan_out,
        "generate_filter": generate_filter.run_generate_filter,
        "handoff": handoff.run_handoff,
        "ledger": ledger.run_ledger,
        "loop": loop.run_loop,
        "reflexion": reflexion.run_reflexion,
        "route": route.run_route,
        "tournament": tournament.run_tournament,
    }
    return functions[name]
