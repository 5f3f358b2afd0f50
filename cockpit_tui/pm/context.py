"""The state and the collaborators of one run."""

from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from cockpit_tui.checks.merge_queue import MergeQueue
from cockpit_tui.config.assignment import AssignmentResolver
from cockpit_tui.config.specialists import SpecialistRegistry
from cockpit_tui.pm.branch_reconciliation import reconcile_run_branch, restore_run_branch
from cockpit_tui.pm.conditions import ConditionWaiter
from cockpit_tui.pm.detected_checks import adopt_landed_checks
from cockpit_tui.pm.landing import record_landings
from cockpit_tui.pm.mutation_queue import MutationQueue
from cockpit_tui.pm.routing.budget import Budget
from cockpit_tui.pm.services import RepositoryServices, WorkerServices
from cockpit_tui.project import Project
from cockpit_tui.records.config import Config
from cockpit_tui.records.plan import Plan
from cockpit_tui.records.rows import PlanVersion, Run

type PendingFlows = Iterator[tuple[str, Callable[[], Awaitable[Any]]]]
"""Named flows that the workspace's state calls for. Each must change that state so that it is no longer pending."""


class RunContext:
    def __init__(
        self,
        project: Project,
        config: Config,
        run: Run,
        repository_services: RepositoryServices,
        worker_services: WorkerServices,
        *,
        auto_approve: bool = False,
    ) -> None:
        self.run_id, self.config, self.auto_approve = run.key, config, auto_approve
        self.leave_tests_excluded = False
        """Whether the user accepts that the sandbox excludes tests at the base."""
        self.workspace, self.repository = project.workspace, project.repository
        self.repository_services, self.worker_services = repository_services, worker_services
        self.object_store = repository_services.object_store
        self.assignment_resolver = AssignmentResolver(config, self.repository, SpecialistRegistry(self.repository.root))
        self.validator = repository_services.create_validator(self.workspace, run)
        self.merge_queue = MergeQueue(self.validator, run.key, run.base, self.handle_landed_commits, self.adopt_branch)
        self.mutation_queue = MutationQueue(
            self.workspace,
            self.validator,
            repository_services.check_executor,
            config.limits.mutants,
            lambda: self.merge_queue.tip_commit,
        )
        self.budget = Budget(worker_services.workers, self.workspace, config.limits, run.key)
        self.conditions = ConditionWaiter()
        self._approved_version: PlanVersion | None = None

    @property
    def run(self) -> Run:
        return self.workspace.get_row(Run, self.run_id, self.run_id)

    @property
    def plan(self) -> Plan | None:
        """The approved version of the plan."""
        number = self.run.plan_version
        if number and (not self._approved_version or self._approved_version.number != number):
            self._approved_version = self.workspace.get_row(PlanVersion, self.run_id, str(number))
        return self._approved_version.plan if self._approved_version else None

    @property
    def protected_paths(self) -> list[str]:
        return [*self.config.project.protect, *(self.plan.protect if self.plan else [])]

    async def set_run_detail(self, detail: str) -> None:
        """Show the user what the run is doing."""
        await self.workspace.update_row(self.run, detail=detail)

    async def adopt_branch(self) -> str:
        """Restore a renamed or deleted branch, and update the tasks from it. Return its tip, or "" if it has none."""
        tip = await restore_run_branch(self.repository, self.workspace, self.run)
        await reconcile_run_branch(self.repository, self.workspace, self.run_id)
        return tip

    async def handle_landed_commits(self, old_tip: str, new_tip: str) -> None:
        """Mark the tasks between `old_tip` and `new_tip` as done, and adopt any checks that they added."""
        await self.mutation_queue.store_results()  # first, so that a verifier's brief has them
        await record_landings(self.workspace, self.object_store, self.run_id, old_tip, new_tip)
        await adopt_landed_checks(self, old_tip, new_tip)
