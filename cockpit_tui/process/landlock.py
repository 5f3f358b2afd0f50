"""The Linux sandbox backend. It makes Landlock's three system calls itself: compiled bindings lag behind Python."""

import os
import stat
import struct

from cockpit_tui.process.namespaces import invoke_syscall, libc

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446  # the same on every architecture but Alpha and MIPS
CREATE_RULESET_VERSION, PATH_BENEATH = 1, 1
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, MAKE_CHAR, MAKE_BLOCK, TRUNCATE, IOCTL_DEV = (
    1 << bit for bit in (0, 1, 2, 3, 6, 11, 14, 15)
)
RESOLVE_UNIX, MIN_RESOLVE_UNIX_ABI_VERSION = 1 << 16, 9  # connecting to another process's socket by its path
READ_RIGHTS = EXECUTE | READ_FILE | READ_DIR
WRITE_RIGHTS = ~(MAKE_CHAR | MAKE_BLOCK)  # by creating a device node, root could read the whole disk
FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX
RIGHT_COUNT_BY_ABI_VERSION = {1: 13, 2: 14, 3: 15, 4: 15}
"""The number of access rights in each Landlock ABI version. Later versions have all 16 that are used here."""
SCOPE_FLAGS, MIN_SCOPE_ABI_VERSION = 0b11, 6  # signals and abstract sockets reach only the command's own processes
PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 24, 38
DROPPED_CAPABILITIES = {
    "DAC_READ_SEARCH": 2, "NET_ADMIN": 12, "SYS_MODULE": 16, "SYS_RAWIO": 17, "SYS_ADMIN": 21, "PERFMON": 38, "BPF": 39,
}  # fmt: skip
"""With these, root could leave its namespaces, or read Cockpit's keys from /proc despite Landlock."""


def is_supported() -> bool:
    try:
        return get_abi_version() > 0
    except OSError:
        return False


def get_abi_version() -> int:
    """Return the kernel's Landlock ABI version. Raises `OSError` if Landlock is unavailable."""
    return invoke_syscall(CREATE_RULESET, 0, 0, CREATE_RULESET_VERSION)


def restrict_process(readable_paths: list[str], writable_paths: list[str], hosts: list[str] | None = None) -> None:
    """Restrict this process and its future children to the given paths, and to the Unix sockets among `hosts`.

    Paths that do not exist are ignored. If `hosts` is None, every socket is allowed.
    """
    abi_version = get_abi_version()
    supported_rights = (1 << RIGHT_COUNT_BY_ABI_VERSION.get(abi_version, 16)) - 1
    if hosts is not None and abi_version >= MIN_RESOLVE_UNIX_ABI_VERSION:
        supported_rights |= RESOLVE_UNIX
    socket_paths = [entry for entry in hosts or [] if entry.startswith("/") and supported_rights & RESOLVE_UNIX]
    scope_flags = SCOPE_FLAGS if abi_version >= MIN_SCOPE_ABI_VERSION else 0
    ruleset_attributes = struct.pack("=QQQ", supported_rights, 0, scope_flags)
    ruleset_fd = invoke_syscall(CREATE_RULESET, ruleset_attributes, len(ruleset_attributes), 0)
    for paths, rights in ((readable_paths, READ_RIGHTS), (writable_paths, WRITE_RIGHTS), (socket_paths, RESOLVE_UNIX)):
        for path in filter(os.path.exists, paths):
            _add_path_rule(ruleset_fd, path, rights & supported_rights)
    for capability in DROPPED_CAPABILITIES.values():
        libc.prctl(PR_CAPBSET_DROP, capability, 0, 0, 0)
    libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    invoke_syscall(RESTRICT_SELF, ruleset_fd, 0)
    os.close(ruleset_fd)


def _add_path_rule(ruleset_fd: int, path: str, rights: int) -> None:
    path_fd = os.open(path, os.O_PATH)
    if not stat.S_ISDIR(os.fstat(path_fd).st_mode):
        rights &= FILE_RIGHTS
    invoke_syscall(ADD_RULE, ruleset_fd, PATH_BENEATH, struct.pack("=Qi", rights, path_fd), 0)
    os.close(path_fd)
