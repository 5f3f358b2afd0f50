"""The Textual app. It paints its first frame before it imports the engine and the other screens."""

import asyncio
import os
import traceback
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.terminal_theme import TerminalTheme
from rich.text import Text
from textual import events
from textual.app import App, SystemCommand
from textual.binding import Binding
from textual.screen import Screen
from textual.theme import BUILTIN_THEMES

from cockpit_tui.operations.options import RunOptions
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.text import strip_control_characters, truncate_middle
from cockpit_tui.screens.splash import SplashScreen
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.keybar import KEY_LABELS
from cockpit_tui.themes import palettes

if TYPE_CHECKING:
    from cockpit_tui.repo.repository import Repository
    from cockpit_tui.screens.run_view_model import RunViewModel

_PALETTE_EXCLUDED_PREFIXES = ("move(", "page(", "jump_to_edge(", "command_palette", "app.")
"""Prefixes of the actions that the command palette omits."""


class CockpitApp(App[None], inherit_bindings=False):
    SCOPE_NAME = "Everywhere"
    TITLE = "Cockpit"
    CSS_PATH = palettes.STYLESHEET_PATH
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (140, "-wide")]
    NOTIFICATION_TIMEOUT = 4
    BINDINGS = [
        Binding("ctrl+p", "command_palette", "Commands", tooltip="Open the command palette", show=False, priority=True),
        Binding("ctrl+c", "leave", "Quit", tooltip="Quit. During a run, it asks first", show=False, priority=True),
        create_binding("ctrl+z", "suspend_process", "Suspend", "Suspend to the shell", show=False),
    ]

    repository: Repository
    """Set once the project is open, which is before any screen with a text field opens."""

    def __init__(self, working_directory: Path, options: RunOptions) -> None:
        # Under NO_COLOR, Textual paints in grayscale unless `ansi_color` is set.
        super().__init__(ansi_color="NO_COLOR" in os.environ or None)
        self.working_directory = working_directory
        self.options = options
        self.last_run_id = ""
        """The ID of the run that was displayed last."""
        self.executing_view_model: RunViewModel | None = None
        """The view model of the run that the engine in this process is executing."""
        self.was_interrupted = False
        self.is_editor_open = False
        self.startup_error: UserError | None = None
        """The error that prevented the command line's request from being executed."""
        self.start_screen_requested = asyncio.Event()
        """Set to leave the run and return to the start screen."""
        self._controller_task: asyncio.Task[None] | None = None
        self.animation_level = "none"
        for name in palettes.PALETTES:
            self.register_theme(palettes.build_theme(name))
        self.theme = palettes.load_theme_name()
        for name in BUILTIN_THEMES:
            self.unregister_theme(name)

    @property
    def is_executing_run(self) -> bool:
        """Whether a run is executing. False once it is displayed as stopped, which may precede the engine's return."""
        return bool(self.executing_view_model and self.executing_view_model.run.ended is None)

    @property
    def ansi_theme(self) -> TerminalTheme:
        return palettes.build_terminal_theme(self.theme)

    def get_default_screen(self) -> Screen[None]:
        return SplashScreen(self.working_directory, self.options.goal)

    def on_ready(self) -> None:
        self.call_after_refresh(self._start_controller)

    def _start_controller(self) -> None:
        from cockpit_tui.screens.session_controller import SessionController

        self._controller_task = asyncio.create_task(SessionController(self).run_sessions())
        self._controller_task.add_done_callback(self._handle_controller_exit)

    def _handle_controller_exit(self, task: asyncio.Task[None]) -> None:
        def raise_error(error: BaseException) -> None:
            raise error

        if task.cancelled():
            return
        if error := task.exception():
            self.call_later(raise_error, error)  # in the message loop, Textual treats it as fatal
        else:
            self.exit()

    async def on_unmount(self) -> None:
        """Pause the run cleanly after the terminal is restored, however the app exits, including by a crash."""
        self.was_interrupted |= self.is_executing_run
        if self._controller_task:
            self._controller_task.cancel()
            await asyncio.wait([self._controller_task])

    def _fatal_error(self) -> None:
        """Print a plain traceback. Textual's own includes local variables, which may contain an API key."""
        self.panic(Text(strip_control_characters(traceback.format_exc())))

    def handle_exit_signal(self, *, is_keyboard_interrupt: bool) -> None:
        """Exit, unless the signal is a Ctrl+C that was meant for the external editor."""
        if not (is_keyboard_interrupt and self.is_editor_open):
            self.exit()

    async def wait_for_screen_result[T](self, screen: Screen[T]) -> T | None:
        """Push `screen`, and return the result with which it is dismissed."""
        future: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()
        await self.push_screen(screen, lambda result: None if future.done() else future.set_result(result))
        return await future

    async def on_event(self, event: events.Event) -> None:
        """Handle each key completely before the next, so that type-ahead reaches the intended widget.

        A screen can drop input with `should_discard_event`, and the focused widget can take it with `consume_input`.
        """
        if not isinstance(event, events.Key | events.Paste) or event.is_forwarded or not self.screen_stack:
            await super().on_event(event)
            return
        screen = self.screen
        should_discard_event = getattr(screen, "should_discard_event", None)
        if should_discard_event and should_discard_event(event):
            return
        consume_input = getattr(self.focused, "consume_input", None)
        if consume_input and consume_input(event):
            screen.refresh_bindings()
        elif consume_input and isinstance(event, events.Key) and (active := screen.active_bindings.get(event.key)):
            await self.run_action(active.binding.action, active.node)
            screen.refresh_bindings()
        else:
            await super().on_event(event)

    def notify(self, message: str, **settings: Any) -> None:
        """Show `message` as plain text, since it may contain output of an agent."""
        settings["markup"] = False
        super().notify(truncate_middle(strip_control_characters(message), 600), **settings)

    def bell(self) -> None:
        if not self.is_editor_open:
            super().bell()

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        # Reversed, so that the first of an action's keys overwrites the others.
        bindings = {
            (active.node, active.binding.action): active.binding for active in reversed(screen.active_bindings.values())
        }
        for (node, action), binding in reversed(bindings.items()):
            if binding.tooltip and not action.startswith(_PALETTE_EXCLUDED_PREFIXES):
                key_label = KEY_LABELS.get(binding.key, binding.key)
                yield SystemCommand(binding.tooltip, f"Key: {key_label}", partial(self.run_action, action, node))
        if iter_tab_commands := getattr(screen, "iter_tab_commands", None):
            yield from iter_tab_commands(bindings.keys())
        for name in palettes.PALETTES:
            yield SystemCommand(f"Use the {name} theme", "Key: T", partial(self.apply_theme, name))

    def apply_theme(self, name: str) -> None:
        """Switch to the theme `name`, and save it for later sessions."""
        self.theme = name
        palettes.save_theme_name(name)

    def action_cycle_theme(self) -> None:
        names = list(palettes.PALETTES)
        self.apply_theme(names[(names.index(self.theme) + 1) % len(names)])

    def action_press_key(self, key: str) -> None:
        self.simulate_key(key)

    async def action_help(self) -> None:
        from cockpit_tui.screens.dialogs.help import HelpDialog

        await self.push_screen(HelpDialog(self.focused.ancestors_with_self if self.focused else []))

    async def action_leave(self) -> None:
        """Quit. While a run is executing, ask first, and treat a second request as the confirmation."""
        from cockpit_tui.screens.dialogs.confirm import LeaveRunDialog

        if not self.is_executing_run or isinstance(self.screen, LeaveRunDialog):
            self.exit()
        else:
            await self.push_screen(LeaveRunDialog("Quit, and pause the run?", self.last_run_id, self.exit))
