"""Executing a dispatch: lease a checkout, run the agent in it, and take a snapshot of its work."""

import asyncio
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path
from typing import Literal, Protocol

from cockpit_tui.checkouts.checkout import Checkout, CheckoutLease
from cockpit_tui.checkouts.command_runner import CommandRunner
from cockpit_tui.checkouts.failure_hints import build_failure_hint
from cockpit_tui.checkouts.pool import CheckoutPool, format_snapshot_error
from cockpit_tui.checkouts.result_files import get_omission_list_path, read_omitted_files
from cockpit_tui.concurrency import await_shielded
from cockpit_tui.filesystem import is_disk_full_error, require_disk_space
from cockpit_tui.process.allowlist import format_blocked_hint
from cockpit_tui.records.config import LimitsConfig
from cockpit_tui.records.dispatch import DispatchRequest, DispatchResult, Outcome, Snapshot, Usage
from cockpit_tui.records.parsing import extract_report_text
from cockpit_tui.records.text import format_usd, strip_control_characters
from cockpit_tui.repo.conflicts import resolve_conflicts
from cockpit_tui.repo.git import GitError
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.workers.agent_config import AgentConfigFiles
from cockpit_tui.workers.conversations import ConversationState, ConversationStore, DispatchConversation
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.log import DispatchLog
from cockpit_tui.workers.tool_server import ToolHandler, ToolServer
from cockpit_tui.workers.usage_monitor import monitor_usage, read_usage_checkpoint
from cockpit_tui.workers.watchdog import run_watchdog
from cockpit_tui.workers.worker import Worker

_MOVED_CHECKOUT_NOTICE = "Your checkout has moved from {old} to {new}. Use only the new path."


class DispatchExecutor(Protocol):
    """Runs agents. Arguments and results are serializable, and the caller stores them."""

    async def execute_dispatch(self, request: DispatchRequest) -> DispatchResult:
        """Run the agent for `request`. If this raises or is cancelled, `recover_dispatches` returns the result."""

    async def send_message(self, request: DispatchRequest, text: str) -> bool:
        """Send `text` to the agent of `request`, and return False if that is not running.

        If the agent does not read it, the result is interrupted, and the caller's next dispatch must include it.
        """

    async def recover_dispatches(self, requests: list[DispatchRequest]) -> list[DispatchResult]:
        """Return the result of each of `requests`, whose execution was interrupted by an error or a kill."""


class DispatchChannel(Protocol):
    """The connection from a running dispatch back to the PM, for its log and its workspace tools."""

    def get_file_path(self, request: DispatchRequest, suffix: Literal["brief", "log", "receipt"]) -> Path: ...

    def create_tool_handler(self, request: DispatchRequest) -> ToolHandler: ...

    def get_reduced_allowance(self, request: DispatchRequest) -> float | None:
        """Return what `request` may spend if the running allowances no longer fit the budget, or else None."""


