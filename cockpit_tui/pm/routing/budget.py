"""The cost and dispatch caps of one run.

A dispatch's whole allowance is reserved before it starts, so that concurrent dispatches cannot spend the same money.
"""

from collections import deque
from dataclasses import dataclass
from statistics import fmean

from cockpit_tui.queries.dispatch_history import get_highest_cost, list_recent_costs
from cockpit_tui.records.config import LimitsConfig
from cockpit_tui.records.dispatch import DispatchRequest
from cockpit_tui.records.rows import Dispatch, Run
from cockpit_tui.workers.worker import Worker, list_seat_owners
from cockpit_tui.workspace.reader import WorkspaceReader

RECENT_COST_COUNT = 10
MIN_ALLOWANCE_USD = 1.0
"""The minimum for a worker whose cost is unpredictable, so that a budget is not split into shares too small to use."""
ALLOWANCE_GROWTH_FACTOR = 2
ROUNDING_TOLERANCE_USD = 1e-9


@dataclass(frozen=True)
class Reservation:
    """The part of the budget that one running dispatch holds."""

    allowance_usd: float | None
    """The cost at which the agent must stop, or None if a subscription pays or the worker is free."""
    estimate_usd: float = 0
    """The amount that is charged if the agent dies without reporting its cost."""
    is_exclusive: bool = False
    """Whether no other dispatch that costs money may start until this one has ended."""


@dataclass(frozen=True)
class AllowanceStop:
    """The allowance at which the previous dispatch of a call was stopped, and the part of it that was not spent."""

    allowance_usd: float
    unspent_usd: float

    @classmethod
    def from_dispatch(cls, dispatch: Dispatch | None) -> AllowanceStop | None:
        """Return the stop of `dispatch`, or None if it was not stopped at its allowance."""
        if not (dispatch and dispatch.outcome and dispatch.outcome.has_reached_allowance):
            return None
        allowance_usd = dispatch.request.allowance_usd or 0
        return cls(allowance_usd, max(0, allowance_usd - (dispatch.usage.cost_usd or 0)))


