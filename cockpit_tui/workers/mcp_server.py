"""An MCP server on stdio for the workspace tools. An agent starts it with the path of its dispatch's credential."""

import asyncio
import sys
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from cockpit_tui.workers.tool_client import ToolClient

SERVER_NAME = "cockpit"
_BOOTSTRAP_CODE = "import site, sys; site.addsitedir(sys.argv[1]); import cockpit_tui.workers.mcp_server as m; m.main()"


def build_launch_command(credential_path: Path) -> dict[str, Any]:
    """Return the `command` and `args` with which an agent starts the server.

    `-I` prevents modules in the checkout from shadowing Cockpit's. It also hides the packages that
    `pip install --user` installed, so the directory of Cockpit's dependencies is passed explicitly.
    """
    site_directory = distribution("mcp").locate_file("")
    return {"command": sys.executable, "args": ["-I", "-c", _BOOTSTRAP_CODE, str(site_directory), str(credential_path)]}


async def serve_tools(client: ToolClient) -> None:
    """Forward the MCP tool requests on stdin to `client`, until stdin closes."""
    from mcp import types
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server

    async def list_tools(*_: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(name=tool["name"], description=tool["description"], input_schema=tool["parameters"])
                for tool in client.tool_definitions
            ]
        )

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        result = await asyncio.to_thread(client.call_tool, call.name, call.arguments or {})
        return types.CallToolResult(content=[types.TextContent(text=result)], is_error=result.startswith("Error: "))

    server = Server(SERVER_NAME, on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (read_stream, write_stream):
        await server.run(read_stream, write_stream, server.create_initialization_options())


def main() -> None:
    asyncio.run(serve_tools(ToolClient(Path(sys.argv[2]))))