class LocalDispatchExecutor:
    """The `DispatchExecutor` that runs agents as child processes."""

    def __init__(
        self,
        workers: Mapping[str, Worker],
        limits: LimitsConfig,
        object_store: GitObjectStore,
        checkout_pool: CheckoutPool,
        command_runner: CommandRunner,
        channel: DispatchChannel,
    ) -> None:
        self._workers, self._limits, self._channel = workers, limits, channel
        self._object_store, self._checkout_pool, self._command_runner = object_store, checkout_pool, command_runner
        self._mask_secrets = command_runner.launcher.secret_masker
        self._conversations = ConversationStore(object_store.repository.state_directory)
        self._running_jobs: dict[str, DispatchJob] = {}
        self._undelivered_results: dict[str, DispatchResult] = {}
        self._recovery_lock = asyncio.Lock()

    async def execute_dispatch(self, request: DispatchRequest) -> DispatchResult:
        async with AsyncExitStack() as stack:
            checkout, job, outcome = None, None, None
            try:
                self._write_brief(request)
                previous = self._conversations.load_conversation(request.continued_conversation_id)
                checkout, setup_failure = await stack.enter_async_context(
                    self._checkout_pool.lease_checkout(
                        "agent",
                        request.start.commit,
                        timeout_seconds=request.setup_timeout_seconds,
                        preferred_name=Path(previous.state.checkout_directory).parent.name,
                    )
                )
                require_disk_space(checkout.working_directory, setup_failure.output if setup_failure else "")
                if "web" in request.specialist.tools:  # it has the open network
                    self._checkout_pool.copied_files.remove_from_checkout(checkout.working_directory)
                if request.specialist.is_writer:
                    checkout.open_lease(
                        CheckoutLease(
                            ref=request.snapshot_ref, base=request.start.base, named_paths=request.named_paths
                        )
                    )
                job = await self._prepare_job(request, checkout, previous)
                job.agent_config = AgentConfigFiles(
                    request, job.worker_config, checkout, self._checkout_pool.copied_files
                )
                if setup_failure:
                    summary = setup_failure.format_summary()
                    job.log.write_notice(f"Setup failed, so the agent may lack dependencies: {summary}")
                agent_outcome = await self._run_agent(job)
                if _has_continuation_failed(job, agent_outcome):
                    job.receipt_path.unlink(missing_ok=True)
                    job = await self._prepare_job(request, checkout, DispatchConversation())
                    agent_outcome = await self._run_agent(job)
                require_disk_space(checkout.working_directory, agent_outcome.error)
                outcome = None if job.is_interrupted else agent_outcome
                if job.is_interrupted:
                    job.receipt_path.unlink(missing_ok=True)  # its answer does not take the message into account
                    job.usage = job.usage if job.process else Usage(cost_usd=0)
            except Exception as error:
                if is_disk_full_error(error):  # The agent's files may be truncated, so its answer is no outcome.
                    self._channel.get_file_path(request, "receipt").unlink(missing_ok=True)
                raise
            finally:
                await await_shielded(self._finalize_dispatch(request, checkout, outcome, job.usage if job else Usage()))
        return self._undelivered_results.pop(request.snapshot_ref)

    async def send_message(self, request: DispatchRequest, text: str) -> bool:
        job = self._running_jobs.get(request.snapshot_ref)
        # A restored conversation may yet be refused, and the full brief that replaces it lacks the message.
        if not job or (job.conversation.is_continued and not job.conversation.state.session_id):
            return False
        job.send_message(text)
        return True

    async def recover_dispatches(self, requests: list[DispatchRequest]) -> list[DispatchResult]:
        if requests and all(request.snapshot_ref in self._undelivered_results for request in requests):
            return [self._undelivered_results.pop(request.snapshot_ref) for request in requests]
        async with self._recovery_lock:
            await self._checkout_pool.copied_files.load_secrets(self._mask_secrets)
            snapshot_errors = await self._checkout_pool.close_leases()
        return [
            await self._recover_dispatch(request, snapshot_errors.get(request.snapshot_ref)) for request in requests
        ]

    async def _recover_dispatch(self, request: DispatchRequest, snapshot_error: str | None) -> DispatchResult:
        usage = read_usage_checkpoint(self._channel.get_file_path(request, "receipt"))
        if snapshot_error:
            return await self._build_result(request, Outcome(error=snapshot_error), request.start, usage)
        commit = await self._object_store.repository.resolve_commit(request.snapshot_ref)
        if not commit:
            # A writer's lease that closed without a ref found the checkout equal to its base.
            has_written = request.specialist.is_writer and self._channel.get_file_path(request, "log").exists()
            commit = request.start.base if has_written else request.start.commit
        return await self._build_result(request, None, Snapshot(commit=commit, base=request.start.base), usage)

    async def _finalize_dispatch(
        self, request: DispatchRequest, checkout: Checkout | None, outcome: Outcome | None, usage: Usage
    ) -> None:
        """Take the snapshot, and keep the result for whichever of the two public methods returns it."""
        snapshot = request.start
        if checkout and checkout.active_lease:
            try:
                snapshot = await checkout.close_lease()
            except GitError as error:
                outcome = Outcome(error=format_snapshot_error(checkout, error))
            if (backup := checkout.get_git_backup_directory(request.snapshot_ref)).exists():
                with closing(self._open_log(request)) as log:
                    log.write_notice(f"The agent's branches, stashes and nested repositories are kept in {backup}")
        self._undelivered_results[request.snapshot_ref] = await self._build_result(request, outcome, snapshot, usage)

    async def _build_result(
        self, request: DispatchRequest, outcome: Outcome | None, snapshot: Snapshot, usage: Usage
    ) -> DispatchResult:
        """Return the result. Without an `outcome`, replay the receipt of an agent that had already exited."""
        has_receipt = self._channel.get_file_path(request, "receipt").exists()
        if not self._channel.get_file_path(request, "log").exists():
            usage = Usage(cost_usd=0)  # No agent was started.
        elif outcome is None and has_receipt and request.worker in self._workers:
            with tempfile.TemporaryDirectory() as scratch_directory:
                job = self._create_job(request, Path(scratch_directory), Path(scratch_directory))
                job.conversation = self._conversations.load_conversation(request.conversation_id)
                job.log.write_notice("Cockpit was stopped just as the agent finished. Its last output:")
                outcome, usage = await self._run_agent(job), job.usage
                outcome = None if _has_continuation_failed(job, outcome) else outcome
        result_outcome = (outcome or Outcome()).model_copy(update={"snapshot": snapshot})
        if request.conversation_id:
            save_conversation = self._conversations.save_conversation
            result_outcome.has_conversation = await asyncio.to_thread(save_conversation, request.conversation_id)
        if request.specialist.is_writer:
            self._add_omitted_files(request, result_outcome)
            if request.start.conflicts:
                result_outcome.snapshot = await self._resolve_conflicts(request.start, snapshot, result_outcome.text)
        return DispatchResult(outcome=result_outcome, usage=usage, is_interrupted=outcome is None)

    def _add_omitted_files(self, request: DispatchRequest, outcome: Outcome) -> None:
        """Add the files that the snapshot omits to `outcome`, which fails if the task requires one of them."""
        state_directory = self._object_store.repository.state_directory
        outcome.omitted_files = read_omitted_files(get_omission_list_path(state_directory, request.snapshot_ref))
        for file in outcome.omitted_files:
            file.reason = self._mask_secrets(file.reason)
        if not (outcome.error or outcome.fault or outcome.question):
            outcome.error = "\n".join(file.format_message() for file in outcome.omitted_files if file.is_required)

    async def _resolve_conflicts(self, start: Snapshot, snapshot: Snapshot, text: str) -> Snapshot:
        """Return `snapshot` with the conflicts of `start`, and what the worker, whose answer is `text`, did to each."""
        fields = await self._object_store.git.get_output_entries(
            "diff-tree", "-r", "--name-status", "-z", start.commit, snapshot.commit
        )
        status_by_path = dict(zip(fields[1::2], fields[::2], strict=True))
        conflicts = resolve_conflicts(start.conflicts, status_by_path, extract_report_text(text))
        return snapshot.model_copy(update={"conflicts": conflicts})

    def _write_brief(self, request: DispatchRequest) -> None:
        path = self._channel.get_file_path(request, "brief")
        for directory in (path.parent.parent, path.parent):  # `parents` would recreate a moved repository's old path
            directory.mkdir(exist_ok=True)
        path.write_text(self._mask_secrets(request.brief), encoding="utf-8", errors="replace")

    def _open_log(self, request: DispatchRequest) -> DispatchLog:
        return DispatchLog(self._channel.get_file_path(request, "log"), self._mask_secrets)

    async def _prepare_job(
        self, request: DispatchRequest, checkout: Checkout, previous: DispatchConversation
    ) -> DispatchJob:
        """Return a job that continues `previous` with the follow-up if possible, and otherwise has the full brief."""
        worker, directory = self._workers[request.worker], str(checkout.working_directory)
        job = self._create_job(request, checkout.working_directory, checkout.temp_directory)
        if not request.conversation_id:
            return job
        state = ConversationState(
            worker_identity=worker.identity,
            checkout_directory=directory,
            temp_directory=str(checkout.temp_directory),
            file_patterns=list(worker.capabilities.conversation_patterns),
        )
        old_directory = previous.state.checkout_directory
        # Without the sandbox, a path from the history could edit the checkout of another task.
        can_move = worker.capabilities.is_conversation_relocatable and self._command_runner.launcher.sandbox_enabled
        can_continue = previous.state.worker_identity == worker.identity and (can_move or old_directory == directory)
        job.conversation = await await_shielded(
            asyncio.to_thread(
                self._conversations.start_conversation,
                request.conversation_id,
                state,
                previous if can_continue else None,
            )
        )
        if job.conversation.is_continued:
            notice = (
                "" if old_directory == directory else _MOVED_CHECKOUT_NOTICE.format(old=old_directory, new=directory)
            )
            job.request = request.model_copy(
                update={"brief": f"{notice}\n\n{request.follow_up}".lstrip(), "images": []}
            )
            job.log.write_notice("The agent continues its earlier conversation.")
        elif request.continued_conversation_id:
            job.log.write_notice("The earlier conversation cannot be continued, so the agent gets the full brief.")
        self._write_brief(job.request)
        return job

    def _create_job(self, request: DispatchRequest, checkout_directory: Path, temp_directory: Path) -> DispatchJob:
        env = self._object_store.identity_environment | {
            "COCKPIT_RUN": request.run,
            "COCKPIT_TASK": request.task,
            "COCKPIT_ROLE": request.specialist.role,
            "COCKPIT_SPECIALIST": request.specialist.name,
            "COCKPIT_ATTEMPT": str(request.attempt),
        }
        if request.allowance_usd is not None:
            env["COCKPIT_ALLOWANCE_USD"] = f"{request.allowance_usd:.4f}"
        if request.items:
            items_path = temp_directory / "items"
            items_path.write_text("".join(f"{item}\n" for item in request.items), encoding="utf-8")
            env["COCKPIT_ITEMS"] = str(items_path)
        if request.test_change_ids:
            ids_path = temp_directory / "test-changes"
            ids_path.write_text("".join(f"{test_id}\n" for test_id in request.test_change_ids), encoding="utf-8")
            env["COCKPIT_TEST_CHANGES"] = str(ids_path)
        return DispatchJob(
            request,
            self._workers[request.worker].config,
            checkout_directory,
            temp_directory,
            self._open_log(request),
            self._command_runner,
            ToolServer(self._channel.create_tool_handler(request), self._mask_secrets),
            self._channel.get_file_path(request, "receipt"),
            env,
        )

    async def _run_agent(self, job: DispatchJob) -> Outcome:
        """Run the adapter under the watchdog, and return its outcome with secrets masked."""
        watchdog = asyncio.create_task(run_watchdog(job, self._limits))
        monitor = asyncio.create_task(monitor_usage(job, partial(self._channel.get_reduced_allowance, job.request)))
        with closing(job.log), closing(job.tool_server):
            self._running_jobs[job.request.snapshot_ref] = job
            try:
                outcome = await self._workers[job.worker_config.name].agent.run_job(job)
            finally:
                watchdog.cancel()
                monitor.cancel()
                del self._running_jobs[job.request.snapshot_ref]
            if monitor.done() and (outcome.error or outcome.fault):  # an answer that was complete is kept
                outcome = Outcome.from_allowance_stop(monitor.result())
            job.log_read_messages()
            if job.mailbox and job.mailbox.has_unread_message and not (outcome.fault or outcome.has_reached_allowance):
                job.log.write_notice("The agent ended its turn before it read the message, and will continue with it.")
                job.is_interrupted = True
            outcome = Outcome() if job.is_interrupted else outcome
            sandbox, usage = self._command_runner.sandbox, job.usage
            if outcome.error and (hint := build_failure_hint(1, outcome.error, sandbox, job.checkout_directory)):
                outcome.error += f"\n{hint}"
            if job.blocked_hosts:
                log_text = self._channel.get_file_path(job.request, "log").read_text(errors="replace")
                await self._command_runner.allow_blocked_registries(job.blocked_hosts, log_text)
                hint = format_blocked_hint(job.blocked_hosts)
                outcome.error = outcome.error and f"{outcome.error}\n{hint}"
                if outcome.fault:
                    outcome.fault.message += f"\n{hint}"
            outcome = Outcome(
                blocked_hosts=job.blocked_hosts,
                text=self._mask_secrets(strip_control_characters(outcome.text)),
                error=self._mask_secrets(strip_control_characters(job.stop_reason or outcome.error)),
                fault=None if job.stop_reason else outcome.fault,
                question=job.tool_server.question,
                has_reached_allowance=outcome.has_reached_allowance and not job.stop_reason,
            )
            if usage.input_tokens or usage.cost_usd:
                tokens = (
                    f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, " if usage.input_tokens else ""
                )
                job.log.write_notice(f"{tokens}cost {format_usd(usage.cost_usd)}")
            job.log.write_notice(f"{outcome.fault.kind}: {outcome.fault.message}" if outcome.fault else outcome.error)
            return outcome


def _has_continuation_failed(job: DispatchJob, outcome: Outcome) -> bool:
    """Return whether `job` failed before the model responded, in a way that its restored conversation may cause."""
    if not job.conversation.is_continued or job.conversation.state.session_id:
        return False
    if job.stop_reason or job.has_idle_timed_out or outcome.has_reached_allowance:
        return False
    if outcome.fault:
        return outcome.fault.kind not in ("rate limit", "quota exhausted", "login")
    return bool(outcome.error)
