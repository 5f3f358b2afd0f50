"""The `codex` agent: `codex exec --json`."""

import asyncio
import os
import signal
import tomllib
from contextlib import AsyncExitStack, suppress
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import tomli_w

from cockpit_tui.process.sandbox import get_environment_variables
from cockpit_tui.workers import mcp_server
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.vendors.account import Account, ProgramSpec
from cockpit_tui.workers.vendors.base import LaunchSpec, VendorAgent, remove_variable
from cockpit_tui.workers.vendors.codex_hooks import translate_hook_trust
from cockpit_tui.workers.vendors.codex_stream import CodexStreamHandler
from cockpit_tui.workers.vendors.home_directory import HomeDirectory
from cockpit_tui.workers.vendors.settings import get_or_create_table, read_settings
from cockpit_tui.workers.vendors.token_endpoint import start_token_endpoint
from cockpit_tui.workers.vendors.vendor_logins import CodexLogin

LINKED_SETTINGS_ENTRIES = ("AGENTS.md", "AGENTS.override.md", "skills", "rules", "agents", "hooks", "hooks.json")
MCP_SERVER_OPTIONS = {"default_tools_approval_mode": "approve", "required": True, "startup_timeout_sec": 60}
AGENTS_ENABLED_MINIMUM_VERSION = (0, 145)  # older versions reject the setting `agents.enabled`
API_KEY_VARIABLE = "CODEX_API_KEY"
TOKEN_URL_VARIABLE = "CODEX_REFRESH_TOKEN_URL_OVERRIDE"
# These refer to other projects, programs or directories, or would override the specialist's permissions.
EXCLUDED_SETTING_KEYS = (
    "projects",
    "notify",
    "sqlite_home",
    "log_dir",
    "default_permissions",
    "permissions",
    "plugins",
)
# These are paths, possibly relative to the config directory, of files that Codex needs to start.
FILE_PATH_SETTING_KEYS = ("model_instructions_file", "model_catalog_json", "experimental_compact_prompt_file")


