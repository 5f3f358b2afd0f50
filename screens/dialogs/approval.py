"""The dialogs that approve or reject a plan version, or the approach that a worker proposes for a task."""

from functools import partial
from typing import cast

from textual.app import ComposeResult
from textual.containers import Container

from cockpit_tui.commands import approvals, plan_versions, run_control, user_edits
from cockpit_tui.queries import version_diff
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.plan import Plan, Step
from cockpit_tui.records.rows import Issue, PlanQuestion, PlanVersion
from cockpit_tui.screens.app import CockpitApp
from cockpit_tui.screens.dialogs.choose import Choice, ChoiceDialog
from cockpit_tui.screens.dialogs.dialog import Dialog
from cockpit_tui.screens.dialogs.editor import edit_in_external_editor
from cockpit_tui.screens.dialogs.form import FormDialog, FormField
from cockpit_tui.screens.dialogs.plan_summary import format_plan_summary
from cockpit_tui.screens.run_view_model import RunViewModel, TableNames
from cockpit_tui.screens.widgets.blocks import (
    BLANK_BLOCK,
    TextBlock,
    create_field_blocks,
    create_markdown_blocks,
    create_text_blocks,
)
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.pager import Pager
from cockpit_tui.screens.widgets.segments import create_segment, format_count
from cockpit_tui.screens.widgets.steps import StepsTable, format_step_details
from cockpit_tui.workspace.transaction import Transaction


