"""The launcher process, which forks a supervisor for each command.

A supervisor starts its command in the sandbox, adopts the command's orphans, and kills the whole process tree when the
command exits or Cockpit's end of the control socket closes. Where it can, it is the init process of a PID namespace,
so that the tree dies with it. This file runs as a script in a bare interpreter, so that each fork is small and fast.
The only Cockpit modules that it imports are `isolation`, its dependencies and `secret_matcher`.
"""

import ctypes
import json
import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress

if __name__ == "__main__":
    # Add the directory that contains `cockpit_tui`, then the parent's import path, which has psutil and nono.
    sys.path += [__file__.rsplit(os.sep, 3)[0], *sys.argv[4:]]

from cockpit_tui.process import namespaces
from cockpit_tui.process.isolation import HAS_NAMESPACES, Isolation, detect_support, load_sandbox_backend
from cockpit_tui.process.secret_matcher import SecretMatcher, replace_spans

TYPE_CHECKING = False  # avoids the cost of importing `typing`
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any, NoReturn

IS_LINUX = sys.platform == "linux"
STOP_GRACE_SECONDS = 2.0
MAX_RECEIPT_BYTES = 4 << 20
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
libc = ctypes.CDLL(None)


def exec_command(spec: dict[str, Any], isolation: Isolation | None, stdio_fds: list[int]) -> NoReturn:
    """Replace this process with the command of `spec`, a serialized `ProcessSpec`. On failure, exit with code 127."""
    try:
        os.setsid()
        for target_fd, fd in enumerate(stdio_fds):
            os.dup2(fd, target_fd)
        for signal_number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(signal_number, signal.SIG_DFL)
        if IS_LINUX:
            libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if isolation:
            isolation.confine_child()
        os.chdir(spec["cwd"])  # only now, because a directory that was entered earlier is on a read-only mount
        os.execvpe(spec["argv"][0], spec["argv"], spec["env"])
    except BaseException as error:
        os.write(2, f"cannot start {spec['argv'][0]}: {error}\n".encode(errors="replace"))
    os._exit(127)


def is_readable(fd: int) -> bool:
    """Return whether a read from `fd` would not block."""
    return bool(select.select([fd], [], [], 0)[0])


