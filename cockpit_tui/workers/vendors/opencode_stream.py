"""The handler for OpenCode, which reports over ACP only the tokens of its last call, and its cost only at the end."""

import sqlite3
import stat
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from cockpit_tui.workers.conversations import CumulativeUsage
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.vendors.acp_stream import AcpStreamHandler
from cockpit_tui.workers.vendors.stream import MALFORMED_EVENT_ERRORS, StreamEvent

DATABASE_PATH = ".local/share/opencode/opencode.db"
_MAX_QUERY_INSTRUCTIONS = 100_000  # the agent can replace the table with a view that never returns
_QUERY_ERRORS = (OSError, sqlite3.Error, *MALFORMED_EVENT_ERRORS)
_USAGE_FIELDS = ("input_tokens", "cached_tokens", "output_tokens", "cache_write_tokens", "cost_usd")
_USAGE_QUERY = """
    SELECT total(tokens_input + tokens_cache_read + tokens_cache_write), total(tokens_cache_read),
        total(tokens_output + tokens_reasoning), total(tokens_cache_write), total(cost)
    FROM session
"""


class OpenCodeStreamHandler(AcpStreamHandler):
    def __init__(self, job: DispatchJob, mcp_command: dict[str, Any], model: str, database_path: Path) -> None:
        super().__init__(job, mcp_command, model)
        self._database_path = database_path
        self._has_database_usage = False
        if job.conversation.is_continued:
            with suppress(*_QUERY_ERRORS):
                job.conversation.update_state(prior_usage=self._query_usage())

    def poll_usage(self) -> None:
        """Read the totals of the conversation's sessions, which include subagents, from OpenCode's database."""
        with suppress(*_QUERY_ERRORS):
            totals, prior = self._query_usage(), self.job.conversation.state.prior_usage
            if totals.input_tokens > prior.input_tokens:
                self._has_database_usage = True
                totals.cost_usd = max(totals.cost_usd or 0, (self.reported_cost_usd or 0) + (prior.cost_usd or 0))
                self.record_cumulative_usage(totals)
        if self.job.running_tool_count:  # a subagent spends inside one tool call
            self.enforce_allowance()

    def record_turn_usage(self, usage: StreamEvent) -> None:
        self.poll_usage()
        if not self._has_database_usage:
            super().record_turn_usage(usage)

    def _query_usage(self) -> CumulativeUsage:
        """Return the row of `_USAGE_QUERY`. Raise OSError if the agent has replaced a file with a symlink or a FIFO."""
        for path in self._database_path.parent.glob(f"{self._database_path.name}*"):
            if path.resolve() != path or not stat.S_ISREG(path.lstat().st_mode):
                raise OSError(f"{path} is not a regular file")
        with closing(sqlite3.connect(f"{self._database_path.as_uri()}?mode=ro", uri=True, timeout=0)) as database:
            database.set_progress_handler(lambda: True, _MAX_QUERY_INSTRUCTIONS)
            row = database.execute(_USAGE_QUERY).fetchone()
        return CumulativeUsage(**dict(zip(_USAGE_FIELDS, row, strict=True)))
