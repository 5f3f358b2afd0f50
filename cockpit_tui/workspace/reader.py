"""Reading the workspace. In WAL mode a read takes no lock and never waits, so reads are plain calls."""

import sqlite3
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, cast
from unicodedata import normalize

from pydantic import ValidationError

from cockpit_tui.records.base import STORED_ROW_CONTEXT
from cockpit_tui.records.rows import PlanVersion, Row, Run
from cockpit_tui.records.text import strip_control_characters

MAX_SEARCH_TERMS = 500  # SQLite refuses a condition with over 1,000 parts.


class WorkspaceEvent(NamedTuple):
    id: int
    time: float
    run: str
    table: str
    """The table that changed."""
    key: str
    status: str
    text: str
    """The progress line, or "" if the change is not announced."""


class SearchResult(NamedTuple):
    table: str
    run: str
    key: str
    title: str
    body: str


class WorkspaceReader:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db

    def find_row[R: Row](self, row_type: type[R], run: str, key: str) -> R | None:
        try:
            row = self.db.execute(f"SELECT data FROM {row_type.table} WHERE run = ? AND key = ?", (run, key)).fetchone()
        except UnicodeEncodeError:  # A command-line argument that is not valid text matches no row.
            return None
        return _parse_row(row_type, row[0]) if row else None

    def get_row[R: Row](self, row_type: type[R], run: str, key: str) -> R:
        if row := self.find_row(row_type, run, key):
            return row
        raise LookupError(f"{row_type.table} has no {key!r} in run {run}")

    def list_rows[R: Row](self, row_type: type[R], *, newest_count: int | None = None, **where: Any) -> list[R]:
        """Return the matching rows, oldest first, or the last `newest_count`, newest first.

        A tuple in `where` matches any of its values.
        """
        return [
            _parse_row(row_type, data)
            for (data,) in self.select_fields(row_type, ["data"], newest_count=newest_count, **where)
        ]

    def find_latest_row[R: Row](self, row_type: type[R], **where: Any) -> R | None:
        return next(iter(self.list_rows(row_type, newest_count=1, **where)), None)

    def select_fields(
        self, row_type: type[Row], names: Sequence[str], *, newest_count: int | None = None, **where: Any
    ) -> list[Any]:
        """Return `names` of the rows that `list_rows` would load. A name is a column or a path: `$.step.action`."""
        clause, values = _build_where_clause(where)
        order = "id" if newest_count is None else f"id DESC LIMIT {newest_count:d}"
        query = f"SELECT {', '.join(map(_format_column, names))} FROM {row_type.table} {clause} ORDER BY {order}"
        return self.db.execute(query, values).fetchall()

    def count_rows(self, row_type: type[Row], **where: Any) -> int:
        clause, values = _build_where_clause(where)
        return int(self.db.execute(f"SELECT count(*) FROM {row_type.table} {clause}", values).fetchone()[0])

    def count_rows_by_field(self, row_type: type[Row], name: str, **where: Any) -> dict[Any, int]:
        """Return the number of matching rows for each value of the field `name`."""
        clause, values = _build_where_clause(where)
        return dict(
            self.db.execute(
                f"SELECT {_format_column(name)}, count(*) FROM {row_type.table} {clause} GROUP BY 1", values
            )
        )

    def list_events_after(self, after: int) -> list[WorkspaceEvent]:
        return list(
            map(WorkspaceEvent._make, self.db.execute("SELECT * FROM events WHERE id > ? ORDER BY id", (after,)))
        )

    def get_latest_event_id(self) -> int:
        return int(self.db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0])

    def list_ledger_events(self, run: str, newest: int) -> list[WorkspaceEvent]:
        query = "SELECT * FROM events WHERE run = ? AND text != '' ORDER BY id DESC LIMIT ?"
        return list(map(WorkspaceEvent._make, self.db.execute(query, (run, newest))))

    def search_entries(
        self, text: str, row_types: Sequence[type[Row]] = (), limit: int = 50, run: str | None = None
    ) -> list[SearchResult]:
        """Return the newest entries that contain every term of `text`, ignoring case."""
        terms = normalize("NFC", strip_control_characters(text)).split()[:MAX_SEARCH_TERMS]
        # The trigram index finds nothing shorter than three characters, so such terms filter by scanning.
        match_query = " ".join('"' + term.replace('"', '""') + '"' for term in terms if len(term) >= 3)
        values = [_build_case_insensitive_glob(term) for term in terms if len(term) < 3]
        conditions = ["texts.title || ' ' || texts.body GLOB ?" for _ in values]
        source, order = "texts", "id"
        if match_query:
            source, order = "search JOIN texts ON texts.id = search.rowid", "search.rowid"
            conditions.append("search MATCH ?")
            values.append(match_query)
        if row_types:
            conditions.append(f"kind IN ({', '.join(repr(row_type.table) for row_type in row_types)})")
        if run:
            conditions.append("run = ?")
            values.append(run)
        query = (
            f"SELECT kind, run, key, texts.title, texts.body FROM {source} WHERE {' AND '.join(conditions) or 1}"
            f" ORDER BY {order} DESC LIMIT {limit:d}"
        )
        return list(map(SearchResult._make, self.db.execute(query, values)))


def _parse_row[R: Row](row_type: type[R], data: str) -> R:
    parse_cached = _CACHED_PARSERS.get(row_type)
    return cast(R, parse_cached(data).model_copy()) if parse_cached else _validate_row(row_type, data)


def _validate_row[R: Row](row_type: type[R], data: str) -> R:
    try:
        return row_type.model_validate_json(data, context=STORED_ROW_CONTEXT)
    except ValidationError:
        raise sqlite3.DatabaseError(f"a row of {row_type.table} cannot be read") from None


_CACHED_PARSERS: dict[type[Row], Callable[[str], Row]] = {
    row_type: lru_cache(maxsize=1)(partial(_validate_row, row_type)) for row_type in (Run, PlanVersion)
}
"""A run is read dozens of times for each task, and a plan can have 100,000 steps. Their nested values are shared."""


def _build_case_insensitive_glob(term: str) -> str:
    """Return a GLOB pattern for `term`. SQLite's LIKE and lower() fold only ASCII."""
    return "*" + "".join(char if char in "^]" else f"[{char}{char.swapcase()[0]}]" for char in term) + "*"


def _format_column(name: str) -> str:
    return f"json_extract(data, '{name}')" if name.startswith("$") else f"[{name}]"


def _build_where_clause(where: dict[str, Any]) -> tuple[str, list[Any]]:
    allowed_values = {name: value if isinstance(value, tuple) else (value,) for name, value in where.items()}
    conditions = [
        f"{_format_column(name)} IN ({', '.join('?' * len(values))})" for name, values in allowed_values.items()
    ]
    return f"WHERE {' AND '.join(conditions)}" if conditions else "", [
        value for values in allowed_values.values() for value in values
    ]
