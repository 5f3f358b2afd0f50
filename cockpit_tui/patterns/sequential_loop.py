"""The loop that `blackboard`, `handoff` and `ledger` share. They differ only in how they select the next action."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from cockpit_tui.patterns.brief_sections import MAX_EXCERPT_CHARACTERS, build_work_brief
from cockpit_tui.patterns.protocol import AttemptFailedError, Candidate, PatternRuntime, TaskAssignment, WorkerReply
from cockpit_tui.patterns.replies import extract_new_lines, find_candidate_failure, has_diff_changed
from cockpit_tui.records.answers import WorkAnswer
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.text import truncate_middle


class SpecialistAction(NamedTuple):
    """The next dispatch of the loop."""

    specialist: str
    instruction: str = ""
    answer_type: type[WorkAnswer] = WorkAnswer
    validate_answer: Callable[[WorkAnswer], str | None] | None = None


@dataclass
class SharedState:
    """The state that the specialists share."""

    specialist_descriptions: dict[str, str]
    snapshot: Snapshot | None
    action_history: list[tuple[str, WorkerReply[WorkAnswer]]] = field(default_factory=list)
    """The specialist and the reply of each completed action."""
    failure_message: str | None = None
    """The failure of the checks after the last action."""
    stalled_action_count: int = 0
    """The number of consecutive actions that made no progress."""

    def format_history(self) -> str:
        return "\n\n".join(
            f"### {specialist}\n{reply.report}" for specialist, reply in self.action_history if reply.report
        )

    def build_brief_sections(self) -> list[tuple[str, str]]:
        return [
            ("What has been done so far", truncate_middle(self.format_history(), MAX_EXCERPT_CHARACTERS)),
            ("What still fails", self.failure_message or ""),
        ]

    def build_candidate(self) -> Candidate:
        """Build a candidate from the last reply, with the reports of all actions."""
        _, last_reply = self.action_history[-1]
        candidate = Candidate.from_reply(last_reply)
        return replace(candidate, report=self.format_history()) if len(self.action_history) > 1 else candidate


type ActionSelector = Callable[[SharedState, str], Awaitable[SpecialistAction | None]]
"""A function of the state and a call key that returns the next action, or None to submit the result."""


async def run_sequential_loop(
    task: TaskAssignment, runtime: PatternRuntime, select_action: ActionSelector, max_actions: int
) -> Candidate:
    """Run the actions from `select_action` one at a time, each on the result of the previous one.

    At least one action runs. The task's validation, not `select_action`, decides whether the result is accepted.
    """
    state = SharedState(await runtime.get_eligible_specialists(), task.snapshot)
    action: SpecialistAction | None = await select_action(state, "choice-1") or SpecialistAction(task.specialist)
    while action:
        action_number = len(state.action_history) + 1
        if action_number > max_actions:
            message = f"It was not solved after action {max_actions}. {state.failure_message or ''}".strip()
            raise AttemptFailedError(message, state.build_candidate())
        reply = await runtime.request_answer(
            f"move-{action_number}",
            action.specialist,
            build_work_brief(task, *state.build_brief_sections(), ("Your part", action.instruction)),
            action.answer_type,
            snapshot=state.snapshot,
            validate_answer=action.validate_answer,
        )
        if task.writes_files:
            made_progress = await has_diff_changed(runtime, state.snapshot, reply.snapshot)
            state.snapshot = reply.snapshot
        else:
            previous_reports = [previous_reply.report for _, previous_reply in state.action_history]
            made_progress = bool(extract_new_lines(reply.report, previous_reports))
            state.snapshot = None
        state.action_history.append((action.specialist, reply))
        state.stalled_action_count = 0 if made_progress else state.stalled_action_count + 1
        state.failure_message = await find_candidate_failure(
            task, runtime, f"checks-{action_number}", state.build_candidate()
        )
        action = await select_action(state, f"choice-{action_number + 1}")
    return state.build_candidate()


def choose_fallback_action(task: TaskAssignment, state: SharedState) -> SpecialistAction | None:
    """Choose an action without a worker: the assignee continues while the checks fail and it makes progress."""
    return SpecialistAction(task.specialist) if state.failure_message and not state.stalled_action_count else None
