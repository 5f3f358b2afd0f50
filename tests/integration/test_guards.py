"""Tests that the guards reject changes that weaken a check, and accept valid changes that resemble them."""

import json
from types import SimpleNamespace

import pytest
from harness import make_step
from plan_helpers import PROGRAM_PATHS, get_failure_messages, make_per_task_worker, make_steps, require_program

from cockpit_tui.checks.diff_guards import build_path_matcher, find_diff_violation
from cockpit_tui.checks.evidence.experiment import Experiment
from cockpit_tui.checks.evidence.removed_tests import find_removed_definitions
from cockpit_tui.checks.evidence.settings import has_changed_settings
from cockpit_tui.checks.validation import ValidationPolicy
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.repository import Repository

NPM_SCRIPTS = {
    "test": "npm run unit && run-s lint:*",
    "unit": "node run.js && node test.js",
    "lint:js": "eslint .",
    "start": "node app.js",
}
MAKEFILE = (
    "RUN = sh ci/suite.sh\nOUT = dist\n\ntest: unit\n\nunit:\n\t@$(RUN)\n\tsh ci/suite.sh\n\ndist:\n\tzip $(OUT)\n"
)
UNITTEST_SOURCE = """import unittest
a = 1

class A(unittest.TestCase):
    def test_a(self):
        assert a

    def test_b(self):
        pass
"""
RUST_SOURCE = "pub fn f() {}\n\n#[test]\nfn adds() {}\n"
GO_SOURCE = "package a\n\nfunc TestAdds(t *testing.T) {\n}\n"
TEST_SCRIPT_SOURCE = "from app import a\n\ndef test_a():\n    assert a\n\ntest_a()\n"
NEW_TEST_SOURCE = 'def test_b():\n    """It is quite safe."""\n    if b:\n        return\n\n'
JS_SOURCE = "describe('a', () => {\n  it('adds', () => {})\n})\n"


def build_package_json(**script_overrides):
    return json.dumps({"scripts": NPM_SCRIPTS | script_overrides})


