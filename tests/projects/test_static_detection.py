"""Tests of the detection of static checks, nested packages and the ecosystems that are described as data."""

import json
import shutil

import pytest

from cockpit_tui.checkouts.detection import MAX_EAGER_PACKAGE_COUNT, detect_project_commands
from cockpit_tui.repo.git import Git
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.repository import Repository


def build_workflow(*commands, trigger="pull_request", **step_keys):
    steps = [{"run": command, **step_keys} for command in commands]
    return {".github/workflows/ci.yml": json.dumps({"on": trigger, "jobs": {"ci": {"steps": steps}}})}


def build_package(scripts, directory="", **keys):
    return {f"{directory}package.json": json.dumps({"scripts": scripts, **keys})}


@pytest.fixture
def installed_tools(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda program: f"/usr/bin/{program}")


async def detect_files(repo, files):
    repo.commit_files(files)
    object_store = GitObjectStore(Repository.find_from_directory(repo.root))
    return await detect_project_commands(object_store, repo.run_git("rev-parse", "HEAD"))


HOOKS = "repos:\n- repo: a\n  rev: v0.9.1\n  hooks:\n  - id: ruff\n    args: [--fix]\n  - id: unknown\n"
STATIC_CASES = {
    "section": ({"pyproject.toml": "[tool.ruff.lint]\n[tool.black]"}, ["ruff check --no-fix .", "black --check ."]),
    "mypy files": ({"pyproject.toml": "[tool.mypy]\nfiles = ['src']"}, ["mypy"]),
    "workflow overrides section": (
        {"mypy.ini": ""} | build_workflow("uv run --group typing mypy --strict src"),
        ["mypy --strict src"],
    ),
    "arbitrary steps": (build_workflow("./deploy.sh", "pip install ruff mypy", "echo 'black .'", "ruff --version"), []),
    "only the tool of a step": (build_workflow("rm -r a && flake8 src > out; ./upload"), ["flake8 src"]),
    "substitution": (build_workflow("black $(./list) ${{ matrix.path }}"), ["black --check ."]),
    "fix mode": (
        build_workflow("ruff check --fix src", "isort a"),
        ["ruff check --no-fix src", "isort --check-only a"],
    ),
    "release workflow": (build_workflow("mypy src", trigger={"push": {"tags": ["v*"]}}), []),
    "tolerated step": (build_workflow("mypy src", **{"continue-on-error": True}), []),
    "working directory": (
        {"api/go.mod": ""} | build_workflow("go vet ./...", **{"working-directory": "./api"}),
        ["(cd ./api && go vet ./...)"],
    ),
    "gofmt": (build_workflow('test -z "$(gofmt -l .)"'), ["! gofmt -l . 2>&1 | grep ."]),
    "pre-commit": ({".pre-commit-config.yaml": HOOKS}, ["ruff check --no-fix ."]),
    "make": ({"Makefile": "SRC := a b\nlint:\n\t@flake8 $(SRC)\n\t./upload\nship:\n\tmypy a\n"}, ["flake8 a b"]),
    "tox": ({"tox.ini": "[testenv:types]\ndeps =\n  black\ncommands =\n  mypy {posargs:src}"}, ["mypy src"]),
    "nox": ({"noxfile.py": 'session.install("black")\nsession.run("mypy", "src")'}, ["mypy src"]),
    "pdm script": ({"pyproject.toml": "[tool.pdm.scripts]\nlint = {cmd = 'flake8 a'}"}, ["flake8 a"]),
    "script overrides config": (build_package({"lint": "eslint src"}) | {".eslintrc": ""}, ["npm run lint"]),
    "writing script": (build_package({"format": "prettier --write a"}), ["npx --no-install prettier --check a"]),
    "unsafe scripts": (build_package({"build": "npm run x", "x": "npm publish", "fmt": "./fmt", "start": "a"}), []),
    "aggregate script": (
        build_package({"check": "npm run lint && npm run typecheck", "lint": "a", "typecheck": "b"}),
        ["npm run lint", "npm run typecheck"],
    ),
    "invalid files": (
        {
            ".github/workflows/a.yml": "{[",
            ".github/workflows/b.yml": "on: [push, {a: b}]\njobs: {a: {steps: [1]}, b: 2}",
        }
        | {".pre-commit-config.yaml": "repos: [1, {hooks: 2}]", "package.json": '{"scripts": [], "workspaces": 1}'},
        [],
    ),
}


@pytest.mark.parametrize("case_name", STATIC_CASES)
@pytest.mark.usefixtures("installed_tools")
async def test_only_recognized_tools_are_detected_in_checking_mode(repo, case_name):
    files, expected_commands = STATIC_CASES[case_name]
    assert (await detect_files(repo, files)).optional_commands == expected_commands


