"""The entry points of the evidence rules. Each judges a snapshot against its own base."""

from dataclasses import dataclass

from cockpit_tui.checks.evidence.acceptance import accept_changes, list_open_changes
from cockpit_tui.checks.evidence.base_tests import find_test_changes
from cockpit_tui.checks.evidence.experiment import Experiment
from cockpit_tui.checks.evidence.new_tests import list_proving_tests
from cockpit_tui.checks.evidence.syntax import find_syntax_error
from cockpit_tui.checks.file_roles import is_code_path
from cockpit_tui.checks.validation import ChangeValidator, ValidationPolicy
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.evidence import NO_FAILING_TEST_ID, TaskEvidence, TestChange, requires_failing_test

MAX_PROVING_TEST_COUNT = 50


@dataclass(frozen=True)
class GateResult:
    """The outcome of `judge_snapshot`. The snapshot may land if it has no failure and its test changes are accepted."""

    failure_message: str | None
    evidence: TaskEvidence


async def judge_snapshot(
    validator: ChangeValidator, snapshot: Snapshot, policy: ValidationPolicy, kind: str = ""
) -> GateResult:
    """Put `snapshot` through every gate that needs no reviewer, as the result of a step of `kind`."""
    if failure_message := await find_snapshot_failure(validator, snapshot, policy):
        return GateResult(failure_message, TaskEvidence())
    return GateResult(None, await collect_evidence(validator, snapshot, policy, kind))


async def find_snapshot_failure(
    validator: ChangeValidator, snapshot: Snapshot, policy: ValidationPolicy, *, include_project_checks: bool = True
) -> str | None:
    """Return the failure that nobody can accept: that of a diff guard, a check or the syntax rule."""
    failure_message = await validator.find_guard_violation(snapshot, policy) or await validator.find_check_failure(
        snapshot, policy, include_project_checks=include_project_checks
    )
    if failure_message:
        return failure_message
    experiment = await Experiment.create_for_snapshot(validator, snapshot, policy)
    return await find_syntax_error(validator.check_runner, snapshot, experiment.files)


async def collect_evidence(
    validator: ChangeValidator, snapshot: Snapshot, policy: ValidationPolicy, kind: str, *, is_kind_open: bool = False
) -> TaskEvidence:
    """Return the test changes and the proving tests of `snapshot`, whose checks have passed.

    With `is_kind_open`, a reviewer may still give the step a `kind` that requires a proving test.
    """
    if snapshot.is_empty:
        return TaskEvidence()
    experiment = await Experiment.create_for_snapshot(validator, snapshot, policy)
    test_changes = await find_test_changes(experiment)
    has_changed_code = any(is_code_path(file.path) for file in experiment.source_files)
    proving_tests = []
    if has_changed_code or requires_failing_test(kind) or (is_kind_open and experiment.source_files):
        proving_tests = await list_proving_tests(experiment)
    if requires_failing_test(kind) and not proving_tests:
        test_changes.append(TestChange(id=NO_FAILING_TEST_ID, kind="unproven"))
    return TaskEvidence(
        proving_tests=proving_tests[:MAX_PROVING_TEST_COUNT],
        is_unproven=has_changed_code and not proving_tests,
        test_changes=test_changes,
    )


async def list_unaccepted_changes(
    validator: ChangeValidator, snapshot: Snapshot, policy: ValidationPolicy
) -> list[TestChange]:
    """Return the test changes of `snapshot`, whose checks have passed, that `policy` does not accept."""
    changes = await find_test_changes(await Experiment.create_for_snapshot(validator, snapshot, policy))
    changes = [change for change in changes if change.id not in policy.accepted_test_ids]
    return list_open_changes(accept_changes(changes, policy.allowed_paths, "user", ""))
