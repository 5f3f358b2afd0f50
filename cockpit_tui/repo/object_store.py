"""Operations on trees and commits, through a git directory that Cockpit owns.

That directory shares only its objects with the user's repository. So no hook or sparse pattern applies, and the
only filters and merge drivers are LFS and those of `Repository.git_rules`.
"""

import asyncio
import fnmatch
import hashlib
import os
import re
import shutil
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cockpit_tui.concurrency import await_shielded
from cockpit_tui.records.dispatch import MarkerlessConflict, Snapshot
from cockpit_tui.records.text import strip_control_characters
from cockpit_tui.repo.commit_writer import CommitWriter
from cockpit_tui.repo.conflicts import combine_conflicts, list_markerless_conflicts
from cockpit_tui.repo.git import Git
from cockpit_tui.repo.object_mirror import LayeredGit, ObjectMirror
from cockpit_tui.repo.repository import Repository

GITLINK_MODE = "160000"
"""The mode of a submodule in a tree."""
_INHERITED_SETTINGS = ("core.autocrlf", "core.eol", "core.ignorecase", "core.precomposeunicode")
# The URL overrides any `.lfsconfig` that an agent wrote, so only objects that the user has downloaded are used.
_LFS_CONFIG = """
[filter "lfs"]
process = git-lfs filter-process
required = true
[lfs]
url = file:///dev/null
skipdownloaderrors = true
"""
_OBJECT_ID_PATTERN = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
_RAW_DIFF_ENTRY_PATTERN = re.compile(r":(\S+) (\S+) (\S+) (\S+) (?:R\d+\0([^\0]+)|.)\0([^\0]+)")
_MAX_CACHED_DIFF_CHARACTERS = 100_000
_MAX_CACHED_DIFF_COUNT = 64


@dataclass(frozen=True)
class MergeResult:
    tree: str
    conflicted_paths: list[str]
    markerless_conflicts: list[MarkerlessConflict] = field(default_factory=list)
    """The conflicts of `conflicted_paths` that have no markers in `tree`."""


class TreeChange(NamedTuple):
    """One path of a diff. A mode is all zeros on a side that lacks the path."""

    path: str
    old_mode: str
    new_mode: str
    old_id: str
    new_id: str


