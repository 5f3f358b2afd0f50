"""Tests that the baseline hides no test, and that one check's files cannot affect the next."""

import json
import os

import pytest
from harness import make_step, make_worker
from plan_helpers import PYTEST_COMMAND

from cockpit_tui.checkouts import setup_products
from cockpit_tui.checkouts.command_runner import CommandResult
from cockpit_tui.checkouts.script_parsing import iter_simple_commands
from cockpit_tui.checks.compound_commands import CompoundCheckAnalyzer
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.repository import Repository

WORKER = make_worker("coder", "echo notes >> notes.md")
UNITTEST = "python -m unittest"


def build_test_file(*statements):
    methods = "".join(f"    def test_{index}(self):\n        {text}\n" for index, text in enumerate(statements))
    return f"import os, unittest\nclass Shop(unittest.TestCase):\n{methods}"


def test_user_can_leave_tests_excluded_once_for_the_repository(repo, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://secret")
    repo.commit_files({"test_a.py": build_test_file("pass", "self.skipTest('DATABASE_URL is not set')")})
    repo.write_config(WORKER, checks=[UNITTEST])
    stopped = repo.run_plan(make_step(1))
    assert (stopped.exit_code, repo.read_worker_calls()) == (2, [])
    assert all(text in stopped.stderr for text in ("Shop::test_1", "pass_env", "--leave-tests-excluded"))
    assert repo.resume_run("--yes", "--leave-tests-excluded").exit_code == 0
    later_run = repo.run_plan(make_step(1))
    assert later_run.summary["evidence"]["excluded_tests"] == ["test_a.py::Shop::test_1"]
    assert (later_run.exit_code, "test_a.py::Shop::test_1" in later_run.stderr) == (0, True)


def test_ignored_file_that_a_test_needs_is_named(repo):
    repo.commit_files({".gitignore": "*.db\n", "test_a.py": build_test_file("pass", "open('prices.db')")})
    repo.write_files({"prices.db": "1"})
    repo.write_config(WORKER, checks=[UNITTEST])
    result = repo.run_plan(make_step(1))
    assert (result.exit_code, "You have prices.db" in result.stderr) == (2, True)


def test_test_that_passes_in_one_rerun_is_not_excluded_although_another_always_fails(repo, tmp_path):
    counter = tmp_path / "runs" / "count"
    counter.parent.mkdir()
    flaky = f"print(file=open('{counter}', 'a'), flush=True); assert os.path.getsize('{counter}') == 2"
    repo.commit_files({"test_a.py": build_test_file("pass", "assert False", flaky)})
    repo.write_config(WORKER, checks=[UNITTEST], limits={"attempts": 1}, sandbox={"writable": [str(counter.parent)]})
    assert repo.run_plan(make_step(1)).summary["evidence"]["excluded_tests"] == ["test_a.py::Shop::test_1"]


@pytest.mark.parametrize(("modules", "expected_exit_code"), [("ab", 0), ("ba", 2)])
@pytest.mark.parametrize("check", ["{} && {}", "make test", "sh check.sh"])
def test_compound_check_stops_the_run_unless_only_its_last_part_fails(repo, check, modules, expected_exit_code):
    commands = [f"{UNITTEST} test_{name}" for name in modules]
    repo.commit_files(
        {
            "test_a.py": build_test_file("pass"),
            "test_b.py": build_test_file("pass", "assert False"),
            "Makefile": "test:\n\t@{}\n\t{}\n".format(*commands),
            "check.sh": "set -e\n{}\n{}\n".format(*commands),
        }
    )
    repo.write_config(WORKER, checks=[check.format(*commands)])
    result = repo.run_plan(make_step(1))
    assert (result.exit_code, "has several parts" in result.stderr) == (expected_exit_code, bool(expected_exit_code))


def test_doctor_fails_where_the_baseline_would_stop_a_run(repo, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://secret")
    repo.commit_files({"test_a.py": build_test_file("self.skipTest('DATABASE_URL is not set')")})
    repo.write_config(WORKER, checks=[UNITTEST])
    result = repo.run_cli("doctor")
    assert (result.exit_code, "No test passes" in result.stdout, "pass_env" in result.stdout) == (1, True, True)


def test_hook_that_fails_only_with_nothing_staged_does_not_stop_the_run(repo):
    repo.write_files({".git/hooks/pre-commit": "#!/bin/sh\ngit diff --cached --name-only | grep -q .\n"})
    (repo.root / ".git/hooks/pre-commit").chmod(0o755)
    repo.write_config(WORKER)
    assert repo.run_plan(make_step(1)).task_statuses == {"1": "done"}


@pytest.mark.parametrize(
    ("command", "expected_parts"),
    [
        (f"cd web && {PYTEST_COMMAND}", []),
        ("ruff check tests && pytest", []),
        ("pytest; rm -f out", []),
        ("pytest && mypy .", ["pytest", "mypy ."]),
        ("(cd web && npm test)", ["jest", "eslint ."]),
        ("CI=1 ./check.sh", ["pytest a", "pytest b"]),
    ],
)
async def test_parts_that_a_failing_test_may_mask_are_found(repo, command, expected_parts):
    scripts = {"test": "jest && npm run lint", "lint": "eslint ."}
    script = "#!/bin/sh\nset -e\n# a; b\npytest a\npytest \\\nb\n"
    repo.commit_files({"web/package.json": json.dumps({"scripts": scripts}), "check.sh": script})
    object_store = GitObjectStore(Repository.find_from_directory(repo.root))
    result = CommandResult(command=command, code=1, output="", seconds=0, tests={"test_a": "failed"})

    class FailingRunner:
        async def run_check(self, commit, command):
            return result

    analyzer = CompoundCheckAnalyzer(object_store, FailingRunner(), repo.run_git("rev-parse", "HEAD"))
    assert await analyzer.list_masked_parts(result) == expected_parts


def test_quoted_operators_do_not_split_a_command():
    words = ["pytest", "-k", '"a && b"', "$(ls; ls)", "${A}", "{a,b}", "'c;d'", r"e\;f"]
    commands = iter_simple_commands(f"{' '.join(words)} 2>&1 | tee log")
    assert [command.words for command in commands if not command.is_substitution] == [words, ["tee", "log"]]


@pytest.fixture
def record_product(tmp_path):
    """A function that creates the directory `name` with `files`, as setup would, and returns it and its state."""

    def create_and_record(name, *files):
        directory = tmp_path / "files" / name
        for file in files:
            (directory / file).parent.mkdir(parents=True, exist_ok=True)
            (directory / file).write_text("setup")
            os.utime((directory / file).parent, ns=(1, 1))  # a later change in the same clock tick must differ
        setup_products.SetupProducts(tmp_path / "files", tmp_path / "state").record_products([f"{name}/"])
        return directory, setup_products.SetupProducts(tmp_path / "files", tmp_path / "state")

    return create_and_record


def test_small_product_is_restored_without_setup(record_product):
    directory, products = record_product("build", "changed", "lib/deleted")
    (directory / "changed").write_text("by a check")
    (directory / "lib/deleted").rename(directory / "added")
    assert products.restore_products() is True
    files = {str(path.relative_to(directory)): path.read_text() for path in directory.rglob("*") if path.is_file()}
    assert files == {"changed": "setup", "lib/deleted": "setup"}
    assert products.restore_products() is False


def test_symlink_that_replaced_a_directory_is_not_followed(record_product, tmp_path):
    directory, products = record_product("build", "lib/file")
    (directory / "lib").rename(tmp_path / "outside")
    (tmp_path / "outside/own").touch()
    (directory / "lib").symlink_to(tmp_path / "outside")
    products.restore_products()
    assert ((tmp_path / "outside/own").exists(), os.listdir(directory / "lib")) == (True, ["file"])


@pytest.mark.parametrize("max_file_count", [0, 100], ids=["large", "small"])
def test_additions_to_a_dependency_tree_are_removed_but_caches_stay(record_product, monkeypatch, max_file_count):
    monkeypatch.setattr(setup_products, "MAX_COMPARED_FILE_COUNT", max_file_count)
    directory, products = record_product(".venv", "pyvenv.cfg", "CACHEDIR.TAG", "lib/six.py")
    (directory / "lib/helper.py").touch()
    (directory / "lib/__pycache__").mkdir()
    assert products.restore_products() is True
    assert sorted(os.listdir(directory / "lib")) == ["__pycache__", "six.py"]


def test_changed_dependency_requires_setup(record_product):
    directory, products = record_product("node_modules", "left-pad/index.js")
    (directory / "left-pad/index.js").write_text("by a check")
    assert products.restore_products() is None


def test_cache_of_a_build_tool_stays(record_product):
    directory, products = record_product("target", "CACHEDIR.TAG")
    (directory / "object").touch()
    assert (products.restore_products(), (directory / "object").exists()) == (False, True)
