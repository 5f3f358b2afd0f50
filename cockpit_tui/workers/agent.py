"""The interface of an agent adapter, and the registry of adapters."""

import os
import shutil
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Protocol

from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.records.dispatch import Outcome
from cockpit_tui.workers.job import DispatchJob

# Imported by name, so that a run imports only the adapters in its pool.
ADAPTERS = {
    "command": "cockpit_tui.workers.command:CommandAgent",
    "model": "cockpit_tui.workers.model.adapter:ModelAgent",
    "claude-code": "cockpit_tui.workers.vendors.claude_code:ClaudeCodeAgent",
    "codex": "cockpit_tui.workers.vendors.codex:CodexAgent",
    "gemini": "cockpit_tui.workers.vendors.gemini:GeminiAgent",
    "acp": "cockpit_tui.workers.vendors.acp:AcpAgent",
}


@dataclass(frozen=True)
class AgentCapabilities:
    """The properties of a worker that are known without starting it. The worker's config overrides them."""

    vendor: str = ""
    payer: str = "an unknown account"
    """Display text, such as "your Claude subscription" or "the key in $OPENAI_API_KEY"."""
    is_metered: bool | None = None
    """Whether the worker is billed by usage. With None, it counts as metered once it has reported a cost."""
    metered_payer: str = ""
    """Who pays instead of `payer`, by use, if the repository's own settings for the agent override its account."""
    is_stoppable: bool = True
    """Whether the agent is known to report its cost as it works, so that it can be stopped at its allowance."""
    has_price: bool = False
    """Whether an agent that is not stoppable has a known price above zero."""
    context_window: int = 128_000
    supports_images: bool = False
    reads_agents_md: bool = False
    configuration_error: str | None = None
    """The reason that the worker cannot run, and the fix."""
    is_logged_out: bool = False
    """Whether no login and no key was found. The worker is still tried, and `payer` says how to log in."""
    login_files: list[Path] = field(default_factory=list)
    """The files whose modification makes a logged-out worker available again immediately."""
    conversation_patterns: tuple[str, ...] = ()
    """The glob patterns, relative to its home directory, of the files from which the agent continues a conversation."""
    is_conversation_relocatable: bool = True
    """Whether a conversation can continue in another checkout."""


class AgentAdapter(Protocol):
    def __init__(self, config: WorkerConfig, root: Path) -> None: ...

    def get_capabilities(self) -> AgentCapabilities: ...

    async def run_job(self, job: DispatchJob) -> Outcome:
        """Run one dispatch through `job.run_process`, and return its outcome. The caller adds the snapshot."""


def create_agent(config: WorkerConfig, root: Path) -> AgentAdapter:
    """Import and instantiate the adapter for `config.agent`. `root` is the repository root."""
    module_name, _, class_name = ADAPTERS[config.agent].partition(":")
    agent: AgentAdapter = getattr(import_module(module_name), class_name)(config, root)
    return agent


def find_missing_program_error(config: WorkerConfig, program: str, root: Path, install_hint: str) -> str | None:
    """Return an error that ends with `install_hint` if `program` is not executable. A path is relative to `root`."""
    executable = str(root / program) if os.sep in program else program
    if shutil.which(executable, path=config.env.get("PATH")):
        return None
    return f"its program {program!r} is missing. {install_hint}"
