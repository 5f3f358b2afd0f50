"""A command's only route to the network. It runs in the supervisor's threads, and applies the allowlist.

In a network namespace, the gateway is transparent: it suspends a `connect` call, listens on that address inside the
namespace, and relays the connection. Without one, it is an HTTP proxy, and refuses other remote connections.
"""

import _thread
import errno
import os
import select
import socket
import sys
from contextlib import suppress
from functools import partial

from cockpit_tui.process import relay
from cockpit_tui.process.hosts import HostPolicy, format_entry, is_entry_allowed, is_loopback, split_entry
from cockpit_tui.process.resolver import IP_FREEBIND, Resolver, create_socket
from cockpit_tui.process.seccomp import ConnectCall

ACCEPT_TIMEOUT_SECONDS = 5
ACCOUNT_SOCKET_PATHS = ["/run/systemd/userdb", "/var/lib/sss/pipes/nss"]
"""The services that look up user names."""
OPTIONAL_SOCKET_PATHS = ["/run/nscd", "/var/run/nscd", "/run/systemd", "/run/dbus", "/run/avahi-daemon", "/dev/log"]
"""Services that libc tries by itself. They are refused without a record, so that it falls back to DNS."""


class Gateway:
    def __init__(self, policy: HostPolicy, env: dict[str, str], writable_paths: list[str]) -> None:
        self.policy = policy
        self._user_env = dict(env)
        self._user_proxies = relay.list_user_proxies(env)
        self._own_socket_paths = [*writable_paths, *ACCOUNT_SOCKET_PATHS]
        self._resolver = Resolver(policy, [host for host, _ in self._user_proxies])
        self._locks_by_port: dict[int, _thread.LockType] = {}
        self._proxy_listener: socket.socket | None = None
        self._namespace_fd: int | None = None

    def open_proxy(self) -> dict[str, str]:
        """Listen as an HTTP proxy, and return the variables that send the command to it."""
        self._proxy_listener = socket.create_server(("127.0.0.1", 0))
        variables = {"NODE_USE_ENV_PROXY": "1"} | dict.fromkeys(("no_proxy", "NO_PROXY"), "localhost,127.0.0.1,::1")
        for name in ("http_proxy", "https_proxy"):
            user_url = self._user_env.get(name) or self._user_env.get(name.upper(), "")
            login, separator, _ = user_url.split("://", 1)[-1].rpartition("@")
            url = f"http://{login}{separator}127.0.0.1:{self._proxy_listener.getsockname()[1]}"
            variables |= {name: url, name.upper(): url}
        return variables

    def start_serving(self, fds: list[int]) -> None:
        """Serve in threads. `fds` is a prefix of: the seccomp listener, /proc, the namespace, and DNS sockets."""
        if self._proxy_listener:
            relay.start_thread(self._serve_proxy, self._proxy_listener)
        if fds:
            self._namespace_fd = fds[2] if len(fds) > 2 else None
            relay.start_thread(self._serve_calls, fds[0], fds[1], {fd: socket.socket(fileno=fd) for fd in fds[3:]})

    def _serve_proxy(self, listener: socket.socket) -> None:
        select_proxy = partial(relay.select_user_proxy, self._user_env)
        while True:
            relay.start_thread(relay.serve_proxy_request, listener.accept()[0], self.policy, select_proxy)

    def _serve_calls(self, listener_fd: int, proc_fd: int, name_servers: dict[int, socket.socket]) -> None:
        poller = select.poll()
        for fd in (listener_fd, *name_servers):
            poller.register(fd, select.POLLIN)
        while True:
            for fd, events in poller.poll():
                if events & select.POLLHUP:  # every process of the command has exited
                    return
                with suppress(OSError):
                    if server := name_servers.get(fd):
                        relay.start_thread(self._resolver.answer_query, server, *server.recvfrom(4096))
                    else:
                        relay.start_thread(self._handle_call, ConnectCall(listener_fd, proc_fd))

    def _handle_call(self, call: ConnectCall) -> None:
        try:
            if path := call.get_socket_path():
                call.send_answer(0 if self._authorize_socket_path(path) else errno.EACCES)
            elif (endpoint := call.get_tcp_address()) and self._namespace_fd is not None:
                self._bridge_connection(call, *endpoint)
            elif endpoint:
                call.send_answer(0 if self._authorize_direct_connection(*endpoint) else errno.ECONNREFUSED)
        finally:
            call.send_answer()

    def _authorize_socket_path(self, path: str) -> bool:
        if not os.path.exists(path) or is_entry_allowed(path, self._own_socket_paths):
            return True
        if is_entry_allowed(path, OPTIONAL_SOCKET_PATHS):
            return is_entry_allowed(path, self.policy.allowed_entries)
        return self.policy.record_entry(path)

    def _authorize_direct_connection(self, address: str, port: int) -> bool:
        """Decide on a connection in the machine's own network, where any local port may be a test's own server."""
        if any(port == proxy_port and _resolves_to(host, address) for host, proxy_port in self._user_proxies):
            return False
        if _get_bind_error(address, 0) != errno.EADDRNOTAVAIL:
            return True
        hosts = (host for host, other in map(split_entry, self.policy.allowed_entries) if other in (None, port))
        host = next((host for host in hosts if _resolves_to(host, address)), address)
        return self.policy.record_entry(format_entry(host, port))

    def _bridge_connection(self, call: ConnectCall, address: str, port: int) -> None:
        """Relay `call` out of the namespace, unless the command has its own server there, or the host is blocked."""
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
        names = [] if address in ("127.0.0.1", "::1") else self._resolver.list_names(address)
        entries = [format_entry(host, port) for host in (*names, address)]
        entry = next(filter(self.policy.is_allowed, entries), entries[0])
        proxy = next((proxy for proxy in self._user_proxies if format_entry(*proxy) in entries), None)
        server = None
        with self._locks_by_port.setdefault(port, _thread.allocate_lock()), self._create_listener(address) as listener:
            try:
                listener.bind((address, port))
            except OSError:  # the command's own server, which it may have polled before that was ready
                if entry in self.policy.blocked:
                    self.policy.blocked.remove(entry)
                return
            if not proxy and is_loopback(address):
                if self.policy.is_allowed(entry):  # connect first, so that a closed port is refused as it is outside
                    server = relay.open_connection(address, port)
                elif _get_bind_error(address, port) is None:  # nothing listens outside either
                    return
            if not proxy and not self.policy.record_entry(entry):
                return
            listener.listen()
            listener.settimeout(ACCEPT_TIMEOUT_SECONDS)
            call.send_answer()
            client = listener.accept()[0]
        if proxy:
            relay.serve_proxy_request(client, self.policy, lambda *_: proxy)
        else:  # by name, so that every address of the host is tried
            relay.relay_streams(client, server or relay.open_connection(split_entry(entry)[0], port))

    def _create_listener(self, address: str) -> socket.socket:
        """Create a TCP socket in the command's namespace. A thread that has entered it cannot return."""
        sockets: list[socket.socket] = []
        completion_lock = _thread.allocate_lock()

        def create_in_namespace() -> None:
            try:
                assert sys.platform == "linux" and self._namespace_fd is not None
                os.setns(self._namespace_fd, os.CLONE_NEWNET)
                sockets.append(create_socket(address, socket.SOCK_STREAM))
            finally:
                completion_lock.release()

        completion_lock.acquire()
        relay.start_thread(create_in_namespace)
        completion_lock.acquire()
        sockets[0].setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sockets[0].setsockopt(socket.IPPROTO_IP, IP_FREEBIND, 1)
        return sockets[0]


def _get_bind_error(address: str, port: int) -> int | None:
    """Return the error number of binding `address` and `port` on this machine, or None if that succeeds."""
    try:
        with create_socket(address, socket.SOCK_STREAM) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((address, port))
    except OSError as error:
        return error.errno
    return None


def _resolves_to(host: str, address: str) -> bool:
    with suppress(OSError):
        return host[0] not in "/*" and any(result[4][0] == address for result in socket.getaddrinfo(host.encode(), 0))
    return False
