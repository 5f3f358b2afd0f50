"""The test cases of `make test-agents`. Each runs real agents through `cockpit`, and returns a summary to print."""

import base64
import json
import os
import sys
import time

import psutil
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker, wait_until
from real_agents import AGENT_NAMES, DUMMY_API_KEY, VENDOR_CLIS, make_real_worker
from replay_workers import RECORDER_PATH, STREAMS_DIRECTORY
from scenarios import (
    FALLBACK_SCRIPT,
    FALLBACK_SETTINGS,
    assert_failover,
    build_coder_script,
    build_fault_script,
    format_recording_name,
    run_team_plan,
)
from vendor_server import APPROVAL_STEP, REVIEW_MARKER, VendorServer

MAX_FAILOVER_SECONDS = 15
CLI_STREAM_TIMEOUT_SECONDS = 300
WEB_SEARCH_TOOLS = {"WebSearch", "web_search", "google_web_search"}
PIXEL_PNG_BASE64 = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"

is_recording = False
"""Set by `--record`."""


def wrap_with_recorder(repo, worker, scenario):
    """Return `worker` with its command run through `stream_recorder.py`, or unchanged without `--record`."""
    if not is_recording:
        return worker
    recording_path = repo.records_directory / format_recording_name(worker["name"], scenario)
    recorder_command = [sys.executable, str(RECORDER_PATH), "record", str(recording_path)]
    return worker | {"command": [*recorder_command, *worker.get("command", [worker["name"]])]}


def save_recordings(repo):
    for recording_path in repo.records_directory.glob("*.jsonl"):
        (STREAMS_DIRECTORY / recording_path.name).write_text(recording_path.read_text())


def create_subscription_worker(repo, agent_name, server):
    """Write a fake subscription login beside `repo`. Return the worker that uses it, and the login file's path."""
    config_directory = repo.root.parent / f"{agent_name}-settings"
    config_directory.mkdir()
    tokens = {"access_token": "dummy-access-original", "refresh_token": "dummy-refresh-original"}
    if agent_name == "claude":
        login_path = config_directory / ".credentials.json"
        env = {"CLAUDE_CONFIG_DIR": str(config_directory)}
        oauth = {"accessToken": tokens["access_token"], "refreshToken": tokens["refresh_token"]}
        oauth |= {"expiresAt": int(time.time() + 9999) * 1000, "scopes": ["user:inference"], "subscriptionType": "max"}
        login = {"claudeAiOauth": oauth}
    else:
        login_path = config_directory / "auth.json"
        env = {"CODEX_HOME": str(config_directory), "CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{server.url}/oauth/token"}
        claims = base64.urlsafe_b64encode(b'{"https://api.openai.com/auth": {"chatgpt_plan_type": "plus"}}').decode()
        tokens |= {"id_token": f"e30.{claims.rstrip('=')}.dummy", "account_id": "dummy"}
        login = {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}
        (config_directory / "config.toml").write_text(
            f'chatgpt_base_url = "{server.url}"\nfeatures.enable_request_compression = false'
        )
    login_path.write_text(json.dumps(login))
    return make_real_worker(agent_name, server, api_key_env="", env=env), login_path


def run_workers(repo, *workers, steps=None, flags=(), **sections):
    """Run `steps` on `workers`, by default one step without review. Return the result and the first dispatch."""
    repo.write_config(*workers, **({"review": {"enabled": False}} | sections))
    result = repo.run_plan(*(steps or [make_step(1)]), flags=flags)
    return result, repo.export_workspace()["dispatches"][0]


def check_team(repo):
    workers = [make_real_worker(name, VendorServer(build_coder_script(name))) for name in AGENT_NAMES]
    repo.write_config(*(wrap_with_recorder(repo, worker, "{role}") for worker in workers))
    export = run_team_plan(repo, AGENT_NAMES, has_opencode_database=not is_recording)
    knowledge = {(entry["source"], entry["title"]) for entry in export["knowledge"]}
    assert knowledge == {(name, f"Learnt by {name}") for name in AGENT_NAMES}, knowledge
    save_recordings(repo)
    line_template = "\n        {id} wrote, called a workspace tool, and was reviewed by {reviewed_by}"
    return "".join(line_template.format(**task) for task in export["tasks"])


