"""The test changes that the user or the plan accepts for a task."""

from cockpit_tui.checks.evidence.acceptance import accept_changes, list_names_in_question
from cockpit_tui.pm.context import RunContext
from cockpit_tui.records.evidence import TestChange
from cockpit_tui.records.rows import PlanVersion, Task


def accept_for_task(context: RunContext, task: Task, changes: list[TestChange]) -> list[TestChange]:
    """Return `changes`, with those accepted that the user allowed for `task` or that its step's `files` cover."""
    if not changes:
        return changes
    changes = accept_changes(changes, task.allowed_files, "user", "The user allowed it.")
    for question in task.approved_questions:
        names = list_names_in_question(changes, question)
        changes = accept_changes(changes, names, "user", f"The user answered yes to: {question[:300]}")
    files = _list_user_written_files(context, task) if context.config.review.enabled else task.step.files
    return accept_changes(changes, files, "plan", "The step's `files` name it.")


def _list_user_written_files(context: RunContext, task: Task) -> list[str]:
    """Return the step's `files` that the user wrote. Editing a planner's plan does not adopt the rest of it."""
    author_by_file: dict[str, str] = {}
    for version in context.workspace.list_rows(PlanVersion, run=task.run) if task.step.files else []:
        for file in next((step.files for step in version.plan.steps if step.step_id == task.key), []):
            author_by_file.setdefault(file, version.author)
    return [file for file in task.step.files if author_by_file.get(file) == "user"]
