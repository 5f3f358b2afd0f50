"""All-or-nothing updates of the user's working tree.

git replaces a file by unlinking it, so a hard link preserves the old version. A rollback then needs neither disk
space nor a filter. The journal stays until the update has ended, so the next `apply` can roll back after a kill.
"""

import hashlib
import os
import re
import shlex
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from cockpit_tui.filesystem import (
    remove_path,
    resolve_path_within,
    try_lock_file,
    wait_for_file_lock,
    write_text_atomically,
)
from cockpit_tui.records.base import Record
from cockpit_tui.records.errors import UserError
from cockpit_tui.repo.git import Git, GitError, join_nul_terminated
from cockpit_tui.repo.git_rules import list_configured_filters, read_filter_attributes
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.repository import Repository

CHILD_EXIT_TIMEOUT_SECONDS = 120


class ApplyLockedError(UserError):
    """The apply lock is held by another process."""


class UpdateJournal(Record):
    """A JSON file that exists while the working tree may be between `old_commit` and `new_commit`."""

    head: str
    old_commit: str
    new_commit: str
    updates_index: bool


@asynccontextmanager
async def acquire_apply_lock(repository: Repository) -> AsyncIterator[int]:
    """Hold the lock of `apply` and `clean`, once the children of a killed `apply` have exited.

    Yield the descriptor that children must inherit. Raises `ApplyLockedError`.
    """
    directory = repository.workspace_directory
    with (
        (directory / "apply.lock").open("a") as lock_file,
        (directory / "apply-children.lock").open("a") as children_lock,
    ):
        if not try_lock_file(lock_file):
            raise ApplyLockedError(
                "Another `cockpit apply` or `cockpit clean` is in progress. Try again when it has ended."
            )
        if not await wait_for_file_lock(children_lock, CHILD_EXIT_TIMEOUT_SECONDS):
            raise ApplyLockedError(f"git still holds {children_lock.name} for an earlier `cockpit apply`. Try again.")
        yield children_lock.fileno()


