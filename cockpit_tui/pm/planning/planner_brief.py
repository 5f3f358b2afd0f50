"""The sections of the planner's brief that describe the worker pool, the patterns and the repository."""

from cockpit_tui.config.assignment import PATTERNS_REQUIRING_REVIEWER
from cockpit_tui.pm.context import RunContext
from cockpit_tui.records.plan import Plan
from cockpit_tui.records.text import format_bullets, format_code_block, format_sections, format_usd
from cockpit_tui.workers.worker import Worker

PATTERN_DESCRIPTIONS = {
    "fan_out": "the same thing for each of many items, where one worker would skip some. Give `items` or `items_glob`, "
    "`batch` and, if you can, `item_check` (run with $COCKPIT_ITEM). One dispatch a batch, or two with no item_check",
    "loop": "an unknown amount to find or fix, until a check passes. Up to `rounds` (5)",
    "route": "it is unclear which specialist it needs. One cheap dispatch more",
    "reflexion": "hard, and likely to fail at first. Five more before each retry",
    "adversarial": "a subtle defect would be costly, and checks would miss it. Up to `rounds` (3) × (1 + `width` (2))",
    "generate_filter": "attempts vary a lot, and checks can tell good from bad. 2 × `width` (3)",
    "tournament": "quality is a matter of judgment, and worth several attempts. About 3 × `width`",
    "debate": "a decision with real arguments on each side. Up to `width` (3) × `rounds` (3)",
    "handoff": "it passes through several specialties in turn. Up to 6",
    "blackboard": "a defect whose cause and specialty are unknown. `width` + 1 a round",
    "ledger": "open-ended, where each action depends on the last. 2 a round",
}


def format_planner_context(context: RunContext) -> str:
    """Describe the assignees, workers, budget, patterns and repository, so that the planner's plan can run here."""
    run, resolver = context.run, context.assignment_resolver
    has_reviewer = bool(resolver.get_workers_with_role("reviewer"))
    assignee_list = format_bullets(
        f"{specialist.name}: {specialist.description}" for specialist in resolver.list_assignable_specialists()
    )
    worker_list = format_bullets(
        _describe_worker(worker) for worker in context.worker_services.workers.values() if not worker.is_misconfigured
    )
    pattern_list = format_bullets(
        f"`{name}`: {description}."
        for name, description in PATTERN_DESCRIPTIONS.items()
        if has_reviewer or name not in PATTERNS_REQUIRING_REVIEWER
    )
    remaining_usd = format_usd(run.budget_usd - run.cost_usd)
    remaining_dispatches = context.config.limits.dispatches - run.dispatch_count
    return format_sections(
        ("Assignees", assignee_list),
        (
            "The pool",
            f"{worker_list}\nName no worker unless the goal does: the PM picks. "
            f"The run has {remaining_usd} and {remaining_dispatches} dispatches left.",
        ),
        (
            "Patterns",
            "By default one worker does a step, which is right for most. Add `pattern` to a step only where it is "
            f"worth the dispatches that it costs:\n{pattern_list}",
        ),
        ("This directory", _describe_project_restrictions(context)),
    )


def format_plan_json(plan: Plan) -> str:
    return format_code_block(plan.model_dump_json(exclude_defaults=True), "json")


def _describe_worker(worker: Worker) -> str:
    config, capabilities = worker.config, worker.capabilities
    shared_seats = f" in total for the account {config.account}" if config.account else ""
    description = (
        f"{worker.name}: {', '.join(config.roles)}; {config.count} at once{shared_seats}; {config.tier} tier; "
        f"a window of {capabilities.context_window:,} tokens"
    )
    return f"{description}; supports images" if capabilities.supports_images else description


def _describe_project_restrictions(context: RunContext) -> str:
    if not context.repository.is_git_repository:
        return (
            "It is not a git repository, so no step may change a file. Plan only steps that yield a report, and end "
            "with one that depends on the others and gives the whole answer."
        )
    if not context.run.test_checks and context.config.project.checks != []:
        return (
            "The project has no checks yet, so every step that changes files must have `checks` of its own. They run "
            "in a clean checkout. In a new project, let the first step add the manifest, a test runner and one test."
        )
    return ""
