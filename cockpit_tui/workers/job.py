"""The inputs and the mutable state that an adapter is given for one dispatch."""

import asyncio
import json
import signal
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cockpit_tui.checkouts.command_runner import CommandRunner
from cockpit_tui.filesystem import write_text_atomically
from cockpit_tui.process.allowlist import format_blocked_hint
from cockpit_tui.process.launcher import ProcessSpec, SupervisedProcess
from cockpit_tui.process.output import OutputSink
from cockpit_tui.process.sandbox import get_environment_variables
from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.records.dispatch import DispatchRequest, Usage
from cockpit_tui.workers.agent_config import AgentConfigFiles
from cockpit_tui.workers.api_hosts import is_telemetry_host, list_api_hosts
from cockpit_tui.workers.conversations import DispatchConversation
from cockpit_tui.workers.log import DispatchLog
from cockpit_tui.workers.mailbox import Mailbox
from cockpit_tui.workers.tool_server import ToolServer


@dataclass
class DispatchJob:
    request: DispatchRequest
    worker_config: WorkerConfig
    checkout_directory: Path
    temp_directory: Path
    log: DispatchLog
    command_runner: CommandRunner
    tool_server: ToolServer
    receipt_path: Path
    env: dict[str, str] = field(default_factory=dict)
    conversation: DispatchConversation = field(default_factory=DispatchConversation)
    usage: Usage = field(default_factory=Usage)
    """Adapters update it as they go, so that an interrupted dispatch has its usage too."""
    running_tool_count: int | None = None
    """The number of open tool calls, if the agent reports them. With None, the process tree is inspected."""
    agent_config: AgentConfigFiles | None = None
    """None while a receipt is replayed, which needs no checkout."""
    base_instructions: dict[str, str] = field(default_factory=dict)
    """The base text, by path, of the instruction files that differ in the checkout of a writer."""
    access_token: str = field(default="", repr=False)
    """The token in the login file that Cockpit keeps current for the agent, if any."""
    process: SupervisedProcess | None = None
    mailbox: Mailbox | None = None
    """Set by an adapter whose agent reads messages as it works. Any other agent is interrupted for a message."""
    is_interrupted: bool = False
    """Whether the agent is stopped for a message, which the call's next dispatch delivers."""
    stop_reason: str = ""
    """Why the watchdog stopped the agent."""
    has_idle_timed_out: bool = False
    """Whether the watchdog stopped it for inactivity, which is the only symptom of a hung stream."""
    blocked_hosts: list[str] = field(default_factory=list)
    """The allowlist entries that the sandbox refused to the agent's processes."""
    _api_hosts: list[str] | None = field(default=None, init=False)

    async def run_process(
        self,
        argv: list[str],
        stdin: str | None,
        stdout_sink: OutputSink,
        stderr_sink: OutputSink,
        *,
        env: Mapping[str, str] | None = None,
        unset_variables: Iterable[str] = (),
        readable_paths: Iterable[Path] = (),
        writable_paths: Iterable[Path] = (),
        read_only_checkout: bool = False,
        stop_signal: int = signal.SIGTERM,
    ) -> int:
        """Run the agent's program, supervised and confined, and return its exit code.

        If `stdin` is None, it stays open for `write_stdin`. If the program finished while Cockpit was being killed,
        a resume calls the adapter again, and this replays the receipt's stdout without starting a process.
        `unset_variables` removes variables that the project passes to every command.
        """
        if self.receipt_path.exists():
            exit_code, _, output = self.receipt_path.read_text(encoding="utf-8", errors="replace").partition("\n")
            stdout_sink(output)
            return int(exit_code)
        if self.stop_reason or self.is_interrupted:  # It was stopped before the process started.
            return -stop_signal
        key_variables = filter(None, [self.worker_config.api_key_env])
        variables = (
            self.env
            | dict(env or {})
            | get_environment_variables([*self.worker_config.pass_env, *key_variables])
            | self.worker_config.env
        )
        spec = self.command_runner.sandbox.build_process_spec(
            argv,
            self.checkout_directory,
            self.temp_directory,
            "agent",
            extra_env=variables,
            readable_paths=[*readable_paths, *map(Path, self.request.images)],
            writable_paths=writable_paths,
        )
        for name in set(unset_variables) - variables.keys():
            spec.env.pop(name, None)
        if read_only_checkout:
            spec.write.remove(str(self.checkout_directory))
            spec.read.append(str(self.checkout_directory))
        spec.stop_signal, spec.receipt = stop_signal, "" if stdin is None else str(self.receipt_path)
        if self._api_hosts is None:  # only once, because the agent can then edit the settings in its home directory
            self._api_hosts = list_api_hosts(self.worker_config, variables, self.temp_directory / "home")
        self.apply_network_rules(spec, variables, self._api_hosts)
        self.process = self.command_runner.launcher.start_process(spec, stdin, stdout_sink, stderr_sink)
        return await self.wait_for_process(self.process)

    def apply_network_rules(self, spec: ProcessSpec, worker_variables: Iterable[str], extra_hosts: list[str]) -> None:
        """Let `spec` reach the workspace tools and `extra_hosts`.

        With the `web` tool it reaches any host, and loses the project's passed variables except `worker_variables`.
        """
        if "web" in self.request.specialist.tools:
            spec.hosts = None
            for name in self.command_runner.sandbox.passed_variable_names.difference(worker_variables):
                spec.env.pop(name, None)
        elif spec.hosts is not None:
            spec.hosts += [*extra_hosts, *self.tool_server.list_endpoints()]

    async def wait_for_process(self, process: SupervisedProcess) -> int:
        """Return the exit code of `process`, and log the hosts that the sandbox refused to it."""
        try:
            return await process.wait()
        finally:
            hosts = [host for host in process.blocked_hosts if host not in self.blocked_hosts]
            if self.worker_config.agent != "command":
                hosts = [host for host in hosts if not is_telemetry_host(host)]
            if hosts := self.command_runner.sandbox.allowlist.record_blocked_hosts(hosts):
                self.blocked_hosts += hosts
                self.log.write_notice(format_blocked_hint(hosts))

    def write_receipt(self, output: str) -> None:
        """Store the `output` that `run_process` replays, for a program that does not exit when it has finished."""
        write_text_atomically(self.receipt_path, f"0\n{output}")

    async def write_stdin(self, text: str) -> None:
        assert self.process, "the program has not started"
        await self.process.write_stdin(text)

    def send_message(self, text: str) -> None:
        """Put `text` in the agent's mailbox, or else interrupt the agent."""
        if self.mailbox:
            with suppress(OSError):
                self.log_read_messages()
                self.mailbox.add_message(text)
                self.log.write_notice(f"The agent gets this at its next model call:\n{text}")
                return
        self.log.write_notice(f"The agent is interrupted, and will continue with this:\n{text}")
        self.is_interrupted = True
        self.stop_process()

    def log_read_messages(self) -> None:
        if self.mailbox and self.mailbox.pop_read_messages():
            self.log.write_notice("The agent has received the message.")

    def stop_process(self, delay_seconds: float = 0) -> None:
        """Stop the program unless it exits within `delay_seconds`. `run_process` then returns."""
        if self.process:
            asyncio.get_running_loop().call_later(delay_seconds, self.process.request_stop)

    async def create_tool_credential_file(self) -> Path:
        """Write the file that lets the agent's processes call the workspace tools until the dispatch ends."""
        path = self.temp_directory / "cockpit-tools.json"
        path.write_text(json.dumps(await self.tool_server.start_listening()), encoding="utf-8")
        return path
