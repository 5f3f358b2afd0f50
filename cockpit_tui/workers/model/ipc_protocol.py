"""The protocol between Cockpit and the model process: one JSON value per line, on stdin and stdout."""

import json
import sys
from typing import Any, Literal

from cockpit_tui.records.base import Record
from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.records.dispatch import Fault, Outcome, Request

IpcEventType = Literal["text", "tool", "file", "notice", "usage", "run", "outcome"]


class ModelProcessRequest(Record):
    """The first line that the model process reads."""

    worker: WorkerConfig
    request: Request
    """Only the fields of `Request` are serialized, even for an instance of a subclass."""
    brief: str
    answer_schema: dict[str, Any] = {}
    window: int
    """The context window, in tokens."""
    key_variable: str = ""
    """The environment variable that contains the API key."""
    credential: str
    """The path of the credential file for the workspace tools."""
    conversation_path: str = ""
    """The file in which the conversation is saved after each reply. Empty if it is not saved."""
    mailbox_path: str = ""
    is_continued: bool = False
    """Whether `brief` is a follow-up to the conversation in that file."""
    silent_seconds: float | None
    """The read timeout of the model's stream, or None for no timeout."""


class DispatchAbortedError(Exception):
    """An error message, a fault or another outcome that ends the dispatch without a result."""

    def __init__(self, reason: str | Fault | Outcome) -> None:
        if isinstance(reason, str):
            reason = Outcome(error=reason)
        self.outcome = Outcome(fault=reason) if isinstance(reason, Fault) else reason


class IpcClient:
    """The model process's side of the protocol."""

    def __init__(self) -> None:
        self._stdout = sys.stdout
        sys.stdout = sys.stderr  # LiteLLM's prints would corrupt the protocol

    def read_request(self) -> ModelProcessRequest:
        return ModelProcessRequest.model_validate(json.loads(sys.stdin.readline()))

    def send_event(self, event: IpcEventType, *values: object) -> None:
        print(json.dumps([event, *values]), file=self._stdout, flush=True)

    def run_command(self, argv: list[str], timeout_seconds: float = 60) -> tuple[int | None, str]:
        """Run `argv` through Cockpit, and return its exit code (None after `timeout_seconds`) and its output.

        It does not run as a child of this process, because a child could read the API key from its parent.
        """
        self.send_event("run", argv, timeout_seconds)
        exit_code, output = json.loads(sys.stdin.readline())
        return exit_code, output
