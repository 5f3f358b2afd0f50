"""The checks of done tasks that fail on the final tree. Each is a gap, unless the verifier accepts it."""

from typing import Any

from cockpit_tui.commands.done_checks import list_done_checks
from cockpit_tui.pm.dispatch.pattern_runtime import DurablePatternRuntime
from cockpit_tui.pm.done_checks import find_done_check_failures
from cockpit_tui.records.evidence import TestChange
from cockpit_tui.records.keys import DONE_CHECKS_MEMO_NAME
from cockpit_tui.records.rows import Task
from cockpit_tui.records.text import truncate_middle
from cockpit_tui.workspace.transaction import Transaction


async def list_failing_done_checks(runtime: DurablePatternRuntime, tip_commit: str) -> list[TestChange]:
    """Return a test change for each check of a done task that fails on `tip_commit`, and is not accepted yet."""
    context = runtime.context
    if not (checks := list_done_checks(context.workspace, context.run_id)):
        return []

    async def dump_failures() -> list[dict[str, Any]]:
        return [
            TestChange(id=check.id, kind="obsolete_check", detail=truncate_middle(message, 2000)).model_dump()
            for check, message in await find_done_check_failures(context.validator, tip_commit, checks)
        ]

    changes = map(TestChange.model_validate, await runtime.memoize_async_value(DONE_CHECKS_MEMO_NAME, dump_failures))
    open_ids = {check.id for check in checks}
    return [change for change in changes if change.id in open_ids]


async def settle_done_checks(runtime: DurablePatternRuntime, changes: list[TestChange]) -> list[str]:
    """Store the accepted `changes` in the evidence of their tasks, and return a gap's text for each of the others."""
    run_id = runtime.context.run_id
    accepted_by_id = {change.id: change for change in changes if change.accepted_by}

    def store_acceptances(transaction: Transaction) -> None:
        for check in list_done_checks(transaction, run_id):
            if change := accepted_by_id.get(check.id):
                task = transaction.get_row(Task, run_id, check.task_key)
                transaction.update_row(task, evidence=task.evidence.add_test_changes([change]))

    if accepted_by_id:
        await runtime.context.workspace.run_transaction(store_acceptances)
    return [
        f"Make the {change.id} pass again. It passed when that task landed, and a later change broke it.\n"
        f"{change.detail}\nIf it is obsolete, the user can accept that with `cockpit retry TASK --allow CHECK`."
        for change in changes
        if not change.accepted_by
    ]
