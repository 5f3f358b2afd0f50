"""Plan versions: proposal, approval, rejection, and the conversion of approved steps into tasks."""

from collections.abc import Iterable
from typing import Any, Literal

from cockpit_tui.records import keys
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.plan import Plan, Step
from cockpit_tui.records.rows import Decision, Issue, Memo, PlanVersion, Run, Task
from cockpit_tui.workspace.reader import WorkspaceReader
from cockpit_tui.workspace.transaction import Transaction

_FIELDS_KEPT_ACROSS_REVISIONS = {"id", "run", "key", "version", "created", "cost_usd", "notes", "takeover"}


def get_latest_version_status(reader: WorkspaceReader, run_id: str) -> tuple[int, str]:
    """Return the newest version's number and status without loading its steps, or (0, "") if there is no plan."""
    rows: list[tuple[int, str]] = reader.select_fields(PlanVersion, ["number", "status"], newest_count=1, run=run_id)
    return rows[0] if rows else (0, "")


def get_effective_version_status(reader: WorkspaceReader, run_id: str) -> tuple[int, str]:
    """Return `get_latest_version_status`, with "approved" for a rejected version after `retain_approved_plan`."""
    number, status = get_latest_version_status(reader, run_id)
    if status == "rejected" and reader.count_rows(Memo, run=run_id, key=keys.format_plan_retained_key(number)):
        return number, "approved"
    return number, status


def find_latest_user_version(reader: WorkspaceReader, run_id: str, *, approved_only: bool = True) -> PlanVersion | None:
    """Return the newest version that the user wrote. With `approved_only`, it must be approved or superseded."""
    filters: dict[str, Any] = {"$.author": "user"}
    if approved_only:
        filters["status"] = ("approved", "superseded")
    return reader.find_latest_row(PlanVersion, run=run_id, **filters)


def retain_approved_plan(transaction: Transaction, run_id: str) -> None:
    """Record that the approved plan stays in effect, so that a rejected newest version is not rewritten."""
    number, _ = get_latest_version_status(transaction, run_id)
    transaction.add_row(Memo(run=run_id, key=keys.format_plan_retained_key(number)))
    transaction.update_row(transaction.get_row(Run, run_id, run_id), held_plan_versions=[])


def are_plans_equivalent(first: Plan, second: Plan) -> bool:
    """Return whether two plans have the same step requirements, dependencies, checks and restrictions."""

    def normalize_plan(plan: Plan) -> object:
        steps = {step.step_id: (_get_requirements(step), set(step.dependencies)) for step in plan.steps}
        return steps, set(plan.checks), set(plan.constraints), set(plan.protect)

    return normalize_plan(first) == normalize_plan(second)


def only_removes_steps(new_plan: Plan, old_plan: Plan) -> bool:
    """Return whether `new_plan` has fewer steps than `old_plan`, and adds or changes none."""
    old_requirements = {step.step_id: _get_requirements(step) for step in old_plan.steps}
    return len(new_plan.steps) < len(old_requirements) and all(
        old_requirements.get(step.step_id) == _get_requirements(step) for step in new_plan.steps
    )


def describe_repeated_tasks(reader: WorkspaceReader, version: PlanVersion) -> str:
    """Return a warning that names the done tasks which the approval of `version` would run again, or ""."""
    steps = {step.step_id: step for step in version.plan.steps}
    task_keys = [
        task.key
        for task in reader.list_rows(Task, run=version.run, status="done")
        if task.key in steps and _get_requirements(steps[task.key]) != _get_requirements(task.step)
    ]
    if not task_keys:
        return ""
    return f"These tasks are done, and will run again because their steps change: {', '.join(task_keys)}"


def hold_task_for_user(transaction: Transaction, task: Task, notice: str = "") -> None:
    """Block the current turn of `task`, which has a `takeover`, until the user submits or retries it."""
    assert task.takeover
    text = f"{notice or 'You have checked it out.'} It waits for you to submit your work."
    takeover = task.takeover.model_copy(update={"held_turn": task.turn})
    transaction.update_row(
        task, status="blocked", phase=None, detail=text, question=text, ended=None, takeover=takeover
    )
    issue = Issue(run=task.run, task=task.key, kind="takeover", source="PM", title=text, body=text, status="triaged")
    transaction.add_row(issue.model_copy(update={"blocking": True, "question": True}))


def exclude_steps(plan: Plan, step_ids: Iterable[str]) -> Plan:
    """Return `plan` without `step_ids`, for display only: the remaining steps may still depend on them."""
    excluded_ids = set(step_ids)
    return plan.model_copy(update={"steps": [step for step in plan.steps if step.step_id not in excluded_ids]})


def propose_plan(
    transaction: Transaction, run_id: str, plan: Plan, *, author: str, change_reason: str = "", hold_reason: str = ""
) -> PlanVersion:
    """Add `plan` as the next version, which supersedes any proposed one.

    With a `hold_reason`, only the user or --yes can approve it.
    """
    for proposed_version in transaction.list_rows(PlanVersion, run=run_id, status="proposed"):
        transaction.update_row(proposed_version, status="superseded")
    number = get_latest_version_status(transaction, run_id)[0] + 1
    return transaction.add_row(
        PlanVersion(
            run=run_id,
            key=str(number),
            number=number,
            plan=plan,
            author=author,
            change_reason=change_reason,
            reason=hold_reason,
        )
    )


