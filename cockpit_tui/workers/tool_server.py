"""The loopback server for one dispatch's workspace tools. `tool_client` connects to it."""

import asyncio
import json
import secrets
from contextlib import suppress
from typing import Any, Protocol

from cockpit_tui.process.output import SecretMasker


class ToolHandler(Protocol):
    pending_question: str

    def list_tool_definitions(self) -> list[dict[str, Any]]: ...

    async def call_tool(self, name: str, arguments: Any) -> str: ...


class ToolServer:
    def __init__(self, tools: ToolHandler, secret_masker: SecretMasker) -> None:
        self._tools, self._mask_secrets = tools, secret_masker
        self._token = secrets.token_hex(16)
        self._server: asyncio.Server | None = None

    @property
    def question(self) -> str:
        return self._tools.pending_question

    async def start_listening(self) -> dict[str, Any]:
        self._server = self._server or await asyncio.start_server(
            self._handle_connection, "127.0.0.1", 0, limit=1 << 20
        )
        return {
            "port": self._server.sockets[0].getsockname()[1],
            "token": self._token,
            "tools": self._tools.list_tool_definitions(),
        }

    def list_endpoints(self) -> list[str]:
        """Return the allowlist entry of the server, if it is listening."""
        return [f"localhost:{server.getsockname()[1]}" for server in (self._server.sockets if self._server else ())]

    def close(self) -> None:
        self._token = secrets.token_hex(16)  # This also invalidates connections that are already open.
        if self._server:
            self._server.close()

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ValueError, TypeError, OSError):
            token, name, arguments = json.loads(self._mask_secrets((await reader.readline()).decode()))
            if secrets.compare_digest(token, self._token):
                writer.write((await self._tools.call_tool(str(name), arguments)).encode())
        writer.close()
