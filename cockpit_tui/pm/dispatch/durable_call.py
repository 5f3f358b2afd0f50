"""The durable call: one request has one outcome, however often Cockpit is killed or a worker is unavailable."""

import asyncio
import hashlib
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from cockpit_tui.patterns.protocol import Continuation
from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.dispatch import briefs
from cockpit_tui.pm.dispatch.continuation import compose_follow_up, find_continued_dispatch, format_checkout_changes
from cockpit_tui.pm.dispatch.messages import mark_messages_read, relay_messages
from cockpit_tui.pm.routing.budget import AllowanceStop
from cockpit_tui.pm.routing.router import WorkerRequirements
from cockpit_tui.pm.routing.seats import Priority, Seat
from cockpit_tui.pm.routing.speculation import Speculation
from cockpit_tui.records.answers import Answer, WorkAnswer
from cockpit_tui.records.dispatch import Request, Snapshot, Specialist
from cockpit_tui.records.rows import Dispatch, Task
from cockpit_tui.records.text import CHARS_PER_TOKEN, format_bullets, format_sections
from cockpit_tui.repo.conflicts import format_open_conflicts
from cockpit_tui.workers.worker import Worker
from cockpit_tui.workspace.transaction import Transaction

_WORKER_HEALTH_FIELDS = ("status", "fault_kind", "detail", "until", "is_fault_model_specific", "payer", "quota")
_INTERRUPTED_NOTICE = "A worker was interrupted on this step. Continue from the checkout."
_CONFLICT_INSTRUCTIONS = (
    "The work so far was merged with what has landed since, and these files contain both sides between conflict "
    "markers. Keep the intent of each side, and leave no marker. The work so far is commit {commit}.\n"
)


class ReplayError(Exception):
    """One call key was used for two different requests, which is a bug in a flow."""


@dataclass(frozen=True)
class DurableCall:
    key: str
    specialist: Specialist
    brief_body: str
    answer_type: type[Answer]
    snapshot: Snapshot | None
    """The work to start from. With None, the dispatch starts from the base commit."""
    get_base_commit: Callable[[], str]
    requirements: WorkerRequirements
    priority: Priority
    task: Task | None = None
    speculation: Speculation | None = None
    items: list[str] = field(default_factory=list)
    images: list[str] = field(default_factory=list)
    test_change_ids: list[str] = field(default_factory=list)
    continuation: Continuation | None = None

    @property
    def digest(self) -> str:
        """A hash of the arguments. It excludes all wording, so that editing a prompt breaks no paused run."""
        commit = self.snapshot and self.snapshot.commit
        arguments = (self.specialist.name, self.answer_type.answer_type_id, commit, self.items)
        return hashlib.sha256(repr(arguments).encode()).hexdigest()[:16]


async def execute_durable_call(context: RunContext, call: DurableCall) -> Dispatch:
    """Return the dispatch that has the outcome of `call`, dispatching until there is one."""
    services = context.worker_services
    dispatch = context.workspace.find_latest_row(Dispatch, run=context.run_id, call=call.key)
    if dispatch and dispatch.digest and dispatch.digest != call.digest:
        raise ReplayError(f"The call {call.key!r} has digest {call.digest}, but was stored with {dispatch.digest}.")
    while not dispatch or dispatch.status not in ("done", "failed"):
        partial_work = (
            dispatch.outcome.snapshot if dispatch and dispatch.outcome and call.specialist.is_writer else None
        )
        continued, follow_up = find_continued_dispatch(context, call.specialist, call.continuation, dispatch)
        minimal_brief = briefs.compose_brief(context, call.specialist, call.task, call.brief_body, call.answer_type)
        async with services.seat_allocator.acquire_seat(
            context.budget,
            replace(call.requirements, conversation_worker=continued.worker) if continued else call.requirements,
            len(minimal_brief) // CHARS_PER_TOKEN,
            call.priority,
            AllowanceStop.from_dispatch(dispatch),
            call.speculation,
        ) as seat:
            continued = continued if continued and continued.worker == seat.worker.name else None
            dispatch = await _dispatch_to_seat(context, call, seat, partial_work, continued, follow_up)
            context.budget.record_dispatch_cost(dispatch)
            await _update_worker_health(context, seat.worker, dispatch)
    return dispatch


def update_task_if_turn_active(transaction: Transaction, task: Task, **fields: Any) -> bool:
    """Set `fields` on `task` and return True, unless the user or a replan has ended its turn in the meantime."""
    stored_task = transaction.get_row(Task, task.run, task.key)
    is_active = stored_task.turn == task.turn and stored_task.status in ("pending", "running", "blocked")
    is_active = is_active and not stored_task.is_checked_out
    if is_active:
        transaction.update_row(stored_task, **fields)
    return is_active


