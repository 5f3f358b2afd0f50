"""The dialog for a question with options."""

from collections.abc import Callable

from cockpit_tui.records.rows import Issue
from cockpit_tui.screens.dialogs.dialog import Dialog
from cockpit_tui.screens.dialogs.form import FormDialog, FormField
from cockpit_tui.screens.widgets.blocks import BLANK_BLOCK, create_field_blocks, create_text_blocks
from cockpit_tui.screens.widgets.canvas import create_binding

MAX_OPTION_KEY = 9


class QuestionDialog(Dialog):
    SCOPE_NAME = "A question with options"
    BINDINGS = [
        *(
            create_binding(str(number), f"select_option({number})", f"Option {number}", f"Answer with option {number}")
            for number in range(1, MAX_OPTION_KEY + 1)
        ),
        create_binding("i", "type_answer", "Other", "Type another answer"),
    ]

    def __init__(self, issue: Issue, on_answer: Callable[[str], object], *, guard_input: bool) -> None:
        """Create the dialog. `on_answer` receives the text of the selected option, or the typed answer."""
        body = [*create_text_blocks(issue.body, "bold"), BLANK_BLOCK]
        for number, option in enumerate(issue.options, 1):
            body += create_field_blocks(str(number) if number <= MAX_OPTION_KEY else "", option, label_width=3)
        super().__init__("The planner asks", body, guard_input=guard_input)
        self._options, self._answer_callback = issue.options, on_answer

    async def action_select_option(self, number: int) -> None:
        await self.try_command(lambda: self._answer_callback(self._options[number - 1]))

    async def action_type_answer(self) -> None:
        app = self.app
        self.dismiss(False)
        form = FormDialog("The planner asks", self.body_blocks, [FormField("Your answer")], self._answer_callback)
        await app.push_screen(form)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "select_option" or parameters[0] in range(1, len(self._options) + 1)
