"""Properties of the scheduler, on random plans whose tasks finish in random orders."""

from itertools import combinations, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cockpit_tui.pm.tasks.scheduler import TaskScheduler
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.plan import Step
from cockpit_tui.records.rows import Task


@st.composite
def generate_tasks(draw):
    tasks = []
    for number in range(draw(st.integers(1, 14))):
        step = Step(
            step_id=number,
            action="Work",
            dependencies=draw(st.lists(st.integers(0, number - 1), max_size=2)) if number else [],
            files=draw(st.lists(st.sampled_from(["a", "./a", "b", "c", "d"]), max_size=2)),
            estimated_tokens=draw(st.integers(1, 9)),
            wait_for_merge=draw(st.integers(0, 7)) == 7,
        )
        tasks.append(Task(id=number, key=step.step_id, step=step))
    return draw(st.permutations(tasks))


def get_normalized_files(task):
    return {name.removeprefix("./") for name in task.step.files}


def compute_longest_path(tasks, task):
    dependent_lengths = (compute_longest_path(tasks, other) for other in tasks if task.key in other.step.dependencies)
    return task.step.estimated_tokens + max(dependent_lengths, default=0)


@settings(max_examples=300)
@given(generate_tasks(), st.randoms(use_true_random=True))
def test_task_starts_exactly_when_its_dependencies_are_done_and_its_files_are_unused(tasks, rng):
    scheduler, tasks_by_key, running_keys = TaskScheduler(tasks), {task.key: task for task in tasks}, []

    def can_start(task):
        are_dependencies_done = all(tasks_by_key[key].status == "done" for key in task.step.dependencies)
        has_file_conflict = any(
            get_normalized_files(task) & get_normalized_files(tasks_by_key[key]) for key in running_keys
        )
        return task.status == "pending" and are_dependencies_done and not has_file_conflict

    while True:
        for task in scheduler.claim_ready_tasks():
            assert task.key not in running_keys and can_start(task)
            running_keys.append(task.key)
        starved_keys = [key for key, task in tasks_by_key.items() if key not in running_keys and can_start(task)]
        assert not starved_keys
        if not running_keys:
            break
        for key in rng.sample(running_keys, rng.randint(1, min(2, len(running_keys)))):
            running_keys.remove(key)
            status = rng.choice(["done"] * 6 + ["pending", "pending", "failed"])
            tasks_by_key[key] = tasks_by_key[key].model_copy(update={"status": status, "attempts": 1})
            scheduler.update_task(tasks_by_key[key])
            scheduler.mark_turn_ended(key)
        for key, task in tasks_by_key.items():
            if key not in running_keys and task.status == "pending" and rng.random() < 0.03:
                tasks_by_key[key] = task.model_copy(update={"status": "cancelled"})
                scheduler.update_task(tasks_by_key[key])
    blockers_by_key = scheduler.find_blocked_tasks()
    assert blockers_by_key.keys() == {key for key, task in tasks_by_key.items() if task.status == "pending"}
    assert all(tasks_by_key[blocker].status in ("failed", "cancelled") for blocker in blockers_by_key.values())


@given(generate_tasks())
def test_task_with_the_longest_remaining_path_starts_first_and_gets_a_shared_file(tasks):
    ready_tasks = [task for task in tasks if not task.step.dependencies]
    expected = []
    for task in sorted(ready_tasks, key=lambda task: (-compute_longest_path(tasks, task), task.id)):
        if not any(get_normalized_files(task) & get_normalized_files(other) for other in expected):
            expected.append(task)
    assert TaskScheduler(tasks).claim_ready_tasks() == expected


def submit_snapshot(task):
    snapshot = Snapshot(commit=f"{task.key}.{task.turn}", base="base")
    return task.model_copy(update={"status": "running", "submitted_snapshot": snapshot, "submitted_turn": task.turn})


def make_task(key, *dependencies, **fields):
    return Task(key=key, step=Step(step_id=key, action="Work", dependencies=list(dependencies), **fields))


class StackingSimulation:
    """The flows of a scheduler's tasks, which submit, are rejected, are suspended and land in a random order."""

    def __init__(self, tasks, max_depth, rng):
        self.scheduler, self.tasks = TaskScheduler(tasks, max_depth), {task.key: task for task in tasks}
        self.running_keys, self.rng = [], rng

    def list_unmerged_ancestors(self, key):
        parents = [other for other in self.tasks[key].step.dependencies if self.tasks[other].status != "done"]
        return {*parents, *(other for parent in parents for other in self.list_unmerged_ancestors(parent))}

    def compute_depth(self, key):
        parents = [other for other in self.tasks[key].step.dependencies if self.tasks[other].status != "done"]
        return max((1 + self.compute_depth(parent) for parent in parents), default=0)

    def iter_started_batches(self):
        """Yield the tasks that each round starts, until no flow is running."""
        while True:
            started_tasks = self.scheduler.claim_ready_tasks()
            assert not {task.key for task in started_tasks} & set(self.running_keys)
            self.running_keys += [task.key for task in started_tasks]
            yield started_tasks
            if not self.running_keys:
                return
            for key in self.rng.sample(self.running_keys, self.rng.randint(1, min(2, len(self.running_keys)))):
                self._advance_flow(self.tasks[key])

    def _advance_flow(self, task):
        if not task.unmerged_snapshot:
            self._store_task(submit_snapshot(task))
            return
        self.running_keys.remove(task.key)
        outcome = self.rng.choice(["accepted"] * 12 + ["pending"] * 3 + ["failed"])
        if outcome != "accepted":
            paths = self.rng.sample("abcd", self.rng.randint(0, 1))
            fields = {"status": outcome, "turn": task.turn + 1, "conflicted_paths": [*task.conflicted_paths, *paths]}
            self._store_task(task.model_copy(update=fields))
        elif self.list_unmerged_ancestors(task.key):
            self.scheduler.mark_turn_suspended(task.key, task.turn)
            return
        else:
            self._store_task(task.model_copy(update={"status": "done"}))
        self.scheduler.mark_turn_ended(task.key)

    def _store_task(self, task):
        self.tasks[task.key] = task
        self.scheduler.update_task(task)


