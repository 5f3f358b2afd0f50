"""Selected fields of plan versions and report versions, read without loading their steps or bodies."""

import json
from collections.abc import AsyncIterator
from typing import NamedTuple

from cockpit_tui.queries.task_index import iter_row_chunks
from cockpit_tui.records.rows import PlanVersion, Report, Run
from cockpit_tui.workspace.reader import WorkspaceReader


class PlanVersionSummary(NamedTuple):
    number: int
    status: str
    author: str
    reason: str
    change_reason: str


class PlanOverview(NamedTuple):
    objective: str
    constraints: list[str]
    protected_paths: list[str]


class ReportSummary(NamedTuple):
    row_id: int
    name: str
    title: str
    number: int


def list_plan_version_summaries(reader: WorkspaceReader, run_id: str, max_count: int) -> list[PlanVersionSummary]:
    """Return the latest `max_count` plan versions, newest first."""
    fields = ["number", "status", "$.author", "$.reason", "$.change_reason"]
    rows = reader.select_fields(PlanVersion, fields, newest_count=max_count, run=run_id)
    return list(map(PlanVersionSummary._make, rows))


def find_plan_overview(reader: WorkspaceReader, run: Run) -> PlanOverview | None:
    """Return the overview of the approved plan or, until one is approved, of the proposed plan."""
    fields = ["$.plan.objective", "$.plan.constraints", "$.plan.protect"]
    status = "approved" if run.plan_version else "proposed"
    rows = reader.select_fields(PlanVersion, fields, newest_count=1, run=run.key, status=status)
    if not rows:
        return None
    objective, constraints_json, protected_paths_json = rows[0]
    return PlanOverview(objective, json.loads(constraints_json), json.loads(protected_paths_json))


async def iter_report_summaries(
    reader: WorkspaceReader, run_id: str, after_id: int
) -> AsyncIterator[list[ReportSummary]]:
    """Yield the report versions whose row ID is greater than `after_id`, oldest first, in chunks."""
    columns = "name, json_extract(data, '$.title'), json_extract(data, '$.number')"
    async for rows in iter_row_chunks(reader, Report, columns, run_id, after_id):
        yield list(map(ReportSummary._make, rows))


def get_report_or_latest(reader: WorkspaceReader, run_id: str, name: str, number: int) -> Report:
    """Return version `number` of the existing report `name`, or its latest version if it has no such version."""
    versions = reader.select_fields(Report, ["$.number", "key"], run=run_id, name=name)
    _, latest_key = versions[-1]
    return reader.get_row(Report, run_id, dict(versions).get(number, latest_key))
