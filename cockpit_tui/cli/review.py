"""Commands that review the run's branch."""

import click

from cockpit_tui.cli.common import RunTarget, create_run_command
from cockpit_tui.cli.output import print_output
from cockpit_tui.cli.run_control import execute_and_print


@create_run_command("comment")
@click.argument("location", metavar="FILE:LINE")
@click.argument("text", nargs=-1, required=True)
async def add_comment(target: RunTarget, location: str, text: tuple[str, ...]) -> None:
    """Store a review comment on a line of the run's branch, as a draft."""
    from cockpit_tui.commands.review import save_comment
    from cockpit_tui.operations.review import create_comment

    run = target.run
    comment = await create_comment(target.project, run, location, " ".join(text))
    count = await target.project.workspace.run_transaction(
        lambda transaction: save_comment(transaction, run.key, comment)
    )
    print_output(f"Stored draft {count}. To send the drafts: cockpit request-changes --run {run.key}")


@create_run_command("request-changes")
@click.argument("text", nargs=-1)
async def request_changes(target: RunTarget, text: tuple[str, ...]) -> None:
    """Turn the draft comments, and TEXT, into one task. It needs no planner and no approval."""
    from cockpit_tui.commands import review
    from cockpit_tui.operations.apply import get_run_tip

    await execute_and_print(
        target, review.request_changes, await get_run_tip(target.project, target.run), " ".join(text)
    )


COMMANDS = [add_comment, request_changes]
