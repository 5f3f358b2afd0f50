"""The Plan tab: the goal and milestones, the steps by wave, the ledger, events, decisions and plan versions."""

from textual.app import ComposeResult
from textual.containers import Container

from cockpit_tui.commands import plan_versions, user_edits
from cockpit_tui.queries import version_diff
from cockpit_tui.queries.progress_summary import format_progress_summary
from cockpit_tui.queries.version_summaries import PlanVersionSummary, list_plan_version_summaries
from cockpit_tui.records.rows import Decision, PlanVersion, Run, Task
from cockpit_tui.records.text import format_single_line
from cockpit_tui.screens.background_query import BackgroundQuery
from cockpit_tui.screens.dialogs.confirm import ConfirmDialog
from cockpit_tui.screens.dialogs.dialog import Dialog
from cockpit_tui.screens.dialogs.plan_summary import format_plan_changes
from cockpit_tui.screens.run_view_model import RunViewModel, TableNames
from cockpit_tui.screens.tabs.notes import MAX_LISTED_ROWS, format_note
from cockpit_tui.screens.tabs.overview import PlanOverviewPager
from cockpit_tui.screens.tabs.tab import Tab
from cockpit_tui.screens.text_screen import TextScreen
from cockpit_tui.screens.widgets.blocks import (
    TextBlock,
    create_field_blocks,
    create_heading_blocks,
    create_markdown_blocks,
)
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.pager import Pager
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, create_segment, create_status_segment, format_timestamp
from cockpit_tui.screens.widgets.steps import StepsTable, format_step_details
from cockpit_tui.screens.widgets.table import Cell, Column, VirtualTable
from cockpit_tui.workspace.reader import WorkspaceEvent, WorkspaceReader

MAX_LISTED_EVENTS = 300
NO_STEPS_MESSAGE = "The plan's steps will appear here, once it is written. l shows the workers' logs."


