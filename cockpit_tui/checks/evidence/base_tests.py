"""The rule that the base's tests judge the new source. What they no longer require is a test change."""

from pathlib import PurePosixPath

from cockpit_tui.checkouts.command_runner import CommandResult
from cockpit_tui.checks.diff_guards import build_path_matcher
from cockpit_tui.checks.evidence import settings
from cockpit_tui.checks.evidence.experiment import Experiment, has_new_failure
from cockpit_tui.checks.evidence.removed_tests import (
    LocatedTest,
    find_removed_definitions,
    find_removed_results,
    has_test_names,
    list_executed_tests,
)
from cockpit_tui.checks.evidence.source_reader import has_only_new_tests
from cockpit_tui.checks.evidence.trees import REGULAR_FILE_MODE, ChangedFile, FileVersion, compose_commit
from cockpit_tui.checks.file_roles import is_code_path, is_documentation_path, is_test_module, is_test_path
from cockpit_tui.checks.result_comparison import is_test_command, list_failing_tests
from cockpit_tui.records.evidence import TestChange, TestChangeKind, format_test_id
from cockpit_tui.records.text import truncate_middle

_MAX_DETAIL_CHARACTERS = 2000
_MAX_DETAILED_CHANGE_COUNT = 1


async def find_test_changes(experiment: Experiment) -> list[TestChange]:
    """Return the base tests that fail or no longer run, and the edits to what the checks read.

    The project's checks and the step's checks must have passed. Where the snapshot has no result of a project check,
    as for a slow suite, only the edited test modules are run.
    """
    if experiment.snapshot.is_empty:
        return []
    is_allowed = build_path_matcher(experiment.policy.allowed_paths)
    edited_files = [file for file in experiment.test_files if _affects_existing_tests(experiment, file)]
    commands = await _list_judging_commands(experiment)
    changes = await _find_settings_changes(experiment, [file for file in experiment.files if not is_allowed(file.path)])
    if any(not is_allowed(file.path) for file in edited_files) and experiment.source_files:
        for command in await experiment.list_test_commands(commands, edited_files):
            changes += await _find_failing_tests(experiment, command, edited_files)
    changes += await _find_removed_tests(experiment, commands, edited_files)
    changes_by_id: dict[str, TestChange] = {}
    for change in changes:
        changes_by_id.setdefault(change.id, change)
    return list(changes_by_id.values())


async def _list_judging_commands(experiment: Experiment) -> list[str]:
    """Return the project's test commands, and those of the step that may run tests which these do not."""
    commands = await experiment.list_test_commands(experiment.validator.project_checks)
    step_checks = await experiment.list_test_commands(experiment.policy.step_checks)
    if any(map(is_test_command, commands)):
        step_checks = [check for check in step_checks if not is_test_command(check)]
    if not any(file.old for file in experiment.test_files):
        step_checks = list(filter(is_test_command, step_checks))
    return list(dict.fromkeys([*commands, *step_checks]))


def _affects_existing_tests(experiment: Experiment, file: ChangedFile) -> bool:
    if file.old:
        is_empty = is_code_path(file.path) and not file.old_content.strip()
        return not is_empty and not has_only_new_tests(file.path, file.old_content, file.new_content)
    # A new helper next to the tests could shadow the module under test.
    stem = PurePosixPath(file.path).stem
    return is_code_path(file.path) and any(
        PurePosixPath(source.path).stem == stem != "__init__" and source.old and source.path.endswith(".py")
        for source in experiment.source_files
    )


async def _find_failing_tests(experiment: Experiment, command: str, edited: list[ChangedFile]) -> list[TestChange]:
    """Run the base's version of the `edited` tests on the new source."""
    before = await experiment.get_base_result(command)
    if not (before.has_passed or before.tests):
        return []
    selected = edited if before.tests else None
    commit = await experiment.compose_commit(tests="base", source="change", selected=selected)
    result = await experiment.run_command(commit, command, baseline=before)
    if not result.has_passed and not list_failing_tests(result):  # such as a coverage threshold for the whole suite
        commit = await experiment.compose_commit(tests="base", source="change")
        result = await experiment.run_command(commit, command, baseline=before)
    if not has_new_failure(before, result):
        return []
    old_outcomes, outcomes, index = before.tests or {}, result.tests or {}, experiment.old_index
    failing_ids = [name for name in list_failing_tests(result) if old_outcomes.get(name, "passed") == "passed"]
    tests = [index.locate_test(name) for name in failing_ids if outcomes[name] != "unloadable"]
    edited_paths = [file.path for file in edited]
    if len(tests) < len(failing_ids) or not failing_ids:  # a file did not load or compile, so its tests did not run
        missing = [
            index.locate_test(name)
            for name, outcome in old_outcomes.items()
            if outcome == "passed" and name not in outcomes and has_test_names(old_outcomes)
        ]
        unloadable_paths = {index.locate_test(name).path for name in failing_ids}
        missing = [test for test in missing if test.path and test.path in (*edited_paths, *unloadable_paths)]
        is_complete = outcomes and len(list_executed_tests(outcomes)) >= len(list_executed_tests(old_outcomes))
        if is_complete and not failing_ids:
            return []  # every test passed, and another part of the command, such as a linter, rejects the old files
        tests += missing or [LocatedTest(path, path, None) for path in edited_paths]
    return _build_changes("fails", tests, edited_paths, result)


