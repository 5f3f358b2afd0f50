"""Styled segments, line layout and number formats.

All text passes through `create_segment`, so none is ever interpreted as markup or as an escape sequence.
"""

import re
import time
from collections.abc import Iterable
from functools import lru_cache

from rich.cells import cell_len, set_cell_size
from rich.color import Color, ColorParseError
from rich.segment import Segment
from rich.style import Style

from cockpit_tui.records.text import strip_control_characters

type SegmentLine = list[Segment]

MUTED_STYLE = "bright_black"
BORDER_STYLE = "bright_white"
ACCENT_STYLE = "blue"
HIGHLIGHT_STYLE = "on black"
STATUS_INDICATORS = {
    **dict.fromkeys(("done", "applied", "approved", "closed"), ("✓", "green")),
    **dict.fromkeys(("failed", "rejected"), ("✗", "red")),
    **dict.fromkeys(("waiting", "proposed", "open"), ("!", "yellow")),
    **dict.fromkeys(("paused", "backoff", "interrupted", "unavailable"), ("‖", "yellow")),
    **dict.fromkeys(("cancelled", "superseded"), ("–", MUTED_STYLE)),
    **dict.fromkeys(("pending", "ready"), ("○", MUTED_STYLE)),
    "running": ("●", "blue"),
    "blocked": ("■", MUTED_STYLE),
    "needs you": ("!", "bold yellow"),
    "triaged": ("→", "cyan"),
}
"""The symbol and the color of each status."""
_PROGRESS_GLYPHS = "━╍×"
_LINE_BREAK_OR_TAB = re.compile(r"[\n\t\u2028\u2029]")


@lru_cache(maxsize=4096)
def create_segment(text: str, style: str = "", click_action: str = "") -> Segment:
    """Create a single-line segment of `text` without control characters. A click on it runs `click_action`."""
    if not text.isprintable():
        text = _LINE_BREAK_OR_TAB.sub(" ", strip_control_characters(text))
    return Segment(text, _parse_style(style, click_action))


@lru_cache(maxsize=1024)
def _parse_style(style: str, click_action: str) -> Style:
    return Style.parse(style or "none") + (Style(meta={"click": click_action}) if click_action else None)


def create_status_segment(status: str, show_label: bool = True) -> Segment:
    """Create a segment with the symbol and the name of `status`, so that color is never the only indicator."""
    symbol, color = STATUS_INDICATORS.get(status, (" ", ""))
    return create_segment(f"{symbol} {status}" if show_label else symbol, color)


@lru_cache(maxsize=256)
def parse_color(color: str) -> str:
    """Return a specialist's `color` as a style, or the empty style if it is invalid or would be invisible."""
    try:
        Color.parse(color)
    except ColorParseError:
        return ""
    return "" if color.lower().endswith(("black", "white")) else color


def measure_width(line: Iterable[Segment]) -> int:
    """Return the width of `line` in terminal cells."""
    return sum(cell_len(segment.text) for segment in line)


def get_plain_text(line: Iterable[Segment]) -> str:
    return "".join(segment.text for segment in line)


class FixedWidthLine(list[Segment]):
    """A line that stores its width, so that `fit_to_width` does not measure it again."""

    def __init__(self, segments: Iterable[Segment], width: int) -> None:
        super().__init__(segments)
        self.width = width


def fit_to_width(line: SegmentLine, width: int) -> SegmentLine:
    """Return `line` padded, or truncated with an ellipsis, to exactly `width` cells."""
    if isinstance(line, FixedWidthLine) and line.width == width:
        return line
    fitted_line = FixedWidthLine((), width)
    remaining_width = width
    for next_index, segment in enumerate(line, 1):
        segment_width = cell_len(segment.text)
        if segment_width > remaining_width or (
            segment_width == remaining_width and any(following.text for following in line[next_index:])
        ):
            if remaining_width > 0:
                fitted_line.append(Segment(set_cell_size(segment.text, remaining_width - 1) + "…", segment.style))
            return fitted_line
        if segment_width:
            fitted_line.append(segment)
        remaining_width -= segment_width
    if remaining_width > 0:
        fitted_line.append(Segment(" " * remaining_width, _parse_style("", "")))
    return fitted_line


def align_left_and_right(left: SegmentLine, right: SegmentLine, width: int) -> SegmentLine:
    """Join `left` and `right` in `width` cells. Truncate `left`, and omit `right` if it alone would fill the line."""
    right_width = measure_width(right)
    if right_width >= width:
        return fit_to_width(left, width)
    return [*fit_to_width(left, width - right_width), *right]


def draw_progress_bar(width: int, total: float, *sections: tuple[float, str]) -> SegmentLine:
    """Draw up to three `sections`, each an amount and a style. Each has its own glyph, to be legible without color."""
    line = []
    filled_width = 0
    cumulative_amount = 0.0
    for index, (amount, style) in enumerate(sections):
        cumulative_amount += amount
        section_end = min(width, int(width * cumulative_amount / total + 0.01) if total else 0)
        line.append(create_segment(_PROGRESS_GLYPHS[index] * (section_end - filled_width), style))
        filled_width = section_end
    return [*line, create_segment("─" * (width - filled_width), BORDER_STYLE)]


def format_duration(seconds: float) -> str:
    """Format `seconds` as in `16s`, `1m59s`, `3h05m` or, from 48 hours, `2d`."""
    whole_seconds = max(0, int(seconds))
    if whole_seconds < 60:
        return f"{whole_seconds}s"
    if whole_seconds < 3600:
        return f"{whole_seconds // 60}m{whole_seconds % 60:02}s"
    if whole_seconds < 172_800:
        return f"{whole_seconds // 3600}h{whole_seconds // 60 % 60:02}m"
    return f"{whole_seconds // 86_400}d"


def format_precise_duration(seconds: float) -> str:
    """Format `seconds` like `format_duration`, with one decimal below 10 s."""
    return f"{seconds:.1f}s" if seconds < 10 else format_duration(seconds)


def format_timestamp(timestamp: float) -> str:
    """Format `timestamp` as the local time of day, or as the date if it is over 24 hours old."""
    return time.strftime("%H:%M:%S" if time.time() - timestamp < 86_400 else "%b %d", time.localtime(timestamp))


def format_count(count: int, noun: str, plural_suffix: str = "s") -> str:
    """Format `count` and `noun` as in `1 task` or `1,200 tasks`."""
    return f"{count:,} {noun}{'' if count == 1 else plural_suffix}"
