"""The order in which a plan's steps will run, and its critical path."""

from typing import NamedTuple

from cockpit_tui.records.plan import DEFAULT_ESTIMATED_TOKENS, Plan
from cockpit_tui.records.shared_files import list_exclusive_files

MAX_LISTED_STEPS = 12


class PlanOrder(NamedTuple):
    waves: dict[str, int]
    """The level of each step id, starting at 1, in start order. Steps of one level can run concurrently."""
    critical_path: list[str]
    """The ids of the chain of steps with the most estimated tokens."""

    def format_critical_path(self) -> str:
        step_ids = self.critical_path
        chain = " → ".join([*step_ids[:MAX_LISTED_STEPS], "…"] if len(step_ids) > MAX_LISTED_STEPS else step_ids)
        return f"{chain} ({len(step_ids)} of {len(self.waves)} steps in series)"


def compute_plan_order(plan: Plan) -> PlanOrder:
    """Order the steps of `plan` by their dependencies and their `files`: steps that share one run in series."""
    weights = {step.step_id: step.estimated_tokens or DEFAULT_ESTIMATED_TOKENS for step in plan.steps}
    remaining_weights = dict(weights)
    for step in reversed(plan.sort_steps_topologically()):
        for dependency in step.dependencies:
            path_weight = weights[dependency] + remaining_weights[step.step_id]
            remaining_weights[dependency] = max(remaining_weights[dependency], path_weight)
    dependency_waves = plan.compute_waves()
    waves: dict[str, int] = {}
    finish_weights: dict[str, int] = {}
    predecessors: dict[str, str | None] = {}
    last_step_by_file: dict[str, str] = {}
    for step in sorted(plan.steps, key=lambda step: (dependency_waves[step.step_id], -remaining_weights[step.step_id])):
        paths = list_exclusive_files(step.files)
        earlier_ids = [*step.dependencies, *(last_step_by_file[path] for path in paths if path in last_step_by_file)]
        last_step_by_file.update(dict.fromkeys(paths, step.step_id))
        waves[step.step_id] = 1 + max(map(waves.__getitem__, earlier_ids), default=0)
        predecessor = predecessors[step.step_id] = max(earlier_ids, key=finish_weights.__getitem__, default=None)
        finish_weights[step.step_id] = weights[step.step_id] + (finish_weights[predecessor] if predecessor else 0)
    reversed_path = [max(finish_weights, key=finish_weights.__getitem__)]
    while predecessor := predecessors[reversed_path[-1]]:
        reversed_path.append(predecessor)
    return PlanOrder(dict(sorted(waves.items(), key=lambda item: item[1])), reversed_path[::-1])
