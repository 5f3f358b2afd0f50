"""The mechanism of the evidence rules: running the checks on one side's tests with the other side's source."""

import re
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal, Self

from cockpit_tui.checkouts.command_runner import CommandResult
from cockpit_tui.checks.evidence.inline_tests import extract_inline_tests, replace_inline_tests
from cockpit_tui.checks.evidence.removed_tests import DefinitionIndex
from cockpit_tui.checks.evidence.script_dependencies import ANY_PATH_PATTERN, CHECK_NAME_PATTERN, ScriptDependencies
from cockpit_tui.checks.evidence.settings import is_dedicated_file, may_hold_settings
from cockpit_tui.checks.evidence.source_reader import split_inline_tests
from cockpit_tui.checks.evidence.syntax import has_syntax_rule
from cockpit_tui.checks.evidence.trees import (
    ChangedFile,
    FileVersion,
    compose_commit,
    list_unselected_modules,
    load_changed_files,
)
from cockpit_tui.checks.file_roles import is_code_path, is_test_module, is_test_path
from cockpit_tui.checks.result_comparison import list_failing_tests
from cockpit_tui.checks.validation import ChangeValidator, ValidationPolicy
from cockpit_tui.records.dispatch import Snapshot

type Side = Literal["base", "change"]
_CACHE_ITEM = "\0experiment"
"""The cache namespace of these results. They may be failures, which the validator must not take for a baseline."""
_MAX_CACHED_CHANGE_COUNT = 32
_changed_files_cache: dict[object, list[ChangedFile]] = {}
"""The syntax rule, the evidence and the merge queue read the same files."""
_STATIC_CHECK_PATTERN = re.compile(
    r"\b(ruff|mypy|pyright|black|isort|flake8|pylint|eslint|prettier|biome|tsc|clippy|rustfmt|gofmt|golangci-lint"
    r"|rubocop|pre-commit|lint|fmt|format|vet|type-?check|types|build)\b"
)
_SUFFIX_PATTERN_BY_RUNNER = {r"pytest|unittest": r"\.py$", r"cargo ": r"\.rs$", r"\bgo test": r"\.go$"}


