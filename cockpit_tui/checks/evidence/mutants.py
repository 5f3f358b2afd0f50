"""The rule that mutants show what the tests miss: running a change's tests on mutations of its source."""

import asyncio
from collections.abc import AsyncGenerator

from cockpit_tui.checkouts.command_runner import CommandResult
from cockpit_tui.checkouts.dependency_setup import hash_dependency_files
from cockpit_tui.checks.evidence.experiment import Experiment, has_new_failure
from cockpit_tui.checks.evidence.mutation_sites import Mutation, list_change_mutations
from cockpit_tui.checks.evidence.trees import FileVersion, compose_commit
from cockpit_tui.checks.executor import CheckRequest
from cockpit_tui.checks.preemptive_executor import PreemptiveCheckExecutor

MIN_TIMEOUT_SECONDS = 3.0
_TIMEOUT_FACTOR = 3
_MAX_WHOLE_SUITE_SECONDS = 10
"""A suite up to this duration runs in full, since a test that the change did not touch may detect a mutant."""


async def iter_mutant_results(
    experiment: Experiment, executor: PreemptiveCheckExecutor, max_count: int
) -> AsyncGenerator[tuple[Mutation, bool]]:
    """Run up to `max_count` mutants of the snapshot in the background, and yield each with whether it survived."""
    mutations = (await asyncio.to_thread(list_change_mutations, experiment.source_files))[:max_count]
    if not mutations:
        return
    commit, control_results = await _run_unmutated_tests(experiment, executor)
    object_store = experiment.validator.object_store
    dependency_digest = await hash_dependency_files(object_store, commit)
    versions = {file.path: file.new for file in experiment.source_files if file.new}
    for mutation in mutations if control_results else []:
        await executor.wait_until_idle()
        version = versions[mutation.path]
        mutant = FileVersion(version.mode, content=mutation.apply_to(version.content))
        mutant_commit = await compose_commit(object_store, commit, {mutation.path: mutant})
        if await hash_dependency_files(object_store, mutant_commit) != dependency_digest:
            continue  # the setup command compiles this file, so the next check would have to run it again
        has_survived = True
        for control in control_results:
            timeout_seconds = MIN_TIMEOUT_SECONDS + _TIMEOUT_FACTOR * control.seconds
            request = CheckRequest(commit=mutant_commit, command=control.command, timeout_seconds=timeout_seconds)
            result = (await executor.run_background_check(request)).command_result
            if not result or result.command != control.command:
                return  # the setup command failed, which says nothing about the tests
            if result.has_timed_out or has_new_failure(control, result):
                has_survived = False
                break
        yield mutation, has_survived


async def _run_unmutated_tests(
    experiment: Experiment, executor: PreemptiveCheckExecutor
) -> tuple[str, list[CommandResult]]:
    """Return the commit that has the change's tests, and the usable result of each test command on it."""
    validator, commit = experiment.validator, experiment.snapshot.commit
    commands = await experiment.list_test_commands([*validator.project_checks, *experiment.policy.step_checks])
    cached_results = [await experiment.get_cached_result(commit, command) for command in commands]
    if not all(cached_results) or sum(result.seconds for result in cached_results if result) > _MAX_WHOLE_SUITE_SECONDS:
        selected = [file for file in experiment.test_files if file.new]
        commit = await experiment.compose_commit(tests="change", source="change", selected=selected)
    results = []
    for command in commands:
        request = CheckRequest(commit=commit, command=command, timeout_seconds=validator.check_runner.timeout_seconds)
        result = await experiment.get_cached_result(commit, command)
        result = result or (await executor.run_background_check(request)).command_result
        if not result or result.command != command or result.has_timed_out:
            return commit, []
        if result.has_passed or "passed" in (result.tests or {}).values():
            results.append(result)
    return commit, sorted(results, key=lambda result: result.seconds)
