"""Helpers that the planning flows share."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cockpit_tui.patterns.protocol import AttemptFailedError
from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.dispatch.pattern_runtime import DurablePatternRuntime
from cockpit_tui.records import keys
from cockpit_tui.records.errors import RunFailedError
from cockpit_tui.records.rows import Decision, Memo


@asynccontextmanager
async def open_flow_runtime(context: RunContext, key_prefix: str) -> AsyncIterator[DurablePatternRuntime]:
    """Yield a runtime for a flow, and convert an `AttemptFailedError` in it to `RunFailedError`.

    Each failure changes the prefix, so a resume sends new requests. A replay would only repeat the failure.
    """
    workspace, failures_key = context.workspace, keys.format_flow_failures_key(key_prefix)
    if failures_memo := workspace.find_row(Memo, context.run_id, failures_key):
        key_prefix = keys.format_flow_retry_prefix(key_prefix, failures_memo.value)
    try:
        yield DurablePatternRuntime(context, key_prefix)
    except AttemptFailedError as error:
        failures_memo = await workspace.add_row(Memo(run=context.run_id, key=failures_key, value=0))
        await workspace.update_row(failures_memo, value=failures_memo.value + 1)
        raise RunFailedError(f"{error}\nTo ask again: cockpit --resume {context.run_id}") from None


async def record_decision(
    runtime: DurablePatternRuntime, key: str, title: str, body: str = "", source: str = "PM"
) -> None:
    """Add a decision once for `key`. Include the reason in `title`, since the ledger does not show `body`."""
    await runtime.add_note(key, Decision(source=source, title=title, body=body))


def can_replan(context: RunContext) -> bool:
    """Return whether a planner may be asked to change the approved plan."""
    return (
        has_replans_remaining(context)
        and not context.run.quick
        and bool(context.assignment_resolver.get_workers_with_role("planner"))
    )


def has_replans_remaining(context: RunContext) -> bool:
    return context.run.replan_count < context.config.limits.replans
