"""Scenarios and assertions that are shared by the real agents and by the replays of their recorded streams."""

from harness import make_step

# Each scenario's name, which also names its recordings: (the model's script step, the expected fault kind).
FAULT_SCENARIOS = {
    "401": ({"fault": "401"}, "login"),
    "429, retry after 5 s": ({"fault": "429", "retry_after": 5}, "rate limit"),
    "429, retry after 600 s": ({"fault": "429", "retry_after": 600}, "rate limit"),
    "plan used up": ({"fault": "limit"}, "quota exhausted"),
    "out of credit": ({"fault": "quota"}, "quota exhausted"),
    "500": ({"fault": "500"}, "outage"),
    "connection refused": (None, "outage"),
    "stream cut": ({"fault": "cut"}, "stream interrupted"),
    "stream hangs": ({"fault": "hang"}, "stream interrupted"),
}
# The high price makes it the router's second choice.
FALLBACK_SETTINGS = {"name": "fallback", "price": {"input": 100, "output": 500}}
FALLBACK_SCRIPT = "cp begun.txt copy.txt"

# The recordings contain this reply, and the file names and contents in the two scripts below.
FINAL_REPLY = "Handled the 429 rate limit and the 401 that follows it."


def build_coder_script(agent_name):
    """Return a model script that writes a file, runs a command, calls a workspace tool and replies."""
    return [
        {"write": f"{agent_name}.txt", "content": f"by {agent_name}\n"},
        {"shell": f"cat {agent_name}.txt"},
        {"mcp": "add_knowledge", "args": {"title": f"Learnt by {agent_name}"}},
        {"text": FINAL_REPLY},
    ]


def build_fault_script(scenario):
    """Return a model script that writes a file, and then fails with the fault of `scenario`."""
    fault_step, _ = FAULT_SCENARIOS[scenario]
    write_step = {"write": "begun.txt", "content": "so far\n"}
    return [write_step, fault_step] if fault_step else [write_step | {"then": "refuse"}]


def format_recording_name(agent_name, scenario):
    return f"{agent_name}-{'-'.join(scenario.replace(',', '').split())}.jsonl"


def run_team_plan(repo, agent_names, *, has_opencode_database=False):
    """Run one step for each of `agent_names`, assert that each is done and reviewed, and return the export."""
    result = repo.run_plan(*(make_step(name, assignee=name) for name in agent_names))
    assert (result.exit_code, set(result.task_statuses.values())) == (0, {"done"}), result.summary
    for name in agent_names:
        assert repo.read_branch_file(f"{name}.txt") == f"by {name}"
    export = repo.export_workspace()
    assert {dispatch["status"] for dispatch in export["dispatches"]} == {"done"}, result.summary
    for task in export["tasks"]:
        name = task["id"]
        log = repo.run_cli("logs", name).stdout
        # OpenCode's stream has the tokens of only its last call, and its database has the totals.
        is_last_call_only = name == "opencode" and not has_opencode_database
        usage = "1,000 tokens in, 50 out" if is_last_call_only else "4,000 tokens in, 200 out"
        for expected in (f"✎ {name}.txt", "add_knowledge", f"cat {name}.txt", FINAL_REPLY, f"{usage}, cost $0.0"):
            assert expected in log, f"{expected!r} is not in the log:\n{log}"
        assert task["reviewed_by"].endswith("(another vendor)"), task["reviewed_by"]
    return export


def assert_failover(repo, result, agent_name, scenario):
    """Assert that the fallback worker continued from the snapshot of `agent_name`, and return both dispatches."""
    assert (result.exit_code, result.tasks["1"]["attempts"]) == (0, 1), result.summary
    faulted_dispatch, fallback_dispatch = repo.export_workspace()["dispatches"]
    assert (faulted_dispatch["worker"], faulted_dispatch["status"]) == (agent_name, "unavailable"), result.summary
    assert fallback_dispatch["worker"] == "fallback", result.summary
    _, expected_kind = FAULT_SCENARIOS[scenario]
    assert faulted_dispatch["outcome"]["fault"]["kind"] == expected_kind, faulted_dispatch["outcome"]
    assert repo.read_branch_file("begun.txt") == repo.read_branch_file("copy.txt") == "so far"
    return faulted_dispatch, fallback_dispatch
