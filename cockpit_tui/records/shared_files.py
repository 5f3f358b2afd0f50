"""The files that many steps of a plan change by a line or regenerate, and that therefore do not order the steps."""

import re
from posixpath import basename, normpath

from cockpit_tui.records.rows import Task

_LOCK_FILE_PATTERN = re.compile(r".+[.-]lock(b|file|\.json|\.ya?ml|\.hcl)?|go(\.work)?\.sum|npm-shrinkwrap\.json")
EXPORT_LIST_PATTERN = re.compile(r"__init__\.pyi?|index\.(d\.)?[cm]?[jt]s|mod\.(rs|ts)|lib\.rs|exports(\.\w+)?")
_LIST_FILE_PATTERN = re.compile(
    rf"{EXPORT_LIST_PATTERN.pattern}|CHANGELOG(\.\w+)?|"
    r"package\.json|pyproject\.toml|Cargo\.toml|go\.mod|Gemfile|requirements[\w-]*\.txt"
)


def list_exclusive_files(files: list[str]) -> list[str]:
    """Return those of a step's `files` that no other task may change at the same time, normalized.

    A lock file is never exclusive. An export list or a manifest is, only if the step names no other kind of file.
    """
    paths = [path for path in map(normpath, files) if not _LOCK_FILE_PATTERN.fullmatch(basename(path))]
    return [path for path in paths if not _LIST_FILE_PATTERN.fullmatch(basename(path))] or paths


def list_owned_files(task: Task) -> list[str]:
    """Return the files that `task` owns during a turn: its step's exclusive files, and those in which it conflicted.

    If n tasks resolved their conflicts in one file at the same time, only one resolution could land, and together they
    would need about n²/2 dispatches.
    """
    return list(dict.fromkeys([*list_exclusive_files(task.step.files), *task.conflicted_paths]))
