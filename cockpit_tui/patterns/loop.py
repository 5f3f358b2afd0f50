"""The `loop` pattern: one specialist repeats the step until the result converges."""

from dataclasses import replace

from cockpit_tui.patterns.brief_sections import MAX_EXCERPT_CHARACTERS, build_work_brief
from cockpit_tui.patterns.protocol import AttemptFailedError, Candidate, PatternRuntime, TaskAssignment
from cockpit_tui.patterns.replies import extract_new_lines, find_candidate_failure, has_diff_changed
from cockpit_tui.records.answers import WorkAnswer
from cockpit_tui.records.text import format_bullets, truncate_middle

DEFAULT_MAX_ROUNDS = 5
REPORTS_STATE_KEY = "found"
"""The stored key, in `pattern_state`, of the reports from earlier rounds."""
LATER_ROUND_INSTRUCTIONS = (
    "Look again for what earlier rounds missed. If there is nothing, change nothing and reply only: Nothing new"
)


async def run_loop(task: TaskAssignment, runtime: PatternRuntime) -> Candidate:
    """Repeat until the step's checks pass or a round adds nothing, and each open issue has been in one brief."""
    max_rounds = task.step.rounds or DEFAULT_MAX_ROUNDS
    snapshot = task.snapshot
    failure_message: str | None = None
    reports: list[str] = list(task.pattern_state.get(REPORTS_STATE_KEY, []))
    new_issues = {issue.title: issue.body for issue in await runtime.list_open_issues("issues-0")}
    seen_titles = set(new_issues)
    for round_number in range(1, max_rounds + 1):
        issue_list = format_bullets(f"{title} {truncate_middle(body, 1000)}" for title, body in new_issues.items())
        brief = build_work_brief(
            task,
            ("What earlier rounds reported", truncate_middle("\n\n".join(reports), MAX_EXCERPT_CHARACTERS)),
            ("What still fails", failure_message or ""),
            ("Open issues to resolve", issue_list),
            (f"This is round {round_number}", LATER_ROUND_INSTRUCTIONS if round_number > 1 else ""),
        )
        try:
            reply = await runtime.request_answer(
                f"round-{round_number}", task.specialist, brief, WorkAnswer, snapshot=snapshot
            )
        except AttemptFailedError as error:
            if error.candidate:
                error.candidate = replace(error.candidate, pattern_state={REPORTS_STATE_KEY: reports})
            raise
        reports_nothing_new = reports and reply.report.casefold().strip(" .") == "nothing new"
        new_lines = "" if reports_nothing_new else extract_new_lines(reply.report, reports)
        if new_lines:
            reports.append(new_lines)
        if task.writes_files:
            made_progress = await has_diff_changed(runtime, snapshot, reply.snapshot)
            snapshot = reply.snapshot
        else:
            made_progress, snapshot = bool(new_lines), None
        candidate = replace(
            Candidate.from_reply(reply), report="\n\n".join(reports), pattern_state={REPORTS_STATE_KEY: reports}
        )
        failure_message = await find_candidate_failure(task, runtime, f"checks-{round_number}", candidate)
        open_issues = await runtime.list_open_issues(f"issues-{round_number}")
        new_issues = {issue.title: issue.body for issue in open_issues if issue.title not in seen_titles}
        seen_titles |= new_issues.keys()
        if not new_issues and (not made_progress or (task.step.checks and not failure_message)):
            return candidate
    if failure_message:
        reason = failure_message
    elif new_issues:
        reason = f"Issues are open:\n{format_bullets(new_issues)}"
    else:
        reason = "The last round still found something new."
    raise AttemptFailedError(f"It had not converged after round {max_rounds}. {reason}", candidate)
