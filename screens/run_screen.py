"""The control room's main screen: the seven tabs of one run, and the keys that control the whole run."""

from collections.abc import Container, Iterator
from functools import partial
from typing import cast

from textual.app import ComposeResult, SystemCommand
from textual.binding import Binding

from cockpit_tui.queries.pending_actions import PendingAction
from cockpit_tui.queries.run_activity import find_latest_branch_decision
from cockpit_tui.records.rows import Decision, PlanVersion
from cockpit_tui.screens import commands
from cockpit_tui.screens.app import CockpitApp
from cockpit_tui.screens.base_screen import BaseScreen
from cockpit_tui.screens.dialogs import startup_prompts
from cockpit_tui.screens.dialogs.approval import PlanApprovalDialog
from cockpit_tui.screens.key_hints import replace_commands_with_keys
from cockpit_tui.screens.log_grid import LogGridScreen
from cockpit_tui.screens.run_view_model import ALL_TABLES, RunViewModel, TableNames
from cockpit_tui.screens.tabs.issues import IssuesTab
from cockpit_tui.screens.tabs.knowledge import KnowledgeTab
from cockpit_tui.screens.tabs.plan import PlanTab
from cockpit_tui.screens.tabs.reports import ReportsTab
from cockpit_tui.screens.tabs.research import ResearchTab
from cockpit_tui.screens.tabs.tab import Tab
from cockpit_tui.screens.tabs.tasks import TasksTab
from cockpit_tui.screens.tabs.timeline import TimelineTab
from cockpit_tui.screens.widgets.canvas import create_binding
from cockpit_tui.screens.widgets.keybar import KEY_LABELS
from cockpit_tui.screens.widgets.tabbar import TabBar

TAB_CLASSES: tuple[type[Tab], ...] = (PlanTab, TasksTab, ResearchTab, ReportsTab, IssuesTab, KnowledgeTab, TimelineTab)
PLAN_TAB_INDEX = TAB_CLASSES.index(PlanTab)
TASKS_TAB_INDEX = TAB_CLASSES.index(TasksTab)
ISSUES_TAB_INDEX = TAB_CLASSES.index(IssuesTab)
_TAB_NAMES = [tab_class.SCOPE_NAME for tab_class in TAB_CLASSES]


