"""The remaining quota of a subscription, as its agent reports it."""

import time
from collections.abc import Iterable

from pydantic import Field

from cockpit_tui.records.base import Record

LOW_QUOTA_FRACTION = 0.1
"""At or below this remaining fraction of a window, new work goes to other accounts."""
MAX_RESET_TIME_DRIFT_SECONDS = 60
"""Reports whose reset times differ by no more than this describe the same period."""
MINUTES_PER_HOUR, MINUTES_PER_DAY = 60, 1440


class QuotaWindow(Record):
    """The use of one of a subscription's limits, such as the five-hour or the weekly one."""

    duration_minutes: int = Field(gt=0)
    used_fraction: float = Field(ge=0, allow_inf_nan=False)
    """Above 1 if the account has exceeded the limit."""
    reset_time: float = Field(gt=0, lt=1e11)
    """In epoch seconds."""

    @property
    def remaining_fraction(self) -> float:
        return max(0.0, round(1 - self.used_fraction, 4))

    @property
    def is_low(self) -> bool:
        return self.remaining_fraction <= LOW_QUOTA_FRACTION

    def format_remaining(self) -> str:
        """Format the remaining quota and the window's duration, such as `58% of 5 h`."""
        units = ((MINUTES_PER_DAY, "d"), (MINUTES_PER_HOUR, "h"), (1, "min"))
        unit_minutes, unit_name = next(unit for unit in units if self.duration_minutes % unit[0] == 0)
        return f"{self.remaining_fraction:.0%} of {self.duration_minutes // unit_minutes} {unit_name}"


def list_current_windows(windows: Iterable[QuotaWindow]) -> list[QuotaWindow]:
    """Return the `windows` that have not been reset, the one with the least remaining quota first."""
    now = time.time()
    return sorted((window for window in windows if window.reset_time > now), key=lambda window: -window.used_fraction)


def merge_quota_windows(known_windows: list[QuotaWindow], reported_windows: list[QuotaWindow]) -> list[QuotaWindow]:
    """Return `known_windows` updated by `reported_windows`.

    Concurrent dispatches report out of order, so the higher use of one period is the more recent.
    """
    windows_by_duration = {window.duration_minutes: window for window in known_windows}
    for window in reported_windows:
        known_window = windows_by_duration.get(window.duration_minutes, window)
        is_same_period = abs(window.reset_time - known_window.reset_time) <= MAX_RESET_TIME_DRIFT_SECONDS
        if not is_same_period or window.used_fraction >= known_window.used_fraction:
            windows_by_duration[window.duration_minutes] = window
    return list_current_windows(windows_by_duration.values())
