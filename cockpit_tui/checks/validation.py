"""Validation of a change: the diff guards, the project's checks and the step's checks."""

import re
import shutil
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from cockpit_tui.checkouts.command_runner import CommandResult
from cockpit_tui.checks.diff_guards import find_diff_violation
from cockpit_tui.checks.filter_guard import find_filter_violation
from cockpit_tui.checks.moved_packages import find_moved_check_failure, find_removed_directory
from cockpit_tui.checks.result_comparison import find_regressions, is_comparable
from cockpit_tui.checks.runner import CheckRunner
from cockpit_tui.concurrency import gather_results
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.text import strip_control_characters
from cockpit_tui.repo.object_store import GitObjectStore

FLAKY_RERUN_COUNT = 3
_MAX_LISTED_ITEM_COUNT = 10
_LEADING_PROGRAM_PATTERN = re.compile(r"\s*(\w[\w.+-]*)(\s+[^(\s]|\s*$)")


@dataclass(frozen=True)
class ValidationPolicy:
    """The rules that one step adds to those of the project."""

    step_checks: list[str] = field(default_factory=list)
    allowed_paths: list[str] = field(default_factory=list)
    """The files whose test changes need no acceptance, such as those of a revert or of the user's commits."""
    protected_paths: list[str] = field(default_factory=list)
    item_checks: list[tuple[str, str]] = field(default_factory=list)
    """A fan-out's `item_check`, paired with each of its items."""
    plan_checks: list[str] = field(default_factory=list)
    """The plan's checks. They run after the last task, so no step may weaken them."""
    deferred_checks: list[str] = field(default_factory=list)
    """The project's checks that are left to the merge queue."""
    accepted_test_ids: list[str] = field(default_factory=list)
    """The test changes that were accepted before the change entered the merge queue."""


