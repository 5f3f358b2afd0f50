"""Monitoring of a running agent's cost: a checkpoint that survives a kill, and the stop at a reduced allowance."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cockpit_tui.filesystem import write_text_atomically
from cockpit_tui.records.dispatch import Usage
from cockpit_tui.workers.job import DispatchJob

POLL_INTERVAL_SECONDS = 0.25


async def monitor_usage(job: DispatchJob, get_reduced_allowance: Callable[[], float | None]) -> float:
    """Store each new cost of `job`. Once it exceeds `get_reduced_allowance()`, stop the agent and return that value."""
    stored_cost_usd = None
    while True:
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
        if not (cost_usd := job.usage.cost_usd):
            continue
        if cost_usd != stored_cost_usd:
            with suppress(OSError):  # the next iteration retries
                write_text_atomically(_get_checkpoint_path(job.receipt_path), job.usage.model_dump_json())
                stored_cost_usd = cost_usd
        allowance_usd = get_reduced_allowance()
        if allowance_usd is not None and cost_usd - job.usage.subscription_usd > allowance_usd:
            job.stop_process()
            return allowance_usd


def read_usage_checkpoint(receipt_path: Path) -> Usage:
    """Return the last usage that was stored for the dispatch of `receipt_path`. Without one, the cost is unknown."""
    try:
        return Usage.model_validate_json(_get_checkpoint_path(receipt_path).read_bytes())
    except OSError, ValueError:
        return Usage()


def _get_checkpoint_path(receipt_path: Path) -> Path:
    return receipt_path.with_suffix(".usage")
