"""Combining the snapshots that tasks have submitted, before they land."""

from collections.abc import Iterable

from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.repo.export_lists import merge_export_lists
from cockpit_tui.repo.object_store import GitObjectStore


async def merge_submitted_snapshots(
    object_store: GitObjectStore, tip_commit: str, snapshots: Iterable[Snapshot]
) -> str | None:
    """Return a commit with the change of each of `snapshots` on top of `tip_commit`, or None if one conflicts.

    Each snapshot must follow those of its task's dependencies. No ref points to the result.
    """
    commit = tip_commit
    for snapshot in snapshots:
        rebased_snapshot, conflicted_paths = await object_store.rebase_snapshot(snapshot, commit)
        if conflicted_paths:
            if not (tree := await merge_export_lists(object_store, snapshot, commit, conflicted_paths)):
                return None
            rebased_snapshot = await object_store.create_snapshot(tree, commit, "Rebased snapshot")
        commit = rebased_snapshot.commit
    return commit
