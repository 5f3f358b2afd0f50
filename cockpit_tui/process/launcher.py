"""The client of the launcher process (`supervisor.py`), which starts every agent, setup command, hook and check."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cockpit_tui.concurrency import await_shielded
from cockpit_tui.process import isolation, supervisor
from cockpit_tui.process.orphans import CHECKOUT_ENV_VARIABLE, kill_orphan_processes
from cockpit_tui.process.output import LineBuffer, OutputSink, SecretMasker
from cockpit_tui.records.errors import RunPausedError, UserError

NO_SANDBOX_MESSAGE = (
    "This system offers no sandbox (Landlock on Linux 5.13 or later, Seatbelt on macOS), so agents could access all "
    "of your files. To run without one, set `enabled = false` under [sandbox] in the config."
)


@dataclass
class ProcessSpec:
    """A command and the paths that it may `read` and `write`. The supervisor receives these fields as JSON."""

    argv: list[str]
    cwd: str
    env: dict[str, str]
    read: list[str] = field(default_factory=list)
    write: list[str] = field(default_factory=list)
    hosts: list[str] | None = None
    """The allowlist's entries (see `hosts.py`), or None for the open network."""
    is_learning: bool = False
    """Whether connections outside `hosts` are allowed too, so that they can be recorded."""
    stop_signal: int = signal.SIGTERM
    receipt: str = ""
    """The file to which the supervisor writes the exit code and the tail of stdout, unless the command is stopped."""


