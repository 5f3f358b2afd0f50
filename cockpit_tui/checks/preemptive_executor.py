"""A check executor that also runs background requests, only while no other check is running or waiting."""

import asyncio
import time

from cockpit_tui.checks.executor import CheckExecutor, CheckRequest, CheckResult

IDLE_DELAY_SECONDS = 1.0
"""The time without a check before a background request starts. Checks come in bursts, which would only cancel it."""


class PreemptiveCheckExecutor:
    """A wrapper of `executor` in which every check cancels the background request.

    A background request never overlaps another request. So it takes no slot, checkout or CPU time from a check, and
    never shares a database or a port with one.
    """

    def __init__(self, executor: CheckExecutor, idle_delay_seconds: float = IDLE_DELAY_SECONDS) -> None:
        self.executor = executor
        self._idle_delay_seconds = idle_delay_seconds
        self._check_count = 0
        self._last_check_time = 0.0
        self._is_idle = asyncio.Event()
        self._is_idle.set()
        self._background_lock = asyncio.Lock()
        self._background_task: asyncio.Task[CheckResult] | None = None

    async def run_check(self, request: CheckRequest) -> CheckResult:
        self._check_count += 1
        self._is_idle.clear()
        try:
            if task := self._background_task:
                task.cancel()
                await asyncio.wait([task])  # until its processes have exited
            return await self.executor.run_check(request)
        finally:
            self._check_count -= 1
            self._last_check_time = time.monotonic()
            if not self._check_count:
                self._is_idle.set()

    async def wait_until_idle(self) -> None:
        """Return once no check has run for the idle delay."""
        while True:
            await self._is_idle.wait()
            remaining_seconds = self._last_check_time + self._idle_delay_seconds - time.monotonic()
            if remaining_seconds <= 0 and not self._check_count:
                return
            await asyncio.sleep(remaining_seconds)

    async def run_background_check(self, request: CheckRequest) -> CheckResult:
        """Run `request` when idle, and start it again each time that a check cancels it."""
        async with self._background_lock:
            while True:
                await self.wait_until_idle()
                task = self._background_task = asyncio.create_task(self.executor.run_check(request))
                try:
                    return await task
                except asyncio.CancelledError:
                    if (caller := asyncio.current_task()) and caller.cancelling():
                        raise
                finally:
                    self._background_task = None
