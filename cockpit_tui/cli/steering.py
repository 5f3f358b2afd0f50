"""Commands that change a run's work: adding and amending tasks, asking about the plan, and takeover."""

import click

from cockpit_tui.cli.common import RunTarget, add_task_argument, create_run_command
from cockpit_tui.cli.output import print_output
from cockpit_tui.cli.revert_sync import execute_and_wait
from cockpit_tui.cli.run_control import execute_and_print
from cockpit_tui.records.errors import UserError

_add_text_argument = click.argument("text", nargs=-1, required=True)


@create_run_command("pause")
async def pause_run(target: RunTarget) -> None:
    """Pause the run. Running dispatches finish, and no new one starts."""
    from cockpit_tui.commands import run_control

    await execute_and_print(target, run_control.set_run_paused, True, default_message="Paused.")


@create_run_command("add-task")
@_add_text_argument
@click.option("--check", "checks", multiple=True, metavar="COMMAND", help="A command that must pass for the task.")
async def add_task(target: RunTarget, text: tuple[str, ...], checks: tuple[str, ...]) -> None:
    """Add a task that does TEXT. It goes through the same checks and review as any other."""
    from cockpit_tui.commands import run_control

    action = " ".join(text)
    await execute_and_print(
        target, lambda transaction, run_id: f"Added task {run_control.add_task(transaction, run_id, action, checks)}."
    )


@create_run_command("amend")
@add_task_argument()
@_add_text_argument
@click.option("--criteria", metavar="TEXT", help="Replace the step's acceptance criteria.")
@click.option("--check", "checks", multiple=True, metavar="COMMAND", help="Replace the step's checks.")
async def amend_step(
    target: RunTarget, task: str, text: tuple[str, ...], criteria: str | None, checks: tuple[str, ...]
) -> None:
    """Replace the action of TASK with TEXT. It continues from its work so far."""
    from cockpit_tui.commands import run_control

    await execute_and_print(target, run_control.amend_step, task, " ".join(text), criteria, checks or None)


@create_run_command("ask")
@_add_text_argument
async def ask_about_plan(target: RunTarget, text: tuple[str, ...]) -> None:
    """Ask the planner about the plan that waits for approval, and print its answer."""
    from cockpit_tui.commands import plan_versions, run_control

    def is_pending() -> bool:
        _, status = plan_versions.get_latest_version_status(target.project.workspace, target.run.key)
        if not target.run.plan_questions[-1].answer and status != "proposed":
            raise UserError(f"The plan was {status} before the planner answered.")
        return not target.run.plan_questions[-1].answer

    await execute_and_wait(
        target, run_control.ask_about_plan, " ".join(text), is_pending=is_pending, decision_source="planner"
    )


@create_run_command("checkout")
@add_task_argument()
async def check_out_task(target: RunTarget, task: str) -> None:
    """Stop the agent of TASK, and print a directory that holds its work."""
    from cockpit_tui.operations.takeover import TaskTakeover

    print_output(str(await TaskTakeover(target.project, target.run.key, task, target.config_path).check_out_work()))


@create_run_command("submit")
@add_task_argument()
async def submit_task(target: RunTarget, task: str) -> None:
    """Send the directory of `cockpit checkout TASK` through the checks and the review."""
    from cockpit_tui.commands import takeover
    from cockpit_tui.operations.takeover import TaskTakeover

    snapshot = await TaskTakeover(target.project, target.run.key, task, target.config_path).create_snapshot()
    await execute_and_print(target, takeover.submit_snapshot, task, snapshot, default_message="Submitted.")


COMMANDS = [pause_run, add_task, amend_step, ask_about_plan, check_out_task, submit_task]