async def _find_removed_tests(
    experiment: Experiment, commands: list[str], edited: list[ChangedFile]
) -> list[TestChange]:
    changes: list[TestChange] = []
    edited_paths = [file.path for file in edited]
    has_unnamed_tests = not commands
    count_changes = []
    for command in commands:
        after = await experiment.get_cached_result(experiment.snapshot.commit, command)
        if not after and not edited:
            continue  # the merge queue runs the slow suite, and compares its results
        before = await experiment.get_base_result(command)
        if not before.tests:
            has_unnamed_tests |= before.has_passed
            continue
        if not after:
            selected = experiment.test_files
            old_commit = await experiment.compose_commit(tests="base", source="base", selected=selected)
            new_commit = await experiment.compose_commit(tests="change", source="change", selected=selected)
            before = await experiment.run_command(old_commit, command)
            after = await experiment.run_command(new_commit, command)
            if has_new_failure(before, after) and not after.tests and any(file.new for file in selected):
                continue  # the merge queue reports the failure
        if has_test_names(before.tests):
            old_index, new_index = experiment.old_index, experiment.new_index
            tests = find_removed_results(before.tests or {}, after.tests or {}, old_index, new_index)
            changes += _build_changes("removed", tests, edited_paths)
            continue
        has_unnamed_tests = True
        old_count, new_count = (len(list_executed_tests(result.tests)) for result in (before, after))
        if new_count < old_count:
            detail = f"`{command}` ran {old_count} tests at the base, and runs {new_count} now."
            change_id = format_test_id(f"test count of {command}")
            count_change = TestChange(id=change_id, kind="removed", cause_paths=edited_paths, detail=detail)
            count_changes.append((old_count - new_count, count_change))
    removed = []
    if has_unnamed_tests and edited:
        removed = find_removed_definitions(experiment.test_files, experiment.old_index, experiment.new_index)
    reported_paths = {change.path for change in changes}
    changes += _build_changes("removed", [test for test in removed if test.path not in reported_paths], edited_paths)
    return changes + [change for lost_count, change in count_changes if lost_count > len(removed)]


async def _find_settings_changes(experiment: Experiment, files: list[ChangedFile]) -> list[TestChange]:
    dependencies, changes = experiment.dependencies, []
    candidates = [
        file for file in files if settings.may_hold_settings(file.path) or file.path in dependencies.script_paths
    ]
    for command in experiment.validator.project_checks if candidates else []:
        # A script may start pytest in a way that the trace does not show.
        if any(".py::" in name for name in (await experiment.get_base_result(command)).tests or {}):
            dependencies.words_by_directory.setdefault(".", set()).add("pytest")
    for file in candidates:
        if not settings.has_changed_settings(file, dependencies):
            continue
        is_traced = file.old and (file.path in dependencies.script_paths or dependencies.entry_points.get(file.path))
        if is_traced or (await _can_weaken_checks(experiment, file) and await _is_read(experiment, file)):
            changes.append(TestChange(id=format_test_id(file.path), kind="settings", path=file.path))
    return changes


async def _can_weaken_checks(experiment: Experiment, file: ChangedFile) -> bool:
    """Return False for the settings of a new package, and for those of a project's first tests."""
    if not file.old and file.path.endswith(("package.json", "Cargo.toml")):
        return False
    if experiment.validator.project_checks:
        return True
    paths = await experiment.validator.object_store.list_files(experiment.snapshot.base)
    return any(is_test_module(path) or (is_test_path(path) and not is_documentation_path(path)) for path in paths)


async def _is_read(experiment: Experiment, file: ChangedFile) -> bool:
    """Return whether a check reads `file`. A tool's own file is replaced with invalid content to find out."""
    if not settings.is_dedicated_file(file.path):
        return True
    snapshot = experiment.snapshot
    invalid_version = FileVersion(REGULAR_FILE_MODE, content=settings.build_invalid_content(file.path))
    commit = await compose_commit(experiment.validator.object_store, snapshot.commit, {file.path: invalid_version})
    for command in dict.fromkeys([*experiment.validator.project_checks, *experiment.policy.step_checks]):
        result = await experiment.run_command(commit, command)
        expected = await experiment.get_cached_result(snapshot.commit, command)
        if has_new_failure(expected or await experiment.get_base_result(command), result):
            return True
    return False


def _build_changes(
    kind: TestChangeKind, tests: list[LocatedTest], edited_paths: list[str], result: CommandResult | None = None
) -> list[TestChange]:
    detail = truncate_middle(result.output, _MAX_DETAIL_CHARACTERS) if result else ""
    return [
        TestChange(
            id=format_test_id(test.id),
            kind=kind,
            path=test.path,
            cause_paths=[] if test.path in edited_paths else edited_paths,
            detail=detail if index < _MAX_DETAILED_CHANGE_COUNT else "",
        )
        for index, test in enumerate(tests)
    ]
