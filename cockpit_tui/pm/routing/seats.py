"""The priority queue for worker seats. All runs in a process share it, and each is limited by its own budget."""

import asyncio
import heapq
import itertools
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from cockpit_tui.pm.routing.budget import AllowanceStop, Budget, Reservation
from cockpit_tui.pm.routing.router import Router, WorkerRequirements
from cockpit_tui.pm.routing.speculation import SeatRequestWithdrawnError, Speculation
from cockpit_tui.records.config import LimitsConfig
from cockpit_tui.records.errors import RunPausedError
from cockpit_tui.records.rows import Run
from cockpit_tui.records.text import format_bullets, format_usd
from cockpit_tui.workers.worker import Worker, list_seat_owners

BACKOFF_POLL_INTERVAL_SECONDS = 0.25

type Priority = tuple[int, float]
"""A sort key. The request with the lowest value is served first."""


@dataclass(frozen=True)
class Seat:
    """A granted seat of `worker`, with the router's `reason` for selecting that worker."""

    worker: Worker
    number: int
    reason: str
    reservation: Reservation


class _SeatRequest(NamedTuple):
    is_speculative: bool
    priority: Priority
    sequence_number: int
    future: asyncio.Future[Seat | None]
    """Resolved with None when the request's speculation ends."""


class _QueueKey(NamedTuple):
    """The properties that all requests in one queue share, so that only the first needs to be evaluated."""

    budget: Budget
    requirements: WorkerRequirements
    eligible_workers: tuple[Worker, ...]
    stop: AllowanceStop | None
    is_speculative: bool
    keeps_review_seat: bool


