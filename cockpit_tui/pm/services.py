"""The services that exist once in a process, and that all of its runs share."""

import asyncio
from functools import partial
from pathlib import Path
from typing import Literal

from cockpit_tui.checkouts.command_runner import CommandRunner
from cockpit_tui.checkouts.dependency_setup import DependencySetup
from cockpit_tui.checkouts.pool import CheckoutPool
from cockpit_tui.checks.executor import LocalCheckExecutor
from cockpit_tui.checks.preemptive_executor import PreemptiveCheckExecutor
from cockpit_tui.checks.runner import CheckRunner
from cockpit_tui.checks.validation import ChangeValidator
from cockpit_tui.concurrency import await_shielded
from cockpit_tui.pm.accounting import close_dispatch, record_flaky_check
from cockpit_tui.pm.routing.budget import compute_reduced_allowance
from cockpit_tui.pm.routing.router import Router
from cockpit_tui.pm.routing.seats import SeatAllocator
from cockpit_tui.process.launcher import Launcher
from cockpit_tui.process.layout import prepare_checkouts_directory
from cockpit_tui.process.sandbox import Sandbox, get_environment_variables
from cockpit_tui.records.config import Config
from cockpit_tui.records.dispatch import DispatchRequest, DispatchResult
from cockpit_tui.records.rows import Dispatch, Run
from cockpit_tui.repo.object_mirror import ObjectMirror
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.repository import Repository
from cockpit_tui.workers.executor import DispatchExecutor, LocalDispatchExecutor
from cockpit_tui.workers.worker import create_workers
from cockpit_tui.workspace.store import Workspace
from cockpit_tui.workspace.tools import WorkspaceTools

MIN_CHECK_TIMEOUT_SECONDS = 600
RESULT_FORMAT_VERSION = 2
"""Incremented when test ids change, so that no cached result is compared with one in another format."""


class RepositoryServices:
    """Git objects, checkouts, the sandbox and the check executor."""

    def __init__(
        self, repository: Repository, config: Config, launcher: Launcher, checkout_directory: Path | None = None
    ) -> None:
        """Create the services. A process that does not hold the PM lock passes its own `checkout_directory`."""
        self._repository, self._config = repository, config
        mirror = ObjectMirror(repository, checkout_directory / "objects" if checkout_directory else None)
        self.object_store = GitObjectStore(repository, mirror)
        sandbox = Sandbox(
            config,
            repository.root,
            private_paths=[repository.common_directory, repository.state_directory.parent],
            shared_paths=[mirror.history_directory, mirror.directory],
            cache_root=repository.state_directory / "caches",
            hosts_directory=repository.workspace_directory,
        )
        self.command_runner = CommandRunner(launcher, sandbox)
        self.checkout_pool = CheckoutPool(
            self.object_store,
            DependencySetup(config.project.setup, self.command_runner, self.object_store),
            config.project.copy_,
            checkout_directory or prepare_checkouts_directory(repository.state_directory),
        )
        self.check_executor = PreemptiveCheckExecutor(
            LocalCheckExecutor(self.object_store, self.checkout_pool, self.command_runner, config.project.check_jobs)
        )

    def create_validator(self, workspace: Workspace, run: Run) -> ChangeValidator:
        """Return the validator of `run`, which records flaky checks as issues in `workspace`."""
        on_flaky = partial(record_flaky_check, workspace, run.key)
        return ChangeValidator(
            self.object_store,
            self.create_check_runner(run),
            run.checks,
            on_flaky,
            run.allow_red_base,
            are_checks_detected=self._config.project.checks is None,
        )

    def create_check_runner(self, run: Run) -> CheckRunner:
        return CheckRunner(
            self.object_store,
            self.check_executor,
            self._repository.state_directory / "results" / f"{run.key}-{run.created:.0f}",
            self._build_cache_salt(run),
            self.get_check_timeout_seconds(run),
        )

    def get_check_timeout_seconds(self, run: Run) -> float:
        durations = [check.seconds for check in run.detected_checks.values() if check.failure_reason is None]
        longest_seconds = max([run.baseline_seconds or 0, *durations])
        return self._config.limits.check_seconds or max(MIN_CHECK_TIMEOUT_SECONDS, 3 * longest_seconds)

    def _build_cache_salt(self, run: Run) -> str:
        """Return a string that changes with every input of a check other than the tree, the command and the item."""
        root, project = self._repository.root, self._config.project
        copied_files = [(name, (root / name).stat().st_mtime_ns) for name in project.copy_ if (root / name).exists()]
        return repr(
            (RESULT_FORMAT_VERSION, run.setup, copied_files, get_environment_variables(["PATH", *project.pass_env]))
        )


