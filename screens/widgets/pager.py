"""A pager like `less`: it scrolls, searches and follows text of any length, and renders only the visible blocks."""

import re
from collections.abc import Sequence
from itertools import islice

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.timer import Timer

from cockpit_tui.screens.widgets.blocks import TextBlock, create_text_blocks, render_block, render_text
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.pager_sources import Document, LogFile
from cockpit_tui.screens.widgets.pane import Pane
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, SegmentLine, get_plain_text, measure_width

POLL_SECONDS = 0.125
MATCH_STYLE = Style.parse("reverse yellow")
type ScrollPosition = tuple[int, int]
"""The offset of a block in the source, and the index of a row in that block."""


class Pager(Pane):
    SCOPE_NAME = "A text or a log"
    BINDINGS = [
        create_binding("slash", "start_search", "Search", "Search the text"),
        create_binding("n", "repeat_search(False)", "Next", "Go to the next match"),
        create_binding("N", "repeat_search(True)", "Previous", "Go to the previous match"),
        create_binding("f,space", "toggle_follow", "Follow", "Follow a log, or pause it"),
    ]

    def __init__(self, title: str = "", empty_message: str = "", *, id: str | None = None, classes: str = "") -> None:
        super().__init__(title, empty_message, id=id, classes=classes)
        self.source = Document()
        self.content_key: object = None
        self.is_following = False
        self._top_position: ScrollPosition = (0, 0)
        self._match_offset: int | None = None
        self._search_start_offset = 0
        self._poll_timer: Timer | None = None

    def set_content(self, content: Document | Sequence[TextBlock], content_key: object = None) -> None:
        """Display `content`. The scroll position is preserved if `content_key` equals the previous one."""
        self.source = content if isinstance(content, Document) else Document(content)
        if content_key != self.content_key or self._top_position[0] >= self.source.end_offset > 0:
            self.content_key = content_key
            self._top_position = (0, 0)
            self._match_offset = None
            self.is_following = isinstance(content, LogFile)
        self._update_poll_timer()
        self.request_redraw()

    def on_mount(self) -> None:
        self._update_poll_timer()

    def _update_poll_timer(self) -> None:
        if self.source.is_live and not self._poll_timer and self.is_attached:
            self._poll_timer = self.set_interval(POLL_SECONDS, self._poll_source)
        elif self._poll_timer and not self.source.is_live:
            self._poll_timer.stop()
            self._poll_timer = None

    def _poll_source(self) -> None:
        if self.screen.is_active and self.source.poll_for_growth() and self.size:
            self.request_redraw()

    def measure_height(self, width: int) -> int:
        blocks = islice(self.source.blocks or create_text_blocks(self.empty_message), self.app.size.height)
        return sum(len(render_block(block, width)) for block in blocks)

    def draw_body(self, width: int, height: int) -> list[SegmentLine]:
        source = self.source
        if not source.end_offset:
            self.visible_range = (0, 1)
            self.caption = ""
            return render_text(self.empty_message, width, MUTED_STYLE)
        if self.is_following:
            self._top_position = self._get_last_page_position()
        top_offset, start_row = self._top_position
        end_row = start_row + height
        offset = top_offset
        lines: list[SegmentLine] = []
        while len(lines) < end_row and offset < source.end_offset:
            block, offset = source.read_block(offset)
            lines += render_block(block, width)
        if len(lines) < end_row and self._top_position > (last_page_position := self._get_last_page_position()):
            self._top_position = last_page_position
            return self.draw_body(width, height)
        # A partly visible block counts as half, so that the scrollbar also appears for a single long block.
        self.visible_range = (
            (top_offset + (0.5 if start_row else 0)) / source.end_offset,
            (offset - (0.5 if len(lines) > end_row else 0)) / source.end_offset,
        )
        self.caption = self._format_caption()
        visible_lines = lines[start_row:end_row]
        return [self._highlight_matches(line) for line in visible_lines] if self.search_text else visible_lines

    def _format_caption(self) -> str:
        if self.search_text and self._match_offset is None:
            return "no match"
        if self.source.is_live:
            return "following" if self.is_following else "paused: f follows"
        return "" if self.visible_range == (0, 1) else f"{self.visible_range[1]:.0%}"

    def _highlight_matches(self, line: SegmentLine) -> SegmentLine:
        text = get_plain_text(line)
        matches = re.finditer(re.escape(self.search_text), text, re.IGNORECASE)
        cuts = [cell_len(text[:index]) for match in matches for index in match.span()]
        # The spans alternate between unmatched and matched text.
        spans = Segment.divide(line, [*cuts, measure_width(line)]) if cuts else [line]
        return [
            segment
            for index, span in enumerate(spans)
            for segment in Segment.apply_style(span, None, MATCH_STYLE if index % 2 else None)
        ]

    def _measure_block(self, offset: int) -> tuple[int, int]:
        """Return the row count of the block at `offset`, and the offset of the next block."""
        block, next_offset = self.source.read_block(offset)
        return len(render_block(block, self.inner_size.width)), next_offset

    def _advance_position(self, position: ScrollPosition, row_count: int) -> ScrollPosition:
        """Return the position `row_count` rows after `position`, clamped to the source. `row_count` may be negative."""
        offset, row = position
        row += row_count
        while row < 0 < offset:
            offset = self.source.get_previous_offset(offset)
            row += self._measure_block(offset)[0]
        while offset < self.source.end_offset:
            block_height, next_offset = self._measure_block(offset)
            if row < block_height:
                break
            offset = next_offset
            row -= block_height
        return offset, max(row, 0)

    def _get_last_page_position(self) -> ScrollPosition:
        return self._advance_position((self.source.end_offset, 0), -self.inner_size.height)

    def _set_top_position(self, position: ScrollPosition) -> None:
        last_page_position = self._get_last_page_position()
        self._top_position = min(position, last_page_position)
        self.is_following = self.source.is_live and position >= last_page_position and not self.search_text
        self.request_redraw()

    def action_move(self, row_count: int) -> None:
        self._set_top_position(self._advance_position(self._top_position, row_count))

    def action_jump_to_edge(self, end: bool) -> None:
        self._set_top_position((self.source.end_offset if end else 0, 0))

    def action_toggle_follow(self) -> None:
        self.is_following = not self.is_following
        self.request_redraw()

    def action_start_search(self) -> None:
        self._search_start_offset = self.source.end_offset if self.is_following else self._top_position[0]
        super().action_start_search()

    def apply_search(self) -> None:
        backward = self._search_start_offset == self.source.end_offset or self.is_following
        self._scroll_to_match(self._search_start_offset, backward)

    def action_repeat_search(self, backward: bool) -> None:
        offset = self._top_position[0] if self._match_offset is None else self._match_offset
        if not backward and self.source.end_offset:
            _, offset = self.source.read_block(offset)
        self._scroll_to_match(offset, backward)

    def _scroll_to_match(self, offset: int, backward: bool) -> None:
        """Scroll to the nearest match from `offset`, wrapping around at the end of the source."""
        source = self.source
        search_text = self.search_text.lower()
        self._match_offset = None
        if search_text:
            self._match_offset = source.find_text(search_text, min(offset, source.end_offset), backward)
            if self._match_offset is None:
                self._match_offset = source.find_text(search_text, source.end_offset if backward else 0, backward)
        if self._match_offset is None:
            self.request_redraw()
            return
        block, _ = source.read_block(self._match_offset)
        lines = render_block(block, self.inner_size.width)
        row = next((y for y, line in enumerate(lines) if search_text in get_plain_text(line).lower()), 0)
        self._set_top_position(self._advance_position((self._match_offset, row), -self.inner_size.height // 3))

    def get_clipboard_text(self) -> str:
        return self.source.get_clipboard_text()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        enabled_by_action = {
            "repeat_search": bool(self.search_text),
            "toggle_follow": self.source.is_live,
            "start_search": self.has_frame or self.visible_range != (0, 1),
        }
        return enabled_by_action.get(action, super().check_action(action, parameters))
