"""Workspace formats: each one loads without data loss, and a newer or corrupt file is rejected and left unchanged."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker

from cockpit_tui.cli.main import COMMANDS, main
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.rows import STORED_ROW_TYPES
from cockpit_tui.workspace import migrations
from cockpit_tui.workspace.store import Workspace

LATEST_FORMAT = len(migrations.MIGRATIONS)
parametrize_by_format = pytest.mark.parametrize("format_number", range(1, LATEST_FORMAT + 1))

# This table is independent of the migration's, so that a field which the migration omits fails the test.
FORMAT_2_FIELD_NAMES = {
    "runs": {
        "held": "paused_by_user",
        "steered": "command_count",
        "syncing": "sync_commit",
        "syncs": "sync_count",
        "unpriced": "unpriced_dispatches",
        "dispatches": "dispatch_count",
        "replans": "replan_count",
        "plan": "plan_version",
    },
    "plans": {"why": "change_reason"},
    "tasks": {
        "forgiven": "failures_before_retry",
        "carry": "pattern_state",
        "evidence": "failure_message",
        "assigned": "assigned_worker",
        "allowed": "allowed_files",
        "reviewed": "reviewed_by",
        "failures": "failure_count",
        "conflicts": "conflict_count",
    },
}


def copy_fixture(directory, format_number):
    """Copy the workspace of `format_number` into `directory`, and return the database's path."""
    directory.mkdir(exist_ok=True)
    return Path(shutil.copy(Path(__file__).with_name(f"format-{format_number}.db"), directory / "workspace.db"))


def execute_sql(path, statement, *parameters):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement, parameters).fetchall()


def is_subset(expected, actual):
    """Return whether `actual` has every value of `expected`. At any depth, it may have additional fields."""
    if isinstance(expected, dict):
        return all(key in actual and is_subset(value, actual[key]) for key, value in expected.items())
    if isinstance(expected, list):
        return len(expected) == len(actual) and all(map(is_subset, expected, actual, strict=True))
    return expected == actual


def convert_to_format_2(table, document):
    """Return the values that format 2 must have for `document`, a format 1 row of `table`."""
    new_names = FORMAT_2_FIELD_NAMES.get(table, {})
    expected = {new_names.get(name, name): value for name, value in document.items()}
    if table == "runs":
        commit, plan_version = expected.pop("verified").split() or ("", 0)
        expected.update(verified_commit=commit, verified_plan_version=int(plan_version))
    elif table == "dispatches":
        expected["digest"] = ""  # The only discarded value: format 2 hashes different inputs.
    elif table == "memos" and document["key"].endswith("/checks"):
        expected["value"] = document["value"] or None  # Success was the empty string.
    return expected


async def assert_rows_load_without_loss(path, format_number):
    documents_by_type = {
        row_type: [json.loads(data) for (data,) in execute_sql(path, f"SELECT data FROM {row_type.table} ORDER BY id")]
        for row_type in STORED_ROW_TYPES
    }
    async with Workspace(path.parent) as workspace:
        for row_type, documents in documents_by_type.items():
            assert documents, f"the fixture has no row in {row_type.table}"
            for document, row in zip(documents, workspace.list_rows(row_type), strict=True):
                expected = convert_to_format_2(row_type.table, document) if format_number == 1 else document
                assert is_subset(expected, row.model_dump(mode="json")), (expected, row)


@parametrize_by_format
async def test_every_stored_value_is_loaded(tmp_path, format_number):
    await assert_rows_load_without_loss(copy_fixture(tmp_path, format_number), format_number)


async def test_renamed_fields_keep_non_default_values(tmp_path):
    """Most renamed fields have their default in the fixture, where a lost value would be undetectable."""
    path = copy_fixture(tmp_path, 1)
    for table, new_names in FORMAT_2_FIELD_NAMES.items():
        [(data,)] = execute_sql(path, f"SELECT data FROM {table} WHERE id = 1")
        document = json.loads(data)
        for number, name in enumerate(new_names, 100):
            values_by_type = {bool: True, int: number, str: name, list: [name], dict: {name: number}}
            document[name] = values_by_type[type(document[name])]
        execute_sql(path, f"UPDATE {table} SET data = ? WHERE id = 1", json.dumps(document))
    await assert_rows_load_without_loss(path, 1)


@parametrize_by_format
async def test_search_index_is_preserved(tmp_path, format_number):
    copy_fixture(tmp_path, format_number)
    async with Workspace(tmp_path) as workspace:
        assert {hit.table for hit in workspace.search_entries("café 토큰")} == {"research", "knowledge", "ideas"}


@parametrize_by_format
async def test_migrated_schema_equals_that_of_a_new_workspace(tmp_path, format_number):
    copy_fixture(tmp_path / "old", format_number)
    async with Workspace(tmp_path / "old") as old_workspace, Workspace(tmp_path / "new") as new_workspace:
        old_schema, new_schema = (
            execute_sql(workspace.database_path, "SELECT sql FROM sqlite_master ORDER BY name")
            for workspace in (old_workspace, new_workspace)
        )
    assert old_schema == new_schema, "a schema change needs a migration"


