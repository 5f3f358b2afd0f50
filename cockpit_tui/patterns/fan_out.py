"""The `fan_out` pattern: a list of items is processed in concurrent batches."""

import asyncio
from collections.abc import Sequence
from itertools import batched, count

from cockpit_tui.concurrency import gather_results
from cockpit_tui.patterns.batches import BatchResult, dispatch_batch, format_item_results, mentions_item
from cockpit_tui.patterns.brief_sections import MAX_EXCERPT_CHARACTERS, build_evaluation_brief
from cockpit_tui.patterns.protocol import AttemptFailedError, Candidate, PatternRuntime, TaskAssignment
from cockpit_tui.patterns.replies import await_reply_or_error
from cockpit_tui.records.answers import WorkAnswer
from cockpit_tui.records.base import Record
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.keys import format_task_report_name
from cockpit_tui.records.rows import Report
from cockpit_tui.records.text import format_code_block, format_sections, format_single_line, truncate_middle

DEFAULT_BATCH_SIZE = 5
SUMMARY_INSTRUCTIONS = (
    "Summarize these results: what matters most, and what several have in common. "
    "The full list is appended to your text."
)


class FanOutProgress(Record):
    """The state of a fan-out. It is stored in `pattern_state`, so that a retry keeps the completed items."""

    items: list[str]
    results: dict[str, str] = {}
    """The result of each completed item."""
    failure_messages: dict[str, str] = {}
    """The last failure message of each item that has failed."""
    snapshot: Snapshot | None = None
    author: str = ""
    dispatch: str = ""
    """The key of the dispatch that the outcome of the attempt is attributed to."""
    unproductive_workers: list[str] = []
    """The workers that completed no item of a batch."""
    sequential: bool = False
    """Whether batches have conflicted, so that each now starts from the result of the previous one."""

    @property
    def remaining_items(self) -> list[str]:
        return [item for item in self.items if item not in self.results]

    def reopen_items(self, failures: dict[str, str]) -> None:
        """Discard the results of the items in `failures`, and record their failure messages."""
        self.results = {item: result for item, result in self.results.items() if item not in failures}
        self.failure_messages |= failures

    def set_author(self, candidate: Candidate) -> None:
        """Attribute the outcome of the attempt to the worker and the dispatch of `candidate`."""
        self.author, self.dispatch = candidate.author, candidate.dispatch_key

    def build_candidate(self, summary: str = "") -> Candidate:
        """Build a candidate whose report has `summary` and the state of every item."""
        results = {item: self.results[item] for item in self.items if item in self.results}
        failures = {item: self.failure_messages.get(item, "Not dispatched yet.") for item in self.remaining_items}
        sections = format_sections(
            ("Summary", summary), ("Done", format_item_results(results)), ("Not done", format_item_results(failures))
        )
        report = f"{sections}\n\n{len(self.results)} of {len(self.items)} items are done."
        return Candidate(self.snapshot, report, self.author, self.dispatch, self.model_dump())


async def run_fan_out(task: TaskAssignment, runtime: PatternRuntime) -> Candidate:
    """Dispatch the items in concurrent batches, dispatch the incomplete ones again, and summarize the results."""
    progress = await _load_progress(task, runtime)
    if task.failure_message and not progress.remaining_items:
        await _handle_rejected_result(task, runtime, progress)
    await _process_remaining_items(task, runtime, progress)
    await runtime.save_pattern_state(progress.model_dump())
    if remaining_items := progress.remaining_items:
        candidate = progress.build_candidate()
        title = f"{len(progress.results)} of {len(progress.items)} items are done"
        report = Report(
            name=format_task_report_name(task.step.step_id), title=title, body=candidate.report, source="PM"
        )
        await runtime.add_note("account", report)
        failures = format_item_results({item: progress.failure_messages[item] for item in remaining_items})
        item_list = format_single_line(", ".join(remaining_items), 100)
        raise AttemptFailedError(f"{title}. Not done: {item_list}.\n{failures}", candidate)
    summary = "" if task.writes_files else await _request_summary(task, runtime, progress)
    return progress.build_candidate(summary)


async def _load_progress(task: TaskAssignment, runtime: PatternRuntime) -> FanOutProgress:
    """Return the progress of the previous turn, or a new one if there is none or the items have changed."""

    async def get_pattern_state() -> dict[str, object]:
        return task.pattern_state

    items = await runtime.load_items()
    pattern_state = await runtime.memoize_async_value("carry", get_pattern_state)
    if pattern_state.get("items") == items:
        return FanOutProgress.model_validate(pattern_state)
    return FanOutProgress(items=items, snapshot=task.snapshot)


