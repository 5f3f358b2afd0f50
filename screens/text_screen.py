"""Full-screen pagers for a diff, a plan version, a decision or a log."""

from collections.abc import Sequence

from textual.app import ComposeResult

from cockpit_tui.records.rows import Dispatch
from cockpit_tui.screens.base_screen import BaseScreen
from cockpit_tui.screens.run_view_model import RunViewModel, TableNames
from cockpit_tui.screens.widgets.blocks import TextBlock
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.pager import Pager


class TextScreen(BaseScreen):
    SCOPE_NAME = "A full screen"
    BINDINGS = [create_binding("escape", "app.pop_screen", "Back", "Go back")]

    def __init__(
        self, view_model: RunViewModel, title: str, blocks: Sequence[TextBlock], empty_message: str = ""
    ) -> None:
        super().__init__(view_model)
        self.pager = Pager(title, empty_message)
        self.pager.set_content(blocks)

    def compose_content(self) -> ComposeResult:
        yield self.pager

    def on_mount(self) -> None:
        self.set_focus(self.pager)


class LogScreen(TextScreen):
    def __init__(self, view_model: RunViewModel, dispatch: Dispatch) -> None:
        title = f"{format_seat_name(dispatch.worker, dispatch.seat)}: {describe_dispatch(dispatch)}"
        super().__init__(view_model, title, [], "No output.")
        self._dispatch_key = dispatch.key

    def handle_changes(self, changed_tables: TableNames) -> None:
        if Dispatch.table in changed_tables:
            view_model = self.view_model
            dispatch = view_model.workspace.get_row(Dispatch, view_model.run_id, self._dispatch_key)
            self.pager.set_content(view_model.open_log(dispatch), "log")
        super().handle_changes(changed_tables)


def format_seat_name(worker_name: str, seat_index: int) -> str:
    return f"{worker_name} {seat_index + 1}"


def describe_dispatch(dispatch: Dispatch) -> str:
    """Return the specialist and the task of `dispatch`, as in `coder, task 3`."""
    specialist_name = dispatch.request.specialist.name
    return f"{specialist_name}, task {dispatch.task}" if dispatch.task else specialist_name
