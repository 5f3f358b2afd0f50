"""Requesting a draft of the plan. The planner may first ask for research, or ask the user questions."""

import os
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from pydantic import ValidationError

from cockpit_tui.commands import plan_versions
from cockpit_tui.patterns.protocol import Continuation, WorkerReply
from cockpit_tui.pm.dispatch.pattern_runtime import DurablePatternRuntime
from cockpit_tui.pm.planning import replanning, research
from cockpit_tui.pm.planning.replanning import PlanningState
from cockpit_tui.records.answers import PlanAnswer, PlannerQuestion
from cockpit_tui.records.base import format_validation_error
from cockpit_tui.records.plan import Plan
from cockpit_tui.records.rows import Issue, PlanVersion
from cockpit_tui.records.text import format_bullets, format_sections, format_single_line, strip_control_characters

_QUESTION_INSTRUCTION = (
    "If the goal has readings that lead to different plans, and the code does not decide between them, answer in place "
    'of a plan with {"questions": [{"text": …, "options": […]}]}. Ask all of them at once, with the likeliest option '
    "first."
)
_ASSUMPTION_INSTRUCTION = (
    "Do not ask the user questions: this run is unattended. Where the goal is unclear, take the likeliest reading, and "
    "state each assumption as a risk that begins with `Assumption:`."
)
_RESEARCH_INSTRUCTION = (
    "If you cannot plan without a study of the codebase, a library or a protocol that exceeds your session, answer in "
    'place of a plan with {"needs_research": true}. That costs five dispatches.'
)


@dataclass
class PlanDraft:
    plan: Plan
    author: str


