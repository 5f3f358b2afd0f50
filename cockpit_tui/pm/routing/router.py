"""Worker selection, in this order: the user's assignment, role and capabilities, availability and load, history."""

from dataclasses import dataclass
from itertools import cycle, islice

from cockpit_tui.config.assignment import select_by_role
from cockpit_tui.pm.routing.forecast import Forecast, compute_forecasts
from cockpit_tui.pm.routing.history import OutcomeHistory
from cockpit_tui.pm.routing.scores import (
    ROUTING_WEIGHTS_BY_PROFILE,
    RoutingWeights,
    compute_worker_scores,
    get_max_cost,
    get_tier_index,
)
from cockpit_tui.records.base import TIERS, Role, Tier
from cockpit_tui.records.config import Config
from cockpit_tui.records.errors import RunFailedError
from cockpit_tui.records.text import format_usd
from cockpit_tui.workers.worker import Worker
from cockpit_tui.workspace.reader import WorkspaceReader

SCORE_TOLERANCE = 0.1
"""The minimum score gain that justifies leaving a seat idle."""
MIN_OUTCOMES_TO_SKIP_WORKER = 5
"""The minimum number of outcomes before a worker is left idle because of its success rate."""
INDEPENDENCE_LABELS = (
    "the same worker, in a fresh dispatch",
    "another worker on the same model",
    "another model",
    "another vendor",
)


@dataclass(frozen=True)
class WorkerRequirements:
    """The constraints and preferences of one dispatch."""

    role: Role
    preferred_tier: Tier
    """The tier to aim for when the result is not validated, so that no history applies."""
    task_kind: str = ""
    minimum_tier: Tier = "fast"
    """The dispatch waits for this tier or a higher one, or otherwise for the highest available tier."""
    is_task_work: bool = False
    """Whether the dispatch implements a task. Its result is validated, so the worker is selected by history."""
    assigned_worker: str = ""
    """The worker that the user chose."""
    preferred_worker: str = ""
    conversation_worker: str = ""
    """The worker that can continue an earlier conversation, which costs less than any new one."""
    author: str = ""
    """The worker whose result the dispatch reviews."""
    avoided_workers: tuple[str, ...] = ()
    failed_workers: tuple[str, ...] = ()
    """The worker of each failed attempt."""
    is_last_attempt: bool = False
    requires_images: bool = False


class NoEligibleWorkerError(RunFailedError):
    """A dispatch whose requirements no configured worker meets."""


