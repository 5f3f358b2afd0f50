"""The list of all key bindings, for the help dialog and the generated key reference."""

from collections.abc import Iterator
from typing import Any

from textual.binding import Binding

from cockpit_tui.screens.app import CockpitApp
from cockpit_tui.screens.base_screen import BaseScreen
from cockpit_tui.screens.dialogs.approval import ApproachApprovalDialog, PlanApprovalDialog
from cockpit_tui.screens.dialogs.confirm import ConfirmDialog
from cockpit_tui.screens.dialogs.dialog import Dialog
from cockpit_tui.screens.dialogs.form import FormDialog
from cockpit_tui.screens.dialogs.question import QuestionDialog
from cockpit_tui.screens.log_grid import LogGridScreen
from cockpit_tui.screens.review.screen import ReviewScreen
from cockpit_tui.screens.run_screen import TAB_CLASSES, RunScreen
from cockpit_tui.screens.start import StartScreen
from cockpit_tui.screens.tabs.tab import Tab
from cockpit_tui.screens.text_screen import TextScreen
from cockpit_tui.screens.widgets.keybar import KEY_LABELS
from cockpit_tui.screens.widgets.pager import Pager
from cockpit_tui.screens.widgets.pane import Pane
from cockpit_tui.screens.widgets.prompt import TextInput
from cockpit_tui.screens.widgets.table import VirtualTable

BINDING_OWNERS: tuple[Any, ...] = (
    BaseScreen, CockpitApp, RunScreen, Tab, *TAB_CLASSES, Pane, VirtualTable, Pager, LogGridScreen, TextScreen,
    ReviewScreen,
    PlanApprovalDialog, ApproachApprovalDialog, QuestionDialog, Dialog, ConfirmDialog, FormDialog, StartScreen,
    TextInput,
)  # fmt: skip


def iter_key_bindings() -> Iterator[tuple[str, str, str]]:
    """Yield the scope name, the keys joined by " or ", and the help text of each action."""
    key_labels_by_action: dict[tuple[str, str], list[str]] = {}
    for owner in BINDING_OWNERS:
        for binding in Binding.make_bindings(vars(owner).get("BINDINGS", ())):
            key_labels = key_labels_by_action.setdefault((owner.SCOPE_NAME, binding.tooltip), [])
            key_labels.append(KEY_LABELS.get(binding.key, binding.key))
    for (scope_name, help_text), key_labels in key_labels_by_action.items():
        yield scope_name, " or ".join(key_labels), help_text
