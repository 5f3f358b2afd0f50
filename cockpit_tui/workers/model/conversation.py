"""The message history, trimmed to fit the model's context window."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from cockpit_tui.filesystem import write_text_atomically
from cockpit_tui.records.text import (
    CHARS_PER_TOKEN,
    format_bullets,
    format_sections,
    format_single_line,
    truncate_middle,
)
from cockpit_tui.workers.images import encode_image

type Message = dict[str, Any]
TOKENS_PER_IMAGE = 1600


def estimate_tokens(value: object) -> int:
    """Return a high estimate of the tokens in `value`. It counts bytes, since some scripts use a token a character."""
    if isinstance(value, dict):
        return TOKENS_PER_IMAGE if "image_url" in value else estimate_tokens(list(value.values())) + len(value)
    if isinstance(value, list):
        return sum(map(estimate_tokens, value))
    return len(str(value).encode(errors="replace")) // CHARS_PER_TOKEN


class Conversation:
    def __init__(self, system_prompt: str, brief: str, image_paths: list[str]) -> None:
        self._system_prompt, self._brief = system_prompt, brief
        self._image_parts = [_build_image_part(path) for path in image_paths]
        self._exchanges: list[list[Message]] = []
        self._dropped_calls: list[str] = []
        self._follow_ups: list[str] = []

    @classmethod
    def load_from_file(cls, path: Path) -> Conversation:
        conversation, fields = cls("", "", []), json.loads(path.read_bytes())
        vars(conversation).update({name: fields[name] for name in vars(conversation)})
        return conversation

    def save_to_file(self, path: Path) -> None:
        with suppress(OSError):  # the next dispatch then starts a new conversation
            write_text_atomically(path, json.dumps(vars(self), default=str))

    @property
    def brief(self) -> str:
        return self._brief

    def add_follow_up(self, text: str) -> None:
        """Append the user message `text`. If its exchange is trimmed, `text` moves to the end of the brief."""
        if self._exchanges:
            self._exchanges[-1].append({"role": "user", "content": text})
            self._follow_ups.append(text)
        else:
            self._brief += f"\n\n{text}"

    @property
    def has_exchanges(self) -> bool:
        return bool(self._exchanges)

    def add_exchange(self, reply: Message, *responses: Message | str) -> None:
        """Append `reply` and its `responses` as one unit for trimming, since vendors reject a call with no result."""
        if not (reply.get("content") or reply.get("tool_calls")):
            reply = reply | {"content": "(nothing)"}
        messages = [
            {"role": "user", "content": response} if isinstance(response, str) else response for response in responses
        ]
        self._exchanges.append([reply, *messages])

    def trim_messages(self, max_tokens: int) -> list[Message]:
        """Drop the oldest exchanges to fit `max_tokens`, and return the messages. The brief is never dropped."""
        if estimate_tokens(self._build_messages()) > max_tokens:
            # Each trim invalidates the prompt cache, so it drops more than the minimum.
            while len(self._exchanges) > 1 and estimate_tokens(self._build_messages()) > max_tokens * 2 // 3:
                self._drop_oldest_exchange()
            if self._exchanges and estimate_tokens(self._build_messages()) > max_tokens:
                self._drop_oldest_exchange()
        return self._build_messages()

    def _drop_oldest_exchange(self) -> None:
        reply, *responses = self._exchanges.pop(0)
        self._brief += "".join(f"\n\n{item['content']}" for item in responses if item["content"] in self._follow_ups)
        for later_exchange in self._exchanges:
            later_exchange[0] = _remove_thinking_blocks(later_exchange[0])
        calls = [call["function"] for call in reply.get("tool_calls", [])]
        self._dropped_calls += [format_single_line(f"{call['name']} {call['arguments']}", 100) for call in calls]

    def _build_messages(self) -> list[Message]:
        dropped_calls = truncate_middle(format_bullets(self._dropped_calls), 1200)
        history_section = format_sections(("Your earlier calls, whose results no longer fit", dropped_calls))
        text = f"{self._brief}\n\n{history_section}".strip()
        content = [{"type": "text", "text": text}, *self._image_parts] if self._image_parts else text
        return [
            {"role": "system", "content": self._system_prompt},
            {"role": "user", "content": content},
            *(message for exchange in self._exchanges for message in exchange),
        ]


def _remove_thinking_blocks(reply: Message) -> Message:
    """Return `reply` without its thinking blocks. Claude rejects a block if any message before it has changed."""
    provider_fields = reply.get("provider_specific_fields") or {}
    if not (reply.get("thinking_blocks") or provider_fields.get("thinking_blocks")):
        return reply  # other vendors' reasoning and signatures stay valid, and some require them
    return _omit_thinking_fields(reply) | {"provider_specific_fields": _omit_thinking_fields(provider_fields)}


def _omit_thinking_fields(fields: Message) -> Message:
    return {name: value for name, value in fields.items() if name not in ("thinking_blocks", "reasoning_content")}


def _build_image_part(path: str) -> Message:
    media_type, data = encode_image(path)
    return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{data}"}}
