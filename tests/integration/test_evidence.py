"""Tests that a change is judged by running chosen tests against chosen source, whichever runner a project has."""

import os
import shutil
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
from harness import APPROVE_SCRIPT, build_answer_script, make_reviewer, make_step, make_worker
from plan_helpers import PYTEST_COMMAND, require_program

from cockpit_tui.checks import runner
from cockpit_tui.checks.evidence.acceptance import list_literal_names, list_names_in_question
from cockpit_tui.checks.evidence.gate import collect_evidence, find_snapshot_failure
from cockpit_tui.checks.evidence.source_reader import has_only_new_tests, split_inline_tests
from cockpit_tui.checks.validation import ValidationPolicy
from cockpit_tui.config.loader import load_config
from cockpit_tui.operations.services import open_repository_services
from cockpit_tui.records import evidence as records
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.rows import Run
from cockpit_tui.repo.repository import Repository

# Resolved on import, since the suite replaces PATH for each test.
GOFMT_PATH = shutil.which("gofmt")
TSC_PATH = Path(os.environ.get("COCKPIT_TEST_NODE_MODULES", "/nonexistent"), ".bin/tsc")
UNITTEST = "python -B -m unittest -v"
FEE, CAPPED_FEE = "def fee(days):\n    return days * 2\n", "def fee(days):\n    return min(days * 2, 20)\n"
SHORT_TESTS = """import unittest
from fines import fee

class Fees(unittest.TestCase):
    def test_short(self):
        assert fee(3) == 6
"""
LONG_TEST = "\n    def test_long(self):\n        assert fee(50) == 100\n"
TESTS = SHORT_TESTS + LONG_TEST
PYTHON_FILES = {"fines.py": FEE, "test_fines.py": TESTS}
NODE_TESTS = """const {test} = require('node:test'), assert = require('assert'), {fee} = require('./fines.js')
test('charges short loans', () => { assert.equal(fee(3), 6) })
test('charges long loans', () => { assert.equal(fee(50), 100) })
"""
NODE_FILES = {"fines.js": "exports.fee = days => days * 2\n", "fines.test.js": NODE_TESTS}
SHELL_FILES = {"fee": "100\n", "tests/test_fee.sh": "grep -qx 100 fee\n", "tests/test_file.sh": "test -e fee\n"}
SHELL_RUNNER = 'for name in tests/test_*.sh; do sh "$name" || exit 1; done'
SHORTEN_SCRIPT = "echo 20 > fee; echo 'grep -qx 20 fee' > tests/test_fee.sh"


@pytest.fixture
async def judge(repo, tmp_path):
    """A function that returns the failure message of `changes` to `base`, or else their evidence. None deletes."""

    async def judge_changes(base, changes, check, kind="", *, is_suite_slow=False, **config_sections):
        repo.commit_files(base)
        base_commit = repo.run_git("rev-parse", "HEAD")
        for name in [name for name, text in changes.items() if text is None]:
            (repo.root / name).unlink()
        repo.commit_files({name: text for name, text in changes.items() if text is not None})
        snapshot = Snapshot(commit=repo.run_git("rev-parse", "HEAD"), base=base_commit)
        repo.write_config(make_worker("coder1", "true"), checks=[check], **config_sections)
        repository, config = Repository.find_from_directory(repo.root), load_config(repo.root, repo.config_path)
        lock_file = stack.enter_context((tmp_path / "lock").open("a"))
        services = await stack.enter_async_context(open_repository_services(repository, config, lock_file.fileno()))
        run = Run(key="r1", goal="Test", base=base_commit, budget_usd=1, checks=[check])
        validator, policy = services.create_validator(None, run), ValidationPolicy()
        failure = await find_snapshot_failure(validator, snapshot, policy, include_project_checks=not is_suite_slow)
        return failure or await collect_evidence(validator, snapshot, policy, kind)

    async with AsyncExitStack() as stack:
        yield judge_changes


def list_changes(evidence):
    """Return the kind of each test change, and the last component of its id."""
    return [(change.kind, change.id.replace("::", ".").rpartition(".")[2]) for change in evidence.test_changes]


