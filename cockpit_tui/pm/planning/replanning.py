"""The planner's input for a replan, and the merge of its answer with the approved plan."""

from collections.abc import Iterable
from itertools import chain

from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.dispatch import briefs
from cockpit_tui.queries.planning import find_exhausted_tasks, list_escalated_issues
from cockpit_tui.queries.tasks import find_task_report, iter_unfinished_tasks, list_tasks_with_history
from cockpit_tui.records.base import Record
from cockpit_tui.records.plan import Plan, Step
from cockpit_tui.records.rows import Issue, PlanVersion, Task
from cockpit_tui.records.text import (
    format_bullets,
    format_code_block,
    format_sections,
    format_single_line,
    truncate_middle,
)

MAX_REPORT_COUNT = 20
_REPLAN_INSTRUCTIONS = """\
Answer with the plan for all remaining work. Make the smallest change that addresses the cause.
- Done steps are in your checkout, and stay. Leave them out, or list one with its id and action to depend on it. \
Give new steps new ids.
- Copy exactly each unfinished step that should continue. One that you change continues from its work so \
far, so use a new id to discard that work. One that you leave out is cancelled.
- A failed step will fail again unchanged. Find the cause in its failure message. Then split it into \
smaller steps, take another approach, or add the step that it lacked as a dependency. Never ask for less than the goal \
does.
- The constraints and the protected paths stay, whatever you write."""
_RERUN_FIELDS = {"action", "acceptance_criteria", "checks", "items", "items_glob", "item_check"}
"""The step fields whose change makes a done step run again."""


class PlanningState(Record):
    """The state of the run when the planner was called. It is stored in a memo, so keep its field names."""

    change_reason: str = ""
    brief: str = ""
    continued_dispatch_key: str = ""
    """After a rejection, the planner's latest dispatch. Its conversation gets `follow_up` in place of `brief`."""
    follow_up: str = ""
    issue_keys: list[str] = []
    replan_memo_keys: list[str] = []
    """The memos to add after planning, so that each failure of a task causes only one replan."""
    done_step_ids: list[str] = []
    shown_step_ids: list[str] = []
    """The unfinished steps that are in the brief. The planner can drop only these."""


