"""The row types of the workspace."""

import time
from typing import Any, ClassVar, Literal

from pydantic import Field

from cockpit_tui.records.base import Record, Role, Tier
from cockpit_tui.records.dispatch import DispatchRequest, FaultKind, Outcome, Request, Snapshot, Usage
from cockpit_tui.records.evidence import DetectedCheck, HeldChange, TaskEvidence, TestChange
from cockpit_tui.records.keys import format_run_branch, format_run_ref
from cockpit_tui.records.plan import Plan, Step
from cockpit_tui.records.quota import QuotaWindow, list_current_windows
from cockpit_tui.records.text import format_single_line

RunStatus = Literal["running", "waiting", "paused", "done", "failed", "cancelled"]
TaskStatus = Literal["pending", "running", "done", "failed", "blocked", "cancelled"]
TaskPhase = Literal["working", "checking", "stacked", "merging", "no_change"]
IssueDisposition = Literal["replan_requested", "planned", "deferred", "escalated", "approved", "rejected", "answered"]


class Row(Record):
    table: ClassVar[str]
    id: int = 0
    """The order of creation within the table."""
    run: str = ""
    key: str = ""
    """Unique within the table and the run. If it is empty, the workspace generates one."""
    version: int = 0
    """Incremented with each update of the row."""
    created: float = Field(default_factory=time.time)

    def format_event_text(self) -> str:
        """Return the progress line for this row. An update that leaves the line unchanged is not announced."""
        return ""

    def get_search_text(self) -> tuple[str, str] | None:
        """Return the title and the body to index for search, or None if the row is not searchable."""
        return None


class PlanCheck(Record):
    """A plan check that has no verdict yet."""

    version_number: int
    base_version_number: int
    """The version that was approved when the planner started, or 0."""
    key_prefix: str
    """The prefix of the planning flow, under which the check and the rewrite are stored too."""
    objections: list[str] = []
    """The findings on each earlier draft."""


class PlanQuestion(Record):
    """A question of the user about a proposed plan."""

    version_number: int
    text: str
    answer: str = ""
    """Empty until the planner has answered."""


class Run(Row):
    table = "runs"
    goal: str
    status: RunStatus = "running"
    detail: str = ""
    """What the run is doing or, once it has stopped, the reason and the next action."""
    base: str
    head: str = ""
    """The user's HEAD at the start, if `base` adds their uncommitted files to it."""
    parent: str = ""
    """The id of the run that this one builds on."""
    config_file: str = ""
    attachments: list[str] = []
    quick: bool = False
    research: bool = False
    setup: str = ""
    checks: list[str] = []
    detected_checks: dict[str, DetectedCheck] = {}
    """The optional checks by command. Those that are enforced are in `checks` too."""
    baseline_seconds: float | None = None
    """The duration of the checks at the base. None until the baseline has passed."""
    red_base: bool = False
    """Whether the checks' results at the base are unusable as a baseline. `detail` then has their output."""
    allow_red_base: bool = False
    excluded_tests: list[str] = []
    """The ids of the tests that fail or are skipped at the base, and so gate nothing."""
    budget_usd: float
    cost_usd: float = 0
    """The cost that counts against the budget."""
    subscription_usd: float = 0
    """The cost that subscriptions covered, at API prices."""
    unpriced_dispatches: int = 0
    dispatch_count: int = 0
    replan_count: int = 0
    constraints: list[str] = []
    """Constraints that the user or a lead added. They apply to every version of the plan."""
    plan_version: int = 0
    """The number of the approved version, or 0."""
    plan_check: PlanCheck | None = None
    held_plan_versions: list[int] = []
    """The versions whose check has no verdict yet, or has led to a rewrite."""
    plan_questions: list[PlanQuestion] = []
    paused_by_user: bool = False
    command_count: int = 0
    """The number of user commands so far. When it changes, the PM restarts halted flows."""
    sync_commit: str = ""
    """The user's commit that is being merged into the branch."""
    sync_count: int = 0
    sync_test_changes: list[TestChange] = []
    """The test changes that reviewers accepted in the conflict resolutions of syncs."""
    verified_commit: str = ""
    """The tip on which the goal was verified, against `verified_plan_version`."""
    verified_plan_version: int = 0
    preexisting_failures: list[str] = []
    """The tests and checks that failed both at the base and on the tip when the run last stopped."""
    applied_commit: str = ""
    """The tip of the branch at the last `apply`."""
    renamed_branch: str = ""
    """The name that the user gave the branch, if any."""
    reconciled_tips: tuple[str, str] | None = None
    """The commits of the branch and of its backup ref when the tasks were last compared with git, if they differed."""
    deleted_branch_notice: str = ""
    """Where the commits of a deleted branch are. For display only."""
    ended: float | None = None

    @property
    def branch(self) -> str:
        return self.renamed_branch or format_run_branch(self.key)

    @property
    def branch_notice(self) -> str:
        """A description of what the user did to the branch, or "" if no other field is misleading without one."""
        sentences = [self.deleted_branch_notice]
        if self.renamed_branch:
            sentences.append(f"The branch {format_run_branch(self.key)} has been renamed to {self.renamed_branch}.")
        if self.status == "done" and self.reconciled_tips and self.reconciled_tips[0] not in ("", self.verified_commit):
            sentences.append(
                f"{self.branch} has changed since it was verified. To verify it: cockpit --resume {self.key}"
            )
        return " ".join(filter(None, sentences))

    @property
    def full_detail(self) -> str:
        return "\n".join(filter(None, [self.branch_notice, self.detail]))

    @property
    def is_applied(self) -> bool:
        """Whether the run is done, and `apply` has brought all of it to the user's branch or working files."""
        return self.status == "done" and self.applied_commit == self.verified_commit != ""

    @property
    def is_landing_held(self) -> bool:
        return self.plan_version in self.held_plan_versions

    @property
    def test_checks(self) -> list[str]:
        """The commands in `checks`, other than the detected format, lint, type and build checks."""
        static_commands = {command for command, check in self.detected_checks.items() if check.is_static}
        return [command for command in self.checks if command not in static_commands]

    def format_unenforced_checks(self) -> list[str]:
        """Return each detected check that does not gate, with the reason."""
        checks = self.detected_checks.items()
        return [f"{command} ({check.failure_reason})" for command, check in checks if command not in self.checks]

    def is_verified_at(self, tip_commit: str) -> bool:
        """Return whether the goal was verified on `tip_commit`, against the approved plan."""
        return (self.verified_commit, self.verified_plan_version) == (tip_commit, self.plan_version)

    def format_event_text(self) -> str:
        return f"Run {self.key} is {self.status}" + (f": {format_single_line(self.detail)}" if self.detail else "")


