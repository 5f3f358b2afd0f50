"""Synchronization of the login files of an ACP agent, for which Cockpit knows no refresh command."""

import json
import os
import re
import secrets
import stat
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cockpit_tui.process.output import SecretMasker

MAX_LOGIN_FILE_BYTES = 1 << 20
REFRESH_RACE_SECONDS = 30
"""How long after the user's file lost a token a seat's refresh restores it. An older loss is a logout."""
_TOKEN_KEY_PATTERN = re.compile(r"token$|key$|^access$|^refresh$", re.IGNORECASE)


@dataclass
class LoginFileCopy:
    """The agent's copy of a login file, synchronized with the user's file in both directions.

    A symlink would not work: agents refresh by renaming a new file over the old one, which needs write access to the
    directory that also contains their hooks. A refresh token is single-use, so all seats and the user need the new one.
    """

    user_path: Path
    directory_fd: int
    """The directory of the copy, kept open so that the agent cannot redirect Cockpit by replacing it with a symlink."""
    file_name: str
    secret_masker: SecretMasker
    synced_content: bytes = b""

    def sync_content(self) -> None:
        """Add the agent's refreshed tokens to the user's file, and copy that file to the agent if it has changed."""
        with suppress(OSError):  # the next call retries
            user_content = self.user_path.read_bytes()
            if self.synced_content and (merged_content := self._merge_agent_content(user_content)) != user_content:
                replace_file(str(self.user_path), user_content := merged_content)
            # A partially written file has no tokens.
            if user_content != self.synced_content and (tokens := extract_tokens(user_content)):
                self.secret_masker.add_secrets(token for token in tokens.values() if len(token) >= 16)
                if user_content != self._read_agent_content():
                    replace_file(self.file_name, user_content, self.directory_fd)
                self.synced_content = user_content

    def _read_agent_content(self) -> bytes:
        with suppress(OSError):
            return read_regular_file(self.file_name, directory_fd=self.directory_fd)
        return b""

    def _merge_agent_content(self, user_content: bytes) -> bytes:
        """Return `user_content` with the agent's changes since `synced_content`, except where the user's are newer."""
        agent_content = self._read_agent_content()
        if agent_content in (self.synced_content, user_content):
            return user_content
        old_tokens, agent_tokens, user_tokens = map(extract_tokens, (self.synced_content, agent_content, user_content))
        # A seat that loses a refresh race may clear its copy, which must not log the user out.
        if not agent_tokens.keys() >= old_tokens.keys():
            return user_content
        if user_content == self.synced_content:
            return agent_content
        # The user's own agent may have lost that race and cleared its tokens, or refreshed another provider's.
        is_recent = time.time() - self.user_path.stat().st_mtime < REFRESH_RACE_SECONDS
        refreshed_paths = [path for path, token in old_tokens.items() if agent_tokens[path] != token]
        if not refreshed_paths or not all(
            user_tokens[path] == old_tokens[path] if path in user_tokens else is_recent for path in refreshed_paths
        ):
            return user_content
        with suppress(ValueError, TypeError):
            old_login, agent_login = json.loads(self.synced_content), json.loads(agent_content)
            changes = {key: value for key, value in agent_login.items() if value != old_login.get(key)}
            return json.dumps(json.loads(user_content) | changes, indent=2).encode()
        return user_content


def extract_tokens(content: bytes) -> dict[str, str]:
    """Return the secrets in the `content` of a JSON login file, by their key path."""

    def collect_tokens(value: Any, key_path: str) -> dict[str, str]:
        tokens: dict[str, str] = {}
        if isinstance(value, dict):
            for key, child in value.items():
                tokens |= collect_tokens(child, f"{key_path}/{key}")
        elif value and isinstance(value, str) and _TOKEN_KEY_PATTERN.search(key_path.rpartition("/")[2]):
            tokens[key_path] = value
        return tokens

    try:
        return collect_tokens(json.loads(content), "")
    except ValueError, RecursionError:
        return {}


def read_regular_file(
    path: str | Path, offset: int = 0, max_bytes: int = MAX_LOGIN_FILE_BYTES, directory_fd: int | None = None
) -> bytes:
    """Read up to `max_bytes` at `offset` from a file that an agent may have replaced with a symlink or a FIFO."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory_fd), "rb") as file:
        return os.pread(file.fileno(), max_bytes, offset) if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else b""


def replace_file(path: str, content: bytes, directory_fd: int | None = None) -> None:
    """Replace `path` atomically with a file of `content` that only the user can read."""
    temp_path = f"{path}.{secrets.token_hex(4)}"
    with open(os.open(temp_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory_fd), "wb") as file:
        file.write(content)
    os.replace(temp_path, path, src_dir_fd=directory_fd, dst_dir_fd=directory_fd)
