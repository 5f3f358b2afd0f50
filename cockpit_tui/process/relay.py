"""Relaying of a command's connections, directly or as an HTTP proxy that applies the allowlist."""

import _thread
import socket
from collections.abc import Callable
from contextlib import suppress

from cockpit_tui.process.hosts import HostPolicy, format_entry, normalize_host, split_entry

CONNECT_TIMEOUT_SECONDS = 30
MAX_HEADER_BYTES = 1 << 16

type Endpoint = tuple[str, int]


def start_thread(function: Callable[..., object], *arguments: object) -> None:
    """Call `function` in a daemon thread. A network error or malformed input ends only that thread."""

    def call_function() -> None:
        with suppress(OSError, ValueError, IndexError):
            function(*arguments)

    _thread.start_new_thread(call_function, ())


def open_connection(host: str, port: int) -> socket.socket:
    connection = socket.create_connection((host, port), CONNECT_TIMEOUT_SECONDS)
    connection.settimeout(None)
    return connection


def relay_streams(client: socket.socket, server: socket.socket) -> None:
    """Copy data in both directions. Each socket is closed when the last thread that refers to it ends."""
    start_thread(_copy_stream, client, server)
    _copy_stream(server, client)


def _copy_stream(source: socket.socket, target: socket.socket) -> None:
    shutdown_mode = socket.SHUT_RDWR
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 18):
            target.sendall(data)
        shutdown_mode = socket.SHUT_WR
    with suppress(OSError):
        target.shutdown(shutdown_mode)


def parse_authority(url: str) -> Endpoint:
    """Return the host and the port of `url`, whose scheme is optional."""
    authority = url.split("://", 1)[-1].replace("?", "/").replace("#", "/").partition("/")[0]
    host, port = split_entry(authority.rpartition("@")[2])
    return host, port or (443 if url.startswith("https:") else 80)


def list_user_proxies(env: dict[str, str]) -> list[Endpoint]:
    """Return the HTTP proxies that `env` names, also in package managers' variables."""
    urls = [value for name, value in env.items() if name.lower().endswith("_proxy") and "no_" not in name.lower()]
    return [parse_authority(url) for url in urls if url.startswith("http://") or (":" in url and "://" not in url)]


def select_user_proxy(env: dict[str, str], scheme: str, host: str) -> Endpoint | None:
    """Return the proxy that `env` sets for a `scheme` request to `host`, or None for a direct connection."""
    exclusions = (env.get("no_proxy") or env.get("NO_PROXY", "")).replace(",", " ").split()
    if any(name == "*" or f".{host}".endswith(f".{normalize_host(name).lstrip('*.')}") for name in exclusions):
        return None
    url = env.get(f"{scheme}_proxy") or env.get(f"{scheme.upper()}_PROXY")
    return parse_authority(url) if url else None


def serve_proxy_request(
    client: socket.socket, policy: HostPolicy, select_proxy: Callable[[str, str], Endpoint | None]
) -> None:
    """Serve one HTTP proxy request, through the proxy that `select_proxy(scheme, host)` returns, if any."""
    data = b""
    while b"\r\n\r\n" not in data:
        chunk = client.recv(MAX_HEADER_BYTES)
        if not chunk or len(data) > MAX_HEADER_BYTES:
            return
        data += chunk
    head, _, body = data.partition(b"\r\n\r\n")
    request_line, *headers = head.decode("latin-1").split("\r\n")
    method, target, version = request_line.split(" ")
    host, port = parse_authority(target)
    if not policy.record_entry(format_entry(host, port)):
        _send_error(client, "403 Forbidden", f"Cockpit's sandbox does not allow {format_entry(host, port)}.")
        return
    is_tunnel = method == "CONNECT"
    proxy = select_proxy("https" if is_tunnel else "http", host)
    try:
        server = open_connection(*(proxy or (host, port)))
    except OSError as error:
        _send_error(client, "502 Bad Gateway", f"Cannot connect to {format_entry(*(proxy or (host, port)))}: {error}")
        return
    if is_tunnel and not proxy:
        client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        server.sendall(body)
    else:
        if not is_tunnel:  # a second request on this connection could name another host
            dropped_prefixes = ("connection:", "proxy-connection:" if proxy else "proxy-")
            headers = [line for line in headers if not line.lower().startswith(dropped_prefixes)]
            headers.append("Connection: close")
        if not proxy:
            target = "/" + target.split("://", 1)[-1].partition("/")[2]
        server.sendall("\r\n".join([f"{method} {target} {version}", *headers, "", ""]).encode("latin-1") + body)
    relay_streams(client, server)


def _send_error(client: socket.socket, status: str, message: str) -> None:
    client.sendall(f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{message}\n".encode())
