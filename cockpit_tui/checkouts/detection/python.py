"""Detection of a Python project's setup and check commands. Setup creates `.venv`, which the sandbox activates."""

import re
import shutil
from collections.abc import Container
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from shlex import quote
from typing import Any

from cockpit_tui.checkouts.detection.project_directory import EcosystemCommands, ProjectDirectory, get_list, get_table

_TEST_GROUP_NAMES = ("test", "tests", "testing")
_TEST_ENVIRONMENT_NAMES = ("hatch-test", *_TEST_GROUP_NAMES, "default", "dev")
_REQUIREMENTS_FILE_PATTERN = re.compile(
    r"(?:(?:dev|tests?|testing)[-_/])?requirements(?:[-_./](?:base|dev|local|tests?|testing))?\.txt"
)
_PYTEST_OR_BLANK_PATTERN = re.compile(r"\s*(pytest\s*(>=[\d. ]+)?)?(#.*)?\s*")
_SETUPTOOLS_KEY_PATTERN = re.compile(r"""^\s*["']?(\w+)["']?\s*[:=]""", re.MULTILINE)
_SETUPTOOLS_INSTALL_PATTERN = re.compile(r"(?<!python)_require(?!s?\s*=\s*\[\])|ext_modules")
_PYTEST_CONFIG_FILES = ("pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini")
_PYTHON_MANIFESTS = {"pyproject.toml", "setup.py", "requirements.txt", "manage.py"}
_NON_PYTHON_MANIFESTS = {"package.json", "Cargo.toml", "go.mod"}


@dataclass(frozen=True)
class LockManager:
    """A package manager that installs its lock file, `NAME.lock`. An option that it lacks is ""."""

    name: str
    install: str
    pip: str
    extra_option: str = ""
    group_option: str = ""
    locked_group_option: str = ""
    """The option for a group that the lock file lists."""
    has_pip_fallback: bool = False
    """Whether pip installs the project if the program is not on PATH."""


_LOCK_MANAGERS = (
    LockManager("uv", "uv sync", "uv pip", extra_option="--extra", group_option="--group"),
    LockManager("poetry", "poetry install --no-interaction", "poetry run pip", extra_option="--extras"),
    LockManager(
        "pdm",
        "{python} -m venv .venv && pdm use -f .venv/bin/python && pdm sync",
        ".venv/bin/python -m pip",
        locked_group_option="-G",
        has_pip_fallback=True,
    ),
)
_REQUIREMENT_LISTS = (
    ("hatch.toml", "envs.{}.dependencies"),
    ("hatch.toml", "envs.{}.extra-dependencies"),
    ("pyproject.toml", "tool.hatch.envs.{}.dependencies"),
    ("pyproject.toml", "tool.hatch.envs.{}.extra-dependencies"),
    ("pyproject.toml", "tool.pdm.dev-dependencies.{}"),
)
"""The file and key of each tool's own requirements, which pip can install. `{}` is an environment or a group."""


async def detect_python_commands(directory: ProjectDirectory) -> EcosystemCommands:
    manifest = await directory.read_table("pyproject.toml")
    if directory.relative_path and not directory.file_paths & _PYTHON_MANIFESTS:
        return EcosystemCommands()
    if ancestor := await _find_covering_ancestor(directory):
        return EcosystemCommands(covering_path=ancestor.relative_path)
    system_python = get_system_python()
    setup_command = await _build_setup_command(directory, manifest, system_python)
    # The sandbox activates only the `.venv` at the root of the checkout.
    python = ".venv/bin/python" if setup_command and directory.relative_path else system_python
    if await _uses_django_test_runner(directory):
        return EcosystemCommands(setup_command, [f"{python} manage.py test --noinput -v 2"])

    # A test of a helper script does not make a project in another language a Python project.
    is_python_project = setup_command or manifest or not directory.file_paths & _NON_PYTHON_MANIFESTS
    parent_pattern = "(.*/)?" if is_python_project else "(tests?/)?"
    test_path_pattern = re.compile(rf"{parent_pattern}(test_[^/]*|[^/]*_test)\.py")
    test_paths = sorted(filter(test_path_pattern.fullmatch, directory.file_paths))
    if not test_paths:
        return EcosystemCommands(setup_command)
    has_pytest = setup_command or shutil.which("pytest")
    if not has_pytest and (start_directory := await _find_unittest_start_directory(directory, test_paths)):
        check_command = f"{python} -m unittest discover -v -s {quote(start_directory)}"
        if "/" not in start_directory and f"{start_directory}/__init__.py" in directory.file_paths:
            check_command += " -t ."  # tests in a package may use relative imports
        return EcosystemCommands(setup_command, [check_command])
    return EcosystemCommands(setup_command, [f"{python} -m pytest -q"])


