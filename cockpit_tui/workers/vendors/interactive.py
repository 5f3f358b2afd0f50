"""Opening a dispatch's conversation in its agent's interactive program, with the user's own settings and login."""

import re
import shutil
from pathlib import Path

from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.records.errors import UserError
from cockpit_tui.workers.agent import create_agent
from cockpit_tui.workers.command import resolve_command
from cockpit_tui.workers.conversations import DispatchConversation
from cockpit_tui.workers.vendors.base import VendorAgent

INTERACTIVE_AGENTS = ("claude-code", "codex", "gemini")


def prepare_interactive_command(
    config: WorkerConfig, root: Path, conversation: DispatchConversation, working_directory: Path
) -> tuple[list[str], dict[str, str]]:
    """Copy `conversation` to where the program finds it, and return its arguments and additional variables.

    An earlier copy is kept, since it has the user's own turns.
    """
    agent, session_id = create_agent(config, root), conversation.state.session_id
    assert isinstance(agent, VendorAgent)
    files = conversation.directory.glob("files/**/*.json*") if conversation.directory and session_id else []
    # Gemini CLI puts only the first eight characters of the id in the name.
    source = next((path for path in sorted(files) if session_id[:8] in path.name), None)
    if not source or "/" in session_id:
        raise UserError(f"The conversation of {config.name} is no longer stored. Open a shell or an editor instead.")
    variable = agent.program_spec.config_directory_variable
    if config.agent == "claude-code":
        project_name = re.sub(r"[^A-Za-z0-9]", "-", str(working_directory))
        directory = agent.resolve_config_directory(variable, Path.home() / ".claude") / "projects" / project_name
        target, arguments = directory / f"{session_id}.jsonl", ["--resume", session_id]
    elif config.agent == "codex":
        directory = agent.resolve_config_directory(variable, Path.home() / ".codex") / "sessions"
        target = directory.joinpath(*re.findall(r"\d+", source.name)[:3], source.name)  # year, month and day
        arguments = ["resume", "-C", str(working_directory), session_id]
    else:
        target = working_directory.parent / source.name
        arguments = ["--session-file", str(target)]
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
        target.chmod(0o600)
    env = dict(agent.configured_variables)
    if agent.get_environment_variable(variable):  # a relative path must not resolve inside `working_directory`
        env[variable] = str(agent.resolve_config_directory(variable, Path()))
    model_options = ["--model", config.model] if config.model else []
    return [*resolve_command(agent.config, root)[0], *arguments, *model_options], env