class PlanVersion(Row):
    table = "plans"
    number: int
    status: Literal["proposed", "approved", "rejected", "superseded"] = "proposed"
    author: str
    """A worker's name, `user` or `PM`."""
    change_reason: str = ""
    """Why this version was written."""
    decided_by: str = ""
    reason: str = ""
    """Why it was rejected, or why it waits for a person."""
    plan: Plan

    def format_event_text(self) -> str:
        step_count = len(self.plan.steps)
        return f"Plan version {self.number} is {self.status} ({step_count} {'steps' if step_count > 1 else 'step'})"

    def get_search_text(self) -> tuple[str, str]:
        return self.plan.objective, "\n".join(self.plan.constraints)


class RemovedLanding(Record):
    """The fields of a done task whose commit the user removed from the branch, in case they restore it."""

    revision: int
    reviewed_by: str
    evidence: TaskEvidence


class Takeover(Record):
    """The user's latest checkout of a task."""

    directory_name: str
    start: Snapshot | None = None
    """The work with which the directory was populated. None until that is complete."""
    held_turn: int = 0
    """The turn that waits for the user."""
    submitted_turn: int = 0
    """The turn that validates the user's snapshot."""


class Task(Row):
    table = "tasks"
    status: TaskStatus = "pending"
    phase: TaskPhase | None = None
    """The stage of a running task, or `no_change` for a done task whose checks passed without a change.

    A `stacked` task has finished its work, and waits for its dependencies to land.
    """
    detail: str = ""
    """What the task is doing or waiting for, or why it ended. For display only."""
    step: Step
    revision: int = 1
    """Incremented when the step changes or its commit is reverted. Each revision lands at most once."""
    turn: int = 1
    """Incremented with each pass through the life cycle. Call keys include it, so no stale outcome is replayed."""
    attempts: int = 0
    """The number of the latest attempt."""
    failure_count: int = 0
    failures_before_retry: int = 0
    """The value of `failure_count` at the user's last retry."""
    conflict_count: int = 0
    conflicted_paths: list[str] = []
    """The files in which its work has conflicted. Tasks that share one resolve their conflicts one at a time."""
    worker: str | None = None
    failed_by: str = ""
    """The worker of the last failed attempt."""
    assigned_worker: str = ""
    """The worker that the user selected."""
    snapshot: Snapshot | None = None
    continues_previous_revision: bool = False
    """Whether the step changed before it was done, so that this revision starts from the work of the last."""
    submitted_snapshot: Snapshot | None = None
    """The snapshot that `submitted_turn` submitted for validation, until it is rejected. Read `unmerged_snapshot`."""
    submitted_turn: int = 0
    failure_message: str = ""
    """Why the last turn did not land."""
    pattern_state: dict[str, Any] = {}
    """JSON state that the step's pattern passes from one turn to the next."""
    notes: list[str] = []
    """The user's notes and answers, which every later brief includes."""
    has_unread_message: bool = False
    """Whether `notes` has a message that no author of the task's work has received."""
    takeover: Takeover | None = None
    allowed_files: list[str] = []
    """The ids, paths and path patterns of the test changes that the user accepts."""
    approved_questions: list[str] = []
    """The questions that the user answered with a yes. Each accepts the test changes that it names."""
    recheck_turn: int = 0
    """The turn that first checks `snapshot` again, because the user may have accepted its test changes."""
    held_change: HeldChange | None = None
    gave_up: bool = False
    """Whether the last turn ended because the worker gave up, which causes a replan whatever attempts remain."""
    question: str = ""
    reviewed_by: str = ""
    """The reviewers' names, each with its independence from the author."""
    evidence: TaskEvidence = Field(default_factory=TaskEvidence)
    """The evidence for the latest validated snapshot, which for a done task is the one that landed."""
    commit: str | None = None
    squash_commit: str | None = None
    """A commit of the branch that contains the change, if the user has squashed `commit`."""
    removed_landing: RemovedLanding | None = None
    reverting: bool = False
    dropped: bool = False
    """Whether the step was removed from the plan."""
    cost_usd: float = 0
    started: float | None = None
    ended: float | None = None

    @property
    def title(self) -> str:
        return format_single_line(self.step.action.partition("\n")[0], 72)

    @property
    def is_checked_out(self) -> bool:
        is_held = self.takeover is not None and self.takeover.held_turn == self.turn
        return is_held and self.status != "done" and not self.dropped

    @property
    def is_user_turn(self) -> bool:
        """Whether the current turn validates a snapshot that the user has submitted."""
        return self.takeover is not None and self.takeover.submitted_turn == self.turn

    @property
    def unmerged_snapshot(self) -> Snapshot | None:
        """The snapshot that the current turn has submitted, while it has neither landed nor been rejected.

        It is empty if the task only reports, or changed nothing.
        """
        is_current = self.submitted_turn == self.turn and self.status in ("pending", "running", "blocked")
        return self.submitted_snapshot if is_current else None

    @property
    def restorable_landing(self) -> RemovedLanding | None:
        """`removed_landing`, unless the task has been retried or its step has changed since."""
        landing = self.removed_landing
        return landing if landing and (self.status, self.revision) == ("cancelled", landing.revision + 1) else None

    def format_event_text(self) -> str:
        if self.status == "pending" and not self.detail:
            return ""
        detail = format_single_line(self.detail or self.title, 200)
        return f"Task {format_single_line(self.key)} {self.status}: {detail}"

    def get_search_text(self) -> tuple[str, str]:
        return self.title, f"{self.step.action}\n{self.step.acceptance_criteria}"


