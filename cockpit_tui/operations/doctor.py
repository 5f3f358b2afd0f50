"""Diagnostics that exercise git, the sandbox, each check and each worker as a run does, in a temporary workspace."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path

from cockpit_tui.checkouts.dependency_setup import trust_dependencies
from cockpit_tui.checkouts.detection import DetectedCommands, detect_project_commands
from cockpit_tui.checks.baseline import format_sandbox_exclusions, read_accepted_exclusions, run_baseline
from cockpit_tui.checks.validation import ChangeValidator
from cockpit_tui.config.assignment import AssignmentResolver
from cockpit_tui.config.loader import load_config
from cockpit_tui.config.specialists import SpecialistRegistry
from cockpit_tui.operations.base_commit import create_empty_commit
from cockpit_tui.operations.run_creation import NO_WORKERS_MESSAGE
from cockpit_tui.operations.services import open_locked_repository_services
from cockpit_tui.pm.engine.host_learning import find_user_commit
from cockpit_tui.pm.services import RepositoryServices, WorkerServices
from cockpit_tui.project import ProjectLockedError, open_project
from cockpit_tui.records.config import Config
from cockpit_tui.records.dispatch import Request, Snapshot, Specialist
from cockpit_tui.records.errors import RunStoppedError, UserError
from cockpit_tui.records.rows import Dispatch, Run
from cockpit_tui.records.text import format_usd
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.repository import Repository
from cockpit_tui.workers.worker import Worker
from cockpit_tui.workspace.store import Workspace

DOCTOR_RUN_ID = "doctor"
PROBE_TIMEOUT_SECONDS = 120
PROBE_BRIEF = "This is a test that you can be reached. Change nothing, and reply with one word: ready\n"


@dataclass(frozen=True)
class DiagnosticResult:
    """One line of the output of `cockpit doctor`."""

    subject: str
    passed: bool
    message: str
    """The observation and, for a failure, the fix."""


async def run_diagnostics(directory: Path, config_path: Path | None) -> AsyncIterator[DiagnosticResult]:
    """Yield each result for the project in `directory`. Stops at a failure that later diagnostics depend on."""
    subject = "git"
    try:
        async with AsyncExitStack() as stack:
            project = await stack.enter_async_context(open_project(directory, create=True))
            repository = project.repository
            object_store = GitObjectStore(repository)
            head_commit = await repository.resolve_commit("HEAD")
            base_commit = head_commit or await create_empty_commit(object_store, DOCTOR_RUN_ID)
            yield DiagnosticResult(subject, True, await _describe_git(repository))

            subject = "config"
            config = load_config(repository.root, config_path)
            config.limits.dispatch_seconds = min(config.limits.dispatch_seconds, PROBE_TIMEOUT_SECONDS)
            yield DiagnosticResult(subject, True, _describe_config(config, repository))

            subject = "sandbox"
            repository_services = await stack.enter_async_context(open_locked_repository_services(project, config))
            network = "the network is an allowlist" if config.sandbox.network == "allowlist" else "the network is open"
            limits = repository_services.command_runner.launcher.describe_sandbox_limits()
            message = f"on, and {network}" if config.sandbox.enabled else "switched off in the config"
            yield DiagnosticResult(subject, True, f"{message}\n{limits}" if limits else message)

            subject = "setup"
            checks, detected = config.project.checks, DetectedCommands()
            if checks is None:
                detected = await detect_project_commands(object_store, base_commit)
                checks = detected.check_commands
            run = Run(
                run=DOCTOR_RUN_ID, key=DOCTOR_RUN_ID, goal=DOCTOR_RUN_ID, base=base_commit, checks=checks, budget_usd=0
            )
            await trust_dependencies(object_store, base_commit)
            allowlist = repository_services.command_runner.sandbox.allowlist
            is_user_commit = base_commit == await find_user_commit(repository, base_commit)
            with allowlist.learn_hosts() if is_user_commit else nullcontext():
                results = [result async for result in _diagnose_checks(repository_services, run, detected)]
            for result in results:
                yield result

            subject = "workers"
            if not config.workers:
                raise UserError(NO_WORKERS_MESSAGE)
            temp_directory = stack.enter_context(tempfile.TemporaryDirectory(dir=project.workspace.directory))
            workspace = Workspace(Path(temp_directory))
            stack.push_async_callback(workspace.close)
            await workspace.add_row(run)
            worker_services = WorkerServices(workspace, config, repository_services)
            probes = (
                _probe_worker(repository_services, worker_services, workspace, run, worker)
                for worker in worker_services.workers.values()
            )
            for result in await asyncio.gather(*probes):
                yield result
    except (UserError, RunStoppedError) as error:
        yield DiagnosticResult("workspace" if isinstance(error, ProjectLockedError) else subject, False, str(error))


async def _describe_git(repository: Repository) -> str:
    version = await repository.git("version")
    if repository.is_git_repository:
        return f"{version}, in {repository.root}"
    return f"{version}, in no repository, so only research: `git init` makes one"


def _describe_config(config: Config, repository: Repository) -> str:
    """Describe `config`. Raises `UserError` for an invalid specialist file."""
    resolver = AssignmentResolver(config, repository, SpecialistRegistry(repository.root))
    if config.uses_worker_discovery:
        return "it names no worker, so they are discovered"
    reviewer_error = resolver.find_missing_reviewer_error()
    return f"valid\n{reviewer_error}" if reviewer_error else "valid"


async def _diagnose_checks(
    repository_services: RepositoryServices, run: Run, detected: DetectedCommands
) -> AsyncIterator[DiagnosticResult]:
    """Run the baseline of `run`, with the optional checks of `detected`."""
    flaky_commands = []

    async def record_flaky_check(command: str, _: str) -> None:
        flaky_commands.append(command)

    object_store, check_runner = repository_services.object_store, repository_services.create_check_runner(run)
    validator = ChangeValidator(object_store, check_runner, run.checks, record_flaky_check)
    baseline = await run_baseline(validator, run.base, detected)
    if not (baseline.results or baseline.error):
        message = "none, so each step needs its own. To name some, set `checks` under [project]."
        yield DiagnosticResult("checks", True, message)
    for command, result in baseline.results.items():
        outcome = "passes" if result.has_passed else "has failing tests, which will not block,"
        suffix = ", and is flaky" if command in flaky_commands else ""
        yield DiagnosticResult("check", True, f"`{command}` {outcome} in {result.seconds:.1f} s{suffix}")
    for result in baseline.failed_optional_checks.values():
        yield DiagnosticResult("check", True, f"not enforced: {result.format_summary()}")
    if baseline.error:
        hint = "Fix it, set `setup` or `checks` under [project] in the config, or run with --allow-red-base."
        yield DiagnosticResult("check", False, f"{baseline.error}\n{hint}")
    accepted_tests = read_accepted_exclusions(object_store.repository.state_directory)
    if exclusions := format_sandbox_exclusions(baseline, accepted_tests):
        yield DiagnosticResult("check", False, f"{exclusions}\nChange the config, or run with --leave-tests-excluded.")


async def _probe_worker(
    repository_services: RepositoryServices,
    worker_services: WorkerServices,
    workspace: Workspace,
    run: Run,
    worker: Worker,
) -> DiagnosticResult:
    """Send `worker` one real dispatch, with the smallest possible brief."""
    subject = f"worker {worker.name}"
    if worker.capabilities.configuration_error:
        return DiagnosticResult(subject, False, worker.capabilities.configuration_error)
    request = Request(
        specialist=Specialist(name=DOCTOR_RUN_ID, role=worker.config.roles[0]),
        start=Snapshot(commit=run.base, base=run.base),
    )
    dispatch = await workspace.add_row(
        Dispatch(
            run=DOCTOR_RUN_ID,
            call=worker.name,
            digest="",
            worker=worker.name,
            seat=0,
            reason=DOCTOR_RUN_ID,
            request=request,
        )
    )
    executor_request = dispatch.build_executor_request(
        brief=PROBE_BRIEF, setup_timeout_seconds=repository_services.get_check_timeout_seconds(run)
    )
    dispatch = await worker_services.execute_dispatch(dispatch, executor_request)
    await repository_services.object_store.repository.git("update-ref", "-d", dispatch.snapshot_ref)
    assert dispatch.outcome
    if fault := dispatch.outcome.fault:
        fallback = next((other for other in worker.account.workers if other.config.fallback), worker)
        if fault.is_model_specific and fallback is not worker:
            return DiagnosticResult(subject, True, f"skipped, and {fallback.name} replaces it: {fault.message}")
        return DiagnosticResult(subject, False, f"{fault.kind}: {fault.message}")
    if error := dispatch.outcome.error:
        return DiagnosticResult(subject, False, f"{error}\nCheck its entry under [[workers]] in the config.")
    cost = format_usd(dispatch.usage.cost_usd)
    return DiagnosticResult(subject, True, f"answers; paid by {worker.payer}; this cost {cost}")