class Launcher:
    """A handle to the launcher process, which forks one supervisor for each command."""

    def __init__(self, lock_fd: int, secret_masker: SecretMasker, *, sandbox_enabled: bool) -> None:
        """Start the launcher. Supervisors inherit `lock_fd`, so that a later Cockpit can wait for all to exit."""
        self.secret_masker = secret_masker
        self.sandbox_enabled = sandbox_enabled
        self._support: int | None = None if supervisor.IS_LINUX else 0
        self._request_socket, child_socket = socket.socketpair()
        program = [sys.executable, "-I", "-S", supervisor.__file__]
        sandbox_mode = "sandbox" if sandbox_enabled else "no-sandbox"
        with child_socket:
            self._process = subprocess.Popen(
                [*program, str(child_socket.fileno()), str(lock_fd), sandbox_mode, *sys.path[1:]],
                pass_fds=[child_socket.fileno(), lock_fd],
                env={},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    async def require_sandbox_support(self) -> None:
        """Raise `UserError` if the sandbox is enabled but unsupported.

        This does not wait for the launcher to start, because requests queue in its socket until then.
        """
        if self.sandbox_enabled and not isolation.load_sandbox_backend().is_supported():
            raise UserError(NO_SANDBOX_MESSAGE)

    def get_support(self) -> int:
        """Return the `isolation` flags of this system. The first call waits until the launcher has detected them."""
        if self._support is None:
            self._support = int.from_bytes(self._request_socket.recv(1))
        return self._support

    def describe_sandbox_limits(self) -> str | None:
        """Return a title line and the details of what this system does not let the sandbox confine, if anything."""
        if not self.sandbox_enabled or (support := self.get_support()) == isolation.FULL_SUPPORT:
            return None
        limits = ["Commands can reach every local port, and two cannot use the same port."]
        if supervisor.IS_LINUX and not support & isolation.HAS_CONNECT_FILTER:
            limits.append("A program that ignores HTTP_PROXY can reach any host.")
        elif supervisor.IS_LINUX:
            limits.append("DNS and other UDP traffic are not filtered.")
        if not support & isolation.HAS_NAMESPACES:
            modes = "change file modes anywhere, " if supervisor.IS_LINUX else ""
            limits.append(f"A command can {modes}write to your other terminals, and outlive a killed supervisor.")
        mechanism = "seccomp notifications" if support & isolation.HAS_NAMESPACES else "user namespaces"
        cause = f"this system refuses {mechanism}" if supervisor.IS_LINUX else "macOS has no namespaces"
        return f"The sandbox is partial, because {cause}\n{' '.join(limits)}"

    def close(self) -> None:
        self._request_socket.close()
        self._process.wait()

    def start_process(
        self, spec: ProcessSpec, stdin: str | None, stdout_sink: OutputSink, stderr_sink: OutputSink
    ) -> SupervisedProcess:
        """Start `spec` with the text `stdin`. If that is None, stdin stays open for `SupervisedProcess.write_stdin`."""
        stdin_socket, child_stdin_fd = _open_stdin(stdin, spec.env.get("TMPDIR", ""))
        control_socket, child_control_socket = socket.socketpair()
        stdout_fd, child_stdout_fd = os.pipe()
        stderr_fd, child_stderr_fd = os.pipe()
        child_fds = [child_control_socket.detach(), child_stdin_fd, child_stdout_fd, child_stderr_fd]
        try:
            socket.send_fds(self._request_socket, [b"."], child_fds)
            if not supervisor.IS_LINUX:  # macOS can shut down a socket that is closed here while it is in transit
                self._request_socket.recv(1)
            control_socket.sendall(json.dumps(vars(spec) | {"secrets": self.secret_masker.secrets}).encode() + b"\n")
        except ConnectionError:
            raise RunPausedError(
                "The process that starts agents and checks was killed. Continue with: cockpit --resume"
            ) from None
        finally:
            for fd in child_fds:
                os.close(fd)
        buffers_by_fd = {
            stdout_fd: LineBuffer(stdout_sink, self.secret_masker),
            stderr_fd: LineBuffer(stderr_sink, self.secret_masker),
        }
        return SupervisedProcess(control_socket, stdin_socket, buffers_by_fd, spec)


def _open_stdin(text: str | None, temp_directory: str) -> tuple[socket.socket | None, int]:
    """Return the socket that writes to the command's stdin (only if `text` is None), and the command's descriptor."""
    if text is None:
        parent_socket, child_socket = socket.socketpair()
        parent_socket.setblocking(False)
        return parent_socket, child_socket.detach()
    # With a file, unlike a pipe, the command gets all of `text` even if Cockpit dies while it reads.
    # The file is in the command's `temp_directory`, because the sandbox checks the target of /dev/stdin.
    with tempfile.TemporaryFile(dir=temp_directory if os.path.isdir(temp_directory) else None) as file:
        file.write(text.encode(errors="replace"))
        file.seek(0)
        return None, os.dup(file.fileno())


class SupervisedProcess:
    """A running command. Its output goes to the sinks until its whole process tree has exited."""

    def __init__(
        self,
        control_socket: socket.socket,
        stdin_socket: socket.socket | None,
        buffers_by_fd: dict[int, LineBuffer],
        spec: ProcessSpec,
    ) -> None:
        self.pid: int | None = None
        self.contacted_hosts: list[str] = []
        self.blocked_hosts: list[str] = []
        """Like `contacted_hosts`, allowlist entries that are known once the command has exited."""
        self.last_output_time = time.monotonic()
        self._checkout_directory = spec.env.get(CHECKOUT_ENV_VARIABLE)
        self._loop = asyncio.get_running_loop()
        self._control_socket = control_socket
        self._stdin_socket = stdin_socket
        self._buffers_by_fd = buffers_by_fd
        self._control_bytes = b""
        self._sink_error: Exception | None = None
        self._exit_code_future: asyncio.Future[int | None] = self._loop.create_future()
        self._loop.add_reader(control_socket, self._read_control_socket)
        for fd in buffers_by_fd:
            os.set_blocking(fd, False)
            self._loop.add_reader(fd, self._read_output, fd)

    async def wait(self) -> int:
        """Return the exit code. Cancellation stops the command, and waits for its process tree to exit."""
        try:
            exit_code = await asyncio.shield(self._exit_code_future)
        except asyncio.CancelledError:
            self.request_stop()
            await await_shielded(self._exit_code_future)
            raise
        if self._sink_error:
            raise self._sink_error
        if exit_code is None:
            raise RunPausedError(
                "A supervisor was killed, so its command's result is unknown. Continue with: cockpit --resume"
            )
        return exit_code

    def request_stop(self) -> None:
        with suppress(OSError):
            self._control_socket.shutdown(socket.SHUT_WR)

    async def write_stdin(self, text: str) -> None:
        assert self._stdin_socket, "write_stdin requires a process that was started with stdin=None"
        with suppress(OSError):  # the command has exited, which `wait` reports
            await self._loop.sock_sendall(self._stdin_socket, text.encode())

    def _read_output(self, fd: int) -> bool:
        """Forward one chunk from `fd`, and return whether there was any data."""
        try:
            data = os.read(fd, 1 << 16)
        except BlockingIOError:
            return False
        self.last_output_time = time.monotonic()
        self._forward_output(fd, data)
        return bool(data)

    def _forward_output(self, fd: int, data: bytes) -> None:
        """Pass `data` to the buffer of `fd`. Empty `data` means the end of the stream."""
        try:
            if data:
                self._buffers_by_fd[fd].feed_bytes(data)
            else:
                self._loop.remove_reader(fd)
                self._buffers_by_fd[fd].flush()
        except Exception as error:
            self._sink_error = self._sink_error or error
            self.request_stop()

    def _read_control_socket(self) -> None:
        """Read the supervisor's two JSON lines: the command's process ID, then its exit code and its hosts."""
        try:
            data = self._control_socket.recv(1 << 16)
        except ConnectionError:
            data = b""
        self._control_bytes += data
        values = [json.loads(line) for line in self._control_bytes.split(b"\n")[:-1]]
        self.pid = values[0] if values else None
        if len(values) == 2:
            exit_code, self.contacted_hosts, self.blocked_hosts = values[1]
            self._handle_exit(exit_code)
        elif not data:
            self._handle_exit(None)

    def _handle_exit(self, exit_code: int | None) -> None:
        """Close the streams and complete `wait`. `exit_code` is None if the supervisor was killed."""
        for fd in self._buffers_by_fd:
            while exit_code is not None and self._read_output(fd):
                pass
            self._forward_output(fd, b"")
            os.close(fd)
        self._loop.remove_reader(self._control_socket)
        self._control_socket.close()
        if self._stdin_socket:
            self._stdin_socket.close()
        # Only Linux lets a supervisor adopt orphans, and a supervisor that was killed cannot kill them.
        if self._checkout_directory and (exit_code is None or sys.platform != "linux"):
            kill_orphan_processes(Path(self._checkout_directory))
        self._exit_code_future.set_result(exit_code)
