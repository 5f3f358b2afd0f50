"""A driver for the TUI, built on Textual's pilot, that runs the real engine."""

import asyncio
import time
from contextlib import asynccontextmanager
from pathlib import Path

from textual import events
from textual.keys import key_to_character

from cockpit_tui.operations.options import RunOptions
from cockpit_tui.project import open_project
from cockpit_tui.records.rows import Task
from cockpit_tui.screens.app import CockpitApp
from cockpit_tui.screens.widgets.keybar import KEY_LABELS

KEY_NAMES_BY_SYMBOL = {symbol: name for name, symbol in KEY_LABELS.items() if len(symbol) == 1} | {" ": "space"}
WAIT_FOR_RELEASE_SCRIPT = 'while [ ! -e "$NOTES/released" ]; do sleep 0.05; done'
"""Shell code that blocks a worker until the test calls `release_workers`."""


def release_workers(repo):
    (repo.records_directory / "released").touch()


class AppDriver:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app
        self.bell_count = 0
        self.app.bell = self._count_bell

    def _count_bell(self):
        self.bell_count += 1

    @property
    def screen_lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def screen_text(self):
        return "\n".join(self.screen_lines)

    @property
    def view_model(self):
        return self.app.screen_stack[1].view_model

    def list_rows(self, row_type, **where):
        return self.view_model.workspace.list_rows(row_type, **where)

    def get_task(self, key):
        return self.view_model.workspace.get_row(Task, self.view_model.run_id, key)

    def send_keys(self, *keys):
        """Post all `keys` at once, as fast typing does, without waiting for the app to handle them."""
        for key in keys:
            character = key if len(key) == 1 else key_to_character(key)
            self.app.post_message(events.Key(KEY_NAMES_BY_SYMBOL.get(key, key), character))

    async def press_keys(self, *keys):
        """Post `keys`, and wait until the app has handled them or has exited."""
        self.send_keys(*keys)
        handled = asyncio.Event()
        self.app.call_later(handled.set)
        await self.wait_until(lambda: handled.is_set() or self.app._exit)

    async def submit_text(self, text):
        await self.press_keys(*text, "enter")

    async def wait_until(self, condition, timeout_seconds=90):
        """Poll `condition`, and return its first truthy value."""
        deadline = time.monotonic() + timeout_seconds
        while not (value := condition()):
            assert self.app._exception is None
            assert time.monotonic() < deadline, (
                f"Timed out after {timeout_seconds} s. The screen shows:\n{self.screen_text}"
            )
            await asyncio.sleep(0.04)
        return value

    async def wait_for_text(self, *texts):
        await self.wait_until(lambda: (screen := self.screen_text) and all(text in screen for text in texts))

    async def wait_for_text_absent(self, text):
        await self.wait_until(lambda: text not in self.screen_text)

    async def wait_for_dialog(self, *texts):
        """Wait until a dialog shows `texts` and accepts input."""
        await self.wait_for_text(*texts)
        await self.wait_until(lambda: self.app.screen.is_accepting_input)

    async def click_text(self, text, **click_options):
        await self.wait_for_text(text)
        y, line = next((y, line) for y, line in enumerate(self.screen_lines) if text in line)
        await self.pilot.click(offset=(line.index(text), y), **click_options)


@asynccontextmanager
async def run_app(repo, *steps, size=(160, 40), directory=None, plan_fields=None, **options):
    """Run the app with `options`, and yield its driver. `steps` and `plan_fields` form the plan, if there is one."""
    if steps:
        options["plan"] = Path(repo.write_plan(*steps, **plan_fields or {}))
    options.setdefault("config", repo.config_path if repo.config_path.exists() else None)
    app = CockpitApp(directory or repo.root, RunOptions(**options))
    async with app.run_test(size=size, notifications=True) as pilot:
        yield AppDriver(pilot)
    assert repo.read_error_log() == ""


async def read_stored_rows(repo, row_type, **where):
    async with open_project(repo.root) as project:
        return project.workspace.list_rows(row_type, **where)
