"""The client side of one ACP session: initialization, session creation, model selection and one prompt.

Messages are plain dicts, because the SDK's models would reject a newer agent's fields, and drop a turn's usage.
"""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cockpit_tui.records.dispatch import Permission
from cockpit_tui.workers import mcp_server
from cockpit_tui.workers.images import encode_image
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.vendors.stream import StreamEvent

if TYPE_CHECKING:
    from acp.connection import Connection

AUTH_REQUIRED_ERROR_CODE = -32000
PERMISSIONS_BY_TOOL_KIND: dict[str, Permission] = {
    "read": "read", "search": "read", "edit": "write", "delete": "write", "move": "write",
    "execute": "shell", "fetch": "web",
}  # fmt: skip


class AcpRequestError(Exception):
    """A failed ACP request. `rpc_error` is a JSON-RPC error object."""

    def __init__(self, rpc_error: StreamEvent, *, is_prompt_sent: bool) -> None:
        self.rpc_error, self.is_prompt_sent = rpc_error, is_prompt_sent


class AcpSession:
    """One session, and also the SDK's transport: it writes to the agent's stdin, and reads `incoming_messages`."""

    def __init__(
        self, job: DispatchJob, mcp_command: dict[str, Any], model: str, on_tool_allowed: Callable[[StreamEvent], None]
    ) -> None:
        """Create a session that calls `on_tool_allowed` with each tool call that it grants permission for."""
        self._job, self._mcp_command, self._model = job, mcp_command, model
        self._on_tool_allowed = on_tool_allowed
        self._effort = job.worker_config.effort if job.worker_config.agent == "acp" else ""  # Gemini CLI uses settings
        self._images = [encode_image(path) for path in job.request.images]
        self._agent_capabilities: StreamEvent = {}
        self.session_id = ""
        self.is_prompt_sent = False
        self.incoming_messages: asyncio.Queue[StreamEvent | None] = asyncio.Queue()
        self.open_tool_calls: dict[str, StreamEvent] = {}
        """The merged updates of each open tool call, by its ID."""

    async def run_session(self) -> StreamEvent | None:
        """Send the brief, and return the result of the prompt, or None if the agent exits first."""
        acp = await asyncio.to_thread(import_module, "acp")  # the import is slow enough to stall the TUI
        async with acp.connection.Connection(self._handle_request, self) as connection:
            try:
                with suppress(ConnectionError):
                    await self._initialize_connection(connection, acp.PROTOCOL_VERSION)
                    self.session_id = await self._open_session(connection)
                    return await self._send_prompt(connection, self.session_id)
            except acp.RequestError as error:
                raise AcpRequestError(error.to_error_obj(), is_prompt_sent=self.is_prompt_sent) from None
        return None

    async def _initialize_connection(self, connection: Connection, protocol_version: int) -> None:
        params = {
            "protocolVersion": protocol_version,
            "clientCapabilities": {},
            "clientInfo": {"name": "cockpit", "version": "1"},
        }
        response = await connection.send_request("initialize", params)
        if (agent_version := response.get("protocolVersion")) != protocol_version:
            message = f"it uses ACP version {agent_version}, but Cockpit uses version {protocol_version}"
            raise AcpRequestError({"message": message}, is_prompt_sent=False)
        self._agent_capabilities = response.get("agentCapabilities") or {}
        if self._images and not self._agent_capabilities.get("promptCapabilities", {}).get("image"):
            message = "it does not accept images. Set `images = false` for it"
            raise AcpRequestError({"message": message}, is_prompt_sent=False)

    @property
    def continuation_method(self) -> str | None:
        """The method with which the agent continues a session, if it has one."""
        if (self._agent_capabilities.get("sessionCapabilities") or {}).get("resume") is not None:
            return "session/resume"
        return "session/load" if self._agent_capabilities.get("loadSession") else None

    async def _open_session(self, connection: Connection) -> str:
        """Create or continue a session with the workspace's MCP server and the model, and return its ID."""
        server = {"name": mcp_server.SERVER_NAME, "env": [], **self._mcp_command}
        params = {"cwd": str(self._job.checkout_directory), "mcpServers": [server]}
        if session_id := self._job.conversation.state.continued_session_id:
            method = self.continuation_method or "session/load"
            session = await connection.send_request(method, params | {"sessionId": session_id}) or {}
        else:
            session = await connection.send_request("session/new", params)
            session_id = session["sessionId"]
        options: list[StreamEvent] = session.get("configOptions") or []
        model_option = next((option for option in options if option.get("category") == "model"), {})
        current_model = model_option.get("currentValue") or (session.get("models") or {}).get("currentModelId", "")
        self._job.usage.model = str(self._model or current_model)
        if self._model not in ("", current_model):
            if model_option:
                params = {"sessionId": session_id, "configId": model_option["id"], "value": self._model}
                response = await connection.send_request("session/set_config_option", params)
                options = (response or {}).get("configOptions") or options  # each model has its own effort levels
            else:  # the agent predates configuration options
                await connection.send_request("session/set_model", {"sessionId": session_id, "modelId": self._model})
        if self._effort:
            await self._set_effort(connection, session_id, options)
        return str(session_id)

    async def _set_effort(self, connection: Connection, session_id: str, options: list[StreamEvent]) -> None:
        if option := next((option for option in options if option.get("category") == "thought_level"), None):
            params = {"sessionId": session_id, "configId": option["id"], "value": self._effort}
            await connection.send_request("session/set_config_option", params)
        else:
            self._job.log.write_notice(f"The agent has no effort option, so `effort = {self._effort!r}` is ignored.")

    async def _send_prompt(self, connection: Connection, session_id: str) -> StreamEvent:
        images = [{"type": "image", "mimeType": media_type, "data": data} for media_type, data in self._images]
        prompt = [{"type": "text", "text": self._job.request.brief}, *images]
        self.is_prompt_sent = True
        return dict(await connection.send_request("session/prompt", {"sessionId": session_id, "prompt": prompt}))

    async def _handle_request(self, method: str, params: Any, _is_notification: bool) -> StreamEvent:
        from acp import RequestError

        if method == "session/request_permission":
            match params:
                case {"toolCall": {"toolCallId": str(call_id)} as update, "options": [*options]}:
                    call = self.open_tool_calls.get(call_id, {}) | update
                    return {"outcome": self._select_permission_option(call, options)}
        raise RequestError.method_not_found(method)

    def _select_permission_option(self, call: StreamEvent, options: list[StreamEvent]) -> StreamEvent:
        """Return the outcome that allows or rejects `call`, according to the specialist's permissions."""
        tool_kind = call.get("kind")
        if tool_kind in PERMISSIONS_BY_TOOL_KIND:
            is_allowed = PERMISSIONS_BY_TOOL_KIND[tool_kind] in self._job.request.specialist.tools
        else:
            is_allowed = tool_kind != "switch_mode"
        if is_allowed:
            self._on_tool_allowed(call)
        for option_kind in ("allow_once", "allow_always") if is_allowed else ("reject_once", "reject_always"):
            if option := next((option for option in options if option.get("kind") == option_kind), None):
                return {"outcome": "selected", "optionId": option.get("optionId")}
        return {"outcome": "cancelled"}

    # The SDK's transport protocol defines the names of these three methods.

    async def send(self, message: StreamEvent) -> None:
        await self._job.write_stdin(json.dumps(message) + "\n")

    async def receive(self) -> StreamEvent | None:
        return await self.incoming_messages.get()

    async def close(self) -> None:
        """Do nothing: the agent's stdin is closed when its process ends."""
