"""Resolving the conflict between two changes that each only add entries to an export list."""

import re
from posixpath import basename

from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.shared_files import EXPORT_LIST_PATTERN
from cockpit_tui.repo.object_store import GitObjectStore

_ENTRY_PATTERNS = (
    r"(from [\w.]+ )?import [\w.*, ]+",
    r"__all__( \+= \[.*\]|\.append\(.*\))",
    r"""\s+["']\w+["'],""",
    r"""(export|import) .*\bfrom ["'][^"']+["'];?""",
    r"(pub(\(\w+\))? )?(mod|use) [^;]+;",
)
"""The lines that are a complete entry, so that no order of two sides' lines splits a statement."""


async def merge_export_lists(
    object_store: GitObjectStore, snapshot: Snapshot, onto: str, conflicted_paths: list[str]
) -> str | None:
    """Return the tree of `snapshot` applied to the commit `onto`, with the entries of both in `conflicted_paths`.

    Return None unless each of those paths is an export list to which the two sides only add distinct entries.
    """
    if object_store.repository.git_rules.has_merge_driver:
        return None
    for path in conflicted_paths:
        if not EXPORT_LIST_PATTERN.fullmatch(basename(path)):
            return None
        ours = await _find_added_entries(object_store, snapshot.base, onto, path)
        theirs = await _find_added_entries(object_store, snapshot.base, snapshot.commit, path)
        if not ours or not theirs or ours & theirs:
            return None
    parent = await object_store.create_commit(await object_store.get_tree(onto), [snapshot.base], "Temporary parent")
    # Every other file merges without a conflict, so the driver does not affect it.
    result = await object_store.git.run_command_async(
        "-c", "merge.default=union", "merge-tree", "--write-tree", parent, snapshot.commit, allowed_exit_codes=(0, 1)
    )
    return None if result.returncode else result.stdout.decode().strip()


async def _find_added_entries(object_store: GitObjectStore, base: str, commit: str, path: str) -> set[str] | None:
    """Return the entries that `commit` adds to the file `path` of `base`, or None if it makes any other change."""
    diff = await object_store.git.get_output_text("diff", "--unified=0", base, commit, "--", f":(literal){path}")
    lines = [line.rstrip() for line in diff.partition("\n@@")[2].split("\n")[1:] if not line.startswith("@@")]
    entries = [line for line in lines if line not in ("", "+")]
    if all(line[0] == "+" and any(re.fullmatch(entry, line[1:]) for entry in _ENTRY_PATTERNS) for line in entries):
        return set(entries)
    return None
