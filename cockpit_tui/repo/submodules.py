"""Submodule support. A checkout has their contents as ordinary files, and a snapshot restores the gitlinks.

An edited submodule stays a directory of files, so the edit is preserved and the diff guards reject it. A submodule
that the user has not initialized stays empty, as it is in the user's repository.
"""

import tempfile
from collections.abc import Iterable
from pathlib import Path

from cockpit_tui.repo.git import Git, join_nul_terminated
from cockpit_tui.repo.object_store import GITLINK_MODE, GitObjectStore
from cockpit_tui.repo.object_transfer import without_alternates


class SubmoduleExpander:
    """A converter between trees with gitlinks and trees with the submodules' files."""

    def __init__(self, object_store: GitObjectStore) -> None:
        self._object_store = object_store
        self._uses_submodules: bool | None = None
        self._gitlinks_by_commit: dict[str, dict[str, str]] = {}
        self._expanded_tree_by_commit: dict[str, str] = {}
        self._imported_commits: set[str] = set()

    async def get_gitlinks(self, commit: str) -> dict[str, str]:
        """Return the pinned commit of each direct submodule by path. A repository with none is queried only once."""
        if self._uses_submodules is False:
            return {}
        if commit not in self._gitlinks_by_commit:
            gitlinks = await self._object_store.get_submodule_commits(commit)
            self._gitlinks_by_commit[commit] = gitlinks
            if self._uses_submodules is None:
                self._uses_submodules = bool(gitlinks) or (self._object_store.repository.root / ".gitmodules").exists()
        return self._gitlinks_by_commit[commit]

    async def expand_gitlinks(self, commit: str, prefix: str = "") -> str:
        """Return the tree of `commit` with its gitlinks recursively replaced by files, or `commit` if it has none.

        `prefix` is the path of the submodule that `commit` belongs to, with a trailing slash.
        """
        if not (gitlinks := await self.get_gitlinks(commit)):
            return commit
        if commit not in self._expanded_tree_by_commit:
            entries = []
            for path, pinned_commit in gitlinks.items():
                if await self._import_commit(prefix + path, pinned_commit):
                    subtree = await self.expand_gitlinks(pinned_commit, f"{prefix}{path}/")
                    subtree_entries = await self._object_store.git.get_output_entries("ls-tree", "-rz", subtree)
                    entries += [entry.replace("\t", f"\t{path}/", 1) for entry in subtree_entries]
            self._expanded_tree_by_commit[commit] = await self._replace_tree_entries(commit, entries)
        return self._expanded_tree_by_commit[commit]

    async def get_submodule_commits(self, commit: str, prefix: str = "") -> dict[str, str | None]:
        """Return the commit of each submodule at any depth, or None for an empty one. Call `expand_gitlinks` first."""
        commit_by_path: dict[str, str | None] = {}
        for path, pinned_commit in (await self.get_gitlinks(commit)).items():
            if pinned_commit in self._imported_commits:
                commit_by_path[prefix + path] = pinned_commit
                commit_by_path |= await self.get_submodule_commits(pinned_commit, f"{prefix}{path}/")
            else:
                commit_by_path[prefix + path] = None
        return commit_by_path

    async def restore_gitlinks(self, tree: str, base: str, checkout_directory: Path) -> str:
        """Return `tree` with a gitlink for each submodule of `base` that is unchanged in `checkout_directory`."""
        entries = []
        for path, pinned_commit in (await self.get_gitlinks(base)).items():
            expected_id = await self._find_object_id(await self.expand_gitlinks(base), path)
            actual_id = await self._find_object_id(tree, path)
            is_still_empty = actual_id is None and expected_id == pinned_commit and (checkout_directory / path).is_dir()
            if actual_id == expected_id or is_still_empty:
                entries.append(f"{GITLINK_MODE} {pinned_commit}\t{path}")
        return await self._replace_tree_entries(tree, entries) if entries else tree

    async def _find_object_id(self, tree: str, path: str) -> str | None:
        entry = await self._object_store.git("--literal-pathspecs", "ls-tree", tree, "--", path)
        return entry.split()[2] if entry else None

    async def _import_commit(self, path: str, commit: str) -> bool:
        """Copy `commit`, without its history, from the user's clone at `path`. Returns whether it is now available."""
        clone_directory = self._object_store.repository.root / path
        if commit not in self._imported_commits and (clone_directory / ".git").exists():
            clone_git = Git.create_with_user_config(clone_directory)
            object_ids = await clone_git(
                "rev-list", "--objects", "--no-object-names", "-1", commit, allowed_exit_codes=(0, 128)
            )
            if object_ids:
                git = without_alternates(self._object_store.git)
                statuses = await git("cat-file", "--batch-check", stdin=f"{object_ids}\n")
                if missing_ids := [line.split()[0] for line in statuses.splitlines() if line.endswith(" missing")]:
                    pack_prefix = str(self._object_store.objects_directory / "pack" / "pack")
                    await clone_git("pack-objects", "--quiet", pack_prefix, stdin="\n".join(missing_ids) + "\n")
                self._imported_commits.add(commit)
        return commit in self._imported_commits

    async def _replace_tree_entries(self, tree: str, entries: Iterable[str]) -> str:
        """Return `tree` with the `ls-tree` lines `entries`. Each replaces any file, link or directory at its path."""
        with tempfile.TemporaryDirectory(dir=self._object_store.repository.state_directory) as temp_directory:
            git = self._object_store.git.with_work_tree(Path(temp_directory), Path(temp_directory) / "index")
            await git("read-tree", tree)
            await git("update-index", "-z", "--index-info", stdin=join_nul_terminated(entries))
            return await git("write-tree")
