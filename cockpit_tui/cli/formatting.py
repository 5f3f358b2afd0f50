"""Terminal text for runs and plans."""

from cockpit_tui.queries.accounts import describe_quotas
from cockpit_tui.queries.excluded_tests import describe_excluded_tests
from cockpit_tui.queries.plan_order import compute_plan_order
from cockpit_tui.queries.run_status import format_run_cost
from cockpit_tui.queries.tasks import format_task_detail
from cockpit_tui.records.keys import format_task_report_name
from cockpit_tui.records.rows import PlanVersion, Report, Run, Task, WorkerState
from cockpit_tui.records.text import format_single_line
from cockpit_tui.workspace.reader import WorkspaceReader

MAX_LISTED_ITEMS = 50
MAX_TASK_KEY_WIDTH = 24


def format_run_status(reader: WorkspaceReader, run: Run) -> str:
    """Format the output of `cockpit status`. A large plan lists only its running, failed and blocked tasks."""
    counts_by_status = reader.count_rows_by_field(Task, "status", run=run.key, dropped=False)
    task_count = sum(counts_by_status.values())
    if task_count:
        progress = f"{counts_by_status.get('done', 0)} of {task_count} tasks done on {run.branch}"
    else:
        progress = "No plan is approved"
    lines = [
        f"Run {run.key} is {run.status}: {format_single_line(run.goal)}",
        f"{progress}. Spent: {format_run_cost(run)}.",
    ]
    is_truncated = task_count > MAX_LISTED_ITEMS
    status_filter = {"status": ("running", "failed", "blocked")} if is_truncated else {}
    newest_tasks = reader.list_rows(Task, newest_count=MAX_LISTED_ITEMS, run=run.key, dropped=False, **status_filter)
    lines += _format_task_lines(reader, newest_tasks[::-1])
    if is_truncated:
        lines.append("  " + ", ".join(f"{count} {status}" for status, count in counts_by_status.items()))
    workers = reader.list_rows(WorkerState, run=run.key)
    lines += filter(None, (worker.format_event_text() for worker in workers))
    lines += describe_quotas(workers)
    if run.baseline_seconds is not None:
        lines += describe_excluded_tests(run)
    if run.full_detail:
        lines.append(run.full_detail)
    if run.is_applied:
        lines.append("It has been applied.")
    elif run.status == "done" and not run.deleted_branch_notice and has_landed_commits(reader, run):
        lines.append("Read it with `cockpit diff`, and bring it onto your branch with `cockpit apply`.")
    return "\n".join(lines)


def has_landed_commits(reader: WorkspaceReader, run: Run) -> bool:
    return any(reader.count_rows_by_field(Task, "commit", run=run.key))


def format_research_findings(reader: WorkspaceReader, run: Run) -> str:
    """Join the task reports of a run that landed no commit. A done run omits the tasks that have dependents."""
    version = reader.find_row(PlanVersion, run.key, str(run.plan_version))
    if not version or has_landed_commits(reader, run):
        return ""
    omitted_keys = {key for step in version.plan.steps for key in step.dependencies} if run.status == "done" else set()
    reports = [
        reader.find_latest_row(Report, run=run.key, name=format_task_report_name(key))
        for (key,) in reader.select_fields(Task, ["key"], run=run.key, dropped=False, status="done")
        if key not in omitted_keys
    ]
    return "\n\n".join(f"# {report.title}\n\n{report.body}" for report in reports if report)


def format_plan_version(reader: WorkspaceReader, run: Run, version: PlanVersion) -> str:
    """Format `version` for approval, with the commands that it runs and the workers that it uses."""
    plan = version.plan
    lines = [f"Plan version {version.number}: {format_single_line(plan.objective)}"]
    if version.change_reason:
        lines.append(f"  Reason for this version: {version.change_reason}")
    order = compute_plan_order(plan)
    for step in sorted(plan.steps, key=lambda step: order.waves[step.step_id])[:MAX_LISTED_ITEMS]:
        dependencies = f" (after {', '.join(step.dependencies)})" if step.dependencies else ""
        lines.append(f"  {step.step_id}. [{step.assignee}] {format_single_line(step.action)}{dependencies}")
        lines += [f"       check: {check}" for check in [*step.checks, step.item_check] if check]
    if len(plan.steps) > MAX_LISTED_ITEMS:
        lines.append(f"  … and {len(plan.steps) - MAX_LISTED_ITEMS} more steps")
    if len(plan.steps) > 1:
        lines.append(f"  Critical path: {order.format_critical_path()}")
    lines += [f"  Constraint: {constraint}" for constraint in plan.constraints]
    lines += [f"  Risk: {risk}" for risk in plan.risks]
    if run.setup:
        lines.append(f"  Setup: {run.setup}")
    lines += [f"  Check: {check}" for check in [*run.checks, *plan.checks]]
    lines += [f"  {line}" for line in describe_excluded_tests(run)]
    lines += [f"  Not enforced: {text}" for text in run.format_unenforced_checks()]
    for worker in reader.list_rows(WorkerState, run=run.key):
        lines.append(f"  Worker: {worker.key} ({worker.identity}), paid by {worker.payer}")
    if version.reason:
        lines.append(f"  Needs your approval: {version.reason}")
    return "\n".join(lines)


def _format_task_lines(reader: WorkspaceReader, tasks: list[Task]) -> list[str]:
    keys = [format_single_line(task.key, MAX_TASK_KEY_WIDTH) for task in tasks]
    key_width = max(map(len, keys), default=0)
    lines = []
    for key, task in zip(keys, tasks, strict=True):
        attempts = f", {task.attempts} attempts" if task.attempts > 1 else ""
        worker = f" ({task.worker}{attempts})" if task.worker else ""
        lines.append(f"  {key:<{key_width}}  {task.status:<9}  {task.title}{worker}")
        if task.detail and task.status != "done":
            lines.append(f"  {'':<{key_width}}  {'':<9}  {format_single_line(format_task_detail(reader, task), 200)}")
    return lines
