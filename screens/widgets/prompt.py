"""The prompt editor: a labeled text field that grows, with drafts, history, `@file` completion and `$EDITOR`.

The screen handles the Enter key, and calls `record_submission` once it has used the text.
"""

import asyncio
import hashlib
from contextlib import suppress
from functools import partial
from typing import Any, cast

from textual import events
from textual._ansi_sequences import ANSI_SEQUENCES_KEYS
from textual.content import Content
from textual.keys import Keys
from textual.timer import Timer
from textual.widgets import TextArea

from cockpit_tui.records.errors import UserError
from cockpit_tui.records.text import strip_control_characters
from cockpit_tui.repo.git import GitError
from cockpit_tui.screens.app import CockpitApp
from cockpit_tui.screens.dialogs.editor import edit_in_external_editor
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.file_completion import CompletionList, find_matching_paths, find_reference_query
from cockpit_tui.screens.widgets.prompt_history import HistoryEntry, PromptHistory

DRAFT_SAVE_DELAY_SECONDS = 1
MAX_HEIGHT_PERCENT = 35
"""The share of the screen's height to which a field grows before it scrolls."""
KEY_HINT = "alt+enter new line · ctrl+g editor · ↑ history · @ file"

# Most terminals send Alt+Enter as ESC CR, which Textual parses as a plain Enter. It has no public API for sequences.
cast(dict[str, object], ANSI_SEQUENCES_KEYS)["\x1b\r"] = (Keys.ControlJ,)


