"""Diffs between two versions of a plan or a report. Each line starts with +, -, ~ or a space."""

from difflib import unified_diff

from pydantic import BaseModel

from cockpit_tui.records.plan import Plan
from cockpit_tui.records.rows import PlanVersion
from cockpit_tui.records.text import format_single_line
from cockpit_tui.workspace.reader import WorkspaceReader


def find_comparison_version(reader: WorkspaceReader, version: PlanVersion) -> PlanVersion | None:
    """Return the approved version if `version` is proposed and there is one, and otherwise the previous version."""
    if version.status == "proposed" and (
        approved_version := reader.find_latest_row(PlanVersion, run=version.run, status="approved")
    ):
        return approved_version
    return reader.find_row(PlanVersion, version.run, str(version.number - 1))


def get_step_diff_markers(old_plan: Plan, new_plan: Plan) -> dict[str, str]:
    """Map the ID of each added step to "+", and of each changed step to "~"."""
    old_steps = {step.step_id: step for step in old_plan.steps}
    return {
        step.step_id: "~" if step.step_id in old_steps else "+"
        for step in new_plan.steps
        if old_steps.get(step.step_id) != step
    }


def diff_plans(old_plan: Plan, new_plan: Plan) -> list[str]:
    """Return diff lines for the plan's fields, then for added and changed steps, then for removed steps."""
    lines = _diff_fields(old_plan, new_plan, indent="")
    markers = get_step_diff_markers(old_plan, new_plan)
    unmatched_steps = {step.step_id: step for step in old_plan.steps}
    for step in new_plan.steps:
        old_step = unmatched_steps.pop(step.step_id, None)
        if marker := markers.get(step.step_id):
            lines.append(f"{marker} step {step.step_id}: {format_single_line(step.action)}")
            if old_step:
                lines += _diff_fields(old_step, step, indent="  ")
    return lines + [f"- step {step.step_id}: {format_single_line(step.action)}" for step in unmatched_steps.values()]


def diff_texts(old_text: str, new_text: str) -> list[str]:
    """Return the lines of a unified diff, without the two file headers."""
    return list(unified_diff(old_text.splitlines(), new_text.splitlines(), lineterm=""))[2:]


def _diff_fields(old_model: BaseModel, new_model: BaseModel, indent: str) -> list[str]:
    """Return a line for each removed or added value, in every field but `steps`. Lists are compared by element."""
    lines = []
    for name, new_value in new_model:
        if name == "steps" or (old_value := getattr(old_model, name)) == new_value:
            continue
        old_values = old_value if isinstance(old_value, list) else [old_value]
        new_values = new_value if isinstance(new_value, list) else [new_value]
        for marker, values, other_values in (("-", old_values, new_values), ("+", new_values, old_values)):
            ignored_values = {None, "", *other_values}
            lines += [f"{marker} {indent}{name}: {value}" for value in values if value not in ignored_values]
    return lines