def check_failover(agent_name, scenario, repo):
    server = VendorServer(build_fault_script(scenario))
    if (agent_name, scenario) == ("claude", "plan used up"):  # Claude Code reads plan limits only on a subscription
        worker, _ = create_subscription_worker(repo, agent_name, server)
    else:
        worker = make_real_worker(agent_name, server)
    fallback_name = "codex" if agent_name == "claude" else "claude"
    fallback_worker = make_real_worker(fallback_name, VendorServer([{"shell": FALLBACK_SCRIPT}])) | FALLBACK_SETTINGS
    repo.write_config(wrap_with_recorder(repo, worker, scenario), fallback_worker, review={"enabled": False})
    faulted_dispatch, fallback_dispatch = assert_failover(repo, repo.run_plan(make_step(1)), agent_name, scenario)
    failover_seconds = fallback_dispatch["created"] - server.first_fault_time
    max_seconds = MAX_FAILOVER_SECONDS + (CLI_STREAM_TIMEOUT_SECONDS if scenario == "stream hangs" else 0)
    assert failover_seconds < max_seconds, f"The failover took {failover_seconds:.1f} s. The limit is {max_seconds} s."
    save_recordings(repo)
    fault = faulted_dispatch["outcome"]["fault"]
    retry_seconds = fault["until"] - faulted_dispatch["ended"] if fault["until"] else 0
    summary = f"{failover_seconds:5.1f} s to failover, as {fault['kind']}"
    return f"{summary}, retry after {retry_seconds:.0f} s" if retry_seconds > 1 else summary


def check_transient_error(agent_name, repo):
    server = VendorServer([build_coder_script(agent_name)[0] | {"fault": "500", "times": 1}])
    result, dispatch = run_workers(repo, make_real_worker(agent_name, server))
    assert (result.exit_code, dispatch["status"]) == (0, "done"), result.summary
    return "recovered from one error by retrying"


def check_cancellation(agent_name, repo):
    started_path = repo.records_directory / "started"
    script = f"echo partial > partial.txt; setsid sleep 987 & sleep 986 & touch {started_path}; sleep 985"
    repo.write_config(make_real_worker(agent_name, VendorServer([{"shell": script}])), review={"enabled": False})
    process = repo.start_plan(make_step(1))
    wait_until(started_path.exists)
    descendants = psutil.Process(process.pid).children(recursive=True)
    assert sum(descendant.is_running() and descendant.name() == "sleep" for descendant in descendants) >= 2
    assert repo.run_cli("cancel").exit_code == 0
    assert repo.wait_for_result(process).summary["status"] == "cancelled"
    assert not [descendant for descendant in descendants if descendant.is_running()]
    snapshot = repo.export_workspace()["dispatches"][0]["outcome"]["snapshot"]
    assert repo.read_branch_file("partial.txt", snapshot["commit"]) == "partial"
    return f"0 of {len(descendants)} processes remain, and the snapshot has its changes"


def check_permissions(agent_name, repo):
    listing_path = repo.records_directory / "listing"
    write_steps = [build_coder_script(agent_name)[0], {"shell": f"touch forbidden; ls > {listing_path}"}]
    server = VendorServer([{"text": "Found."}], review_script=[*write_steps, APPROVAL_STEP])
    reviewer = make_real_worker(agent_name, server, roles=["reviewer", "researcher"])
    if agent_name == "codex":  # its newest models offer web search only with OpenAI's server
        reviewer["model"] = "gpt-5.5"
    coder = make_worker("coder1", WRITE_TASK_FILE_SCRIPT)
    steps = [make_step(1), make_step(2, 1, assignee="researcher")]
    result, _ = run_workers(repo, reviewer, coder, steps=steps, review={"enabled": True})
    assert result.exit_code == 0, result.summary
    assert set(listing_path.read_text().split()) == {"README.md", "task-1.txt"}
    if agent_name not in VENDOR_CLIS:
        return "could not write as a reviewer"
    web_access = {
        (
            "reviewer" if REVIEW_MARKER in request.body else "researcher",
            bool(WEB_SEARCH_TOOLS & set(request.tool_names)),
        )
        for request in server.requests
    }
    assert web_access == {("reviewer", False), ("researcher", True)}, web_access
    return "could not write as a reviewer, and had web search only as a researcher"