class Supervisor:
    """The parent of one command. It sends the command's process ID, then its result, on `control_socket`."""

    def __init__(
        self,
        control_socket: socket.socket,
        sandbox_backend: ModuleType | None,
        support: int,
        stdin_fd: int,
        stdout_fd: int,
        stderr_fd: int,
    ) -> None:
        self.control_socket = control_socket
        self.stdout_fd = stdout_fd
        self.spec = json.loads(control_socket.makefile("rb").readline())
        self.exit_code: int | None = None
        self.stdout_tail = bytearray()
        self.tracked_descendants: set[Any] = set()
        if IS_LINUX:
            libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self.signal_fd, wakeup_fd = os.pipe()
        os.set_blocking(wakeup_fd, False)
        signal.set_wakeup_fd(wakeup_fd, warn_on_full_buffer=False)
        for signal_number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(signal_number, lambda *_: None)
        self.child_stdout_fd, pipe_write_fd = os.pipe()
        self.is_init_process = bool(support & HAS_NAMESPACES) and os.getpid() == 1
        self.isolation = Isolation(self.spec, sandbox_backend, support) if sandbox_backend else None
        self.pid = os.fork()
        if not self.pid:
            exec_command(self.spec, self.isolation, [stdin_fd, pipe_write_fd, stderr_fd])
        for fd in (stdin_fd, pipe_write_fd):
            os.close(fd)
        self.watched_fds = [self.signal_fd, self.child_stdout_fd, control_socket.fileno()]
        self.send_control_message(self.isolation.attach_to_child() if self.isolation else self.pid)

    def supervise_command(self) -> None:
        """Wait until the command exits or is stopped, kill its process tree, and report the exit code."""
        stop_deadline = None
        while self.exit_code is None and (stop_deadline is None or time.monotonic() < stop_deadline):
            stop_requested = self.poll_events()
            # A command that has just exited with code 0 finished by itself, despite the request.
            if stop_requested and stop_deadline is None and self.exit_code != 0:
                stop_deadline = time.monotonic() + STOP_GRACE_SECONDS
                if self.exit_code is None:
                    os.kill(self.pid, self.spec["stop_signal"])
        self.kill_process_tree()
        was_stopped = stop_deadline is not None
        if self.exit_code and is_readable(self.control_socket.fileno()):
            was_stopped = True  # the command may have failed on a pipe that broke when Cockpit died
        while self.child_stdout_fd in self.watched_fds and is_readable(self.child_stdout_fd):
            self.forward_stdout()
        if self.spec["receipt"] and not was_stopped:
            self.write_receipt()
        policy = self.isolation.gateway.policy if self.isolation and self.isolation.gateway else None
        exit_code = -signal.SIGKILL if self.exit_code is None else self.exit_code
        self.send_control_message([exit_code, policy.contacted if policy else [], policy.blocked if policy else []])

    def poll_events(self) -> bool:
        """Wait for output, a signal or the control socket, and return whether a stop was requested."""
        control_fd = self.control_socket.fileno()
        timeout_seconds = None if IS_LINUX and control_fd in self.watched_fds else 0.1
        ready_fds = select.select(self.watched_fds, [], [], timeout_seconds)[0]
        stop_requested = control_fd in ready_fds
        if stop_requested:
            self.watched_fds.remove(control_fd)
        if self.signal_fd in ready_fds and set(os.read(self.signal_fd, 4096)) - {signal.SIGCHLD}:
            stop_requested = True
        if self.child_stdout_fd in ready_fds:
            self.forward_stdout()
        if not IS_LINUX and not ready_fds:  # without a subreaper, record descendants before they become orphans
            self.tracked_descendants.update(self.list_descendants())
        self.reap_children()
        return stop_requested

    def forward_stdout(self) -> None:
        """Copy one chunk of the command's stdout to Cockpit, and keep its tail for the receipt."""
        data = os.read(self.child_stdout_fd, 1 << 16)
        if not data:
            self.watched_fds.remove(self.child_stdout_fd)
        if self.spec["receipt"]:
            self.stdout_tail += data
            del self.stdout_tail[:-MAX_RECEIPT_BYTES]
        with suppress(BrokenPipeError):
            while data:
                data = data[os.write(self.stdout_fd, data) :]

    def reap_children(self) -> bool:
        """Reap the children that have exited, and return whether any child is still running."""
        with suppress(ChildProcessError):
            while True:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return True
                if pid == self.pid:
                    self.exit_code = os.waitstatus_to_exitcode(wait_status)
        return False

    def list_descendants(self) -> list[Any]:
        import psutil

        return psutil.Process().children(recursive=True)

    def kill_process_tree(self) -> None:
        if not IS_LINUX:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        while self.is_init_process and self.reap_children():
            with suppress(ProcessLookupError):
                os.kill(-1, signal.SIGKILL)  # from an init process, this reaches only its own PID namespace
            time.sleep(0.001)
        while self.reap_children() or self.tracked_descendants:
            for process in self.tracked_descendants.union(self.list_descendants()):
                with suppress(Exception):  # the process has already exited
                    process.kill()
            self.tracked_descendants.clear()
            time.sleep(0.001)

    def write_receipt(self) -> None:
        """Write the exit code and the tail of stdout to disk, so that a killed Cockpit need not repeat the dispatch."""
        text = self.stdout_tail.decode(errors="replace")
        output = replace_spans(text, SecretMatcher(self.spec["secrets"]).find_spans(text), "[secret]").encode()
        temporary_path = self.spec["receipt"] + ".part"
        with suppress(OSError):
            with open(temporary_path, "wb") as file:
                file.write(b"%d\n%s" % (self.exit_code or 0, output))
            os.replace(temporary_path, self.spec["receipt"])

    def send_control_message(self, value: object) -> None:
        with suppress(OSError):
            self.control_socket.sendall(json.dumps(value).encode() + b"\n")


def receive_request(request_socket: socket.socket) -> list[int]:
    """Return the descriptors of the next request, or none once Cockpit has closed `request_socket`."""
    try:
        return socket.recv_fds(request_socket, 1, 4)[1]
    except ConnectionError:  # it was closed with the support flags unread
        return []


def enter_pid_namespace(stderr_fd: int, control_fd: int) -> None:
    """Return in the init process of a new PID namespace. On failure, report that the command exited with code 127."""
    try:
        namespaces.unshare_process_ids()
        if not os.fork():
            return
    except OSError as error:
        socket.socket(fileno=os.dup(control_fd)).makefile("rb").readline()
        os.write(stderr_fd, f"cannot create the sandbox's namespaces: {error}\n".encode())
        os.write(control_fd, b"null\n[127, [], []]\n")
    os._exit(0)


def main(request_fd: int, lock_fd: int, sandbox_enabled: bool) -> None:
    """Fork a supervisor for each request on `request_fd`: the descriptors of control, stdin, stdout and stderr."""
    os.set_inheritable(lock_fd, False)  # supervisors hold the lock; their commands do not
    request_socket = socket.socket(fileno=request_fd)
    sandbox_backend = load_sandbox_backend() if sandbox_enabled else None
    support = detect_support() if sandbox_enabled else 0
    if IS_LINUX:
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # adopts the supervisors that are forked twice
        with suppress(OSError):
            request_socket.sendall(bytes([support]))
    os.get_exec_path()  # imports `warnings` once, and not before each command's exec
    "".encode("idna")  # loads the codec of host names once, and not in each supervisor
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while fds := receive_request(request_socket):
        if not IS_LINUX:
            request_socket.sendall(b".")
        for fd in fds:
            os.set_inheritable(fd, False)
        if not os.fork():
            try:
                request_socket.close()
                if support & HAS_NAMESPACES:
                    enter_pid_namespace(stderr_fd=fds[3], control_fd=fds[0])
                Supervisor(socket.socket(fileno=fds[0]), sandbox_backend, support, *fds[1:]).supervise_command()
            finally:
                os._exit(0)
        for fd in fds:
            os.close(fd)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "sandbox")
