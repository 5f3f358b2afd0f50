"""The watchdog, which stops an agent that is idle, is looping, or has exceeded its time limit."""

import asyncio
import time

from cockpit_tui.records.config import LimitsConfig
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.liveness import LivenessProbe


async def run_watchdog(job: DispatchJob, limits: LimitsConfig) -> None:
    """Monitor `job` until cancelled. If the agent exceeds `limits` or loops, set `job.stop_reason` and stop it."""
    interval_seconds = min(1, limits.idle_seconds / 4, limits.dispatch_seconds / 4)
    probe = LivenessProbe(job)
    total_seconds = idle_seconds = 0.0
    last_activity_time = job.log.last_activity_time
    idle_since = time.time()  # wall-clock time, because the probe compares it with file timestamps
    while not job.stop_reason:
        start_monotonic, start_time = time.monotonic(), time.time()
        await asyncio.sleep(interval_seconds)
        job.log_read_messages()
        # A much longer interval means that the machine or this process was suspended, and so was the agent.
        elapsed_seconds = min(time.monotonic() - start_monotonic, 2 * interval_seconds)
        total_seconds += elapsed_seconds
        idle_seconds += elapsed_seconds
        if job.log.last_activity_time != last_activity_time:
            last_activity_time = job.log.last_activity_time
            idle_seconds, idle_since = 0, start_time
        if total_seconds > limits.dispatch_seconds:
            job.stop_reason = f"The worker was stopped after {limits.dispatch_seconds:g} s (limits.dispatch_seconds)."
        elif job.log.is_looping:
            job.stop_reason = "The worker was stopped as looping: it kept repeating the same action."
        elif idle_seconds > limits.idle_seconds:
            # Recent output that the log did not count as activity consists of repeated lines.
            is_repeating = bool(
                job.process and time.monotonic() - job.process.last_output_time < limits.idle_seconds / 2
            )
            probe_time = time.time()
            if await asyncio.to_thread(probe.is_agent_active, idle_since, is_repeating=is_repeating):
                idle_seconds, idle_since = 0, probe_time
            elif is_repeating:
                job.stop_reason = "The worker was stopped as looping: it kept repeating itself, and changed nothing."
            else:
                job.has_idle_timed_out = True
                job.stop_reason = (
                    f"The worker was stopped as silent after {limits.idle_seconds:g} s (limits.idle_seconds)."
                )
    job.stop_process()
