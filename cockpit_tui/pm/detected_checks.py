"""Adoption of detected checks: each gates from the first commit on which its result is usable as a baseline."""

from collections.abc import Iterable
from functools import partial
from typing import Protocol

from cockpit_tui.checkouts.command_runner import CommandResult
from cockpit_tui.checkouts.detection import DetectedCommands, detect_project_commands
from cockpit_tui.checkouts.detection.commit_files import is_manifest_path
from cockpit_tui.checks.baseline import Baseline, find_masked_parts_error, is_usable_result, run_check_with_reruns
from cockpit_tui.checks.merge_queue import MergeQueue
from cockpit_tui.checks.moved_packages import find_removed_directory
from cockpit_tui.checks.validation import ChangeValidator
from cockpit_tui.records.config import Config
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.evidence import DetectedCheck
from cockpit_tui.records.rows import Decision, Run
from cockpit_tui.records.text import format_single_line
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.workspace.store import Workspace
from cockpit_tui.workspace.transaction import Transaction


class CheckContext(Protocol):
    """The part of `RunContext` that adoption uses. That class calls this module, so it cannot be imported."""

    run_id: str
    config: Config
    workspace: Workspace
    object_store: GitObjectStore
    validator: ChangeValidator
    merge_queue: MergeQueue

    @property
    def run(self) -> Run: ...


async def adopt_base_checks(context: CheckContext, detected: DetectedCommands, baseline: Baseline) -> None:
    """Store the optional checks of `detected` with their results in `baseline`."""
    results = baseline.results | baseline.failed_optional_checks
    for command in detected.optional_commands:
        failure_reason = None if command in baseline.results else _format_failure_reason(results[command])
        await _record_check(context, detected, command, results[command], failure_reason, is_base=True)


async def adopt_landed_checks(context: CheckContext, old_tip: str, new_tip: str) -> None:
    """Run the checks that are new on `new_tip`, and those that failed earlier and may pass after this change."""
    if context.config.project.checks is not None or old_tip == new_tip:
        return
    detected = await detect_project_commands(context.object_store, new_tip)
    for command in context.run.checks:
        if directory := await find_removed_directory(context.object_store, new_tip, command):
            await context.workspace.run_transaction(partial(_remove_check, context.run_id, command, directory))
    run = context.run
    context.validator.project_checks = run.checks
    commands = [
        command for command in (*detected.check_commands, *detected.optional_commands) if command not in run.checks
    ]
    if not commands:
        return
    touched_commands = await _list_touched_commands(context, detected, Snapshot(commit=new_tip, base=old_tip))

    def needs_run(command: str) -> bool:
        earlier = run.detected_checks.get(command)
        if not earlier or earlier.config_digest != detected.config_digest or command in detected.check_commands:
            return True
        return not earlier.is_static and command in touched_commands

    await _adopt_checks(context, detected, new_tip, filter(needs_run, commands))


async def adopt_package_checks(context: CheckContext, snapshot: Snapshot) -> None:
    """Run, on the branch's tip, the checks of each on-demand package that `snapshot` is the first to change."""
    if context.config.project.checks is not None or snapshot.is_empty:
        return
    tip = context.merge_queue.tip_commit
    detected = await detect_project_commands(context.object_store, tip)
    if any(package.is_on_demand for package in detected.packages.values()):
        commands = await _list_touched_commands(context, detected, snapshot)
        known_commands = context.run.detected_checks
        await _adopt_checks(context, detected, tip, [command for command in commands if command not in known_commands])


async def list_deferred_checks(context: CheckContext, snapshot: Snapshot, *, needs_suite: bool) -> list[str]:
    """Return the project's checks that run only in the merge queue. With `needs_suite`, slow tests run earlier."""
    run, runner = context.run, context.validator.check_runner
    remaining_seconds = context.config.limits.slow_suite_seconds
    deferred_commands = []
    if (run.baseline_seconds or 0) <= remaining_seconds:
        remaining_seconds -= run.baseline_seconds or 0
    elif not needs_suite:
        deferred_commands = [command for command in run.checks if command not in run.detected_checks]
    for command, check in sorted(run.detected_checks.items(), key=lambda item: item[1].seconds):
        if command not in run.checks:
            continue
        is_slow = check.seconds > remaining_seconds and (check.is_static or not needs_suite)
        # A snapshot from before the check was adopted can be judged only once the queue has rebased it.
        if is_slow or not await runner.get_cached_result(snapshot.base, command):
            deferred_commands.append(command)
        else:
            remaining_seconds -= check.seconds
    return deferred_commands


