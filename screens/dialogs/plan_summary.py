"""The summary that the user approves along with a plan's steps: estimate, budget, risks, commands and workers."""

from cockpit_tui.queries import estimates, version_diff
from cockpit_tui.queries.accounts import describe_quotas, list_accounts
from cockpit_tui.queries.excluded_tests import describe_excluded_tests
from cockpit_tui.records.keys import SANDBOX_DECISION_KEY
from cockpit_tui.records.plan import Plan
from cockpit_tui.records.rows import Decision, PlanVersion, WorkerState
from cockpit_tui.records.text import format_usd
from cockpit_tui.screens.run_view_model import RunViewModel
from cockpit_tui.screens.widgets.blocks import (
    BLANK_BLOCK,
    TextBlock,
    create_diff_blocks,
    create_field_blocks,
    create_heading_blocks,
)
from cockpit_tui.screens.widgets.segments import format_count, format_duration


def format_plan_summary(
    view_model: RunViewModel, version: PlanVersion, base_version: PlanVersion | None
) -> list[TextBlock]:
    """Format the summary of `version`, preceded by its changes since `base_version` if there is one."""
    run, plan = view_model.run, version.plan
    step_checks = dict.fromkeys(
        f"{check}  (step {step.step_id})" for step in plan.steps for check in (*step.checks, step.item_check) if check
    )
    checks = [*run.checks, *(f"{check}  (at the end)" for check in plan.checks), *step_checks]
    limits = view_model.workspace.find_row(Decision, run.key, SANDBOX_DECISION_KEY)
    blocks = [
        *create_field_blocks("Expected", _format_estimate(view_model, plan)),
        *create_field_blocks("Budget", f"{format_usd(run.budget_usd)}, of which {format_usd(run.cost_usd)} is spent"),
        *create_field_blocks("Risks", plan.risks or "None listed.", "yellow" if plan.risks else ""),
        *create_field_blocks("Setup", f"$ {run.setup}" if run.setup else "", "cyan"),
        *create_field_blocks("Checks", [f"$ {check}" for check in checks] or "None.", "cyan"),
        *create_field_blocks("Excluded", describe_excluded_tests(run), "yellow"),
        *create_field_blocks("Unenforced", run.format_unenforced_checks(), "yellow"),
        *create_field_blocks("Workers", map(_format_worker, list_accounts(view_model.workers))),
        *create_field_blocks("Quota", describe_quotas(view_model.workers)),
        *create_field_blocks("Sandbox", f"{limits.title}. {limits.body}" if limits else "", "yellow"),
        *create_field_blocks("Constraints", [*plan.constraints, *run.constraints]),
        *create_field_blocks("Protected", plan.protect),
        *create_field_blocks("Rollback", plan.rollback_strategy),
    ]
    return [*format_plan_changes(base_version, version), BLANK_BLOCK, *blocks] if base_version else blocks


def format_plan_changes(base_version: PlanVersion, version: PlanVersion) -> list[TextBlock]:
    """Format the diff from `base_version` to `version`, under a heading."""
    diff_lines = version_diff.diff_plans(base_version.plan, version.plan) or ["Nothing."]
    return [
        *create_heading_blocks(f"Changed since version {base_version.number}"),
        *create_diff_blocks("\n".join(diff_lines)),
    ]


def _format_worker(worker: WorkerState) -> str:
    text = f"{worker.account_name}: {format_count(worker.seats, 'seat')}, paid by {worker.payer}"
    return text if worker.status == "ready" else f"{text} ({worker.format_fault()})"


def _format_estimate(view_model: RunViewModel, plan: Plan) -> str:
    estimate = estimates.estimate_plan(view_model.workspace, view_model.run_id, plan)
    if not estimate:
        return "Unknown: these workers have no history here yet."
    duration = format_duration(max(1, estimate.duration_seconds))
    cost = "an unknown cost" if estimate.cost_usd is None else f"{format_usd(estimate.cost_usd)} at API prices"
    return f"About {duration} and {cost}, based on {format_count(estimate.sampled_task_count, 'earlier task')}."
