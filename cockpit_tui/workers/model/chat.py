"""Streamed model calls through LiteLLM, with retries and the accounting of tokens and cost."""

import os
import re
import time
from dataclasses import dataclass
from typing import Any

import httpx
import litellm

from cockpit_tui.records.dispatch import FaultKind, Outcome, Usage
from cockpit_tui.workers import model_catalog
from cockpit_tui.workers.model import faults
from cockpit_tui.workers.model.conversation import Conversation, Message, estimate_tokens
from cockpit_tui.workers.model.ipc_protocol import DispatchAbortedError, IpcClient, ModelProcessRequest

CONNECT_TIMEOUT_SECONDS = 4
RETRY_TIMEOUT_SECONDS = 6  # failover to another worker is possible, but loses the conversation
MAX_RETRIES = 2
MAX_MODEL_CALLS = 300  # the only limit on a model whose price is unknown
RETRYABLE_FAULT_KINDS: tuple[FaultKind, ...] = ("rate limit", "outage", "stream interrupted")

litellm.suppress_debug_info = True
litellm.disable_token_counter = True  # it would download a tokenizer when a server reports no usage


class RequestRejectedError(DispatchAbortedError):
    """The server's rejection of a request. A simpler request may succeed."""


@dataclass
class ModelReply:
    message: Message
    """The assistant message, with the thinking blocks and signatures that some vendors require in later requests."""
    is_truncated: bool

    @property
    def text(self) -> str:
        """The content, without the leading `<think>` block of open-weight models."""
        return re.sub(r"(?s)\A\s*<think>.*?</think>", "", self.message.get("content") or "").strip()


