"""The row of tab labels. Textual's `Tabs` takes several times as long to mount and to switch."""

from cockpit_tui.screens.widgets.canvas import Canvas
from cockpit_tui.screens.widgets.segments import (
    ACCENT_STYLE,
    HIGHLIGHT_STYLE,
    MUTED_STYLE,
    SegmentLine,
    create_segment,
    fit_to_width,
)

MIN_WIDTH_FOR_GAPS = 100


class TabBar(Canvas):
    def __init__(self, tab_names: list[str], active_index: int) -> None:
        super().__init__()
        self.tab_names = tab_names
        self.active_index = active_index
        self._pending_counts: dict[int, int] = {}

    def set_pending_counts(self, pending_counts: dict[int, int]) -> None:
        """Set the number of pending user actions by tab index. A tab that has any is marked with `!`."""
        self._pending_counts = pending_counts
        self.request_redraw()

    def draw_lines(self, width: int, height: int) -> list[SegmentLine]:
        line = []
        for index, name in enumerate(self.tab_names):
            if index == self.active_index:
                base_style = f"bold {'reverse' if self.app.no_color else HIGHLIGHT_STYLE}"
                number_style = name_style = f"{base_style} {ACCENT_STYLE}"
            else:
                base_style, number_style, name_style = "", MUTED_STYLE, ""
            click_action = f"screen.open_tab({index})"
            marker = "! " if self._pending_counts.get(index) else " "
            line += [
                create_segment(f" {index + 1}", number_style, click_action),
                create_segment(f" {name}", name_style, click_action),
                create_segment(marker, f"{base_style} bold yellow", click_action),
            ]
            if width >= MIN_WIDTH_FOR_GAPS:
                line.append(create_segment(" "))
        return [fit_to_width(line, width)]
