"""Fault classification, which uses the status and the fields of an error, and never the text of an answer."""

import re
import time

from cockpit_tui.records.dispatch import FaultKind

_FAULT_KINDS_BY_STATUS: dict[int, FaultKind] = {
    401: "login",
    402: "quota exhausted",
    403: "login",
    404: "misconfigured",
    429: "rate limit",
}
_RETRY_DELAY_PATTERN = re.compile(
    r"(?:retry|retrying|try again|reset)s? (?:in|after) ((?:[\d.]+ ?(?:ms|[hms])[a-z]* ?)+)", re.IGNORECASE
)
_SECONDS_BY_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def classify_http_status(status: int | None) -> FaultKind | None:
    """Return the fault kind for `status`, or None if the request is invalid and would fail on any worker."""
    if status is None or status == 408 or status >= 500:
        return "outage"
    return _FAULT_KINDS_BY_STATUS.get(status)


def parse_retry_time(message: str) -> float | None:
    """Return the retry time in epoch seconds from a `message` like "retry after 600s" or "will reset after 1h2m3s"."""
    if not (match := _RETRY_DELAY_PATTERN.search(message)):
        return None
    parts = re.findall(r"(\d+(?:\.\d+)?) ?(ms|[hms])", match[1].lower())
    return time.time() + sum(float(amount) * _SECONDS_BY_UNIT[unit] for amount, unit in parts)
