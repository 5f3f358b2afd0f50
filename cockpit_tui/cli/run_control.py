"""Commands that control a run, whether or not a PM is running."""

from collections.abc import Callable
from typing import Any

import click

from cockpit_tui.cli.common import RunTarget, add_task_argument, create_run_command
from cockpit_tui.cli.output import print_output

_add_approach_task_option = click.option("--task", metavar="TASK", help="Decide on the approach of this task.")


@create_run_command("approve")
@_add_approach_task_option
async def approve_proposal(target: RunTarget, task: str | None) -> None:
    """Approve the plan, or the approach, that is waiting."""
    from cockpit_tui.commands import approvals

    await execute_and_print(target, approvals.approve_proposal, task)


@create_run_command("reject")
@click.argument("reason", nargs=-1, required=True)
@_add_approach_task_option
async def reject_proposal(target: RunTarget, reason: tuple[str, ...], task: str | None) -> None:
    """Reject the plan, or the approach, that is waiting. Its author gets REASON, and writes another."""
    from cockpit_tui.commands import approvals
    from cockpit_tui.records.text import strip_control_characters

    await execute_and_print(target, approvals.reject_proposal, strip_control_characters(" ".join(reason)), task)


@create_run_command("answer")
@add_task_argument()
@click.argument("text", nargs=-1, required=True)
async def answer_question(target: RunTarget, task: str, text: tuple[str, ...]) -> None:
    """Answer the question that TASK asked. TASK may also be an issue's id."""
    from cockpit_tui.commands import run_control

    await execute_and_print(target, run_control.answer_question, task, " ".join(text), default_message="Answered.")


@create_run_command("message")
@add_task_argument()
@click.argument("text", nargs=-1, required=True)
async def send_message(target: RunTarget, task: str, text: tuple[str, ...]) -> None:
    """Send TEXT to the agent of TASK now, and add it to the task's later briefs. It uses no attempt."""
    from cockpit_tui.commands import run_control

    await execute_and_print(target, run_control.add_note, task, " ".join(text), default_message="Sent.")


@create_run_command("add-constraint")
@click.argument("text", nargs=-1, required=True)
async def add_constraint(target: RunTarget, text: tuple[str, ...]) -> None:
    """Send the constraint TEXT to every running agent, and add it to every later brief."""
    from cockpit_tui.commands import run_control

    await execute_and_print(target, run_control.add_constraint, " ".join(text), default_message="Added.")


@create_run_command("retry")
@add_task_argument()
@click.option(
    "--allow",
    "allowed_files",
    multiple=True,
    metavar="TEST|FILE",
    help="Accept the test change with this id, or all in FILE, and check the work again.",
)
async def retry_task(target: RunTarget, task: str, allowed_files: tuple[str, ...]) -> None:
    """Give a failed or cancelled TASK a fresh set of attempts, from its work so far."""
    from cockpit_tui.commands import run_control

    message = (
        f"Accepted for task {task}: {', '.join(allowed_files)}"
        if allowed_files
        else f"Task {task} will be tried again."
    )
    await execute_and_print(target, run_control.retry_task, task, allowed_files, default_message=message)


@create_run_command("cancel")
@add_task_argument(required=False)
async def cancel_task_or_run(target: RunTarget, task: str | None) -> None:
    """Cancel TASK, or the whole run. Its work is kept."""
    from cockpit_tui.commands import run_control

    await execute_and_print(target, run_control.cancel_task_or_run, task, default_message="Cancelled.")


@create_run_command("allow-host")
@click.argument("hosts", nargs=-1, metavar="[HOST[:PORT]]...")
async def allow_hosts(target: RunTarget, hosts: tuple[str, ...]) -> None:
    """Let this repository's commands reach HOST, by default the blocked hosts that tasks wait for."""
    from cockpit_tui.commands import allowed_hosts

    await execute_and_print(target, allowed_hosts.allow_hosts, target.project.workspace.directory, hosts)


async def execute_and_print(
    target: RunTarget, command: Callable[..., str | None], *arguments: Any, default_message: str = ""
) -> None:
    """Execute `command`, and print its message or `default_message`. With no running PM, add how to resume."""
    from cockpit_tui.commands.run_control import execute_command

    message = await execute_command(target.project.workspace, target.run.key, command, *arguments) or default_message
    if target.run.status != "cancelled" and not target.project.find_pm_pid():
        message += f" Continue with: cockpit --resume {target.run.key}"
    print_output(message)


COMMANDS = [
    approve_proposal,
    reject_proposal,
    answer_question,
    send_message,
    add_constraint,
    allow_hosts,
    retry_task,
    cancel_task_or_run,
]
