"""A driver for the installed `cockpit` command on a pseudo-terminal."""

import fcntl
import os
import pty
import select
import struct
import subprocess
import termios
import time

from harness import COCKPIT_EXECUTABLE


class PseudoTerminal:
    def __init__(self, working_directory, config_path, *arguments, env, size=(100, 30)):
        self.master_fd, self.slave_fd = pty.openpty()
        column_count, row_count = size
        fcntl.ioctl(self.slave_fd, termios.TIOCSWINSZ, struct.pack("4H", row_count, column_count, 0, 0))
        self.initial_attributes = termios.tcgetattr(self.slave_fd)
        self._output = bytearray()
        self._search_offset = 0
        self.process = subprocess.Popen(
            [COCKPIT_EXECUTABLE, "--config", str(config_path), *arguments],
            cwd=working_directory,
            env={"TERM": "xterm-256color", "COLORTERM": "truecolor"} | env,
            stdin=self.slave_fd,
            stdout=self.slave_fd,
            stderr=self.slave_fd,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    @property
    def output_text(self):
        return self._output.decode(errors="replace")

    def _read_output(self, timeout_seconds):
        """Append one chunk to the output buffer. Return False if none arrives within `timeout_seconds`."""
        is_readable = bool(select.select([self.master_fd], [], [], max(0, timeout_seconds))[0])
        if is_readable:
            self._output += os.read(self.master_fd, 1 << 16)
        return is_readable

    def send_keys(self, keys):
        os.write(self.master_fd, keys.encode())

    def wait_for_text(self, text, timeout_seconds=90):
        """Wait until `text` is printed after the previous match."""
        deadline = time.monotonic() + timeout_seconds
        expected = text.encode()
        while (match_offset := self._output.find(expected, self._search_offset)) < 0:
            self._search_offset = max(self._search_offset, len(self._output) - len(expected))
            has_output = self._read_output(deadline - time.monotonic())
            assert has_output and time.monotonic() < deadline, f"{text!r} was not printed within {timeout_seconds} s"
        self._search_offset = match_offset + len(expected)

    def discard_output(self, duration_seconds):
        """Read output for `duration_seconds`, then clear the output buffer."""
        deadline = time.monotonic() + duration_seconds
        while self._read_output(deadline - time.monotonic()):
            self._output.clear()
        self._output.clear()
        self._search_offset = 0

    def wait_for_exit(self, timeout_seconds=90):
        """Read the remaining output, and return the exit code."""
        deadline = time.monotonic() + timeout_seconds
        while self.process.poll() is None or self._read_output(0):
            assert time.monotonic() < deadline, f"Cockpit did not exit within {timeout_seconds} s"
            self._read_output(0.05)
        return self.process.returncode

    def close_master(self):
        """Hang up the terminal. `master_fd` stays a valid descriptor, for `close`."""
        os.close(self.master_fd)
        self.master_fd = os.open(os.devnull, os.O_RDONLY)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master_fd)
        os.close(self.slave_fd)
