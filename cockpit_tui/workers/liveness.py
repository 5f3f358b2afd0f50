"""Detection of an agent that has no new output but is still active: it writes files, or waits for a tool."""

import os
import re
import zlib
from contextlib import suppress
from typing import TYPE_CHECKING

from cockpit_tui.workers.job import DispatchJob

if TYPE_CHECKING:
    from psutil import Process

_SHELL_PROGRAMS = {"sh", "bash", "dash", "zsh"}
_WAITING_PROGRAMS = {"sleep", "cat", "tail", *_SHELL_PROGRAMS}
_LONG_RUNNING_COMMAND_PATTERN = re.compile(
    r"test|check|build|install|\b(make|tox|nox|cargo|go|mvn|gradlew?|jest|mocha|rspec)\b"
)
BUSY_CPU_SECONDS = 0.05
MAX_HASHED_FILES = 200
MAX_IDLE_CHILD_CHECKS = 5
"""The number of consecutive checks in which an idle child counts as active. It may be slow, hung, or a server."""


class LivenessProbe:
    def __init__(self, job: DispatchJob) -> None:
        self._job = job
        self._checksums_by_path: dict[str, set[int]] = {}
        self._cpu_seconds_by_process: dict[Process, float] | None = None
        self._idle_check_count = 0

    def is_agent_active(self, since: float, *, is_repeating: bool) -> bool:
        """Return whether the agent has changed a file after the epoch time `since`, or is running a tool.

        `is_repeating` means that its output is in a loop. Writing the same content or restarting a tool is then part
        of the loop, and does not count.
        """
        changed_paths = self._list_changed_paths(since)
        if is_repeating:
            changed_paths = [path for path in changed_paths[:MAX_HASHED_FILES] if self._record_checksum(path)]
        if changed_paths:
            return True
        if self._job.running_tool_count is None:
            return self._has_active_child(is_repeating)
        return self._job.running_tool_count > 0

    def _list_changed_paths(self, since: float) -> list[str]:
        changed_paths = []
        for directory, _, file_names in os.walk(self._job.checkout_directory):
            for path in (directory, *(os.path.join(directory, name) for name in file_names)):
                with suppress(OSError):
                    if os.lstat(path).st_ctime > since:
                        changed_paths.append(path)
        return changed_paths

    def _record_checksum(self, path: str) -> bool:
        """Record the checksum of the file at `path`, and return whether its content differs from all earlier checks."""
        with suppress(OSError):
            if os.path.isfile(path) and not os.path.islink(path):
                with open(path, "rb") as file:
                    checksum = zlib.crc32(file.read(1 << 20), os.path.getsize(path) & 0xFFFFFFFF)
                checksums = self._checksums_by_path.setdefault(path, set())
                # An empty file, whose checksum is 0, is in the middle of being rewritten.
                is_new = not checksums or (checksum not in checksums and checksum != 0)
                checksums.add(checksum)
                return is_new
        return False

    def _has_active_child(self, is_repeating: bool) -> bool:
        import psutil

        previous_cpu_seconds, self._cpu_seconds_by_process = self._cpu_seconds_by_process, {}
        has_busy_child = has_possible_tool = False
        with suppress(psutil.Error):
            agent = psutil.Process(self._job.process.pid) if self._job.process and self._job.process.pid else None
            for child in agent.children(recursive=True) if agent else []:
                assert agent
                with suppress(psutil.Error):
                    cpu_seconds = self._cpu_seconds_by_process[child] = sum(child.cpu_times()[:2])
                    argv = child.cmdline()
                    if argv in ([], agent.cmdline()):
                        continue  # a zombie, or a subshell
                    if is_repeating and previous_cpu_seconds is not None and child not in previous_cpu_seconds:
                        continue  # another iteration of the loop
                    command = " ".join(os.path.basename(argument) for argument in argv[:4] if len(argument) < 4096)
                    has_used_cpu = cpu_seconds - (previous_cpu_seconds or {}).get(child, 0) > BUSY_CPU_SECONDS
                    has_busy_child |= has_used_cpu or bool(_LONG_RUNNING_COMMAND_PATTERN.search(command))
                    has_possible_tool |= child.name() not in _WAITING_PROGRAMS or agent.name() not in _SHELL_PROGRAMS
        self._idle_check_count = 0 if has_busy_child else self._idle_check_count + 1
        return has_busy_child or (has_possible_tool and self._idle_check_count <= MAX_IDLE_CHILD_CHECKS)