class PlanApprovalDialog(Dialog):
    SCOPE_NAME = "The approval dialog"
    MIN_BODY_ROW_COUNT = 6
    BINDINGS = [
        create_binding("a", "approve", "Approve", "Approve the plan"),
        create_binding("r", "reject", "Reject", "Reject the plan with a reason. The planner writes a new version"),
        create_binding("i", "ask_planner", "Ask", "Ask the planner a question about the plan"),
        create_binding("u", "undo_edit", "Undo", "Undo your last drop, reassignment or edit"),
        create_binding("e", "edit_plan", "Edit", "Edit the plan in $EDITOR"),
        create_binding("x", "drop_step", "Drop", "Drop the step under the cursor"),
        create_binding("m", "reassign_step", "Reassign", "Assign the step to another worker or specialist"),
        create_binding("escape", "close", "Later", "Decide later. w reopens the dialog"),
        create_binding("question_mark", "app.help", "Help", "Show the keys", show=False),
        create_binding("q", "app.leave", "Quit", "Quit", show=False),
    ]

    def __init__(self, view_model: RunViewModel, *, guard_input: bool) -> None:
        super().__init__("", guard_input=guard_input)
        self.view_model = view_model
        self._draft_toml = ""
        """An edit that failed validation. The editor opens with it the next time."""
        self._last_user_edit: tuple[int, Plan] | None = None
        """The version number and the plan of the user's last edit, whose arrival does not start the input guard."""
        self._undo_stack: list[Plan] = []
        """The plan before each of the user's edits."""
        self._shown_questions: list[PlanQuestion] = []
        self.steps_table = StepsTable("Steps", "", self._open_step, self._update_step_pager)
        self.summary_pager = Pager("Summary", id="terms")
        self.step_pager = Pager("Step", id="step", classes="wide-only")
        latest_version = view_model.workspace.find_latest_row(PlanVersion, run=view_model.run_id)
        assert latest_version
        self._show_version(latest_version)

    def compose_content(self) -> ComposeResult:
        yield Container(
            Container(self.steps_table, self.step_pager, classes="column"), self.summary_pager, classes="split"
        )

    def _show_version(self, version: PlanVersion) -> None:
        self.plan_version = version
        plan = version.plan
        base_version = version_diff.find_comparison_version(self.view_model.workspace, version)
        self.set_title(f"Approve version {version.number} of the plan? By {version.author}")
        markers = version_diff.get_step_diff_markers(base_version.plan, plan) if base_version else {}
        order = self.steps_table.show_plan(plan, markers)
        warning = plan_versions.describe_repeated_tasks(self.view_model.workspace, version)
        self.body_blocks = [
            *create_text_blocks(plan.objective, "bold"),
            *create_field_blocks("Redo", warning, "yellow", 6),
            *create_field_blocks("Why", version.change_reason, label_width=6),
            *create_field_blocks("Note", version.reason, "yellow", 6),
            *create_text_blocks(f"Critical path: {order.format_critical_path()}" if len(plan.steps) > 1 else ""),
        ]
        self.body_pager.set_content(self.body_blocks)
        wave_count = max(order.waves.values())
        title = f"{format_count(len(plan.steps), 'step')} in {format_count(wave_count, 'wave')}"
        self.steps_table.title_line = [create_segment(title)]
        self._summary_blocks = format_plan_summary(self.view_model, version, base_version)
        self._update_summary_pager()
        self._update_step_pager()

    def _update_summary_pager(self) -> None:
        """Show the summary below the user's questions about this plan, newest first."""
        run = self.view_model.run
        self._shown_questions = run.plan_questions
        blocks: list[TextBlock] = []
        for question in reversed(run.plan_questions):
            if question.version_number > run.plan_version:
                blocks += create_field_blocks("You", question.text, "bold")
                blocks += [*create_field_blocks("Planner", question.answer or "Answering…"), BLANK_BLOCK]
        content_key = self.plan_version.number, len(run.plan_questions)
        self.summary_pager.set_content([*blocks, *self._summary_blocks], content_key)

    def _update_step_pager(self) -> None:
        step_id = self.steps_table.selected_item
        self.step_pager.title_line = [create_segment(f"Step {step_id or ''}")]
        self.step_pager.set_content(format_step_details(self._get_step(step_id)) if step_id else [], step_id)

    def handle_changes(self, changed_tables: TableNames) -> None:
        """Show the latest plan version, or close the dialog if that version is no longer proposed."""
        if self.view_model.run.plan_questions != self._shown_questions:
            self._update_summary_pager()
        if PlanVersion.table not in changed_tables:
            return
        number, status = plan_versions.get_latest_version_status(self.view_model.workspace, self.view_model.run_id)
        if status != "proposed":
            self.action_close()
        elif (version := self._get_version(number)) != self.plan_version:
            self._show_version(version)
            if (version.number, version.plan) != self._last_user_edit:
                self._undo_stack.clear()
                self.start_input_guard()

    def on_screen_resume(self) -> None:
        self.handle_changes(frozenset([PlanVersion.table]))

    def _get_version(self, number: int) -> PlanVersion:
        return self.view_model.workspace.get_row(PlanVersion, self.view_model.run_id, str(number))

    def _get_step(self, step_id: str | None) -> Step:
        return next(step for step in self.plan_version.plan.steps if step.step_id == step_id)

    async def _open_step(self, step_id: str) -> None:
        await self.app.push_screen(Dialog(f"Step {step_id}", format_step_details(self._get_step(step_id))))

    async def action_approve(self) -> None:
        number = self.plan_version.number
        await self.try_command(
            lambda: self.view_model.execute_command(plan_versions.approve_plan, number, start_pm=True)
        )

    async def action_reject(self) -> None:
        number = self.plan_version.number
        if any("planner" in worker.roles for worker in self.view_model.workers):
            hint = "The planner gets your reason, and writes a new version."
        else:
            hint = "No worker is a planner, so this ends the run. To change the plan yourself, go back and press e."

        def reject_plan(reason: str) -> object:
            return self.view_model.execute_command(plan_versions.reject_plan, reason, number, start_pm=True)

        fields = [FormField("What should change")]
        await self.app.push_screen(FormDialog(f"Reject version {number}", hint, fields, reject_plan))

    async def action_ask_planner(self) -> None:
        def submit_question(text: str) -> object:
            return self.view_model.execute_command(run_control.ask_about_plan, text, start_pm=True)

        hint = "The answer appears above the summary. To have the plan changed, go back and press r."
        await self.app.push_screen(FormDialog("Ask the planner", hint, [FormField("Your question")], submit_question))

    async def action_undo_edit(self) -> None:
        async def restore_previous_plan() -> None:
            await self._replace_plan(self._undo_stack[-1], "The user undid an edit")
            del self._undo_stack[-2:]
            self.key_bar.request_redraw()

        await self.try_command(restore_previous_plan, close_on_success=False)

    async def _replace_plan(self, plan: Plan, change_reason: str) -> None:
        number, previous_plan = self.plan_version.number, self.plan_version.plan
        self._last_user_edit = number + 1, plan
        resolver = user_edits.load_assignment_resolver(self.view_model.project, self.view_model.run)
        await self.view_model.execute_command(user_edits.replace_plan, resolver, plan, change_reason, number)
        self._undo_stack.append(previous_plan)
        self._show_version(self._get_version(number + 1))
        self.key_bar.request_redraw()

    async def action_drop_step(self) -> None:
        step_id = self._get_step(self.steps_table.selected_item).step_id

        async def drop_step() -> None:
            plan = user_edits.remove_step(self.plan_version.plan, step_id)
            await self._replace_plan(plan, f"The user dropped step {step_id}")

        await self.try_command(drop_step, close_on_success=False)

    async def action_reassign_step(self) -> None:
        step = self._get_step(self.steps_table.selected_item)

        async def assign_step(assignee: str) -> None:
            plan = user_edits.replace_step_assignee(self.plan_version.plan, step.step_id, assignee)
            await self._replace_plan(plan, f"The user assigned step {step.step_id} to {assignee}")

        async def open_assignee_dialog() -> None:
            resolver = user_edits.load_assignment_resolver(self.view_model.project, self.view_model.run)
            choices = [Choice(name, name, description) for name, description in user_edits.list_assignees(resolver)]
            await self.app.push_screen(
                ChoiceDialog(f"Reassign step {step.step_id}", f"Assigned to: {step.assignee}", choices, assign_step)
            )

        await self.try_command(open_assignee_dialog, close_on_success=False)

    async def action_edit_plan(self) -> None:
        async def edit_plan() -> None:
            text = self._draft_toml or user_edits.format_plan_toml(self.plan_version.plan)
            self._draft_toml = await edit_in_external_editor(cast(CockpitApp, self.app), text, "plan.toml")
            plan = user_edits.parse_plan_toml(self._draft_toml)
            if plan != self.plan_version.plan:
                await self._replace_plan(plan, "The user edited it")
            self._draft_toml = ""

        await self.try_command(edit_plan, close_on_success=False)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "undo_edit":
            return bool(self._undo_stack)
        if action == "ask_planner":
            return any("planner" in worker.roles for worker in self.view_model.workers)
        return self.steps_table.selected_item is not None or action not in ("drop_step", "reassign_step")


