"""The handler for the output of `codex exec --json`, and for its rollout file, which has the usage."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

from cockpit_tui.records.dispatch import FaultKind, Outcome
from cockpit_tui.workers.conversations import CumulativeUsage
from cockpit_tui.workers.faults import classify_http_status, parse_retry_time
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.vendors.session_files import SessionFileReader
from cockpit_tui.workers.vendors.stream import EXIT_GRACE_SECONDS, StreamEvent, StreamHandler, get_primary_argument

# Error events have only a message, which Codex itself writes. The model's text is never matched.
_STATUS_PATTERN = re.compile(r"(?:unexpected status|last status:) (\d{3})")
_RETRY_PATTERN = re.compile(r"Reconnecting\.\.\.[^(]*(?:\((.*)\))?", re.DOTALL)
_MESSAGE_PATTERNS_BY_FAULT_KIND: dict[FaultKind, str] = {
    "quota exhausted": r"usage limit|quota exceeded|out of credits|spend (?:limit|cap)|upgrade to plus",
    "login": r"could not be refreshed|(?:log|sign) in again|not logged in|missing environment variable",
    "rate limit": r"rate limit",
    "outage": r"high demand|at capacity|overloaded|connection failed|error sending request|network|timed out",
    "stream interrupted": r"stream disconnected|reading the server response",
}
_RESET_TIME_PATTERN = re.compile(r"try again at (?:(\w{3}) (\d+)\w\w, (\d{4}) )?(\d+):(\d\d) ([AP])M", re.IGNORECASE)
_MONTH_NAMES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


class CodexStreamHandler(StreamHandler):
    retry_timeout_seconds = 5.0  # Codex retries for 3 s before it reports an error

    def __init__(self, job: DispatchJob, codex_home: Path) -> None:
        super().__init__(job)
        self._session_files = SessionFileReader(codex_home)
        self._thread_id = ""
        self._has_pending_tool_call = False
        """Whether the latest reply in the rollout file called a tool, so that another model call follows."""
        self._last_message = ""
        self._started_item_ids: set[str] = set()
        if job.conversation.is_continued:
            self._read_prior_usage()

    def _read_prior_usage(self) -> None:
        """Skip the records of a restored rollout file, and store its last totals, which later totals include."""
        prior_usage = None
        for record in self._session_files.iter_all_records("sessions/*/*/*/rollout-*.jsonl"):
            with suppress(ValueError, TypeError, LookupError):
                match record:
                    case {"payload": {"type": "token_count", "info": {"total_token_usage": usage}}}:
                        prior_usage = _parse_usage(usage)
        if prior_usage:
            self.job.conversation.update_state(prior_usage=prior_usage)

    def handle_event(self, event: StreamEvent) -> None:
        match event:
            case {"type": "thread.started", "thread_id": str(thread_id)} if re.fullmatch(r"[\w-]+", thread_id):
                self._thread_id = self.session_id = thread_id
            case {"type": "item.started" | "item.completed" as event_type, "item": item}:
                self._handle_item(item, is_completed=event_type == "item.completed")
            case {"type": "error", "message": str(message)} if retry_match := _RETRY_PATTERN.match(message):
                self._handle_retry(retry_match[1] or message)
            case {"type": "turn.failed", "error": {"message": str(message)}}:
                retry_time = parse_quota_reset_time(message) or parse_retry_time(message)
                self.record_failure(classify_error_message(message), message, retry_time)
            case {"type": "turn.completed"}:
                self.end_dispatch(Outcome(text=self._last_message), EXIT_GRACE_SECONDS)
                self.poll_usage()
                self._thread_id = ""  # stops the polling, because the totals in this event are final
                self._record_total_usage(event["usage"])

    def poll_usage(self) -> None:
        """Read the model and the usage from the rollout file. The stream has no model, and usage only on success."""
        if not self._thread_id:
            return
        for record in self._session_files.iter_new_records(f"sessions/*/*/*/rollout-*{self._thread_id}.jsonl"):
            with suppress(ValueError, TypeError, LookupError):
                self._record_quota_windows(record)
                match record:
                    case {"type": "turn_context", "payload": {"model": str(model)}}:
                        self.job.usage.model = model
                    case {"payload": {"type": "token_count", "info": {"total_token_usage": usage}}}:
                        self._record_total_usage(usage)
                    case {"payload": {"type": "function_call" | "custom_tool_call"}}:
                        self._has_pending_tool_call = True
                    case {"payload": {"type": "message", "role": "assistant"}}:
                        self._has_pending_tool_call = False
        if self._has_pending_tool_call:  # the stream omits some tools, such as the plan and JavaScript
            self.enforce_allowance()

    def _record_quota_windows(self, record: StreamEvent) -> None:
        match record:
            # Any other `limit_id` is the separate limit of one model.
            case {"payload": {"rate_limits": dict(limits)}} if limits.get("limit_id") in (None, "codex"):
                for window in limits.values():
                    match window:
                        case {"used_percent": int() | float() as percent, "window_minutes": minutes, "resets_at": time}:
                            self.record_quota(minutes, percent / 100, time)

    def _handle_retry(self, cause: str) -> None:
        kind = classify_error_message(cause) or "outage"
        # After one disconnect Codex reconnects immediately, and then prints nothing while the model thinks.
        is_first_disconnect = kind == "stream interrupted" and not self.pending_fault and "idle timeout" not in cause
        self.record_retry(kind, cause, parse_retry_time(cause), start_timer=not is_first_disconnect)

    def _handle_item(self, item: StreamEvent, *, is_completed: bool) -> None:
        match item:
            case {"type": "agent_message", "text": str(text)} if is_completed:
                self._last_message = text
                self.record_text(text)
            case {"type": "command_execution", "command": command}:
                self._handle_tool_item(item["id"], "shell", command, command, is_completed)
            case {"type": "mcp_tool_call", "tool": name}:
                arguments = item.get("arguments")
                self._handle_tool_item(item["id"], name, get_primary_argument(arguments), arguments, is_completed)
            case {"type": "web_search"}:  # the query is known only on completion
                self._handle_tool_item(item["id"], "web_search", item.get("query", ""), item["id"], is_completed)
            case {"type": "file_change", "changes": changes}:
                paths = [change["path"] for change in changes]
                # The stream omits the content of an edit, so the ID keeps two edits from counting as a repeat.
                self._handle_tool_item(item["id"], "edit", " ".join(paths), item["id"], is_completed)
                if item.get("status") == "completed":
                    for path in paths:
                        self.record_file_change(path)
            case {"type": "error", "message": str(message)}:
                self.job.log.write_notice(message)
                if message.startswith("Falling back from WebSockets"):
                    self.cancel_retry_timer()  # behind some proxies, WebSockets always fail and the fallback works
            case _:
                self.record_model_activity()

    def _handle_tool_item(self, item_id: str, name: str, subject: str, arguments: object, is_completed: bool) -> None:
        if item_id not in self._started_item_ids:
            self._started_item_ids.add(item_id)
            self.record_tool_call(item_id, name, subject, arguments)
            self.poll_usage()
            self.enforce_allowance()
        if is_completed:
            self.record_tool_result(item_id)

    def _record_total_usage(self, usage: StreamEvent) -> None:
        self.record_cumulative_usage(_parse_usage(usage))


def _parse_usage(usage: StreamEvent) -> CumulativeUsage:
    return CumulativeUsage(
        input_tokens=usage["input_tokens"],
        cached_tokens=usage.get("cached_input_tokens", 0),
        output_tokens=usage["output_tokens"],
        cache_write_tokens=usage.get("cache_write_input_tokens", 0),
    )


def classify_error_message(message: str) -> FaultKind | None:
    """Return the fault kind for Codex's error `message`, or None if it does not indicate a worker fault."""
    if status_match := _STATUS_PATTERN.search(message):
        return classify_http_status(int(status_match[1]))
    if message.startswith("{"):  # the server's response body, which Codex forwards for a bad request
        return None
    for kind, pattern in _MESSAGE_PATTERNS_BY_FAULT_KIND.items():
        if re.search(pattern, message, re.IGNORECASE):
            return kind
    return None


def parse_quota_reset_time(message: str) -> float | None:
    """Return epoch seconds from a local time in `message`: "try again at 6:40 PM" or "at Jan 6th, 2027 6:40 PM"."""
    if not (match := _RESET_TIME_PATTERN.search(message)):
        return None
    month, day, year, hour, minute, meridiem = match.groups()
    date = datetime(int(year), _MONTH_NAMES.index(month.lower()) + 1, int(day)) if year else datetime.now()
    hour_of_day = int(hour) % 12 + (12 if meridiem in "Pp" else 0)
    reset_time = date.replace(hour=hour_of_day, minute=int(minute), second=0, microsecond=0)
    return (reset_time + timedelta(minutes=1)).timestamp()  # Codex truncates the time to the minute
