"""The interface between the patterns and the PM."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from cockpit_tui.records.answers import Answer
from cockpit_tui.records.base import Tier
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.plan import Step
from cockpit_tui.records.rows import Issue, Note


@dataclass(frozen=True)
class Continuation:
    """A request to continue the conversation of an earlier dispatch."""

    dispatch_key: str
    follow_up: str
    """What the agent needs in addition to that conversation. It replaces the brief."""


@dataclass(frozen=True)
class TaskAssignment:
    """The input of a pattern for one turn of a task."""

    step: Step
    specialist: str
    writes_files: bool
    brief: str
    """The step, and the failure message of the previous turn."""
    snapshot: Snapshot | None
    """The changes from previous turns."""
    failure_message: str
    pattern_state: dict[str, Any]
    continuation: Continuation | None = None
    """The conversation of the previous turn's work, with that turn's failure message."""


@dataclass(frozen=True)
class WorkerReply[A: Answer]:
    answer: A
    report: str
    snapshot: Snapshot
    worker: str
    dispatch_key: str


@dataclass(frozen=True)
class Candidate:
    """The result that a pattern submits for validation: a report and, if the task writes files, a snapshot."""

    snapshot: Snapshot | None
    report: str
    author: str
    dispatch_key: str
    pattern_state: dict[str, Any] = field(default_factory=dict)
    """JSON data that is stored for the next turn, if there is one."""

    @staticmethod
    def from_reply(reply: WorkerReply[Any]) -> Candidate:
        return Candidate(reply.snapshot, reply.report, reply.worker, reply.dispatch_key)


class AttemptFailedError(Exception):
    """A failure that ends the turn and uses an attempt. The next turn starts from `candidate`, and sees `message`."""

    def __init__(self, message: str, candidate: Candidate | None = None) -> None:
        super().__init__(message)
        self.candidate = candidate


class MergeConflictError(AttemptFailedError):
    """A conflict between the candidate and the branch tip. Up to a limit, it uses no attempt."""

    def __init__(self, message: str, conflicted_paths: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.conflicted_paths = conflicted_paths


class UserInputRequiredError(AttemptFailedError):
    """A question for the user, in the message. The task waits for the answer."""


class GaveUpError(AttemptFailedError):
    """The worker's reason that the step cannot be done honestly. The task fails, and is planned again."""


class NoValidAnswerError(AttemptFailedError):
    """A request that got no valid answer. Another attempt would not help, so the task fails."""


class PatternRuntime(Protocol):
    """The operations that a pattern may use.

    Each `key` is a stable name within the turn. A call whose key has a stored result returns it, even after a crash.
    """

    async def request_answer[A: Answer](
        self,
        key: str,
        specialist: str,
        brief: str,
        answer_type: type[A],
        *,
        snapshot: Snapshot | None = None,
        author: str = "",
        avoided_workers: Sequence[str] = (),
        min_tier: Tier | None = None,
        items: Sequence[str] = (),
        validate_answer: Callable[[A], str | None] | None = None,
        preferred_worker: str = "",
        task_kind: str = "",
        read_only: bool = False,
        continuation: Continuation | None = None,
    ) -> WorkerReply[A]:
        """Dispatch `brief` to a worker that acts as `specialist`, and return its reply parsed as `answer_type`.

        Args:
            snapshot: The starting point, by default the base commit. For a writer, it is first rebased on that commit.
            author: The worker under review. The most independent worker gets the dispatch.
            avoided_workers: Workers that get the dispatch only if no other can take it.
            min_tier: The lowest acceptable tier.
            items: The fan-out items of the dispatch.
            validate_answer: A callback that returns an error message, or None for a valid answer.
            preferred_worker: The worker to wait for, if it is available.
            task_kind: The key of the routing history.
            read_only: Whether to remove the write permission, even from a coder.
            continuation: The conversation to continue, whose worker is preferred. It must be of the same `specialist`.
                If it cannot be continued, the worker gets `brief`, which must therefore be complete.

        Raises:
            NoValidAnswerError: The answer is still malformed or invalid after it was sent back with the error.
            AttemptFailedError: The dispatch failed, and `answer_type` is a `WorkAnswer`.
            UserInputRequiredError: The worker asked a question, and `answer_type` is a `WorkAnswer`.
        """

    async def memoize_async_value[T](self, key: str, compute_value: Callable[[], Awaitable[T]]) -> T:
        """Return the JSON value of the first `compute_value` call. Use it for all other inputs to control flow."""

    async def validate_snapshot(self, key: str, snapshot: Snapshot) -> str | None:
        """Run the task's guards and checks on `snapshot`, and return the failure message, or None if they pass.

        Test the result by its truth value, because a memo from an earlier release stores success as "".
        """

    async def get_diff(self, snapshot: Snapshot) -> str:
        """Return the diff of `snapshot` against its base."""

    async def add_note[N: Note](self, key: str, note: N) -> N:
        """Store `note` once, and return the stored row. A report becomes the next version of its name."""

    async def list_open_issues(self, key: str) -> list[Issue]:
        """List the task's issues that are not closed, excluding questions."""

    async def close_issue(self, issue: Issue, resolution: str) -> None: ...

    async def get_eligible_specialists(self) -> dict[str, str]:
        """Map each specialist that can do the task with this pool to its description. The assignee is first."""

    async def find_available_specialist(self, *specialists: str) -> str | None:
        """Return the first of `specialists` whose role some worker has. With review off, `reviewer` is unavailable."""

    async def select_diverse_workers(self, specialist: str, count: int) -> list[str]:
        """Return `count` workers for `specialist` that differ as much as possible, repeated if too few."""

    async def record_acceptance(self, dispatch_key: str, *, verified: bool) -> None:
        """Record for the router whether the result of the dispatch passed validation."""

    async def save_pattern_state(self, pattern_state: dict[str, Any]) -> None:
        """Store the next turn's `pattern_state` now, in case this turn is canceled.

        This changes the input of a resumed turn, so read `task.pattern_state` through `memoize_async_value`.
        """

    async def load_items(self) -> list[str]:
        """Return the step's items. After this call, the task's validation includes the `item_check` of each."""

    async def check_items(self, key: str, snapshot: Snapshot | None, items: Sequence[str]) -> dict[str, str]:
        """Run `item_check` for `items` on `snapshot` or the base commit, and map each failing item to its message."""

    async def merge_snapshots(
        self, key: str, combined: Snapshot | None, batch: Snapshot, batch_start: Snapshot | None
    ) -> Snapshot | None:
        """Return `combined` with the change from `batch_start` to `batch` applied, or None on a conflict."""
