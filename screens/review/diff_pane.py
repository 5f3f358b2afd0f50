"""The diff of one file, unified or side by side, with its evidence and its draft comments."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import groupby, zip_longest
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.segment import Segment
from textual.color import Color

from cockpit_tui.operations.review import Annotation, decode_path
from cockpit_tui.records.review import ReviewComment
from cockpit_tui.repo.file_diffs import DiffLine, FileDiff, LineOrigin
from cockpit_tui.screens.review.highlighting import escape_invisible_characters, find_lexer, highlight_line
from cockpit_tui.screens.widgets.blocks import render_text
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.segments import (
    ACCENT_STYLE,
    BORDER_STYLE,
    MUTED_STYLE,
    SegmentLine,
    create_segment,
    fit_to_width,
    get_plain_text,
)
from cockpit_tui.screens.widgets.table import Column, VirtualTable

MIN_SPLIT_WIDTH = 112
MAX_TASK_LABEL_WIDTH = 8
MARKERS = {
    "test change": ("T", "red"),
    "unproven": ("U", "yellow"),
    "finding": ("F", "cyan"),
    "surviving mutant": ("M", "magenta"),
    "draft": ("C", ACCENT_STYLE),
}
"""The letter and the color of each kind of note."""
_SIGN_COLORS = {"+": "green", "-": "red"}


class DiffRow(NamedTuple):
    """One screen row: a part of a line, of two lines side by side, or of a note."""

    line: DiffLine | None = None
    """The line that a comment on this row refers to."""
    paired_line: DiffLine | None = None
    """The line that replaces `line`, or that `line` replaces."""
    part_index: int = 0
    note: SegmentLine | None = None
    comment: ReviewComment | None = None


class DiffPane(VirtualTable[DiffRow]):
    SCOPE_NAME = "The review screen"
    BINDINGS = [create_binding("slash", "start_search", "Search", "Search every file's diff")]

    def __init__(self, on_search: Callable[[], None]) -> None:
        super().__init__(
            "Diff", [Column("")], self._format_row, get_item_text=lambda row: row.line.text if row.line else ""
        )
        self.file = FileDiff("", "")
        self.annotations: list[Annotation] = []
        self.comments: list[ReviewComment] = []
        self.origins: dict[int, LineOrigin] = {}
        self.task_keys_by_commit: dict[str, str] = {}
        self.prefers_split: bool | None = None
        """The layout that the user chose, or None to choose by the width."""
        self._search_callback = on_search
        self._lines: list[DiffLine] = []
        self._layout_width = self._number_width = self._task_width = self._text_width = 0
        self._is_crlf = False
        self._markers: dict[DiffLine | None, Segment] = {}
        self._styles_by_sign: dict[str, tuple[str, str]] = {}

    @property
    def is_split(self) -> bool:
        if self.prefers_split is None:
            return self.inner_size.width >= MIN_SPLIT_WIDTH and self.file.status not in "AD"
        return self.prefers_split

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self.request_redraw())

    def set_file(self, file: FileDiff) -> None:
        """Display `file`. The cursor stays on its line if `file` is another version of the displayed one."""
        if file.path != self.file.path:
            self.filtered_items, self.cursor_index, self.origins = [], 0, {}
        if file is not self.file:
            self.file, self._lines = file, file.parse_lines()
            self._is_crlf = all(line.text.endswith("\r") for line in self._lines if line.sign in "+- ")
        self.update_rows()

    def update_rows(self) -> None:
        """Lay the lines and the notes out at the current width."""
        self._layout_width = self.inner_size.width
        self._number_width = len(str(max((max(line[2:]) for line in self._lines), default=0)))
        key_width = max(map(cell_len, self.task_keys_by_commit.values()), default=0)
        self._task_width = min(MAX_TASK_LABEL_WIDTH, key_width) + 1
        code_width = self._layout_width - 2 - (self._task_width + 3) - 2 * (self._number_width + 1)
        self._text_width = max(4, (code_width - 1) // 2 - 2 if self.is_split else code_width - 2)
        selected_line = self.selected_item.line if self.selected_item else None
        notes_by_line = self._group_notes()
        self._markers = {line: notes[0].note[0] for line, notes in notes_by_line.items() if notes[0].note}
        rows = notes_by_line.pop(None, [])
        for line, paired_line in self._iter_line_pairs():
            shown_lines = (line, paired_line) if self.is_split and paired_line else (line,)
            part_count = 1 if line.sign == "@" else max(len(self._split_text(shown)) for shown in shown_lines)
            rows += [DiffRow(line, paired_line, index) for index in range(part_count)]
            if notes_by_line:
                rows += [row for shown in shown_lines for row in notes_by_line.get(shown, ())]
        self.filtered_items = self._all_items = rows
        self.cursor_index = max(0, min(self.cursor_index, len(rows) - 1))
        if selected_line and rows and rows[self.cursor_index].line != selected_line:
            indexes = (index for index, row in enumerate(rows) if row.line == selected_line)
            paired_indexes = (index for index, row in enumerate(rows) if row.paired_line == selected_line)
            self.cursor_index = next(indexes, None) or next(paired_indexes, self.cursor_index)
        self.request_redraw()

    def create_comment(self) -> ReviewComment:
        """Return the draft under the cursor, or else an empty comment on the cursor's line or on the file."""
        row, path = self.selected_item or DiffRow(), decode_path(self.file.path)
        if row.comment:
            return row.comment
        if not row.line or row.line.sign in "@\\":
            return ReviewComment(path=path, line=0)
        number = row.line.new_number or row.line.old_number
        return ReviewComment(path=path, line=number, is_removed_line=row.line.sign == "-", code=row.line.text)

    def move_to_stop(self, direction: int, *, from_edge: bool = False) -> bool:
        """Move to the next search match or, without a search, the next change. Return whether there is one."""
        rows, search_text = self.filtered_items, self.search_text.lower()
        start = (0 if direction > 0 else len(rows) - 1) if from_edge else self.cursor_index + direction
        for index in range(start, len(rows) if direction > 0 else -1, direction):
            row = rows[index]
            if not row.line or row.note or row.part_index:
                continue
            if search_text:
                shown_lines = (row.line, row.paired_line if self.is_split else None)
                is_stop = any(line and search_text in line.text.lower() for line in shown_lines)
            else:
                previous_line = rows[index - 1].line if index else None
                is_stop = row.line.sign in "+-" and not (previous_line and previous_line.sign in "+-\\")
            if is_stop:
                self.action_move(index - self.cursor_index)
                return True
        return False

    def apply_search(self) -> None:
        if self.search_text:
            self._search_callback()
        self.request_redraw()

    def draw_body(self, width: int, height: int) -> list[SegmentLine]:
        if width != self._layout_width:
            self.update_rows()
        theme = self.app.current_theme
        background = Color.parse(theme.background or "black")
        for sign, color in (("+", theme.success), ("-", theme.error)):
            line_color, word_color = (
                background.blend(Color.parse(color or "gray"), ratio).hex for ratio in (0.1, 0.28)
            )
            self._styles_by_sign[sign] = f"on {line_color}", f"bold on {word_color}"
        lines = super().draw_body(width, height)
        line = self.selected_item.line if self.selected_item else None
        self.caption = f"line {line.new_number or line.old_number}" if line and line.sign in "+- " else ""
        return lines

    def _iter_line_pairs(self) -> Iterator[tuple[DiffLine, DiffLine | None]]:
        """Yield each line with its counterpart. Side by side, a replaced line appears only as a counterpart."""
        for is_change, group in groupby(self._lines, lambda line: line.sign in "+-"):
            lines = list(group)
            removed, added = ([line for line in lines if line.sign == sign] for sign in "-+")
            if not is_change:
                yield from ((line, None) for line in lines)
            elif self.is_split:
                yield from ((new, old) if new else (old, None) for old, new in zip_longest(removed, added))
            else:
                yield from zip_longest(removed, added[: len(removed)])
                yield from zip_longest(added, removed[: len(added)])

    def _group_notes(self) -> dict[DiffLine | None, list[DiffRow]]:
        """Return the rows of the notes by their line. Those whose line is not displayed belong to None."""
        rows_by_line: dict[DiffLine | None, list[DiffRow]] = defaultdict(list)

        def add_note(line: DiffLine | None, kind: str, text: str, comment: ReviewComment | None = None) -> None:
            letter, color = MARKERS[kind]
            for index, part in enumerate(render_text(text, max(8, self._layout_width - 8))):
                marker = create_segment(" " if index else letter, f"bold {color}")
                note = [marker, create_segment(f" ┃ {get_plain_text(part).rstrip()}", color)]
                rows_by_line[line].append(DiffRow(line, note=note, comment=comment))

        lines_by_origin = {
            (self.task_keys_by_commit.get(origin.commit), origin.line): line
            for line in (self._lines if self.annotations else ())
            if (origin := self.origins.get(line.new_number))
        }
        task_keys_by_note: dict[tuple[str, str, int], list[str]] = defaultdict(list)
        for kind, task_key, text, number in self.annotations:
            task_keys_by_note[kind, text, number].append(task_key)
        for (label, text, number), task_keys in task_keys_by_note.items():
            line = lines_by_origin.get((task_keys[-1], number))
            location = f", line {number} of its commit" if number and not line else ""
            tasks = f"{'task' if len(task_keys) == 1 else 'tasks'} {', '.join(task_keys)}"
            add_note(line, label, f"{label.capitalize()} ({tasks}{location}): {text}")
        for comment in self.comments:
            signs = "-" if comment.is_removed_line else "+ "
            matches = [
                line for line in self._lines if comment.line and line.sign in signs and line.text == comment.code
            ]
            line = min(matches, key=lambda line: abs((line.new_number or line.old_number) - comment.line), default=None)
            location = f" on line {comment.line}" if comment.line and not line else ""
            add_note(line, "draft", f"Draft{location}: {comment.text}", comment)
        return dict(rows_by_line)

    def _get_display_text(self, line: DiffLine) -> str:
        return escape_invisible_characters(line.text.removesuffix("\r") if self._is_crlf else line.text)

    def _split_text(self, line: DiffLine) -> list[str]:
        text, width = self._get_display_text(line), self._text_width
        return [text] if len(text) <= width and text.isascii() else _wrap_code(text, width)

    def _format_row(self, row: DiffRow) -> list[SegmentLine]:
        line = row.line
        if row.note or not line:
            return [row.note or []]
        if line.sign in "@\\":
            return [
                [create_segment(self._split_text(line)[row.part_index] if line.sign != "@" else line.text, MUTED_STYLE)]
            ]
        origin = self.origins.get(line.new_number) if line.sign == "+" and not row.part_index else None
        task_key = self.task_keys_by_commit.get(origin.commit) if origin else None
        gutter = [
            *fit_to_width([create_segment(f"#{task_key}" if task_key else "", MUTED_STYLE)], self._task_width),
            create_segment(" "),
            (not row.part_index and self._markers.get(line)) or create_segment(" "),
            create_segment(" "),
        ]
        if not self.is_split:
            numbers = [self._draw_number(number, row) for number in (line.old_number, line.new_number)]
            return [[*gutter, *numbers, *self._draw_code(line, row.paired_line, row.part_index)]]
        old_line = row.paired_line if line.sign == "+" else line
        new_line = None if line.sign == "-" else line
        return [
            [
                self._draw_number(old_line.old_number if old_line else 0, row),
                *self._draw_code(old_line, row.paired_line and line, row.part_index),
                create_segment("│", BORDER_STYLE),
                *gutter,
                self._draw_number(line.new_number, row),
                *self._draw_code(new_line, row.paired_line, row.part_index),
            ]
        ]

    def _draw_number(self, number: int, row: DiffRow) -> Segment:
        return create_segment(f"{'' if row.part_index else number or '':>{self._number_width}} ", MUTED_STYLE)

    def _draw_code(self, line: DiffLine | None, paired_line: DiffLine | None, part_index: int) -> SegmentLine:
        parts = self._split_text(line) if line else []
        if not line or part_index >= len(parts):
            return [create_segment(" " * (self._text_width + 2))]
        line_style, word_style = self._styles_by_sign.get(line.sign, ("", ""))
        paired_text = self._get_display_text(paired_line) if paired_line else None
        segments = highlight_line("".join(parts), paired_text, find_lexer(self.file.path), line_style, word_style)
        part_width = cell_len(parts[part_index])
        if len(parts) > 1:
            start = cell_len("".join(parts[:part_index]))
            segments = list(Segment.divide(segments, [start, start + part_width]))[1]
        sign = create_segment(
            "↪ " if part_index else f"{line.sign} ", f"{_SIGN_COLORS.get(line.sign, MUTED_STYLE)} {line_style}"
        )
        return [sign, *segments, create_segment(" " * (self._text_width - part_width), line_style)]


@lru_cache(maxsize=256)
def _wrap_code(text: str, width: int) -> list[str]:
    """Split `text` into parts of at most `width` cells, after a space where there is one in a part's second half."""
    parts, start = [], 0
    while start < len(text):
        part = text[start : start + width]
        part = part if part.isascii() else chop_cells(part, width)[0]
        if start + len(part) < len(text):
            part = part[: part.rfind(" ", len(part) // 2) + 1] or part
        parts.append(part)
        start += len(part)
    return parts
