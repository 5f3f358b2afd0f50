"""A repository with its workspace, and the lock that makes one process its PM."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cockpit_tui.filesystem import try_lock_file, wait_for_file_lock
from cockpit_tui.process.orphans import kill_orphan_processes
from cockpit_tui.records.errors import UserError, format_suggestion
from cockpit_tui.records.rows import Run
from cockpit_tui.repo.relocation import claim_state_directory, read_previous_location
from cockpit_tui.repo.repository import Repository
from cockpit_tui.workspace.store import Workspace

CHILD_EXIT_TIMEOUT_SECONDS = 30
ERROR_LOG_NAME = "errors.log"
NO_RUN_MESSAGE = 'There is no run here yet. Start one with: cockpit "YOUR GOAL"'


class ProjectLockedError(UserError):
    """The PM lock is held by another process."""


@dataclass
class Project:
    repository: Repository
    workspace: Workspace

    def get_run(self, run_id: str | None = None) -> Run:
        """Return the run `run_id`, or by default the latest run. Raises `UserError` if there is none."""
        run = self.workspace.find_row(Run, run_id, run_id) if run_id else self.workspace.find_latest_row(Run)
        if run:
            return run
        recent_run_ids = [key for (key,) in self.workspace.select_fields(Run, ["key"], newest_count=25)]
        if run_id and recent_run_ids:
            raise UserError(f"There is no run {run_id!r}. {format_suggestion(run_id, recent_run_ids)}")
        raise UserError(NO_RUN_MESSAGE)

    def find_pm_pid(self) -> int | None:
        """Return the running PM's process ID. This never takes the lock, so it cannot block a PM that is starting."""
        import psutil

        try:
            pid, lock_time = (self.workspace.directory / "pm.pid").read_text().split()
            process = psutil.Process(int(pid))
            # A process that was created after the lock was taken has only reused the PM's ID.
            is_running = process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= float(lock_time) + 2
        except OSError, ValueError, psutil.Error:
            return None
        return int(pid) if is_running else None

    @asynccontextmanager
    async def acquire_pm_lock(self) -> AsyncIterator[None]:
        """Hold the PM lock, once every child of the previous PM has exited. Raises `ProjectLockedError`."""
        directory = self.workspace.directory
        pid_path = directory / "pm.pid"
        inherited_lock_fds = self.repository.git.inherited_lock_fds
        with (directory / "pm.lock").open("a") as pm_lock, (directory / "children.lock").open("a") as children_lock:
            if not try_lock_file(pm_lock):
                raise ProjectLockedError(
                    f"Another Cockpit (process {self.find_pm_pid()}) is the PM of this repository. "
                    "Run `cockpit` to monitor and control it, or wait for it to exit."
                )
            if not await wait_for_file_lock(children_lock, CHILD_EXIT_TIMEOUT_SECONDS):
                raise ProjectLockedError(
                    f"Processes of an earlier Cockpit still hold {children_lock.name}. Stop them, and try again."
                )
            old_location = read_previous_location(self.repository)
            if pid_path.exists():  # the previous PM was killed
                state_directory = old_location.state_directory if old_location else self.repository.state_directory
                kill_orphan_processes(Path(state_directory, "checkouts").resolve())
            claim_state_directory(self.repository)
            await self._remove_stale_ref_locks()
            pid_path.write_text(f"{os.getpid()} {time.time()}")
            inherited_lock_fds.append(children_lock.fileno())
            try:
                yield
            finally:
                inherited_lock_fds.clear()
                pid_path.unlink(missing_ok=True)

    async def update_moved_paths(self) -> None:
        """If the repository has moved, update the paths of each run's attachments and of a config file inside it."""
        if not (old_location := read_previous_location(self.repository)):
            return
        prefixes = {old_location.workspace_directory: self.workspace.directory, old_location.root: self.repository.root}

        def convert_path(path: str) -> str:
            for old_prefix, new_prefix in prefixes.items():
                if Path(path).is_relative_to(old_prefix) and not os.path.exists(path):
                    return str(new_prefix / Path(path).relative_to(old_prefix))
            return path

        for run in self.workspace.list_rows(Run):
            config_file, attachments = convert_path(run.config_file), list(map(convert_path, run.attachments))
            if (config_file, attachments) != (run.config_file, run.attachments):
                await self.workspace.update_row(run, config_file=config_file, attachments=attachments)

    async def _remove_stale_ref_locks(self) -> None:
        if lock_paths := self.repository.list_ref_locks():
            await asyncio.sleep(1)  # long enough for a git command of the user's to release its lock
            for lock_path in lock_paths:
                lock_path.unlink(missing_ok=True)


@asynccontextmanager
async def open_project(directory: Path, *, create: bool = False) -> AsyncIterator[Project]:
    """Open the project that contains `directory`. Without `create`, a missing workspace raises `UserError`."""
    repository = Repository.find_from_directory(directory)
    if create:
        repository.prepare_for_run()
    elif not repository.workspace_directory.exists():
        raise UserError(NO_RUN_MESSAGE)
    async with Workspace(repository.workspace_directory) as workspace:
        with _log_diagnostics_to(workspace.directory / ERROR_LOG_NAME):
            project = Project(repository, workspace)
            await project.update_moved_paths()
            yield project


@contextmanager
def _log_diagnostics_to(path: Path) -> Iterator[None]:
    """Append Cockpit's warnings and errors to `path`, which is created on first use."""
    handler = logging.FileHandler(path, encoding="utf-8", errors="replace", delay=True)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logger = logging.getLogger("cockpit_tui")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):  # The last flush fails on a full disk.
            handler.close()
