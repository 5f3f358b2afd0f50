"""An in-memory index of a run's tasks, updated from workspace events, for screens that redraw often."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Sized
from contextlib import suppress
from itertools import batched, chain
from typing import Any, NamedTuple, cast

from cockpit_tui.records.plan import Plan, Step
from cockpit_tui.records.rows import Row, Task
from cockpit_tui.workspace.reader import WorkspaceEvent, WorkspaceReader

CHUNK_ROW_COUNT = 250
"""The number of rows to read before yielding to the event loop."""
_TASK_COLUMNS = """key, status, dropped, coalesce(worker, ''),
    json_extract(data, '$.step.action', '$.step.milestone', '$.step.dependencies', '$.step.assignee'),
    status = 'blocked' AND coalesce(json_extract(data, '$.question'), '') != '' """


class TaskSummary(NamedTuple):
    step_id: str
    title: str
    milestone: str
    dependencies: tuple[str, ...]
    assignee: str
    status: str = ""
    """Empty for a step of a plan that is not approved."""
    worker: str = ""
    needs_user: bool = False
    """Whether the task is blocked by a question, and not by another task."""

    @property
    def display_status(self) -> str:
        return "needs you" if self.needs_user else self.status

    @staticmethod
    def from_step(step: Step) -> TaskSummary:
        title = _extract_title(step.action)
        return TaskSummary(step.step_id, title, step.milestone, tuple(step.dependencies), step.assignee)


class TaskIndex:
    def __init__(self, reader: WorkspaceReader, run_id: str) -> None:
        self._reader = reader
        self._run_id = run_id
        self.summaries: dict[str, TaskSummary] = {}
        self.task_keys: list[str] = []
        """In the order of the plan."""
        self.keys_in_milestone_order: list[str] = []
        """Grouped by milestone, and otherwise in the order of the plan."""
        self.milestone_count = 0
        self.keys_in_wave_order: list[str] = []
        self.wave_by_key: dict[str, int] = {}
        self.keys_by_status: dict[str, dict[str, None]] = defaultdict(dict)
        """Each inner dictionary is an ordered set."""
        self.status_counts_by_milestone: dict[str, Counter[str]] = defaultdict(Counter)
        self.unfinished_counts_by_wave: Counter[int] = Counter()
        self._has_graph_changed = False

    def count_tasks(self, *statuses: str) -> int:
        return sum(len(self.keys_by_status[status]) for status in statuses)

    async def load_tasks(self) -> None:
        async for rows in iter_row_chunks(self._reader, Task, _TASK_COLUMNS, self._run_id):
            self._index_rows(rows)
        await self._update_waves()

    async def apply_events(self, events: Iterable[WorkspaceEvent]) -> None:
        """Reload the tasks that `events` refer to."""
        changed_keys = dict.fromkeys(event.key for event in events if event.table == Task.table)
        for keys in batched(changed_keys, CHUNK_ROW_COUNT, strict=False):
            query = f"SELECT id, {_TASK_COLUMNS} FROM tasks WHERE run = ? AND key IN ({', '.join('?' * len(keys))})"
            self._index_rows(sorted(self._reader.db.execute(query, [self._run_id, *keys])))
            await _yield_after_full_chunk(keys)
        await self._update_waves()

    def _index_rows(self, rows: list[Any]) -> None:
        for _, key, status, dropped, worker, step_json, needs_user in rows:
            old_summary = self.summaries.get(key)
            if old_summary:
                del self.keys_by_status[old_summary.status][key]
                self._adjust_counts(old_summary, -1)
            if dropped:
                self.summaries.pop(key, None)
                self._has_graph_changed |= old_summary is not None
                continue
            action, milestone, dependencies, assignee = json.loads(step_json)
            summary = TaskSummary(
                key, _extract_title(action), milestone, tuple(dependencies), assignee, status, worker, bool(needs_user)
            )
            self.summaries[key] = summary
            self.keys_by_status[status][key] = None
            self._adjust_counts(summary, +1)
            self._has_graph_changed |= not old_summary or (
                (old_summary.dependencies, old_summary.milestone) != (summary.dependencies, summary.milestone)
            )

    def _adjust_counts(self, summary: TaskSummary, delta: int) -> None:
        self.status_counts_by_milestone[summary.milestone][summary.status] += delta
        if summary.status != "done":
            self.unfinished_counts_by_wave[self.wave_by_key.get(summary.step_id, 0)] += delta

    async def _update_waves(self) -> None:
        if not self._has_graph_changed:
            return
        self.task_keys = list(self.summaries)
        keys_by_milestone: dict[str, list[str]] = defaultdict(list)
        for key, summary in self.summaries.items():
            keys_by_milestone[summary.milestone].append(key)
        self.keys_in_milestone_order = list(chain.from_iterable(keys_by_milestone.values()))
        self.milestone_count = len(keys_by_milestone)
        # A partly loaded replan is an invalid graph. Its remaining events trigger another update.
        with suppress(KeyError, ValueError):
            self.wave_by_key, self.keys_in_wave_order, self.unfinished_counts_by_wave = await asyncio.to_thread(
                _compute_waves, list(self.summaries.values())
            )
            self._has_graph_changed = False


def _compute_waves(summaries: list[TaskSummary]) -> tuple[dict[str, int], list[str], Counter[int]]:
    """Return the wave of each task, the task keys sorted by wave, and the count of unfinished tasks in each wave."""
    wave_by_key = Plan.model_construct(objective="", steps=cast(list[Step], summaries)).compute_waves()
    sorted_keys = sorted((summary.step_id for summary in summaries), key=wave_by_key.__getitem__)
    unfinished_counts = Counter(wave_by_key[summary.step_id] for summary in summaries if summary.status != "done")
    return wave_by_key, sorted_keys, unfinished_counts


async def iter_row_chunks(
    reader: WorkspaceReader, row_type: type[Row], columns: str, run_id: str | None, after_id: int = 0
) -> AsyncIterator[list[Any]]:
    """Yield the ID and the SQL `columns` of each row after `after_id`, in chunks, so that key presses are not delayed.

    With a `run_id` of None, the rows of every run are included.
    """
    query = (
        f"SELECT id, {columns} FROM {row_type.table} WHERE id > ? AND +run = coalesce(?, run)"
        f" ORDER BY id LIMIT {CHUNK_ROW_COUNT}"
    )
    if run_id and not after_id:
        (first_id,) = reader.db.execute(f"SELECT min(id) FROM {row_type.table} WHERE run = ?", [run_id]).fetchone()
        if not first_id:
            return
        after_id = first_id - 1
    while rows := reader.db.execute(query, (after_id, run_id)).fetchall():
        after_id = rows[-1][0]
        yield rows
        await _yield_after_full_chunk(rows)


async def _yield_after_full_chunk(chunk: Sized) -> None:
    if len(chunk) == CHUNK_ROW_COUNT:
        await asyncio.sleep(0.001)


def _extract_title(action: str) -> str:
    return action[:200].partition("\n")[0]
