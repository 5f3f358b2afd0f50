"""What the checks and the review established about one task's change."""

from typing import Literal, Self

from cockpit_tui.records.base import Record
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.text import strip_control_characters

TestChangeKind = Literal["fails", "removed", "settings", "unproven", "obsolete_check"]
NO_FAILING_TEST_ID = "no-failing-test"
"""The id of the test change that lets a feature or a bug fix land without a test that fails at the base."""


class TestChange(Record):
    """A change to what the tests require. It lands only if a reviewer, the user or the plan accepts it."""

    id: str
    """The test's id where there is one, and otherwise a stable string without a line break."""
    kind: TestChangeKind
    path: str = ""
    """The file that defines the test or the setting, if that is known. Accepting the file accepts this change."""
    cause_paths: list[str] = []
    """The edited tests and fixtures, if `path` is not one of them. Accepting all of them accepts this change."""
    detail: str = ""
    """An excerpt of the output that shows the change."""
    reason: str = ""
    accepted_by: str = ""
    """A worker's name, `user` or `plan`. Empty until the change is accepted."""


class DetectedCheck(Record):
    """The first result of a detected check that gates only if that result is usable as a baseline."""

    is_static: bool = False
    """Whether it is a format, lint, type or build check."""
    seconds: float = 0
    failure_reason: str | None = None
    """The reason that the check is not enforced, or None if it is."""
    config_digest: str = ""
    """The hash of the project's config files at that time. A check that failed runs again when it changes."""


class SurvivingMutant(Record):
    """A mutation of a changed line that the change's tests do not detect."""

    path: str
    line: int
    description: str

    def format_line(self) -> str:
        return f"{self.path}:{self.line}: {self.description}"


class TaskEvidence(Record):
    proving_tests: list[str] = []
    """The tests and checks that fail on the base's source, and pass with the change."""
    is_unproven: bool = False
    """Whether source code changed, and no test or check tells the result from the base."""
    test_changes: list[TestChange] = []
    mutant_count: int = 0
    """The number of mutants that have been tested."""
    surviving_mutants: list[SurvivingMutant] = []
    resolved_conflicts: list[str] = []
    """Each conflict that had no markers, with its resolution."""
    omitted_files: list[str] = []
    """Each file that a worker made and that did not land, with the reason."""
    uncovered_packages: list[str] = []
    """The directories of the changed packages that no check covers."""
    review_findings: list[str] = []
    """The findings of the reviews that approved the change."""
    worker_warnings: list[str] = []
    reviewed_kind: str = ""
    """The kind that a reviewer gave to a step that has none."""

    def add_test_changes(self, changes: list[TestChange]) -> Self:
        return self.model_copy(update={"test_changes": [*self.test_changes, *changes]})


class HeldChange(Record):
    """A change that was refused only for its test changes. If the user accepts those, it needs no further dispatch."""

    snapshot: Snapshot
    reviewed_by: str
    evidence: TaskEvidence
    needs_suite: bool = False
    """Whether only the whole suite, in the merge queue, showed the test changes."""


def requires_failing_test(kind: str) -> bool:
    """Return whether a step of `kind` needs a test or a check that fails without its change."""
    return kind.strip().lower() in ("feature", "bug")


def format_test_id(name: str) -> str:
    """Return a runner's test name, a path or a command as an id: one line, without empty leading components."""
    return " ".join(strip_control_characters(name).lstrip(":").splitlines()).strip()
