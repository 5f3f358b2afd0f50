"""The object directory that Cockpit owns, which commands read in place of the user's.

It has the history of the user's branches and tags, and the objects that Cockpit writes. So it lacks what was only
stashed or staged, and the user's `git gc` cannot prune a commit that no ref reaches yet.
"""

import asyncio
import hashlib
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cockpit_tui.concurrency import await_shielded
from cockpit_tui.filesystem import remove_path, write_text_atomically
from cockpit_tui.repo.git import Git, GitError
from cockpit_tui.repo.object_transfer import (
    join_lines,
    link_file,
    list_object_ids,
    transfer_objects,
    with_alternate,
    without_alternates,
)
from cockpit_tui.repo.repository import Repository

_WRITING_COMMANDS = {"add", "hash-object", "merge-tree", "mktree", "update-index", "write-tree"}
_PACK_INDEX_HEADER = b"\xfftOc\0\0\0\2"
_PACK_INDEX_IDS_OFFSET = 8 + 256 * 4


class LayeredGit(Git):
    """A runner that also reads an alternate object directory, except in a command that writes objects.

    git does not write an object that an alternate has, even if it is unreachable there and about to be pruned.
    """

    @staticmethod
    def create_from(git: Git, alternate_directory: Path) -> LayeredGit:
        return LayeredGit(**vars(with_alternate(git, alternate_directory)))

    def run_command(self, *args: str, **options: Any) -> subprocess.CompletedProcess[bytes]:
        subcommand = next(argument for argument in args if argument != "-c" and "=" not in argument)
        if subcommand not in _WRITING_COMMANDS:
            return super().run_command(*args, **options)
        try:
            return without_alternates(self).run_command(*args, **options)
        except GitError:
            if subcommand != "write-tree":
                raise
            # The index of a checkout that an earlier version left can name blobs that only the user has.
            return super().run_command(*args, **options)


class ObjectMirror:
    """Cockpit's object directory, filled on demand from the user's."""

    def __init__(self, repository: Repository, scratch_directory: Path | None = None) -> None:
        """With `scratch_directory`, empty it, and store everything but the history of the user's refs there."""
        self._repository = repository
        self.history_directory = repository.mirror_directory
        self.directory = scratch_directory or self.history_directory
        if scratch_directory:
            remove_path(scratch_directory)
        for directory in (self.history_directory, self.directory):
            for name in ("info", "pack"):
                (directory / name).mkdir(parents=True, exist_ok=True)
        if scratch_directory:
            write_text_atomically(scratch_directory / "info" / "alternates", f"{self.history_directory}\n")
        self._user_directory = repository.common_directory / "objects"
        self._user_git = with_alternate(repository.git, self.directory)
        self.packed_refs = ""
        """The user's branches, tags and remote-tracking refs at the last import, in the format of `packed-refs`."""
        self._complete_commits: set[str] = set()
        self._import_lock = asyncio.Lock()

    def redirect_git(self, git: Git, directory: Path | None = None) -> LayeredGit:
        """Return a copy of `git` that writes its objects to `directory`, or to the mirror by default."""
        git = replace(git, env={**git.env, "GIT_OBJECT_DIRECTORY": str(directory or self.directory)})
        return LayeredGit.create_from(git, self._user_directory)

    def register_commit(self, commit: str) -> None:
        """Record that `commit` was created from objects of the mirror, and needs no import."""
        self._complete_commits.add(commit)

    async def import_commits(self, git: Git, commits: Sequence[str]) -> None:
        """Ensure that the mirror has `commits` and their history. A commit that it has seen costs no process.

        `git` must not use the user's config, with which a partial clone would download each object that is missing.
        """
        if self._complete_commits.issuperset(commits):
            return
        async with self._import_lock:
            if new_commits := sorted(set(commits) - self._complete_commits):
                for commit in new_commits:
                    await self._repository.fetch_missing_objects(commit)
                await await_shielded(asyncio.to_thread(self._import_commits, git, new_commits))
                self._complete_commits.update(new_commits)

    def _import_commits(self, git: Git, commits: list[str]) -> None:
        tips = self._import_refs(git)
        if other_commits := [commit for commit in commits if commit not in tips]:
            self._import_revisions(git, [*other_commits, *(f"^{tip}" for tip in tips)], self.directory)
        if self._repository.is_partial_clone:  # blobs may have been fetched since their commit was imported
            self._import_revisions(git, commits, self.directory, "--no-walk")

    def _import_refs(self, git: Git) -> set[str]:
        """Import what the user's branches and tags gained since the last import, and return their object ids."""
        listing = self._user_git.run_command(
            "for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/remotes", "refs/tags"
        )
        lines = listing.stdout.decode(errors="surrogateescape").split("\n")[:-1]
        tips = {line.partition(" ")[0] for line in lines}
        # Deepening a shallow clone adds history behind the imported tips, so each boundary has its own record.
        shallow_path = self._repository.common_directory / "shallow"
        boundary = hashlib.sha256(shallow_path.read_bytes() if shallow_path.exists() else b"").hexdigest()[:12]
        record_path = self.history_directory / "info" / f"imported-{boundary}"
        imported_tips = set(record_path.read_text().split()) if record_path.exists() else set()
        if new_tips := tips - imported_tips:
            self._import_revisions(git, [*new_tips, *(f"^{tip}" for tip in imported_tips)], self.history_directory)
            write_text_atomically(record_path, join_lines(tips))
        self.packed_refs = "\n".join(line for line in lines if " refs/heads/cockpit/" not in line)
        return tips

    def _import_revisions(self, git: Git, revisions: Sequence[str], target: Path, *options: str) -> None:
        object_ids = list_object_ids(self._user_git, revisions, *options)
        object_ids = self._link_whole_packs(object_ids, target)
        if object_ids and any(self.history_directory.glob("pack/*.idx")):  # a first import has nothing to skip
            target_git = without_alternates(self.redirect_git(git, target))
            result = target_git.run_command("cat-file", "--batch-check=", "--buffer", stdin=join_lines(object_ids))
            object_ids = [line.split()[0] for line in result.stdout.decode().splitlines() if line]
        transfer_objects(self._repository.git, object_ids, self._user_directory, target)

    def _link_whole_packs(self, object_ids: list[str], target: Path) -> list[str]:
        """Hard-link each pack of the user that has only `object_ids`, as after a clone. Return the other ids."""
        requested_ids = set(object_ids)
        remaining_ids = requested_ids.copy()
        id_size = hashlib.new(self._repository.object_format).digest_size
        for index_path in self._user_directory.glob("pack/pack-*.idx"):
            pack_ids = _read_pack_ids(index_path, id_size, max_count=len(requested_ids))
            paths = (index_path.with_suffix(".pack"), index_path)  # git ignores a pack until its index exists
            is_whole = pack_ids and requested_ids.issuperset(pack_ids)
            if is_whole and all(link_file(path, target / "pack" / path.name) for path in paths):
                remaining_ids.difference_update(pack_ids)
        return [object_id for object_id in object_ids if object_id in remaining_ids]


def _read_pack_ids(index_path: Path, id_size: int, *, max_count: int) -> list[str]:
    """Return the object ids in a version 2 pack index, or none if it is unreadable or has more than `max_count`."""
    try:
        with index_path.open("rb") as file:
            header = file.read(_PACK_INDEX_IDS_OFFSET)
            object_count = int.from_bytes(header[-4:])
            if not header.startswith(_PACK_INDEX_HEADER) or object_count > max_count:
                return []
            return file.read(object_count * id_size).hex(" ", id_size).split()
    except FileNotFoundError:  # a concurrent `git gc` replaced it
        return []
