"""Classification of each vendor's errors as faults, through the real LiteLLM."""

import sys
import time

import pytest
from model_dispatch import run_dispatch
from model_server import ErrorResponse, ModelServer, Reply, make_tool_call

OPENAI, ANTHROPIC, GEMINI = "openai/gpt-5", "anthropic/claude-sonnet-4-5", "gemini/gemini-2.5-pro"
INTERRUPTED_REPLY = Reply("Half of an ans", finish_reason="disconnect")


def make_anthropic_error(status, error_type, message, headers=None):
    return ErrorResponse(status, {"type": "error", "error": {"type": error_type, "message": message}}, headers or {})


def make_openai_error(status, code, message):
    return ErrorResponse(status, {"error": {"type": code, "code": code, "message": message}})


def make_gemini_error(code, status, message, *details):
    return ErrorResponse(code, {"error": {"code": code, "status": status, "message": message, "details": details}})


def make_gemini_quota_error(period):
    details = [{"violations": [{"quotaId": f"GenerateRequests{period}PerProjectPerModel"}]}, {"retryDelay": "600s"}]
    return make_gemini_error(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.", *details)


@pytest.mark.parametrize(
    ("model", "response", "expected_kind", "retry_seconds"),
    [
        (OPENAI, make_openai_error(401, "invalid_api_key", "Incorrect API key provided."), "login", None),
        (OPENAI, make_openai_error(429, "rate_limit_exceeded", "Please try again in 9m60s."), "rate limit", 600),
        (OPENAI, ErrorResponse(429, "Slow down.", {"Retry-After": "600"}), "rate limit", 600),
        (
            OPENAI,
            make_openai_error(429, "insufficient_quota", "You exceeded your current quota."),
            "quota exhausted",
            None,
        ),
        (OPENAI, ErrorResponse(402, "Add credits."), "quota exhausted", None),
        (OPENAI, make_openai_error(404, "model_not_found", "The model does not exist."), "misconfigured", None),
        (OPENAI, make_openai_error(500, "server_error", "The server had an error."), "outage", None),
        (OPENAI, INTERRUPTED_REPLY, "stream interrupted", None),
        (ANTHROPIC, make_anthropic_error(401, "authentication_error", "invalid x-api-key"), "login", None),
        (
            ANTHROPIC,
            make_anthropic_error(429, "rate_limit_error", "Too many.", {"retry-after": "600"}),
            "rate limit",
            600,
        ),
        (
            ANTHROPIC,
            make_anthropic_error(400, "invalid_request_error", "Your credit balance is too low."),
            "quota exhausted",
            None,
        ),
        (ANTHROPIC, make_anthropic_error(529, "overloaded_error", "Overloaded"), "outage", None),
        (ANTHROPIC, INTERRUPTED_REPLY, "stream interrupted", None),
        (
            GEMINI,
            make_gemini_error(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
            "login",
            None,
        ),
        (GEMINI, make_gemini_quota_error("PerMinute"), "rate limit", 600),
        (GEMINI, make_gemini_quota_error("PerDay"), "quota exhausted", None),
        (GEMINI, make_gemini_error(503, "UNAVAILABLE", "The model is overloaded."), "outage", None),
        ("ollama_chat/qwen3", ErrorResponse(404, {"error": "model 'qwen3' not found"}), "misconfigured", None),
    ],
)
def test_fault_is_classified_after_one_request(repo, model, response, expected_kind, retry_seconds):
    start_time = time.time()
    result = run_dispatch(repo, response, model=model)
    fault = result.outcome.fault
    assert (fault and fault.kind, result.outcome.error, len(result.server.requests)) == (expected_kind, "", 1)
    if retry_seconds is None:
        assert fault.until is None
    else:
        assert start_time + retry_seconds <= fault.until <= time.time() + retry_seconds


@pytest.mark.parametrize("model", [OPENAI, ANTHROPIC])
def test_stream_read_timeout_is_fault(repo, model):
    result = run_dispatch(repo, Reply("Let me", finish_reason="hang"), model=model, silent_seconds=0.3)
    assert result.outcome.fault.kind == "stream interrupted"


def test_interrupted_stream_reports_cost(repo):
    assert run_dispatch(repo, INTERRUPTED_REPLY, model=OPENAI).usage.cost_usd > 0


def test_refused_connection_is_outage_with_server_url(repo):
    with ModelServer() as stopped_server:
        pass
    fault = run_dispatch(repo, api_base=stopped_server.url).outcome.fault
    assert fault.kind == "outage" and stopped_server.url in fault.message


def test_missing_provider_sdk_is_misconfiguration(repo, monkeypatch):
    monkeypatch.setitem(sys.modules, "google", None)
    fault = run_dispatch(repo, "Unreachable.", model="vertex_ai/gemini-2.5-pro").outcome.fault
    assert fault.kind == "misconfigured"
    assert "google" in fault.message and "Install it" in fault.message


def test_transient_fault_preserves_conversation(repo):
    answer = "It mentions a 429 and a rate limit."
    result = run_dispatch(repo, make_tool_call("read", path="README.md"), ErrorResponse(503, "Busy."), answer)
    assert result.outcome.text == answer
    assert result.server.tool_results == ["A project"]


def test_invalid_request_is_error_and_not_fault(repo):
    outcome = run_dispatch(repo, ErrorResponse(400, "No such parameter.")).outcome
    assert not outcome.fault and "No such parameter." in outcome.error
