"""Giving the user a directory with a task's work, and submitting that directory.

It is a new repository with the files of a snapshot, so it has no hook or config that an agent wrote.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from cockpit_tui.checkouts.checkout import Checkout
from cockpit_tui.checkouts.copied_files import CopiedFiles
from cockpit_tui.checkouts.result_files import ResultFileSelector, read_omitted_files
from cockpit_tui.commands import takeover
from cockpit_tui.commands.run_control import execute_command, get_task
from cockpit_tui.config.assignment import AssignmentResolver
from cockpit_tui.config.loader import load_run_config
from cockpit_tui.config.specialists import SpecialistRegistry
from cockpit_tui.filesystem import remove_path
from cockpit_tui.process.layout import USER_CHECKOUTS_NAME, prepare_checkouts_directory
from cockpit_tui.process.sandbox import create_secret_masker
from cockpit_tui.project import Project, ProjectLockedError
from cockpit_tui.queries.tasks import list_unmerged_dependencies
from cockpit_tui.records import keys
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.rows import Dispatch, Takeover, Task
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.submodules import SubmoduleExpander

AGENT_STOP_TIMEOUT_SECONDS = 60
_GIT_CONFIG = f"[core]\nhooksPath = {os.devnull}\nfsmonitor = false\n"
"""Overrides global settings with a relative path, such as `core.hooksPath = .husky`, which an agent can write to."""


class TaskTakeover:
    """The user's checkout of the task `task_key`. It needs no PM lock, so it works beside a running PM."""

    def __init__(self, project: Project, run_id: str, task_key: str, config_path: Path | None = None) -> None:
        self._project, self._run, self._task_key = project, project.get_run(run_id), task_key
        self._config = load_run_config(project.repository.root, self._run, config_path)
        self._object_store = GitObjectStore(project.repository)
        self._copied_files = CopiedFiles(self._object_store, self._config.project.copy_)

    async def check_out_work(self) -> Path:
        """Stop the task's agent, and return the directory with its work. An existing one keeps the user's edits."""
        workspace, repository, run_id = self._project.workspace, self._project.repository, self._run.key
        resolver = AssignmentResolver(self._config, repository, SpecialistRegistry(repository.root))
        if not resolver.resolve_assignee(get_task(workspace, run_id, self._task_key).step)[0].is_writer:
            raise UserError(f"Task {self._task_key} only writes a report, so it has no files to check out.")
        await execute_command(workspace, run_id, takeover.start_takeover, self._task_key)
        await self._wait_for_dispatches()
        task, state = self._get_state()
        checkout = self._create_checkout(state)
        if not (state.start and checkout.working_directory.is_dir()):
            start = await self._find_work(task)
            remove_path(checkout.root_directory)
            await checkout.reset_to_commit(start.commit, start.base)
            for config_path in checkout.working_directory.rglob(".git/config"):
                config_path.write_text(config_path.read_text() + _GIT_CONFIG)
            await repository.set_ref(keys.format_takeover_ref(task, "checkout"), start.commit)
            await execute_command(workspace, run_id, takeover.record_checkout, task.key, start)
        return checkout.working_directory

    async def create_snapshot(self) -> Snapshot:
        """Store the directory's files, whether the user has committed them or not."""
        task, state = self._get_state()
        checkout, repository = self._create_checkout(state), self._project.repository
        if not (state.start and checkout.working_directory.is_dir()):
            raise UserError(f"{checkout.working_directory} does not exist. First: cockpit checkout {task.key}")
        await self._copied_files.load_secrets(create_secret_masker(self._config, repository.root))
        ref = keys.format_takeover_ref(task, "submission")
        omission_list_path, backup_directory = (
            checkout.root_directory / "omitted",
            checkout.get_git_backup_directory(ref),
        )
        remove_path(omission_list_path)
        selector = ResultFileSelector(
            checkout.git,
            task.step.files,
            self._copied_files.paths,
            repository.root,
            omission_list_path,
            backup_directory.with_name(f"{backup_directory.name}-omitted"),
        )
        try:
            tree = await checkout.write_tree(state.start.base, backup_directory, selector=selector)
        finally:
            self._copied_files.copy_into_checkout(checkout.working_directory)
        if messages := [file.format_message() for file in read_omitted_files(omission_list_path) if file.is_required]:
            raise UserError("\n".join(["Nothing was submitted.", *messages]))
        snapshot = await self._object_store.create_snapshot(tree, state.start.base, f"Snapshot {ref}")
        await repository.set_ref(ref, snapshot.commit)
        return snapshot

    def find_conversation_dispatch(self) -> Dispatch | None:
        """Return the latest dispatch, even if running, whose conversation an interactive program can open."""
        from cockpit_tui.workers.vendors.interactive import INTERACTIVE_AGENTS

        names = {worker.name for worker in self._config.workers if worker.agent in INTERACTIVE_AGENTS}
        dispatches = [row for row in self._list_writer_dispatches() if row.worker in names]
        return next((row for row in reversed(dispatches) if not row.outcome or row.outcome.has_conversation), None)

    @asynccontextmanager
    async def prepare_agent_command(self) -> AsyncIterator[tuple[list[str], dict[str, str]]]:
        """Yield the arguments and the variables that open the agent's program with its conversation.

        The program runs unconfined, so meanwhile the directory has the base commit's agent settings and hooks.
        """
        from cockpit_tui.workers.agent_config import AgentConfigFiles
        from cockpit_tui.workers.conversations import ConversationStore
        from cockpit_tui.workers.vendors.interactive import prepare_interactive_command

        if not (dispatch := self.find_conversation_dispatch()):
            raise UserError(f"Task {self._task_key} has no conversation of Claude Code, Codex or Gemini CLI to open.")
        repository, checkout = self._project.repository, self._create_checkout(state := self._get_state()[1])
        config = next(worker for worker in self._config.workers if worker.name == dispatch.worker)
        conversation = ConversationStore(repository.state_directory).load_conversation(dispatch.request.conversation_id)
        command = prepare_interactive_command(config, repository.root, conversation, checkout.working_directory)
        request = dispatch.build_executor_request(run_base=self._run.base).model_copy(update={"start": state.start})
        async with AgentConfigFiles(request, config, checkout, self._copied_files).use_base_versions():
            yield command

    def _get_state(self) -> tuple[Task, Takeover]:
        return takeover.get_checked_out_task(self._project.workspace, self._run.key, self._task_key)

    def _create_checkout(self, state: Takeover) -> Checkout:
        directory = prepare_checkouts_directory(self._project.repository.state_directory) / USER_CHECKOUTS_NAME
        object_store = self._object_store
        return Checkout(
            directory / state.directory_name, object_store, self._copied_files, SubmoduleExpander(object_store)
        )

    def _list_writer_dispatches(self) -> list[Dispatch]:
        dispatches = self._project.workspace.list_rows(Dispatch, run=self._run.key, task=self._task_key)
        return [dispatch for dispatch in dispatches if dispatch.request.specialist.is_writer]

    async def _wait_for_dispatches(self) -> None:
        """Wait until the PM has stored the agent's work. If the PM was killed, recover that work here."""
        project, deadline = self._project, time.monotonic() + AGENT_STOP_TIMEOUT_SECONDS
        while project.workspace.count_rows(Dispatch, run=self._run.key, task=self._task_key, status="running"):
            if time.monotonic() > deadline:
                raise UserError(
                    f"The agent of task {self._task_key} has not stopped after {AGENT_STOP_TIMEOUT_SECONDS} s."
                )
            if not project.find_pm_pid():
                from cockpit_tui.operations.services import open_services

                with suppress(ProjectLockedError):
                    async with open_services(project, self._config) as (_, worker_services):
                        await worker_services.recover_dispatches(self._run.key)
            await asyncio.sleep(0.05)

    async def _find_work(self, task: Task) -> Snapshot:
        """Return the latest work on `task`, rebased on the branch if its dependencies have landed."""
        tip_commit = await self._project.repository.resolve_commit(f"refs/heads/{self._run.branch}") or self._run.base
        snapshot = task.snapshot
        # A turn that was stopped has its work only in its dispatch. Those of a pattern may each have just a part.
        if task.step.pattern == "single" or not snapshot:
            turn_suffixes = tuple(f"turn-{turn}" for turn in (task.turn - 1, task.turn))
            for dispatch in self._list_writer_dispatches():
                _, turn_name, call_name = dispatch.call.split("/")[:3]
                is_current = dispatch.call.startswith(keys.format_revision_prefix(task))
                is_kept = (is_current or task.continues_previous_revision) and turn_name in turn_suffixes
                if is_kept and call_name != keys.APPROACH_CALL_NAME and dispatch.outcome:
                    snapshot = dispatch.outcome.snapshot
        if not snapshot or snapshot.is_empty:
            return Snapshot(commit=tip_commit, base=tip_commit)
        if list_unmerged_dependencies(self._project.workspace, task):
            return snapshot
        rebased_snapshot, _ = await self._object_store.rebase_snapshot(snapshot, tip_commit)
        return snapshot if rebased_snapshot.conflicts else rebased_snapshot  # these have no markers to resolve
