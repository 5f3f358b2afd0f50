"""Assignment of steps to specialists and workers, and validation of a plan against the pool and the repository."""

from collections.abc import Callable, Collection, Container
from dataclasses import dataclass

from cockpit_tui.config.specialists import SpecialistRegistry
from cockpit_tui.filesystem import IMAGE_SUFFIXES, is_image
from cockpit_tui.records.base import ROLES, Role
from cockpit_tui.records.config import Config, WorkerConfig
from cockpit_tui.records.dispatch import Specialist
from cockpit_tui.records.errors import format_suggestion
from cockpit_tui.records.plan import Plan, Step
from cockpit_tui.records.rows import Run
from cockpit_tui.repo.repository import Repository

MAX_REPORTED_ERRORS = 10
PATTERNS_REQUIRING_REVIEWER = ("adversarial", "tournament")
STEP_SPECIALIST_NAMES = ("coder", "tester", "architect", "researcher", "auditor")
"""The built-in specialists that steps can be assigned to. Only the PM's flows use the others."""


def select_by_role[T](candidates: Collection[T], role: Role, get_roles: Callable[[T], Container[Role]]) -> list[T]:
    """Return the `candidates` whose `get_roles` includes `role`. Coders are the fallback when there is no tester."""
    matches = [candidate for candidate in candidates if role in get_roles(candidate)]
    if not matches and role == "tester":
        return select_by_role(candidates, "coder", get_roles)
    return matches


@dataclass
class AssignmentResolver:
    """The mapping from a step's `assignee` to a specialist and a worker."""

    config: Config
    repository: Repository
    specialists: SpecialistRegistry

    def get_workers_with_role(self, role: Role) -> list[WorkerConfig]:
        return select_by_role(self.config.workers, role, lambda worker: worker.roles)

    def resolve_assignee(self, step: Step) -> tuple[Specialist, str]:
        """Return the specialist for `step`, and the name of the worker that it is pinned to ("" for any worker)."""
        worker = next((worker for worker in self.config.workers if worker.name == step.assignee), None)
        if worker and not self._is_named_after_specialist(worker):
            preferred_roles: tuple[Role, ...] = ("coder", "tester", "researcher", *ROLES)
            return self.specialists[next(role for role in preferred_roles if role in worker.roles)], worker.name
        specialist = self.specialists["coder" if step.assignee == "executor" and not worker else step.assignee]
        # A worker that is only named after its role is not pinned, or the role's other workers would stay idle.
        return specialist, worker.name if worker and step.assignee not in ROLES else ""

    def list_assignable_specialists(self) -> list[Specialist]:
        """List the specialists that a step can be assigned to, given this pool and this repository."""
        specialists = (
            self.specialists[name] for name in self.specialists.paths_by_name if self._is_step_specialist(name)
        )
        return [
            specialist
            for specialist in specialists
            if self.get_workers_with_role(specialist.role)
            and (self.repository.is_git_repository or not specialist.is_writer)
        ]

    def find_missing_role_error(self, role: Role, alternative: str = "") -> str | None:
        """Return an error if no worker has `role`. `alternative` is a clause that suggests another fix."""
        if self.get_workers_with_role(role):
            return None
        return f"No worker is a {role}. Add {role!r} to a worker's `roles`{alternative}."

    def find_missing_reviewer_error(self) -> str | None:
        """Return an error if review is enabled and no worker is a reviewer."""
        if not self.config.review.enabled:
            return None
        return self.find_missing_role_error("reviewer", ", or set `enabled = false` under [review]")

    def validate_plan(self, plan: Plan, run: Run) -> str | None:
        """Return the reasons that `run` cannot execute `plan`, one on each line, or None if it can."""
        errors = [
            f"steps[{index}].{error}"
            for index, step in enumerate(plan.steps)
            if (error := self._find_step_error(step, run))
        ]
        if error := self.find_missing_reviewer_error():
            errors.append(error)
        return "\n".join(errors[:MAX_REPORTED_ERRORS]) or None

    def _is_named_after_specialist(self, worker: WorkerConfig) -> bool:
        """Check whether a step for `worker` uses the specialist of the same name. A worker named `lead` still codes."""
        name = worker.name
        return name in ROLES or (self._is_step_specialist(name) and self.specialists[name].role in worker.roles)

    def _is_step_specialist(self, name: str) -> bool:
        if name in STEP_SPECIALIST_NAMES:
            return True
        return name in self.specialists.paths_by_name and not self.specialists.find_built_in_path(name)

    def _find_step_error(self, step: Step, run: Run) -> str | None:
        """Return the first error in `step`, prefixed with the name of the invalid field."""
        assignees = [*(worker.name for worker in self.config.workers), *self.specialists.paths_by_name, "executor"]
        if step.assignee not in assignees:
            suggestion = format_suggestion(step.assignee, assignees)
            return f"assignee: {step.assignee!r} is not a worker, specialist or role. {suggestion}"
        specialist, worker_name = self.resolve_assignee(step)
        if not worker_name and (error := self.find_missing_role_error(specialist.role)):
            return f"assignee: {error}"
        if step.pattern in PATTERNS_REQUIRING_REVIEWER and (
            error := self.find_missing_role_error("reviewer", ", or use another pattern")
        ):
            return f"pattern: {error}"
        if specialist.is_writer and not self.repository.is_git_repository:
            return (
                f"assignee: the step changes files, but {self.repository.root} is not a git repository. "
                "Assign the step to a researcher, or run `git init` there."
            )
        has_checks = run.test_checks or step.checks or step.item_check
        if specialist.is_writer and not has_checks and self.config.project.checks != []:
            return (
                "checks: the project has no checks that Cockpit can find, so a step that changes files needs its own. "
                "Add some, or set `checks` under [project] in the config ([] for none)."
            )
        for name in step.images:
            if not is_image(self.repository.root / name):
                return f"images: {name!r} is not an image file ({', '.join(IMAGE_SUFFIXES)}). Check the path."
        return None
