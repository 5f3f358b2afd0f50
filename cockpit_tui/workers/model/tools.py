"""The model's tools. The model sees each tool's class name, fields and docstring."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, ValidationError

from cockpit_tui.records.base import StrictRecord, format_validation_error
from cockpit_tui.records.dispatch import Permission
from cockpit_tui.records.errors import format_suggestion
from cockpit_tui.records.text import format_single_line, truncate_middle
from cockpit_tui.workers.model.ipc_protocol import IpcClient, ModelProcessRequest
from cockpit_tui.workers.tool_client import ToolClient


def resolve_project_path(path: str) -> Path:
    """Resolve `path`, and raise `ValueError` if it is outside the project or is a special file.

    This process can read more than the model should, such as its own API key under /proc.
    """
    resolved_path = Path(path).resolve()
    if not resolved_path.is_relative_to(Path.cwd()):
        raise ValueError(f"{path} is outside the project. Give a path relative to its root.")
    if resolved_path.exists() and not (resolved_path.is_file() or resolved_path.is_dir()):
        raise ValueError(f"{path} is not a regular file.")
    return resolved_path


def read_text(path: str) -> str:
    """Read the project file at `path`, without newline translation."""
    return resolve_project_path(path).read_bytes().decode()


def write_text(path: str, text: str, ipc_client: IpcClient) -> None:
    """Write `text` to the project file at `path`, and log the change."""
    resolved_path, content = resolve_project_path(path), text.encode()
    resolved_path.parent.mkdir(parents=True, exist_ok=True)
    resolved_path.write_bytes(content)
    ipc_client.send_event("file", path)


def match_line_endings(file_text: str, text: str) -> str:
    """Convert `text` to CRLF if most lines of `file_text` use it. Models write only LF."""
    uses_crlf = file_text.count("\r\n") > file_text.count("\n") / 2
    return text.replace("\r\n", "\n").replace("\n", "\r\n") if uses_crlf else text


def list_project_files(ipc_client: IpcClient, directory: str = ".") -> list[str]:
    """Return the sorted paths of the files under `directory` that git does not ignore."""
    argv = ["git", "-c", "core.quotePath=false", "ls-files", "--cached", "--others", "--exclude-standard"]
    _, output = ipc_client.run_command([*argv, "--", directory])
    return sorted(set(output.splitlines()))


class Tool(StrictRecord):
    required_permission: ClassVar[Permission]

    def execute_call(self, ipc_client: IpcClient, max_length: int) -> str:
        """Run the tool, and return its result. The caller truncates it to `max_length` characters."""
        raise NotImplementedError


class Read(Tool):
    """Read a text file, or list the files under a directory."""

    required_permission = "read"
    path: str
    first_line: int = Field(default=1, ge=1)
    lines: int = Field(default=2000, ge=1)

    def execute_call(self, ipc_client: IpcClient, max_length: int) -> str:
        if resolve_project_path(self.path).is_dir():
            lines = list_project_files(ipc_client, self.path)
        else:
            lines = read_text(self.path).removesuffix("\n").split("\n")
        text = "\n".join(lines[self.first_line - 1 :][: self.lines])
        max_text_length = max_length - 100  # reserves space for the line range
        if len(text) > max_text_length:
            text = text[:max_text_length].rpartition("\n")[0] or text[:max_text_length]
        if self.first_line == 1 and text == "\n".join(lines):
            return text
        last_line = self.first_line + text.count("\n")
        return f"{text}\n[Lines {self.first_line} to {last_line} of {len(lines)}.]"


class Search(Tool):
    """Find the lines that match an extended regular expression, as path:number:line."""

    required_permission = "read"
    pattern: str
    path: str = Field(default=".", description="A file, a directory or a glob such as *.py.")

    def execute_call(self, ipc_client: IpcClient, max_length: int) -> str:
        _, output = ipc_client.run_command(["git", "grep", "--untracked", "-nIE", "-e", self.pattern, "--", self.path])
        return "\n".join(line[:400] for line in output.splitlines()) or "Nothing matches."


class Edit(Tool):
    """Replace one exact string in a file."""

    required_permission = "write"
    path: str
    old: str = Field(min_length=1, description="The text to replace, with enough context to occur only once.")
    new: str

    def execute_call(self, ipc_client: IpcClient, max_length: int) -> str:
        file_text = read_text(self.path)
        old_text = match_line_endings(file_text, self.old)
        if (match_count := file_text.count(old_text)) != 1:
            hint = (
                "Include more of the lines around it." if match_count else "Read the file, and copy the text exactly."
            )
            raise ValueError(f"`old` occurs {match_count} times in {self.path}. {hint}")
        write_text(self.path, file_text.replace(old_text, match_line_endings(file_text, self.new)), ipc_client)
        return "Edited."


class Write(Tool):
    """Create a file, or replace its entire content."""

    required_permission = "write"
    path: str
    content: str

    def execute_call(self, ipc_client: IpcClient, max_length: int) -> str:
        write_text(self.path, self.content, ipc_client)
        return "Written."


class Run(Tool):
    """Run a command with sh, in the project's root. Its child processes are stopped when it exits."""

    required_permission = "shell"
    command: str
    seconds: int = Field(default=600, ge=1, le=3600, description="The time limit.")

    def execute_call(self, ipc_client: IpcClient, max_length: int) -> str:
        exit_code, output = ipc_client.run_command(["/bin/sh", "-c", self.command], self.seconds)
        ipc_client.send_event("text", truncate_middle(output, 2000))
        return output + (f"[Stopped after {self.seconds} s.]" if exit_code is None else f"[Exit code {exit_code}.]")


class ToolRegistry:
    """The built-in tools that the specialist has permission for, and the workspace tools."""

    def __init__(self, process_request: ModelProcessRequest, ipc_client: IpcClient) -> None:
        specialist = process_request.request.specialist
        permissions = [permission for permission in specialist.tools if permission != "write" or specialist.is_writer]
        self._builtin_tools = {
            tool.__name__.lower(): tool
            for tool in (Read, Search, Edit, Write, Run)
            if tool.required_permission in permissions
        }
        self._ipc_client = ipc_client
        self._workspace_client = ToolClient(Path(process_request.credential))
        functions: list[dict[str, Any]] = [
            {"name": name, "description": tool.__doc__, "parameters": tool.model_json_schema()}
            for name, tool in self._builtin_tools.items()
        ]
        functions += self._workspace_client.tool_definitions
        self._tool_names = [function["name"] for function in functions]
        self.tool_definitions = [{"type": "function", "function": function} for function in functions]

    def call_tool(self, name: str, arguments: dict[str, Any], max_length: int) -> str:
        """Call the tool `name` with `arguments`, and return its result or its error, truncated to `max_length`."""
        subject = next((arguments[key] for key in ("pattern", "command", "path", "title") if key in arguments), "")
        self._ipc_client.send_event("tool", name, str(subject), arguments)
        try:
            if name not in self._tool_names:
                raise ValueError(f"there is no tool {name!r}. {format_suggestion(name, self._tool_names)}")
            if name not in self._builtin_tools:
                return truncate_middle(self._workspace_client.call_tool(name, arguments), max_length)
            tool = self._builtin_tools[name].model_validate(arguments)
            return truncate_middle(tool.execute_call(self._ipc_client, max_length), max_length) or "(empty)"
        except (ValueError, OSError, RuntimeError) as error:
            message = format_validation_error(error) if isinstance(error, ValidationError) else str(error)
            self._ipc_client.send_event("text", f"Error: {format_single_line(message, 300)}")
            return f"Error: {truncate_middle(message, max_length)}"
