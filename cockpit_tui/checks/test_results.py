"""The outcomes of the tests that one command ran."""

from collections import Counter
from dataclasses import dataclass, field

MAX_TEST_COUNT = 200_000
_MAX_MESSAGE_LENGTH = 4000
_OUTCOME_PRECEDENCE = ("skipped", "passed", "failed", "listed", "unloadable")


@dataclass
class TestResults:
    """Results by test id. An id starts with the test's file or package and `::`, where the runner reports one."""

    outcomes: dict[str, str] = field(default_factory=dict)
    """`passed`, `failed`, `skipped`, or `unloadable` for a file or package that failed to build or to be collected."""
    messages: dict[str, str] = field(default_factory=dict)
    """The error or the reason of each test that did not pass."""
    _id_counts: Counter[str] = field(default_factory=Counter)

    def add_result(self, test_id: str, outcome: str, message: str = "") -> str:
        """Add a test, and return its id. A repeated `test_id` is numbered, so that one test cannot mask another."""
        self._id_counts[test_id] += 1
        count = self._id_counts[test_id]
        unique_id = test_id if count == 1 else f"{test_id}[#{count}]"
        self.update_result(unique_id, outcome, message)
        return unique_id

    def update_result(self, test_id: str, outcome: str, message: str = "") -> None:
        """Store `outcome` for `test_id`, unless it has one of higher precedence (failed, passed, skipped)."""
        if len(self.outcomes) >= MAX_TEST_COUNT and outcome in ("passed", "skipped"):
            return
        self.outcomes[test_id] = max(outcome, self.outcomes.get(test_id, outcome), key=_OUTCOME_PRECEDENCE.index)
        if message and outcome != "passed":
            self.messages[test_id] = message[-_MAX_MESSAGE_LENGTH:]

    def merge_results(self, other: TestResults) -> None:
        """Add the results of `other`, which may be a second report of the same tests."""
        for test_id, outcome in other.outcomes.items():
            self.update_result(test_id, outcome, other.messages.get(test_id, ""))
