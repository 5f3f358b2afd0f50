"""The merge queue: the only writer of a run's branch, which it advances only to trees that passed validation."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from cockpit_tui.checks.commit_message import run_commit_message_hook
from cockpit_tui.checks.evidence.acceptance import format_refusal
from cockpit_tui.checks.evidence.gate import list_unaccepted_changes
from cockpit_tui.checks.pre_commit import run_pre_commit_hook
from cockpit_tui.checks.validation import ChangeValidator, ValidationPolicy
from cockpit_tui.concurrency import await_shielded
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.errors import UserActionRequiredError
from cockpit_tui.records.evidence import TestChange
from cockpit_tui.records.keys import format_backup_tip_ref, format_run_branch
from cockpit_tui.records.text import format_bullets, strip_control_characters
from cockpit_tui.repo.export_lists import merge_export_lists
from cockpit_tui.repo.git import GitError
from cockpit_tui.repo.run_branch import is_branch_being_rebased


class ChangeRejectedError(Exception):
    """A merge conflict or validation failure that prevented a change from landing."""

    def __init__(
        self, message: str, *, conflicted_paths: Sequence[str] = (), test_changes: Sequence[TestChange] = ()
    ) -> None:
        super().__init__(strip_control_characters(message))
        self.conflicted_paths = [strip_control_characters(path) for path in conflicted_paths]
        self.is_conflict = bool(conflicted_paths)
        self.test_changes = list(test_changes)
        """The unaccepted test changes, if they are the only cause."""


@dataclass(eq=False)
class MergeRequest:
    """A change that is waiting to land."""

    snapshot: Snapshot
    commit_message: str
    policy: ValidationPolicy
    second_parent: str | None = None
    """A second parent, which makes the landed commit a merge commit."""
    landed_commit: asyncio.Future[str | None] = field(
        default_factory=lambda: asyncio.get_running_loop().create_future()
    )
    """The result of `land_change`. Canceling it withdraws the request."""
    is_rejected: bool = False
    resolved_paths: list[str] = field(default_factory=list)
    """The export lists that its latest merge resolved. If that merge fails validation, it counts as a conflict."""

    @property
    def is_pending(self) -> bool:
        return not self.landed_commit.done()


type CommitStack = list[tuple[MergeRequest, str]]
"""Requests paired with their commits, each of which is the parent of the next."""


class MergeQueue:
    """A queue that validates pending requests as one batch, and bisects a batch that fails."""

    def __init__(
        self,
        validator: ChangeValidator,
        run_id: str,
        tip_commit: str,
        on_branch_update: Callable[[str, str], Awaitable[None]],
        adopt_branch: Callable[[], Awaitable[str]],
    ) -> None:
        """Create the queue. `on_branch_update` receives the old and the new tip before `land_change` returns.

        `adopt_branch` is called when the user has moved or deleted the branch, and returns its tip.
        """
        self.tip_commit = tip_commit
        self._validator = validator
        self._object_store = validator.object_store
        self._branch, self._backup_ref = format_run_branch(run_id), format_backup_tip_ref(run_id)
        self._adopt_branch = adopt_branch
        self._on_branch_update = on_branch_update
        self._requests: list[MergeRequest] = []
        self._drain_task: asyncio.Task[None] | None = None

    async def land_change(self, request: MergeRequest) -> str | None:
        """Land `request` and return its commit, or None if the branch already contains the whole change.

        Raises `ChangeRejectedError` if the change conflicts or fails validation, and `UserActionRequiredError` if the
        commit-msg hook rejects its message.
        """
        if request.second_parent or not request.snapshot.is_empty:
            message = await run_commit_message_hook(self._validator, request.snapshot, request.commit_message)
            request.commit_message = message
        self._requests.append(request)
        if not self._drain_task or self._drain_task.done():
            self._drain_task = asyncio.create_task(self._drain_requests())
        return await request.landed_commit

    async def close(self) -> None:
        if self._drain_task:
            self._drain_task.cancel()
            await asyncio.wait([self._drain_task])

    async def _drain_requests(self) -> None:
        """Process batches until no request is pending.

        Each iteration lands a batch, rejects a request, halves a failing batch, or adopts a commit of the user.
        """
        failing_batch: list[MergeRequest] = []
        while pending_requests := [request for request in self._requests if request.is_pending]:
            self._requests = pending_requests
            failing_batch = [request for request in failing_batch if request.is_pending]
            batch = failing_batch[: max(1, len(failing_batch) // 2)] or pending_requests.copy()
            try:
                failed_requests = await self._process_batch(batch)
            except Exception as error:
                for request in batch:
                    _resolve_request(request, error)
                failed_requests = []
            if failed_requests:
                failing_batch = failed_requests
            elif any(request.is_rejected for request in batch):
                failing_batch = []  # the rejected request explains the failure, which ends the bisection
            else:
                failing_batch = failing_batch[len(batch) :]

    async def _process_batch(self, batch: list[MergeRequest]) -> list[MergeRequest]:
        """Land `batch` or reject one request. Return the requests that failed together and must be bisected."""
        stack = await self._build_stack(batch)
        if not stack:
            return []
        snapshot = self._get_combined_snapshot(stack)
        tree, failure_message = await run_pre_commit_hook(self._validator, snapshot)
        if not failure_message and tree != await self._object_store.get_tree(snapshot.commit):
            # Each rewrite by the hook belongs in the commit of the task that caused it.
            stack = await self._build_stack([request for request, _ in stack], run_hook=True)
            if not stack:
                return []
        requests = [request for request, _ in stack]
        snapshot, policy = self._get_combined_snapshot(stack), _combine_policies(requests)
        failure_message = failure_message or await self._validator.find_check_failure(
            snapshot, policy, confirm_failure=len(requests) == 1
        )
        test_changes = [] if failure_message else await list_unaccepted_changes(self._validator, snapshot, policy)
        failure_message = failure_message or format_refusal(test_changes)
        if not failure_message:
            if all(request.is_pending for request in requests):
                await await_shielded(self._advance_branch(stack))
            return []
        if len(requests) > 1:
            return requests
        if requests[0].snapshot.base != self.tip_commit:
            failure_message = f"The change fails when merged with the commits that landed meanwhile. {failure_message}"
        error = ChangeRejectedError(
            failure_message, conflicted_paths=requests[0].resolved_paths, test_changes=test_changes
        )
        await self._reject_request(requests[0], error)
        return []

    def _get_combined_snapshot(self, stack: CommitStack) -> Snapshot:
        return Snapshot(commit=stack[-1][1], base=self.tip_commit)

    async def _build_stack(self, batch: list[MergeRequest], *, run_hook: bool = False) -> CommitStack:
        """Commit each request of `batch` on top of the previous one.

        A request that does not apply on top of another waits for the next batch, because the other may still fail.
        """
        stack: CommitStack = []
        for request in batch:
            parent = stack[-1][1] if stack else self.tip_commit
            try:
                stack.append((request, await self._apply_request(request, parent, run_hook=run_hook)))
            except ChangeRejectedError as error:
                if not stack:
                    await self._reject_request(request, error)
        return stack

    async def _apply_request(self, request: MergeRequest, parent: str, *, run_hook: bool) -> str:
        """Return the commit of `request` on top of `parent`, or raise `ChangeRejectedError`."""
        merge_result = await self._object_store.apply_snapshot(request.snapshot, parent)
        tree: str | None = None if merge_result.conflicted_paths else merge_result.tree
        if not tree:
            tree = await merge_export_lists(self._object_store, request.snapshot, parent, merge_result.conflicted_paths)
        if not tree:
            paths = format_bullets(merge_result.conflicted_paths)
            raise ChangeRejectedError(
                f"The change conflicts with the commits that landed meanwhile, in:\n{paths}",
                conflicted_paths=merge_result.conflicted_paths,
            )
        request.resolved_paths = merge_result.conflicted_paths
        commit = await self._create_commit(request, tree, parent)
        if not run_hook:
            return commit
        tree, failure_message = await run_pre_commit_hook(self._validator, Snapshot(commit=commit, base=parent))
        commit = await self._create_commit(request, tree, parent)
        failure_message = failure_message or await self._validator.find_guard_violation(
            Snapshot(commit=commit, base=parent), request.policy
        )
        if failure_message:
            raise ChangeRejectedError(failure_message, conflicted_paths=request.resolved_paths)
        return commit

    async def _create_commit(self, request: MergeRequest, tree: str, parent: str) -> str:
        """Commit `tree` on top of `parent`. Return `parent` in place of an empty commit that is not a merge."""
        if tree == await self._object_store.get_tree(parent) and not request.second_parent:
            return parent
        parents = [parent, request.second_parent] if request.second_parent else [parent]
        return await self._object_store.create_commit(tree, parents, request.commit_message)

    async def _reject_request(self, request: MergeRequest, error: ChangeRejectedError) -> None:
        """Fail `request` with `error`, unless the tip has changed, in which case the next batch retries it."""
        if not await self._refresh_tip():
            request.is_rejected = True
            _resolve_request(request, error)

    async def _refresh_tip(self) -> bool:
        """Adopt any commits that the user added to the branch, and return whether `tip_commit` changed."""
        repository, old_tip = self._object_store.repository, self.tip_commit
        commit, worktree_directory = await repository.get_branch_state(self._branch)
        if worktree_directory:  # updating the ref would leave that working tree out of sync with its HEAD
            raise UserActionRequiredError(
                f"{self._branch} is checked out in {worktree_directory}, so nothing can land. "
                "Run `git switch --detach` there, then resume."
            )
        if is_branch_being_rebased(repository, self._branch):  # finishing or aborting it would overwrite the ref
            raise UserActionRequiredError(
                f"{self._branch} is being rebased, so nothing can land. Finish or abort the rebase, "
                "switch to another branch, then resume."
            )
        if commit != old_tip:
            self.tip_commit = await self._adopt_branch() or old_tip
        return self.tip_commit != old_tip

    async def _advance_branch(self, stack: CommitStack) -> None:
        """Point the branch at the top of `stack`, unless the tip has changed and the stack must be rebuilt."""
        old_tip, new_tip = self.tip_commit, stack[-1][1]
        if await self._refresh_tip():
            return
        try:
            await self._object_store.repository.set_ref(
                f"refs/heads/{self._branch}", new_tip, expected=old_tip, backup_ref=self._backup_ref
            )
        except GitError:
            if await self._refresh_tip():
                return
            raise
        self.tip_commit = new_tip
        await self._on_branch_update(old_tip, new_tip)
        parent = old_tip
        for request, commit in stack:
            _resolve_request(request, None if commit == parent else commit)
            parent = commit


def _combine_policies(requests: list[MergeRequest]) -> ValidationPolicy:
    return ValidationPolicy(
        step_checks=[check for request in requests for check in request.policy.step_checks],
        item_checks=[item_check for request in requests for item_check in request.policy.item_checks],
        accepted_test_ids=[test_id for request in requests for test_id in request.policy.accepted_test_ids],
        # One request's permission to drop a test must not extend to the others in its batch.
        allowed_paths=requests[0].policy.allowed_paths if len(requests) == 1 else [],
    )


def _resolve_request(request: MergeRequest, result: str | Exception | None) -> None:
    if not request.is_pending:
        return
    if isinstance(result, Exception):
        request.landed_commit.set_exception(result)
    else:
        request.landed_commit.set_result(result)
