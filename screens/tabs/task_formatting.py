"""Text blocks for a task's step, check results, reviews and attempts."""

from cockpit_tui.queries.check_results import list_check_results
from cockpit_tui.queries.evidence_text import list_evidence_fields
from cockpit_tui.records import parsing
from cockpit_tui.records.answers import Verdict
from cockpit_tui.records.rows import Dispatch, Task
from cockpit_tui.records.text import format_usd
from cockpit_tui.screens.key_hints import replace_commands_with_keys
from cockpit_tui.screens.run_view_model import RunViewModel
from cockpit_tui.screens.tabs.failure_excerpt import extract_failure_excerpt
from cockpit_tui.screens.widgets.blocks import (
    BLANK_BLOCK,
    TextBlock,
    create_field_blocks,
    create_heading_blocks,
    create_text_blocks,
)
from cockpit_tui.screens.widgets.segments import (
    MUTED_STYLE,
    create_segment,
    create_status_segment,
    format_precise_duration,
    format_timestamp,
    parse_color,
)
from cockpit_tui.screens.widgets.steps import format_step_details


def get_display_status(task: Task) -> str:
    return "needs you" if task.status == "blocked" and task.question else task.status


def format_task_details(task: Task, status_reason: str) -> list[TextBlock]:
    status_prefix = (create_status_segment(get_display_status(task)), create_segment(": " if status_reason else ""))
    is_failed = task.status == "failed"
    return [
        *create_text_blocks(extract_failure_excerpt(task.failure_message) if is_failed else "", "bold red"),
        TextBlock(status_reason, prefix=status_prefix),
        *([*_format_last_failure(task), BLANK_BLOCK] if is_failed else []),
        *format_step_details(task.step),
        *create_field_blocks("Notes", task.notes),
        *create_field_blocks("Assigned to", task.assigned_worker),
        *create_field_blocks("Reviewed by", task.reviewed_by),
        *create_field_blocks("Commit", task.commit or ""),
        *_format_evidence(task),
        *([] if is_failed else _format_last_failure(task)),
    ]


def format_check_results(view_model: RunViewModel, task: Task) -> list[TextBlock]:
    """Format the check commands of `task`, and the result for each snapshot that it submitted, newest first."""
    commands = [*view_model.run.checks, *task.step.checks, task.step.item_check]
    blocks = create_field_blocks("Checks", commands, "cyan", 8)
    blocks += _format_evidence(task)
    results = list_check_results(view_model.workspace, task)
    for number, failure in reversed(list(enumerate(results, 1))):
        status = create_segment("✗ failed", "bold red") if failure else create_segment("✓ passed", "bold green")
        blocks += [BLANK_BLOCK, TextBlock(f" on attempt {number}", MUTED_STYLE, (status,))]
        if failure:
            blocks += _format_failure_message(failure)
    is_last_failure_listed = any(failure and task.failure_message[:200] in failure for failure in results)
    if not is_last_failure_listed:
        blocks += _format_last_failure(task)
    if not results:
        blocks += [BLANK_BLOCK, TextBlock("Results will appear here, once a worker submits a change.", MUTED_STYLE)]
    return blocks


def _format_evidence(task: Task) -> list[TextBlock]:
    fields = list_evidence_fields(task.evidence)
    blocks = [block for label, lines in fields for block in create_field_blocks(label, lines, label_width=18)]
    return [*create_heading_blocks("Evidence"), *blocks] if blocks else []


def _format_last_failure(task: Task) -> list[TextBlock]:
    if not task.failure_message or task.status == "done":
        return []
    return [*create_heading_blocks("Why it was rejected"), *_format_failure_message(task.failure_message)]


def _format_failure_message(message: str) -> list[TextBlock]:
    """Format `message` without the Markdown code fences that it contains for briefs."""
    blocks = create_text_blocks(replace_commands_with_keys(message))
    return [block for block in blocks if not block.text.startswith("```")]


def format_reviews(dispatches: list[Dispatch]) -> list[TextBlock]:
    """Format the verdict of each review in `dispatches`, newest first."""
    reviews = [dispatch for dispatch in dispatches if dispatch.request.specialist.role == "reviewer"]
    return [block for review in reversed(reviews) for block in (BLANK_BLOCK, *_format_review(review))]


def _format_review(dispatch: Dispatch) -> list[TextBlock]:
    attribution = f" by {dispatch.worker}, on attempt {dispatch.request.attempt} ({dispatch.reason})"
    text = (dispatch.outcome.text or dispatch.outcome.error) if dispatch.outcome else ""
    try:
        verdict = parsing.parse_answer(text, Verdict)
    except parsing.InvalidAnswerError:
        status = create_status_segment(dispatch.status)
        return [TextBlock(attribution, MUTED_STYLE, (status,)), *create_text_blocks(text)]
    status = create_status_segment("approved" if verdict.is_approved else "rejected")
    blocks = [TextBlock(attribution, MUTED_STYLE, (status,))]
    if verdict.score is not None:
        blocks += create_field_blocks("Score", f"{verdict.score:g}", label_width=9)
    for finding in verdict.findings:
        blocks += create_field_blocks("•", finding.text, label_width=2)
    return blocks + create_field_blocks("Must not", verdict.must_not, label_width=9)


def format_attempts(dispatches: list[Dispatch]) -> list[TextBlock]:
    """Format each of `dispatches`, under a heading for its attempt."""
    blocks: list[TextBlock] = []
    attempt = 0
    for dispatch in dispatches:
        if attempt != dispatch.request.attempt:
            attempt = dispatch.request.attempt
            blocks += create_heading_blocks(f"Attempt {attempt}")
        blocks += _format_dispatch(dispatch)
    return blocks


def _format_dispatch(dispatch: Dispatch) -> list[TextBlock]:
    specialist, outcome, usage = dispatch.request.specialist, dispatch.outcome, dispatch.usage
    metrics = [format_timestamp(dispatch.created)]
    if dispatch.ended:
        metrics.append(format_precise_duration(dispatch.ended - dispatch.created))
    if usage.cost_usd:
        metrics.append(format_usd(usage.cost_usd))
    if usage.input_tokens:
        metrics.append(f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out")
    status = create_status_segment("failed" if dispatch.verified is False else dispatch.status, show_label=False)
    worker_label = create_segment(f" {dispatch.worker} as {specialist.name}  ", parse_color(specialist.colour))
    blocks = [
        TextBlock(" · ".join(metrics), MUTED_STYLE, (status, worker_label)),
        *create_field_blocks("  Routing", dispatch.reason, MUTED_STYLE),
        *create_field_blocks("  Outcome", _describe_outcome(dispatch)),
    ]
    if outcome and outcome.snapshot and not outcome.snapshot.is_empty and specialist.is_writer:
        blocks += create_field_blocks("  Snapshot", f"git show {dispatch.snapshot_ref}", MUTED_STYLE)
    return blocks


def _describe_outcome(dispatch: Dispatch) -> str:
    outcome = dispatch.outcome
    if outcome and (error := outcome.error or (outcome.fault and outcome.fault.message)):
        return error
    if dispatch.verified is None:
        return dispatch.status
    return "Passed validation." if dispatch.verified else "Rejected by the checks or the review."
