"""The overview pane of the Plan tab: the goal, the constraints, and a progress bar for each milestone."""

from itertools import islice

from cockpit_tui.queries.version_summaries import PlanOverview, find_plan_overview
from cockpit_tui.screens.run_view_model import RunViewModel
from cockpit_tui.screens.widgets.blocks import TextBlock, create_field_blocks, create_text_blocks
from cockpit_tui.screens.widgets.pager import Pager
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, create_segment, draw_progress_bar

MAX_LISTED_MILESTONES = 100


class PlanOverviewPager(Pager):
    def __init__(self, view_model: RunViewModel) -> None:
        super().__init__("Goal", id="overview")
        self._view_model = view_model
        self._overview = PlanOverview("", [], [])

    def refresh_overview(self, *, reload_plan: bool) -> None:
        """Rebuild the content. The plan's fields, which are slow to read in a large plan, need `reload_plan`."""
        run = self._view_model.run
        if reload_plan:
            self._overview = find_plan_overview(self._view_model.workspace, run) or self._overview
        overview = self._overview
        blocks = [
            *create_text_blocks(run.goal, "bold"),
            *create_field_blocks("Objective", overview.objective if overview.objective != run.goal else ""),
            *create_field_blocks("Constraints", [*overview.constraints, *run.constraints]),
            *create_field_blocks("Protected", ", ".join(overview.protected_paths)),
            *self._format_milestones(),
        ]
        self.set_content(blocks)

    def _format_milestones(self) -> list[TextBlock]:
        milestones = islice(self._view_model.task_index.status_counts_by_milestone.items(), MAX_LISTED_MILESTONES)
        counts_by_milestone = {name: counts for name, counts in milestones if name and counts.total()}
        digit_count = max((len(str(counts.total())) for counts in counts_by_milestone.values()), default=0)
        blocks: list[TextBlock] = []
        for name, counts in counts_by_milestone.items():
            label = create_segment(("" if blocks else "Milestones").ljust(13), MUTED_STYLE)
            bar = draw_progress_bar(
                20, counts.total(), (counts["done"], "green"), (counts["running"], "blue"), (counts["failed"], "red")
            )
            fraction = create_segment(
                f" {counts['done']:>{digit_count}}/{counts.total():<{digit_count}}  ", MUTED_STYLE
            )
            blocks.append(TextBlock(name, prefix=(label, *bar, fraction), render_mode="line"))
        return blocks
