"""The repository's instructions, settings and hooks for agents, which must come from the run's base commit.

An agent loads them from its checkout, where the change under review, or an earlier task, may have edited them.
"""

import asyncio
import os
import posixpath
import re
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from cockpit_tui.checkouts.checkout import Checkout
from cockpit_tui.checkouts.copied_files import CopiedFiles
from cockpit_tui.concurrency import await_shielded
from cockpit_tui.filesystem import remove_path, resolve_path_within
from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.records.dispatch import DispatchRequest
from cockpit_tui.repo.git import Git, join_nul_terminated

PROGRAM_NAMES = ("claude", "codex", "gemini", "opencode", "agents", "cursor", "qwen", "goose", "kiro")
INSTRUCTION_FILE_NAMES = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "AGENTS.override.md", "GEMINI.md", "QWEN.md")
_IMPORT_PATTERN = re.compile(r"(?<!\S)@([\w./-]*\w)")
_COMMAND_PATTERN = re.compile(r"""\bcommand["']?\s*[=:]\s*("(?:\\.|[^"\\])*"|.*)""")
_PATH_PATTERN = re.compile(r"[\w./-]+")
_VARIABLE_PATTERN = re.compile(r"""\$\{?\w+\}?[\\"']*/""")
_SYMLINK_MODE = "120000"
_loaded_paths_cache: dict[tuple[str, str], set[str]] = {}


class AgentConfigFiles:
    """The files of one checkout that configure the worker's program, or any well-known agent."""

    def __init__(
        self, request: DispatchRequest, config: WorkerConfig, checkout: Checkout, copied_files: CopiedFiles
    ) -> None:
        self._base_commit, self._start_commit = request.run_base or request.start.base, request.start.commit
        self._checkout, self._git, self._copied_files = checkout, checkout.git, copied_files
        program_name = Path(config.command[0]).name.lower().removesuffix("-acp") if config.command else config.agent
        self._program_name = program_name
        names = [*PROGRAM_NAMES, program_name]
        self._directory_names = {f".{name}" for name in names}
        self._root_names = {".env", ".mcp.json"} | self._directory_names
        self._root_names |= {
            f"{prefix}{name}.{suffix}"
            for name in ("opencode", program_name)
            for prefix in ("", ".")
            for suffix in ("json", "jsonc", "toml", "yaml", "yml")
        }

    async def read_changed_instructions(self) -> dict[str, str]:
        """Return the base commit's text, or "", of each instruction file that differs in the checkout, by its path."""
        if self._base_commit == self._start_commit:
            return {}
        paths = await asyncio.to_thread(self._list_changed_paths)
        return {path: await self._read_base_file(path) for path in paths if _is_instruction_file(path)}

    async def _read_base_file(self, path: str) -> str:
        """Return the text of `path` at the base commit, following symlinks, or "" if it does not exist."""
        result = await self._git.run_command_async(
            "cat-file", "--batch", "--follow-symlinks", stdin=f"{self._base_commit}:{path}\n"
        )
        header, _, text = result.stdout.decode(errors="replace").partition("\n")
        return text.strip() if " blob " in header else ""

    @asynccontextmanager
    async def use_base_versions(self) -> AsyncIterator[list[str]]:
        """Give the checkout the base commit's configuration for the duration, and yield the paths that changed."""
        if self._base_commit == self._start_commit:
            yield []
            return
        changed_paths = await asyncio.to_thread(self._list_changed_paths)
        # The setup command ran the author's code, so it may have written configuration too.
        generated_paths = await self._git.get_output_entries(
            "ls-files", "-z", "--others", "--modified", "--directory", "--", *self._root_names
        )
        generated_paths = [path.rstrip("/") for path in generated_paths if not self._copied_files.overlaps_path(path)]
        if not (paths := sorted({*changed_paths, *generated_paths})):
            yield []
            return
        with tempfile.TemporaryDirectory(dir=self._checkout.root_directory) as directory:
            try:
                await await_shielded(asyncio.to_thread(self._write_base_versions, paths, Path(directory)))
                yield changed_paths
            finally:
                self._restore_paths(paths, Path(directory))

    def _write_base_versions(self, paths: list[str], backup_directory: Path) -> None:
        working_directory = self._checkout.working_directory
        for index, path in enumerate(paths):
            if (source := resolve_path_within(working_directory, path)) and source.exists(follow_symlinks=False):
                source.rename(backup_directory / str(index))
        git = self._git.with_work_tree(working_directory, backup_directory / "index")
        git.run_command("read-tree", self._base_commit)
        base_paths = _list_file_modes(git, self._base_commit).keys() & set(paths)
        git.run_command("checkout-index", "--force", "-z", "--stdin", stdin=join_nul_terminated(sorted(base_paths)))

    def _restore_paths(self, paths: list[str], backup_directory: Path) -> None:
        """Move the originals of `paths` back, because a reset does not recreate the setup command's output."""
        for index, path in enumerate(paths):
            backup_path = backup_directory / str(index)
            target = resolve_path_within(self._checkout.working_directory, path)
            if target and target.parent.is_dir() and backup_path.exists(follow_symlinks=False):
                remove_path(target)
                backup_path.rename(target)

    def _list_changed_paths(self) -> list[str]:
        """Return the configuration files, and the files that they load, that differ from the base commit."""
        output = self._git.run_command("diff-tree", "-r", "--name-only", "-z", self._base_commit, self._start_commit)
        changed_paths = os.fsdecode(output.stdout).split("\0")[:-1]
        cache_key = self._base_commit, self._program_name
        if cache_key not in _loaded_paths_cache:
            _loaded_paths_cache[cache_key] = _find_loaded_paths(self._git, self._base_commit, self._is_config_path)
        prefixes = tuple(f"{path}/" for path in _loaded_paths_cache[cache_key])
        return [path for path in changed_paths if self._is_config_path(path) or f"{path}/".startswith(prefixes)]

    def _is_config_path(self, path: str) -> bool:
        # The file system may ignore case.
        parts = path.lower().split("/")
        return (
            path.lower() in self._root_names
            or any(parts[-1] == name.lower() for name in INSTRUCTION_FILE_NAMES)
            or not self._directory_names.isdisjoint(parts)
        )


