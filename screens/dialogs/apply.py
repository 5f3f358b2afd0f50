"""The dialog that applies a run to the user's branch, and offers a sync if that is refused."""

from collections.abc import Awaitable, Callable

from cockpit_tui.operations import apply
from cockpit_tui.records.errors import SyncRequiredError, UserError
from cockpit_tui.screens.dialogs.choose import Choice, ChoiceDialog
from cockpit_tui.screens.run_view_model import RunViewModel
from cockpit_tui.screens.widgets.segments import format_count

_APPLY_CHOICES = [Choice("apply", "Apply", "one commit for each task"), Choice("squash", "Squash", "all as one commit")]
_SYNC_CHOICE = Choice("sync", "Sync", "merge your commits into the run, and have a worker fix this")


class ApplyDialog(ChoiceDialog):
    def __init__(
        self, view_model: RunViewModel, diff_summary: str, request_sync: Callable[[], Awaitable[object]]
    ) -> None:
        run, task_index = view_model.run, view_model.task_index
        message = f"{task_index.count_tasks('done'):,} of {format_count(len(task_index.summaries), 'task')} done"
        message += f". Since the last apply: {diff_summary}." if run.applied_commit else f": {diff_summary}."
        if run.status != "done":
            message += f"\nThe run is {view_model.display_status}, so this is only what has landed."
        super().__init__(f"Apply {run.branch} to your branch?", message, _APPLY_CHOICES, self._execute_choice)
        self._view_model = view_model
        self._request_sync = request_sync

    async def _execute_choice(self, choice: str) -> str:
        if choice == "sync":
            await self._request_sync()
            return "Syncing. When the run is done again, A applies it."
        try:
            return await apply.apply_run(self._view_model.project, self._view_model.run, squash=choice == "squash")
        except SyncRequiredError as error:
            self.choices_table.set_items([_SYNC_CHOICE, *_APPLY_CHOICES])
            self.choices_table.select_item(_SYNC_CHOICE)
            raise UserError(f"{error.cause}\nCommit your changes, then choose Sync.") from None
