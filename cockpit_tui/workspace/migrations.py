"""The workspace's format. Migrations are numbered by their place in the list, and only ever appended."""

import fcntl
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from cockpit_tui.records.errors import UserError

APPLICATION_ID = 0x434B5054  # "CKPT"

MIN_SQLITE_VERSION = (3, 34)  # for the trigram tokenizer; generated columns came in 3.31


def _format_1(db: sqlite3.Connection) -> None:
    # A row is a JSON document. The fields that queries need are stored beside it, and kept in step by SQLite.
    tables = {
        "runs": ["status"],
        "plans": ["status", "number"],
        "tasks": ["status", "attempts", "worker", "commit", "dropped", "reverting"],
        "dispatches": ["status", "call", "task", "worker", "identity", "kind", "seat", "created", "ended", "verified"],
        "reports": ["name"],
        "issues": ["status"],
        **{name: [] for name in ("workers", "memos", "research", "knowledge", "ideas", "decisions")},
    }
    for table, fields in tables.items():
        columns = "".join(f"\"{field}\" AS (json_extract(data, '$.{field}')) STORED, " for field in fields)
        db.execute(
            f"CREATE TABLE {table} (id INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, key TEXT NOT NULL,"
            f" version INTEGER NOT NULL, {columns} data TEXT NOT NULL, UNIQUE (run, key))"
        )
    for statement in (
        'CREATE INDEX tasks_summary ON tasks (run, dropped, id, key, status, attempts, worker, "commit")',
        "CREATE INDEX tasks_status ON tasks (run, dropped, status)",
        "CREATE INDEX tasks_reverting ON tasks (run, reverting)",
        "CREATE INDEX dispatches_call ON dispatches (run, call)",
        "CREATE INDEX dispatches_task ON dispatches (run, task)",
        "CREATE INDEX dispatches_status ON dispatches (status, run)",
        "CREATE INDEX dispatches_identity ON dispatches (identity, id)",
        "CREATE INDEX reports_name ON reports (run, name)",
        "CREATE INDEX issues_status ON issues (run, status)",
        "CREATE TABLE events (id INTEGER PRIMARY KEY, time REAL, run TEXT, kind TEXT, key TEXT, status TEXT,"
        " text TEXT)",
        "CREATE TABLE texts (id INTEGER PRIMARY KEY, kind TEXT, run TEXT, key TEXT, title TEXT, body TEXT,"
        " UNIQUE (kind, run, key))",
        "CREATE VIRTUAL TABLE search USING fts5 (title, body, content=texts, content_rowid=id, tokenize=trigram)",
        "CREATE TRIGGER texts_added AFTER INSERT ON texts BEGIN"
        " INSERT INTO search (rowid, title, body) VALUES (new.id, new.title, new.body); END",
        "CREATE TRIGGER texts_removed AFTER DELETE ON texts BEGIN"
        " INSERT INTO search (search, rowid, title, body) VALUES ('delete', old.id, old.title, old.body); END",
    ):
        db.execute(statement)


MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [_format_1]


def require_sqlite_support() -> None:
    """Before the file is read, because an old SQLite takes a good workspace for a damaged one."""
    try:
        if sqlite3.sqlite_version_info >= MIN_SQLITE_VERSION:
            with closing(sqlite3.connect(":memory:")) as db:
                db.execute("SELECT json('1'), fts5_source_id()")
            return
    except sqlite3.OperationalError:
        pass
    raise UserError(
        f"Cockpit needs SQLite {MIN_SQLITE_VERSION[0]}.{MIN_SQLITE_VERSION[1]} or later, with FTS5 and JSON, and this Python has "
        f"{sqlite3.sqlite_version}. Install Cockpit with another Python, such as one from `uv python install`."
    )


def read_format_version(db: sqlite3.Connection, path: Path) -> int:
    """The file's format number, or 0 for a new file. Refuses a file that this version must not touch."""
    application, number, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and application != APPLICATION_ID:
        raise UserError(f"{path} is not a Cockpit workspace. It is untouched. Move it aside to start a new one.")
    if number > len(MIGRATIONS):
        raise UserError(
            f"{path} has workspace format {number}, and this Cockpit reads up to format {len(MIGRATIONS)}. "
            "It is untouched. Upgrade Cockpit to open it."
        )
    return int(number)


def apply_migrations(db: sqlite3.Connection, path: Path) -> None:
    """Bring the file to the newest format, all at once or not at all."""
    if read_format_version(db, path) == len(MIGRATIONS):
        return
    # Of two processes that switch to WAL at once, SQLite fails one without waiting, so they take turns.
    with path.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        db.execute("PRAGMA journal_mode = WAL")
    with db:
        db.execute("BEGIN IMMEDIATE")
        for migration in MIGRATIONS[read_format_version(db, path) :]:
            migration(db)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
