"""The files that a snapshot changes, and commits that combine chosen versions of them."""

import os
import posixpath
import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from cockpit_tui.checks.file_roles import is_test_module
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.repo.git import join_nul_terminated
from cockpit_tui.repo.object_store import GitObjectStore

REGULAR_FILE_MODE = "100644"
_MAX_SELECTABLE_MODULE_COUNT = 5000
_SELECTABLE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".jsx", ".ts", ".tsx", ".go")


@dataclass(frozen=True)
class FileVersion:
    mode: str
    object_id: str = ""
    """Empty for content that is not stored in git yet."""
    content: bytes = b""


@dataclass(frozen=True)
class ChangedFile:
    """One path of a snapshot's diff. A version is None where the file does not exist."""

    path: str
    old: FileVersion | None
    new: FileVersion | None

    @property
    def old_content(self) -> bytes:
        return self.old.content if self.old else b""

    @property
    def new_content(self) -> bytes:
        return self.new.content if self.new else b""


async def load_changed_files(
    object_store: GitObjectStore, snapshot: Snapshot, needs_content: Callable[[str], bool]
) -> list[ChangedFile]:
    """Return the files that `snapshot` changes. Only regular files whose path `needs_content` have their content."""
    changes = await object_store.list_tree_changes(snapshot.base, snapshot.commit)
    object_ids = {
        object_id
        for change in changes
        for mode, object_id in ((change.old_mode, change.old_id), (change.new_mode, change.new_id))
        if mode.startswith("100") and needs_content(change.path)
    }
    contents = await _read_blobs(object_store, object_ids)

    def get_version(mode: str, object_id: str) -> FileVersion | None:
        return FileVersion(mode, object_id, contents.get(object_id, b"")) if int(mode) else None

    return [
        ChangedFile(path, get_version(old_mode, old_id), get_version(new_mode, new_id))
        for path, old_mode, new_mode, old_id, new_id in changes
    ]


async def compose_commit(object_store: GitObjectStore, commit: str, versions: Mapping[str, FileVersion | None]) -> str:
    """Return a child of `commit` that has `versions`, where None deletes a file. Without any, return `commit`."""
    if not versions:
        return commit
    entries = []
    for path, version in sorted(versions.items(), key=lambda item: item[1] is not None):
        if version is None:
            entries.append(f"0 {'0' * len(commit)}\t{path}")
            continue
        object_id = version.object_id or await object_store.git(
            "hash-object", "-w", "--stdin", stdin=os.fsdecode(version.content)
        )
        entries.append(f"{version.mode} {object_id}\t{path}")
    with tempfile.TemporaryDirectory(dir=object_store.git.working_directory) as directory:
        git = object_store.git.with_work_tree(Path(directory), Path(directory) / "index")
        await git("read-tree", commit)
        await git("update-index", "-z", "--index-info", stdin=join_nul_terminated(entries))
        tree = await git("write-tree")
    return await object_store.create_commit(tree, [commit], "Chosen tests with chosen source")


async def list_unselected_modules(
    object_store: GitObjectStore, commits: list[str], selected_paths: Collection[str], commands: list[str]
) -> list[str]:
    """Return the test modules that can be deleted so that any runner collects little more than `selected_paths`.

    A module stays if another file in `commits` or one of `commands` names it, or if it is in a selected Go package.
    """
    go_packages = {posixpath.dirname(path) for path in selected_paths if path.endswith(".go")}
    stem_by_path = {
        path: PurePosixPath(path).stem
        for path in await object_store.list_files(commits[0])
        if path.endswith(_SELECTABLE_SUFFIXES) and is_test_module(path) and "\n" not in path
        if path not in selected_paths and not (path.endswith(".go") and posixpath.dirname(path) in go_packages)
    }
    if not 0 < len(stem_by_path) <= _MAX_SELECTABLE_MODULE_COUNT:
        return []
    output = await object_store.git(
        "grep", "-IFwoz", "-f", "-", *commits, stdin="\n".join(set(stem_by_path.values())), allowed_exit_codes=(0, 1)
    )
    matches = (line.partition(":")[2].partition("\0") for line in output.split("\n"))
    named_stems = {stem for path, _, stem in matches if stem_by_path.get(path) != stem}
    command_text = "\n".join(commands)
    return [path for path, stem in stem_by_path.items() if stem not in named_stems and stem not in command_text]


async def _read_blobs(object_store: GitObjectStore, object_ids: Collection[str]) -> dict[str, bytes]:
    if not object_ids:
        return {}
    result = await object_store.git.run_command_async("cat-file", "--batch", stdin="\n".join(object_ids) + "\n")
    contents, offset = {}, 0
    for object_id in object_ids:
        start = result.stdout.index(b"\n", offset) + 1
        size = int(result.stdout[offset:start].split()[2])
        contents[object_id], offset = result.stdout[start : start + size], start + size + 1
    return contents
