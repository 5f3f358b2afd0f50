"""User commands that control a run.

Each command only changes the workspace. A running PM sees the change at once, and a later PM sees it on resume.
"""

import re
from collections.abc import Callable
from itertools import count
from typing import Any, Concatenate

from cockpit_tui.commands import plan_versions
from cockpit_tui.commands.assent import is_unconditional_assent
from cockpit_tui.commands.done_checks import accept_obsolete_checks
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.errors import UserError, format_suggestion
from cockpit_tui.records.plan import Plan, Step
from cockpit_tui.records.rows import Issue, PlanQuestion, PlanVersion, Run, Task, WorkerState
from cockpit_tui.records.text import strip_control_characters
from cockpit_tui.workspace.reader import WorkspaceReader
from cockpit_tui.workspace.store import Workspace
from cockpit_tui.workspace.transaction import Transaction

OPEN_TASK_STATUSES = ("pending", "running", "blocked")
_PERMISSION_PATTERN = re.compile(
    r"(?:y|yep|yeah|sure|allow(?:ed)?|accept(?:ed)?|fine|i allow|i accept|you may|"
    r"(?:(?:approved?|yes|ok|okay|go ahead|proceed|looks good|lgtm)\b\W*)+)\b\W*"
    r"(?:(?:i|you|may|can|do|please|allow|accept|approve|agree|go|ahead|and|delete|remove|drop|change|update|it|them|"
    r"that|this|those|the|tests?|file|is|s|fine|ok|okay|obsolete|thanks|thank)\b\W*)*",
    re.IGNORECASE,
)
"""The full match of an answer that accepts the test changes in a question, such as "Yes, delete it"."""


async def execute_command[**P, T](
    workspace: Workspace,
    run_id: str,
    command: Callable[Concatenate[Transaction, str, P], T],
    *args: P.args,
    **kwargs: P.kwargs,
) -> T:
    """Call `command` in a transaction, increment `Run.command_count`, and return the command's result.

    A command is a function of this package that takes a transaction and a run id. It may raise `UserError`.
    """

    def apply_command(transaction: Transaction) -> T:
        result = command(transaction, run_id, *args, **kwargs)
        _update_run(transaction, run_id, command_count=lambda command_count: command_count + 1)
        return result

    return await workspace.run_transaction(apply_command)


def get_task(reader: WorkspaceReader, run_id: str, task_key: str) -> Task:
    """Return the task `task_key`, or raise `UserError` with a suggestion."""
    if task := reader.find_row(Task, run_id, task_key):
        return task
    suggestion = format_suggestion(task_key, _list_keys(reader, Task, run_id))
    raise UserError(f"Run {run_id} has no task {task_key!r}. {suggestion}")


def get_landed_task(reader: WorkspaceReader, run_id: str, task_key: str) -> Task:
    """Return the task `task_key`, or raise `UserError` if it has no commit on the branch."""
    task = get_task(reader, run_id, task_key)
    if not task.commit:
        raise UserError(f"Task {task_key} is {task.status}, and has no commit on the branch to revert.")
    return task


def get_active_run_id(reader: WorkspaceReader) -> str:
    """Return the id of the run whose workers were set up last, which is the run of a running PM, or ""."""
    worker_state = reader.find_latest_row(WorkerState)
    return worker_state.run if worker_state else ""


def request_revert(transaction: Transaction, run_id: str, task_key: str) -> None:
    """Ask the PM to revert the commit of the task `task_key`."""
    transaction.update_row(get_landed_task(transaction, run_id, task_key), reverting=True)


def request_sync(transaction: Transaction, run_id: str, user_commit: str) -> None:
    """Ask the PM to merge `user_commit` into the run's branch."""
    run = transaction.get_row(Run, run_id, run_id)
    if not run.sync_commit:
        transaction.update_row(run, sync_commit=user_commit, sync_count=run.sync_count + 1)
    elif run.sync_commit != user_commit:
        raise UserError(
            f"An earlier sync is in progress. If the run has stopped, finish it with: cockpit --resume {run_id}"
        )