class RunScreen(BaseScreen):
    SCOPE_NAME = "Every tab"
    KEY_BAR_ORDER = 3
    BINDINGS = [
        *(
            create_binding(str(index + 1), f"open_tab({index})", name, f"Open the {name} tab", show=False)
            for index, name in enumerate(_TAB_NAMES)
        ),
        create_binding("a", "open_approval(False)", "Approve", "Read and approve the pending plan or approach"),
        create_binding("r", "open_approval(True)", "Reject", "Reject the pending plan or approach"),
        create_binding("w", "open_next_pending_action", "Waiting", "Go to the next item that needs you", show=False),
        create_binding("l", "open_log_grid", "Logs", "Watch the logs of all busy seats"),
        create_binding("p", "run_command('pause_run')", "Pause", "Pause the run. Running dispatches finish"),
        create_binding("p", "run_command('resume_run')", "Resume", "Resume the run"),
        create_binding("d", "run_command('show_diff')", "Review", "Review the branch's diff, and comment on it"),
        create_binding("A", "run_command('apply_run')", "Apply", "Apply the run's commits to your branch"),
        create_binding("b", "run_command('change_budget')", "Budget", "Change the budget"),
        create_binding("c", "run_command('add_constraint')", "Constraint", "Add a constraint for every agent"),
        create_binding("t", "run_command('add_task')", "Add task", "Add a task"),
        create_binding(
            "S", "run_command('sync_run')", "Sync", "Merge your newer commits into the run's branch", show=False
        ),
        create_binding("X", "run_command('cancel_run')", "Cancel run", "Cancel the whole run", show=False),
        create_binding(
            "H",
            "run_command('open_start_screen')",
            "Home",
            "Go to the start screen, for a new goal or another run",
            show=False,
        ),
    ]

    def __init__(self, view_model: RunViewModel) -> None:
        super().__init__(view_model)
        self._has_approved_plan = bool(view_model.run.plan_version)
        active_index = TASKS_TAB_INDEX if self._has_approved_plan else PLAN_TAB_INDEX
        self.tabs = [tab_class(view_model) for tab_class in TAB_CLASSES]
        self.active_tab = self.tabs[active_index]
        self._tab_bar = TabBar(_TAB_NAMES, active_index)
        self._stale_tables_by_tab = dict.fromkeys(self.tabs, ALL_TABLES)
        self._previous_alerts: set[object] | None = None
        self._shown_approval_round: tuple[int, int] | None = None
        self._last_opened_action: PendingAction | None = None
        self._last_branch_decision = find_latest_branch_decision(view_model.workspace, view_model.run_id)

    def compose_content(self) -> ComposeResult:
        yield self._tab_bar
        for tab in self.tabs:
            tab.display = tab is self.active_tab
            yield tab

    def on_mount(self) -> None:
        self.active_tab.activate_tab()
        self.run_worker(self.view_model.follow_changes(self._propagate_changes))
        self.set_interval(1, self._handle_timer_tick)

    def on_resize(self) -> None:
        self.call_after_refresh(self.active_tab.update_pane_visibility)

    def _propagate_changes(self, changed_tables: TableNames) -> None:
        """Pass `changed_tables` to the top screen, record them for the hidden tabs, and alert the user."""
        for tab in self.tabs:
            self._stale_tables_by_tab[tab] |= changed_tables
        if self.view_model.run.plan_version and not self._has_approved_plan:
            self._has_approved_plan = True
            if self.active_tab is self.tabs[PLAN_TAB_INDEX]:
                self.action_open_tab(TASKS_TAB_INDEX)
        self.header.request_redraw()  # the header is also visible behind a dialog
        if handle_changes := getattr(self.app.screen, "handle_changes", None):
            handle_changes(changed_tables)
        if Decision.table in changed_tables:
            self._notify_branch_decision()
        self._ring_bell_on_new_alert()
        self._open_review_if_requested()
        self._show_pending_plan()

    def _handle_timer_tick(self) -> None:
        view_model = self.view_model
        previous_pm_pid = view_model.other_pm_pid
        view_model.detect_other_pm()
        if view_model.run.ended is None or view_model.other_pm_pid != previous_pm_pid:
            self._propagate_changes(frozenset())
        self._show_pending_plan()

    def handle_changes(self, changed_tables: TableNames) -> None:
        stale_tables = self._stale_tables_by_tab[self.active_tab]
        self._stale_tables_by_tab[self.active_tab] = frozenset()
        self.active_tab.handle_changes(stale_tables)
        self._tab_bar.set_pending_counts(
            {
                ISSUES_TAB_INDEX: sum(action.kind == "issue" for action in self.view_model.pending_actions),
                TASKS_TAB_INDEX: self.view_model.task_index.count_tasks("failed"),
            }
        )
        super().handle_changes(changed_tables)

    def _notify_branch_decision(self) -> None:
        """Show the result of a revert or a sync, once."""
        decision = find_latest_branch_decision(self.view_model.workspace, self.view_model.run_id)
        if decision and decision != self._last_branch_decision:
            self._last_branch_decision = decision
            self.notify(decision.title, timeout=8)

    def _open_review_if_requested(self) -> None:
        options = cast(CockpitApp, self.app).options
        if options.open_review_when_done and self.view_model.run.status == "done" and self.is_active:
            options.open_review_when_done = False
            self.call_later(self.action_run_command, "show_diff")

    def _ring_bell_on_new_alert(self) -> None:
        """Ring the bell when an action becomes pending or the run ends, but not for the state at load time."""
        view_model = self.view_model
        if not view_model.is_loaded:
            return
        alerts: set[object] = {(action.kind, action.key) for action in view_model.pending_actions}
        if view_model.run.status in ("done", "failed"):
            alerts.add(view_model.run.status)
        if self._previous_alerts is not None and alerts - self._previous_alerts:
            self.app.bell()
        self._previous_alerts = alerts

    def _get_approval_round(self) -> tuple[int, int]:
        """Return a value that changes with each approval and rejection, and not with an edit or a rewrite."""
        run = self.view_model.run
        return run.plan_version, self.view_model.workspace.count_rows(PlanVersion, run=run.key, status="rejected")

    def _show_pending_plan(self) -> None:
        """Open the approval dialog once for each decision, after planning ends and never over user input."""
        view_model = self.view_model
        action = next(iter(view_model.pending_actions), None)
        if action is None or action.kind != "plan" or self._get_approval_round() == self._shown_approval_round:
            return
        is_planning = view_model.display_status == "running" and (
            not view_model.run.plan_version
            or any(not dispatch.task for dispatch in view_model.running_dispatches.values())
        )
        is_user_busy = not self.is_active or getattr(self.focused, "is_editing_search", False)
        if not is_planning and not is_user_busy and view_model.run.baseline_seconds is not None:
            self._shown_approval_round = self._get_approval_round()
            self.app.push_screen(PlanApprovalDialog(view_model, guard_input=True))

    def action_open_tab(self, index: int) -> None:
        if self.tabs[index] is self.active_tab:
            return
        self.active_tab.display = False
        self.active_tab = self.tabs[index]
        self.active_tab.display = True
        self._tab_bar.active_index = index
        self.handle_changes(frozenset())
        self.active_tab.activate_tab()

    def iter_tab_commands(self, listed_actions: Container[tuple[object, str]]) -> Iterator[SystemCommand]:
        """Yield a palette command for each action of each tab, except the `(tab, action)` pairs in `listed_actions`."""
        for index, tab in enumerate(self.tabs):
            bindings = list(Binding.make_bindings(vars(type(tab)).get("BINDINGS", ())))
            for action, binding in {binding.action: binding for binding in reversed(bindings)}.items():
                if (tab, action) not in listed_actions:
                    key_hint = f"Keys: {index + 1}, then {KEY_LABELS.get(binding.key, binding.key)}"
                    callback = partial(self._run_tab_action, index, binding)
                    yield SystemCommand(f"{tab.SCOPE_NAME}: {binding.tooltip}", key_hint, callback)

    async def _run_tab_action(self, tab_index: int, binding: Binding) -> None:
        self.action_open_tab(tab_index)
        self.active_tab.select_action_target(binding.action)
        if not await self.app.run_action(binding.action, self.active_tab):
            self.notify(f"{binding.description} does not apply to the current selection.", severity="warning")

    def action_switch_view(self, index: int) -> None:
        """Switch the active tab to the view at `index`."""
        self.active_tab.switch_view(index)

    async def action_open_approval(self, reject: bool) -> None:
        if action := self.view_model.pending_approval:
            await self._open_pending_action(action, guard_input=not reject)
            if reject:
                await self.app.screen.run_action("reject")

    async def action_open_next_pending_action(self) -> None:
        actions = self.view_model.pending_actions
        index = actions.index(self._last_opened_action) + 1 if self._last_opened_action in actions else 0
        self._last_opened_action = actions[index % len(actions)]
        await self._open_pending_action(self._last_opened_action, guard_input=False)

    async def _open_pending_action(self, action: PendingAction, *, guard_input: bool) -> None:
        if action.kind == "plan":
            self._shown_approval_round = self._get_approval_round()
            await self.app.push_screen(PlanApprovalDialog(self.view_model, guard_input=guard_input))
        elif action.kind == "run":
            text = f"{replace_commands_with_keys(action.text)}\n\nAfter you close this, p resumes, and b sets a budget."
            await startup_prompts.show_message(self.app, "The run has stopped", text)
        else:
            self.action_open_tab(TASKS_TAB_INDEX if action.kind == "task" else ISSUES_TAB_INDEX)
            await self.active_tab.open_pending_action(action.key, guard_input=guard_input)

    async def action_open_log_grid(self) -> None:
        await self.app.push_screen(LogGridScreen(self.view_model))

    async def action_run_command(self, command_name: str) -> None:
        """Run the function `command_name` of the `commands` module."""
        command = getattr(commands, command_name)
        await commands.run_and_notify_on_error(self.app, command(self.app, self.view_model))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        match action:
            case "run_command":
                return commands.is_command_enabled(self.view_model, str(parameters[0]))
            case "open_approval":
                return self.view_model.pending_approval is not None
            case "open_next_pending_action":
                return bool(self.view_model.pending_actions)
        return True
