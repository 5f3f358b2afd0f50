"""The ignored files that are copied into checkouts, such as `.env`, and the redaction of their secrets from commits."""

import asyncio
import codecs
import os
import re
import shutil
from pathlib import Path

from cockpit_tui.checkouts.large_files import find_secrets_in_large_file, iter_overlapping_chunks
from cockpit_tui.checkouts.secret_detection import find_secrets_in_file
from cockpit_tui.checkouts.settings_files import parse_settings
from cockpit_tui.filesystem import remove_path, resolve_path_within
from cockpit_tui.process.output import SecretMasker
from cockpit_tui.process.secret_matcher import SecretMatcher
from cockpit_tui.repo.object_store import GitObjectStore

# The literal is split so that the diff guards do not find the marker in this file. Snapshots store it, so it is fixed.
REDACTION_MARKER = "[a secret that Cockpit " + "took out]"
MAX_SETTINGS_FILE_BYTES = 256 << 10
MAX_KEY_FILE_BYTES = 16 << 10
MIN_KEY_LENGTH = 16
MIN_SECRET_FILE_BYTES = 8


class CopiedFiles:
    """The files and directories at `paths`, which are relative to the repository's root."""

    def __init__(self, object_store: GitObjectStore, paths: list[str]) -> None:
        self._object_store = object_store
        self._repository_root = object_store.repository.root
        self.paths = [os.path.normpath(path) for path in paths]
        self._secret_masker: SecretMasker | None = None
        self._matcher = SecretMatcher()
        self._loaded_versions: set[tuple[Path, int]] = set()
        self._load_lock = asyncio.Lock()

    async def load_secrets(self, secret_masker: SecretMasker) -> None:
        """Keep the secrets of the copied files and of `secret_masker` out of commits, and mask the former."""
        if not self._secret_masker:
            self._secret_masker = secret_masker
            self._matcher.add_secrets(key for key in secret_masker.secrets if len(key) >= MIN_KEY_LENGTH)
        await self.refresh_secrets()

    async def refresh_secrets(self) -> None:
        """Add the secrets of each copied file that is new or has changed. Values that HEAD contains are excluded."""
        if not self.paths or not self._secret_masker:
            return
        async with self._load_lock:
            versions = await asyncio.to_thread(self._list_file_versions) - self._loaded_versions
            values, whole_files = await asyncio.to_thread(_read_secrets, [file for file, _ in versions])
            if values:
                values -= await self._find_committed_values(values)
            # A binary key file has no values to mask, but a command can print it in base64.
            self._secret_masker.add_secrets(values | set(filter(_is_binary_key, whole_files)))
            self._matcher.add_secrets(values | whole_files)
            self._loaded_versions |= versions

    def _list_file_versions(self) -> set[tuple[Path, int]]:
        sources = [self._repository_root / path for path in self.paths]
        files = [file for source in sources for file in (source, *source.rglob("*")) if file.is_file()]
        return {(file, file.stat().st_mtime_ns) for file in files}

    def overlaps_path(self, path: str) -> bool:
        """Return whether the relative `path` is a copied file, is inside one, or contains one."""
        return any(Path(path).is_relative_to(name) or Path(name).is_relative_to(path) for name in self.paths)

    def copy_into_checkout(self, checkout_directory: Path) -> None:
        for path, target in self._list_targets(checkout_directory):
            source = self._repository_root / path
            remove_path(target)
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, target)
            elif source.exists():
                shutil.copy2(source, target)

    def remove_from_checkout(self, checkout_directory: Path) -> None:
        for _, target in self._list_targets(checkout_directory):
            remove_path(target)

    def find_leaked_secrets(self, checkout_directory: Path, paths: list[str]) -> dict[str, list[bytes]]:
        """Return the secrets that each of `paths` contains, as they are encoded there, longest first."""
        if not self._matcher.secrets:
            return {}
        secrets_by_path = {}
        for path in paths:
            file = resolve_path_within(checkout_directory, path)
            if file and not file.is_symlink() and file.is_file():
                matches = {
                    text[start:end].encode(errors="surrogateescape")
                    for text in map(_decode_content, iter_overlapping_chunks(file))
                    for start, end in self._matcher.find_spans(text)
                }
                if matches:
                    secrets_by_path[path] = sorted(matches, key=len, reverse=True)
        return secrets_by_path

    async def redact_secrets(
        self, checkout_directory: Path, secrets_by_path: dict[str, list[bytes]], base: str
    ) -> None:
        """Replace each secret that is not in the file at `base` with `REDACTION_MARKER`, which guards reject."""
        for path, secrets in secrets_by_path.items():
            base_content = os.fsencode(await self._object_store.read_file(base, path))
            file = checkout_directory / path
            content, mode = file.read_bytes(), file.stat().st_mode
            for secret in secrets:
                if secret not in base_content:
                    content = content.replace(secret, REDACTION_MARKER.encode())
            file.unlink()  # it may be a hard link, or read-only
            file.write_bytes(content)
            file.chmod(mode)

    async def _find_committed_values(self, values: set[str]) -> set[str]:
        arguments = ("grep", "--fixed-strings", "--only-matching", "-hI", "-f", "-", "HEAD")
        output = await self._object_store.repository.git(
            *arguments, stdin="\n".join(values), allowed_exit_codes=(0, 1, 128)
        )
        return set(output.split("\n"))

    def _list_targets(self, checkout_directory: Path) -> list[tuple[str, Path]]:
        """Pair each copied path with its location in `checkout_directory`, omitting those behind a symlink."""
        return [(path, target) for path in self.paths if (target := resolve_path_within(checkout_directory, path))]


def _read_secrets(files: list[Path]) -> tuple[set[str], set[str]]:
    """Return the secret values in `files`, and the content of each file that is not just ordinary settings."""
    values: set[str] = set()
    whole_files: set[str] = set()
    for file in files:
        if file.stat().st_size > MAX_SETTINGS_FILE_BYTES:
            values |= find_secrets_in_large_file(file)
            continue
        content = file.read_bytes()
        text = _decode_content(content.strip())
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        decoded_text = content.decode("utf-16" if is_utf16 else "utf-8", errors="replace")
        is_binary = "\0" in decoded_text
        file_values = set() if is_binary else find_secrets_in_file(file.name, decoded_text)
        values |= file_values
        is_opaque = is_binary or _is_binary_key(text) or ("\n" in text and parse_settings(file.name, text) is None)
        if len(text) >= MIN_SECRET_FILE_BYTES and (file_values or is_opaque):
            whole_files.add(text)
    return values, whole_files


def _decode_content(content: bytes) -> str:
    return content.decode(errors="surrogateescape")


def _is_binary_key(text: str) -> bool:
    return len(text) <= MAX_KEY_FILE_BYTES and bool(re.search("[\0\udc80-\udcff]", text))
