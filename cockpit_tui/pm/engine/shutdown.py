"""Stopping a run for any reason: end every flow, keep its work, and store the run's status and final report."""

import time
from collections.abc import Callable

from cockpit_tui.pm.branch_reconciliation import reconcile_run_branch
from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.engine.final_report import build_final_report, list_preexisting_failures
from cockpit_tui.pm.engine.flow_registry import FlowRegistry
from cockpit_tui.queries.run_status import determine_final_status
from cockpit_tui.records.errors import RunStoppedError
from cockpit_tui.records.rows import Run, Task
from cockpit_tui.workspace.transaction import Transaction


async def shut_down_run(
    context: RunContext,
    flows: FlowRegistry,
    stop_errors: list[RunStoppedError],
    release_disk_reservation: Callable[[], None],
    startup_failure: tuple[str, str] | None,
) -> None:
    """Stop `flows`, and derive the run's status from `stop_errors` and from the errors of its halted flows.

    `release_disk_reservation` frees the space that was reserved for the last write.
    `startup_failure` is the status and the detail of a run that could not start.
    """
    await flows.stop_all_flows()
    await context.mutation_queue.close()
    await context.merge_queue.close()
    stop_errors = [*stop_errors, *flows.halted_flows.values()]
    try:
        await context.worker_services.recover_dispatches(context.run_id)
    except Exception as error:  # On a full disk the leases stay open, and a resume closes them.
        stop_errors.append(flows.convert_to_stop_error(error))
    release_disk_reservation()
    plan, tip = context.plan, context.merge_queue.tip_commit
    preexisting_failures = context.run.preexisting_failures
    try:
        await reconcile_run_branch(context.repository, context.workspace, context.run_id)
        preexisting_failures = await list_preexisting_failures(context)
    except Exception as error:  # The status must be stored even if the repository has moved.
        stop_errors.append(flows.convert_to_stop_error(error))

    def store_final_status(transaction: Transaction) -> None:
        for task in transaction.list_rows(Task, run=context.run_id, dropped=False, status="running"):
            transaction.update_row(task, status="pending", phase=None, detail="continues when the run resumes")
        run = transaction.get_row(Run, context.run_id, context.run_id)
        status, detail = startup_failure or determine_final_status(transaction, run, tip, stop_errors)
        run = transaction.update_row(
            run, status=status, detail=detail, ended=time.time(), preexisting_failures=preexisting_failures
        )
        if plan and not startup_failure:
            transaction.add_report_version(build_final_report(transaction, run, plan, tip, preexisting_failures))

    await context.workspace.run_transaction(store_final_status)
