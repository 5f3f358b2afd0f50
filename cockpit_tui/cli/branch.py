"""Commands for the run's branch and its snapshots."""

import sys

import click

from cockpit_tui.cli.common import RunTarget, create_run_command
from cockpit_tui.cli.output import print_bytes, print_output, print_progress


@create_run_command("diff")
@click.option("--stat", is_flag=True, help="Only list the files.")
async def show_diff(target: RunTarget, stat: bool) -> None:
    """Show what has landed on the run's branch."""
    from cockpit_tui.operations.apply import get_run_diff, get_run_patch

    if stat or sys.stdout.isatty():
        git_options = ["--stat"] if stat else []
        diff = await get_run_diff(target.project, target.run, *git_options)
        print_output(diff.removesuffix("\n"))
    else:
        print_bytes(await get_run_patch(target.project, target.run))


@create_run_command("apply")
@click.option("--squash", is_flag=True, help="As one commit.")
async def apply_branch(target: RunTarget, squash: bool) -> None:
    """Bring the run's commits onto your branch."""
    from cockpit_tui.operations.apply import apply_run

    message = await apply_run(
        target.project,
        target.run,
        squash=squash,
        can_prompt=sys.stdin.isatty(),
        config_path=target.config_path,
        on_progress=print_progress,
    )
    print_output(message)


@create_run_command("clean")
@click.option("--force", is_flag=True, help="Remove work that never landed, and the logs of finished runs, too.")
async def clean_checkouts(target: RunTarget, force: bool) -> None:
    """Remove idle checkouts, and the snapshots of work that has landed."""
    from cockpit_tui.operations.clean import clean_project

    print_output(await clean_project(target.project, force=force))


@create_run_command("allow-logins")
@click.argument("commit")
async def allow_logins(target: RunTarget, commit: str) -> None:
    """Let setup use your registry logins on the dependency files that an agent wrote in COMMIT."""
    from cockpit_tui.operations.apply import allow_registry_credentials

    print_output(await allow_registry_credentials(target.project, target.run, commit))


COMMANDS = [show_diff, apply_branch, clean_checkouts, allow_logins]
