"""The base widget that draws its own lines and repaints only those that changed, and helpers for widgets."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import groupby
from typing import Any, cast

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from cockpit_tui.screens.widgets.segments import SegmentLine, fit_to_width

STYLE_CACHE_SIZE = 1000


def create_binding(keys: str, action: str, label: str, help_text: str, *, show: bool = True) -> Binding:
    """Create a binding with `label` for the footer and `help_text` for the help dialog, the palette and the docs."""
    return Binding(keys, action, label, tooltip=help_text, show=show)


def run_in_background(widget: Widget, coroutine_function: Callable[[], Awaitable[None]]) -> None:
    """Run `coroutine_function` in a Textual worker, and cancel the previous worker of `widget`."""
    widget.run_worker(cast(Any, coroutine_function), exclusive=True)


class _AcyclicStrip(Strip):
    """A strip without a reference cycle.

    `Strip.divide` caches the strip as its own only part. The garbage collector then has to free every line, and its
    pauses delay key presses.
    """

    __slots__ = ()

    def divide(self, cuts: Iterable[int]) -> Sequence[Strip]:
        cuts = list(cuts)
        return [self] if cuts == [self.cell_length] else super().divide(cuts)


class Canvas(Widget):
    """A widget whose subclasses implement `draw_lines`, and call `request_redraw` when their state changes."""

    ALLOW_SELECT = False

    def __init__(self, *, id: str | None = None, classes: str = "") -> None:
        super().__init__(id=id, classes=classes)
        self._drawn_lines: list[SegmentLine] = []
        self._drawn_size: Size | None = None
        self._is_redraw_pending = False
        self._strip_cache: dict[int, tuple[SegmentLine, Strip]] = {}
        self._resolved_styles: dict[Style | None, Style | None] = {}

    def draw_lines(self, width: int, height: int) -> list[SegmentLine]:
        """Return the lines to display in `width` by `height` cells."""
        raise NotImplementedError

    def request_redraw(self) -> None:
        """Schedule a redraw. All requests made while one message is handled result in a single redraw."""
        if self._drawn_size is not None and not self._is_redraw_pending:
            self._is_redraw_pending = True
            self.call_next(self._repaint_changed_lines)

    def _repaint_changed_lines(self) -> None:
        self._is_redraw_pending = False
        size = self.size if all(node.display for node in self.ancestors_with_self) else None
        if not size or size != self._drawn_size:
            self._drawn_size = None
            self.refresh()
            return
        previous_lines = self._drawn_lines
        self._drawn_lines = self.draw_lines(*size)
        changed_rows = [y for y in range(size.height) if previous_lines[y : y + 1] != self._drawn_lines[y : y + 1]]
        regions = []
        # Consecutive rows have the same difference between row number and index, and share one region.
        for _, group in groupby(enumerate(changed_rows), lambda pair: pair[1] - pair[0]):
            rows = [y for _, y in group]
            regions.append(Region(0, rows[0], size.width, len(rows)))
        if regions:
            self.refresh(*regions)

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._resolved_styles = {}
        self._strip_cache = {}

    def render_lines(self, crop: Region) -> list[Strip]:
        """Return cached strips for `crop`.

        Textual's implementation restyles every segment of every frame, which dominated the key-to-paint time.
        """
        size = self.size
        if size != self._drawn_size:
            self._drawn_size = size
            self._drawn_lines = self.draw_lines(*size) if size else []
        strips = []
        for y in crop.line_range:
            line = self._drawn_lines[y] if 0 <= y < len(self._drawn_lines) else []
            cached_line, strip = self._strip_cache.get(y, (None, None))
            if strip is None or cached_line != line or strip.cell_length != size.width:
                segments = [
                    Segment(text, self._resolved_styles.get(style) or self._resolve_style(style))
                    for text, style, _ in fit_to_width(line, size.width)
                ]
                strip = _AcyclicStrip(segments, size.width)
                self._strip_cache[y] = line, strip
            strips.append(strip.crop(crop.x, crop.right))
        return strips

    def _resolve_style(self, style: Style | None) -> Style | None:
        """Convert the ANSI colors of `style` to the theme's colors, and cache the result."""
        segments = [Segment(" ", self.rich_style + style)]
        for line_filter in self.get_line_filters():
            segments = line_filter.apply(segments, self.background_colors[1])
        if len(self._resolved_styles) > STYLE_CACHE_SIZE:
            self._resolved_styles.clear()
        self._resolved_styles[style] = segments[0].style
        return segments[0].style

    async def on_click(self, event: events.Click) -> None:
        if action := event.style.meta.get("click"):
            event.stop()
            await self.run_action(action)
            self.screen.refresh_bindings()
