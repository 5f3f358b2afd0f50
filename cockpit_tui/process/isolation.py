"""The confinement of one command: what its supervisor prepares before the fork, and what the child applies."""

import os
import socket
import sys
from collections.abc import Callable
from importlib import import_module

from cockpit_tui.process import namespaces, private_tmp, seccomp
from cockpit_tui.process.gateway import ACCOUNT_SOCKET_PATHS, Gateway
from cockpit_tui.process.hosts import HostPolicy
from cockpit_tui.process.resolver import bind_name_servers

TYPE_CHECKING = False  # avoids the cost of importing `typing`
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

HAS_NAMESPACES, HAS_CONNECT_FILTER = 1, 2
FULL_SUPPORT = HAS_NAMESPACES | HAS_CONNECT_FILTER


def load_sandbox_backend() -> ModuleType:
    """Import this platform's sandbox module, which has `is_supported` and `restrict_process`."""
    return import_module(f"cockpit_tui.process.{'landlock' if sys.platform == 'linux' else 'seatbelt'}")


def detect_support() -> int:
    """Return the flags of the mechanisms that this system allows, by trying each in a child process."""
    if sys.platform != "linux":
        return 0

    def isolate_child() -> None:
        namespaces.isolate_mounts([])
        namespaces.isolate_network()

    def try_namespaces() -> None:
        namespaces.unshare_process_ids()
        os._exit(0 if _succeeds_in_child(isolate_child) else 1)

    has_filter = _succeeds_in_child(seccomp.install_connect_filter)
    return HAS_NAMESPACES * _succeeds_in_child(try_namespaces) | HAS_CONNECT_FILTER * has_filter


def _succeeds_in_child(function: Callable[[], object]) -> bool:
    if pid := os.fork():
        return os.waitpid(pid, 0)[1] == 0
    try:
        function()
        os._exit(0)
    finally:
        os._exit(1)


class Isolation:
    """The confinement of `spec`, a serialized `ProcessSpec`, with the mechanisms in the flags `support`."""

    def __init__(self, spec: dict[str, Any], backend: ModuleType, support: int) -> None:
        self._spec, self._backend, self._support = spec, backend, support
        self._parent_socket, self._child_socket = socket.socketpair()
        self.gateway: Gateway | None = None
        if spec["hosts"] is not None:
            policy = HostPolicy(spec["hosts"], is_learning=spec["is_learning"])
            self.gateway = Gateway(policy, spec["env"], spec["write"])
            if support != FULL_SUPPORT:
                spec["env"] |= self.gateway.open_proxy()
        if support & HAS_NAMESPACES:
            namespaces.randomize_next_process_id()

    def confine_child(self) -> None:
        """Confine the calling process, and send the supervisor its outer process ID and the gateway's descriptors."""
        spec, fds, outer_pid = self._spec, [], str(os.getpid())
        is_restricted = self.gateway and not spec["is_learning"]
        if self._support & HAS_NAMESPACES:
            outer_pid = os.readlink("/proc/self")
            namespaces.isolate_mounts(spec["write"])
            socket_paths = [entry for entry in spec["hosts"] or [] if entry.startswith("/")]
            if not is_restricted:
                socket_paths += private_tmp.list_bound_socket_paths()
            if private_tmp.mount_private_tmp([*spec["read"], *spec["write"], *socket_paths], spec["cwd"]):
                spec["write"].append(private_tmp.TMP_DIRECTORY)  # the paths in `read` are on read-only mounts
        if self.gateway and self._support & HAS_CONNECT_FILTER:
            fds = [seccomp.install_connect_filter(), os.open("/proc", os.O_RDONLY)]
        if self.gateway and self._support == FULL_SUPPORT:
            namespaces.isolate_network()
            fds += [os.open("/proc/self/ns/net", os.O_RDONLY), *(server.detach() for server in bind_name_servers())]
        if fds:
            socket.send_fds(self._child_socket, [outer_pid.encode()], fds)
        else:
            self._child_socket.sendall(outer_pid.encode())
        hosts = [*spec["hosts"], *ACCOUNT_SOCKET_PATHS] if is_restricted else None
        self._backend.restrict_process(spec["read"], spec["write"], hosts)

    def attach_to_child(self) -> int | None:
        """Start the gateway, and return the child's process ID as Cockpit sees it, or None if its start failed."""
        self._child_socket.close()
        with self._parent_socket:
            message, fds, _, _ = socket.recv_fds(self._parent_socket, 32, 8)
        if self.gateway:
            self.gateway.start_serving(fds)
        return int(message) if message else None
