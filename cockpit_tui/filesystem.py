"""Filesystem utilities: disk space, atomic writes, file locks, and operations that never follow symlinks."""

import errno
import fcntl
import os
import shutil
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

DISK_FULL_MARKERS = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "Out of diskspace", "ENOSPC", "disk is full")
DISK_FULL_MESSAGE = "The disk is full. Nothing is lost. Free some space, then: cockpit --resume"
MIN_FREE_BYTES = 256 << 10
LOW_DISK_SPACE_BYTES = 1 << 30
RESERVE_BYTES = 2 << 20
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")

type TreeMetadata = dict[str, tuple[int, int, int]]
"""The mode, link count and size of each path."""


def is_disk_full_error(error: BaseException) -> bool:
    if getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return True
    return getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL


def has_disk_space(directory: Path, required_bytes: int = MIN_FREE_BYTES) -> bool:
    return shutil.disk_usage(directory).free >= required_bytes


@contextmanager
def reserve_disk_space(directory: Path) -> Iterator[None]:
    """Occupy `RESERVE_BYTES` in `directory` during the block, so that a disk-full error can be recorded after it."""
    reserve_path = directory / "reserve"
    with suppress(OSError):
        reserve_path.write_bytes(bytes(RESERVE_BYTES))
    try:
        yield
    finally:
        reserve_path.unlink(missing_ok=True)


def require_disk_space(directory: Path, error_output: str = "") -> None:
    """Raise `OSError(ENOSPC)` if a command that ran in `directory` hit a full disk, which invalidates its result.

    A failing command often deletes what it wrote, so the threshold is higher if `error_output` reports a full disk.
    """
    reported_disk_full = any(marker in error_output for marker in DISK_FULL_MARKERS)
    if not has_disk_space(directory, LOW_DISK_SPACE_BYTES if reported_disk_full else MIN_FREE_BYTES):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(directory))


def write_text_atomically(path: Path, text: str) -> None:
    """Write `text` to `path` so that a crash leaves either the old content or the new."""
    temporary_path = path.with_suffix(".part")
    temporary_path.write_text(text, encoding="utf-8")
    temporary_path.replace(path)


def lock_file(file: IO[Any]) -> None:
    """Block until `file` is locked exclusively. The lock lasts until every copy of its descriptor is closed."""
    fcntl.flock(file, fcntl.LOCK_EX)


def try_lock_file(file: IO[Any]) -> bool:
    """Lock `file` exclusively without blocking, and return whether the lock was acquired."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_image(path: Path) -> bool:
    """Return whether `path` resolves to a file with one of `IMAGE_SUFFIXES`."""
    return os.path.isfile(path) and path.resolve().suffix.lower() in IMAGE_SUFFIXES


def restore_owner_permissions(path: Path) -> None:
    """Restore the owner's access to `path` recursively, after a command removed it. Symlinks are not followed."""
    mode = path.lstat().st_mode
    if stat.S_ISDIR(mode):
        path.chmod(mode | stat.S_IRWXU)
        for child in path.iterdir():
            restore_owner_permissions(child)
    elif stat.S_ISREG(mode) and not mode & stat.S_IRUSR:
        path.chmod(mode | stat.S_IRUSR)


def remove_path(path: Path) -> None:
    """Delete `path` if it exists, even if a command removed its permissions. Symlinks are not followed."""
    if path.is_symlink() or not path.is_dir():
        if os.path.lexists(path):
            path.unlink()
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        restore_owner_permissions(path)
        shutil.rmtree(path)


def read_tree_metadata(path: str | Path) -> TreeMetadata:
    """Return the metadata of `path` and its readable descendants. Symlinks are not followed."""
    metadata = {}
    with suppress(OSError):
        stat_result = os.lstat(path)
        metadata[str(path)] = stat_result.st_mode, stat_result.st_nlink, stat_result.st_size
        if stat.S_ISDIR(stat_result.st_mode):
            for name in os.listdir(path):
                metadata |= read_tree_metadata(os.path.join(path, name))
    return metadata


def resolve_path_within(directory: Path, relative_path: str) -> Path | None:
    """Return `directory / relative_path`, or None if a parent is a symlink, which an agent could point anywhere."""
    path = directory / relative_path
    return path if path.parent.resolve() == (directory.resolve() / relative_path).parent else None


async def wait_for_file_lock(file: IO[Any], timeout_seconds: float) -> bool:
    """Lock `file` exclusively without blocking the event loop. Return False after `timeout_seconds`."""
    import asyncio  # Child processes import this module, and run no event loop.

    deadline = time.monotonic() + timeout_seconds
    while not try_lock_file(file):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.02)
    return True
