"""A bar chart."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from cockpit_tui.screens.widgets.blocks import TextBlock, render_block
from cockpit_tui.screens.widgets.pane import Pane
from cockpit_tui.screens.widgets.segments import (
    BORDER_STYLE,
    MUTED_STYLE,
    SegmentLine,
    align_left_and_right,
    create_segment,
)

BAR_GLYPHS = " ▁▂▃▄▅▆▇█"
LEVELS_PER_ROW = len(BAR_GLYPHS) - 1
AXIS_WIDTH = 9


class ChartSeries(NamedTuple):
    values: Sequence[float]
    max_label: str
    start_label: str
    end_label: str


class BarChart(Pane):
    def __init__(self, title: str, empty_message: str, get_series: Callable[[int], ChartSeries], color: str) -> None:
        """Create a chart. `get_series` receives the plot's width in cells, and returns at most that many values."""
        super().__init__(title, empty_message, classes="turns")
        self._get_series = get_series
        self._bar_color = color

    def draw_body(self, width: int, height: int) -> list[SegmentLine]:
        plot_width = max(1, width - AXIS_WIDTH)
        plot_height = height - 1
        series = self._get_series(plot_width)
        max_value = max(series.values)
        if not max_value or plot_height < 1:
            return render_block(TextBlock(self.empty_message, MUTED_STYLE), width)
        bar_width = plot_width // len(series.values)
        # A positive value gets at least one level, so that it differs from zero.
        levels = [
            max(1 if value > 0 else 0, round(LEVELS_PER_ROW * plot_height * value / max_value))
            for value in series.values
        ]
        axis_labels = {0: "0", plot_height - 1: series.max_label}
        lines = []
        for y in reversed(range(plot_height)):
            glyphs = (BAR_GLYPHS[max(0, min(LEVELS_PER_ROW, level - LEVELS_PER_ROW * y))] for level in levels)
            bars = "".join(glyph * (bar_width - 1) + " " if bar_width > 1 else glyph for glyph in glyphs)
            label = create_segment(f"{axis_labels.get(y, ''):>{AXIS_WIDTH - 2}} ", MUTED_STYLE)
            lines.append([label, create_segment("│", BORDER_STYLE), create_segment(bars, self._bar_color)])
        x_axis = align_left_and_right(
            [create_segment(series.start_label, MUTED_STYLE)],
            [create_segment(series.end_label, MUTED_STYLE)],
            bar_width * len(levels),
        )
        return [*lines, [create_segment(" " * AXIS_WIDTH), *x_axis]]
