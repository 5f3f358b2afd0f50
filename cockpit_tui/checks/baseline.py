"""The baseline: the results of the project's checks at the base commit, and the tests that they leave excluded."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from cockpit_tui.checkouts.command_runner import CommandResult
from cockpit_tui.checkouts.detection import DetectedCommands
from cockpit_tui.checks.compound_commands import CompoundCheckAnalyzer
from cockpit_tui.checks.executor import get_pre_commit_hook_path
from cockpit_tui.checks.result_comparison import find_baseline_error, is_comparable, list_failing_tests
from cockpit_tui.checks.validation import ChangeValidator
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.text import format_bullets, format_single_line

ACCEPTED_EXCLUSIONS_FILE_NAME = "excluded-tests.json"
_FAST_CHECK_SECONDS = 30
"""A check with failing tests runs twice more if it is faster than this, and otherwise once more."""
_MAX_LISTED_TEST_COUNT = 10


@dataclass
class Baseline:
    error: str | None = None
    """The reason that the results cannot be used as a baseline."""
    rejected_result: CommandResult | None = None
    """The result of the check that caused `error`."""
    results: dict[str, CommandResult] = field(default_factory=dict)
    """The result of each check that gates, by command."""
    failed_optional_checks: dict[str, CommandResult] = field(default_factory=dict)
    """The result of each optional check that is not usable at the base, and so does not gate, by command."""

    @property
    def passed_tests(self) -> set[str]:
        return {test_id for test_id, outcome in self._list_outcomes() if outcome == "passed"}

    @property
    def excluded_tests(self) -> list[str]:
        """The ids of the tests that pass in no check."""
        test_ids = {test_id for test_id, _ in self._list_outcomes()} - self.passed_tests
        return sorted(test_id.lstrip(":") for test_id in test_ids)

    @property
    def sandbox_hints(self) -> dict[str, str]:
        """The setting that may make an excluded test pass, by the id of each one that the sandbox probably affects."""
        excluded_tests = set(self.excluded_tests)
        return {
            test_id.lstrip(":"): hint
            for result in self._list_results()
            for test_id, hint in result.test_hints.items()
            if test_id.lstrip(":") in excluded_tests
        }

    def _list_results(self) -> list[CommandResult]:
        return [*self.results.values(), *filter(None, [self.rejected_result])]

    def _list_outcomes(self) -> list[tuple[str, str]]:
        return [item for result in self._list_results() for item in (result.tests or {}).items()]


async def run_baseline(validator: ChangeValidator, commit: str, detected: DetectedCommands) -> Baseline:
    """Run setup, the project's checks and the pre-commit hook at `commit`, and cache the checks' results.

    An optional check of `detected` gates only if it is usable. With `validator.allow_red_base`, there is no error.
    """
    runner, baseline = validator.check_runner, Baseline()
    is_strict = not validator.allow_red_base
    if (setup_failure := await runner.run_setup(commit)) and is_strict:
        return Baseline(f"Setup fails at the base: {setup_failure.format_summary()}")
    for command in dict.fromkeys([*validator.project_checks, *detected.optional_commands]):
        is_required, is_static = command in validator.project_checks, command in detected.static_commands
        result = await run_check_with_reruns(validator, commit, command, is_static=is_static)
        if not (is_required or is_usable_result(result, is_static=is_static)):
            baseline.failed_optional_checks[command] = result
            continue
        error = find_baseline_error(result) if is_required else None
        if is_strict and (error := error or await find_masked_parts_error(validator, commit, result)):
            baseline.error, baseline.rejected_result = error, result
            return baseline
        baseline.results[command] = result
        await runner.cache_result(commit, command, result)
    if is_strict and baseline.excluded_tests and not baseline.passed_tests:
        baseline.error = (
            "No test passes at the base, so none could detect a regression:\n"
            f"{format_test_ids(baseline.excluded_tests)}\nTo run other tests, set `checks` under [project]."
        )
    elif is_strict:
        baseline.error = await _find_pre_commit_hook_error(validator, commit)
    return baseline


def format_sandbox_exclusions(baseline: Baseline, accepted_tests: set[str]) -> str | None:
    """Describe the tests that the sandbox probably excludes, other than `accepted_tests`."""
    tests_by_hint: dict[str, list[str]] = {}
    for test_id, hint in sorted(baseline.sandbox_hints.items()):
        if test_id not in accepted_tests:
            tests_by_hint.setdefault(hint, []).append(test_id)
    sections = [f"{format_test_ids(test_ids)}\n{hint}" for hint, test_ids in tests_by_hint.items()]
    heading = "These tests fail or are skipped at the base, probably because of the sandbox, and would gate nothing:"
    return "\n".join([heading, *sections]) if sections else None


def read_accepted_exclusions(state_directory: Path) -> set[str]:
    """Return the ids of the tests that the user has left excluded."""
    try:
        return set(json.loads((state_directory / ACCEPTED_EXCLUSIONS_FILE_NAME).read_bytes()))
    except FileNotFoundError, ValueError:  # a power failure can leave the file empty
        return set()


def format_test_ids(test_ids: list[str]) -> str:
    lines = [format_single_line(test_id, 300) for test_id in test_ids[:_MAX_LISTED_TEST_COUNT]]
    if len(test_ids) > len(lines):
        lines.append(f"… and {len(test_ids) - len(lines)} more")
    return format_bullets(lines)


def is_usable_result(result: CommandResult, *, is_static: bool) -> bool:
    """Return whether a later result of the same optional check can be compared with `result`."""
    return result.has_passed or (not is_static and is_comparable(result))


async def run_check_with_reruns(
    validator: ChangeValidator, commit: str, command: str, *, is_static: bool
) -> CommandResult:
    """Run `command` again while its tests fail, and return a result in which each test that ever passed has passed."""
    result = first_result = await validator.check_runner.run_check(commit, command)
    for _ in range(2 if is_comparable(result) and result.seconds < _FAST_CHECK_SECONDS else 1):
        if is_static or result.has_timed_out or (result.has_passed and not list_failing_tests(result)):
            break
        result = _merge_rerun(result, await validator.check_runner.run_check(commit, command))
    has_flaky_tests = set(list_failing_tests(first_result)) - set(list_failing_tests(result))
    if has_flaky_tests or result.has_passed != first_result.has_passed:
        await validator.on_flaky(command, first_result.format_summary())
    return result


def _merge_rerun(previous: CommandResult, rerun: CommandResult) -> CommandResult:
    if not (rerun.has_passed or is_comparable(rerun)):
        return previous
    if not (previous.tests and rerun.tests):
        return rerun
    outcomes = {
        test_id: "passed" if previous.tests.get(test_id) == "passed" and outcome != "skipped" else outcome
        for test_id, outcome in rerun.tests.items()
        if outcome != "listed" or test_id in previous.tests  # this runner names a test only when it fails
    }
    merged_result = rerun.model_copy(update={"tests": outcomes})
    return merged_result if list_failing_tests(merged_result) else merged_result.model_copy(update={"code": 0})


async def find_masked_parts_error(validator: ChangeValidator, commit: str, result: CommandResult) -> str | None:
    """Return an error if the failing tests of `result` may keep another part of its command from gating."""
    if result.has_passed:
        return None
    analyzer = CompoundCheckAnalyzer(validator.object_store, validator.check_runner, commit)
    if not (parts := await analyzer.list_masked_parts(result)):
        return None
    failing_tests = [test_id.lstrip(":") for test_id in list_failing_tests(result)]
    return (
        f"These tests fail at the base:\n{format_test_ids(failing_tests)}\n"
        f"`{result.command}` has several parts, and those after a failure would not gate:\n{format_test_ids(parts)}\n"
        "List each part as a command of its own in `checks` under [project], so that all of them run."
    )


async def _find_pre_commit_hook_error(validator: ChangeValidator, commit: str) -> str | None:
    """Return an error if the hook fails at `commit`, since it would then reject every change."""
    object_store, runner = validator.object_store, validator.check_runner
    if not os.access(get_pre_commit_hook_path(object_store), os.X_OK):
        return None
    result, tree = await runner.run_hook(Snapshot(commit=commit, base=commit))
    if result.has_passed or tree != await object_store.get_tree(commit):  # a formatter fails once, to report a rewrite
        return None
    if not result.has_timed_out:  # some hooks fail only because nothing is staged
        parent = await object_store.repository.resolve_commit(f"{commit}^")
        head = parent or (await object_store.create_snapshot(await _get_empty_tree(validator), commit, "Empty")).commit
        if (await runner.run_hook(Snapshot(commit=commit, base=head)))[0].has_passed:
            return None
    return (
        f"Your pre-commit hook fails at the base, so it would reject every change: {result.format_summary()}\n"
        "If it needs an ignored file or a variable, add that to `copy` or `pass_env` under [project]."
    )


async def _get_empty_tree(validator: ChangeValidator) -> str:
    return await validator.object_store.git("mktree", stdin="")