class GitObjectStore:
    """A reader and writer of the repository's git objects, which never touches the user's working tree or refs."""

    def __init__(self, repository: Repository, mirror: ObjectMirror | None = None) -> None:
        """Write objects to `mirror`, which a store that serves checkouts must have, or else to the user's directory."""
        self.repository = repository
        self.mirror = mirror
        self.objects_directory = mirror.directory if mirror else repository.common_directory / "objects"
        # Starting git costs more than most of these queries, so immutable results are cached.
        self._tree_by_commit: dict[str, str] = {}
        self._parent_by_commit: dict[str, str] = {}
        self._changed_paths_cache: dict[tuple[str, str], list[str]] = {}
        self._diff_cache: dict[tuple[str, str], tuple[str, list[TreeChange]]] = {}
        self._listing_cache: dict[tuple[str, tuple[str, ...]], str] = {}
        self.identity_environment = _build_identity_environment(repository)
        rules = repository.git_rules
        attribute_files = repository.read_rule_files("core.attributesfile", "attributes")
        self._git_directory_files = {
            "config": _build_git_config(repository),
            "info/exclude": "\n".join(repository.read_rule_files("core.excludesfile", "exclude", "ignore")),
            "info/attributes": "\n".join([*attribute_files, rules.attributes]),
        }
        # A process that started at another HEAD may have other rules, and must not overwrite these.
        git_directory = repository.state_directory / f"git{rules.digest}"
        lfs_directory = repository.common_directory / repository.git_config.get("lfs.storage", "lfs")
        self.initialize_git_directory(git_directory, "ref: refs/heads/none", [], is_checkout=False)
        env = {
            **rules.build_environment({"lfs.storage": str(lfs_directory)}),
            "PATH": os.environ.get("PATH", os.defpath),
            "LC_ALL": "C",
            **self.identity_environment,
            "GIT_DIR": str(git_directory),
            "GIT_OBJECT_DIRECTORY": str(self.objects_directory),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        self.git = Git(git_directory, env, inherited_lock_fds=repository.git.inherited_lock_fds)
        if mirror:
            self.git = mirror.redirect_git(self.git)
        elif repository.mirror_directory.exists():
            self.git = LayeredGit.create_from(self.git, repository.mirror_directory)
        self._commit_writer = CommitWriter(self.git, self.objects_directory, repository.object_format)

    def initialize_git_directory(
        self,
        git_directory: Path,
        head: str,
        ignored_patterns: list[str],
        *,
        shallow: bool = False,
        is_checkout: bool = True,
    ) -> None:
        """Write an empty repository that has this store's objects as alternates, like `git init` without a process.

        `head` is the content of HEAD. With `shallow`, it must be a commit, and the history ends there.
        """
        for subdirectory in ("refs", "info", "objects/info"):
            (git_directory / subdirectory).mkdir(parents=True, exist_ok=True)
        exclude_rules = "\n".join([self._git_directory_files["info/exclude"], *ignored_patterns])
        files = self._git_directory_files | {"HEAD": head, "info/exclude": exclude_rules}
        if is_checkout:
            files["objects/info/alternates"] = str(self.objects_directory)
            if self.mirror and self.mirror.packed_refs and not shallow:
                files["packed-refs"] = self.mirror.packed_refs
        user_shallow_path = self.repository.common_directory / "shallow"
        if shallow:
            files["shallow"] = head
        elif user_shallow_path.exists():
            files["shallow"] = user_shallow_path.read_text().strip()
        else:
            (git_directory / "shallow").unlink(missing_ok=True)
        for name, text in files.items():
            path = git_directory / name
            content = os.fsencode(text + "\n")
            if not path.exists() or path.read_bytes() != content:  # a PM may be reading it, so avoid a rewrite
                path.write_bytes(content)

    async def import_commits(self, *commits: str) -> None:
        """Make all objects of `commits` available to checkouts, and to the git commands that write objects."""
        if self.mirror:
            await self.mirror.import_commits(self.git, commits)

    async def get_tree(self, commit: str) -> str:
        if commit not in self._tree_by_commit:
            await self.import_commits(commit)
            self._tree_by_commit[commit] = await self.git("rev-parse", f"{commit}^{{tree}}")
        return self._tree_by_commit[commit]

    async def create_commit(self, tree: str, parents: list[str], message: str) -> str:
        await self.import_commits(*parents)
        if not all(map(_OBJECT_ID_PATTERN.fullmatch, (tree, *parents))):
            tree, *parents = (await self.git("rev-parse", tree, *parents)).split()
        commit = await await_shielded(asyncio.to_thread(self._commit_writer.write_commit, tree, parents, message))
        if self.mirror:
            self.mirror.register_commit(commit)
        self._tree_by_commit[commit] = tree
        if len(parents) == 1:
            self._parent_by_commit[commit] = parents[0]
        return commit

    async def create_snapshot(self, tree: str, base: str, message: str) -> Snapshot:
        """Commit `tree` on top of `base`. If it equals the tree of `base`, return an empty snapshot instead."""
        if tree == await self.get_tree(base):
            return Snapshot(commit=base, base=base)
        return Snapshot(commit=await self.create_commit(tree, [base], message), base=base)

    async def merge_commits(self, ours: str, theirs: str) -> MergeResult:
        await self.import_commits(ours, theirs)
        git = self.git
        if self.repository.git_rules.has_merge_driver:  # a driver's arguments are relative to the working tree
            git = git.with_work_tree(self.repository.root, git.working_directory / "index")
        result = await git.run_command_async(
            "merge-tree", "--write-tree", "--name-only", "-z", ours, theirs, allowed_exit_codes=(0, 1)
        )
        listing, _, messages = os.fsdecode(result.stdout).partition("\0\0")
        tree, *conflicted_paths = listing.rstrip("\0").split("\0")
        if not result.returncode:
            return MergeResult(tree, [])
        conflicts = await list_markerless_conflicts(self.git, tree, messages.split("\0"), ours, theirs)
        # git lists no file for some directory rename conflicts.
        return MergeResult(tree, conflicted_paths or ["(a renamed directory)"], conflicts)

    async def apply_snapshot(self, snapshot: Snapshot, onto: str) -> MergeResult:
        """Merge the change that `snapshot` makes to its base into the tree of the commit `onto`."""
        if snapshot.is_empty:
            return MergeResult(await self.get_tree(onto), [])
        if await self.get_tree(snapshot.base) == await self.get_tree(onto):  # also after its parent task has landed
            return MergeResult(await self.get_tree(snapshot.commit), [])
        ancestor = onto
        while ancestor and ancestor != snapshot.base:
            ancestor = self._parent_by_commit.get(ancestor, "")
        if not ancestor:  # reparenting forces the merge base, even if the history of `onto` was rewritten
            onto = await self.create_commit(await self.get_tree(onto), [snapshot.base], "Temporary merge parent")
        return await self.merge_commits(onto, snapshot.commit)

    async def rebase_snapshot(self, snapshot: Snapshot, onto: str) -> tuple[Snapshot, list[str]]:
        """Return `snapshot` rebased on the commit `onto`, and the paths that conflict."""
        if snapshot.base == onto:
            return snapshot, []
        merge_result = await self.apply_snapshot(snapshot, onto)
        rebased_snapshot = await self.create_snapshot(merge_result.tree, onto, "Rebased snapshot")
        rebased_snapshot.conflicts = combine_conflicts(snapshot.conflicts, merge_result.markerless_conflicts)
        return rebased_snapshot, [strip_control_characters(path) for path in merge_result.conflicted_paths]

    async def list_changed_paths(self, old_commit: str, new_commit: str) -> list[str]:
        cached_paths = self._changed_paths_cache.get((old_commit, new_commit))
        if cached_paths is not None:
            return list(cached_paths)
        return await self.git.get_output_entries("diff-tree", "-r", "--name-only", "-z", old_commit, new_commit)

    async def list_tree_changes(self, old_commit: str, new_commit: str) -> list[TreeChange]:
        """Return each path that differs, without rename detection. After `get_diff`, this costs no process."""
        if cached := self._diff_cache.get((old_commit, new_commit)):
            return list(cached[1])
        result = await self.git.run_command_async("diff-tree", "-r", "-z", old_commit, new_commit)
        return _parse_raw_diff(result.stdout)

    async def get_diff(self, old_commit: str, new_commit: str, *options: str) -> str:
        """Return the output of `git diff` with `options` and rename detection."""
        if options:
            return await self.git.get_output_text("diff", "--find-renames", *options, old_commit, new_commit)
        cache_key = old_commit, new_commit
        if cache_key in self._diff_cache:
            return self._diff_cache[cache_key][0]
        result = await self.git.run_command_async(
            "diff", "--find-renames", "--raw", "--no-abbrev", "-z", "--patch", old_commit, new_commit
        )
        raw_entries, _, patch = result.stdout.partition(b"\0\0")
        diff = patch.decode(errors="replace")
        if len(diff) < _MAX_CACHED_DIFF_CHARACTERS:  # the diff guards and the reviewer request the same diff
            changes = _parse_raw_diff(raw_entries)
            self._diff_cache[cache_key] = diff, changes
            if len(self._diff_cache) > _MAX_CACHED_DIFF_COUNT:
                del self._diff_cache[next(iter(self._diff_cache))]
            self._changed_paths_cache[cache_key] = [change.path for change in changes]
        return diff

    async def get_file_listing(self, commit: str, patterns: tuple[str, ...]) -> str:
        """List the files that match `patterns` in any directory. The text changes only when one of them does."""
        cache_key = await self.get_tree(commit), patterns
        if cache_key not in self._listing_cache:
            listing = self._find_reusable_parent_listing(commit, patterns)
            if listing is None:
                empty_tree = hashlib.new(self.repository.object_format, b"tree 0\0").hexdigest()
                pathspecs = (f":(glob)**/{pattern}" for pattern in patterns)
                listing = await self.git.get_output_text("diff-tree", "-r", empty_tree, commit, "--", *pathspecs)
            self._listing_cache[cache_key] = listing
        return self._listing_cache[cache_key]

    async def list_files(self, commit: str) -> list[str]:
        return await self.git.get_output_entries("ls-tree", "-r", "--name-only", "-z", commit)

    async def get_submodule_commits(self, commit: str) -> dict[str, str]:
        """Return the pinned commit of each direct submodule by path."""
        entries = [entry.split("\t", 1) for entry in await self.git.get_output_entries("ls-tree", "-rdz", commit)]
        return {path: metadata.split()[2] for metadata, path in entries if metadata.startswith(GITLINK_MODE)}

    async def read_file(self, commit: str, path: str) -> str:
        """Return the text of `path` at `commit`, or "" if it does not exist."""
        return await self.git.get_output_text("cat-file", "blob", f"{commit}:{path}", allowed_exit_codes=(0, 128))

    def _find_reusable_parent_listing(self, commit: str, patterns: tuple[str, ...]) -> str | None:
        """Return the parent's cached listing, if `commit` is known to change no file that matches `patterns`."""
        parent = self._parent_by_commit.get(commit, "")
        changed_paths = self._changed_paths_cache.get((parent, commit))
        if not changed_paths or any(map(_compile_file_patterns(patterns).match, changed_paths)):
            return None
        return self._listing_cache.get((self._tree_by_commit.get(parent, ""), patterns))


def _parse_raw_diff(output: bytes) -> list[TreeChange]:
    """Parse git's `--raw -z` format into changes in path order. A rename becomes a deletion and an addition."""
    changes = []
    for old_mode, new_mode, old_id, new_id, old_path, path in _RAW_DIFF_ENTRY_PATTERN.findall(os.fsdecode(output)):
        if old_path:
            null_mode, null_id = "0" * len(old_mode), "0" * len(old_id)
            changes.append(TreeChange(old_path, old_mode, null_mode, old_id, null_id))
            old_mode, old_id = null_mode, null_id
        changes.append(TreeChange(path, old_mode, new_mode, old_id, new_id))
    return sorted(changes)


@cache
def _compile_file_patterns(patterns: tuple[str, ...]) -> re.Pattern[str]:
    """Return an expression that matches at least the paths that `patterns` match in any directory."""
    return re.compile(f"(?s:.*/)?(?:{'|'.join(map(fnmatch.translate, patterns))})")


def _build_identity_environment(repository: Repository) -> dict[str, str]:
    """Return git's author and committer variables, from the environment or else the user's config."""
    defaults = {
        "NAME": repository.git_config.get("user.name") or "Cockpit",
        "EMAIL": repository.git_config.get("user.email") or "cockpit@localhost",
    }
    return {
        f"GIT_{role}_{field}": os.environ.get(f"GIT_{role}_{field}") or default
        for role in ("AUTHOR", "COMMITTER")
        for field, default in defaults.items()
    }


def _build_git_config(repository: Repository) -> str:
    """Return a config with only those user settings that affect a file's content and name in a working tree."""
    settings = repository.git_config
    inherited_lines = [
        f"{name.removeprefix('core.')} = {settings[name] or 'true'}" for name in _INHERITED_SETTINGS if name in settings
    ]
    format_lines = ["repositoryformatversion = 0"]
    if repository.object_format != "sha1":  # other git implementations, such as that of .NET, reject the extension
        format_lines = ["repositoryformatversion = 1", "[extensions]", f"objectformat = {repository.object_format}"]
    config = "\n".join(["[core]", *inherited_lines, *format_lines])
    if "filter.lfs.clean" in settings and shutil.which("git-lfs"):
        config += _LFS_CONFIG
    return config
