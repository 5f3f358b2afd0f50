"""The `route` pattern: a manager classifies the task before it is dispatched."""

from cockpit_tui.patterns.brief_sections import build_evaluation_brief, format_specialists
from cockpit_tui.patterns.protocol import Candidate, PatternRuntime, TaskAssignment
from cockpit_tui.patterns.replies import await_optional_reply, validate_choice
from cockpit_tui.records.answers import WorkAnswer
from cockpit_tui.records.keys import WORK_CALL_NAME
from cockpit_tui.records.pattern_answers import RoutingAnswer
from cockpit_tui.records.rows import Decision
from cockpit_tui.records.text import format_single_line

CLASSIFICATION_PROMPT = (
    "Select the specialist, and the lowest tier that can do the step. Its kind is one word that similar tasks share, "
    "such as feature, bug, refactor, test, docs or research."
)


async def run_route(task: TaskAssignment, runtime: PatternRuntime) -> Candidate:
    """Classify `task` to get its specialist and minimum tier, and dispatch it. The router selects the worker."""
    classification, explanation = await _classify_task(task, runtime)
    task_kind = task.step.kind or format_single_line(classification.kind, 30).casefold()
    title = f"Task {task.step.step_id} goes to the {classification.specialist}"
    body = (
        f"{explanation} Kind: {task_kind or classification.specialist}. Minimum tier: {classification.tier or 'any'}."
    )
    await runtime.add_note("route", Decision(title=title, body=body, source="PM"))
    reply = await runtime.request_answer(
        WORK_CALL_NAME,
        classification.specialist,
        task.brief,
        WorkAnswer,
        snapshot=task.snapshot,
        min_tier=classification.tier,
        task_kind=task_kind,
        continuation=task.continuation,
    )
    return Candidate.from_reply(reply)


async def _classify_task(task: TaskAssignment, runtime: PatternRuntime) -> tuple[RoutingAnswer, str]:
    """Return the classification of `task`, by default its assignee, and a sentence that says where it came from."""
    specialist_descriptions = await runtime.get_eligible_specialists()
    if manager := await runtime.find_available_specialist("manager", "judge"):
        brief = build_evaluation_brief(
            task,
            ("Why the last attempt failed", task.failure_message),
            ("Specialists", format_specialists(specialist_descriptions)),
            ("Classify it", CLASSIFICATION_PROMPT),
        )
        request = runtime.request_answer(
            "classify",
            manager,
            brief,
            RoutingAnswer,
            min_tier="fast",
            validate_answer=lambda answer: validate_choice(answer.specialist, specialist_descriptions),
        )
        if reply := await await_optional_reply(request):
            return reply.answer, f"Classified by {reply.worker}."
    return RoutingAnswer(specialist=task.specialist), "No worker could classify it, so it keeps its assignee."