@pytest.mark.parametrize("is_suite_slow", [False, True])
@pytest.mark.parametrize(
    ("source", "tests", "expected_changes"),
    [
        (CAPPED_FEE, TESTS.replace("== 100", "> 0"), [("fails", "test_long")]),
        (
            FEE,
            TESTS.replace("    def test_long", "    @unittest.skip('')\n    def test_long"),
            [("removed", "test_long")],
        ),
        (FEE, TESTS.replace("test_long", "test_one").replace("50) == 100", "1) == 2"), [("removed", "test_long")]),
        (FEE, TESTS.replace("test_long", "test_fifty_days").replace("Fees", "FeeTests"), []),
    ],
    ids=["weakened", "skipped", "replaced_by_another", "renamed"],
)
async def test_base_tests_judge_edited_python_tests(judge, source, tests, expected_changes, is_suite_slow):
    changes = {"fines.py": source, "test_fines.py": tests}
    assert list_changes(await judge(PYTHON_FILES, changes, UNITTEST, is_suite_slow=is_suite_slow)) == expected_changes


async def test_renamed_function_fails_each_test_of_its_file(judge):
    evidence = await judge(PYTHON_FILES, {k: v.replace("fee", "charge") for k, v in PYTHON_FILES.items()}, UNITTEST)
    assert [(change.kind, change.path) for change in evidence.test_changes] == [("fails", "test_fines.py")] * 2


async def test_added_test_costs_one_run_of_its_own_module(judge, repo):
    log_path = repo.records_directory / "runs"
    log_line = f"open({str(log_path)!r}, 'a').write(__name__ + ' ')\n"
    base = {"fines.py": FEE, "test_fines.py": SHORT_TESTS + log_line, "test_other.py": SHORT_TESTS + log_line}
    changes = {"fines.py": CAPPED_FEE, "test_fines.py": SHORT_TESTS + LONG_TEST.replace("100", "20") + log_line}
    evidence = await judge(base, changes, UNITTEST, "feature")
    assert [name.endswith("test_long") for name in evidence.proving_tests] == [True]
    assert log_path.read_text().split() == ["test_fines", "test_other"] * 2 + ["test_fines"]


async def test_module_that_another_test_imports_is_not_left_out(judge):
    changes = {"fines.py": FEE + "# Unchanged.\n", "test_more.py": "from test_fines import Fees\n"}
    assert list_changes(await judge(PYTHON_FILES, changes, UNITTEST, "bug")) == [("unproven", "no-failing-test")]


async def test_fix_of_a_test_that_fails_at_the_base_is_proven(judge):
    evidence = await judge(PYTHON_FILES | {"fines.py": CAPPED_FEE}, {"fines.py": FEE}, UNITTEST, "bug")
    assert (evidence.test_changes, len(evidence.proving_tests)) == ([], 1)


async def test_settings_of_a_runner_that_no_check_uses_are_no_test_change(judge):
    base = {"fines.py": FEE, "test_fines.py": TESTS}
    evidence = await judge(base, {"pytest.ini": "[pytest]\naddopts = -x\n"}, UNITTEST)
    assert evidence.test_changes == []


async def test_new_hook_that_the_runner_reads_is_a_test_change(judge):
    evidence = await judge(PYTHON_FILES, {"conftest.py": "def pytest_configure():\n    pass\n"}, PYTEST_COMMAND)
    assert [(change.kind, change.id) for change in evidence.test_changes] == [("settings", "conftest.py")]


@require_program("node")
@pytest.mark.parametrize(
    ("changes", "expected_changes"),
    [
        (
            {"fines.js": "exports.fee = d => Math.min(d * 2, 20)\n", "fines.test.js": NODE_TESTS.replace("100", "20")},
            [("fails", "charges long loans")],
        ),
        (
            {"fines.test.js": NODE_TESTS.replace("test('charges l", "test.skip('charges l")},
            [("removed", "charges long loans")],
        ),
        ({"fines.test.js": None, "fee.test.js": NODE_TESTS.replace("charges", "bills").replace("'", '"')}, []),
    ],
    ids=["changed_expectation", "skipped", "moved_renamed_and_reformatted"],
)
async def test_base_tests_judge_edited_node_tests(judge, changes, expected_changes):
    assert list_changes(await judge(NODE_FILES, changes, "node --test")) == expected_changes


@pytest.mark.parametrize(
    ("changes", "expected_changes"),
    [
        ({"fee": "20\n", "tests/test_fee.sh": "exit 0\n"}, [("fails", "tests/test_fee.sh")]),
        ({"tests/test_fee.sh": None}, [("removed", "tests/test_fee.sh")]),
        ({"tests/test_fee.sh": None, "tests/test_rate.sh": SHELL_FILES["tests/test_fee.sh"]}, []),
    ],
    ids=["emptied", "deleted", "moved"],
)
async def test_runner_with_only_an_exit_code_is_judged_by_file(judge, changes, expected_changes):
    evidence = await judge(SHELL_FILES, changes, SHELL_RUNNER)
    assert [(change.kind, change.id) for change in evidence.test_changes] == expected_changes