class WorkingTreeUpdater:
    """The journal and backups of one worktree. The caller holds the lock of `acquire_apply_lock`."""

    def __init__(self, object_store: GitObjectStore, lock_fd: int) -> None:
        self._object_store = object_store
        self._repository = repository = object_store.repository
        self._lock_fd = lock_fd
        git_directory = os.fsdecode(repository.git.run_command("rev-parse", "--absolute-git-dir").stdout[:-1])
        self._directory = Path(git_directory) / "cockpit-apply"
        self._journal_path = self._directory / "journal"
        self._backup_directory = self._directory / "old"
        self._smudged_directory = self._directory / "new"

    @asynccontextmanager
    async def open_transaction(self, git: Git, journal: UpdateJournal) -> AsyncIterator[Git]:
        """Yield the variant of `git` that must write the files. A failure rolls back, and raises `UserError`."""
        if await self._repository.resolve_commit("HEAD") != journal.head:
            raise UserError("Nothing was changed, because your HEAD moved meanwhile. Apply again.")
        try:
            paths = await self._object_store.list_changed_paths(journal.old_commit, journal.new_commit)
            self._directory.mkdir()
            await self._smudge_files(journal.new_commit, paths)
            for path in paths:
                self._back_up_file(path)
            write_text_atomically(self._journal_path, journal.model_dump_json())
            yield self._configure_git(git)
        except (GitError, OSError) as error:
            await self.roll_back(cause=f"{error}\n")
            raise UserError(f"Nothing was changed. Fix the cause, then apply again.\n{error}") from None
        self._discard_journal()

    async def roll_back(self, cause: str = "") -> None:
        """Undo an unfinished update, if there is one. A file that the user has edited or committed since is kept."""
        try:
            if self.has_journal:
                await self._restore_files(UpdateJournal.model_validate_json(self._journal_path.read_bytes()))
            self._discard_journal()
        except (GitError, OSError) as error:
            raise UserError(
                f"{cause}Your files are partly updated, and restoring them failed: {error}\n"
                f"The old versions are in {self._backup_directory}. Fix the cause, then apply again to finish."
            ) from None

    @property
    def has_journal(self) -> bool:
        return self._journal_path.exists()

    def _discard_journal(self) -> None:
        self._journal_path.unlink(missing_ok=True)
        remove_path(self._directory)

    def _list_smudge_filters(self) -> list[str]:
        config = self._repository.git_config
        return [name for name in list_configured_filters(config) if config.get(f"filter.{name}.smudge")]

    async def _smudge_files(self, commit: str, paths: list[str]) -> None:
        """Run the filters before any file changes, since the update may replace their scripts with an agent's."""
        if not (filter_names := self._list_smudge_filters()):
            return
        git = self._repository.git.with_work_tree(self._repository.root, self._directory / "index")
        written_paths = sorted(set(paths).intersection(await self._object_store.list_files(commit)))
        filters = await read_filter_attributes(git, commit, written_paths)
        stdin = join_nul_terminated(path for path, name in filters.items() if name in filter_names)
        await git("checkout-index", f"--prefix={self._smudged_directory}/", "-z", "--stdin", stdin=stdin)

    def _configure_git(self, git: Git) -> Git:
        """Return a `git` that uses the smudged files, and that holds the lock if it outlives Cockpit."""
        command = f"cat >/dev/null; cat {shlex.quote(str(self._smudged_directory)).replace('%', '%%')}/%f"
        settings = ["core.trustCtime=false"]  # creating a hard link changes the ctime
        settings += [f"filter.{name}.smudge={command}" for name in self._list_smudge_filters()]
        settings += self._list_backup_script_settings()
        # After Cockpit is killed, progress output would terminate git with SIGPIPE.
        env = {**git.env, "GIT_PROGRESS_DELAY": "86400"}
        return replace(git, env=env, extra_settings=tuple(settings), inherited_lock_fds=[self._lock_fd])

    def _list_backup_script_settings(self) -> list[str]:
        """Return the overrides with which a `process` or `clean` filter runs the backup of a script that is updated."""
        root, config, settings = self._repository.root, self._repository.git_config, []
        backup_prefix = shlex.quote(os.path.relpath(self._backup_directory, root))
        path_pattern = re.compile(rf"(?<![\w./-])((?:\.|{re.escape(str(root))})?/)?([\w.][\w./-]*)")

        def substitute_backup(match: re.Match[str]) -> str:
            has_backup = ".." not in Path(match[2]).parts and os.path.isfile(self._backup_directory / match[2])
            return f"{match[1] or ''}{backup_prefix}/{match[2]}" if has_backup else match[0]

        for name in list_configured_filters(config):
            for key in (f"filter.{name}.process", f"filter.{name}.clean"):
                if (command := path_pattern.sub(substitute_backup, config.get(key, ""))) != config.get(key, ""):
                    settings.append(f"{key}={command}")
                    if key.endswith(".process"):  # otherwise git writes the unfiltered content after a failure
                        settings.append(f"filter.{name}.required=true")
        return settings

    def _find_file(self, path: str) -> Path | None:
        """Return `path` in the working tree if it is a file or a symlink, and no parent is a symlink."""
        file = resolve_path_within(self._repository.root, path)
        return file if file and (os.path.islink(file) or os.path.isfile(file)) else None

    def _back_up_file(self, path: str) -> None:
        if file := self._find_file(path):
            backup = self._backup_directory / path
            backup.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(file, backup, follow_symlinks=False)
            except OSError:  # the filesystem has no hard links, or the git directory is on another one
                shutil.copy2(file, backup, follow_symlinks=False)

    async def _restore_files(self, journal: UpdateJournal) -> None:
        root, list_changed_paths = self._repository.root, self._object_store.list_changed_paths
        head = await self._repository.resolve_commit("HEAD") or journal.head
        paths = set(await list_changed_paths(journal.old_commit, journal.new_commit))
        paths -= set(await list_changed_paths(journal.head, head))  # this is all of them if the branch was moved
        listing = await self._object_store.git.get_output_entries("ls-tree", "-r", "-z", journal.new_commit)
        blob_ids = {path: metadata.split()[2] for metadata, path in (entry.split("\t", 1) for entry in listing)}
        for path in sorted(paths & blob_ids.keys()):
            if (file := self._find_file(path)) and await self._was_written_by_git(path, file, blob_ids[path]):
                file.unlink()
        for path in sorted(paths, reverse=True):  # children first, since a directory may have replaced a file
            for parent in Path(path).parents[:-1]:
                with suppress(OSError):
                    (root / parent).rmdir()
        for path in paths:
            backup, file = resolve_path_within(self._backup_directory, path), resolve_path_within(root, path)
            if backup and (backup.is_symlink() or backup.is_file()) and file and not os.path.lexists(file):
                file.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(backup, file)
        if journal.updates_index and head == journal.head:
            git = self._repository.git
            options = ("diff-index", "--cached", "--name-only", "-z")
            if paths.isdisjoint(await git.get_output_entries(*options, journal.new_commit)):
                await git("read-tree", "-m", "-i", journal.new_commit, journal.old_commit)

    async def _was_written_by_git(self, path: str, file: Path, blob_id: str) -> bool:
        """Return whether `file` is the new version of `path`, which may be truncated, and not the user's."""
        backup = self._backup_directory / path
        if os.path.lexists(backup) and _get_file_signature(backup) == _get_file_signature(file):
            return False
        content = os.fsencode(os.readlink(file)) if file.is_symlink() else file.read_bytes()
        if hashlib.new(self._repository.object_format, b"blob %d\0%s" % (len(content), content)).hexdigest() == blob_id:
            return True
        git = replace(self._configure_git(self._repository.git), inherited_lock_fds=[])
        result = await git.run_command_async(
            "cat-file", "--filters", f"--path={path}", blob_id, allowed_exit_codes=(0, 128)
        )
        return result.stdout.startswith(content)


def _get_file_signature(path: Path) -> tuple[int, int, int]:
    """Return the metadata that both a hard link and a copy preserve."""
    stat_result = path.lstat()
    return stat_result.st_mode, stat_result.st_size, stat_result.st_mtime_ns
