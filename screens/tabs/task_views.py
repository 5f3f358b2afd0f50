"""The pager of the Tasks tab, which shows one view of the selected task at a time."""

import asyncio
from functools import partial
from itertools import islice

from cockpit_tui.queries.dispatch_timeline import list_dispatch_versions
from cockpit_tui.queries.tasks import format_task_detail
from cockpit_tui.records.rows import Dispatch, Task
from cockpit_tui.records.shared_files import list_owned_files
from cockpit_tui.repo.git import GitError
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.screens.key_hints import replace_commands_with_keys
from cockpit_tui.screens.run_view_model import RunViewModel
from cockpit_tui.screens.tabs import task_formatting
from cockpit_tui.screens.widgets.blocks import TextBlock, create_diff_blocks, create_text_blocks
from cockpit_tui.screens.widgets.canvas import run_in_background
from cockpit_tui.screens.widgets.pager import Pager
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, create_segment

VIEW_NAMES = ("Log", "Step", "Brief", "Diff", "Checks", "Review", "Attempts")
DIFF_DEBOUNCE_SECONDS = 0.08
"""The delay before `git diff` runs, so that moving the cursor through tasks starts no processes."""
_DISPATCH_VIEW_NAMES = ("Log", "Brief", "Diff")
_MAX_LISTED_DEPENDENCIES = 5
_MAX_CHECKED_RUNNING_TASKS = 64


