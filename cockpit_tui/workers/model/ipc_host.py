"""Cockpit's side of the IPC protocol, which logs the events of the model process and runs its commands."""

import asyncio
import json
from collections.abc import Callable

from cockpit_tui.process.named_hosts import find_hosts_in_variables
from cockpit_tui.process.output import TailBuffer, find_secrets_in_variables
from cockpit_tui.process.sandbox import get_environment_variables
from cockpit_tui.records.dispatch import Outcome, Usage
from cockpit_tui.records.text import strip_control_characters
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.model.ipc_protocol import IpcEventType, ModelProcessRequest

MAX_OUTPUT_LENGTH = 2 << 20
SESSION_ID = "model"  # a home directory has only one conversation


class IpcHost:
    def __init__(self, job: DispatchJob, process_request: ModelProcessRequest) -> None:
        self.outcome: Outcome | None = None
        self._job, self._process_request = job, process_request
        self._pending_commands: asyncio.Queue[tuple[list[str], float]] = asyncio.Queue()
        self._log_writers: dict[IpcEventType, Callable[..., None]] = {
            "text": job.log.write_text,
            "tool": job.log.write_tool_call,
            "file": job.log.write_file_change,
            "notice": job.log.write_notice,
        }
        job.running_tool_count = 0

    def handle_output(self, text: str) -> None:
        """Handle the events in `text`, which is complete lines of the model process's stdout."""
        job = self._job
        for line in text.splitlines():
            try:
                event, *values = json.loads(line)
            except ValueError:  # the line exceeded the length limit, and was truncated
                continue
            job.log.record_activity()  # the process detects its own idle streams and loops
            if event in ("text", "tool"):  # the model has responded
                job.conversation.record_session_id(SESSION_ID)
            if event in self._log_writers:
                self._log_writers[event](*values)
            elif event == "usage":
                job.usage = Usage.model_validate(*values)
            elif event == "run":
                self._pending_commands.put_nowait((values[0], values[1]))
            elif event == "outcome":
                self.outcome = Outcome.model_validate(*values)
                job.write_receipt(f"{json.dumps(['usage', job.usage.model_dump()])}\n{line}\n")

    async def serve_requests(self) -> None:
        """Send the request to the model process, then run its commands until cancelled."""
        job = self._job
        try:
            await asyncio.sleep(0)  # with an eager task factory, the process has not started yet
            await job.write_stdin(json.dumps(self._process_request.model_dump()) + "\n")
            while True:
                argv, timeout_seconds = await self._pending_commands.get()
                job.running_tool_count = 1
                result = await self._run_command(argv, timeout_seconds)
                job.running_tool_count = 0
                job.log.record_activity()
                await job.write_stdin(json.dumps(result) + "\n")
        finally:
            job.stop_process()

    async def _run_command(self, argv: list[str], timeout_seconds: float) -> tuple[int | None, str]:
        """Run `argv` in a separate sandbox that hides the model process and its key. Return (exit code, output)."""
        job, output = self._job, TailBuffer(MAX_OUTPUT_LENGTH)
        worker_env = get_environment_variables(job.worker_config.pass_env) | job.worker_config.env
        public_env = {name: value for name, value in worker_env.items() if not find_secrets_in_variables({name: value})}
        process_spec = job.command_runner.sandbox.build_process_spec(
            argv, job.checkout_directory, job.temp_directory, "agent", extra_env=job.env | public_env
        )
        process_spec.env.pop(self._process_request.key_variable, None)
        if "write" not in job.request.specialist.tools:
            process_spec.write.remove(str(job.checkout_directory))
            process_spec.read.append(str(job.checkout_directory))
        job.apply_network_rules(process_spec, public_env, find_hosts_in_variables(public_env))
        try:
            process = job.command_runner.launcher.start_process(process_spec, "", output, output)
            exit_code = await asyncio.wait_for(job.wait_for_process(process), timeout_seconds)
        except TimeoutError:
            exit_code = None
        return exit_code, strip_control_characters(output.text)
