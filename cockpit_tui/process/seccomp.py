"""A seccomp filter that suspends each `connect` call of a command until its supervisor has answered."""

import ctypes
import fcntl
import os
import socket
import struct
from contextlib import suppress

from cockpit_tui.process.namespaces import invoke_syscall, libc

# The audit architecture, and the numbers of `seccomp` and `connect`.
_NUMBERS_BY_MACHINE = {
    "x86_64": (0xC000003E, 317, 42),
    "aarch64": (0xC00000B7, 277, 203),
    "riscv64": (0xC00000F3, 277, 203),
}
PR_SET_NO_NEW_PRIVS, SET_MODE_FILTER = 38, 1
FLAG_SPEC_ALLOW, FLAG_NEW_LISTENER, FLAG_WAIT_KILLABLE_RECV = 4, 8, 32
BPF_LOAD, BPF_JUMP_IF_EQUAL, BPF_RETURN = 0x20, 0x15, 0x06
RETURN_NOTIFY, RETURN_ALLOW = 0x7FC00000, 0x7FFF0000
IOCTL_RECEIVE, IOCTL_SEND, RESPONSE_CONTINUE = 0xC0502100, 0xC0182101, 1
MAX_ADDRESS_BYTES = 128


def install_connect_filter() -> int:
    """Filter this process and its future children, and return the descriptor that receives their `connect` calls."""
    if os.uname().machine not in _NUMBERS_BY_MACHINE:
        raise OSError(f"no seccomp filter is defined for {os.uname().machine}")
    architecture, seccomp_number, connect_number = _NUMBERS_BY_MACHINE[os.uname().machine]
    instructions = [
        (BPF_LOAD, 0, 0, 4),
        (BPF_JUMP_IF_EQUAL, 0, 3, architecture),
        (BPF_LOAD, 0, 0, 0),
        (BPF_JUMP_IF_EQUAL, 0, 1, connect_number),
        (BPF_RETURN, 0, 0, RETURN_NOTIFY),
        (BPF_RETURN, 0, 0, RETURN_ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *fields) for fields in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    flags = FLAG_SPEC_ALLOW | FLAG_NEW_LISTENER
    try:
        return invoke_syscall(seccomp_number, SET_MODE_FILTER, flags | FLAG_WAIT_KILLABLE_RECV, program)
    except OSError:  # that flag needs Linux 5.19
        return invoke_syscall(seccomp_number, SET_MODE_FILTER, flags, program)


class ConnectCall:
    """One suspended `connect` call. The caller can still rewrite its address, so this alone is no security boundary."""

    def __init__(self, listener_fd: int, proc_fd: int) -> None:
        """Receive the next call from `listener_fd`. `proc_fd` is the /proc of the caller's PID namespace."""
        notification = bytearray(80)
        fcntl.ioctl(listener_fd, IOCTL_RECEIVE, notification)
        self._id, self._pid, self._socket_fd, pointer, length = struct.unpack_from("=QI20xQQI", notification)
        self._listener_fd = listener_fd
        self._proc_path = f"/proc/self/fd/{proc_fd}/{self._pid}"
        self._is_answered = False
        buffer = ctypes.create_string_buffer(MAX_ADDRESS_BYTES)
        length = min(length, MAX_ADDRESS_BYTES)
        local, remote = struct.pack("PN", ctypes.addressof(buffer), length), struct.pack("PN", pointer, length)
        libc.process_vm_readv(self._pid, local, ctypes.c_ulong(1), remote, ctypes.c_ulong(1), ctypes.c_ulong(0))
        self._address = buffer.raw
        self._family = struct.unpack_from("=H", self._address)[0]

    def get_tcp_address(self) -> tuple[str, int] | None:
        """Return the IP address and the port, or None if this is not a TCP connection."""
        if self._family not in (socket.AF_INET, socket.AF_INET6):
            return None
        with suppress(OSError):
            if b"TCP" not in os.getxattr(f"{self._proc_path}/fd/{self._socket_fd}", "system.sockprotoname"):
                return None
        packed_address = self._address[4:8] if self._family == socket.AF_INET else self._address[8:24]
        address = socket.inet_ntop(self._family, packed_address)
        return address.removeprefix("::ffff:") if "." in address else address, int.from_bytes(self._address[2:4])

    def get_socket_path(self) -> str | None:
        """Return the real path of the Unix socket, or None if the address is not a path."""
        path = os.fsdecode(self._address[2:].partition(b"\0")[0])
        if self._family != socket.AF_UNIX or not path:
            return None
        if path.startswith("/proc/self/"):
            return os.path.realpath(self._proc_path + path.removeprefix("/proc/self"))
        return os.path.realpath(os.path.join(f"{self._proc_path}/cwd", path))

    def send_answer(self, error_number: int = 0) -> None:
        """Fail the call with `error_number`, or let it continue. Only the first answer counts."""
        if not self._is_answered:
            self._is_answered = True
            response = struct.pack("=QqiI", self._id, 0, -error_number, 0 if error_number else RESPONSE_CONTINUE)
            with suppress(OSError):  # the caller was killed
                fcntl.ioctl(self._listener_fd, IOCTL_SEND, response)
