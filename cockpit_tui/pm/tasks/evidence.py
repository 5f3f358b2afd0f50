"""The evidence stage of a task's turn, and the recheck of work whose test changes the user has accepted."""

import re
from typing import Any

from cockpit_tui.checks.evidence.acceptance import list_open_changes
from cockpit_tui.checks.evidence.gate import collect_evidence
from cockpit_tui.patterns.protocol import AttemptFailedError, Candidate
from cockpit_tui.pm.detected_checks import list_uncovered_packages
from cockpit_tui.pm.dispatch.pattern_runtime import DurablePatternRuntime
from cockpit_tui.pm.dispatch.task_acceptance import accept_for_task
from cockpit_tui.queries.tasks import find_task_report
from cockpit_tui.records import keys
from cockpit_tui.records.answers import WorkAnswer
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.evidence import HeldChange, TaskEvidence
from cockpit_tui.records.parsing import parse_answer
from cockpit_tui.records.rows import Dispatch, Task
from cockpit_tui.records.text import format_single_line

_WARNING_LINE_PATTERN = re.compile(r"\b(?:warning|caveat|caution|note)s?\W{0,2}: *\S.*", re.IGNORECASE)
_MAX_WARNING_COUNT = 10


class TestChangeRefusedError(AttemptFailedError):
    """A refusal whose only cause is a test change that nobody accepted."""

    def __init__(self, message: str, held_change: HeldChange) -> None:
        super().__init__(message)
        self.held_change = held_change


async def load_evidence(runtime: DurablePatternRuntime, key: str, task: Task, snapshot: Snapshot) -> TaskEvidence:
    """Return the evidence for `snapshot`, with the acceptances of the user and the plan. It is memoized as `key`."""
    context = runtime.context
    if snapshot.is_empty:
        return TaskEvidence()

    async def dump_evidence() -> dict[str, Any]:
        policy, kind = runtime.build_validation_policy(), task.step.kind
        is_kind_open = not kind and context.config.review.enabled
        evidence = await collect_evidence(context.validator, snapshot, policy, kind, is_kind_open=is_kind_open)
        evidence.test_changes = accept_for_task(context, task, evidence.test_changes)
        evidence.uncovered_packages = await list_uncovered_packages(context, snapshot)
        return evidence.model_dump(exclude_defaults=True)

    evidence = TaskEvidence.model_validate(await runtime.memoize_async_value(key, dump_evidence))
    context.mutation_queue.submit_snapshot(task, snapshot, runtime.build_validation_policy())
    return evidence


async def find_held_change(runtime: DurablePatternRuntime, task: Task, snapshot: Snapshot) -> HeldChange | None:
    """Return the last refusal of `task` for its test changes, if `snapshot` is the same change."""
    held, object_store = task.held_change, runtime.context.object_store
    if not held or held.snapshot.base != snapshot.base:
        return None
    is_same_tree = await object_store.get_tree(held.snapshot.commit) == await object_store.get_tree(snapshot.commit)
    return held if is_same_tree else None


def restore_review(evidence: TaskEvidence, held: HeldChange) -> TaskEvidence:
    """Return `evidence` with the findings and the acceptances of the review that approved `held`."""
    changes_by_id = {change.id: change for change in held.evidence.test_changes if change.accepted_by}
    changes_by_id |= {
        change.id: change for change in evidence.test_changes if change.accepted_by or change.id not in changes_by_id
    }
    for change in held.evidence.test_changes:  # the reviewer's `kind` may have added one
        changes_by_id.setdefault(change.id, change)
    update = {"test_changes": list(changes_by_id.values()), "review_findings": held.evidence.review_findings}
    return evidence.model_copy(update={**update, "reviewed_kind": held.evidence.reviewed_kind})


async def find_recheck_candidate(runtime: DurablePatternRuntime, task: Task) -> Candidate | None:
    """Return the work of `task` if the user has just accepted a test change in it, and no worker needs to change it."""
    context, snapshot = runtime.context, task.snapshot
    if task.recheck_turn != task.turn or not snapshot or snapshot.is_empty:
        return None
    held = await find_held_change(runtime, task, snapshot)
    if not held and task.step.pattern != "single":  # the pattern may have been interrupted halfway
        return None
    if task.step.pattern == "fan_out":
        await runtime.load_items()
    if await runtime.find_snapshot_failure(keys.RECHECK_MEMO_NAME, snapshot):
        return None
    evidence = await load_evidence(runtime, keys.EVIDENCE_RECHECK_MEMO_NAME, task, snapshot)
    changes = accept_for_task(context, task, (restore_review(evidence, held) if held else evidence).test_changes)
    awaits_review = context.config.review.enabled and not (held and held.reviewed_by)
    if not any(change.accepted_by == "user" for change in changes):
        return None
    if list_open_changes(changes) and not awaits_review:
        return None
    dispatches = context.workspace.list_rows(Dispatch, run=task.run, task=task.key)
    dispatch = next((row for row in dispatches if row.outcome and row.outcome.snapshot == snapshot), None)
    report = find_task_report(context.workspace, task.run, task.key)
    author, dispatch_key = (dispatch.worker, dispatch.key) if dispatch else (task.worker or "", "")
    return Candidate(snapshot, report.body if report else "", author, dispatch_key, task.pattern_state)


async def list_omitted_files(runtime: DurablePatternRuntime, task: Task, snapshot: Snapshot) -> list[str]:
    """Return a message for each file that a dispatch of `task` made, and that `snapshot` could not include."""
    dispatches = runtime.context.workspace.list_rows(Dispatch, run=task.run, task=task.key)
    files = {file.path: file for row in dispatches if row.outcome for file in row.outcome.omitted_files}
    if not files:
        return []
    changed_paths = await runtime.context.object_store.list_changed_paths(snapshot.base, snapshot.commit)
    return [file.format_message() for path, file in files.items() if path not in changed_paths]


def get_author_answer(runtime: DurablePatternRuntime, candidate: Candidate) -> WorkAnswer:
    dispatch = runtime.context.workspace.find_row(Dispatch, runtime.context.run_id, candidate.dispatch_key)
    return parse_answer(dispatch.outcome.text, WorkAnswer) if dispatch and dispatch.outcome else WorkAnswer(summary="")


def list_worker_warnings(runtime: DurablePatternRuntime, candidate: Candidate) -> list[str]:
    """Return the `warnings` of the author's answer, and the lines of its report that are labeled as warnings."""
    warnings = get_author_answer(runtime, candidate).warnings
    lines = [format_single_line(text, 500) for text in [*warnings, *_WARNING_LINE_PATTERN.findall(candidate.report)]]
    return list(dict.fromkeys(filter(None, lines)))[:_MAX_WARNING_COUNT]
