"""The background mutation testing of a run's tasks. Nothing waits for it, apart from a short time at the run's end."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, field

from cockpit_tui.checkouts.dependency_setup import hash_dependency_files
from cockpit_tui.checks.evidence.experiment import Experiment
from cockpit_tui.checks.evidence.mutants import iter_mutant_results
from cockpit_tui.checks.preemptive_executor import IDLE_DELAY_SECONDS, PreemptiveCheckExecutor
from cockpit_tui.checks.validation import ChangeValidator, ValidationPolicy
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.evidence import SurvivingMutant
from cockpit_tui.records.rows import Task
from cockpit_tui.records.text import strip_control_characters
from cockpit_tui.workspace.store import Workspace
from cockpit_tui.workspace.transaction import Transaction

logger = logging.getLogger(__name__)

_FINAL_WAIT_FRACTION = 0.05
"""The part of a run's duration that its end may wait for the remaining mutants."""
_MAX_FINAL_WAIT_SECONDS = 15


@dataclass(eq=False)
class _MutationJob:
    task: Task
    snapshot: Snapshot
    """The change. If `base` is "", that is the parent of a landed commit."""
    policy: ValidationPolicy
    mutant_count: int = 0
    survivors: list[SurvivingMutant] = field(default_factory=list)


class MutationQueue:
    """Tests up to `max_mutant_count` mutants of each submitted snapshot, one task after another."""

    def __init__(
        self,
        workspace: Workspace,
        validator: ChangeValidator,
        executor: PreemptiveCheckExecutor,
        max_mutant_count: int,
        get_tip_commit: Callable[[], str],
    ) -> None:
        self._workspace, self._validator, self._executor = workspace, validator, executor
        self._max_mutant_count, self._get_tip_commit = max_mutant_count, get_tip_commit
        self._jobs: dict[str, _MutationJob] = {}
        self._pending_jobs: list[_MutationJob] = []
        self._unstored_jobs: set[_MutationJob] = set()
        self._deadline: float | None = None
        self._drain_task: asyncio.Task[None] | None = None

    def submit_snapshot(self, task: Task, snapshot: Snapshot, policy: ValidationPolicy) -> None:
        """Queue `snapshot`, whose checks have passed, in place of any earlier one of `task`."""
        if (job := self._jobs.get(task.key)) and (job.task.turn, job.snapshot) == (task.turn, snapshot):
            return  # A stacked task's turn is replayed when its dependencies land.
        self._jobs.pop(task.key, None)
        if snapshot.is_empty or not self._max_mutant_count:
            return
        job = self._jobs[task.key] = _MutationJob(task, snapshot, policy)
        self._pending_jobs.append(job)
        self._deadline = None
        if not self._drain_task or self._drain_task.done():
            self._drain_task = asyncio.create_task(self._drain_jobs())

    def submit_untested_tasks(self, run_id: str) -> None:
        """Queue each done task that changed code, and of which a pause or a kill left no mutant tested."""
        for task in self._workspace.list_rows(Task, run=run_id, status="done", dropped=False):
            has_changed_code = task.evidence.proving_tests or task.evidence.is_unproven
            if task.commit and has_changed_code and not task.evidence.mutant_count and task.key not in self._jobs:
                snapshot = Snapshot(commit=task.commit, base="")
                self.submit_snapshot(task, snapshot, ValidationPolicy(step_checks=task.step.checks))

    async def store_results(self) -> None:
        """Add the new results to the evidence of each task whose snapshot has been accepted. The others wait."""
        if self._unstored_jobs:
            await self._workspace.run_transaction(self._store_results)

    async def wait_for_remaining_jobs(self, start_time: float, interruption: asyncio.Event) -> bool:
        """Wait until the jobs end or `interruption` is set. Return False if there is no job or no time to wait for.

        All calls together wait for a small part of the time since `start_time`, a value of `time.monotonic`.
        """
        now = time.monotonic()
        allowed_seconds = min(_MAX_FINAL_WAIT_SECONDS, _FINAL_WAIT_FRACTION * (now - start_time))
        if not self._drain_task or self._drain_task.done() or allowed_seconds < 2 * IDLE_DELAY_SECONDS:
            return False
        self._deadline = self._deadline or now + allowed_seconds
        if now >= self._deadline:
            return False
        waiter = asyncio.create_task(interruption.wait())
        try:
            tasks = [self._drain_task, waiter]
            await asyncio.wait(tasks, timeout=self._deadline - now, return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiter.cancel()
        return True

    async def close(self) -> None:
        self._pending_jobs.clear()
        if self._drain_task:
            self._drain_task.cancel()
            await asyncio.wait([self._drain_task])

    def _store_results(self, transaction: Transaction) -> None:
        for job in list(self._unstored_jobs):
            task = self._find_current_task(transaction, job)
            if task and task.status != "done" and task.phase != "merging":
                continue  # its acceptance will replace the evidence
            self._unstored_jobs.discard(job)
            if task:
                update = {"mutant_count": job.mutant_count, "surviving_mutants": list(job.survivors)}
                transaction.update_row(task, evidence=task.evidence.model_copy(update=update))

    async def _drain_jobs(self) -> None:
        while self._pending_jobs:
            await self._executor.wait_until_idle()
            job = self._pending_jobs.pop(0)
            try:
                await self._run_job(job)
            except Exception:  # mutants refuse nothing, so not even their errors may stop the run
                logger.warning("The mutation testing of task %s failed", job.task.key, exc_info=True)

    async def _run_job(self, job: _MutationJob) -> None:
        if not await self._is_job_runnable(job):
            return
        commit, repository = job.snapshot.commit, self._validator.object_store.repository
        base = job.snapshot.base or await repository.git("rev-parse", f"{commit}^")
        experiment = await Experiment.create_for_snapshot(
            self._validator, Snapshot(commit=commit, base=base), job.policy
        )
        async with aclosing(iter_mutant_results(experiment, self._executor, self._max_mutant_count)) as results:
            async for mutation, has_survived in results:
                job.mutant_count += 1
                if has_survived:
                    path = strip_control_characters(mutation.path)
                    survivor = SurvivingMutant(path=path, line=mutation.line, description=mutation.description)
                    job.survivors.append(survivor)
                self._unstored_jobs.add(job)
                await self.store_results()
                if not await self._is_job_runnable(job):
                    return

    async def _is_job_runnable(self, job: _MutationJob) -> bool:
        """Return False for rejected work, and where a mutant's setup would replace the dependencies that checks use."""
        task = self._find_current_task(self._workspace, job)
        if not task or task.status not in ("running", "done"):
            return False
        object_store = self._validator.object_store
        digest = await hash_dependency_files(object_store, job.snapshot.commit)
        return task.status == "running" or digest == await hash_dependency_files(object_store, self._get_tip_commit())

    def _find_current_task(self, reader: Workspace | Transaction, job: _MutationJob) -> Task | None:
        """Return the row of the task of `job`, unless that has moved on to another snapshot, turn or revision."""
        task = reader.get_row(Task, job.task.run, job.task.key)
        is_same_turn = (task.turn, task.revision) == (job.task.turn, job.task.revision)
        return task if is_same_turn and self._jobs.get(task.key) is job else None