class TaskPager(Pager):
    def __init__(self, view_model: RunViewModel) -> None:
        super().__init__(" ")
        self._view_model = view_model
        self.view_index = 0
        self._chosen_view_index = 0
        self._log_task_key: str | None = None
        """The task whose log the user has asked for. Any other failed task shows its failure in place of its log."""
        self.dispatches: list[Dispatch] = []
        self._task_key: str | None = None
        self._selected_dispatch_index: int | None = None
        """None until the user selects a dispatch of this task."""
        self._displayed_state: object = None
        """The inputs of the displayed content, which is rebuilt only when they change."""

    def switch_view(self, index: int) -> None:
        self._chosen_view_index = index % len(VIEW_NAMES)
        self._log_task_key = self._task_key
        self.load_task(self._task_key)

    def show_default_view(self) -> None:
        """Show the log or, for a failed task, the step, which starts with the failure."""
        self._chosen_view_index, self._log_task_key = 0, None
        self.load_task(self._task_key)

    def select_adjacent_dispatch(self, offset: int) -> None:
        """Move by `offset` dispatches, and switch to the log unless the current view is specific to a dispatch."""
        index = max(0, self._get_dispatch_index() + offset)
        self._selected_dispatch_index = min(index, len(self.dispatches) - 1)
        self.switch_view(self.view_index if VIEW_NAMES[self.view_index] in _DISPATCH_VIEW_NAMES else 0)

    def _get_dispatch_index(self) -> int:
        """Return the index of the user's selection, or else of a running dispatch, or else of the last non-review."""
        if self._selected_dispatch_index is not None:
            return self._selected_dispatch_index
        ranks = [
            (dispatch.status == "running", dispatch.request.specialist.role != "reviewer", index)
            for index, dispatch in enumerate(self.dispatches)
        ]
        return max(ranks)[-1] if ranks else 0

    def load_task(self, task_key: str | None) -> None:
        """Show the current view of the task `task_key`, or a placeholder for None."""
        if task_key != self._task_key:
            self._task_key = task_key
            self._selected_dispatch_index = None
        if task_key is None:
            self._show_placeholder()
            return
        workspace, run_id = self._view_model.workspace, self._view_model.run_id
        task = self._view_model.get_task(task_key)
        shows_failure = task.status == "failed" and not self._chosen_view_index and task_key != self._log_task_key
        self.view_index = VIEW_NAMES.index("Step") if shows_failure else self._chosen_view_index
        state = (
            task_key,
            task.version,
            get_status_reason(self._view_model, task),
            list_dispatch_versions(workspace, run_id, task_key),
            self.view_index,
            self._selected_dispatch_index,
        )
        if state != self._displayed_state:
            self._displayed_state = state
            self.dispatches = workspace.list_rows(Dispatch, run=run_id, task=task_key)
            self._show_task(task)

    def _show_placeholder(self) -> None:
        self.title_line = [create_segment("Task")]
        self.empty_message = "The log of the task under the cursor will appear here."
        self.dispatches = []
        self._displayed_state = None
        self.set_content([])

    def _show_task(self, task: Task) -> None:
        view_name = VIEW_NAMES[self.view_index]
        dispatch = self.dispatches[self._get_dispatch_index()] if self.dispatches else None
        self.set_view_switcher(VIEW_NAMES, view_name, "screen.switch_view")
        self.footer_label = []
        if dispatch and view_name in _DISPATCH_VIEW_NAMES:
            self.footer_label = [create_segment(self._format_dispatch_label(dispatch), MUTED_STYLE)]
        self.empty_message = "The log is empty." if view_name == "Log" else "There is nothing here yet."
        content_key = (task.key, view_name, dispatch and dispatch.key)
        if view_name == "Log" and dispatch:
            self.set_content(self._view_model.open_log(dispatch), content_key)
        elif view_name == "Diff":
            self.empty_message = "Reading the diff…"
            run_in_background(self, partial(self._load_diff, task, content_key))
            self.set_content(self.source if content_key == self.content_key else [], content_key)
        elif view_name == "Brief":
            self.set_content(create_text_blocks(self._read_brief(dispatch)) if dispatch else [], content_key)
        else:
            self.set_content(self._format_view(task, view_name), (task.key, view_name))

    def _format_dispatch_label(self, dispatch: Dispatch) -> str:
        label = f"{dispatch.worker} as {dispatch.request.specialist.name}, attempt {dispatch.request.attempt}"
        if len(self.dispatches) > 1:
            label += f", log {self._get_dispatch_index() + 1}/{len(self.dispatches)}"
        return label

    def _read_brief(self, dispatch: Dispatch) -> str:
        path = self._view_model.workspace.get_dispatch_file_path(dispatch, "brief")
        return path.read_text(errors="replace") if path.exists() else ""

    def _format_view(self, task: Task, view_name: str) -> list[TextBlock]:
        match view_name:
            case "Checks":
                return task_formatting.format_check_results(self._view_model, task)
            case "Review":
                return task_formatting.format_reviews(self.dispatches)
            case "Attempts":
                return task_formatting.format_attempts(self.dispatches)
            case _:  # "Step", or "Log" before the first dispatch
                return task_formatting.format_task_details(task, get_status_reason(self._view_model, task))

    def _find_diff_range(self, task: Task) -> tuple[str, str] | None:
        """Return the base and the tip of the landed commit, or of the latest snapshot up to the selected dispatch."""
        if task.commit and self._selected_dispatch_index is None:
            return f"{task.commit}^", task.commit
        snapshot = task.snapshot
        for dispatch in self.dispatches[: self._get_dispatch_index() + 1]:
            if dispatch.request.specialist.is_writer and dispatch.outcome and dispatch.outcome.snapshot:
                snapshot = dispatch.outcome.snapshot
        return (snapshot.base, snapshot.commit) if snapshot else None

    async def _load_diff(self, task: Task, content_key: object) -> None:
        await asyncio.sleep(DIFF_DEBOUNCE_SECONDS)
        diff = ""
        empty_message = "The diff will appear here, once a worker submits a change."
        if diff_range := self._find_diff_range(task):
            object_store = GitObjectStore(self._view_model.project.repository)
            try:
                diff = await object_store.get_diff(*diff_range, "--stat", "--patch")
                empty_message = "No file has changed."
            except GitError as error:
                empty_message = f"The diff cannot be read: {error}"
        if content_key == self.content_key:
            self.empty_message = empty_message
            self.set_content(create_diff_blocks(diff), content_key)


def get_status_reason(view_model: RunViewModel, task: Task) -> str:
    """Return the detail of `task` or, for a pending task without one, what it waits for."""
    if task.detail or task.status != "pending":
        return replace_commands_with_keys(format_task_detail(view_model.workspace, task))
    summaries = view_model.task_index.summaries
    unfinished_keys = (key for key in task.step.dependencies if key in summaries and summaries[key].status != "done")
    if listed_keys := list(islice(unfinished_keys, _MAX_LISTED_DEPENDENCIES)):
        ellipsis = "" if next(unfinished_keys, None) is None else ", …"
        return f"waits for {', '.join(listed_keys)}{ellipsis}"
    if view_model.display_status != "running":
        return "waits for the run to resume"
    if task.step.files:
        for key in islice(view_model.task_index.keys_by_status["running"], _MAX_CHECKED_RUNNING_TASKS):
            if shared_files := set(list_owned_files(task)).intersection(list_owned_files(view_model.get_task(key))):
                return f"waits for {key}, which edits {min(shared_files)}"
    return "waits for a seat"
