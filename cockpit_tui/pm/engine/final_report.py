"""The run's final report: what landed, what verified it, and where the remaining work is.

It is written to serve as the description of a pull request.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

from cockpit_tui.checks.result_comparison import list_failing_tests
from cockpit_tui.pm.context import RunContext
from cockpit_tui.queries.evidence_text import format_test_change, list_evidence_fields
from cockpit_tui.queries.run_status import format_run_cost
from cockpit_tui.queries.tasks import (
    UNFINISHED_STATUSES,
    find_goal_acceptance_title,
    iter_unfinished_tasks,
    list_unlanded_snapshots,
    list_verifier_findings,
)
from cockpit_tui.records.keys import FINAL_REPORT_NAME, format_run_ref
from cockpit_tui.records.plan import Plan
from cockpit_tui.records.rows import Issue, Report, Run, Task
from cockpit_tui.records.text import format_bullets, format_sections, format_single_line, truncate_middle
from cockpit_tui.workspace.reader import WorkspaceReader

MAX_LIST_ITEMS = 200
MAX_PROVING_TESTS = 5


async def list_preexisting_failures(context: RunContext) -> list[str]:
    """Return the tests and checks that fail on the tip, and were tolerated because they failed at the base too."""
    failures = []
    for command in context.run.checks:
        result = await context.validator.check_runner.get_cached_result(context.merge_queue.tip_commit, command)
        if result and not result.has_passed:
            failures += list_failing_tests(result) or [command]
    return failures


def build_final_report(
    reader: WorkspaceReader, run: Run, plan: Plan, tip: str, preexisting_failures: list[str]
) -> Report:
    done_tasks = reader.list_rows(Task, run=run.key, status="done")
    task_count = len(done_tasks) + reader.count_rows(Task, run=run.key, dropped=False, status=UNFINISHED_STATUSES)
    unfinished_lines = [
        f"{_format_task_name(task)}: {task.status}. {format_single_line(task.detail)}"
        for task in islice(iter_unfinished_tasks(reader, run.key), MAX_LIST_ITEMS)
    ]
    issue_lines = [
        f"{format_single_line(issue.title)} {format_single_line(issue.resolution)}"
        for issue in reader.list_rows(Issue, run=run.key, status=("open", "triaged"))
    ]
    result = f"The run is {run.status}: {len(done_tasks)} of {task_count} tasks are done, on `{run.branch}`."
    rollback = f"{plan.rollback_strategy}\n\n`cockpit revert TASK` undoes one task."
    body = format_sections(
        ("Result", f"{result} Spent: {format_run_cost(run)}.\n\n{run.full_detail}"),
        ("Goal", truncate_middle(run.goal, 4000)),
        ("Constraints", _format_list([*plan.constraints, *run.constraints])),
        ("Done", _format_list([_format_done_task(task) for task in done_tasks])),
        ("Not done", _format_list(unfinished_lines, task_count - len(done_tasks))),
        ("Evidence", _format_evidence(run, done_tasks)),
        ("What was verified", _format_list(_list_verifications(reader, run, plan, tip, done_tasks))),
        ("The verifier's findings", _format_list(list_verifier_findings(reader, run.key))),
        ("What no check covered", _format_list(_list_coverage_gaps(run, plan, done_tasks, preexisting_failures))),
        ("Open issues", _format_list(issue_lines)),
        ("Work that did not land", _format_unlanded_work(reader, run)),
        ("Rolling back", rollback if any(task.commit for task in done_tasks) else ""),
    )
    return Report(run=run.key, name=FINAL_REPORT_NAME, title=format_single_line(run.goal), body=body, source="PM")


def _format_task_name(task: Task) -> str:
    return f"Task {format_single_line(task.key)}, {task.title}"


def _list_step_checks(task: Task) -> list[str]:
    return [*task.step.checks, *filter(None, [task.step.item_check])]


def _format_done_task(task: Task) -> str:
    facts = [
        task.commit[:10] if task.commit else "no change",
        f"by {task.worker}" if task.worker else "",
        f"reviewed by {task.reviewed_by}" if task.reviewed_by else "",
        *map(_format_inline_code, _list_step_checks(task)),
    ]
    return f"{_format_task_name(task)}: {'; '.join(filter(None, facts))}"


def _format_evidence(run: Run, done_tasks: list[Task]) -> str:
    """List each task's evidence. Only the proving tests are abridged, since the rest needs the user's attention."""
    lines_by_heading = {"Sync": [f"Test change: {format_test_change(change)}" for change in run.sync_test_changes]}
    for index, task in enumerate(done_tasks):
        proving_tests = task.evidence.proving_tests if index < MAX_LIST_ITEMS else []
        names = ", ".join(map(_format_inline_code, proving_tests[:MAX_PROVING_TESTS]))
        names += ", …" if len(proving_tests) > MAX_PROVING_TESTS else ""
        evidence = task.evidence.model_copy(update={"proving_tests": [names] if names else []})
        lines_by_heading[_format_task_name(task)] = [
            f"{label}: {format_single_line(line, 2000)}"
            for label, lines in list_evidence_fields(evidence)
            for line in lines
        ]
    return "\n\n".join(f"{heading}:\n{format_bullets(lines)}" for heading, lines in lines_by_heading.items() if lines)


def _list_verifications(reader: WorkspaceReader, run: Run, plan: Plan, tip: str, done_tasks: list[Task]) -> list[str]:
    lines = [f"{_format_inline_code(check)} ran on each tree that the branch moved to." for check in run.checks]
    if checked_count := sum(bool(_list_step_checks(task)) for task in done_tasks):
        lines.append(f"Tasks that passed checks of their own, as listed above: {checked_count}.")
    review_counts = Counter(task.reviewed_by for task in done_tasks if task.reviewed_by)
    lines += [f"Tasks reviewed blind by {reviewer}: {count}." for reviewer, count in review_counts.items()]
    if run.is_verified_at(tip):
        for check in plan.checks:
            lines.append(f"{_format_inline_code(check)}, a check of the plan, passed on the finished branch.")
        if acceptance := find_goal_acceptance_title(reader, run.key):
            lines.append(f"{acceptance}.")
    return lines


def _list_coverage_gaps(run: Run, plan: Plan, done_tasks: list[Task], preexisting_failures: list[str]) -> list[str]:
    lines = []
    if not run.test_checks and any(task.commit for task in done_tasks):
        missing = "tests" if run.checks else "checks"
        lines.append(f"The project has no {missing}, so nothing shows that the rest of it still works.")
    lines += [f"Detected, and not enforced: {_format_inline_code(text)}" for text in run.format_unenforced_checks()]
    if not plan.checks:
        lines.append("The plan has no check of the goal as a whole.")
    if unchecked := ", ".join(
        task.key for task in done_tasks if not (_list_step_checks(task) or task.evidence.proving_tests)
    ):
        lines.append(f"No check of their own tests the criteria of these tasks: {format_single_line(unchecked, 600)}.")
    if unreviewed := ", ".join(task.key for task in done_tasks if not task.reviewed_by):
        lines.append(f"Nobody reviewed these tasks: {format_single_line(unreviewed, 600)}.")
    failing_tests = dict.fromkeys(name.lstrip(":") for name in preexisting_failures)
    lines += [f"{_format_inline_code(name)} failed at the base, and still fails." for name in failing_tests]
    other_tests = (name for name in run.excluded_tests if name not in failing_tests)
    return lines + [f"{_format_inline_code(name)} failed or was skipped at the base." for name in other_tests]


def _format_unlanded_work(reader: WorkspaceReader, run: Run) -> str:
    lines = [
        f"Task {format_single_line(snapshot.task_key)}, attempt {snapshot.attempt}, by {snapshot.worker}: "
        f"`{format_run_ref(run.key, snapshot.dispatch_key)}`"
        for snapshot in list_unlanded_snapshots(reader, run.key)
    ]
    instructions = "Read one with `git show REF`, or check it out with `git worktree add --detach DIRECTORY REF`."
    return f"{instructions}\n\n{_format_list(lines)}" if lines else ""


def _format_inline_code(text: str) -> str:
    line = format_single_line(text, 200)
    return f"`` {line} ``" if "`" in text else f"`{line}`"


def _format_list(lines: Sequence[str], total_count: int = 0) -> str:
    """Format at most `MAX_LIST_ITEMS` of `lines`, which may be only the first of `total_count`."""
    if (omitted_count := max(len(lines), total_count) - MAX_LIST_ITEMS) > 0:
        lines = [*lines[:MAX_LIST_ITEMS], f"… and {omitted_count} more"]
    return format_bullets(lines)
