"""Support for unattended runs: sleep is inhibited while a run works, and `notify` runs when it stops."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from cockpit_tui.concurrency import await_shielded
from cockpit_tui.pm.context import RunContext
from cockpit_tui.queries.pending_actions import describe_pending_actions
from cockpit_tui.queries.run_status import build_run_summary
from cockpit_tui.records.rows import Decision, Issue, Run
from cockpit_tui.records.text import format_single_line

NOTIFY_TIMEOUT_SECONDS = 30
# Each inhibits sleep while `cat` runs, and `cat` exits when its pipe closes, even if Cockpit is killed.
_SLEEP_INHIBITOR_COMMANDS = (
    ("caffeinate", "-i", "cat"),
    ("systemd-inhibit", "--what=idle:sleep", "--who=Cockpit", "--why=Agents are working", "cat"),
)


class RunMonitor:
    """A listener for one run's events that controls the sleep inhibitor and the `notify` command."""

    def __init__(self, context: RunContext, *, notify: bool) -> None:
        self._context = context
        self._notify_command = context.config.project.notify if notify else ""
        self._last_event_id = context.workspace.get_latest_event_id()
        self._is_running = context.run.status == "running"
        self._pending_actions = set(describe_pending_actions(context.workspace, context.run))
        self._inhibitor: subprocess.Popen[bytes] | None = None

    async def watch_events(self) -> None:
        """Process the workspace's events until cancelled."""
        self.set_sleep_inhibited(self._is_running)
        async for _ in self._context.workspace.watch_events(self._last_event_id):
            await await_shielded(self.process_pending_events())

    async def process_pending_events(self) -> None:
        """Update the sleep inhibitor, and notify if the run has stopped or has a new pending action."""
        workspace, run_id = self._context.workspace, self._context.run_id
        events = workspace.list_events_after(self._last_event_id)
        if events:
            self._last_event_id = events[-1].id
        has_stopped = False
        if statuses := [event.status for event in events if event.table == Run.table and event.run == run_id]:
            was_running = self._is_running or "running" in statuses
            self._is_running = statuses[-1] == "running"
            has_stopped = was_running and not self._is_running
        self.set_sleep_inhibited(self._is_running)
        if self._notify_command and (has_stopped or any(event.table == Issue.table for event in events)):
            previous_actions = self._pending_actions
            self._pending_actions = set(describe_pending_actions(workspace, self._context.run))
            if has_stopped or self._pending_actions - previous_actions:
                await self._send_notification()

    def set_sleep_inhibited(self, inhibited: bool) -> None:
        """Start or stop the sleep inhibitor. Does nothing on a machine that has no inhibitor command."""
        if inhibited and not self._inhibitor:
            self._inhibitor = _start_sleep_inhibitor()
        elif not inhibited and self._inhibitor:
            try:
                self._inhibitor.communicate(timeout=2)
            except subprocess.TimeoutExpired:
                self._inhibitor.kill()
                self._inhibitor.wait()
            self._inhibitor = None

    async def _send_notification(self) -> None:
        """Run `notify`, and store a decision if it fails.

        The user wrote the command, so it runs outside the sandbox. Text from agents reaches it only on stdin.
        """
        workspace, run = self._context.workspace, self._context.run
        payload = build_run_summary(workspace, run) | {"needs": describe_pending_actions(workspace, run)}
        environment = os.environ | {"COCKPIT_RUN": run.key, "COCKPIT_STATUS": run.status}
        if error := await asyncio.to_thread(self._run_notify_command, json.dumps(payload) + "\n", environment):
            mask_secrets = self._context.repository_services.command_runner.launcher.secret_masker
            title = format_single_line(f"`notify` {mask_secrets(error)}", 200)
            await workspace.add_row(Decision(run=run.key, source="PM", title=title))

    def _run_notify_command(self, input_text: str, environment: dict[str, str]) -> str | None:
        """Run the command with `input_text` on stdin. Returns a description of its failure, or None."""
        # Files, not pipes: a background process that the command starts would keep a pipe open.
        with tempfile.TemporaryFile() as input_file, tempfile.TemporaryFile() as output_file:
            input_file.write(input_text.encode())
            input_file.seek(0)
            process = subprocess.Popen(
                ["/bin/sh", "-c", self._notify_command],
                cwd=self._context.repository.root,
                env=environment,
                stdin=input_file,
                stdout=output_file,
                stderr=output_file,
                start_new_session=True,
            )
            try:
                exit_code = process.wait(NOTIFY_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                return f"did not finish in {NOTIFY_TIMEOUT_SECONDS} s"
            if exit_code == 0:
                return None
            output_file.seek(0)
            return f"exited with {exit_code}: {output_file.read(10_000).decode(errors='replace')}"


def _start_sleep_inhibitor() -> subprocess.Popen[bytes] | None:
    for argv in _SLEEP_INHIBITOR_COMMANDS:
        if shutil.which(argv[0]):
            return subprocess.Popen(
                argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
    return None


@asynccontextmanager
async def monitor_run(context: RunContext, *, notify: bool) -> AsyncIterator[None]:
    """Run a `RunMonitor` in the background, and process its last events on exit."""
    monitor = RunMonitor(context, notify=notify)
    watch_task = asyncio.create_task(monitor.watch_events())

    async def stop_monitor() -> None:
        watch_task.cancel()
        await asyncio.wait([watch_task])
        await monitor.process_pending_events()
        monitor.set_sleep_inhibited(False)

    try:
        yield
    finally:
        await await_shielded(stop_monitor())
