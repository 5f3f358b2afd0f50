"""The pane of the Timeline tab that draws each seat's dispatches along a time axis."""

import math
import time
from datetime import datetime
from itertools import groupby

from rich.cells import set_cell_size

from cockpit_tui.queries.dispatch_timeline import DispatchSpan, DispatchTimeline, SeatId
from cockpit_tui.records.rows import Dispatch
from cockpit_tui.screens.run_view_model import RunViewModel
from cockpit_tui.screens.text_screen import LogScreen, format_seat_name
from cockpit_tui.screens.widgets.pane import Pane
from cockpit_tui.screens.widgets.segments import (
    BORDER_STYLE,
    MUTED_STYLE,
    STATUS_INDICATORS,
    SegmentLine,
    align_left_and_right,
    create_segment,
    fit_to_width,
    format_precise_duration,
    parse_color,
)

# Zooming in stops at the shorter of this duration and this fraction of the run.
MIN_WINDOW_SECONDS = 1
MIN_WINDOW_FRACTION = 1 / 16
_CELLS_PER_TICK = 28
_SECONDS_PER_DAY = 86_400
_STATUS_LEGEND = [
    create_segment("✗ failed  ", "red"),
    create_segment("‖ stopped  ", "yellow"),
    create_segment("· idle  A bar's label is its task", MUTED_STYLE),
]


class SeatTimeline(Pane):
    def __init__(self, view_model: RunViewModel, dispatch_timeline: DispatchTimeline) -> None:
        super().__init__(
            "Seats",
            "A row for each seat will appear here, with its dispatches over time.",
            id="lanes",
            classes="turns",
        )
        self._view_model = view_model
        self._dispatch_timeline = dispatch_timeline
        self._first_seat_index = 0
        self.window_seconds: float | None = None
        """The duration of the visible time range, or None for the whole run."""
        self._window_end_time: float | None = None
        """The end of the visible time range, or None to follow the end of the run."""

    def _list_seats(self) -> list[SeatId]:
        """List the seats. A worker that shares its seats has only those that it has used."""
        return [
            (worker.key, index)
            for worker in self._view_model.workers
            for index in range(worker.seats)
            if not worker.account or self._dispatch_timeline.spans_by_seat.get((worker.key, index))
        ]

    def _get_run_time_range(self) -> tuple[float, float]:
        """Return the time from the first dispatch to the end of the run, or to now. The range is never empty."""
        run = self._view_model.run
        start_times = (spans[0].start_time for spans in self._dispatch_timeline.spans_by_seat.values() if spans)
        start_time = min(start_times, default=run.created)
        return start_time, max(run.ended or time.time(), start_time + 0.001)

    def get_utilization(self, seat: SeatId) -> float:
        """Return the fraction of the whole run during which `seat` was busy."""
        start_time, end_time = self._get_run_time_range()
        return min(1, self._dispatch_timeline.get_busy_seconds(seat) / (end_time - start_time))

    def scale_window(self, factor: float) -> None:
        """Multiply the visible duration by `factor`. A factor of 0 shows the whole run."""
        start_time, end_time = self._get_run_time_range()
        run_seconds = end_time - start_time
        min_seconds = min(MIN_WINDOW_SECONDS, run_seconds * MIN_WINDOW_FRACTION)
        window_seconds = max(min_seconds, (self.window_seconds or run_seconds) * factor)
        if factor and window_seconds < run_seconds:
            self.window_seconds = window_seconds
        else:
            self.window_seconds = self._window_end_time = None
        self.pan_window(0)

    def pan_window(self, step_count: int) -> None:
        """Move the visible range by `step_count` quarters of its duration, and clamp it to the run."""
        start_time, end_time = self._get_run_time_range()
        if self.window_seconds:
            requested_end_time = (self._window_end_time or end_time) + step_count * self.window_seconds / 4
            window_end_time = max(start_time + self.window_seconds, requested_end_time)
            self._window_end_time = window_end_time if window_end_time < end_time else None
        self.request_redraw()

    def draw_body(self, width: int, height: int) -> list[SegmentLine]:
        if not (seats := self._list_seats()):
            return [[create_segment(self.empty_message, MUTED_STYLE)]]
        run_start_time, run_end_time = self._get_run_time_range()
        end_time = self._window_end_time or run_end_time
        start_time = end_time - self.window_seconds if self.window_seconds else run_start_time
        name_width = min(18, max(len(format_seat_name(*seat)) for seat in seats)) + 1
        cell_count = max(1, width - name_width - 5)
        visible_seat_count = max(1, height - 2)  # the axis and the specialists take one line each
        self._first_seat_index = max(0, min(self._first_seat_index, len(seats) - visible_seat_count))
        end_index = self._first_seat_index + visible_seat_count
        self.visible_range = (self._first_seat_index / len(seats), min(1, end_index / len(seats)))
        self.caption = f"{format_precise_duration(end_time - start_time)} in view"
        self.footer_label = _STATUS_LEGEND
        axis = _draw_time_axis(start_time, end_time, cell_count)
        lines = [[create_segment(" " * name_width), *axis, create_segment(" Busy", MUTED_STYLE)]]
        is_double_spaced = height > 2 * len(seats) + 1
        for seat in seats[self._first_seat_index : end_index]:
            samples = self._dispatch_timeline.sample_seat_spans(seat, start_time, end_time, cell_count)
            bars = [segment for span, group in groupby(samples) for segment in _draw_span(span, len(list(group)))]
            name = fit_to_width([create_segment(format_seat_name(*seat))], name_width)
            utilization = create_segment(f"{self.get_utilization(seat):>5.0%}", MUTED_STYLE)
            if is_double_spaced:
                lines.append([])
            lines.append([*name, *bars, utilization])
        blank_lines: list[SegmentLine] = [[]] * (height - len(lines) - 1)
        return [*lines, *blank_lines, self._draw_specialist_legend()]

    def _draw_specialist_legend(self) -> SegmentLine:
        return [
            segment
            for name, color in self._dispatch_timeline.colors_by_specialist.items()
            for segment in (create_segment("█ ", _get_bar_color(color)), create_segment(f"{name}  "))
        ]

    def action_move(self, row_count: int) -> None:
        self._first_seat_index += row_count
        self.request_redraw()

    async def action_open_log(self, dispatch_key: str) -> None:
        dispatch = self._view_model.workspace.get_row(Dispatch, self._view_model.run_id, dispatch_key)
        await self.app.push_screen(LogScreen(self._view_model, dispatch))


