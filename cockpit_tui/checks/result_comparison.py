"""Test-by-test comparison of two results of one check."""

import re

from cockpit_tui.checkouts.command_runner import CommandResult
from cockpit_tui.records.text import format_bullets

_MAX_LISTED_NAME_COUNT = 30
_MAKE_NO_OP_PATTERN = re.compile(r"^make: (\S+ is up to date|Nothing to be done for [^\s.]+)", re.MULTILINE)
_EARLY_EXIT_PATTERN = re.compile(
    r"stopping after \d+ failures|Interrupted: |\npanic: |test failed, to rerun(?!.*targets? failed)|\nBail out!"
    r"|\n\[INFO\] [^\n]* \.+ SKIPPED\n",  # Maven skips the modules after one that fails
    re.DOTALL,
)


def is_test_command(command: str) -> bool:
    return bool(re.search(r"pytest|unittest|\b(cargo|go|make|npm|pnpm|yarn|manage\.py) test|--test\b", command))


def is_comparable(result: CommandResult) -> bool:
    """Return whether a failed `result` ran to completion and reports both passing and failing tests."""
    is_complete = result.code is not None and not _EARLY_EXIT_PATTERN.search(result.output)
    return is_complete and "passed" in (result.tests or {}).values() and bool(list_failing_tests(result))


def list_failing_tests(result: CommandResult) -> list[str]:
    return [name for name, outcome in (result.tests or {}).items() if outcome not in ("passed", "skipped")]


def find_baseline_error(result: CommandResult) -> str | None:
    """Return the reason that `result`, from the base commit, cannot be used as a baseline."""
    if result.has_passed:
        return None
    if not is_comparable(result):
        return f"A check fails at the base, and cannot be compared test by test: {result.format_summary()}"
    paths = [_get_test_file(name) or name for name, outcome in (result.tests or {}).items() if outcome == "unloadable"]
    if paths:
        return f"Test collection failed at the base commit in:\n{_format_names(paths)}\n{result.format_summary()}"
    return None


def find_regressions(before: CommandResult, after: CommandResult) -> str | None:
    """Describe the failures of `after` that `before` does not have."""
    fails_like_baseline = not before.has_passed and is_comparable(after) and after.code == before.code
    if not (after.has_passed or fails_like_baseline):
        return after.format_summary()
    if (no_op := _MAKE_NO_OP_PATTERN.search(after.output)) and no_op[0] not in before.output:
        return (
            f"`{after.command}` no longer runs anything: {no_op[0]}. "
            "If a file has the target's name, make the target .PHONY."
        )
    if new_failures := sorted(set(list_failing_tests(after)) - set(list_failing_tests(before))):
        return f"These tests fail now:\n{_format_names(new_failures)}\n{after.format_summary()}"
    return None


def _get_test_file(test_name: str) -> str:
    return test_name.partition("::")[0]


def _format_names(names: list[str]) -> str:
    return format_bullets(name.lstrip(":") for name in names[:_MAX_LISTED_NAME_COUNT])
