"""Storing the executors' results: a dispatch's outcome, cost and notes, and flaky checks."""

import time

from cockpit_tui.records.dispatch import DispatchResult
from cockpit_tui.records.keys import format_flaky_check_key, format_payer_decision_key
from cockpit_tui.records.parsing import parse_answer_extras
from cockpit_tui.records.rows import Decision, Dispatch, Idea, Issue, Knowledge, Note, Research, Run, Task
from cockpit_tui.workspace.store import Workspace
from cockpit_tui.workspace.tools import MAX_NOTES_PER_DISPATCH
from cockpit_tui.workspace.transaction import Transaction

NOTE_TYPES: tuple[type[Note], ...] = (Issue, Research, Knowledge, Idea)


def close_dispatch(
    transaction: Transaction, dispatch: Dispatch, result: DispatchResult, *, is_billed: bool
) -> Dispatch:
    """Store `result`. Its cost counts against the budget with `is_billed`, or if its usage names a metered payer."""
    outcome, usage, status = result.outcome, result.usage, _get_dispatch_status(result)
    reported_usd = usage.cost_usd or 0
    subscription_usd = min(usage.subscription_usd, reported_usd) if is_billed or usage.metered_payer else reported_usd
    cost_usd = reported_usd - subscription_usd
    if payer := usage.metered_payer:
        title = f"{dispatch.worker} is paid by {payer}, which counts against the budget"
        key = format_payer_decision_key(dispatch.worker, payer)
        transaction.add_row(Decision(run=dispatch.run, key=key, source="PM", title=title))
    # A vendor that refuses a request bills nothing. A metered agent that dies silently may have spent its reservation.
    if usage.cost_usd is None and dispatch.metered and status in ("interrupted", "failed") and not usage.input_tokens:
        cost_usd = dispatch.reserved_usd
    run = transaction.get_row(Run, dispatch.run, dispatch.run)
    transaction.update_row(
        run,
        cost_usd=run.cost_usd + cost_usd,
        subscription_usd=run.subscription_usd + subscription_usd,
        unpriced_dispatches=run.unpriced_dispatches + int(usage.cost_usd is None and usage.input_tokens > 0),
    )
    if cost_usd and (task := transaction.find_row(Task, dispatch.run, dispatch.task)):
        transaction.update_row(task, cost_usd=task.cost_usd + cost_usd)
    if status == "done":
        extras = parse_answer_extras(outcome.text)
        for note_type in NOTE_TYPES:
            for entry in getattr(extras, note_type.table)[:MAX_NOTES_PER_DISPATCH]:
                transaction.add_row(
                    note_type(run=dispatch.run, task=dispatch.task, source=dispatch.worker, **dict(entry))
                )
    return transaction.update_row(
        dispatch, status=status, outcome=outcome, usage=usage, cost_usd=cost_usd, ended=time.time()
    )


async def record_flaky_check(workspace: Workspace, run_id: str, command: str, failure_message: str) -> None:
    await workspace.add_row(
        Issue(
            run=run_id,
            key=format_flaky_check_key(command),
            source="PM",
            title=f"A check is flaky: {command}",
            body=f"It both failed and passed on one tree, and the change was not the cause.\n\n{failure_message}",
            status="triaged",
            disposition="deferred",
            resolution="Left for you. It blocked no change.",
        )
    )


def _get_dispatch_status(result: DispatchResult) -> str:
    if result.is_interrupted or result.outcome.has_reached_allowance:
        return "interrupted"
    if result.outcome.fault:
        return "unavailable"
    return "failed" if result.outcome.error else "done"
