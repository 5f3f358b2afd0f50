"""Selecting the conversation that a dispatch continues, and describing what has changed since it ended."""

from cockpit_tui.patterns.protocol import Continuation
from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.dispatch.messages import USER_PRECEDENCE_NOTICE
from cockpit_tui.records.dispatch import Snapshot, Specialist
from cockpit_tui.records.rows import Dispatch, Task
from cockpit_tui.records.text import format_bullets, format_sections, strip_control_characters, truncate_middle

_INTERRUPTION_FOLLOW_UP = "You were interrupted. Continue where you stopped. A command that was running has ended."
_MAX_PATH_LIST_CHARACTERS = 3000


def find_continued_dispatch(
    context: RunContext, specialist: Specialist, continuation: Continuation | None, interrupted: Dispatch | None
) -> tuple[Dispatch | None, str]:
    """Return the dispatch whose conversation a call continues, if any, and the follow-up text.

    `interrupted` is the call's latest dispatch. The call's own conversations precede that of `continuation`.
    """
    workspace = context.workspace
    own_dispatches = workspace.list_rows(Dispatch, run=context.run_id, call=interrupted.call) if interrupted else []
    candidates = [(dispatch, _INTERRUPTION_FOLLOW_UP) for dispatch in reversed(own_dispatches)]
    if continuation and (dispatch := workspace.find_row(Dispatch, context.run_id, continuation.dispatch_key)):
        candidates.append((dispatch, continuation.follow_up))
    for dispatch, follow_up in candidates:
        # Another specialist must not see the conversation: a reviewer would read the author's claims.
        if (
            dispatch.outcome
            and dispatch.outcome.has_conversation
            and dispatch.request.specialist.name == specialist.name
        ):
            return dispatch, follow_up
    return None, ""


def compose_follow_up(context: RunContext, task: Task | None, sections: list[str]) -> str:
    """Return `sections` with the constraints and the user's notes, which may have changed since the brief."""
    constraints = [*(context.plan.constraints if context.plan else []), *context.run.constraints]
    footer = format_sections(
        ("Constraints", format_bullets(dict.fromkeys(constraints))),
        ("Paths that you must not change", format_bullets(context.protected_paths)),
        ("From the user", f"{format_bullets(task.notes)}\n\n{USER_PRECEDENCE_NOTICE}" if task and task.notes else ""),
        (
            "Your answer",
            "Answer in the same format as before, unless another is given above. "
            "The answer replaces any earlier one, so make it complete.",
        ),
    )
    return "\n\n".join(filter(None, (*sections, footer))) + "\n"


async def format_checkout_changes(context: RunContext, continued: Dispatch, start: Snapshot) -> str:
    """Return a section that lists the files in `start` that differ from those at the end of `continued`."""
    previous = (continued.outcome and continued.outcome.snapshot) or continued.request.start
    if previous.commit == start.commit:
        return ""
    paths = map(strip_control_characters, await context.object_store.list_changed_paths(previous.commit, start.commit))
    path_list = truncate_middle(format_bullets(paths), _MAX_PATH_LIST_CHARACTERS)
    return format_sections(("Files that have changed since your last turn", path_list))
