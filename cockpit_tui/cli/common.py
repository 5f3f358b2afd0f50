"""The options, arguments and decorators that commands share."""

import functools
import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from cockpit_tui.project import Project
    from cockpit_tui.records.rows import Run

FILE_PATH_TYPE = click.Path(path_type=Path, readable=False)
"""A path that the shell completes as a file. Click does not check it: the code that reads it reports any error."""
CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
MAX_COMPLETIONS = 200


@dataclass
class RunTarget:
    """The project, the run and the config file that a command acts on."""

    project: Project
    run_id: str | None
    """The value of --run, or None for the latest run."""
    config_path: Path | None

    @property
    def run(self) -> Run:
        """The run's row, read from the workspace on each access."""
        return self.project.get_run(self.run_id)


def add_global_options[F: Callable[..., Any]](function: F) -> F:
    """Add -C, and --config as `config_path`. As with git, other paths are relative to the directory of -C."""
    add_directory_option = click.option(
        "-C",
        type=click.Path(exists=True, file_okay=False),
        metavar="DIR",
        callback=_change_directory,
        expose_value=False,
        is_eager=True,
        help="Work in DIR.",
    )
    add_config_option = click.option(
        "--config", "config_path", type=FILE_PATH_TYPE, metavar="FILE", help="Use this config file alone."
    )
    return add_config_option(add_directory_option(function))


def add_task_argument[F: Callable[..., Any]](*, required: bool = True) -> Callable[[F], F]:
    """Return a decorator that adds the argument TASK as `task`, with shell completion."""
    return click.argument("task", required=required, shell_complete=_complete_key)


def create_run_command(name: str) -> Callable[[Callable[..., Awaitable[None]]], click.Command]:
    """Return a decorator that makes the command `name` from an async function whose first argument is a `RunTarget`."""

    def create_command(function: Callable[..., Awaitable[None]]) -> click.Command:
        async def invoke_with_target(run_id: str | None, config_path: Path | None, **arguments: Any) -> None:
            from cockpit_tui.operations.run_refresh import refresh_run, refresh_runs
            from cockpit_tui.project import open_project

            async with open_project(Path.cwd()) as project:
                await (refresh_run(project, project.get_run(run_id).key) if run_id else refresh_runs(project, 1))
                await function(RunTarget(project, run_id, config_path), **arguments)

        @functools.wraps(function)
        def invoke_command(**arguments: Any) -> None:
            import asyncio

            asyncio.run(invoke_with_target(**arguments))

        add_run_option = click.option(
            "--run", "run_id", metavar="RUN", shell_complete=_complete_key, help="Act on RUN, not on the latest run."
        )
        callback = add_run_option(add_global_options(invoke_command))
        return click.command(name, context_settings=CONTEXT_SETTINGS)(callback)

    return create_command


def _change_directory(_context: click.Context, _parameter: click.Parameter, directory: str | None) -> None:
    if directory:
        os.chdir(directory)


def _complete_key(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    """List the keys that start with `prefix`: of tasks for the parameter `task`, and otherwise of runs."""
    from cockpit_tui.project import Project
    from cockpit_tui.records.errors import UserError
    from cockpit_tui.records.rows import Run, Task
    from cockpit_tui.repo.repository import Repository
    from cockpit_tui.workspace.store import Workspace

    try:
        repository = Repository.find_from_directory(Path.cwd())
        if not repository.workspace_directory.exists():
            return []
        project = Project(repository, Workspace(repository.workspace_directory))
        if parameter.name == "task":
            run = project.get_run(context.params.get("run_id"))
            rows = project.workspace.select_fields(Task, ["key"], run=run.key)
        else:
            rows = project.workspace.select_fields(Run, ["key"])
    except UserError:
        return []
    # A shell inserts a completion verbatim, so a key that would need quoting is not offered.
    return [key for (key,) in rows if key.startswith(prefix) and re.fullmatch(r"[\w.-]+", key)][:MAX_COMPLETIONS]
