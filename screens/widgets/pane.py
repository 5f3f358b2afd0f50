"""A focusable, scrollable canvas with a frame and a search field that `/` opens.

The pane draws its own frame. A CSS border needs Textual's per-segment restyling, which `Canvas` bypasses, and
doubles the time of a cursor move.
"""

from collections.abc import Sequence
from typing import NamedTuple

from textual import events
from textual.geometry import Offset, Size

from cockpit_tui.records.text import format_single_line
from cockpit_tui.screens.widgets.canvas import Canvas, create_binding
from cockpit_tui.screens.widgets.segments import (
    ACCENT_STYLE,
    BORDER_STYLE,
    MUTED_STYLE,
    FixedWidthLine,
    SegmentLine,
    create_segment,
    fit_to_width,
    get_plain_text,
    measure_width,
)
from cockpit_tui.screens.widgets.selection import MouseSelection

_FRAME_WIDTH = 4
"""A border and one cell of padding on each side."""
_FRAME_HEIGHT = 2
_MAX_SCROLL_ROWS = 1 << 30
_MOUSE_WHEEL_ROWS = 3


class _FrameGlyphs(NamedTuple):
    top_corners: str
    bottom_corners: str
    vertical: str
    horizontal: str
    scrollbar_thumb: str


_ROUND_FRAME = _FrameGlyphs("╭╮", "╰╯", "│", "─", "┃")
_HEAVY_FRAME = _FrameGlyphs("┏┓", "┗┛", "┃", "━", "█")
"""The frame of the focused pane when color is off."""


