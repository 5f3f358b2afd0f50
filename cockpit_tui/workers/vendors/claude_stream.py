"""The handler for the output of `claude -p --output-format stream-json`."""

import json
import time
from pathlib import Path

from cockpit_tui.records.dispatch import FaultKind, Outcome
from cockpit_tui.records.text import format_single_line
from cockpit_tui.workers.conversations import CumulativeUsage
from cockpit_tui.workers.faults import classify_http_status
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.vendors.session_files import SessionFileReader
from cockpit_tui.workers.vendors.stream import EXIT_GRACE_SECONDS, StreamEvent, StreamHandler, get_primary_argument

FAULT_KINDS_BY_ERROR: dict[str, FaultKind | None] = {
    "authentication_failed": "login",
    "oauth_org_not_allowed": "login",
    "billing_error": "quota exhausted",
    "rate_limit": "rate limit",
    "model_not_found": "misconfigured",
    "invalid_request": None,
    "max_output_tokens": None,
}
OVERAGE_PAYER = "extra usage on your Claude subscription"
QUOTA_WINDOW_MINUTES = {"five_hour": 5 * 60, "seven_day": 7 * 24 * 60}
"""The limits that apply to all models. The others are named like `seven_day_opus`."""
LOGIN_KEY_SOURCES = ("none", "oauth")
EDIT_TOOL_NAMES = ("Edit", "Write", "NotebookEdit")
TOKEN_COUNT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")


