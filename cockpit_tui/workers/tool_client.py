"""The client that calls the workspace tools from inside the sandbox, with the credential file of one dispatch."""

import json
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any


class ToolClient:
    def __init__(self, credential_path: Path) -> None:
        self._credential = json.loads(credential_path.read_bytes())
        self.tool_definitions: list[dict[str, Any]] = self._credential["tools"]
        """The `name`, `description` and `parameters` (a JSON Schema) of each tool."""

    def call_tool(self, name: str, arguments: Any) -> str:
        """Call the tool `name` with `arguments`, and return its result. An error starts with "Error: "."""
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._credential["port"])) as connection:
            connection.sendall(json.dumps([self._credential["token"], name, arguments]).encode() + b"\n")
            if result := connection.makefile(encoding="utf-8").read():
                return result
        return "Error: the call was refused. It is too large, or its dispatch has ended."
