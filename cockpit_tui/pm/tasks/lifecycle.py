"""One turn of a task's life cycle: brief → dispatch → snapshot → checks → blind review → merge queue."""

import re
import time
from dataclasses import replace
from typing import Any, NoReturn

from cockpit_tui.checks.evidence.acceptance import format_refusal
from cockpit_tui.checks.merge_queue import ChangeRejectedError, MergeRequest
from cockpit_tui.commands.approvals import is_approach_approved
from cockpit_tui.commands.plan_versions import hold_task_for_user
from cockpit_tui.commands.run_control import return_task_to_author
from cockpit_tui.patterns import get_pattern_function
from cockpit_tui.patterns.protocol import (
    AttemptFailedError,
    Candidate,
    GaveUpError,
    MergeConflictError,
    NoValidAnswerError,
    TaskAssignment,
    UserInputRequiredError,
)
from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.dispatch import briefs
from cockpit_tui.pm.dispatch.durable_call import update_task_if_turn_active
from cockpit_tui.pm.dispatch.pattern_runtime import DurablePatternRuntime
from cockpit_tui.pm.dispatch.task_acceptance import accept_for_task
from cockpit_tui.pm.landing import build_commit_message
from cockpit_tui.pm.routing.router import NoEligibleWorkerError
from cockpit_tui.pm.routing.speculation import SeatRequestWithdrawnError
from cockpit_tui.pm.tasks import evidence as evidence_stage
from cockpit_tui.pm.tasks.blocked_hosts import HostsAllowedError, HostsBlockedError, attribute_failure_to_hosts
from cockpit_tui.pm.tasks.evidence import TestChangeRefusedError
from cockpit_tui.pm.tasks.previous_turns import find_author_continuation
from cockpit_tui.pm.tasks.review import review_candidate
from cockpit_tui.pm.tasks.stacking import ChecksFailedError, TaskStack, TurnInterruptedError
from cockpit_tui.pm.tasks.user_work import find_user_candidate
from cockpit_tui.records import keys
from cockpit_tui.records.answers import WorkAnswer
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.evidence import HeldChange, TaskEvidence
from cockpit_tui.records.plan import REPAIR_KIND
from cockpit_tui.records.review import REVIEW_KIND
from cockpit_tui.records.rows import Dispatch, Issue, Report, Task
from cockpit_tui.records.text import format_bullets, format_sections, format_single_line, truncate_middle
from cockpit_tui.repo.conflicts import list_resolutions
from cockpit_tui.workspace.transaction import Transaction

MAX_UNCOUNTED_CONFLICTS = 5
"""The number of merge conflicts that a task may have before each further one uses an attempt."""
_CHANGED_STEP_INSTRUCTIONS = (
    "Your checkout contains the work on its previous version. Keep what still applies, and remove the rest."
)
_APPROACH_INSTRUCTIONS = (
    "Change nothing yet: this step's approach must be approved first. Read the code, then report how you would do it: "
    "the files, the design, the alternatives that you rejected, what could break, and how you would test it. If an "
    "earlier approach was rejected, the reason is below."
)


class ApproachApprovalRequiredError(UserInputRequiredError):
    """The task waits for the approval of the approach in the message."""


async def run_task_turn(context: RunContext, task: Task, stack: TaskStack, remaining_path_length: float) -> None:
    """Run one turn, which leaves `task` done, failed, blocked, pending or suspended. A resume calls this again."""
    key_prefix = keys.format_turn_prefix(task, task.turn)
    runtime = DurablePatternRuntime(
        context,
        key_prefix,
        task,
        remaining_path_length,
        base_commit_source=stack.get_base_commit,
        speculation=stack.speculation,
    )
    candidate = None
    try:
        assignment = _build_assignment(context, task)
        await stack.prepare_base_commit(writes_files=assignment.writes_files)
        if task.step.approve and not (_is_user_work(task) or is_approach_approved(context.workspace, task)):
            await _propose_approach(runtime, assignment)
        candidate = await evidence_stage.find_recheck_candidate(runtime, task)
        is_recheck = candidate is not None
        candidate = candidate or await find_user_candidate(runtime, task)
        candidate = candidate or await stack.find_restacked_candidate(runtime)
        candidate = candidate or await get_pattern_function(task.step.pattern)(assignment, runtime)
        await stack.restack_if_outdated(candidate)
        await _validate_and_land(runtime, stack, candidate, writes_files=assignment.writes_files, is_recheck=is_recheck)
    except TurnInterruptedError:
        return
    except SeatRequestWithdrawnError:
        await stack.handle_withdrawn_request(candidate)
    except (AttemptFailedError, NoEligibleWorkerError) as error:
        failure = error if isinstance(error, AttemptFailedError) else NoValidAnswerError(str(error))
        candidate, max_attempts = candidate or failure.candidate, context.config.limits.attempts
        failure = attribute_failure_to_hosts(context, task, failure, candidate)
        if (is_counted := await stack.classify_failure(failure, candidate)) is not None:
            await context.workspace.run_transaction(
                lambda transaction: _record_unfinished_turn(
                    transaction, task, failure, candidate, max_attempts, is_counted=is_counted
                )
            )


