"""Writing to stdout and stderr on a thread, so that a reader that stops reading never blocks the event loop."""

import asyncio
import errno
import os
import queue
import select
import threading
import time
from contextlib import suppress

STDOUT, STDERR = 1, 2
STALL_TIMEOUT_SECONDS = 5


class BackgroundWriter:
    """A writer of lines, in order. Output for a closed pipe or terminal is discarded."""

    def __init__(self) -> None:
        self.stdout_error: OSError | None = None
        """A failure of stdout other than a closed reader, such as a full disk."""
        self._loop = asyncio.get_running_loop()
        self._items: queue.SimpleQueue[tuple[int, bytes] | asyncio.Event] = queue.SimpleQueue()
        self._last_progress_time = time.monotonic()
        # A daemon thread that uses no buffered stream cannot block the interpreter's exit.
        threading.Thread(target=self._write_items, daemon=True).start()

    def write_line(self, descriptor: int, text: str) -> None:
        self._items.put((descriptor, f"{text}\n".encode(errors="replace")))

    async def flush_lines(self, deadline: float | None = None) -> None:
        """Wait until every line is written or, after the monotonic time `deadline`, until the reader has stalled."""
        is_flushed = asyncio.Event()
        self._items.put(is_flushed)
        start_time = time.monotonic()
        while not is_flushed.is_set():
            timeout_seconds = None
            if deadline is not None:
                stall_time = max(start_time, self._last_progress_time) + STALL_TIMEOUT_SECONDS
                if (timeout_seconds := max(deadline, stall_time) - time.monotonic()) <= 0:
                    return
            with suppress(TimeoutError):
                await asyncio.wait_for(is_flushed.wait(), timeout_seconds)

    def _write_items(self) -> None:
        while True:
            item = self._items.get()
            if isinstance(item, asyncio.Event):
                with suppress(RuntimeError):  # the event loop has closed
                    self._loop.call_soon_threadsafe(item.set)
            else:
                self._write_bytes(*item)

    def _write_bytes(self, descriptor: int, content: bytes) -> None:
        remaining = memoryview(content)
        while remaining:
            try:
                remaining = remaining[os.write(descriptor, remaining[:4096]) :]
                self._last_progress_time = time.monotonic()
            except BlockingIOError:
                select.select([], [descriptor], [])
            except OSError as error:
                if descriptor == STDOUT and error.errno not in (errno.EPIPE, errno.EIO, errno.ECONNRESET):
                    self.stdout_error = error
                return
