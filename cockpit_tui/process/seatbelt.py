"""The macOS sandbox backend, built on nono."""

import os

import nono_py

from cockpit_tui.process.hosts import is_loopback, split_entry

# Operations that Landlock permits and nono's profile denies: Python's multiprocessing, terminals, /dev/stdout and
# `<(…)`, testing whether a file exists, and the service and lock files with which Apple's Security framework verifies
# a certificate or finds a keychain.
BASE_PROFILE_RULES = (
    "(allow ipc-posix-sem*)",
    "(allow ipc-posix-shm*)",
    '(allow file-read* file-write* (regex #"^/dev/(ttys[0-9]+|fd(/[0-9]+)?|std(in|out|err))$"))',
    "(allow file-read-metadata)",
    '(allow mach-lookup (global-name "com.apple.SecurityServer"))',
    '(allow file-read* file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/C/mds(/|$)"))',
)
PROXIED_PORTS = (80, 443)
KEYCHAIN_DIRECTORY = "Library/Keychains"
KEYCHAIN_SERVICES = ("securityd", "security.keychaind", "secd", "security.agent")


def is_supported() -> bool:
    return bool(nono_py.is_supported())


def restrict_process(readable_paths: list[str], writable_paths: list[str], hosts: list[str] | None = None) -> None:
    """Restrict this process and its future children to the given paths and, unless it is None, to `hosts`."""
    capabilities = build_capability_set(readable_paths, writable_paths)
    if hosts is not None:
        capabilities.block_network()
        for rule in build_network_rules(writable_paths, hosts):
            capabilities.platform_rule(rule)
    nono_py.apply(capabilities)


def build_network_rules(writable_paths: list[str], hosts: list[str]) -> list[str]:
    """Return the rules for loopback, which has the gateway's proxy and the tests' servers, and for `hosts`.

    Seatbelt cannot name a remote host. HTTP is filtered by the proxy, and another port of `hosts` is open to any host.
    """
    socket_paths = [os.path.realpath(path) for path in (*writable_paths, *hosts) if path.startswith("/")]
    endpoints = [split_entry(entry) for entry in hosts if not entry.startswith("/")]
    ports = sorted({port for host, port in endpoints if port and port not in PROXIED_PORTS and not is_loopback(host)})
    if ports:  # a direct connection needs a DNS lookup
        socket_paths.append("/private/var/run/mDNSResponder")
    quoted_paths = [path.replace("\\", "\\\\").replace('"', '\\"') for path in socket_paths]
    return [
        "(allow system-socket)",
        '(allow network-bind network-inbound (local ip "*:*"))',
        '(allow network-outbound (remote ip "localhost:*"))',
        *(f'(allow network-outbound (remote tcp "*:{port}"))' for port in ports),
        *(f'(allow network-bind network-inbound network-outbound (subpath "{path}"))' for path in quoted_paths),
    ]


def build_capability_set(readable_paths: list[str], writable_paths: list[str]) -> nono_py.CapabilitySet:
    capabilities = nono_py.CapabilitySet()
    for paths, mode in ((readable_paths, nono_py.AccessMode.READ), (writable_paths, nono_py.AccessMode.READ_WRITE)):
        for path in filter(os.path.exists, paths):
            if os.path.isdir(path):
                capabilities.allow_path(path, mode)
            else:
                capabilities.allow_file(path, mode)
    for rule in build_profile_rules(writable_paths):
        capabilities.platform_rule(rule)
    return capabilities


def build_profile_rules(writable_paths: list[str]) -> list[str]:
    """Return the Seatbelt rules, which allow the Keychain services only if `writable_paths` has their directory.

    By default, nono allows them for any process that can read /Library.
    """
    action = "allow" if any(path.endswith(KEYCHAIN_DIRECTORY) for path in writable_paths) else "deny"
    return [
        *BASE_PROFILE_RULES,
        *(f'({action} mach-lookup (global-name "com.apple.{name}"))' for name in KEYCHAIN_SERVICES),
    ]
