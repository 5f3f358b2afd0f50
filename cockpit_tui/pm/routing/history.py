"""Statistics of verified outcomes, across runs, by worker identity (agent and model) and task kind."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from cockpit_tui.queries.dispatch_history import (
    OutcomeSample,
    find_outcome,
    list_recent_outcomes,
    list_worker_identities,
)
from cockpit_tui.records.rows import Dispatch
from cockpit_tui.workspace.reader import WorkspaceReader

MAX_DISPATCHES_PER_IDENTITY = 1000
"""The number of newest dispatches loaded per identity, so that startup time does not grow with the history."""
MAX_SAMPLES_PER_KIND = 400
"""The number of outcomes kept in memory per task kind."""
WEIGHT_DECAY_FACTOR = 0.993
"""The factor on an outcome's weight for each later outcome of its kind, so that a low-rated worker is tried again."""


class OutcomeTotals:
    """Weighted sums of outcomes.

    The lists are indexed by `is_retry`. Retries are counted separately, because only the harder tasks are retried.
    """

    def __init__(self) -> None:
        self.weighted_attempts = [0.0, 0.0]
        self.weighted_successes = [0.0, 0.0]
        self.weighted_seconds = self.weighted_cost_usd = self.weighted_priced_count = 0.0
        self.sample_count = self.verified_count = 0

    def add_sample(self, sample: OutcomeSample, weight: float) -> None:
        self.sample_count += 1
        self.weighted_attempts[sample.is_retry] += weight
        self.weighted_seconds += weight * sample.duration_seconds
        if sample.verified:
            self.verified_count += 1
            self.weighted_successes[sample.is_retry] += weight
        if sample.cost_usd is not None:
            self.weighted_priced_count += weight
            self.weighted_cost_usd += weight * sample.cost_usd


class OutcomeHistory:
    """An in-memory copy of the recent outcomes of `identities`, updated from the workspace's events."""

    def __init__(self, reader: WorkspaceReader, identities: Iterable[str]) -> None:
        self._reader, self._identities = reader, set(identities)
        self._last_event_id: int | None = None
        self._samples_by_kind: dict[str, dict[int, OutcomeSample]] = defaultdict(dict)
        self._cached_totals_by_kind: dict[str, dict[str, OutcomeTotals]] = {}
        self._latest_model_by_identity: dict[str, tuple[int, str]] = {}
        """The ID of the newest dispatch that reported its model, and that model."""
        self.version = 0
        """A counter that is incremented whenever the totals change."""

    def load_new_outcomes(self) -> None:
        """Load the outcomes that changed since the last call. The first call loads the stored history."""
        if self._last_event_id is None:
            self._last_event_id = self._reader.get_latest_event_id()
            samples = [
                sample
                for identity in self._identities
                for sample in list_recent_outcomes(self._reader, identity, MAX_DISPATCHES_PER_IDENTITY)
            ]
        elif events := self._reader.list_events_after(self._last_event_id):
            self._last_event_id = events[-1].id
            finished_dispatches = {
                (event.run, event.key)
                for event in events
                if event.table == Dispatch.table and event.status in ("done", "failed")
            }
            samples = [
                sample for run_id, key in finished_dispatches if (sample := find_outcome(self._reader, run_id, key))
            ]
        else:
            return
        for sample in sorted(samples, key=lambda sample: sample.id):
            self._add_sample(sample)

    def get_totals_by_identity(self, task_kind: str) -> dict[str, OutcomeTotals]:
        """Return the totals for `task_kind`, without outcomes from when a model alias resolved to another model."""
        if task_kind not in self._cached_totals_by_kind:
            totals_by_identity: dict[str, OutcomeTotals] = defaultdict(OutcomeTotals)
            weight = 1.0
            for sample in reversed(self._samples_by_kind[task_kind].values()):
                if not sample.model or sample.model == self._latest_model_by_identity[sample.identity][1]:
                    totals_by_identity[sample.identity].add_sample(sample, weight)
                weight *= WEIGHT_DECAY_FACTOR
            self._cached_totals_by_kind[task_kind] = dict(totals_by_identity)
        return self._cached_totals_by_kind[task_kind]

    def list_task_kinds(self) -> list[str]:
        return list(self._samples_by_kind)

    def _add_sample(self, sample: OutcomeSample) -> None:
        latest_id, latest_model = self._latest_model_by_identity.get(sample.identity, (0, ""))
        if sample.model and sample.id >= latest_id:
            self._latest_model_by_identity[sample.identity] = (sample.id, sample.model)
            if sample.model != latest_model:
                self._cached_totals_by_kind.clear()
                self.version += 1
        if sample.verified is not None:
            samples = self._samples_by_kind[sample.task_kind]
            samples[sample.id] = sample
            if len(samples) > MAX_SAMPLES_PER_KIND:
                del samples[next(iter(samples))]
            self._cached_totals_by_kind.pop(sample.task_kind, None)
            self.version += 1


class RoutingStatistic(NamedTuple):
    identity: str
    """The agent and the model, as configured."""
    model: str
    """The model that answered, if the agent reports it."""
    task_kind: str
    attempt_count: int
    verified_count: int
    mean_seconds: float
    mean_cost_usd: float | None
    """The mean cost per dispatch, or None if no cost is known."""


def compute_routing_statistics(reader: WorkspaceReader) -> list[RoutingStatistic]:
    """Compute unweighted statistics for display, one entry per identity, model and task kind."""
    samples_by_group: dict[tuple[str, str, str], list[OutcomeSample]] = defaultdict(list)
    for identity in list_worker_identities(reader):
        for sample in list_recent_outcomes(reader, identity, MAX_DISPATCHES_PER_IDENTITY):
            if sample.verified is not None:
                samples_by_group[identity, sample.model, sample.task_kind].append(sample)
    statistics = []
    for group, samples in sorted(samples_by_group.items()):
        costs = [sample.cost_usd for sample in samples if sample.cost_usd is not None]
        statistics.append(
            RoutingStatistic(
                *group,
                attempt_count=len(samples),
                verified_count=sum(bool(sample.verified) for sample in samples),
                mean_seconds=fmean(sample.duration_seconds for sample in samples),
                mean_cost_usd=fmean(costs) if costs else None,
            )
        )
    return statistics
