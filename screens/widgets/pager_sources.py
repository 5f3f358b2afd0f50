"""The sources of a pager: a document in memory, and a log file that is read on demand."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cockpit_tui.screens.widgets.blocks import BLANK_BLOCK, TextBlock
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, create_segment, get_plain_text
from cockpit_tui.workers.log import FILE_PREFIX, MAX_LINE_LENGTH, NOTICE_PREFIX, TOOL_PREFIX

MAX_LINE_BYTES = 4 * MAX_LINE_LENGTH + 16
SEARCH_CHUNK_BYTES = MAX_COPY_BYTES = 1 << 20


class Document:
    """A sequence of blocks, in which an offset is the index of a block."""

    is_live = False

    def __init__(self, blocks: Sequence[TextBlock] = ()) -> None:
        self.blocks = blocks[1:] if blocks and blocks[0] == BLANK_BLOCK else blocks
        self.end_offset = len(self.blocks)

    def poll_for_growth(self) -> bool:
        """Update `end_offset`, and return whether it changed."""
        return False

    def read_block(self, offset: int) -> tuple[TextBlock, int]:
        """Return the block at `offset`, and the offset of the next block."""
        return self.blocks[offset], offset + 1

    def get_previous_offset(self, offset: int) -> int:
        return offset - 1

    def find_text(self, search_text: str, offset: int, backward: bool) -> int | None:
        """Return the offset of the first block from `offset` that contains the lowercase `search_text`, or None.

        With `backward`, return that of the last such block before `offset`.
        """
        indexes = range(offset - 1, -1, -1) if backward else range(offset, self.end_offset)
        return next((index for index in indexes if search_text in self.blocks[index].text.lower()), None)

    def get_clipboard_text(self) -> str:
        return "\n".join(get_plain_text(block.prefix) + block.text.rstrip("\n") for block in self.blocks)


class LogFile(Document):
    """A dispatch's log, in which an offset is the byte offset of a line. Only a small buffer is held in memory."""

    def __init__(self, path: Path, color: str, *, is_live: bool) -> None:
        super().__init__()
        self.path = path
        self.color = color
        self.is_live = is_live
        self._buffer = b""
        self._buffer_offset = 0
        self.poll_for_growth()

    def poll_for_growth(self) -> bool:
        previous_end_offset = self.end_offset
        with suppress(OSError):
            self.end_offset = self.path.stat().st_size
        return self.end_offset != previous_end_offset

    def read_block(self, offset: int) -> tuple[TextBlock, int]:
        self._fill_buffer(offset, min(offset + MAX_LINE_BYTES, self.end_offset))
        start = offset - self._buffer_offset
        max_end = min(start + MAX_LINE_BYTES, len(self._buffer))
        newline_index = self._buffer.find(b"\n", start, max_end)
        end = newline_index + 1 if newline_index >= 0 else max_end
        line = self._buffer[start:end].decode(errors="replace").rstrip("\n").expandtabs(4)
        next_offset = self._buffer_offset + end if end > start else self.end_offset
        return self._create_block(line[:1], line[2:]), next_offset

    def get_previous_offset(self, offset: int) -> int:
        min_offset = max(0, offset - MAX_LINE_BYTES)
        self._fill_buffer(min_offset, offset)
        newline_index = self._buffer.rfind(b"\n", min_offset - self._buffer_offset, offset - self._buffer_offset - 1)
        return self._buffer_offset + newline_index + 1

    def find_text(self, search_text: str, offset: int, backward: bool) -> int | None:
        while (offset > 0) if backward else (offset < self.end_offset):
            if backward:
                start, end = self.get_previous_offset(max(1, offset - SEARCH_CHUNK_BYTES)), offset
            else:
                start, end = offset, min(self.end_offset, offset + SEARCH_CHUNK_BYTES)
            chunk = self._read_bytes(start, end)
            chunk = chunk[: chunk.rfind(b"\n") + 1] or chunk  # only whole lines, so that no match is split
            text = chunk.decode(errors="replace").lower()
            match_index = text.rfind(search_text) if backward else text.find(search_text)
            if match_index >= 0:
                # Decoding and lowercasing change lengths, so the byte offset is derived from the line number.
                preceding_lines = chunk.split(b"\n")[: text.count("\n", 0, match_index)]
                return start + sum(len(line) + 1 for line in preceding_lines)
            if backward:
                offset = start
            elif chunk:
                offset = start + len(chunk)
            else:  # the file was truncated or removed
                break
        return None

    def get_clipboard_text(self) -> str:
        """Return the last `MAX_COPY_BYTES` of the log."""
        return self._read_bytes(max(0, self.end_offset - MAX_COPY_BYTES), self.end_offset).decode(errors="replace")

    def _create_block(self, prefix: str, text: str) -> TextBlock:
        if prefix in (TOOL_PREFIX, FILE_PREFIX):
            return TextBlock(text, self.color, (create_segment(f"{prefix} ", self.color),), "line")
        if prefix == NOTICE_PREFIX:
            return TextBlock(text, MUTED_STYLE, (create_segment(f"{prefix} ", MUTED_STYLE),))
        return TextBlock(text)

    def _fill_buffer(self, start: int, end: int) -> None:
        """Ensure that the buffer contains the bytes from `start` to `end`."""
        if not self._buffer_offset <= start <= end <= self._buffer_offset + len(self._buffer):
            self._buffer_offset = max(0, start - MAX_LINE_BYTES)
            self._buffer = self._read_bytes(self._buffer_offset, min(self.end_offset, end + MAX_LINE_BYTES))

    def _read_bytes(self, start: int, end: int) -> bytes:
        with suppress(OSError), self.path.open("rb") as file:
            file.seek(start)
            return file.read(end - start)
        return b""