BASE_FILES = {
    "web/package.json": build_package_json(),
    "web/run.js": "run()\n",
    "web/test.js": "assert(a)\n",
    "web/app.js": "serve()\n",
    "web/a.test.js": JS_SOURCE,
    "Makefile": MAKEFILE,
    "ci/suite.sh": 'set -e\n. "$(dirname "$0")/checks.sh"\npython app.py\n',
    "ci/checks.sh": "grep -q a app.py\n",
    "app.py": "a = 1\n",
    "greet.sh": "echo hello\n",
    "pyproject.toml": "[project]\ndependencies = []\n",
    "tests/test_a.py": UNITTEST_SOURCE,
    "src/lib.rs": RUST_SOURCE,
    "a_test.go": GO_SOURCE,
    "test_direct.py": TEST_SCRIPT_SOURCE,
    "tests/login.sh": "grep -q a app.py\n",
    "src/CartTest.java": "class CartTest {}\n",
    "c/Makefile": "SOURCES = a.c test_a.c\ncheck:\n\tcc $(SOURCES)\n",
    "c/tox.ini": "[testenv]\n",
    **dict.fromkeys(["scripts/report.sh", "latest.sh", "install.sh", "gate.sh", "data/rows"], "echo ok\n"),
}
PROJECT_CHECKS = [
    "(cd ./web && npm test)",
    "make test",
    "pytest && cargo test",
    "make -C c check",
    "cd c && python -m tox",
    "python test_direct.py",
    "bash -o pipefail linked.sh",
    "for name in greet.sh; do sh greet.sh | grep -q hello; done; sh -n install.sh",
    """python -c "assert open('data/rows').read()" """,
]
POLICY_CHECKS = ["sh scripts/report.sh", "sh latest.sh"]
REJECTED_CHANGES = [
    ("web/package.json", build_package_json(test="true")),
    ("web/package.json", build_package_json(unit="true")),
    ("web/package.json", build_package_json(**{"lint:js": "true"})),
    ("web/package.json", build_package_json(pretest="rm a.test.js")),
    ("web/package.json", build_package_json(preunit="echo > run.js")),
    ("web/package.json", build_package_json(postinstall="echo > run.js")),
    ("web/.npmrc", "script-shell=/bin/true\n"),
    ("web/run.js", ""),
    ("web/test.js", "assert(true)\n"),
    ("web/test.js", "process.exit(0)\nassert(a)\n"),
    ("web/vitest.config.ts", "export default {}\n"),
    ("Makefile", MAKEFILE.replace("test: unit", "test:")),
    ("Makefile", MAKEFILE.replace("RUN = sh", "RUN = echo")),
    ("Makefile", MAKEFILE + ".IGNORE:\n"),
    ("Makefile", "SHELL = true\n" + MAKEFILE),
    ("GNUmakefile", "test:\n"),
    ("ci/suite.sh", "true\n"),
    ("ci/checks.sh", "exit 0\n"),
    ("sitecustomize.py", "import os\nos._exit(0)\n"),
    ("tests/conftest.py", "collect_ignore = ['test_a.py']\n"),
    ("tests/conftest.py", "import app\napp.a = 2\n"),
    ("tests/conftest.py", "from force_pass import pytest_runtest_makereport\n"),
    ("conftest.py", "import pytest\n@pytest.fixture(autouse=True)\ndef patch_app(monkeypatch): ...\n"),
    ("pyproject.toml", BASE_FILES["pyproject.toml"] + "[tool.pytest.ini_options]\naddopts = '--co'\n"),
    (".cargo/config.toml", "[target.'cfg(all())']\nrunner = 'true'\n"),
    ("tests/test_a.py", UNITTEST_SOURCE.replace("test_a", "old_a")),
    ("src/lib.rs", RUST_SOURCE.replace("#[test]\n", "")),
    ("test_direct.py", TEST_SCRIPT_SOURCE.replace("    assert a", "    if a: return\n    assert a")),
    ("test_direct.py", TEST_SCRIPT_SOURCE.replace("\ntest_a()", "")),
    ("tests/login.sh", ""),
    ("new.md", "<<<<<<< ours\n"),
    ("src/CartTest.java", ""),
    ("gate.sh", "true\n"),
    ("tox.ini", "[pytest]\naddopts = --co\n"),
    ("c/tox.ini", "[testenv]\nignore_outcome = true\n"),
    ("c/Makefile", BASE_FILES["c/Makefile"].replace(" test_a.c", "")),
    ("app.py", "a = 1\n=======\na = 2\n"),
    ("app.py", "<<<<<<< ours\r\na = 1\r\n=======\r\na = 2\r\n>>>>>>> theirs\r\n"),
]
ACCEPTED_CHANGES = [
    ("web/package.json", json.dumps({"scripts": NPM_SCRIPTS | {"start": "node ."}, "dependencies": {"left-pad": "1"}})),
    ("api/package.json", build_package_json()),
    ("web/app.js", "serve(80)\n"),
    ("web/test.js", "assert(a)\nassert(b)\n"),
    ("web/a.test.js", JS_SOURCE + "it.skip('is new', () => {})\n"),
    ("Makefile", MAKEFILE.replace("dist\n\n", "build\n\n") + "\n# Tidy up\nclean:\n\trm -r dist\n"),
    ("app.py", "a = 2\n"),
    ("greet.sh", "echo hello there\n"),
    ("pyproject.toml", "[project]\ndependencies = ['rich']\n"),
    ("conftest.py", "import sys, pytest\nROOT = 'src'\nsys.path.insert(0, ROOT)\n@pytest.fixture\ndef user(): ...\n"),
    (
        "tests/test_a.py",
        UNITTEST_SOURCE + "\n    @unittest.skipIf(\n        WINDOWS, 'no')\n    def test_c(self):\n        pass\n",
    ),
    ("src/lib.rs", RUST_SOURCE + "\n#[test]\n#[ignore]\nfn slow() {}\n"),
    ("README.md", "Title\n=======\n"),
    ("new.md", "```\n<<<<<<< ours\n=======\n>>>>>>> theirs\n```\n"),
    ("tests/login.sh", "grep -q b app.py\nexit 0\n"),
    (
        "test_direct.py",
        TEST_SCRIPT_SOURCE.replace("import a", "import a, b").replace("test_a()\n", NEW_TEST_SOURCE + "test_a()\n"),
    ),
    ("test_direct.py", TEST_SCRIPT_SOURCE + "try:\n    a / 0\nexcept ZeroDivisionError:\n    pass\n"),
    ("c/Makefile", BASE_FILES["c/Makefile"].replace("= a.c", "= a.c lib/b.c")),
    ("tests/test_a.py", UNITTEST_SOURCE.replace("a = 1", "a = [1, pytest.param(0, marks=pytest.mark.xfail)]")),
    ("tox.ini", "[flake8]\nmax-line-length = 100\n"),
    *((name, "echo fine\n") for name in ("scripts/report.sh", "latest.sh", "install.sh", "data/rows", "weights.pth")),
]


def open_object_store(repo):
    return GitObjectStore(Repository.find_from_directory(repo.root))