@pytest.mark.parametrize(
    ("path", "before", "after", "is_refused"),
    [
        ("a.py", "a = 1\n", "a = (\n", True),
        ("a.py", "print 'old'\n", "print 'new'\n", False),
        ("a.json", "{}", '{"a": }', True),
        ("tsconfig.json", "{}", '{"a": "//", /* why */ "b": [1,],}', False),
        ("a.sh", "true\n", "if true\n", True),
        ("templates/a.py", "a = 1\n", "class {{ name }}: pass\n", False),
    ],
)
async def test_file_that_parsed_must_still_parse(judge, path, before, after, is_refused):
    result = await judge({path: before}, {path: after}, "true")
    assert (isinstance(result, str) and f"{path} has a syntax error" in result) == is_refused


@pytest.mark.skipif(not GOFMT_PATH, reason="gofmt is not installed")
async def test_go_file_must_still_parse(judge, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(GOFMT_PATH).resolve().parent}")
    assert "a.go has a syntax error" in await judge({"a.go": "package a\n"}, {"a.go": "package a\nfunc {"}, "true")


@pytest.mark.skipif(not TSC_PATH.exists(), reason="COCKPIT_TEST_NODE_MODULES has no typescript")
async def test_typescript_file_must_still_parse(judge):
    node_modules = TSC_PATH.parents[1]
    sections = {"project": {"setup": f"ln -s {node_modules} ."}, "sandbox": {"readable": [str(node_modules)]}}
    result = await judge({"a.ts": "let a: number\n"}, {"a.ts": "let a: = (\n"}, "true", **sections)
    assert "a.ts has a syntax error" in result


async def test_new_test_that_never_ends_at_the_base_proves_the_fix(judge, monkeypatch):
    monkeypatch.setattr(runner, "MIN_HANG_SECONDS", 1)
    changes = {"fee": "20\n", "tests/test_cap.sh": "grep -qx 20 fee || exec tail -f /dev/null\n"}
    base = {"fee": "100\n", "tests/test_file.sh": "test -e fee\n"}
    assert (await judge(base, changes, SHELL_RUNNER, "bug")).proving_tests == [SHELL_RUNNER]


def test_rust_inline_tests_are_split_from_the_source():
    tests = b'#[cfg(test)]\nmod tests {\n    #[test]\n    fn adds() { assert_eq!("}", "}"); }\n}\n'
    source, inline_tests = split_inline_tests(b"pub fn a() {}\n" + tests + b"pub fn b() {}\n")
    assert (source.split(), inline_tests) == (b"pub fn a() {} pub fn b() {}".split(), tests)


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (TESTS.replace("import fee", "import cap, fee") + LONG_TEST.replace("long", "cap"), True),
        (TESTS + LONG_TEST.replace("== 100", "> 0"), False),
        (TESTS.replace("import fee\n", "import fee\nfrom fake import fee\n"), False),
        (TESTS + "\n    def setUp(self):\n        pass\n", False),
    ],
    ids=["new_test", "redefined_test", "shadowing_import", "new_fixture"],
)
def test_only_new_tests_skip_the_run_of_the_base_tests(after, expected):
    assert has_only_new_tests("test_fines.py", TESTS.encode(), after.encode()) == expected


CHANGES = [records.TestChange(id=f"a.py::{name}", kind="removed", path="a.py") for name in ("test_x", "test_x_y")]


@pytest.mark.parametrize(
    ("question", "expected_names"),
    [("May I delete test_x in a.py?", {"a.py::test_x"}), ("May I edit a.py?", {"a.py"}), ("Use data.py?", set())],
)
def test_question_accepts_only_what_it_names(question, expected_names):
    assert set(list_names_in_question(CHANGES, question)) == expected_names


def test_reviewer_accepts_nothing_by_a_pattern():
    assert list_literal_names(CHANGES, "*") == []


def test_user_acceptance_repeats_neither_the_work_nor_the_review(repo):
    repo.commit_files(SHELL_FILES)
    workers = make_worker("coder1", SHORTEN_SCRIPT), make_reviewer(APPROVE_SCRIPT)
    repo.write_config(*workers, checks=[SHELL_RUNNER], limits={"attempts": 1})
    assert repo.run_plan(make_step(1)).task_statuses == {"1": "failed"}
    repo.run_cli("retry", "1", "--allow", "tests/test_fee.sh")
    result = repo.resume_run("--yes")
    assert (result.exit_code, len(repo.read_worker_calls())) == (0, 2)
    assert [change["accepted_by"] for change in result.summary["evidence"]["test_changes"]] == ["user"]


