"""The start screen: an input for the goal, and the list of earlier runs."""

from dataclasses import replace

from textual.app import ComposeResult
from textual.containers import Container
from textual.screen import Screen

from cockpit_tui.operations.options import RunOptions
from cockpit_tui.project import Project
from cockpit_tui.records.rows import Run, Task
from cockpit_tui.records.text import format_single_line, format_usd
from cockpit_tui.screens.splash import Banner, build_title_line
from cockpit_tui.screens.widgets.blocks import BLANK_BLOCK, create_text_blocks
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.keybar import KeyBar
from cockpit_tui.screens.widgets.pager import Pager
from cockpit_tui.screens.widgets.prompt import TextInput
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, create_status_segment, format_timestamp
from cockpit_tui.screens.widgets.table import Cell, Column, VirtualTable

WELCOME_TEXT = (
    "Describe your goal. You approve the plan before any task starts, and the work lands on a separate branch."
)
MAX_LISTED_RUNS = 500
RUN_COLUMNS = [
    Column("Run", 4),
    Column("State", 11),
    Column("Goal"),
    Column("Tasks", 7, align_right=True),
    Column("Cost", 8, align_right=True),
    Column("Started", 8, 90),
]


class StartScreen(Screen[RunOptions | str | None]):
    """A screen whose result is the options of a run to start or resume, or the ID of a run to view."""

    SCOPE_NAME = "The start screen"
    AUTO_FOCUS = ""
    BINDINGS = [
        create_binding("enter", "start_run", "Plan it", "Start planning the goal"),
        create_binding("ctrl+o", "start_run(True)", "One task", "Run the goal as one task, with no planner"),
        create_binding("p", "resume_run", "Resume", "Resume the run under the cursor"),
        create_binding("tab", "app.focus_next", "Goal or runs", "Switch between the goal and the earlier runs"),
        create_binding("question_mark,f1", "app.help", "Help", "Show the keys"),
        create_binding("q,ctrl+q", "app.leave", "Quit", "Quit"),
    ]

    def __init__(self, project: Project, options: RunOptions, error_message: str | None = None) -> None:
        super().__init__()
        self._project = project
        self._options = options
        self._error_message = error_message
        self._message_pager = Pager(id="welcome")
        self._message_pager.can_focus = False
        self.goal_input = TextInput("Goal", options.goal, "Add token login to the API, with tests")
        self.runs_table = VirtualTable(
            "Earlier runs",
            RUN_COLUMNS,
            self._format_cells,
            empty_message="Runs in this directory will be listed here.",
            on_open=self._open_run,
        )
        self._progress_by_run_id: dict[str, str] = {}
        self._pm_pid = project.find_pm_pid()

    def compose(self) -> ComposeResult:
        yield Banner(build_title_line(self._project.repository.root.name))
        yield Container(self._message_pager, self.goal_input, self.runs_table, id="page")
        yield KeyBar()

    def on_mount(self) -> None:
        self._show_message(self._error_message)
        self.runs_table.set_items(self._project.workspace.list_rows(Run, newest_count=MAX_LISTED_RUNS))
        self.set_focus(self.goal_input)

    def _show_message(self, error_message: str | None) -> None:
        """Display `error_message`, or the welcome text if there is none."""
        text, style = (error_message, "red") if error_message else (WELCOME_TEXT, MUTED_STYLE)
        self._message_pager.set_content([BLANK_BLOCK, BLANK_BLOCK, *create_text_blocks(text, style), BLANK_BLOCK])

    def _format_cells(self, run: Run) -> list[Cell]:
        if run.key not in self._progress_by_run_id:
            task_counts = self._project.workspace.count_rows_by_field(Task, "status", run=run.key, dropped=False)
            self._progress_by_run_id[run.key] = f"{task_counts.get('done', 0)}/{sum(task_counts.values())}"
        status = "paused" if run.status == "running" and not self._pm_pid else run.status
        return [
            run.key,
            create_status_segment("applied" if run.is_applied else status),
            format_single_line(run.goal, 200),
            self._progress_by_run_id[run.key],
            format_usd(run.cost_usd),
            format_timestamp(run.created),
        ]

    def _open_run(self, run: Run) -> None:
        self.dismiss(run.key)

    def action_start_run(self, quick: bool = False) -> None:
        if not self.goal_input.text.strip():
            self._show_message("The goal is empty. Describe what you want done.")
        elif self.is_active:
            self.goal_input.record_submission()
            self.dismiss(replace(self._options, goal=self.goal_input.text, quick=quick or self._options.quick))

    def action_resume_run(self) -> None:
        if run := self.runs_table.selected_item:
            self.dismiss(replace(self._options, goal="", resume=run.key))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "start_run":
            return self.focused is self.goal_input
        if action == "resume_run":
            run = self.runs_table.selected_item
            return self.focused is self.runs_table and run is not None and run.status != "done"
        return True