async def _handle_rejected_result(task: TaskAssignment, runtime: PatternRuntime, progress: FanOutProgress) -> None:
    """Redo the items that `task.failure_message` names, or all items, after the combined result was rejected."""
    items = [item for item in progress.items if mentions_item(task.failure_message, item)] or progress.items
    if not task.writes_files:
        progress.reopen_items(dict.fromkeys(items, "The combined report was rejected."))
        return
    # The defect is in the combined change, so one dispatch fixes it, regardless of the item count.
    batch = await dispatch_batch(task, runtime, "mend", dict.fromkeys(items, ""), progress.snapshot, ())
    progress.snapshot = batch.candidate.snapshot
    progress.set_author(batch.candidate)
    progress.results |= batch.item_results
    if error := batch.blocking_error or batch.dispatch_error:
        raise type(error)(str(error), progress.build_candidate())


async def _process_remaining_items(task: TaskAssignment, runtime: PatternRuntime, progress: FanOutProgress) -> None:
    """Run rounds until each item is complete or is deferred to the next attempt."""
    deferred_items: set[str] = set()
    regressed_items: set[str] = set()
    for round_number in count(1):
        if pending_items := [item for item in progress.remaining_items if item not in deferred_items]:
            batches = list(batched(pending_items, task.step.batch or DEFAULT_BATCH_SIZE, strict=False))
            if progress.sequential:
                batches = batches[:1]
            await _run_round(task, runtime, f"round-{round_number}", progress, batches, deferred_items)
            continue
        if not task.step.item_check:
            return
        regressions = await runtime.check_items(f"whole-{round_number}", progress.snapshot, list(progress.results))
        if not regressions:
            return
        progress.reopen_items(
            {item: f"It passed alone, but with the other items' changes {text}" for item, text in regressions.items()}
        )
        # Two items may break each other repeatedly, so each is redone only once without using an attempt.
        deferred_items |= regressed_items & regressions.keys()
        regressed_items |= regressions.keys()


async def _run_round(
    task: TaskAssignment,
    runtime: PatternRuntime,
    key: str,
    progress: FanOutProgress,
    batches: Sequence[Sequence[str]],
    deferred_items: set[str],
) -> None:
    """Dispatch `batches` concurrently. Add the items of each batch that completes none to `deferred_items`."""
    start_snapshot = progress.snapshot

    async def run_batch(
        batch_key: str, previous_failures: dict[str, str], previous_batch: asyncio.Future[BatchResult] | None
    ) -> BatchResult:
        batch = await dispatch_batch(
            task, runtime, batch_key, previous_failures, start_snapshot, progress.unproductive_workers
        )
        if previous_batch:  # Batches are merged in dispatch order, so that a resumed run merges them identically.
            await asyncio.shield(previous_batch)
        if await _merge_batch(task, runtime, f"{batch_key}/merge", progress, batch, start_snapshot):
            progress.results |= batch.item_results
        progress.reopen_items(batch.item_failures)
        # Once items are deferred the attempt will fail, and that is attributed to a worker that caused it.
        if not (batch.item_results and deferred_items):
            progress.set_author(batch.candidate)
        if not batch.item_results:
            deferred_items.update(previous_failures)
            progress.unproductive_workers = list(dict.fromkeys([*progress.unproductive_workers, progress.author]))
        await runtime.save_pattern_state(progress.model_dump())
        return batch

    futures: list[asyncio.Future[BatchResult]] = []
    for number, items in enumerate(batches, 1):
        previous_failures = {item: progress.failure_messages.get(item, "") for item in items}
        previous_batch = futures[-1] if futures else None
        futures.append(asyncio.create_task(run_batch(f"{key}.{number}", previous_failures, previous_batch)))
    for batch in await gather_results(*futures):
        if error := batch.blocking_error:
            raise type(error)(str(error), progress.build_candidate())


async def _merge_batch(
    task: TaskAssignment,
    runtime: PatternRuntime,
    key: str,
    progress: FanOutProgress,
    batch: BatchResult,
    start_snapshot: Snapshot | None,
) -> bool:
    """Merge the changes of `batch` into `progress.snapshot`. On a conflict, reopen its items and return False."""
    batch_snapshot = batch.candidate.snapshot
    if not (task.writes_files and batch_snapshot):
        return True
    if merged_snapshot := await runtime.merge_snapshots(key, progress.snapshot, batch_snapshot, start_snapshot):
        progress.snapshot = merged_snapshot
        return True
    progress.sequential = True
    message = f"Its first version, commit {batch_snapshot.commit}, conflicted with other items."
    progress.reopen_items(dict.fromkeys(batch.item_results, message))
    return False


async def _request_summary(task: TaskAssignment, runtime: PatternRuntime, progress: FanOutProgress) -> str:
    """Return a summary of the results. It is optional, so it is empty if no worker provides one."""
    if len(progress.items) == 1 or not (synthesizer := await runtime.find_available_specialist("synthesizer")):
        return ""
    results = format_code_block(truncate_middle(format_item_results(progress.results), 3 * MAX_EXCERPT_CHARACTERS))
    brief = build_evaluation_brief(task, ("The result for each item", results), ("What to do", SUMMARY_INSTRUCTIONS))
    reply = await await_reply_or_error(runtime.request_answer("synthesis", synthesizer, brief, WorkAnswer))
    return "" if isinstance(reply, AttemptFailedError) else reply.report
