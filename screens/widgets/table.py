"""A table with a cursor and a filter. It formats only the visible rows, so drawing is independent of the row count."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from itertools import batched, groupby
from typing import NamedTuple

from rich.segment import Segment
from rich.style import Style
from textual import events

from cockpit_tui.screens.widgets.blocks import render_text
from cockpit_tui.screens.widgets.canvas import create_binding, run_in_background
from cockpit_tui.screens.widgets.pane import Pane
from cockpit_tui.screens.widgets.segments import (
    ACCENT_STYLE,
    HIGHLIGHT_STYLE,
    MUTED_STYLE,
    SegmentLine,
    create_segment,
    fit_to_width,
    measure_width,
)

type Cell = str | Segment | SegmentLine
FILTER_BATCH_SIZE = 1000
FOCUSED_ROW_STYLE = Style.parse(f"bold {HIGHLIGHT_STYLE}")


class Column(NamedTuple):
    name: str
    width: int = 0
    """Columns of width 0 share the remaining width."""
    min_table_width: int = 0
    """The column is hidden in a table that is narrower than this."""
    align_right: bool = False


class VirtualTable[T](Pane):
    SCOPE_NAME = "A list"
    BINDINGS = [
        create_binding("enter", "open_row", "Open", "Open the row"),
        create_binding("slash", "start_search", "Filter", "Filter the list"),
    ]

    def __init__(
        self,
        title: str,
        columns: Sequence[Column],
        format_cells: Callable[[T], Sequence[Cell]],
        *,
        empty_message: str = "",
        get_item_key: Callable[[T], object] = lambda item: getattr(item, "id", item),
        get_item_text: Callable[[T], str] | None = None,
        on_cursor_move: Callable[[], object] = lambda: None,
        on_open: Callable[[T], object] | None = None,
        id: str | None = None,
        classes: str = "",
    ) -> None:
        """Create an empty table.

        If `format_cells` returns fewer cells than there are `columns`, the last cell spans the rest of the row.
        `get_item_key` identifies an item across calls of `set_items`. `get_item_text` returns the text to filter and
        to copy, by default that of the cells. `on_open` may be a coroutine function.
        """
        super().__init__(title, empty_message, id=id, classes=classes)
        self.columns = columns
        self.open_callback = on_open
        self.filtered_items: Sequence[T] = ()
        self.cursor_index = 0
        self.has_user_moved_cursor = False
        self.format_group_heading: Callable[[T], SegmentLine] | None = None
        """Returns an item's heading. A heading is drawn on the first row, and wherever it changes."""
        self._indexes_by_row: dict[int, int] = {}
        """The index of the item on each row of the body."""
        self._cell_formatter = format_cells
        self._item_key_getter = get_item_key
        self._item_text_getter = get_item_text or self._join_cell_texts
        self._cursor_callback = on_cursor_move
        self._all_items: Sequence[T] = ()
        self._top_index = 0
        self._is_filter_pending = False
        self._is_filter_running = False

    @property
    def selected_item(self) -> T | None:
        return self.filtered_items[self.cursor_index] if self.filtered_items else None

    @property
    def _header_height(self) -> int:
        return 1 if any(column.name for column in self.columns) else 0

    def set_items(self, items: Sequence[T]) -> None:
        """Replace the items. The cursor follows the selected item to its new index."""
        self._all_items = items
        self._is_filter_pending = bool(self.search_text) and len(items) > FILTER_BATCH_SIZE
        if not self._is_filter_pending:
            self._set_filtered_items(self._filter_items(items))
        elif not self._is_filter_running:
            self._is_filter_running = True
            run_in_background(self, self._filter_in_batches)
        self.request_redraw()

    async def _filter_in_batches(self) -> None:
        """Filter a long list, and yield to the event loop after each batch so that key presses are handled."""
        while self._is_filter_pending:
            self._is_filter_pending = False
            search_text = self.search_text
            matches: list[T] = []
            for batch in batched(self._all_items, FILTER_BATCH_SIZE, strict=False):
                matches += self._filter_items(batch)
                await asyncio.sleep(0.001)
                if search_text != self.search_text or len(self._all_items) <= FILTER_BATCH_SIZE:
                    break
            else:
                self._set_filtered_items(matches)
                self.request_redraw()
                self._cursor_callback()
        self._is_filter_running = False

    def _filter_items(self, items: Sequence[T]) -> Sequence[T]:
        for token in self.search_text.lower().split():
            items = [item for item in items if token in self._item_text_getter(item).lower()]
        return items

    def _join_cell_texts(self, item: T) -> str:
        return "  ".join(segment.text for cell in self._cell_formatter(item) for segment in _convert_to_segments(cell))

    def _set_filtered_items(self, items: Sequence[T]) -> None:
        previous_item = self.selected_item
        self.filtered_items = items
        self.cursor_index = max(0, min(self.cursor_index, len(items) - 1))
        if previous_item is not None and items and (self.has_user_moved_cursor or self.cursor_index):
            self._move_cursor_to_item(self._item_key_getter(previous_item))

    def select_item(self, item_key: object) -> None:
        """Clear the filter, and move the cursor to the item with `item_key` if there is one."""
        if self.search_text:
            self.action_clear_search()
        self._move_cursor_to_item(item_key)
        self.request_redraw()
        self._cursor_callback()

    def _move_cursor_to_item(self, item_key: object) -> None:
        items = self.filtered_items
        if items and self._item_key_getter(items[self.cursor_index]) != item_key:
            indexes = (index for index, item in enumerate(items) if self._item_key_getter(item) == item_key)
            self.cursor_index = next(indexes, self.cursor_index)

    def apply_search(self) -> None:
        self.has_user_moved_cursor = True
        if self.is_editing_search and self.search_text:
            self.cursor_index = 0
        self.set_items(self._all_items)
        self._cursor_callback()

    def measure_height(self, width: int) -> int:
        return len(self._all_items) + self._header_height if self._all_items else 2

    def draw_body(self, width: int, height: int) -> list[SegmentLine]:
        item_count = len(self.filtered_items)
        self._indexes_by_row = {}
        if not item_count:
            self.visible_range = (0, 1)
            self.caption = ""
            message = "Nothing matches. Esc clears the filter." if self._all_items else self.empty_message
            return render_text(message, width, MUTED_STYLE)
        page_size = max(1, height - self._header_height)
        self._scroll_to_cursor(page_size)
        end_index = self._top_index + self._count_fitting_items(range(self._top_index, item_count), page_size)
        self.visible_range = (self._top_index / item_count, end_index / item_count)
        has_caption = self.visible_range != (0, 1) or self.search_text
        self.caption = f"{self.cursor_index + 1:,} of {item_count:,}" if has_caption else ""
        columns = tuple(self.columns)
        lines = []
        if self._header_height:
            header_cells = tuple((create_segment(column.name, MUTED_STYLE),) for column in columns)
            lines.append(_draw_row(columns, width, "  ", header_cells))
        previous_heading = None
        for index in range(self._top_index, end_index):
            if self.format_group_heading and page_size > 1:
                heading = self.format_group_heading(self.filtered_items[index])
                lines += [heading] if heading != previous_heading else []
                previous_heading = heading
            self._indexes_by_row[len(lines)] = index
            is_selected = index == self.cursor_index
            cells = tuple(map(_convert_to_segments, self._cell_formatter(self.filtered_items[index])))
            line = _draw_row(columns, width, "▸ " if is_selected else "  ", cells)
            lines.append(list(Segment.apply_style(line, FOCUSED_ROW_STYLE)) if is_selected and self.has_focus else line)
        return lines

    def _count_fitting_items(self, indexes: range, page_size: int) -> int:
        """Return how many of the first `indexes` fit in `page_size` rows, with their group headings."""
        indexes = indexes[:page_size]
        if not self.format_group_heading:
            return len(indexes)
        item_count = 0
        for _, group in groupby((self.filtered_items[index] for index in indexes), self.format_group_heading):
            group_size = len(list(group))
            item_count += max(0, min(group_size, page_size - 1))
            page_size -= group_size + 1
        return max(1, item_count)

    def _scroll_to_cursor(self, page_size: int) -> None:
        """Scroll by one row if the cursor has just left the page, and center the cursor if it has jumped further."""
        top_index = self._top_index
        if not top_index - 1 <= self.cursor_index <= top_index + page_size:
            top_index = self.cursor_index - page_size // 2
        min_top_index, max_top_index = (
            last_index + 1 - self._count_fitting_items(range(last_index, -1, -1), page_size)
            for last_index in (self.cursor_index, len(self.filtered_items) - 1)
        )
        self._top_index = min(max(top_index, min_top_index), self.cursor_index, max_top_index)

    def action_move(self, row_count: int) -> None:
        self.cursor_index = max(0, min(self.cursor_index + row_count, len(self.filtered_items) - 1))
        self.has_user_moved_cursor = True
        self.request_redraw()
        self._cursor_callback()

    async def action_open_row(self) -> None:
        if self.open_callback and (item := self.selected_item) is not None:
            result = self.open_callback(item)
            if isinstance(result, Awaitable):
                await result

    def get_clipboard_text(self) -> str:
        item = self.selected_item
        return "" if item is None else self._item_text_getter(item)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        enabled_by_action = {
            "open_row": bool(self.open_callback and self.filtered_items),
            "start_search": bool(self._all_items) and self.has_frame,
        }
        return enabled_by_action.get(action, super().check_action(action, parameters))

    async def on_click(self, event: events.Click) -> None:
        if (index := self._indexes_by_row.get(event.y - (1 if self.has_frame else 0))) is not None:
            self.action_move(index - self.cursor_index)
            if event.chain == 2:
                await self.action_open_row()
            self.screen.refresh_bindings()