def get_system_python() -> str:
    return "python" if shutil.which("python") else "python3"


async def _find_covering_ancestor(directory: ProjectDirectory) -> ProjectDirectory | None:
    """Return the Python project that installs `directory` as a workspace member, or has it as a plain subdirectory."""
    for ancestor in directory.list_ancestors():
        manifest = await ancestor.read_table("pyproject.toml")
        member_globs = get_list(get_table(manifest, "tool", "uv", "workspace"), "members")
        if any(fnmatchcase(directory.get_path_from(ancestor), str(glob)) for glob in member_globs):
            return ancestor
        is_subdirectory = directory.file_paths & _PYTHON_MANIFESTS == {"requirements.txt"}
        if ancestor.file_paths & _PYTHON_MANIFESTS and (is_subdirectory or "__init__.py" in directory.file_paths):
            return ancestor
    return None


async def _uses_django_test_runner(directory: ProjectDirectory) -> bool:
    """Return whether this is a Django project that does not configure pytest-django."""
    if "django" not in await directory.read_file("manage.py"):
        return False
    return "DJANGO_SETTINGS_MODULE" not in "".join([await directory.read_file(name) for name in _PYTEST_CONFIG_FILES])


async def _find_unittest_start_directory(directory: ProjectDirectory, test_paths: list[str]) -> str | None:
    """Return the directory from which unittest would discover all of `test_paths`, if there is one."""
    parents = {PurePosixPath(path).parent for path in test_paths}
    if len(parents) != 1:
        return None
    for path in test_paths:
        text = await directory.read_file(path)
        if "unittest" not in text or path.endswith("_test.py") or re.search(r"pytest|^def test", text, re.MULTILINE):
            return None
    return str(parents.pop())


async def _build_setup_command(directory: ProjectDirectory, manifest: dict[str, Any], system_python: str) -> str:
    """Return the command that installs the project's test dependencies and pytest, or "" if none is needed."""
    for manager in _LOCK_MANAGERS:
        lock_text = await directory.read_file(f"{manager.name}.lock")
        is_locked, is_installed = f"{manager.name}.lock" in directory.file_paths, shutil.which(manager.name)
        is_declared = manager.name == "poetry" and get_table(manifest, "tool", "poetry")
        if not ((is_locked or is_declared) if is_installed else (is_locked and not manager.has_pip_fallback)):
            continue
        locked_groups = re.search(r"(?m)^groups = \[(.*)\]", lock_text)
        command = manager.install.format(python=system_python)
        for option, names in (
            (manager.extra_option, get_table(manifest, "project", "optional-dependencies")),
            (manager.group_option, get_table(manifest, "dependency-groups")),
            (manager.locked_group_option, re.findall(r'"([^"]+)"', locked_groups[1] if locked_groups else "")),
        ):
            command += "".join(f" {option} {name}" for name in _select_test_groups(names) if option)
        has_pytest = 'name = "pytest"' in lock_text if lock_text else "'pytest'" in str(manifest)
        return command if has_pytest else f"{command} && {manager.pip} install --quiet pytest"
    return await _build_pip_command(directory, manifest, system_python)


async def _list_tool_requirements(directory: ProjectDirectory) -> list[str]:
    """Return the `_REQUIREMENT_LISTS` of the first of `_TEST_ENVIRONMENT_NAMES` that has any."""
    requirements: list[Any] = []
    for name in _TEST_ENVIRONMENT_NAMES:
        for path, key_template in () if requirements else _REQUIREMENT_LISTS:
            *table_keys, key = key_template.format(name).split(".")
            requirements += get_list(get_table(await directory.read_table(path), *table_keys), key)
    # Placeholders, such as `{root:uri}`, and editable requirements are specific to those tools.
    return [text for text in map(str, requirements) if "{" not in text and not text.startswith("-")]


