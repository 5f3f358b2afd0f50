"""Functions that await a worker's reply and evaluate its result."""

from collections.abc import Awaitable, Collection, Sequence

from cockpit_tui.patterns.protocol import (
    AttemptFailedError,
    Candidate,
    PatternRuntime,
    TaskAssignment,
    UserInputRequiredError,
)
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.errors import format_suggestion


async def await_reply_or_error[T](request: Awaitable[T]) -> T | AttemptFailedError:
    """Return the reply to `request` or its error, so that one failed dispatch does not abort concurrent ones."""
    try:
        return await request
    except AttemptFailedError as error:
        return error


async def await_optional_reply[T](request: Awaitable[T]) -> T | None:
    """Return the reply to `request`, or None if the worker gave none. Never use it for a required approval."""
    reply = await await_reply_or_error(request)
    if isinstance(reply, UserInputRequiredError):
        raise reply
    return None if isinstance(reply, AttemptFailedError) else reply


def validate_choice(name: str, valid_names: Collection[str]) -> str | None:
    """Return the error message for the worker if `name` is not in `valid_names`."""
    return None if name in valid_names else f"{name!r} is not on the list. {format_suggestion(name, valid_names)}"


async def find_candidate_failure(
    task: TaskAssignment, runtime: PatternRuntime, key: str, candidate: Candidate
) -> str | None:
    """Return the failure message if `candidate` is empty or fails the task's guards and checks."""
    assert candidate.snapshot
    if not task.writes_files and not candidate.report:
        return "The report is empty."
    if task.writes_files and candidate.snapshot.is_empty and not task.step.checks:
        return "Nothing was changed."
    return await runtime.validate_snapshot(key, candidate.snapshot) or None


async def has_diff_changed(runtime: PatternRuntime, before: Snapshot | None, after: Snapshot | None) -> bool:
    """Return whether `before` and `after` have different diffs, each against its own base."""
    old_diff = await runtime.get_diff(before) if before else ""
    new_diff = await runtime.get_diff(after) if after else ""
    return old_diff != new_diff


def extract_new_lines(report: str, previous_reports: Sequence[str]) -> str:
    """Return `report` without the lines that occur in `previous_reports`, ignoring case and indentation."""
    previous_lines = {line.strip().casefold() for previous in previous_reports for line in previous.splitlines()}
    return "\n".join(
        line for line in report.splitlines() if not line.strip() or line.strip().casefold() not in previous_lines
    ).strip()
