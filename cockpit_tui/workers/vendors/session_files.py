"""Incremental reading of the JSON Lines files in which an agent records its session, and with it its usage."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from cockpit_tui.workers.vendors.login import read_regular_file

MAX_READ_BYTES = 8 << 20


class SessionFileReader:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._offsets: dict[Path, int] = {}

    def iter_all_records(self, pattern: str) -> Iterator[Any]:
        """Yield the records of `iter_new_records` until the end of the files, whatever their size."""
        previous_offsets = None
        while previous_offsets != self._offsets:
            previous_offsets = dict(self._offsets)
            yield from self.iter_new_records(pattern)

    def iter_new_records(self, pattern: str) -> Iterator[Any]:
        """Yield each complete JSON line that was added, since the last call, to a file that matches `pattern`."""
        for path in sorted(self._directory.glob(pattern)):
            offset = self._offsets.get(path, 0)
            try:
                data = read_regular_file(path, offset, MAX_READ_BYTES)
            except OSError:
                continue
            complete_lines = data[: data.rfind(b"\n") + 1]
            if not complete_lines and len(data) == MAX_READ_BYTES:
                complete_lines = data  # skips a line that exceeds the read limit
            self._offsets[path] = offset + len(complete_lines)
            for line in complete_lines.splitlines():
                with suppress(ValueError, RecursionError):
                    yield json.loads(line)
