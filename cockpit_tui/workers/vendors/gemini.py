"""The `gemini` agent: Gemini CLI over ACP, the only way to give it an MCP server for one run."""

import json
from contextlib import AsyncExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import tomli_w

from cockpit_tui.process.sandbox import get_environment_variables
from cockpit_tui.workers import mcp_server
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.vendors.account import Account, ProgramSpec
from cockpit_tui.workers.vendors.base import LaunchSpec, VendorAgent
from cockpit_tui.workers.vendors.gemini_stream import GeminiStreamHandler
from cockpit_tui.workers.vendors.home_directory import HomeDirectory
from cockpit_tui.workers.vendors.settings import get_or_create_table, read_settings
from cockpit_tui.workers.vendors.token_endpoint import start_token_endpoint
from cockpit_tui.workers.vendors.vendor_logins import GeminiLogin

TOOLS_BY_PERMISSION = {
    "read": ["read_file", "read_many_files", "list_directory", "glob", "grep_search"],
    "write": ["write_file", "replace"],
    "shell": ["run_shell_command"],
    "web": ["google_web_search", "web_fetch"],
}
ALWAYS_DENIED_TOOLS = ["enter_plan_mode", "exit_plan_mode", "ask_user"]
LINKED_SETTINGS_ENTRIES = ("GEMINI.md", "skills", "agents", "commands", "policies", "hooks", "extensions")
API_KEY_FILES = (".env", "gemini-credentials.json")
CLOUD_CONFIG_VARIABLES = ("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID", "GOOGLE_CLOUD_LOCATION")
API_KEY_AUTH_METHOD, OAUTH_AUTH_METHOD = "gemini-api-key", "oauth-personal"