def _find_loaded_paths(git: Git, commit: str, is_config_path: Callable[[str], bool]) -> set[str]:
    """Return the symlink targets, `@` imports and hook scripts that the configuration at `commit` refers to."""
    modes_by_path = _list_file_modes(git, commit)
    pending_paths = [path for path in modes_by_path if is_config_path(path)]
    loaded_paths = set(pending_paths)
    while pending_paths:
        path = pending_paths.pop()
        is_symlink = modes_by_path[path] == _SYMLINK_MODE
        is_instructions = _is_instruction_file(path)
        if not (is_symlink or is_instructions or path.endswith((".json", ".jsonc", ".toml", ".yaml", ".yml"))):
            continue
        text = git.run_command("cat-file", "blob", f"{commit}:{path}").stdout.decode(errors="replace")
        if is_symlink or is_instructions:
            names = [text] if is_symlink else _IMPORT_PATTERN.findall(text)
            references = {posixpath.normpath(posixpath.join(posixpath.dirname(path), name)) for name in names}
        else:
            commands = _VARIABLE_PATTERN.sub("", " ".join(_COMMAND_PATTERN.findall(text)))
            references = set(map(posixpath.normpath, _PATH_PATTERN.findall(commands)))
        # Only a symlink loads a directory. A command that names one, such as `ruff check src`, does not.
        references = (references if is_symlink else references & modes_by_path.keys()) - loaded_paths
        loaded_paths |= references
        prefixes = tuple(f"{reference}/" for reference in references)
        pending_paths += [name for name in modes_by_path if f"{name}/".startswith(prefixes)] if prefixes else []
    return loaded_paths


def _is_instruction_file(path: str) -> bool:
    """Return whether the configuration file `path` is in every prompt, unlike a skill or a command."""
    return path.endswith(".md") and {"skills", "commands", "agents"}.isdisjoint(path.split("/"))


def _list_file_modes(git: Git, commit: str) -> dict[str, str]:
    """Return the mode of each file and symlink at `commit`, by its path."""
    listing = os.fsdecode(git.run_command("ls-tree", "-rz", commit).stdout)
    entries = (entry.split("\t", 1) for entry in listing.split("\0")[:-1])
    return {path: metadata[:6] for metadata, path in entries if " blob " in metadata}
