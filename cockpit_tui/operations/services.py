"""Context managers that open the per-process services, each under the lock that protects its checkouts."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path

from cockpit_tui.pm.services import RepositoryServices, WorkerServices
from cockpit_tui.process.launcher import Launcher
from cockpit_tui.process.sandbox import create_secret_masker
from cockpit_tui.project import Project
from cockpit_tui.records.config import Config
from cockpit_tui.repo.repository import Repository


@asynccontextmanager
async def open_services(project: Project, config: Config) -> AsyncIterator[tuple[RepositoryServices, WorkerServices]]:
    """Hold the PM lock, and yield the services that all runs of this process share."""
    async with open_locked_repository_services(project, config) as repository_services:
        yield repository_services, WorkerServices(project.workspace, config, repository_services)


@asynccontextmanager
async def open_locked_repository_services(project: Project, config: Config) -> AsyncIterator[RepositoryServices]:
    """Hold the PM lock, and yield the services that use the PM's checkouts."""
    repository = project.repository
    async with (
        project.acquire_pm_lock(),
        open_repository_services(repository, config, repository.git.inherited_lock_fds[0]) as repository_services,
    ):
        yield repository_services


@asynccontextmanager
async def open_repository_services(
    repository: Repository, config: Config, lock_fd: int, checkout_directory: Path | None = None
) -> AsyncIterator[RepositoryServices]:
    """Start a launcher, and yield the services that use it.

    `lock_fd` is the caller's lock on `checkout_directory`. Child processes inherit it, so that it is held until the
    last of them has exited.
    """
    secret_masker = create_secret_masker(config, repository.root)
    with closing(Launcher(lock_fd, secret_masker, sandbox_enabled=config.sandbox.enabled)) as launcher:
        await launcher.require_sandbox_support()
        services = RepositoryServices(repository, config, launcher, checkout_directory=checkout_directory)
        try:
            repository.object_publisher.repair_run_refs()
            await services.checkout_pool.copied_files.load_secrets(secret_masker)
            yield services
        finally:
            repository.object_publisher.restore_pruned_objects(verify_all=True)
