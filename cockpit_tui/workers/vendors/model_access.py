"""Detection of a model that the account cannot use, which each vendor reports with a different status."""

import re

from cockpit_tui.records.dispatch import Fault, Outcome
from cockpit_tui.records.text import format_single_line
from cockpit_tui.workers.job import DispatchJob

_MISSING_MODEL_PATTERN = re.compile(
    r"\bmodels?\b.{0,80}\b(?:not (?:be )?(?:supported|found|available|exist)|requires a newer version)"
    r"|(?:access to|unknown|unsupported|invalid) (?:the |this )?model|model_not_found|model identifier is invalid"
    r"|not available (?:with|on|for) (?:the|your) .{0,40}plan",
    re.IGNORECASE,
)
_ZERO_QUOTA_PATTERN = re.compile(r"quota.*\blimit: 0\b", re.IGNORECASE)


def find_missing_model_fault(job: DispatchJob, outcome: Outcome) -> Fault | None:
    """Return a permanent fault if `outcome` is the server's refusal of the worker's `model`, before any reply."""
    model, fault = job.worker_config.model, outcome.fault
    if not model or job.usage.output_tokens:
        return None
    message = fault.message if fault else outcome.error
    # A transient fault may describe the model as unavailable too.
    is_transient = fault and fault.kind not in ("login", "misconfigured")
    if not (_ZERO_QUOTA_PATTERN if is_transient else _MISSING_MODEL_PATTERN).search(message):
        return None
    message = f"its account cannot use the model {model!r}: {format_single_line(message, 400)}"
    return Fault(kind="misconfigured", message=message, is_model_specific=True)