def _is_user_work(task: Task) -> bool:
    """Return whether the turn continues the user's submission, whose approach needs no approval."""
    return task.is_user_turn or task.worker == "user"


def _build_assignment(context: RunContext, task: Task) -> TaskAssignment:
    specialist, _ = context.assignment_resolver.resolve_assignee(task.step)
    snapshot = (_find_previous_turn_snapshot(context, task) or task.snapshot) if specialist.is_writer else None
    feedback = task.failure_message
    if feedback and snapshot and not snapshot.is_empty:
        feedback = f"The work of that attempt is in your checkout. Continue from there, and fix this:\n\n{feedback}"
    has_earlier_work = task.continues_previous_revision and not feedback and snapshot and not snapshot.is_empty
    retry_section = format_sections(
        ("This step has changed", _CHANGED_STEP_INSTRUCTIONS if has_earlier_work else ""),
        ("Why the last attempt was not accepted", feedback),
        ("Test changes that the user has accepted, so that they may stay", format_bullets(task.allowed_files)),
    )
    brief = f"{briefs.format_step(task.step)}\n\n{retry_section}".strip()
    return TaskAssignment(
        task.step,
        specialist.name,
        specialist.is_writer,
        brief,
        snapshot,
        task.failure_message,
        task.pattern_state,
        find_author_continuation(context, task, retry_section),
    )


def _find_previous_turn_snapshot(context: RunContext, task: Task) -> Snapshot | None:
    """Return the last dispatch's snapshot, which is the only record of the work of a turn that the user cancelled."""
    if task.turn == 1 or task.step.pattern != "single":
        return None
    revisions = (
        [task, task.model_copy(update={"revision": task.revision - 1})] if task.continues_previous_revision else [task]
    )
    call_keys = tuple(
        keys.join_key(keys.format_turn_prefix(revision, task.turn - 1), keys.WORK_CALL_NAME) for revision in revisions
    )
    dispatch = context.workspace.find_latest_row(Dispatch, run=task.run, call=call_keys)
    return dispatch.outcome.snapshot if dispatch and dispatch.outcome else None


async def _propose_approach(runtime: DurablePatternRuntime, assignment: TaskAssignment) -> NoReturn:
    """Request the approach. Files that the worker writes stay under the dispatch's ref, outside the task's work."""
    instructions = format_sections(("Propose your approach first", _APPROACH_INSTRUCTIONS))
    brief = f"{briefs.format_step(assignment.step)}\n\n{instructions}"
    try:
        reply = await runtime.request_answer(
            keys.APPROACH_CALL_NAME, assignment.specialist, brief, WorkAnswer, read_only=True
        )
    except AttemptFailedError as error:
        error.candidate = error.candidate and replace(error.candidate, snapshot=assignment.snapshot)
        raise
    raise ApproachApprovalRequiredError(
        f"Proposed approach:\n{reply.report or '(The worker described no approach.)'}",
        Candidate(assignment.snapshot, reply.report, reply.worker, reply.dispatch_key),
    )


