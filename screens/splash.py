"""The first frame, shown while the engine loads."""

from pathlib import Path

from textual.app import ComposeResult
from textual.screen import Screen

from cockpit_tui.records.text import format_single_line
from cockpit_tui.screens.widgets.canvas import Canvas
from cockpit_tui.screens.widgets.segments import ACCENT_STYLE, MUTED_STYLE, SegmentLine, create_segment, fit_to_width


def build_title_line(text: str) -> SegmentLine:
    return [
        create_segment(" Cockpit ", f"bold reverse {ACCENT_STYLE}"),
        create_segment(f" {format_single_line(text, 400)}", "bold"),
    ]


class Banner(Canvas):
    """A widget that displays fixed lines."""

    def __init__(self, *lines: SegmentLine) -> None:
        super().__init__()
        self.segment_lines = lines
        self.styles.height = len(lines)

    def draw_lines(self, width: int, height: int) -> list[SegmentLine]:
        return [fit_to_width(line, width) for line in self.segment_lines]


class SplashScreen(Screen[None]):
    def __init__(self, working_directory: Path, goal: str) -> None:
        super().__init__()
        self._banner_title = goal or working_directory.name

    def compose(self) -> ComposeResult:
        yield Banner(build_title_line(self._banner_title), [create_segment(" Opening the workspace…", MUTED_STYLE)])
