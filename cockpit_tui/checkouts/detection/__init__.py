"""Detection of a project's setup and check commands from the files in a commit."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from shlex import quote
from weakref import WeakKeyDictionary

from cockpit_tui.checkouts.detection import commit_files
from cockpit_tui.checkouts.detection.ecosystems import ECOSYSTEMS, detect_ecosystem_commands
from cockpit_tui.checkouts.detection.node import detect_node_commands
from cockpit_tui.checkouts.detection.project_directory import EcosystemCommands, ProjectDirectory
from cockpit_tui.checkouts.detection.python import detect_python_commands
from cockpit_tui.checkouts.detection.static_checks import build_tool_commands, select_invocations
from cockpit_tui.repo.object_store import GitObjectStore

MAX_EAGER_PACKAGE_COUNT = 4
"""The number of packages below the root that setup installs. The others wait until a change touches them."""
_PRIMARY_MANIFESTS = {
    "pyproject.toml", "setup.py", "requirements.txt", "manage.py", "package.json", "Cargo.toml", "go.mod",
}  # fmt: skip
_DOCUMENT_PATTERN = re.compile(r".*\.(md|rst|adoc)|(.*/)?(LICENSE|NOTICE|AUTHORS)[^/]*")


@dataclass
class DetectedPackage:
    check_commands: list[str] = field(default_factory=list)
    covering_paths: list[str] = field(default_factory=list)
    """The directories of the ancestor packages whose checks include this one."""
    is_on_demand: bool = False
    """Whether its checks install its dependencies themselves, and start to gate when a change first touches it."""


@dataclass
class DetectedCommands:
    setup_command: str = ""
    check_commands: list[str] = field(default_factory=list)
    """The tests that must be usable at the base."""
    optional_commands: list[str] = field(default_factory=list)
    """The checks that gate only if they are usable at the base."""
    static_commands: set[str] = field(default_factory=set)
    """The format, lint, type and build checks among all commands."""
    packages: dict[str, DetectedPackage] = field(default_factory=dict)
    """The packages by directory. The root is ""."""
    config_digest: str = ""
    """A hash of the manifests and config files."""

    def list_changed_packages(self, changed_paths: Iterable[str]) -> list[str]:
        """Return the directory of the innermost package of each of `changed_paths`, other than documents."""
        directories = {
            next(filter(self.packages.__contains__, commit_files.list_parent_paths(path)), None)
            for path in changed_paths
            if not _DOCUMENT_PATTERN.fullmatch(path)
        }
        return sorted(directory for directory in directories if directory is not None)

    def list_covering_packages(self, directory: str) -> list[DetectedPackage]:
        """Return the package at `directory`, and the ancestors whose checks include it."""
        package = self.packages[directory]
        return [package, *(other for path in package.covering_paths for other in self.list_covering_packages(path))]

    def is_package_covered(self, directory: str, enforced_commands: Collection[str]) -> bool:
        packages = self.list_covering_packages(directory)
        return any(command in enforced_commands for package in packages for command in package.check_commands)


@dataclass
class _DetectionCache:
    blob_texts: dict[str, str] = field(default_factory=dict)
    results_by_commit: dict[str, DetectedCommands] = field(default_factory=dict)
    latest_files: commit_files.CommitFiles | None = None
    latest_result: DetectedCommands = field(default_factory=DetectedCommands)


_caches: WeakKeyDictionary[GitObjectStore, _DetectionCache] = WeakKeyDictionary()


async def detect_project_commands(object_store: GitObjectStore, commit: str) -> DetectedCommands:
    """Detect the commands of `commit`, a commit id, with one git call if the files that it reads are unchanged."""
    cache = _caches.setdefault(object_store, _DetectionCache())
    if commit not in cache.results_by_commit:
        files = await commit_files.list_commit_files(object_store, commit)
        if files != cache.latest_files:
            directories = commit_files.create_package_directories(object_store, files, cache.blob_texts)
            cache.latest_result, cache.latest_files = await _detect_commands(directories, files.hash_config()), files
        cache.results_by_commit[commit] = cache.latest_result
    return cache.results_by_commit[commit]


async def _detect_commands(directories: list[ProjectDirectory], config_digest: str) -> DetectedCommands:
    result = DetectedCommands(config_digest=config_digest)
    invocations, primary_paths = await select_invocations(directories), _list_primary_paths(directories)
    required_setups, optional_setups, secondary_tests, eager_count = list[str](), list[str](), list[str](), 0
    setups_by_test: dict[str, str] = {}
    for directory in directories:
        path, package = directory.relative_path, DetectedPackage()
        is_python_root = path or "" in primary_paths
        python = await detect_python_commands(directory) if is_python_root else EcosystemCommands()
        detections = [(python, True), (await detect_node_commands(directory), True)]
        detections += [(await detect_ecosystem_commands(each, directory), each.is_primary) for each in ECOSYSTEMS]
        detections.append((await build_tool_commands(directory, invocations[path], python.setup_command), False))
        package.covering_paths = [each.covering_path for each, _ in detections if each.covering_path is not None]
        has_checks = any(each.test_commands or each.static_commands for each, _ in detections)
        if path and (has_checks or path in primary_paths):
            eager_count += 1
            package.is_on_demand = eager_count > MAX_EAGER_PACKAGE_COUNT
        package_setups = [each.setup_command for each, _ in detections if each.setup_command]

        for commands, is_primary_ecosystem in detections:
            prefix = package_setups if package.is_on_demand else []
            tests, static_checks = (
                [_scope_command(" && ".join([*prefix, command]), path) for command in group]
                for group in (commands.test_commands, commands.static_commands)
            )
            package.check_commands += [*tests, *static_checks]
            result.static_commands.update(static_checks)
            if package.is_on_demand:
                continue
            is_required = is_primary_ecosystem and path in primary_paths
            if commands.setup_command and (is_required or has_checks):
                setups = required_setups if is_required else optional_setups
                setups.append(_scope_command(commands.setup_command, path))
                setups_by_test |= dict.fromkeys(tests, setups[-1])
            (result.check_commands if is_required else secondary_tests).extend(tests)
            result.optional_commands += static_checks
        if commit_files.has_manifest(directory) or package.check_commands:
            result.packages[path] = package

    if not result.check_commands and (make_check := await _find_make_check(directories[0])):
        result.check_commands = [make_check]
        root_package = result.packages.setdefault("", DetectedPackage())
        root_package.check_commands.append(make_check)
    elif not result.check_commands:  # the project has no other tests, so they must not be dropped
        result.check_commands, secondary_tests = secondary_tests[:1], secondary_tests[1:]
        required_setups += [setups_by_test[test] for test in result.check_commands if test in setups_by_test]
    result.optional_commands[:0] = secondary_tests
    # If an optional setup fails, its checks fail at the base and are listed, and the run continues.
    tolerant_setups = [f"{{ {command} || true; }}" for command in optional_setups if command not in required_setups]
    result.setup_command = " && ".join([*required_setups, *tolerant_setups])
    return result


def _list_primary_paths(directories: list[ProjectDirectory]) -> list[str]:
    """Return the root (""), or if it has no primary manifest, each top-level directory that has one."""
    paths = [directory.relative_path for directory in directories if directory.file_paths & _PRIMARY_MANIFESTS]
    return [""] if "" in paths else [path for path in paths if "/" not in path] or [""]


async def _find_make_check(root: ProjectDirectory) -> str | None:
    targets = re.findall(r"^(test|check)\s*:(?!=)", await root.read_file("Makefile"), re.MULTILINE)
    return ("make test" if "test" in targets else "make check") if targets else None


def _scope_command(command: str, relative_path: str) -> str:
    """Return a shell command that runs `command` in the directory `relative_path`."""
    return f"(cd {quote('./' + relative_path)} && {command})" if relative_path else command