def retry_task(transaction: Transaction, run_id: str, task_key: str, allowed_files: tuple[str, ...] = ()) -> None:
    """Give a task a new set of attempts, starting from its last snapshot.

    `allowed_files` are the ids or paths of test changes that the user accepts. For a done task, they are its checks
    that are obsolete.
    """
    task = get_task(transaction, run_id, task_key)
    if task.status == "done" and allowed_files:
        accept_obsolete_checks(transaction, task, allowed_files)
        return
    if task.dropped or not (task.status in ("failed", "cancelled") or task.question):
        raise UserError(
            f"Task {task_key} is {task.status}. "
            "Only a task that failed, was cancelled or asked a question can be retried."
        )
    plan_versions.close_task_question(transaction, task, "The task was retried.")
    reopen_task(
        transaction,
        task,
        failures_before_retry=task.failure_count,
        conflict_count=0,
        allowed_files=[*task.allowed_files, *allowed_files],
        recheck_turn=task.turn + 1 if allowed_files else 0,
    )


def answer_question(transaction: Transaction, run_id: str, key: str, answer: str) -> str | None:
    """Answer the question of the task `key` or, if there is no such task, the issue `key`.

    The answer to an issue becomes a constraint, so it is in every later brief. An answer approves a task's approach
    only if it consists of words of assent, and the returned message says whether it did.
    """
    answer = _require_text(answer, "answer")
    task_key = key
    if not transaction.find_row(Task, run_id, key) and (issue := transaction.find_row(Issue, run_id, key)):
        if not _is_pending_task_question(transaction, issue):
            close_issue(transaction, run_id, key, answer)
            if issue.is_planner_question:
                transaction.update_row(issue, disposition="answered")
            add_constraint(transaction, run_id, f"On “{issue.title}”, the user says: {answer}")
            return None
        task_key = issue.task
    issues = transaction.list_rows(Issue, run=run_id, status="triaged")
    is_assent = is_unconditional_assent(answer)
    answer_task_question(transaction, run_id, task_key, answer, approves_approach=is_assent)
    if not any((issue.kind, issue.task) == ("approach", task_key) for issue in issues):
        return None
    if is_assent:
        return f"Approved the approach of task {task_key}."
    return f"That is not a plain yes, so task {task_key} revises its approach, and asks for approval again."


def answer_task_question(
    transaction: Transaction, run_id: str, task_key: str, answer: str, *, approves_approach: bool
) -> None:
    """Add `answer` to the task's notes, and reopen the task. `approves_approach` applies only to an approach."""
    answer = _require_text(answer, "answer")
    task = get_task(transaction, run_id, task_key)
    if not task.question:
        raise UserError(f"Task {task_key} has asked no question.")
    plan_versions.close_task_question(transaction, task, answer, "approved" if approves_approach else "rejected")
    fields: dict[str, Any] = {"notes": [*task.notes, f"Question: {task.question}\nAnswer: {answer}"]}
    if _PERMISSION_PATTERN.fullmatch(answer):
        fields.update(approved_questions=[*task.approved_questions, task.question], recheck_turn=task.turn + 1)
    reopen_task(transaction, task, **fields)


def cancel_task_or_run(transaction: Transaction, run_id: str, task_key: str | None = None) -> None:
    """Cancel the task `task_key` or, without one, the whole run. Work in progress is kept as a snapshot."""
    if task_key:
        task = get_task(transaction, run_id, task_key)
        if task.status not in OPEN_TASK_STATUSES:
            raise UserError(f"Task {task_key} is {task.status} already.")
        _cancel_task(transaction, task)
        return
    if transaction.get_row(Run, run_id, run_id).status == "done":
        raise UserError(f"Run {run_id} is done already.")
    for task in transaction.list_rows(Task, run=run_id, status=OPEN_TASK_STATUSES):
        _cancel_task(transaction, task)
    detail = "Cancelled by the user. What landed stays on the branch."
    _update_run(transaction, run_id, status="cancelled", detail=detail)


def reassign_task(transaction: Transaction, run_id: str, task_key: str, worker_name: str) -> None:
    """Assign a task to `worker_name`, or to the router's choice if that is empty.

    The PM stops the task's running dispatch, and the new worker continues from its snapshot.
    """
    worker_names = _list_keys(transaction, WorkerState, run_id)
    if worker_name and worker_name not in worker_names:
        raise UserError(f"There is no worker {worker_name!r}. {format_suggestion(worker_name, worker_names)}")
    transaction.update_row(get_task(transaction, run_id, task_key), assigned_worker=worker_name)


