"""The `acp` agent: any program that implements the Agent Client Protocol on stdio."""

import glob
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from cockpit_tui.records.dispatch import Usage
from cockpit_tui.workers import model_catalog
from cockpit_tui.workers.agent import AgentCapabilities
from cockpit_tui.workers.conversations import LOGIN_FILE_PATTERN
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.vendors import opencode_stream
from cockpit_tui.workers.vendors.account import Account, ProgramSpec
from cockpit_tui.workers.vendors.acp_stream import AcpStreamHandler
from cockpit_tui.workers.vendors.base import LaunchSpec, VendorAgent
from cockpit_tui.workers.vendors.home_directory import HomeDirectory

# The protocol does not specify where an agent stores its files. Most use the name of their program.
CONFIG_DIRECTORY_TEMPLATES = {".{}": "", ".config/{}": "XDG_CONFIG_HOME", ".local/share/{}": "XDG_DATA_HOME"}
SESSION_PATTERN_TEMPLATES = (".{}/**/*", ".config/{}/**/*", ".local/share/{}/**/*", ".local/state/{}/**/*")
SETTINGS_ENTRY_PATTERN = re.compile(r".*\.(jsonc?|toml|ya?ml|md)|(agent|command|skill|rule|plugin|hook)s?")


class AcpAgent(VendorAgent):
    program_spec = ProgramSpec(
        name="The agent",
        executable="",
        install_hint="Install it, or correct `command` in the config.",
        login_hint="Log in to it in a terminal, or set `api_key_env` to the variable that has its API key.",
        supports_images=False,
    )

    def get_capabilities(self) -> AgentCapabilities:
        # The protocol lets an agent report its cost only at the end of its turn.
        has_price = bool(model_catalog.calculate_cost(self.config, Usage(input_tokens=1, output_tokens=1)))
        patterns = [template.format(glob.escape(self._program_name)) for template in SESSION_PATTERN_TEMPLATES]
        return replace(
            super().get_capabilities(),
            is_stoppable=False,
            has_price=has_price,
            conversation_patterns=(f"{opencode_stream.DATABASE_PATH}*",) if self._is_opencode else tuple(patterns),
            is_conversation_relocatable=False,  # the protocol requires the session's own `cwd`
        )

    @property
    def _program_name(self) -> str:
        return Path(self.config.command[0]).name.removesuffix("-acp")

    @property
    def _is_opencode(self) -> bool:
        return self._program_name == "opencode"

    def list_login_files(self) -> list[Path]:
        return [
            path
            for directory in self._find_config_directories().values()
            for path in directory.iterdir()
            if LOGIN_FILE_PATTERN.fullmatch(path.name)
        ]

    def detect_user_account(self) -> Account:
        return Account("the account that it is set up with", self.program_spec.login_hint, is_metered=None)

    def prepare_launch(
        self, job: DispatchJob, account: Account, home: HomeDirectory, mcp_command: dict[str, Any]
    ) -> LaunchSpec:
        for relative_directory, user_directory in self._find_config_directories().items():
            names = [path.name for path in user_directory.iterdir()]
            login_names = [name for name in names if LOGIN_FILE_PATTERN.fullmatch(name)]
            settings_names = [
                name for name in names if SETTINGS_ENTRY_PATTERN.fullmatch(name) and name not in login_names
            ]
            home.link_read_only_entries(user_directory, settings_names, relative_directory)
            if account.uses_user_login:
                for name in login_names:
                    home.add_login_file(user_directory / name, f"{relative_directory}/{name}")
        if self._is_opencode:
            if not job.conversation.is_continued:
                home.prepare_path(opencode_stream.DATABASE_PATH)
            database_path = home.root.resolve() / opencode_stream.DATABASE_PATH
            handler = opencode_stream.OpenCodeStreamHandler(job, mcp_command, self.config.model, database_path)
            return LaunchSpec([], handler)
        return LaunchSpec([], AcpStreamHandler(job, mcp_command, self.config.model))

    def _find_config_directories(self) -> dict[str, Path]:
        """Return the user's existing directories for this program, by their default path relative to HOME."""
        directories = {}
        for template, variable in CONFIG_DIRECTORY_TEMPLATES.items():
            relative_directory = template.format(self._program_name)
            default_directory = Path.home() / relative_directory
            directory = self.resolve_config_directory(variable, default_directory.parent) / default_directory.name
            if directory.is_dir():
                directories[relative_directory] = directory
        return directories
