"""Worker scores: the expected cost of a dispatch, including its duration and its risk of failure. Lower is better.

The unit is one dispatch of the most expensive worker, so that a profile has the same effect at any price level.
"""

from typing import NamedTuple

from cockpit_tui.pm.routing.forecast import Forecast
from cockpit_tui.records.base import TIERS
from cockpit_tui.workers.worker import Worker


class RoutingWeights(NamedTuple):
    failure_costs: tuple[float, float, float]
    """The penalty, in addition to the cost of the retry, for a failed first, intermediate and last attempt."""
    duration_cost: float
    """The penalty for taking as long as the slowest worker."""
    wait_cost: float
    """The penalty for waiting until one dispatch ends."""
    exploration_factor: float
    """The number of standard errors added to a success probability, so that workers with little history are tried."""


ROUTING_WEIGHTS_BY_PROFILE = {
    "quality": RoutingWeights(failure_costs=(8, 12, 30), duration_cost=0.1, wait_cost=0.25, exploration_factor=0.3),
    "balanced": RoutingWeights(failure_costs=(0.9, 2.5, 10), duration_cost=0.1, wait_cost=0.25, exploration_factor=1),
    "budget": RoutingWeights(failure_costs=(0.2, 0.5, 2), duration_cost=0.02, wait_cost=0.05, exploration_factor=1),
}
FAILURE_DISCOUNT_FACTOR = 0.6
"""The factor on a worker's success probability for each failure at the task by that worker or by a higher tier."""


def compute_worker_scores(
    forecasts: dict[Worker, Forecast], weights: RoutingWeights, failed_workers: list[Worker], *, is_last_attempt: bool
) -> dict[Worker, float]:
    """Score each worker in `forecasts` for a task. `failed_workers` has the worker of each failed attempt."""
    durations = [forecast.expected_seconds for forecast in forecasts.values() if forecast.expected_seconds is not None]
    max_seconds, unit_cost = max([1.0, *durations]), get_max_cost(forecasts)
    first_failure_cost, intermediate_failure_cost, last_failure_cost = weights.failure_costs
    if is_last_attempt:
        failure_cost = last_failure_cost
    else:
        failure_cost = intermediate_failure_cost if failed_workers else first_failure_cost
    success_cost_by_tier: dict[int, float] = {}
    for worker, forecast in forecasts.items():
        tier_index = get_tier_index(worker)
        success_cost = forecast.expected_cost / unit_cost / forecast.success_probability
        success_cost_by_tier[tier_index] = min(success_cost, success_cost_by_tier.get(tier_index, success_cost))
    scores = {}
    for worker, forecast in forecasts.items():
        tier_index = get_tier_index(worker)
        failure_count = sum(other is worker or get_tier_index(other) > tier_index for other in failed_workers)
        probability = min(1, forecast.success_probability + weights.exploration_factor * forecast.standard_error)
        probability *= FAILURE_DISCOUNT_FACTOR**failure_count
        seconds = min(durations, default=0) if forecast.expected_seconds is None else forecast.expected_seconds
        # A retry goes to a higher tier, if there is one.
        min_retry_tier = min(tier_index + 1, max(success_cost_by_tier))
        retry_cost = min(cost for tier, cost in success_cost_by_tier.items() if tier >= min_retry_tier)
        scores[worker] = (
            forecast.expected_cost / unit_cost
            + weights.duration_cost * seconds / max_seconds
            + (failure_cost + retry_cost) * (1 - probability)
        )
    return scores


def get_max_cost(forecasts: dict[Worker, Forecast]) -> float:
    """Return the highest expected cost, or 1 if all are zero, for use as a divisor."""
    return max(forecast.expected_cost for forecast in forecasts.values()) or 1


def get_tier_index(worker: Worker) -> int:
    return TIERS.index(worker.config.tier)