def add_note(transaction: Transaction, run_id: str, task_key: str, text: str) -> None:
    """Send `text` to the running agents of the task `task_key`, and add it to the task's later briefs.

    Work that has been submitted and has not landed goes back to its author.
    """
    task = get_task(transaction, run_id, task_key)
    if task.status == "done":
        raise UserError(f"Task {task_key} is done already, so no agent would get the message. Add a task instead.")
    task = transaction.update_row(task, notes=[*task.notes, _require_text(text, "note")], has_unread_message=True)
    if snapshot := task.unmerged_snapshot:
        return_task_to_author(transaction, task, snapshot)


def return_task_to_author(transaction: Transaction, task: Task, snapshot: Snapshot) -> None:
    """Queue a turn that continues from `snapshot` with the user's message. It uses no attempt."""
    fields = {"submitted_snapshot": None, "failure_message": "", "reviewed_by": "", "has_unread_message": False}
    reopen_task(transaction, task, snapshot=snapshot, **fields)


def ask_about_plan(transaction: Transaction, run_id: str, text: str) -> None:
    """Store the question `text` about the proposed plan, which the planner answers."""
    number, status = plan_versions.get_latest_version_status(transaction, run_id)
    if status != "proposed":
        raise UserError(f"No plan of run {run_id} is waiting for approval.")
    question = PlanQuestion(version_number=number, text=_require_text(text, "question"))
    _update_run(transaction, run_id, plan_questions=lambda questions: [*questions, question])


def add_constraint(transaction: Transaction, run_id: str, text: str) -> None:
    """Send `text` to every running agent of the run, and add it to every later brief."""
    _update_run(transaction, run_id, constraints=lambda constraints: [*constraints, _require_text(text, "constraint")])


def add_task(
    transaction: Transaction, run_id: str, action: str, checks: tuple[str, ...] = (), **step_fields: Any
) -> str:
    """Add a step with `step_fields` in a new plan version, and return the step's id.

    The new version is approved at once, unless the version that it extends was still waiting for approval.
    """
    version = transaction.find_latest_row(PlanVersion, run=run_id, status=("proposed", "approved"))
    if not version:
        raise UserError("There is no plan to add a task to yet.")
    steps = version.plan.steps
    used_ids = {*_list_keys(transaction, Task, run_id), *(step.step_id for step in steps)}
    step_id = next(str(number) for number in count(len(steps) + 1) if str(number) not in used_ids)
    new_step = Step(step_id=step_id, action=_require_text(action, "task"), checks=list(checks), **step_fields)
    plan = version.plan.model_copy(update={"steps": [*steps, new_step]})
    revise_plan(transaction, run_id, plan, f"The user added step {step_id}")
    if version.status == "approved":
        plan_versions.approve_plan(transaction, run_id)
    return step_id


def amend_step(
    transaction: Transaction,
    run_id: str,
    task_key: str,
    action: str,
    acceptance_criteria: str | None = None,
    checks: tuple[str, ...] | None = None,
) -> str:
    """Replace the given fields of an unfinished task's step, as `add_task` adds one. Return a confirmation message."""
    task = get_task(transaction, run_id, task_key)
    if task.status == "done":
        raise UserError(f"Task {task_key} is done already. Add a task instead.")
    version = transaction.find_latest_row(PlanVersion, run=run_id, status=("proposed", "approved"))
    if not version or all(step.step_id != task_key for step in version.plan.steps):
        raise UserError(f"Step {task_key} is not in the latest version of the plan.")
    fields: dict[str, Any] = {"action": _require_text(action, "action")}
    if acceptance_criteria is not None:
        fields["acceptance_criteria"] = strip_control_characters(acceptance_criteria).strip()
    if checks is not None:
        fields["checks"] = [_require_text(check, "check") for check in checks]
    steps = [step.model_copy(update=fields) if step.step_id == task_key else step for step in version.plan.steps]
    if steps == version.plan.steps:
        raise UserError(f"That leaves step {task_key} unchanged.")
    plan = version.plan.model_copy(update={"steps": steps})
    new_version = revise_plan(transaction, run_id, plan, f"The user amended step {task_key}")
    if version.status != "approved":
        return f"Amended step {task_key} in version {new_version.number} of the plan, which waits for approval."
    plan_versions.approve_plan(transaction, run_id)
    return f"Amended step {task_key}. Its work is kept."


