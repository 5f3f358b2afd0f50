"""The table of seats, each with its running dispatch or its worker's status."""

import time
from collections.abc import Callable
from typing import NamedTuple

from cockpit_tui.queries.accounts import list_accounts
from cockpit_tui.records.rows import Dispatch, WorkerState
from cockpit_tui.screens.run_view_model import RunViewModel
from cockpit_tui.screens.text_screen import describe_dispatch, format_seat_name
from cockpit_tui.screens.widgets.segments import (
    MUTED_STYLE,
    create_segment,
    create_status_segment,
    format_duration,
    parse_color,
)
from cockpit_tui.screens.widgets.table import Cell, Column, VirtualTable

_SEAT_COLUMNS = [
    Column("Seat", 16),
    Column("Activity"),
    Column("Time", 6, align_right=True),
    Column("Paid by", 22, min_table_width=70),
]


class SeatRow(NamedTuple):
    worker: WorkerState
    seat_index: int
    dispatch: Dispatch | None


class SeatsTable(VirtualTable[SeatRow]):
    def __init__(self, view_model: RunViewModel, on_open_dispatch: Callable[[Dispatch], object]) -> None:
        super().__init__(
            "Seats",
            _SEAT_COLUMNS,
            _format_seat_cells,
            empty_message="The pool's seats will appear here.",
            get_item_key=lambda row: (row.worker.account_name, row.seat_index),
            on_open=lambda row: on_open_dispatch(row.dispatch) if row.dispatch else None,
            id="seats",
            classes="wide-only",
        )
        self._view_model = view_model

    def refresh_seats(self) -> None:
        dispatches = self._view_model.running_dispatches.values()
        workers = self._view_model.workers
        account_names = {worker.key: worker.account_name for worker in workers}
        dispatch_by_seat = {(account_names.get(dispatch.worker), dispatch.seat): dispatch for dispatch in dispatches}
        rows = [
            SeatRow(worker, index, dispatch_by_seat.get((worker.account_name, index)))
            for worker in list_accounts(workers)
            for index in range(worker.seats)
        ]
        self.set_items(rows)


def format_worker_status(worker: WorkerState) -> Cell:
    """Format the status of `worker`, with its fault and the remaining time of its backoff."""
    if worker.status == "ready" or (worker.until and worker.until < time.time()):
        quota = worker.format_quota()
        return [create_status_segment("ready"), create_segment(quota and f" {quota} left", MUTED_STYLE)]
    countdown = f" {format_duration(worker.until - time.time())}" if worker.until else ""
    return [
        create_status_segment("backoff" if worker.status == "resting" else "unavailable"),
        create_segment(countdown, "yellow"),
        create_segment(f" {worker.format_fault()}", MUTED_STYLE),
    ]


def _format_seat_cells(row: SeatRow) -> list[Cell]:
    worker, seat_index, dispatch = row
    seat_name = format_seat_name(dispatch.worker if dispatch else worker.account_name, seat_index)
    payer = create_segment(worker.payer, MUTED_STYLE)
    if not dispatch:
        return [create_segment(seat_name, MUTED_STYLE), format_worker_status(worker), "", payer]
    activity = [
        create_status_segment("running", show_label=False),
        create_segment(f" {describe_dispatch(dispatch)}", parse_color(dispatch.request.specialist.colour)),
    ]
    return [seat_name, activity, format_duration(time.time() - dispatch.created), payer]
