"""Detection of a JavaScript package's commands from its lock file and its scripts."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from shlex import quote

from cockpit_tui.checkouts.detection.project_directory import (
    EcosystemCommands,
    ProjectDirectory,
    get_list,
)
from cockpit_tui.checkouts.detection.tool_sources import LocatedInvocations, parse_script
from cockpit_tui.checkouts.script_parsing import (
    SCRIPT_RUNNERS,
    iter_simple_commands,
    list_invoked_scripts,
    parse_package_scripts,
)


@dataclass(frozen=True)
class PackageManager:
    name: str
    lock_files: tuple[str, ...]
    frozen_install: str
    unlocked_install: str
    """An install that writes no lock file."""
    launcher: str
    """The prefix that runs an installed package's program, and downloads none."""


_NPM = PackageManager(
    "npm", ("package-lock.json", "npm-shrinkwrap.json"), "ci", "install --no-package-lock", "npx --no-install "
)
PACKAGE_MANAGERS = (
    PackageManager("pnpm", ("pnpm-lock.yaml",), "install --frozen-lockfile", "install --no-lockfile", "pnpm exec "),
    PackageManager("yarn", ("yarn.lock",), "install --frozen-lockfile", "install --no-lockfile", "yarn run "),
    _NPM,
    PackageManager("bun", ("bun.lock", "bun.lockb"), "install --frozen-lockfile", "install --no-save", "bun run "),
)
_JUNIT_OPTIONS_BY_TEST_SCRIPT = {
    "vitest": '--reporter=default --reporter=junit --outputFile.junit="$COCKPIT_JUNIT"',
    "vitest run": '--reporter=default --reporter=junit --outputFile.junit="$COCKPIT_JUNIT"',
    "bun test": '--reporter=junit --reporter-outfile="$COCKPIT_JUNIT"',
}
_CHECK_SCRIPT_PATTERN = re.compile(
    r"build|((check|test)[:-]?)?(lint|eslint|type[-:]?check|types?|tsc|format|fmt|prettier)([:-].*)?|check"
)
_NON_CHECKING_SCRIPT_PATTERN = re.compile(
    r"\b(?<!no-)(fix|write|watch|staged|publish|deploy|release|serve|upload|push)\b|\s-w\s*($|&)"
)
_SCRIPT_REFERENCE_PATTERN = re.compile(r"\b(?:npm run|pnpm(?: run)?|yarn(?: run)?|bun(?: run)?|run-[sp]) ([\w:.-]+)")
_RECURSIVE_SCRIPT_PATTERN = re.compile(r"\b(turbo|nx|lerna|workspaces|recursive|filter|vitest)\b|\s-(r|ws)\b")


async def detect_node_commands(directory: ProjectDirectory) -> EcosystemCommands:
    manifest = await directory.read_table("package.json")
    if not manifest:
        return EcosystemCommands()
    workspace_root = await find_workspace_root(directory)
    manager = await find_package_manager(directory)
    scripts = await _read_scripts(directory)
    root_scripts = await _read_scripts(workspace_root) if workspace_root else {}
    commands = EcosystemCommands("" if workspace_root else await _build_setup_command(directory, manager))

    def is_run_by_root(name: str) -> bool:
        root_names = ["test"] if name == "test" else _select_check_scripts(root_scripts)
        texts = [
            root_scripts.get(other, "") for other in root_names if name in (other, *root_scripts.get(other, "").split())
        ]
        return any(map(_RECURSIVE_SCRIPT_PATTERN.search, texts))

    test_script = scripts.get("test", "")
    if test_script and not is_run_by_root("test"):
        command = "bun run test" if manager.name == "bun" else f"{manager.name} test"  # `bun test` ignores the script
        if options := _JUNIT_OPTIONS_BY_TEST_SCRIPT.get(test_script):
            command += (" -- " if manager is _NPM else " ") + options
        commands.test_commands.append(command)
    elif workspace_root:
        commands.covering_path = workspace_root.relative_path
    elif manager.name == "bun" and any(re.search(r"\.(test|spec)\.[jt]sx?$", path) for path in directory.file_paths):
        commands.test_commands.append(f"bun test {_JUNIT_OPTIONS_BY_TEST_SCRIPT['bun test']}")
    names = [name for name in _select_check_scripts(scripts) if not is_run_by_root(name)]
    commands.static_commands = [f"{manager.name} run {quote(name)}" for name in names]
    return commands


