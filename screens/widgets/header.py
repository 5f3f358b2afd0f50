"""The header of a run's screens: the goal, the progress, the cost, and any action that the user must take."""

import time

from cockpit_tui.queries.accounts import count_seats, list_accounts
from cockpit_tui.records.quota import list_current_windows
from cockpit_tui.records.text import format_single_line, format_usd
from cockpit_tui.screens.key_hints import replace_commands_with_keys
from cockpit_tui.screens.run_view_model import RunViewModel
from cockpit_tui.screens.splash import build_title_line
from cockpit_tui.screens.widgets.canvas import Canvas
from cockpit_tui.screens.widgets.segments import (
    MUTED_STYLE,
    SegmentLine,
    align_left_and_right,
    create_segment,
    create_status_segment,
    draw_progress_bar,
    fit_to_width,
    format_count,
    format_duration,
    measure_width,
)

MIN_WIDTH_FOR_LONG_LABELS = 110
BUDGET_WARNING_RATIO = 0.8


class RunHeader(Canvas):
    def __init__(self, view_model: RunViewModel) -> None:
        super().__init__()
        self.view_model = view_model

    def draw_lines(self, width: int, height: int) -> list[SegmentLine]:
        return [self._draw_title(width), self._draw_metrics(width), self._draw_status_message(width)]

    def _draw_title(self, width: int) -> SegmentLine:
        view_model = self.view_model
        run_status = [
            create_segment("  attached" if view_model.other_pm_pid else "", "magenta"),
            create_segment(f"  {view_model.run_id} ", MUTED_STYLE),
            create_status_segment("applied" if view_model.run.is_applied else view_model.display_status),
            create_segment(" "),
        ]
        return align_left_and_right(build_title_line(view_model.run.goal), run_status, width)

    def _draw_metrics(self, width: int) -> SegmentLine:
        view_model = self.view_model
        run, task_index = view_model.run, view_model.task_index
        is_wide = width >= MIN_WIDTH_FOR_LONG_LABELS
        task_count = len(task_index.summaries)
        seat_count = count_seats(view_model.workers)
        line: SegmentLine = []

        def add_metric(value: str, label: str, style: str = "bold") -> None:
            gap = create_segment("   " if is_wide else "  ")
            line.extend((gap, create_segment(value, style), create_segment(label, MUTED_STYLE)))

        add_metric(f"{task_index.count_tasks('done'):,}/{task_count:,}", " tasks done" if is_wide else " tasks")
        if failed_count := task_index.count_tasks("failed"):
            add_metric(f"✗ {failed_count:,} failed", "", "bold red")
        if request_count := sum(action.kind in ("plan", "issue") for action in view_model.pending_actions):
            add_metric(f"! {request_count:,} {'needs' if request_count == 1 else 'need'} you", "", "bold yellow")
        add_metric(f"{len(view_model.running_dispatches)}/{seat_count}", " seats busy" if is_wide else " seats")
        cost_style = "bold yellow" if run.cost_usd > BUDGET_WARNING_RATIO * run.budget_usd else "bold"
        add_metric(format_usd(run.cost_usd), self._format_budget_label(is_wide), cost_style)
        add_metric(format_duration((run.ended or time.time()) - run.created), " elapsed" if is_wide else "")
        # While anything waits for the user, the end of the run depends on when the user responds.
        is_unattended = view_model.display_status == "running" and not view_model.pending_actions
        if is_unattended and view_model.remaining_seconds is not None:
            # A dispatch that has run much longer than the estimate shows that the estimate is too low.
            dispatch_ages = (time.time() - dispatch.created for dispatch in view_model.running_dispatches.values())
            overrun_seconds = max(dispatch_ages, default=0) - view_model.remaining_seconds
            add_metric(f"~{format_duration(max(1, view_model.remaining_seconds, overrun_seconds))}", " left")
        progress_bar = draw_progress_bar(
            max(0, min(width // 4 if is_wide else 12, width - measure_width(line) - 2)),
            task_count,
            (task_index.count_tasks("done"), "green"),
            (task_index.count_tasks("running"), "blue"),
            (task_index.count_tasks("failed"), "red"),
        )
        return [create_segment(" "), *progress_bar, *line]

    def _format_budget_label(self, is_wide: bool) -> str:
        run = self.view_model.run
        label = f" of {format_usd(run.budget_usd)}"
        if not is_wide:
            return f"+?{label}" if run.unpriced_dispatches else label
        if run.subscription_usd:
            label += f" + {format_usd(run.subscription_usd)} on subscriptions"
        if run.unpriced_dispatches:
            label += f" + {run.unpriced_dispatches:,} unpriced"
        return label

    def _draw_status_message(self, width: int) -> SegmentLine:
        view_model = self.view_model
        run = view_model.run
        if view_model.pending_actions:
            return self._draw_pending_action(width)
        if run.branch_notice and run.status != "running":
            return fit_to_width([create_segment(f" {_format_message(run.full_detail)}", "yellow")], width)
        if run.status == "done":
            message = f" ✓ Done and verified, on {run.branch}. d reviews it, and A applies it."
            if run.is_applied:
                message = f" ✓ Done and verified, and applied from {run.branch}. H starts a new goal."
            return fit_to_width([create_segment(message, "green")], width)
        if view_model.display_status == "paused":
            message = " ‖ Paused"
            if view_model.running_dispatches:
                message += f", with {format_count(len(view_model.running_dispatches), 'dispatch', 'es')} still running"
            return fit_to_width([create_segment(f"{message}. p resumes.", "yellow")], width)
        now = time.time()
        states_by_name = {
            worker.key if worker.is_fault_model_specific or not worker.until else worker.account_name: (
                f"retry in {format_duration(worker.until - now)}" if worker.until else "unavailable"
            )
            for worker in view_model.workers
            if worker.status == "out" or (worker.until or 0) > now
        }
        unavailable_workers = ", ".join(f"{name}: {state}" for name, state in states_by_name.items())
        message = _format_message(run.detail or view_model.latest_event_text)
        return align_left_and_right(
            [create_segment(f" {message}", MUTED_STYLE)],
            [create_segment(f" ‖ {unavailable_workers} ", "yellow")] if unavailable_workers else self._draw_quotas(),
            width,
        )

    def _draw_quotas(self) -> SegmentLine:
        """Draw the least remaining quota of each account that reports one."""
        segments = [
            create_segment(
                f" {worker.account_name} {window.remaining_fraction:.0%} ", "yellow" if window.is_low else MUTED_STYLE
            )
            for worker in list_accounts(self.view_model.workers)
            for window in list_current_windows(worker.quota)[:1]
        ]
        return [create_segment(" quota left:", MUTED_STYLE), *segments] if segments else []

    def _draw_pending_action(self, width: int) -> SegmentLine:
        actions = self.view_model.pending_actions
        message = f" ! {_format_message(actions[0].text)}"
        hint = f" {len(actions) - 1} more · w go there " if len(actions) > 1 else " w go there "
        line = align_left_and_right([create_segment(message)], [create_segment(hint)], width)
        return [create_segment(segment.text, "bold reverse yellow", "app.press_key('w')") for segment in line]


def _format_message(message: str) -> str:
    return format_single_line(replace_commands_with_keys(message), 400)