async def _build_pip_command(directory: ProjectDirectory, manifest: dict[str, Any], system_python: str) -> str:
    project = get_table(manifest, "project")
    extras = get_table(project, "optional-dependencies")
    groups = get_table(manifest, "dependency-groups")
    setuptools_config = await directory.read_file("setup.py") + await directory.read_file("setup.cfg")
    extra_names = _select_test_groups(extras) or _select_test_groups(_SETUPTOOLS_KEY_PATTERN.findall(setuptools_config))
    requirements_files = {
        path: await directory.read_file(path) for path in _select_requirements_files(directory, extra_names)
    }
    project_requirements = [
        *project.get("dependencies", []),
        *(requirement for name in _select_test_groups(extras) for requirement in extras[name]),
    ]
    group_requirements = [
        requirement for name in _select_test_groups(groups) for requirement in _expand_group(groups, name, set())
    ]
    group_requirements += await _list_tool_requirements(directory)
    file_requirements = [line for text in requirements_files.values() for line in text.splitlines()]

    has_pytest = shutil.which("pytest")
    is_package = "setup.py" in directory.file_paths or "build-system" in manifest
    has_missing_requirements = any(
        not (has_pytest and _PYTEST_OR_BLANK_PATTERN.fullmatch(str(requirement)))
        for requirement in (*project_requirements, *group_requirements, *file_requirements)
    )
    needs_install = (
        has_missing_requirements
        or get_table(manifest, "tool", "poetry")
        or _SETUPTOOLS_INSTALL_PATTERN.search(setuptools_config)
        or (is_package and any(project.get(key) for key in ("dynamic", "scripts", "entry-points")))
        or ((project or is_package) and not has_pytest)
    )
    if not needs_install:
        return ""  # the system Python is sufficient, and needs no network

    # pip accepts no other requirement in the same command as a file with hashes.
    hashed_paths = [path for path, text in requirements_files.items() if "--hash=" in text]
    arguments = [f"-r {path}" for path in requirements_files if path not in hashed_paths]
    arguments += map(quote, group_requirements)
    if is_package:
        arguments.insert(0, f"-e '.[{','.join(extra_names)}]'" if extra_names else "-e .")
    else:
        arguments += [quote(str(requirement)) for requirement in project_requirements]
    pip_install = ".venv/bin/python -m pip install --quiet"
    return " && ".join(
        [
            f"{system_python} -m venv .venv",
            *(f"{pip_install} -r {path}" for path in hashed_paths),
            " ".join([pip_install, *arguments, "pytest"]),
        ]
    )


def _select_requirements_files(directory: ProjectDirectory, extra_names: list[str]) -> list[str]:
    """Return the requirements files to install, without those for development if tests have their own list."""
    paths = sorted(filter(_REQUIREMENTS_FILE_PATTERN.fullmatch, directory.file_paths))
    if any(name in _TEST_GROUP_NAMES for name in extra_names) or any("test" in path for path in paths):
        return [path for path in paths if not re.search("dev|local", path)]
    return paths


def _select_test_groups(available_names: Container[str]) -> list[str]:
    """Return the extras or groups that tests need. `dev` often has much more, so it is only the fallback."""
    if test_names := [name for name in _TEST_GROUP_NAMES if name in available_names]:
        return test_names
    return ["dev"] if "dev" in available_names else []


def _expand_group(groups: dict[str, Any], name: str, visited_names: set[str]) -> list[str]:
    """Return the requirements of the dependency group `name`, because pip before 25.1 does not support groups."""
    if name in visited_names:
        return []
    requirements = []
    for entry in groups.get(name, []):
        if isinstance(entry, dict):
            requirements += _expand_group(groups, entry.get("include-group", ""), visited_names | {name})
        else:
            requirements.append(str(entry))
    return requirements
