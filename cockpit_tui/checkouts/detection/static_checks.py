"""Selection of each package's tool invocations, and the commands that install and run them."""

import re
import shutil
from collections import defaultdict
from shlex import quote

from cockpit_tui.checkouts.detection import node, tool_sources
from cockpit_tui.checkouts.detection.project_directory import (
    EcosystemCommands,
    ProjectDirectory,
    get_list,
    get_table,
)
from cockpit_tui.checkouts.detection.python import get_system_python
from cockpit_tui.checkouts.detection.tools import Tool, ToolInvocation, find_tool_by_alias

_MAX_INVOCATION_COUNT_PER_TOOL = 2
_PYTHON_LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock")
_TOOL_ENVIRONMENT = ".tox/cockpit"
"""The virtual environment of the missing tools of a project without one. Linters and pytest skip `.tox`."""
_MANIFEST_BY_PROGRAM = {"cargo": "Cargo.toml", "go": "go.mod", "golangci-lint": "go.mod"}


async def select_invocations(directories: list[ProjectDirectory]) -> dict[str, list[ToolInvocation]]:
    """Return the invocations by directory. Each tool's come from the most specific source that names it there."""
    seen_keys: set[tuple[str, Tool]] = set()
    member_keys: set[tuple[str, Tool]] = set()
    sources = [await tool_sources.list_workflow_invocations(directories[0])]
    for directory in directories:
        detected_invocations, other_invocations = await node.list_script_invocations(directory)
        seen_keys.update((path, invocation.tool) for path, invocation in detected_invocations)
        if workspace_root := await node.find_workspace_root(directory):  # its members' scripts run these for it
            member_keys.update((workspace_root.relative_path, each.tool) for _, each in detected_invocations)
        sources += [other_invocations, *await tool_sources.list_task_invocations(directory)]
    for directory in directories:
        if not await node.find_workspace_root(directory):  # a member's config files serve the root's commands
            configured = await tool_sources.list_configured_invocations(directory)
            sources.append([(path, each) for path, each in configured if (path, each.tool) not in member_keys])
    selected: dict[str, list[ToolInvocation]] = defaultdict(list)
    for source in sources:
        # A project that has both a checking and a fixing invocation needs only the first.
        checking_keys = {(path, invocation.tool) for path, invocation in source if invocation.is_checking}
        for path, invocation in dict.fromkeys(source):
            key = path, invocation.tool
            invocation_count = sum(other.tool is invocation.tool for other in selected[path])
            is_redundant = key in seen_keys or (key in checking_keys and not invocation.is_checking)
            if not is_redundant and invocation_count < _MAX_INVOCATION_COUNT_PER_TOOL:
                selected[path].append(invocation)
        seen_keys.update((path, invocation.tool) for path, invocation in source)
    return selected


async def build_tool_commands(
    directory: ProjectDirectory, invocations: list[ToolInvocation], python_setup: str
) -> EcosystemCommands:
    """Return the checks for `invocations`, and the setup that installs their Python tools after `python_setup`."""
    has_node_manifest = "package.json" in directory.file_paths
    launchers = {
        "python": ".venv/bin/" if python_setup and directory.relative_path else "",
        "node": (await node.find_package_manager(directory)).launcher if has_node_manifest else "",
        "ruby": "bundle exec " if "Gemfile" in directory.file_paths else "",
        "php": "vendor/bin/",
        "system": "",
    }
    commands, requirements = [], []
    for invocation in invocations:
        tool = invocation.tool
        if (manifest := _MANIFEST_BY_PROGRAM.get(tool.program)) and manifest not in directory.file_paths:
            continue
        if tool.name == "mypy" and invocation.arguments is None and await _has_mypy_targets(directory):
            invocation = ToolInvocation(tool, ())
        is_global = tool.runtime == "php" and tool.program not in await directory.read_file("composer.json")
        launcher = "" if is_global else launchers[tool.runtime]
        if tool.runtime == "python" and (python_setup or not shutil.which(tool.program)):
            requirements.append(quote(await _find_python_requirement(directory, tool)))
            launcher = launcher if python_setup else f"{_TOOL_ENVIRONMENT}/bin/"
        commands.append(invocation.format_command(launcher))
    pip = "uv pip" if python_setup.startswith("uv ") else ".venv/bin/python -m pip"
    if not python_setup:
        pip = f"{get_system_python()} -m venv {_TOOL_ENVIRONMENT} && {_TOOL_ENVIRONMENT}/bin/python -m pip"
        requirements += ["pytest"] if requirements else []  # a type checker resolves the tests' imports
    setup_command = f"{pip} install --quiet {' '.join(dict.fromkeys(requirements))}" if requirements else ""
    return EcosystemCommands(setup_command, static_commands=list(dict.fromkeys(commands)))


async def _has_mypy_targets(directory: ProjectDirectory) -> bool:
    """Return whether mypy's config selects the files, which an argument would override."""
    ini_text = "\n".join([await directory.read_file(name) for name in ("mypy.ini", ".mypy.ini")])
    section = get_table(await directory.read_table("pyproject.toml"), "tool", "mypy")
    return bool(section.keys() & {"files", "packages", "modules"} or re.search(r"(?m)^(files|packages)\b", ini_text))


async def _find_python_requirement(directory: ProjectDirectory, tool: Tool) -> str:
    """Return the requirement for `tool` at the version that the project pins, since its rules differ by version."""
    name = tool.package or tool.program
    for lock_file in _PYTHON_LOCK_FILES:
        if match := re.search(rf'name = "{name}"\r?\nversion = "([\w.]+)"', await directory.read_file(lock_file)):
            return f"{name}=={match[1]}"
    for repository in await tool_sources.read_pre_commit_repositories(directory):
        hook_tools = [find_tool_by_alias(str(get_table(hook).get("id"))) for hook in get_list(repository, "hooks")]
        version = re.fullmatch(r"v?(\d+(\.\d+)+)", str(repository.get("rev")))
        if version and any(hook_tool and hook_tool.program == tool.program for hook_tool in hook_tools):
            return f"{name}=={version[1]}"
    requirements_paths = sorted(path for path in directory.file_paths if re.match(r"[^/]*requirements.*\.txt", path))
    for path in (*requirements_paths, "pyproject.toml"):
        if match := re.search(
            rf"""(?m)(?:^|["']){name} ?([=~<>]=? ?\d[\d.,<>= *]*)""", await directory.read_file(path)
        ):
            return name + match[1].replace(" ", "").rstrip(",")
    return name
