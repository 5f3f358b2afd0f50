"""The drafts and the submitted texts of a repository's text fields, stored in one JSON file."""

import json
import logging
from pathlib import Path
from typing import NamedTuple

from cockpit_tui.filesystem import write_text_atomically

logger = logging.getLogger(__name__)

HISTORY_FILE_NAME = "prompts.json"
MAX_HISTORY_ENTRIES = 200


class HistoryEntry(NamedTuple):
    label: str
    text: str
    draft_key: str = ""
    """The field in which `text` is an unsent draft. Empty for any other entry."""


class PromptHistory:
    """Every call reads the file again, because several control rooms can share it."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / HISTORY_FILE_NAME

    def list_texts(self, label: str) -> list[str]:
        """Return the distinct texts of the fields named `label`, newest first, including drafts."""
        return list(dict.fromkeys(entry.text for entry in reversed(self._read_entries()) if entry.label == label))

    def find_draft(self, draft_key: str) -> str | None:
        return next((entry.text for entry in self._read_entries() if entry.draft_key == draft_key), None)

    def store_entry(self, new_entry: HistoryEntry, replaced_draft_key: str) -> None:
        """Delete the draft of `replaced_draft_key`, and append `new_entry` unless its text is blank."""
        old_entries = self._read_entries()
        entries = [entry for entry in old_entries if entry.draft_key != replaced_draft_key and entry != new_entry]
        if new_entry.text.strip():
            entries.append(new_entry)
        if entries != old_entries:
            try:
                write_text_atomically(self._path, json.dumps(entries[-MAX_HISTORY_ENTRIES:]))
            except OSError as error:
                logger.debug("Writing %s failed: %s", self._path, error)

    def _read_entries(self) -> list[HistoryEntry]:
        try:
            return [HistoryEntry(*map(str, fields)) for fields in json.loads(self._path.read_bytes())]
        except OSError, ValueError, TypeError:
            return []
