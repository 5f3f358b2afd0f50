"""The loop in which the model calls tools until it answers."""

import json
from pathlib import Path
from typing import Any

from cockpit_tui.records.text import CHARS_PER_TOKEN, format_sections, truncate_middle
from cockpit_tui.workers.mailbox import read_mailbox
from cockpit_tui.workers.model.chat import ChatClient, ModelReply, RequestRejectedError
from cockpit_tui.workers.model.conversation import Conversation, Message, estimate_tokens
from cockpit_tui.workers.model.ipc_protocol import DispatchAbortedError, IpcClient, ModelProcessRequest
from cockpit_tui.workers.model.reply_validation import (
    MAX_CORRECTIONS,
    TRUNCATED_REPLY_MESSAGE,
    find_reply_error,
    has_question,
    is_textual_tool_call,
)
from cockpit_tui.workers.model.tools import ToolRegistry, list_project_files

SYSTEM_PROMPT = (
    "You work alone in a checkout of a project, through your tools. Paths are relative to its root. Look before you "
    "change or claim anything. A reply that calls no tool ends your work, and is your answer."
)
MAX_RESULT_LENGTH = 40_000
# These count consecutive tool calls that each repeat an earlier call and its result.
REPEAT_WARNING_THRESHOLD = 3
REPEAT_ABORT_THRESHOLD = 6


def run_tool_loop(process_request: ModelProcessRequest, chat_client: ChatClient, ipc_client: IpcClient) -> str | None:
    """Execute the model's tool calls until it answers. Return the answer, or None if the model does not call tools."""
    registry = ToolRegistry(process_request, ipc_client)
    conversation = _open_conversation(process_request, chat_client, ipc_client)
    call_hashes: set[int] = set()
    repeat_count = correction_count = 0
    while True:
        try:
            reply = chat_client.request_reply(conversation, tools=registry.tool_definitions)
        except RequestRejectedError:
            if call_hashes or process_request.is_continued:
                raise
            return None
        if not (calls := reply.message.get("tool_calls")):
            is_first_reply = not (call_hashes or process_request.is_continued)
            if is_first_reply and _needs_whole_file_mode(reply, process_request, chat_client):
                return None
            if (correction := find_reply_error(reply, process_request)) is None:
                conversation.add_exchange(reply.message)
                _save_conversation(conversation, process_request)
                return reply.text
            correction_count += 1
            if correction_count > MAX_CORRECTIONS:
                raise DispatchAbortedError(f"The model gave no usable answer. Last correction: {correction}")
            conversation.add_exchange(reply.message, correction)
            continue
        fixed_tokens = estimate_tokens(conversation.brief) + estimate_tokens(registry.tool_definitions)
        free_characters = (chat_client.max_prompt_tokens - fixed_tokens) * CHARS_PER_TOKEN
        max_length = max(500, min(MAX_RESULT_LENGTH, free_characters // 3 // len(calls)))
        results: list[Message] = []
        for call in calls:
            arguments = _normalize_tool_call(call)
            name = call["function"]["name"]
            if reply.is_truncated and call is calls[-1]:
                result = f"Error: {TRUNCATED_REPLY_MESSAGE}"
            elif arguments is None:
                result = "Error: the arguments are not one valid JSON object."
            else:
                result = registry.call_tool(name, arguments, max_length)
            call_hash = hash(repr((name, arguments, result)))
            repeat_count = repeat_count + 1 if call_hash in call_hashes else 0
            call_hashes.add(call_hash)
            if repeat_count >= REPEAT_ABORT_THRESHOLD:
                raise DispatchAbortedError(
                    "The worker was stopped as looping: it kept repeating calls that gave the same results."
                )
            if repeat_count >= REPEAT_WARNING_THRESHOLD:
                result += "\n[You have had these results before. Try something else, or give your answer.]"
            results.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        conversation.add_exchange(reply.message, *results)
        if process_request.mailbox_path and (message := read_mailbox(Path(process_request.mailbox_path))):
            conversation.add_follow_up(message)
        _save_conversation(conversation, process_request)


def _open_conversation(
    process_request: ModelProcessRequest, chat_client: ChatClient, ipc_client: IpcClient
) -> Conversation:
    """Return the saved conversation with the follow-up appended, or a new one."""
    if process_request.is_continued:
        conversation = Conversation.load_from_file(Path(process_request.conversation_path))
        conversation.add_follow_up(process_request.brief)
        return conversation
    request = process_request.request
    paths = list_project_files(ipc_client) if "read" in request.specialist.tools else []
    file_listing = truncate_middle("\n".join(paths), min(6000, chat_client.max_prompt_tokens // 4))
    prompt = format_sections(("The project's files", file_listing)) + f"\n\n{process_request.brief}"
    return Conversation(SYSTEM_PROMPT, prompt, request.images)


def _save_conversation(conversation: Conversation, process_request: ModelProcessRequest) -> None:
    if process_request.conversation_path:
        conversation.save_to_file(Path(process_request.conversation_path))


def _needs_whole_file_mode(reply: ModelReply, process_request: ModelProcessRequest, chat_client: ChatClient) -> bool:
    """Return whether `reply`, which came before any tool call, indicates that the model cannot call tools."""
    request = process_request.request
    if request.specialist.is_writer:
        return not (request.structured or has_question(reply.text))
    if process_request.worker.tool_calls or chat_client.model_info.supports_tool_calls:
        return is_textual_tool_call(reply.text)
    # A reviewer has the diff in its brief. Any other role would be answering about files that it has not read.
    return request.specialist.role != "reviewer" or find_reply_error(reply, process_request) is not None


def _normalize_tool_call(call: Message) -> dict[str, Any] | None:
    """Make `call` valid for the conversation history, in place. Return its arguments, or None if they are malformed.

    Malformed JSON is never repaired: closing the quote on truncated content would write half of a file.
    """
    function = call["function"]
    function["name"] = function.get("name") or "unnamed"
    try:
        arguments = json.loads(function.get("arguments") or "{}", strict=False)
    except ValueError, RecursionError:
        arguments = None
    if isinstance(arguments, dict):
        function["arguments"] = json.dumps(arguments)
        return arguments
    function["arguments"] = "{}"  # servers reject a conversation that contains malformed arguments
    return None
