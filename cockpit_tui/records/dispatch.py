"""The values that are sent to a worker, and those that come back."""

from typing import Any, Literal

from pydantic import Field

from cockpit_tui.records.base import WRITER_ROLES, OneOrMany, Record, Role, StrictRecord, Tier
from cockpit_tui.records.keys import format_run_ref
from cockpit_tui.records.quota import QuotaWindow
from cockpit_tui.records.text import format_usd

Permission = Literal["read", "write", "shell", "web"]
FaultKind = Literal["rate limit", "quota exhausted", "login", "outage", "stream interrupted", "misconfigured"]


class Specialist(StrictRecord):
    name: str
    role: Role
    description: str = ""
    tools: OneOrMany[Permission] = ["read"]
    tier: Tier = "standard"
    colour: str = "white"
    instructions: str = Field(default="", exclude=True)
    """Not serialized, because the brief contains them."""

    @property
    def is_writer(self) -> bool:
        return self.role in WRITER_ROLES


class MarkerlessConflict(Record):
    """A merge conflict that leaves no markers, so that only this record shows whether it was resolved."""

    paths: list[str]
    description: str
    temporary_paths: list[str] = []
    """The names that git invented for a displaced file, such as `docs~COMMIT`, which must not land."""
    resolution: str = ""
    """What the worker did about it. Empty until it is resolved."""


class OmittedFile(Record):
    """A file that a worker made and that no commit may contain."""

    path: str
    reason: str
    is_required: bool
    """Whether the step names it, the worker force-added it, or it is tracked. The attempt then fails."""

    def format_message(self) -> str:
        return f"{self.path} cannot land: {self.reason}."


class Snapshot(Record):
    """A commit of everything in a checkout. Its only parent is `base`. If nothing changed, `commit` equals `base`."""

    commit: str
    base: str
    conflicts: list[MarkerlessConflict] = Field(default=[], exclude_if=lambda conflicts: not conflicts)
    """Those of the merges that produced it."""

    @property
    def is_empty(self) -> bool:
        return self.commit == self.base


class Request(Record):
    """The part of a request that is stored in its dispatch's row."""

    specialist: Specialist
    start: Snapshot
    attempt: int = 1
    items: list[str] = []
    named_paths: list[str] = []
    """The step's `files`, which the snapshot includes even if they are ignored."""
    test_change_ids: list[str] = []
    """The test changes that a reviewer or a verifier decides on."""
    images: list[str] = []
    """Absolute paths."""
    allowance_usd: float | None = None
    """The cost at which a metered agent is stopped. None if no budget is reserved for the dispatch."""
    structured: bool = False
    """Whether the answer must be JSON."""
    conversation_id: str = ""
    """The id under which the executor stores the conversation. Empty if the agent keeps none."""
    continued_conversation_id: str = ""
    """The conversation to continue with `follow_up`. If the executor cannot, it starts a new one with `brief`."""


class DispatchRequest(Request):
    """Everything that a `DispatchExecutor` needs to execute one dispatch."""

    run: str
    key: str
    task: str = ""
    worker: str
    brief: str = ""
    follow_up: str = ""
    answer_schema: dict[str, Any] = {}
    """The JSON Schema of a `structured` answer, for agents that can enforce one."""
    setup_timeout_seconds: float = 600
    run_base: str = ""
    """The commit at which the run started, whose agent instructions and settings apply."""

    @property
    def snapshot_ref(self) -> str:
        return format_run_ref(self.run, self.key)


class Usage(Record):
    input_tokens: int = 0
    """Includes `cached_tokens`."""
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None
    """The cost at API prices, whoever pays. None means unknown, not free."""
    model: str = ""
    """The exact model that answered, if the agent reports it. An alias such as `sonnet` changes over time."""
    metered_payer: str = ""
    """Who pays, if the agent turned out to be billed by use although its account is a subscription."""
    subscription_usd: float = 0
    """The part of `cost_usd` that the subscription covered before `metered_payer` applied."""
    quota: list[QuotaWindow] = Field(default=[], exclude_if=lambda windows: not windows)
    """The subscription's limits, as the agent last reported them."""


class Fault(Record):
    """A failure of the worker and not of the work, which uses no attempt. Only `misconfigured` is permanent."""

    kind: FaultKind
    message: str
    """What happened and, if a person must act, the fix."""
    until: float | None = None
    """The time at which the vendor resets the limit, in epoch seconds."""
    is_model_specific: bool = Field(default=False, exclude_if=lambda is_model_specific: not is_model_specific)
    """Whether the account's other models are unaffected."""


class Outcome(Record):
    text: str = ""
    error: str = ""
    """Why the dispatch failed. Empty if the worker submitted a result."""
    fault: Fault | None = None
    question: str = ""
    """A question for the user, asked through a workspace tool."""
    blocked_hosts: list[str] = []
    """The allowlist entries that the sandbox refused to the agent."""
    snapshot: Snapshot | None = None
    omitted_files: list[OmittedFile] = []
    has_reached_allowance: bool = False
    """Whether the agent was stopped at its allowance, which uses no attempt."""
    has_conversation: bool = False
    """Whether the executor has stored the agent's conversation, so that a later dispatch can continue it."""

    @classmethod
    def from_allowance_stop(cls, allowance_usd: float) -> Outcome:
        message = f"The worker was stopped at its share of the budget, {format_usd(allowance_usd)}. Its work is kept."
        return cls(error=message, has_reached_allowance=True)


class DispatchResult(Record):
    """What a `DispatchExecutor` returns. The outcome always has a snapshot."""

    outcome: Outcome
    usage: Usage
    is_interrupted: bool = False
    """Whether the agent was stopped before it finished, so that only the snapshot and the usage are meaningful."""
