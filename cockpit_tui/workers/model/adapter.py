"""The adapter of the `model` agent, which runs the tool loop for a LiteLLM model in a sandboxed process."""

import asyncio
import os
import sys
from importlib.util import cache_from_source
from pathlib import Path

from platformdirs import user_cache_path

from cockpit_tui.concurrency import await_shielded
from cockpit_tui.process.output import TailBuffer
from cockpit_tui.process.sandbox import get_environment_variables
from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.records.dispatch import Fault, Outcome, Usage
from cockpit_tui.records.text import format_code_block
from cockpit_tui.workers import model_catalog
from cockpit_tui.workers.agent import AgentCapabilities
from cockpit_tui.workers.job import DispatchJob
from cockpit_tui.workers.mailbox import MAILBOX_FILE_NAME, Mailbox
from cockpit_tui.workers.model.ipc_host import IpcHost
from cockpit_tui.workers.model.ipc_protocol import ModelProcessRequest

LOCAL_CONTEXT_WINDOW = 32_768  # a local server's memory use grows with the window, so a larger one is opt-in
STREAM_IDLE_TIMEOUT_SECONDS = 300  # hosted models can think for minutes; only `limits.idle_seconds` limits a local one
CONVERSATION_FILE_NAME = "cockpit-conversation.json"
LITELLM_ENVIRONMENT = {  # otherwise it loads the project's .env, and downloads tables at every start
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}
_PROVIDERS_REQUIRING_KEY = ("anthropic", "openai", "gemini", "openrouter", "deepseek", "mistral", "xai", "groq")
_BOOTSTRAP_CODE = "import site, sys; site.addsitedir(sys.argv[1]); import cockpit_tui.workers.model.main as m; m.main()"


class ModelAgent:
    def __init__(self, config: WorkerConfig, root: Path) -> None:
        self._config = config
        self._model_info = model_catalog.get_model_info(config.model)
        provider = self._model_info.provider
        # The vendor's key is never sent to another server, unless `api_key_env` names it.
        default_key_variable = f"{provider.upper()}_API_KEY" if provider and not config.api_base else ""
        self._key_variable = config.api_key_env or default_key_variable
        default_context_window = self._model_info.context_window or AgentCapabilities.context_window
        if provider in model_catalog.SELF_HOSTED_PROVIDERS:
            default_context_window = min(default_context_window, LOCAL_CONTEXT_WINDOW)
        self._context_window = config.context_window or default_context_window

    def get_capabilities(self) -> AgentCapabilities:
        config, model_info, key_variable = self._config, self._model_info, self._key_variable
        has_key = bool(config.env.get(key_variable) or os.environ.get(key_variable))
        requires_key = config.api_key_env or (key_variable and model_info.provider in _PROVIDERS_REQUIRING_KEY)
        missing_key_error = f"${key_variable} is not set. Export it, or name another variable in `api_key_env`."
        payer = f"the key in ${key_variable}" if has_key else config.api_base or f"your {model_info.provider} account"
        is_free = model_catalog.is_free(config)
        has_price = model_catalog.calculate_cost(config, Usage()) is not None
        return AgentCapabilities(
            vendor=model_info.vendor,
            payer="nobody: it is free" if is_free else payer,
            is_metered=not is_free if has_price else None,
            context_window=self._context_window,
            supports_images=model_info.supports_images,
            configuration_error=missing_key_error if requires_key and not has_key else None,
            conversation_patterns=(CONVERSATION_FILE_NAME,),
        )

    async def run_job(self, job: DispatchJob) -> Outcome:
        job.mailbox = Mailbox(job.temp_directory / MAILBOX_FILE_NAME)
        process_request = ModelProcessRequest(
            worker=self._config.model_copy(update={"env": {}}),
            request=job.request,
            brief=job.request.brief,
            answer_schema=job.request.answer_schema,
            window=self._context_window,
            key_variable=self._key_variable,
            credential=str(await job.create_tool_credential_file()),
            conversation_path=str(job.temp_directory / "home" / CONVERSATION_FILE_NAME),
            mailbox_path=str(job.mailbox.path),
            is_continued=job.conversation.is_continued,
            silent_seconds=None if model_catalog.is_free(self._config) else STREAM_IDLE_TIMEOUT_SECONDS,
        )
        site_directory = model_catalog.find_litellm_directory().parent
        cache_directory = _prepare_bytecode_cache()
        cache_options = [f"-Xpycache_prefix={cache_directory}"] if cache_directory else []
        ipc_host, stderr = IpcHost(job, process_request), TailBuffer(2000)
        server_task = asyncio.create_task(ipc_host.serve_requests())
        try:
            exit_code = await job.run_process(
                [sys.executable, "-I", *cache_options, "-c", _BOOTSTRAP_CODE, str(site_directory)],
                None,
                ipc_host.handle_output,
                stderr,
                env=LITELLM_ENVIRONMENT | get_environment_variables([self._key_variable]),
                readable_paths=[site_directory],
                writable_paths=[cache_directory] if cache_directory else [],
            )
        finally:
            server_task.cancel()
            await await_shielded(asyncio.wait([server_task]))
        if not server_task.cancelled():
            server_task.result()  # raises the task's exception
        if job.has_idle_timed_out:
            message, job.stop_reason = job.stop_reason, ""  # a hung stream is a fault, and must not use an attempt
            return Outcome(fault=Fault(kind="stream interrupted", message=message))
        if ipc_host.outcome:
            return ipc_host.outcome
        return Outcome(error=f"The model's process exited with {exit_code}:\n{format_code_block(stderr.text)}")


def _prepare_bytecode_cache() -> Path | None:
    """Create and return a bytecode cache directory, or return None if LiteLLM is already compiled.

    uv does not compile at installation, so every start would spend seconds compiling LiteLLM. The directory is
    separate from the agents' caches: a command that could write there could run code in the process with the key.
    """
    if os.path.exists(cache_from_source(str(model_catalog.find_litellm_directory() / "__init__.py"))):
        return None
    return user_cache_path("cockpit-bytecode", ensure_exists=True)
