"""An agent's home directory for one dispatch, with the user's settings (read-only) and login."""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from cockpit_tui.process.output import SecretMasker
from cockpit_tui.workers.home_files import prepare_home_path
from cockpit_tui.workers.vendors.login import LoginFileCopy, extract_tokens, replace_file
from cockpit_tui.workers.vendors.token_endpoint import PLACEHOLDER_REFRESH_TOKEN


class HomeDirectory:
    def __init__(self, root: Path, secret_masker: SecretMasker) -> None:
        self.root, self._secret_masker = root, secret_masker
        self.readable_paths: list[Path] = []
        self.writable_paths: list[Path] = []
        self._login_copies: list[LoginFileCopy] = []
        self._login_directory_fds: dict[str, int] = {}

    def prepare_path(self, relative_path: str) -> Path:
        return prepare_home_path(self.root, relative_path)

    def write_file(self, relative_path: str, text: str) -> Path:
        """Write `text` to a new file at `relative_path`, and return its absolute path."""
        path = self.prepare_path(relative_path)
        path.write_text(text, encoding="utf-8")
        return path

    def link_read_only_entries(self, user_directory: Path, names: Iterable[str], relative_directory: str) -> None:
        """Link those of `names` that exist in `user_directory` into `relative_directory`, with read access only."""
        for name in names:
            source = user_directory / name
            if not source.exists():
                continue
            self.prepare_path(f"{relative_directory}/{source.name}").symlink_to(source)
            self.readable_paths.append(source)
            if source.is_dir():  # dotfile managers and skill installers fill these directories with symlinks
                self.readable_paths += filter(Path.is_symlink, source.iterdir())

    def add_login_file(self, user_path: Path, relative_path: str) -> None:
        """Keep a copy of the login file `user_path` at `relative_path`."""
        path = self.prepare_path(relative_path)
        login_copy = LoginFileCopy(
            user_path.resolve(), os.open(path.parent, os.O_RDONLY), path.name, self._secret_masker
        )
        self._login_copies.append(login_copy)
        login_copy.sync_content()

    def write_login_file(self, relative_path: str, content: dict[str, Any]) -> None:
        """Create or atomically replace a login file that is never copied back. The agent may be running."""
        if relative_path not in self._login_directory_fds:
            self._login_directory_fds[relative_path] = os.open(self.prepare_path(relative_path).parent, os.O_RDONLY)
        data = json.dumps(content).encode()
        tokens = set(extract_tokens(data).values()) - {PLACEHOLDER_REFRESH_TOKEN}
        self._secret_masker.add_secrets(token for token in tokens if len(token) >= 16)
        replace_file(Path(relative_path).name, data, self._login_directory_fds[relative_path])

    def allow_keychain_access(self) -> None:
        """Make the macOS Keychain writable. macOS finds it through HOME, where the sandbox links writable paths."""
        if sys.platform == "darwin":
            self.writable_paths.append(Path.home() / "Library" / "Keychains")

    def sync_login_files(self) -> None:
        for login_copy in self._login_copies:
            login_copy.sync_content()

    def close(self) -> None:
        """Synchronize the login files a last time, and delete the agent's copies."""
        for login_copy in self._login_copies:
            login_copy.sync_content()
            with suppress(OSError):
                os.unlink(login_copy.file_name, dir_fd=login_copy.directory_fd)
            os.close(login_copy.directory_fd)
        for relative_path, directory_fd in self._login_directory_fds.items():
            with suppress(OSError):
                os.unlink(Path(relative_path).name, dir_fd=directory_fd)
            os.close(directory_fd)
