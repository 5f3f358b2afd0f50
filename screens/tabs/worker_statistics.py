"""The table of each worker's statistics by task kind, which the router uses to select workers."""

from cockpit_tui.pm.routing.history import RoutingStatistic, compute_routing_statistics
from cockpit_tui.records.text import format_usd
from cockpit_tui.screens.background_query import BackgroundQuery
from cockpit_tui.screens.run_view_model import RunViewModel
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, create_segment, draw_progress_bar, format_precise_duration
from cockpit_tui.screens.widgets.table import Cell, Column, VirtualTable

STATISTICS_COLUMNS = [
    Column("Worker"),
    Column("Kind", 10),
    Column("Verified", 8, align_right=True),
    Column("", 10),
    Column("Mean", 6, align_right=True),
    Column("Cost", 7, align_right=True),
]
EMPTY_MESSAGE = "Each worker's success rate will appear here, by kind of task. The router uses it to select workers."


class WorkerStatisticsTable(VirtualTable[RoutingStatistic]):
    def __init__(self, view_model: RunViewModel) -> None:
        super().__init__(
            "Worker statistics",
            STATISTICS_COLUMNS,
            self._format_statistic_cells,
            empty_message=EMPTY_MESSAGE,
            get_item_key=lambda statistic: (statistic.identity, statistic.model, statistic.task_kind),
            id="records",
            classes="turns",
        )
        self._view_model = view_model
        self.statistics_query = BackgroundQuery(self, view_model.workspace, compute_routing_statistics, self.set_items)

    def _format_statistic_cells(self, statistic: RoutingStatistic) -> list[Cell]:
        names = ", ".join(worker.key for worker in self._view_model.workers if worker.identity == statistic.identity)
        worker_cell = [
            create_segment(f"{names} " if names else ""),
            create_segment(statistic.model or statistic.identity, MUTED_STYLE if names else ""),
        ]
        success_rate_cell = [
            *draw_progress_bar(5, statistic.attempt_count, (statistic.verified_count, "green")),
            create_segment(f"{statistic.verified_count / statistic.attempt_count:>5.0%}"),
        ]
        return [
            worker_cell,
            statistic.task_kind,
            f"{statistic.verified_count}/{statistic.attempt_count}",
            success_rate_cell,
            format_precise_duration(statistic.mean_seconds),
            "" if statistic.mean_cost_usd is None else format_usd(statistic.mean_cost_usd),
        ]
