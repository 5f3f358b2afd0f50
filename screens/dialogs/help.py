"""The help dialog: every key binding, starting with those of the focused widget, and the status legend."""

from collections import defaultdict
from collections.abc import Iterable

from cockpit_tui.screens.dialogs.dialog import Dialog
from cockpit_tui.screens.keys import iter_key_bindings
from cockpit_tui.screens.widgets.blocks import TextBlock, create_heading_blocks
from cockpit_tui.screens.widgets.pane import Pane
from cockpit_tui.screens.widgets.segments import STATUS_INDICATORS, create_segment

LEGEND_STATUSES = ("pending", "running", "done", "failed", "blocked", "cancelled", "needs you", "paused")
_KEY_COLUMN_WIDTH = 19


class HelpDialog(Dialog):
    def __init__(self, focused_nodes: Iterable[object]) -> None:
        """Create the dialog. `focused_nodes` are the focused widget and its ancestors, whose keys are listed first."""
        super().__init__("Keys")
        blocks_by_scope: dict[str, list[TextBlock]] = defaultdict(list)
        for scope, keys, description in iter_key_bindings():
            key_segment = create_segment(keys.replace(" or ", "  ").ljust(_KEY_COLUMN_WIDTH - 1) + " ", "bold")
            blocks_by_scope[scope].append(TextBlock(description, prefix=(key_segment,)))
        blocks: list[TextBlock] = []
        for scope in dict.fromkeys([*_list_active_scopes(focused_nodes), *blocks_by_scope]):
            if scope in blocks_by_scope:
                blocks += [*create_heading_blocks(scope), *blocks_by_scope[scope]]
        blocks += create_heading_blocks("Status symbols")
        for status in LEGEND_STATUSES:
            symbol, color = STATUS_INDICATORS[status]
            blocks.append(TextBlock(status, prefix=(create_segment(symbol.ljust(_KEY_COLUMN_WIDTH), color),)))
        self.body_pager.set_content(blocks)


def _list_active_scopes(nodes: Iterable[object]) -> list[str]:
    """Return the scope names of `nodes`, with those of tabs and screens before the generic pane and dialog scopes."""
    node_types = [node_type for node in nodes for node_type in type(node).__mro__]
    node_types.sort(key=lambda node_type: node_type is Dialog or issubclass(node_type, Pane))
    return [getattr(node_type, "SCOPE_NAME", "") for node_type in node_types]
