"""A runner for git commands."""

import asyncio
import errno
import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from cockpit_tui.concurrency import await_shielded
from cockpit_tui.filesystem import DISK_FULL_MARKERS, require_disk_space
from cockpit_tui.records.errors import RepositoryMovedError, RunPausedError, UserError
from cockpit_tui.repo.driver_timeout import DRIVER_TIMEOUT_SECONDS, DriverWatchdog

_CONFIG_OVERRIDES = (
    "core.fsmonitor=false", "core.quotePath=false", "core.fsync=committed", "core.fsyncMethod=batch",
    "gc.auto=0", "maintenance.auto=false",
    # By default git waits at most 1 s for a ref lock, and reftable has a single lock for all refs.
    "reftable.lockTimeout=60000", "core.filesRefLockTimeout=10000", "core.packedRefsTimeout=60000",
)  # fmt: skip
_REPOSITORY_LOCATION_VARIABLES = (
    "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE",
)  # fmt: skip


class GitError(Exception):
    """An unexpected exit code from git."""


class DriverTimeoutError(GitError, UserError, RunPausedError):
    """A filter or merge driver that blocked git for `DRIVER_TIMEOUT_SECONDS`."""


@dataclass(frozen=True)
class Git:
    """A callable that runs git in `working_directory` with exactly the variables `env`."""

    working_directory: Path
    env: Mapping[str, str]
    hooks_enabled: bool = False
    inherited_lock_fds: list[int] = field(default_factory=list)
    """Locks that git holds while it runs, so that a resume waits for a git process that outlives a killed Cockpit."""
    extra_settings: tuple[str, ...] = ()
    """Config overrides in the form NAME=VALUE."""

    @staticmethod
    def create_with_user_config(directory: Path) -> Git:
        """Create a runner that uses the user's git config. Never give it a working tree that an agent wrote."""
        env = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_LOCATION_VARIABLES}
        return Git(directory, env | {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"})

    def with_work_tree(self, directory: Path, index_path: Path) -> Git:
        """Return a copy that uses `directory` as its working tree and `index_path` as its index."""
        env = {**self.env, "GIT_WORK_TREE": str(directory), "GIT_INDEX_FILE": str(index_path)}
        return replace(self, working_directory=directory, env=env)

    def run_command(
        self, *args: str, stdin: str = "", allowed_exit_codes: Sequence[int] = (0,)
    ) -> subprocess.CompletedProcess[bytes]:
        """Run git with `args`. An exit code outside `allowed_exit_codes` raises `GitError`, or `OSError(ENOSPC)`."""
        hook_settings = () if self.hooks_enabled else (f"core.hooksPath={os.devnull}",)
        settings = (*_CONFIG_OVERRIDES, *hook_settings, *self.extra_settings)
        try:
            process = subprocess.Popen(
                ["git", *(argument for setting in settings for argument in ("-c", setting)), *args],
                cwd=self.working_directory,
                env=self.env,
                stdin=subprocess.PIPE if stdin else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=self.inherited_lock_fds,
                start_new_session=True,  # Ctrl+C is for Cockpit, and must not interrupt git during a write
            )
        except FileNotFoundError as error:
            if error.filename == "git":
                raise UserError("git is not on PATH. Install git 2.38 or later.") from None
            self._require_repository()
            raise
        result = _wait_for_result(process, stdin)
        if result.returncode not in allowed_exit_codes:
            self._require_repository()
            message = result.stderr.decode(errors="replace").strip()
            if any(marker in message for marker in DISK_FULL_MARKERS):
                raise OSError(errno.ENOSPC, message)
            if self.inherited_lock_fds:  # git does not always report why a write failed
                require_disk_space(self.working_directory)
            raise GitError(f"git {args[0]} failed: {message}")
        return result

    def _require_repository(self) -> None:
        """Raise `RepositoryMovedError` if the user's repository no longer exists at its path."""
        if not os.path.exists(self.env.get("GIT_OBJECT_DIRECTORY", self.working_directory)):
            raise RepositoryMovedError

    async def run_command_async(
        self, *args: str, stdin: str = "", allowed_exit_codes: Sequence[int] = (0,)
    ) -> subprocess.CompletedProcess[bytes]:
        """Call `run_command` in a thread. Cancellation waits for git to exit."""
        return await await_shielded(
            asyncio.to_thread(self.run_command, *args, stdin=stdin, allowed_exit_codes=allowed_exit_codes)
        )

    async def __call__(self, *args: str, stdin: str = "", allowed_exit_codes: Sequence[int] = (0,)) -> str:
        """Return stdout without its final newline, decoded so that file names round-trip to the filesystem."""
        result = await self.run_command_async(*args, stdin=stdin, allowed_exit_codes=allowed_exit_codes)
        return os.fsdecode(result.stdout).removesuffix("\n")

    async def get_output_text(self, *args: str, allowed_exit_codes: Sequence[int] = (0,)) -> str:
        """Return stdout for people and models to read, with invalid UTF-8 replaced."""
        result = await self.run_command_async(*args, allowed_exit_codes=allowed_exit_codes)
        return result.stdout.decode(errors="replace")

    async def get_output_entries(self, *args: str) -> list[str]:
        """Return the NUL-terminated entries of stdout. `args` must include `-z`."""
        result = await self.run_command_async(*args)
        return os.fsdecode(result.stdout).split("\0")[:-1]


def _wait_for_result(process: subprocess.Popen[bytes], stdin: str) -> subprocess.CompletedProcess[bytes]:
    """Send `stdin` to the git `process`, and wait for it to exit. Raises `DriverTimeoutError`."""
    with process, DriverWatchdog(process) as watchdog:
        try:
            stdout, stderr = process.communicate(os.fsencode(stdin) or None)
        except BaseException:
            process.kill()
            raise
    if watchdog.has_timed_out:
        raise DriverTimeoutError(
            f"A filter or merge driver of your git config did not respond in {DRIVER_TIMEOUT_SECONDS:.0f} s. "
            "If it prompts for a passphrase, unlock your key. Then resume the run, or repeat the command."
        )
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def join_nul_terminated(entries: Iterable[str]) -> str:
    """Format `entries` as the stdin of a git command with `-z`."""
    return "".join(f"{entry}\0" for entry in entries)
