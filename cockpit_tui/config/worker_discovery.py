"""The default pool, for a config that names no workers."""

import os
import shutil

from cockpit_tui.records.base import TIERS, Tier
from cockpit_tui.records.config import AgentKind, WorkerConfig

CLI_SEAT_COUNT = 4
"""The seats that the workers of one CLI share."""
API_KEY_SEAT_COUNT = 2
AGENT_KINDS_BY_EXECUTABLE: dict[str, AgentKind] = {"claude": "claude-code", "codex": "codex", "gemini": "gemini"}
TIER_MODELS_BY_EXECUTABLE = {
    "claude": ("haiku", "sonnet", "opus"),
    "codex": ("gpt-6-luna", "gpt-6.2-sol", "gpt-6.3-astra"),  # Codex has no aliases
    "gemini": ("flash-lite", "flash", "pro"),
}
"""The models of each CLI, in the order of `TIERS`."""
EFFORTS_BY_TIER: dict[Tier, str] = {"fast": "medium", "standard": "medium", "strong": "high"}
DEFAULT_MODELS_BY_API_KEY_VARIABLE = {
    "ANTHROPIC_API_KEY": "anthropic/claude-sonnet-5-6",
    "OPENAI_API_KEY": "openai/gpt-6.2-sol",
    "GEMINI_API_KEY": "gemini/gemini-3.8-flash",
}


def discover_workers() -> list[WorkerConfig]:
    """Return the workers of each agent CLI on PATH or, if there is none, one for each API key in the environment."""
    executables = filter(shutil.which, AGENT_KINDS_BY_EXECUTABLE)
    return [worker for executable in executables for worker in build_cli_workers(executable)] or [
        WorkerConfig(
            name=model.partition("/")[0], agent="model", model=model, api_key_env=variable, count=API_KEY_SEAT_COUNT
        )
        for variable, model in DEFAULT_MODELS_BY_API_KEY_VARIABLE.items()
        if os.environ.get(variable)
    ]


def build_cli_workers(executable: str) -> list[WorkerConfig]:
    """Return a fallback named `executable`, with the model of the CLI's own settings, and a worker for each tier."""
    agent = AGENT_KINDS_BY_EXECUTABLE[executable]
    fallback = WorkerConfig(name=executable, agent=agent, count=CLI_SEAT_COUNT, account=executable, fallback=True)
    tier_workers = [
        WorkerConfig(
            name=f"{executable}-{tier}",
            agent=agent,
            model=model,
            effort=EFFORTS_BY_TIER[tier],
            tier=tier,
            count=CLI_SEAT_COUNT,
            account=executable,
        )
        for tier, model in zip(TIERS, TIER_MODELS_BY_EXECUTABLE[executable], strict=True)
    ]
    return [fallback, *tier_workers]