class ClaudeStreamHandler(StreamHandler):
    def __init__(self, job: DispatchJob, *, is_account_metered: bool, project_payer: str) -> None:
        """Create the handler. `project_payer` is who pays if the settings in the checkout apply and name an account."""
        super().__init__(job)
        self._is_account_metered = is_account_metered
        if not is_account_metered:
            job.usage.metered_payer = project_payer
        self._cost_before_message_usd = 0.0
        self._usage_by_message_id: dict[str, StreamEvent] = {}
        self._streaming_message_id = ""
        """The message that has started to stream and has not ended."""
        self._edit_paths_by_call_id: dict[str, str] = {}
        self._denied_call_ids: set[str] = set()
        self._error_type = ""
        self._active_rate_limit: StreamEvent = {}

    def read_prior_cost(self, projects_directory: Path) -> None:
        """Store the cost in a restored session file, which Claude Code adds to the total that it reports."""
        conversation = self.job.conversation
        for record in SessionFileReader(projects_directory).iter_all_records("*/*.jsonl"):
            match record:
                case {"type": "cost-state", "totalCostUSD": int() | float() as cost_usd}:
                    conversation.update_state(prior_usage=CumulativeUsage(cost_usd=cost_usd))

    def handle_event(self, event: StreamEvent) -> None:
        self.session_id = str(event.get("session_id") or self.session_id)
        match event:
            case {"type": "stream_event", "event": api_event}:
                self._handle_api_event(api_event)
            case {"type": "assistant", "error": str(error_type)}:  # Claude Code's report of a failure, not an answer
                self._error_type = error_type
            case {"type": "assistant", "message": message}:
                self._error_type = ""
                self._record_message_usage(message["id"], message.get("usage") or {}, message.get("model", ""))
                for block in message["content"]:
                    self._handle_content_block(block)
            case {"type": "user", "message": {"content": list(blocks)}}:
                for block in blocks:
                    if block["type"] == "tool_result":
                        self._handle_tool_result(block)
            case {"type": "rate_limit_event", "rate_limit_info": dict(rate_limit)}:
                is_active = rate_limit.get("status") == "rejected" and not rate_limit.get("isUsingOverage")
                self._active_rate_limit = rate_limit if is_active else {}
                if rate_limit.get("isUsingOverage"):
                    self._record_metered_payer(OVERAGE_PAYER)
                self._record_quota_windows(rate_limit)
            case {"type": "system", "subtype": "init", "apiKeySource": str(source)} if source not in LOGIN_KEY_SOURCES:
                self._record_metered_payer(f"the key from {format_single_line(source, 60)}")
            case {"type": "system", "subtype": "permission_denied"}:
                self._log_denial(event)
            case {"type": "system", "subtype": "api_retry"}:
                self._handle_retry(event)
            case {"type": "result"}:
                self._handle_result(event)

    def _record_quota_windows(self, rate_limit: StreamEvent) -> None:
        limit_type = str(rate_limit.get("rateLimitType"))
        self.is_limit_model_specific = bool(self._active_rate_limit) and limit_type.startswith("seven_day_")
        windows = rate_limit.get("unifiedWindows") or {limit_type: rate_limit}  # older versions report one window
        for name, duration_minutes in QUOTA_WINDOW_MINUTES.items():
            match windows.get(name):
                case {"utilization": used_fraction, "resetsAt": reset_time}:
                    self.record_quota(duration_minutes, used_fraction, reset_time)

    def _record_metered_payer(self, payer: str) -> None:
        """Record that `payer` is billed by use from the latest model call on, instead of the subscription."""
        usage = self.job.usage
        if not (self._is_account_metered or usage.metered_payer):
            usage.metered_payer, usage.subscription_usd = payer, self._cost_before_message_usd
            self.job.log.write_notice(f"This is paid by {payer}, which counts against the budget.")
            if self.job.running_tool_count:  # the event follows the reply that it describes
                self.enforce_allowance()

    def _handle_api_event(self, event: StreamEvent) -> None:
        if event["type"] == "message_start":
            message = event["message"]
            self._streaming_message_id, self._cost_before_message_usd = message["id"], self.job.usage.cost_usd or 0
            self._record_message_usage(message["id"], message["usage"], message["model"])
        elif event["type"] == "message_delta":
            message_id, self._streaming_message_id = self._streaming_message_id, ""
            self._record_message_usage(message_id, event["usage"])
        elif event["type"] == "message_stop" and self._streaming_message_id:
            self.record_retry("stream interrupted", "the model's reply is incomplete")
        elif event["type"] == "ping":
            self.job.log.record_activity()
        elif event["type"].startswith("content_block"):
            self.record_model_activity()

    def _handle_content_block(self, block: StreamEvent) -> None:
        if block["type"] == "text":
            self.record_text(block["text"])
        elif block["type"] == "tool_use":
            subject = get_primary_argument(block["input"])
            self.record_tool_call(block["id"], block["name"].rpartition("__")[2], subject, block["input"])
            if block["name"] in EDIT_TOOL_NAMES:
                self._edit_paths_by_call_id[block["id"]] = subject
            # With `--max-budget-usd` Claude Code stops itself, after the tool calls that it has paid for.
            has_budget_flag = self.job.request.allowance_usd is not None and not self.job.worker_config.price
            if not has_budget_flag and block["name"] != "StructuredOutput":
                self.enforce_allowance()

    def _handle_tool_result(self, block: StreamEvent) -> None:
        self.record_tool_result(block["tool_use_id"])
        path = self._edit_paths_by_call_id.pop(block["tool_use_id"], None)
        if path and block.get("is_error"):
            if block["tool_use_id"] not in self._denied_call_ids:
                reason = format_single_line(str(block.get("content")), 300)
                self.job.log.write_notice(f"The edit of {path} failed: {reason}")
        elif path:
            self.record_file_change(path)

    def _log_denial(self, denial: StreamEvent) -> None:
        """Log a refused tool call once. Newer versions report it at once, and all list it in the result."""
        if denial["tool_use_id"] not in self._denied_call_ids:
            self._denied_call_ids.add(denial["tool_use_id"])
            details = denial.get("message") or get_primary_argument(denial.get("tool_input"))
            self.job.log.write_notice(format_single_line(f"Claude Code refused {denial['tool_name']}: {details}", 300))

    def _handle_retry(self, event: StreamEvent) -> None:
        status, error_type = event.get("error_status"), event.get("error", "")
        kind = self._classify_error(error_type, status) or "outage"
        message = f"HTTP {status} ({error_type})" if status else "no response from its server"
        retry_time = self._active_rate_limit.get("resetsAt") or time.time() + event.get("retry_delay_ms", 0) / 1000
        self.record_retry(kind, message, retry_time)

    def _handle_result(self, event: StreamEvent) -> None:
        usage, cost_usd = event.get("usage") or {}, event.get("total_cost_usd")
        if cost_usd and self.job.conversation.is_continued:
            prior_cost_usd = self.job.conversation.state.prior_usage.cost_usd
            # If the session file has no cost, the total is ambiguous, and the cost is calculated from the tokens.
            cost_usd = None if prior_cost_usd is None else cost_usd - prior_cost_usd
        if event.get("subtype") == "error_max_budget_usd":  # its token counts omit the last call, unlike its cost
            usage = self._sum_message_usage() if self._usage_by_message_id else usage
        if usage.get("input_tokens") or cost_usd:
            self._record_total_usage(usage, cost_usd)
        for denial in event.get("permission_denials") or []:
            self._log_denial(denial)
        text = event.get("result") or "; ".join(event.get("errors") or [])
        if event.get("subtype") == "error_max_budget_usd":
            self.abort_over_budget()
        elif event.get("is_error") or event.get("subtype", "success") != "success":
            status = event.get("api_error_status")
            kind = self._classify_error(self._error_type, status) if self._error_type or status else None
            self.record_failure(kind, text or event.get("subtype", ""), self._active_rate_limit.get("resetsAt"))
        else:
            if answer := event.get("structured_output"):
                text = json.dumps(answer, ensure_ascii=False)
            self.end_dispatch(Outcome(text=text), EXIT_GRACE_SECONDS)

    def _record_message_usage(self, message_id: str, usage: StreamEvent, model: str = "") -> None:
        """Merge `usage` into the counts of `message_id`, which several events report, and update the totals."""
        counts = self._usage_by_message_id.setdefault(message_id, {})
        counts.update({name: max(counts.get(name, 0), usage.get(name) or 0) for name in TOKEN_COUNT_FIELDS})
        self.job.usage.model = model or self.job.usage.model
        self._record_total_usage(self._sum_message_usage())

    def _sum_message_usage(self) -> StreamEvent:
        all_counts = self._usage_by_message_id.values()
        return {name: sum(counts[name] for counts in all_counts) for name in TOKEN_COUNT_FIELDS}

    def _record_total_usage(self, usage: StreamEvent, reported_cost_usd: float | None = None) -> None:
        counts = (usage.get(name) or 0 for name in TOKEN_COUNT_FIELDS)
        uncached_tokens, cached_tokens, cache_write_tokens, output_tokens = counts
        self.record_usage(
            uncached_tokens + cached_tokens + cache_write_tokens,
            cached_tokens,
            output_tokens,
            cache_write_tokens=cache_write_tokens,
            reported_cost_usd=reported_cost_usd,
        )

    def _classify_error(self, error_type: str, status: int | None) -> FaultKind | None:
        if error_type in FAULT_KINDS_BY_ERROR:
            kind = FAULT_KINDS_BY_ERROR[error_type]
        elif self._streaming_message_id and not status:
            kind = "stream interrupted"
        else:
            kind = classify_http_status(status)
        return "quota exhausted" if kind == "rate limit" and self._active_rate_limit else kind
