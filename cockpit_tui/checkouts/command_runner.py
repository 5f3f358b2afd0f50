"""Sandboxed execution of a project command (setup, a check or a hook) in a checkout."""

import asyncio
import shutil
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cockpit_tui.checkouts.checkout import Checkout
from cockpit_tui.checkouts.failure_hints import build_failure_hint
from cockpit_tui.checkouts.registry_probes import PROBES_BY_PROGRAM
from cockpit_tui.process.allowlist import format_blocked_hint
from cockpit_tui.process.hosts import is_entry_allowed
from cockpit_tui.process.launcher import Launcher
from cockpit_tui.process.output import OutputSink, TailBuffer
from cockpit_tui.process.sandbox import CommandPurpose, Sandbox
from cockpit_tui.records.base import Record
from cockpit_tui.records.text import format_code_block, strip_control_characters, truncate_middle

_MAX_BUFFERED_CHARACTERS = 200_000
_MAX_RESULT_CHARACTERS = 12_000
_PROBE_TIMEOUT_SECONDS = 30


class CommandResult(Record):
    """The outcome of a command. It is cached as JSON, so the field names must not change."""

    command: str
    code: int | None
    """The exit code, or None after a timeout."""
    output: str
    seconds: float
    tests: dict[str, str] | None = None
    """Each test's outcome by name, if the runner reports them."""
    test_hints: dict[str, str] = {}
    """The setting that may make a test pass, for each one that the sandbox probably failed or skipped."""
    hint: str = ""
    """The setting that may fix a failure which the sandbox or the environment probably caused."""
    blocked_hosts: list[str] = []
    """The allowlist entries that the sandbox refused to the command."""

    @property
    def has_passed(self) -> bool:
        return self.code == 0

    @property
    def has_timed_out(self) -> bool:
        return self.code is None

    def format_summary(self) -> str:
        status = f"did not finish in {self.seconds:.0f} s" if self.has_timed_out else f"exited with {self.code}"
        output = f":\n{format_code_block(self.output)}" if self.output.strip() else "."
        return f"`{self.command}` {status}{output}\n{self.hint}".rstrip()


@dataclass
class CommandRunner:
    """The launcher and sandbox that every run in this process shares."""

    launcher: Launcher
    sandbox: Sandbox
    _probe_lock: asyncio.Lock = field(default_factory=asyncio.Lock, init=False)

    async def probe_registries(self, programs: Iterable[str]) -> None:
        """Learn the registry hosts of each of the package managers `programs` that is installed, once."""
        allowlist = self.sandbox.allowlist
        async with self._probe_lock:
            programs = [name for name in programs if name not in allowlist.stored.probed_managers]
            await asyncio.gather(*(self._probe_registry(name) for name in programs if shutil.which(name)))

    async def _probe_registry(self, program: str) -> None:
        allowlist, output = self.sandbox.allowlist, TailBuffer(1)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            working_directory, temp_directory = Path(directory, "files"), Path(directory, "tmp")
            working_directory.mkdir()
            env, paths = self.sandbox.prepare_setup_environment(temp_directory, include_logins=False)
            argv = ["/bin/sh", "-c", PROBES_BY_PROGRAM[program].command]
            # The "login" caches are the only ones that no agent's code can write to.
            spec = self.sandbox.build_process_spec(
                argv, working_directory, temp_directory, "login", extra_env=env, readable_paths=paths
            )
            spec.is_learning = True
            process = self.launcher.start_process(spec, "", output, output)
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _PROBE_TIMEOUT_SECONDS)
        allowlist.record_contacted_hosts(process.contacted_hosts, is_setup=True)
        if process.contacted_hosts:  # otherwise the machine was offline
            allowlist.update_stored(probed_managers=[*allowlist.stored.probed_managers, program])

    async def allow_blocked_registries(self, blocked_hosts: list[str], command_text: str) -> bool:
        """Probe the package managers that `command_text` mentions, and return whether that allowed a blocked host."""
        if not blocked_hosts:
            return False
        await self.probe_registries(name for name, probe in PROBES_BY_PROGRAM.items() if probe.is_used_by(command_text))
        return any(is_entry_allowed(host, self.sandbox.allowlist.stored.setup_hosts) for host in blocked_hosts)

    async def run_command(
        self,
        command: str,
        checkout: Checkout,
        purpose: CommandPurpose = "check",
        *,
        timeout_seconds: float,
        env: Mapping[str, str] | None = None,
        readable_paths: Iterable[Path] = (),
        output_sink: OutputSink | None = None,
        is_setup: bool = False,
    ) -> CommandResult:
        """Run `command` with /bin/sh in `checkout`. `output_sink` receives all output, and the result an excerpt."""
        process_spec = self.sandbox.build_process_spec(
            ["/bin/sh", "-c", command],
            checkout.working_directory,
            checkout.temp_directory,
            purpose,
            extra_env=env,
            readable_paths=readable_paths,
        )
        output_buffer = TailBuffer(_MAX_BUFFERED_CHARACTERS)

        def handle_output(text: str) -> None:
            output_buffer(text)
            if output_sink:
                output_sink(text)

        start_time = time.monotonic()
        process = self.launcher.start_process(process_spec, "", handle_output, handle_output)
        try:
            exit_code = await asyncio.wait_for(process.wait(), timeout_seconds)
        except TimeoutError:
            exit_code = None
        output = truncate_middle(strip_control_characters(output_buffer.text), _MAX_RESULT_CHARACTERS)
        output = output.replace(f"{checkout.working_directory}/", "")
        hint = "" if exit_code == 0 else build_failure_hint(exit_code, output, self.sandbox, checkout.working_directory)
        if process_spec.is_learning:
            self.sandbox.allowlist.record_contacted_hosts(process.contacted_hosts, is_setup=is_setup)
        blocked_hosts = self.sandbox.allowlist.record_blocked_hosts(process.blocked_hosts)
        if exit_code != 0:
            hint = f"{hint}\n{format_blocked_hint(blocked_hosts)}".strip()
        seconds = time.monotonic() - start_time
        return CommandResult(
            command=command, code=exit_code, output=output, seconds=seconds, hint=hint, blocked_hosts=blocked_hosts
        )
