"""The list of repository paths that match an `@file` reference in a text field."""

import re
from collections.abc import Sequence
from heapq import nsmallest

from textual.content import Content
from textual.widgets import Static

MAX_LISTED_PATHS = 5
_REFERENCE_PATTERN = re.compile(r"(?<![^\s(\"'`])@([^\s@]*)$")


def find_reference_query(text_before_cursor: str) -> str | None:
    """Return the text after the `@` of the reference that ends `text_before_cursor`, or None if there is none."""
    match = _REFERENCE_PATTERN.search(text_before_cursor[-300:])
    return match[1] if match else None


def find_matching_paths(paths: Sequence[str], query: str) -> list[str]:
    """Return the best `paths` that contain `query`, ignoring case. Prefixes of the path or the file name rank first."""
    query = query.lower()

    def compute_rank(path: str) -> tuple[bool, int]:
        lowercase_path = path.lower()
        return not (lowercase_path.startswith(query) or lowercase_path.rpartition("/")[2].startswith(query)), len(path)

    return nsmallest(MAX_LISTED_PATHS, [path for path in paths if query in path.lower()], key=compute_rank)


class CompletionList(Static):
    def __init__(self) -> None:
        super().__init__()
        self.paths: list[str] = []
        self.selected_index = 0
        self.border_subtitle = Content("tab inserts · ↑↓ selects · esc closes")
        self.display = False

    def show_paths(self, paths: list[str], selected_index: int = 0) -> None:
        """Display `paths`, or hide the list if there are none. `selected_index` wraps around."""
        self.paths, self.selected_index = paths, selected_index % max(1, len(paths))
        self.display = bool(paths)
        lines = [
            Content.styled(f"▸ {path}", "bold") if index == self.selected_index else Content(f"  {path}")
            for index, path in enumerate(paths)
        ]
        self.update(Content("\n").join(lines))
