"""Generation of competing candidates and recording of their ranking, for `generate_filter` and `tournament`."""

from dataclasses import dataclass

from cockpit_tui.concurrency import gather_results
from cockpit_tui.patterns.brief_sections import build_work_brief, format_candidate
from cockpit_tui.patterns.protocol import (
    AttemptFailedError,
    Candidate,
    PatternRuntime,
    TaskAssignment,
    UserInputRequiredError,
)
from cockpit_tui.patterns.replies import await_reply_or_error, find_candidate_failure
from cockpit_tui.records.answers import WorkAnswer
from cockpit_tui.records.rows import Decision, Idea, Report
from cockpit_tui.records.text import format_sections, format_single_line, truncate_middle

DEFAULT_CANDIDATE_COUNT = 3


@dataclass
class RankedCandidate:
    number: int
    candidate: Candidate
    review_text: str
    """The diff or report that a judge sees."""
    rank_reason: str = ""
    """The explanation of its rank."""


async def generate_candidates(
    task: TaskAssignment, runtime: PatternRuntime
) -> tuple[list[RankedCandidate], list[RankedCandidate]]:
    """Dispatch `task` to several different workers, and return the candidates that pass and that fail the checks.

    Raise `AttemptFailedError` if none passes. A question for the user takes precedence over other errors.
    """
    workers = await runtime.select_diverse_workers(task.specialist, task.step.width or DEFAULT_CANDIDATE_COUNT)

    async def generate_candidate(number: int, worker: str) -> tuple[RankedCandidate, AttemptFailedError | None]:
        instructions = (
            f"Yours is attempt {number} of {len(workers)}. The attempts are independent, and only the best is kept."
        )
        reply = await await_reply_or_error(
            runtime.request_answer(
                f"candidate-{number}",
                task.specialist,
                build_work_brief(task, ("This is a contest", instructions)),
                WorkAnswer,
                snapshot=task.snapshot,
                preferred_worker=worker,
            )
        )
        failure_message: str | None
        if isinstance(reply, AttemptFailedError):
            assert reply.candidate
            candidate, failure_message = reply.candidate, str(reply)
        else:
            candidate = Candidate.from_reply(reply)
            failure_message = await find_candidate_failure(task, runtime, f"checks-{number}", candidate)
        error: AttemptFailedError | None
        if isinstance(reply, UserInputRequiredError):
            error = reply
        else:
            await runtime.record_acceptance(candidate.dispatch_key, verified=not failure_message)
            error = AttemptFailedError(failure_message, candidate) if failure_message else None
        review_text = await format_candidate(task, runtime, candidate)
        return RankedCandidate(number, candidate, review_text, failure_message or ""), error

    outcomes = await gather_results(*(generate_candidate(number, worker) for number, worker in enumerate(workers, 1)))
    passing_entries = [entry for entry, error in outcomes if not error]
    failing_entries = [entry for entry, error in outcomes if error]
    if not passing_entries:
        await record_rejected_candidates(task, runtime, failing_entries)
        errors = [error for _, error in outcomes if error]
        raise next((error for error in errors if isinstance(error, UserInputRequiredError)), errors[0])
    return passing_entries, failing_entries


async def record_winner(task: TaskAssignment, runtime: PatternRuntime, ranking: list[RankedCandidate]) -> Candidate:
    """Store `ranking` as a report, its first entry as a decision and the others as ideas. Return the first."""
    winner, step_id = ranking[0], task.step.step_id
    ranking_text = "\n".join(
        f"{rank}. {_format_label(task, entry)}: {format_single_line(entry.rank_reason, 300)}"
        for rank, entry in enumerate(ranking, 1)
    )
    report = Report(name=f"ranking-{step_id}", title=f"Ranking for task {step_id}", body=ranking_text, source="PM")
    await runtime.add_note("ranking", report)
    title = f"Task {step_id} takes candidate {winner.number} of {len(ranking)}, by {winner.candidate.author}"
    await runtime.add_note("choice", Decision(title=title, body=ranking_text, source="PM"))
    await record_rejected_candidates(task, runtime, ranking[1:])
    return winner.candidate


async def record_rejected_candidates(
    task: TaskAssignment, runtime: PatternRuntime, entries: list[RankedCandidate]
) -> None:
    """Store each of `entries` as an idea, with the reason for its rejection."""
    for entry in entries:
        commit = _get_change_commit(task, entry.candidate)
        body = format_sections(
            ("Reason for rejection", entry.rank_reason),
            ("Its change", f"`git show {commit}`" if commit else ""),
            ("Its report", truncate_middle(entry.candidate.report, 20_000)),
        )
        title = f"Candidate {entry.number} for task {task.step.step_id}, not taken"
        await runtime.add_note(f"idea-{entry.number}", Idea(title=title, body=body, source=entry.candidate.author))


def _format_label(task: TaskAssignment, entry: RankedCandidate) -> str:
    commit = _get_change_commit(task, entry.candidate)
    commit_suffix = f", commit {commit[:12]}" if commit else ""
    return f"Candidate {entry.number} ({entry.candidate.author}{commit_suffix})"


def _get_change_commit(task: TaskAssignment, candidate: Candidate) -> str | None:
    """Return the commit of `candidate`, or None if it changes no file."""
    snapshot = candidate.snapshot
    return snapshot.commit if task.writes_files and snapshot and not snapshot.is_empty else None