class Dispatch(Row):
    table = "dispatches"
    status: Literal["running", "done", "failed", "interrupted", "unavailable"] = "running"
    """Only `done` and `failed` are outcomes. After any other status, the same call is dispatched again."""
    call: str
    """The key of the durable call."""
    digest: str
    """A hash of the call's arguments, which detects a reused key. Empty if none was recorded."""
    task: str = ""
    kind: str = ""
    """The kind of task, by which routing groups outcomes."""
    worker: str
    identity: str = ""
    """The agent and the model, by which routing groups outcomes."""
    seat: int
    reason: str
    """Why the router selected this worker."""
    metered: bool = False
    """Whether the worker was known to be billed by use, so that a silent failure is charged `reserved_usd`."""
    reserved_usd: float = 0
    cost_usd: float = 0
    """The cost that was counted against the budget."""
    usage: Usage = Field(default_factory=Usage)
    verified: bool | None = None
    """Whether its work passed the checks and the review. None until that is known."""
    ended: float | None = None
    request: Request
    outcome: Outcome | None = None

    @property
    def snapshot_ref(self) -> str:
        return format_run_ref(self.run, self.key)

    def build_executor_request(self, **unstored_fields: Any) -> DispatchRequest:
        """Return the executor's request for this row, with `unstored_fields` such as the brief."""
        return DispatchRequest(
            **dict(self.request), run=self.run, key=self.key, task=self.task, worker=self.worker, **unstored_fields
        )


