"""Commands for a whole run. Each prompts for its arguments, then executes the same command as the CLI.

The bindings of `RunScreen` refer to these functions by name.
"""

from collections.abc import Awaitable
from typing import Any

from textual.app import App

from cockpit_tui.commands import run_control
from cockpit_tui.operations import apply
from cockpit_tui.queries.run_status import format_run_cost
from cockpit_tui.records.errors import UserError
from cockpit_tui.screens.app import CockpitApp
from cockpit_tui.screens.dialogs.apply import ApplyDialog
from cockpit_tui.screens.dialogs.confirm import ConfirmDialog, LeaveRunDialog
from cockpit_tui.screens.dialogs.form import FormDialog, FormField
from cockpit_tui.screens.key_hints import replace_commands_with_keys
from cockpit_tui.screens.run_view_model import RunViewModel


def is_command_enabled(view_model: RunViewModel, command_name: str) -> bool:
    """Return whether the function `command_name` of this module applies to the run in its current state."""
    run = view_model.run
    is_running = view_model.display_status == "running"
    is_finished = run.status in ("done", "cancelled")
    is_pm_waiting_for_user = run.status == "waiting" and view_model.is_pm and not run.paused_by_user
    is_git_repository = view_model.project.repository.is_git_repository
    has_landed_tasks = view_model.task_index.count_tasks("done") > 0
    enabled_by_command = {
        "pause_run": is_running,
        "resume_run": not (is_running or is_finished or is_pm_waiting_for_user),
        "show_diff": has_landed_tasks,
        "apply_run": has_landed_tasks and is_git_repository,
        "sync_run": bool(run.plan_version) and is_git_repository and not run.sync_commit,
        "add_task": bool(run.plan_version or view_model.pending_actions),
        "cancel_run": not is_finished,
        "change_budget": not is_finished,
        "add_constraint": not is_finished,
    }
    return enabled_by_command.get(command_name, True)


async def run_and_notify_on_error(app: App[Any], command: Awaitable[object]) -> None:
    """Await `command`, and show a `UserError` as a notification."""
    try:
        await command
    except UserError as error:
        app.notify(replace_commands_with_keys(str(error)), severity="error", timeout=10)


async def pause_run(app: CockpitApp, view_model: RunViewModel) -> None:
    await view_model.execute_command(run_control.set_run_paused, True)


async def resume_run(app: CockpitApp, view_model: RunViewModel) -> None:
    await view_model.execute_command(run_control.set_run_paused, False, start_pm=True)


async def show_diff(app: CockpitApp, view_model: RunViewModel) -> None:
    from cockpit_tui.operations.review import ReviewScope, load_review_diff
    from cockpit_tui.screens.review.screen import ReviewScreen

    diff = await load_review_diff(view_model.project, view_model.run, ReviewScope())
    await app.push_screen(ReviewScreen(view_model, diff))


async def apply_run(app: CockpitApp, view_model: RunViewModel) -> None:
    async def request_sync() -> None:
        from cockpit_tui.pm.branch.sync import get_user_head

        head_commit = await get_user_head(view_model.project.repository)
        await view_model.execute_command(run_control.request_sync, head_commit, start_pm=True)

    diff_summary = await apply.get_apply_summary(view_model.project, view_model.run)
    await app.push_screen(ApplyDialog(view_model, diff_summary, request_sync))


async def change_budget(app: CockpitApp, view_model: RunViewModel) -> None:
    async def submit_budget(text: str) -> None:
        try:
            budget_usd = float(text.strip().removeprefix("$"))
        except ValueError:
            raise UserError("The budget must be a number of dollars, such as 40 or 12.50.") from None
        is_paused_by_pm = view_model.run.status == "paused" and not view_model.run.paused_by_user
        await view_model.execute_command(run_control.set_budget, budget_usd, start_pm=is_paused_by_pm)

    field = FormField(
        "The new budget for the whole run, in dollars", placeholder=f"{view_model.run.budget_usd:g}", is_prompt=False
    )
    message = f"Spent so far: {format_run_cost(view_model.run)}."
    await app.push_screen(FormDialog("Change the budget", message, [field], submit_budget))


async def add_constraint(app: CockpitApp, view_model: RunViewModel) -> None:
    async def submit_constraint(constraint: str) -> Any:
        return await view_model.execute_command(run_control.add_constraint, constraint)

    message = "It is sent to every running agent, and added to the top of every later brief."
    await app.push_screen(FormDialog("Add a constraint", message, [FormField("Constraint")], submit_constraint))


async def add_task(app: CockpitApp, view_model: RunViewModel) -> None:
    async def submit_task(action: str, checks_text: str) -> str:
        checks = tuple(line.strip() for line in checks_text.splitlines() if line.strip())
        task_key = await view_model.execute_command(run_control.add_task, action, checks, start_pm=True)
        return f"Added task {task_key}."

    fields = [
        FormField("What to do"),
        FormField("A check that must pass (optional)", placeholder="Such as: pytest -k login"),
    ]
    message = "It goes through the same checks and review as any other."
    await app.push_screen(FormDialog("Add a task", message, fields, submit_task))


async def sync_run(app: CockpitApp, view_model: RunViewModel) -> None:
    from cockpit_tui.pm.branch.sync import get_user_head

    head_commit = await get_user_head(view_model.project.repository)
    message = f"Your commits up to {head_commit[:10]} are merged into {view_model.run.branch}, through the checks."
    await app.push_screen(
        ConfirmDialog(
            "Sync the run with your branch?",
            message,
            lambda: view_model.execute_command(run_control.request_sync, head_commit, start_pm=True),
        )
    )


async def cancel_run(app: CockpitApp, view_model: RunViewModel) -> None:
    message = f"Every open task stops. What has landed stays on {view_model.run.branch}, and work in progress is kept."
    await app.push_screen(
        ConfirmDialog(
            "Cancel the whole run?", message, lambda: view_model.execute_command(run_control.cancel_task_or_run)
        )
    )


async def open_start_screen(app: CockpitApp, view_model: RunViewModel) -> None:
    if app.is_executing_run:
        await app.push_screen(
            LeaveRunDialog("Leave the run, and pause it?", view_model.run_id, app.start_screen_requested.set)
        )
    else:
        app.start_screen_requested.set()
