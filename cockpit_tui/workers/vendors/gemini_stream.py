"""The handler for Gemini CLI's extensions to ACP: retries, quota errors and incremental usage."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from cockpit_tui.records.dispatch import FaultKind, Usage
from cockpit_tui.workers import model_catalog
from cockpit_tui.workers.faults import classify_http_status, parse_retry_time
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.vendors.acp_stream import AcpStreamHandler
from cockpit_tui.workers.vendors.session_files import SessionFileReader
from cockpit_tui.workers.vendors.stream import MALFORMED_EVENT_ERRORS, StreamEvent

# Retries arrive as thought chunks. The model's own thoughts always start with "**".
_RETRY_PATTERN = re.compile(r"\[Retry \d+/\d+\] (.*)\. (Retrying in \d+s)", re.DOTALL)
_SESSION_FILE_PATTERN = "*/chats/**/*.jsonl"
_STDERR_RETRY_PATTERN = re.compile(r"^Attempt \d+ failed.*", re.MULTILINE)  # older versions
_STATUS_PATTERN = re.compile(r'(?:"code\\?": ?|failed with (?:status )?)(\d{3})\b')
_INTERRUPTION_PATTERN = re.compile(r"[A-Z]+(_[A-Z]+)+$|terminated|UND_ERR_BODY_TIMEOUT")
_RATE_LIMIT_PATTERN = re.compile(r"quota|capacity|exhausted", re.IGNORECASE)
_QUOTA_EXHAUSTED_PATTERN = re.compile(r"exhausted your|daily|per ?day", re.IGNORECASE)
_NOT_FOUND_PATTERN = re.compile(r"models/\S+ is not found|requested entity was not found", re.IGNORECASE)
_INVALID_KEY_PATTERN = re.compile(r"API_KEY_INVALID|API key (not valid|expired)")


class GeminiStreamHandler(AcpStreamHandler):
    def __init__(self, job: DispatchJob, mcp_command: dict[str, Any], sessions_directory: Path) -> None:
        super().__init__(job, mcp_command)
        self._session_files = SessionFileReader(sessions_directory)
        self._usage_by_message_id: dict[str, Usage] = {}
        prior_records = self._session_files.iter_all_records(_SESSION_FILE_PATTERN)
        self._prior_message_ids = {str(record.get("id")) for record in prior_records if isinstance(record, dict)}
        """The messages of the conversation's earlier dispatches, which it may append again."""
        self._context_tokens = 0
        self.is_limit_model_specific = True  # each model has its own quota, which is zero on a plan that lacks it
        self._is_reply_pending = False
        """Whether a reply from the model is outstanding. Only a complete reply is followed by a usage update."""

    def handle_non_json_line(self, line: str) -> None:
        super().handle_non_json_line(line)
        if "accounts.google.com/o/oauth2" in line:  # it would wait indefinitely for an authorization code
            self.record_failure("login", "its Google login has expired")

    def handle_stderr(self, text: str) -> None:
        super().handle_stderr(text)
        for message in _STDERR_RETRY_PATTERN.findall(text):
            self._handle_retry(message, parse_retry_time(message))

    def handle_session_update(self, update: StreamEvent) -> None:
        match update:
            case {"sessionUpdate": "agent_thought_chunk", "content": {"text": text}} if not text.startswith("**"):
                if retry_match := _RETRY_PATTERN.match(text):
                    self._handle_retry(retry_match[1], parse_retry_time(retry_match[2]))
            case {"sessionUpdate": "usage_update", "used": int(call_tokens)}:
                # This estimate applies without a session file. It assumes that the previous call's tokens are cached.
                usage, cached_tokens = self.job.usage, min(self._context_tokens, call_tokens)
                self._context_tokens, self._is_reply_pending = call_tokens, False
                self.record_model_activity()
                self.record_usage(usage.input_tokens + call_tokens, usage.cached_tokens + cached_tokens, 0)
            case _:
                super().handle_session_update(update)

    def poll_usage(self) -> None:
        """Read each call's tokens and model from the session files, which resolve aliases and include subagents."""
        for record in self._session_files.iter_new_records(_SESSION_FILE_PATTERN):
            with suppress(*MALFORMED_EVENT_ERRORS):
                if record["id"] in self._prior_message_ids:
                    continue
                tokens = record["tokens"]
                call_usage = Usage(
                    input_tokens=tokens["input"] + tokens.get("tool", 0),
                    cached_tokens=tokens.get("cached", 0),
                    output_tokens=tokens["output"] + tokens.get("thoughts", 0),
                    model=record["model"],
                )
                config = self.job.worker_config
                call_usage.cost_usd = model_catalog.calculate_cost(config, call_usage, is_single_call=True)
                self._usage_by_message_id[record["id"]] = call_usage  # a message is appended again when it changes
        if calls := list(self._usage_by_message_id.values()):
            costs = [call.cost_usd for call in calls if call.cost_usd is not None]
            self.job.usage = Usage(
                input_tokens=sum(call.input_tokens for call in calls),
                cached_tokens=sum(call.cached_tokens for call in calls),
                output_tokens=sum(call.output_tokens for call in calls),
                cost_usd=sum(costs) if costs else None,
                model=max(calls, key=lambda call: call.input_tokens).model,
            )
        if self.job.running_tool_count:  # a subagent spends inside one tool call
            self.enforce_allowance()

    def record_usage(self, input_tokens: int, cached_tokens: int, output_tokens: int, **options: Any) -> None:
        """Record the stream's totals only if the session files have no usage."""
        self.poll_usage()
        if not self._usage_by_message_id:
            super().record_usage(input_tokens, cached_tokens, output_tokens, **options)

    def record_tool_result(self, call_id: str) -> None:
        super().record_tool_result(call_id)
        self._is_reply_pending = self._context_tokens > 0  # older versions report no usage until the end

    def handle_request_error(self, error: StreamEvent, is_prompt_sent: bool) -> None:
        message = str(error.get("message"))
        if error.get("code") == 429 and _QUOTA_EXHAUSTED_PATTERN.search(message):
            self.record_failure("quota exhausted", message, parse_retry_time(message))
        elif error.get("code") == 400 and _INVALID_KEY_PATTERN.search(message):  # Google's API does not use 401
            self.record_failure("login", "its API key is not valid")
        elif _NOT_FOUND_PATTERN.search(message):  # Gemini CLI drops the status 404, so it would count as an outage
            self.record_failure("misconfigured", f"model not found: {message}")
        else:
            super().handle_request_error(error, is_prompt_sent)

    def handle_prompt_result(self, result: StreamEvent) -> None:
        if self._is_reply_pending and result.get("stopReason") == "end_turn":  # also its reason for an interruption
            self.record_failure("stream interrupted", "the model's reply is incomplete")
        if model_usage := (result.get("_meta") or {}).get("quota", {}).get("model_usage"):
            self.job.usage.model = max(model_usage, key=lambda entry: entry["token_count"]["input_tokens"])["model"]
        super().handle_prompt_result(result)

    def _handle_retry(self, message: str, retry_time: float | None) -> None:
        kind: FaultKind = "rate limit" if _RATE_LIMIT_PATTERN.search(message) else "outage"
        if _INTERRUPTION_PATTERN.match(message):
            kind = "stream interrupted"
        status_match = _STATUS_PATTERN.search(message)
        status_kind = classify_http_status(int(status_match[1])) if status_match else None
        self.record_retry(status_kind or kind, message, retry_time)
        if kind == "stream interrupted":
            self._is_reply_pending = True
            self.reply_chunks.clear()
