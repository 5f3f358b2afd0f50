"""Starting or resuming a run: recover open dispatches, find the branch's tip, and run the checks at the base."""

from cockpit_tui.checks.filter_guard import find_filter_error
from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.engine.baseline import establish_baseline
from cockpit_tui.pm.engine.host_learning import record_sandbox_limits, run_baseline_and_learn_hosts
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.keys import DISCOVERY_DECISION_KEY, format_backup_tip_ref
from cockpit_tui.records.rows import Decision, Run, Task, WorkerState
from cockpit_tui.records.text import format_bullets, format_sections
from cockpit_tui.workers.worker import Worker, list_seat_owners
from cockpit_tui.workspace.transaction import Transaction


async def start_up_run(context: RunContext) -> None:
    """Prepare the run for its flows. Raise `UserError` if it cannot continue, before anything is spent."""
    tip = await context.adopt_branch()
    run, workers = context.run, context.worker_services.workers.values()
    await context.worker_services.recover_dispatches(run.key)
    await context.workspace.run_transaction(lambda transaction: _mark_run_running(transaction, context))
    if tip:
        context.merge_queue.tip_commit = tip
        await context.handle_landed_commits(run.base, tip)
    elif context.workspace.count_rows(Task, run=run.key, status="done"):
        raise UserError(f"The branch {run.branch} has been deleted, so run {run.key} cannot continue. Start a new run.")
    if all(worker.is_misconfigured for worker in workers):
        errors = format_bullets(f"{worker.name}: {worker.capabilities.configuration_error}" for worker in workers)
        raise UserError(f"No worker can run:\n{errors}")
    if summary := format_discovery_summary(context):
        payers = "; ".join(f"{worker.name}, paid by {worker.payer}" for worker in workers)
        title = f"With no config, Cockpit found {payers}"
        await context.workspace.add_row(
            Decision(run=run.key, key=DISCOVERY_DECISION_KEY, source="PM", title=title, body=summary)
        )
    context.validator.allow_red_base = run.allow_red_base
    if run.status != "cancelled":
        if error := await find_filter_error(context.object_store, tip or run.base):
            raise UserError(f"{error}\nThe run cannot continue until that is fixed.")
        await run_baseline_and_learn_hosts(context, lambda: establish_baseline(context, run))
        await record_sandbox_limits(context)
        if not tip:
            await context.repository.set_ref(
                f"refs/heads/{run.branch}", run.base, expected="", backup_ref=format_backup_tip_ref(run.key)
            )


def format_discovery_summary(context: RunContext) -> str:
    """Return the discovered workers and commands as Markdown, or "" if the config names the workers."""
    if not context.config.uses_worker_discovery:
        return ""
    run = context.run
    workers = format_bullets(
        _describe_account(worker) for worker in list_seat_owners(context.worker_services.workers.values())
    )
    checks = format_bullets(f"`{check}`" for check in run.checks) or "None was found, so each step needs its own."
    return format_sections(("Workers", workers), ("Setup", run.setup and f"`{run.setup}`"), ("Checks", checks))


def _describe_account(worker: Worker) -> str:
    config = worker.config
    models = ", ".join(filter(None, (member.config.model for member in worker.account.workers)))
    description = f"{config.count} seats, paid by {worker.payer} ({models})"
    return f"{config.account or worker.name}: {worker.capabilities.configuration_error or description}"


def _mark_run_running(transaction: Transaction, context: RunContext) -> None:
    """Set the run's status, and rewrite its worker rows. A backoff that the last PM stored continues."""
    run, workers = transaction.get_row(Run, context.run_id, context.run_id), context.worker_services.workers
    if run.status != "cancelled":
        transaction.update_row(run, status="running", detail="", ended=None)
    for state in transaction.list_rows(WorkerState, run=run.key):
        if worker := workers.get(state.key):
            worker.restore_state(state)
        transaction.delete_row(state)
    for worker in workers.values():
        transaction.add_row(worker.build_state(run.key))