class Pane(Canvas, can_focus=True):
    """The base class of lists, pagers and charts. It has a frame if it has a title."""

    SCOPE_NAME = "Any list or text"
    KEY_BAR_ORDER = 2
    BINDINGS = [
        create_binding("j,down", "move(1)", "Down", "Move down", show=False),
        create_binding("k,up", "move(-1)", "Up", "Move up", show=False),
        create_binding("ctrl+d,pagedown", "page(1)", "Page down", "Move down a page", show=False),
        create_binding("ctrl+u,pageup", "page(-1)", "Page up", "Move up a page", show=False),
        create_binding("g,home", "jump_to_edge(False)", "Top", "Go to the top", show=False),
        create_binding("G,end", "jump_to_edge(True)", "End", "Go to the end", show=False),
        create_binding("escape", "clear_search", "Clear", "Clear the filter or the search"),
        create_binding("y", "copy_text", "Copy", "Copy the row or the text to the clipboard", show=False),
    ]

    def __init__(self, title: str = "", empty_message: str = "", *, id: str | None = None, classes: str = "") -> None:
        super().__init__(id=id, classes=classes)
        self.title_line: SegmentLine = [create_segment(title)] if title else []
        self.has_frame = bool(title)
        self.empty_message = empty_message
        """The text that is displayed while there is no content."""
        self.search_text = ""
        self.is_editing_search = False
        self.inner_size = Size(80, 20)
        """The size inside the frame."""
        self.visible_range: tuple[float, float] = (0, 1)
        """The start and the end of the visible content, as fractions of its length."""
        self.caption = ""
        """The text at the right of the bottom border."""
        self.footer_label: SegmentLine = []
        """The text at the left of the bottom border, while there is no search."""
        self.reserved_row_count = 0
        """The number of screen rows that stay available to other widgets, however long the content is."""
        self._measured_size: Size | None = None
        self._drag_start: Offset | None = None
        self._selection: MouseSelection | None = None

    def draw_body(self, width: int, height: int) -> list[SegmentLine]:
        """Return the lines inside the frame, and update `visible_range` and `caption`."""
        raise NotImplementedError

    def measure_height(self, width: int) -> int:
        """Return the content's row count at `width`. Only a pane with `height: auto` needs this."""
        raise NotImplementedError

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        inner_width = width - (_FRAME_WIDTH if self.has_frame else 1)
        self._measured_size = Size(inner_width, self.measure_height(inner_width))
        height = self._measured_size.height + (_FRAME_HEIGHT if self.has_frame else 0)
        return min(height, max(3, viewport.height - self.reserved_row_count))

    def request_redraw(self) -> None:
        size = self._measured_size
        if size is not None and self.measure_height(size.width) != size.height:
            self._measured_size = None
            self.refresh(layout=True)
        super().request_redraw()

    def set_view_switcher(self, view_names: Sequence[str], active_name: str, action: str) -> None:
        """Set the title to the `view_names` that `[` and `]` cycle through. A click on one runs `action(index)`."""
        self.title_line = []
        for index, name in enumerate(view_names):
            if index:
                self.title_line.append(create_segment(" · ", BORDER_STYLE))
            style = "bold underline" if name == active_name else f"not bold {MUTED_STYLE}"
            self.title_line.append(create_segment(name, style, f"{action}({index})"))

    def draw_lines(self, width: int, height: int) -> list[SegmentLine]:
        return self._draw_with_frame(width, height) if self.has_frame else self._draw_without_frame(width, height)

    def _draw_body_or_selection(self) -> list[SegmentLine]:
        return self._selection.draw_lines() if self._selection else self.draw_body(*self.inner_size)

    def _draw_without_frame(self, width: int, height: int) -> list[SegmentLine]:
        self.inner_size = Size(max(1, width - 1), height)
        lines = self._draw_body_or_selection()
        if self.search_text or self.is_editing_search:
            lines = [*lines[:-1], [create_segment(f"/{self.search_text}", "yellow")]]
        thumb_rows = self._get_thumb_rows()
        if not thumb_rows:
            return lines
        thumb, track = create_segment("▐", ACCENT_STYLE), create_segment("▕", BORDER_STYLE)
        return [
            [*fit_to_width(line, width - 1), thumb if y in thumb_rows else track]
            for y, line in enumerate(lines[:height])
        ]

    def _draw_with_frame(self, width: int, height: int) -> list[SegmentLine]:
        if width < 8 or height < 3:
            return []
        self.inner_size = inner_width, inner_height = Size(width - _FRAME_WIDTH, height - _FRAME_HEIGHT)
        body_lines = self._draw_body_or_selection()
        glyphs = _HEAVY_FRAME if self.has_focus and self.app.no_color else _ROUND_FRAME
        color = ACCENT_STYLE if self.has_focus else BORDER_STYLE

        def draw_border(corners: str, left_label: SegmentLine, right_label: SegmentLine) -> SegmentLine:
            left_label, right_label = _pad_label(left_label), _pad_label(right_label)
            left_label = fit_to_width(left_label, min(measure_width(left_label), inner_width))
            gap_width = inner_width - measure_width(left_label)
            if measure_width(right_label) > gap_width:
                right_label = []
            return [
                create_segment(corners[0] + glyphs.horizontal, color),
                *left_label,
                create_segment(glyphs.horizontal * (gap_width - measure_width(right_label)), color),
                *right_label,
                create_segment(glyphs.horizontal + corners[1], color),
            ]

        title_style = create_segment("", f"bold {ACCENT_STYLE}" if self.has_focus else "bold").style
        assert title_style
        title = [segment._replace(style=title_style + segment.style) for segment in self.title_line]
        lines = [draw_border(glyphs.top_corners, title, [])]

        left_border = create_segment(f"{glyphs.vertical} ", color)
        right_border = create_segment(f" {glyphs.vertical}", color)
        thumb = create_segment(f" {glyphs.scrollbar_thumb}", ACCENT_STYLE if self.has_focus else MUTED_STYLE)
        thumb_rows = self._get_thumb_rows()
        for y in range(inner_height):
            content = fit_to_width(body_lines[y] if y < len(body_lines) else [], inner_width)
            lines.append(FixedWidthLine((left_border, *content, thumb if y in thumb_rows else right_border), width))

        footer_label = self.footer_label
        if self.search_text or self.is_editing_search:
            cursor = "▏" if self.is_editing_search else ""
            footer_label = [create_segment(f"/{self.search_text}", "yellow"), create_segment(cursor)]
        lines.append(draw_border(glyphs.bottom_corners, footer_label, [create_segment(self.caption, MUTED_STYLE)]))
        return lines

    def _get_thumb_rows(self) -> range:
        """Return the rows of the scrollbar thumb, which are none if all content is visible."""
        if self.visible_range == (0, 1):
            return range(0)
        start, end = (round(fraction * self.inner_size.height) for fraction in self.visible_range)
        start = min(start, self.inner_size.height - 1)
        return range(start, max(end, start + 1))

    def consume_input(self, event: events.Key | events.Paste) -> bool:
        """Apply `event` to the search text if it is being edited, and return whether `event` was consumed."""
        if not self.is_editing_search:
            return False
        if isinstance(event, events.Paste):
            self.search_text += format_single_line(event.text)
        elif event.key in ("enter", "tab", "up", "down"):
            self.is_editing_search = False
        elif event.key == "escape":
            self.is_editing_search = False
            self.search_text = ""
        elif event.key == "backspace":
            self.search_text = self.search_text[:-1]
        elif event.key == "ctrl+u":
            self.search_text = ""
        elif event.is_printable and event.character:
            self.search_text += event.character
        self.apply_search()
        return True

    def apply_search(self) -> None:
        """Update the pane after `search_text` has changed."""
        self.request_redraw()

    def get_clipboard_text(self) -> str:
        return "\n".join(map(get_plain_text, self.draw_body(*self.inner_size)))

    def action_move(self, row_count: int) -> None:
        """Move down by `row_count` rows, or up if it is negative. The default is for a pane that does not scroll."""

    def action_jump_to_edge(self, end: bool) -> None:
        self.action_move(_MAX_SCROLL_ROWS if end else -_MAX_SCROLL_ROWS)

    def action_page(self, page_count: int) -> None:
        self.action_move(page_count * max(1, self.inner_size.height - 2))

    def action_start_search(self) -> None:
        self.is_editing_search = True
        self.search_text = ""
        self.apply_search()

    def action_clear_search(self) -> None:
        self.search_text = ""
        self.apply_search()

    def action_copy_text(self) -> None:
        self._copy_to_clipboard(self.get_clipboard_text())

    def _copy_to_clipboard(self, text: str) -> None:
        self.app.copy_to_clipboard(text)
        self.notify(f"Copied {len(text):,} characters.")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return {"clear_search": bool(self.search_text), "copy_text": self.has_frame}.get(action, True)

    def watch_has_focus(self, _has_focus: bool) -> None:
        """Redraw the frame. No CSS rule depends on the focus, so this skips Textual's restyling."""
        self.is_editing_search &= self.has_focus
        self.request_redraw()

    def _get_body_offset(self, event: events.MouseEvent) -> Offset:
        return event.screen_offset - self.region.offset - (Offset(2, 1) if self.has_frame else Offset())

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._drag_start = self._get_body_offset(event) if event.button == 1 else None

    def on_mouse_move(self, event: events.MouseMove) -> None:
        offset = self._get_body_offset(event)
        if event.button != 1:  # the button was released where no event reports it
            self.on_mouse_up()
        elif self._selection:
            self._selection.end = offset
            self.request_redraw()
        elif self._drag_start is not None and offset != self._drag_start:
            self._selection = MouseSelection(self.draw_body(*self.inner_size), self._drag_start, offset)
            self.capture_mouse()
            self.suppress_click()
            self.request_redraw()

    def on_mouse_up(self) -> None:
        """Copy the selected text, if there is any, and end the selection."""
        selection, self._selection, self._drag_start = self._selection, None, None
        if selection:
            self.release_mouse()
            self.request_redraw()
            if (text := selection.get_text()).strip():
                self._copy_to_clipboard(text)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(_MOUSE_WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-_MOUSE_WHEEL_ROWS)


def _pad_label(label: SegmentLine) -> SegmentLine:
    return [create_segment(" "), *label, create_segment(" ")] if measure_width(label) else []
