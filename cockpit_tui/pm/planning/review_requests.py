"""Whether a verified run has changed only by the user's requests for changes, which need no second verifier."""

from cockpit_tui.commands.review import get_review_state
from cockpit_tui.pm.context import RunContext
from cockpit_tui.records.rows import PlanVersion, Task


def list_requests_since_verification(context: RunContext) -> list[str]:
    """Return the keys of the tasks added since the last verification, if they are all requests and the only edit."""
    workspace, run, plan = context.workspace, context.run, context.plan
    if not (plan and run.verified_commit) or not (
        request_keys := get_review_state(workspace, run.key).request_task_keys
    ):
        return []
    verified_plan = workspace.get_row(PlanVersion, run.key, str(run.verified_plan_version)).plan
    step_count = len(verified_plan.steps)
    added_keys = [step.step_id for step in plan.steps[step_count:]]
    is_extension = plan.model_copy(update={"steps": plan.steps[:step_count]}).model_dump() == verified_plan.model_dump()
    return added_keys if is_extension and set(added_keys) <= set(request_keys) else []


async def has_only_reviewed_requests(context: RunContext, tip_commit: str) -> bool:
    """Return whether `tip_commit` is the verified commit plus the reviewed commits of requests for changes."""
    tasks = [context.workspace.get_row(Task, context.run_id, key) for key in list_requests_since_verification(context)]
    if not tasks or not all(task.reviewed_by for task in tasks):
        return False
    commits = await context.object_store.git("rev-list", f"{context.run.verified_commit}...{tip_commit}")
    return set(commits.split()) <= {task.commit for task in tasks}