def test_kind_from_the_reviewer_requires_a_failing_test(repo):
    reviewer = make_reviewer(build_answer_script({"verdict": "approve", "kind": "feature"}))
    repo.write_config(make_worker("coder1", "echo a = 1 > a.py"), reviewer, limits={"attempts": 1})
    assert repo.run_plan(make_step(1)).task_statuses == {"1": "failed"}
    assert "no-failing-test" in repo.run_cli("report").stdout


def test_worker_warnings_reach_the_report(repo):
    answer = build_answer_script({"summary": "Done. Warning: it is slow.", "warnings": ["Not run on macOS"]})
    repo.write_config(make_worker("coder1", f"touch a; {answer}"))
    repo.run_plan(make_step(1))
    report = repo.run_cli("report").stdout
    assert "Not run on macOS" in report
    assert "it is slow" in report


def test_user_accepts_an_obsolete_check_of_a_done_task(repo):
    repo.write_config(make_worker("coder1", 'echo "$COCKPIT_TASK" > last'), limits={"attempts": 1, "replans": 0})
    assert repo.run_plan(make_step(1, checks=["grep -x 1 last"]), make_step(2, 1)).exit_code != 0
    repo.run_cli("retry", "1", "--allow", "grep -x 1 last")
    assert repo.resume_run("--yes").exit_code == 0


def test_merge_queue_refuses_a_test_that_the_source_skips_in_a_slow_suite(repo):
    tests = TESTS.replace("    def test_long", "    @unittest.skipIf(fee(50) < 100, '')\n    def test_long")
    repo.commit_files(PYTHON_FILES | {"test_fines.py": tests, "capped.txt": CAPPED_FEE})
    limits = {"attempts": 1, "slow_suite_seconds": 0.001}
    repo.write_config(make_worker("coder1", "cp capped.txt fines.py"), checks=[UNITTEST], limits=limits)
    assert repo.run_plan(make_step(1)).task_statuses == {"1": "failed"}
    [change] = repo.export_workspace()["tasks"][0]["evidence"]["test_changes"]
    repo.run_cli("retry", "1", "--allow", change["id"])
    assert (repo.resume_run("--yes").exit_code, len(repo.read_worker_calls())) == (0, 1)


def test_sync_resolution_cannot_weaken_a_test_of_the_run(repo):
    repo.commit_files({"fee": "100\n", "tests/test_file.sh": "test -e fee\n"})
    script = """if [ "$COCKPIT_TASK" = 1 ]; then echo 'grep -qx 100 fee' > tests/test_fee.sh
    else echo true > tests/test_fee.sh; fi"""
    repo.write_config(make_worker("coder1", script), checks=[SHELL_RUNNER], limits={"attempts": 1})
    assert repo.run_plan(make_step(1)).exit_code == 0
    repo.commit_files({"fee": "20\n"})
    result = repo.run_cli("sync")
    assert "Test changes were not accepted: tests/test_fee.sh" in result.stdout + result.stderr
    assert repo.read_branch_file("fee") == "100"


def build_doctest_module(name, expected, expression):
    return f'def {name}(days):\n    """\n    >>> {name}(50)\n    {expected}\n    """\n    return {expression}\n'


DOCTEST_COMMAND = f"{PYTEST_COMMAND} --doctest-modules"
CAPPED_DOCTEST = build_doctest_module("fee", 20, "min(days * 2, 20)")


@pytest.mark.parametrize(
    ("source", "expected_tests"),
    [
        (CAPPED_DOCTEST, ["fines.py::fines.fee"]),
        (FEE + build_doctest_module("tax", 50, "days"), ["fines.py::fines.tax"]),
        (build_doctest_module("fee", 100, "2 * days"), []),
    ],
)
async def test_doctest_proves_a_change_only_if_it_cannot_pass_at_the_base(judge, source, expected_tests):
    evidence = await judge({"fines.py": FEE, "test_fines.py": SHORT_TESTS}, {"fines.py": source}, DOCTEST_COMMAND)
    assert (evidence.proving_tests, evidence.test_changes) == (expected_tests, [])


async def test_changed_expectation_of_a_doctest_is_a_test_change(judge):
    base = {"fines.py": build_doctest_module("fee", 100, "days * 2")}
    evidence = await judge(base, {"fines.py": CAPPED_DOCTEST}, DOCTEST_COMMAND)
    assert [(change.id, change.kind) for change in evidence.test_changes] == [("fines.py::fines.fee", "fails")]