async def list_script_invocations(directory: ProjectDirectory) -> tuple[LocatedInvocations, LocatedInvocations]:
    """Return the tools that the detected scripts of `directory` run, and those of its other format and lint scripts."""
    scripts = await _read_scripts(directory)
    detected_text = "\n".join(_expand_script(scripts, name) for name in ("test", *_select_check_scripts(scripts)))
    other_text = "\n".join(text for name, text in scripts.items() if _CHECK_SCRIPT_PATTERN.fullmatch(name))
    return parse_script(detected_text, directory.relative_path), parse_script(other_text, directory.relative_path)


async def find_workspace_root(directory: ProjectDirectory) -> ProjectDirectory | None:
    """Return the ancestor that installs `directory` as a member of its workspace."""
    for ancestor in directory.list_ancestors():
        manifest = await ancestor.read_table("package.json")
        globs = [
            *get_list(manifest, "workspaces"),
            *get_list(manifest.get("workspaces"), "packages"),
            *get_list(await ancestor.read_table("pnpm-workspace.yaml"), "packages"),
        ]
        path = directory.get_path_from(ancestor)
        matches = [str(glob) for glob in globs if fnmatchcase(path, str(glob).lstrip("!./").rstrip("/"))]
        if matches and not any(glob.startswith("!") for glob in matches):
            return ancestor
    return None


async def find_package_manager(directory: ProjectDirectory) -> PackageManager:
    directory = await find_workspace_root(directory) or directory
    declared_name = str((await directory.read_table("package.json")).get("packageManager", "")).partition("@")[0]
    locked_managers = [manager for manager in PACKAGE_MANAGERS if directory.file_paths.intersection(manager.lock_files)]
    candidates = locked_managers or PACKAGE_MANAGERS
    return next((manager for manager in candidates if manager.name == declared_name), (*locked_managers, _NPM)[0])


async def _build_setup_command(directory: ProjectDirectory, manager: PackageManager) -> str:
    if manager.name == "yarn" and "__metadata:" in await directory.read_file("yarn.lock"):
        return "yarn install --immutable"
    if directory.file_paths.intersection(manager.lock_files):
        return f"{manager.name} {manager.frozen_install}"
    manifest = await directory.read_table("package.json")
    has_dependencies = any(manifest.get(key) for key in ("dependencies", "devDependencies", "workspaces"))
    return f"{manager.name} {manager.unlocked_install}" if has_dependencies else ""


async def _read_scripts(directory: ProjectDirectory) -> dict[str, str]:
    return parse_package_scripts(await directory.read_file("package.json"))


def _list_reachable_scripts(scripts: dict[str, str], name: str) -> list[str]:
    """Return `name`, and the scripts that running it also runs."""
    names = [name] if name in scripts else []
    for current_name in names:
        commands = [command.argv for command in iter_simple_commands(scripts[current_name])]
        arguments = [
            word for argv in commands if argv and argv[0] in SCRIPT_RUNNERS for word in argv[1:] if word != "--"
        ]
        for other_name in list_invoked_scripts(scripts, [current_name, *arguments]):
            if other_name in scripts and other_name not in names:
                names.append(other_name)
    return names


def _expand_script(scripts: dict[str, str], name: str) -> str:
    return "\n".join(scripts[other_name] for other_name in _list_reachable_scripts(scripts, name))


def _select_check_scripts(scripts: dict[str, str]) -> list[str]:
    """Return the scripts that have a check's conventional name and only check, without any that another includes."""

    def is_checking(name: str) -> bool:
        text = _expand_script(scripts, name)
        invocations = [invocation for _, invocation in parse_script(text)]
        if _NON_CHECKING_SCRIPT_PATTERN.search(f"{name}\n{text}"):
            return False
        # An unrecognized formatter probably rewrites files.
        if re.search("format|fmt|prettier", name) and not invocations and "check" not in name + text:
            return False
        return all(invocation.is_checking for invocation in invocations)

    names = [name for name in scripts if _CHECK_SCRIPT_PATTERN.fullmatch(name) and is_checking(name)]
    # A script that only calls other checks is replaced by them, so one that fails at the base disables no other.
    names = [
        name
        for name in names
        if not all(
            (match := _SCRIPT_REFERENCE_PATTERN.fullmatch(part.strip())) and match[1] in names
            for part in scripts[name].split("&&")
        )
    ]
    included_names = {other for name in ("test", *names) for other in _list_reachable_scripts(scripts, name)[1:]}
    return [name for name in names if name not in included_names]
