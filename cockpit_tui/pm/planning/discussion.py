"""The user's questions about a proposed plan, which continue the conversation of the planner that wrote it."""

from functools import partial

from cockpit_tui.commands import plan_versions
from cockpit_tui.patterns.protocol import Continuation
from cockpit_tui.pm.context import PendingFlows, RunContext
from cockpit_tui.pm.dispatch.pattern_runtime import NO_ANSWER_ERRORS, DurablePatternRuntime
from cockpit_tui.pm.planning import planner_brief
from cockpit_tui.records import keys
from cockpit_tui.records.answers import Answer, PlanReply
from cockpit_tui.records.rows import Decision, Dispatch, PlanQuestion, PlanVersion, Run
from cockpit_tui.records.text import (
    format_bullets,
    format_sections,
    format_single_line,
    strip_control_characters,
    truncate_middle,
)
from cockpit_tui.workspace.transaction import Transaction

MAX_ANSWER_CHARACTERS = 6000


def iter_pending_flows(context: RunContext) -> PendingFlows:
    """Yield a flow for the first unanswered question, while a plan waits for approval."""
    indexes = [index for index, question in enumerate(context.run.plan_questions) if not question.answer]
    if indexes and plan_versions.get_latest_version_status(context.workspace, context.run_id)[1] == "proposed":
        yield f"plan-question/{indexes[0]}", partial(answer_plan_question, context, indexes[0])


def format_discussion(context: RunContext) -> str:
    """Format the answered questions about the versions that are newer than the approved one."""
    run = context.run
    return format_bullets(
        f"The user: {question.text}\n  You: {question.answer}"
        for question in run.plan_questions
        if question.answer and question.version_number > run.plan_version
    )


def find_planner_dispatch_key(context: RunContext) -> str:
    """Return the key of the latest dispatch that wrote or explained a plan, or ""."""
    dispatches = context.workspace.list_rows(Dispatch, run=context.run_id, task="", status="done")
    planner_keys = [
        dispatch.key
        for dispatch in dispatches
        if dispatch.call.startswith(keys.PLANNING_PREFIX) and dispatch.request.specialist.name == "planner"
    ]
    return planner_keys[-1] if planner_keys else ""


def format_answer_section(answer_type: type[Answer]) -> str:
    """Return the format of `answer_type` for a follow-up, since the conversation alternates between two formats."""
    return format_sections(("The format of this answer", f"End with one JSON object:\n{answer_type.json_template}"))


async def answer_plan_question(context: RunContext, index: int) -> None:
    version = context.workspace.find_latest_row(PlanVersion, run=context.run_id)
    assert version
    question = format_sections(
        (
            f"Version {version.number} of the plan, which waits for approval",
            planner_brief.format_plan_json(version.plan),
        ),
        ("The user's question about it", context.run.plan_questions[index].text),
        ("What to do", "Answer the question briefly, and write no plan. To have it changed, the user rejects it."),
    )
    brief = f"{format_sections(('Earlier questions', format_discussion(context)))}\n\n{question}".strip()
    dispatch_key = find_planner_dispatch_key(context)
    follow_up = f"{question}\n\n{format_answer_section(PlanReply)}"
    runtime = DurablePatternRuntime(context, keys.format_plan_question_prefix(index))
    try:
        continuation = Continuation(dispatch_key, follow_up) if dispatch_key else None
        reply = await runtime.request_answer("reply", "planner", brief, PlanReply, continuation=continuation)
        text = reply.answer.reply
    except NO_ANSWER_ERRORS as error:
        text = f"(The planner did not answer. {error})"
    answer = truncate_middle(strip_control_characters(text), MAX_ANSWER_CHARACTERS) or "(The answer is empty.)"

    def add_answer(questions: list[PlanQuestion]) -> list[PlanQuestion]:
        return [*questions[:index], questions[index].model_copy(update={"answer": answer}), *questions[index + 1 :]]

    def store_answer(transaction: Transaction) -> None:
        run = transaction.update_row(
            transaction.get_row(Run, context.run_id, context.run_id), plan_questions=add_answer
        )
        title = f"The planner answered “{format_single_line(run.plan_questions[index].text, 200)}”"
        transaction.add_row(Decision(run=context.run_id, source="planner", title=title, body=answer))

    await context.workspace.run_transaction(store_answer)
