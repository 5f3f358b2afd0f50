"""Model prices and capabilities, from LiteLLM's real price file."""

import os
import subprocess
import sys

import pytest

from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.records.dispatch import Usage
from cockpit_tui.workers.model.adapter import LITELLM_ENVIRONMENT
from cockpit_tui.workers.model_catalog import ModelInfo, calculate_cost, get_model_info

USAGE = Usage(input_tokens=100_000, cached_tokens=60_000, output_tokens=10_000)


def make_config(model, **settings):
    return WorkerConfig(name="w", agent="model", model=model, **settings)


def test_cache_reads_and_writes_have_separate_rates():
    # Per million tokens: $3 for uncached input, $0.30 for cache reads, $3.75 for cache writes and $15 for output.
    config = make_config("anthropic/claude-sonnet-4-5")
    assert calculate_cost(config, USAGE) == pytest.approx(0.12 + 0.018 + 0.15)
    assert calculate_cost(config, USAGE, cache_write_tokens=40_000) == pytest.approx(0.15 + 0.018 + 0.15)


def test_long_prompt_rate_applies_only_to_single_call():
    config, usage = make_config("gemini/gemini-2.5-pro"), Usage(input_tokens=400_000)
    assert calculate_cost(config, usage) == pytest.approx(0.5)
    assert calculate_cost(config, usage, is_single_call=True) == pytest.approx(1.0)


@pytest.mark.parametrize("model", ["gpt-5", "gemini/gemini-3.6-flash", "dashscope/qwen-flash"])
@pytest.mark.parametrize("prompt_tokens", [10_000, 300_000])
def test_cost_matches_litellm_for_tiered_and_scheduled_prices(model, prompt_tokens):
    os.environ.update(LITELLM_ENVIRONMENT)
    import litellm

    expected_cost = sum(litellm.cost_per_token(model, prompt_tokens=prompt_tokens, completion_tokens=1000))
    usage = Usage(input_tokens=prompt_tokens, output_tokens=1000)
    assert calculate_cost(make_config(model), usage, is_single_call=True) == pytest.approx(expected_cost)


def test_agent_is_priced_by_reported_model():
    config = WorkerConfig(name="w", agent="claude-code", model="sonnet")
    assert calculate_cost(config, USAGE) is None
    assert calculate_cost(config, USAGE.model_copy(update={"model": "claude-sonnet-4-5"})) == pytest.approx(0.288)


@pytest.mark.parametrize(
    ("config", "expected_cost"),
    [
        (make_config("gpt-5", price={"input": 1, "output": 10}), 0.2),
        (make_config("openai/custom", api_base="http://127.0.0.1:4000/v1"), None),
        (make_config("openai/custom", api_base="http://127.0.0.1:4000/v1", price={"input": 0, "output": 0}), 0),
        (make_config("ollama_chat/qwen3"), 0),
        (make_config("ollama_chat/gpt-oss:120b-cloud"), None),
        (make_config("ollama_chat/llama3", api_base="https://ollama.com"), None),
        (make_config("sample_spec"), None),
    ],
)
def test_configured_price_takes_precedence_and_unknown_price_is_none(config, expected_cost):
    assert calculate_cost(config, USAGE) == expected_cost


def test_model_info_has_vendor_and_capabilities():
    model_info = get_model_info("anthropic/claude-sonnet-4-5")
    assert (model_info.vendor, model_info.context_window) == ("anthropic", 200_000)
    assert (model_info.supports_images, model_info.supports_tool_calls) == (True, True)


def test_model_info_is_resolved_for_third_party_providers():
    assert get_model_info("bedrock/claude-opus-latest").context_window
    assert get_model_info("ollama_chat/qwen3").vendor == "alibaba"


def test_unknown_model_has_only_provider():
    assert get_model_info("openai/custom") == ModelInfo("", "openai", None, None, False, None)


def test_catalog_lookup_does_not_import_litellm():
    source = (
        "import sys; from cockpit_tui.workers.model_catalog import get_model_info\n"
        "get_model_info('gpt-5'); sys.exit('litellm' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", source]).returncode == 0