@dataclass
class PlanDrafter:
    """Requests drafts that replace `approved_plan`, which is None for the first plan."""

    runtime: DurablePatternRuntime
    approved_plan: Plan | None
    state: PlanningState

    async def request_first_draft(self) -> PlanDraft | None:
        """Return the planner's draft, or None if its questions wait for the user. A later call continues from them."""
        runtime, context = self.runtime, self.runtime.context
        can_research = await runtime.memoize_value("can-research", lambda: research.can_research(context))
        unanswered_questions: list[str] = []
        has_asked, asking_dispatch_key = False, self.state.continued_dispatch_key
        for number in count(1):
            key = "write" if number == 1 else f"write-{number}"
            instructions = [_ASSUMPTION_INSTRUCTION if context.auto_approve else _QUESTION_INSTRUCTION]
            instructions += [_RESEARCH_INSTRUCTION] if can_research else []
            sections = format_sections(
                ("Questions that you must decide yourself", format_bullets(unanswered_questions)),
                ("Before you plan", "\n".join(instructions)),
            )
            reply = await self._request_answer(
                key, sections, asking_dispatch_key, can_research=can_research, can_ask=True
            )
            if reply.answer.plan:
                break
            if reply.answer.needs_research and can_research:
                await research.research_goal(context, "the planner asked for it")
                can_research, asking_dispatch_key = False, ""  # Only a full brief has the research.
                continue
            questions, asking_dispatch_key = reply.answer.questions, reply.dispatch_key
            # An unattended run returns the questions once. If the planner asks again, they wait for the user.
            is_first_request, has_asked = not has_asked, True
            if is_first_request and await runtime.memoize_value(f"{key}/unattended", lambda: context.auto_approve):
                unanswered_questions += [question.text for question in questions]
                continue
            issues = [
                await runtime.add_note(f"{key}/question-{index}", _build_question_issue(question, reply.worker))
                for index, question in enumerate(questions)
            ]
            if any(issue.status != "closed" for issue in issues):
                return None
            # An answer is a constraint, so every brief has it already.
            unanswered_questions = [
                f"{issue.body}\n  {issue.resolution}" for issue in issues if issue.disposition != "answered"
            ]
        return self._build_draft(reply)

    async def request_rewrite(self, key: str, feedback: str) -> PlanDraft:
        """Return a draft that addresses the plan checker's `feedback`."""
        return self._build_draft(await self._request_answer(key, feedback, "", can_research=False, can_ask=False))

    @property
    def _user_version(self) -> PlanVersion | None:
        context = self.runtime.context
        return plan_versions.find_latest_user_version(
            context.workspace, context.run_id, approved_only=bool(self.approved_plan)
        )

    def _build_draft(self, reply: WorkerReply[PlanAnswer]) -> PlanDraft:
        assert reply.answer.plan
        return PlanDraft(self._merge_plan(reply.answer.plan), reply.worker)

    def _merge_plan(self, plan: Plan) -> Plan:
        return replanning.merge_with_previous_plan(plan, self.approved_plan, self._user_version, self.state)

    async def _request_answer(
        self, key: str, sections: str, continued_dispatch_key: str, *, can_research: bool, can_ask: bool
    ) -> WorkerReply[PlanAnswer]:
        """Send the state's brief and `sections` to the planner, and return its first valid answer.

        The conversation of `continued_dispatch_key`, if there is one, gets only `sections` and the constraints.
        """
        has_warned = False

        def validate_answer(answer: PlanAnswer) -> str | None:
            nonlocal has_warned
            if not answer.plan:
                is_allowed = (answer.needs_research and can_research) or (answer.questions and can_ask)
                return None if is_allowed else "That is not available now. Answer with a plan, from what you can read."
            # Warn only once: a planner that repeats the change intends the steps to run again.
            step_ids = replanning.find_modified_completed_steps(answer.plan, self.approved_plan, self.state)
            if step_ids and not has_warned:
                has_warned = True
                return (
                    f"These steps are done, and you changed them, which would run them again: {', '.join(step_ids)}. "
                    "Leave them out, and give new work new ids. Keep the change only if they must be done again."
                )
            return self._find_plan_error(answer.plan)

        brief = f"{self.state.brief}\n\n{sections}"
        is_after_rejection = continued_dispatch_key == self.state.continued_dispatch_key
        follow_up = f"{self.state.follow_up}\n\n{sections}" if is_after_rejection else sections
        continuation = Continuation(continued_dispatch_key, follow_up) if continued_dispatch_key else None
        return await self.runtime.request_answer(
            key, "planner", brief, PlanAnswer, continuation=continuation, validate_answer=validate_answer
        )

    def _find_plan_error(self, new_plan: Plan) -> str | None:
        context, approved_plan = self.runtime.context, self.approved_plan
        try:
            plan = self._merge_plan(new_plan)
        except ValidationError as error:
            return f"Together with the steps that stay: {format_validation_error(error)}"
        if approved_plan and self.state.replan_memo_keys and plan_versions.only_removes_steps(plan, approved_plan):
            return "You removed steps without replacing them. The goal still needs what they were for."
        image_error = _find_external_image_error(context.repository.root, plan, self._user_version)
        return image_error or context.assignment_resolver.validate_plan(plan, context.run)


def _build_question_issue(question: PlannerQuestion, worker_name: str) -> Issue:
    text = strip_control_characters(question.text)
    return Issue(
        title=format_single_line(text, 300),
        body=text,
        options=[line for option in question.options if (line := format_single_line(option, 300))],
        source=worker_name,
        status="triaged",
        blocking=True,
        question=True,
    )


def _find_external_image_error(root: Path, plan: Plan, user_version: PlanVersion | None) -> str | None:
    """Reject an image outside `root` unless `user_version` names it, since a step's worker can read its images."""
    root = root.resolve()
    user_images = {image for step in user_version.plan.steps for image in step.images} if user_version else set()
    for step in plan.steps:
        for image in step.images:
            if image not in user_images and not Path(os.path.realpath(root / image)).is_relative_to(root):
                return (
                    f"images: {image!r} is outside the repository. Leave it out: every brief has the attached images."
                )
    return None
