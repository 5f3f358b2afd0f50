"""The backoff after a fault, of an account or of one of its models."""

import time

from cockpit_tui.records.dispatch import Fault, FaultKind

INITIAL_BACKOFF_SECONDS: dict[FaultKind, float] = {"login": 60.0, "quota exhausted": 300.0}
DEFAULT_INITIAL_BACKOFF_SECONDS = 2.0
MAX_BACKOFF_SECONDS = 900.0


class Backoff:
    def __init__(self, fault: Fault | None = None) -> None:
        self.fault = fault
        """The latest fault, until a later dispatch ends without one."""
        self.start_time = time.time()
        """The time of the first of the consecutive faults."""
        self._consecutive_fault_count = 0

    @property
    def end_time(self) -> float:
        """The time from which a dispatch may start: 0 without a fault, and infinite for a misconfiguration."""
        if not self.fault:
            return 0
        return float("inf") if self.fault.kind == "misconfigured" else self.fault.until or 0

    @property
    def is_active(self) -> bool:
        return time.time() < self.end_time

    def record_fault(self, fault: Fault) -> None:
        """Back off until the vendor's reset time, `fault.until`, or for a delay that doubles with each fault."""
        now = time.time()
        if not self.fault:
            self.start_time = now
        if not self.is_active:
            self._consecutive_fault_count += 1  # seats that hit the same fault concurrently count once
        initial_seconds = INITIAL_BACKOFF_SECONDS.get(fault.kind, DEFAULT_INITIAL_BACKOFF_SECONDS)
        backoff_seconds = min(MAX_BACKOFF_SECONDS, initial_seconds * 2 ** min(self._consecutive_fault_count - 1, 10))
        reset_time = fault.until if fault.until and fault.until > now and fault.kind != "login" else 0
        if reset_time and self._consecutive_fault_count == 1:
            retry_time = reset_time
        else:
            retry_time = max(reset_time, now + backoff_seconds)
        if self.fault and self.is_active:  # never shorten a backoff that is in progress
            retry_time = max(retry_time, self.fault.until or 0)
        self.fault = fault.model_copy(update={"until": None if fault.kind == "misconfigured" else retry_time})

    def record_success(self) -> None:
        """Clear the fault after a dispatch has ended without one."""
        if not self.is_active:  # a dispatch that started before the fault does not prove recovery
            self.fault, self._consecutive_fault_count = None, 0
