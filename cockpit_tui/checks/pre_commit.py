"""The repository's pre-commit hook, run in the sandbox as if a change were being committed."""

import os

from cockpit_tui.checks.executor import get_pre_commit_hook_path
from cockpit_tui.checks.validation import ChangeValidator
from cockpit_tui.records.dispatch import Snapshot

MAX_HOOK_RUN_COUNT = 2
"""A formatter fails once to report that it rewrote files, and passes on the second run."""


async def run_pre_commit_hook(validator: ChangeValidator, snapshot: Snapshot) -> tuple[str, str | None]:
    """Return the tree of `snapshot` as the hook rewrote it, and a failure message if the hook rejected it."""
    object_store = validator.object_store
    tree = await object_store.get_tree(snapshot.commit)
    if snapshot.is_empty or not os.access(get_pre_commit_hook_path(object_store), os.X_OK):
        return tree, None
    for _ in range(MAX_HOOK_RUN_COUNT):
        previous_tree = tree
        result, tree = await validator.check_runner.run_hook(snapshot)
        if result.has_passed:
            return tree, None
        if tree == previous_tree:
            break
        snapshot = await object_store.create_snapshot(tree, snapshot.base, "Rewritten by the pre-commit hook")
    return tree, f"The pre-commit hook rejected the change: {result.format_summary()}"