class ChatClient:
    def __init__(self, process_request: ModelProcessRequest, ipc_client: IpcClient) -> None:
        self._process_request, self._ipc_client = process_request, ipc_client
        worker, context_window = process_request.worker, process_request.window
        self.model_info = model_catalog.get_model_info(worker.model)
        self._usage = Usage(cost_usd=model_catalog.calculate_cost(worker, Usage()))
        self._call_count = 0
        self._last_call_cost_usd = 0.0
        max_output_tokens = min(self.model_info.max_output_tokens or 8192, 32_000, context_window // 4)
        self.max_prompt_tokens = context_window - max_output_tokens
        self._completion_options: dict[str, Any] = {
            "model": worker.model,
            "api_base": worker.api_base or None,
            # Client libraries require a key, even for a local server that needs none.
            "api_key": os.environ.get(process_request.key_variable) or ("none" if worker.api_base else None),
            "max_tokens": max_output_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
            "timeout": httpx.Timeout(process_request.silent_seconds, connect=CONNECT_TIMEOUT_SECONDS),
            "max_retries": 0,
            "drop_params": True,
        }
        if worker.effort:
            self._completion_options["reasoning_effort"] = worker.effort
        if self.model_info.provider.startswith("ollama"):
            self._completion_options["num_ctx"] = context_window  # otherwise it silently drops the start of the brief
        if self.model_info.vendor == "anthropic" and self.model_info.provider in ("anthropic", "bedrock", "vertex_ai"):
            self._completion_options["cache_control_injection_points"] = [{"location": "message", "index": -1}]

    def request_reply(self, conversation: Conversation, **options: Any) -> ModelReply:
        """Send `conversation` with the LiteLLM `options`, retry transient faults, and return the model's reply.

        Raises `RequestRejectedError` for an invalid request, and `DispatchAbortedError` for a fault or a limit.
        """
        self._call_count += 1
        self._enforce_limits()
        failure_count, retry_seconds = 0, 0.0
        while True:
            messages = conversation.trim_messages(self.max_prompt_tokens - estimate_tokens(options))
            start_time = time.time()
            try:
                return self._stream_reply(messages, options)
            except faults.MODEL_CALL_ERRORS as error:
                if faults.is_context_window_error(error) and conversation.has_exchanges:
                    self.max_prompt_tokens = (estimate_tokens(messages) + estimate_tokens(options)) * 2 // 3
                    continue
                fault = faults.classify_error(error, self._process_request)
                if not fault:
                    self._ipc_client.send_event("usage", self._usage.model_dump())
                    message = f"The model's server refused the request: {faults.format_error_message(error)}"
                    if faults.is_context_window_error(error):
                        message += " Set the worker's `context_window` to the model's actual limit."
                    raise RequestRejectedError(message) from None
                delay_seconds = max(0.0, fault.until - time.time()) if fault.until else 0.5 * 2**failure_count
                failure_count += 1
                retry_seconds += delay_seconds + min(time.time() - start_time, CONNECT_TIMEOUT_SECONDS)
                if (
                    fault.kind not in RETRYABLE_FAULT_KINDS
                    or faults.is_read_timeout(error)
                    or failure_count > MAX_RETRIES
                    or retry_seconds > RETRY_TIMEOUT_SECONDS
                    or not conversation.has_exchanges  # failover loses nothing yet
                ):
                    raise DispatchAbortedError(fault) from None
                self._ipc_client.send_event("notice", f"{fault.kind}: {fault.message} Trying again.")
                time.sleep(delay_seconds)

    def _enforce_limits(self) -> None:
        """Abort before a call that would exceed a limit. The previous call's cost is the estimate for this one."""
        allowance_usd = self._process_request.request.allowance_usd
        if allowance_usd is not None and (self._usage.cost_usd or 0) + self._last_call_cost_usd > allowance_usd:
            raise DispatchAbortedError(Outcome.from_allowance_stop(allowance_usd))
        if self._call_count > MAX_MODEL_CALLS:
            raise DispatchAbortedError(f"The worker was stopped after {MAX_MODEL_CALLS} calls to its model.")

    def _stream_reply(self, messages: list[Message], options: dict[str, Any]) -> ModelReply:
        chunks = []
        streamed_text = partial_line = ""
        last_event_time = time.monotonic()
        is_looping = False
        stream: Any = litellm.completion(messages=messages, **self._completion_options, **options)
        try:
            for chunk in stream:
                chunks.append(chunk)
                if chunk.choices:
                    partial_line += chunk.choices[0].delta.content or ""
                complete_lines, newline, partial_line = partial_line.rpartition("\n")
                # Without a complete line, an empty event still tells the watchdog that the stream is active.
                if newline or time.monotonic() - last_event_time > 1:
                    self._ipc_client.send_event("text", complete_lines + newline)
                    streamed_text += complete_lines + newline
                    last_event_time = time.monotonic()
                if "```" in complete_lines and not options and _has_repeated_file(streamed_text):
                    is_looping, partial_line = True, ""
                    break
        finally:  # an interrupted stream is billed too
            self._ipc_client.send_event("text", partial_line)
            response: Any = litellm.stream_chunk_builder(chunks, messages) if chunks else None
            if response:
                self._record_usage(response, estimate_tokens([messages, options]))
        if is_looping:
            return ModelReply({"role": "assistant", "content": streamed_text}, is_truncated=False)
        # For most providers, LiteLLM substitutes "stop" when a stream ends without a finish reason.
        if not (response and (stream.received_finish_reason or stream.intermittent_finish_reason)):
            raise httpx.RemoteProtocolError("The stream ended before the reply was complete.")
        choice = response.choices[0]
        if choice.finish_reason == "content_filter":
            raise litellm.exceptions.ContentPolicyViolationError("its content filter stopped the reply", "", "")
        return ModelReply(choice.message.model_dump(exclude_none=True), is_truncated=choice.finish_reason == "length")

    def _record_usage(self, response: Any, estimated_input_tokens: int) -> None:
        """Add the usage of `response` to the total, with estimates for the counts that the server does not report."""
        reported_usage, total_usage = response.usage, self._usage
        call_usage = Usage(
            input_tokens=reported_usage.prompt_tokens or estimated_input_tokens,
            cached_tokens=getattr(reported_usage.prompt_tokens_details, "cached_tokens", None) or 0,
            output_tokens=reported_usage.completion_tokens
            or estimate_tokens(response.choices[0].message.model_dump(exclude_none=True)),
        )
        cache_write_tokens = getattr(reported_usage, "cache_creation_input_tokens", None) or 0
        cost_usd = model_catalog.calculate_cost(
            self._process_request.worker, call_usage, cache_write_tokens=cache_write_tokens, is_single_call=True
        )
        if cost_usd is None and self.model_info.provider == "openrouter":  # the price file lacks most of its models
            cost_usd = getattr(reported_usage, "cost", None)
        total_usage.input_tokens += call_usage.input_tokens
        total_usage.cached_tokens += call_usage.cached_tokens
        total_usage.output_tokens += call_usage.output_tokens
        total_usage.model = response.model or ""
        if cost_usd is not None:
            total_usage.cost_usd = (total_usage.cost_usd or 0) + cost_usd
            self._last_call_cost_usd = cost_usd
        self._ipc_client.send_event("usage", total_usage.model_dump())


def _has_repeated_file(text: str) -> bool:
    """Return whether `text` has the same file block twice. A small model may repeat its reply until it is truncated."""
    file_blocks = re.findall(r"(?ms)^[\w/-]+\.\w+\n```\w*\n.*?^```\n", text)
    return len(set(file_blocks)) < len(file_blocks)
