"""Reconciling the running task turns with the task rows in the workspace."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.tasks.lifecycle import run_task_turn
from cockpit_tui.pm.tasks.scheduler import TaskScheduler, is_task_stopped
from cockpit_tui.pm.tasks.stacking import TaskStack
from cockpit_tui.records.rows import Task
from cockpit_tui.records.text import format_single_line
from cockpit_tui.workspace.reader import WorkspaceEvent
from cockpit_tui.workspace.transaction import Transaction

TASK_FLOW_PREFIX = "task/"


class FlowController(Protocol):
    """The part of the engine's `FlowRegistry` that starts and stops task turns."""

    def start_flow(self, name: str, flow: Callable[[], Awaitable[Any]]) -> None: ...

    def cancel_flow(self, name: str) -> None: ...

    def collect_finished_flows(self, prefix: str) -> list[str]: ...


class TaskReconciler:
    def __init__(self, context: RunContext, flows: FlowController) -> None:
        self._context, self._flows = context, flows
        self._plan_version = -1
        self._scheduler = TaskScheduler([])
        self._active_turns: dict[str, TaskStack] = {}
        """The stack of each task whose turn is running or halted, with the rows as of the start of its flow."""
        self._written_tasks: dict[str, Task] = {}
        """The rows that the last reconciliation wrote. One failure can block 100,000, which are slow to load again."""

    async def reconcile_tasks(self, events: list[WorkspaceEvent], plan_version: int) -> None:
        """Cancel the turns that `events` made obsolete, and start a turn for each task that is ready."""
        workspace, run_id = self._context.workspace, self._context.run_id
        must_update_blocked = must_update_stacks = plan_version != self._plan_version
        if must_update_blocked:
            self._plan_version = plan_version
            tasks = workspace.list_rows(Task, run=run_id, dropped=False)
            self._scheduler = TaskScheduler(tasks, self._context.config.limits.stack_depth)
            for key in self._active_turns.keys() & self._scheduler.tasks.keys():
                self._scheduler.mark_started(key)
        # Finished turns are collected before their rows are read, so that the next turn never starts from a stale row.
        finished_keys = [
            name.removeprefix(TASK_FLOW_PREFIX) for name in self._flows.collect_finished_flows(TASK_FLOW_PREFIX)
        ]
        changed_keys = (event.key for event in events if event.table == Task.table and event.run == run_id)
        current_tasks = self._take_current_written_tasks()
        for key in {*finished_keys, *changed_keys}:
            task = current_tasks.get(key) or workspace.get_row(Task, run_id, key)
            if previous_task := self._scheduler.tasks.get(key):
                must_update_blocked |= is_task_stopped(previous_task) != is_task_stopped(task)
                must_update_stacks |= previous_task.unmerged_snapshot not in (None, task.unmerged_snapshot)
                self._scheduler.update_task(task)
            if key in self._active_turns and _is_turn_obsolete(self._active_turns[key].task, task):
                self._flows.cancel_flow(TASK_FLOW_PREFIX + key)
        for key in finished_keys:
            stack = self._active_turns.pop(key)
            if stack.is_suspended:
                self._scheduler.mark_turn_suspended(key, stack.task.turn)
            else:
                self._scheduler.mark_turn_ended(key)
            # An ancestor may have stopped while the flow was running, when the task could not be marked as blocked.
            if (
                self._scheduler.stopped_keys
                and (stack.ancestors or stack.is_suspended)
                and key in self._scheduler.tasks
            ):
                must_update_blocked |= self._scheduler.list_unmerged_ancestors(key) is None
        if must_update_stacks:
            for stack in self._active_turns.values():
                stack.update_speculation(self._scheduler.tasks)
        for task in self._scheduler.claim_ready_tasks():
            stack = TaskStack(self._context, task, self._scheduler.list_unmerged_ancestors(task.key) or [])
            self._active_turns[task.key] = stack
            turn = partial(run_task_turn, self._context, task, stack, self._scheduler.remaining_path_lengths[task.key])
            self._flows.start_flow(TASK_FLOW_PREFIX + task.key, turn)
        if must_update_blocked:
            await self._update_blocked_statuses()

    def _take_current_written_tasks(self) -> dict[str, Task]:
        """Empty `_written_tasks`, and return those of its rows that still have the stored version."""
        tasks, self._written_tasks = self._written_tasks, {}
        if not tasks:
            return {}
        versions = self._context.workspace.select_fields(Task, ["key", "version"], run=self._context.run_id)
        return {key: tasks[key] for key, version in versions if key in tasks and tasks[key].version == version}

    async def _update_blocked_statuses(self) -> None:
        tasks, blockers = self._scheduler.tasks, self._scheduler.find_blocked_tasks()
        updates = [(tasks[key], "blocked", f"it needs task {format_single_line(by)}") for key, by in blockers.items()]
        updates += [
            (task, "pending", "") for key, task in tasks.items() if task.status == "blocked" and key not in blockers
        ]
        changes = [
            (task, {"status": status, "phase": None, "detail": detail})
            for task, status, detail in updates
            if (status, detail) != (task.status, task.detail)
        ]

        def store_statuses(transaction: Transaction) -> list[Task | None]:
            waiting_changes = [(task, fields) for task, fields in changes if _is_waiting_for_dependencies(task)]
            new_tasks = transaction.update_unchanged_rows(waiting_changes)
            updated_keys = {task.key for task in new_tasks if task}
            for task, fields in changes:  # The scheduler's row may be stale.
                if task.key not in updated_keys and _is_waiting_for_dependencies(
                    transaction.get_row(Task, task.run, task.key)
                ):
                    transaction.update_row(task, **fields)
            return new_tasks

        if changes:
            new_tasks = await self._context.workspace.run_transaction(store_statuses)
            self._written_tasks = {task.key: task for task in new_tasks if task}


def _is_waiting_for_dependencies(task: Task) -> bool:
    """Return whether `task` is pending, blocked or suspended on a stack, and has no open question."""
    is_suspended = (task.status, task.phase) == ("running", "stacked")
    return (task.status in ("pending", "blocked") or is_suspended) and not task.question


def _is_turn_obsolete(task_at_start: Task, task: Task) -> bool:
    return is_task_stopped(task) or (task.turn, task.assigned_worker) != (
        task_at_start.turn,
        task_at_start.assigned_worker,
    )
