"""The accounts of a run's workers: their shared seats and their remaining quota."""

import time
from collections.abc import Iterable
from typing import Any

from cockpit_tui.records.quota import list_current_windows
from cockpit_tui.records.rows import WorkerState
from cockpit_tui.records.text import format_single_line


def list_accounts(workers: Iterable[WorkerState]) -> list[WorkerState]:
    """Return, for each account, the first of its `workers` with the most seats."""
    workers_by_account: dict[str, list[WorkerState]] = {}
    for worker in workers:
        workers_by_account.setdefault(worker.account_name, []).append(worker)
    return [max(members, key=lambda worker: worker.seats) for members in workers_by_account.values()]


def count_seats(workers: Iterable[WorkerState]) -> int:
    return sum(worker.seats for worker in list_accounts(workers))


def describe_quotas(workers: Iterable[WorkerState]) -> list[str]:
    """Return a line for each account of `workers` whose quota is known."""
    lines = []
    for worker in list_accounts(workers):
        if windows := list_current_windows(worker.quota):
            line = f"Quota left for {format_single_line(worker.account_name)}: {worker.format_quota()}."
            if low_reset_times := [window.reset_time for window in windows if window.is_low]:
                reset_text = time.strftime("%a %H:%M", time.localtime(max(low_reset_times)))
                line += f" Any other account is preferred until {reset_text}."
            lines.append(line)
    return lines


def build_quota_summary(workers: Iterable[WorkerState]) -> list[dict[str, Any]]:
    """Return the JSON summary's entry for each current quota window of the accounts of `workers`."""
    return [
        {
            "account": worker.account_name,
            "window_minutes": window.duration_minutes,
            "remaining_fraction": window.remaining_fraction,
            "resets_at": window.reset_time,
        }
        for worker in list_accounts(workers)
        for window in list_current_windows(worker.quota)
    ]
