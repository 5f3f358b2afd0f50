"""The network allowlist of one repository: the hosts that the user named or allowed, and those that were learned."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from cockpit_tui.filesystem import write_text_atomically
from cockpit_tui.process.hosts import LOOKUP_ONLY_PORT, format_entry, is_entry_allowed, split_entry
from cockpit_tui.records.base import Record

MAX_STORED_BLOCKED_HOSTS = 200
MAX_HINTED_HOSTS = 5
_USER_HOSTS_FILE = "allowed-hosts"
_UNSAFE_CHARACTER_PATTERN = re.compile(r"[^\w./:@+\[\] -]")


class StoredHosts(Record):
    """A JSON file in the workspace, which no command can read or write."""

    base_digest: str = ""
    """Identifies the commit and the commands from which `check_hosts` were learned."""
    check_hosts: list[str] = []
    setup_hosts: list[str] = []
    """These accumulate, because a setup with a warm cache contacts nothing."""
    probed_managers: list[str] = []
    blocked_hosts: list[str] = []


@dataclass
class LearnedHosts:
    """The entries that commands contacted inside `Allowlist.learn_hosts`."""

    entries: list[str] = field(default_factory=list)
    is_active: bool = True
    """False after the block, for a task that was created inside it and inherited its context."""


_learned_hosts: ContextVar[LearnedHosts | None] = ContextVar("learned_hosts", default=None)


class Allowlist:
    def __init__(self, named_hosts: Iterable[str], directory: Path, *, is_enabled: bool) -> None:
        """Allow `named_hosts`, and the hosts that are stored in `directory`."""
        self.is_enabled = is_enabled
        self._named_hosts = list(named_hosts)
        self._directory = directory
        try:
            self.stored = StoredHosts.model_validate_json((directory / "hosts.json").read_bytes())
        except FileNotFoundError, ValueError:  # a power failure can leave the file empty
            self.stored = StoredHosts()

    @property
    def is_learning(self) -> bool:
        learned_hosts = _learned_hosts.get()
        return bool(learned_hosts and learned_hosts.is_active)

    def list_entries(self) -> list[str]:
        stored = self.stored
        entries = [*self._named_hosts, *stored.setup_hosts, *stored.check_hosts, *read_user_hosts(self._directory)]
        return list(dict.fromkeys(entries))

    def list_blocked_hosts(self) -> list[str]:
        """Return the entries that a command was refused, and that are still not allowed."""
        entries = self.list_entries()
        return [host for host in self.stored.blocked_hosts if not is_entry_allowed(host, entries)]

    @contextmanager
    def learn_hosts(self) -> Iterator[LearnedHosts]:
        """Allow and record all connections of the current task's commands, which must run only the user's own code."""
        learned_hosts = LearnedHosts()
        token = _learned_hosts.set(learned_hosts)
        try:
            yield learned_hosts
        finally:
            learned_hosts.is_active = False
            _learned_hosts.reset(token)

    def record_contacted_hosts(self, hosts: list[str], *, is_setup: bool) -> None:
        """Store the `hosts` of a command that ran inside `learn_hosts`."""
        connected_names = {name for name, port in map(split_entry, hosts) if port != LOOKUP_ONLY_PORT}
        hosts = [host for host in hosts if host not in {format_entry(n, LOOKUP_ONLY_PORT) for n in connected_names}]
        if is_setup:
            self.update_stored(setup_hosts=list(dict.fromkeys([*self.stored.setup_hosts, *hosts])))
        elif learned_hosts := _learned_hosts.get():
            learned_hosts.entries += [host for host in hosts if host not in learned_hosts.entries]

    def record_blocked_hosts(self, hosts: Iterable[str]) -> list[str]:
        """Store the `hosts` that a command was refused, and return those that are safe to display."""
        hosts = [host for host in hosts if not _UNSAFE_CHARACTER_PATTERN.search(host)]
        if new_hosts := [host for host in hosts if host not in self.stored.blocked_hosts]:
            self.update_stored(blocked_hosts=[*self.stored.blocked_hosts, *new_hosts][-MAX_STORED_BLOCKED_HOSTS:])
        return hosts

    def update_stored(self, **fields: object) -> None:
        if (stored := self.stored.model_copy(update=fields)) != self.stored:
            self.stored = stored
            self._directory.mkdir(parents=True, exist_ok=True)
            write_text_atomically(self._directory / "hosts.json", stored.model_dump_json())


def format_blocked_hint(hosts: list[str]) -> str:
    return "\n".join(
        f"The sandbox blocked {host}. To allow it: cockpit allow-host {host}" for host in hosts[:MAX_HINTED_HOSTS]
    )


def read_user_hosts(directory: Path) -> list[str]:
    """Return the entries that `add_user_hosts` stored. Another process may add some at any time."""
    path = directory / _USER_HOSTS_FILE
    return path.read_text(encoding="utf-8").splitlines() if path.exists() else []


def add_user_hosts(directory: Path, hosts: Iterable[str]) -> None:
    with (directory / _USER_HOSTS_FILE).open("a", encoding="utf-8") as file:
        file.writelines(f"{host}\n" for host in hosts)
        file.flush()
        os.fsync(file.fileno())
