"""Writing commit objects in this process. A task needs several, and `git commit-tree` costs a process for each."""

import hashlib
import os
import tempfile
import time
import zlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from cockpit_tui.records.errors import RepositoryMovedError
from cockpit_tui.repo.git import Git, GitError
from cockpit_tui.repo.object_transfer import link_file


class CommitWriter:
    """A writer of loose commits to `objects_directory`, with the identities that `git` would use."""

    def __init__(self, git: Git, objects_directory: Path, object_format: str) -> None:
        self._git, self._objects_directory, self._object_format = git, objects_directory, object_format

    @cached_property
    def _identities(self) -> list[bytes]:
        """The author and the committer as `NAME <EMAIL>`, without the characters that git removes from them."""
        lines = self._git.run_command("var", "-l").stdout.splitlines()
        values = dict(line.split(b"=", 1) for line in lines if b"=" in line)
        return [values[name].rsplit(b" ", 2)[0] for name in (b"GIT_AUTHOR_IDENT", b"GIT_COMMITTER_IDENT")]

    def write_commit(self, tree: str, parents: Sequence[str], message: str) -> str:
        """Store a commit durably, and return its id. `tree` and `parents` must be full ids of stored objects."""
        if "\0" in message:
            raise GitError("A commit message cannot contain a NUL character.")
        now = time.time()
        date = f"{now // 1:.0f} {time.strftime('%z', time.localtime(now))}".encode()
        headers = [f"tree {tree}".encode(), *(f"parent {parent}".encode() for parent in dict.fromkeys(parents))]
        author, committer = self._identities
        headers += [b"author %s %s" % (author, date), b"committer %s %s" % (committer, date)]
        body = b"\n".join(headers) + b"\n\n" + message.encode(errors="replace")
        content = b"commit %d\0%s" % (len(body), body)
        commit = hashlib.new(self._object_format, content).hexdigest()
        try:
            descriptor, temp_path = tempfile.mkstemp(prefix="tmp_obj_", dir=self._objects_directory)
        except FileNotFoundError:
            raise RepositoryMovedError from None
        try:
            with open(descriptor, "wb") as file:
                file.write(zlib.compress(content))
                file.flush()
                os.fchmod(descriptor, 0o444)
                os.fsync(descriptor)
            if not link_file(temp_path, f"{self._objects_directory}/{commit[:2]}/{commit[2:]}"):
                raise GitError(f"Cannot store the commit {commit} in {self._objects_directory}.")
        finally:
            Path(temp_path).unlink(missing_ok=True)
        return commit
