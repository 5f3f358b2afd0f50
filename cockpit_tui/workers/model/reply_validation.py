"""Validation of a reply that calls no tool. A correction here is cheaper than another dispatch."""

import re

from cockpit_tui.records.answers import WorkAnswer
from cockpit_tui.records.parsing import InvalidAnswerError, parse_answer, parse_final_json_object
from cockpit_tui.workers.model.chat import ModelReply
from cockpit_tui.workers.model.ipc_protocol import ModelProcessRequest

MAX_CORRECTIONS = 2
TRUNCATED_REPLY_MESSAGE = "Your reply was cut off at the length limit, and none of it was used. Send a shorter one."
_TEXTUAL_TOOL_CALL_PATTERN = re.compile(
    r'(?:```\w*\s*)?(?:<tool_|<function|\[TOOL_CALLS\]|\[?\s*\{\s*"(?:tool|name|action|content)"\s*:)|.*</tool_\w+>$',
    re.DOTALL,
)


def find_reply_error(reply: ModelReply, process_request: ModelProcessRequest) -> str | None:
    """Return a correction for the model if `reply` cannot be submitted. The PM does the full validation."""
    if reply.is_truncated:
        return TRUNCATED_REPLY_MESSAGE
    if not reply.text:
        return "Your reply was empty. Continue the work, or give your answer."
    if is_textual_tool_call(reply.text):
        return "That only looks like a tool call, and nothing was run."
    if process_request.request.structured:
        try:
            answer = parse_final_json_object(reply.text)
        except InvalidAnswerError as error:
            return f"{error} End with one JSON object in the format that the brief gives."
        if missing_keys := [key for key in process_request.answer_schema.get("required", []) if key not in answer]:
            return (
                f"The JSON object lacks {', '.join(missing_keys)}. Send it again, in the format that the brief gives."
            )
    return None


def is_textual_tool_call(text: str) -> bool:
    """Return whether `text` is a tool call that the model wrote as message content."""
    return bool(_TEXTUAL_TOOL_CALL_PATTERN.match(text))


def has_question(text: str) -> bool:
    """Return whether the answer in `text` has a question for the user."""
    return bool(parse_answer(text, WorkAnswer).question)
