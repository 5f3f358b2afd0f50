"""The files of a checkout that belong in its snapshot despite an ignore rule, and those that never do."""

import filecmp
import os
import posixpath
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from cockpit_tui.filesystem import remove_path, resolve_path_within, write_text_atomically
from cockpit_tui.records.dispatch import OmittedFile
from cockpit_tui.records.text import strip_control_characters
from cockpit_tui.repo.git import Git, GitError
from cockpit_tui.repo.working_tree_status import BUILD_ARTIFACT_PATTERNS

MAX_FILE_BYTES = 100 << 20
"""The size above which GitHub rejects a push."""
_SYMLINK_MODE = "120000"
_CACHE_PATH_PATTERN = re.compile(r"(^|/)(__pycache__|\.\w+_cache)/|^(node_modules|\.venv|\.tox|\.nox)/")
_FIXTURE_PATH_PATTERN = re.compile(r"(^|/)(tests?|_*fixtures?_*|test[_-]?data|samples?|examples?)/")
_MAX_OMITTED_FILE_COUNT = 20


@dataclass
class ResultFileSelector:
    """The selection of one snapshot's files, from the working directory and the index of `git`."""

    git: Git
    named_paths: Sequence[str]
    """The step's `files`, each a file, a directory or a pattern."""
    copied_paths: Sequence[str]
    repository_root: Path
    omission_list_path: Path
    backup_directory: Path
    """The directory that receives each omitted file which the task requires."""

    def record_copied_file_edits(self, staged_paths: list[str]) -> None:
        """Record the named and staged files among the copied ones. Call this before those are removed."""
        copied_roots = tuple(f"{path}/" for path in self.copied_paths)
        if not copied_roots:
            return
        reason = "it is part of `project.copy`, whose files are never committed"
        for name in [*self._expand_named_paths(), *staged_paths]:
            directory = self.git.working_directory
            files = [directory / name, *(directory / name).rglob("*")] if f"{name}/".startswith(copied_roots) else []
            for path in (os.path.relpath(file, directory) for file in files):
                if not (file := self._find_file(path)) or file.is_symlink():
                    continue
                source = self.repository_root / path
                is_edited = not source.is_file() or not filecmp.cmp(source, file, shallow=False)
                if is_edited or path in staged_paths:
                    self._record_omission(path, reason, is_required=is_edited)

    def list_force_added_paths(self, excluded_patterns: list[str]) -> list[str]:
        """Return the files in the agent's own index that `git add --all` would not have added, and its fixtures."""
        directory = self.git.working_directory
        index_path = resolve_path_within(directory, ".git/index")
        if not index_path or index_path.is_symlink() or not index_path.is_file():
            return []
        own_index_path = Path(self.git.env["GIT_INDEX_FILE"])
        if own_index_path.exists() and index_path.read_bytes() == own_index_path.read_bytes():
            return []
        # As in the agent's info/exclude, a `!` rule of a .gitignore takes precedence over these patterns.
        exclude_path = own_index_path.with_name("exclude")
        exclude_path.write_bytes(os.fsencode("\n".join(excluded_patterns)))
        agent_git = self.git.with_work_tree(directory, index_path)
        try:
            new_paths = set(_list_files(agent_git)) - set(_list_files(self.git))
            options = ("--cached", "--ignored", "--exclude-standard", f"--exclude-from={exclude_path}")
            ignored_paths = set(_list_files(agent_git, *options) if new_paths else [])
        except GitError:  # the agent corrupted its index
            return []
        # A fixture may look like a virtual environment, which a snapshot excludes although git does not ignore it.
        return sorted(
            path
            for path in new_paths
            if path in ignored_paths or (_FIXTURE_PATH_PATTERN.search(path) and not path.endswith((".pyc", ".pyo")))
            if self._find_file(path)
        )

    def select_paths(self, changed_paths: list[str], staged_paths: list[str]) -> list[str]:
        """Return `changed_paths` with the named files and `staged_paths`, and without those that must not land."""
        named_paths = self._expand_named_paths()
        unchanged_names = [path for path in named_paths if path not in changed_paths and self._find_file(path)]
        added_paths = [
            *filter(self._find_file, staged_paths),
            *(_list_files(self.git, "--others", "--", *unchanged_names) if unchanged_names else []),
            *self._list_named_directory_files(named_paths, changed_paths),
        ]
        required_paths = {*named_paths, *added_paths}
        selected_paths = []
        for path in dict.fromkeys([*changed_paths, *added_paths]):
            reason = self._find_omission_reason(path)
            if not reason and path in required_paths and path not in named_paths and _CACHE_PATH_PATTERN.search(path):
                reason = "it is in a directory of caches or installed dependencies"
            if not reason:
                selected_paths.append(path)
                continue
            # Without a file that replaces a tracked one, the rest of the change would be incomplete.
            is_required = path in required_paths or bool(_list_files(self.git, "--", path))
            self._record_omission(path, reason, is_required=is_required)
        return selected_paths

    def _expand_named_paths(self) -> list[str]:
        """Return `named_paths` in normal form, with the matches of each pattern such as `migrations/*.sql`."""
        paths = []
        for name in map(posixpath.normpath, self.named_paths):
            parts = name.lower().split("/")
            if parts[0] in ("", ".", "..") or ".git" in parts or "\0" in name:
                continue
            parent, file_pattern = posixpath.split(name)
            if not file_pattern.strip("*"):
                paths += [parent] if parent else []
                continue
            paths.append(name)
            if re.search(r"[*?]", file_pattern) and os.path.isdir(self.git.working_directory / parent):
                files = (self.git.working_directory / parent).glob(file_pattern.replace("**", "*"))
                paths += [posixpath.join(parent, file.name) for file in files if not file.is_dir()]
        return paths

    def _list_named_directory_files(self, named_paths: list[str], changed_paths: list[str]) -> list[str]:
        """Return the files of each named directory that would otherwise be absent from the snapshot."""
        files: list[str] = []
        for name in named_paths:
            directory = self.git.working_directory / name
            if not os.path.isdir(directory) or any(path.startswith(f"{name}/") for path in changed_paths):
                continue
            if not _list_files(self.git, "--", name):
                options = [f"--exclude={pattern}" for pattern in BUILD_ARTIFACT_PATTERNS]
                files += filter(self._find_file, _list_files(self.git, "--others", *options, "--", name))
        return files

    def _find_file(self, path: str) -> Path | None:
        """Return the location of `path` if it is a regular file or a symlink."""
        file = resolve_path_within(self.git.working_directory, path)
        return file if file and (os.path.islink(file) or os.path.isfile(file)) else None

    def _find_omission_reason(self, path: str) -> str | None:
        if not (file := self._find_file(path)):
            return None
        if file.is_symlink():
            target = os.readlink(file)
            if self._is_link_inside(path, target) or self._is_existing_link(path, target):
                return None
            return f"it is a symlink to {target}, which is outside the checkout"
        if (size := file.stat().st_size) <= MAX_FILE_BYTES or self._is_large_file_allowed(path):
            return None
        return f"it has {size >> 20} MiB, and a file over {MAX_FILE_BYTES >> 20} MiB cannot be pushed"

    def _is_link_inside(self, path: str, target: str) -> bool:
        """Return whether the link stays inside the working tree, wherever that is checked out."""
        root = self.git.working_directory.resolve()
        lexical_target = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
        resolved_target = os.path.relpath(os.path.realpath(root / path), root)
        return all(name.split("/")[0] not in ("", "..", ".git") for name in (lexical_target, resolved_target))

    def _is_existing_link(self, path: str, target: str) -> bool:
        """Return whether the index has a link to `target` that no longer exists, so that the link only moved."""
        blob_id = self.git.run_command("hash-object", "--stdin", stdin=target).stdout.decode().strip()
        return any(
            entry.startswith(f"{_SYMLINK_MODE} {blob_id} ") and not os.path.lexists(self.git.working_directory / old)
            for entry in _list_files(self.git, "--stage")
            if (old := entry.partition("\t")[2]) != path
        )

    def _is_large_file_allowed(self, path: str) -> bool:
        """Return whether LFS stores `path`, or its tracked version already exceeds the limit."""
        attribute = self.git.run_command("check-attr", "-z", "filter", "--", path).stdout.split(b"\0")[2]
        has_lfs = self.git.run_command("config", "filter.lfs.process", allowed_exit_codes=(0, 1)).stdout
        old_size = self.git.run_command("cat-file", "-s", f":0:{path}", allowed_exit_codes=(0, 128)).stdout
        return (attribute == b"lfs" and bool(has_lfs)) or int(old_size or 0) > MAX_FILE_BYTES

    def _record_omission(self, path: str, reason: str, *, is_required: bool) -> None:
        """Store the omission at once, because a snapshot that is repeated after a kill finds no copied files."""
        omitted_files = {file.path: file for file in read_omitted_files(self.omission_list_path)}
        if sum(file.is_required == is_required for file in omitted_files.values()) >= _MAX_OMITTED_FILE_COUNT:
            return
        source, backup_path = self.git.working_directory / path, self.backup_directory / path
        self.omission_list_path.parent.mkdir(parents=True, exist_ok=True)
        if not source.is_symlink() and is_required:
            remove_path(backup_path)
            backup_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, backup_path)
            reason += f". Its content is kept in {backup_path}"
        path, reason = strip_control_characters(path), strip_control_characters(reason)
        omitted_files[path] = OmittedFile(path=path, reason=reason, is_required=is_required)
        content = TypeAdapter(list[OmittedFile]).dump_json(list(omitted_files.values()))
        write_text_atomically(self.omission_list_path, content.decode())


def read_omitted_files(omission_list_path: Path) -> list[OmittedFile]:
    try:
        content = omission_list_path.read_bytes()
    except FileNotFoundError:
        return []
    return TypeAdapter(list[OmittedFile]).validate_json(content or "[]")


def get_omission_list_path(state_directory: Path, ref: str) -> Path:
    """Return the JSON file that lists the files which the snapshot at `ref` omits."""
    return state_directory / "results" / "omitted" / f"{ref.removeprefix('refs/cockpit/')}.json"


def _list_files(git: Git, *options: str) -> list[str]:
    return os.fsdecode(git.run_command("--literal-pathspecs", "ls-files", "-z", *options).stdout).split("\0")[:-1]
