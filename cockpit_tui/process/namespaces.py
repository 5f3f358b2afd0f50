"""The Linux namespaces of a command: its own process IDs, terminals and network, and read-only mounts."""

import ctypes
import fcntl
import os
import socket
import struct
from contextlib import suppress

OPEN_TREE, MOVE_MOUNT, MOUNT_SETATTR = 428, 429, 442  # the same on every architecture but Alpha and MIPS
AT_FDCWD, AT_RECURSIVE = -100, 0x8000
OPEN_TREE_CLONE, MOVE_MOUNT_F_EMPTY_PATH, MOUNT_ATTR_RDONLY = 1, 4, 1
MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_REC, MS_SLAVE = 2, 4, 8, 1 << 14, 1 << 19
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
RTM_NEWADDR, RTM_NEWROUTE, NLM_CREATE_REQUEST = 20, 24, 0x401
RT_TABLE_LOCAL, RTPROT_BOOT, RT_SCOPE_HOST, RTN_LOCAL, RTA_OIF, IFA_LOCAL = 255, 3, 254, 2, 4, 2
LOOPBACK_INDEX = 1
INTERFACE_ADDRESS = "198.18.0.1"  # without an address other than 127.0.0.1, `AI_ADDRCONFIG` lookups fail
libc = ctypes.CDLL(None, use_errno=True)


def invoke_syscall(*arguments: int | bytes | ctypes.Array[ctypes.c_char]) -> int:
    c_arguments = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result = int(libc.syscall(*c_arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"system call {arguments[0]!r}: {os.strerror(ctypes.get_errno())}")
    return result


def unshare_process_ids() -> None:
    """Make the next child the init process of a PID namespace, with the capabilities to create the other namespaces.

    The kernel kills every process in the namespace when that child exits, however it does.
    """
    try:
        os.unshare(os.CLONE_NEWPID)  # root needs no user namespace, in which it would lose access to others' files
    except PermissionError:
        user_id, group_id = os.geteuid(), os.getegid()
        os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWPID)
        _write_file("/proc/self/setgroups", "deny")
        _write_file("/proc/self/uid_map", f"{user_id} {user_id} 1")
        _write_file("/proc/self/gid_map", f"{group_id} {group_id} 1")


def randomize_next_process_id() -> None:
    """Number this PID namespace's processes from a random value, because programs name shared files by process ID."""
    with suppress(OSError), open("/proc/sys/kernel/pid_max", "rb") as file:
        half_range = int(file.read()) // 2
        _write_file("/proc/sys/kernel/ns_last_pid", str(half_range + int.from_bytes(os.urandom(4)) % (half_range // 2)))


def isolate_mounts(writable_paths: list[str]) -> None:
    """Make every mount read-only except `writable_paths`, and mount a private /proc, /dev/pts and /dev/shm.

    Landlock does not restrict chmod, chown or utime, and a read-only mount does.
    """
    os.unshare(os.CLONE_NEWNS)
    _mount_file_system("none", "/", MS_REC | MS_SLAVE)
    real_paths = {os.path.realpath(path) for path in writable_paths if os.path.isdir(path) or os.path.isfile(path)}
    trees = {path: clone_mount_tree(path) for path in sorted(real_paths - {"/", "/dev/pts", "/dev/shm"})}
    if "/" not in real_paths:
        attributes = struct.pack("=QQQQ", MOUNT_ATTR_RDONLY, 0, 0, 0)
        invoke_syscall(MOUNT_SETATTR, AT_FDCWD, b"/", AT_RECURSIVE, attributes, len(attributes))
    for path, tree_fd in trees.items():
        attach_mount_tree(tree_fd, path)
    _mount_file_system("proc", "/proc", MS_NOSUID | MS_NODEV | MS_NOEXEC)
    _mount_file_system("devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620")
    if os.path.isdir("/dev/shm") and not any(path.startswith("/dev/shm/") for path in real_paths):
        mount_tmpfs("/dev/shm")


def clone_mount_tree(path: str) -> int:
    """Return a descriptor of a detached bind mount of `path` and the mounts below it."""
    return invoke_syscall(OPEN_TREE, AT_FDCWD, os.fsencode(path), OPEN_TREE_CLONE | AT_RECURSIVE | os.O_CLOEXEC)


def attach_mount_tree(tree_fd: int, path: str) -> None:
    invoke_syscall(MOVE_MOUNT, tree_fd, b"", AT_FDCWD, os.fsencode(path), MOVE_MOUNT_F_EMPTY_PATH)


def mount_tmpfs(path: str) -> None:
    _mount_file_system("tmpfs", path, MS_NOSUID | MS_NODEV)


def isolate_network() -> None:
    """Enter a network namespace in which every address is local, so that the gateway can listen on any of them."""
    os.unshare(os.CLONE_NEWNET)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as netlink:
        fcntl.ioctl(netlink, SIOCSIFFLAGS, struct.pack("=16sH22x", b"lo", IFF_UP))
        address = socket.inet_aton(INTERFACE_ADDRESS)
        requests = [
            (RTM_NEWADDR, struct.pack("=4BIHH4s", socket.AF_INET, 32, 0, 0, LOOPBACK_INDEX, 8, IFA_LOCAL, address))
        ]
        for family in (socket.AF_INET, socket.AF_INET6):
            route = struct.pack("=8BI", family, 0, 0, 0, RT_TABLE_LOCAL, RTPROT_BOOT, RT_SCOPE_HOST, RTN_LOCAL, 0)
            requests.append((RTM_NEWROUTE, route + struct.pack("=HHI", 8, RTA_OIF, LOOPBACK_INDEX)))
        for message_type, body in requests:
            netlink.send(struct.pack("=IHHII", 16 + len(body), message_type, NLM_CREATE_REQUEST, 0, 0) + body)
    with suppress(OSError):  # the namespace is private, so a test's server may listen on port 80
        _write_file("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")


def _mount_file_system(file_system: str, target: str, flags: int, options: str = "") -> None:
    name = file_system.encode()
    if libc.mount(name, target.encode(), name, ctypes.c_ulong(flags), options.encode()):
        raise OSError(ctypes.get_errno(), f"mount {target}: {os.strerror(ctypes.get_errno())}")


def _write_file(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())
