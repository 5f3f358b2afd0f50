"""Payers, allowances and token counts of the vendors' agents, with stand-ins for their programs."""

import json
import shlex
import sqlite3
import tomllib
from contextlib import closing

import pytest
from harness import make_step
from replay_workers import CODEX_SUCCESS_SCRIPT, REPLAY_SANDBOX, make_modified_replay_worker, make_scripted_worker

from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.workers.worker import Worker

SUBSCRIPTION_ENV = {"CLAUDE_CODE_OAUTH_TOKEN": "dummy-token"}
DOLLAR_PER_CALL_PRICE = {"input": 1000, "output": 0}
OVERAGE_EVENT = {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "isUsingOverage": True}}
RESULT_EVENT = {"type": "result", "subtype": "success", "result": "Done."}


def build_call_events(message_id, *content):
    message = {"id": message_id, "model": "claude-opus-5-6", "usage": {"input_tokens": 1000}, "content": content}
    return [
        {"type": "stream_event", "event": {"type": "message_start", "message": message}},
        {"type": "assistant", "message": message},
    ]


def make_subscription_worker(*events):
    script = f"echo x > result.txt; printf '%s\\n' {shlex.join(map(json.dumps, events))}"
    return make_scripted_worker("claude", script, env=SUBSCRIPTION_ENV, price=DOLLAR_PER_CALL_PRICE)


def run_worker(repo, worker, **limits):
    repo.write_config(worker, sandbox=REPLAY_SANDBOX, review={"enabled": False}, limits=limits)
    return repo.run_plan(make_step(1)), repo.export_workspace()


def test_overage_counts_against_the_budget_from_the_call_that_reports_it(repo):
    events = [*build_call_events("a"), *build_call_events("b"), *build_call_events("c"), OVERAGE_EVENT, RESULT_EVENT]
    result, export = run_worker(repo, make_subscription_worker(*events))
    assert (result.exit_code, result.summary["subscription_usd"], result.summary["cost_usd"]) == (0, 2, 1)
    assert any("extra usage on your Claude subscription" in decision["title"] for decision in export["decisions"])


def test_dispatch_in_overage_is_stopped_and_continues_with_an_allowance(repo):
    tool_call = {"type": "tool_use", "id": "1", "name": "Bash", "input": {}}
    worker = make_subscription_worker(*build_call_events("a", tool_call), OVERAGE_EVENT, RESULT_EVENT)
    result, export = run_worker(repo, worker, attempts=1)
    assert (result.exit_code, result.summary["cost_usd"]) == (0, 2)
    assert [dispatch["request"]["allowance_usd"] for dispatch in export["dispatches"]] == [None, 24]


def test_key_source_that_the_agent_reports_counts_against_the_budget(repo):
    init_event = {"type": "system", "subtype": "init", "apiKeySource": "apiKeyHelper"}
    result, _ = run_worker(repo, make_subscription_worker(init_event, *build_call_events("a"), RESULT_EVENT))
    assert (result.summary["subscription_usd"], result.summary["cost_usd"]) == (0, 1)


@pytest.mark.parametrize(
    "settings",
    [{"apiKeyHelper": "echo key"}, {"env": {"ANTHROPIC_AUTH_TOKEN": "key"}}, {"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}],
)
def test_account_in_repository_settings_is_the_payer_before_any_dispatch(repo, settings):
    repo.write_files({".claude/settings.json": json.dumps(settings)})
    worker = Worker(WorkerConfig(**make_subscription_worker()), repo.root)
    assert worker.is_metered and "the repository's .claude/settings.json" in worker.build_state("r1").payer


def test_codex_subagents_are_disabled(repo):
    script = f'cp "$HOME/.codex/config.toml" "$NOTES"; echo x > result.txt; {CODEX_SUCCESS_SCRIPT}'
    run_worker(repo, make_scripted_worker("codex", script))
    settings = tomllib.loads((repo.records_directory / "config.toml").read_text())
    assert (settings["features"]["multi_agent"], settings["features"]["multi_agent_v2"]) == (False, False)
    assert settings["agents"]["enabled"] is False


def test_gemini_alias_is_priced_from_the_session_file_and_stopped_at_its_allowance(repo):
    record = json.dumps({"id": "1", "model": "gemini-3.8-flash", "tokens": {"input": 1000, "output": 1_000_000}})
    write_session = 'd=$HOME/.gemini/tmp/project/chats; mkdir -p "$d"; printf "%s\\n" "$0" "$0" > "$d/session.jsonl"'
    worker = make_modified_replay_worker(repo, "gemini", "coder", list, model="flash")
    # Like Gemini CLI, it writes no session for `--version`. That one would count as an earlier dispatch's.
    script = f'case "$*" in *--version) ;; *) {write_session};; esac; exec "$@"'
    worker["command"] = ["sh", "-c", script, record, *worker["command"]]
    result, export = run_worker(repo, worker, budget_usd=1)
    (dispatch,) = export["dispatches"]
    assert (result.exit_code, dispatch["outcome"]["has_reached_allowance"]) == (4, True)
    assert dispatch["usage"]["output_tokens"] == 1_000_000 and dispatch["cost_usd"] > 1


def test_opencode_is_stopped_at_its_allowance_by_the_cost_in_its_database(repo):
    database_path, program_path = repo.records_directory / "opencode.db", repo.records_directory / "opencode"
    columns = "1000 tokens_input, 0 tokens_cache_read, 0 tokens_cache_write, 50 tokens_output, 0 tokens_reasoning"
    with closing(sqlite3.connect(database_path)) as database:
        database.execute(f"CREATE TABLE session AS SELECT {columns}, 2 cost, 1e15 time_created")
    program_path.write_text(f'#!/bin/sh\ncp {database_path} "$HOME/.local/share/opencode"; exec "$@"\n')
    program_path.chmod(0o755)
    worker = make_modified_replay_worker(repo, "opencode", "coder", list)
    result, export = run_worker(repo, worker | {"command": [str(program_path), *worker["command"]]}, budget_usd=1)
    assert export["dispatches"][0]["outcome"]["has_reached_allowance"]
    assert (result.exit_code, result.summary["cost_usd"]) == (4, 2)


@pytest.mark.parametrize(
    ("output_tokens", "total_tokens"), [(100, 1100), (70, 1100)], ids=["part_of_output", "separate_from_output"]
)
def test_acp_thought_tokens_are_counted_once(repo, output_tokens, total_tokens):
    def replace_usage(entries):
        for entry in entries:
            if usage := entry.get("out", {}).get("result", {}).get("usage"):
                usage |= {"outputTokens": output_tokens, "thoughtTokens": 30, "totalTokens": total_tokens}
        return entries

    _, export = run_worker(repo, make_modified_replay_worker(repo, "opencode", "coder", replace_usage))
    usage = export["dispatches"][0]["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (1000, 100)


def test_allowance_ends_when_the_subscription_pays_again(repo):
    tool_call = {"type": "tool_use", "id": "1", "name": "Bash", "input": {}}
    worker = make_subscription_worker(*build_call_events("a", tool_call), RESULT_EVENT)
    worker["command"][2] = f"""[ "$1" = --version ] && exit
        mkdir "$NOTES/overage" && echo '{json.dumps(OVERAGE_EVENT)}'
        {worker["command"][2]}"""
    result, export = run_worker(repo, worker, budget_usd=1.5, dispatches=5)
    assert (result.exit_code, result.summary["cost_usd"]) == (0, 1)
    assert [dispatch["request"]["allowance_usd"] for dispatch in export["dispatches"]] == [None, 0.5, None]
