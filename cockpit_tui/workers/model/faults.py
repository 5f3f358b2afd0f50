"""Classification of LiteLLM's errors as faults. Text is matched only where a vendor uses one status for two faults."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime

import httpx
import openai
from litellm.exceptions import ContextWindowExceededError, MidStreamFallbackError

from cockpit_tui.records.dispatch import Fault, FaultKind
from cockpit_tui.records.text import format_single_line
from cockpit_tui.workers.faults import classify_http_status, parse_retry_time
from cockpit_tui.workers.model.ipc_protocol import ModelProcessRequest

MODEL_CALL_ERRORS = (openai.OpenAIError, httpx.HTTPError, ImportError)  # LiteLLM's errors derive from OpenAI's
# OpenAI and Gemini send these with status 429, and Anthropic with status 400.
_QUOTA_EXHAUSTED_PATTERN = re.compile(
    r"insufficient_quota|usage.limit|credit balance|PerDay|exceeded your current quota(?!.*PerMinute)",
    re.DOTALL,
)
_INVALID_KEY_PATTERN = re.compile(r"API_KEY_INVALID|API key (not valid|expired)")  # Gemini, with status 400
_CONTEXT_OVERFLOW_PATTERN = re.compile(r"exceeds? the available context size")  # llama.cpp
# Ollama sends the first, and llama.cpp sends the second with status 500.
_TOOLS_UNSUPPORTED_PATTERN = re.compile(r"does not support tools|tools param requires")
_EXCEPTION_PREFIX_PATTERN = re.compile(r"^(?:(?:litellm\.)?\w*(?:Error|Exception|Timeout)\W+)+")


def classify_error(error: Exception, process_request: ModelProcessRequest) -> Fault | None:
    """Return the worker fault that `error` indicates, or None if the request itself is invalid."""
    if is_read_timeout(error):
        return Fault(kind="stream interrupted", message="The server has stopped sending.")
    # LiteLLM reports a provider's missing SDK as a connection error, but a retry cannot fix it.
    if import_error := next((cause for cause in _iter_causes(error) if isinstance(cause, ImportError)), None):
        message = f"{format_error_message(import_error)}. Install it in the Python environment of Cockpit."
        return Fault(kind="misconfigured", message=message)
    error_text = " ".join(map(str, _iter_causes(error)))
    status = getattr(error, "status_code", None)
    kind = classify_http_status(status)
    if status in (400, 403, 429) and _QUOTA_EXHAUSTED_PATTERN.search(error_text):
        kind = "quota exhausted"
    elif status == 400 and _INVALID_KEY_PATTERN.search(error_text):
        kind = "login"
    elif status == 400 and "LLM Provider NOT provided" in error_text:
        kind = "misconfigured"
    elif kind == "outage" and _is_stream_interruption(error):
        kind = "stream interrupted"
    if not kind or _TOOLS_UNSUPPORTED_PATTERN.search(error_text):
        return None
    message = f"{format_error_message(error)} {_format_fault_hint(kind, process_request)}".strip()
    return Fault(kind=kind, message=message, until=_parse_reset_time(error, error_text))


def format_error_message(error: Exception) -> str:
    """Return the message of `error` on one line, without the exception names that LiteLLM prepends."""
    return format_single_line(_EXCEPTION_PREFIX_PATTERN.sub("", str(error)), 300)


def is_context_window_error(error: Exception) -> bool:
    return isinstance(error, ContextWindowExceededError) or bool(_CONTEXT_OVERFLOW_PATTERN.search(str(error)))


def is_read_timeout(error: Exception) -> bool:
    return any(type(cause).__name__ == "ReadTimeout" for cause in _iter_causes(error))


def _is_stream_interruption(error: Exception) -> bool:
    # Gemini's request is sent on the first read of its stream, so LiteLLM wraps its other errors as stream errors too.
    is_after_first_chunk = isinstance(error, MidStreamFallbackError) and not error.is_pre_first_chunk
    return is_after_first_chunk or isinstance(error, httpx.RemoteProtocolError)


def _format_fault_hint(kind: FaultKind, process_request: ModelProcessRequest) -> str:
    worker, key_variable = process_request.worker, process_request.key_variable
    if kind == "login":
        return f"Check ${key_variable}." if key_variable else "Set `api_key_env` to the variable that has its API key."
    if kind == "misconfigured":
        return f"Correct `model` ({worker.model!r}, as provider/name) or `api_base` in the config."
    if kind == "outage" and worker.api_base:
        return f"Is the server at {worker.api_base} running?"
    return ""


def _parse_reset_time(error: Exception, error_text: str) -> float | None:
    """Return the retry time in epoch seconds, from the Retry-After header of `error` or from `error_text`."""
    for cause in _iter_causes(error):
        headers = getattr(cause, "litellm_response_headers", None) or {}
        if retry_after := headers.get("retry-after"):
            with suppress(ValueError):
                if retry_after[0].isdigit():
                    return time.time() + float(retry_after)
                return parsedate_to_datetime(retry_after).timestamp()
    if match := re.search(r"resets_at\W+(\d{10})", error_text):
        return float(match[1])
    if "PerDay" in error_text:  # Gemini gives a delay of seconds even when the daily quota is exhausted
        return None
    return parse_retry_time(re.sub(r"retryDelay\W+", "retry in ", error_text))


def _iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and each exception in its chain."""
    visited_ids = set()
    while error and id(error) not in visited_ids:
        visited_ids.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
