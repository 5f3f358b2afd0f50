"""The PM's implementation of `PatternRuntime`, for one turn of a task or for one flow of the whole run."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, cast

from cockpit_tui.checks.evidence import gate
from cockpit_tui.checks.evidence.acceptance import format_refusal
from cockpit_tui.checks.validation import ValidationPolicy
from cockpit_tui.filesystem import is_image
from cockpit_tui.patterns.protocol import (
    AttemptFailedError,
    Candidate,
    Continuation,
    GaveUpError,
    NoValidAnswerError,
    UserInputRequiredError,
    WorkerReply,
)
from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.detected_checks import adopt_package_checks, list_deferred_checks
from cockpit_tui.pm.dispatch import fan_out_items, worker_requirements
from cockpit_tui.pm.dispatch.durable_call import DurableCall, execute_durable_call, update_task_if_turn_active
from cockpit_tui.pm.dispatch.task_acceptance import accept_for_task
from cockpit_tui.pm.routing.router import NoEligibleWorkerError
from cockpit_tui.pm.routing.speculation import Speculation
from cockpit_tui.records.answers import Answer, WorkAnswer
from cockpit_tui.records.base import Tier
from cockpit_tui.records.dispatch import Snapshot, Specialist
from cockpit_tui.records.keys import ITEMS_MEMO_NAME, format_retry_key, join_key
from cockpit_tui.records.parsing import InvalidAnswerError, extract_report_text, parse_answer
from cockpit_tui.records.rows import Dispatch, Issue, Memo, Note, Report, Task
from cockpit_tui.records.text import format_code_block, format_sections, truncate_middle
from cockpit_tui.workspace.transaction import Transaction

MAX_ANSWER_ATTEMPTS = 3
NO_ANSWER_ERRORS = (AttemptFailedError, NoEligibleWorkerError)
"""The worker failed or gave no valid answer, or no worker is eligible. A cap or a rate limit raises neither."""


@dataclass
class DurablePatternRuntime:
    """Stores each result in the workspace under `key_prefix`, so that a flow replays after a kill.

    `PatternRuntime` documents the methods.
    """

    context: RunContext
    key_prefix: str
    task: Task | None = None
    remaining_path_length: float = 0
    """The longest path from `task` to the end of the plan, which orders the requests for seats."""
    _: KW_ONLY
    base_commit_source: Callable[[], str] | None = None
    """Returns the commit that `task` is based on. A flow of the whole run has none, and uses the branch's tip."""
    speculation: Speculation | None = None
    """Set if `task` is stacked on unmerged tasks."""

    def get_base_commit(self) -> str:
        return self.base_commit_source() if self.base_commit_source else self.context.merge_queue.tip_commit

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
        test_change_ids: Sequence[str] = (),
    ) -> WorkerReply[A]:
        definition, images = self.context.assignment_resolver.specialists[specialist], self._list_images()
        if read_only:
            definition = definition.model_copy(update={"tools": [tool for tool in definition.tools if tool != "write"]})
        answer_error: str | None = None
        correction = ""
        for retry_number in range(MAX_ANSWER_ATTEMPTS):
            preferences = worker_requirements.RoutingPreferences(
                author, tuple(avoided_workers), min_tier, preferred_worker, task_kind, bool(images)
            )
            call = DurableCall(
                key=format_retry_key(join_key(self.key_prefix, key), retry_number),
                specialist=definition,
                brief_body=brief + correction,
                answer_type=answer_type,
                snapshot=snapshot,
                get_base_commit=self.get_base_commit,
                requirements=worker_requirements.build_worker_requirements(
                    self.context, self.task, definition, preferences
                ),
                priority=self._get_seat_priority(definition),
                task=self.task,
                speculation=self.speculation,
                items=list(items),
                images=images,
                test_change_ids=list(test_change_ids),
                continuation=continuation,
            )
            dispatch = await execute_durable_call(self.context, call)
            outcome = dispatch.outcome
            assert outcome and outcome.snapshot
            candidate = Candidate(outcome.snapshot, extract_report_text(outcome.text), dispatch.worker, dispatch.key)
            if issubclass(answer_type, WorkAnswer) and outcome.error:
                raise AttemptFailedError(outcome.error, candidate)
            try:
                if outcome.error:
                    raise InvalidAnswerError(outcome.error)
                answer = _parse_answer_or_plain_text(outcome.text, answer_type)
                if isinstance(answer, WorkAnswer) and (question := outcome.question or answer.question):
                    raise UserInputRequiredError(question, candidate)
                if isinstance(answer, WorkAnswer) and answer.gave_up:
                    raise GaveUpError(f"The worker gave up: {answer.gave_up}", candidate)
                if validate_answer and (validation_error := validate_answer(answer)):
                    raise InvalidAnswerError(validation_error)
                return WorkerReply(answer, candidate.report, outcome.snapshot, dispatch.worker, dispatch.key)
            except InvalidAnswerError as error:
                answer_error = str(error)
            follow_up = format_sections(("Your answer could not be used. What to correct", answer_error))
            continuation = Continuation(dispatch.key, follow_up)
            if retry_number or outcome.error:
                avoided_workers, continuation = [*avoided_workers, dispatch.worker], None
            if definition.is_writer and not read_only:
                snapshot = outcome.snapshot
            correction = "\n\n" + format_sections(
                ("The last answer, which could not be used", format_code_block(truncate_middle(outcome.text, 6000))),
                ("What to correct", answer_error),
            )
        raise NoValidAnswerError(
            f"The {specialist} gave no valid answer in {MAX_ANSWER_ATTEMPTS} tries. The last error: {answer_error}"
        )

    async def memoize_async_value[T](self, key: str, compute_value: Callable[[], Awaitable[T]]) -> T:
        workspace, run_id, key = self.context.workspace, self.context.run_id, join_key(self.key_prefix, key)
        if not workspace.find_row(Memo, run_id, key):
            await workspace.add_row(Memo(run=run_id, key=key, value=await compute_value()))
        return cast(T, workspace.get_row(Memo, run_id, key).value)  # Read back, so that a resume gets the same types.

    async def memoize_value[T](self, key: str, compute_value: Callable[[], T]) -> T:
        """Memoize a synchronous function. Even a value from the config needs it, since that may change on resume."""

        async def compute_async_value() -> T:
            return compute_value()

        return await self.memoize_async_value(key, compute_async_value)

    async def validate_snapshot(self, key: str, snapshot: Snapshot) -> str | None:
        async def find_failure() -> str | None:
            context, failure_message = self.context, await self._run_gates(snapshot)
            if failure_message or context.config.review.enabled or not self.task:
                return failure_message
            # No reviewer will accept a test change, so the pattern can correct it within this turn.
            changes = await gate.list_unaccepted_changes(context.validator, snapshot, self.build_validation_policy())
            return format_refusal(accept_for_task(context, self.task, changes))

        return await self.memoize_async_value(key, find_failure)

    async def find_snapshot_failure(self, key: str, snapshot: Snapshot) -> str | None:
        """Validate `snapshot` like `validate_snapshot`, but leave its test changes to the caller."""
        return await self.memoize_async_value(key, lambda: self._run_gates(snapshot))

    async def _run_gates(self, snapshot: Snapshot) -> str | None:
        context = self.context
        # Slow checks run in the merge queue. If they showed a test change there, the reviewer must see it next time.
        needs_suite = bool(self.task and self.task.held_change and self.task.held_change.needs_suite)
        await adopt_package_checks(context, snapshot)
        deferred_checks = await list_deferred_checks(context, snapshot, needs_suite=needs_suite)
        policy = replace(self.build_validation_policy(), deferred_checks=deferred_checks)
        return await gate.find_snapshot_failure(
            context.validator, snapshot, policy, include_project_checks=not snapshot.is_empty
        )

    async def get_diff(self, snapshot: Snapshot) -> str:
        return await self.context.object_store.get_diff(snapshot.base, snapshot.commit)

    async def add_note[N: Note](self, key: str, note: N) -> N:
        run_id, key = self.context.run_id, join_key(self.key_prefix, key)
        note = note.model_copy(update={"run": run_id, "key": key, "task": self.task.key if self.task else ""})

        def store_note(transaction: Transaction) -> Note:
            if isinstance(note, Report):
                return transaction.add_report_version(note)
            if not isinstance(note, Issue):
                return transaction.add_row(note)
            # Users type an issue's key, so it gets a short generated one, which a memo records.
            if memo := transaction.find_row(Memo, run_id, key):
                return transaction.get_row(Issue, run_id, memo.value)
            issue = transaction.add_row(note.model_copy(update={"key": ""}))
            transaction.add_row(Memo(run=run_id, key=key, value=issue.key))
            return issue

        return cast(N, await self.context.workspace.run_transaction(store_note))

    async def list_open_issues(self, key: str) -> list[Issue]:
        def dump_issues() -> list[dict[str, Any]]:
            issues = self.context.workspace.list_rows(Issue, run=self.context.run_id, status=("open", "triaged"))
            return [
                issue.model_dump() for issue in issues if issue.task == self._required_task.key and not issue.question
            ]

        return [Issue.model_validate(issue) for issue in await self.memoize_value(key, dump_issues)]

    async def close_issue(self, issue: Issue, resolution: str) -> None:
        await self.context.workspace.update_row(issue, status="closed", disposition=None, resolution=resolution)

    async def get_eligible_specialists(self) -> dict[str, str]:
        return await self.memoize_value(
            "roster", lambda: worker_requirements.get_eligible_specialists(self.context, self._required_task)
        )

    async def find_available_specialist(self, *specialists: str) -> str:
        available = (name for name in specialists if worker_requirements.is_specialist_available(self.context, name))
        return await self.memoize_value(f"staffed/{'-'.join(specialists)}", lambda: next(available, ""))

    async def select_diverse_workers(self, specialist: str, count: int) -> list[str]:
        # This is only a routing preference, and no part of a request, so it is not memoized.
        role = self.context.assignment_resolver.specialists[specialist].role
        return self.context.worker_services.router.select_diverse_workers(role, count)

    async def record_acceptance(self, dispatch_key: str, *, verified: bool) -> None:
        workspace = self.context.workspace
        await workspace.update_row(workspace.get_row(Dispatch, self.context.run_id, dispatch_key), verified=verified)

    async def save_pattern_state(self, pattern_state: dict[str, Any]) -> None:
        await self.context.workspace.run_transaction(
            lambda transaction: update_task_if_turn_active(
                transaction, self._required_task, pattern_state=pattern_state
            )
        )

    async def load_items(self) -> list[str]:
        return await self.memoize_async_value(
            ITEMS_MEMO_NAME,
            lambda: fan_out_items.list_task_items(self.context, self._required_task, self.get_base_commit()),
        )

    async def check_items(self, key: str, snapshot: Snapshot | None, items: Sequence[str]) -> dict[str, str]:
        commit, item_check = (
            snapshot.commit if snapshot else self.get_base_commit(),
            self._required_task.step.item_check,
        )
        return await self.memoize_async_value(
            key, lambda: fan_out_items.find_failing_items(self.context, commit, item_check, items)
        )

    async def merge_snapshots(
        self, key: str, combined: Snapshot | None, batch: Snapshot, batch_start: Snapshot | None
    ) -> Snapshot | None:
        if combined is None or combined == batch_start:
            return batch

        async def dump_merged_snapshot() -> dict[str, Any] | None:
            merged = await fan_out_items.merge_batch_snapshot(
                self.context, self.key_prefix, combined, batch, batch_start, self.get_base_commit()
            )
            return merged.model_dump() if merged else None

        fields = await self.memoize_async_value(key, dump_merged_snapshot)
        return Snapshot(**fields) if fields else None

    def build_validation_policy(self) -> ValidationPolicy:
        context = self.context
        if not self.task:
            return ValidationPolicy(protected_paths=context.protected_paths)
        step = self.task.step
        items_memo = context.workspace.find_row(Memo, context.run_id, join_key(self.key_prefix, ITEMS_MEMO_NAME))
        return ValidationPolicy(
            step_checks=step.checks,
            protected_paths=context.protected_paths,
            item_checks=[(step.item_check, item) for item in items_memo.value]
            if items_memo and step.item_check
            else [],
            plan_checks=context.plan.checks if context.plan else [],
        )

    @property
    def _required_task(self) -> Task:
        assert self.task, "this method requires the runtime of a task"
        return self.task

    def _get_seat_priority(self, specialist: Specialist) -> tuple[int, float]:
        """Order the run's own flows first, then reviews, then other work, each by the longest remaining path."""
        if not self.task:
            return 0, -self.remaining_path_length
        return 1 if specialist.role == "reviewer" else 2, -self.remaining_path_length

    def _list_images(self) -> list[str]:
        step_images = [self.context.repository.root / name for name in self.task.step.images] if self.task else []
        return [str(path) for path in [*step_images, *map(Path, self.context.run.attachments)] if is_image(path)]


def _parse_answer_or_plain_text[A: Answer](text: str, answer_type: type[A]) -> A:
    """Parse `text` as `answer_type`. For any subclass of `WorkAnswer`, plain text is accepted as the summary."""
    try:
        return parse_answer(text, answer_type)
    except InvalidAnswerError:
        if not issubclass(answer_type, WorkAnswer):
            raise
        return answer_type.model_validate(parse_answer(text, WorkAnswer).model_dump())