class WorkerState(Row):
    """A worker's state in one run. The key is the worker's name."""

    table = "workers"
    status: Literal["ready", "resting", "out"] = "ready"
    """`resting` backs off until `until`, and `out` needs the user. Batch mode's JSON events show these values."""
    fault_kind: FaultKind | None = None
    detail: str = ""
    """The fault's message."""
    until: float | None = None
    identity: str
    vendor: str
    payer: str
    roles: list[Role]
    tier: Tier
    seats: int
    account: str = ""
    quota: list[QuotaWindow] = []
    is_fault_model_specific: bool = False

    @property
    def account_name(self) -> str:
        """The name under which the worker shares its seats and its quota."""
        return self.account or self.key

    def format_quota(self) -> str:
        """Format the remaining quota, such as `8% of 5 h, 60% of 7 d`, or return "" if it is unknown."""
        return ", ".join(window.format_remaining() for window in list_current_windows(self.quota))

    def format_fault(self) -> str:
        return self.detail if self.fault_kind in (None, "misconfigured") else f"{self.fault_kind}: {self.detail}"

    def format_event_text(self) -> str:
        if self.status == "ready":
            return ""
        state = "backs off" if self.status == "resting" else "is unavailable"
        until = f" until {time.strftime('%H:%M:%S', time.localtime(self.until))}" if self.until else ""
        return f"Worker {format_single_line(self.key)} {state}{until}: {format_single_line(self.format_fault(), 300)}"


class Memo(Row):
    """A memoized value that determined a flow's control flow, so that a resume takes the same path."""

    table = "memos"
    value: Any = None


class Note(Row):
    title: str
    body: str = ""
    source: str = ""
    """A worker's name, `user` or `PM`."""
    task: str = ""

    def get_search_text(self) -> tuple[str, str]:
        return self.title, self.body


class Research(Note):
    table = "research"
    focus: str = ""
    commit: str = ""
    files: list[str] = []
    """The files that it describes, as of `commit`. It is stale once they change."""


class Report(Note):
    table = "reports"
    name: str
    number: int = 1


class Issue(Note):
    table = "issues"
    status: Literal["open", "triaged", "closed"] = "open"
    """`triaged` means that the PM has processed it, and that the user or a task acts next."""
    kind: Literal["issue", "approach", "gap", "takeover"] = "issue"
    """An `approach` is a task's proposal that needs approval. A `gap` is a finding of verification.

    A `takeover` is open while the user has its task checked out.
    """
    blocking: bool = False
    question: bool = False
    """Whether it is a question for the user. The text is in `body`."""
    options: list[str] = []
    """The answers that the planner suggests for its question."""
    blocked_hosts: list[str] = []
    """The hosts that the question asks the user to allow."""
    disposition: IssueDisposition | None = None
    """What was decided. `planned` refers to `plan_version`, and only an approach is `approved` or `rejected`."""
    plan_version: int | None = None
    resolution: str = ""
    """The decision in words. For display only."""

    @property
    def is_planner_question(self) -> bool:
        return self.question and not self.task

    def format_event_text(self) -> str:
        label = "Question" if self.question else "Issue"
        return f"{label} {self.key} {self.status}: {format_single_line(self.title, 200)}"


class Knowledge(Note):
    table = "knowledge"


class Idea(Note):
    table = "ideas"


class Decision(Note):
    table = "decisions"

    def format_event_text(self) -> str:
        return f"Decision: {format_single_line(self.title, 200)}"


EXPORTED_ROW_TYPES: tuple[type[Row], ...] = (
    PlanVersion, Task, Dispatch, Research, Report, Issue, Knowledge, Idea, Decision,
)  # fmt: skip
STORED_ROW_TYPES: tuple[type[Row], ...] = (Run, WorkerState, Memo, *EXPORTED_ROW_TYPES)
ROW_TYPES_BY_TABLE = {row_type.table: row_type for row_type in STORED_ROW_TYPES}
