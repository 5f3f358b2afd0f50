"""Dispatches of the `model` agent that run in the test's process, so that LiteLLM is imported only once."""

import json
import os
import socket
import subprocess
from contextlib import chdir
from dataclasses import dataclass
from unittest.mock import patch
from urllib.parse import urlsplit

from model_server import ModelServer

from cockpit_tui.records.answers import WorkAnswer
from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.records.dispatch import Outcome, Request, Snapshot, Specialist, Usage
from cockpit_tui.workers.model.adapter import LITELLM_ENVIRONMENT
from cockpit_tui.workers.model.ipc_protocol import ModelProcessRequest

BUGGY_SOURCE = "def add(a, b):\n    return a - b\n"
FIXED_SOURCE = "def add(a, b):\n    return a + b\n"
DOLLAR_PER_CALL_PRICE = {"input": 1000, "output": 0}  # each scripted reply reports 1000 input tokens


class FakeIpcClient:
    """An `IpcClient` that collects its events, and runs commands as child processes."""

    def __init__(self):
        self.events = []

    def send_event(self, event, *values):
        self.events.append(json.loads(json.dumps([event, *values])))

    def run_command(self, argv, timeout_seconds=60):
        result = subprocess.run(
            argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=timeout_seconds
        )
        return result.returncode, result.stdout


@dataclass
class ModelDispatchResult:
    outcome: Outcome
    server: ModelServer
    events: list

    @property
    def usage(self):
        """The value of the last usage event."""
        usage_values = [values[0] for event, *values in self.events if event == "usage"]
        return Usage(**usage_values[-1])


def run_dispatch(
    repo, *script, role="coder", tools=None, answer_type=WorkAnswer, brief="Fix add() in calc.py.", **settings
):
    """Run one dispatch in `repo` against a server with `script`, and assert that it contacts no other address.

    `settings` are fields of `ModelProcessRequest`, `Request` or `WorkerConfig`.
    """
    os.environ.update(LITELLM_ENVIRONMENT)
    from cockpit_tui.workers.model.main import execute_request

    def select_settings(record_type):
        return {name: value for name, value in settings.items() if name in record_type.model_fields}

    credential_path = repo.records_directory / "credential.json"
    credential_path.write_text(json.dumps({"port": 0, "token": "", "tools": []}))
    default_tools = ["read", "shell", "write"] if role == "coder" else ["read", "shell"]
    is_structured = answer_type is not WorkAnswer
    request = Request(
        specialist=Specialist(name=role, role=role, tools=tools or default_tools),
        start=Snapshot(commit="0", base="0"),
        structured=is_structured,
        **select_settings(Request),
    )
    with ModelServer(*script) as server:
        worker_fields = {"name": "m", "agent": "model", "model": "openai/scripted", "api_base": server.url}
        worker_fields |= select_settings(WorkerConfig)
        worker_fields.pop("images", None)  # `Request` has a field with the same name
        process_request = ModelProcessRequest(
            worker=WorkerConfig(**worker_fields),
            request=request,
            brief=brief,
            answer_schema=answer_type.get_json_schema() if is_structured else {},
            credential=str(credential_path),
            **{"window": 32_000, "silent_seconds": 120} | select_settings(ModelProcessRequest),
        )
        server_address = urlsplit(process_request.worker.api_base).netloc
        blocked_addresses = []
        original_getaddrinfo = socket.getaddrinfo

        def resolve_only_server(host, port, *args, **kwargs):
            if f"{host}:{port}" != server_address:
                blocked_addresses.append((host, port))
                raise OSError(f"The model process may connect only to {server_address}, not to {host}:{port}.")
            return original_getaddrinfo(host, port, *args, **kwargs)

        ipc_client = FakeIpcClient()
        with chdir(repo.root), patch("socket.getaddrinfo", resolve_only_server):
            outcome = execute_request(process_request, ipc_client)
        assert not blocked_addresses
        return ModelDispatchResult(outcome, server, ipc_client.events)
