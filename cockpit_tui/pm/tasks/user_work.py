"""The candidate of a turn whose work the user has submitted."""

from typing import Any

from cockpit_tui.patterns.protocol import Candidate
from cockpit_tui.pm.dispatch.pattern_runtime import DurablePatternRuntime
from cockpit_tui.records import keys
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.rows import Task


async def find_user_candidate(runtime: DurablePatternRuntime, task: Task) -> Candidate | None:
    """Return the user's submission for this turn, if any. It is rebased unless that conflicts."""
    if not (task.is_user_turn and (submitted_snapshot := task.snapshot)):
        return None
    context = runtime.context

    async def dump_rebased_snapshot() -> dict[str, Any]:
        snapshot, conflicts = await context.object_store.rebase_snapshot(submitted_snapshot, runtime.get_base_commit())
        if conflicts:
            return submitted_snapshot.model_dump()
        if snapshot != submitted_snapshot:
            await context.repository.set_ref(keys.format_restack_ref(task.run, runtime.key_prefix), snapshot.commit)
        return snapshot.model_dump()

    if task.step.pattern == "fan_out":
        await runtime.load_items()
    fields = await runtime.memoize_async_value(keys.USER_SNAPSHOT_MEMO_NAME, dump_rebased_snapshot)
    return Candidate(Snapshot(**fields), "", "user", "", task.pattern_state)
