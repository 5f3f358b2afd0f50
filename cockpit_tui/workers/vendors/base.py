"""The base adapter for a vendor's program: account selection, version check, home directory and output stream."""

import asyncio
import os
import re
import signal
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cockpit_tui.process.output import TailBuffer, find_secrets_in_variables
from cockpit_tui.process.sandbox import get_environment_variables
from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.records.dispatch import Fault, Outcome
from cockpit_tui.records.text import format_bullets, truncate_middle
from cockpit_tui.workers import mcp_server, model_catalog
from cockpit_tui.workers.agent import AgentCapabilities, find_missing_program_error
from cockpit_tui.workers.command import resolve_command
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.vendors.account import Account, ProgramSpec, select_account
from cockpit_tui.workers.vendors.home_directory import HomeDirectory
from cockpit_tui.workers.vendors.model_access import find_missing_model_fault
from cockpit_tui.workers.vendors.oauth_login import OAuthLogin
from cockpit_tui.workers.vendors.stream import StreamHandler

LIMIT_FAULT_KINDS = ("rate limit", "quota exhausted")
POLL_INTERVAL_SECONDS = 0.2
VERSION_TIMEOUT_SECONDS = 60
MISCONFIGURED_AGENT_HINT = "Check its settings and that it is up to date, then run `cockpit doctor`."
BASE_CONFIG_NOTE = (
    "These files configure agents, so your checkout has them as they were when the run started. "
    "Do not report that as a change. `git show HEAD:PATH` prints the current version:"
)


@dataclass
class LaunchSpec:
    """The parameters for starting a vendor's program for one dispatch."""

    arguments: list[str]
    stream_handler: StreamHandler
    stdin: str | None = None
    """The complete input, or None to keep stdin open."""
    env: dict[str, str] = field(default_factory=dict)
    stop_signal: int = signal.SIGTERM


