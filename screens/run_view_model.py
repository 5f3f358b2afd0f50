"""The state that the screens of one run share. It follows the workspace, and executes the user's commands."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

from cockpit_tui.commands import run_control
from cockpit_tui.project import Project
from cockpit_tui.queries import estimates, run_activity
from cockpit_tui.queries.pending_actions import PendingAction, list_pending_actions
from cockpit_tui.queries.task_index import TaskIndex
from cockpit_tui.queries.task_time import TaskTime, compute_task_time
from cockpit_tui.records.rows import ROW_TYPES_BY_TABLE, Dispatch, Run, Task, WorkerState
from cockpit_tui.screens.widgets.pager_sources import LogFile
from cockpit_tui.screens.widgets.segments import parse_color
from cockpit_tui.workspace.reader import WorkspaceEvent

ALL_TABLES = frozenset(ROW_TYPES_BY_TABLE)
THROTTLE_SECONDS = 0.15
"""Changes within this interval are displayed in one update."""
TASK_CACHE_SIZE = 1000
type TableNames = frozenset[str]


class RunViewModel:
    def __init__(self, project: Project, run_id: str) -> None:
        self.project = project
        self.workspace = project.workspace
        self.run_id = run_id
        self.task_index = TaskIndex(self.workspace, run_id)
        self.run = project.get_run(run_id)
        self.workers: list[WorkerState] = []
        self.running_dispatches: dict[str, Dispatch] = {}
        self.pending_actions: list[PendingAction] = []
        self.pending_approval: PendingAction | None = None
        """The first of `pending_actions` that is the approval of a plan or an approach."""
        self.latest_event_text = ""
        """The last line of the ledger."""
        self.remaining_seconds: float | None = None
        self.is_loaded = False
        self.is_pm = False
        self.is_approval_delegated = False
        self.other_pm_pid: int | None = None
        """The PID of this run's PM, if that is another process."""
        self.pm_requested = asyncio.Event()
        """Set when the user has issued a command that needs a PM."""
        self._acknowledged_stop_time: float | None = None
        """The `run.ended` to which the user last responded. The row keeps that value until the PM has started."""
        self._task_cache: dict[str, Task] = {}
        self._task_time_cache: dict[str, TaskTime] = {}
        self._landing_times: deque[float] = deque(maxlen=50)
        self.detect_other_pm()

    @property
    def display_status(self) -> str:
        """The run's status, except that a run without a PM, or one that the user has paused, is `paused`."""
        is_stopped = self.run.paused_by_user or not (self.is_pm or self.other_pm_pid)
        return "paused" if self.run.status == "running" and is_stopped else self.run.status

    @contextmanager
    def act_as_pm(self, *, is_approval_delegated: bool) -> Iterator[None]:
        """Mark this process as the PM. With `is_approval_delegated`, --yes, a lead or the risk level approves plans."""
        self.is_pm = True
        self.is_approval_delegated = is_approval_delegated
        try:
            yield
        finally:
            self.is_pm = self.is_approval_delegated = False

    def detect_other_pm(self) -> None:
        """Update `other_pm_pid` from the project's PM lock."""
        pid = None if self.is_pm else self.project.find_pm_pid()
        is_other_pm = pid and pid != os.getpid() and run_control.get_active_run_id(self.workspace) == self.run_id
        self.other_pm_pid = pid if is_other_pm else None

    async def execute_command(self, command: Callable[..., Any], *arguments: Any, start_pm: bool = False) -> Any:
        """Execute `command` with `arguments` on the run, and return its result or raise its `UserError`.

        With `start_pm`, this process becomes the PM if the run has none.
        """
        stop_time = self.project.get_run(self.run_id).ended
        result = await run_control.execute_command(self.workspace, self.run_id, command, *arguments)
        if start_pm:
            self._acknowledged_stop_time = stop_time
        # The next key may arrive before the change feed's next update, and must not act on stale state.
        self._task_cache.clear()
        self._reload_state(frozenset())
        if start_pm and not self.is_pm:
            self.detect_other_pm()
            self.pm_requested.set()
        return result

    def get_task(self, key: str) -> Task:
        if key not in self._task_cache:
            if len(self._task_cache) > TASK_CACHE_SIZE:
                self._task_cache.clear()
            self._task_cache[key] = self.workspace.get_row(Task, self.run_id, key)
        return self._task_cache[key]

    def get_task_seconds(self, key: str) -> float:
        """Return how long agents have worked on the task `key`."""
        if key not in self._task_time_cache:
            self._task_time_cache[key] = compute_task_time(self.workspace, self.run_id, key)
        ended_seconds, running_since = self._task_time_cache[key]
        has_pm = self.is_pm or self.other_pm_pid
        return ended_seconds + (time.time() - running_since if running_since and has_pm else 0)

    def open_log(self, dispatch: Dispatch) -> LogFile:
        path = self.workspace.get_dispatch_file_path(dispatch, "log")
        return LogFile(path, parse_color(dispatch.request.specialist.colour), is_live=dispatch.status == "running")

    async def follow_changes(self, on_change: Callable[[TableNames], None]) -> None:
        """Load the run, then follow the workspace until cancelled, and call `on_change` with the changed tables."""
        last_event_id = self.workspace.get_latest_event_id()
        self._reload_state(ALL_TABLES)
        self.latest_event_text = next((event.text for event in self.workspace.list_ledger_events(self.run_id, 1)), "")
        on_change(ALL_TABLES)
        await self.task_index.load_tasks()
        self.is_loaded = True
        self._reload_state(ALL_TABLES)
        on_change(ALL_TABLES)
        async with aclosing(self.workspace.watch_events(last_event_id)) as event_batches:
            async for events in event_batches:
                changed_tables = frozenset(event.table for event in events)
                await self._apply_events([event for event in events if event.run == self.run_id])
                self._reload_state(changed_tables)
                on_change(changed_tables)
                await asyncio.sleep(THROTTLE_SECONDS)

    async def _apply_events(self, events: list[WorkspaceEvent]) -> None:
        for event in events:
            self.latest_event_text = event.text or self.latest_event_text
            if event.table == Task.table:
                self._task_cache.pop(event.key, None)
                if event.status == "done" and event.text:
                    self._landing_times.append(event.time)
        await self.task_index.apply_events(events)

    def _reload_state(self, changed_tables: TableNames) -> None:
        """Reload the run, the pending actions, and the state that derives from `changed_tables`."""
        workspace, run_id = self.workspace, self.run_id
        self.run = workspace.get_row(Run, run_id, run_id)
        if WorkerState.table in changed_tables:
            self.workers = workspace.list_rows(WorkerState, run=run_id)
        if Dispatch.table in changed_tables:
            self._task_time_cache.clear()
            self.running_dispatches = {
                key: self.running_dispatches.get(key) or workspace.get_row(Dispatch, run_id, key)
                for key in run_activity.list_running_dispatch_keys(workspace, run_id)
            }
        if Task.table in changed_tables:
            self.remaining_seconds = estimates.estimate_remaining_seconds(
                workspace, self.task_index, self.workers, list(self._landing_times)
            )
        self._reload_pending_actions()

    def _reload_pending_actions(self) -> None:
        actions = list_pending_actions(
            self.workspace, self.run, self.task_index, is_approval_delegated=self.is_approval_delegated
        )
        if self._acknowledged_stop_time and self._acknowledged_stop_time == self.run.ended:
            actions = [action for action in actions if action.kind != "run"]
        self.pending_actions = actions
        approach_keys = run_activity.list_pending_approach_keys(self.workspace, self.run_id) if actions else []
        approvals = (
            action
            for action in actions
            if action.kind == "plan" or (action.kind == "issue" and action.key in approach_keys)
        )
        self.pending_approval = next(approvals, None)
