"""Thinking blocks, against a server that binds each one to the messages before it, as newer Claude models do."""

import hashlib
import json
import re

from model_dispatch import run_dispatch
from model_server import ErrorResponse, Reply

FILE_COUNT = 8


def sign_messages(messages):
    text = re.sub(r', "cache_control": \{[^}]*\}', "", json.dumps(messages))
    return hashlib.sha256(text.encode()).hexdigest()


def list_signatures(messages):
    """Return the message index and the signature of each thinking block."""
    return [
        (index, block["signature"])
        for index, message in enumerate(messages)
        for block in message["content"]
        if block["type"] == "thinking"
    ]


def test_thinking_blocks_are_replayed_until_history_is_trimmed(repo):
    repo.commit_files({f"{index}.txt": f"a line of file {index}\n" * 3000 for index in range(FILE_COUNT)})
    unread_paths = [f"{index}.txt" for index in range(FILE_COUNT)]

    def reply_if_signatures_match(request):
        messages = request["messages"]
        if any(signature != sign_messages(messages[:index]) for index, signature in list_signatures(messages)):
            return ErrorResponse(400, "The block is bound to a different conversation.")
        if not unread_paths:
            return "Done."
        return Reply(tool_calls=[("read", {"path": unread_paths.pop()})], thinking_signature=sign_messages(messages))

    result = run_dispatch(repo, reply_if_signatures_match, model="anthropic/claude-fable-5-2")
    assert result.outcome.text == "Done.", result.outcome
    assert list_signatures(result.server.requests[1]["messages"])
    assert "no longer fit" in json.dumps(result.server.requests[-1])
