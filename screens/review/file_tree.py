"""The review's file tree. Files with test changes come first, and then those of unproven tasks."""

from collections.abc import Callable
from typing import NamedTuple

from cockpit_tui.operations.review import ReviewDiff, decode_path
from cockpit_tui.records.review import ReviewState
from cockpit_tui.repo.file_diffs import FileDiff
from cockpit_tui.screens.review.diff_pane import MARKERS
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, SegmentLine, align_left_and_right, create_segment
from cockpit_tui.screens.widgets.table import Column, VirtualTable

_SECTION_TITLES = ("Test changes", "Unproven tasks", "Other files")


class TreeRow(NamedTuple):
    label: str
    depth: int
    file: FileDiff
    """The row's file or, for a section or a directory, the first file in it."""
    style: str = ""
    """The style of a section or a directory. It is empty for a file."""


class FileTree(VirtualTable[TreeRow]):
    def __init__(self, on_cursor_move: Callable[[], object], on_open: Callable[[TreeRow], object]) -> None:
        super().__init__(
            "Files",
            [Column("")],
            self._format_row,
            empty_message="No file has changed.",
            get_item_key=lambda row: (row.file.path, row.style and row.label),
            get_item_text=lambda row: "" if row.style else row.file.path,
            on_cursor_move=on_cursor_move,
            on_open=on_open,
        )
        self.files: list[FileDiff] = []
        """The files in the order of the tree."""
        self.review_state = ReviewState()
        self._kinds_by_path: dict[str, set[str]] = {}

    def set_diff(self, diff: ReviewDiff) -> None:
        """List the files of `diff`, and the unchanged files that have evidence or a draft."""
        self._kinds_by_path = {path: {note.kind for note in notes} for path, notes in diff.annotations_by_path.items()}
        noted_paths = {*diff.annotations_by_path, *(comment.path for comment in self.review_state.comments)}
        unchanged_paths = (
            noted_paths - {decode_path(file.path) for file in diff.files} - {file.path for file in diff.files}
        )
        files = [*diff.files, *(FileDiff(path, path) for path in unchanged_paths)]
        locations = sorted(((self._get_location(file), file) for file in files), key=lambda pair: pair[0])
        self.files = [file for _, file in locations]
        has_sections = bool(locations) and locations[0][0][0] < len(_SECTION_TITLES) - 1
        rows: list[TreeRow] = []
        previous_section, previous_directories = -1, list[str]()
        for (section, directories, name), file in locations:
            if has_sections and section != previous_section:
                rows.append(TreeRow(_SECTION_TITLES[section], 0, file, "bold"))
                previous_directories = []
            for depth, directory in enumerate(directories):
                if directories[: depth + 1] != previous_directories[: depth + 1]:
                    rows.append(TreeRow(f"{directory}/", depth, file, MUTED_STYLE))
            rows.append(TreeRow(name, len(directories), file))
            previous_section, previous_directories = section, directories
        self.set_items(rows)

    def is_viewed(self, file: FileDiff) -> bool:
        return file.blob_range in self.review_state.viewed_ranges.get(decode_path(file.path), ())

    def action_move(self, row_count: int) -> None:
        """Move by `row_count` rows, and on to the nearest file if that row is a section or a directory."""
        rows = self.filtered_items
        index = max(0, min(self.cursor_index + row_count, len(rows) - 1))
        indexes = [*(range(index, -1, -1) if row_count < 0 else ()), *range(index, len(rows))]
        super().action_move(next((index for index in indexes if not rows[index].style), 0) - self.cursor_index)

    def draw_body(self, width: int, height: int) -> list[SegmentLine]:
        lines = super().draw_body(width, height)
        self.caption = ""  # the table's row count includes the directories
        return lines

    def _get_location(self, file: FileDiff) -> tuple[int, list[str], str]:
        kinds = self._kinds_by_path.get(file.path, ())
        *directories, name = file.path.split("/")
        return 0 if "test change" in kinds else 1 if "unproven" in kinds else 2, directories, name

    def _format_row(self, row: TreeRow) -> list[SegmentLine]:
        indent = create_segment(" " * row.depth)
        if row.style:
            return [[indent, create_segment(row.label, row.style)]]
        file, is_viewed = row.file, self.is_viewed(row.file)
        kinds = set(self._kinds_by_path.get(file.path, ()))
        if any(comment.path == file.path for comment in self.review_state.comments):
            kinds.add("draft")
        added_count, removed_count = file.line_counts
        name = [
            indent,
            create_segment("✓ ", "green") if is_viewed else create_segment("○ ", MUTED_STYLE),
            create_segment(row.label, MUTED_STYLE if is_viewed else ""),
        ]
        details = [
            create_segment(" "),
            *(create_segment(letter, f"bold {color}") for kind, (letter, color) in MARKERS.items() if kind in kinds),
            create_segment(f" +{added_count}" if added_count else "", "green"),
            create_segment(f" -{removed_count}" if removed_count else "", "red"),
        ]
        return [align_left_and_right(name, details, self.inner_size.width - 2)]
