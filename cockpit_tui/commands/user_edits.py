"""The user's edits to plans, reports and knowledge entries.

Call the functions that take a transaction through `run_control.execute_command`.
"""

import tomli_w

from cockpit_tui.commands import plan_versions, run_control
from cockpit_tui.config import file_parsing
from cockpit_tui.config.assignment import AssignmentResolver
from cockpit_tui.config.loader import load_run_config
from cockpit_tui.config.specialists import SpecialistRegistry
from cockpit_tui.project import Project
from cockpit_tui.records import keys
from cockpit_tui.records.errors import UserError, format_suggestion
from cockpit_tui.records.plan import Plan
from cockpit_tui.records.rows import Knowledge, PlanVersion, Report, Run
from cockpit_tui.records.text import strip_control_characters
from cockpit_tui.workspace.reader import WorkspaceReader
from cockpit_tui.workspace.transaction import Transaction, VersionConflictError

NON_STEP_ROLES = {"planner", "reviewer"}
"""The roles that are not offered as the assignee of a step."""


def remove_step(plan: Plan, step_id: str) -> Plan:
    """Return `plan` without the step `step_id`. Its dependents inherit its dependencies."""
    if len(plan.steps) == 1:
        raise UserError("A plan needs at least one step. Reject it, or edit it.")
    inherited_dependencies = {step.step_id: step.dependencies for step in plan.steps}[step_id]
    steps = []
    for step in plan.steps:
        if step.step_id == step_id:
            continue
        if step_id in step.dependencies:
            dependencies = list(dict.fromkeys([*step.dependencies, *inherited_dependencies]))
            dependencies.remove(step_id)
            step = step.model_copy(update={"dependencies": dependencies})
        steps.append(step)
    return plan.model_copy(update={"steps": steps})


def replace_step_assignee(plan: Plan, step_id: str, assignee: str) -> Plan:
    steps = [step.model_copy(update={"assignee": assignee}) if step.step_id == step_id else step for step in plan.steps]
    return plan.model_copy(update={"steps": steps})


def format_plan_toml(plan: Plan) -> str:
    """Serialize `plan` for editing, with a `[[steps]]` table for each step and no default values."""
    data = plan.model_dump(exclude_defaults=True)
    steps = "".join(f"\n[[steps]]\n{tomli_w.dumps(step, multiline_strings=True)}" for step in data.pop("steps"))
    return tomli_w.dumps(data, multiline_strings=True) + steps


def parse_plan_toml(text: str) -> Plan:
    return file_parsing.validate_document(Plan, file_parsing.parse_document(text, "The plan"), "The plan")


def load_assignment_resolver(project: Project, run: Run) -> AssignmentResolver:
    """Build a resolver from the current contents of the run's config file and the project's specialists."""
    root = project.repository.root
    return AssignmentResolver(load_run_config(root, run, None), project.repository, SpecialistRegistry(root))


def list_assignees(resolver: AssignmentResolver) -> list[tuple[str, str]]:
    """Return the name and description of each worker and specialist that the user can assign a step to.

    Unlike the planner, who gets `resolver.list_assignable_specialists()`, the user may also pick the PM's own
    researchers, such as the mapper.
    """
    assignees = [
        (worker.name, f"worker: {', '.join(worker.roles)}")
        for worker in resolver.config.workers
        if set(worker.roles) - NON_STEP_ROLES
    ]
    for name in resolver.specialists.paths_by_name:
        specialist = resolver.specialists[name]
        if specialist.role not in NON_STEP_ROLES and resolver.get_workers_with_role(specialist.role):
            assignees.append((specialist.name, specialist.description))
    return assignees


def replace_plan(
    transaction: Transaction,
    run_id: str,
    resolver: AssignmentResolver,
    plan: Plan,
    change_reason: str,
    expected_number: int,
) -> None:
    """Propose `plan`. Raise `UserError` if the pool cannot run it, or `expected_number` is not the newest version."""
    latest_number, _ = plan_versions.get_latest_version_status(transaction, run_id)
    if latest_number != expected_number:
        raise UserError(f"Version {latest_number} of the plan was added in the meantime. Read that first.")
    if validation_error := resolver.validate_plan(plan, transaction.get_row(Run, run_id, run_id)):
        raise UserError(validation_error)
    run_control.revise_plan(transaction, run_id, plan, change_reason)


def get_plan_version(reader: WorkspaceReader, run_id: str, number: int | None) -> PlanVersion:
    """Return version `number` of the plan, or the newest version if `number` is None."""
    latest_version = reader.find_latest_row(PlanVersion, run=run_id)
    if not latest_version:
        raise UserError(f"Run {run_id} has no plan yet.")
    if number is None:
        return latest_version
    if version := reader.find_row(PlanVersion, run_id, str(number)):
        return version
    raise UserError(f"The plan has no version {number}. Choose from 1 to {latest_version.number}.")


def get_report_version(reader: WorkspaceReader, run_id: str, name: str, number: int | None) -> Report:
    """Return version `number` of the report `name`, or the newest version. `name` may also be a task's key."""
    latest_report = reader.find_latest_row(Report, run=run_id, name=name)
    if not latest_report:
        latest_report = reader.find_latest_row(Report, run=run_id, name=keys.format_task_report_name(name))
    if not latest_report:
        names = dict.fromkeys(report_name for (report_name,) in reader.select_fields(Report, ["name"], run=run_id))
        raise UserError(f"Run {run_id} has no report {name!r}. {format_suggestion(name, names)}")
    if number is None:
        return latest_report
    if report := reader.find_row(Report, run_id, keys.format_report_key(latest_report.name, number)):
        return report
    raise UserError(
        f"The report {latest_report.name} has no version {number}. Choose from 1 to {latest_report.number}."
    )


def restore_version(transaction: Transaction, run_id: str, name: str, number: int) -> str:
    """Copy version `number` of the report `name`, or of the plan if `name` is "plan", to a new version.

    A restored plan needs approval like any other. Return a confirmation message.
    """
    if name == "plan":
        plan = get_plan_version(transaction, run_id, number).plan
        new_version = run_control.revise_plan(transaction, run_id, plan, f"The user restored version {number}")
        return f"Version {number} of the plan is now version {new_version.number}. To run it: cockpit approve"
    new_report = restore_report(transaction, run_id, get_report_version(transaction, run_id, name, number))
    return f"Version {number} of the report {new_report.name} is now version {new_report.number}."


def restore_report(transaction: Transaction, run_id: str, report: Report) -> Report:
    """Copy `report` to a new version, so that no version is lost, and return the copy."""
    fields = report.model_dump(include={"name", "title", "body", "task"})
    return transaction.add_report_version(Report(run=run_id, source="user", **fields))


def save_knowledge(transaction: Transaction, run_id: str, entry: Knowledge | None, title: str, body: str) -> None:
    """Update `entry`, or add a new entry if it is None or was deleted.

    Raise `VersionConflictError` if `entry` has changed since it was read.
    """
    title, body = strip_control_characters(title).strip(), strip_control_characters(body).strip()
    if not title:
        raise UserError("The title is empty.")
    if entry:
        try:
            transaction.save_row_if_unchanged(entry.model_copy(update={"title": title, "body": body, "source": "user"}))
            return
        except VersionConflictError as error:
            if error.current_row:
                raise
    transaction.add_row(Knowledge(run=run_id, title=title, body=body, source="user"))


def delete_knowledge(transaction: Transaction, run_id: str, entry: Knowledge) -> None:
    transaction.delete_row(entry)
