"""The store of agents' conversations, from which a later dispatch continues one.

An agent records its conversation in its home directory. Those files are copied here when its dispatch ends or is
recovered, and never change afterwards. They contain unmasked tool output, so the store is in the private state
directory, which no sandbox can read and no archive includes.
"""

import logging
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cockpit_tui.filesystem import remove_path, write_text_atomically
from cockpit_tui.records.base import Record
from cockpit_tui.records.dispatch import Usage
from cockpit_tui.workers.home_files import list_regular_files, prepare_home_path

CONVERSATIONS_DIRECTORY_NAME = "conversations"
LOGIN_FILE_PATTERN = re.compile(r".*(auth|cred|token).*\.json")
MAX_CONVERSATION_BYTES = 256 << 20
_SESSION_ID_PATTERN = re.compile(r"\w[\w.:/-]{0,199}")  # it becomes a command-line argument

logger = logging.getLogger(__name__)


class CumulativeUsage(Usage):
    """An agent's totals for all dispatches of a conversation."""

    cache_write_tokens: int = 0


class ConversationState(Record):
    worker_identity: str = ""
    checkout_directory: str = ""
    temp_directory: str = ""
    file_patterns: list[str] = []
    """The glob patterns of the conversation's files, relative to the home directory."""
    continued_session_id: str = ""
    """The agent's id of the session that this dispatch continues. Empty for a new conversation."""
    session_id: str = ""
    """Set once the model has responded in this dispatch, which proves that the prompt is in the conversation."""
    prior_usage: CumulativeUsage = CumulativeUsage()
    """The usage of earlier dispatches that the agent includes in its totals."""
    reported_cost_usd: float = 0
    """The last cumulative cost that the agent reported, for agents whose files Cockpit cannot parse."""


@dataclass
class DispatchConversation:
    """The conversation of one dispatch. Each change of `state` is stored at once, so that it survives a kill."""

    directory: Path | None = None
    """None if the agent keeps no conversation."""
    state: ConversationState = field(default_factory=ConversationState)

    @property
    def is_continued(self) -> bool:
        return bool(self.state.continued_session_id)

    def update_state(self, **fields: object) -> None:
        self.state = self.state.model_copy(update=fields)
        if self.directory:
            with suppress(OSError):  # the next dispatch then starts a new conversation
                write_text_atomically(self.directory / "state.json", self.state.model_dump_json())

    def record_session_id(self, session_id: str) -> None:
        if session_id != self.state.session_id and _SESSION_ID_PATTERN.fullmatch(session_id):
            self.update_state(session_id=session_id)


class ConversationStore:
    def __init__(self, state_directory: Path) -> None:
        self._directory = state_directory / CONVERSATIONS_DIRECTORY_NAME

    def load_conversation(self, conversation_id: str) -> DispatchConversation:
        """Return the conversation `conversation_id`, which has no directory if it is missing or corrupt."""
        if conversation_id.isalnum():
            directory = self._directory / conversation_id
            with suppress(OSError, ValueError):
                state = ConversationState.model_validate_json((directory / "state.json").read_bytes())
                return DispatchConversation(directory, state)
        return DispatchConversation()

    def start_conversation(
        self, conversation_id: str, state: ConversationState, previous: DispatchConversation | None
    ) -> DispatchConversation:
        """Create a conversation in the home directory of `state`, as a copy of `previous` if that can be restored."""
        directory, temp_directory = self._directory / conversation_id, Path(state.temp_directory)
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.mkdir(mode=0o700, exist_ok=True)
        conversation, home_directory = DispatchConversation(directory, state), temp_directory / "home"
        if (temp_directory / _format_marker_name(directory)).exists():  # the agent has refused the restored files
            _remove_files(home_directory, state.file_patterns)
        prepare_home_path(temp_directory, _format_marker_name(directory)).touch()
        if previous and previous.directory and _copy_files(previous.directory / "files", home_directory, ["**/*"]):
            conversation.update_state(
                continued_session_id=previous.state.session_id, reported_cost_usd=previous.state.reported_cost_usd
            )
        else:
            conversation.update_state()
        return conversation

    def save_conversation(self, conversation_id: str) -> bool:
        """Copy the files of `conversation_id` from the agent's home directory. Return whether it can be continued."""
        conversation = self.load_conversation(conversation_id)
        directory, state = conversation.directory, conversation.state
        if not directory:
            return False
        if (directory / "files").exists():
            return True
        temp_directory = Path(state.temp_directory)
        # Without the marker the checkout has been reused, and its files belong to another dispatch.
        is_available = state.session_id and (temp_directory / _format_marker_name(directory)).exists()
        with suppress(OSError):
            if is_available and _copy_files(temp_directory / "home", directory / "partial", state.file_patterns):
                (directory / "partial").rename(directory / "files")
                return True
        return False


def _format_marker_name(conversation_directory: Path) -> str:
    return f"conversation-{conversation_directory.name}"


def _remove_files(home_directory: Path, patterns: list[str]) -> None:
    for relative_path in list_regular_files(home_directory, patterns):
        remove_path(home_directory / relative_path)


def _copy_files(source_directory: Path, target_directory: Path, patterns: list[str]) -> bool:
    """Copy the files that match `patterns`, except logins. Return False if there is none or they cannot be copied."""
    try:
        paths = list_regular_files(source_directory, patterns)
        paths = [path for path in paths if not LOGIN_FILE_PATTERN.fullmatch(path.name)]
        if sum((source_directory / path).stat().st_size for path in paths) > MAX_CONVERSATION_BYTES:
            return False
        for path in paths:
            shutil.copyfile(source_directory / path, prepare_home_path(target_directory, path))
    except OSError as error:
        logger.debug("Copying the conversation in %s failed: %s", source_directory, error)
        return False
    return bool(paths)
