"""The timeout for one call of a filter or merge driver, which git itself waits for without limit."""

import os
import signal
import subprocess
import threading
import time
from contextlib import suppress
from typing import ClassVar, Self

DRIVER_TIMEOUT_SECONDS = 60.0
_SAMPLES_PER_TIMEOUT = 12
_POLL_INTERVAL_SECONDS = 0.5


class DriverWatchdog:
    """A context that kills the process group of the git `process` if it blocks on one driver call for too long.

    The timeout restarts whenever git runs, so it does not limit a command that filters many files. All watchdogs share
    one thread, because most git commands take little longer than the start of a thread.
    """

    _active_watchdogs: ClassVar[set[DriverWatchdog]] = set()
    _thread: ClassVar[threading.Thread | None] = None
    _lock = threading.Lock()

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process
        self._activity: tuple[object, ...] | None = None
        self._activity_time = time.monotonic()
        self.has_timed_out = False

    def __enter__(self) -> Self:
        with self._lock:
            self._active_watchdogs.add(self)
            if not (DriverWatchdog._thread and DriverWatchdog._thread.is_alive()):
                DriverWatchdog._thread = threading.Thread(target=self._poll_until_idle, daemon=True)
                DriverWatchdog._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._active_watchdogs.remove(self)

    @classmethod
    def _poll_until_idle(cls) -> None:
        while True:
            time.sleep(_POLL_INTERVAL_SECONDS)
            with cls._lock:
                if not (watchdogs := list(cls._active_watchdogs)):
                    cls._thread = None
                    return
            for watchdog in watchdogs:
                watchdog._kill_if_blocked()

    def _kill_if_blocked(self) -> None:
        now = time.monotonic()
        if now - self._activity_time < DRIVER_TIMEOUT_SECONDS / _SAMPLES_PER_TIMEOUT:
            return
        activity = self._read_activity_counters()
        if not activity or activity != self._activity:
            self._activity, self._activity_time = activity, now
        elif now - self._activity_time >= DRIVER_TIMEOUT_SECONDS and self._process.returncode is None:
            self.has_timed_out = True
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def _read_activity_counters(self) -> tuple[object, ...] | None:
        """Return values that change whenever git runs, or None if it has no driver. A download is not a driver."""
        import psutil

        with suppress(psutil.Error):
            git = psutil.Process(self._process.pid)
            if any(child.name() != "git" and "git-lfs" not in " ".join(child.cmdline()) for child in git.children()):
                return git.num_ctx_switches(), git.cpu_times()
        return None
