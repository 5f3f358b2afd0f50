"""The workspace's journal mode on local and network file systems."""

import asyncio

import pytest

from cockpit_tui.records.rows import Run
from cockpit_tui.workspace import journal_mode
from cockpit_tui.workspace.store import Workspace


@pytest.fixture
def set_filesystem_type(tmp_path, monkeypatch):
    """Return a function that declares the type of a mount at `tmp_path / "a share"` in the mount table."""
    table_path = tmp_path / "mounts"
    monkeypatch.setattr(journal_mode, "MOUNT_TABLE_PATH", table_path)
    return lambda name: table_path.write_text(f"disk / ext4 rw 0 0\nhost:/x {tmp_path}/a\\040share {name} rw 0 0\n")


async def add_run(directory, run_id):
    """Add a run, and return the journal mode and the number of runs."""
    async with Workspace(directory) as workspace:
        await workspace.add_row(Run(run=run_id, key=run_id, goal="goal", base="base", budget_usd=1))
        return workspace.db.execute("PRAGMA journal_mode").fetchone()[0], workspace.count_rows(Run)


@pytest.mark.parametrize(
    ("filesystem_type", "expected_mode"),
    [("nfs4", "delete"), ("cifs", "delete"), ("fuse.sshfs", "delete"), ("xfs", "wal"), ("fuse.fuse-overlayfs", "wal")],
)
def test_journal_mode_depends_on_filesystem_type(tmp_path, set_filesystem_type, filesystem_type, expected_mode):
    set_filesystem_type(filesystem_type)
    assert asyncio.run(add_run(tmp_path / "a share" / "workspace", "r1")) == (expected_mode, 1)
    assert asyncio.run(add_run(tmp_path / "a shared name", "r1")) == ("wal", 1)


def test_existing_wal_workspace_is_converted_on_network_filesystem(tmp_path, set_filesystem_type):
    set_filesystem_type("ext4")
    asyncio.run(add_run(tmp_path / "a share", "r1"))
    set_filesystem_type("nfs")
    assert asyncio.run(add_run(tmp_path / "a share", "r2")) == ("delete", 2)
