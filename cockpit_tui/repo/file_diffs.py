"""A diff as a list of files, each of which is parsed only when it is read, and the origin of its lines."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cockpit_tui.repo.git import Git

_HUNK_HEADER_PATTERN = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_BLAME_ENTRY_PATTERN = re.compile(r"^([0-9a-f]{40,64}) (\d+) (\d+) (\d+)$", re.MULTILINE)
_METADATA_PREFIXES = ("old mode", "new mode", "rename from", "Binary files", "new file mode 12", "new file mode 1007")
_WHOLE_FILE_CONTEXT = "--unified=100000000"


class DiffLine(NamedTuple):
    sign: str
    """`+`, `-`, a space for context, `@` for a hunk header, or a backslash for other metadata."""
    text: str
    old_number: int = 0
    new_number: int = 0


class LineOrigin(NamedTuple):
    commit: str
    line: int
    """The line's number in `commit`."""


@dataclass
class FileDiff:
    path: str
    old_path: str
    status: str = ""
    """git's status letter, or "" for a file that has not changed."""
    blob_range: str = ""
    """The ids of the old and the new content, which identify this diff of the file."""
    patch: str = ""

    @cached_property
    def line_counts(self) -> tuple[int, int]:
        """The numbers of added and of removed lines."""
        hunks = self.patch.partition("\n@@")[2]
        return hunks.count("\n+"), hunks.count("\n-")

    def parse_lines(self) -> list[DiffLine]:
        header, separator, hunks = self.patch.partition("\n@@")
        lines = [DiffLine("\\", line) for line in header.split("\n") if line.startswith(_METADATA_PREFIXES)]
        old_number = new_number = 0
        for line in (separator + hunks).split("\n"):
            sign, text = line[:1], line[1:]
            if sign == "@" and (match := _HUNK_HEADER_PATTERN.match(line)):
                old_number, new_number = int(match[1]), int(match[2])
                lines.append(DiffLine(sign, line))
            elif sign == "\\":
                lines.append(DiffLine(sign, text.strip()))
            elif sign:
                lines.append(DiffLine(sign, text, old_number if sign != "+" else 0, new_number if sign != "-" else 0))
                old_number += sign != "+"
                new_number += sign != "-"
        return lines


async def load_file_diffs(
    git: Git, old_commit: str, new_commit: str, whole_paths: tuple[str, ...] = ()
) -> list[FileDiff]:
    """Return the changed files. With `whole_paths`, return only those, with every line as context."""
    result = await git.run_command_async(
        *("diff-tree", "-r", "--find-renames", "--raw", "--patch", "-z", "--no-abbrev"),
        *([_WHOLE_FILE_CONTEXT] if whole_paths else []),
        *(old_commit, new_commit, "--", *(f":(literal){path}" for path in whole_paths)),
    )
    raw_entries, _, patch = result.stdout.partition(b"\0\0")
    fields = iter(os.fsdecode(raw_entries).split("\0") if raw_entries else [])
    patches = iter(patch.decode(errors="replace").split("\ndiff --git "))
    files = []
    for entry in fields:
        *_, old_blob_id, new_blob_id, status = entry.split()
        blob_range = f"{old_blob_id[:12]}..{new_blob_id[:12]}"
        old_path = next(fields)
        file = FileDiff(next(fields) if status[0] in "RC" else old_path, old_path, status[0], blob_range, next(patches))
        if status == "T":  # git prints a change of type as a deletion and an addition
            _, separator, hunks = next(patches).partition("\n@@")
            file.patch += separator + hunks
        files.append(file)
    return files


async def load_line_origins(git: Git, old_commit: str, new_commit: str, path: str) -> dict[int, LineOrigin]:
    """Return the origin of each line of `path` at `new_commit` by line number, or nothing if it is not a file there."""
    output = await git.get_output_text(
        "blame", "--incremental", f"{old_commit}..{new_commit}", "--", path, allowed_exit_codes=(0, 128)
    )
    return {
        int(line) + offset: LineOrigin(commit, int(original_line) + offset)
        for commit, original_line, line, line_count in _BLAME_ENTRY_PATTERN.findall(output)
        if commit != old_commit
        for offset in range(int(line_count))
    }
