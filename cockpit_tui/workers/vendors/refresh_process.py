"""The process that runs an agent's program once on the user's own login, so that the program refreshes it.

It reads a JSON request from stdin. It outlives a killed Cockpit, by at most the two timeouts: between the vendor's
response and the program's write, the only valid refresh token is in the program's memory.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

REQUEST_ID = "cockpit-refresh"
"""The ID of the last request to the program. Its stdin is closed when it has printed this."""
RESPONSE_TIMEOUT_SECONDS = 90
EXIT_TIMEOUT_SECONDS = 10


def run_program(argv: list[str], env: dict[str, str], stdin: str, directory: str) -> None:
    """Run `argv` in `directory` until it has answered the requests in `stdin`."""
    with subprocess.Popen(
        argv,
        cwd=directory,
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        process_group=0,
    ) as process:
        assert process.stdin and process.stdout
        stdout, has_responded = process.stdout, threading.Event()

        def read_responses() -> None:
            with suppress(ValueError):  # stdout is closed
                for line in stdout:
                    if REQUEST_ID.encode() in line:
                        has_responded.set()
            has_responded.set()

        threading.Thread(target=read_responses, daemon=True).start()
        with suppress(BrokenPipeError):
            process.stdin.write(stdin.encode())
        if not stdin:
            process.stdin.close()
        has_responded.wait(RESPONSE_TIMEOUT_SECONDS)
        process.stdin.close()
        try:
            process.wait(EXIT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)


def refresh_login(request: dict[str, Any]) -> None:
    """Run the program of `request`, unless another Cockpit has refreshed the login while this one waited for it."""
    directory = request["directory"]
    os.makedirs(directory, exist_ok=True)
    with suppress(OSError):  # a network file system may not lock directories, and the program has a lock too
        fcntl.flock(os.open(directory, os.O_RDONLY), fcntl.LOCK_EX)
    if get_modification_time(request["login_path"]) == request["modification_time"]:
        run_program(request["argv"], request["env"], request["stdin"], directory)


def get_modification_time(path: str) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_mtime_ns
    return None


if __name__ == "__main__":
    refresh_login(json.load(sys.stdin))
