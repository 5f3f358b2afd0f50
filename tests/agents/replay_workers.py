"""Worker configs that use the real adapters, with a recorded stream or a shell script in place of the program."""

import json
import sys
from pathlib import Path

from scenarios import format_recording_name

RECORDER_PATH = Path(__file__).with_name("stream_recorder.py")
STREAMS_DIRECTORY = Path(__file__).with_name("streams")
AGENT_SETTINGS = {
    "claude": {"agent": "claude-code"},
    "codex": {"agent": "codex", "model": "gpt-6.3-astra"},
    "gemini": {"agent": "gemini", "model": "gemini-3.8-flash"},
    "opencode": {"agent": "acp", "model": "anthropic/claude-sonnet-5"},
}
REPLAY_SANDBOX = {"readable": [str(STREAMS_DIRECTORY)]}
CLAUDE_SUCCESS_SCRIPT = """echo '{"type": "result", "subtype": "success", "result": "Done."}'"""
CODEX_SUCCESS_SCRIPT = """echo '{"type": "turn.completed"}'"""


def build_replay_command(recording_path):
    return [sys.executable, "-I", "-S", str(RECORDER_PATH), "replay", str(recording_path)]


def make_replay_worker(agent_name, scenario="{role}", /, **settings):
    """Return a worker that replays the recording of `scenario`. By default, the dispatch's role selects it."""
    command = build_replay_command(STREAMS_DIRECTORY / format_recording_name(agent_name, scenario))
    return {"name": agent_name, **AGENT_SETTINGS[agent_name], "command": command, **settings}


def make_modified_replay_worker(repo, agent_name, scenario, transform_entries, **settings):
    """Return a worker that replays `transform_entries(entries)`, for the entries in the recording of `scenario`."""
    original_path = STREAMS_DIRECTORY / format_recording_name(agent_name, scenario)
    modified_path = repo.records_directory / format_recording_name(settings.get("name", agent_name), scenario)
    entries = [json.loads(line) for line in original_path.read_text().splitlines()]
    modified_path.write_text("".join(f"{json.dumps(entry)}\n" for entry in transform_entries(entries)))
    return make_replay_worker(agent_name, command=build_replay_command(modified_path), **settings)


def make_scripted_worker(agent_name, script, /, **settings):
    """Return a coder that runs the shell `script` with the adapter's arguments."""
    command = ["sh", "-c", f'[ "$1" = --version ] && exit\n{script}', "sh"]
    return {"name": agent_name, **AGENT_SETTINGS[agent_name], "command": command, "roles": ["coder"], **settings}