class CodexAgent(VendorAgent):
    program_spec = ProgramSpec(
        name="Codex",
        executable="codex",
        install_hint="Get the latest with: npm install -g @openai/codex",
        login_hint="Log in with: codex login",
        minimum_version="0.122.0",
        vendor="openai",
        context_window=258_400,
        reads_agents_md=True,
        api_key_variables={API_KEY_VARIABLE: API_KEY_VARIABLE, "OPENAI_API_KEY": API_KEY_VARIABLE},
        base_url_variable="OPENAI_BASE_URL",
        config_directory_variable="CODEX_HOME",
        conversation_patterns=(".codex/sessions/**/*.jsonl",),
    )

    @property
    def _config_directory(self) -> Path:
        return self.resolve_config_directory(self.program_spec.config_directory_variable, Path.home() / ".codex")

    @property
    def _settings_path(self) -> Path:
        return self._config_directory / "config.toml"

    @property
    def _login_path(self) -> Path:
        return self._config_directory / "auth.json"

    @cached_property
    def _login(self) -> CodexLogin:
        return self.create_oauth_login(CodexLogin, self._login_path)

    def list_login_files(self) -> list[Path]:
        return [self._login_path]

    def detect_user_account(self) -> Account | None:
        login_hint = self.program_spec.login_hint
        try:
            settings = self._read_settings()
        except (OSError, ValueError) as error:
            message = f"{self._settings_path} cannot be read: {error}. Correct it."
            return Account("an unknown account", login_hint, configuration_error=message)
        provider_name = "openai" if self.config.api_base else settings.get("model_provider", "openai")
        provider = get_or_create_table(settings, "model_providers", str(provider_name))
        if provider_name != "openai" and not provider.get("requires_openai_auth"):
            header_variables = get_or_create_table(provider, "env_http_headers").values()
            env = get_environment_variables([provider.get("env_key", ""), *header_variables])
            payer = f"the provider {provider_name!r} in your Codex settings"
            return Account(payer, f"Correct it in {self._settings_path}.", is_metered=True if env else None, env=env)
        login = read_settings(self._login_path)
        if login.get("tokens") and login.get("auth_mode") != "apikey":
            return Account("your ChatGPT subscription", login_hint, is_metered=False)
        if login.get("OPENAI_API_KEY"):
            return Account("the key that Codex is logged in with", login_hint)
        if settings.get("cli_auth_credentials_store") in ("keyring", "auto"):
            # The keyring entry is named after the config directory, which has a different path in the sandbox.
            message = (
                "its login is in the system's keyring, where a sandboxed Codex cannot find it. "
                f'Set cli_auth_credentials_store = "file" in {self._settings_path}. {login_hint}'
            )
            return Account("an unknown account", login_hint, configuration_error=message)
        return None

    async def prepare_dispatch(
        self, job: DispatchJob, account: Account, home: HomeDirectory, stack: AsyncExitStack
    ) -> None:
        if not account.uses_user_login:
            return
        if token := await self._login.get_access_token():
            job.worker_config = remove_variable(job.worker_config, TOKEN_URL_VARIABLE)
            job.env[TOKEN_URL_VARIABLE] = await start_token_endpoint(self._login, job, stack, token.value)
            stack.callback(asyncio.create_task(self._login.refresh_early()).cancel)
        if content := self._login.build_seat_content():
            home.write_login_file(".codex/auth.json", content)

    def prepare_launch(
        self, job: DispatchJob, account: Account, home: HomeDirectory, mcp_command: dict[str, Any]
    ) -> LaunchSpec:
        permissions = job.request.specialist.tools
        settings: dict[str, Any] = {}
        with suppress(ValueError):  # `detect_user_account` reports it, unless the worker has its own key
            settings = {key: value for key, value in self._read_settings().items() if key not in EXCLUDED_SETTING_KEYS}
        settings |= {
            "approval_policy": "never",
            "allow_login_shell": False,  # a login shell would reset PATH, and lose the project's tools
            "cli_auth_credentials_store": "file",
            "web_search": "live" if "web" in permissions else "disabled",
            "mcp_servers": {mcp_server.SERVER_NAME: mcp_command | MCP_SERVER_OPTIONS},
            "features": get_or_create_table(settings, "features")
            | {"shell_tool": "shell" in permissions, "apps": False, "plugins": False, "memories": False},
        }
        self._disable_subagents(settings)
        # Both put the seat's paths before the brief, so seats would not share that part of the prompt cache.
        get_or_create_table(settings, "skills", "bundled").setdefault("enabled", False)
        settings.setdefault("include_environment_context", False)
        if self.config.effort:  # older versions have no `--effort`
            settings["model_reasoning_effort"] = self.config.effort
        for key in settings.keys() & FILE_PATH_SETTING_KEYS:
            path = self._config_directory / os.path.expanduser(str(settings[key]))
            home.readable_paths.append(path)
            settings[key] = str(path)
        self._configure_provider(settings, account)
        if job.command_runner.launcher.sandbox_enabled:
            sandbox_mode = "danger-full-access"  # its own sandbox cannot start inside Cockpit's
        else:
            sandbox_mode = "workspace-write" if "write" in permissions else "read-only"
        arguments = ["exec", "--json", "-s", sandbox_mode]
        if self.config.model:
            arguments.append(f"--model={self.config.model}")
        for index, image_path in enumerate(map(Path, job.request.images)):
            # Codex would split the original path at each comma.
            link_path = home.prepare_path(f"images/{index}{image_path.resolve().suffix}")
            link_path.symlink_to(image_path)
            arguments.append(f"--image={link_path}")
        codex_home = home.prepare_path(".codex/config.toml").parent
        translate_hook_trust(settings, self._config_directory, codex_home)
        # Codex loads a repository's hooks only in a trusted project.
        if translate_hook_trust(settings, self._root / ".codex", job.checkout_directory / ".codex"):
            settings["projects"] = {str(job.checkout_directory): {"trust_level": "trusted"}}
        home.write_file(".codex/config.toml", tomli_w.dumps(settings))
        home.link_read_only_entries(self._config_directory, LINKED_SETTINGS_ENTRIES, ".codex")
        arguments.append("--skip-git-repo-check")
        if session_id := job.conversation.state.continued_session_id:
            # Without `-C`, it runs its commands in the directory of the earlier dispatch.
            arguments += ["-C", str(job.checkout_directory), "resume", session_id]
        arguments.append("-")
        prompt = f"{job.request.brief}\nYour working directory is {job.checkout_directory}. Today is {date.today()}.\n"
        return LaunchSpec(arguments, CodexStreamHandler(job, codex_home), prompt, stop_signal=signal.SIGINT)

    def _read_settings(self) -> dict[str, Any]:
        with suppress(FileNotFoundError):
            return tomllib.loads(self._settings_path.read_text(encoding="utf-8-sig"))
        return {}

    def _disable_subagents(self, settings: dict[str, Any]) -> None:
        """Turn subagents off in `settings`. Codex does not report their usage, so no allowance would apply to them."""
        settings["features"] |= {"multi_agent": False, "multi_agent_v2": False}
        if not self._version or tuple(map(int, self._version.split("."))) >= AGENTS_ENABLED_MINIMUM_VERSION:
            get_or_create_table(settings, "agents")["enabled"] = False  # newer models ignore the feature flags

    def _configure_provider(self, settings: dict[str, Any], account: Account) -> None:
        """Update the model provider in `settings` to use the worker's server and the credentials of `account`."""
        variable = self.program_spec.base_url_variable
        if base_url := self.config.api_base or self.configured_variables.get(variable) or account.env.get(variable):
            provider: dict[str, Any] = {"name": "cockpit", "base_url": base_url, "wire_api": "responses"}
            if not account.uses_user_login:
                provider["env_key"] = API_KEY_VARIABLE
            elif account.is_metered is not None:
                provider["requires_openai_auth"] = True
            settings |= {"model_provider": "cockpit", "model_providers": {"cockpit": provider}}
        elif not account.uses_user_login:
            user_providers = get_or_create_table(settings, "model_providers")
            if user_provider := user_providers.get(settings.get("model_provider", "")):
                user_provider |= {"env_key": API_KEY_VARIABLE, "requires_openai_auth": False}
