"""The user's OAuth login to a vendor. Its refresh token never reaches a seat.

A refresh token is single-use, so only the vendor's own program spends it: outside the sandbox, on the user's own file
and under its own lock. Seats therefore need no host of a token endpoint.
"""

import asyncio
import json
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from cockpit_tui.workers.vendors import refresh_process
from cockpit_tui.workers.vendors.settings import read_settings

REFRESH_MARGIN_SECONDS = 299
"""All three programs refresh an access token that expires within five minutes, and no other."""
RETRY_INTERVAL_SECONDS = 30
FORCED_REFRESH_INTERVAL_SECONDS = 600
"""A server that rejects every access token must not cause a loop of refreshes."""


@dataclass(frozen=True)
class AccessToken:
    value: str = field(repr=False)
    expiry_time: float | None
    """In epoch seconds, if known."""

    @property
    def is_expiring(self) -> bool:
        return self.expiry_time is not None and self.expiry_time - time.time() < REFRESH_MARGIN_SECONDS


@dataclass(frozen=True)
class RefreshCommand:
    """The invocation with which a program refreshes its login, without a model call."""

    arguments: list[str]
    env: dict[str, str]
    requests: list[dict[str, Any]]
    """The JSON lines for its stdin. The last, if any, has the ID `refresh_process.REQUEST_ID`."""


class OAuthLogin:
    """One login, shared by the seats of a worker. Subclasses know a vendor's file format and refresh command."""

    def __init__(self, path: Path, argv: list[str], env: dict[str, str]) -> None:
        """Create the login that is stored at `path`. `argv` and `env` start the program as the user would."""
        self.path, self._argv, self._env = path, argv, env
        self._refresh_task: asyncio.Task[None] | None = None
        self._retry_time = self._forced_refresh_time = 0.0

    def parse_access_token(self, content: dict[str, Any]) -> AccessToken:
        """Return the access token in the login's `content`. Malformed content may raise any lookup or type error."""
        raise NotImplementedError

    def build_refresh_command(self, *, is_forced: bool) -> RefreshCommand:
        """Return the command. `is_forced` means that the access token was rejected although it has not expired."""
        raise NotImplementedError

    def read_content(self, *, allow_cached: bool = True) -> dict[str, Any]:
        return read_settings(self.path)

    def read_access_token(self) -> AccessToken | None:
        """Return the current access token, or None if the file is missing or partially written."""
        with suppress(LookupError, TypeError, ValueError, AttributeError):
            return self.parse_access_token(self.read_content())
        return None

    async def get_access_token(self, rejected_token: str | None = None) -> AccessToken | None:
        """Return the access token, after a refresh if it is about to expire or is `rejected_token`."""
        modification_time = refresh_process.get_modification_time(str(self.path))
        token = self.read_access_token()
        if token and (token.is_expiring or token.value == rejected_token):
            earliest_time = self._retry_time if token.is_expiring else self._forced_refresh_time
            if not self._refresh_task and time.monotonic() >= earliest_time:
                self._refresh_task = asyncio.create_task(self._refresh_login(token, modification_time))
            if self._refresh_task:
                await asyncio.shield(self._refresh_task)
            return self.read_access_token()
        return token

    async def _refresh_login(self, token: AccessToken, modification_time: int | None) -> None:
        is_forced = not token.is_expiring
        command = self.build_refresh_command(is_forced=is_forced)
        request = {
            "directory": str(self.path.parent),
            "login_path": str(self.path),
            "modification_time": modification_time,
            "argv": [*self._argv, *command.arguments],
            "env": self._env | command.env,
            "stdin": "".join(f"{json.dumps(request)}\n" for request in command.requests),
        }
        try:
            await _run_detached([sys.executable, "-I", "-S", refresh_process.__file__], json.dumps(request))
        finally:
            self._refresh_task = None
        self.read_content(allow_cached=False)
        new_token = self.read_access_token()
        if is_forced:
            self._forced_refresh_time = time.monotonic() + FORCED_REFRESH_INTERVAL_SECONDS
        elif not new_token or new_token.is_expiring:
            self._retry_time = time.monotonic() + RETRY_INTERVAL_SECONDS


async def _run_detached(argv: list[str], stdin: str) -> None:
    """Run `argv` until it exits. Unlike with an asyncio subprocess, neither cancellation nor an exit kills it."""
    process = Popen(argv, cwd="/", stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
    assert process.stdin
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(stdin.encode())
    while process.poll() is None:  # a thread that waited would delay Cockpit's exit
        await asyncio.sleep(0.05)
