"""The `handoff` pattern: each specialist does its part and names the next specialist."""

from cockpit_tui.patterns.brief_sections import format_specialists
from cockpit_tui.patterns.protocol import AttemptFailedError, Candidate, PatternRuntime, TaskAssignment
from cockpit_tui.patterns.replies import validate_choice
from cockpit_tui.patterns.sequential_loop import SharedState, SpecialistAction, run_sequential_loop
from cockpit_tui.records.answers import WorkAnswer
from cockpit_tui.records.pattern_answers import HandoffAnswer
from cockpit_tui.records.rows import Issue

MAX_HANDOFF_COUNT = 5
HANDOFF_INSTRUCTIONS = (
    "Do your part. If the remaining work suits one of these specialists, hand off to them, and say what remains:\n"
)
FINAL_ACTION_INSTRUCTIONS = "Finish the step. Hand off to no one."


async def run_handoff(task: TaskAssignment, runtime: PatternRuntime) -> Candidate:
    """Follow the handoffs until a specialist names no successor. A cycle or too many handoffs fail the attempt."""
    max_actions = min(task.step.rounds or MAX_HANDOFF_COUNT + 1, MAX_HANDOFF_COUNT + 1)

    async def select_action(state: SharedState, key: str) -> SpecialistAction | None:
        previous_specialists = [name for name, _ in state.action_history]
        specialist = _get_successor(state.action_history[-1][1].answer) if state.action_history else task.specialist
        if not specialist:
            return None
        chain = [*previous_specialists, specialist]
        is_cycle = specialist in previous_specialists
        if is_cycle or len(chain) > max_actions:
            problem = "went in a cycle" if is_cycle else f"took more than {max_actions - 1} hops"
            title = f"The handoffs of task {task.step.step_id} {problem}: {' → '.join(chain)}"
            issue = Issue(
                title=title,
                body=state.format_history(),
                source="PM",
                status="triaged",
                disposition="escalated",
                resolution="The next attempt uses a higher tier.",
            )
            await runtime.add_note(key, issue)
            raise AttemptFailedError(f"{title}. Finish the step yourself where you can.", state.build_candidate())
        successors = {name: text for name, text in state.specialist_descriptions.items() if name not in chain}
        if successors and len(chain) < max_actions:
            instruction = HANDOFF_INSTRUCTIONS + format_specialists(successors)
        else:
            instruction = FINAL_ACTION_INSTRUCTIONS

        def validate_successor(answer: WorkAnswer) -> str | None:
            successor = _get_successor(answer)
            return validate_choice(successor, state.specialist_descriptions) if successor else None

        return SpecialistAction(specialist, instruction, HandoffAnswer, validate_successor)

    candidate = await run_sequential_loop(task, runtime, select_action, max_actions)
    for issue in await runtime.list_open_issues("issues"):
        if issue.disposition == "escalated":
            await runtime.close_issue(issue, "A later attempt completed its handoffs.")
    return candidate


def _get_successor(answer: WorkAnswer) -> str | None:
    """Return the specialist that `answer` hands off to, or None if it names none."""
    name = answer.handoff.strip() if isinstance(answer, HandoffAnswer) else ""
    return None if name.casefold() in ("", "none", "done") else name