def revise_plan(transaction: Transaction, run_id: str, plan: Plan, change_reason: str) -> PlanVersion:
    """Propose `plan`, an edit or a restored version, with the user as its author."""
    _reopen_run_if_ended(transaction, run_id)
    return plan_versions.propose_plan(transaction, run_id, plan, author="user", change_reason=change_reason)


def add_issue(transaction: Transaction, run_id: str, title: str, body: str = "", blocking: bool = False) -> None:
    title = _require_text(title, "issue")
    transaction.add_row(Issue(run=run_id, source="user", title=title, body=body, blocking=blocking))


def close_issue(transaction: Transaction, run_id: str, issue_key: str, resolution: str = "Closed by the user.") -> None:
    """Close an issue. Raise `UserError` if a task is waiting for its answer."""
    issue = transaction.get_row(Issue, run_id, issue_key)
    if _is_pending_task_question(transaction, issue):
        raise UserError(f"Task {issue.task} waits for the answer to this. Answer it, or retry or cancel the task.")
    transaction.update_row(issue, status="closed", resolution=resolution, disposition=None, plan_version=None)


def set_run_paused(transaction: Transaction, run_id: str, paused: bool) -> None:
    """Pause or continue the run. While it is paused, running dispatches finish and no new one starts."""
    if paused and (status := transaction.get_row(Run, run_id, run_id).status) in ("done", "failed", "cancelled"):
        raise UserError(f"Run {run_id} is {status}, so there is nothing to pause.")
    _update_run(transaction, run_id, paused_by_user=paused)


def set_budget(transaction: Transaction, run_id: str, budget_usd: float) -> None:
    if not 0 <= budget_usd < float("inf"):
        raise UserError("The budget must be a number of dollars, 0 or more.")
    _update_run(transaction, run_id, budget_usd=budget_usd)


def allow_red_base(transaction: Transaction, run_id: str) -> None:
    """Let the run start although its checks fail at the base commit."""
    _update_run(transaction, run_id, allow_red_base=True)


def _cancel_task(transaction: Transaction, task: Task) -> None:
    plan_versions.close_task_question(transaction, task, "The task was cancelled.")
    transaction.update_row(task, status="cancelled", phase=None, detail="by the user", question="")


def reopen_task(transaction: Transaction, task: Task, **fields: Any) -> None:
    """Queue the next turn of `task`, and set `fields` on it."""
    transaction.update_row(
        task, status="pending", phase=None, detail="", question="", turn=task.turn + 1, ended=None, **fields
    )
    _reopen_run_if_ended(transaction, task.run)


def _reopen_run_if_ended(transaction: Transaction, run_id: str) -> None:
    if transaction.get_row(Run, run_id, run_id).status in ("done", "failed", "cancelled"):
        detail = f"The run has new work. Continue with: cockpit --resume {run_id}"
        _update_run(transaction, run_id, status="paused", detail=detail)


def _update_run(transaction: Transaction, run_id: str, **fields: Any) -> None:
    transaction.update_row(transaction.get_row(Run, run_id, run_id), **fields)


def _is_pending_task_question(reader: WorkspaceReader, issue: Issue) -> bool:
    task = reader.find_row(Task, issue.run, issue.task)
    return bool(issue.question and issue.status != "closed" and task and task.question)


def _list_keys(reader: WorkspaceReader, row_type: type[Task | WorkerState], run_id: str) -> list[str]:
    return [key for (key,) in reader.select_fields(row_type, ["key"], run=run_id)]


def _require_text(text: str, field_name: str) -> str:
    """Return `text` without control characters and outer whitespace, or raise `UserError` if nothing remains."""
    if stripped_text := strip_control_characters(text).strip():
        return stripped_text
    raise UserError(f"The {field_name} is empty.")
