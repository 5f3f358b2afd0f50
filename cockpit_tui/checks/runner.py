"""The check runner of one run, with its cache of accepted results."""

import hashlib
from pathlib import Path

from cockpit_tui.checkouts.command_runner import CommandResult
from cockpit_tui.checks.executor import CheckExecutor, CheckRequest
from cockpit_tui.filesystem import write_text_atomically
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.repo.object_store import GitObjectStore

MIN_HANG_SECONDS = 20
_HANG_FACTOR = 5


class CheckRunner:
    """A client of a `CheckExecutor` that applies one run's timeout and caches results by tree."""

    def __init__(
        self,
        object_store: GitObjectStore,
        executor: CheckExecutor,
        cache_directory: Path,
        salt: str,
        timeout_seconds: float,
    ) -> None:
        """Create the cache. `salt` encodes every input of a result other than the tree, the command and the item."""
        self.timeout_seconds = timeout_seconds
        """The timeout of each later request. The run updates it once the baseline's duration is known."""
        self._object_store = object_store
        self._executor = executor
        self._cache_directory = cache_directory
        self._salt = salt
        self._longest_seconds_by_command: dict[str, float] = {}
        cache_directory.mkdir(parents=True, exist_ok=True)

    async def run_setup(self, commit: str) -> CommandResult | None:
        """Prepare a checkout of `commit`, and return the result of the setup command if it failed."""
        request = CheckRequest(kind="setup", commit=commit, timeout_seconds=self.timeout_seconds)
        return (await self._executor.run_check(request)).command_result

    async def run_check(self, commit: str, command: str, item: str = "", *, may_hang: bool = False) -> CommandResult:
        """Run `command` in a clean checkout of `commit`, bypassing the cache. If setup fails, return that result.

        With `may_hang`, the timeout is a multiple of the longest run of `command`, which includes a cold build.
        """
        request = CheckRequest(commit=commit, command=command, item=item, timeout_seconds=self.timeout_seconds)
        longest_seconds = self._longest_seconds_by_command.get(command, 0)
        if may_hang and longest_seconds:
            hang_seconds = MIN_HANG_SECONDS + _HANG_FACTOR * longest_seconds
            request.command_timeout_seconds = min(self.timeout_seconds, hang_seconds)
        result = (await self._executor.run_check(request)).command_result
        assert result
        if not result.has_timed_out:
            self._longest_seconds_by_command[command] = max(longest_seconds, result.seconds)
        return result

    async def run_hook(self, snapshot: Snapshot) -> tuple[CommandResult, str]:
        """Run the pre-commit hook once with `snapshot` staged, and return its result and the rewritten tree."""
        request = CheckRequest(
            kind="pre_commit", commit=snapshot.commit, head=snapshot.base, timeout_seconds=self.timeout_seconds
        )
        result = await self._executor.run_check(request)
        assert result.command_result and result.rewritten_tree
        return result.command_result, result.rewritten_tree

    async def run_commit_message_hook(self, snapshot: Snapshot, message: str) -> tuple[CommandResult, str]:
        """Run the commit-msg hook on `message` with `snapshot` staged, and return its result and the edited message."""
        request = CheckRequest(
            kind="commit_msg",
            commit=snapshot.commit,
            head=snapshot.base,
            message=message,
            timeout_seconds=self.timeout_seconds,
        )
        result = await self._executor.run_check(request)
        assert result.command_result
        return result.command_result, result.rewritten_message

    async def run_check_cached(self, commit: str, command: str, item: str = "") -> CommandResult:
        """Run `command` unless it has already passed on the tree of `commit`."""
        cached_result = await self.get_cached_result(commit, command, item)
        if cached_result and cached_result.has_passed:
            return cached_result
        result = await self.run_check(commit, command, item)
        if result.has_passed:
            await self.cache_result(commit, command, result, item)
        return result

    async def get_cached_result(self, commit: str, command: str, item: str = "") -> CommandResult | None:
        path = await self._get_cache_path(commit, command, item)
        try:
            return CommandResult.model_validate_json(path.read_bytes())
        except FileNotFoundError, ValueError:  # a power failure can leave the file empty
            return None

    async def cache_result(self, commit: str, command: str, result: CommandResult, item: str = "") -> None:
        write_text_atomically(await self._get_cache_path(commit, command, item), result.model_dump_json())

    async def _get_cache_path(self, commit: str, command: str, item: str) -> Path:
        cache_key = repr((await self._object_store.get_tree(commit), command, item, self._salt))
        return self._cache_directory / hashlib.sha256(cache_key.encode()).hexdigest()