class ApproachApprovalDialog(Dialog):
    SCOPE_NAME = "A step's approach"
    BINDINGS = [
        create_binding("a", "approve", "Approve", "Approve the approach, so that the worker may write code"),
        create_binding("r", "reject", "Reject", "Reject the approach with a reason"),
    ]

    def __init__(self, view_model: RunViewModel, issue: Issue, *, guard_input: bool) -> None:
        body = [
            *create_text_blocks(view_model.get_task(issue.task).title, "bold"),
            BLANK_BLOCK,
            *create_markdown_blocks(issue.body),
        ]
        super().__init__(f"Approve the approach of task {issue.task}?", body, guard_input=guard_input)
        self.view_model = view_model
        self._issue = issue

    def _record_decision(self, transaction: Transaction, run_id: str, rejection_reason: str | None = None) -> str:
        """Approve the displayed approach, or reject it if there is a `rejection_reason`. Return the confirmation."""
        # The commands select the approach by task, so they would apply to one that has replaced the displayed one.
        if transaction.get_row(Issue, run_id, self._issue.key).status == "closed":
            raise UserError("This approach has been decided elsewhere.")
        if rejection_reason is None:
            return approvals.approve_proposal(transaction, run_id, self._issue.task)
        return approvals.reject_proposal(transaction, run_id, rejection_reason, self._issue.task)

    async def action_approve(self) -> None:
        await self.try_command(partial(self.view_model.execute_command, self._record_decision, start_pm=True))

    async def action_reject(self) -> None:
        app = self.app
        hint = "The worker gets your reason, and proposes another approach."
        on_submit = partial(self.view_model.execute_command, self._record_decision, start_pm=True)
        self.dismiss(False)
        await app.push_screen(FormDialog("Reject the approach", hint, [FormField("What should change")], on_submit))
