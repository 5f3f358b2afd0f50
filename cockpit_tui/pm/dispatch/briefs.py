"""Composing a dispatch's brief. Sections that many briefs share come first, for the vendor's prompt cache."""

from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.dispatch.brief_context import BriefContextBuilder
from cockpit_tui.pm.dispatch.messages import USER_PRECEDENCE_NOTICE
from cockpit_tui.records.answers import Answer, WorkAnswer
from cockpit_tui.records.base import Role
from cockpit_tui.records.dispatch import Specialist
from cockpit_tui.records.plan import Step
from cockpit_tui.records.rows import Task
from cockpit_tui.records.text import CHARS_PER_TOKEN, format_bullets, format_sections
from cockpit_tui.workers.agent import AgentCapabilities

MAX_CONTEXT_WINDOW_FRACTION = 0.6
"""The part of a context window that a brief may fill. The rest is for the agent's work."""
MIN_CONTENT_CHARACTERS = 1000
_OTHER_STEPS_NOTICE = (
    "Your step is part of a larger plan. Other workers implement the other steps, so a change outside yours will "
    "conflict with theirs."
)
_NOTES_INSTRUCTIONS = (
    "Your JSON answer may add lists of entries, each with a `title` and a `body`: `issues` for problems outside your "
    "work (with `blocking` true if the goal cannot be met until it is resolved), and `knowledge` for lasting facts "
    "about this repository that would have saved you time. It may add `warnings`, a list of texts for the user about "
    "your own work, such as what you could not test. If the step cannot be done honestly, add `gave_up` with the "
    "reason, and the step is planned again. If you changed files, add `commit_subject`: at most 60 characters that "
    "describe the change, after its type, such as `fix: reject an empty password`."
)


def compose_brief(
    context: RunContext,
    specialist: Specialist,
    task: Task | None,
    body: str,
    answer_type: type[Answer],
    capabilities: AgentCapabilities | None = None,
) -> str:
    """Return the brief around `body`. With a worker's `capabilities`, add the optional context that fits its window."""
    run, plan, protected_paths = context.run, context.plan, context.protected_paths
    constraints = [*(plan.constraints if plan else []), *run.constraints]
    if protected_paths:
        constraints.append(f"Change none of these paths: {', '.join(protected_paths)}")
    header = format_sections(
        ("Goal", run.goal),
        ("Constraints", format_bullets(dict.fromkeys(constraints))),
        ("The project's checks", format_bullets(f"`{check}`" for check in run.checks)),
    )
    has_other_steps = specialist.is_writer and task and plan and len(plan.steps) > 1
    role = format_sections(
        ("Your role", f"{specialist.instructions}\n\n{USER_PRECEDENCE_NOTICE}".strip()),
        ("Other steps", _OTHER_STEPS_NOTICE if has_other_steps else ""),
    )
    opening = "Report in plain text, or end with" if answer_type is WorkAnswer else "End your reply with"
    template = (
        f"{opening} one JSON object in this shape, with your own values for each <…>:\n{answer_type.json_template}"
    )
    footer = format_sections(
        ("From the user", format_bullets(task.notes) if task else ""),
        ("Notes for the team", _NOTES_INSTRUCTIONS if answer_type is WorkAnswer else ""),
        ("Your answer", template),
    )
    shared_context = task_context = ""
    if capabilities:
        max_characters = int(capabilities.context_window * CHARS_PER_TOKEN * MAX_CONTEXT_WINDOW_FRACTION)
        remaining_characters = max_characters - sum(map(len, (header, role, body, footer)))
        builder = BriefContextBuilder(context, specialist, task, capabilities)
        shared_context, task_context = builder.build_sections(remaining_characters)
    return "\n\n".join(filter(None, (header, shared_context, role, task_context, body, footer))) + "\n"


def get_max_content_characters(context: RunContext, role: Role) -> int:
    """Return the size of the content that a brief's body may have, whichever worker with `role` receives it."""
    workers, run = context.worker_services.router.get_workers_with_role(role), context.run
    window_tokens = min(
        (worker.capabilities.context_window for worker in workers), default=AgentCapabilities.context_window
    )
    header_texts = [run.goal, *run.constraints, *(context.plan.constraints if context.plan else [])]
    return max(MIN_CONTENT_CHARACTERS, (window_tokens * CHARS_PER_TOKEN - sum(map(len, header_texts))) * 2 // 5)


def format_step(step: Step, heading: str = "Your step") -> str:
    return format_sections(
        (heading, step.action),
        ("Acceptance criteria", step.acceptance_criteria),
        ("Files", format_bullets(step.files)),
        ("Files to read first", format_bullets(step.context_files)),
        ("This step's checks", format_bullets(f"`{check}`" for check in step.checks)),
    )
