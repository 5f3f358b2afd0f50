"""A dialog with one or more text fields."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from textual.app import ComposeResult

from cockpit_tui.screens.dialogs.dialog import Dialog
from cockpit_tui.screens.widgets.blocks import TextBlock
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.prompt import TextInput


class FormField(NamedTuple):
    label: str
    initial_text: str = ""
    placeholder: str = ""
    is_prompt: bool = True


class FormDialog(Dialog):
    SCOPE_NAME = "A form"
    BINDINGS = [
        create_binding("enter", "accept_field", "OK", "Go to the next field, or submit the form from the last"),
    ]

    def __init__(
        self, title: str, hint: str | Sequence[TextBlock], fields: Sequence[FormField], on_submit: Callable[..., object]
    ) -> None:
        """Create the form. `on_submit` receives the text of each of `fields` as a positional argument."""
        super().__init__(title, hint)
        self.text_inputs = [TextInput(*field) for field in fields]
        self._submit_callback = on_submit

    def compose_content(self) -> ComposeResult:
        return self.text_inputs

    async def action_accept_field(self) -> None:
        if self.focused is not self.text_inputs[-1]:
            self.focus_next()
        else:
            values = [text_input.text for text_input in self.text_inputs]
            await self.try_command(lambda: self._submit_callback(*values))
