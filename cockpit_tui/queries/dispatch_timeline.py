"""Dispatches over time: the spans of each seat of a run, each worker's totals, and the data series of the charts."""

import math
import time
from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import date
from operator import attrgetter
from typing import NamedTuple

from cockpit_tui.queries.task_index import iter_row_chunks
from cockpit_tui.records.rows import Dispatch
from cockpit_tui.workspace.reader import WorkspaceReader

type SeatId = tuple[str, int]
"""A worker's name and a seat index."""

_DISPATCH_COLUMNS = """run, worker, seat, created, ended, key, task, status, verified,
    json_extract(data, '$.cost_usd'), json_extract(data, '$.request.specialist.colour'),
    json_extract(data, '$.request.specialist.name')"""
_get_start_time = attrgetter("start_time")


class _DispatchRow(NamedTuple):
    """The row ID, followed by `_DISPATCH_COLUMNS`."""

    id: int
    run_id: str
    worker: str
    seat: int
    start_time: float
    end_time: float | None
    key: str
    task: str
    status: str
    verified: int | None
    cost_usd: float
    colour: str
    specialist: str


class DispatchSpan(NamedTuple):
    start_time: float
    end_time: float | None
    key: str
    label: str
    """The task's key, or the specialist's name if the dispatch has no task."""
    status: str
    """The dispatch's status, or `failed` if its result was rejected."""
    colour: str


@dataclass
class WorkerTotals:
    dispatch_count: int = 0
    busy_seconds: float = 0
    cost_usd: float = 0


class DispatchTimeline:
    """An in-memory index of a run's dispatches, loaded incrementally."""

    def __init__(self, reader: WorkspaceReader, run_id: str) -> None:
        self._reader = reader
        self._run_id = run_id
        self.spans_by_seat: dict[SeatId, list[DispatchSpan]] = defaultdict(list)
        """Sorted by start time."""
        self.totals_by_worker: dict[str, WorkerTotals] = defaultdict(WorkerTotals)
        """Includes only the dispatches that have ended."""
        self.dispatch_counts_by_day: Counter[date] = Counter()
        """Includes the dispatches of every run."""
        self.colors_by_specialist: dict[str, str] = {}
        self._busy_seconds_by_seat: dict[SeatId, float] = defaultdict(float)
        self._cumulative_costs: list[tuple[float, float]] = []
        """Pairs of a timestamp and the total USD spent by then, sorted by timestamp."""
        self._running_spans_by_id: dict[int, DispatchSpan] = {}
        self._last_row_id = 0

    async def load_new_dispatches(self) -> None:
        """Load the dispatches that have started or ended since the last call."""
        running_ids = ", ".join(map(str, self._running_spans_by_id))
        query = f"SELECT id, {_DISPATCH_COLUMNS} FROM dispatches WHERE id IN ({running_ids}) AND ended"
        for row in map(_DispatchRow._make, self._reader.db.execute(query)):
            spans = self.spans_by_seat[row.worker, row.seat]
            running_span = self._running_spans_by_id.pop(row.id)
            del spans[bisect_left(spans, running_span.start_time, key=_get_start_time)]
            self._add_dispatch(row)
        async for rows in iter_row_chunks(self._reader, Dispatch, _DISPATCH_COLUMNS, None, self._last_row_id):
            self._last_row_id = rows[-1][0]
            for row in map(_DispatchRow._make, rows):
                self.dispatch_counts_by_day[date.fromtimestamp(row.start_time)] += 1
                if row.run_id == self._run_id:
                    self._add_dispatch(row)

    def sample_seat_spans(
        self, seat: SeatId, start_time: float, end_time: float, sample_count: int
    ) -> list[DispatchSpan | None]:
        """Divide the time range into `sample_count` equal intervals, and return the last dispatch of `seat` in each."""
        spans = self.spans_by_seat[seat]
        interval = (end_time - start_time) / sample_count
        samples: list[DispatchSpan | None] = [None] * sample_count
        # Filling from the end takes one binary search for each visible span, however many dispatches there are.
        unfilled_count = sample_count
        while unfilled_count > 0:
            index = bisect_left(spans, start_time + unfilled_count * interval, key=_get_start_time)
            if not index:
                break
            span = spans[index - 1]
            first = max(0, min(unfilled_count - 1, int((span.start_time - start_time) / interval)))
            last = min(unfilled_count, math.ceil(((span.end_time or end_time) - start_time) / interval))
            samples[first : max(first, last)] = [span] * (last - first)
            unfilled_count = first
        return samples

    def get_busy_seconds(self, seat: SeatId) -> float:
        """Return the total duration of the dispatches of `seat`, including a running one."""
        spans = self.spans_by_seat[seat]
        running_seconds = time.time() - spans[-1].start_time if spans and not spans[-1].end_time else 0
        return self._busy_seconds_by_seat[seat] + running_seconds

    def get_cumulative_cost_usd(self, timestamp: float) -> float:
        """Return the total cost of the dispatches that ended by `timestamp`."""
        index = bisect_right(self._cumulative_costs, (timestamp, math.inf))
        return self._cumulative_costs[index - 1][1] if index else 0

    def _add_dispatch(self, row: _DispatchRow) -> None:
        self.colors_by_specialist[row.specialist] = row.colour
        status = "failed" if row.verified == 0 else row.status
        span = DispatchSpan(row.start_time, row.end_time, row.key, row.task or row.specialist, status, row.colour)
        insort(self.spans_by_seat[row.worker, row.seat], span, key=_get_start_time)
        if not row.end_time:
            self._running_spans_by_id[row.id] = span
            return
        duration = row.end_time - row.start_time
        totals = self.totals_by_worker[row.worker]
        totals.dispatch_count += 1
        totals.busy_seconds += duration
        totals.cost_usd += row.cost_usd
        self._busy_seconds_by_seat[row.worker, row.seat] += duration
        if row.cost_usd:
            self._add_cost(row.end_time, row.cost_usd)

    def _add_cost(self, timestamp: float, cost_usd: float) -> None:
        index = bisect_right(self._cumulative_costs, (timestamp, math.inf))
        later_totals = [(later_time, total + cost_usd) for later_time, total in self._cumulative_costs[index:]]
        new_total = self.get_cumulative_cost_usd(timestamp) + cost_usd
        self._cumulative_costs[index:] = [(timestamp, new_total), *later_totals]


def list_dispatch_versions(reader: WorkspaceReader, run_id: str, task_key: str) -> list[tuple[int, int]]:
    """Return the row ID and row version of each dispatch of the task, to detect changes without loading the rows."""
    return reader.select_fields(Dispatch, ["id", "version"], run=run_id, task=task_key)
