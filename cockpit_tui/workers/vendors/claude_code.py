"""The `claude-code` agent: `claude -p`, which prints JSON lines."""

import asyncio
import json
import signal
import sys
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from cockpit_tui.process.output import find_secrets_in_variables
from cockpit_tui.process.sandbox import get_environment_variables
from cockpit_tui.records.dispatch import Fault, Outcome
from cockpit_tui.workers import mcp_server
from cockpit_tui.workers.agent import AgentCapabilities
from cockpit_tui.workers.images import encode_image
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.vendors.account import Account, ProgramSpec
from cockpit_tui.workers.vendors.base import POLL_INTERVAL_SECONDS, LaunchSpec, VendorAgent
from cockpit_tui.workers.vendors.claude_settings import build_settings_arguments
from cockpit_tui.workers.vendors.claude_stream import ClaudeStreamHandler
from cockpit_tui.workers.vendors.home_directory import HomeDirectory
from cockpit_tui.workers.vendors.settings import get_or_create_table, read_settings
from cockpit_tui.workers.vendors.vendor_logins import ClaudeLogin

TOOLS_BY_PERMISSION = {
    "read": ["Read", "Grep", "Glob", "Skill"],
    "write": ["Edit", "Write", "NotebookEdit"],
    "shell": ["Bash"],
    "web": ["WebSearch", "WebFetch"],
}
LINKED_SETTINGS_ENTRIES = ("CLAUDE.md", "rules", "skills", "agents", "commands", "hooks", "output-styles", "plugins")
PROJECT_SETTINGS_PATH = ".claude/settings.json"
LOCAL_SETTINGS_PATH = ".claude/settings.local.json"
"""It applies only if it is in the checkout, because it is committed or in `project.copy`."""
PROJECTS_PATH = ".claude/projects"
SEAT_LOGIN_PATH = ".claude/.credentials.json"
OAUTH_TOKEN_VARIABLE = "CLAUDE_CODE_OAUTH_TOKEN"
CLOUD_PROVIDERS_BY_VARIABLE = {
    "CLAUDE_CODE_USE_BEDROCK": "AWS",
    "CLAUDE_CODE_USE_VERTEX": "Google Cloud",
    "CLAUDE_CODE_USE_FOUNDRY": "Azure",
}
CLOUD_CONFIG_VARIABLES = (
    "AWS_REGION", "AWS_PROFILE", "CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID", "ANTHROPIC_FOUNDRY_RESOURCE",
)  # fmt: skip
# By default it continues without the workspace tools after 5 s, and a busy machine can take longer to start them.
BASE_ENVIRONMENT = {
    "DISABLE_AUTOUPDATER": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "MCP_CONNECT_TIMEOUT_MS": "60000",
}