@dataclass
class ChangeValidator:
    """The validator of one run's changes. Each `find_` method returns a failure message, or None."""

    object_store: GitObjectStore
    check_runner: CheckRunner
    project_checks: list[str]
    on_flaky: Callable[[str, str], Awaitable[None]]
    """A callback that receives the command and the failure message of a flaky check."""
    allow_red_base: bool = False
    are_checks_detected: bool = False
    """Whether `project_checks` follow the packages. A configured check must pass as it is written."""
    _failure_messages: dict[tuple[str, str], str] = field(default_factory=dict, init=False)
    """The latest failure by tree and command. A later pass with the same key reveals a flaky check."""

    async def find_missing_runner_error(self, commit: str, checks: Iterable[str]) -> str | None:
        """Describe the `checks` whose program is not installed. They are not run, since they may fail at `commit`."""
        checks_by_program = {match[1]: check for check in checks if (match := _LEADING_PROGRAM_PATTERN.match(check))}
        candidates = [program for program in checks_by_program if not shutil.which(program)]
        if not candidates or self.allow_red_base:
            return None
        # A program that is not on this PATH may be a shell builtin, or be installed by the setup command.
        result = await self.check_runner.run_check(
            commit, f"for p in {' '.join(candidates)}; do command -v $p || echo !$p; done"
        )
        errors = [
            f"The check `{checks_by_program[program]}` can never pass: {program} is not installed."
            for program in candidates
            if f"!{program}" in result.output.split()
        ]
        return "\n".join(errors) or None

    async def find_guard_violation(self, snapshot: Snapshot, policy: ValidationPolicy) -> str | None:
        """Apply the diff guards to `snapshot`, without running any command."""
        violation = await find_diff_violation(self.object_store, snapshot, policy.protected_paths)
        violation = violation or await find_filter_violation(self.object_store, snapshot)
        return strip_control_characters(violation) if violation else None

    async def find_check_failure(
        self,
        snapshot: Snapshot,
        policy: ValidationPolicy,
        *,
        include_project_checks: bool = True,
        confirm_failure: bool = True,
    ) -> str | None:
        """Run the checks of `policy` and of the project. With `confirm_failure`, a first failure is retried once."""
        project_checks = [command for command in self.project_checks if command not in policy.deferred_checks]
        commands = [*policy.step_checks, *(project_checks if include_project_checks else [])]
        for command in dict.fromkeys(commands):
            if failure_message := await self._find_command_failure(snapshot, command, policy, confirm_failure):
                return failure_message
        item_results = await gather_results(
            *(self.check_runner.run_check_cached(snapshot.commit, check, item) for check, item in policy.item_checks)
        )
        item_failures = [
            f"For the item {item}, {result.format_summary()}"
            for (_, item), result in zip(policy.item_checks, item_results, strict=True)
            if not result.has_passed
        ]
        return "\n\n".join(item_failures[:_MAX_LISTED_ITEM_COUNT]) or None

    async def _find_command_failure(
        self, snapshot: Snapshot, command: str, policy: ValidationPolicy, confirm_failure: bool
    ) -> str | None:
        baseline = await self._get_baseline(snapshot, command)
        is_detected = self.are_checks_detected and command not in policy.step_checks
        if baseline and is_detected and await find_removed_directory(self.object_store, snapshot.commit, command):
            return await find_moved_check_failure(self.object_store, self.check_runner, snapshot, baseline)

        def find_failure(result: CommandResult) -> str | None:
            if baseline is None or command in policy.step_checks:
                return None if result.has_passed else result.format_summary()
            if self.allow_red_base and not (baseline.has_passed or is_comparable(baseline)):
                return None  # the check is enforced only after it has passed once
            return find_regressions(baseline, result)

        failure_key = (await self.object_store.get_tree(snapshot.commit), command)
        result = await self.check_runner.get_cached_result(snapshot.commit, command)
        if result is None or find_failure(result):
            result = await self.check_runner.run_check(snapshot.commit, command)
            failure_message = find_failure(result)
            is_first_failure = failure_key not in self._failure_messages
            if failure_message and confirm_failure and is_first_failure and not result.has_timed_out:
                self._failure_messages[failure_key] = failure_message
                result = await self.check_runner.run_check(snapshot.commit, command)
                failure_message = find_failure(result)
            if failure_message:
                self._failure_messages[failure_key] = failure_message
                return failure_message
            if failure_key in self._failure_messages:  # it has both failed and passed on this tree
                if failure_message := await self._find_introduced_flakiness(snapshot, command, find_failure):
                    return failure_message
                await self.on_flaky(command, self._failure_messages.pop(failure_key))
            await self.check_runner.cache_result(snapshot.commit, command, result)
        return None

    async def _get_baseline(self, snapshot: Snapshot, command: str) -> CommandResult | None:
        """Return the result of `command` at `snapshot.base`, or None if the command needs no comparison."""
        if command not in self.project_checks:
            return None
        result = await self.check_runner.get_cached_result(snapshot.base, command)
        if result is None:
            result = await self.check_runner.run_check(snapshot.base, command)
            if result.has_passed or is_comparable(result) or self.allow_red_base:
                await self.check_runner.cache_result(snapshot.base, command, result)
        return result

    async def _find_introduced_flakiness(
        self, snapshot: Snapshot, command: str, find_failure: Callable[[CommandResult], str | None]
    ) -> str | None:
        """Rerun a flaky `command` with and without `snapshot`, and return a message if the change is the cause."""

        async def collect_failures(commit: str) -> list[str]:
            results = [await self.check_runner.run_check(commit, command) for _ in range(FLAKY_RERUN_COUNT)]
            return [message for result in results if (message := find_failure(result))]

        change_failures = await collect_failures(snapshot.commit)
        if not change_failures:
            return None
        base_failures = await collect_failures(snapshot.base)
        # A step's check may always fail without the change, which is no sign of flakiness at the base.
        requires_change = command not in self.project_checks and len(base_failures) == FLAKY_RERUN_COUNT
        if base_failures and not requires_change:
            return None
        return f"With this change, the check fails only some of the time. {change_failures[0]}"
