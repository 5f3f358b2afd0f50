"""Tests of the detection of setup commands, checks, commit style and registry settings."""

import json
import os
from pathlib import Path

import pytest

from cockpit_tui.checkouts.detection import detect_project_commands
from cockpit_tui.process.registries import RegistrySettings
from cockpit_tui.repo.commit_style import CommitStyle
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.repository import Repository

PIP_INSTALL_PREFIX = "python -m venv .venv && .venv/bin/python -m pip install --quiet "
PYTEST_CHECK = "python -m pytest -q"
PYTHON_TEST_FILES = {"tests/test_a.py": ""}
PYPROJECT = '[build-system]\nrequires = []\n[project]\nname = "a"\n'
NODE_FILES = {"package.json": json.dumps({"scripts": {"test": "mocha"}, "devDependencies": {"mocha": "*"}})}
CARGO_SETUP = "cargo fetch && mkdir -p target"

# The files, the expected setup command and the expected checks of each case.
DETECTION_CASES = {
    "no manifest": (PYTHON_TEST_FILES, "", [PYTEST_CHECK]),
    "nothing to install": (PYTHON_TEST_FILES | {"pyproject.toml": PYPROJECT}, "", [PYTEST_CHECK]),
    "only pytest": (
        PYTHON_TEST_FILES
        | {
            "pyproject.toml": PYPROJECT + '[project.optional-dependencies]\ntest = ["pytest>=7"]',
            "requirements.txt": "# For the tests\n\npytest\n",
            "setup.py": "setup(python_requires='>=3.9', install_requires=[])",
        },
        "",
        [PYTEST_CHECK],
    ),
    "broken manifest": (PYTHON_TEST_FILES | {"pyproject.toml": "[", "package.json": "[1]"}, "", [PYTEST_CHECK]),
    "extras": (
        PYTHON_TEST_FILES
        | {"pyproject.toml": PYPROJECT + '[project.optional-dependencies]\ntest = ["b"]\ndev = ["c"]'},
        PIP_INSTALL_PREFIX + "-e '.[test]' pytest",
        [PYTEST_CHECK],
    ),
    "groups": (
        PYTHON_TEST_FILES
        | {"pyproject.toml": '[dependency-groups]\nx = ["b>1"]\ndev = [{include-group = "x"}, "c; d"]'},
        PIP_INSTALL_PREFIX + "'b>1' 'c; d' pytest",
        [PYTEST_CHECK],
    ),
    "requirements": (
        PYTHON_TEST_FILES | {"requirements.txt": "b", "requirements-dev.txt": "", "docs/requirements.txt": ""},
        PIP_INSTALL_PREFIX + "-r requirements-dev.txt -r requirements.txt pytest",
        [PYTEST_CHECK],
    ),
    "hashes": (
        PYTHON_TEST_FILES
        | {"requirements.txt": "b==1 --hash=sha256:0", "requirements/dev.txt": "", "requirements/test.txt": ""},
        PIP_INSTALL_PREFIX
        + "-r requirements.txt && .venv/bin/python -m pip install --quiet -r requirements/test.txt pytest",
        [PYTEST_CHECK],
    ),
    "setup.py": (
        PYTHON_TEST_FILES | {"setup.py": "setup(install_requires=['b'])"},
        PIP_INSTALL_PREFIX + "-e . pytest",
        [PYTEST_CHECK],
    ),
    "uv": (
        PYTHON_TEST_FILES | {"pyproject.toml": "[dependency-groups]\ntests = []", "uv.lock": 'name = "pytest"'},
        "uv sync --group tests",
        [PYTEST_CHECK],
    ),
    "poetry": (
        PYTHON_TEST_FILES | {"poetry.lock": 'name = "pytest"'},
        "poetry install --no-interaction",
        [PYTEST_CHECK],
    ),
    "django": (
        {"manage.py": "import django", "requirements.txt": "django", "app/tests.py": ""},
        PIP_INSTALL_PREFIX + "-r requirements.txt pytest",
        ["python manage.py test --noinput -v 2"],
    ),
    "pytest-django": (
        PYTHON_TEST_FILES | {"manage.py": "import django", "pytest.ini": "DJANGO_SETTINGS_MODULE=a"},
        "",
        [PYTEST_CHECK],
    ),
    "npm": (NODE_FILES | {"package-lock.json": "", "scripts/test_x.py": ""}, "npm ci", ["npm test"]),
    "npm with no lock": (NODE_FILES, "npm install --no-package-lock", ["npm test"]),
    "npm's placeholder": ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, "", []),
    "pnpm": (NODE_FILES | {"pnpm-lock.yaml": ""}, "pnpm install --frozen-lockfile", ["pnpm test"]),
    "yarn": (NODE_FILES | {"yarn.lock": ""}, "yarn install --frozen-lockfile", ["yarn test"]),
    "modern yarn": (NODE_FILES | {"yarn.lock": "__metadata:"}, "yarn install --immutable", ["yarn test"]),
    "cargo": ({"Cargo.toml": "[workspace]"}, CARGO_SETUP, ["cargo test --no-fail-fast --workspace"]),
    "go": ({"go.mod": "", "go.sum": ""}, "go mod download", ["go test -v ./..."]),
    "make": ({"Makefile": "check:\ntest: all\n"}, "", ["make test"]),
    "subdirectories": (
        {
            "the api/go.mod": "",
            "web/package.json": NODE_FILES["package.json"],
            "web/yarn.lock": "",
            "docs/Cargo.toml": "",
        },
        "(cd ./web && yarn install --frozen-lockfile)",
        ["(cd './the api' && go test -v ./...)", "(cd ./web && yarn test)"],
    ),
}