class GeminiAgent(VendorAgent):
    program_spec = ProgramSpec(
        name="Gemini CLI",
        executable="gemini",
        install_hint="Get the latest with: npm install -g @google/gemini-cli",
        login_hint="Start `gemini` in a terminal, and sign in.",
        minimum_version="0.35.0",
        vendor="google",
        context_window=1_048_576,
        api_key_variables={"GEMINI_API_KEY": "GEMINI_API_KEY", "GOOGLE_API_KEY": "GEMINI_API_KEY"},
        base_url_variable="GOOGLE_GEMINI_BASE_URL",
        config_directory_variable="GEMINI_CLI_HOME",
        conversation_patterns=(".gemini/tmp/*/chats/**/*",),
    )

    @property
    def _config_directory(self) -> Path:
        return self.resolve_config_directory(self.program_spec.config_directory_variable, Path.home()) / ".gemini"

    @property
    def _settings_path(self) -> Path:
        return self._config_directory / "settings.json"

    @property
    def _login_path(self) -> Path:
        return self._config_directory / "oauth_creds.json"

    @cached_property
    def _login(self) -> GeminiLogin:
        return self.create_oauth_login(GeminiLogin, self._login_path)

    def list_login_files(self) -> list[Path]:
        return [self._login_path, self._settings_path, *(self._config_directory / name for name in API_KEY_FILES)]

    def detect_user_account(self) -> Account | None:
        auth_method, login_hint = self._resolve_auth_method(), self.program_spec.login_hint
        if auth_method == OAUTH_AUTH_METHOD:
            env = get_environment_variables(CLOUD_CONFIG_VARIABLES)
            return Account("your Google account's Gemini plan", login_hint, is_metered=False, env=env)
        if auth_method != API_KEY_AUTH_METHOD:
            variables = [*CLOUD_CONFIG_VARIABLES, "GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS"]
            env = get_environment_variables(variables)
            return Account("your Google Cloud account", "Log in with: gcloud auth application-default login", env=env)
        if any(get_environment_variables(self.program_spec.api_key_variables).values()):
            return None
        has_key_file = any((self._config_directory / name).exists() for name in API_KEY_FILES)
        if not has_key_file and self._read_selected_auth_method() != API_KEY_AUTH_METHOD:
            return None
        # On a Linux desktop, a key that the user has typed in is in the keyring, which is reached over D-Bus.
        env = get_environment_variables(["DBUS_SESSION_BUS_ADDRESS"])
        return Account("the key in your Gemini CLI settings", login_hint, env=env)

    async def prepare_dispatch(
        self, job: DispatchJob, account: Account, home: HomeDirectory, stack: AsyncExitStack
    ) -> None:
        if not account.uses_user_login or self._resolve_auth_method() != OAUTH_AUTH_METHOD:
            return
        if await self._login.get_access_token():
            content = self._login.build_seat_content(await start_token_endpoint(self._login, job, stack))
        else:  # another type of credentials, which Gemini CLI never rewrites
            content = self._login.read_content()
        home.write_login_file(".gemini/oauth_creds.json", content)

    def prepare_launch(
        self, job: DispatchJob, account: Account, home: HomeDirectory, mcp_command: dict[str, Any]
    ) -> LaunchSpec:
        self._populate_home(account, home)
        # Its `plan` mode is not read-only, and it searches the web without asking, so a policy denies the tools.
        denied_tools = [
            tool
            for permission, tools in TOOLS_BY_PERMISSION.items()
            if permission not in job.request.specialist.tools
            for tool in tools
        ]
        rule = {"toolName": [*denied_tools, *ALWAYS_DENIED_TOOLS], "decision": "deny", "priority": 999}
        policy_path = home.write_file("cockpit-policy.toml", tomli_w.dumps({"rule": [rule]}))
        arguments = ["--acp", "--approval-mode", "default", "--allowed-mcp-server-names", mcp_server.SERVER_NAME]
        arguments += ["--admin-policy", str(policy_path)]
        if self.config.model:
            arguments.append(f"--model={self.config.model}")
        env = {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_NO_RELAUNCH": "true", "NO_BROWSER": "true"}
        if self.config.api_base:
            env[self.program_spec.base_url_variable] = self.config.api_base.rstrip("/").removesuffix("/v1beta")
        sessions_directory = home.root / ".gemini/tmp"
        return LaunchSpec(arguments, GeminiStreamHandler(job, mcp_command, sessions_directory), env=env)

    def _populate_home(self, account: Account, home: HomeDirectory) -> None:
        """Put the user's settings, and the credentials of `account`, into `home`."""
        auth_method = self._resolve_auth_method() if account.uses_user_login else API_KEY_AUTH_METHOD
        settings = read_settings(self._settings_path)
        settings.pop("mcpServers", None)
        get_or_create_table(settings, "security", "auth")["selectedType"] = auth_method
        get_or_create_table(settings, "tools")["sandbox"] = False  # a container would not have the checkout's tools
        if self.config.effort:
            _add_thinking_level(settings, self.config.effort)
        # The listing precedes the conversation, so each new file would invalidate the prompt cache of a continuation.
        get_or_create_table(settings, "context").setdefault("includeDirectoryTree", False)
        home.write_file(".gemini/settings.json", json.dumps(settings))
        key_files = API_KEY_FILES if account.uses_user_login else ()
        home.link_read_only_entries(self._config_directory, [*LINKED_SETTINGS_ENTRIES, *key_files], ".gemini")
        if auth_method not in (OAUTH_AUTH_METHOD, API_KEY_AUTH_METHOD):
            default_path = Path.home() / ".config/gcloud/application_default_credentials.json"
            home.readable_paths.append(Path(account.env.get("GOOGLE_APPLICATION_CREDENTIALS", default_path)))
        elif auth_method == API_KEY_AUTH_METHOD and account.uses_user_login and not account.is_logged_out:
            home.allow_keychain_access()

    def _read_selected_auth_method(self) -> object:
        return get_or_create_table(read_settings(self._settings_path), "security", "auth").get("selectedType")

    def _resolve_auth_method(self) -> str:
        """Return the user's authentication method. OAuth without stored credentials falls back to an API key."""
        selected_method = self._read_selected_auth_method()
        if selected_method is None and self.get_environment_variable("GOOGLE_GENAI_USE_VERTEXAI") == "true":
            return "vertex-ai"
        if selected_method in (None, OAUTH_AUTH_METHOD):
            return OAUTH_AUTH_METHOD if read_settings(self._login_path) else API_KEY_AUTH_METHOD
        return str(selected_method)


def _add_thinking_level(settings: dict[str, Any], effort: str) -> None:
    """Add to `settings` an override that applies `effort` to the main conversation, whichever model serves it."""
    model_configs = get_or_create_table(settings, "modelConfigs")
    user_overrides = model_configs.get("customOverrides")
    model_config = {"generateContentConfig": {"thinkingConfig": {"thinkingLevel": effort.upper()}}}
    # Models before Gemini 3 reject a thinking level, and only the later ones extend this alias.
    override = {"match": {"model": "chat-base-3"}, "modelConfig": model_config}
    model_configs["customOverrides"] = [*(user_overrides if isinstance(user_overrides, list) else []), override]
