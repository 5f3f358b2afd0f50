"""Selection of SQLite's journal mode. WAL needs shared memory, which a network file system does not provide."""

import os
import re
import sqlite3
from pathlib import Path

from cockpit_tui.filesystem import lock_file

MOUNT_TABLE_PATH = Path("/proc/self/mounts")
_NETWORK_FILESYSTEM_PATTERN = re.compile(
    r"nfs\d?|cifs|smb\w*|afpfs|webdav|davfs|afs|9p|drvfs|virtiofs|vboxsf|prl_fs|ceph|glusterfs|lustre|gpfs|beegfs"
    r"|gfs2|ocfs2|panfs|wekafs|(mac|osx)fuse|fuse(\.(?!.*(overlayfs|cryptfs|encfs)).+)?"
)


def set_journal_mode(db: sqlite3.Connection, path: Path) -> None:
    """Put `db`, whose file is `path`, in WAL mode on a local file system, and in rollback journal mode otherwise."""
    expected_mode = "delete" if is_network_filesystem(path.parent) else "wal"
    if db.execute("PRAGMA journal_mode").fetchone()[0] == expected_mode:
        return
    # If two processes switch the mode at once, SQLite fails one without waiting, so the switch is serialized.
    with path.with_suffix(".lock").open("a") as lock:
        lock_file(lock)
        db.execute(f"PRAGMA journal_mode = {expected_mode}")


def is_network_filesystem(directory: Path) -> bool:
    """Return whether the innermost mount that contains `directory` is a network or shared file system."""
    directory = directory.resolve()
    types_by_mount_point = _read_mount_table()
    mount_points = (path for path in map(str, (directory, *directory.parents)) if path in types_by_mount_point)
    return bool(_NETWORK_FILESYSTEM_PATTERN.fullmatch(types_by_mount_point.get(next(mount_points, ""), "")))


def _read_mount_table() -> dict[str, str]:
    """Return the file system type of each mount point. Linux needs no psutil, whose import would slow `status`."""
    if not MOUNT_TABLE_PATH.exists():
        import psutil

        return {partition.mountpoint: partition.fstype for partition in psutil.disk_partitions(all=True)}
    entries = [line.split(" ") for line in os.fsdecode(MOUNT_TABLE_PATH.read_bytes()).split("\n") if line]
    return {re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), entry[1]): entry[2] for entry in entries}
