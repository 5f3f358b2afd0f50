"""A throttled workspace query on a thread, for reads whose cost grows with the workspace and would delay keys."""

import asyncio
import sqlite3
from collections.abc import Callable
from contextlib import closing

from textual.widget import Widget

from cockpit_tui.screens.widgets.canvas import run_in_background
from cockpit_tui.workspace.reader import WorkspaceReader
from cockpit_tui.workspace.store import Workspace

THROTTLE_SECONDS = 1


class BackgroundQuery[T]:
    """A `query` that runs in a Textual worker of `owner`, and passes each result to `on_result` on the event loop."""

    def __init__(
        self,
        owner: Widget,
        workspace: Workspace,
        query: Callable[[WorkspaceReader], T],
        on_result: Callable[[T], object],
    ) -> None:
        self._owner = owner
        self._database_path = workspace.database_path
        self._query = query
        self._on_result = on_result
        self._is_refresh_pending = False
        self._is_running = False

    def request_refresh(self) -> None:
        """Schedule the query. It runs at most once in `THROTTLE_SECONDS`."""
        self._is_refresh_pending = True
        if not self._is_running:
            self._is_running = True
            run_in_background(self._owner, self._process_requests)

    async def _process_requests(self) -> None:
        while self._is_refresh_pending:
            self._is_refresh_pending = False
            self._on_result(await asyncio.to_thread(self._execute_query))
            await asyncio.sleep(THROTTLE_SECONDS)
        self._is_running = False

    def _execute_query(self) -> T:
        # A SQLite connection cannot be shared between threads.
        with closing(sqlite3.connect(self._database_path)) as connection:
            return self._query(WorkspaceReader(connection))
