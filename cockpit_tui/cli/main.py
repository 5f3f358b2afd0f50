"""The `cockpit` entry point. Command modules import the engine inside their functions, so that --help is fast."""

import atexit
import gc
import os
import sys

import click

from cockpit_tui.cli import archive, branch, history, inspect, revert_sync, review, run_control, setup, steering
from cockpit_tui.cli.output import EXIT_CODES, USER_ERROR_EXIT_CODE, print_error
from cockpit_tui.cli.run import run_goal
from cockpit_tui.records.errors import RepositoryMovedError, UserError

COMMAND_MODULES = (setup, inspect, history, run_control, steering, branch, review, revert_sync, archive)
COMMANDS = {str(command.name): command for module in COMMAND_MODULES for command in module.COMMANDS}
ROOT_OPTIONS = [parameter for parameter in run_goal.params if isinstance(parameter, click.Option)]


def resolve_command(arguments: list[str]) -> tuple[click.Command, list[str], str]:
    """Return the command that `arguments` name, the remaining arguments, and the program name for its usage line.

    If the first positional argument is not a command name, it is a goal for the root command.
    """
    options_with_values = {"--run", *(name for option in ROOT_OPTIONS if not option.is_flag for name in option.opts)}
    for index, argument in enumerate(arguments):
        is_option_value = index > 0 and arguments[index - 1] in options_with_values
        if argument.startswith("-") or is_option_value:
            continue
        if argument in COMMANDS:
            return COMMANDS[argument], arguments[:index] + arguments[index + 1 :], f"cockpit {argument}"
        break
    return run_goal, arguments, "cockpit"


def main() -> None:
    # File names and goals may contain any Unicode character.
    if sys.getfilesystemencoding() != "utf-8" and "utf8" not in sys._xoptions:
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    # Imports create many objects and no garbage, and a final collection would only delay the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Otherwise pydantic reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    run_goal.commands = COMMANDS
    if "_COCKPIT_COMPLETE" in os.environ:  # shell completion needs an ordinary click group
        click.Group(commands=COMMANDS, params=[*ROOT_OPTIONS]).main(prog_name="cockpit")
    command, arguments, program_name = resolve_command(sys.argv[1:])
    try:
        command.main(arguments, prog_name=program_name)
    except UserError as error:
        print_error(str(error))
        sys.exit(USER_ERROR_EXIT_CODE)
    except RepositoryMovedError as error:
        print_error(str(error))
        sys.exit(EXIT_CODES[error.status])
    except Exception as error:
        from cockpit_tui.filesystem import DISK_FULL_MESSAGE, is_disk_full_error

        if not is_disk_full_error(error):
            raise
        print_error(DISK_FULL_MESSAGE)
        sys.exit(EXIT_CODES["paused"])
