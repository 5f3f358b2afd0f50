"""The base class of a run's screens, with the header, the footer and the global keys, and the pane maximizer."""

from textual.app import ComposeResult
from textual.geometry import Region
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget

from cockpit_tui.screens.run_view_model import ALL_TABLES, RunViewModel, TableNames
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.header import RunHeader
from cockpit_tui.screens.widgets.keybar import KeyBar


class BaseScreen(Screen[None], inherit_bindings=False):
    SCOPE_NAME = "Everywhere"
    AUTO_FOCUS = ""
    BINDINGS = [
        create_binding("question_mark", "app.help", "Help", "Show the keys"),
        create_binding("q,ctrl+q", "app.leave", "Quit", "Quit. During a run, it asks first"),
        create_binding("colon", "app.command_palette", "Commands", "Open the command palette", show=False),
        create_binding("tab", "cycle_focus(1)", "Next pane", "Go to the next pane", show=False),
        create_binding("shift+tab", "cycle_focus(-1)", "Previous pane", "Go to the previous pane", show=False),
        create_binding("T", "app.cycle_theme", "Theme", "Change the theme", show=False),
    ]

    def __init__(self, view_model: RunViewModel) -> None:
        super().__init__()
        self.view_model = view_model
        self.header = RunHeader(view_model)
        self.key_bar = KeyBar()

    def compose(self) -> ComposeResult:
        yield self.header
        yield from self.compose_content()
        yield self.key_bar

    def compose_content(self) -> ComposeResult:
        """Yield the widgets between the header and the footer."""
        raise NotImplementedError

    def handle_changes(self, changed_tables: TableNames) -> None:
        """Update the top screen after `changed_tables` have changed. It is also called each second, with no tables."""
        self.header.request_redraw()
        self.key_bar.request_redraw()

    def render_lines(self, crop: Region) -> list[Strip]:
        """Render one line of the background and repeat it, since widgets cover almost all of it."""
        return super().render_lines(Region(crop.x, 0, crop.width, 1)) * crop.height

    def on_screen_resume(self) -> None:
        self.handle_changes(ALL_TABLES)

    def action_cycle_focus(self, direction: int) -> None:
        if direction > 0:
            self.focus_next()
        else:
            self.focus_previous()


class PaneMaximizer:
    """A helper that makes one pane fill `container` by hiding the other widgets in it."""

    def __init__(self, container: Widget) -> None:
        self._container = container
        self._hidden_widgets: list[Widget] = []
        self._previous_focus: Widget | None = None
        self.maximized_pane: Widget | None = None

    def maximize_pane(self, pane: Widget) -> None:
        self.maximized_pane = pane
        self._previous_focus = pane.screen.focused
        ancestors = pane.ancestors_with_self
        nodes_below_container = ancestors[: ancestors.index(self._container)]
        self._hidden_widgets = [
            sibling for node in nodes_below_container if isinstance(node, Widget) for sibling in node.siblings
        ]
        for widget in self._hidden_widgets:
            widget.styles.display = "none"
        pane.screen.set_focus(pane, scroll_visible=False)

    def restore_layout(self) -> None:
        """Show the hidden widgets again, and restore the focus."""
        for widget in self._hidden_widgets:
            widget.styles.display = None
        self._hidden_widgets = []
        self.maximized_pane = None
        self._container.screen.set_focus(self._previous_focus, scroll_visible=False)