class Budget:
    """The reservations and the dispatch count of the run `run_id`."""

    def __init__(
        self, workers: dict[str, Worker], workspace: WorkspaceReader, limits: LimitsConfig, run_id: str
    ) -> None:
        self._workspace, self._limits, self._run_id = workspace, limits, run_id
        self._workers = list(workers.values())
        self.reservations: dict[tuple[str, int], Reservation] = {}
        """The reservation of each seat that this run holds, by worker name and seat number."""
        # Counted here, because the run's row is updated only after a seat has been granted.
        self._dispatch_count = self.get_run().dispatch_count
        self._recent_costs_by_identity = {
            identity: deque(list_recent_costs(workspace, identity, RECENT_COST_COUNT), maxlen=RECENT_COST_COUNT)
            for identity in {worker.identity for worker in workers.values()}
        }
        self._highest_cost_by_identity = {
            identity: get_highest_cost(workspace, identity)
            for identity in {worker.identity for worker in workers.values() if not worker.capabilities.is_stoppable}
        }

    @property
    def reserved_usd(self) -> float:
        return sum(reservation.allowance_usd or 0 for reservation in self.reservations.values())

    def get_run(self) -> Run:
        """Read the run's current row, which has its budget, its cost and its pause flag."""
        return self._workspace.get_row(Run, self._run_id, self._run_id)

    def add_reservation(self, worker: Worker, seat_number: int, reservation: Reservation) -> None:
        """Hold `reservation` for a granted seat, and count its dispatch against `limits.dispatches`."""
        self.reservations[worker.name, seat_number] = reservation
        self._dispatch_count += 1

    def release_reservation(self, worker: Worker, seat_number: int) -> None:
        del self.reservations[worker.name, seat_number]

    def find_pause_reason(self, run: Run) -> str | None:
        """Return why `run`, the current row, may start no dispatch on any worker, or None if it may."""
        resume_command = f"cockpit --resume {run.key}"
        if run.paused_by_user:
            return f"Paused by the user. Continue with: {resume_command}"
        if self._dispatch_count >= self._limits.dispatches:
            return (
                f"The run has used its {self._limits.dispatches} dispatches. "
                f"Raise limits.dispatches, then: {resume_command}"
            )
        return None

    def record_dispatch_cost(self, dispatch: Dispatch) -> None:
        """Add the cost of a finished `dispatch` to the history that later reservations are estimated from."""
        identity, cost_usd = dispatch.identity, dispatch.usage.cost_usd
        # The cost of a stopped dispatch measures its allowance, and not its work.
        if dispatch.status == "done" or (cost_usd and not AllowanceStop.from_dispatch(dispatch)):
            self._recent_costs_by_identity[identity].append(cost_usd)
        if identity in self._highest_cost_by_identity:
            self._highest_cost_by_identity[identity] = max(self._highest_cost_by_identity[identity], cost_usd or 0)

    def is_metered(self, worker: Worker) -> bool:
        """Return whether `worker` is billed by use. If its agent does not say, any reported cost means that it is."""
        if worker.is_metered is None:
            identity = worker.identity
            return bool(self._highest_cost_by_identity.get(identity)) or any(self._recent_costs_by_identity[identity])
        return worker.is_metered

    def can_afford_dispatch(self, worker: Worker, remaining_usd: float, stop: AllowanceStop | None) -> bool:
        """Return whether `remaining_usd` covers a dispatch to `worker` once the running dispatches have ended."""
        if worker.is_metered is False:
            return True
        if remaining_usd <= (stop.unspent_usd if stop else 0) + ROUNDING_TOLERANCE_USD:
            return False
        if not worker.capabilities.is_stoppable:
            return self._highest_cost_by_identity[worker.identity] <= remaining_usd + ROUNDING_TOLERANCE_USD
        return bool(stop) or fmean(self._list_recent_costs(worker) or [0]) <= remaining_usd + ROUNDING_TOLERANCE_USD

    def can_reserve_allowance(self, worker: Worker, remaining_usd: float, stop: AllowanceStop | None) -> bool:
        """Return whether the unreserved part of `remaining_usd` covers the minimum allowance of `worker`."""
        if not (minimum_usd := self.compute_minimum_allowance(worker, remaining_usd, stop)):
            return True
        if any(reservation.is_exclusive for reservation in self.reservations.values()):
            return False
        return minimum_usd + self.reserved_usd <= remaining_usd + ROUNDING_TOLERANCE_USD

    def compute_minimum_allowance(
        self, worker: Worker, remaining_usd: float, stop: AllowanceStop | None = None
    ) -> float:
        """Return the lowest allowance with which a dispatch to `worker` starts, or 0 if it is expected to be free.

        It grows after each `stop`, so that one call is restarted only a few times.
        """
        has_history = bool(self._recent_costs_by_identity[worker.identity])
        may_cost_money = stop or not has_history or self.is_metered(worker) or worker.capabilities.has_price
        if worker.is_metered is False or not may_cost_money:
            return 0
        if not worker.capabilities.is_stoppable:
            minimum_usd = max(self._highest_cost_by_identity[worker.identity], MIN_ALLOWANCE_USD)
        elif costs := self._list_recent_costs(worker):
            minimum_usd = min(max(costs), ALLOWANCE_GROWTH_FACTOR * fmean(costs))  # one outlier must not idle seats
        else:
            minimum_usd = MIN_ALLOWANCE_USD
        if stop:
            minimum_usd = max(minimum_usd, ALLOWANCE_GROWTH_FACTOR * stop.allowance_usd)
        return min(minimum_usd, max(0, remaining_usd))

    def compute_reservation(self, worker: Worker, remaining_usd: float, stop: AllowanceStop | None) -> Reservation:
        """Return the reservation for a free seat of `worker`, for which `can_reserve_allowance` is true.

        The allowance is its minimum, plus an equal share of what remains after the minimum of every free seat.
        """
        if not (minimum_usd := self.compute_minimum_allowance(worker, remaining_usd, stop)):
            # An agent that has never reported a cost may start to, and is then stopped.
            return Reservation(0 if worker.is_metered is None and worker.capabilities.is_stoppable else None)
        unreserved_usd = max(minimum_usd, remaining_usd - self.reserved_usd)
        surplus_usd, free_seat_count = unreserved_usd - minimum_usd, 1
        for other_worker in list_seat_owners(other for other in self._workers if not other.is_misconfigured):
            if other_minimum_usd := self.compute_minimum_allowance(other_worker, remaining_usd):
                used_seat_count = len(other_worker.busy_seats) + (other_worker.account is worker.account)
                seat_count = max(0, other_worker.config.count - used_seat_count)
                surplus_usd -= seat_count * other_minimum_usd
                free_seat_count += seat_count
        allowance_usd = minimum_usd + max(0, surplus_usd) / free_seat_count
        if self._recent_costs_by_identity[worker.identity] or self._highest_cost_by_identity.get(worker.identity):
            return Reservation(allowance_usd, fmean(self._list_recent_costs(worker) or [minimum_usd]))
        # A stoppable agent reports each model call, so one that dies without a cost has made at most one.
        estimate_usd = min(minimum_usd if worker.capabilities.is_stoppable else allowance_usd, remaining_usd / 2)
        if worker.capabilities.has_price and not worker.capabilities.is_stoppable:
            return Reservation(unreserved_usd, estimate_usd, is_exclusive=True)
        return Reservation(allowance_usd, estimate_usd)

    def _list_recent_costs(self, worker: Worker) -> list[float]:
        return list(filter(None, self._recent_costs_by_identity[worker.identity]))


def compute_reduced_allowance(workspace: WorkspaceReader, request: DispatchRequest) -> float | None:
    """Return the proportional share of `request` if the running allowances exceed the remaining budget."""
    if not request.allowance_usd:
        return None
    run = workspace.get_row(Run, request.run, request.run)
    rows = workspace.select_fields(Dispatch, ["$.request.allowance_usd"], run=run.key, status="running")
    reserved_usd: float = sum(allowance_usd or 0 for (allowance_usd,) in rows)
    remaining_usd = max(0, run.budget_usd - run.cost_usd)
    if reserved_usd <= remaining_usd + ROUNDING_TOLERANCE_USD:
        return None
    return request.allowance_usd * remaining_usd / reserved_usd
