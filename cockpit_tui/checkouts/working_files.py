"""Conversion between the user's working tree and commits. It uses a copy of the user's index, never the original."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from cockpit_tui.records.errors import UserError
from cockpit_tui.repo.apply import format_path_list
from cockpit_tui.repo.git import Git, join_nul_terminated
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.working_tree_status import BUILD_ARTIFACT_PATTERNS
from cockpit_tui.repo.working_tree_update import UpdateJournal, WorkingTreeUpdater


@dataclass
class WorkingFiles:
    """A snapshot of the user's working tree, with a `git` that uses the temporary index."""

    object_store: GitObjectStore
    git: Git
    head: str
    commit: str
    """HEAD, or a commit on top of it if any file differs."""

    async def update_to_commit(self, updater: WorkingTreeUpdater, commit: str) -> None:
        """Write all changes of `commit` or none. Raises `UserError` if an affected file changed after the snapshot."""
        root = self.object_store.repository.root
        added_paths = await self._list_changed_paths(commit, "A")
        written_paths = await self._list_changed_paths(commit, "AMT")
        # These exist but are not in the snapshot, so they are ignored files, which read-tree would overwrite.
        if blocking_paths := [
            path for path in added_paths if os.path.lexists(root / path) and not (root / path).is_dir()
        ]:
            raise UserError(
                "Nothing was changed, because these files would be overwritten. Move them, then apply again:\n"
                f"{format_path_list(blocking_paths)}"
            )
        journal = UpdateJournal(head=self.head, old_commit=self.commit, new_commit=commit, updates_index=False)
        async with updater.open_transaction(self.git, journal) as git:
            await git("update-index", "-q", "--refresh", allowed_exit_codes=(0, 1))
            await git("read-tree", "-m", "-u", self.commit, commit)
            # read-tree does not write the paths that a sparse checkout excludes.
            sparse_paths = join_nul_terminated(path for path in written_paths if not os.path.lexists(root / path))
            await git("checkout-index", "--ignore-skip-worktree-bits", "-z", "--stdin", stdin=sparse_paths)

    async def _list_changed_paths(self, commit: str, diff_filter: str) -> list[str]:
        return await self.object_store.git.get_output_entries(
            "diff-tree", "-r", "--name-only", "-z", self.commit, commit, f"--diff-filter={diff_filter}"
        )


@asynccontextmanager
async def snapshot_working_files(
    object_store: GitObjectStore, head: str, copied_paths: list[str]
) -> AsyncIterator[WorkingFiles]:
    """Yield a snapshot of the working tree on top of `head`, without untracked build artifacts and `copied_paths`.

    It uses the user's git configuration, so line endings, filters and sparse checkouts behave as in their commits.
    """
    repository = object_store.repository
    user_index_path = Path(await repository.git("rev-parse", "--path-format=absolute", "--git-path", "index"))
    with tempfile.TemporaryDirectory() as temp_directory:
        index_path = Path(temp_directory) / "index"
        git = repository.git.with_work_tree(repository.root, index_path)
        if user_index_path.exists():
            shutil.copy2(user_index_path, index_path)
        await git("-c", "core.splitIndex=false", "add", "--update", "--sparse")
        exclude_patterns = [*BUILD_ARTIFACT_PATTERNS, *(f"/{Path(path)}" for path in copied_paths)]
        exclude_options = [f"--exclude={pattern}" for pattern in exclude_patterns]
        new_paths = await git.get_output_entries("ls-files", "--others", "--exclude-standard", "-z", *exclude_options)
        # An entry with a trailing slash is a nested repository.
        new_files = join_nul_terminated(path for path in new_paths if not path.endswith("/"))
        await git("-c", "core.splitIndex=false", "update-index", "--add", "--replace", "-z", "--stdin", stdin=new_files)
        tree = await git("write-tree")
        snapshot = await object_store.create_snapshot(tree, head, "Uncommitted work at the start of the run\n")
        yield WorkingFiles(object_store, git, head, snapshot.commit)