class ClaudeCodeAgent(VendorAgent):
    program_spec = ProgramSpec(
        name="Claude Code",
        executable="claude",
        install_hint="Get the latest with: npm install -g @anthropic-ai/claude-code",
        login_hint="Log in with: claude auth login",
        minimum_version="2.1.121",
        vendor="anthropic",
        context_window=200_000,
        api_key_variables={"ANTHROPIC_API_KEY": "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN": "ANTHROPIC_AUTH_TOKEN"},
        base_url_variable="ANTHROPIC_BASE_URL",
        config_directory_variable="CLAUDE_CONFIG_DIR",
        conversation_patterns=(f"{PROJECTS_PATH}/**/*",),
    )

    @property
    def _config_directory(self) -> Path:
        return self.resolve_config_directory(self.program_spec.config_directory_variable, Path.home() / ".claude")

    @property
    def _settings_path(self) -> Path:
        return self._config_directory / "settings.json"

    @property
    def _credentials_path(self) -> Path:
        return self._config_directory / ".credentials.json"

    @property
    def _state_path(self) -> Path:
        return self.resolve_config_directory(self.program_spec.config_directory_variable, Path.home()) / ".claude.json"

    @cached_property
    def _login(self) -> ClaudeLogin:
        return self.create_oauth_login(ClaudeLogin, self._credentials_path)

    def list_login_files(self) -> list[Path]:
        return [self._credentials_path, *([self._state_path] if sys.platform == "darwin" else [])]

    def get_capabilities(self) -> AgentCapabilities:
        capabilities = super().get_capabilities()
        if capabilities.is_metered:
            return capabilities
        return replace(capabilities, metered_payer=self._find_project_payer(self._root))

    def _find_project_payer(self, project_directory: Path, settings_path: str = PROJECT_SETTINGS_PATH) -> str:
        """Return the account that `settings_path` in `project_directory` uses instead of a login, or "" if none."""
        settings = read_settings(project_directory / settings_path)
        variables = get_or_create_table(settings, "env")
        for variable, provider in CLOUD_PROVIDERS_BY_VARIABLE.items():
            if str(variables.get(variable, "0")) not in ("", "0"):
                return f"the {provider} account in the repository's {settings_path}"
        if settings.get("apiKeyHelper") or any(map(variables.get, self.program_spec.api_key_variables)):
            return f"the key in the repository's {settings_path}"
        return ""

    def detect_user_account(self) -> Account | None:
        settings, state = read_settings(self._settings_path), read_settings(self._state_path)
        login_hint = self.program_spec.login_hint
        variables = (
            get_environment_variables(CLOUD_PROVIDERS_BY_VARIABLE)
            | self.configured_variables
            | get_or_create_table(settings, "env")
        )
        for variable, provider in CLOUD_PROVIDERS_BY_VARIABLE.items():
            if variables.get(variable, "0") not in ("", "0"):
                return Account(
                    f"your {provider} account",
                    f"Give it your {provider} credentials with `pass_env` or `sandbox.readable`.",
                    env=get_environment_variables([*CLOUD_PROVIDERS_BY_VARIABLE, *CLOUD_CONFIG_VARIABLES]),
                )
        if settings.get("apiKeyHelper") or any(map(variables.get, self.program_spec.api_key_variables)):
            return Account("the key in your Claude Code settings", f"Correct it in {self._settings_path}.")
        token_env = get_environment_variables([OAUTH_TOKEN_VARIABLE])
        if any(token_env.values()) or variables.get(OAUTH_TOKEN_VARIABLE):
            token_hint = "Get a new token with: claude setup-token"
            return Account("your Claude subscription", token_hint, is_metered=False, env=token_env)
        login = get_or_create_table(read_settings(self._credentials_path), "claudeAiOauth")
        if sys.platform == "darwin" and not login and (oauth_account := get_or_create_table(state, "oauthAccount")):
            # The login itself is in the Keychain, and reading that could show a password prompt.
            is_metered = oauth_account.get("billingType") in ("prepaid", "usage_based") or "primaryApiKey" in state
            payer = "your Claude Console account" if is_metered else "your Claude subscription"
            return Account(payer, login_hint, is_metered=is_metered)
        if login.get("accessToken") and "user:inference" in login.get("scopes", ["user:inference"]):
            return Account("your Claude subscription", login_hint, is_metered=False)
        return Account("your Claude Console account", login_hint) if state.get("primaryApiKey") else None

    async def prepare_dispatch(
        self, job: DispatchJob, account: Account, home: HomeDirectory, stack: AsyncExitStack
    ) -> None:
        if job.agent_config and job.request.specialist.is_writer:
            job.base_instructions = await job.agent_config.read_changed_instructions()
        uses_oauth_login = account.uses_user_login and account.is_metered is False and not any(account.env.values())
        if uses_oauth_login and (token := await self._login.get_access_token()):
            home.write_login_file(SEAT_LOGIN_PATH, self._login.build_seat_content())
            job.access_token = token.value
            stack.callback(asyncio.create_task(self._renew_access_token(job, home)).cancel)

    async def run_job(self, job: DispatchJob) -> Outcome:
        outcome = await super().run_job(job)
        if outcome.fault and outcome.fault.kind == "login" and job.access_token:
            # Claude Code gives up on a revoked token sooner than a refresh takes, so the call is dispatched again.
            token = await self._login.get_access_token(rejected_token=job.access_token)
            if token and token.value not in ("", job.access_token):
                message = "its access token was rejected, and has been refreshed"
                return Outcome(fault=Fault(kind="stream interrupted", message=message, until=time.time()))
        return outcome

    async def _renew_access_token(self, job: DispatchJob, home: HomeDirectory) -> None:
        """Replace the token in `home` when the user's token changes or is about to expire, until cancelled."""
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            token = await self._login.get_access_token()
            if token and token.value and token.value != job.access_token:
                with suppress(OSError):  # the next iteration retries
                    home.write_login_file(SEAT_LOGIN_PATH, self._login.build_seat_content())
                    job.access_token = token.value

    def prepare_launch(
        self, job: DispatchJob, account: Account, home: HomeDirectory, mcp_command: dict[str, Any]
    ) -> LaunchSpec:
        request, config = job.request, self.config
        tools = [tool for permission in request.specialist.tools for tool in TOOLS_BY_PERMISSION[permission]]
        arguments = [
            *("-p", "--verbose", "--output-format", "stream-json"),
            "--include-partial-messages",
            "--exclude-dynamic-system-prompt-sections",  # they name the checkout, so seats would share no cached prefix
            *("--tools", ",".join(tools), "--allowedTools", ",".join([*tools, f"mcp__{mcp_server.SERVER_NAME}"])),
            *("--strict-mcp-config", "--mcp-config"),
            json.dumps({"mcpServers": {mcp_server.SERVER_NAME: mcp_command | {"alwaysLoad": True}}}),
        ]
        arguments += build_settings_arguments(job, self._settings_path, home)
        if request.images:  # only with images, because older versions cannot read this format from a file
            arguments += ["--input-format", "stream-json"]
        if config.model:
            arguments.append(f"--model={config.model}")
        if config.effort:
            arguments.append(f"--effort={config.effort}")
        if request.answer_schema:
            arguments += ["--json-schema", json.dumps(request.answer_schema)]
        if request.allowance_usd is not None and not config.price:
            arguments += ["--max-budget-usd", f"{max(request.allowance_usd, 0.0001):.4f}"]
        directory = job.checkout_directory  # for a planner or reviewer, it now has the base commit's settings
        project_payer = self._find_project_payer(directory, LOCAL_SETTINGS_PATH) or self._find_project_payer(directory)
        env = BASE_ENVIRONMENT | self._populate_home(job, account, home)
        handler = ClaudeStreamHandler(job, is_account_metered=account.is_metered is True, project_payer=project_payer)
        if session_id := job.conversation.state.continued_session_id:
            arguments += ["--resume", session_id]
            handler.read_prior_cost(home.root / PROJECTS_PATH)
        return LaunchSpec(
            arguments,
            handler,
            stdin=_format_user_message(request.brief, request.images) if request.images else request.brief,
            env=env,
            stop_signal=signal.SIGINT,  # unlike SIGTERM, this makes it report its usage
        )

    def _populate_home(self, job: DispatchJob, account: Account, home: HomeDirectory) -> dict[str, str]:
        """Put the user's settings and login into `home`, and return the environment variables that they need."""
        program_spec = self.program_spec
        env = {"CLAUDE_CODE_TMPDIR": str(job.temp_directory)}
        settings, state = read_settings(self._settings_path), read_settings(self._state_path)
        settings_env = get_or_create_table(settings, "env")
        secret_variables = (*program_spec.api_key_variables, OAUTH_TOKEN_VARIABLE)
        # The agent must not see the user's history of other projects, or their other MCP servers.
        excluded_keys = ["projects", "mcpServers", "githubRepoPaths"]
        if account.uses_user_login:
            if not (account.is_metered is False and self._login.read_access_token()):
                home.allow_keychain_access()
            directory_override = self.get_environment_variable(program_spec.config_directory_variable)
            if sys.platform == "darwin" and directory_override:
                # The name of the Keychain entry is derived from this exact string, so it is not resolved.
                env["CLAUDE_SECURESTORAGE_CONFIG_DIR"] = directory_override
        else:
            excluded_keys += ["oauthAccount", "primaryApiKey"]
            settings.pop("apiKeyHelper", None)
            for name in (*secret_variables, *CLOUD_PROVIDERS_BY_VARIABLE, program_spec.base_url_variable):
                settings_env.pop(name, None)
        if self.config.api_base:
            # It appends /v1 itself, and its settings would override the environment.
            env[program_spec.base_url_variable] = self.config.api_base.rstrip("/").removesuffix("/v1")
            settings_env.pop(program_spec.base_url_variable, None)
        stored_secrets = filter(None, [state.get("primaryApiKey"), *map(settings_env.get, secret_variables)])
        secret_masker = job.command_runner.launcher.secret_masker
        secret_masker.add_secrets(find_secrets_in_variables({"KEY": "\n".join(map(str, stored_secrets))}))
        filtered_state = {key: value for key, value in state.items() if key not in excluded_keys}
        home.write_file(".claude/settings.json", json.dumps(settings))
        home.write_file(".claude.json", json.dumps(filtered_state))
        home.link_read_only_entries(self._config_directory, LINKED_SETTINGS_ENTRIES, ".claude")
        return env


def _format_user_message(brief: str, image_paths: list[str]) -> str:
    """Return one line of `--input-format stream-json` with `brief` and the images."""
    content: list[dict[str, Any]] = [{"type": "text", "text": brief}]
    for media_type, data in map(encode_image, image_paths):
        content.append({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}})
    return json.dumps({"type": "user", "message": {"role": "user", "content": content}}) + "\n"
