"""The Reports tab: the run's final report, then candidate rankings and task reports, each with its versions."""

from cockpit_tui.commands import user_edits
from cockpit_tui.queries import version_diff
from cockpit_tui.queries.version_summaries import ReportSummary, get_report_or_latest, iter_report_summaries
from cockpit_tui.records.keys import FINAL_REPORT_NAME
from cockpit_tui.records.rows import Report
from cockpit_tui.screens.dialogs.confirm import ConfirmDialog
from cockpit_tui.screens.run_view_model import RunViewModel, TableNames
from cockpit_tui.screens.tabs.notes import format_note
from cockpit_tui.screens.tabs.tab import ListDetailTab
from cockpit_tui.screens.widgets.blocks import TextBlock, create_diff_blocks
from cockpit_tui.screens.widgets.canvas import create_binding, run_in_background
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, create_segment
from cockpit_tui.screens.widgets.steps import estimate_column_width
from cockpit_tui.screens.widgets.table import Cell, Column


class ReportsTab(ListDetailTab[str]):
    """A tab whose items are report names."""

    SCOPE_NAME = "Reports"
    ROW_TYPES = (Report,)
    COLUMNS = [Column("Report"), Column("Title"), Column("Versions", 8, align_right=True)]
    EMPTY_MESSAGE = "Each task's report will appear here, with the rankings of candidates and the run's final report."
    BINDINGS = [
        create_binding("comma", "select_version(-1)", "Older", "Show the previous version"),
        create_binding("full_stop", "select_version(1)", "Newer", "Show the next version"),
        create_binding("v", "toggle_diff", "Changes", "Show what this version changed, or its text again"),
        create_binding("u", "restore_version", "Restore", "Restore this version, as a new one"),
    ]

    def __init__(self, view_model: RunViewModel) -> None:
        super().__init__(view_model)
        self._latest_by_name: dict[str, ReportSummary] = {}
        self._last_row_id = 0
        self._is_showing_diff = False
        self._selected_old_version: tuple[str, int] | None = None
        """A report's name and version number, while a version other than its latest is selected."""

    def handle_changes(self, changed_tables: TableNames) -> None:
        if Report.table in changed_tables:
            run_in_background(self, self._load_new_reports)

    async def _load_new_reports(self) -> None:
        workspace, run_id = self.view_model.workspace, self.view_model.run_id
        async for summaries in iter_report_summaries(workspace, run_id, self._last_row_id):
            self._latest_by_name.update((summary.name, summary) for summary in summaries)
            self._last_row_id = summaries[-1].row_id
        name_column = Column("Report", estimate_column_width(["Report", *self._latest_by_name]))
        self.table.columns = [name_column, *self.COLUMNS[1:]]
        super().handle_changes(frozenset([Report.table]))
        self.screen.refresh_bindings()

    def load_items(self) -> list[str]:
        names = list(self._latest_by_name)
        if FINAL_REPORT_NAME in self._latest_by_name:
            # The final report is at or near the end, so the search starts there.
            index = len(names) - 1 - names[::-1].index(FINAL_REPORT_NAME)
            names.insert(0, names.pop(index))
        return names

    def format_cells(self, item: str) -> list[Cell]:
        latest = self._latest_by_name[item]
        return [
            create_segment(item, "bold green" if item == FINAL_REPORT_NAME else MUTED_STYLE),
            latest.title,
            create_segment(str(latest.number), MUTED_STYLE),
        ]

    def get_item_text(self, item: str) -> str:
        return f"{item} {self._latest_by_name[item].title}"

    def _get_displayed_number(self, name: str) -> int:
        if self._selected_old_version and self._selected_old_version[0] == name:
            return self._selected_old_version[1]
        return self._latest_by_name[name].number

    def _get_report(self, name: str, number: int) -> Report:
        return get_report_or_latest(self.view_model.workspace, self.view_model.run_id, name, number)

    def format_detail(self, item: str) -> tuple[str, list[TextBlock]]:
        number = self._get_displayed_number(item)
        report = self._get_report(item, number)
        title = f"Version {number} of {self._latest_by_name[item].number}"
        if self._is_showing_diff and number > 1:
            diff_lines = version_diff.diff_texts(self._get_report(item, number - 1).body, report.body)
            return f"{title}: what it changed", create_diff_blocks("\n".join(diff_lines) or "Only the title.")
        return title, format_note(report)

    def action_select_version(self, offset: int) -> None:
        if name := self.table.selected_item:
            number = max(1, self._get_displayed_number(name) + offset)
            self._selected_old_version = (name, number) if number < self._latest_by_name[name].number else None
            self.table.has_user_moved_cursor = True
            self.update_detail_pane()

    def action_toggle_diff(self) -> None:
        self._is_showing_diff = not self._is_showing_diff
        self.update_detail_pane()

    async def action_restore_version(self) -> None:
        assert self._selected_old_version
        report = self._get_report(*self._selected_old_version)

        async def restore_report() -> None:
            await self.view_model.execute_command(user_edits.restore_report, report)
            self._selected_old_version = None

        title = f"Restore version {report.number} of {report.name}?"
        await self.open_screen(ConfirmDialog(title, "It becomes the newest version. The others stay.", restore_report))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        name = self.table.selected_item
        if action in ("select_version", "toggle_diff"):
            return bool(name and self._latest_by_name[name].number > 1)
        if action == "restore_version":
            return self._selected_old_version is not None and self._selected_old_version[0] == name
        return super().check_action(action, parameters)
