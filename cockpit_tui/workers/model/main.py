"""The entry point of the model process, which is the only process that imports LiteLLM and receives the API key."""

import os

from cockpit_tui.records.dispatch import Outcome
from cockpit_tui.workers.model.chat import ChatClient
from cockpit_tui.workers.model.ipc_protocol import DispatchAbortedError, IpcClient, ModelProcessRequest
from cockpit_tui.workers.model.tool_loop import run_tool_loop
from cockpit_tui.workers.model.whole_file_edits import run_whole_file_mode


def execute_request(process_request: ModelProcessRequest, ipc_client: IpcClient) -> Outcome:
    """Run the dispatch in the tool loop, or in whole-file mode if the model does not call tools."""
    chat_client = ChatClient(process_request, ipc_client)
    supports_tool_calls = process_request.worker.tool_calls
    if supports_tool_calls is None:
        supports_tool_calls = chat_client.model_info.supports_tool_calls
    try:
        if supports_tool_calls is not False:
            if (answer := run_tool_loop(process_request, chat_client, ipc_client)) is not None:
                return Outcome(text=answer)
            ipc_client.send_event(
                "notice",
                "The model does not call tools, so the files are included in its prompt. "
                "Set `tool_calls = false` to start in this mode.",
            )
        return Outcome(text=run_whole_file_mode(process_request, chat_client, ipc_client))
    except DispatchAbortedError as error:
        return error.outcome


def main() -> None:
    ipc_client = IpcClient()
    outcome = execute_request(ipc_client.read_request(), ipc_client)
    ipc_client.send_event("outcome", outcome.model_dump())
    os._exit(0)  # LiteLLM's logging threads would delay a normal exit
