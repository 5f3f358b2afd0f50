"""The handler for the updates and the result of an ACP agent's turn."""

import asyncio
import json
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

from cockpit_tui.records.dispatch import FaultKind, Outcome, Usage
from cockpit_tui.workers.faults import classify_http_status, parse_retry_time
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.vendors.acp_session import (
    AUTH_REQUIRED_ERROR_CODE,
    PERMISSIONS_BY_TOOL_KIND,
    AcpRequestError,
    AcpSession,
)
from cockpit_tui.workers.vendors.stream import MALFORMED_EVENT_ERRORS, StreamEvent, StreamHandler, get_primary_argument


class AcpStreamHandler(StreamHandler):
    def __init__(self, job: DispatchJob, mcp_command: dict[str, Any], model: str = "") -> None:
        super().__init__(job)
        self._session = AcpSession(job, mcp_command, model, self._handle_allowed_tool_call)
        self._started_call_ids: set[str] = set()
        self._partial_line = ""
        self._prior_cost_usd = job.conversation.state.reported_cost_usd
        self.reported_cost_usd: float | None = None
        """The cost of this dispatch, without that of the conversation's earlier ones."""
        self.reply_chunks: list[str] = []
        """The agent's text since its last tool call."""

    async def wait_for_exit(self, process_exit: Awaitable[int]) -> int:
        if self.job.receipt_path.exists():  # the receipt is replayed, and no process starts
            return await process_exit
        session_task = asyncio.create_task(self._run_session())
        try:
            exit_code = await process_exit
            self._session.incoming_messages.put_nowait(None)
            await session_task
            return exit_code
        finally:
            session_task.cancel()

    def handle_event(self, event: StreamEvent) -> None:
        match event:
            case {"method": "session/update", "params": {"update": update}}:
                if self._session.is_prompt_sent or not self.job.conversation.is_continued:  # loading replays history
                    self.session_id = self._session.session_id if self._session.continuation_method else ""
                    self.handle_session_update(update)
            case {"id": int() | str()}:
                self._session.incoming_messages.put_nowait(event)
            # This is the stored receipt from `handle_prompt_result`. A running agent must not be able to forge it.
            case {"kept": text, "usage": usage} if not self.job.process:
                self.job.usage = Usage.model_validate(usage)
                self.record_text(text)
                self.end_dispatch(Outcome(text=text))

    def handle_session_update(self, update: StreamEvent) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                self.reply_chunks.append(text)
                complete_lines, _, self._partial_line = (self._partial_line + text).rpartition("\n")
                self.record_text(complete_lines)
            case {"sessionUpdate": "agent_thought_chunk" | "plan"}:
                self.record_model_activity()
            case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": str(call_id)}:
                self._update_tool_call(call_id, update)
            case {"sessionUpdate": "usage_update", "cost": {"currency": "USD", "amount": amount}} if amount > 0:
                if amount < self._prior_cost_usd:  # the agent has restarted its counter
                    self._prior_cost_usd = 0
                self.job.conversation.update_state(reported_cost_usd=amount)
                self.reported_cost_usd = cost_usd = amount - self._prior_cost_usd
                usage = self.job.usage
                self.record_usage(
                    usage.input_tokens, usage.cached_tokens, usage.output_tokens, reported_cost_usd=cost_usd
                )
                if self.job.running_tool_count:
                    self.enforce_allowance()

    def handle_request_error(self, error: StreamEvent, is_prompt_sent: bool) -> None:
        """End the dispatch with the JSON-RPC `error`."""
        message, data = str(error.get("message", "")), error.get("data")
        error_data = data if isinstance(data, dict) else {"details": data}
        if details := error_data.get("details"):
            message += f": {details}"
        codes = (error.get("code"), error_data.get("statusCode"), error_data.get("status"))
        status = next((code for code in codes if isinstance(code, int) and 400 <= code < 600), None)
        kind: FaultKind | None
        if error.get("code") == AUTH_REQUIRED_ERROR_CODE:
            kind = "login"
        elif is_prompt_sent or status:
            kind = classify_http_status(status)
        else:
            kind = "misconfigured"
        self.record_failure(kind, message, parse_retry_time(message))

    def handle_prompt_result(self, result: StreamEvent) -> None:
        """End the dispatch with the `result` of the `session/prompt` request."""
        with suppress(*MALFORMED_EVENT_ERRORS):
            self.record_turn_usage(result["usage"])
        text, stop_reason = "".join(self.reply_chunks), result.get("stopReason")
        if self.pending_fault:
            self.abort_with_pending_fault()
        elif stop_reason != "end_turn":
            message = f"its turn ended with {stop_reason!r}"
            self.record_failure("stream interrupted" if stop_reason == "cancelled" else None, message)
        elif not text.strip() and not self._started_call_ids:  # how some agents report that the model never responded
            self.record_failure("outage", "its turn ended with no text and no tool call")
        elif not self.final_outcome:
            self.end_dispatch(Outcome(text=text))
            self.job.write_receipt(json.dumps({"kept": text, "usage": self.job.usage.model_dump()}))

    async def _run_session(self) -> None:
        try:
            if (result := await self._session.run_session()) is not None:
                self.handle_prompt_result(result)
        except AcpRequestError as error:
            self.handle_request_error(error.rpc_error, error.is_prompt_sent)
        except MALFORMED_EVENT_ERRORS as error:
            self.record_failure("misconfigured", f"its responses are not valid ACP ({error!r})")
        self._flush_partial_line()

    def _handle_allowed_tool_call(self, call: StreamEvent) -> None:
        """Mark `call` as running. Some agents do not report the start, and a long call must not count as idle time."""
        with suppress(*MALFORMED_EVENT_ERRORS):
            self._update_tool_call(call["toolCallId"], call | {"status": "in_progress"})

    def _update_tool_call(self, call_id: str, update: StreamEvent) -> None:
        call = self._session.open_tool_calls.setdefault(call_id, {})
        call.update({name: value for name, value in update.items() if value})
        self.record_model_activity()
        # The arguments of a pending call may still be incomplete.
        if call.get("status", "pending") != "pending" and call_id not in self._started_call_ids:
            self._started_call_ids.add(call_id)
            self._flush_partial_line()
            self.reply_chunks.clear()
            title, primary_argument = call.get("title", ""), get_primary_argument(call.get("rawInput"))
            subject = title if primary_argument in title else f"{title} {primary_argument}"
            name = call.get("kind", "other").replace("other", "tool")
            self.record_tool_call(call_id, name, subject, call.get("rawInput") or call.get("content"))
            self.poll_usage()
            self.enforce_allowance()
        if call.get("status") in ("completed", "failed"):
            self.record_tool_result(call_id)
            del self._session.open_tool_calls[call_id]
            if call["status"] == "completed" and PERMISSIONS_BY_TOOL_KIND.get(call.get("kind", "")) == "write":
                for path in {location["path"] for location in call.get("locations", [])}:
                    self.record_file_change(path)

    def _flush_partial_line(self) -> None:
        self.job.log.write_text(self._partial_line)
        self._partial_line = ""

    def record_turn_usage(self, usage: StreamEvent) -> None:
        """Set the job's usage from `usage`, the totals in the result of the prompt."""
        input_tokens = usage.get("inputTokens") or 0
        cached_tokens = usage.get("cachedReadTokens") or 0
        cache_write_tokens = usage.get("cachedWriteTokens") or 0
        output_tokens = usage.get("outputTokens") or 0
        # Agents differ on whether `inputTokens` includes the cache and `outputTokens` the thoughts: the total decides.
        thought_tokens, cache_tokens = usage.get("thoughtTokens") or 0, cached_tokens + cache_write_tokens
        uncounted_tokens = (usage.get("totalTokens") or 0) - input_tokens - output_tokens
        if uncounted_tokens in (thought_tokens, thought_tokens + cache_tokens):
            output_tokens += thought_tokens
            uncounted_tokens -= thought_tokens
        elif thought_tokens > output_tokens:  # Gemini CLI omits them from the total too
            output_tokens += thought_tokens
        if uncounted_tokens >= cache_tokens:
            input_tokens += cache_tokens
        if input_tokens:
            self.record_usage(
                input_tokens,
                cached_tokens,
                output_tokens,
                cache_write_tokens=cache_write_tokens,
                reported_cost_usd=self.reported_cost_usd,
            )