class Router:
    def __init__(self, config: Config, workers: dict[str, Worker], reader: WorkspaceReader) -> None:
        self._workers = workers
        self._weights = ROUTING_WEIGHTS_BY_PROFILE[config.routing.profile]
        self._history = OutcomeHistory(reader, (worker.identity for worker in workers.values()))
        self._forecast_cache: dict[tuple[str, bool], tuple[int, dict[str, Forecast]]] = {}
        """The history version and the forecasts, by task kind and `is_retry`."""

    def get_workers_with_role(self, role: Role) -> list[Worker]:
        return select_by_role(self._workers.values(), role, lambda worker: worker.config.roles)

    def find_eligible_workers(self, requirements: WorkerRequirements, token_count: int) -> list[Worker]:
        """Return the workers, busy or idle, that meet `requirements` and fit a brief of `token_count`.

        Raise `NoEligibleWorkerError` if there is none.
        """
        role = requirements.role
        assigned_worker = self._workers.get(requirements.assigned_worker)
        if assigned_worker:
            account_workers = assigned_worker.account.workers
            workers = [worker for worker in account_workers if worker is assigned_worker or worker.config.fallback]
        else:
            workers = self.get_workers_with_role(role)
        if not workers:
            raise NoEligibleWorkerError(f"No worker is a {role}. Add {role!r} to a worker's `roles`.")
        if requirements.requires_images:
            workers = [worker for worker in workers if worker.capabilities.supports_images]
        if not workers:
            raise NoEligibleWorkerError(f"No {role} can see images. Add one, or set `images = true` on one that can.")
        workers = [worker for worker in workers if worker.capabilities.context_window >= token_count]
        if not workers:
            raise NoEligibleWorkerError(
                f"The brief is about {token_count:,} tokens, more than the `context_window` of any {role}."
            )
        return workers

    def filter_preferred_workers(
        self, requirements: WorkerRequirements, available_workers: list[Worker], waiting_count: int = 1
    ) -> list[Worker]:
        """Return the `available_workers` to wait for, even if another has an idle seat sooner.

        `waiting_count` is the number of queued dispatches with these `requirements`.
        """
        if assigned_workers := [worker for worker in available_workers if worker.name == requirements.assigned_worker]:
            return assigned_workers
        workers = [
            worker
            for worker in available_workers
            if not worker.is_on_standby or worker.name == requirements.conversation_worker
        ] or available_workers
        if author := self._workers.get(requirements.author):
            max_level = max(get_independence_level(author, worker) for worker in workers)
            workers = [worker for worker in workers if get_independence_level(author, worker) == max_level]
        workers = [worker for worker in workers if worker.name not in requirements.avoided_workers] or workers
        for preferred_name in (requirements.conversation_worker, requirements.preferred_worker):
            if preferred_workers := [worker for worker in workers if worker.name == preferred_name]:
                return preferred_workers
        workers = self._filter_by_tier(requirements, workers)
        workers = [worker for worker in workers if not worker.has_low_quota] or workers
        if requirements.is_task_work and len(workers) > 1:
            return self._filter_by_score(requirements, workers, waiting_count)
        return workers

    def select_worker(self, requirements: WorkerRequirements, idle_workers: list[Worker]) -> tuple[Worker, str]:
        """Return the best of `idle_workers`, and the reason to show to the user."""
        is_assigned = requirements.assigned_worker in self._workers
        if not is_assigned and requirements.conversation_worker == idle_workers[0].name:
            return idle_workers[0], "continues its conversation"
        if requirements.is_task_work and not is_assigned and requirements.preferred_worker != idle_workers[0].name:
            return self._select_by_history(requirements, idle_workers)
        preferred_tier_index = TIERS.index(requirements.preferred_tier)

        def compute_rank(worker: Worker) -> tuple[int, float, int]:
            tier_index = get_tier_index(worker)
            return abs(tier_index - preferred_tier_index), _get_load(worker), -tier_index

        worker = min(idle_workers, key=compute_rank)
        if requirements.assigned_worker == worker.name:
            return worker, "explicitly assigned"
        if is_assigned:
            return worker, f"fallback for {requirements.assigned_worker}"
        if author := self._workers.get(requirements.author):
            return worker, INDEPENDENCE_LABELS[get_independence_level(author, worker)]
        if requirements.preferred_worker == worker.name:
            return worker, "selected for model diversity"
        if requirements.minimum_tier == "strong":
            return worker, "highest available tier"
        if len(idle_workers) == 1:
            return worker, "only eligible idle worker"
        return worker, f"nearest to the {requirements.preferred_tier} tier, and least busy"

    def select_diverse_workers(self, role: Role, worker_count: int) -> list[str]:
        """Return `worker_count` names of workers with `role` that differ as much as possible, highest tier first.

        Names repeat if there are too few workers, and are empty if there is none.
        """
        usable_workers = [worker for worker in self.get_workers_with_role(role) if not worker.is_misconfigured]
        remaining_workers = [worker for worker in usable_workers if not worker.is_on_standby] or usable_workers
        selected_workers: list[Worker] = []

        def compute_diversity_rank(worker: Worker) -> tuple[int, int]:
            min_level = min((get_independence_level(worker, other) for other in selected_workers), default=0)
            return min_level, get_tier_index(worker)

        while remaining_workers and len(selected_workers) < worker_count:
            worker = max(remaining_workers, key=compute_diversity_rank)
            selected_workers.append(worker)
            remaining_workers.remove(worker)
        names = [worker.name for worker in selected_workers] or [""]
        return list(islice(cycle(names), worker_count))

    def _filter_by_tier(self, requirements: WorkerRequirements, workers: list[Worker]) -> list[Worker]:
        """Keep the `workers` at or above the minimum tier and above the tiers that failed, or else the top tier."""
        top_tier = max(map(get_tier_index, workers))
        required_tier = min(TIERS.index(requirements.minimum_tier), top_tier)
        retry_tiers = [get_tier_index(worker) + 1 for worker in self._get_failed_workers(requirements)]
        escalated_tier = min(max([required_tier, *retry_tiers]), top_tier)
        untried_workers = [
            worker
            for worker in workers
            if get_tier_index(worker) >= escalated_tier and worker.name not in requirements.failed_workers
        ]
        # Once every worker of the top tier has failed, a lower tier may be the most likely to succeed.
        return untried_workers or [worker for worker in workers if get_tier_index(worker) >= required_tier]

    def _filter_by_score(
        self, requirements: WorkerRequirements, workers: list[Worker], waiting_count: int
    ) -> list[Worker]:
        """Drop the `workers` whose measured disadvantage exceeds the cost of waiting for the best worker."""
        forecasts = self._get_forecasts(requirements)
        scores = self._compute_scores(requirements, forecasts, self._weights)
        unit_cost = get_max_cost(forecasts)
        best_worker = min(workers, key=scores.__getitem__)
        best_forecast = forecasts[best_worker]

        def compute_measured_disadvantage(worker: Worker) -> float:
            forecast = forecasts[worker]
            price_gap = (forecast.expected_cost - best_forecast.expected_cost) / unit_cost
            performance_gap = scores[worker] - scores[best_worker] - price_gap
            # A gap that rests only on priors counts in the worker's favor, but never against it.
            if not (forecast.is_priced and best_forecast.is_priced):
                price_gap = min(price_gap, 0)
            if forecast.attempt_count < MIN_OUTCOMES_TO_SKIP_WORKER and not requirements.failed_workers:
                performance_gap = min(performance_gap, 0)
            return price_gap + performance_gap

        max_disadvantage = SCORE_TOLERANCE + self._weights.wait_cost * waiting_count / best_worker.config.count
        return [worker for worker in workers if compute_measured_disadvantage(worker) <= max_disadvantage]

    def _select_by_history(self, requirements: WorkerRequirements, idle_workers: list[Worker]) -> tuple[Worker, str]:
        forecasts = self._get_forecasts(requirements)

        def select_best_worker(weights: RoutingWeights) -> Worker:
            scores = self._compute_scores(requirements, forecasts, weights)
            return min(idle_workers, key=lambda worker: (round(scores[worker], 2), _get_load(worker)))

        worker = select_best_worker(self._weights)
        if requirements.failed_workers:
            failed_workers = self._get_failed_workers(requirements)
            is_escalation = all(get_tier_index(worker) > get_tier_index(other) for other in failed_workers)
            reason = f"{'higher tier' if is_escalation else 'fallback'} after {requirements.failed_workers[-1]} failed"
        elif len(idle_workers) == 1:
            reason = "only eligible idle worker"
        elif worker is select_best_worker(self._weights._replace(exploration_factor=0)):
            reason = "lowest expected cost of the idle workers"
        else:
            reason = "exploring a worker with little history"
        return worker, f"{reason} ({requirements.task_kind}: {_format_forecast(forecasts[worker])})"

    def _compute_scores(
        self, requirements: WorkerRequirements, forecasts: dict[Worker, Forecast], weights: RoutingWeights
    ) -> dict[Worker, float]:
        failed_workers = self._get_failed_workers(requirements)
        return compute_worker_scores(forecasts, weights, failed_workers, is_last_attempt=requirements.is_last_attempt)

    def _get_forecasts(self, requirements: WorkerRequirements) -> dict[Worker, Forecast]:
        """Return the forecast of each worker with the required role, recomputed only if the history has changed."""
        self._history.load_new_outcomes()
        task_kind, is_retry = requirements.task_kind, bool(requirements.failed_workers)
        cached_version, forecasts = self._forecast_cache.get((task_kind, is_retry), (None, {}))
        if cached_version != self._history.version:
            forecasts = compute_forecasts(self._history, list(self._workers.values()), task_kind, is_retry=is_retry)
            self._forecast_cache[task_kind, is_retry] = (self._history.version, forecasts)
        return {worker: forecasts[worker.name] for worker in self.get_workers_with_role(requirements.role)}

    def _get_failed_workers(self, requirements: WorkerRequirements) -> list[Worker]:
        return [self._workers[name] for name in requirements.failed_workers if name in self._workers]


def get_independence_level(author: Worker, reviewer: Worker) -> int:
    """Return how independent `reviewer` is of `author`, as an index into `INDEPENDENCE_LABELS`."""
    author_vendor, reviewer_vendor = author.capabilities.vendor, reviewer.capabilities.vendor
    if author_vendor and reviewer_vendor and author_vendor != reviewer_vendor:
        return 3
    if author.model_identity != reviewer.model_identity and (author.config.model or reviewer.config.model):
        return 2
    return 0 if author is reviewer else 1


def _get_load(worker: Worker) -> float:
    return len(worker.busy_seats) / worker.config.count


def _format_forecast(forecast: Forecast) -> str:
    """Format `forecast` for a dispatch's reason, such as `14 of 16 verified, about $0.31, 95 s`."""
    has_history = forecast.attempt_count > 0
    parts = [f"{forecast.verified_count} of {forecast.attempt_count} verified" if has_history else "no history"]
    if forecast.is_priced:
        parts.append(f"about {format_usd(forecast.expected_cost)}")
    if has_history:
        parts.append(f"{forecast.expected_seconds or 0:.0f} s")
    return ", ".join(parts)
