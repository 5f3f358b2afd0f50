"""The root command, `cockpit [GOAL]`: its options, and the choice between the control room and --batch."""

import gc
import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from cockpit_tui.cli.common import CONTEXT_SETTINGS, FILE_PATH_TYPE, add_global_options
from cockpit_tui.operations.options import RunOptions
from cockpit_tui.records.errors import UserError, format_suggestion


class RootCommand(click.Command):
    """The command for a goal. Its help lists `commands`, which `main` sets."""

    commands: dict[str, click.Command]

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, command.get_short_help_str(80)) for name, command in self.commands.items()])


def _require_finite(_context: click.Context, _parameter: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter("it must be a finite number.")
    return value


@click.command("cockpit", cls=RootCommand, context_settings=CONTEXT_SETTINGS)
@click.argument("goal", nargs=-1)
@click.option("--batch", is_flag=True, help="No screen and no prompts: progress on stderr, the result on stdout.")
@click.option("--json", "as_json", is_flag=True, help="With --batch: one JSON event a line, and the summary last.")
@click.option("--goal-file", type=FILE_PATH_TYPE, metavar="FILE", help="Read the goal from FILE (- is stdin).")
@click.option("--plan", type=FILE_PATH_TYPE, metavar="FILE", help="Run this plan (JSON or TOML), with no planner.")
@click.option(
    "--resume", is_flag=False, flag_value="", metavar="[RUN]", help="Continue the latest unfinished run, or RUN."
)
@click.option("--yes", is_flag=True, help="Approve plans without asking.")
@click.option(
    "--budget", type=click.FloatRange(0), callback=_require_finite, metavar="USD", help="The cap for the whole run."
)
@click.option(
    "--max-time",
    type=click.FloatRange(0, min_open=True),
    callback=_require_finite,
    metavar="SECONDS",
    help="Pause after this long.",
)
@click.option("--quick", is_flag=True, help="The goal is one task: no research and no planner.")
@click.option("--research", is_flag=True, help="Run the mappers, researchers and synthesizer before planning.")
@click.option("--from", "start_from", default="", metavar="REF|RUN", help="Start there, not at HEAD.")
@click.option("--include-dirty", is_flag=True, help="Start from the working files, and leave them as they are.")
@click.option(
    "--attach", type=FILE_PATH_TYPE, multiple=True, metavar="FILE", help="Give every brief this spec, log or image."
)
@click.option("--allow-red-base", is_flag=True, help="Continue although no check passes at the base.")
@click.option(
    "--leave-tests-excluded", is_flag=True, help="Continue without the tests that the sandbox excludes, from now on."
)
@add_global_options
@click.version_option(package_name="cockpit-tui", prog_name="cockpit")
@click.pass_context
def run_goal(
    context: click.Context,
    /,
    goal: tuple[str, ...],
    goal_file: Path | None,
    config_path: Path | None,
    attach: tuple[Path, ...],
    batch: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Open the control room. With GOAL, start planning it."""
    assert isinstance(context.command, RootCommand)
    _require_quoted_goal(goal, context.command.commands)
    options = RunOptions(goal="".join(goal), config=config_path, attach=list(attach), **flags)
    _require_compatible_options(options, has_goal=bool(goal), goal_file=goal_file, batch=batch, as_json=as_json)
    if not batch and not has_terminal():
        raise UserError("The control room needs a terminal. Add --batch to run without one.")
    if goal_file:
        from cockpit_tui.config.file_parsing import MAX_GOAL_BYTES, read_text_file

        options.goal = read_text_file(goal_file, MAX_GOAL_BYTES)
    sys.exit(launch_interface(Path.cwd(), options, batch=batch, as_json=as_json))


def has_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def launch_interface(directory: Path, options: RunOptions, *, batch: bool, as_json: bool = False) -> int:
    """Run the project in `directory`, in batch mode or in the control room, and return the exit code."""
    import asyncio

    if batch:
        gc.disable()  # Imports create many objects and no garbage, so no collection needs to scan them.
        from cockpit_tui.cli.batch import run_batch

        gc.freeze()
        gc.enable()
        return asyncio.run(run_batch(directory, options, as_json=as_json))
    from cockpit_tui.cli.tui import run_tui

    return asyncio.run(run_tui(directory, options))


def _require_quoted_goal(arguments: tuple[str, ...], command_names: Iterable[str]) -> None:
    """Raise `UserError` if the positional `arguments` look like a misspelled command or an unquoted goal."""
    if not arguments:
        return
    first_argument = arguments[0]
    if len(arguments) > 1:
        raise UserError(
            f"{first_argument!r} is not a command. {format_suggestion(first_argument, command_names)}\n"
            f'If it is a goal, put it in quotes: cockpit "{" ".join(arguments)}"'
        )
    if len(first_argument.split()) == 1 and first_argument.isascii():  # some scripts have no spaces between words
        suggestion = format_suggestion(first_argument, command_names)
        raise UserError(f"{first_argument!r} is not a command, and a goal needs more than one word. {suggestion}")


def _require_compatible_options(
    options: RunOptions, *, has_goal: bool, goal_file: Path | None, batch: bool, as_json: bool
) -> None:
    """Raise `UserError` for options that exclude each other, or for one that needs another."""
    new_run_options = {
        "GOAL": has_goal,
        "--goal-file": goal_file,
        "--plan": options.plan,
        "--quick": options.quick,
        "--research": options.research,
        "--from": options.start_from,
        "--include-dirty": options.include_dirty,
        "--attach": options.attach,
    }
    given_names = {name for name, value in new_run_options.items() if value}
    if options.resume is not None:
        given_names.add("--resume")
    conflicts = [
        ("GOAL", "--goal-file"),
        ("--plan", "--quick"),
        ("--plan", "--research"),
        ("--quick", "--research"),
        *(("--resume", name) for name in new_run_options),
    ]
    for first_name, second_name in conflicts:
        if first_name in given_names and second_name in given_names:
            raise UserError(f"{first_name} and {second_name} do not go together. Give one of them.")
    if as_json and not batch:
        raise UserError("--json needs --batch. Add it, or use `cockpit status --json`.")
    if batch and given_names.isdisjoint({"GOAL", "--goal-file", "--plan", "--resume"}):
        raise UserError("--batch needs something to do. Give a GOAL, --goal-file, --plan or --resume.")
