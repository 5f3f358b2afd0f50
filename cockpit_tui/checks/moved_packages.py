"""The detected checks of a package whose directory a change moves or deletes."""

import re

from cockpit_tui.checkouts.command_runner import CommandResult
from cockpit_tui.checkouts.detection import detect_project_commands
from cockpit_tui.checkouts.script_parsing import iter_simple_commands
from cockpit_tui.checks.result_comparison import is_comparable, list_failing_tests
from cockpit_tui.checks.runner import CheckRunner
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.repo.object_store import GitObjectStore

_SCOPE_PATTERN = re.compile(r"\(cd '?\./.*? && ")


async def find_removed_directory(object_store: GitObjectStore, commit: str, command: str) -> str | None:
    """Return the package directory of the detected check `command`, if `commit` has no file in it."""
    if not _SCOPE_PATTERN.match(command):
        return None
    directory = next(iter_simple_commands(command)).directory
    if directory in (await detect_project_commands(object_store, commit)).packages:
        return None
    has_files = any(path.startswith(f"{directory}/") for path in await object_store.list_files(commit))
    return None if has_files else directory


async def find_moved_check_failure(
    object_store: GitObjectStore, runner: CheckRunner, snapshot: Snapshot, baseline: CommandResult
) -> str | None:
    """Run the check of `baseline`, whose directory is gone, in each package that `snapshot` adds and that has it.

    The evidence rules report the tests and settings that did not move.
    """
    old_packages = (await detect_project_commands(object_store, snapshot.base)).packages
    for directory, package in (await detect_project_commands(object_store, snapshot.commit)).packages.items():
        for command in [] if directory in old_packages else package.check_commands:
            if _SCOPE_PATTERN.sub("", command) != _SCOPE_PATTERN.sub("", baseline.command):
                continue
            result = await runner.run_check_cached(snapshot.commit, command)
            if not (result.has_passed or (is_comparable(result) and _list_names(result) <= _list_names(baseline))):
                return result.format_summary()
    return None


def _list_names(result: CommandResult) -> set[str]:
    """Return the failing tests of `result`, without their directories."""
    return {re.sub(r"^[^:]*/", "", test_id) for test_id in list_failing_tests(result)}
