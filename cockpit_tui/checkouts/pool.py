"""The pool of a repository's checkouts, each leased to one dispatch or check at a time."""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from pydantic import ValidationError

from cockpit_tui.checkouts.checkout import Checkout
from cockpit_tui.checkouts.command_runner import CommandResult
from cockpit_tui.checkouts.copied_files import CopiedFiles
from cockpit_tui.checkouts.dependency_setup import DependencySetup
from cockpit_tui.concurrency import await_shielded
from cockpit_tui.process.sandbox import CommandPurpose
from cockpit_tui.records.text import strip_control_characters
from cockpit_tui.repo.git import GitError
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.submodules import SubmoduleExpander

logger = logging.getLogger(__name__)


class CheckoutPool:
    """The checkouts in `directory`. Agents and checks never share one, so a check sees only the snapshot's files."""

    def __init__(
        self, object_store: GitObjectStore, setup: DependencySetup, copied_paths: list[str], directory: Path
    ) -> None:
        self.copied_files = CopiedFiles(object_store, copied_paths)
        self._submodules = SubmoduleExpander(object_store)
        self._object_store = object_store
        self._setup = setup
        self._directory = directory
        self._checkouts: dict[str, Checkout] = {}
        self._leased_names: set[str] = set()
        self._cleanup_tasks: dict[str, asyncio.Task[None]] = {}
        self._recovery_lock = asyncio.Lock()

    async def close_leases(self) -> dict[str, str]:
        """Snapshot the checkouts whose lease was left open, as after a kill. Return an error by ref for each failure.

        Checkouts that this process is using are skipped, because several runs share the pool.
        """
        async with self._recovery_lock:
            if self._cleanup_tasks:
                await asyncio.wait(self._cleanup_tasks.values())
            errors_by_ref = {}
            for lease_path in list(self._directory.glob("*/lease")):
                name = lease_path.parent.name
                # Another run may have closed its lease while an earlier iteration was suspended.
                if name in self._leased_names or not lease_path.exists():
                    continue
                checkout = self._get_checkout(name)
                try:
                    await checkout.close_lease()
                except GitError as error:
                    assert checkout.active_lease  # it stays open, so the checkout is never reused and keeps its files
                    errors_by_ref[checkout.active_lease.ref] = format_snapshot_error(checkout, error)
                except ValidationError:
                    continue  # a power failure truncated the lease file, which also stays and prevents reuse
            return errors_by_ref

    @asynccontextmanager
    async def lease_checkout(
        self,
        purpose: CommandPurpose,
        commit: str,
        head: str | None = None,
        *,
        timeout_seconds: float,
        preferred_name: str = "",
    ) -> AsyncIterator[tuple[Checkout, CommandResult | None]]:
        """Yield a checkout of `commit`, and the result of the setup command if it failed.

        With `head`, `commit` is staged on top of that commit. `timeout_seconds` applies to the setup command.
        The checkout `preferred_name` is used if it is free.
        """
        await self.copied_files.refresh_secrets()
        name = self._find_free_name(purpose, await self._object_store.get_tree(commit), preferred_name)
        self._leased_names.add(name)
        try:
            checkout = self._get_checkout(name)
            if name in self._cleanup_tasks:
                await await_shielded(self._cleanup_tasks.pop(name))
            setup_failure = await self._setup.prepare_checkout(
                checkout, commit, purpose, head, timeout_seconds=timeout_seconds
            )
            yield checkout, setup_failure
            if not checkout.active_lease:  # clean in the background, so that the caller does not wait
                self._cleanup_tasks[name] = asyncio.create_task(asyncio.to_thread(_clean_checkout, checkout))
        finally:
            self._leased_names.remove(name)

    def _find_free_name(self, purpose: CommandPurpose, tree: str, preferred_name: str) -> str:
        """Return the name of a free checkout: `preferred_name`, one that contains `tree`, or the lowest-numbered."""
        matching_names = [
            name
            for name, checkout in self._checkouts.items()
            if checkout.current_tree == tree and name.startswith(purpose)
        ]
        numbered_names = (f"{purpose}-{number}" for number in itertools.count(1))
        return next(
            name
            for name in itertools.chain(filter(None, [preferred_name]), matching_names, numbered_names)
            if name not in self._leased_names and not (self._directory / name / "lease").exists()
        )

    def _get_checkout(self, name: str) -> Checkout:
        if name not in self._checkouts:
            self._checkouts[name] = Checkout(
                (self._directory / name).resolve(), self._object_store, self.copied_files, self._submodules
            )
        return self._checkouts[name]


def format_snapshot_error(checkout: Checkout, error: GitError) -> str:
    return strip_control_characters(
        f"The snapshot failed, so the agent's files remain in {checkout.working_directory}: {error}"
    )


def _clean_checkout(checkout: Checkout) -> None:
    try:
        checkout.clean_working_directory()
    except (GitError, OSError) as error:  # the next reset retries, and restores permissions if necessary
        logger.debug("Background cleanup of %s failed: %s", checkout.working_directory, error)
