"""Model properties and token prices, read from LiteLLM's price file without the slow import of LiteLLM."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.records.dispatch import Usage

# A reviewer should differ from the author in the vendor that trained the model, whichever provider serves it.
_MODEL_PATTERNS_BY_VENDOR = {
    "anthropic": r"claude",
    "google": r"gemini|gemma",
    "deepseek": r"deepseek",
    "alibaba": r"qwen|qwq",
    "mistral": r"stral|xtral",
    "openai": r"gpt|codex|\bo\d",
    "meta": r"llama",
    "xai": r"grok",
    "moonshot": r"kimi",
    "zai": r"glm",
}
SELF_HOSTED_PROVIDERS = ("ollama", "ollama_chat", "lm_studio", "llamafile", "hosted_vllm")
_LONG_PROMPT_RATE_PATTERN = re.compile(r"(\w+)_above_(\d+)k_tokens")


@dataclass(frozen=True)
class ModelInfo:
    """The properties of a model. An unknown value is empty or None."""

    vendor: str
    provider: str
    """LiteLLM's name for the service that hosts the model."""
    context_window: int | None
    max_output_tokens: int | None
    supports_images: bool
    supports_tool_calls: bool | None


def get_model_info(model: str) -> ModelInfo:
    """Look up `model` by its LiteLLM or vendor name: `anthropic/claude-sonnet-5`, `gpt-5.5`, `ollama_chat/qwen3`."""
    entry = _find_catalog_entry(model)
    base_name = model.rpartition("/")[2].lower()
    vendors = (vendor for vendor, pattern in _MODEL_PATTERNS_BY_VENDOR.items() if re.search(pattern, base_name))
    return ModelInfo(
        vendor=next(vendors, ""),
        provider=model.partition("/")[0] if "/" in model else entry.get("litellm_provider", ""),
        context_window=entry.get("max_input_tokens"),
        max_output_tokens=entry.get("max_output_tokens"),
        supports_images=bool(entry.get("supports_vision")),
        supports_tool_calls=entry.get("supports_function_calling"),
    )


def is_free(config: WorkerConfig) -> bool:
    """Return whether the worker's tokens are known to be free. A loopback `api_base` may be a gateway, and not free."""
    if config.price:
        return not (config.price.input or config.price.output)
    is_cloud_hosted = config.model.endswith("cloud") or urlsplit(config.api_base).hostname == "ollama.com"
    return config.agent == "model" and config.model.partition("/")[0] in SELF_HOSTED_PROVIDERS and not is_cloud_hosted


def calculate_cost(
    config: WorkerConfig, usage: Usage, *, cache_write_tokens: int = 0, is_single_call: bool = False
) -> float | None:
    """Return the cost of `usage` in dollars at API prices, or None if the price is unknown.

    `cache_write_tokens` is the part of the input that was written to the prompt cache. The rates for long prompts
    apply only with `is_single_call`, because a total over several calls does not give the length of each prompt.
    """
    if config.price:
        return (usage.input_tokens * config.price.input + usage.output_tokens * config.price.output) / 1e6
    if is_free(config):
        return 0.0
    model, fallback_model = (config.model, usage.model) if config.agent == "model" else (usage.model, config.model)
    entry = _find_catalog_entry(model) or _find_catalog_entry(fallback_model)
    rates = _resolve_rates(entry, usage.input_tokens if is_single_call else 0)
    input_rate, output_rate = rates.get("input_cost_per_token"), rates.get("output_cost_per_token")
    if input_rate is None or not output_rate:  # the file also has 0 for models that are not billed by the token
        return None
    return float(
        max(0, usage.input_tokens - usage.cached_tokens - cache_write_tokens) * input_rate
        + usage.cached_tokens * (rates.get("cache_read_input_token_cost") or input_rate)
        + cache_write_tokens * (rates.get("cache_creation_input_token_cost") or input_rate)
        + usage.output_tokens * output_rate
    )


def find_litellm_directory() -> Path:
    """Return the directory of the `litellm` package, without importing it."""
    spec = find_spec("litellm")
    assert spec and spec.origin, "LiteLLM is a dependency"
    return Path(spec.origin).parent


def _resolve_rates(entry: dict[str, Any], prompt_tokens: int) -> dict[str, Any]:
    """Return the rates of `entry` that apply today to a prompt of `prompt_tokens` tokens."""
    rates = dict(entry)
    for change in sorted(entry.get("scheduled_pricing", []), key=lambda change: change["effective_at"]):
        if datetime.fromisoformat(change["effective_at"]) <= datetime.now(UTC):
            rates |= change
    for tier in rates.get("tiered_pricing", []):
        if "range" in tier and tier["range"][0] <= prompt_tokens:
            rates |= tier
    matches = filter(None, map(_LONG_PROMPT_RATE_PATTERN.fullmatch, rates))
    overrides = sorted((int(match[2]) * 1000, match[1], match[0]) for match in matches)
    return rates | {base_key: rates[key] for threshold, base_key, key in overrides if prompt_tokens > threshold}


def _find_catalog_entry(model: str) -> dict[str, Any]:
    """Return the entry for `model`, or an empty one. The file lists models with or without the provider prefix."""
    if not model:
        return {}
    catalog = _load_catalog()
    candidate_names = (model, model.replace("ollama_chat/", "ollama/"), model.partition("/")[2])
    entry = next((catalog[name] for name in candidate_names if name in catalog), {})
    return catalog.get(entry.get("alias_of", ""), entry)


@cache
def _load_catalog() -> dict[str, dict[str, Any]]:
    path = find_litellm_directory() / "model_prices_and_context_window_backup.json"
    catalog: dict[str, dict[str, Any]] = json.loads(path.read_bytes())
    del catalog["sample_spec"]  # documentation of the file format, not a model
    return catalog
