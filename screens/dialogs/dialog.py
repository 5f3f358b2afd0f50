"""The base class of all dialogs: the frame, the common keys, inline errors and the input guard."""

import inspect
import math
import time
from collections.abc import Callable, Sequence

from textual import events
from textual.app import ComposeResult
from textual.containers import Container
from textual.content import Content
from textual.screen import ModalScreen

from cockpit_tui.records.errors import UserError
from cockpit_tui.records.text import format_single_line
from cockpit_tui.screens.key_hints import replace_commands_with_keys
from cockpit_tui.screens.widgets.blocks import TextBlock, create_text_blocks
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.keybar import KeyBar
from cockpit_tui.screens.widgets.pager import Pager
from cockpit_tui.screens.widgets.prompt import MAX_HEIGHT_PERCENT, TextInput

INPUT_GUARD_SECONDS = 0.7
INPUT_GUARD_NOTICE = "Keys are ignored until you stop typing for a moment."


class Dialog(ModalScreen[bool]):
    SCOPE_NAME = "Any dialog"
    AUTO_FOCUS = ""
    MIN_BODY_ROW_COUNT = 3
    """The rows that a long body keeps when widgets share the dialog with it."""
    BINDINGS = [
        create_binding("escape", "close", "Close", "Close the dialog without changes"),
        create_binding(
            "ctrl+down", "scroll_body(1)", "Scroll down", "Scroll its text down, from any field", show=False
        ),
        create_binding("ctrl+up", "scroll_body(-1)", "Scroll up", "Scroll its text up, from any field", show=False),
    ]

    def __init__(self, title: str, body: str | Sequence[TextBlock] = "", *, guard_input: bool = False) -> None:
        """Create the dialog. Set `guard_input` if it opens unprompted, so that keys typed ahead cannot answer it."""
        super().__init__()
        self.frame_container = Container(id="box")
        self.body_pager = Pager(id="banner")
        self.key_bar = KeyBar()
        self.set_title(title)
        self.body_blocks = create_text_blocks(body) if isinstance(body, str) else body
        self.body_pager.set_content(self.body_blocks)
        self._input_guard_deadline = math.inf if guard_input else 0
        """The monotonic time before which input is discarded. It is infinite until the first frame is drawn."""

    def set_title(self, title: str) -> None:
        self.frame_container.border_title = Content(format_single_line(title))

    @property
    def draft_scope(self) -> object:
        """The value that distinguishes this dialog's drafts from those of other dialogs and runs."""
        first_block_text = self.body_blocks[0].text if self.body_blocks else ""
        return getattr(self.app, "last_run_id", ""), self.frame_container.border_title, first_block_text

    def compose(self) -> ComposeResult:
        with self.frame_container:
            yield self.body_pager
            yield from self.compose_content()
            yield self.key_bar

    def compose_content(self) -> ComposeResult:
        """Return the widgets between the body text and the key bar."""
        return ()

    def action_scroll_body(self, page_count: int) -> None:
        self.body_pager.action_page(page_count)

    def on_mount(self) -> None:
        content_widgets = self.focus_chain[1:]
        self.body_pager.can_focus = not content_widgets
        widget_height = max(6, self.app.size.height * MAX_HEIGHT_PERCENT // 100 - 2)
        self.body_pager.reserved_row_count = min(
            6 + widget_height * len(content_widgets), self.app.size.height - self.MIN_BODY_ROW_COUNT
        )
        self.set_focus(self.focus_chain[0])
        if self._input_guard_deadline:
            self.key_bar.notice = INPUT_GUARD_NOTICE
            self.call_after_refresh(self.start_input_guard)

    @property
    def is_accepting_input(self) -> bool:
        return not self.key_bar.notice

    def start_input_guard(self) -> None:
        """Discard input until no key has been pressed for `INPUT_GUARD_SECONDS`."""
        self._input_guard_deadline = time.monotonic() + INPUT_GUARD_SECONDS
        self.key_bar.notice = INPUT_GUARD_NOTICE
        self.key_bar.request_redraw()
        self.set_timer(INPUT_GUARD_SECONDS + 0.01, self._clear_expired_guard_notice)

    def _clear_expired_guard_notice(self) -> None:
        if time.monotonic() >= self._input_guard_deadline:
            self.key_bar.notice = ""
            self.key_bar.request_redraw()

    def should_discard_event(self, event: events.Event) -> bool:
        """Return whether `event` occurred during the input guard, and restart the guard if it did."""
        # A key may be handled long after it was pressed, so the event's time is compared, and not the current time.
        is_guarded = event.time < self._input_guard_deadline
        if is_guarded and self._input_guard_deadline != math.inf:
            self.start_input_guard()
        return is_guarded

    async def try_command(self, command: Callable[[], object], *, close_on_success: bool = True) -> bool:
        """Call `command`, which may be asynchronous, and return whether it succeeded.

        A string result is shown as a notification. A `UserError` is shown in the dialog, which keeps the typed input.
        """
        text_inputs = list(self.query(TextInput))  # `command` may close the dialog
        try:
            result = command()
            if inspect.isawaitable(result):
                result = await result
        except UserError as error:
            self.show_error(replace_commands_with_keys(str(error)))
            return False
        for text_input in text_inputs:
            text_input.record_submission()
        if isinstance(result, str):
            self.notify(replace_commands_with_keys(result))
        if close_on_success and self.is_active:
            self.dismiss(True)
        return True

    def show_error(self, message: str) -> None:
        self.body_pager.set_content([*create_text_blocks(f"✗ {message}", "red"), *self.body_blocks], message)

    def action_close(self) -> None:
        if self.is_active:
            self.dismiss(False)
