"""The cases of `make test-agents` about cost: allowances, payers and the counting of tokens."""

import json
import time

from agent_cases import create_subscription_worker, run_workers
from real_agents import AGENT_NAMES, VENDOR_CLIS, make_real_worker
from vendor_apis import INPUT_TOKENS, OUTPUT_TOKENS
from vendor_server import VendorServer

HELPER_KEY = "dummy-helper-key-0123456789"
WRITE_STEP = {"write": "result.txt", "content": "done\n"}
OVERAGE_HEADERS = {
    "anthropic-ratelimit-unified-status": "rejected",
    "anthropic-ratelimit-unified-representative-claim": "five_hour",
    "anthropic-ratelimit-unified-reset": str(int(time.time()) + 7200),
    "anthropic-ratelimit-unified-overage-status": "allowed",
}


def build_shell_script(step_count, **step_fields):
    return [{"shell": f"sleep 0.3; echo {index} > out", **step_fields} for index in range(step_count)]


def assert_stopped_at_budget(repo, server, worker, budget_usd):
    """Run `worker`, assert that the run pauses at most one model call after `budget_usd`, and return a summary."""
    result, dispatch = run_workers(repo, worker, flags=["--budget", str(budget_usd)], limits={"dispatches": 5})
    assert (result.exit_code, result.tasks["1"]["attempts"]) == (4, 1), result.summary
    assert dispatch["outcome"]["has_reached_allowance"], dispatch["outcome"]
    usage, request_count = dispatch["usage"], len(server.requests)
    call_cost_usd = usage["cost_usd"] * INPUT_TOKENS / usage["input_tokens"]
    billed_usd = request_count * call_cost_usd - result.summary["subscription_usd"]
    message = f"{request_count} calls of ${call_cost_usd:.4f} on {usage['model']}, with a budget of ${budget_usd}"
    # The call that crosses the budget cannot be foreseen, and one more may have started.
    assert budget_usd < billed_usd <= budget_usd + 2 * call_cost_usd, message
    assert billed_usd - result.summary["cost_usd"] <= call_cost_usd * 1.05, f"{message}: {result.summary}"
    return f"stopped after {message}"


def check_allowance(agent_name, repo):
    server = VendorServer(build_shell_script(40))
    worker = make_real_worker(agent_name, server)
    return assert_stopped_at_budget(repo, server, worker, {"gemini": 0.003, "opencode": 0.005}.get(agent_name, 0.02))


def check_allowance_continuation(agent_name, repo):
    server = VendorServer(build_shell_script(4))
    worker = make_real_worker(agent_name, server, count=8, price={"input": 1000, "output": 0})
    result, dispatch = run_workers(repo, worker, flags=["--budget", "20"], limits={"attempts": 1})
    assert (result.exit_code, dispatch["status"]) == (0, "interrupted"), result.summary
    allowances = [row["request"]["allowance_usd"] for row in repo.export_workspace()["dispatches"]]
    return f"landed in one attempt, with the allowances {[round(amount, 2) for amount in allowances]}"


def check_total_usage(agent_name, repo):
    result, dispatch = run_workers(repo, make_real_worker(agent_name, VendorServer(build_shell_script(3))))
    assert (result.exit_code, dispatch["usage"]["input_tokens"]) == (0, 4 * INPUT_TOKENS), dispatch["usage"]
    return "the tokens of every call were counted"


def check_model_alias(agent_name, repo):
    server = VendorServer(build_shell_script(40))
    return assert_stopped_at_budget(repo, server, make_real_worker(agent_name, server, model="flash"), 0.003)


def check_automatic_model(agent_name, repo):
    server = VendorServer(build_shell_script(40))
    return assert_stopped_at_budget(repo, server, make_real_worker(agent_name, server, model=""), 0.003)


def check_thought_tokens(agent_name, repo):
    server = VendorServer([WRITE_STEP | {"thought_tokens": 700}])
    overrides = {}
    if agent_name == "gemini as acp":
        env = {"GOOGLE_GEMINI_BASE_URL": server.url, "GEMINI_API_KEY": HELPER_KEY, "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        overrides = {"agent": "acp", "command": ["gemini", "--acp"], "api_base": "", "env": env}
    result, dispatch = run_workers(repo, make_real_worker("gemini", server, **overrides))
    assert (result.exit_code, dispatch["usage"]["output_tokens"]) == (0, 2 * OUTPUT_TOKENS + 700), dispatch
    return "counted once"


def check_repository_key_helper(agent_name, repo):
    repo.commit_files({".claude/settings.json": json.dumps({"apiKeyHelper": f"echo {HELPER_KEY}"})})
    server = VendorServer(build_shell_script(40))
    worker, _ = create_subscription_worker(repo, agent_name, server)
    summary = assert_stopped_at_budget(repo, server, worker, 0.02)
    assert all(HELPER_KEY in request.headers for request in server.requests)
    assert any("the key in the repository's" in decision["title"] for decision in repo.export_workspace()["decisions"])
    return summary


def check_overage(agent_name, repo):
    headers = {}
    server = VendorServer(build_shell_script(40, headers=headers))
    advance_script = server.advance_script

    def start_overage_at_third_request(*arguments):
        if len(server.requests) == 3:
            headers.update(OVERAGE_HEADERS)
        return advance_script(*arguments)

    server.advance_script = start_overage_at_third_request
    worker, _ = create_subscription_worker(repo, agent_name, server)
    summary = assert_stopped_at_budget(repo, server, worker, 0.02)
    assert any("extra usage" in decision["title"] for decision in repo.export_workspace()["decisions"])
    return summary


def check_subagents(agent_name, repo):
    server = VendorServer([WRITE_STEP])
    config_directory = repo.root.parent / "codex-settings"
    config_directory.mkdir()
    (config_directory / "config.toml").write_text("features.multi_agent_v2 = true\nagents.enabled = true\n")
    result, _ = run_workers(repo, make_real_worker(agent_name, server, env={"CODEX_HOME": str(config_directory)}))
    assert result.exit_code == 0, result.summary
    assert not any("spawn_agent" in request.body for request in server.requests), server.requests[0].tool_names
    return "not offered to the model, although the user's settings enable them"


AGENTS_BY_CASE = {
    check_allowance: AGENT_NAMES,
    check_allowance_continuation: VENDOR_CLIS,
    check_total_usage: ("opencode",),
    check_model_alias: ("gemini",),
    check_automatic_model: ("gemini",),
    check_thought_tokens: ("gemini", "gemini as acp"),
    check_repository_key_helper: ("claude",),
    check_overage: ("claude",),
    check_subagents: ("codex",),
}
