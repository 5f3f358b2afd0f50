"""The rule that new tests must fail without the change."""

from cockpit_tui.checkouts.command_runner import CommandResult
from cockpit_tui.checks.evidence.experiment import Experiment, has_new_failure
from cockpit_tui.checks.evidence.removed_tests import has_test_names
from cockpit_tui.checks.file_roles import is_test_module
from cockpit_tui.checks.result_comparison import list_failing_tests
from cockpit_tui.records.evidence import format_test_id

_MAX_PROBED_ITEM_COUNT = 20


async def list_proving_tests(experiment: Experiment) -> list[str]:
    """Return tests or checks that pass with the change and fail on the base's source. It stops at the first source."""
    snapshot, policy = experiment.snapshot, experiment.policy
    project_checks = experiment.validator.project_checks
    new_files = [file for file in experiment.test_files if file.new]
    if new_files and not experiment.source_files:
        return []
    for command in await experiment.list_test_commands(project_checks, new_files) if new_files else []:
        if names := await _run_new_tests(experiment, command):
            return list(map(format_test_id, names))
    for command in policy.step_checks:
        if command in project_checks:
            continue
        commit = await experiment.compose_commit(tests="change", source="base")
        result = await experiment.run_command(commit, command)
        if not result.has_passed and result.command == command:
            return list(map(format_test_id, list_failing_tests(result) or [command]))
    for command, item in policy.item_checks[:_MAX_PROBED_ITEM_COUNT]:
        commit = await experiment.compose_commit(tests="change", source="base")
        if not (await experiment.validator.check_runner.run_check_cached(commit, command, item)).has_passed:
            return [format_test_id(command)]
    for command in project_checks:  # the change may fix a test that already fails at the base
        if not (before := await experiment.get_base_result(command)).has_passed:
            after = await experiment.run_command(snapshot.commit, command)
            outcomes = after.tests or {}
            names = [name for name in list_failing_tests(before) if outcomes.get(name) == "passed"]
            is_counted = not has_test_names(before.tests)
            if is_counted and (after.has_passed or len(list_failing_tests(after)) < len(list_failing_tests(before))):
                names = [command]
            if names:
                return list(map(format_test_id, names))
    return []


async def _run_new_tests(experiment: Experiment, command: str) -> list[str]:
    """Run the change's version of the changed tests on the base's source, and return those that fail only there."""
    before = await experiment.get_base_result(command)
    after = await experiment.get_cached_result(experiment.snapshot.commit, command)
    # A new fixture or helper can only be read by a changed test.
    selected = [file for file in experiment.test_files if file.new and (file.old or is_test_module(file.path))]
    commit = await experiment.compose_commit(tests="change", source="base", selected=selected if before.tests else None)
    result = await experiment.run_command(commit, command)
    if result.has_timed_out and result.command == command and after:  # the change may fix an infinite loop
        return [command]
    if not result.has_passed and not list_failing_tests(result):  # such as a coverage threshold for the whole suite
        result = await experiment.run_command(await experiment.compose_commit(tests="change", source="base"), command)
    if result.command != command:
        return []
    if not (after and has_test_names(after.tests)):
        if not has_new_failure(after or before, result) or _has_passed_every_test(result, after):
            return []
        old_failures = set(list_failing_tests(after or before))
        return [name for name in list_failing_tests(result) if name not in old_failures] or [command]
    outcomes, test_paths = result.tests or {}, {file.path for file in experiment.test_files}
    new_paths = {file.path for file in experiment.source_files if not file.old or file.path in test_paths}
    has_load_failure = has_new_failure(after, result) and (
        "unloadable" in outcomes.values() or not list_failing_tests(result)
    )
    names = []
    for name, outcome in (after.tests or {}).items():
        if outcome != "passed" or outcomes.get(name) in ("passed", "skipped"):
            continue
        if name in outcomes:
            names.append(name)
        elif has_load_failure or new_paths:
            path = experiment.new_index.locate_test(name).path
            is_new_test = name not in (before.tests or {})
            # A new module or function takes its inline tests with it.
            if (is_new_test and path in new_paths) or (has_load_failure and any(path == f.path for f in selected)):
                names.append(name)
    if not names and has_load_failure and not _has_passed_every_test(result, after):
        return list_failing_tests(result) or [command]
    return [name for name in names if name not in (before.tests or {})] or names


def _has_passed_every_test(result: CommandResult, after: CommandResult | None) -> bool:
    """Return whether `result` ran as many tests as `after` and none failed, so that only a linter or the like did."""
    expected_count = len(after.tests or {}) if after else 0
    return bool(result.tests) and not list_failing_tests(result) and len(result.tests or {}) >= expected_count
