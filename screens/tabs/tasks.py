"""The Tasks tab: the table of tasks, the table of seats, and the details of the selected task."""

from itertools import cycle, islice

from textual.actions import parse as parse_action
from textual.app import ComposeResult
from textual.containers import Container
from textual.widget import Widget

from cockpit_tui.queries.tasks import format_stack_label
from cockpit_tui.records.rows import Dispatch, Task
from cockpit_tui.records.text import format_single_line, format_usd
from cockpit_tui.screens import commands
from cockpit_tui.screens.run_view_model import RunViewModel, TableNames
from cockpit_tui.screens.tabs import task_commands
from cockpit_tui.screens.tabs.seats import SeatsTable
from cockpit_tui.screens.tabs.tab import Tab
from cockpit_tui.screens.tabs.task_formatting import get_display_status
from cockpit_tui.screens.tabs.task_views import TaskPager, get_status_reason
from cockpit_tui.screens.text_screen import LogScreen
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.segments import (
    ACCENT_STYLE,
    MUTED_STYLE,
    SegmentLine,
    create_segment,
    create_status_segment,
    format_duration,
)
from cockpit_tui.screens.widgets.steps import estimate_column_width
from cockpit_tui.screens.widgets.table import Cell, Column, VirtualTable

STATUS_FILTERS = {"Tasks": (), "Running tasks": ("running",), "Stopped tasks": ("failed", "blocked", "cancelled")}
"""The table's titles, each with the statuses that it lists. An empty tuple lists every task."""
MAX_ACTION_TARGETS = 200
"""The number of stopped tasks that are searched for one to which a palette command applies."""
EMPTY_MESSAGE = "A task for each step will appear here, once the plan is approved."


