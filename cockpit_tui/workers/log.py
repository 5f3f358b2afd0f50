"""The log of a dispatch: plain text for `grep`, in which the first character of a line gives its type."""

import time
from collections import deque
from pathlib import Path

from cockpit_tui.process.output import SecretMasker
from cockpit_tui.records.text import format_single_line, strip_control_characters

TEXT_PREFIX, TOOL_PREFIX, FILE_PREFIX, NOTICE_PREFIX = " ", "▸", "✎", "•"
MAX_LOG_BYTES = 128 << 20
MAX_LINE_LENGTH = 4000
LOOP_REPEAT_COUNT = 8
MAX_LOOP_PERIOD = 3


class DispatchLog:
    """The writer of a dispatch log, which also tracks activity and tool call loops for the watchdog."""

    def __init__(self, path: Path, mask_secrets: SecretMasker) -> None:
        self._file = path.open("ab", buffering=0)
        self._mask_secrets = mask_secrets
        self._remaining_bytes = MAX_LOG_BYTES
        self._recent_tool_calls: deque[str] = deque(maxlen=LOOP_REPEAT_COUNT * MAX_LOOP_PERIOD)
        self._recent_lines: deque[str] = deque(maxlen=2 * MAX_LOOP_PERIOD)
        self.last_activity_time = time.monotonic()
        """The monotonic time of the last activity, not counting repeats of a recent line."""

    def write_text(self, text: str) -> None:
        """Write `text`, which is complete lines of the agent's output."""
        self._write_lines(TEXT_PREFIX, text)

    def write_tool_call(self, name: str, subject: str, arguments: object = None) -> None:
        """Write a tool call. `arguments` is not logged: it distinguishes calls with the same `subject`."""
        self._recent_tool_calls.append(f"{name} {subject} {hash(repr(arguments))}")
        self._write_lines(TOOL_PREFIX, format_single_line(self._mask_secrets(f"{name} {subject}"), 300))

    def write_file_change(self, path: str) -> None:
        self._write_lines(FILE_PREFIX, format_single_line(path, 300))

    def write_notice(self, text: str) -> None:
        """Write a message from Cockpit, such as the usage, a fault or the outcome."""
        self._write_lines(NOTICE_PREFIX, text)

    def record_activity(self) -> None:
        """Record that the agent is active, although it has no output to log yet."""
        self.last_activity_time = time.monotonic()

    @property
    def is_looping(self) -> bool:
        """Whether the latest tool calls are one short cycle, repeated `LOOP_REPEAT_COUNT` times."""
        calls = list(self._recent_tool_calls)
        return bool(calls) and any(
            calls[-period * LOOP_REPEAT_COUNT :] == calls[-period:] * LOOP_REPEAT_COUNT
            for period in range(1, MAX_LOOP_PERIOD + 1)
        )

    def close(self) -> None:
        self._file.close()

    def _write_lines(self, prefix: str, text: str) -> None:
        last_line = text.rstrip()[-MAX_LINE_LENGTH:].rpartition("\n")[2]
        if last_line not in self._recent_lines:
            self._recent_lines.append(last_line)
            self.record_activity()
        if self._remaining_bytes <= 0 and prefix != NOTICE_PREFIX:
            return
        lines = self._mask_secrets(strip_control_characters(text)).splitlines()
        truncated_lines = (line if len(line) <= MAX_LINE_LENGTH else f"{line[:MAX_LINE_LENGTH]}…" for line in lines)
        data = "".join(f"{prefix} {line}\n" for line in truncated_lines).encode()
        self._remaining_bytes -= self._file.write(data)
        if self._remaining_bytes <= 0 and prefix != NOTICE_PREFIX:
            self.write_notice(f"The log has reached {MAX_LOG_BYTES >> 20} MB. Further output is omitted.")
