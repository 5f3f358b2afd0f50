"""The differences between a checkout and its index, without build artifacts."""

import os
import stat
from functools import cache
from itertools import batched
from pathlib import Path, PurePosixPath

from cockpit_tui.filesystem import remove_path, resolve_path_within, restore_owner_permissions
from cockpit_tui.repo.git import Git

BUILD_ARTIFACT_PATTERNS = (
    "__pycache__/", "*.py[co]", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/", ".tox/", ".nox/",
    ".coverage", ".coverage.*", "htmlcov/", "*.egg-info/", ".eggs/", ".venv/", ".ipynb_checkpoints/", "node_modules/",
    ".nyc_output/", ".eslintcache", "*.tsbuildinfo", "npm-debug.log*", ".gradle/", ".DS_Store", ".*.sw[op]",
    "nohup.out", "*.orig", "*.rej", "*~", "Thumbs.db", ".aider.*history*", ".aider.tags.cache*",
)  # fmt: skip
_ARTIFACT_DIRECTORY_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")  # in cargo's target/, and in any virtual environment


def list_changed_files(git: Git, excluded_patterns: list[str], *, has_filters: bool = False) -> list[str]:
    """Return the modified, deleted and new paths. A nested repository is one path, with a trailing slash."""
    # On the command line, the patterns take precedence over any `!` rule in a .gitignore.
    exclude_options = [f"--exclude={pattern}" for pattern in excluded_patterns]
    untracked_paths, modified_paths = _list_untracked_and_modified(git, "--exclude-standard", *exclude_options)

    @cache
    def is_artifact_directory(directory: PurePosixPath) -> bool:
        if not directory.name:
            return False
        if any((git.working_directory / directory / marker).exists() for marker in _ARTIFACT_DIRECTORY_MARKERS):
            return True
        return is_artifact_directory(directory.parent)

    new_paths = [path for path in untracked_paths if not is_artifact_directory(PurePosixPath(path).parent)]
    unchanged_paths = _find_unconverted_files(git, modified_paths, has_filters=has_filters)
    return [*(path for path in modified_paths if path not in unchanged_paths), *new_paths]


def remove_untracked_files(git: Git, preserved_patterns: list[str]) -> bool:
    """Delete each untracked file, ignored or not, that matches none of `preserved_patterns`.

    Returns whether the tracked files are known to match the index.
    """
    exclude_options = [f"--exclude={pattern}" for pattern in preserved_patterns]
    untracked_paths, modified_paths = _list_untracked_and_modified(git, "--directory", *exclude_options)
    # An untracked symlink may have replaced a tracked directory.
    has_symlinks = any((git.working_directory / path).is_symlink() for path in untracked_paths)
    for path in untracked_paths:
        contains_preserved_path = path.endswith("/") and any(
            pattern.replace("\\", "").startswith(f"/{path}") for pattern in preserved_patterns
        )
        if contains_preserved_path:
            git.run_command("--literal-pathspecs", "clean", "-ffdxq", *exclude_options, "--", path)
        else:
            remove_path(git.working_directory / path)
    return not (modified_paths or has_symlinks)


def _list_untracked_and_modified(git: Git, *options: str) -> tuple[list[str], list[str]]:
    arguments = ("ls-files", "-z", "-t", "--others", "--modified", *options)
    result = git.run_command(*arguments)
    if result.stderr:  # git only warns about an unreadable directory
        restore_owner_permissions(git.working_directory)
        result = git.run_command(*arguments)
    entries = os.fsdecode(result.stdout).split("\0")[:-1]
    return [entry[2:] for entry in entries if entry[0] == "?"], [entry[2:] for entry in entries if entry[0] != "?"]


def _find_unconverted_files(git: Git, modified_paths: list[str], *, has_filters: bool) -> set[str]:
    """Return the files that git reports as modified although they equal their blob byte for byte.

    Such a file was committed with CRLF despite attributes, or restored by an agent's git, which has no filters.
    """
    marker = b"" if has_filters else b"\r\n"
    paths = [
        path for path in modified_paths if _file_contains(resolve_path_within(git.working_directory, path), marker)
    ]
    unchanged_paths = set()
    for batch in batched(paths, 200, strict=False):
        index_listing = git.run_command("--literal-pathspecs", "ls-files", "-z", "--stage", "--", *batch).stdout
        index_entries = set(os.fsdecode(index_listing).split("\0"))
        blob_ids = git.run_command("hash-object", "--no-filters", "--", *batch).stdout.decode().split()
        for path, blob_id in zip(batch, blob_ids, strict=True):
            mode = "100755" if (git.working_directory / path).stat().st_mode & stat.S_IXUSR else "100644"
            if f"{mode} {blob_id} 0\t{path}" in index_entries:
                unchanged_paths.add(path)
    return unchanged_paths


def _file_contains(path: Path | None, marker: bytes) -> bool:
    if not path or path.is_symlink() or not path.is_file():
        return False
    restore_owner_permissions(path)
    with path.open("rb") as file:
        return marker in file.read(1 << 20)
