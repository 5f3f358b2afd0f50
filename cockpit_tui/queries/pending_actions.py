"""The approvals, questions and failures that wait for the user, most urgent first."""

from itertools import islice
from shlex import quote
from typing import TYPE_CHECKING, Literal, NamedTuple

from cockpit_tui.commands import plan_versions
from cockpit_tui.records.rows import Issue, PlanVersion, Run
from cockpit_tui.records.text import format_single_line, truncate_middle
from cockpit_tui.workspace.reader import WorkspaceReader

if TYPE_CHECKING:
    from cockpit_tui.queries.task_index import TaskIndex

MAX_LISTED_FAILED_TASKS = 100


class PendingAction(NamedTuple):
    kind: Literal["plan", "issue", "task", "run"]
    key: str
    """The plan's version number, the key of the issue or the task, or the run's status."""
    text: str


class _InputRequest(NamedTuple):
    """An approval or an answer that the run waits for."""

    kind: Literal["plan", "approach", "question", "blocking_issue"]
    key: str
    issue: Issue | None = None
    """None for a plan."""


def list_pending_actions(
    reader: WorkspaceReader, run: Run, task_index: TaskIndex, *, is_approval_delegated: bool
) -> list[PendingAction]:
    """Return the input requests, the failed tasks and the reason that `run` stopped, for the screens.

    With `is_approval_delegated`, a proposed plan is listed only after its approver has referred it to the user.
    """
    actions = []
    for request in _list_input_requests(reader, run):
        if request.issue and request.issue.kind == "takeover":
            actions.append(
                PendingAction("task", request.issue.task, f"Task {request.issue.task}: {request.issue.title}")
            )
        elif request.kind != "plan":
            actions.append(PendingAction("issue", request.key, _format_summary(request)))
        elif _needs_user_approval(reader, run, request.key, is_approval_delegated):
            actions.append(PendingAction("plan", request.key, _format_summary(request)))
    if run.status == "paused" and not run.paused_by_user:
        actions.append(PendingAction("run", run.status, run.detail))
    for key in islice(task_index.keys_by_status["failed"], MAX_LISTED_FAILED_TASKS):
        actions.append(PendingAction("task", key, f"Task {key} failed: {task_index.summaries[key].title}"))
    if run.status in ("waiting", "failed") and not actions:
        actions.append(PendingAction("run", run.status, run.detail))
    return actions


def describe_pending_actions(reader: WorkspaceReader, run: Run) -> list[str]:
    """Return a message for each approval or answer that `run` waits for, with the command that provides it."""
    return [_format_instructions(reader, run, request) for request in _list_input_requests(reader, run)]


def _list_input_requests(reader: WorkspaceReader, run: Run) -> list[_InputRequest]:
    requests = []
    number, status = plan_versions.get_latest_version_status(reader, run.key)
    if status == "proposed":
        requests.append(_InputRequest("plan", str(number)))
    for issue in reader.list_rows(Issue, run=run.key, status="triaged"):
        if issue.kind == "approach":
            requests.append(_InputRequest("approach", issue.key, issue))
        elif issue.question and issue.task:
            requests.append(_InputRequest("question", issue.key, issue))
        elif issue.blocking:
            requests.append(_InputRequest("blocking_issue", issue.key, issue))
    return requests


def _needs_user_approval(reader: WorkspaceReader, run: Run, version_key: str, is_approval_delegated: bool) -> bool:
    if run.status == "cancelled":
        return False
    return not is_approval_delegated or run.status == "waiting" or bool(_get_referral_reason(reader, run, version_key))


def _get_referral_reason(reader: WorkspaceReader, run: Run, version_key: str) -> str:
    """Return why a plan version was referred to the user. SQLite parses the whole plan for it, so call it sparingly."""
    [(reason,)] = reader.select_fields(PlanVersion, ["$.reason"], run=run.key, key=version_key)
    return str(reason or "")


def _format_summary(request: _InputRequest) -> str:
    if not (issue := request.issue):
        return f"Version {request.key} of the plan needs your approval"
    if request.kind == "approach":
        return f"The approach of task {issue.task} needs your approval"
    if request.kind == "question":
        return f"Task {issue.task} asks: {issue.title}"
    if issue.is_planner_question:
        return f"The planner asks: {issue.title}"
    return f"An issue blocks the goal: {issue.title}"


def _format_instructions(reader: WorkspaceReader, run: Run, request: _InputRequest) -> str:
    if not (issue := request.issue):
        message = f"Version {request.key} of the plan needs approval: cockpit approve, or cockpit reject REASON"
        if run.plan_version:
            warning = plan_versions.describe_repeated_tasks(reader, reader.get_row(PlanVersion, run.key, request.key))
            message += f"\n  {format_single_line(warning, 600)}" if warning else ""
        reason = _get_referral_reason(reader, run, request.key)
        return f"{message}\n  {format_single_line(reason, 600)}" if reason else message
    if request.kind == "approach":
        option = f"--task {quote(issue.task)}"
        approach = f"{truncate_middle(issue.body, 6000)}\n{issue.resolution}".strip()
        return f"Task {issue.task} asks: {approach}\n  cockpit approve {option}, or cockpit reject {option} REASON"
    title = format_single_line(issue.title, 300)
    if issue.kind == "takeover":
        key = quote(issue.task)
        return f"Task {issue.task}: {issue.title}\n  cockpit submit {key}, or, for an agent: cockpit retry {key}"
    if issue.blocked_hosts:
        command = f"cockpit allow-host {' '.join(map(quote, issue.blocked_hosts))}"
        return f"Task {issue.task} asks: {title}\n  {command}, or cockpit answer {quote(issue.task)} TEXT"
    if request.kind == "question":
        return f"Task {issue.task} asks: {title}\n  cockpit answer {quote(issue.task)} TEXT"
    if issue.is_planner_question:
        answers = [*map(quote, issue.options), "TEXT"]
        commands = "".join(f"\n  cockpit answer {quote(issue.key)} {answer}" for answer in answers)
        return f"The planner asks: {truncate_middle(issue.body, 6000)}{commands}"
    description = f"{title}\n  {format_single_line(issue.resolution, 600)}".strip()
    return f"Issue {issue.key} blocks the goal: {description}\n  cockpit answer {quote(issue.key)} TEXT"
