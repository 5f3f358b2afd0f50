"""The PM's event loop: read the workspace, start each pending flow, and wait for the next change."""

import asyncio
import time
from contextlib import ExitStack, aclosing

from cockpit_tui.concurrency import await_shielded
from cockpit_tui.filesystem import reserve_disk_space
from cockpit_tui.pm.branch import revert, sync
from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.engine.flow_registry import FlowRegistry
from cockpit_tui.pm.engine.shutdown import shut_down_run
from cockpit_tui.pm.engine.startup import start_up_run
from cockpit_tui.pm.planning import approval, discussion, plan_check, plan_writing, triage, verification
from cockpit_tui.pm.tasks.reconciler import TaskReconciler
from cockpit_tui.records.errors import RunPausedError, RunStoppedError, UserError
from cockpit_tui.records.rows import Run

BRANCH_FLOW_SOURCES = (revert.iter_pending_flows, sync.iter_pending_flows, discussion.iter_pending_flows)
FLOW_SOURCES = (
    *BRANCH_FLOW_SOURCES,
    plan_writing.iter_pending_flows,
    plan_check.iter_pending_flows,
    approval.iter_pending_flows,
    triage.iter_pending_flows,
    verification.iter_pending_flows,
)


class Engine:
    """Runs the flows of one run."""

    def __init__(self, context: RunContext) -> None:
        self.context = context
        self._has_changed = asyncio.Event()
        self._seen_command_count = -1

    async def run_until_idle(self, timeout_seconds: float | None = None, *, branch_flows_only: bool = False) -> Run:
        """Run flows until none can continue without a person. Cancelling this pauses the run, and loses nothing.

        The run is paused after `timeout_seconds`.
        With `branch_flows_only`, run only the reverts, syncs and answers about the plan that the user requested.
        Raise `UserError` if the run cannot start. Nothing has been spent in that case.
        """
        workspace, previous_run = self.context.workspace, self.context.run
        resume_hint = f"Continue with: cockpit --resume {self.context.run_id}"
        flows = FlowRegistry(self._has_changed.set, workspace.directory)
        stop_errors: list[RunStoppedError] = [RunPausedError(f"Interrupted. {resume_hint}")]
        startup_failure = None
        disk_reservation = ExitStack()
        disk_reservation.enter_context(reserve_disk_space(workspace.directory))
        self._seen_command_count = previous_run.command_count
        time_limit = asyncio.timeout(timeout_seconds)
        try:
            async with time_limit:
                await start_up_run(self.context)
                await self._run_flows(flows, branch_flows_only)
            has_work_left = branch_flows_only and previous_run.status in ("running", "paused")
            stop_errors = [RunPausedError(resume_hint)] if has_work_left else []
        except UserError as error:
            had_ended = previous_run.status in ("done", "failed", "cancelled")
            startup_failure = (previous_run.status, previous_run.detail) if had_ended else ("paused", str(error))
            raise
        except Exception as error:
            if time_limit.expired():
                stop_errors = [RunPausedError(f"The time limit of {timeout_seconds:g} s is reached. {resume_hint}")]
            else:
                stop_errors = [flows.convert_to_stop_error(error)]
        finally:
            await await_shielded(
                shut_down_run(self.context, flows, stop_errors, disk_reservation.close, startup_failure)
            )
        return self.context.run

    async def wait_for_user_command(self) -> None:
        """Wait until the user has given a command that the last `run_until_idle` did not see."""
        workspace = self.context.workspace
        async with aclosing(workspace.watch_events(workspace.get_latest_event_id())) as event_batches:
            while self.context.run.command_count == self._seen_command_count:
                await anext(event_batches)

    async def _run_flows(self, flows: FlowRegistry, branch_flows_only: bool) -> None:
        context, workspace = self.context, self.context.workspace
        reconciler = TaskReconciler(context, flows)
        last_event_id = workspace.get_latest_event_id()
        watcher = asyncio.create_task(self._watch_workspace(last_event_id))
        context.conditions.on_flow_suspended = self._has_changed.set
        runs_all_flows, start_time = False, time.monotonic()
        if not branch_flows_only:
            context.mutation_queue.submit_untested_tasks(context.run_id)
        try:
            while True:
                self._has_changed.clear()
                events, run = workspace.list_events_after(last_event_id), context.run
                last_event_id = events[-1].id if events else last_event_id
                if runs_all_flows and run.status == "cancelled":
                    return
                runs_all_flows = not branch_flows_only and run.status != "cancelled"
                if run.command_count != self._seen_command_count:
                    self._seen_command_count = run.command_count
                    flows.release_halted_flows()
                    context.worker_services.seat_allocator.schedule_allocation()
                if runs_all_flows:
                    await reconciler.reconcile_tasks(events, run.plan_version)
                for iter_pending_flows in FLOW_SOURCES if runs_all_flows else BRANCH_FLOW_SOURCES:
                    for name, flow in iter_pending_flows(context):
                        flows.start_flow(name, flow)
                context.conditions.resume_ready_flows()
                if any(flow not in context.conditions.suspended_flows for flow in flows.running_flows.values()):
                    await self._has_changed.wait()
                elif not self._has_changed.is_set() and last_event_id == workspace.get_latest_event_id():
                    has_waited = await context.mutation_queue.wait_for_remaining_jobs(start_time, self._has_changed)
                    if not has_waited:
                        return
        finally:
            watcher.cancel()

    async def _watch_workspace(self, last_event_id: int) -> None:
        async for _ in self.context.workspace.watch_events(last_event_id):
            self._has_changed.set()