async def list_uncovered_packages(context: CheckContext, snapshot: Snapshot) -> list[str]:
    """Return the packages that `snapshot` changes and that no check covers. With configured checks, that is unknown."""
    if context.config.project.checks is not None or snapshot.is_empty:
        return []
    changed_paths = await context.object_store.list_changed_paths(snapshot.base, snapshot.commit)
    commit = snapshot.commit if any(map(is_manifest_path, changed_paths)) else context.merge_queue.tip_commit
    detected, checks = await detect_project_commands(context.object_store, commit), context.run.checks
    directories = detected.list_changed_packages(changed_paths)
    return [directory or "." for directory in directories if not detected.is_package_covered(directory, checks)]


async def _list_touched_commands(context: CheckContext, detected: DetectedCommands, snapshot: Snapshot) -> list[str]:
    changed_paths = await context.object_store.list_changed_paths(snapshot.base, snapshot.commit)
    return [
        command
        for directory in detected.list_changed_packages(changed_paths)
        for package in detected.list_covering_packages(directory)
        for command in package.check_commands
    ]


async def _adopt_checks(
    context: CheckContext, detected: DetectedCommands, commit: str, commands: Iterable[str]
) -> None:
    validator = context.validator
    for command in dict.fromkeys(commands):
        if command in context.run.checks:
            continue
        is_static, failure_reason = command in detected.static_commands, None
        result = await validator.check_runner.get_cached_result(commit, command)
        result = result or await run_check_with_reruns(validator, commit, command, is_static=is_static)
        if not is_usable_result(result, is_static=is_static):
            failure_reason = _format_failure_reason(result)
        elif await find_masked_parts_error(validator, commit, result):
            failure_reason = "tests fail in one of its parts, so later parts may not run"
        else:
            await validator.check_runner.cache_result(commit, command, result)
        await _record_check(context, detected, command, result, failure_reason, is_base=False)


async def _record_check(
    context: CheckContext,
    detected: DetectedCommands,
    command: str,
    result: CommandResult,
    failure_reason: str | None,
    *,
    is_base: bool,
) -> None:
    check = DetectedCheck(
        is_static=command in detected.static_commands,
        seconds=result.seconds,
        failure_reason=failure_reason,
        config_digest=detected.config_digest,
    )
    await context.workspace.run_transaction(partial(_store_check, context.run_id, command, check, result, is_base))
    context.validator.project_checks = context.run.checks


def _remove_check(run_id: str, command: str, directory: str, transaction: Transaction) -> None:
    run = transaction.get_row(Run, run_id, run_id)
    transaction.update_row(
        run,
        checks=[other for other in run.checks if other != command],
        detected_checks={other: check for other, check in run.detected_checks.items() if other != command},
    )
    title = f"The check `{command}` no longer runs, because {directory} was moved or deleted"
    transaction.add_row(Decision(run=run_id, source="PM", title=title))


def _store_check(
    run_id: str, command: str, check: DetectedCheck, result: CommandResult, is_base: bool, transaction: Transaction
) -> None:
    run = transaction.get_row(Run, run_id, run_id)
    if command in run.checks:  # a concurrent task adopted it
        return
    is_usable = check.failure_reason is None
    checks = [*run.checks, command] if is_usable else run.checks
    transaction.update_row(run, checks=checks, detected_checks=run.detected_checks | {command: check})
    if not is_usable:
        subject = (
            f"The check `{command}` fails at the base" if is_base else f"The new check `{command}` does not pass yet"
        )
        title, body = f"{subject}, so it is not enforced", result.format_summary()
    else:
        title, body = f"The project has a new check: {command}", ""
    if not (is_base and is_usable) and not transaction.find_row(Decision, run_id, title):
        transaction.add_row(Decision(run=run_id, key=title, source="PM", title=title, body=body))


def _format_failure_reason(result: CommandResult) -> str:
    if result.has_timed_out:
        return "timed out"
    return format_single_line(result.output.strip().rpartition("\n")[2], 120) or f"exit code {result.code}"