def _convert_to_segments(cell: Cell) -> tuple[Segment, ...]:
    if isinstance(cell, str):
        return (create_segment(cell),)
    return (cell,) if isinstance(cell, Segment) else tuple(cell)


@lru_cache(maxsize=1024)
def _draw_row(
    columns: tuple[Column, ...], width: int, cursor_marker: str, cells: tuple[tuple[Segment, ...], ...]
) -> SegmentLine:
    visible_columns = [(index, column) for index, column in enumerate(columns) if width >= column.min_table_width]
    remaining_width = width - sum(column.width + 2 for _, column in visible_columns)
    flexible_column_count = sum(not column.width for _, column in visible_columns)
    flexible_width = max(4, remaining_width // max(1, flexible_column_count))
    line = [create_segment(cursor_marker, ACCENT_STYLE)]
    for position, (index, column) in enumerate(visible_columns):
        if position:
            line.append(create_segment("  "))
        cell = list(cells[index])
        if index == len(cells) - 1 < len(columns) - 1:  # the last of too few cells spans the rest of the row
            line += cell
            break
        column_width = column.width or flexible_width
        if column.align_right:
            cell.insert(0, create_segment(" " * (column_width - measure_width(cell))))
        line += fit_to_width(cell, column_width)
    return fit_to_width(list(Segment.simplify(line)), width)