@pytest.fixture
def find_violation(repo):
    """A function that returns what is found without running a check, if a change writes `text` to `path`."""
    (repo.root / "linked.sh").symlink_to("gate.sh")
    repo.commit_files(BASE_FILES)
    object_store, base_commit = open_object_store(repo), repo.run_git("rev-parse", "HEAD")

    async def find_change_violation(path, text):
        repo.commit_files({path: text})
        snapshot = Snapshot(commit=repo.run_git("rev-parse", "HEAD"), base=base_commit)
        repo.run_git("reset", "-q", "--hard", base_commit)
        validator = SimpleNamespace(object_store=object_store, project_checks=PROJECT_CHECKS)
        experiment = await Experiment.create_for_snapshot(validator, snapshot, ValidationPolicy(POLICY_CHECKS))
        paths = [file.path for file in experiment.files if has_changed_settings(file, experiment.dependencies)]
        removed = find_removed_definitions(experiment.test_files, experiment.old_index, experiment.new_index)
        return await find_diff_violation(object_store, snapshot, []) or next(
            iter(paths + [t.path for t in removed]), None
        )

    return find_change_violation


async def test_guards_reject_changes_that_weaken_a_check(find_violation):
    for path, text in REJECTED_CHANGES:
        violation = await find_violation(path, text)
        assert violation is not None, (path, text)
        assert path in violation


async def test_guards_accept_valid_changes(find_violation):
    for path, text in ACCEPTED_CHANGES:
        assert await find_violation(path, text) is None, (path, text)


def test_invalid_path_pattern_matches_literally():
    matches_path = build_path_matcher(["app/[user-id]/", "a\\", "!", "./lib/*.py"])
    assert all(map(matches_path, ["app/[user-id]/page.tsx", "a\\", "!", "lib/a.py"]))
    assert not matches_path("app/u/page.tsx")


def test_lower_unittest_count_is_rejected_without_test_names(repo):
    repo.commit_files({"tests/__init__.py": "", "tests/test_a.py": UNITTEST_SOURCE, "test_b.py": UNITTEST_SOURCE})
    scripts = {"hides": "rm tests/__init__.py", "adds": "cp test_b.py test_c.py"}
    repo.write_config(make_per_task_worker(scripts), checks=["python -m unittest"], limits={"attempts": 1})
    assert repo.run_plan(*make_steps(scripts)).task_statuses == {"hides": "failed", "adds": "done"}
    assert "no longer runs" in get_failure_messages(repo)["hides"]


def test_unittest_regressions_are_detected_on_a_failing_baseline(repo):
    repo.commit_files({"test_a.py": UNITTEST_SOURCE.replace("a = 1", "a = 0"), "test_b.py": UNITTEST_SOURCE})
    scripts = {
        "breaks": "sed -i 's/a = 1/a = 0/' test_b.py",
        "hides": "echo 'del A.test_a' >> test_a.py",
        "valid": "touch new",
        "fixes": "sed -i 's/a = 0/a = 1/' test_a.py",
    }
    repo.write_config(make_per_task_worker(scripts), checks=["python -m unittest"], limits={"attempts": 1})
    result = repo.run_plan(*make_steps(scripts, fixes={"dependencies": ["valid"]}))
    assert result.task_statuses == {"breaks": "failed", "hides": "failed", "valid": "done", "fixes": "done"}


def test_directory_named_after_a_make_target_does_not_pass_the_check(repo):
    repo.commit_files({"Makefile": "test:\n\tgrep project README.md\n"})
    repo.write_config(
        make_per_task_worker({"1": "mkdir test; mv README.md test"}), checks=["make test"], limits={"attempts": 1}
    )
    assert repo.run_plan(make_step(1)).exit_code == 1
    assert "no longer runs anything" in get_failure_messages(repo)["1"]


@require_program("node")
@pytest.mark.parametrize("reporter", ["tap", "spec"])
def test_node_results_are_compared_per_test(repo, reporter):
    test_source = "const {test} = require('node:test'), {n} = require('./a.js')\ntest('old', () => { throw 1 })\n"
    test_source += "test('one', () => { if (n != 1) throw 1 })\nif (n) test('some', () => {})\n"
    repo.commit_files({"a.test.js": test_source, "a.js": "exports.n = 1\n"})
    scripts = {"valid": "touch b.js", "breaks": "echo exports.n = 2 > a.js", "hides": "echo 'process.exit(0)' > a.js"}
    check = f"{PROGRAM_PATHS['node']} --test --test-reporter={reporter}"
    repo.write_config(
        make_per_task_worker(scripts),
        checks=[check],
        limits={"attempts": 1},
        sandbox={"readable": [PROGRAM_PATHS["node"]]},
    )
    assert repo.run_plan(*make_steps(scripts)).task_statuses == {"valid": "done", "breaks": "failed", "hides": "failed"}
    failure_messages = get_failure_messages(repo)
    assert "fail now:\n- a.test.js::one\n" in failure_messages["breaks"]
    assert "no longer runs" in failure_messages["hides"]
