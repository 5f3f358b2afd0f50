"""A run's completion, final status, JSON summary and cost."""

from typing import Any

from cockpit_tui.queries.accounts import build_quota_summary
from cockpit_tui.queries.evidence import build_evidence_summary
from cockpit_tui.queries.pending_actions import describe_pending_actions
from cockpit_tui.queries.tasks import list_stacked_parents
from cockpit_tui.records.errors import RunStoppedError
from cockpit_tui.records.rows import Issue, PlanVersion, Run, Task, WorkerState
from cockpit_tui.records.text import format_usd
from cockpit_tui.workspace.reader import WorkspaceReader

UNFINISHED_TASK_STATUSES = ("pending", "running", "blocked", "failed", "cancelled")
GOAL_ALREADY_MET_DETAIL = "The goal was already met: its checks pass, and nothing had to change."
SUMMARY_FIELDS = ("status", "attempts", "worker", "commit")
_MAX_LISTED_TASKS = 10


def are_all_tasks_done(reader: WorkspaceReader, run: Run) -> bool:
    """Return whether `run` has an approved plan, and every task in it is done."""
    query = f"SELECT 1 FROM tasks WHERE run = ? AND dropped = 0 AND status IN {UNFINISHED_TASK_STATUSES} LIMIT 1"
    return bool(run.plan_version) and not reader.db.execute(query, [run.key]).fetchone()


def determine_final_status(
    reader: WorkspaceReader, run: Run, tip: str, stop_errors: list[RunStoppedError]
) -> tuple[str, str]:
    """Return the status and the detail of an idle run. `stop_errors` are the errors that stopped its flows."""
    if run.status == "cancelled":
        return run.status, run.detail
    # The first status that has a reason becomes the run's status.
    reasons_by_status = {
        status: list(dict.fromkeys(str(error) for error in stop_errors if error.status == status))
        for status in ("paused", "waiting", "failed")
    }
    reasons_by_status["waiting"] += describe_pending_actions(reader, run)
    for status in ("failed", "cancelled"):
        keys = [key for (key,) in reader.select_fields(Task, ["key"], run=run.key, dropped=False, status=status)]
        if keys:
            key_list = ", ".join(keys[:_MAX_LISTED_TASKS]) + (", …" if len(keys) > _MAX_LISTED_TASKS else "")
            reason = f"Tasks {status}: {key_list}. To try one again: cockpit retry TASK"
            reasons_by_status.setdefault(status, []).append(reason)
    for status, reasons in reasons_by_status.items():
        if reasons:
            return status, "\n".join(line for lines in reasons_by_status.values() for line in lines)
    untriaged_count = reader.count_rows(Issue, run=run.key, status="open")
    if run.is_verified_at(tip) and are_all_tasks_done(reader, run) and not untriaged_count:
        return "done", GOAL_ALREADY_MET_DETAIL if tip == run.base and _has_no_change_task(reader, run) else ""
    # A revert or a sync of a stopped run ends here, because it starts no other flow.
    return "paused", f"The run is unfinished. Continue with: cockpit --resume {run.key}"


def _has_no_change_task(reader: WorkspaceReader, run: Run) -> bool:
    """Return whether a coding task passed without a change. A run that only writes reports has no such task."""
    return bool(reader.count_rows(Task, run=run.key, dropped=False, **{"$.phase": "no_change"}))


def build_run_summary(reader: WorkspaceReader, run: Run) -> dict[str, Any]:
    """Return the JSON summary of `run`. Until a plan is approved, the proposed steps are listed as pending tasks."""
    tasks = reader.select_fields(Task, ["key", *SUMMARY_FIELDS], run=run.key, dropped=False)
    if not run.plan_version and (version := reader.find_latest_row(PlanVersion, run=run.key, status="proposed")):
        tasks = [(step.step_id, "pending", 0, None, None) for step in version.plan.steps]
    stacks = {key: {"stacked_on": parent_keys} for key, parent_keys in list_stacked_parents(reader, run.key).items()}
    return {
        "type": "summary",
        "run": run.key,
        "status": run.status,
        "detail": run.full_detail,
        "branch": run.branch,
        "cost_usd": round(run.cost_usd, 6),
        "subscription_usd": round(run.subscription_usd, 6),
        "unpriced_dispatches": run.unpriced_dispatches,
        "tasks": [dict(zip(("id", *SUMMARY_FIELDS), task, strict=True)) | stacks.get(task[0], {}) for task in tasks],
        "evidence": build_evidence_summary(reader, run),
        "quota": build_quota_summary(reader.list_rows(WorkerState, run=run.key)),
    }


def format_run_cost(run: Run) -> str:
    """Format the cost of `run` against its budget, with its unpriced dispatches and its subscription usage."""
    text = f"{format_usd(run.cost_usd)} of {format_usd(run.budget_usd)}"
    if run.unpriced_dispatches:
        unpriced_text = f"an unknown cost for {run.unpriced_dispatches} dispatches"
        text = f"{text}, and {unpriced_text}" if run.cost_usd else unpriced_text
    if run.subscription_usd:
        text += f", and {format_usd(run.subscription_usd)} on subscriptions"
    return text