def check_verdict(agent_name, repo):
    reviewer = wrap_with_recorder(repo, make_real_worker(agent_name, VendorServer(), roles=["reviewer"]), "reviewer")
    result, _ = run_workers(repo, reviewer, make_worker("coder1", WRITE_TASK_FILE_SCRIPT), review={"enabled": True})
    assert result.exit_code == 0, result.summary
    save_recordings(repo)
    return "its approval was accepted"


def check_image(agent_name, repo):
    server = VendorServer(build_coder_script(agent_name)[:1])
    image_path = repo.root.parent / "red, dot.png"
    image_path.write_bytes(base64.b64decode(PIXEL_PNG_BASE64))
    worker = make_real_worker(agent_name, server, images=True)
    result, _ = run_workers(repo, worker, flags=["--attach", str(image_path)])
    assert result.exit_code == 0 and PIXEL_PNG_BASE64 in server.requests[0].body, result.summary
    return "the model received the image"


def check_planning(agent_name, repo):
    plan = {"objective": "Write it", "steps": [make_step("only", checks=["true"])]}
    planner = make_real_worker(agent_name, VendorServer(plan_script=[{"answer": plan}]), roles=["planner"])
    repo.write_config(planner, make_worker("coder1", WRITE_TASK_FILE_SCRIPT))
    result = repo.run_cli("--batch", "--json", "--yes", "Write one file")
    assert (result.exit_code, result.task_statuses) == (0, {"only": "done"}), result.summary
    return "its plan was accepted and run"


def check_subscription(agent_name, repo):
    server = VendorServer(build_coder_script(agent_name)[:1])
    worker, login_path = create_subscription_worker(repo, agent_name, server)
    key_variables = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CODEX_API_KEY"]
    os.environ.update(dict.fromkeys(key_variables, DUMMY_API_KEY))
    try:
        result, dispatch = run_workers(repo, worker, project={"pass_env": key_variables})
    finally:
        for variable in key_variables:
            del os.environ[variable]
    assert (result.exit_code, dispatch["cost_usd"]) == (0, 0) and dispatch["usage"]["cost_usd"] > 0, result.summary
    assert all(
        "dummy-access" in request.headers and DUMMY_API_KEY not in request.headers for request in server.requests
    )
    is_refreshed = "dummy-refresh-renewed" in login_path.read_text()
    assert is_refreshed == (agent_name == "codex")
    summary = "used the login, and not the API key"
    return f"{summary}; the user's login file has the refreshed token" if is_refreshed else summary


def check_logged_out(agent_name, repo):
    config_directory = repo.root.parent / ".gemini"
    config_directory.mkdir()
    (config_directory / "oauth_creds.json").write_text('{"refresh_token": "dummy-refresh-expired", "expiry_date": 1}')
    env = {"GEMINI_CLI_HOME": str(config_directory.parent)}
    worker = make_real_worker(agent_name, VendorServer(), api_key_env="", api_base="", env=env)
    result, dispatch = run_workers(repo, worker, limits={"wait_seconds": 0})
    assert (result.exit_code, dispatch["outcome"]["fault"]["kind"]) == (4, "login"), result.summary
    return dispatch["outcome"]["fault"]["message"]


AGENTS_BY_CASE = {
    check_transient_error: VENDOR_CLIS,
    check_cancellation: AGENT_NAMES,
    check_permissions: AGENT_NAMES,
    check_verdict: AGENT_NAMES,
    check_image: AGENT_NAMES,
    check_planning: AGENT_NAMES,
    check_logged_out: VENDOR_CLIS,
    check_subscription: ("claude", "codex"),
}
