"""One-time confirmation of the workers and commands that Cockpit discovered without a config."""

from cockpit_tui.config.loader import get_trust_marker_path, trust_content
from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.engine.startup import format_discovery_summary


def get_unconfirmed_discovery_summary(context: RunContext) -> str | None:
    """Return the summary to confirm before the engine runs, or None if there is none or it is already confirmed."""
    summary = format_discovery_summary(context)
    if not summary or context.auto_approve or get_trust_marker_path(context.repository.root, summary).exists():
        return None
    return summary


def confirm_discovery(context: RunContext) -> None:
    """Record that the user has accepted the current summary."""
    if summary := format_discovery_summary(context):
        trust_content(context.repository.root, summary)