async def detect_commands_at_head(repo):
    object_store = GitObjectStore(Repository.find_from_directory(repo.root))
    return await detect_project_commands(object_store, repo.run_git("rev-parse", "HEAD"))


@pytest.mark.parametrize("case_name", DETECTION_CASES)
async def test_setup_and_checks_are_detected_from_committed_files(repo, case_name):
    files, expected_setup, expected_checks = DETECTION_CASES[case_name]
    repo.commit_files(files)
    commands = await detect_commands_at_head(repo)
    assert (commands.setup_command, commands.check_commands) == (expected_setup, expected_checks)


@pytest.mark.parametrize(
    ("test_source", "sibling_name", "expected_check"),
    [
        ("import unittest", "helpers.py", "python3 -m unittest discover -v -s tests"),
        ("import unittest", "__init__.py", "python3 -m unittest discover -v -s tests -t ."),
        ("def test_a(): ...", "helpers.py", "python3 -m pytest -q"),
    ],
)
async def test_unittest_replaces_missing_pytest_only_for_unittest_tests(
    repo, monkeypatch, test_source, sibling_name, expected_check
):
    repo.commit_files({"tests/test_a.py": test_source, f"tests/{sibling_name}": ""})
    monkeypatch.setenv("PATH", os.environ["PATH"].partition(os.pathsep)[2])  # the first entry has pytest
    assert (await detect_commands_at_head(repo)).check_commands == [expected_check]


@pytest.mark.parametrize(
    ("history", "action", "paths", "expected_subject"),
    [
        ([], "Add login. Use tokens.", ["a.py"], "Add login"),
        (["feat(ui): add x", "fix: correct y"], "Add login", ["a.py"], "feat: add login"),
        (["feat(ui): add x", "fix: correct y"], "Fix the crash", ["a.py"], "fix: fix the crash"),
        (["feat: Add x", "fix: Correct y"], "explain login", ["docs/a.md"], "docs: Explain login"),
        (["feat: add x", "fix: correct y"], "fix: keep it", ["a.py"], "fix: keep it"),
        (["net: add x", "cli: correct y"], "Add login", ["src/net/http.go", "tests/a.go"], "net: add login"),
        (["[AB-1] Add x", "[AB-2] Correct y"], "Add login", ["a.py"], "[AB-7] Add login"),
        (["added x.", "corrected y."], "Add login", ["a.py"], "add login."),
        (["added x", "corrected y"], "HTTPServer logs in", ["a.py"], "HTTPServer logs in"),
    ],
)
def test_commit_subject_follows_the_style_of_the_history(history, action, paths, expected_subject):
    assert CommitStyle(tuple(history)).format_subject(action, paths, goal="Close AB-7") == expected_subject


@pytest.fixture
def registry_settings(repo, monkeypatch):
    """The settings of a user with logins for cargo, yarn, npm and Go, and with unrelated variables."""
    (Path.home() / ".cargo").mkdir()
    (Path.home() / ".cargo/credentials.toml").write_text('[registries.my-corp]\ntoken = "cargo-secret"')
    (Path.home() / ".yarnrc.yml").write_text('# token settings\nnpmAuthToken: "yarn-secret"\nnodeLinker: pnp\n')
    repo.write_files({".npmrc": "@corp:registry=https://deployer@corp.test/\n//corp.test/:_authToken=${CORP_TOKEN}\n"})
    monkeypatch.setenv("CORP_TOKEN", "npm-secret")
    monkeypatch.setenv("GOPROXY", "https://me:go-secret@corp.test")
    for name, value in {"UV_PUBLISH_TOKEN": "x", "OTHER_TOKEN": "x", "PIP_TARGET": "/x"}.items():
        monkeypatch.setenv(name, value)
    return RegistrySettings.load_user_settings(repo.root)


def test_registry_settings_include_only_variables_that_installs_need(registry_settings):
    assert set(registry_settings.variables) == {"CORP_TOKEN", "GOPROXY", "CARGO_REGISTRIES_MY_CORP_TOKEN"}


def test_registry_secrets_are_collected_from_files_and_variables(registry_settings):
    assert registry_settings.collect_secrets() == {"cargo-secret", "yarn-secret", "npm-secret", "go-secret"}


def test_stripping_logins_keeps_mirror_settings(registry_settings):
    public_settings = registry_settings.strip_logins()
    assert public_settings.variables == {"GOPROXY": "https://corp.test"}
    config_files = {path: text.strip() for path, text in public_settings.config_files.items()}
    assert config_files == {".npmrc": "@corp:registry=https://corp.test/", ".yarnrc.yml": "nodeLinker: pnp"}
