"""Running a task's turn on top of the snapshots that its unmerged ancestors have submitted.

A turn never waits for another task. It is *suspended*: its flow returns, and the scheduler starts it again later, when
it replays its stored results. If an ancestor is rejected before the task's review, the task is *restacked*: its next
turn rebases the same candidate, and needs a worker only if that conflicts or fails.
"""

from dataclasses import dataclass, field
from typing import Any

from cockpit_tui.patterns.protocol import (
    AttemptFailedError,
    Candidate,
    MergeConflictError,
    NoValidAnswerError,
    UserInputRequiredError,
)
from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.dispatch.durable_call import update_task_if_turn_active
from cockpit_tui.pm.dispatch.pattern_runtime import DurablePatternRuntime
from cockpit_tui.pm.routing.speculation import Speculation
from cockpit_tui.pm.tasks.scheduler import is_task_stopped
from cockpit_tui.pm.tasks.submissions import merge_submitted_snapshots
from cockpit_tui.queries.tasks import list_unmerged_dependencies
from cockpit_tui.records import keys
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.evidence import TaskEvidence
from cockpit_tui.records.rows import Memo, Task
from cockpit_tui.workspace.transaction import Transaction

_RESTACK_MESSAGE = "A step that this one depends on was reworked, and the work so far conflicts with its new version."


class ChecksFailedError(AttemptFailedError):
    """A failure of the guards or the checks, which a rejected ancestor's snapshot may have caused."""


class TurnInterruptedError(Exception):
    """The turn cannot continue on its stack, and the task's row already says how it continues."""


