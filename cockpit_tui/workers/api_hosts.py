"""The hosts of each agent's own API, which only that agent's process may reach."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cockpit_tui.process.hosts import is_entry_allowed
from cockpit_tui.process.named_hosts import find_hosts_in_variables, find_url_hosts
from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.workers import model_catalog

_GOOGLE_LOGIN_HOSTS = ("oauth2.googleapis.com", "www.googleapis.com")
_HOSTS_BY_PROVIDER = {
    "anthropic": ("api.anthropic.com",),
    "openai": ("api.openai.com",),
    "gemini": ("generativelanguage.googleapis.com",),
    "openrouter": ("openrouter.ai",),
    "deepseek": ("api.deepseek.com",),
    "mistral": ("api.mistral.ai",),
    "xai": ("api.x.ai",),
    "groq": ("api.groq.com",),
    "cerebras": ("api.cerebras.ai",),
    "together_ai": ("api.together.xyz", "api.together.ai"),
    "fireworks_ai": ("api.fireworks.ai",),
    "moonshot": ("api.moonshot.ai",),
}
_HOSTS_BY_PROGRAM = {
    "claude": (*_HOSTS_BY_PROVIDER["anthropic"], "platform.claude.com"),
    "codex": (*_HOSTS_BY_PROVIDER["openai"], "chatgpt.com", "auth.openai.com"),
    "gemini": (*_HOSTS_BY_PROVIDER["gemini"], "cloudcode-pa.googleapis.com", *_GOOGLE_LOGIN_HOSTS),
}
_LOCAL_SERVER_BY_PROVIDER = {
    "ollama": "localhost:11434",
    "ollama_chat": "localhost:11434",
    "lm_studio": "localhost:1234",
}
_TELEMETRY_HOSTS = [
    "play.googleapis.com", "*.anthropic.com", "*.claude.ai", "*.chatgpt.com", "*.datadoghq.com", "*.sentry.io",
    *(host for hosts in _HOSTS_BY_PROGRAM.values() for host in hosts),
]  # fmt: skip
_URL_VARIABLE_PATTERN = re.compile(r"BASE_?URL|API_BASE|API_URL|ENDPOINT|OLLAMA_HOST")
_URL_SETTING_PATTERN = re.compile(r"""(?i)(?:base_?url|api_base|endpoint)["']?\s*[=:]\s*["']?([^\s"']+)""")
_SETTINGS_FILE_PATTERNS = (".*/*settings.json", ".*/config.toml", ".*/.env", ".config/*/*.json*", ".config/*/*.y*ml")


def list_api_hosts(config: WorkerConfig, variables: Mapping[str, str], home_directory: Path) -> list[str]:
    """Return the entries for an agent with the environment `variables`, before it has written to `home_directory`."""
    settings = "\n".join([_read_settings(home_directory), *(f"{name}={value}" for name, value in variables.items())])
    url_arguments = [argument for argument in config.command if re.fullmatch(r"(--[\w-]+=)?https?://\S+", argument)]
    urls = [config.api_base, *url_arguments, *_URL_SETTING_PATTERN.findall(settings)]
    urls += [value for name, value in variables.items() if _URL_VARIABLE_PATTERN.search(name)]
    entries = [*find_url_hosts(" ".join(urls)), *find_hosts_in_variables(variables)]
    if config.api_base:
        return entries
    provider = model_catalog.get_model_info(config.model).provider if config.agent == "model" else ""
    program_names = f"{config.agent} {Path(config.command[0]).name if config.command else ''}"
    hosts = [host for name, hosts in _HOSTS_BY_PROGRAM.items() if name in program_names for host in hosts]
    for name, provider_hosts in _HOSTS_BY_PROVIDER.items():
        if name == provider or f"{name.upper()}_API_KEY" in variables:
            hosts += provider_hosts
    hosts += _list_cloud_hosts(f"{provider}\n{settings}")
    local_servers = filter(None, [_LOCAL_SERVER_BY_PROVIDER.get(provider)])
    return [*entries, *(f"{host}:443" for host in hosts), *local_servers]


def is_telemetry_host(entry: str) -> bool:
    """Return whether `entry` is a host that the vendors' programs try by themselves, and work without."""
    return is_entry_allowed(entry, _TELEMETRY_HOSTS)


def _list_cloud_hosts(settings: str) -> list[str]:
    """Return the hosts of the cloud platforms that `settings` select, in the regions that they name."""
    regions = re.findall(r"(?:REGION|REGION_NAME|LOCATION)\W+([a-z0-9-]+)", settings)
    hosts = []
    if re.search(r"USE_BEDROCK|\Abedrock", settings):
        services = ("bedrock-runtime", "bedrock", "sts", "oidc", "portal.sso")
        hosts += [f"{name}.{region}.amazonaws.com" for name in services for region in regions or ["us-east-1"]]
    if re.search(r"USE_VERTEX|vertex-ai|\Avertex_ai", settings):
        hosts += [f"{region}-aiplatform.googleapis.com" for region in regions or ["us-east5", "us-central1"]]
        hosts += ["aiplatform.googleapis.com", *_GOOGLE_LOGIN_HOSTS]
    for resource in re.findall(r"FOUNDRY_RESOURCE\W+([\w-]+)", settings):
        hosts += [f"{resource}.services.ai.azure.com", "login.microsoftonline.com"]
    return hosts


def _read_settings(home_directory: Path) -> str:
    texts = []
    for path in (path for pattern in _SETTINGS_FILE_PATTERNS for path in home_directory.glob(pattern)):
        with suppress(OSError):
            texts.append(path.read_text(encoding="utf-8", errors="replace"))
    return "\n".join(texts)
