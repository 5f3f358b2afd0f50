"""The Knowledge tab: the entries that persist across runs, and each worker's statistics by task kind."""

from textual.app import ComposeResult
from textual.containers import Container

from cockpit_tui.commands import user_edits
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.rows import Dispatch, Knowledge
from cockpit_tui.screens.dialogs.confirm import ConfirmDialog
from cockpit_tui.screens.dialogs.form import FormDialog, FormField
from cockpit_tui.screens.run_view_model import RunViewModel, TableNames
from cockpit_tui.screens.tabs.notes import MAX_LISTED_ROWS, format_note
from cockpit_tui.screens.tabs.tab import ListDetailTab
from cockpit_tui.screens.tabs.worker_statistics import WorkerStatisticsTable
from cockpit_tui.screens.widgets.blocks import TextBlock
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, create_segment
from cockpit_tui.screens.widgets.table import Cell, Column
from cockpit_tui.workspace.transaction import VersionConflictError


class KnowledgeTab(ListDetailTab[Knowledge]):
    SCOPE_NAME = "Knowledge"
    ROW_TYPES = (Knowledge,)
    COLUMNS = [Column("Title"), Column("Source", 12), Column("Run", 4)]
    EMPTY_MESSAGE = (
        "What workers learn about this repository will appear here, and is kept for later runs. n adds your own."
    )
    BINDINGS = [
        create_binding("n", "add_entry", "New", "Add an entry"),
        create_binding("e", "edit_entry", "Edit", "Edit the entry"),
        create_binding("x", "delete_entry", "Delete", "Delete the entry"),
    ]

    def __init__(self, view_model: RunViewModel) -> None:
        super().__init__(view_model)
        self.statistics_table = WorkerStatisticsTable(view_model)
        self.switchable_panes = {"Knowledge": self.table, "Worker statistics": self.statistics_table}

    def compose(self) -> ComposeResult:
        yield Container(self.table, self.pager, classes="column")
        yield self.statistics_table

    def handle_changes(self, changed_tables: TableNames) -> None:
        super().handle_changes(changed_tables)
        if Dispatch.table in changed_tables:
            self.statistics_table.statistics_query.request_refresh()

    def load_items(self) -> list[Knowledge]:
        return self.view_model.workspace.list_rows(Knowledge, newest_count=MAX_LISTED_ROWS)

    def format_cells(self, item: Knowledge) -> list[Cell]:
        return [item.title, create_segment(item.source, MUTED_STYLE), create_segment(item.run, MUTED_STYLE)]

    def format_detail(self, item: Knowledge) -> tuple[str, list[TextBlock]]:
        return "Entry", format_note(item)

    async def action_add_entry(self) -> None:
        await self._open_entry_form(None)

    async def action_edit_entry(self) -> None:
        await self._open_entry_form(self.table.selected_item)

    async def _open_entry_form(self, entry: Knowledge | None) -> None:
        """Open a form that edits `entry`, or that adds an entry if it is None."""

        async def save_entry(title: str, body: str) -> None:
            nonlocal entry
            try:
                await self.view_model.execute_command(user_edits.save_knowledge, entry, title, body)
            except VersionConflictError as error:
                assert isinstance(error.current_row, Knowledge)
                entry = error.current_row  # so that a second submission overwrites the version in this message
                raise UserError(
                    f"{error} It now says:\n{entry.title}\n{entry.body}\nEnter replaces that with yours."
                ) from None

        dialog_title = "Edit the entry" if entry else "Add an entry"
        hint = "Workers can read it, in this run and in later ones."
        fields = [FormField("Title", entry.title if entry else ""), FormField("Text", entry.body if entry else "")]
        await self.open_screen(FormDialog(dialog_title, hint, fields, save_entry))

    async def action_delete_entry(self) -> None:
        if not (entry := self.table.selected_item):
            return

        def delete_entry() -> object:
            return self.view_model.execute_command(user_edits.delete_knowledge, entry)

        await self.open_screen(ConfirmDialog("Delete this entry?", entry.title, delete_entry))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("edit_entry", "delete_entry"):
            return self.table.selected_item is not None and self.screen.focused is not self.statistics_table
        return super().check_action(action, parameters)