def build_replanning_state(context: RunContext, plan: Plan) -> PlanningState:
    """Describe the progress of the approved `plan`, and the failures and issues that require a change to it."""
    workspace, run_id = context.workspace, context.run_id
    max_characters = briefs.get_max_content_characters(context, "planner")
    memo_keys_by_task = find_exhausted_tasks(workspace, run_id, context.config.limits.attempts)
    issues = list_escalated_issues(workspace, run_id)
    tasks = list_tasks_with_history(workspace, run_id)
    done_tasks = [task for task in tasks if task.status == "done"]
    failed_tasks = [task for task in tasks if task.status == "failed"]
    other_tasks = (task for task in iter_unfinished_tasks(workspace, run_id) if task.status != "failed")
    lines_by_step_id = _format_unfinished_steps(chain(failed_tasks, other_tasks), min(max_characters // 3, 30_000))
    unfinished_lines = list(lines_by_step_id.values())
    if hidden_count := workspace.count_rows(Task, run=run_id, dropped=False) - len(done_tasks) - len(lines_by_step_id):
        unfinished_lines.append(f"{hidden_count} more, which stay as they are")
    done_list = format_bullets(f"{task.key}: {task.title}" for task in done_tasks)
    notes = [f"On step {task.key}: {note}" for task in tasks for note in task.notes]
    brief = format_sections(
        ("Why the plan must change", _format_causes(failed_tasks[:20], issues, max_characters // 4)),
        ("The approved plan, without its steps", plan.model_dump_json(exclude={"steps"}, exclude_defaults=True)),
        ("Steps that are done", truncate_middle(done_list, max_characters // 8)),
        ("Steps that are not done", format_bullets(unfinished_lines)),
        ("What their workers reported", _format_reports(context, tasks, max_characters // 8)),
        ("The user's answers and notes", truncate_middle(format_bullets(notes), max_characters // 8)),
        ("How to change the plan", _REPLAN_INSTRUCTIONS),
    )
    reasons = [f"task {task.key} {_describe_failure(task)}" for task in failed_tasks if task.key in memo_keys_by_task]
    reasons += [f"of the issue “{issue.title}”" for issue in issues]
    return PlanningState(
        change_reason=format_single_line(f"Because {', and because '.join(reasons)}", 300) if reasons else "",
        brief=brief,
        issue_keys=[issue.key for issue in issues],
        replan_memo_keys=list(memo_keys_by_task.values()),
        done_step_ids=[task.key for task in done_tasks],
        shown_step_ids=list(lines_by_step_id),
    )


def _format_unfinished_steps(tasks: Iterable[Task], max_characters: int) -> dict[str, str]:
    """Return a line for the step of each of `tasks`, by id. `max_characters` excludes the first line."""
    lines_by_step_id: dict[str, str] = {}
    character_count = 0
    for task in tasks:
        line = f"{task.status}: {task.step.model_dump_json(exclude_defaults=True)}"
        if lines_by_step_id:
            character_count += len(line)
            if character_count >= max_characters:
                break
        lines_by_step_id[task.key] = line
    return lines_by_step_id


def _format_reports(context: RunContext, tasks: list[Task], max_characters: int) -> str:
    """Format the reports of at most `MAX_REPORT_COUNT` of `tasks`: failed ones first, and then the latest."""
    started_tasks = [task for task in tasks if task.attempts]
    started_tasks.sort(key=lambda task: (task.status != "failed", -(task.ended or 0)))
    reports = [
        report
        for task in started_tasks[:MAX_REPORT_COUNT]
        if (report := find_task_report(context.workspace, task.run, task.key))
    ]
    return "\n\n".join(
        f"### Step {report.task}\n{format_code_block(truncate_middle(report.body, max_characters // len(reports)))}"
        for report in reports
    )


def _describe_failure(task: Task) -> str:
    return "was given up" if task.gave_up else "ran out of attempts"


def _format_causes(failed_tasks: list[Task], issues: list[Issue], max_characters: int) -> str:
    causes = [
        (f"Step {task.key} {_describe_failure(task)}: {task.title}", task.failure_message) for task in failed_tasks
    ]
    causes += [(f"Issue {issue.key}: {issue.title}", issue.body) for issue in issues]
    return "\n\n".join(
        f"### {heading}\n{format_code_block(truncate_middle(details, max_characters // len(causes)))}"
        for heading, details in causes
    )


def merge_with_previous_plan(
    new_plan: Plan, approved_plan: Plan | None, user_version: PlanVersion | None, state: PlanningState
) -> Plan:
    """Return `new_plan` plus everything that the planner may not remove.

    That is the constraints and protected paths of `approved_plan` and `user_version`, the user's checks, and the steps
    that are done or were not in the planner's brief. Raise `ValidationError` if the result is not a valid plan.
    """
    user_plan = user_version.plan if user_version else None
    plans = [plan for plan in (user_plan, approved_plan, new_plan) if plan]
    restrictions = {
        "constraints": list(dict.fromkeys(constraint for plan in plans for constraint in plan.constraints)),
        "protect": list(dict.fromkeys(path for plan in plans for path in plan.protect)),
    }
    if not approved_plan:
        return new_plan.model_copy(update=restrictions)
    steps = _merge_steps(new_plan, approved_plan, state)
    # The user's checks must still pass at the end, even if their step was split or rewritten.
    user_checks = {*user_plan.checks, *_list_step_checks(user_plan.steps)} if user_plan else set()
    orphaned_checks = user_checks.difference(_list_step_checks(steps))
    checks = [check for check in approved_plan.checks if check in user_checks or not new_plan.checks]
    checks += new_plan.checks
    checks += [check for check in _list_step_checks(approved_plan.steps) if check in orphaned_checks]
    return Plan.model_validate(dict(new_plan) | restrictions | {"steps": steps, "checks": list(dict.fromkeys(checks))})


def find_modified_completed_steps(new_plan: Plan, approved_plan: Plan | None, state: PlanningState) -> list[str]:
    """Return the ids of the done steps that `new_plan` would run again. An omitted field counts as unchanged."""
    if not approved_plan:
        return []
    done_ids = set(state.done_step_ids)
    done_steps = {step.step_id: step for step in approved_plan.steps if step.step_id in done_ids}
    modified_ids = []
    for step in new_plan.steps:
        if done_step := done_steps.get(step.step_id):
            fields = step.model_fields_set & _RERUN_FIELDS
            if any(getattr(step, field) != getattr(done_step, field) for field in fields):
                modified_ids.append(step.step_id)
    return modified_ids


def _merge_steps(new_plan: Plan, approved_plan: Plan, state: PlanningState) -> list[Step]:
    new_steps = {step.step_id: step for step in new_plan.steps}
    approved_ids = {step.step_id for step in approved_plan.steps}
    done_ids = set(state.done_step_ids)
    rerun_ids = set(find_modified_completed_steps(new_plan, approved_plan, state))
    dropped_ids = set(state.shown_step_ids) - new_steps.keys()
    added_ids = [step_id for step_id in new_steps if step_id not in approved_ids]
    # Rewriting or splitting a step must not bypass the approval of its approach.
    approval_ids = {step.step_id for step in approved_plan.steps if step.approve}
    if approval_ids & dropped_ids:
        approval_ids.update(added_ids)
    for step_id in approval_ids & new_steps.keys():
        new_steps[step_id] = new_steps[step_id].model_copy(update={"approve": True})
    steps = []
    for step in approved_plan.steps:
        step_id = step.step_id
        if step_id in new_steps and (step_id not in done_ids or step_id in rerun_ids):
            steps.append(new_steps[step_id])
        elif step_id not in dropped_ids:
            dependencies = [dependency for dependency in step.dependencies if dependency not in dropped_ids]
            if step_id not in done_ids and dropped_ids.intersection(step.dependencies):
                # The planner did not see this step, so it waits for every step that may replace its dependency.
                dependencies += added_ids
            steps.append(step.model_copy(update={"dependencies": dependencies}))
    return [*steps, *(new_steps[step_id] for step_id in added_ids)]


def _list_step_checks(steps: list[Step]) -> list[str]:
    return [check for step in steps for check in step.checks]