class SeatAllocator:
    def __init__(self, router: Router, limits: LimitsConfig) -> None:
        self._router, self._limits = router, limits
        self._queues: dict[_QueueKey, list[_SeatRequest]] = defaultdict(list)
        """Each value is a heap."""
        self._sequence_numbers = itertools.count()
        self._allocation_timer: asyncio.Handle | None = None
        self._running_review_count = 0
        self._blocked_budgets: set[Budget] = set()
        """Those in which a stopped call waits for a larger allowance, which lower priorities must not take."""

    @asynccontextmanager
    async def acquire_seat(
        self,
        budget: Budget,
        requirements: WorkerRequirements,
        token_count: int,
        priority: Priority,
        stop: AllowanceStop | None = None,
        speculation: Speculation | None = None,
    ) -> AsyncIterator[Seat]:
        """Wait for a seat that meets `requirements` and fits a brief of `token_count`, and hold it inside the block.

        `stop` is set if the previous dispatch of the same call was stopped at its allowance.
        Raise `RunPausedError` if the run of `budget` is paused or at a cap, or if waiting cannot yield a worker.
        Raise `SeatRequestWithdrawnError` if `speculation` is invalidated, or if no seat can serve it.
        """
        eligible_workers = tuple(self._router.find_eligible_workers(requirements, token_count))
        key = _QueueKey(budget, requirements, eligible_workers, stop, is_speculative=False, keeps_review_seat=False)
        future = self._enqueue_request(key, priority, speculation)
        try:
            while not (seat := await future):
                future = self._enqueue_request(key, priority, speculation)
            yield seat
        finally:
            # The caller may be canceled after the seat was granted, but before it resumed.
            if future.done() and not future.cancelled() and not future.exception() and (seat := future.result()):
                seat.worker.busy_seats.remove(seat.number)
                self._running_review_count -= requirements.role == "reviewer"
                budget.release_reservation(seat.worker, seat.number)
                self.schedule_allocation()

    def _enqueue_request(
        self, key: _QueueKey, priority: Priority, speculation: Speculation | None
    ) -> asyncio.Future[Seat | None]:
        if speculation and speculation.state == "invalidated":
            raise SeatRequestWithdrawnError
        future: asyncio.Future[Seat | None] = asyncio.get_running_loop().create_future()
        if speculation and speculation.state == "open":
            speculation.seat_futures.append(future)
            keeps_review_seat = speculation.keeps_review_seat and key.requirements.role != "reviewer"
            key = key._replace(is_speculative=True, keeps_review_seat=keeps_review_seat)
        request = _SeatRequest(key.is_speculative, priority, next(self._sequence_numbers), future)
        heapq.heappush(self._queues[key], request)
        self.schedule_allocation()
        return future

    def schedule_allocation(self, delay_seconds: float = 0) -> None:
        """Allocate seats in a later event loop iteration, so that simultaneous requests are served by priority."""
        if self._allocation_timer:
            self._allocation_timer.cancel()
        self._allocation_timer = asyncio.get_running_loop().call_later(delay_seconds, self._allocate_seats)

    def _allocate_seats(self) -> None:
        runs = {budget: budget.get_run() for budget in {key.budget for key in self._queues}}
        self._blocked_budgets.clear()
        # `any` stops at the first queue that is served, and the queues are then sorted again.
        while any(self._serve_queue(key, queue, runs[key.budget]) for key, queue in self._prune_and_sort_queues()):
            self._blocked_budgets.clear()
        # No event marks the end of a backoff.
        if any(worker.fault for key in self._queues for worker in key.eligible_workers):
            self.schedule_allocation(BACKOFF_POLL_INTERVAL_SECONDS)

    def _prune_and_sort_queues(self) -> list[tuple[_QueueKey, list[_SeatRequest]]]:
        """Drop resolved requests and empty queues, and return the other queues ordered by their first request."""
        for key, queue in list(self._queues.items()):
            while queue and queue[0].future.done():
                heapq.heappop(queue)
            if not queue:
                del self._queues[key]
        return sorted(self._queues.items(), key=lambda entry: entry[1][0])

    def _serve_queue(self, key: _QueueKey, queue: list[_SeatRequest], run: Run) -> bool:
        """Grant a seat to the first request in `queue`, or fail them all if `run` must pause. Return False to wait."""
        budget, requirements, eligible_workers, stop, *_ = key
        remaining_usd = run.budget_usd - run.cost_usd
        affordable_workers = [
            worker
            for worker in eligible_workers
            if not worker.is_misconfigured and budget.can_afford_dispatch(worker, remaining_usd, stop)
        ]
        if pause_reason := budget.find_pause_reason(run) or self._find_no_worker_reason(key, run, affordable_workers):
            _fail_requests(queue, partial(RunPausedError, pause_reason))
            return True
        available_workers = [worker for worker in affordable_workers if worker.is_available]
        if not available_workers:
            return False
        idle_workers = [
            worker
            for worker in self._router.filter_preferred_workers(requirements, available_workers, len(queue))
            if worker.next_free_seat is not None
        ]
        if key.is_speculative and idle_workers:
            idle_workers = [worker for worker in idle_workers if self._can_speculate(key, worker)]
            # With no busy seat to wait for, the request would keep a run from ending if its ancestor were halted.
            if not idle_workers and not any(worker.busy_seats for worker in eligible_workers):
                _fail_requests(queue, SeatRequestWithdrawnError)
                return True
        funded_workers = [
            worker
            for worker in idle_workers
            if budget.can_reserve_allowance(worker, remaining_usd, stop)
            and not (budget in self._blocked_budgets and budget.compute_minimum_allowance(worker, remaining_usd, stop))
        ]
        if not funded_workers:
            if stop and idle_workers:
                self._blocked_budgets.add(budget)
            return False
        worker, reason = self._router.select_worker(requirements, funded_workers)
        assert worker.next_free_seat is not None
        seat = Seat(worker, worker.next_free_seat, reason, budget.compute_reservation(worker, remaining_usd, stop))
        worker.busy_seats.add(seat.number)
        self._running_review_count += requirements.role == "reviewer"
        budget.add_reservation(worker, seat.number, seat.reservation)
        queue[0].future.set_result(seat)
        return True

    def _can_speculate(self, key: _QueueKey, worker: Worker) -> bool:
        """Return whether stacked work from the queue `key` may take an idle seat of `worker`."""
        if worker.config.agent == "command" and worker.config.pass_env:  # It may have effects that no rebase undoes.
            return False
        reviewers = self._router.get_workers_with_role("reviewer") if key.keeps_review_seat else []
        idle_seat_count = sum(
            reviewer.config.count - len(reviewer.busy_seats) for reviewer in list_seat_owners(reviewers)
        )
        return worker not in reviewers or idle_seat_count + self._running_review_count > 1

    def _find_no_worker_reason(self, key: _QueueKey, run: Run, affordable_workers: list[Worker]) -> str | None:
        """Return why waiting cannot yield a worker for the queue `key`, or None if it can."""
        resume_command = f"cockpit --resume {run.key}"
        if not affordable_workers and not all(worker.is_misconfigured for worker in key.eligible_workers):
            if key.budget.reserved_usd:
                return None  # The dispatches in progress may lower the cost estimate.
            return (
                f"{format_usd(run.cost_usd)} of {format_usd(run.budget_usd)} is spent, which leaves too little "
                f"for another dispatch. Continue with: {resume_command} --budget USD"
            )
        cutoff_time = time.time() - self._limits.wait_seconds
        if all(not worker.is_available and worker.unavailable_since <= cutoff_time for worker in affordable_workers):
            faults = format_bullets(
                f"{worker.name}: {worker.build_state(run.key).format_fault()}" for worker in key.eligible_workers
            )
            return f"No suitable worker is available:\n{faults}\nThen continue with: {resume_command}"
        return None


def _fail_requests(queue: list[_SeatRequest], create_error: Callable[[], Exception]) -> None:
    for request in queue:
        if not request.future.done():
            request.future.set_exception(create_error())
