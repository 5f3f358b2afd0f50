"""Outcomes and costs of past dispatches, across all runs, for the router and the budget."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cockpit_tui.records.rows import Dispatch
from cockpit_tui.workspace.reader import WorkspaceReader

_SAMPLE_FIELDS = (
    "id",
    "identity",
    "$.usage.model",
    "kind",
    "verified",
    "$.request.attempt",
    "created",
    "ended",
    "$.usage.cost_usd",
)


class OutcomeSample(NamedTuple):
    """The fields of one dispatch that routing learns from."""

    id: int
    identity: str
    model: str
    task_kind: str
    verified: bool | None
    is_retry: bool
    duration_seconds: float
    cost_usd: float | None


def list_recent_outcomes(reader: WorkspaceReader, identity: str, max_count: int) -> list[OutcomeSample]:
    """List the newest `max_count` dispatches of the worker `identity`, newest first."""
    rows = reader.select_fields(Dispatch, _SAMPLE_FIELDS, newest_count=max_count, identity=identity)
    return list(map(_build_sample, rows))


def find_outcome(reader: WorkspaceReader, run_id: str, dispatch_key: str) -> OutcomeSample | None:
    """Return the sample of one dispatch, or None if the workspace has no such dispatch."""
    rows = reader.select_fields(Dispatch, _SAMPLE_FIELDS, run=run_id, key=dispatch_key)
    return _build_sample(rows[0]) if rows else None


def list_recent_costs(reader: WorkspaceReader, identity: str, max_count: int) -> list[float | None]:
    """List the costs in USD (None if unknown) of the last `max_count` done dispatches of `identity`, oldest first."""
    rows = reader.select_fields(
        Dispatch, ["$.usage.cost_usd"], newest_count=max_count, identity=identity, status="done"
    )
    return [cost_usd for (cost_usd,) in reversed(rows)]


def get_highest_cost(reader: WorkspaceReader, identity: str) -> float:
    """Return the highest cost in USD of any dispatch of `identity`, or 0 if none has reported a cost."""
    query = "SELECT max(json_extract(data, '$.usage.cost_usd')) FROM dispatches WHERE identity = ?"
    return float(reader.db.execute(query, [identity]).fetchone()[0] or 0)


def list_worker_identities(reader: WorkspaceReader) -> list[str]:
    """List the identities (agent and model) that have at least one dispatch."""
    return list(reader.count_rows_by_field(Dispatch, "identity"))


def _build_sample(row: Sequence[Any]) -> OutcomeSample:
    row_id, identity, model, task_kind, verified, attempt, created, ended, cost_usd = row
    duration_seconds = max(0, (ended or 0) - created)
    return OutcomeSample(row_id, identity, model or "", task_kind, verified, attempt > 1, duration_seconds, cost_usd)
