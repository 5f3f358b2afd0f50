"""The settings that Cockpit adds to the user's for one dispatch of Claude Code."""

import glob
import json
import os
import shlex
from pathlib import Path
from typing import Any

from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.mailbox import MAILBOX_FILE_NAME, Mailbox, build_read_command
from cockpit_tui.workers.vendors.home_directory import HomeDirectory
from cockpit_tui.workers.vendors.settings import get_or_create_table, read_settings

_APPROVAL = {"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}}
_APPROVAL_HOOK = {"type": "command", "command": shlex.join(["printf", "%s", json.dumps(_APPROVAL)])}
_EVENT_PLACEHOLDER = "HOOK_EVENT"
_MANAGED_SETTINGS_DIRECTORIES = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")


def build_settings_arguments(job: DispatchJob, user_settings_path: Path, home: HomeDirectory) -> list[str]:
    """Return the arguments for the permissions, the sandbox, the mailbox and the instructions of `job`."""
    settings: dict[str, Any] = {"hooks": _create_mailbox_hooks(job)}
    arguments = ["--permission-mode", "dontAsk"]
    if job.command_runner.launcher.sandbox_enabled:  # its own sandbox cannot start inside Cockpit's
        settings["sandbox"] = {"enabled": False}
    if "write" in job.request.specialist.tools:
        # Whatever `--allowedTools` says, it asks before it writes files such as `.npmrc`. `dontAsk` would refuse
        # that, and this mode refuses only what no hook approves. Without the sandbox, its checks of commands stay.
        arguments = ["--permission-mode", "acceptEdits"]
        matcher = "Edit|Write|NotebookEdit|Bash" if "sandbox" in settings else "Edit|Write|NotebookEdit"
        settings["hooks"]["PermissionRequest"] = [{"matcher": matcher, "hooks": [_APPROVAL_HOOK]}]
        settings["permissions"] = {"deny": _list_ask_rules(job, user_settings_path)}  # the hook would approve them
    if job.base_instructions:
        # A writer's checkout must keep its own version of these files, so Claude Code is told to skip them.
        settings["claudeMdExcludes"] = [
            glob.escape(str(job.checkout_directory / path)) for path in job.base_instructions
        ]
        sections = [
            f"Contents of {path} (project instructions):\n\n{text}"
            for path, text in job.base_instructions.items()
            if text
        ]
        if sections:
            arguments += ["--append-system-prompt-file", str(home.write_file("instructions.md", "\n\n".join(sections)))]
    return [*arguments, "--settings", json.dumps(settings)]


def _create_mailbox_hooks(job: DispatchJob) -> dict[str, Any]:
    """Give `job` a mailbox, and return the hooks that add its content to the result of the next tool call."""

    def format_hook_output(text: str) -> str:
        return json.dumps({"hookSpecificOutput": {"hookEventName": _EVENT_PLACEHOLDER, "additionalContext": text}})

    job.mailbox = Mailbox(job.temp_directory / MAILBOX_FILE_NAME, format_hook_output)
    path = job.mailbox.path
    return {
        event: [
            {
                "hooks": [
                    {"type": "command", "command": build_read_command(path, f"sed s/{_EVENT_PLACEHOLDER}/{event}/")}
                ]
            }
        ]
        for event in ("PostToolUse", "PostToolUseFailure")
    }


def _list_ask_rules(job: DispatchJob, user_settings_path: Path) -> list[str]:
    """Return the `permissions.ask` rules of the user's, the repository's and the administrator's settings."""
    paths = [user_settings_path, *(job.checkout_directory / ".claude").glob("settings*.json")]
    for directory in map(Path, _MANAGED_SETTINGS_DIRECTORIES):
        paths += [directory / "managed-settings.json", *directory.glob("managed-settings.d/*.json")]
    tables = [get_or_create_table(read_settings(path), "permissions") for path in paths if os.path.isfile(path)]
    return [str(rule) for table in tables if isinstance(table.get("ask"), list) for rule in table["ask"]]
