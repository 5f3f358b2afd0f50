"""The footer: the active key bindings, most specific first, as many as fit.

Textual's `Footer` mounts one widget for each key on every focus change, which exceeds the key-to-paint budget.
"""

from textual.binding import ActiveBinding

from cockpit_tui.screens.widgets.canvas import Canvas
from cockpit_tui.screens.widgets.segments import (
    ACCENT_STYLE,
    MUTED_STYLE,
    SegmentLine,
    align_left_and_right,
    create_segment,
    measure_width,
)

PINNED_ACTIONS = ("open_log_grid", "app.help", "app.leave")
"""Actions that are right-aligned, and never omitted for lack of space."""
SEARCH_NOTICE = "Type to search. Enter keeps the text, and Esc clears it."
KEY_LABELS = {
    "slash": "/", "question_mark": "?", "left_square_bracket": "[", "right_square_bracket": "]", "comma": ",",
    "full_stop": ".", "plus": "+", "minus": "-", "equals_sign": "=", "colon": ":", "escape": "esc",
    "pageup": "pgup", "pagedown": "pgdn", "left": "←", "right": "→", "up": "↑", "down": "↓",
}  # fmt: skip


class KeyBar(Canvas):
    notice = ""
    """A message that replaces the keys while it is set."""

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.request_redraw(), immediate=True)

    def draw_lines(self, width: int, height: int) -> list[SegmentLine]:
        if self.notice or getattr(self.screen.focused, "is_editing_search", False):
            return [[create_segment(f" {self.notice or SEARCH_NOTICE}", MUTED_STYLE)]]
        bindings_by_action: dict[str, ActiveBinding] = {}
        for active_binding in sorted(self.screen.active_bindings.values(), key=_get_sort_key):
            if active_binding.binding.show and active_binding.binding.tooltip:
                bindings_by_action.setdefault(active_binding.binding.action, active_binding)
        pinned_line: SegmentLine = []
        for action in PINNED_ACTIONS:
            if action in bindings_by_action:
                pinned_line += _draw_binding(bindings_by_action.pop(action))
        line: SegmentLine = []
        remaining_width = width - measure_width(pinned_line)
        for active_binding in bindings_by_action.values():
            entry = _draw_binding(active_binding)
            if (entry_width := measure_width(entry)) <= remaining_width:
                line += entry
                remaining_width -= entry_width
        return [align_left_and_right(line, pinned_line, width)]


def _get_sort_key(active_binding: ActiveBinding) -> tuple[int, bool]:
    """Order the bindings of a tab or a dialog before those of a pane, unless the focused pane has a search text."""
    node = active_binding.node
    has_active_search = node is node.screen.focused and bool(getattr(node, "search_text", None))
    order = 0 if has_active_search else getattr(node, "KEY_BAR_ORDER", 1)
    return order, active_binding.binding.action == "close"


def _draw_binding(active_binding: ActiveBinding) -> SegmentLine:
    binding = active_binding.binding
    click_action = f"app.press_key({binding.key!r})"
    return [
        create_segment(f" {KEY_LABELS.get(binding.key, binding.key)}", f"bold {ACCENT_STYLE}", click_action),
        create_segment(f" {binding.description} ", "", click_action),
    ]