async def _validate_and_land(
    runtime: DurablePatternRuntime, stack: TaskStack, candidate: Candidate, *, writes_files: bool, is_recheck: bool
) -> None:
    """Run the checks and the review on `candidate`, then land it. Any rejection raises `AttemptFailedError`.

    With `is_recheck`, a review that has already approved this change is not repeated.
    """
    context, task, step, base_commit = runtime.context, stack.task, stack.task.step, runtime.get_base_commit()
    snapshot = (writes_files and candidate.snapshot) or Snapshot(commit=base_commit, base=base_commit)
    # Keeping the branch's side of a conflict can leave no change, which a reviewer can still judge.
    changed_nothing = writes_files and snapshot.is_empty and not (snapshot.conflicts and context.config.review.enabled)
    # A worker that changed nothing and ends with a question has asked it in prose.
    question = None
    if changed_nothing and re.search(r"\w\W{0,2}\?(\s|\*|$)", candidate.report[-400:]):
        question = UserInputRequiredError(truncate_middle(candidate.report, 4000))
    elif changed_nothing and step.kind == REVIEW_KIND and candidate.report:  # a reply to the user's comments
        question = UserInputRequiredError(f"I changed nothing. {truncate_middle(candidate.report, 4000)}")
    # A repair may find its gap already closed. The next verification decides whether that is true.
    is_verified_later = step.kind == REPAIR_KIND and context.config.review.enabled and context.run.replan_count
    if changed_nothing and not (step.checks or step.item_check or (is_verified_later and not question)):
        raise question or AttemptFailedError(
            "Nothing was changed, and the step has no check of its own to show that it was met already."
        )
    if not writes_files and not candidate.report:
        raise AttemptFailedError("The report is empty.")

    def record_submission(transaction: Transaction) -> bool:
        stored_task = transaction.get_row(Task, task.run, task.key)
        if stored_task.has_unread_message and update_task_if_turn_active(transaction, task):
            return_task_to_author(transaction, stored_task, snapshot)
            return False
        if candidate.report:
            name, source = keys.format_task_report_name(task.key), candidate.author
            transaction.add_report_version(
                Report(run=task.run, task=task.key, name=name, title=task.title, body=candidate.report, source=source)
            )
        if task.submitted_turn != task.turn:  # A replay must not submit a rejected snapshot again.
            update_task_if_turn_active(transaction, task, submitted_snapshot=snapshot, submitted_turn=task.turn)
        update_task_if_turn_active(
            transaction, task, status="running", phase="checking", detail="running the checks", worker=candidate.author
        )
        return True

    if not await context.workspace.run_transaction(record_submission):
        return
    if failure_message := await runtime.find_snapshot_failure(keys.CHECKS_MEMO_NAME, snapshot):
        raise question or ChecksFailedError(failure_message)
    reviewed_by = ""
    evidence = await evidence_stage.load_evidence(runtime, keys.EVIDENCE_MEMO_NAME, task, snapshot)
    evidence.worker_warnings = evidence_stage.list_worker_warnings(runtime, candidate) if writes_files else []
    evidence.resolved_conflicts = list_resolutions(snapshot.conflicts)
    evidence.omitted_files = await evidence_stage.list_omitted_files(runtime, task, snapshot)
    held = await evidence_stage.find_held_change(runtime, task, snapshot) if is_recheck else None
    if held and held.reviewed_by:
        reviewed_by, evidence = held.reviewed_by, evidence_stage.restore_review(evidence, held)
    elif context.config.review.enabled and not changed_nothing:
        reviewed_by, evidence = await review_candidate(runtime, step, candidate, evidence, writes_files=writes_files)
    evidence.test_changes = accept_for_task(context, task, evidence.test_changes)
    if refusal := format_refusal(evidence.test_changes):
        raise TestChangeRefusedError(refusal, HeldChange(snapshot=snapshot, reviewed_by=reviewed_by, evidence=evidence))

    if context.run.is_landing_held:
        await context.workspace.run_transaction(
            lambda transaction: update_task_if_turn_active(transaction, task, detail="waits for the plan check")
        )
        await context.conditions.wait_until(lambda: not context.run.is_landing_held)
    await stack.require_landed_ancestors(candidate, reviewed_by=reviewed_by, evidence=evidence)

    def mark_task_accepted(transaction: Transaction) -> bool:
        _store_acceptance(transaction, task, candidate, verified=True)
        detail = "accepted" if snapshot.is_empty else "in the merge queue"
        return update_task_if_turn_active(
            transaction,
            task,
            status="running",
            phase="merging",
            detail=detail,
            reviewed_by=reviewed_by,
            evidence=evidence,
        )

    if not await context.workspace.run_transaction(mark_task_accepted):
        return
    if not snapshot.is_empty and await _land_snapshot(runtime, task, candidate, snapshot, reviewed_by, evidence):
        return  # `record_landings` has marked the task as done.
    phase, detail = ("no_change", "the branch needed no change") if writes_files else (None, "")
    await context.workspace.run_transaction(
        lambda transaction: update_task_if_turn_active(
            transaction, task, status="done", phase=phase, detail=detail, ended=time.time()
        )
    )


async def _land_snapshot(
    runtime: DurablePatternRuntime,
    task: Task,
    candidate: Candidate,
    snapshot: Snapshot,
    reviewed_by: str,
    evidence: TaskEvidence,
) -> bool:
    """Submit `snapshot` to the merge queue. Return False if the branch already contained all of it."""
    context, accepted_ids = runtime.context, [change.id for change in evidence.test_changes]
    policy = replace(runtime.build_validation_policy(), accepted_test_ids=accepted_ids)
    # A replan may have protected more paths since the guards ran.
    if policy.protected_paths and (violation := await context.validator.find_guard_violation(snapshot, policy)):
        raise AttemptFailedError(violation)
    answer = evidence_stage.get_author_answer(runtime, candidate)
    kind = task.step.kind or evidence.reviewed_kind
    message = await build_commit_message(context.object_store, context.run, task, snapshot, answer, kind)
    try:
        return bool(await context.merge_queue.land_change(MergeRequest(snapshot, message, policy)))
    except ChangeRejectedError as error:
        if error.test_changes:
            evidence = evidence.add_test_changes(error.test_changes)
            held = HeldChange(snapshot=snapshot, reviewed_by=reviewed_by, evidence=evidence, needs_suite=True)
            raise TestChangeRefusedError(str(error), held) from None
        if error.is_conflict:
            raise MergeConflictError(str(error), error.conflicted_paths) from None
        raise AttemptFailedError(str(error)) from None