class VendorAgent:
    program_spec: ProgramSpec

    def __init__(self, config: WorkerConfig, root: Path) -> None:
        self.config = config.model_copy(update={"command": config.command or [self.program_spec.executable]})
        self.configured_variables = get_environment_variables(config.pass_env) | config.env
        """The environment variables from the worker's `pass_env` and `env`."""
        self._root = root
        self._version: str | None = None

    def list_login_files(self) -> list[Path]:
        """Return the files that change when the user logs in."""
        raise NotImplementedError

    def detect_user_account(self) -> Account | None:
        """Return the account that the user has configured in the program itself, if any."""
        raise NotImplementedError

    def prepare_launch(
        self, job: DispatchJob, account: Account, home: HomeDirectory, mcp_command: dict[str, Any]
    ) -> LaunchSpec:
        """Populate `home`, and return the launch parameters. `mcp_command` starts the workspace's MCP server."""
        raise NotImplementedError

    async def prepare_dispatch(
        self, job: DispatchJob, account: Account, home: HomeDirectory, stack: AsyncExitStack
    ) -> None:
        """Do the asynchronous part of populating `home`, such as the login. `stack` closes when the dispatch ends."""

    def create_oauth_login[T: OAuthLogin](self, login_type: type[T], path: Path) -> T:
        """Return the login at `path`, whose refresh runs the program in the user's environment, without API keys."""
        env = dict(os.environ) | self.configured_variables
        env = {name: value for name, value in env.items() if name not in self.program_spec.api_key_variables}
        if env.get(variable := self.program_spec.config_directory_variable) and not os.path.isabs(env[variable]):
            env[variable] = str(self.resolve_config_directory(variable, Path()))
        return login_type(path, resolve_command(self.config, self._root)[0], env)

    def get_environment_variable(self, name: str) -> str:
        """Return the variable `name` from the worker's config, or else from Cockpit's environment."""
        return self.configured_variables.get(name) or os.environ.get(name, "")

    def resolve_config_directory(self, variable: str, default: Path) -> Path:
        """Return the directory that the environment variable `variable` names, or `default` if it is not set."""
        override = self.get_environment_variable(variable)
        return self._root / Path(override).expanduser() if override else default

    def get_capabilities(self) -> AgentCapabilities:
        config, program_spec = self.config, self.program_spec
        model_info = model_catalog.get_model_info(config.model)
        account = select_account(config, program_spec, self.detect_user_account())
        is_metered = account.is_metered
        if config.price and is_metered is not False:
            is_metered = not model_catalog.is_free(config)
        program_error = find_missing_program_error(config, config.command[0], self._root, program_spec.install_hint)
        return AgentCapabilities(
            vendor=model_info.vendor or program_spec.vendor,
            payer=account.payer,
            is_metered=is_metered,
            context_window=min(model_info.context_window or program_spec.context_window, program_spec.context_window),
            supports_images=program_spec.supports_images or model_info.supports_images,
            reads_agents_md=program_spec.reads_agents_md,
            configuration_error=program_error or account.configuration_error,
            is_logged_out=account.is_logged_out,
            login_files=self.list_login_files(),
            conversation_patterns=program_spec.conversation_patterns,
        )

    async def run_job(self, job: DispatchJob) -> Outcome:
        account = select_account(self.config, self.program_spec, self.detect_user_account())
        secret_masker = job.command_runner.launcher.secret_masker
        secret_masker.add_secrets(find_secrets_in_variables(account.env))
        if configuration_error := account.configuration_error or await self._find_version_error(job):
            return Outcome(fault=Fault(kind="misconfigured", message=configuration_error))
        async with AsyncExitStack() as stack:
            home = stack.enter_context(closing(HomeDirectory(job.temp_directory / "home", secret_masker)))
            mcp_command = mcp_server.build_launch_command(await job.create_tool_credential_file())
            try:
                if job.agent_config and not job.request.specialist.is_writer:
                    _add_config_note(job, await stack.enter_async_context(job.agent_config.use_base_versions()))
                if not job.receipt_path.exists():
                    await self.prepare_dispatch(job, account, home, stack)
                launch_spec = self.prepare_launch(job, account, home, mcp_command)
            except OSError as error:
                return Outcome(error=f"A file that the agent needs cannot be used: {error}")
            exit_code = await self._run_program(job, account, home, launch_spec)
            outcome = launch_spec.stream_handler.build_outcome(exit_code)
        if missing_model_fault := find_missing_model_fault(job, outcome):
            return Outcome(fault=missing_model_fault)
        if not (fault := outcome.fault):
            return outcome
        kind = fault.kind
        if kind == "misconfigured" and account.is_logged_out and not launch_spec.stream_handler.has_received_event:
            kind = "login"
        hint = {"login": account.authentication_hint, "misconfigured": MISCONFIGURED_AGENT_HINT}.get(kind, "")
        message = f"{fault.message.rstrip('.')}. {hint}".strip()
        is_model_specific = launch_spec.stream_handler.is_limit_model_specific and kind in LIMIT_FAULT_KINDS
        return Outcome(fault=Fault(kind=kind, message=message, until=fault.until, is_model_specific=is_model_specific))

    async def _run_program(
        self, job: DispatchJob, account: Account, home: HomeDirectory, launch_spec: LaunchSpec
    ) -> int:
        """Run the program until it exits, and return its exit code."""
        stream_handler = launch_spec.stream_handler

        async def poll_logins_and_usage() -> None:
            while True:
                await asyncio.sleep(POLL_INTERVAL_SECONDS)
                home.sync_login_files()
                stream_handler.poll_usage()

        argv, readable_paths = resolve_command(self.config, self._root)
        # The program must read its settings from `home`, even if the worker's config names another directory.
        job.worker_config = remove_variable(job.worker_config, self.program_spec.config_directory_variable)
        process_exit = job.run_process(
            [*argv, *launch_spec.arguments],
            launch_spec.stdin,
            stream_handler.handle_stdout,
            stream_handler.handle_stderr,
            env=account.env | launch_spec.env,
            unset_variables=[*self.program_spec.api_key_variables, self.program_spec.config_directory_variable],
            readable_paths=[*readable_paths, *home.readable_paths],
            writable_paths=home.writable_paths,
            read_only_checkout="write" not in job.request.specialist.tools,
            stop_signal=launch_spec.stop_signal,
        )
        poll_task = asyncio.create_task(poll_logins_and_usage())
        try:
            return await stream_handler.wait_for_exit(process_exit)
        finally:
            poll_task.cancel()
            stream_handler.poll_usage()
            stream_handler.cancel_retry_timer()

    async def _find_version_error(self, job: DispatchJob) -> str | None:
        """Return an error if the program is older than `minimum_version`. An unknown version is accepted."""
        name, minimum_version = self.program_spec.name, self.program_spec.minimum_version
        if not minimum_version or job.receipt_path.exists():
            return None
        if self._version is None:
            self._version = await self._query_version(job)
        if not self._version or _parse_version(self._version) >= _parse_version(minimum_version):
            return None
        version, self._version = self._version, None  # the user may upgrade it before the next check
        return (
            f"{name} {version} is too old: Cockpit needs {minimum_version} or later. {self.program_spec.install_hint}"
        )

    async def _query_version(self, job: DispatchJob) -> str:
        """Run the program with `--version`, and return the version number, or "" if it prints none."""
        argv, readable_paths = resolve_command(self.config, self._root)
        stdout = TailBuffer(2000)
        version_job = replace(job, receipt_path=job.temp_directory / "version")  # keeps the dispatch's receipt unused
        with suppress(TimeoutError):
            await asyncio.wait_for(
                version_job.run_process([*argv, "--version"], "", stdout, TailBuffer(1), readable_paths=readable_paths),
                VERSION_TIMEOUT_SECONDS,
            )
        job.log.record_activity()
        match = re.match(r"[\w -]*?(\d+\.\d+\.\d+)", stdout.text)
        return match[1] if match else ""


def _add_config_note(job: DispatchJob, paths: list[str]) -> None:
    """Tell the agent of `job` that its checkout has the base commit's version of `paths`."""
    if paths:
        note = f"{BASE_CONFIG_NOTE}\n{truncate_middle(format_bullets(paths), 2000)}"
        job.request = job.request.model_copy(update={"brief": f"{note}\n\n{job.request.brief}"})
        job.log.write_notice(f"The agent gets the base commit's {truncate_middle(', '.join(paths), 300)}")


def remove_variable(config: WorkerConfig, name: str) -> WorkerConfig:
    """Return a copy of `config` without the variable `name` in `env` and `pass_env`."""
    env = {key: value for key, value in config.env.items() if key != name}
    return config.model_copy(update={"env": env, "pass_env": [key for key in config.pass_env if key != name]})


def _parse_version(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
