"""Taking over a task: opening its work in a shell, an editor or its agent's program, and submitting it."""

import os
from pathlib import Path
from typing import Any, cast

from textual.app import App

from cockpit_tui.commands import run_control, takeover
from cockpit_tui.records.rows import Task
from cockpit_tui.screens.app import CockpitApp
from cockpit_tui.screens.dialogs.choose import Choice, ChoiceDialog
from cockpit_tui.screens.dialogs.editor import get_editor_command, run_in_terminal
from cockpit_tui.screens.run_view_model import RunViewModel


async def open_takeover_dialog(app: App[Any], view_model: RunViewModel, task: Task) -> None:
    """Offer the programs that open the work of `task` and, once it is checked out, the ways to continue."""
    from cockpit_tui.operations.takeover import TaskTakeover

    cockpit_app = cast(CockpitApp, app)
    operation = TaskTakeover(view_model.project, view_model.run_id, task.key, cockpit_app.options.config)
    shell = os.environ.get("SHELL") or "sh"

    async def run_program(arguments: list[str], directory: Path, env: dict[str, str] | None = None) -> None:
        await run_in_terminal(cockpit_app, arguments, directory, _build_git_variables() | (env or {}))

    async def open_program(name: str) -> None:
        directory = await operation.check_out_work()
        if name == "agent":
            async with operation.prepare_agent_command() as (arguments, env):
                await run_program(arguments, directory, env)
        elif name == "editor":
            await run_program(["sh", "-c", f"{get_editor_command()} ."], directory)
        else:
            script = 'printf "%s\\n" "$1"; exec "$2"'
            await run_program(["sh", "-c", script, "sh", "This is the task's work. Exit to return.", shell], directory)
        checked_out_task = run_control.get_task(view_model.workspace, view_model.run_id, task.key)
        if checked_out_task.is_checked_out:
            app.call_later(open_takeover_dialog, app, view_model, checked_out_task)

    async def execute_choice(name: str) -> None:
        if name == "submit":
            snapshot = await operation.create_snapshot()
            await view_model.execute_command(takeover.submit_snapshot, task.key, snapshot, start_pm=True)
        elif name == "retry":
            await view_model.execute_command(run_control.retry_task, task.key, start_pm=True)
        else:
            await open_program(name)

    choices = [Choice("shell", "Open a shell", shell), Choice("editor", "Open your editor", get_editor_command())]
    if operation.find_conversation_dispatch():
        choices.append(Choice("agent", "Open the agent", "its own program, with its conversation"))
    text = "Its agent stops, and the task waits until you submit your work. The program runs outside the sandbox."
    if task.is_checked_out:
        text = f"{task.question}\nEsc leaves it checked out."
        choices.insert(0, Choice("submit", "Submit", "send your work through the checks and the review"))
        choices.append(Choice("retry", "Return it to an agent", "without the edits that you have not submitted"))
    await app.push_screen(ChoiceDialog(f"Take over task {task.key}", f"{task.title}\n{text}", choices, execute_choice))


def _build_git_variables() -> dict[str, str]:
    """Return variables with which git ignores a bare repository among the files, whose config could run commands."""
    index = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    return {
        "GIT_CONFIG_COUNT": str(index + 1),
        f"GIT_CONFIG_KEY_{index}": "safe.bareRepository",
        f"GIT_CONFIG_VALUE_{index}": "explicit",
    }