def _record_unfinished_turn(
    transaction: Transaction,
    task: Task,
    error: AttemptFailedError,
    candidate: Candidate | None,
    max_attempts: int,
    *,
    is_counted: bool,
) -> None:
    """Update `task` for its next turn, or block or fail it, according to the type of `error`.

    Without `is_counted`, the failure uses no attempt.
    """
    message = truncate_middle(str(error), 16_000)
    fields: dict[str, Any] = {
        "turn": task.turn + 1,
        "status": "pending",
        "phase": None,
        "detail": f"rejected: {_summarize_failure(message)}",
        "submitted_snapshot": None,
        "failure_message": message,
        "reviewed_by": "",
        "evidence": TaskEvidence(),
        "gave_up": isinstance(error, GaveUpError),
    }
    if isinstance(error, MergeConflictError):
        fields.update(conflicted_paths=list(dict.fromkeys([*task.conflicted_paths, *error.conflicted_paths])))
    if isinstance(error, TestChangeRefusedError):
        fields.update(held_change=error.held_change, evidence=error.held_change.evidence)
    if candidate:
        fields.update(snapshot=candidate.snapshot, pattern_state=candidate.pattern_state or task.pattern_state)
    if task.is_user_turn and not isinstance(error, UserInputRequiredError | MergeConflictError):
        if update_task_if_turn_active(transaction, task, **fields):
            notice = f"Your work was rejected: {_summarize_failure(message).rstrip('.')}."
            hold_task_for_user(transaction, transaction.get_row(Task, task.run, task.key), notice)
        return
    if isinstance(error, UserInputRequiredError):
        fields.update(
            status="blocked", question=message, failure_message=task.failure_message, detail=f"asks: {message}"
        )
    elif isinstance(error, MergeConflictError) and task.conflict_count < MAX_UNCOUNTED_CONFLICTS:
        fields.update(conflict_count=task.conflict_count + 1)
    elif is_counted and not isinstance(error, HostsAllowedError):
        faulty_candidate = None if isinstance(error, NoValidAnswerError) else candidate
        failed_by = faulty_candidate.author if faulty_candidate else ""
        fields.update(failure_count=task.failure_count + 1, failed_by=failed_by)
        if (
            isinstance(error, NoValidAnswerError | GaveUpError)
            or task.failure_count + 1 - task.failures_before_retry >= max_attempts
        ):
            fields.update(status="failed", detail=_summarize_failure(message), ended=time.time())
        if faulty_candidate:
            _store_acceptance(transaction, task, faulty_candidate, verified=False)
    if update_task_if_turn_active(transaction, task, **fields) and isinstance(error, UserInputRequiredError):
        is_approach = isinstance(error, ApproachApprovalRequiredError)
        transaction.add_row(
            Issue(
                run=task.run,
                key=keys.format_approach_key(task) if is_approach else "",
                kind="approach" if is_approach else "issue",
                task=task.key,
                source=candidate.author if candidate else "PM",
                title=format_single_line(message, 300),
                body=message,
                status="triaged",
                blocking=True,
                question=True,
                blocked_hosts=error.hosts if isinstance(error, HostsBlockedError) else [],
            )
        )


def _summarize_failure(message: str) -> str:
    """Return the first line of `message`, plus the last line that names an error or else the following lines."""
    first_line, *other_lines = [line for line in message.splitlines() if re.search(r"[^\W_]", line)] or [""]
    error_pattern = r"(?i:error|exception|panicked|assert)\w*[: ]|^FAILED [^(]"
    error_lines = [line for line in other_lines if re.search(error_pattern, line)]
    cause = error_lines[-1] if error_lines else " ".join(other_lines[:5])
    return format_single_line(f"{format_single_line(first_line, 140)} {cause}", 300)


def _store_acceptance(transaction: Transaction, task: Task, candidate: Candidate, *, verified: bool) -> None:
    if dispatch := transaction.find_row(Dispatch, task.run, candidate.dispatch_key):
        transaction.update_row(dispatch, verified=verified)