@dataclass
class Experiment:
    """The combinations of one snapshot's tests and source with those of its own base."""

    validator: ChangeValidator
    snapshot: Snapshot
    policy: ValidationPolicy
    files: list[ChangedFile]
    dependencies: ScriptDependencies
    _commits: dict[object, str] = field(default_factory=dict)

    @classmethod
    async def create_for_snapshot(
        cls, validator: ChangeValidator, snapshot: Snapshot, policy: ValidationPolicy
    ) -> Self:
        object_store = validator.object_store
        dependencies = ScriptDependencies(partial(object_store.read_file, snapshot.base))
        if snapshot.is_empty:
            return cls(validator, snapshot, policy, [], dependencies)
        for check in dict.fromkeys(validator.project_checks):
            await dependencies.trace_command(check, ANY_PATH_PATTERN)
        for check in {*policy.step_checks, *policy.plan_checks, *(check for check, _ in policy.item_checks)}:
            await dependencies.trace_command(check, CHECK_NAME_PATTERN)

        def needs_content(path: str) -> bool:
            return (
                is_code_path(path)
                or has_syntax_rule(path)
                or may_hold_settings(path)
                or path in dependencies.script_paths
            )

        trees = await object_store.get_tree(snapshot.base), await object_store.get_tree(snapshot.commit)
        key = (trees, frozenset(dependencies.script_paths))
        if (files := _changed_files_cache.get(key)) is None:
            files = _changed_files_cache[key] = await load_changed_files(object_store, snapshot, needs_content)
            if len(_changed_files_cache) > _MAX_CACHED_CHANGE_COUNT:
                del _changed_files_cache[next(iter(_changed_files_cache))]
        return cls(validator, snapshot, policy, files, dependencies)

    @cached_property
    def test_files(self) -> list[ChangedFile]:
        """The changed tests, fixtures, golden files, runner settings and check scripts.

        A source file appears with only its inline tests as content, if these changed.
        """
        test_files = []
        for file in self.files:
            if self.is_test_side(file.path):
                test_files.append(file)
            else:
                old, new = (
                    version and FileVersion(version.mode, content=extract_inline_tests(file.path, version.content))
                    for version in (file.old, file.new)
                )
                inline_tests = ChangedFile(file.path, old, new)
                if inline_tests.old_content != inline_tests.new_content:
                    test_files.append(inline_tests)
        return test_files

    @cached_property
    def source_files(self) -> list[ChangedFile]:
        """The changed files that are not on the tests' side. A Rust file needs a change outside its inline tests."""
        return [
            file
            for file in self.files
            if not self.is_test_side(file.path)
            if not file.path.endswith(".rs")
            or split_inline_tests(file.old_content)[0].split() != split_inline_tests(file.new_content)[0].split()
        ]

    @cached_property
    def old_index(self) -> DefinitionIndex:
        return DefinitionIndex({file.path: file.old_content for file in self.test_files if file.old})

    @cached_property
    def new_index(self) -> DefinitionIndex:
        return DefinitionIndex({file.path: file.new_content for file in self.test_files if file.new})

    def is_test_side(self, path: str) -> bool:
        is_check_script = path in self.dependencies.check_script_paths
        return is_test_path(path) or is_dedicated_file(path) or is_check_script

    async def get_base_result(self, command: str) -> CommandResult:
        return await self.run_command(self.snapshot.base, command)

    async def list_test_commands(self, commands: list[str], files: list[ChangedFile] | None = None) -> list[str]:
        """Return the `commands` that may run tests, and with `files`, that may run or read one of those."""
        test_commands = []
        for command in dict.fromkeys(commands):
            suffixes = [suffix for runner, suffix in _SUFFIX_PATTERN_BY_RUNNER.items() if re.search(runner, command)]
            is_other_language = (
                files
                and suffixes
                and not re.search(r"[;|\n]|&&(?!.*\)$)", command)
                and all(is_test_module(file.path) and not re.search("|".join(suffixes), file.path) for file in files)
            )
            is_static = _STATIC_CHECK_PATTERN.search(command) and "test" not in command
            if is_static and (result := await self.get_cached_result(self.snapshot.base, command)):
                is_static = not result.tests
            if not is_other_language and not is_static:
                test_commands.append(command)
        return test_commands

    async def compose_commit(self, *, tests: Side, source: Side, selected: list[ChangedFile] | None = None) -> str:
        """Return a commit with the tests of one side and the source of another.

        With `selected`, the other test modules are left out, unless one of `selected` is a fixture or a setting,
        which any test may read.
        """
        object_store = self.validator.object_store
        selected_paths = frozenset(file.path for file in selected or [])
        if not all(map(is_test_module, selected_paths)):
            selected_paths = frozenset()
        key = (tests, source, selected_paths)
        if key not in self._commits:
            versions = {} if tests == source else self._get_test_versions(tests)
            if selected_paths:
                commands = [*self.validator.project_checks, *self.policy.step_checks]
                commits = [self._get_commit(tests), self._get_commit(source)]
                versions |= dict.fromkeys(
                    await list_unselected_modules(object_store, commits, selected_paths, commands)
                )
            self._commits[key] = await compose_commit(object_store, self._get_commit(source), versions)
        return self._commits[key]

    async def get_cached_result(self, commit: str, command: str) -> CommandResult | None:
        runner = self.validator.check_runner
        return await runner.get_cached_result(commit, command) or await runner.get_cached_result(
            commit, command, _CACHE_ITEM
        )

    async def run_command(self, commit: str, command: str, *, baseline: CommandResult | None = None) -> CommandResult:
        """Return the result of `command` on the tree of `commit`, which is run only once.

        A failure that `baseline` does not have is confirmed by a second run, since it may be flaky. Without a
        `baseline`, a combination of the two sides is expected to fail, which it may do by never ending.
        """
        runner = self.validator.check_runner
        if result := await self.get_cached_result(commit, command):
            return result
        is_combination = commit not in (self.snapshot.base, self.snapshot.commit)
        may_hang = is_combination and not baseline and bool(await self.get_cached_result(self.snapshot.commit, command))
        result = await runner.run_check(commit, command, may_hang=may_hang)
        if baseline and not result.has_timed_out and has_new_failure(baseline, result):
            result = await runner.run_check(commit, command)
        if result.command == command:  # otherwise the setup command failed, which may not be due to the tree
            await runner.cache_result(commit, command, result, "" if result.has_passed else _CACHE_ITEM)
        return result

    def _get_commit(self, side: Side) -> str:
        return self.snapshot.base if side == "base" else self.snapshot.commit

    def _get_test_versions(self, tests: Side) -> dict[str, FileVersion | None]:
        """Return the files that turn the tests of the other side into those of the side `tests`."""
        versions: dict[str, FileVersion | None] = {}
        files_by_path = {file.path: file for file in self.files}
        for test_file in self.test_files:
            file = files_by_path[test_file.path]
            test_version, source_version = (file.old, file.new) if tests == "base" else (file.new, file.old)
            if self.is_test_side(file.path):
                versions[file.path] = test_version
            elif source_version:
                other_content = test_version.content if test_version else b""
                content = replace_inline_tests(file.path, source_version.content, other_content)
                versions[file.path] = FileVersion(source_version.mode, content=content)
        return versions


def has_new_failure(baseline: CommandResult, result: CommandResult) -> bool:
    """Return whether `result` fails in a way that `baseline` does not."""
    if result.has_passed or baseline.has_passed:
        return not result.has_passed
    failing_tests, old_failures = set(list_failing_tests(result)), set(list_failing_tests(baseline))
    return bool(failing_tests - old_failures) or bool(old_failures and not failing_tests)
