"""A reusable checkout, which can be reset to a commit and stored as a snapshot."""

import asyncio
import os
import re
import shutil
from pathlib import Path

from cockpit_tui.checkouts.copied_files import CopiedFiles
from cockpit_tui.checkouts.result_files import ResultFileSelector, get_omission_list_path
from cockpit_tui.concurrency import await_shielded
from cockpit_tui.filesystem import (
    TreeMetadata,
    read_tree_metadata,
    remove_path,
    resolve_path_within,
    restore_owner_permissions,
    write_text_atomically,
)
from cockpit_tui.records.base import Record
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.repo.git import GitError, join_nul_terminated
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.submodules import SubmoduleExpander
from cockpit_tui.repo.working_tree_status import BUILD_ARTIFACT_PATTERNS, list_changed_files, remove_untracked_files


class CheckoutLease(Record):
    """A JSON file that exists while the checkout may have an agent's changes that no ref contains yet."""

    ref: str
    base: str
    named_paths: list[str] = []


class SetupState(Record):
    """A JSON file that records the last run of the setup command."""

    digest: str = ""
    """A digest of the command and the dependency files."""
    products: list[str] = []
    """The paths that the command created, which resets preserve."""


class Checkout:
    """A directory in which commands can access only `working_directory` and `temp_directory`."""

    def __init__(
        self,
        root_directory: Path,
        object_store: GitObjectStore,
        copied_files: CopiedFiles,
        submodules: SubmoduleExpander,
    ) -> None:
        self.root_directory = root_directory
        self.working_directory = root_directory / "files"
        self.temp_directory = root_directory / "tmp"
        self._git_directory = self.working_directory / ".git"
        self._index_path = root_directory / "index"
        self._lease_path = root_directory / "lease"
        self._setup_state_path = root_directory / "prepared"
        self._object_store = object_store
        self._copied_files = copied_files
        self._submodules = submodules
        self.git = object_store.git.with_work_tree(self.working_directory, self._index_path)
        self.current_tree = ""
        """The tree of the last reset or snapshot."""
        self._matches_current_tree: bool | None = None
        """Whether the files matched `current_tree` after cleaning. None until the checkout is cleaned."""
        self._git_directory_metadata: TreeMetadata = {}
        """The state of the git directory after the last reset."""
        self.setup_state = SetupState()
        if self._setup_state_path.exists():
            self.setup_state = SetupState.model_validate_json(self._setup_state_path.read_bytes() or "{}")

    async def reset_to_commit(self, commit: str, head: str | None = None) -> None:
        """Leave only the files of `commit`, the copied files and setup's output. With `head`, stage `commit` on it."""
        assert not self.active_lease, "a reset would discard the changes of an open lease"
        await self._object_store.import_commits(commit, head or commit)
        expanded_commit = await self._submodules.expand_gitlinks(commit)
        submodule_commits = await self._submodules.get_submodule_commits(commit)
        tree = await self._object_store.get_tree(commit) if expanded_commit == commit else expanded_commit
        await await_shielded(asyncio.to_thread(self._reset_files, commit, head or commit, tree, submodule_commits))

    def _reset_files(self, commit: str, head: str, tree: str, submodule_commits: dict[str, str | None]) -> None:
        try:
            self._check_out_tree(tree)
        except GitError, PermissionError:  # a command removed permissions, or a power failure corrupted the index
            restore_owner_permissions(self.working_directory)
            remove_path(self._index_path)
            self._check_out_tree(tree)
        self._object_store.initialize_git_directory(self._git_directory, head, self._list_exclude_patterns())
        if submodule_commits:
            # Cockpit's index has the submodules' files, but commands expect gitlinks.
            self._load_index(self.working_directory, commit)
            for path, submodule_commit in submodule_commits.items():
                self._initialize_submodule(self.working_directory / path, submodule_commit)
        else:
            shutil.copy2(self._index_path, self._git_directory / "index")
        self._git_directory_metadata = read_tree_metadata(self._git_directory)
        self.temp_directory.mkdir(mode=0o700)  # programs require this mode of XDG_RUNTIME_DIR
        self._copied_files.copy_into_checkout(self.working_directory)

    def _initialize_submodule(self, directory: Path, commit: str | None) -> None:
        """Make `directory` a repository at `commit`, or an empty directory if `commit` is unavailable."""
        remove_path(directory / ".git" if commit else directory)
        directory.mkdir(exist_ok=True)
        if commit:
            exclude_patterns = self._list_exclude_patterns()
            self._object_store.initialize_git_directory(directory / ".git", commit, exclude_patterns, shallow=True)
            self._load_index(directory, commit)

    def _load_index(self, directory: Path, commit: str) -> None:
        self.git.with_work_tree(directory, directory / ".git" / "index").run_command("read-tree", commit)

    def _check_out_tree(self, tree: str) -> None:
        if self._matches_current_tree is None:
            self.clean_working_directory()
        rules_path, rules_digest = self.root_directory / "rules", self._object_store.repository.git_rules.digest
        if rules_digest != (rules_path.read_text() if rules_path.exists() else ""):
            remove_path(self._index_path)  # the files were written with other filters, so git must rewrite them all
            self._matches_current_tree = False
            write_text_atomically(rules_path, rules_digest)
        is_up_to_date = self._matches_current_tree and self.current_tree == tree
        self._matches_current_tree = None
        self.current_tree = ""  # stays unknown if read-tree fails
        if not is_up_to_date:
            self.git.run_command("read-tree", "--reset", "-u", tree)
        self.current_tree = tree

    def clean_working_directory(self) -> None:
        """Remove the files that the last command added. This part of a reset needs no commit, so it can run early."""
        was_used = self.working_directory.exists()
        self.working_directory.mkdir(parents=True, exist_ok=True)
        # Creating directories is slow, so a git directory with unchanged metadata stays. A reset rewrites its files.
        metadata = self._git_directory_metadata
        is_reusable = metadata and read_tree_metadata(self._git_directory) == metadata
        remove_path(self._git_directory / "index" if is_reusable else self._git_directory)
        remove_path(self.temp_directory)
        remove_path(self._index_path.with_suffix(".lock"))
        self._matches_current_tree = was_used and remove_untracked_files(self.git, self._list_setup_patterns())

    def remove_copied_files(self) -> None:
        self._copied_files.remove_from_checkout(self.working_directory)

    def save_setup_state(self, setup_state: SetupState) -> None:
        self.setup_state = setup_state
        self._matches_current_tree = None
        write_text_atomically(self._setup_state_path, setup_state.model_dump_json())

    async def list_untracked_paths(self) -> list[str]:
        return await self.git.get_output_entries("ls-files", "--others", "--directory", "-z")

    async def write_tree(
        self,
        base: str,
        backup_directory: Path | None = None,
        *,
        only_paths: set[str] | None = None,
        selector: ResultFileSelector | None = None,
    ) -> str:
        """Store the working directory's files, or `only_paths`, and return the tree.

        The git directories of nested repositories move to `backup_directory`, or are deleted if it is None.
        `selector` adds the ignored files that the task requires, and omits those that must not land.
        """
        await self._object_store.import_commits(base)
        await self._submodules.expand_gitlinks(base)
        submodule_commits = await self._submodules.get_submodule_commits(base)
        empty_submodules = [path for path, commit in submodule_commits.items() if not commit]

        def scan_changes() -> tuple[list[str], dict[str, list[bytes]]]:
            staged_paths = selector.list_force_added_paths(self._list_exclude_patterns()) if selector else []
            if selector:
                selector.record_copied_file_edits(staged_paths)
            paths = self._collect_changed_paths(empty_submodules, backup_directory)
            if selector:
                paths = selector.select_paths(paths, staged_paths)
            if only_paths is not None:
                paths = [path for path in paths if path in only_paths]
            return paths, self._copied_files.find_leaked_secrets(self.working_directory, paths)

        changed_paths, leaked_secrets = await await_shielded(asyncio.to_thread(scan_changes))
        await self._copied_files.redact_secrets(self.working_directory, leaked_secrets, base)
        tree = await await_shielded(asyncio.to_thread(self._store_paths, changed_paths))
        return await self._submodules.restore_gitlinks(tree, base, self.working_directory)

    def _collect_changed_paths(self, empty_submodules: list[str], backup_directory: Path | None) -> list[str]:
        """Remove the copied files and nested git directories, and return the paths that differ from the index."""
        self.current_tree = ""
        self.remove_copied_files()
        remove_path(self._index_path.with_suffix(".lock"))
        # git does not scan inside a gitlink, so an empty submodule that gained files becomes a plain directory.
        if populated_submodules := [
            path
            for path in empty_submodules
            if (self.working_directory / path).is_dir() and os.listdir(self.working_directory / path)
        ]:
            self.git.run_command("update-index", "--force-remove", "--", *populated_submodules)
        has_filters = bool(self._object_store.repository.git_rules.filter_names)
        while True:
            paths = list_changed_files(self.git, self._list_exclude_patterns(), has_filters=has_filters)
            nested_repositories = [path for path in paths if path.endswith("/")]
            if not nested_repositories:
                return paths
            for path in nested_repositories:  # git would store only a gitlink
                backup_path = backup_directory / path / ".git" if backup_directory else None
                _move_or_remove_path(self.working_directory / path / ".git", backup_path)

    def _store_paths(self, paths: list[str]) -> str:
        """Update `paths` in the index, and return the index's tree."""
        # git rejects a path whose parent is now a symlink, so such paths need --force-remove.
        if unreachable_paths := {path for path in paths if not resolve_path_within(self.working_directory, path)}:
            self._update_index(list(unreachable_paths), "--force-remove")
        if reachable_paths := [path for path in paths if path not in unreachable_paths]:
            options = ("--add", "--remove", "--replace")
            try:
                self._update_index(reachable_paths, *options)
            except GitError:
                restore_owner_permissions(self.working_directory)
                self._update_index(reachable_paths, *options)
        self.current_tree = self.git.run_command("write-tree").stdout.decode().strip()
        return self.current_tree

    def _update_index(self, paths: list[str], *options: str) -> None:
        self.git.run_command("update-index", *options, "-z", "--stdin", stdin=join_nul_terminated(paths))

    @property
    def active_lease(self) -> CheckoutLease | None:
        return CheckoutLease.model_validate_json(self._lease_path.read_bytes()) if self._lease_path.exists() else None

    def open_lease(self, lease: CheckoutLease) -> None:
        remove_path(get_omission_list_path(self._object_store.repository.state_directory, lease.ref))
        write_text_atomically(self._lease_path, lease.model_dump_json())

    async def close_lease(self) -> Snapshot:
        """Create the snapshot and point the lease's ref at it. The agent's processes must have exited."""
        lease = self.active_lease
        assert lease
        backup_directory = self.get_git_backup_directory(lease.ref)
        repository = self._object_store.repository
        selector = ResultFileSelector(
            self.git,
            lease.named_paths,
            self._copied_files.paths,
            repository.root,
            get_omission_list_path(repository.state_directory, lease.ref),
            backup_directory.with_name(f"{backup_directory.name}-omitted"),
        )
        tree = await self.write_tree(lease.base, backup_directory, selector=selector)
        snapshot = await self._object_store.create_snapshot(tree, lease.base, f"Snapshot {lease.ref}")
        if not snapshot.is_empty:
            await self._object_store.repository.set_ref(lease.ref, snapshot.commit)
        if _has_extra_refs(self._git_directory):
            _move_or_remove_path(self._git_directory, backup_directory / ".git")
        self._lease_path.unlink()
        return snapshot

    def get_git_backup_directory(self, ref: str) -> Path:
        """Return the directory for a dispatch's git directories that may have content which its snapshot lacks."""
        return self._object_store.repository.state_directory / "aside" / ref.removeprefix("refs/cockpit/")

    def _list_setup_patterns(self) -> list[str]:
        """Return a gitignore pattern for each path that the setup command created."""
        return ["/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) for path in self.setup_state.products]

    def _list_exclude_patterns(self) -> list[str]:
        return [*BUILD_ARTIFACT_PATTERNS, *self._list_setup_patterns()]


def _has_extra_refs(git_directory: Path) -> bool:
    """Return whether `git_directory` has a stash or another branch, which may contain changes that the files lack."""
    head_path = git_directory / "HEAD"
    if git_directory.is_symlink() or not head_path.is_file():
        return False
    ref_names = (path.relative_to(git_directory) for path in (git_directory / "refs").rglob("*") if path.is_file())
    return any(b"ref: %s\n" % os.fsencode(ref_name) != head_path.read_bytes() for ref_name in ref_names)


def _move_or_remove_path(source: Path, target: Path | None) -> None:
    if target:
        remove_path(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target)  # they may be on different file systems
    else:
        remove_path(source)
