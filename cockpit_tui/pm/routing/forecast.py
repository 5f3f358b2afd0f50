"""Estimates of a worker's success probability, cost and duration: a prior from its tier, updated by its history."""

from math import exp, log, sqrt
from statistics import fmean
from typing import NamedTuple

from cockpit_tui.pm.routing.history import OutcomeHistory, OutcomeTotals
from cockpit_tui.records.base import Tier
from cockpit_tui.workers.worker import Worker

PRIOR_SUCCESS_PROBABILITY: dict[Tier, float] = {"fast": 0.65, "standard": 0.75, "strong": 0.85}
RELATIVE_TIER_PRICE: dict[Tier, float] = {"fast": 1, "standard": 3, "strong": 9}
RETRY_ODDS_FACTOR: dict[Tier, float] = {"fast": 0.2, "standard": 0.35, "strong": 0.5}
"""The factor on the odds of success for a task that has already failed."""
PRIOR_WEIGHT = 3
"""The weight of a prior, as a number of outcomes."""
# The token counts of a typical dispatch, used to compare list prices until costs are measured.
TYPICAL_INPUT_MEGATOKENS = 0.1
TYPICAL_OUTPUT_MEGATOKENS = 0.005


class Forecast(NamedTuple):
    success_probability: float
    standard_error: float
    """The standard error of `success_probability`."""
    expected_cost: float
    """In USD if `is_priced`. Otherwise an estimate from the tier, scaled to the costs of the other workers."""
    is_priced: bool
    expected_seconds: float | None
    attempt_count: int
    verified_count: int


def compute_forecasts(
    history: OutcomeHistory, workers: list[Worker], task_kind: str, *, is_retry: bool
) -> dict[str, Forecast]:
    """Map the name of each of `workers` to its forecast for a task of `task_kind`."""
    totals_by_identity = history.get_totals_by_identity(task_kind)
    other_kinds = [history.get_totals_by_identity(kind) for kind in history.list_task_kinds() if kind != task_kind]
    kind_totals = {worker: totals_by_identity.get(worker.identity) or OutcomeTotals() for worker in workers}
    other_kind_totals = {
        worker: [by_identity[worker.identity] for by_identity in other_kinds if worker.identity in by_identity]
        for worker in workers
    }
    costs = {worker: _estimate_cost_usd(worker, kind_totals[worker], other_kind_totals[worker]) for worker in workers}
    # An unpriced worker gets its tier's multiple of the geometric mean of the known costs, normalized by tier.
    normalized_costs = [cost / RELATIVE_TIER_PRICE[worker.config.tier] for worker, cost in costs.items() if cost]
    unit_cost = exp(fmean(map(log, normalized_costs))) if normalized_costs else 1
    forecasts = {}
    for worker in workers:
        tier, totals, cost = worker.config.tier, kind_totals[worker], costs[worker]
        probability, weight = _estimate_success_probability(tier, totals, other_kind_totals[worker], is_retry=is_retry)
        forecasts[worker.name] = Forecast(
            success_probability=probability,
            standard_error=sqrt(probability * (1 - probability) / (weight + 1)),
            expected_cost=unit_cost * RELATIVE_TIER_PRICE[tier] if cost is None else cost,
            is_priced=cost is not None,
            expected_seconds=totals.weighted_seconds / sum(totals.weighted_attempts) if totals.sample_count else None,
            attempt_count=totals.sample_count,
            verified_count=totals.verified_count,
        )
    return forecasts


def _estimate_success_probability(
    tier: Tier, kind_totals: OutcomeTotals, other_kind_totals: list[OutcomeTotals], *, is_retry: bool
) -> tuple[float, float]:
    """Return the success probability and its weight, as a number of outcomes.

    Each estimate is the prior of the next: the tier, other task kinds, this task kind, and then retries.
    """
    tier_prior = PRIOR_SUCCESS_PROBABILITY[tier]
    other_kinds_probability = _compute_posterior_mean(
        tier_prior,
        sum(totals.weighted_successes[0] for totals in other_kind_totals),
        sum(totals.weighted_attempts[0] for totals in other_kind_totals),
    )
    first_attempt_probability = _compute_posterior_mean(
        (other_kinds_probability + tier_prior) / 2, kind_totals.weighted_successes[0], kind_totals.weighted_attempts[0]
    )
    if not is_retry:
        return first_attempt_probability, PRIOR_WEIGHT + kind_totals.weighted_attempts[0]
    retry_odds = first_attempt_probability / (1 - first_attempt_probability) * RETRY_ODDS_FACTOR[tier]
    # Retries are rare, so those of all task kinds are pooled.
    all_totals = [kind_totals, *other_kind_totals]
    retry_attempts = sum(totals.weighted_attempts[1] for totals in all_totals)
    retry_successes = sum(totals.weighted_successes[1] for totals in all_totals)
    retry_probability = _compute_posterior_mean(retry_odds / (1 + retry_odds), retry_successes, retry_attempts)
    return retry_probability, PRIOR_WEIGHT + retry_attempts


def _compute_posterior_mean(prior: float, successes: float, attempts: float) -> float:
    return (prior * PRIOR_WEIGHT + successes) / (PRIOR_WEIGHT + attempts)


def _estimate_cost_usd(
    worker: Worker, kind_totals: OutcomeTotals, other_kind_totals: list[OutcomeTotals]
) -> float | None:
    """Return the first known of: the mean cost for this task kind, the mean for other kinds, and the list price."""
    for group in ([kind_totals], other_kind_totals):
        if priced_count := sum(totals.weighted_priced_count for totals in group):
            return sum(totals.weighted_cost_usd for totals in group) / priced_count
    price = worker.config.price
    return price.input * TYPICAL_INPUT_MEGATOKENS + price.output * TYPICAL_OUTPUT_MEGATOKENS if price else None