def approve_plan(
    transaction: Transaction, run_id: str, expected_number: int | None = None, decided_by: str = "user"
) -> PlanVersion:
    """Approve the proposed version, and create, update or drop tasks to match its steps.

    Raise `UserError` if version `expected_number` was replaced while it was being read.
    """
    version = _get_proposed_version(transaction, run_id, expected_number)
    for previous_version in transaction.list_rows(PlanVersion, run=run_id, status="approved"):
        transaction.update_row(previous_version, status="superseded")
    unmatched_tasks = {task.key: task for task in transaction.list_rows(Task, run=run_id)}
    plan = version.plan if version.author == "user" else _restore_done_steps(version.plan, unmatched_tasks.values())
    version = transaction.update_row(version, status="approved", decided_by=decided_by, reason="", plan=plan)
    new_tasks = []
    template = Task(run=run_id, step=plan.steps[0])  # A copy is several times cheaper than filling in the defaults.
    for step in plan.steps:
        if task := unmatched_tasks.pop(step.step_id, None):
            _update_task(transaction, step, task)
        else:
            new_tasks.append(template.model_copy(update={"key": step.step_id, "step": step}))
    transaction.add_new_rows(new_tasks)
    for task in unmatched_tasks.values():
        _drop_task(transaction, task)
    transaction.update_row(transaction.get_row(Run, run_id, run_id), plan_version=version.number)
    return version


def reject_plan(
    transaction: Transaction, run_id: str, reason: str, expected_number: int | None = None, decided_by: str = "user"
) -> PlanVersion:
    """Reject the proposed version. Raise `UserError` if `reason` is blank or version `expected_number` was replaced."""
    if not reason.strip():
        raise UserError("Give a reason, so that the planner knows what to change.")
    version = _get_proposed_version(transaction, run_id, expected_number)
    version = transaction.update_row(version, status="rejected", decided_by=decided_by, reason=reason)
    title = f"Rejected version {version.number} of the plan"
    transaction.add_row(Decision(run=run_id, source=decided_by, title=title, body=reason))
    return version


def close_task_question(
    transaction: Transaction,
    task: Task,
    resolution: str,
    approach_disposition: Literal["approved", "rejected"] | None = None,
) -> None:
    """Close the issue that contains the question of `task`, if any. An approach issue gets `approach_disposition`."""
    if not task.question:
        return
    for issue in transaction.list_rows(Issue, run=task.run, status="triaged"):
        if issue.question and issue.task == task.key:
            disposition = approach_disposition if issue.kind == "approach" else None
            transaction.update_row(issue, status="closed", resolution=resolution, disposition=disposition)


def _get_proposed_version(reader: WorkspaceReader, run_id: str, expected_number: int | None) -> PlanVersion:
    version = reader.find_latest_row(PlanVersion, run=run_id, status="proposed")
    if not version:
        raise UserError(f"No plan of run {run_id} is waiting for approval.")
    if expected_number not in (None, version.number):
        raise UserError(
            f"Version {expected_number} of the plan has been replaced by version {version.number}. Read that first."
        )
    return version


def _update_task(transaction: Transaction, step: Step, task: Task) -> None:
    """Make `task` match `step`. If the step's requirements changed, the task gets a new revision."""
    if _get_requirements(step) == _get_requirements(task.step) and (not task.dropped or task.status == "done"):
        if task.status == "failed" and set(step.dependencies) - set(task.step.dependencies):
            # The missing dependency may have caused the failure, so the task gets a new set of attempts.
            transaction.update_row(
                task,
                status="pending",
                phase=None,
                detail="",
                turn=task.turn + 1,
                failures_before_retry=task.failure_count,
                ended=None,
            )
        transaction.update_row(task, step=step, dropped=False)
    else:
        close_task_question(transaction, task, "Its step has changed.")
        new_revision = Task(step=step, revision=task.revision + 1, turn=task.turn + 1)
        if task.status != "done" and (task.attempts or task.snapshot):
            new_revision.snapshot, new_revision.continues_previous_revision = task.snapshot, True
        fields = {name: value for name, value in new_revision if name not in _FIELDS_KEPT_ACROSS_REVISIONS}
        updated_task = transaction.update_row(task, **fields)
        if task.is_checked_out:
            hold_task_for_user(transaction, updated_task, "Its step has changed.")


def _drop_task(transaction: Transaction, task: Task) -> None:
    """Mark `task` as no longer in the plan, and cancel it unless it is done."""
    close_task_question(transaction, task, "Its step is no longer in the plan.")
    fields: dict[str, Any] = {}
    if task.status != "done":
        fields = {"status": "cancelled", "phase": None, "detail": "it is no longer in the plan"}
    transaction.update_row(task, dropped=True, question="", **fields)


def _restore_done_steps(plan: Plan, tasks: Iterable[Task]) -> Plan:
    """Add back the steps that `plan` removed but that landed while it waited for approval: they are on the branch."""
    step_ids = {step.step_id for step in plan.steps}
    done_steps = [
        task.step.model_copy(update={"dependencies": []})
        for task in tasks
        if task.status == "done" and not task.dropped and task.key not in step_ids
    ]
    return plan.model_copy(update={"steps": [*done_steps, *plan.steps]}) if done_steps else plan


def _get_requirements(step: Step) -> object:
    """Return the fields of `step` whose change requires its task to run again."""
    scheduling_fields = {"dependencies", "wait_for_merge", "milestone", "estimated_tokens"}
    return step.model_dump(exclude={*scheduling_fields, "kind", "context_files"})
