"""The base classes of the tabs: pane switching on narrow screens, pane maximizing, and the list-and-detail layout."""

from collections.abc import Sequence

from textual.app import ComposeResult
from textual.screen import Screen
from textual.widget import Widget

from cockpit_tui.records.rows import Row
from cockpit_tui.screens.base_screen import PaneMaximizer
from cockpit_tui.screens.run_view_model import RunViewModel, TableNames
from cockpit_tui.screens.widgets.blocks import TextBlock
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.pager import Pager
from cockpit_tui.screens.widgets.pane import Pane
from cockpit_tui.screens.widgets.segments import create_segment
from cockpit_tui.screens.widgets.table import Cell, Column, VirtualTable


class Tab(Widget):
    SCOPE_NAME = "Every tab"
    BINDINGS = [
        create_binding("escape", "restore_layout", "Back", "Go back from a maximized pane"),
        create_binding("right_square_bracket,right", "cycle_view(1)", "More", "Switch to the next view"),
        create_binding(
            "left_square_bracket,left", "cycle_view(-1)", "Previous", "Switch to the previous view", show=False
        ),
    ]

    def __init__(self, view_model: RunViewModel) -> None:
        super().__init__()
        self.view_model = view_model
        self.maximizer = PaneMaximizer(self)
        self.switchable_panes: dict[str, Pane] = {}
        """Panes by title. A narrow screen shows one at a time."""
        self.active_pane_index = 0

    def handle_changes(self, changed_tables: TableNames) -> None:
        """Update the visible tab for `changed_tables`, which is empty for the timer tick that comes every second."""
        raise NotImplementedError

    def get_focus_target(self) -> Widget:
        return list(self.switchable_panes.values())[self.active_pane_index]

    def activate_tab(self) -> None:
        self.update_pane_visibility()
        self.screen.set_focus(self.maximizer.maximized_pane or self.get_focus_target(), scroll_visible=False)

    async def open_pending_action(self, key: str, *, guard_input: bool) -> None:
        """Select the row `key`, which waits for the user. `guard_input` applies to any dialog that opens for it."""

    def select_action_target(self, action: str) -> None:
        """Select a row to which `action`, chosen in the command palette, applies, unless the selected row is one."""

    async def open_screen(self, screen: Screen[bool] | Screen[None]) -> None:
        await self.app.push_screen(screen)

    def update_pane_visibility(self) -> None:
        """Mark the active pane and its container for the stylesheet, and set each pane's title for the screen width."""
        titles = list(self.switchable_panes)
        is_narrow = self.screen.has_class("-narrow")
        active_nodes = self.switchable_panes[titles[self.active_pane_index]].ancestors_with_self if titles else []
        for title, pane in self.switchable_panes.items():
            for node in (pane, pane.parent):
                if node and node is not self:
                    node.set_class(node in active_nodes, "-current")
            pane.title_line = [create_segment(title)]
            if is_narrow:
                pane.set_view_switcher(titles, title, "screen.switch_view")
            pane.request_redraw()

    def switch_view(self, index: int) -> None:
        self.active_pane_index = index % len(self.switchable_panes)
        self.activate_tab()

    def action_cycle_view(self, offset: int) -> None:
        self.switch_view(self.active_pane_index + offset)

    def action_restore_layout(self) -> None:
        self.maximizer.restore_layout()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "restore_layout":
            return bool(self.maximizer.maximized_pane)
        if action == "cycle_view":
            return bool(self.switchable_panes) and not self.maximizer.maximized_pane
        return True


class ListDetailTab[T](Tab):
    """A table of items, and a pager with the details of the selected item."""

    ROW_TYPES: tuple[type[Row], ...]
    """The row types whose changes reload the table."""
    COLUMNS: Sequence[Column]
    EMPTY_MESSAGE: str

    def __init__(self, view_model: RunViewModel) -> None:
        super().__init__(view_model)
        self.pager = Pager(" ", id="entry")
        self.table = VirtualTable(
            self.SCOPE_NAME,
            self.COLUMNS,
            self.format_cells,
            empty_message=self.EMPTY_MESSAGE,
            get_item_key=self.get_item_key,
            get_item_text=self.get_item_text,
            on_cursor_move=self.update_detail_pane,
            on_open=lambda _: self.maximizer.maximize_pane(self.pager),
            id="entries",
        )

    def compose(self) -> ComposeResult:
        yield self.table
        yield self.pager

    def get_focus_target(self) -> Widget:
        return super().get_focus_target() if self.switchable_panes else self.table

    def load_items(self) -> Sequence[T]:
        raise NotImplementedError

    def format_cells(self, item: T) -> Sequence[Cell]:
        raise NotImplementedError

    def format_detail(self, item: T) -> tuple[str, Sequence[TextBlock]]:
        """Return the pager's title and content for `item`."""
        raise NotImplementedError

    def get_item_key(self, item: T) -> object:
        """Return the value that identifies `item` across reloads."""
        return (item.table, item.run, item.key) if isinstance(item, Row) else item

    def get_item_text(self, item: T) -> str:
        """Return the text of `item` that the filter matches and the clipboard receives."""
        return "\n\n".join(item.get_search_text() or ()) if isinstance(item, Row) else str(item)

    def handle_changes(self, changed_tables: TableNames) -> None:
        if any(row_type.table in changed_tables for row_type in self.ROW_TYPES):
            self.table.set_items(self.load_items())
            self.update_detail_pane()

    def update_detail_pane(self) -> None:
        item = self.table.selected_item
        title, blocks = ("", ()) if item is None else self.format_detail(item)
        self.pager.title_line = [create_segment(title)]
        self.pager.set_content(blocks, (item and self.get_item_key(item), title))
        if item is None and self.maximizer.maximized_pane:
            self.maximizer.restore_layout()
        if self.pager.display != (item is not None):
            self.pager.display = item is not None
