"""Cleanup of processes that outlived their supervisor, as happens when every Cockpit process is killed at once."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

CHECKOUT_ENV_VARIABLE = "COCKPIT_CHECKOUT"
"""The variable that identifies Cockpit's processes: every command gets it, and no config can set it."""


def kill_orphan_processes(directory: Path) -> None:
    """Kill each process that was started for a checkout within `directory`."""
    import psutil

    for _ in range(100):  # repeated, because the processes may be forking
        orphans = _list_checkout_processes(directory)
        if not orphans:
            return
        for process in orphans:
            with suppress(psutil.Error):
                process.kill()


def _list_checkout_processes(directory: Path) -> list[psutil.Process]:
    import psutil

    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            checkout_directory = Path(process.environ().get(CHECKOUT_ENV_VARIABLE, ""))
            if process.pid != os.getpid() and checkout_directory.is_relative_to(directory):
                processes.append(process)
    return processes