async def _dispatch_to_seat(
    context: RunContext,
    call: DurableCall,
    seat: Seat,
    partial_work: Snapshot | None,
    continued: Dispatch | None,
    follow_up: str,
) -> Dispatch:
    """Store and execute one dispatch. The base commit and the brief are read only now, so that neither is stale."""
    worker = seat.worker
    start, conflicts = await _prepare_start_snapshot(context, call, partial_work)
    changes = await format_checkout_changes(context, continued, start) if continued else ""
    run, task = context.run, call.task and context.workspace.get_row(Task, call.task.run, call.task.key)
    interruption = format_sections(
        ("Interrupted work", _INTERRUPTED_NOTICE if partial_work and not partial_work.is_empty else "")
    )
    body = "\n\n".join(filter(None, (call.brief_body, interruption, conflicts))).strip()
    brief = briefs.compose_brief(context, call.specialist, task, body, call.answer_type, worker.capabilities)
    request = Request(
        specialist=call.specialist,
        start=start,
        attempt=task.failure_count + 1 if task else 1,
        items=call.items,
        named_paths=task.step.files if task and call.specialist.is_writer else [],
        images=call.images,
        test_change_ids=call.test_change_ids,
        allowance_usd=seat.reservation.allowance_usd,
        structured=not issubclass(call.answer_type, WorkAnswer),
        conversation_id=uuid.uuid4().hex if worker.capabilities.conversation_patterns else "",
        continued_conversation_id=continued.request.conversation_id if continued else "",
    )
    new_row = Dispatch(
        run=run.key,
        call=call.key,
        digest=call.digest,
        task=task.key if task else "",
        kind=call.requirements.task_kind,
        worker=worker.name,
        identity=worker.identity,
        seat=seat.number,
        reason=seat.reason,
        metered=context.budget.is_metered(worker),
        reserved_usd=seat.reservation.estimate_usd,
        request=request,
    )

    def store_dispatch(transaction: Transaction) -> Dispatch:
        transaction.update_row(run, dispatch_count=lambda count: count + 1)
        if call.task:
            update_task_if_turn_active(
                transaction,
                call.task,
                status="running",
                phase="working",
                detail=f"{worker.name} is working as {call.specialist.name}, attempt {request.attempt}",
                attempts=request.attempt,
                worker=lambda previous_worker: worker.name if call.requirements.is_task_work else previous_worker,
                started=lambda started: started or time.time(),
            )
        if task and task.has_unread_message and call.requirements.is_task_work:
            mark_messages_read(transaction, task)
        return transaction.add_row(new_row)

    dispatch = await context.workspace.run_transaction(store_dispatch)
    executor_request = dispatch.build_executor_request(
        brief=brief,
        follow_up=compose_follow_up(context, task, [follow_up, changes, conflicts]) if continued else "",
        answer_schema=call.answer_type.get_json_schema() if request.structured else {},
        run_base=context.run.base,
        setup_timeout_seconds=context.validator.check_runner.timeout_seconds,
    )
    relay_task = asyncio.create_task(
        relay_messages(context, executor_request, run, task, is_author=call.requirements.is_task_work)
    )
    try:
        return await context.worker_services.execute_dispatch(dispatch, executor_request)
    finally:
        relay_task.cancel()


async def _prepare_start_snapshot(
    context: RunContext, call: DurableCall, partial_work: Snapshot | None
) -> tuple[Snapshot, str]:
    """Return the snapshot that the dispatch starts from, and the brief's section about its conflicts."""
    base_commit = call.get_base_commit()
    snapshot = partial_work or call.snapshot or Snapshot(commit=base_commit, base=base_commit)
    if not call.specialist.is_writer:
        return snapshot, ""
    rebased_snapshot, conflicted_paths = await context.object_store.rebase_snapshot(snapshot, base_commit)
    markerless_paths = {
        path for conflict in rebased_snapshot.conflicts if not conflict.resolution for path in conflict.paths
    }
    marked_paths = [path for path in conflicted_paths if path not in markerless_paths]
    instructions = _CONFLICT_INSTRUCTIONS.format(commit=snapshot.commit) + format_bullets(marked_paths)
    conflicts = f"{instructions if marked_paths else ''}\n\n{format_open_conflicts(rebased_snapshot.conflicts)}"
    return rebased_snapshot, format_sections(("Conflicts to resolve first", conflicts.strip()))


async def _update_worker_health(context: RunContext, worker: Worker, dispatch: Dispatch) -> None:
    """Apply `dispatch` to `worker`, and store each state that this changes among the workers of its account."""
    workers = worker.account.workers

    def dump_states() -> list[dict[str, Any]]:
        states = (member.build_state(context.run_id) for member in workers)
        return [{name: getattr(state, name) for name in _WORKER_HEALTH_FIELDS} for state in states]

    def store_states(transaction: Transaction) -> None:
        for member, fields in zip(workers, dump_states(), strict=True):
            transaction.update_row(member.build_state(context.run_id), **fields)

    had_fault, previous_states = worker.fault is not None, dump_states()
    worker.record_dispatch(dispatch)
    if had_fault or dump_states() != previous_states:
        await context.workspace.run_transaction(store_states)
