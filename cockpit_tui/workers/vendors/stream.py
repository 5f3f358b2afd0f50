"""The base handler that converts an agent's stream of JSON lines into log entries, usage and an outcome."""

import asyncio
import json
import time
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path
from typing import Any

from cockpit_tui.process.output import TailBuffer
from cockpit_tui.records.dispatch import Fault, FaultKind, Outcome
from cockpit_tui.records.quota import QuotaWindow, merge_quota_windows
from cockpit_tui.records.text import format_code_block, format_single_line, strip_control_characters
from cockpit_tui.workers import model_catalog
from cockpit_tui.workers.conversations import CumulativeUsage
from cockpit_tui.workers.job import DispatchJob

EXIT_GRACE_SECONDS = 2.0
MALFORMED_EVENT_ERRORS = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError)
type StreamEvent = dict[str, Any]
_PRIMARY_ARGUMENT_NAMES = (
    "command",
    "file_path",
    "filePath",
    "notebook_path",
    "pattern",
    "url",
    "query",
    "title",
    "question",
    "text",
)


class StreamHandler:
    retry_timeout_seconds = 8.0
    """The time limit for the agent's own retries, from the first fault. Stopping the agent may take 2 s more."""

    def __init__(self, job: DispatchJob) -> None:
        self.job = job
        self.error_output = TailBuffer(2000)
        self.has_received_event = False
        self.session_id = ""
        """The agent's id of the conversation."""
        self.final_outcome: Outcome | None = None
        self.pending_fault: Fault | None = None
        """The fault that the agent is retrying, until the model responds again."""
        self.is_limit_model_specific = False
        """Whether a rate limit or an exhausted quota applies only to the worker's model."""
        self._retry_deadline = 0.0
        self._retry_timer: asyncio.TimerHandle | None = None
        self._running_call_ids: set[str] = set()
        job.running_tool_count = 0

    def handle_event(self, event: StreamEvent) -> None:
        """Handle one JSON line of stdout. The caller ignores `MALFORMED_EVENT_ERRORS`."""
        raise NotImplementedError

    def handle_non_json_line(self, line: str) -> None:
        self.error_output(line[:2000] + "\n")

    def handle_stderr(self, text: str) -> None:
        """Handle `text`, which is complete lines of stderr."""
        self.error_output(text)

    def poll_usage(self) -> None:
        """Read usage that the stream does not report. The adapter calls this several times a second."""

    async def wait_for_exit(self, process_exit: Awaitable[int]) -> int:
        """Await `process_exit`, and return the exit code. An interactive protocol also sends its requests here."""
        return await process_exit

    def handle_stdout(self, text: str) -> None:
        """Handle `text`, which is complete lines of stdout."""
        for line in filter(str.strip, text.split("\n")):
            try:
                event = json.loads(line)
            except ValueError, RecursionError:
                self.handle_non_json_line(line)
                continue
            self.has_received_event = True
            with suppress(*MALFORMED_EVENT_ERRORS):
                self.handle_event(event)

    def record_model_activity(self) -> None:
        """Record that the model is responding, which clears a pending fault."""
        self.job.log.record_activity()
        self.job.conversation.record_session_id(self.session_id)
        self.pending_fault = None
        self.cancel_retry_timer()

    def record_text(self, text: str) -> None:
        self.record_model_activity()
        self.job.log.write_text(text)

    def record_tool_call(self, call_id: str, name: str, subject: str, arguments: object) -> None:
        self.record_model_activity()
        self._running_call_ids.add(call_id)
        self.job.running_tool_count = len(self._running_call_ids)
        self.job.log.write_tool_call(name, subject.replace(f"{self.job.checkout_directory}/", ""), arguments)

    def record_tool_result(self, call_id: str) -> None:
        self.job.log.record_activity()
        self._running_call_ids.discard(call_id)
        self.job.running_tool_count = len(self._running_call_ids)

    def record_file_change(self, path: str) -> None:
        """Log a change to `path`, relative to the checkout if it is inside it."""
        file_path = Path(path)
        if file_path.is_relative_to(self.job.checkout_directory):
            file_path = file_path.relative_to(self.job.checkout_directory)
        self.job.log.write_file_change(str(file_path))

    def record_usage(
        self,
        input_tokens: int,
        cached_tokens: int,
        output_tokens: int,
        *,
        cache_write_tokens: int = 0,
        reported_cost_usd: float | None = None,
    ) -> None:
        """Set the job's usage to these totals. `input_tokens` includes `cached_tokens` and `cache_write_tokens`.

        `reported_cost_usd` is the agent's own figure, which is used unless the worker's config has a `price`.
        """
        usage, config = self.job.usage, self.job.worker_config
        counts = int(input_tokens), int(cached_tokens), int(output_tokens)
        usage.input_tokens, usage.cached_tokens, usage.output_tokens = counts
        if reported_cost_usd and 0 < reported_cost_usd < 1e9 and not config.price:
            usage.cost_usd = float(reported_cost_usd)
        elif input_tokens:
            usage.cost_usd = model_catalog.calculate_cost(config, usage, cache_write_tokens=cache_write_tokens)
        else:
            usage.cost_usd = None

    def record_cumulative_usage(self, totals: CumulativeUsage) -> None:
        """Set the job's usage to `totals`, less the usage of the conversation's earlier dispatches."""
        prior = self.job.conversation.state.prior_usage
        if totals.input_tokens < prior.input_tokens:  # the agent has restarted its counters
            prior = CumulativeUsage()
        self.record_usage(
            totals.input_tokens - prior.input_tokens,
            max(0, totals.cached_tokens - prior.cached_tokens),
            max(0, totals.output_tokens - prior.output_tokens),
            cache_write_tokens=max(0, totals.cache_write_tokens - prior.cache_write_tokens),
            reported_cost_usd=(totals.cost_usd or 0) - (prior.cost_usd or 0),
        )

    def enforce_allowance(self) -> None:
        """Abort if the cost exceeds the allowance. Call it only mid-turn, so that a paid answer is not discarded."""
        usage, allowance_usd = self.job.usage, self.job.request.allowance_usd
        if allowance_usd is None:
            if usage.metered_payer:  # nothing is reserved for this dispatch, and the next one gets an allowance
                self.abort_over_budget()
        elif (usage.cost_usd or 0) - usage.subscription_usd > allowance_usd:
            self.abort_over_budget()

    def abort_over_budget(self) -> None:
        if allowance_usd := self.job.request.allowance_usd:
            self.end_dispatch(Outcome.from_allowance_stop(allowance_usd))
        else:
            message = "The worker is now billed by use, so it was stopped to reserve its budget. Its work is kept."
            self.end_dispatch(Outcome(error=message, has_reached_allowance=True))

    def record_retry(
        self, kind: FaultKind, message: str, retry_time: float | None = None, *, start_timer: bool = True
    ) -> None:
        """Record a fault that the agent will retry, at the epoch time `retry_time` if known.

        The dispatch is aborted at once if that is after the retry deadline, or at the deadline with `start_timer`.
        """
        if self.final_outcome:
            return
        if not self.pending_fault:
            self._retry_deadline = time.monotonic() + self.retry_timeout_seconds
        self.job.log.write_notice(f"{kind}, and the agent is retrying: {format_single_line(message, 300)}")
        self.pending_fault = create_fault(kind, message, retry_time)
        remaining_seconds = self._retry_deadline - time.monotonic()
        self.cancel_retry_timer()
        if retry_time and retry_time - time.time() > remaining_seconds:
            self.abort_with_pending_fault()
        elif start_timer:
            self._retry_timer = asyncio.get_running_loop().call_later(remaining_seconds, self.abort_with_pending_fault)

    def abort_with_pending_fault(self) -> None:
        self.end_dispatch(Outcome(fault=self.pending_fault))

    def record_failure(self, kind: FaultKind | None, message: str, retry_time: float | None = None) -> None:
        """End the dispatch with a worker fault of `kind` or, if `kind` is None, with an error of this dispatch."""
        if kind:
            self.end_dispatch(Outcome(fault=create_fault(kind, message, retry_time)))
        else:
            self.end_dispatch(Outcome(error=f"The agent failed: {message}"))

    def end_dispatch(self, outcome: Outcome, grace_seconds: float = 0) -> None:
        """Set the final `outcome`, and stop the process after `grace_seconds`. Only the first call has an effect."""
        if not self.final_outcome:
            self.final_outcome = outcome
            self.job.stop_process(delay_seconds=grace_seconds)

    def cancel_retry_timer(self) -> None:
        if self._retry_timer:
            self._retry_timer.cancel()

    def record_quota(self, duration_minutes: int, used_fraction: float, reset_time: float) -> None:
        """Store the use of one of the subscription's limits. Invalid values are ignored."""
        with suppress(ValueError):
            window = QuotaWindow(duration_minutes=duration_minutes, used_fraction=used_fraction, reset_time=reset_time)
            self.job.usage.quota = merge_quota_windows(self.job.usage.quota, [window])

    def build_outcome(self, exit_code: int) -> Outcome:
        """Return the outcome of the dispatch, after the process has exited with `exit_code`."""
        if self.job.has_idle_timed_out:
            message, self.job.stop_reason = self.job.stop_reason, ""  # a hung stream is a fault, not a failed attempt
            return Outcome(fault=self.pending_fault or create_fault("stream interrupted", message))
        if self.final_outcome or self.pending_fault:
            return self.final_outcome or Outcome(fault=self.pending_fault)
        output = strip_control_characters(self.error_output.text).strip()
        if exit_code >= 0 and not self.has_received_event:
            message = f"it exited with {exit_code} at startup: {output[-400:]}"
            return Outcome(fault=create_fault("misconfigured", message))
        if exit_code == 0:
            return Outcome(fault=create_fault("stream interrupted", "the agent exited before the end of its turn"))
        details = format_code_block(output) if output else ""
        return Outcome(error=f"The agent exited with {exit_code} before the end of its turn.\n{details}")


def create_fault(kind: FaultKind, message: str, retry_time: float | None = None) -> Fault:
    """Return a fault with `message` shortened to one line."""
    return Fault(kind=kind, message=format_single_line(message, 500), until=retry_time)


def get_primary_argument(arguments: Any) -> str:
    """Return the value in `arguments` that best describes a tool call, such as its command or path."""
    values = arguments if isinstance(arguments, dict) else {}
    return next((str(values[name]) for name in _PRIMARY_ARGUMENT_NAMES if name in values), "")
