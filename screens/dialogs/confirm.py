"""Dialogs that ask for a yes or a no."""

from collections.abc import Callable, Sequence

from cockpit_tui.screens.dialogs.dialog import Dialog
from cockpit_tui.screens.widgets.blocks import TextBlock
from cockpit_tui.screens.widgets.canvas import create_binding


class ConfirmDialog(Dialog):
    SCOPE_NAME = "A question"
    BINDINGS = [create_binding("y", "answer_yes", "Yes", "Yes"), create_binding("n", "answer_no", "No", "No")]

    def __init__(
        self,
        title: str,
        body: str | Sequence[TextBlock],
        on_confirm: Callable[[], object] = lambda: None,
        *,
        guard_input: bool = False,
    ) -> None:
        super().__init__(title, body, guard_input=guard_input)
        self._confirm_callback = on_confirm

    async def action_answer_yes(self) -> None:
        await self.try_command(self._confirm_callback)

    def action_answer_no(self) -> None:
        self.action_close()


class LeaveRunDialog(ConfirmDialog):
    def __init__(self, title: str, run_id: str, on_confirm: Callable[[], object]) -> None:
        text = f"Running dispatches stop, and their changes are kept.\nOn the start screen, p resumes {run_id}."
        super().__init__(title, text, on_confirm)
