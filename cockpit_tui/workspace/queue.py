"""The write queue: all pending writes are committed together, with one fsync."""

import asyncio
import sqlite3
from collections.abc import Callable
from typing import Any

import aiosqlite

from cockpit_tui.workspace.transaction import Transaction

type WriteOperation = Callable[[Transaction], Any]


class _Connection(aiosqlite.Connection):
    async def run_in_thread[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Run `function` on the connection's thread. The public API would need one thread switch per statement."""
        result: T = await self._execute(function, self._conn, *arguments)  # type: ignore[no-untyped-call]
        return result


def _check_integrity(db: sqlite3.Connection) -> None:
    """Check the whole file before the first write, because a write could spread corruption."""
    if (message := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise sqlite3.DatabaseError(message.splitlines()[-1])


def _commit_group(db: sqlite3.Connection, writes: list[WriteOperation]) -> list[tuple[Any, Exception | None]]:
    results: list[tuple[Any, Exception | None]] = []
    with db:
        db.execute("BEGIN IMMEDIATE")
        for write in writes:
            db.execute("SAVEPOINT one")
            try:
                results.append((write(Transaction(db)), None))
            except sqlite3.OperationalError:
                raise  # The disk or the file has failed, and SQLite may have ended the transaction.
            except Exception as error:
                db.execute("ROLLBACK TO one")
                results.append((None, error))
            db.execute("RELEASE one")
    return results


class WriteQueue:
    def __init__(self, connect: Callable[[], sqlite3.Connection], on_commit: Callable[[], None]) -> None:
        self._connect, self._on_commit = connect, on_commit
        self._connection: _Connection | None = None
        self._pending_writes: list[tuple[WriteOperation, asyncio.Future[Any]]] = []
        self._drain_task: asyncio.Task[None] | None = None

    def submit_write[T](self, write: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """Return a future that resolves once `write` is on disk. Cancelling it does not cancel the write."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._pending_writes.append((write, future))
        if not self._drain_task or self._drain_task.done():
            self._drain_task = asyncio.create_task(self._drain_queue())
        return future

    async def close(self) -> None:
        if self._drain_task:
            await self._drain_task
        if self._connection:
            await self._connection.close()

    async def _drain_queue(self) -> None:
        while self._pending_writes:
            group, self._pending_writes = self._pending_writes, []
            try:
                self._connection = self._connection or await self._open_connection()
                results = await self._connection.run_in_thread(_commit_group, [write for write, _ in group])
            except Exception as error:
                results = [(None, error)] * len(group)
            for (_, future), (value, failure) in zip(group, results, strict=True):
                if future.cancelled():
                    continue
                if failure:
                    future.set_exception(failure)
                else:
                    future.set_result(value)
            self._on_commit()

    async def _open_connection(self) -> _Connection:
        connection = _Connection(self._connect, iter_chunk_size=64)
        await connection
        try:
            await connection.run_in_thread(_check_integrity)
        except sqlite3.Error:
            await connection.close()
            raise
        return connection