class TextInput(TextArea):
    SCOPE_NAME = "A text field"
    BINDINGS = [
        create_binding("alt+enter,shift+enter,ctrl+j", "insert_newline", "New line", "Start a new line", show=False),
        create_binding("ctrl+g", "open_editor", "Editor", "Edit the text in $VISUAL or $EDITOR", show=False),
        create_binding("up", "move_up", "Older", "On the first line, recall an older text", show=False),
        create_binding("down", "move_down", "Newer", "On the last line, recall a newer text", show=False),
    ]

    def __init__(self, label: str, text: str = "", placeholder: str = "", is_prompt: bool = True) -> None:
        """Create the field. Clear `is_prompt` for a value such as a number, which needs no draft and no key hint."""
        super().__init__(strip_control_characters(text), placeholder=Content(placeholder), highlight_cursor_line=False)
        self.border_title = Content(label)
        self.cursor_blink = False
        self._label, self._is_prompt = label, is_prompt
        self._initial_text = self._saved_text = self.text
        self._draft_key = ""
        self._save_timer: Timer | None = None
        self._recalled_texts: list[str] = []
        """While the history is browsed, the typed text followed by the older texts."""
        self._recall_index = 0
        self._completion_list = CompletionList()
        self._repository_paths: list[str] | None = None

    @property
    def _cockpit_app(self) -> CockpitApp:
        return cast(CockpitApp, self.app)

    def on_mount(self) -> None:
        self._history = PromptHistory(self._cockpit_app.repository.workspace_directory)
        field_identity = (getattr(self.screen, "draft_scope", ""), self._label, self._initial_text)
        self._draft_key = hashlib.sha256(ascii(field_identity).encode()).hexdigest()[:16]
        if draft := self._history.find_draft(self._draft_key):
            self._replace_text(draft)
            self._saved_text = self.text
            self.border_title = Content(f"{self._label} · draft restored")
        self.move_cursor(self.document.end)
        self._fit_to_screen()
        self.screen.screen_layout_refresh_signal.subscribe(self, lambda _: self._fit_to_screen())

    def _fit_to_screen(self) -> None:
        # With a `vh` limit in the stylesheet, a parent with `height: auto` would reserve the unlimited height.
        self.styles.max_height = max(5, self.app.size.height * MAX_HEIGHT_PERCENT // 100)
        if self._completion_list.paths:
            self._position_completion_list()

    def on_unmount(self) -> None:
        self._save_draft()

    def on_focus(self) -> None:
        self.border_subtitle = Content(KEY_HINT) if self._is_prompt else None

    def on_blur(self) -> None:
        self.border_subtitle = None
        self._close_completion_list()

    def on_text_area_changed(self) -> None:
        self._save_timer = self._save_timer or self.set_timer(DRAFT_SAVE_DELAY_SECONDS, self._save_draft)

    def _save_draft(self) -> None:
        self._save_timer = None
        text = self._recalled_texts[0] if self._is_browsing_history else self.text
        if self._is_prompt and text != self._saved_text:
            self._saved_text = text
            draft = HistoryEntry(self._label, "" if text == self._initial_text else text, self._draft_key)
            self._history.store_entry(draft, self._draft_key)

    def record_submission(self) -> None:
        """Add the text to the history, and delete the draft."""
        self._recalled_texts = []
        self._saved_text = self.text
        self._history.store_entry(HistoryEntry(self._label, self.text), self._draft_key)
        self.border_title = Content(self._label)

    def _replace_text(self, text: str) -> None:
        """Replace the whole text, as one edit that can be undone."""
        self.replace(strip_control_characters(text), (0, 0), self.document.end, maintain_selection_offset=False)

    def consume_input(self, event: events.Key | events.Paste) -> bool:
        """Apply `event` synchronously, and return whether it was consumed. See `CockpitApp.on_event`."""
        if isinstance(event, events.Paste):
            text = strip_control_characters(event.text.replace("\r\n", "\n").replace("\r", "\n"))
        elif self._completion_list.paths and self._handle_completion_key(event.key):
            return True
        elif event.character == "\r" and event.key != "enter":  # Enter with a modifier, under xterm's modifyOtherKeys
            text = "\n"
        else:
            text = (event.character or "") if event.is_printable else ""
        if text:
            self.replace(text, *self.selection, maintain_selection_offset=False)
        return bool(text)

    def action_insert_newline(self) -> None:
        self.replace("\n", *self.selection, maintain_selection_offset=False)

    def action_open_editor(self) -> None:
        self.run_worker(self._edit_externally())

    async def _edit_externally(self) -> None:
        self._save_draft()
        try:
            text = await edit_in_external_editor(self._cockpit_app, self.text, "prompt.md")
        except UserError as error:
            self.notify(str(error), severity="error", timeout=10)
        else:
            self._replace_text(text.rstrip("\n"))

    def action_move_up(self) -> None:
        if not (self.navigator.is_first_wrapped_line(self.cursor_location) and self._recall_text(1)):
            self.action_cursor_up()

    def action_move_down(self) -> None:
        if not (self.navigator.is_last_wrapped_line(self.cursor_location) and self._recall_text(-1)):
            self.action_cursor_down()

    @property
    def _is_browsing_history(self) -> bool:
        return bool(self._recalled_texts) and self.text == self._recalled_texts[self._recall_index]

    def _recall_text(self, offset: int) -> bool:
        """Show the text that is `offset` entries older, and return whether there is one."""
        if not self._is_browsing_history:
            older_texts = (text for text in self._history.list_texts(self._label) if text != self.text)
            self._recalled_texts, self._recall_index = [self.text, *older_texts], 0
        if not 0 <= self._recall_index + offset < len(self._recalled_texts):
            return False
        if not self._recall_index:
            # Editing or submitting the recalled text replaces the draft, so the typed text moves to the history.
            self._history.store_entry(HistoryEntry(self._label, self.text), self._draft_key)
            self._saved_text = self._initial_text
        self._recall_index += offset
        self._replace_text(self._recalled_texts[self._recall_index])
        self._recalled_texts[self._recall_index] = self.text
        return True

    def _find_reference_query(self) -> str | None:
        row, column = self.cursor_location
        return find_reference_query(self.document[row][:column])

    def on_text_area_selection_changed(self) -> None:
        query = self._find_reference_query()
        if query is None or self._is_browsing_history or not self.has_focus:
            self._close_completion_list()
        else:
            self.run_worker(cast(Any, partial(self._show_completions, query)), group="completion", exclusive=True)

    async def _show_completions(self, query: str) -> None:
        if self._repository_paths is None:
            paths: list[str] = []
            with suppress(GitError):
                git = self._cockpit_app.repository.git
                paths = await git.get_output_entries("ls-files", "-zco", "--exclude-standard")
            self._repository_paths = [path for path in dict.fromkeys(paths) if path.isprintable()]
        matching_paths = await asyncio.to_thread(find_matching_paths, self._repository_paths, query)
        if not self._completion_list.parent:
            self.screen.mount(self._completion_list)
        if query == self._find_reference_query() and self.has_focus:
            self._completion_list.show_paths([] if query in matching_paths else matching_paths)
            self._position_completion_list()

    def _position_completion_list(self) -> None:
        """Position the list below the field, or above it if the screen has too few rows there."""
        region, row_count = self.region, len(self._completion_list.paths) + 2
        y = region.bottom if region.bottom + row_count <= self.screen.size.height else max(0, region.y - row_count)
        self._completion_list.styles.offset = (region.x, y)
        self._completion_list.styles.width = region.width

    def _close_completion_list(self) -> None:
        if self._completion_list.paths:
            self._completion_list.show_paths([])

    def _handle_completion_key(self, key: str) -> bool:
        """Apply `key` to the open completion list, and return whether the list uses that key."""
        completion_list, query = self._completion_list, self._find_reference_query()
        if query is None or key not in ("up", "down", "tab", "enter", "escape"):
            return False
        if key in ("up", "down"):
            offset = 1 if key == "down" else -1
            completion_list.show_paths(completion_list.paths, completion_list.selected_index + offset)
            return True
        path = completion_list.paths[completion_list.selected_index]
        # After type-ahead, the list may still show the matches of a shorter query.
        paths = [path] if query.lower() in path.lower() else find_matching_paths(self._repository_paths or (), query)
        self._close_completion_list()
        if key != "escape" and paths:
            row, column = self.cursor_location
            self.replace(f"{paths[0]} ", (row, column - len(query)), (row, column), maintain_selection_offset=False)
        return True
