"""A dialog that selects one option from a short list."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from textual.app import ComposeResult

from cockpit_tui.screens.dialogs.dialog import Dialog
from cockpit_tui.screens.widgets.blocks import BLANK_BLOCK, create_text_blocks
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, create_segment
from cockpit_tui.screens.widgets.table import Column, VirtualTable


class Choice(NamedTuple):
    value: Any
    label: str
    description: str = ""


class ChoiceDialog(Dialog):
    SCOPE_NAME = "A choice"
    BINDINGS = [create_binding("enter", "select_choice", "Choose", "Select the option under the cursor")]

    def __init__(self, title: str, text: str, choices: Sequence[Choice], on_select: Callable[[Any], object]) -> None:
        """Create the dialog. `on_select` receives the value of the selected choice."""
        super().__init__(title, [*create_text_blocks(text), BLANK_BLOCK])
        label_width = min(30, max(len(choice.label) for choice in choices))
        self.choices_table = VirtualTable[Choice](
            "",
            [Column("", label_width), Column("")],
            lambda choice: [choice.label, create_segment(choice.description, MUTED_STYLE)],
        )
        self.choices_table.reserved_row_count = 9
        self.choices_table.set_items(choices)
        self._select_callback = on_select

    def compose_content(self) -> ComposeResult:
        yield self.choices_table

    async def action_select_choice(self) -> None:
        if choice := self.choices_table.selected_item:
            await self.try_command(lambda: self._select_callback(choice.value))
