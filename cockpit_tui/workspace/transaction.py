"""Writing rows. Every change increments the row's version, appends an event and updates the search index."""

import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import batched, chain
from typing import Any
from unicodedata import normalize

from cockpit_tui.records.keys import format_report_key
from cockpit_tui.records.rows import Report, Row
from cockpit_tui.workspace.reader import WorkspaceReader

_ROWS_PER_STATEMENT = 100  # Some builds of SQLite accept only 999 parameters.


class VersionConflictError(Exception):
    """The row changed after it was read. `current_row` is its present state, or None if it was deleted."""

    def __init__(self, current: Row | None) -> None:
        super().__init__("It was changed by someone else in the meantime.")
        self.current_row = current


class Transaction(WorkspaceReader):
    """Reads see the newest state, and no other writer runs until the transaction ends."""

    def add_row[R: Row](self, row: R) -> R:
        """Store a new row. If its key exists, return the stored row, so that a replay adds nothing twice."""
        if row.key and (existing := self.find_row(type(row), row.run, row.key)):
            return existing
        return self.add_new_rows([row])[0]

    def add_new_rows[R: Row](self, rows: Sequence[R]) -> list[R]:
        """Store `rows`, which have one type and unused keys. This is several times faster than `add_row` for each."""
        if not rows:
            return []
        table = rows[0].table
        latest = self.db.execute("SELECT seq FROM sqlite_sequence WHERE name = ?", (table,)).fetchone()
        rows = [
            row.model_copy(update={"id": number, "key": row.key or f"{table[0]}{number}", "version": 1})
            for number, row in enumerate(rows, latest[0] + 1 if latest else 1)
        ]
        self._insert_values(
            f"{table} (id, run, key, version, data)",
            ((row.id, row.run, row.key, 1, row.model_dump_json()) for row in rows),
        )
        self._publish_changes([(None, row) for row in rows])
        return rows

    def update_row[R: Row](self, row: R, **fields: Any) -> R:
        """Set `fields` on the stored row, even if `row` is stale. A callable is given the field's current value."""
        if unknown_names := fields.keys() - type(row).model_fields.keys():
            raise ValueError(f"{type(row).__name__} has no field {', '.join(sorted(unknown_names))}.")
        current = self.get_row(type(row), row.run, row.key)
        fields = {name: new(getattr(current, name)) if callable(new) else new for name, new in fields.items()}
        return self._write_update(current, current.model_copy(update=fields))

    def update_unchanged_rows[R: Row](self, updates: Sequence[tuple[R, Mapping[str, Any]]]) -> list[R | None]:
        """Set the fields of each row in `updates` without loading it again. Each must be exactly as it was read.

        Return the new rows, with None for each that is skipped because the stored row has another version.
        """
        new_rows = [
            self._write_next_version(row, row.model_copy(update={**fields, "version": row.version + 1}))
            for row, fields in updates
        ]
        self._publish_changes([(old, new) for (old, _), new in zip(updates, new_rows, strict=True) if new])
        return new_rows

    def save_row_if_unchanged[R: Row](self, row: R) -> R:
        """Store a row that a person edited, unless it has changed since they read it."""
        current = self.find_row(type(row), row.run, row.key)
        if not current or current.version != row.version:
            raise VersionConflictError(current)
        return self._write_update(current, row)

    def delete_row(self, row: Row) -> None:
        self.db.execute(f"DELETE FROM {row.table} WHERE run = ? AND key = ?", (row.run, row.key))
        self._delete_search_text(row)
        self._append_events([(row, "deleted", "")])

    def add_report_version(self, report: Report) -> Report:
        """Store `report` as the next version under its name. Earlier versions stay."""
        latest = self.find_latest_row(Report, run=report.run, name=report.name)
        if latest and (latest.title, latest.body) == (report.title, report.body):
            return latest
        number = latest.number + 1 if latest else 1
        return self.add_row(report.model_copy(update={"key": format_report_key(report.name, number), "number": number}))

    def _write_update[R: Row](self, old: R, new: R) -> R:
        if new == old:
            return old
        new = new.model_copy(update={"version": old.version + 1})
        self._write_next_version(old, new)
        self._publish_changes([(old, new)])
        return new

    def _write_next_version[R: Row](self, old: R, new: R) -> R | None:
        """Replace `old` with `new`, and return `new`. Return None if the stored version is not that of `old`."""
        cursor = self.db.execute(
            f"UPDATE {old.table} SET version = ?, data = ? WHERE id = ? AND version = ?",
            (new.version, new.model_dump_json(), old.id, old.version),
        )
        return new if cursor.rowcount else None

    def _publish_changes(self, changes: Sequence[tuple[Row | None, Row]]) -> None:
        """Update the search index and append an event for each old and new row in `changes`."""
        texts, events = [], []
        for old, new in changes:
            if (text := new.get_search_text()) != (old.get_search_text() if old else None):
                if old:
                    self._delete_search_text(old)
                if text:
                    texts.append((new.table, new.run, new.key, normalize("NFC", text[0]), normalize("NFC", text[1])))
            event_text = new.format_event_text()
            is_announced = not old or old.format_event_text() != event_text
            events.append((new, getattr(new, "status", ""), event_text if is_announced else ""))
        self._insert_values("texts (kind, run, key, title, body)", texts)
        self._append_events(events)

    def _delete_search_text(self, row: Row) -> None:
        self.db.execute("DELETE FROM texts WHERE kind = ? AND run = ? AND key = ?", (row.table, row.run, row.key))

    def _append_events(self, events: Iterable[tuple[Row, str, str]]) -> None:
        """Append an event for each row, status and progress line in `events`."""
        self._insert_values(
            "events (time, run, kind, key, status, text)",
            ((time.time(), row.run, row.table, row.key, status, text) for row, status, text in events),
        )

    def _insert_values(self, target: str, values: Iterable[tuple[Any, ...]]) -> None:
        """Insert `values` into `target` with few statements, because SQLite flushes the search index after each."""
        for batch in batched(values, _ROWS_PER_STATEMENT, strict=False):
            placeholders = ", ".join([f"({', '.join('?' * len(batch[0]))})"] * len(batch))
            self.db.execute(f"INSERT INTO {target} VALUES {placeholders}", list(chain.from_iterable(batch)))