@pytest.mark.parametrize(
    ("files", "expected_setup", "expected_check"),
    [
        (build_package({"test": "jest"}) | {"bun.lock": ""}, "bun install --frozen-lockfile", "bun run test"),
        ({"pom.xml": "<module>a</module>", "mvnw": "", "a/pom.xml": ""}, "", "./mvnw -B test"),
        ({"settings.gradle": "", "a/build.gradle": ""}, "", "gradle --no-daemon test --continue"),
        ({"CMakeLists.txt": "include(CTest)", "src/CMakeLists.txt": ""}, "", "cmake -S ."),
        ({"Gemfile": "", ".rspec": ""}, "bundle install", "bundle exec rspec"),
        ({"composer.json": "{}", "phpunit.xml.dist": ""}, "composer install --no-interaction", "vendor/bin/phpunit"),
        ({"my {app}.sln": "A", "src/A/A.csproj": ""}, "", "dotnet test './my {app}.sln'"),
    ],
)
async def test_each_ecosystem_has_one_test_command(repo, files, expected_setup, expected_check):
    detected = await detect_files(repo, files)
    [check] = detected.check_commands
    assert (detected.setup_command, check[: len(expected_check)]) == (expected_setup, expected_check)
    assert not any(command.startswith("(cd") for command in detected.optional_commands)


async def test_setup_installs_hatch_requirements_and_the_pinned_tool(repo):
    files = {"pyproject.toml": "[tool.hatch.envs.default]\ndependencies = ['six']", ".pre-commit-config.yaml": HOOKS}
    setup_command = (await detect_files(repo, files)).setup_command
    assert setup_command.endswith("six pytest && { .venv/bin/python -m pip install --quiet ruff==0.9.1 || true; }")


async def test_nested_packages_are_optional_and_exclude_fixtures(repo):
    files = {"go.mod": ""}
    for directory in ("apps/x/web/", "tests/a/", "src/__fixtures__/b/", "examples/c/", "lib/vendor/d/"):
        files |= build_package({"test": "jest"}, directory) | {f"{directory}yarn.lock": ""}
    detected = await detect_files(repo, files)
    assert detected.check_commands == ["go test -v ./..."]
    assert detected.optional_commands == ["(cd ./apps/x/web && yarn test)"]
    assert detected.setup_command == "{ (cd ./apps/x/web && yarn install --frozen-lockfile) || true; }"


async def test_setup_installs_a_bounded_number_of_packages(repo):
    files = {}
    for index in range(50):
        files |= build_package({"test": "jest"}, f"p{index:02}/") | {f"p{index:02}/package-lock.json": ""}
    detected = await detect_files(repo, files)
    assert detected.setup_command.count("npm ci") == MAX_EAGER_PACKAGE_COUNT
    assert detected.packages["p49"].check_commands == ["(cd ./p49 && npm ci && npm test)"]


async def test_workspace_member_is_installed_and_covered_by_its_root(repo):
    files = build_package({"test": "turbo test"}, workspaces=["packages/*"])
    detected = await detect_files(repo, files | build_package({"test": "jest"}, "packages/a/", dependencies={"b": "*"}))
    assert (detected.setup_command, detected.optional_commands) == ("npm install --no-package-lock", [])
    assert detected.is_package_covered("packages/a", ["npm test"])


async def test_detection_after_a_source_change_makes_one_git_call(repo, monkeypatch):
    repo.commit_files({"pyproject.toml": "[tool.ruff]"} | build_workflow("mypy src"))
    object_store = GitObjectStore(Repository.find_from_directory(repo.root))
    first_result = await detect_project_commands(object_store, repo.run_git("rev-parse", "HEAD"))
    repo.commit_files({"a.py": "a = 1"})
    subcommands, run_command = [], Git.run_command

    def record_command(git, *args, **options):
        subcommands.append(args[0])
        return run_command(git, *args, **options)

    monkeypatch.setattr(Git, "run_command", record_command)
    assert await detect_project_commands(object_store, repo.run_git("rev-parse", "HEAD")) == first_result
    assert subcommands == ["ls-tree"]


async def test_missing_python_tool_gets_its_own_environment_if_the_project_needs_none(repo):
    detected = await detect_files(repo, {"pyproject.toml": "[tool.interrogate]", "test_a.py": ""})
    assert detected.optional_commands == [".tox/cockpit/bin/interrogate ."]
    assert detected.setup_command.endswith(
        ".tox/cockpit/bin/python -m pip install --quiet interrogate pytest || true; }"
    )