@settings(max_examples=200)
@given(generate_tasks(), st.integers(0, 3), st.randoms(use_true_random=True))
def test_task_stacks_only_on_submitted_ancestors_within_the_depth_limit(tasks, max_depth, rng):
    simulation = StackingSimulation(tasks, max_depth, rng)
    for started_tasks in simulation.iter_started_batches():
        for task in started_tasks:
            ancestor_keys = simulation.list_unmerged_ancestors(task.key)
            assert all(simulation.tasks[key].unmerged_snapshot for key in ancestor_keys)
            assert simulation.compute_depth(task.key) <= (0 if task.step.wait_for_merge else max_depth)


@settings(max_examples=200)
@given(generate_tasks(), st.integers(0, 3), st.randoms(use_true_random=True))
def test_stacked_plan_ends_with_every_task_done_failed_or_blocked_by_a_failure(tasks, max_depth, rng):
    simulation = StackingSimulation(tasks, max_depth, rng)
    list(simulation.iter_started_batches())
    unfinished_keys = {key for key, task in simulation.tasks.items() if task.status not in ("done", "failed")}
    assert simulation.scheduler.find_blocked_tasks().keys() == unfinished_keys


@settings(max_examples=200)
@given(generate_tasks(), st.randoms(use_true_random=True))
def test_task_starts_work_on_a_file_in_use_only_if_it_is_stacked_with_the_user_of_that_file(tasks, rng):
    simulation, ancestor_keys_at_start = StackingSimulation(tasks, 3, rng), {}
    for started_tasks in simulation.iter_started_batches():
        ancestor_keys_at_start |= {task.key: simulation.list_unmerged_ancestors(task.key) for task in started_tasks}
        working_tasks = [simulation.tasks[key] for key in simulation.running_keys]
        for first, second in combinations((task for task in working_tasks if not task.unmerged_snapshot), 2):
            if (
                first.key not in ancestor_keys_at_start[second.key]
                and second.key not in ancestor_keys_at_start[first.key]
            ):
                first_paths = {*get_normalized_files(first), *first.conflicted_paths}
                assert not first_paths & {*get_normalized_files(second), *second.conflicted_paths}


@settings(max_examples=200)
@given(generate_tasks(), st.integers(0, 3), st.randoms(use_true_random=True))
def test_task_without_files_starts_as_soon_as_it_can_stack(tasks, max_depth, rng):
    simulation = StackingSimulation(tasks, max_depth, rng)
    for _ in simulation.iter_started_batches():
        for key, task in simulation.tasks.items():
            is_waiting = task.status == "pending" and key not in simulation.running_keys
            if is_waiting and not (task.step.files or task.conflicted_paths or task.step.wait_for_merge):
                ancestors = [simulation.tasks[other] for other in simulation.list_unmerged_ancestors(key)]
                assert simulation.compute_depth(key) > max_depth or not all(a.unmerged_snapshot for a in ancestors)


@pytest.mark.parametrize(("rejection_count", "expected_keys"), [(0, "abcd"), (2, "ab"), (5, "a")])
def test_frequent_rejections_reduce_the_stack_depth(rejection_count, expected_keys):
    chain = [make_task("a"), *(make_task(child, parent) for parent, child in pairwise("abcde"))]
    chain[0].failure_count = rejection_count
    scheduler, started_keys = TaskScheduler(chain, max_stack_depth=3), ""
    while started_tasks := scheduler.claim_ready_tasks():
        started_keys += started_tasks[0].key
        scheduler.update_task(submit_snapshot(started_tasks[0]))
    assert started_keys == expected_keys


def test_dependent_stacks_on_a_parent_that_owns_the_same_file():
    parent, child = make_task("parent", files=["app.py"]), make_task("child", "parent", files=["app.py"])
    scheduler = TaskScheduler([parent, child], max_stack_depth=1)
    assert scheduler.claim_ready_tasks() == [parent]
    scheduler.update_task(submit_snapshot(parent))
    assert scheduler.claim_ready_tasks() == [child]


@pytest.mark.parametrize("path", ["pkg/__init__.py", "src/index.ts", "uv.lock", "package-lock.json", "go.sum"])
def test_shared_export_list_or_lock_file_does_not_serialize_tasks(path):
    tasks = [make_task(key, files=[f"{key}.py", path]) for key in "abc"]
    assert TaskScheduler(tasks).claim_ready_tasks() == tasks


def test_tasks_that_name_only_an_index_file_run_one_at_a_time():
    assert len(TaskScheduler([make_task(key, files=["index.js"]) for key in "ab"]).claim_ready_tasks()) == 1