def test_migrations_apply_atomically(tmp_path, monkeypatch):
    path = copy_fixture(tmp_path, 1)
    original_bytes = path.read_bytes()
    valid_migrations = [*migrations.MIGRATIONS, lambda db: db.execute("CREATE TABLE added (x)")]
    monkeypatch.setattr(migrations, "MIGRATIONS", [*valid_migrations, lambda db: db.execute("DROP TABLE absent")])
    with pytest.raises(UserError):
        Workspace(tmp_path)
    assert path.read_bytes() == original_bytes
    monkeypatch.setattr(migrations, "MIGRATIONS", valid_migrations)
    Workspace(tmp_path).db.close()
    assert execute_sql(path, "PRAGMA user_version") == [(len(valid_migrations),)]
    assert execute_sql(path, "SELECT * FROM added") == []


def test_old_sqlite_is_rejected_before_any_file_is_created(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 33, 0))
    with pytest.raises(UserError, match=r"needs SQLite 3\.34 or later"):
        Workspace(tmp_path / "new")
    assert not (tmp_path / "new").exists()


def corrupt_root_page(path, table):
    [(page_number,)] = execute_sql(path, "SELECT rootpage FROM sqlite_master WHERE name = ?", table)
    [(page_size,)] = execute_sql(path, "PRAGMA page_size")
    with path.open("r+b") as file:
        file.seek((page_number - 1) * page_size)
        file.write(b"\xff" * page_size)


CORRUPTIONS = {
    "newer format": (lambda path: execute_sql(path, "PRAGMA user_version = 999"), "format 999"),
    "other application": (lambda path: execute_sql(path, "PRAGMA application_id = 7"), "not a Cockpit workspace"),
    "overwritten": (lambda path: path.write_bytes(b"not a database " * 500), "is damaged"),
    "truncated": (lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]), "is damaged"),
    "corrupt page": (lambda path: corrupt_root_page(path, "runs"), "is damaged"),
    "invalid row": (lambda path: execute_sql(path, "UPDATE runs SET data = json_set(data, '$.goal', 7)"), "is damaged"),
}
COMMANDS_WITHOUT_WORKSPACE = {"demo", "init", "doctor", "trust", "completion"}
COMMANDS_THAT_READ_NO_RUN = {"clean", "search", "unpack"}
ARGUMENTS_BY_COMMAND = {"export": ["--json"], "reject": ["no"], "pack": ["new.zip"], "unpack": ["README.md"]}


def build_command_line(name):
    required_count = sum(parameter.required for parameter in COMMANDS[name].params)
    return [name, *ARGUMENTS_BY_COMMAND.get(name, ["1"] * required_count)]


@pytest.fixture
def run_cli_in_process(repo, monkeypatch, capsys):
    """Return a function that returns a command's exit code and stderr. Subprocesses would be too slow here."""
    repo.write_config(make_worker("writer", WRITE_TASK_FILE_SCRIPT))
    monkeypatch.chdir(repo.root)

    def run_main(*arguments):
        monkeypatch.setattr("sys.argv", ["cockpit", "--config", str(repo.config_path), *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, capsys.readouterr().err

    return run_main


@parametrize_by_format
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_every_command_rejects_an_unusable_file_without_modifying_it(
    repo, run_cli_in_process, corruption, format_number
):
    corrupt_file, expected_message = CORRUPTIONS[corruption]
    path = copy_fixture(repo.root / ".git" / "cockpit", format_number)
    corrupt_file(path)
    original_bytes = path.read_bytes()
    command_names = COMMANDS.keys() - COMMANDS_WITHOUT_WORKSPACE
    if corruption in ("corrupt page", "invalid row"):
        command_names -= COMMANDS_THAT_READ_NO_RUN
    for arguments in [
        *map(build_command_line, sorted(command_names)),
        ["--batch", "--resume"],
        ["--batch", "--yes", "--plan", repo.write_plan(make_step(1))],
    ]:
        exit_code, stderr = run_cli_in_process(*arguments)
        assert exit_code == 2 and expected_message in stderr and "untouched" in stderr, (arguments, stderr)
        assert path.read_bytes() == original_bytes, arguments


@parametrize_by_format
def test_corruption_in_an_unread_table_prevents_the_first_write(repo, run_cli_in_process, format_number):
    path = copy_fixture(repo.root / ".git" / "cockpit", format_number)
    corrupt_root_page(path, "ideas")
    original_bytes = path.read_bytes()
    for arguments in (["retry", "fails"], ["--batch", "--yes", "--plan", repo.write_plan(make_step(1))]):
        exit_code, stderr = run_cli_in_process(*arguments)
        assert exit_code == 2 and "is damaged" in stderr, (arguments, stderr)
        assert path.read_bytes() == original_bytes, arguments
