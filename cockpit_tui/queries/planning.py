"""Queries for the planning flows."""

from cockpit_tui.commands.plan_versions import get_latest_version_status
from cockpit_tui.records import keys
from cockpit_tui.records.rows import Issue, Memo, PlanCheck, PlanVersion, Research, Run, Task
from cockpit_tui.workspace.reader import WorkspaceReader


def get_hold_reason(reader: WorkspaceReader, run_id: str, version_number: int) -> str:
    """Return why a proposed plan version requires the user's approval, without loading its steps. It may be empty."""
    [(reason,)] = reader.select_fields(PlanVersion, ["$.reason"], run=run_id, key=str(version_number))
    return str(reason)


def find_pending_plan_check(reader: WorkspaceReader, run: Run) -> PlanCheck | None:
    """Return the check that `run` waits for, or None if there is none or its version was rejected or replaced."""
    if not run.plan_check:
        return None
    number, status = get_latest_version_status(reader, run.key)
    return run.plan_check if number == run.plan_check.version_number and status != "rejected" else None


def list_planner_questions(reader: WorkspaceReader, run_id: str) -> list[Issue]:
    """Return the planner's unanswered questions."""
    return [issue for issue in reader.list_rows(Issue, run=run_id, status="triaged") if issue.is_planner_question]


def list_rejected_versions(reader: WorkspaceReader, run_id: str, after_number: int) -> list[PlanVersion]:
    """Return the rejected plan versions that are newer than version `after_number`, oldest first."""
    versions = reader.list_rows(PlanVersion, run=run_id, status="rejected")
    return [version for version in versions if version.number > after_number]


def find_exhausted_tasks(reader: WorkspaceReader, run_id: str, max_attempts: int) -> dict[str, str]:
    """Find the tasks that failed `max_attempts` times or gave up, and have not caused a replan yet.

    Return a mapping from each task's key to the key of the memo that will record its replan.
    """
    fields = ["key", "id", "$.turn", "$.failure_count", "$.failures_before_retry", "$.gave_up"]
    failed_tasks = reader.select_fields(Task, fields, run=run_id, dropped=False, status="failed")
    memo_keys = {
        task_key: keys.format_replanned_key(task_id, turn)
        for task_key, task_id, turn, failure_count, failures_before_retry, gave_up in failed_tasks
        if gave_up or failure_count - failures_before_retry >= max_attempts
    }
    return {
        task_key: memo_key
        for task_key, memo_key in memo_keys.items()
        if not reader.count_rows(Memo, run=run_id, key=memo_key)
    }


def list_escalated_issues(reader: WorkspaceReader, run_id: str) -> list[Issue]:
    """Return the open issues that wait for a replan."""
    issues = reader.list_rows(Issue, run=run_id, status="open")
    return [issue for issue in issues if issue.disposition == "replan_requested"]


def list_research_by_title(reader: WorkspaceReader, title: str, limit: int) -> list[Research]:
    """Return the newest `limit` research rows of any run that have `title`, newest first."""
    return reader.list_rows(Research, newest_count=limit, **{"$.title": title})
