"""The user's repository: its directories, its config, and the refs that Cockpit adds to it."""

import asyncio
import hashlib
import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import platformdirs

from cockpit_tui.concurrency import await_shielded
from cockpit_tui.records.errors import UserError
from cockpit_tui.repo.git import Git, GitError
from cockpit_tui.repo.git_rules import GitRules, load_git_rules
from cockpit_tui.repo.object_transfer import ObjectPublisher, join_lines

MIN_GIT_VERSION = (2, 38)  # for `merge-tree --write-tree`


@dataclass(frozen=True)
class Repository:
    root: Path
    common_directory: Path
    """The git directory that all of the repository's worktrees share."""
    hooks_directory: Path
    object_format: str
    git: Git
    is_git_repository: bool = True
    """False for a plain directory, which is backed by a private repository and supports only research."""

    @staticmethod
    def find_from_directory(directory: Path) -> Repository:
        """Return the repository that contains `directory`, or a private one if git does not track it."""
        # With hooks disabled, git would report /dev/null as the hooks directory.
        git = replace(Git.create_with_user_config(directory), hooks_enabled=True)
        options = ("--show-toplevel", "--git-common-dir", "--git-path", "hooks", "--show-object-format")
        try:
            output = git.run_command("rev-parse", "--path-format=absolute", *options).stdout
        except GitError as error:
            if "not a git repository" not in str(error):
                raise UserError(f"Cannot work in {directory}: {error}") from None
            private_directory = platformdirs.user_data_path("cockpit") / _hash_path(directory)
            # With `safe.bareRepository=explicit`, git uses a bare repository only if GIT_DIR names it.
            private_git = Git.create_with_user_config(private_directory)
            return Repository(
                root=directory,
                common_directory=private_directory,
                hooks_directory=private_directory / "hooks",
                object_format="sha1",
                git=replace(private_git, env={**private_git.env, "GIT_DIR": str(private_directory)}),
                is_git_repository=False,
            )
        root, common_directory, hooks_directory, object_format = map(os.fsdecode, output.splitlines()[-4:])
        return Repository(
            root=Path(root),
            common_directory=Path(common_directory),
            hooks_directory=Path(hooks_directory),
            object_format=object_format,
            git=Git.create_with_user_config(Path(root)),
        )

    @property
    def workspace_directory(self) -> Path:
        return self.common_directory / "cockpit"

    @property
    def mirror_directory(self) -> Path:
        """The directory of the `ObjectMirror`. It is next to the user's objects, so that hard links work."""
        return self.workspace_directory / "objects"

    @cached_property
    def object_publisher(self) -> ObjectPublisher:
        return ObjectPublisher(self.git, self.mirror_directory, self.common_directory / "objects")

    @property
    def is_partial_clone(self) -> bool:
        return any(name == "extensions.partialclone" or name.endswith(".promisor") for name in self.git_config)

    @cached_property
    def state_directory(self) -> Path:
        """The directory of this repository's checkouts and package caches."""
        return platformdirs.user_state_path("cockpit").resolve() / _hash_path(self.common_directory)

    @cached_property
    def git_config(self) -> dict[str, str]:
        """The user's git config."""
        output = os.fsdecode(self.git.run_command("config", "-z", "--list").stdout)
        entries = (entry.partition("\n") for entry in output.split("\0"))
        return {name: value for name, _, value in entries}

    @cached_property
    def git_rules(self) -> GitRules:
        """The user's filters and merge drivers, as of the first access."""
        return load_git_rules(self.git, self.git_config, *self.read_rule_files("core.attributesfile", "attributes"))

    def read_rule_files(self, setting_name: str, local_name: str, global_name: str = "") -> tuple[str, str]:
        """Return the user's uncommitted ignore rules or attributes: the global ones, and those of this repository."""
        config_home = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config")  # git uses this on macOS too
        global_path = Path(self.git_config.get(setting_name) or config_home / "git" / (global_name or local_name))
        paths = (self.root / global_path.expanduser(), self.common_directory / "info" / local_name)
        global_text, local_text = (os.fsdecode(path.read_bytes()) if path.is_file() else "" for path in paths)
        return global_text, local_text

    def prepare_for_run(self) -> None:
        """Create the private repository of a plain directory, and raise `UserError` if git is too old."""
        if not self.is_git_repository:
            self.common_directory.mkdir(parents=True, exist_ok=True)
            self.git.run_command("init", "--quiet", "--bare", "--template=", "--object-format=sha1")
        version = self.git.run_command("version").stdout.decode().strip()
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < MIN_GIT_VERSION:
            raise UserError(
                f"Cockpit needs git {MIN_GIT_VERSION[0]}.{MIN_GIT_VERSION[1]} or later, and this is {version}."
            )

    async def resolve_commit(self, revision: str) -> str | None:
        commit = await self.object_publisher.git(
            "rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}", allowed_exit_codes=(0, 1)
        )
        return commit or None

    async def set_ref(
        self, ref: str, commit: str, expected: str | None = None, *, backup_ref: str | None = None
    ) -> None:
        """Point `ref` at `commit`. With `expected`, this is a compare-and-swap, and "" requires that `ref` is new.

        `backup_ref` is updated in the same transaction.
        """
        publisher = self.object_publisher

        def publish_and_update() -> None:
            publisher.publish_commit(commit, is_on_branch=expected != "")
            old_value = "" if expected is None else f" {expected or '0' * len(commit)}"
            updates = [f"update {ref} {commit}{old_value}", *([f"update {backup_ref} {commit}"] if backup_ref else [])]
            publisher.git.run_command("update-ref", "-m", "cockpit", "--stdin", stdin=join_lines(updates))
            publisher.restore_pruned_objects()

        await await_shielded(asyncio.to_thread(publish_and_update))

    async def get_branch_state(self, branch: str) -> tuple[str, str]:
        """Return the commit of `branch` and the worktree that has it checked out. Each is "" if there is none."""
        output = await self.git("for-each-ref", "--format=%(objectname) %(worktreepath)", f"refs/heads/{branch}")
        commit, _, worktree_path = output.partition(" ")
        return commit, worktree_path

    async def fetch_missing_objects(self, commit: str) -> None:
        """Fetch the blobs of `commit` that a partial clone lacks, with the user's git config."""
        if not self.is_partial_clone:
            return
        git = self.object_publisher.git  # `commit` may be only in the mirror
        object_ids = await git("rev-list", "--objects", "--no-object-names", "--missing=print", "-1", commit)
        if "?" in object_ids:  # a diff fetches all missing objects in one request
            empty_tree = await git("hash-object", "-t", "tree", "--stdin")
            await git("diff-tree", "-r", "--shortstat", empty_tree, commit)

    def list_ref_locks(self) -> list[Path]:
        """Return git's lock files for Cockpit's refs. One that a killed git left would block its ref permanently."""
        directories = ("refs/cockpit", "refs/heads/cockpit", "logs/refs/heads/cockpit")
        return [path for directory in directories for path in (self.common_directory / directory).rglob("*.lock")]

    async def list_dirty_files(self) -> list[str]:
        """Return the modified, staged and untracked paths in the user's working tree."""
        options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all")
        return [entry[3:] for entry in await self.git.get_output_entries("status", *options)]


def _hash_path(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:12]
