"""Startup of the control room, and the output after it has closed."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cockpit_tui.cli.output import EXIT_CODES, INTERRUPTED_EXIT_CODE, print_output, print_progress
from cockpit_tui.operations.options import RunOptions

if TYPE_CHECKING:
    from cockpit_tui.screens.app import CockpitApp


async def run_tui(directory: Path, options: RunOptions) -> int:
    """Run the control room until it closes, print the status of its last run, and return the exit code."""
    # Textual reads this on import. At its default of 60, a key press can wait 16 ms for the next frame.
    os.environ.setdefault("TEXTUAL_FPS", "240")
    from cockpit_tui.screens.app import CockpitApp

    app = CockpitApp(directory, options)
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(signal_number, _handle_signal, app, signal_number)
    await app.run_async()
    if app.startup_error:
        raise app.startup_error
    exit_code = INTERRUPTED_EXIT_CODE if app.was_interrupted else 0
    if app.last_run_id:
        from cockpit_tui.cli.formatting import format_run_status
        from cockpit_tui.project import open_project

        async with open_project(directory) as project:
            run = project.get_run(app.last_run_id)
            exit_code = exit_code or EXIT_CODES.get(run.status, 0)
            with suppress(OSError):  # the terminal may have hung up
                print_output(format_run_status(project.workspace, run))
    if app.return_code:
        print_progress(
            "Internal error in the control room, traceback above. No work is lost. Continue with: cockpit --resume"
        )
    return app.return_code or exit_code


def _handle_signal(app: CockpitApp, signal_number: int) -> None:
    if signal_number == signal.SIGHUP:
        # A write to the closed terminal would fail, and prevent the run from pausing cleanly.
        with open(os.devnull, "w") as null_device:
            for stream in (sys.__stdout__, sys.__stderr__):
                if stream:
                    os.dup2(null_device.fileno(), stream.fileno())
    app.handle_exit_signal(is_keyboard_interrupt=signal_number == signal.SIGINT)