def _get_bar_color(specialist_color: str) -> str:
    return "magenta" if specialist_color.endswith("red") else parse_color(specialist_color)  # red marks failures


def _draw_span(span: DispatchSpan | None, cell_count: int) -> SegmentLine:
    """Draw `span` as a clickable bar of `cell_count` cells, or idle time for None."""
    if not span:
        return [create_segment("·" * cell_count, BORDER_STYLE)]
    if span.status in ("running", "done"):
        symbol = ""
        color = _get_bar_color(span.colour)
    else:
        symbol, color = STATUS_INDICATORS[span.status]
    click_action = f"open_log({span.key!r})"
    if cell_count == 1:
        return [create_segment(symbol or "▊", color, click_action)]
    label = symbol + span.label if len(symbol + span.label) < cell_count else symbol
    return [
        create_segment(set_cell_size(label, cell_count - 1), f"reverse {color}", click_action),
        create_segment("▊", color, click_action),
    ]


def _draw_time_axis(start_time: float, end_time: float, cell_count: int) -> SegmentLine:
    duration = end_time - start_time
    tick_count = max(1, cell_count // _CELLS_PER_TICK)
    # Adjacent labels need this many decimal places to differ.
    decimal_count = max(0, math.ceil(-math.log10(duration / tick_count)))

    def format_tick(timestamp: float) -> str:
        local_time = datetime.fromtimestamp(timestamp)
        if duration >= _SECONDS_PER_DAY:
            return f"{local_time:%b %d %H:%M}"
        fraction = f".{local_time:%f}"[: decimal_count + 1] if decimal_count else ""
        return f"{local_time:%H:%M:%S}{fraction}"

    line: SegmentLine = []
    for index in range(tick_count):
        start_label = [create_segment(f"▏{format_tick(start_time + duration * index / tick_count)}", MUTED_STYLE)]
        end_label = [create_segment(f"{format_tick(end_time)}▕", MUTED_STYLE)] if index == tick_count - 1 else []
        tick_width = cell_count * (index + 1) // tick_count - cell_count * index // tick_count
        line += align_left_and_right(start_label, end_label, tick_width)
    return line
