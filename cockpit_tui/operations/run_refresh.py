"""Refreshing a run's rows and final report from git, before a command or the control room shows them."""

from cockpit_tui.pm.branch_reconciliation import reconcile_run_branch
from cockpit_tui.project import Project
from cockpit_tui.records.rows import PlanVersion, Run
from cockpit_tui.workspace.transaction import Transaction


async def refresh_run(project: Project, run_id: str) -> None:
    """Reconcile `run_id` with its branch. If that changes a stopped run, store a new version of its final report."""
    if not await reconcile_run_branch(project.repository, project.workspace, run_id):
        return
    from cockpit_tui.pm.engine.final_report import build_final_report  # imports the engine

    def store_report(transaction: Transaction) -> None:
        run = transaction.get_row(Run, run_id, run_id)
        if run.status != "running" and run.plan_version:
            plan = transaction.get_row(PlanVersion, run_id, str(run.plan_version)).plan
            transaction.add_report_version(build_final_report(transaction, run, plan, tip, run.preexisting_failures))

    tip = await project.repository.resolve_commit(f"refs/heads/{project.get_run(run_id).branch}") or ""
    await project.workspace.run_transaction(store_report)


async def refresh_runs(project: Project, newest_count: int | None = None) -> None:
    """Call `refresh_run` for the `newest_count` latest runs, or by default for all."""
    for (run_id,) in project.workspace.select_fields(Run, ["key"], newest_count=newest_count):
        await refresh_run(project, run_id)
