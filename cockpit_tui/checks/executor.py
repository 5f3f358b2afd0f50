"""The protocol that runs a check, the setup command or a git hook, and its implementation on this machine."""

import asyncio
import shlex
from pathlib import Path
from typing import Literal, Protocol

from cockpit_tui.checkouts.checkout import Checkout
from cockpit_tui.checkouts.command_runner import CommandResult, CommandRunner
from cockpit_tui.checkouts.failure_hints import build_test_hints
from cockpit_tui.checkouts.pool import CheckoutPool
from cockpit_tui.checks.test_reports import TestReportCollector
from cockpit_tui.filesystem import require_disk_space, resolve_path_within
from cockpit_tui.records.base import Record
from cockpit_tui.repo.object_store import GitObjectStore

_MESSAGE_PATH = ".git/COMMIT_EDITMSG"


class CheckRequest(Record):
    """A command to run in a clean checkout of `commit`, after the setup command."""

    kind: Literal["check", "setup", "pre_commit", "commit_msg"] = "check"
    """What follows the setup command: `command`, nothing, or one of the repository's hooks."""
    commit: str
    timeout_seconds: float
    """The timeout of each command, including the setup command."""
    command_timeout_seconds: float | None = None
    """A shorter timeout for `command` only."""
    command: str = ""
    item: str = ""
    """The fan-out item that `command` reads from $COCKPIT_ITEM."""
    head: str | None = None
    """The checkout's HEAD, on top of which `commit` is staged. The default is `commit`."""
    message: str = ""
    """The commit message of a "commit_msg" request."""


class CheckResult(Record):
    """The outcome of a `CheckRequest`."""

    command_result: CommandResult | None = None
    """The result of the setup command if it failed, else of the check or the hook. None for a successful "setup"."""
    rewritten_tree: str | None = None
    """The tree after the hook ran. Only a "pre_commit" request has one."""
    rewritten_message: str = ""
    """The commit message after the hook of a "commit_msg" request ran."""


class CheckExecutor(Protocol):
    """An executor of check requests. Requests and results are JSON-serializable, so it can be remote."""

    async def run_check(self, request: CheckRequest) -> CheckResult:
        """Run `request` without caching. A command that fails or times out is a result, not an exception."""


class LocalCheckExecutor:
    """The `CheckExecutor` of this process, which runs at most `slot_count` requests at once."""

    def __init__(
        self, object_store: GitObjectStore, checkout_pool: CheckoutPool, command_runner: CommandRunner, slot_count: int
    ) -> None:
        self._object_store = object_store
        self._checkout_pool = checkout_pool
        self._command_runner = command_runner
        self._free_slots: asyncio.LifoQueue[int] = asyncio.LifoQueue()
        for slot in reversed(range(slot_count)):
            self._free_slots.put_nowait(slot)

    async def run_check(self, request: CheckRequest) -> CheckResult:
        """Wait for a free slot, then run `request` in a checkout that has no files from earlier commands."""
        slot = await self._free_slots.get()
        try:
            async with self._checkout_pool.lease_checkout(
                "check", request.commit, request.head, timeout_seconds=request.timeout_seconds
            ) as (checkout, setup_failure):
                if setup_failure:
                    _raise_if_disk_full(checkout, setup_failure)
                if request.kind == "pre_commit":
                    result = setup_failure or await self._run_hook(request, checkout, slot, "pre-commit")
                    tree = await self._write_tracked_tree(checkout, request.commit)
                    return CheckResult(command_result=result, rewritten_tree=tree)
                if setup_failure or request.kind == "setup":
                    return CheckResult(command_result=setup_failure)
                if request.kind == "commit_msg":
                    return await self._run_commit_message_hook(request, checkout, slot)
                return CheckResult(command_result=await self._run_check_command(request, checkout, slot))
        finally:
            self._free_slots.put_nowait(slot)

    async def _run_check_command(self, request: CheckRequest, checkout: Checkout, slot: int) -> CommandResult:
        """Run `request.command`, and read its test outcomes from the runners' reports or else from its output."""
        collector = TestReportCollector(request.command, checkout.working_directory, checkout.temp_directory)
        result = await self._command_runner.run_command(
            collector.build_shell_command(),
            checkout,
            timeout_seconds=request.command_timeout_seconds or request.timeout_seconds,
            env=collector.build_environment() | {"COCKPIT_SLOT": str(slot), "COCKPIT_ITEM": request.item},
            output_sink=collector.output_parser,
        )
        result.command = request.command
        _raise_if_disk_full(checkout, result)

        def read_test_results() -> None:
            results = collector.collect_results(result.output, command_passed=result.has_passed)
            result.tests = results.outcomes or None
            result.test_hints = build_test_hints(results.messages, self._command_runner.sandbox, checkout)

        await asyncio.to_thread(read_test_results)
        return result

    async def _run_commit_message_hook(self, request: CheckRequest, checkout: Checkout, slot: int) -> CheckResult:
        (checkout.working_directory / _MESSAGE_PATH).write_text(request.message, encoding="utf-8", errors="replace")
        result = await self._run_hook(request, checkout, slot, "commit-msg", _MESSAGE_PATH)
        # The hook may run an agent's code, which could link the file to one that the sandbox hides.
        path = resolve_path_within(checkout.working_directory, _MESSAGE_PATH)
        content = path.read_bytes() if path and path.is_file() and not path.is_symlink() else b""
        return CheckResult(command_result=result, rewritten_message=content.decode(errors="replace").replace("\0", ""))

    async def _run_hook(
        self, request: CheckRequest, checkout: Checkout, slot: int, hook_name: str, *arguments: str
    ) -> CommandResult:
        hook_path = self._object_store.repository.hooks_directory / hook_name
        # husky's stubs are in a directory named "_", and call scripts in its parent.
        scripts_directory = hook_path.parent.parent if hook_path.parent.name == "_" else hook_path.parent
        env = {"COCKPIT_SLOT": str(slot), "GIT_CONFIG_COUNT": "2"}
        for index, key in enumerate(("name", "email")):  # many hooks read the committer's identity
            env[f"GIT_CONFIG_KEY_{index}"] = f"user.{key}"
            env[f"GIT_CONFIG_VALUE_{index}"] = self._object_store.identity_environment[f"GIT_AUTHOR_{key.upper()}"]
        result = await self._command_runner.run_command(
            shlex.join([str(hook_path), *arguments]),
            checkout,
            timeout_seconds=request.timeout_seconds,
            env=env,
            readable_paths=[scripts_directory, hook_path.resolve()],
        )
        _raise_if_disk_full(checkout, result)
        return result

    async def _write_tracked_tree(self, checkout: Checkout, commit: str) -> str:
        """Return the checkout's tree. As in `git commit`, it includes a new file only if the hook staged it."""
        git = checkout.git.with_work_tree(checkout.working_directory, checkout.working_directory / ".git" / "index")
        staged_paths = await git.get_output_entries("ls-files", "-z")
        committed_paths = await self._object_store.list_files(commit)
        return await checkout.write_tree(commit, only_paths={*staged_paths, *committed_paths})


def get_pre_commit_hook_path(object_store: GitObjectStore) -> Path:
    return object_store.repository.hooks_directory / "pre-commit"


def _raise_if_disk_full(checkout: Checkout, result: CommandResult) -> None:
    """Raise `OSError` if the disk was full, because `result` then says nothing about the commit."""
    require_disk_space(checkout.working_directory, "" if result.has_passed else result.output)
