"""Deciding which tasks may start. A task is ready once each dependency has landed, or has submitted a snapshot."""

import heapq
from collections import defaultdict
from graphlib import TopologicalSorter

from cockpit_tui.records.rows import Task
from cockpit_tui.records.shared_files import list_owned_files

DEFAULT_ESTIMATED_TOKENS = 2000
MIN_STACK_SURVIVAL_PROBABILITY = 0.5
"""A task stacks only if its chain of unmerged ancestors is at least this likely to land without a rejection."""
_ASSUMED_LANDING_COUNT = 4
"""Added to the observed landings, so that a run's first rejections do not disable stacking."""

type Priority = tuple[bool, float, int, str]
"""A sort key whose last element is the task's key. The lowest starts first."""


class TaskScheduler:
    def __init__(self, tasks: list[Task], max_stack_depth: int = 0) -> None:
        self.tasks = {task.key: task for task in tasks}
        self.remaining_path_lengths: dict[str, float] = {}
        """For each task, the estimated tokens on the longest path from its start to the end of the plan."""
        self.stopped_keys = {task.key for task in tasks if is_task_stopped(task)}
        self._dependents: dict[str, list[str]] = defaultdict(list)
        for task in tasks:
            for dependency in task.step.dependencies:
                self._dependents[dependency].append(task.key)
        sorter = TopologicalSorter({task.key: task.step.dependencies for task in tasks})
        self._topological_indexes = {key: index for index, key in enumerate(sorter.static_order())}
        for key in reversed(self._topological_indexes):
            longest_path = max((self.remaining_path_lengths[other] for other in self._dependents[key]), default=0)
            estimated_tokens = self.tasks[key].step.estimated_tokens or DEFAULT_ESTIMATED_TOKENS
            self.remaining_path_lengths[key] = longest_path + estimated_tokens
        self._max_stack_depth = max_stack_depth
        self._landing_count = sum(task.status == "done" for task in tasks)
        self._rejection_count = sum(task.failure_count for task in tasks)
        self._file_owners: dict[str, set[str]] = defaultdict(set)
        self._owned_files: dict[str, list[str]] = {}
        self._file_waiters: dict[str, list[Priority]] = defaultdict(list)
        self._ancestor_keys_at_start: dict[str, set[str]] = {}
        """For each task whose turn is running or suspended, the unmerged tasks that it is stacked on."""
        self._suspended_turns: dict[str, int] = {}
        """The turns that continue when all of their ancestors have landed, or after one of them is rejected."""
        self._keys_to_evaluate = set(self.tasks)

    def update_task(self, task: Task) -> None:
        previous_task, self.tasks[task.key] = self.tasks[task.key], task
        self._landing_count += (task.status == "done") - (previous_task.status == "done")
        self._rejection_count += task.failure_count - previous_task.failure_count
        (self.stopped_keys.add if is_task_stopped(task) else self.stopped_keys.discard)(task.key)
        self._keys_to_evaluate.add(task.key)
        if task.status == "done" or task.unmerged_snapshot != previous_task.unmerged_snapshot:
            self._evaluate_stacked_descendants(task.key)

    def mark_started(self, key: str) -> None:
        self._ancestor_keys_at_start[key] = {task.key for task in self.list_unmerged_ancestors(key) or []}
        self._owned_files[key] = list_owned_files(self.tasks[key])
        for path in self._owned_files[key]:
            self._file_owners[path].add(key)

    def mark_turn_ended(self, key: str) -> None:
        """Release the files of the task `key`. If it has another turn, it has priority for them."""
        self._ancestor_keys_at_start.pop(key, None)
        self._suspended_turns.pop(key, None)
        if key in self.tasks:
            self._keys_to_evaluate.add(key)
        for path in self._owned_files.pop(key, []):
            self._file_owners[path].discard(key)
            self._wake_next_waiter(path)

    def mark_turn_suspended(self, key: str, turn: int) -> None:
        """Record that `turn` of the task `key` waits for its ancestors. It keeps its files until it continues."""
        if key in self.tasks:
            self._suspended_turns[key] = turn
            self._keys_to_evaluate.add(key)

    def claim_ready_tasks(self) -> list[Task]:
        """Mark as started, and return, every task that can start, longest remaining path first."""
        started_tasks = []
        while self._keys_to_evaluate:
            for key in self._keys_to_evaluate & self._suspended_turns.keys():
                is_same_turn = self.tasks[key].turn == self._suspended_turns[key] and key not in self.stopped_keys
                if not (is_same_turn and self.list_unmerged_ancestors(key)):
                    self.mark_turn_ended(key)
            priorities, self._keys_to_evaluate = sorted(map(self._get_priority, self._keys_to_evaluate)), set()
            for priority in priorities:
                key = priority[-1]
                if self._is_ready(key):
                    if (owned_path := self._find_unavailable_file(key)) is None:
                        self.mark_started(key)
                        started_tasks.append(self.tasks[key])
                        continue
                    heapq.heappush(self._file_waiters[owned_path], priority)
                # It did not start, so the next waiter may use its free files.
                for path in list_owned_files(self.tasks[key]):
                    if not self._file_owners.get(path):
                        self._wake_next_waiter(path)
        return started_tasks

    def list_unmerged_ancestors(self, key: str) -> list[Task] | None:
        """Return the tasks that must land before `key`, in dependency order, or None if one cannot be stacked on."""
        ancestor_keys, unvisited_keys = set(), [key]
        while unvisited_keys:
            for dependency in self.tasks[unvisited_keys.pop()].step.dependencies:
                if dependency not in ancestor_keys and self.tasks[dependency].status != "done":
                    if not _has_unmerged_change(self.tasks[dependency]):
                        return None
                    ancestor_keys.add(dependency)
                    unvisited_keys.append(dependency)
        return [self.tasks[other] for other in sorted(ancestor_keys, key=self._topological_indexes.__getitem__)]

    def find_blocked_tasks(self) -> dict[str, str]:
        """Map each task that cannot start without the user to the stopped task that blocks it."""
        blockers: dict[str, str] = {}
        for key in self._topological_indexes:
            if self.tasks[key].status != "done":
                for dependency in self.tasks[key].step.dependencies:
                    if dependency in blockers or dependency in self.stopped_keys:
                        blockers.setdefault(key, blockers.get(dependency, dependency))
        return {key: blocker for key, blocker in blockers.items() if key not in self.stopped_keys}

    def _is_ready(self, key: str) -> bool:
        task = self.tasks[key]
        if key in self._ancestor_keys_at_start or task.status == "done" or key in self.stopped_keys:
            return False
        ancestors = self.list_unmerged_ancestors(key)
        return ancestors is not None and (not ancestors or self._can_stack(task, ancestors))

    def _can_stack(self, task: Task, ancestors: list[Task]) -> bool:
        # The files that `items_glob` matches are listed once, so the list would miss those that a rework adds.
        if task.step.wait_for_merge or task.step.items_glob:
            return False
        depths: dict[str, int] = {}
        for ancestor in ancestors:
            depths[ancestor.key] = 1 + max((depths.get(other, 0) for other in ancestor.step.dependencies), default=0)
        depth, landing_count = max(depths.values()), self._landing_count + _ASSUMED_LANDING_COUNT
        survival_probability = (landing_count / (landing_count + self._rejection_count)) ** depth
        return depth <= self._max_stack_depth and survival_probability >= MIN_STACK_SURVIVAL_PROBABILITY

    def _find_unavailable_file(self, key: str) -> str | None:
        """Return a file of the task `key` that a task owns which is neither its ancestor nor its descendant."""
        owned_paths = [path for path in list_owned_files(self.tasks[key]) if self._file_owners.get(path)]
        if not owned_paths or self.tasks[key].unmerged_snapshot:  # Submitted work changes no more files.
            return None
        ancestor_keys = {task.key for task in self.list_unmerged_ancestors(key) or []}
        for path in owned_paths:
            if any(key not in self._ancestor_keys_at_start[owner] for owner in self._file_owners[path] - ancestor_keys):
                return path
        return None

    def _evaluate_stacked_descendants(self, key: str) -> None:
        """Evaluate the dependents of the task `key`, and those of each descendant that has submitted a snapshot."""
        visited_keys, unvisited_keys = set(), [key]
        while unvisited_keys:
            for dependent in self._dependents[unvisited_keys.pop()]:
                self._keys_to_evaluate.add(dependent)
                if dependent not in visited_keys and self.tasks[dependent].unmerged_snapshot:
                    visited_keys.add(dependent)
                    unvisited_keys.append(dependent)

    def _get_priority(self, key: str) -> Priority:
        return not self.tasks[key].attempts, -self.remaining_path_lengths[key], self.tasks[key].id, key

    def _wake_next_waiter(self, path: str) -> None:
        if self._file_waiters.get(path):
            self._keys_to_evaluate.add(heapq.heappop(self._file_waiters[path])[-1])


def is_task_stopped(task: Task) -> bool:
    """Return whether `task` cannot continue without the user."""
    return task.status in ("failed", "cancelled") or bool(task.question)


def _has_unmerged_change(task: Task) -> bool:
    """Return whether `task` has submitted changed files. No check could detect work based on a rejected report."""
    snapshot = task.unmerged_snapshot
    return snapshot is not None and not snapshot.is_empty
