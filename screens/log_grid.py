"""A grid of the live logs of all busy seats."""

import math
import time

from textual.app import ComposeResult
from textual.containers import Container

from cockpit_tui.records.rows import Dispatch
from cockpit_tui.screens.base_screen import BaseScreen
from cockpit_tui.screens.run_view_model import RunViewModel, TableNames
from cockpit_tui.screens.text_screen import LogScreen, describe_dispatch, format_seat_name
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.pager import Pager
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, create_segment, parse_color

MIN_PANE_WIDTH = 38
MIN_PANE_HEIGHT = 5
HEADER_AND_FOOTER_HEIGHT = 4
IDLE_RETENTION_SECONDS = 5
"""An idle seat's pane is kept for this long, so that the layout is stable between two dispatches."""
type SeatKey = tuple[str, int]
"""A worker name and a seat index."""


class SeatLogPager(Pager):
    def __init__(self, dispatch: Dispatch) -> None:
        super().__init__(dispatch.worker, "No output yet.")
        self.dispatch = dispatch
        self.last_busy_time = time.monotonic()


class LogGridScreen(BaseScreen):
    SCOPE_NAME = "Live logs"
    BINDINGS = [
        create_binding("escape,l", "app.pop_screen", "Back", "Go back"),
        create_binding("enter", "open_log", "Open", "Open this log on the whole screen"),
        create_binding("right", "cycle_focus(1)", "Next seat", "Go to the next seat"),
        create_binding("left", "cycle_focus(-1)", "Previous seat", "Go to the previous seat", show=False),
    ]

    def __init__(self, view_model: RunViewModel) -> None:
        super().__init__(view_model)
        self._grid = Container(id="log-grid")
        self._placeholder = Pager("Live logs", "No seat is busy. The log of each busy seat appears here.")
        self._pagers: dict[SeatKey, SeatLogPager] = {}

    def compose_content(self) -> ComposeResult:
        with self._grid:
            yield self._placeholder

    def on_mount(self) -> None:
        self.set_focus(self._placeholder)

    def handle_changes(self, changed_tables: TableNames) -> None:
        width, height = self.app.size
        max_column_count = max(1, width // MIN_PANE_WIDTH)
        max_pane_count = max_column_count * max(1, (height - HEADER_AND_FOOTER_HEIGHT) // MIN_PANE_HEIGHT)
        dispatches_by_seat = {
            (dispatch.worker, dispatch.seat): dispatch for dispatch in self.view_model.running_dispatches.values()
        }
        self._update_idle_seats(dispatches_by_seat, max_pane_count)
        self._update_busy_seats(dispatches_by_seat, max_pane_count)
        column_count = min(max_column_count, math.ceil(math.sqrt(len(self._pagers)))) or 1
        is_empty = not self._pagers
        if self._grid.styles.grid_size_columns != column_count or self._placeholder.display != is_empty:
            self._grid.styles.grid_size_columns = column_count
            self._placeholder.display = is_empty
        if self._pagers and self.focused not in self._pagers.values():
            self.set_focus(self._pagers[min(self._pagers)])
        super().handle_changes(changed_tables)

    def _update_idle_seats(self, dispatches_by_seat: dict[SeatKey, Dispatch], max_pane_count: int) -> None:
        """Show the final status of each dispatch that has ended, and remove idle panes while other seats are busy."""
        now = time.monotonic()
        for seat, pager in list(self._pagers.items()):
            if seat in dispatches_by_seat:
                pager.last_busy_time = now
            elif pager.source.is_live:
                dispatch = self.view_model.workspace.get_row(Dispatch, self.view_model.run_id, pager.dispatch.key)
                self._show_dispatch(pager, dispatch)
            elif dispatches_by_seat and not pager.search_text:
                is_expired = now - pager.last_busy_time > IDLE_RETENTION_SECONDS
                if is_expired or len(dispatches_by_seat) >= max_pane_count:
                    self._pagers.pop(seat).remove()

    def _update_busy_seats(self, dispatches_by_seat: dict[SeatKey, Dispatch], max_pane_count: int) -> None:
        """Add a pane for each busy seat that fits, and show the seat's dispatch unless the user has paused the log."""
        for seat, dispatch in dispatches_by_seat.items():
            if seat not in self._pagers and len(self._pagers) < max_pane_count:
                self._pagers[seat] = SeatLogPager(dispatch)
                next_seat = min((other_seat for other_seat in self._pagers if other_seat > seat), default=None)
                self._grid.mount(self._pagers[seat], before=self._pagers[next_seat] if next_seat else None)
            pager = self._pagers.get(seat)
            if pager and pager.content_key != dispatch.key and (pager.is_following or not pager.source.is_live):
                self._show_dispatch(pager, dispatch)

    def _show_dispatch(self, pager: SeatLogPager, dispatch: Dispatch) -> None:
        pager.dispatch = dispatch
        pager.title_line = [
            create_segment(f"{format_seat_name(dispatch.worker, dispatch.seat)}  "),
            create_segment(describe_dispatch(dispatch), f"not bold {parse_color(dispatch.request.specialist.colour)}"),
            create_segment("" if dispatch.status == "running" else f" ({dispatch.status})", MUTED_STYLE),
        ]
        pager.set_content(self.view_model.open_log(dispatch), dispatch.key)

    async def action_open_log(self) -> None:
        if isinstance(self.focused, SeatLogPager):
            await self.app.push_screen(LogScreen(self.view_model, self.focused.dispatch))