@dataclass
class TaskStack:
    """The unmerged `ancestors`, in dependency order, on which one flow of `task` started. There may be none."""

    context: RunContext
    task: Task
    ancestors: list[Task]
    speculation: Speculation | None = field(default=None, init=False)
    is_suspended: bool = field(default=False, init=False)
    """Whether the flow has ended, and the turn continues once the ancestors have landed or one is rejected."""
    _stack_commit: str = field(default="", init=False)
    _is_restacked: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        if self.ancestors:
            self.speculation = Speculation(keeps_review_seat=self.context.config.review.enabled)

    def get_base_commit(self) -> str:
        """Return the commit that the task's next dispatch is based on."""
        is_stacked = self.speculation and self.speculation.state != "confirmed"
        return self._stack_commit if is_stacked else self.context.merge_queue.tip_commit

    def update_speculation(self, tasks: dict[str, Task]) -> None:
        """Confirm or invalidate the speculation, according to the current rows in `tasks`."""
        if not self.speculation or self.speculation.state != "open":
            return
        if any(_is_rejected(tasks.get(key), commit) for key, commit in self._get_submitted_commits().items()):
            self.speculation.resolve_state("invalidated")
        elif all(tasks[ancestor.key].status == "done" for ancestor in self.ancestors):
            self.speculation.resolve_state("confirmed")

    async def prepare_base_commit(self, *, writes_files: bool) -> None:
        """Merge the ancestors' snapshots. Suspend the turn if they conflict, or if the task only reports."""
        if not self.ancestors:
            return
        context, snapshots = self.context, filter(None, (ancestor.unmerged_snapshot for ancestor in self.ancestors))
        commit = None
        if writes_files:  # No check could detect that a report describes a rejected snapshot.
            commit = await merge_submitted_snapshots(context.object_store, context.merge_queue.tip_commit, snapshots)
        if not commit:
            self.is_suspended = True
            await self._update_task(status="pending", phase=None, detail="")
            raise TurnInterruptedError
        self._stack_commit, key = commit, keys.format_stack_key(self.task, commit)
        await context.workspace.add_row(Memo(run=self.task.run, key=key, value=self._get_submitted_commits()))

    async def find_restacked_candidate(self, runtime: DurablePatternRuntime) -> Candidate | None:
        """Return the previous turn's candidate on the current base, if it was restacked and does not conflict."""
        context, task = self.context, self.task
        memo_key = keys.join_key(runtime.key_prefix, keys.RESTACK_MEMO_NAME)
        memo = context.workspace.find_row(Memo, task.run, memo_key) if task.turn > 1 else None
        if not memo or not (previous_snapshot := task.snapshot):
            return None

        async def dump_rebased_snapshot() -> dict[str, Any] | None:
            snapshot, conflicts = await context.object_store.rebase_snapshot(previous_snapshot, self.get_base_commit())
            if conflicts:
                return None
            await context.repository.set_ref(keys.format_restack_ref(task.run, runtime.key_prefix), snapshot.commit)
            return snapshot.model_dump()

        fields = await runtime.memoize_async_value(keys.RESTACK_SNAPSHOT_MEMO_NAME, dump_rebased_snapshot)
        if not fields:
            return None
        if task.step.pattern == "fan_out":
            await runtime.load_items()
        self._is_restacked = True
        return Candidate(Snapshot(**fields), **memo.value, pattern_state=task.pattern_state)

    async def restack_if_outdated(self, candidate: Candidate) -> None:
        """Restack `candidate` if it is based on a rejected snapshot. A replay keeps one that it has submitted."""
        if self.task.submitted_turn != self.task.turn and self._is_outdated(candidate):
            await self._restack_candidate(candidate)
            raise TurnInterruptedError

    async def require_landed_ancestors(self, candidate: Candidate, **accepted_fields: Any) -> None:
        """Suspend the turn, with `accepted_fields` stored, unless every dependency has landed.

        The merge queue rebases and checks a change, but an empty snapshot does not enter it, and is restacked.
        """
        if candidate.snapshot and candidate.snapshot.is_empty and self._is_outdated(candidate):
            await self._restack_candidate(candidate)
            raise TurnInterruptedError
        if await self._suspend_while_stacked("accepted, and waits for its dependencies to land", accepted_fields):
            raise TurnInterruptedError

    async def classify_failure(self, failure: AttemptFailedError, candidate: Candidate | None) -> bool | None:
        """Return whether `failure` may use an attempt, or None if the turn was suspended or restacked instead.

        A rejected ancestor may be the cause, so a failure of stacked work counts only once its ancestors have landed.
        """
        if not candidate or isinstance(failure, UserInputRequiredError | NoValidAnswerError | MergeConflictError):
            return True
        if self._is_outdated(candidate):
            if not isinstance(failure, ChecksFailedError):
                return False
            await self._restack_candidate(candidate)
            return None
        detail = "rejected, and waits for its dependencies, which may be the cause"
        if self.ancestors and await self._suspend_while_stacked(detail, {"submitted_snapshot": None}):
            return None
        return not self._is_restacked

    async def handle_withdrawn_request(self, candidate: Candidate | None) -> None:
        """End a flow whose request for a seat was withdrawn. It has a `candidate` if that was for the review."""
        self.is_suspended = bool(self.speculation and self.speculation.state != "invalidated")
        if candidate and not self.is_suspended:
            await self._restack_candidate(candidate)
        else:
            await self._update_task(status="pending", phase=None, detail="")

    def _get_submitted_commits(self) -> dict[str, str]:
        return {task.key: task.submitted_snapshot.commit for task in self.ancestors if task.submitted_snapshot}

    def _is_outdated(self, candidate: Candidate) -> bool:
        """Return whether the base of `candidate` contains a snapshot that has been rejected."""
        workspace, task = self.context.workspace, self.task
        key = candidate.snapshot and keys.format_stack_key(task, candidate.snapshot.base)
        memo = workspace.find_row(Memo, task.run, key) if key else None
        commits: dict[str, str] = memo.value if memo else {}
        return any(_is_rejected(workspace.find_row(Task, task.run, key), commit) for key, commit in commits.items())

    async def _suspend_while_stacked(self, detail: str, fields: dict[str, Any]) -> bool:
        """Suspend the turn with `detail` and `fields`, and return True, if a dependency has not landed."""
        workspace = self.context.workspace
        # A replan may have added a dependency during the turn.
        if list_unmerged_dependencies(workspace, workspace.get_row(Task, self.task.run, self.task.key)):
            self.is_suspended = True
            await self._update_task(status="running", phase="stacked", detail=detail, **fields)
        return self.is_suspended

    async def _restack_candidate(self, candidate: Candidate) -> None:
        task = self.task
        memo = Memo(
            run=task.run,
            key=keys.join_key(keys.format_turn_prefix(task, task.turn + 1), keys.RESTACK_MEMO_NAME),
            value={"report": candidate.report, "author": candidate.author, "dispatch_key": candidate.dispatch_key},
        )

        def start_next_turn(transaction: Transaction) -> None:
            if update_task_if_turn_active(
                transaction,
                task,
                turn=task.turn + 1,
                status="pending",
                phase=None,
                detail="its work is kept, and is rebased once its dependency is reworked",
                snapshot=candidate.snapshot,
                submitted_snapshot=None,
                pattern_state=candidate.pattern_state or task.pattern_state,
                failure_message=_RESTACK_MESSAGE,
                reviewed_by="",
                evidence=TaskEvidence(),
            ):
                transaction.add_row(memo)

        await self.context.workspace.run_transaction(start_next_turn)

    async def _update_task(self, **fields: Any) -> None:
        await self.context.workspace.run_transaction(
            lambda transaction: update_task_if_turn_active(transaction, self.task, **fields)
        )


def _is_rejected(task: Task | None, submitted_commit: str) -> bool:
    """Return whether the snapshot `submitted_commit` of `task` has not landed, and no longer can."""
    if not task or is_task_stopped(task):
        return True
    snapshot = task.submitted_snapshot if task.status == "done" else task.unmerged_snapshot
    return not snapshot or snapshot.commit != submitted_commit
