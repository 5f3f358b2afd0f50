"""Commands that move a run to another clone."""

from pathlib import Path

import click

from cockpit_tui.cli.common import CONTEXT_SETTINGS, FILE_PATH_TYPE, RunTarget, add_global_options, create_run_command
from cockpit_tui.cli.output import print_output
from cockpit_tui.records.errors import UserError


@create_run_command("pack")
@click.argument("file", type=FILE_PATH_TYPE)
async def pack_run(target: RunTarget, file: Path) -> None:
    """Write a stopped run into one FILE, to resume it in another clone."""
    from cockpit_tui.operations.archive import create_run_archive

    try:
        await create_run_archive(target.project, target.run, file, target.config_path)
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error.strerror}. Choose another path.") from None
    print_output(
        f"Packed run {target.run.key} into {file}. In a fresh clone: cockpit unpack FILE, then cockpit --resume"
    )


@click.command("unpack", context_settings=CONTEXT_SETTINGS)
@click.argument("file", type=FILE_PATH_TYPE)
@add_global_options
def unpack_run(file: Path, config_path: Path | None) -> None:
    """Import the run that `cockpit pack` wrote into FILE."""
    import asyncio

    from cockpit_tui.operations.archive import import_run_archive
    from cockpit_tui.project import open_project

    async def import_run() -> None:
        async with open_project(Path.cwd(), create=True) as project:
            run = await import_run_archive(project, file)
            if config_path:
                await project.workspace.update_row(run, config_file=str(config_path.resolve()))
        print_output(f"Unpacked run {run.key}, which is {run.status}. Continue with: cockpit --resume {run.key}")

    asyncio.run(import_run())


COMMANDS = [pack_run, unpack_run]
