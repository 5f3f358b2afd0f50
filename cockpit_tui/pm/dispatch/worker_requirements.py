"""What a dispatch requires of its worker, and which specialists the pool has workers for."""

from typing import NamedTuple

from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.routing.router import WorkerRequirements
from cockpit_tui.queries.tasks import list_failed_workers
from cockpit_tui.records.base import WRITER_ROLES, Tier
from cockpit_tui.records.dispatch import Specialist
from cockpit_tui.records.rows import Task


class RoutingPreferences(NamedTuple):
    """The routing arguments of `PatternRuntime.request_answer`, which documents them."""

    author: str
    avoided_workers: tuple[str, ...]
    minimum_tier: Tier | None
    preferred_worker: str
    task_kind: str
    requires_images: bool


def build_worker_requirements(
    context: RunContext, task: Task | None, specialist: Specialist, preferences: RoutingPreferences
) -> WorkerRequirements:
    """Return the router's input. A task's own work also depends on its assigned worker and its failed attempts."""
    is_task_work = is_last_attempt = False
    assigned_worker, failed_workers, task_kind = "", list[str](), specialist.name
    if task and not preferences.author:
        step_specialist, step_worker = context.assignment_resolver.resolve_assignee(task.step)
        if is_task_work := _can_substitute_for(specialist, step_specialist):
            assigned_worker, task_kind = task.assigned_worker or step_worker, task.step.kind or specialist.name
            failed_workers = list_failed_workers(context.workspace, task)
            is_last_attempt = task.failure_count - task.failures_before_retry + 1 >= context.config.limits.attempts
    return WorkerRequirements(
        role=specialist.role,
        preferred_tier=preferences.minimum_tier or specialist.tier,
        minimum_tier=preferences.minimum_tier or ("strong" if specialist.tier == "strong" else "fast"),
        task_kind=preferences.task_kind or task_kind,
        is_task_work=is_task_work,
        assigned_worker=assigned_worker,
        preferred_worker=preferences.preferred_worker,
        author=preferences.author,
        avoided_workers=preferences.avoided_workers,
        failed_workers=tuple(failed_workers),
        is_last_attempt=is_last_attempt,
        requires_images=preferences.requires_images,
    )


def get_eligible_specialists(context: RunContext, task: Task) -> dict[str, str]:
    """Return the description of each specialist that could do `task`, by name, the step's own first."""
    step_specialist, _ = context.assignment_resolver.resolve_assignee(task.step)
    return {
        specialist.name: specialist.description
        for specialist in [step_specialist, *context.assignment_resolver.list_assignable_specialists()]
        if _can_substitute_for(specialist, step_specialist)
    }


def is_specialist_available(context: RunContext, name: str) -> bool:
    specialists = context.assignment_resolver.specialists
    if name not in specialists.paths_by_name or (name == "reviewer" and not context.config.review.enabled):
        return False
    workers = context.worker_services.router.get_workers_with_role(specialists[name].role)
    return any(not worker.is_misconfigured for worker in workers)


def _can_substitute_for(specialist: Specialist, step_specialist: Specialist) -> bool:
    roles = WRITER_ROLES if step_specialist.is_writer else ("researcher",)
    return specialist.name == step_specialist.name or specialist.role in roles
