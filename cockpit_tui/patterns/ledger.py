"""The `ledger` pattern: a manager selects each action, and replans once after a stall."""

from cockpit_tui.patterns.brief_sections import build_evaluation_brief, format_specialists
from cockpit_tui.patterns.protocol import AttemptFailedError, Candidate, PatternRuntime, TaskAssignment
from cockpit_tui.patterns.replies import await_optional_reply, validate_choice
from cockpit_tui.patterns.sequential_loop import (
    SharedState,
    SpecialistAction,
    choose_fallback_action,
    run_sequential_loop,
)
from cockpit_tui.records.pattern_answers import NextActionAnswer
from cockpit_tui.records.rows import Decision
from cockpit_tui.records.text import format_sections

DEFAULT_MAX_ROUNDS = 8
STALL_THRESHOLD = 2
NEXT_ACTION_PROMPT = "Who acts next? Answer `done` once the step is complete."
REPLAN_PROMPT = (
    f"The last {STALL_THRESHOLD} actions made no progress. Your approach has stalled: "
    "give a new one, and its first action."
)


async def run_ledger(task: TaskAssignment, runtime: PatternRuntime) -> Candidate:
    """Run the actions that a manager selects until it answers `done`, and store each selection as a decision."""
    manager = await runtime.find_available_specialist("manager", "judge")
    approach = ""
    title_prefix = f"Task {task.step.step_id}"

    async def select_action(state: SharedState, key: str) -> SpecialistAction | None:
        nonlocal manager, approach
        if not manager:
            return choose_fallback_action(task, state)
        if state.stalled_action_count >= 2 * STALL_THRESHOLD:
            message = f"It stalled, and a new approach did not help. {state.failure_message or ''}".strip()
            raise AttemptFailedError(message, state.build_candidate())
        must_replan = state.stalled_action_count == STALL_THRESHOLD

        def validate_answer(answer: NextActionAnswer) -> str | None:
            if must_replan and answer.next != "done" and answer.approach.strip() in ("", approach.strip()):
                return "Give a new `approach`."
            return validate_choice(answer.next, [*state.specialist_descriptions, "done"])

        brief = build_evaluation_brief(
            task,
            ("Specialists", format_specialists(state.specialist_descriptions)),
            ("Why the last attempt failed", task.failure_message),
            ("Your approach", approach),
            *state.build_brief_sections(),
            ("Direct the work", REPLAN_PROMPT if must_replan else NEXT_ACTION_PROMPT),
        )
        reply = await await_optional_reply(
            runtime.request_answer(
                key, manager, brief, NextActionAnswer, snapshot=state.snapshot, validate_answer=validate_answer
            )
        )
        if not reply:
            manager = None
            title = f"{title_prefix}: the manager gave no valid direction"
            await runtime.add_note(key, Decision(title=title, source="PM"))
            return choose_fallback_action(task, state)
        answer = reply.answer
        approach = answer.approach or approach
        if answer.next == "done":
            summary = "it is done"
        elif must_replan:
            summary = f"replanned after a stall; the {answer.next} acts next"
        else:
            summary = f"the {answer.next} acts next"
        body = format_sections(
            ("Why", answer.reason), ("Instruction", answer.instruction), ("Approach", answer.approach)
        )
        await runtime.add_note(key, Decision(title=f"{title_prefix}: {summary}", body=body, source=reply.worker))
        return None if answer.next == "done" else SpecialistAction(answer.next, answer.instruction)

    return await run_sequential_loop(task, runtime, select_action, task.step.rounds or DEFAULT_MAX_ROUNDS)
