"""Estimates of a plan's cost and duration, from the dispatch history of the workspace."""

from collections import defaultdict
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from cockpit_tui.queries.accounts import count_seats
from cockpit_tui.queries.task_index import TaskIndex
from cockpit_tui.records.plan import Plan
from cockpit_tui.records.rows import Dispatch, Task, WorkerState
from cockpit_tui.workspace.reader import WorkspaceReader

MAX_HISTORY_DISPATCHES = 200
MIN_LANDINGS_FOR_RATE = 10


class PlanEstimate(NamedTuple):
    sampled_task_count: int
    """The number of earlier tasks that the estimate is based on."""
    cost_usd: float | None
    """At API prices, including what a subscription covers. None if no sampled dispatch has a known cost."""
    duration_seconds: float


def estimate_plan(reader: WorkspaceReader, run_id: str, plan: Plan) -> PlanEstimate | None:
    """Estimate the steps of `plan` that are not done, or return None if the run's workers have no history."""
    done_keys = {key for (key,) in reader.select_fields(Task, ["key"], run=run_id, status="done")}
    waves = [wave for step_id, wave in plan.compute_waves().items() if step_id not in done_keys]
    return _estimate_from_history(reader, len(waves), len(set(waves)), reader.list_rows(WorkerState, run=run_id))


def estimate_remaining_seconds(
    reader: WorkspaceReader, task_index: TaskIndex, workers: list[WorkerState], landing_times: list[float]
) -> float | None:
    """Estimate the time until the pending and running tasks are done, or return None if there is no data or no task.

    `landing_times` are the timestamps at which the latest tasks landed. With too few of them, the history is used.
    """
    remaining_count = task_index.count_tasks("pending", "running")
    if not remaining_count:
        return None
    if len(landing_times) >= MIN_LANDINGS_FOR_RATE:
        intervals = sorted(later - earlier for earlier, later in pairwise(sorted(landing_times)))
        return remaining_count * fmean(intervals[:-1])  # the longest interval may be a pause
    wave_count = sum(count > 0 for count in task_index.unfinished_counts_by_wave.values())
    estimate = _estimate_from_history(reader, remaining_count, wave_count, workers, MAX_HISTORY_DISPATCHES // 4)
    return estimate.duration_seconds if estimate else None


def _estimate_from_history(
    reader: WorkspaceReader,
    step_count: int,
    wave_count: int,
    workers: list[WorkerState],
    max_dispatch_count: int = MAX_HISTORY_DISPATCHES,
) -> PlanEstimate | None:
    """Extrapolate from all dispatches of recent tasks by `workers`, including reviews and failed attempts."""
    fields = ["run", "task", "identity", "created", "ended", "$.usage.cost_usd"]
    rows = reader.select_fields(Dispatch, fields, newest_count=max_dispatch_count)
    identities = {worker.identity for worker in workers}
    seconds_by_task: dict[tuple[str, str], float] = defaultdict(float)
    costs: list[float] = []
    for run_id, task_key, identity, start_time, end_time, cost_usd in rows:
        if task_key and end_time and identity in identities:
            seconds_by_task[run_id, task_key] += end_time - start_time
            if cost_usd is not None:
                costs.append(cost_usd)
    if not seconds_by_task:
        return None
    task_count = len(seconds_by_task)
    seat_count = count_seats(worker for worker in workers if set(worker.roles) - {"planner", "reviewer"}) or 1
    return PlanEstimate(
        sampled_task_count=task_count,
        cost_usd=step_count * sum(costs) / task_count if costs else None,
        duration_seconds=fmean(seconds_by_task.values()) * max(wave_count, step_count / seat_count),
    )
