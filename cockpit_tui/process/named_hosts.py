"""The loopback ports, sockets and databases that the user's variables and `copy` files name."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from cockpit_tui.process.hosts import LOCALHOST, format_entry, is_loopback, split_entry

MAX_SETTINGS_FILE_BYTES = 256 << 10
_DATABASE_PORTS = {
    "postgres": 5432, "pg": 5432, "mysql": 3306, "mariadb": 3306, "redis": 6379, "valkey": 6379, "mongo": 27017,
    "amqps": 5671, "amqp": 5672, "rabbit": 5672, "mssql": 1433, "sqlserver": 1433, "oracle": 1521, "memcache": 11211,
    "cassandra": 9042, "clickhouse": 9000, "cockroach": 26257, "neo4j": 7687, "bolt": 7687, "nats": 4222,
    "kafka": 9092, "elastic": 9200, "opensearch": 9200,
}  # fmt: skip
_WEB_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}
_DATABASE_NAME_PATTERN = re.compile(rf"(?i)(?:^|[_.])(?:db(?![a-z])|database|{'|'.join(_DATABASE_PORTS)})")
_URL_PATTERN = re.compile(r"(?i)\b([a-z][a-z0-9+]{0,30})://(?:[^/\s\"']*@)?([\w.:,\[\]*-]+)")
_ENDPOINT_PATTERN = re.compile(r"(?<![\w./-])(?:[a-zA-Z][\w.-]*|\d+(?:\.\d+){3}|\[::1\]):\d{2,5}\b(?!@)")
_SOCKET_PATTERN = re.compile(r"(?:unix:(?://)?|(?:host|socket)=|unix\()(/[^\s&?\"')]+)")
_HOST_PATTERN = re.compile(r"[\w.-]+|::1")
_ASSIGNMENT_PATTERN = re.compile(
    r"""^\W*(?:export +)?([\w.-]+)["']?[ \t]*[=:][ \t]*["']?([^\s"'][^"'\n]*)""", re.MULTILINE
)


def find_url_hosts(text: str) -> list[str]:
    """Return an allowlist entry for each HTTP or WebSocket URL in `text`."""
    urls = [(scheme.lower().rpartition("+")[2], authority) for scheme, authority in _URL_PATTERN.findall(text)]
    endpoints = [(scheme, *split_entry(authority)) for scheme, authority in urls if scheme in _WEB_PORTS]
    return [format_entry(host, port or _WEB_PORTS[scheme]) for scheme, host, port in endpoints if "*" not in host]


def find_hosts_in_variables(variables: Mapping[str, str]) -> list[str]:
    return list(_iter_hosts(list(variables.items())))


def find_hosts_in_files(paths: Iterable[Path]) -> list[str]:
    """Return the entries that the settings files at or below `paths` name (dotenv, INI, TOML, YAML or JSON)."""
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    texts = [file.read_text(errors="replace") for file in files if file.stat().st_size <= MAX_SETTINGS_FILE_BYTES]
    uncommented_texts = [re.sub(r"(?m)(?:^|[ \t])#.*", "", text) for text in texts]
    split_texts = [re.sub(r',\s*(?=")|\{(?=\s*")', "\n", text) for text in uncommented_texts]  # JSON on one line
    return [entry for text in split_texts for entry in _iter_hosts(_ASSIGNMENT_PATTERN.findall(text))]


def _iter_hosts(assignments: list[tuple[str, str]]) -> Iterator[str]:
    values = {name.upper(): value.strip(" ,\r") for name, value in assignments}
    for name, value in ((name.upper(), value.strip(" ,\r")) for name, value in assignments):
        if re.search(r"HOOK|_PROXY$", name):
            continue
        is_database = bool(_DATABASE_NAME_PATTERN.search(name))
        yield from _SOCKET_PATTERN.findall(unquote(value))
        yield from _iter_address_hosts(value, is_database=is_database)
        if name.endswith("PORT") and value.isdecimal() and not re.search(r"(RE|SUP|EX|IM)PORT$", name):
            yield format_entry(LOCALHOST, int(value))
        elif is_database and value.startswith("/") and re.search(r"(HOST|SOCKET|UNIX_PORT)$", name):
            yield value
        elif name.endswith("HOST") and is_database and _HOST_PATTERN.fullmatch(value):
            port = values.get(name.removesuffix("HOST") + "PORT", "")
            ports = [int(port)] if port.isdecimal() else _list_default_ports(name) or _list_default_ports("pg mysql")
            yield from (format_entry(value, port) for port in ports)
        if is_database and re.match(r"postgres\w*(\+\w+)?://([^/]*@)?/", value):  # libpq's default sockets
            yield from ("/var/run/postgresql", "/tmp/.s.PGSQL.5432")


def _iter_address_hosts(value: str, *, is_database: bool) -> Iterator[str]:
    """Yield the URLs and HOST:PORT pairs of `value` that are on loopback, or are databases."""
    for scheme, authorities in _URL_PATTERN.findall(value):
        database_ports = _list_default_ports(scheme)
        for host, port in map(split_entry, authorities.split(",")):
            port = port or next(iter(database_ports), _WEB_PORTS.get(scheme.lower()))
            if port and "*" not in host and (database_ports or is_database or is_loopback(host)):
                yield format_entry(host, port)
                if scheme.endswith("+srv"):  # DNS lists the servers, which are in the same domain
                    yield format_entry(f"*.{host.split('.', host.count('.') > 1)[-1]}", port)
    for host, port in map(split_entry, _ENDPOINT_PATTERN.findall(value)):
        if is_loopback(host) or (is_database and "://" not in value and "." in host):
            yield format_entry(host, port)
    if is_database and (match := re.search(r"(?i)\b(?:host|server)=([\w.-]+)", value)):
        port_match = re.search(r"(?i)\bport=(\d+)", value)
        yield format_entry(match[1], int(port_match[1]) if port_match else _DATABASE_PORTS["postgres"])


def _list_default_ports(text: str) -> list[int]:
    return [port for name, port in _DATABASE_PORTS.items() if name in text.lower()]
