"""The Timeline tab: each seat's dispatches over time, each worker's totals, and charts of dispatches and cost."""

import time
from datetime import date, timedelta
from statistics import fmean

from textual.app import ComposeResult
from textual.containers import Container

from cockpit_tui.queries.dispatch_timeline import DispatchTimeline
from cockpit_tui.records.rows import Dispatch, WorkerState
from cockpit_tui.records.text import format_usd
from cockpit_tui.screens.run_view_model import RunViewModel, TableNames
from cockpit_tui.screens.tabs.seat_timeline import SeatTimeline
from cockpit_tui.screens.tabs.seats import format_worker_status
from cockpit_tui.screens.tabs.tab import Tab
from cockpit_tui.screens.widgets.canvas import create_binding, run_in_background
from cockpit_tui.screens.widgets.chart import BarChart, ChartSeries
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, create_segment, format_precise_duration, format_timestamp
from cockpit_tui.screens.widgets.table import Cell, Column, VirtualTable

MAX_CHART_DAYS = 14
WORKER_COLUMNS = [
    Column("Worker", 12),
    Column("Agent and model", 28, min_table_width=130),
    Column("Dispatches", 10, align_right=True),
    Column("Mean", 6, align_right=True),
    Column("Busy", 4, align_right=True),
    Column("Cost", 8, align_right=True),
    Column("Paid by"),
    Column("State"),
]


class TimelineTab(Tab):
    SCOPE_NAME = "Timeline"
    BINDINGS = [
        create_binding("plus,equals_sign", "scale_window(0.5)", "Zoom in", "Zoom in"),
        create_binding("minus", "scale_window(2)", "Out", "Zoom out"),
        create_binding("comma", "pan_window(-1)", "Earlier", "Pan to an earlier time"),
        create_binding("full_stop", "pan_window(1)", "Later", "Pan to a later time"),
        create_binding("0", "scale_window(0)", "Whole run", "Show the whole run"),
    ]

    def __init__(self, view_model: RunViewModel) -> None:
        super().__init__(view_model)
        self.dispatch_timeline = DispatchTimeline(view_model.workspace, view_model.run_id)
        self.seat_timeline = SeatTimeline(view_model, self.dispatch_timeline)
        self.workers_table = VirtualTable(
            "Workers",
            WORKER_COLUMNS,
            self._format_worker_cells,
            empty_message="Each worker's totals will appear here.",
            get_item_key=lambda worker: worker.key,
            id="workers",
            classes="turns",
        )
        self.daily_dispatch_chart = BarChart(
            "Dispatches by day", "Dispatches of every run will be counted here.", self._build_daily_series, "blue"
        )
        self.cost_chart = BarChart(
            "Spend",
            "What the run spends will be drawn here. Nothing has been billed yet.",
            self._build_cost_series,
            "green",
        )
        self.switchable_panes = {
            "Seats": self.seat_timeline,
            "Workers": self.workers_table,
            "Dispatches by day": self.daily_dispatch_chart,
            "Spend": self.cost_chart,
        }

    def compose(self) -> ComposeResult:
        yield self.seat_timeline
        yield self.workers_table
        yield Container(self.daily_dispatch_chart, self.cost_chart, classes="split turns")

    def handle_changes(self, changed_tables: TableNames) -> None:
        if Dispatch.table in changed_tables:
            run_in_background(self, self._load_new_dispatches)
        else:
            self._redraw_panes()

    async def _load_new_dispatches(self) -> None:
        await self.dispatch_timeline.load_new_dispatches()
        self._redraw_panes()

    def _redraw_panes(self) -> None:
        self.workers_table.set_items(self.view_model.workers)
        for pane in (self.seat_timeline, self.daily_dispatch_chart, self.cost_chart):
            pane.request_redraw()

    def _format_worker_cells(self, worker: WorkerState) -> list[Cell]:
        totals = self.dispatch_timeline.totals_by_worker[worker.key]
        utilization = fmean(self.seat_timeline.get_utilization((worker.key, index)) for index in range(worker.seats))
        return [
            worker.key,
            create_segment(worker.identity, MUTED_STYLE),
            f"{totals.dispatch_count:,}",
            format_precise_duration(totals.busy_seconds / totals.dispatch_count) if totals.dispatch_count else "",
            f"{utilization:.0%}",
            format_usd(totals.cost_usd),
            create_segment(worker.payer, MUTED_STYLE),
            format_worker_status(worker),
        ]

    def _build_daily_series(self, width: int) -> ChartSeries:
        day_count = min(MAX_CHART_DAYS, max(1, width // 3))
        days = [date.today() - timedelta(days=days_ago) for days_ago in reversed(range(day_count))]
        counts = [self.dispatch_timeline.dispatch_counts_by_day[day] for day in days]
        return ChartSeries(counts, f"{max(counts):,}", f"{days[0]:%b %d}", f"today: {counts[-1]:,}")

    def _build_cost_series(self, width: int) -> ChartSeries:
        run = self.view_model.run
        start_time, end_time = run.created, run.ended or time.time()
        timestamps = (start_time + (end_time - start_time) * (column + 1) / width for column in range(width))
        costs = [self.dispatch_timeline.get_cumulative_cost_usd(timestamp) for timestamp in timestamps]
        return ChartSeries(costs, format_usd(costs[-1]), format_timestamp(start_time), format_timestamp(end_time))

    def action_scale_window(self, factor: float) -> None:
        self.seat_timeline.scale_window(factor)

    def action_pan_window(self, step_count: int) -> None:
        self.seat_timeline.pan_window(step_count)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        # Only zooming in is possible while the whole run is visible.
        if action == "pan_window" or (action == "scale_window" and parameters != (0.5,)):
            return self.seat_timeline.window_seconds is not None
        return super().check_action(action, parameters)
