"""The Issues tab: issues and questions, blocking ones first, each with its resolution."""

from cockpit_tui.commands import allowed_hosts, run_control
from cockpit_tui.records.rows import Issue
from cockpit_tui.screens.dialogs.approval import ApproachApprovalDialog
from cockpit_tui.screens.dialogs.confirm import ConfirmDialog
from cockpit_tui.screens.dialogs.dialog import Dialog
from cockpit_tui.screens.dialogs.form import FormDialog, FormField
from cockpit_tui.screens.dialogs.question import QuestionDialog
from cockpit_tui.screens.run_view_model import RunViewModel
from cockpit_tui.screens.tabs.notes import MAX_LISTED_ROWS, format_note
from cockpit_tui.screens.tabs.tab import ListDetailTab
from cockpit_tui.screens.widgets.blocks import TextBlock, create_field_blocks, create_text_blocks
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, create_segment, create_status_segment
from cockpit_tui.screens.widgets.table import Cell, Column


class IssuesTab(ListDetailTab[Issue]):
    SCOPE_NAME = "Issues"
    ROW_TYPES = (Issue,)
    COLUMNS = [Column("State", 9), Column("Kind", 8), Column("Title"), Column("Task", 6, min_table_width=60)]
    EMPTY_MESSAGE = (
        "Problems and questions that workers raise will appear here, with what the PM did about each. n adds your own."
    )
    BINDINGS = [
        create_binding("i", "answer_issue", "Answer", "Answer the question or the issue"),
        create_binding("L", "allow_hosts", "Allow", "Allow the hosts that the sandbox blocked"),
        create_binding("n", "add_issue(False)", "New", "Add an issue"),
        create_binding("B", "add_issue(True)", "New blocking", "Add an issue that blocks the goal"),
        create_binding("x", "close_issue", "Close", "Close the issue"),
    ]

    def load_items(self) -> list[Issue]:
        workspace, run_id = self.view_model.workspace, self.view_model.run_id
        unresolved_issues = workspace.list_rows(Issue, run=run_id, status=("open", "triaged"))
        unresolved_issues.sort(key=lambda issue: (not issue.blocking, issue.status != "open"))
        return unresolved_issues + workspace.list_rows(Issue, newest_count=MAX_LISTED_ROWS, run=run_id, status="closed")

    def format_cells(self, item: Issue) -> list[Cell]:
        kind_label = _get_kind_label(item)
        return [
            create_status_segment("waiting" if kind_label and item.status == "triaged" else item.status),
            create_segment(kind_label, MUTED_STYLE if item.status == "closed" else "yellow"),
            item.title,
            create_segment(item.task, MUTED_STYLE),
        ]

    def format_detail(self, item: Issue) -> tuple[str, list[TextBlock]]:
        if item.resolution or item.status == "closed":
            outcome = item.resolution
        elif item.blocked_hosts:
            outcome = "It waits for you: press L to allow it, or i to answer."
        elif item.question:
            outcome = "It waits for your answer: press i."
        else:
            outcome = "The PM has not triaged it yet."
        outcome_blocks = create_field_blocks("Outcome", outcome, "cyan" if item.resolution else "yellow", 9)
        if item.body == item.title:
            item = item.model_copy(update={"body": ""})
        return f"Issue {item.key}", format_note(item, *outcome_blocks)

    async def open_pending_action(self, key: str, *, guard_input: bool) -> None:
        self.table.select_item((Issue.table, self.view_model.run_id, key))
        issue = self.view_model.workspace.get_row(Issue, self.view_model.run_id, key)
        if issue.blocked_hosts:
            text = f"{issue.body}\nTo refuse, press n, and then i to tell the worker what to do instead."
            await self.open_screen(
                ConfirmDialog(
                    f"Task {issue.task} asks", text, lambda: self._allow_hosts(issue), guard_input=guard_input
                )
            )
        else:
            await self.open_screen(create_answer_dialog(self.view_model, issue, guard_input=guard_input))

    async def action_allow_hosts(self) -> None:
        if issue := self.table.selected_item:
            await self._allow_hosts(issue)

    async def _allow_hosts(self, issue: Issue) -> None:
        view_model = self.view_model
        arguments = (view_model.workspace.directory, issue.blocked_hosts)
        self.notify(
            await view_model.execute_command(allowed_hosts.allow_hosts, *arguments, start_pm=True), markup=False
        )

    async def action_answer_issue(self) -> None:
        if issue := self.table.selected_item:
            await self.open_screen(create_answer_dialog(self.view_model, issue))

    async def action_close_issue(self) -> None:
        if not (issue := self.table.selected_item):
            return

        def close_issue(reason: str) -> object:
            resolution = reason.strip() or "Closed by the user."
            return self.view_model.execute_command(
                run_control.close_issue, issue.key, resolution, start_pm=issue.blocking
            )

        fields = [FormField("Reason (optional)")]
        await self.open_screen(FormDialog(f"Close issue {issue.key}", issue.title, fields, close_issue))

    async def action_add_issue(self, is_blocking: bool) -> None:
        def add_issue(title: str, body: str) -> object:
            return self.view_model.execute_command(
                run_control.add_issue, title, body, is_blocking, start_pm=is_blocking
            )

        dialog_title = "Add a blocking issue" if is_blocking else "Add an issue"
        hint = "The PM changes the plan for it, or asks you." if is_blocking else "The PM decides what to do about it."
        fields = [FormField("Title"), FormField("Details (optional)")]
        await self.open_screen(FormDialog(dialog_title, hint, fields, add_issue))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action not in ("answer_issue", "close_issue", "allow_hosts"):
            return super().check_action(action, parameters)
        issue = self.table.selected_item
        if not issue or issue.status == "closed":
            return False
        if action == "allow_hosts":
            return bool(issue.blocked_hosts)
        # A task stays blocked until its question is answered, or it is retried or cancelled, so that cannot be closed.
        return action == "answer_issue" or not (issue.question and issue.task)


def _get_kind_label(issue: Issue) -> str:
    if issue.kind == "approach":
        return "approach"
    if issue.question:
        return "question"
    return "blocking" if issue.blocking else ""


def create_answer_dialog(view_model: RunViewModel, issue: Issue, *, guard_input: bool = False) -> Dialog:
    """Create an approval dialog if `issue` is a proposed approach, and otherwise a form for the user's answer."""
    if issue.kind == "approach":
        return ApproachApprovalDialog(view_model, issue, guard_input=guard_input)

    def submit_answer(answer: str) -> object:
        return view_model.execute_command(run_control.answer_question, issue.key, answer, start_pm=True)

    if issue.options:
        return QuestionDialog(issue, submit_answer, guard_input=guard_input)
    if issue.kind == "takeover":
        return Dialog(f"Task {issue.task} is checked out", f"{issue.body}\nIn the Tasks tab, o opens or submits it.")
    asker = f"Task {issue.task}" if issue.task else "The planner"
    title = f"{asker} asks" if issue.question else f"Answer issue {issue.key}"
    body = create_text_blocks(issue.body)
    if not (issue.question and issue.body):
        body = [*create_text_blocks(issue.title, "bold"), *body]
    return FormDialog(title, body, [FormField("Your answer")], submit_answer)