class WorkerServices:
    """The pool of workers, the router, the seats and the dispatch executor, whose results this class stores."""

    def __init__(self, workspace: Workspace, config: Config, repository_services: RepositoryServices) -> None:
        object_store = repository_services.object_store
        self._workspace = workspace
        self.workers = create_workers(config.workers, object_store.repository.root)
        self.router = Router(config, self.workers, workspace)
        self.seat_allocator = SeatAllocator(self.router, config.limits)
        self.executor: DispatchExecutor = LocalDispatchExecutor(
            self.workers,
            config.limits,
            object_store,
            repository_services.checkout_pool,
            repository_services.command_runner,
            _WorkspaceChannel(workspace),
        )
        self._recovery_lock = asyncio.Lock()
        self._has_recovered_all_runs = False

    async def execute_dispatch(self, dispatch: Dispatch, request: DispatchRequest) -> Dispatch:
        """Execute `request`, and return the closed row of `dispatch`.

        Even after a cancellation or an error, the agent's work has a ref and its cost is stored. On a full disk the
        row may stay open, as after a kill, until `recover_dispatches` closes it.
        """
        try:
            result = await self.executor.execute_dispatch(request)
        except BaseException:
            await await_shielded(self._close_interrupted_dispatches([dispatch]))
            raise
        return await await_shielded(self._store_result(dispatch, result))

    async def recover_dispatches(self, run_id: str | None = None) -> None:
        """Close the open dispatches of `run_id`, none of which may be executing.

        The first call in a process covers every run, since a killed Cockpit may have left any of them open.
        """
        async with self._recovery_lock:
            dispatches = self._workspace.list_rows(Dispatch, status="running")
            await self._close_interrupted_dispatches(
                [dispatch for dispatch in dispatches if dispatch.run == run_id or not self._has_recovered_all_runs]
            )
            self._has_recovered_all_runs = True

    async def _close_interrupted_dispatches(self, dispatches: list[Dispatch]) -> None:
        results = await self.executor.recover_dispatches([dispatch.build_executor_request() for dispatch in dispatches])
        for dispatch, result in zip(dispatches, results, strict=True):
            await self._store_result(dispatch, result)

    async def _store_result(self, dispatch: Dispatch, result: DispatchResult) -> Dispatch:
        worker = self.workers.get(dispatch.worker)
        is_billed = worker is None or worker.capabilities.is_metered is not False
        closed_dispatch = await self._workspace.run_transaction(
            lambda transaction: close_dispatch(transaction, dispatch, result, is_billed=is_billed)
        )
        self._workspace.get_dispatch_file_path(dispatch, "receipt").unlink(missing_ok=True)
        return closed_dispatch


class _WorkspaceChannel:
    """The `DispatchChannel` of dispatches that run on the PM's machine."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def get_file_path(self, request: DispatchRequest, suffix: Literal["brief", "log", "receipt"]) -> Path:
        return self._workspace.get_dispatch_file_path(request, suffix)

    def create_tool_handler(self, request: DispatchRequest) -> WorkspaceTools:
        return WorkspaceTools(self._workspace, request)

    def get_reduced_allowance(self, request: DispatchRequest) -> float | None:
        return compute_reduced_allowance(self._workspace, request)
