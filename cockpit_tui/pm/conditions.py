"""Suspending a flow until the workspace's state satisfies a condition."""

import asyncio
from collections.abc import Callable
from typing import Any


class ConditionWaiter:
    """The suspended flows of one run. They do not keep the engine running, since a condition may need the user."""

    def __init__(self) -> None:
        self.on_flow_suspended: Callable[[], None] = lambda: None
        self.suspended_flows: dict[asyncio.Future[Any], tuple[Callable[[], bool], asyncio.Event]] = {}

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        """Suspend the current flow until `condition`, which the engine evaluates after each change, returns True."""
        flow = asyncio.current_task()
        assert flow
        while not condition():
            event = asyncio.Event()
            self.suspended_flows[flow] = condition, event
            self.on_flow_suspended()
            try:
                await event.wait()
            finally:
                self.suspended_flows.pop(flow, None)

    def resume_ready_flows(self) -> None:
        """Resume each flow whose condition holds, and forget those that are being cancelled."""
        for flow, (condition, event) in list(self.suspended_flows.items()):
            if (isinstance(flow, asyncio.Task) and flow.cancelling()) or condition():
                del self.suspended_flows[flow]
                event.set()
