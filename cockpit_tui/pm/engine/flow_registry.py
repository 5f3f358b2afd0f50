"""The registry of running flows, and of those that are halted until the user's next command."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

from cockpit_tui.filesystem import DISK_FULL_MESSAGE, has_disk_space, is_disk_full_error
from cockpit_tui.patterns.protocol import AttemptFailedError
from cockpit_tui.project import ERROR_LOG_NAME
from cockpit_tui.records.errors import RepositoryMovedError, RunFailedError, RunPausedError, RunStoppedError, UserError

logger = logging.getLogger(__name__)


class FlowRegistry:
    def __init__(self, on_flow_ended: Callable[[], None], workspace_directory: Path) -> None:
        self.running_flows: dict[str, asyncio.Future[Any]] = {}
        self.halted_flows: dict[str, RunStoppedError] = {}
        self._finished_names: list[str] = []
        self._on_flow_ended, self._workspace_directory = on_flow_ended, workspace_directory

    def start_flow(self, name: str, flow: Callable[[], Awaitable[Any]]) -> None:
        """Start `flow`, unless a flow called `name` is running or halted."""
        if name not in self.running_flows and name not in self.halted_flows:
            self.running_flows[name] = asyncio.ensure_future(flow())
            self.running_flows[name].add_done_callback(partial(self._handle_flow_end, name))

    def cancel_flow(self, name: str) -> None:
        if name in self.running_flows:
            self.running_flows[name].cancel()
        elif self.halted_flows.pop(name, None):
            self._finished_names.append(name)
            self._on_flow_ended()

    def release_halted_flows(self) -> None:
        """Allow every halted flow to start again."""
        for name in list(self.halted_flows):
            self.cancel_flow(name)

    def collect_finished_flows(self, prefix: str) -> list[str]:
        """Return the names that start with `prefix`, of the flows that finished since the last call."""
        names, self._finished_names = self._finished_names, []
        return [name for name in names if name.startswith(prefix)]

    async def stop_all_flows(self) -> None:
        for flow in self.running_flows.values():
            flow.cancel()
        if self.running_flows:
            await asyncio.wait(list(self.running_flows.values()))

    def convert_to_stop_error(self, error: BaseException) -> RunStoppedError:
        """Return the run's status and message for `error`. An unexpected error is logged with its traceback."""
        if isinstance(error, RunStoppedError):
            return error
        if not self._workspace_directory.exists():
            return RepositoryMovedError()
        if isinstance(error, AttemptFailedError | UserError):
            return RunFailedError(str(error))
        if is_disk_full_error(error) or not has_disk_space(self._workspace_directory):
            return RunPausedError(DISK_FULL_MESSAGE)
        logger.error("Internal error in a flow", exc_info=error)
        log_path = self._workspace_directory / ERROR_LOG_NAME
        return RunFailedError(f"Internal error: {error}\nNo work is lost. The traceback is in {log_path}")

    def _handle_flow_end(self, name: str, flow: asyncio.Future[Any]) -> None:
        del self.running_flows[name]
        self._on_flow_ended()
        if not flow.cancelled() and (error := flow.exception()):
            self.halted_flows[name] = self.convert_to_stop_error(error)
        else:
            self._finished_names.append(name)