class TasksTab(Tab):
    SCOPE_NAME = "Tasks"
    BINDINGS = [
        create_binding("i", "run_command('answer_question')", "Answer", "Answer the task's question"),
        create_binding("R", "run_command('retry_task')", "Retry", "Retry the task, with its attempt limit reset"),
        create_binding(
            "Y", "run_command('accept_test_changes')", "Accept", "Accept the test changes that were refused"
        ),
        create_binding(
            "right_square_bracket,right",
            "cycle_view(1)",
            "View",
            "Switch to the next view: log, step, brief, diff, checks, review, attempts",
        ),
        create_binding("x", "run_command('cancel_task')", "Cancel", "Cancel the task. Its changes are kept"),
        create_binding("m", "run_command('reassign_task')", "Reassign", "Assign the task to another worker"),
        create_binding("e", "run_command('add_note')", "Note", "Send a note to the task's agent"),
        create_binding("E", "run_command('amend_step')", "Amend", "Change the task's step. Its work is kept"),
        create_binding(
            "o", "run_command('take_over_task')", "Take over", "Open the task's work yourself, or submit it"
        ),
        create_binding("U", "run_command('revert_task')", "Revert", "Revert the task's commit"),
        create_binding("s", "cycle_status_filter", "Show", "Show all tasks, the running ones, or the stopped ones"),
        create_binding("comma", "select_dispatch(-1)", "Earlier", "Show the task's previous dispatch"),
        create_binding("full_stop", "select_dispatch(1)", "Later", "Show the task's next dispatch"),
    ]

    def __init__(self, view_model: RunViewModel) -> None:
        super().__init__(view_model)
        self.pager = TaskPager(view_model)
        self.seats_table = SeatsTable(view_model, lambda dispatch: self.open_screen(LogScreen(view_model, dispatch)))
        self.table = VirtualTable[str](
            "Tasks",
            [],
            self._format_cells,
            empty_message=EMPTY_MESSAGE,
            get_item_key=str,
            get_item_text=self._get_search_text,
            on_cursor_move=self._show_selected_task,
            on_open=lambda _: self.maximizer.maximize_pane(self.pager),
        )
        self._filter_titles = cycle(STATUS_FILTERS)
        self._filter_title = next(self._filter_titles)

    def compose(self) -> ComposeResult:
        yield Container(self.table, self.seats_table, classes="column")
        yield self.pager

    def get_focus_target(self) -> Widget:
        return self.table

    def handle_changes(self, changed_tables: TableNames) -> None:
        if Task.table in changed_tables:
            self.table.columns = self._build_columns()
            is_grouped = self.view_model.task_index.milestone_count > 1 and not STATUS_FILTERS[self._filter_title]
            self.table.format_group_heading = self._format_milestone_heading if is_grouped else None
            self.table.set_items(self._list_filtered_keys())
            self._follow_running_task()
        else:
            self.table.request_redraw()
        self.seats_table.refresh_seats()
        if changed_tables & {Task.table, Dispatch.table}:
            self._show_selected_task()

    def _build_columns(self) -> list[Column]:
        worker_width = max([6, *(min(14, len(worker.key)) for worker in self.view_model.workers)])
        return [
            Column("#", estimate_column_width(self.view_model.task_index.task_keys), align_right=True),
            Column("State", 11),
            Column("Task"),
            Column("Worker", worker_width),
            Column("Try", 3, align_right=True),
            Column("Time", 6, align_right=True),
            Column("Cost", 6, min_table_width=0 if self.view_model.run.cost_usd else 100, align_right=True),
        ]

    def _list_filtered_keys(self) -> list[str]:
        task_index = self.view_model.task_index
        if statuses := STATUS_FILTERS[self._filter_title]:
            return [key for status in statuses for key in task_index.keys_by_status[status]]
        return task_index.keys_in_milestone_order

    def _format_milestone_heading(self, key: str) -> SegmentLine:
        task_index = self.view_model.task_index
        milestone = summary.milestone if (summary := task_index.summaries.get(key)) else ""
        counts = task_index.status_counts_by_milestone[milestone]
        return [
            create_segment(milestone or "No milestone", f"bold {ACCENT_STYLE}"),
            create_segment(f"  {counts['done']:,}/{counts.total():,} done", MUTED_STYLE),
        ]

    def _follow_running_task(self) -> None:
        """Keep the cursor on a running task, or else a failed one, until the user moves it or focuses the pager."""
        keys_by_status = self.view_model.task_index.keys_by_status
        followed_keys = keys_by_status["running"] or keys_by_status["failed"]
        if (
            followed_keys
            and self.table.selected_item not in followed_keys
            and not self.table.has_user_moved_cursor
            and self.screen.focused is not self.pager
        ):
            self.table.select_item(next(iter(followed_keys)))

    def _show_selected_task(self) -> None:
        key = self.table.selected_item
        task = self.view_model.get_task(key) if key else None
        # The footer repeats the reason, because a narrow row truncates it.
        reason = get_status_reason(self.view_model, task) if task and task.status in ("blocked", "failed") else ""
        self.table.footer_label = [create_segment(format_single_line(reason, 200), _get_reason_style(task))]
        self.pager.load_task(key)

    def _get_search_text(self, key: str) -> str:
        summary = self.view_model.task_index.summaries.get(key)
        if not summary:
            return key
        return f"{key} {summary.display_status} {summary.title} {summary.worker} {summary.milestone}"

    def _format_annotation(self, task: Task) -> str:
        """Return the text that follows the title of `task`: its fan-out progress and its status reason."""
        # The detail of a working task only repeats the Worker and Try columns.
        is_working = task.status == "running" and task.phase == "working"
        reason = (
            format_stack_label(self.view_model.workspace, task)
            if is_working
            else get_status_reason(self.view_model, task)
        )
        if (items := task.pattern_state.get("items")) and task.status != "done":
            return f"{len(task.pattern_state.get('results', ())):,}/{len(items):,} items  {reason}"
        return reason

    def _format_cells(self, key: str) -> list[Cell]:
        task = self.view_model.get_task(key)
        annotation = self._format_annotation(task)
        cells: list[Cell] = [create_segment(key, MUTED_STYLE), create_status_segment(get_display_status(task))]
        pattern_mark = "" if task.step.pattern == "single" else f"[{task.step.pattern}] "
        title = [create_segment(pattern_mark, "cyan"), create_segment(task.title)]
        annotation_style = _get_reason_style(task)
        if annotation and not task.attempts:
            return [*cells, title, create_segment(annotation, annotation_style)]
        return [
            *cells,
            [*title, create_segment(f"  {annotation}" if annotation else "", annotation_style)],
            task.worker or "",
            create_segment(str(task.attempts or ""), "yellow" if task.attempts > 1 else MUTED_STYLE),
            create_segment(format_duration(self.view_model.get_task_seconds(key)) if task.started else "", MUTED_STYLE),
            create_segment(format_usd(task.cost_usd) if task.cost_usd else "", MUTED_STYLE),
        ]

    def _select_task(self, key: str) -> None:
        while STATUS_FILTERS[self._filter_title]:
            self.action_cycle_status_filter()
        self.table.has_user_moved_cursor = True
        self.table.select_item(key)

    async def open_pending_action(self, key: str, *, guard_input: bool) -> None:
        self._select_task(key)
        self.pager.show_default_view()

    def select_action_target(self, action: str) -> None:
        action_name, parameters = parse_action(action)[1:]
        if action_name != "run_command" or self.check_action(action_name, parameters):
            return
        keys_by_status = self.view_model.task_index.keys_by_status
        stopped_keys = (key for status in STATUS_FILTERS["Stopped tasks"] for key in keys_by_status[status])
        for key in islice(stopped_keys, MAX_ACTION_TARGETS):
            if task_commands.is_command_enabled(self.view_model.get_task(key), str(parameters[0])):
                self._select_task(key)
                return

    def switch_view(self, index: int) -> None:
        self.pager.switch_view(index)

    def action_cycle_view(self, offset: int) -> None:
        self.switch_view(self.pager.view_index + offset)

    def action_select_dispatch(self, offset: int) -> None:
        self.table.has_user_moved_cursor = True
        self.pager.select_adjacent_dispatch(offset)

    def action_cycle_status_filter(self) -> None:
        self._filter_title = next(self._filter_titles)
        self.table.title_line = [create_segment(self._filter_title)]
        if STATUS_FILTERS[self._filter_title]:
            self.table.empty_message = f"No {self._filter_title.lower()}. Press s to change the filter."
        else:
            self.table.empty_message = EMPTY_MESSAGE
        self.handle_changes(frozenset([Task.table]))

    async def action_run_command(self, command_name: str) -> None:
        """Run the function `command_name` of `task_commands` on the selected task."""
        if key := self.table.selected_item:
            command = getattr(task_commands, command_name)
            task = self.view_model.get_task(key)
            await commands.run_and_notify_on_error(self.app, command(self.app, self.view_model, task))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        key = self.table.selected_item
        match action:
            case "run_command":
                return bool(key and task_commands.is_command_enabled(self.view_model.get_task(key), str(parameters[0])))
            case "cycle_view":
                return bool(key)
            case "select_dispatch":
                return len(self.pager.dispatches) > 1
            case "cycle_status_filter":
                return bool(self.view_model.task_index.task_keys)
            case _:
                return super().check_action(action, parameters)


def _get_reason_style(task: Task | None) -> str:
    return {"failed": "red", "needs you": "yellow"}.get(get_display_status(task) if task else "", MUTED_STYLE)
