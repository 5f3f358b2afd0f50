"""The table of a plan's steps, ordered by wave, and the details of one step."""

from collections.abc import Callable, Mapping, Sequence

from cockpit_tui.queries.plan_order import PlanOrder, compute_plan_order
from cockpit_tui.queries.task_index import TaskSummary
from cockpit_tui.records.plan import Plan, Step
from cockpit_tui.screens.widgets.blocks import BLANK_BLOCK, TextBlock, create_field_blocks, create_text_blocks
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, create_segment, create_status_segment
from cockpit_tui.screens.widgets.table import Cell, Column, VirtualTable

CHANGE_MARKER_COLORS = {"+": "green", "~": "yellow"}
MAX_LISTED_DEPENDENCIES = 8


class StepsTable(VirtualTable[str]):
    """A table whose items are step IDs."""

    def __init__(
        self,
        title: str,
        empty_message: str,
        on_open: Callable[[str], object],
        on_cursor_move: Callable[[], object] = lambda: None,
    ) -> None:
        super().__init__(
            title,
            [],
            self._format_cells,
            empty_message=empty_message,
            get_item_text=self._get_step_text,
            on_open=on_open,
            on_cursor_move=on_cursor_move,
            id="steps",
        )
        self._summaries: Mapping[str, TaskSummary] = {}
        self._waves: Mapping[str, int] = {}
        self._change_markers: Mapping[str, str] = {}

    def show_step_summaries(
        self, summaries: Mapping[str, TaskSummary], step_ids: Sequence[str], waves: Mapping[str, int]
    ) -> None:
        """List `step_ids` in the given order. `summaries` and `waves` are keyed by step ID."""
        self._summaries = summaries
        self._waves = waves
        sample = [summaries[step_id] for step_id in (*step_ids[:50], *step_ids[-50:]) if step_id in summaries]
        self.columns = [
            Column("Wave", 4, align_right=True),
            Column("Step", estimate_column_width(step_ids) + 2),
            Column("Action"),
            Column("Assignee", estimate_column_width(["Assignee", *(summary.assignee for summary in sample)]), 60),
            Column("After", estimate_column_width(["After", *map(_format_dependencies, sample)])),
        ]
        self.set_items(step_ids)

    def show_plan(self, plan: Plan, change_markers: Mapping[str, str]) -> PlanOrder:
        """List the steps of `plan` in start order, and return that order.

        `change_markers` maps the ID of a new step to `+` and of a changed one to `~`.
        """
        self._change_markers = change_markers
        order = compute_plan_order(plan)
        summaries = {step.step_id: TaskSummary.from_step(step) for step in plan.steps}
        self.show_step_summaries(summaries, list(order.waves), order.waves)
        return order

    def _get_step_text(self, step_id: str) -> str:
        if summary := self._summaries.get(step_id):
            return f"{step_id} {summary.title} {summary.assignee} {summary.milestone} {summary.display_status}"
        return step_id

    def _format_cells(self, step_id: str) -> list[Cell]:
        summary = self._summaries.get(step_id) or TaskSummary(step_id, "", "", (), "")
        if summary.status:
            indicator = create_status_segment(summary.display_status, show_label=False)
        else:
            marker = self._change_markers.get(step_id, " ")
            indicator = create_segment(marker, CHANGE_MARKER_COLORS.get(marker, ""))
        return [
            create_segment(str(self._waves.get(step_id, "")), MUTED_STYLE),
            [indicator, create_segment(f" {step_id}")],
            summary.title,
            create_segment(summary.assignee, MUTED_STYLE),
            create_segment(_format_dependencies(summary), MUTED_STYLE),
        ]


def _format_dependencies(summary: TaskSummary) -> str:
    return ", ".join(summary.dependencies[:MAX_LISTED_DEPENDENCIES])


def estimate_column_width(values: Sequence[str]) -> int:
    """Return a width of 2 to 16 cells, from the first and last 200 `values`, since there may be 100,000."""
    longest_length = max(map(len, [*values[:200], *values[-200:]]), default=0)
    return max(2, min(16, longest_length))


def format_step_details(step: Step) -> list[TextBlock]:
    pattern: str = step.pattern
    if step.width:
        pattern += f", {step.width} wide"
    if step.rounds:
        pattern += f", {step.rounds} rounds"
    assignee = f"{step.assignee}, whose approach needs approval" if step.approve else step.assignee
    return [
        *create_text_blocks(step.action, "bold"),
        BLANK_BLOCK,
        *create_field_blocks("Done when", step.acceptance_criteria),
        *create_field_blocks("Assignee", assignee),
        *create_field_blocks("After", ", ".join(step.dependencies)),
        *create_field_blocks("Milestone", step.milestone),
        *create_field_blocks("Pattern", "" if step.pattern == "single" else pattern),
        *create_field_blocks("Items", step.items or step.items_glob),
        *create_field_blocks("Files", step.files),
        *create_field_blocks("Reads", step.context_files),
        *create_field_blocks("Images", step.images),
        *create_field_blocks("Checks", [*step.checks, step.item_check], "cyan"),
    ]
