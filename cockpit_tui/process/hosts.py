"""Allowlist entries: `HOST`, `HOST:PORT`, `*.DOMAIN`, or the absolute path of a Unix socket or of its directory.

Supervisors import this module, so it imports nothing that is slow to load.
"""

import os

LOCALHOST = "localhost"
LOOKUP_ONLY_PORT = 0
"""The port of an entry that allows the DNS lookup of its host, and no connection."""
_LOCALHOST_ALIASES = ("127.0.0.1", "::1", "0.0.0.0", "::")


def normalize_host(host: str) -> str:
    host = host.strip("[]").rstrip(".").lower()
    return LOCALHOST if host in _LOCALHOST_ALIASES else host


def is_loopback(host: str) -> bool:
    host = normalize_host(host)
    return host == LOCALHOST or (host.startswith("127.") and host.replace(".", "").isdecimal())


def split_entry(entry: str) -> tuple[str, int | None]:
    """Return the normalized host of `entry`, and its port or None."""
    host, _, port = entry.rpartition(":")
    if host and port.isdecimal() and (":" not in host or host.endswith("]")):
        return normalize_host(host), int(port)
    return normalize_host(entry), None


def format_entry(host: str, port: int | None) -> str:
    host = normalize_host(host)
    if port is None:
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_entry_allowed(entry: str, allowed_entries: list[str]) -> bool:
    """Return whether one of `allowed_entries` covers `entry`. An `entry` without a port is a DNS lookup."""
    if entry.startswith("/"):
        paths = (os.path.realpath(path) for path in allowed_entries if path.startswith("/"))
        return any(f"{entry}/".startswith(f"{path.rstrip('/')}/") for path in paths)
    host, port = split_entry(entry)
    return any(
        (host == allowed_host or (allowed_host.startswith("*.") and host.endswith(allowed_host[1:])))
        and (port is None or allowed_port in (None, port))
        for allowed_host, allowed_port in map(split_entry, allowed_entries)
    )


class HostPolicy:
    """The allowlist of one command, with the entries that the command contacted and those that it was refused."""

    MAX_RECORDED_ENTRIES = 500

    def __init__(self, allowed_entries: list[str], *, is_learning: bool) -> None:
        self.allowed_entries = allowed_entries
        self.is_learning = is_learning
        self.contacted: list[str] = []
        self.blocked: list[str] = []

    def is_allowed(self, entry: str) -> bool:
        return self.is_learning or is_entry_allowed(entry, self.allowed_entries)

    def record_entry(self, entry: str) -> bool:
        """Record `entry` as contacted or as blocked, and return whether it is allowed."""
        is_allowed = self.is_allowed(entry)
        entries = self.contacted if is_allowed else self.blocked
        if entry not in entries and len(entries) < self.MAX_RECORDED_ENTRIES:
            entries.append(entry)
        return is_allowed