class PlanTab(Tab):
    SCOPE_NAME = "Plan"
    BINDINGS = [create_binding("u", "restore_version", "Restore", "Propose the version under the cursor again")]

    def __init__(self, view_model: RunViewModel) -> None:
        super().__init__(view_model)
        self.overview_pager = PlanOverviewPager(view_model)
        self.steps_table = StepsTable("Steps", NO_STEPS_MESSAGE, self._open_step)
        self.progress_pager = Pager(
            "Ledger", "What is done, running and waiting will appear here, and why.", id="ledger", classes="turns"
        )
        self.events_table = VirtualTable[WorkspaceEvent](
            "Events",
            [Column("", 8), Column("")],
            lambda event: [create_segment(format_timestamp(event.time), MUTED_STYLE), event.text],
            empty_message="The run's events will appear here, newest first.",
            on_open=lambda event: self.open_screen(Dialog(format_timestamp(event.time), event.text)),
            id="events",
            classes="turns",
        )
        self.decisions_table = VirtualTable[Decision](
            "Decisions",
            [Column("", 8), Column("")],
            lambda decision: [create_segment(decision.source, MUTED_STYLE), decision.title],
            empty_message="What you and the PM decide will appear here, with the reasons.",
            on_open=lambda decision: self.open_screen(TextScreen(view_model, "Decision", format_note(decision))),
            classes="turns",
        )
        self.versions_table = VirtualTable[PlanVersionSummary](
            "Versions",
            [Column("", 2, align_right=True), Column("", 12), Column("", 8), Column("")],
            _format_version_cells,
            empty_message="Each version of the plan will appear here, with what it changed.",
            get_item_key=lambda summary: summary.number,
            on_open=lambda summary: self._open_version(summary.number),
            classes="turns",
        )
        self.switchable_panes = {
            "Steps": self.steps_table,
            "Ledger": self.progress_pager,
            "Events": self.events_table,
            "Decisions": self.decisions_table,
            "Versions": self.versions_table,
        }
        self._proposed_number: int | None = None
        """The number of the proposed version that the steps table shows, until a version is approved."""
        self._progress_query = BackgroundQuery(
            self, view_model.workspace, self._read_progress_summary, self.progress_pager.set_content
        )

    def compose(self) -> ComposeResult:
        yield Container(self.overview_pager, self.steps_table, id="main", classes="column")
        yield Container(
            self.progress_pager,
            self.events_table,
            self.decisions_table,
            self.versions_table,
            id="history",
            classes="column",
        )

    def handle_changes(self, changed_tables: TableNames) -> None:
        workspace, run_id = self.view_model.workspace, self.view_model.run_id
        if PlanVersion.table in changed_tables:
            self._reload_versions()
        if self._proposed_number is None and changed_tables & {Task.table, PlanVersion.table}:
            task_index = self.view_model.task_index
            self.steps_table.show_step_summaries(
                task_index.summaries, task_index.keys_in_wave_order, task_index.wave_by_key
            )
        if changed_tables & {Task.table, PlanVersion.table, Run.table}:
            self.overview_pager.refresh_overview(reload_plan=PlanVersion.table in changed_tables)
        if Decision.table in changed_tables:
            self.decisions_table.set_items(workspace.list_rows(Decision, newest_count=MAX_LISTED_ROWS, run=run_id))
        if changed_tables:
            self.events_table.set_items(workspace.list_ledger_events(run_id, MAX_LISTED_EVENTS))
            self._progress_query.request_refresh()

    def _reload_versions(self) -> None:
        workspace, run = self.view_model.workspace, self.view_model.run
        self.versions_table.set_items(list_plan_version_summaries(workspace, run.key, MAX_LISTED_ROWS))
        self._proposed_number = None
        if not run.plan_version and (version := workspace.find_latest_row(PlanVersion, run=run.key, status="proposed")):
            self._proposed_number = version.number
            self.steps_table.show_plan(version.plan, {})

    def _read_progress_summary(self, reader: WorkspaceReader) -> list[TextBlock]:
        return create_markdown_blocks(format_progress_summary(reader, self.view_model.run))

    def _get_version(self, number: int) -> PlanVersion:
        return self.view_model.workspace.get_row(PlanVersion, self.view_model.run_id, str(number))

    async def _open_step(self, step_id: str) -> None:
        if self._proposed_number is None:
            step = self.view_model.get_task(step_id).step
        else:
            steps = self._get_version(self._proposed_number).plan.steps
            step = next(step for step in steps if step.step_id == step_id)
        await self.open_screen(Dialog(f"Step {step_id}", format_step_details(step)))

    async def _open_version(self, number: int) -> None:
        version = self._get_version(number)
        state = f"{version.status}, decided by {version.decided_by}" if version.decided_by else version.status
        blocks = [
            *create_field_blocks("State", state),
            *create_field_blocks("Reason", version.reason),
            *create_field_blocks("Author", version.author),
            *create_field_blocks("Why", version.change_reason),
        ]
        if base_version := version_diff.find_comparison_version(self.view_model.workspace, version):
            blocks += format_plan_changes(base_version, version)
        blocks += create_heading_blocks("Steps")
        for step in version.plan.steps:
            blocks += create_field_blocks(step.step_id, step.action, label_width=len(step.step_id) + 2)
        await self.open_screen(TextScreen(self.view_model, f"Version {number} of the plan", blocks))

    async def action_restore_version(self) -> None:
        view_model = self.view_model
        summary = self.versions_table.selected_item
        assert summary
        version = self._get_version(summary.number)
        latest_number, _ = plan_versions.get_latest_version_status(view_model.workspace, view_model.run_id)

        def restore_version() -> object:
            resolver = user_edits.load_assignment_resolver(view_model.project, view_model.run)
            reason = f"The user restored version {version.number}"
            return view_model.execute_command(user_edits.replace_plan, resolver, version.plan, reason, latest_number)

        text = (
            f"It is proposed as version {latest_number + 1}, for your approval."
            " Tasks that have landed stay on the branch."
        )
        await self.open_screen(ConfirmDialog(f"Restore version {version.number} of the plan?", text, restore_version))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "restore_version":
            summary = self.versions_table.selected_item
            is_restorable = summary is not None and summary.status in ("superseded", "rejected")
            return is_restorable and self.screen.focused is self.versions_table
        return super().check_action(action, parameters)


def _format_version_cells(summary: PlanVersionSummary) -> list[Cell]:
    return [
        str(summary.number),
        create_status_segment(summary.status),
        create_segment(summary.author, MUTED_STYLE),
        format_single_line(summary.reason or summary.change_reason, 200),
    ]
