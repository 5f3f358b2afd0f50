"""The git side of a fan-out: listing its items, checking them, and merging the changes of its batches."""

from collections.abc import Sequence

from cockpit_tui.checks.diff_guards import build_path_matcher
from cockpit_tui.concurrency import gather_results
from cockpit_tui.patterns.protocol import NoValidAnswerError
from cockpit_tui.pm.context import RunContext
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.keys import format_joined_batches_ref
from cockpit_tui.records.rows import Task
from cockpit_tui.records.text import strip_control_characters, truncate_middle
from cockpit_tui.repo.conflicts import combine_conflicts


async def list_task_items(context: RunContext, task: Task, base_commit: str) -> list[str]:
    """Return the items of `task`. A later turn reuses the first list, since the work may have renamed files."""
    step = task.step
    if items := step.items or task.pattern_state.get("items"):
        return list(dict.fromkeys(items))
    paths = list(filter(build_path_matcher([step.items_glob]), await context.object_store.list_files(base_commit)))
    if not paths:
        raise NoValidAnswerError(f"`items_glob` matches no tracked file: {step.items_glob}. Correct it in the plan.")
    if invalid_paths := [path for path in paths if "\n" in path or strip_control_characters(path) != path]:
        raise NoValidAnswerError(
            f"An item is one line of text, and the file name {invalid_paths[0]!a} is not. Narrow `items_glob`."
        )
    return paths


async def find_failing_items(context: RunContext, commit: str, command: str, items: Sequence[str]) -> dict[str, str]:
    """Run `command` on `commit` for each of `items`, and return the failure message of each that fails."""
    check_runner = context.validator.check_runner
    results = await gather_results(*(check_runner.run_check_cached(commit, command, item) for item in items))
    return {
        item: truncate_middle(result.format_summary(), 2000)
        for item, result in zip(items, results, strict=True)
        if not result.has_passed
    }


async def merge_batch_snapshot(
    context: RunContext,
    key_prefix: str,
    combined: Snapshot,
    batch: Snapshot,
    batch_start: Snapshot | None,
    base_commit: str,
) -> Snapshot | None:
    """Return `combined` plus the change from `batch_start` to `batch`, on `base_commit`, or None on a conflict."""
    object_store = context.object_store
    # The dispatch started from `batch_start` rebased onto `batch.base`, so only the difference from that is its change.
    start_commit = (
        (await object_store.rebase_snapshot(batch_start, batch.base))[0].commit if batch_start else batch.base
    )
    change = await object_store.create_snapshot(await object_store.get_tree(batch.commit), start_commit, "One batch")
    rebased, conflicted_paths = await object_store.rebase_snapshot(combined, base_commit)
    merge_result = await object_store.apply_snapshot(change, rebased.commit)
    if conflicted_paths or merge_result.conflicted_paths:
        return None
    merged = await object_store.create_snapshot(merge_result.tree, rebased.base, "The batches so far")
    resolved_conflicts = [conflict for conflict in rebased.conflicts if conflict.resolution]
    merged.conflicts = combine_conflicts(rebased.conflicts, batch.conflicts, resolved_conflicts)
    await context.repository.set_ref(format_joined_batches_ref(context.run_id, key_prefix), merged.commit)
    return merged
