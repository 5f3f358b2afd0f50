"""Transfer of git objects between object directories, and the publication of Cockpit's commits to the user's."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cockpit_tui.repo.git import Git, GitError

ALTERNATES_VARIABLE = "GIT_ALTERNATE_OBJECT_DIRECTORIES"
_MAX_ATTEMPTS = 5
"""A concurrent `git gc` removes empty directories, temporary files and replaced packs while they are in use."""


def with_alternate(git: Git, directory: Path) -> Git:
    """Return a copy of `git` that also reads the objects in `directory`, and ignores replacement refs."""
    quoted_path = json.dumps(str(directory), ensure_ascii=False)  # an unquoted colon would separate two paths
    return replace(git, env={**git.env, ALTERNATES_VARIABLE: quoted_path, "GIT_NO_REPLACE_OBJECTS": "1"})


def without_alternates(git: Git) -> Git:
    """Return a plain copy of `git` that reads only its own object directory."""
    env = {name: value for name, value in git.env.items() if name != ALTERNATES_VARIABLE}
    return Git(**vars(replace(git, env=env)))


def list_object_ids(git: Git, revisions: Iterable[str], *options: str) -> list[str]:
    """Return the objects that `revisions` reach, except those that a partial clone lacks."""
    arguments = ("rev-list", "--objects", "--no-object-names", "--missing=allow-any", "--ignore-missing", "--stdin")
    return git.run_command(*arguments, *options, stdin=join_lines(revisions)).stdout.decode().split()


def join_lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def link_file(source: str | Path, target: str | Path) -> bool:
    """Hard-link or atomically copy the immutable file `source` to `target`. Return whether `target` now exists."""
    for _ in range(_MAX_ATTEMPTS):
        if os.path.exists(target):
            return True
        if not os.path.exists(source):
            return False
        with suppress(FileNotFoundError, FileExistsError):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            try:
                os.link(source, target)
            except OSError:  # another file system, or one without hard links
                _copy_file_atomically(source, target)
            return True
    return False


def _copy_file_atomically(source: str | Path, target: str | Path) -> None:
    descriptor, temp_path = tempfile.mkstemp(prefix="tmp_obj_", dir=os.path.dirname(target))
    with open(descriptor, "wb") as temp_file, open(source, "rb") as source_file:
        shutil.copyfileobj(source_file, temp_file)
        temp_file.flush()
        os.fchmod(descriptor, 0o444)
        os.fsync(descriptor)
    os.replace(temp_path, target)


def link_loose_object(object_id: str, source: Path, target: Path) -> bool:
    relative_path = f"{object_id[:2]}/{object_id[2:]}"
    return link_file(f"{source}/{relative_path}", f"{target}/{relative_path}")


def transfer_objects(git: Git, object_ids: Iterable[str], source: Path, target: Path) -> None:
    """Add `object_ids` from the object directory `source` to `target`. Only packed objects need a git process."""
    if packed_ids := [object_id for object_id in object_ids if not link_loose_object(object_id, source, target)]:
        target_git = with_alternate(replace(git, env={**git.env, "GIT_OBJECT_DIRECTORY": str(target)}), source)
        # The existing deltas are reused, and a search for new ones would be slow.
        options = ("--quiet", "--window=0", "--delta-base-offset", str(target / "pack" / "pack"))
        for _ in range(_MAX_ATTEMPTS - 1):
            with suppress(GitError):
                target_git.run_command("pack-objects", *options, stdin=join_lines(packed_ids))
                return
        target_git.run_command("pack-objects", *options, stdin=join_lines(packed_ids))


class ObjectPublisher:
    """Copies commits from Cockpit's object directory `source` to the user's, `target`, before a ref points at them."""

    def __init__(self, user_git: Git, source: Path, target: Path) -> None:
        settings = (*user_git.extra_settings, "core.filesRefLockTimeout=2000")  # `git gc` locks each ref briefly
        self.git = with_alternate(replace(user_git, extra_settings=settings), source)
        """The user's git, which also reads `source`. It must not write objects: it would skip those in `source`."""
        self._source, self._target = source, target
        self._published_ids_by_prefix: dict[str, set[str]] = {}
        self._mtime_by_prefix: dict[str, int] = {}

    def publish_commit(self, commit: str, *, is_on_branch: bool = False) -> None:
        """Copy the objects of `commit` that no ref reaches. `is_on_branch` says that a branch has most of them."""
        if not self._source.exists():
            return
        object_ids = list_object_ids(self.git, [commit], "--not", "--branches" if is_on_branch else "--all")
        transfer_objects(self.git, reversed(object_ids), self._source, self._target)
        for object_id in object_ids:
            self._published_ids_by_prefix.setdefault(object_id[:2], set()).add(object_id)

    def repair_run_refs(self) -> None:
        """Restore what Cockpit's refs lost to a `git gc --prune=now` that was still running when Cockpit exited."""
        if not self._source.exists():
            return
        revisions = ("--glob=refs/cockpit", "--branches=cockpit", "--not", "--exclude=cockpit/*", "--branches")
        result = without_alternates(self.git).run_command(
            "rev-list", "--objects", "--quiet", "--missing=print", *revisions, allowed_exit_codes=(0, 128)
        )
        if result.returncode or result.stdout:
            with suppress(GitError):  # the mirror cannot repair other damage, which its reader reports
                for object_id in list_object_ids(self.git, [], *revisions):
                    link_loose_object(object_id, self._source, self._target)

    def restore_pruned_objects(self, *, verify_all: bool = False) -> None:
        """Publish again each object that is gone. Without `verify_all`, skip the directories that have not changed.

        A running `git gc --prune=now` also deletes the objects of a ref that was created after it listed the refs.
        """
        for prefix, object_ids in list(self._published_ids_by_prefix.items()):
            try:
                mtime = os.stat(f"{self._target}/{prefix}").st_mtime_ns
            except FileNotFoundError:
                mtime = 0
            if verify_all or not mtime or self._mtime_by_prefix.get(prefix) != mtime:
                self._mtime_by_prefix[prefix] = mtime
                for object_id in list(object_ids):
                    link_loose_object(object_id, self._source, self._target)
