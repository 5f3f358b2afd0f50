"""The user's commands on one task. Each opens a dialog, and the Tasks tab looks it up by its function name."""

from typing import Any

from textual.app import App

from cockpit_tui.commands import run_control
from cockpit_tui.queries.evidence_text import format_test_change
from cockpit_tui.records.evidence import TestChange
from cockpit_tui.records.rows import Issue, Task
from cockpit_tui.screens.dialogs.choose import Choice, ChoiceDialog
from cockpit_tui.screens.dialogs.confirm import ConfirmDialog
from cockpit_tui.screens.dialogs.form import FormDialog, FormField
from cockpit_tui.screens.run_view_model import RunViewModel
from cockpit_tui.screens.tabs.issues import create_answer_dialog
from cockpit_tui.screens.tabs.takeover_commands import open_takeover_dialog


def is_command_enabled(task: Task, command_name: str) -> bool:
    is_unfinished = task.status != "done"
    return {
        "answer_question": bool(task.question) and not task.is_checked_out,
        "take_over_task": is_unfinished and not task.dropped,
        "amend_step": is_unfinished and not task.dropped,
        "retry_task": task.status in ("failed", "cancelled"),
        "accept_test_changes": bool(_list_open_changes(task))
        and (task.status in ("failed", "cancelled") or bool(task.question)),
        "cancel_task": task.status in run_control.OPEN_TASK_STATUSES,
        "reassign_task": is_unfinished,
        "add_note": is_unfinished,
        "revert_task": bool(task.commit) and not task.reverting,
    }[command_name]


async def answer_question(app: App[Any], view_model: RunViewModel, task: Task) -> None:
    for issue in view_model.workspace.list_rows(Issue, run=view_model.run_id, status="triaged"):
        if issue.question and issue.task == task.key:
            await app.push_screen(create_answer_dialog(view_model, issue))
            return


async def retry_task(app: App[Any], view_model: RunViewModel, task: Task) -> None:
    async def submit_retry(note: str, file_lines: str) -> None:
        if note.strip():
            await view_model.execute_command(run_control.add_note, task.key, note)
        allowed_files = tuple(line.strip() for line in file_lines.splitlines() if line.strip())
        await view_model.execute_command(run_control.retry_task, task.key, allowed_files, start_pm=True)

    hint = f"{task.title}\nIts attempt limit is reset, and it continues from its changes so far."
    fields = [
        FormField("A note for its brief (optional)"),
        FormField("Test changes to accept: ids or files (optional)"),
    ]
    await app.push_screen(FormDialog(f"Retry task {task.key}", hint, fields, submit_retry))


async def accept_test_changes(app: App[Any], view_model: RunViewModel, task: Task) -> None:
    changes = _list_open_changes(task)

    def confirm_acceptance() -> object:
        test_ids = tuple(change.id for change in changes)
        return view_model.execute_command(run_control.retry_task, task.key, test_ids, start_pm=True)

    lines = [task.title, "Its work is checked again, with these accepted:", *map(format_test_change, changes)]
    await app.push_screen(
        ConfirmDialog(f"Accept the test changes of task {task.key}?", "\n".join(lines), confirm_acceptance)
    )


def _list_open_changes(task: Task) -> list[TestChange]:
    changes = task.held_change.evidence.test_changes if task.held_change else []
    return [change for change in changes if not change.accepted_by]


async def cancel_task(app: App[Any], view_model: RunViewModel, task: Task) -> None:
    def confirm_cancellation() -> object:
        return view_model.execute_command(run_control.cancel_task_or_run, task.key)

    text = f"{task.title}\nIts changes are kept, and R retries it. Tasks that depend on it will be blocked."
    await app.push_screen(ConfirmDialog(f"Cancel task {task.key}?", text, confirm_cancellation))


async def reassign_task(app: App[Any], view_model: RunViewModel, task: Task) -> None:
    def assign_worker(worker_name: str) -> object:
        return view_model.execute_command(run_control.reassign_task, task.key, worker_name)

    choices = [
        Choice(worker.key, worker.key, f"{worker.tier}; {', '.join(worker.roles)}") for worker in view_model.workers
    ]
    choices.append(Choice("", "Any worker", "the router chooses"))
    text = f"{task.title}\nA running dispatch is stopped, and the new worker continues from its changes."
    await app.push_screen(ChoiceDialog(f"Reassign task {task.key}", text, choices, assign_worker))


async def add_note(app: App[Any], view_model: RunViewModel, task: Task) -> None:
    def submit_note(note: str) -> object:
        return view_model.execute_command(run_control.add_note, task.key, note)

    hint = f"{task.title}\nThe note is sent to its running agent, and added to its later briefs."
    await app.push_screen(FormDialog(f"Add a note to task {task.key}", hint, [FormField("Note")], submit_note))


async def take_over_task(app: App[Any], view_model: RunViewModel, task: Task) -> None:
    await open_takeover_dialog(app, view_model, task)


async def amend_step(app: App[Any], view_model: RunViewModel, task: Task) -> None:
    step, checks_text = task.step, "\n".join(task.step.checks)

    def submit_amendment(action: str, criteria: str, check_lines: str) -> object:
        # An unchanged field is not split, since one check may have several lines.
        checks = None if check_lines == checks_text else tuple(filter(str.strip, check_lines.splitlines()))
        return view_model.execute_command(run_control.amend_step, task.key, action, criteria, checks, start_pm=True)

    fields = [
        FormField("What to do", step.action),
        FormField("Acceptance criteria (optional)", step.acceptance_criteria),
        FormField("Checks, one per line (optional)", checks_text),
    ]
    hint = "A running agent stops, and the task continues from its work so far."
    await app.push_screen(FormDialog(f"Amend step {task.key}", hint, fields, submit_amendment))


async def revert_task(app: App[Any], view_model: RunViewModel, task: Task) -> None:
    from cockpit_tui.pm.branch.revert import describe_revert_impact

    def confirm_revert() -> object:
        return view_model.execute_command(run_control.request_revert, task.key, start_pm=True)

    text = f"{task.title}\n{describe_revert_impact(view_model.workspace, view_model.run, task.key)}"
    await app.push_screen(ConfirmDialog(f"Revert task {task.key}?", text, confirm_revert))
