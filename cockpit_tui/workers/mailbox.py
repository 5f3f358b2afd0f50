"""A file through which a running agent receives messages before its next model call. The agent deletes it."""

import json
import shlex
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cockpit_tui.workers.vendors.login import replace_file

MAILBOX_FILE_NAME = "cockpit-mailbox"


@dataclass
class Mailbox:
    path: Path
    format_content: Callable[[str], str] = json.dumps
    """Converts the text of the unread messages to the JSON that the agent reads."""
    _messages: list[str] = field(default_factory=list, init=False)

    @property
    def has_unread_message(self) -> bool:
        return bool(self._messages) and self.path.exists()

    def add_message(self, text: str) -> None:
        """Add `text` to the unread messages. The agent renames the file before reading, so it gets each once."""
        try:
            self.path.unlink()
        except FileNotFoundError:
            self._messages.clear()
        self._messages.append(text)
        replace_file(str(self.path), self.format_content("\n\n".join(self._messages)).encode())

    def pop_read_messages(self) -> list[str]:
        """Return the messages that the agent has read since the last call."""
        messages = [] if self.has_unread_message else self._messages
        self._messages = self._messages[len(messages) :]
        return messages


def build_read_command(path: Path, print_command: str) -> str:
    """Return a shell command that takes the mailbox at `path`, if there is one, and runs `print_command` on it."""
    name = shlex.quote(str(path))
    return f"if [ -e {name} ] && mv {name} {name}.$$ 2>/dev/null; then {print_command} {name}.$$; fi"


def read_mailbox(path: Path) -> str | None:
    """Return the text in the mailbox at `path` and delete it, or return None if there is none."""
    with suppress(OSError, ValueError):
        return str(json.loads(path.rename(path.with_suffix(".read")).read_bytes()))
    return None
