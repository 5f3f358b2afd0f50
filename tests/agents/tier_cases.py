"""The cases of `make test-agents` for effort, quota and the default pool."""

import json
import re
import time

from agent_cases import create_subscription_worker, run_workers
from harness import make_step
from real_agents import AGENT_NAMES, VENDOR_CLIS, make_real_worker
from vendor_server import VendorServer

from cockpit_tui.config.worker_discovery import build_cli_workers

WRITE_STEP = {"shell": "touch $COCKPIT_TASK.txt"}
EFFORT_PATTERN = re.compile(r'"(?:effort|thinkingLevel)": "(\w+)"')


def build_quota_headers(agent_name, short_percent, weekly_percent):
    """Return the response headers that report the used percentages of the five-hour and the weekly limit."""
    reset_time = int(time.time()) + 7200
    if agent_name == "claude":
        prefix = "anthropic-ratelimit-unified"
        headers = {f"{prefix}-status": "allowed", f"{prefix}-representative-claim": "five_hour"}
        for name, percent in (("5h", short_percent), ("7d", weekly_percent)):
            headers |= {f"{prefix}-{name}-utilization": percent / 100, f"{prefix}-{name}-reset": reset_time}
    else:
        headers = {}
        for name, percent, minutes in (("primary", short_percent, 300), ("secondary", weekly_percent, 10080)):
            fields = {"used-percent": percent, "window-minutes": minutes, "reset-at": reset_time}
            headers |= {f"x-codex-{name}-{field}": value for field, value in fields.items()}
    return {name: str(value) for name, value in headers.items()}


def build_default_pool(agent_name, server):
    """Return the discovered workers of `agent_name`, with `server` as their API."""
    connection = make_real_worker(agent_name, server)
    return [
        worker.model_dump(exclude_defaults=True) | {key: connection[key] for key in ("api_base", "api_key_env")}
        for worker in build_cli_workers(agent_name)
    ]


def list_efforts(server):
    """List the distinct efforts of each request. Claude Code states its effort twice."""
    return [effort.lower() for request in server.requests for effort in set(EFFORT_PATTERN.findall(request.body))]


def check_effort(agent_name, repo):
    server = VendorServer([WRITE_STEP])
    result, _ = run_workers(repo, make_real_worker(agent_name, server, effort="low"))
    assert result.exit_code == 0, result.summary
    assert list_efforts(server) == ["low", "low"], (list_efforts(server), repo.run_cli("logs", "1").stdout)
    return "both requests have it"


def check_default_tiers(agent_name, repo):
    server = VendorServer([WRITE_STEP])
    names = [f"{agent_name}-{tier}" for tier in ("fast", "standard", "strong")]
    steps = [make_step(name, *names[:index], assignee=name) for index, name in enumerate(names)]
    result, _ = run_workers(repo, *build_default_pool(agent_name, server), steps=steps)
    usages = [dispatch["usage"] for dispatch in repo.export_workspace()["dispatches"]]
    assert result.exit_code == 0, result.summary
    assert list_efforts(server) == ["medium"] * 4 + ["high"] * 2, (list_efforts(server), usages)
    assert len({usage["model"] for usage in usages}) == 3 and all(usage["cost_usd"] for usage in usages), usages
    return ", ".join(usage["model"] for usage in usages)


def check_missing_model(agent_name, repo):
    server, messages = VendorServer([WRITE_STEP]), []
    for index, fault in enumerate(("model not found", "model not in plan")):
        workers = build_default_pool(agent_name, server)
        workers[1]["api_base"] = make_real_worker(agent_name, VendorServer([{"fault": fault}]))["api_base"]
        result, _ = run_workers(repo, *workers, steps=[make_step(index, assignee=workers[1]["name"])])
        refused_dispatch, fallback_dispatch = repo.export_workspace()["dispatches"][-2:]
        assert (result.exit_code, result.tasks[str(index)]["attempts"]) == (0, 1), refused_dispatch["outcome"]
        assert refused_dispatch["outcome"]["fault"].get("is_model_specific"), refused_dispatch["outcome"]
        assert fallback_dispatch["worker"] == agent_name
        messages.append(refused_dispatch["outcome"]["fault"]["message"])
    return f"the fallback did the work after {json.dumps(messages)}"


def check_quota(agent_name, repo):
    server = VendorServer([WRITE_STEP | {"headers": build_quota_headers(agent_name, 93, 40)}])
    worker, _ = create_subscription_worker(repo, agent_name, server)
    other_worker = make_real_worker(agent_name, VendorServer([WRITE_STEP]), name="other", tier="strong")
    result, _ = run_workers(repo, worker, other_worker, steps=[make_step(1), make_step(2, 1, wait_for_merge=True)])
    assert [result.tasks[key]["worker"] for key in "12"] == [agent_name, "other"], result.summary
    status_text = repo.run_cli("status").stdout
    assert f"Quota left for {agent_name}: 7% of 5 h, 60% of 7 d." in status_text, status_text
    return "status shows it, and the next task went to another account"


AGENTS_BY_CASE = {
    check_effort: AGENT_NAMES,
    check_default_tiers: VENDOR_CLIS,
    check_missing_model: VENDOR_CLIS,
    check_quota: ("claude", "codex"),
}
