"""The plan format that planners and users write, and its validation."""

from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, ValidationInfo, field_validator, model_validator

from cockpit_tui.records.base import STORED_ROW_CONTEXT, InputConverter, OneOrMany, SourceFloat, StrictRecord
from cockpit_tui.records.errors import format_suggestion

MAX_STEPS = 100_000
DEFAULT_ESTIMATED_TOKENS = 2000
REPAIR_KIND = "repair"
PatternName = Literal[
    "single", "route", "fan_out", "adversarial", "generate_filter", "tournament",
    "loop", "debate", "reflexion", "blackboard", "handoff", "ledger",
]  # fmt: skip


def _convert_number_to_string(value: Any) -> Any:
    """Convert a number to a string, keeping the source text of a fraction. Return other values unchanged."""
    if isinstance(value, float):
        if value.is_integer():
            return str(int(value))
        return value.source_text if isinstance(value, SourceFloat) else str(value)
    return str(value) if type(value) is int else value


NonEmptyString = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
StepId = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=200),
    InputConverter(_convert_number_to_string),
]
MultilineString = Annotated[
    str, InputConverter(lambda value: "\n".join(map(str, value)) if isinstance(value, list) else value)
]


class Step(StrictRecord):
    step_id: StepId
    action: NonEmptyString
    assignee: str = "coder"
    dependencies: OneOrMany[StepId] = []
    acceptance_criteria: MultilineString = ""
    estimated_tokens: int | None = Field(default=None, ge=0, le=10**12)
    milestone: Annotated[str, InputConverter(_convert_number_to_string)] = ""
    kind: str = ""
    files: OneOrMany[str] = []
    context_files: OneOrMany[str] = []
    checks: OneOrMany[NonEmptyString] = []
    images: OneOrMany[str] = []
    approve: bool = False
    wait_for_merge: bool = False
    pattern: PatternName = "single"
    width: int | None = Field(default=None, ge=1, le=64)
    rounds: int | None = Field(default=None, ge=1, le=100)
    items: OneOrMany[Annotated[str, InputConverter(_convert_number_to_string)]] = []
    items_glob: str = ""
    batch: int | None = Field(default=None, ge=1)
    item_check: str = ""

    @model_validator(mode="after")
    def _validate_items(self) -> Self:
        if self.pattern == "fan_out" and bool(self.items) == bool(self.items_glob):
            raise ValueError("a fan_out step needs either `items` or `items_glob`. Give one of them.")
        if self.pattern != "fan_out" and (self.items or self.items_glob or self.item_check):
            raise ValueError('only a fan_out step takes items. Add "pattern": "fan_out".')
        if any("\n" in item or not item.strip() for item in self.items):
            raise ValueError("an item is empty, or contains a line break. Give each item on one line.")
        return self


class Plan(StrictRecord):
    plan_id: Annotated[str, InputConverter(_convert_number_to_string)] = ""
    objective: NonEmptyString
    constraints: OneOrMany[str] = []
    protect: OneOrMany[str] = []
    checks: OneOrMany[NonEmptyString] = []
    risks: OneOrMany[str] = []
    rollback_strategy: str = ""
    steps: list[Step] = Field(min_length=1, max_length=MAX_STEPS)

    @field_validator("steps", mode="before")
    @classmethod
    def _validate_step_count(cls, steps: Any) -> Any:
        if isinstance(steps, list) and len(steps) > MAX_STEPS:
            raise ValueError(f"there are {len(steps):,}, and the limit is {MAX_STEPS:,}. Split the plan into several.")
        return steps

    @model_validator(mode="after")
    def _validate_dependency_graph(self, info: ValidationInfo) -> Self:
        """Reject duplicate step IDs, unknown dependencies and dependency cycles."""
        if info.context is STORED_ROW_CONTEXT:
            return self
        index_by_step_id: dict[str, int] = {}
        for index, step in enumerate(self.steps):
            first_index = index_by_step_id.setdefault(step.step_id, index)
            if first_index != index:
                raise ValueError(
                    f"steps[{index}].step_id: steps[{first_index}] is {step.step_id!r} too. Change one of them."
                )
        for index, step in enumerate(self.steps):
            for dependency in step.dependencies:
                if dependency not in index_by_step_id:
                    suggestion = format_suggestion(dependency, index_by_step_id)
                    raise ValueError(f"steps[{index}].dependencies: there is no step {dependency!r}. {suggestion}")
        try:
            self.sort_steps_topologically()
        except CycleError as error:
            cycle = " → ".join(error.args[1][:20])
            raise ValueError(f"steps: the dependencies form a cycle, {cycle}. Remove one of them.") from None
        return self

    def sort_steps_topologically(self) -> list[Step]:
        """Return the steps in an order in which each follows its dependencies."""
        steps_by_id = {step.step_id: step for step in self.steps}
        sorter = TopologicalSorter({step_id: step.dependencies for step_id, step in steps_by_id.items()})
        return [steps_by_id[step_id] for step_id in sorter.static_order()]

    def compute_waves(self) -> dict[str, int]:
        """Map each step ID to its dependency level, starting at 1. Waves are for display, not for scheduling."""
        waves: dict[str, int] = {}
        for step in self.sort_steps_topologically():
            waves[step.step_id] = 1 + max((waves[dependency] for dependency in step.dependencies), default=0)
        return waves
