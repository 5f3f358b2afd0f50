"""The workspace: one SQLite file, with each dispatch's brief and log beside it."""

import asyncio
import sqlite3
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Literal, Self

from cockpit_tui.records.dispatch import DispatchRequest
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.rows import Dispatch, Row
from cockpit_tui.workspace.migrations import apply_migrations, require_sqlite_support
from cockpit_tui.workspace.queue import WriteQueue
from cockpit_tui.workspace.reader import WorkspaceEvent, WorkspaceReader
from cockpit_tui.workspace.transaction import Transaction

POLL_INTERVAL_SECONDS = 0.2  # For other processes' changes. This process's own are seen immediately.


class Workspace(WorkspaceReader):
    def __init__(self, directory: Path) -> None:
        require_sqlite_support()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.directory, self.database_path = directory, directory / "workspace.db"
        try:
            super().__init__(self._open_connection())
            with ExitStack() as cleanup:
                cleanup.callback(self.db.close)
                apply_migrations(self.db, self.database_path)
                cleanup.pop_all()
        except sqlite3.DatabaseError as error:
            raise self.translate_database_error(error) from None
        self.db.execute("PRAGMA query_only = ON")
        self._watchers: set[asyncio.Event] = set()
        self._queue = WriteQueue(self._open_connection, self._notify_watchers)

    def translate_database_error(self, error: sqlite3.DatabaseError) -> UserError:
        if isinstance(error, sqlite3.OperationalError) and not str(error).startswith("no such "):
            return UserError(
                f"Cannot use the workspace {self.database_path}: {error}. Check its disk and its permissions."
            )
        return UserError(
            f"The workspace {self.database_path} is damaged ({error}). It is untouched. "
            "Restore it from a backup, or move it aside to start a new one: branches and snapshots are in git."
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _error_type: object, error: BaseException | None, _trace: object) -> None:
        """Close the workspace, and translate a database error into a `UserError`."""
        await self.close()
        if isinstance(error, sqlite3.DatabaseError):
            raise self.translate_database_error(error) from None

    async def close(self) -> None:
        await self._queue.close()
        self.db.close()

    async def run_transaction[T](self, operation: Callable[[Transaction], T]) -> T:
        """Run `operation` as one transaction, on the writer's thread, and return once it is durable."""
        return await self._queue.submit_write(operation)

    async def add_row[R: Row](self, row: R) -> R:
        return await self.run_transaction(lambda transaction: transaction.add_row(row))

    async def update_row[R: Row](self, row: R, **fields: Any) -> R:
        return await self.run_transaction(lambda transaction: transaction.update_row(row, **fields))

    async def watch_events(self, after: int) -> AsyncGenerator[list[WorkspaceEvent]]:
        """Yield batches of the events after the id `after`, in order, from any process."""
        has_changed = asyncio.Event()
        self._watchers.add(has_changed)
        try:
            while True:
                has_changed.clear()
                if events := self.list_events_after(after):
                    after = events[-1].id
                    yield events
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_INTERVAL_SECONDS):
                        await has_changed.wait()
        finally:
            self._watchers.discard(has_changed)

    def compact_database(self) -> None:
        """Return the space of deleted text to the file system."""
        with closing(self._open_connection()) as db:
            db.execute("INSERT INTO search (search) VALUES ('optimize')")
            db.execute("VACUUM")
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def get_dispatch_file_path(
        self, dispatch: Dispatch | DispatchRequest, suffix: Literal["brief", "log", "receipt"]
    ) -> Path:
        return self.directory / "logs" / dispatch.run / f"{dispatch.key}.{suffix}"

    def _open_connection(self) -> sqlite3.Connection:
        db = sqlite3.connect(self.database_path, timeout=60, isolation_level=None)
        db.execute("PRAGMA synchronous = FULL")
        return db

    def _notify_watchers(self) -> None:
        for watcher in self._watchers:
            watcher.set()
