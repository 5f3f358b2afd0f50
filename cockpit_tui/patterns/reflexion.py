"""The `reflexion` pattern: critics analyze a failed attempt, and the retry gets their advice."""

from dataclasses import replace

from cockpit_tui.concurrency import gather_results
from cockpit_tui.patterns.brief_sections import (
    MAX_EXCERPT_CHARACTERS,
    build_evaluation_brief,
    build_work_brief,
    format_candidate,
)
from cockpit_tui.patterns.protocol import Candidate, PatternRuntime, TaskAssignment
from cockpit_tui.patterns.replies import await_optional_reply
from cockpit_tui.records.answers import Verdict, WorkAnswer
from cockpit_tui.records.keys import WORK_CALL_NAME
from cockpit_tui.records.rows import Report
from cockpit_tui.records.text import format_bullets, truncate_middle

CRITIC_FOCUS_AREAS = {
    "correctness": "wrong results, unhandled cases, and the cause of the failure",
    "security": "untrusted input, secrets, and permissions",
    "performance": "time and memory at realistic input sizes",
    "upkeep": "duplicated, overly complex or misnamed code",
}
"""The description of each focus. The names are stored as call keys."""
MERGE_INSTRUCTIONS = (
    "Merge them into advice for the next attempt. Answer `reject`, with each piece of advice as a finding."
)


async def run_reflexion(task: TaskAssignment, runtime: PatternRuntime) -> Candidate:
    """Dispatch `task` to one worker, with advice from critics if the previous attempt failed."""
    advice = ""
    if task.failure_message and await runtime.find_available_specialist("critic"):
        advice = await _request_advice(task, runtime)
    brief = build_work_brief(task, ("Advice from the critics of the last attempt", advice))
    reply = await runtime.request_answer(WORK_CALL_NAME, task.specialist, brief, WorkAnswer, snapshot=task.snapshot)
    pattern_state = {"report": truncate_middle(reply.report, MAX_EXCERPT_CHARACTERS), "author": reply.worker}
    return replace(Candidate.from_reply(reply), pattern_state=pattern_state)


async def _request_advice(task: TaskAssignment, runtime: PatternRuntime) -> str:
    """Ask one critic per focus about the failed attempt, and return their findings as merged by a judge."""
    failed_candidate = Candidate(
        task.snapshot, task.pattern_state.get("report", ""), task.pattern_state.get("author", ""), dispatch_key=""
    )
    failure_sections = [
        ("An attempt that failed", await format_candidate(task, runtime, failed_candidate)),
        ("Why it failed", task.failure_message),
    ]

    async def request_findings(key: str, specialist: str, *sections: tuple[str, str]) -> list[str]:
        brief = build_evaluation_brief(task, *failure_sections, *sections)
        reply = await await_optional_reply(
            runtime.request_answer(
                key, specialist, brief, Verdict, snapshot=task.snapshot, author=failed_candidate.author
            )
        )
        return reply.answer.finding_texts if reply else []

    requests = (
        request_findings(focus, "critic", ("Your focus", f"{focus}: {description}."))
        for focus, description in CRITIC_FOCUS_AREAS.items()
    )
    findings_by_focus = dict(zip(CRITIC_FOCUS_AREAS, await gather_results(*requests), strict=True))
    critic_findings = format_bullets(
        f"({focus}) {finding}" for focus, findings in findings_by_focus.items() for finding in findings
    )
    if not critic_findings:
        return ""
    merged_findings = await request_findings(
        "merge", "judge", ("The critics' findings", critic_findings), ("What to do", MERGE_INSTRUCTIONS)
    )
    advice = format_bullets(merged_findings) or critic_findings
    step_id = task.step.step_id
    report = Report(name=f"advice-{step_id}", title=f"Advice for task {step_id}", body=advice, source="PM")
    await runtime.add_note("advice", report)
    return advice
