"""The config schema. Each field's description is its entry in the generated reference."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from cockpit_tui.records.base import ROLES, OneOrMany, Role, StrictRecord, Tier

AgentKind = Literal["claude-code", "codex", "gemini", "acp", "model", "command"]
_HOST_ENTRY_PATTERN = re.compile(r"/[^\0\n\r]+|(?:(?:\*\.)?\w[\w.-]*|\[[0-9a-f:]+\])(?::(\d{1,5}))?", re.I | re.ASCII)


def validate_host_entry(entry: str) -> str:
    """Return `entry`, or raise `ValueError` if it is not an entry of the network allowlist."""
    match = _HOST_ENTRY_PATTERN.fullmatch(entry)
    if not match or not 0 < int(match[1] or 1) < 1 << 16:
        raise ValueError(f"{entry!r} is not HOST, HOST:PORT, *.DOMAIN or the absolute path of a Unix socket.")
    return entry


class ProjectConfig(StrictRecord):
    setup: str | None = Field(
        default=None, description='The command that prepares a checkout. Detected when absent; "" for none.'
    )
    checks: OneOrMany[str] | None = Field(
        default=None, description="Commands that must exit 0. Detected when absent; [] for none."
    )
    copy_: OneOrMany[str] = Field(
        default=[], alias="copy", description="Ignored files that checkouts need. Never committed."
    )
    protect: OneOrMany[str] = Field(default=[], description="Paths that no task may change, as gitignore patterns.")
    pass_env: OneOrMany[str] = Field(
        default=[], description="Environment variables passed to setup, checks and agents."
    )
    check_jobs: int = Field(
        default=4, ge=1, le=256, description="Maximum concurrent checks. Each has its own number in $COCKPIT_SLOT."
    )
    notify: str = Field(
        default="", description="A command that gets the summary on stdin when the run ends or needs the user."
    )


class LimitsConfig(StrictRecord):
    budget_usd: float = Field(default=25, ge=0, description="Maximum cost of a run's metered dispatches.")
    dispatches: int = Field(default=1000, ge=1, description="Maximum dispatches per run.")
    attempts: int = Field(default=3, ge=1, description="Maximum attempts per task.")
    replans: int = Field(default=3, ge=0, description="Maximum changes that the PM makes to an approved plan.")
    stack_depth: int = Field(
        default=3, ge=0, description="Unmerged tasks that another task may start on top of. 0 waits for each merge."
    )
    idle_seconds: float = Field(
        default=600, gt=0, description="Reassign after this long with no output, edit or running tool."
    )
    dispatch_seconds: float = Field(default=3600, gt=0, description="Timeout for a dispatch.")
    check_seconds: float | None = Field(
        default=None,
        gt=0,
        description="Timeout for a check. When absent, 3 times the baseline and at least 600.",
    )
    slow_suite_seconds: float = Field(
        default=60, ge=0, description="Checks slower than this run only in the merge queue."
    )
    mutants: int = Field(
        default=20, ge=0, description="Maximum mutants per task, tested while no check runs. 0 disables them."
    )
    wait_seconds: float = Field(
        default=21600, ge=0, description="How long to wait while every eligible worker is backing off."
    )


class ReviewConfig(StrictRecord):
    enabled: bool = Field(default=True, description="Review each change, and verify the goal.")


class ApprovalConfig(StrictRecord):
    by: Literal["person", "lead", "risk"] = Field(default="person", description="Who approves a plan.")


class RoutingConfig(StrictRecord):
    profile: Literal["quality", "balanced", "budget"] = Field(
        default="balanced", description="The trade-off between cost and success rate."
    )


class SandboxConfig(StrictRecord):
    enabled: bool = Field(default=True, description="Confine agents, setup, hooks and checks.")
    readable: OneOrMany[str] = Field(default=[], description="Additional directories that agents and checks may read.")
    writable: OneOrMany[str] = Field(
        default=[], description="Additional directories that agents and checks may read and write."
    )
    network: Literal["allowlist", "open"] = Field(
        default="allowlist", description="Whether commands reach only the allowed hosts, or any host."
    )
    hosts: OneOrMany[Annotated[str, AfterValidator(validate_host_entry)]] = Field(
        default=[], description="Additional hosts to allow: HOST, HOST:PORT, *.DOMAIN or the path of a Unix socket."
    )


class TokenPrice(StrictRecord):
    input: float = Field(ge=0, description="Dollars per million input tokens.")
    output: float = Field(ge=0, description="Dollars per million output tokens.")


class WorkerConfig(StrictRecord):
    name: str = Field(min_length=1, description="The worker's name in screens, summaries and plans.")
    agent: AgentKind = Field(description="The agent type.")
    model: str = Field(default="", description="The model name that the agent expects. Required for a `model` agent.")
    roles: OneOrMany[Role] = Field(default=[], description="The worker's roles. Default: all; for a `command`, coder.")
    count: int = Field(default=1, ge=1, le=1000, description="The number of seats (concurrent dispatches).")
    tier: Tier = Field(default="standard", description="The model's capability tier.")
    effort: str = Field(
        default="",
        pattern=r"^(\w[\w-]*)?$",
        description="The reasoning effort, such as `low`, `medium` or `high`. Default: the agent's own.",
    )
    account: str = Field(
        default="", description="Workers with the same value share their seats, their quota and their backoff."
    )
    fallback: bool = Field(
        default=False, description="Select this worker only while another model of its `account` is unavailable."
    )
    command: list[str] = Field(
        default=[], description="The program, for `acp` and `command`. For a CLI, replaces its program."
    )
    api_base: str = Field(default="", description="An alternative base URL for the model's API.")
    api_key_env: str = Field(
        default="", pattern=r"^\w*$", description="The environment variable that contains the API key."
    )
    vendor: str = Field(
        default="", description="Used to select an independent reviewer. Preset for the built-in agents."
    )
    context_window: int | None = Field(default=None, ge=1024, description="In tokens. Looked up for known models.")
    images: bool | None = Field(
        default=None, description="Whether the model accepts images. Looked up for known models."
    )
    tool_calls: bool | None = Field(
        default=None, description="Whether a `model` agent's model can call tools. If not, it writes whole files."
    )
    price: TokenPrice | None = Field(
        default=None, description="Dollars per million tokens. Looked up for known models."
    )
    env: dict[str, str] = Field(default={}, description="Environment variables to set for this worker.")
    pass_env: OneOrMany[str] = Field(default=[], description="Environment variables passed to this worker only.")

    @model_validator(mode="after")
    def _validate_agent_settings(self) -> Self:
        """Require the settings that `agent` needs, and apply its default roles."""
        if self.agent in ("acp", "command") and not self.command:
            raise ValueError(f'a {self.agent!r} agent needs a program. Add command = ["program", "argument"].')
        if self.agent == "model" and not self.model:
            raise ValueError("a 'model' agent needs a model. Add one, such as model = \"ollama_chat/qwen3\".")
        self.roles = self.roles or (["coder"] if self.agent == "command" else list(ROLES))
        return self


class Config(StrictRecord):
    project: ProjectConfig = Field(default_factory=ProjectConfig)
    limits: LimitsConfig = Field(default_factory=LimitsConfig)
    review: ReviewConfig = Field(default_factory=ReviewConfig)
    approval: ApprovalConfig = Field(default_factory=ApprovalConfig)
    routing: RoutingConfig = Field(default_factory=RoutingConfig)
    sandbox: SandboxConfig = Field(default_factory=SandboxConfig)
    workers: list[WorkerConfig] = []

    @property
    def uses_worker_discovery(self) -> bool:
        """Whether the workers are discovered on this machine, because no config file sets `workers`."""
        return "workers" not in self.model_fields_set

    @model_validator(mode="after")
    def _reject_duplicate_worker_names(self) -> Self:
        names = [worker.name for worker in self.workers]
        if duplicate_name := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(
                f"workers: two are named {duplicate_name!r}. Rename one, or give it more seats with `count`."
            )
        return self
