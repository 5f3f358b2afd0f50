"""The `model` agent end to end: a sandboxed process whose changes pass through Cockpit's gates."""

import psutil
import pytest
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker
from model_dispatch import BUGGY_SOURCE, DOLLAR_PER_CALL_PRICE, FIXED_SOURCE
from model_server import ErrorResponse, ModelServer, Reply, make_tool_call

from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.workers.model.adapter import ModelAgent

DUMMY_API_KEY = "dummy-key-0123456789"


def make_model_worker(server, **settings):
    return {"name": "m", "agent": "model", "model": "openai/gpt-5", "api_base": server.url, **settings}


def get_capabilities(root, model, **settings):
    return ModelAgent(WorkerConfig(name="m", agent="model", model=model, **settings), root).get_capabilities()


def test_fix_lands_with_log_cost_and_knowledge_and_commands_cannot_read_api_key(repo, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", DUMMY_API_KEY)
    # The process that has the key must load neither a module nor a settings file from the project.
    repo.commit_files({"calc.py": BUGGY_SOURCE, "litellm.py": "raise SystemExit", ".env": "OPENAI_API_BASE=invalid"})

    def request_model_process_environment(_request):
        descendants = psutil.Process().children(recursive=True)
        (model_process,) = [process for process in descendants if "model.main" in " ".join(process.cmdline())]
        assert model_process.environ()["MODEL_KEY"] == DUMMY_API_KEY
        return make_tool_call("run", command=f"grep -c MODEL_KEY /proc/{model_process.pid}/environ")

    script = [
        Reply("First\nlook.", [("run", {"command": 'echo "key=${MODEL_KEY-unset} mode=$MODE"'})]),
        make_tool_call("run", command="sleep 600", seconds=1),
        request_model_process_environment,
        make_tool_call("edit", path="calc.py", old="-", new="+"),
        make_tool_call("add_knowledge", title="add() adds"),
        "Fixed the sign.",
    ]
    with ModelServer(*script) as server:
        worker = make_model_worker(server, api_key_env="MODEL_KEY", roles=["coder"], env={"MODE": "quick"})
        repo.write_config(worker, checks=["true"])
        result = repo.run_plan(make_step(1, checks=["grep -F + calc.py"]))
    assert (result.exit_code, repo.read_branch_file("calc.py")) == (0, FIXED_SOURCE.strip())
    assert set(server.auth_headers) == {f"Bearer {DUMMY_API_KEY}"}
    echo_output, sleep_output, grep_output, *_ = server.tool_results
    assert "key=unset" in echo_output and "mode=quick" in echo_output
    assert "Stopped after 1 s" in sleep_output
    assert "[Exit code 2.]" in grep_output  # grep could not open the file
    assert result.summary["cost_usd"] == pytest.approx(6 * (800 * 1.25 + 200 * 0.125 + 50 * 10) / 1e6, abs=1e-4)
    assert [entry["title"] for entry in repo.export_workspace()["knowledge"]] == ["add() adds"]
    log = repo.run_cli("logs", "1").stdout
    for expected in ("First\n", "▸ edit calc.py", "✎ calc.py", "6,000 tokens in"):
        assert expected in log


def test_rate_limit_fails_over_and_custom_server_never_receives_vendor_key(repo, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", DUMMY_API_KEY)

    def respond_with_rate_limit(_request):
        (repo.records_directory / "requested").touch()
        return ErrorResponse(429, "Slow down.", {"Retry-After": "600"})

    # The fallback is unavailable until the model has had a request, whichever of them the router prefers.
    fallback_worker = make_worker("fallback", f'test -e "$NOTES/requested" || exit 75; {WRITE_TASK_FILE_SCRIPT}')
    with ModelServer(respond_with_rate_limit) as server:
        repo.write_config(make_model_worker(server, roles=["coder"]), fallback_worker)
        result = repo.run_plan(make_step(1))
    assert (result.exit_code, result.tasks["1"]["worker"], result.tasks["1"]["attempts"]) == (0, "fallback", 1)
    assert server.auth_headers == ["Bearer none"]


def test_researcher_cannot_write_through_shell_and_budget_pauses_run(repo):
    script = [make_tool_call("run", command=f"touch file-{index}") for index in range(20)]
    with ModelServer(*script) as server:
        repo.write_config(make_model_worker(server, roles=["researcher"], price=DOLLAR_PER_CALL_PRICE))
        result = repo.run_plan(make_step(1, assignee="researcher"), flags=["--budget", "2.5"])
    assert (result.exit_code, result.summary["cost_usd"]) == (4, 2)
    assert "[Exit code 1.]" in server.tool_results[0]


def test_idle_timeout_of_free_model_is_fault_and_uses_no_attempt(repo):
    with ModelServer(Reply(finish_reason="hang")) as server:
        worker = make_model_worker(server, roles=["coder"], price={"input": 0, "output": 0})
        repo.write_config(worker, limits={"idle_seconds": 1, "dispatches": 1})
        assert repo.run_plan(make_step(1)).exit_code == 4
    (dispatch,) = repo.export_workspace()["dispatches"]
    assert (dispatch["status"], dispatch["outcome"]["fault"]["kind"]) == ("unavailable", "stream interrupted")


def test_missing_api_key_is_configuration_error(tmp_path):
    assert "$ANTHROPIC_API_KEY is not set" in get_capabilities(tmp_path, "claude-sonnet-4-5").configuration_error


def test_hosted_model_is_metered_on_api_key(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", DUMMY_API_KEY)
    capabilities = get_capabilities(tmp_path, "anthropic/claude-sonnet-4-5")
    assert capabilities.configuration_error is None
    assert (capabilities.payer, capabilities.is_metered) == ("the key in $ANTHROPIC_API_KEY", True)


def test_local_model_is_unmetered_with_limited_context_window(tmp_path):
    capabilities = get_capabilities(tmp_path, "ollama_chat/qwen3")
    assert capabilities.configuration_error is None
    assert (capabilities.is_metered, capabilities.context_window) == (False, 32_768)


def test_metering_of_model_without_price_is_unknown(tmp_path):
    assert get_capabilities(tmp_path, "openai/custom", api_base="http://127.0.0.1:4000").is_metered is None
