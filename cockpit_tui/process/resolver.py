"""The DNS server of a command's network namespace. A name that is not allowed never leaves the machine."""

import socket
import struct
from contextlib import suppress

from cockpit_tui.process.hosts import LOOKUP_ONLY_PORT, HostPolicy, format_entry, normalize_host

DNS_PORT = 53
TYPE_A, TYPE_AAAA, TYPE_PTR = 1, 28, 12
RESPONSE_FLAGS, SERVER_FAILURE, NAME_ERROR = 0x8180, 2, 3
IP_FREEBIND = 15
MAX_ANSWER_COUNT = 8
UPSTREAM_TIMEOUT_SECONDS = 5
_HOST_NAME_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789-_.")


def read_config_lines(path: str) -> list[list[str]]:
    """Return the fields of each line of `path` that has at least two."""
    with suppress(OSError), open(path, "rb") as file:
        lines = (line.partition(b"#")[0].decode(errors="replace").split() for line in file)
        return [fields for fields in lines if len(fields) > 1]
    return []


def list_name_servers() -> list[str]:
    lines = read_config_lines("/etc/resolv.conf")
    return [fields[1] for fields in lines if fields[0] == "nameserver"][:3] or ["127.0.0.1"]


def create_socket(address: str, socket_type: int) -> socket.socket:
    return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket_type)


def bind_name_servers() -> list[socket.socket]:
    """Bind a UDP socket to the address of each of the system's name servers, in the current network namespace."""
    servers = []
    for address in list_name_servers():
        with suppress(OSError):
            server = create_socket(address, socket.SOCK_DGRAM)
            server.setsockopt(socket.IPPROTO_IP, IP_FREEBIND, 1)
            server.bind((address, DNS_PORT))
            servers.append(server)
    return servers


class Resolver:
    """Answers one command's queries, and records the names of each address for its later connections."""

    def __init__(self, policy: HostPolicy, proxy_hosts: list[str]) -> None:
        self._policy = policy
        self._unrecorded_names = {*proxy_hosts, socket.gethostname().lower()}
        self._names_by_address: dict[str, list[str]] = {}

    def list_names(self, address: str) -> list[str]:
        """Return the names that resolved to `address`, the latest first, and then its names in /etc/hosts."""
        lines = read_config_lines("/etc/hosts")
        static_names = [normalize_host(name) for fields in lines if fields[0] == address for name in fields[1:]]
        return [*self._names_by_address.get(address, []), *static_names]

    def answer_query(self, server: socket.socket, query: bytes, client_address: tuple[object, ...]) -> None:
        labels, offset = [], 12
        while length := query[offset]:
            labels.append(query[offset + 1 : offset + 1 + length].decode("latin-1"))
            offset += length + 1
        record_type = int.from_bytes(query[offset + 1 : offset + 3])
        name = None if record_type == TYPE_PTR else self._authorize_name(".".join(labels).lower())
        response_code, addresses = NAME_ERROR, list[str]()
        if name and record_type not in (TYPE_A, TYPE_AAAA):
            server.sendto(_forward_query(query), client_address)
            return
        if name:
            response_code, addresses = self._resolve_name(name, record_type)
        response = query[:2] + struct.pack("!5H", RESPONSE_FLAGS | response_code, 1, len(addresses), 0, 0)
        response += query[12 : offset + 5]
        for address in addresses:
            data = socket.inet_pton(socket.AF_INET if record_type == TYPE_A else socket.AF_INET6, address)
            response += struct.pack("!HHHIH", 0xC00C, record_type, 1, 60, len(data)) + data
        server.sendto(response, client_address)

    def _authorize_name(self, name: str) -> str | None:
        """Return `name`, with or without its search domain, if it is allowed. Otherwise record it as blocked."""
        if not name or not _HOST_NAME_CHARACTERS.issuperset(name):
            return None
        if name.endswith(".localhost"):
            return "localhost"
        lines = read_config_lines("/etc/resolv.conf")
        domains = [domain for fields in lines if fields[0] in ("search", "domain") for domain in fields[1:]]
        short_name = min((name.removesuffix(f".{normalize_host(domain)}") for domain in domains), key=len, default=name)
        for candidate in (name, short_name):
            if candidate in self._unrecorded_names or self._policy.is_allowed(candidate):
                return candidate
        self._policy.record_entry(short_name)
        return None

    def _resolve_name(self, name: str, record_type: int) -> tuple[int, list[str]]:
        """Return the response code, and the addresses of `record_type`. IPv6 is offered only in the absence of IPv4."""
        if self._policy.is_learning and name not in self._unrecorded_names:  # also if it fails, as a test may expect
            self._policy.record_entry(format_entry(name, LOOKUP_ONLY_PORT))
        try:
            results = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
        except socket.gaierror as error:
            return SERVER_FAILURE if error.errno == socket.EAI_AGAIN else NAME_ERROR, []
        addresses = list(dict.fromkeys(str(result[4][0]) for result in results))
        ipv4_addresses = [address for address in addresses if ":" not in address]
        addresses = ipv4_addresses if record_type == TYPE_A else [] if ipv4_addresses else addresses
        for address in addresses:
            other_names = [other for other in self._names_by_address.get(address, []) if other != name]
            self._names_by_address[address] = [name, *other_names]
        return 0, addresses[:MAX_ANSWER_COUNT]


def _forward_query(query: bytes) -> bytes:
    address = list_name_servers()[0]
    with create_socket(address, socket.SOCK_DGRAM) as upstream:
        upstream.settimeout(UPSTREAM_TIMEOUT_SECONDS)
        upstream.connect((address, DNS_PORT))
        upstream.send(query)
        return upstream.recv(1 << 16)
