"""A loopback OAuth token endpoint for one dispatch, from which the agent gets the user's current access token."""

import asyncio
import json
import os
import re
import secrets
import time
from contextlib import AsyncExitStack, suppress

from cockpit_tui.process.output import SecretMasker
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.vendors.oauth_login import OAuthLogin

PLACEHOLDER_REFRESH_TOKEN = "held-by-cockpit"
_MAX_BODY_BYTES = 1 << 16


async def start_token_endpoint(
    login: OAuthLogin, job: DispatchJob, stack: AsyncExitStack, issued_token: str | None = None
) -> str:
    """Serve `login` to the agent of `job`, which already has `issued_token`, until `stack` closes. Return the URL."""
    endpoint = TokenEndpoint(login, job.command_runner.launcher.secret_masker)
    endpoint.issued_token = issued_token
    stack.callback(endpoint.close)
    await endpoint.start_listening()
    # The network sandbox allows the loopback ports that the agent's variables name.
    job.env["COCKPIT_TOKEN_URL"] = endpoint.url
    variables = os.environ | job.worker_config.env
    excluded_hosts = [variables.get("NO_PROXY") or variables.get("no_proxy"), "127.0.0.1"]
    job.env |= dict.fromkeys(["NO_PROXY", "no_proxy"], ",".join(filter(None, excluded_hosts)))
    return endpoint.url


class TokenEndpoint:
    def __init__(self, login: OAuthLogin, secret_masker: SecretMasker) -> None:
        self._login, self._secret_masker = login, secret_masker
        self._url_path = f"/{secrets.token_hex(16)}/token"  # other users of this machine can reach the port
        self._server: asyncio.Server | None = None
        self.url = ""
        self.issued_token: str | None = None
        """The access token that the agent has. If it asks again before that expires, the vendor has rejected it."""

    async def start_listening(self) -> None:
        self._server = await asyncio.start_server(self._handle_connection, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}{self._url_path}"

    def close(self) -> None:
        if self._server:
            self._server.close()
            self._server.close_clients()

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            head = await reader.readuntil(b"\r\n\r\n")
            expected_start = f"POST {self._url_path} ".encode()
            if secrets.compare_digest(head[: len(expected_start)], expected_start):
                length_match = re.search(rb"(?im)^content-length: *(\d+)", head)
                await reader.readexactly(min(int(length_match[1]), _MAX_BODY_BYTES) if length_match else 0)
                status, fields = await self._issue_token()
                body = json.dumps(fields)
                headers = f"content-type: application/json\r\ncontent-length: {len(body)}\r\nconnection: close"
                writer.write(f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}".encode())
        writer.close()

    async def _issue_token(self) -> tuple[str, dict[str, object]]:
        """Return the status and the body of the response to a refresh request."""
        token = await self._login.get_access_token(rejected_token=self.issued_token)
        lifetime_seconds = int(token.expiry_time - time.time()) if token and token.expiry_time else 3600
        if not token or not token.value or lifetime_seconds <= 0:
            return "401 Unauthorized", {"error": "invalid_grant", "error_description": "The login cannot be refreshed"}
        self.issued_token = token.value
        self._secret_masker.add_secrets([token.value])
        return "200 OK", {"access_token": token.value, "token_type": "Bearer", "expires_in": lifetime_seconds}
