"""ralph-tui and LangGraph on the same jobs: each in its own directory and in loopback-only namespaces."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from latency import SMALL_JOBS, measure_small_jobs
from scheduling import SEAT_COUNT, make_uneven_job, write_durations
from workload import BenchmarkProject

BENCHMARKS_DIRECTORY = Path(__file__).resolve().parent
VERSIONS = {"ralph-tui": "0.11.0", "langgraph": "1.3.6"}
BUN_REQUIREMENT = "@oven/bun-linux-x64@1.5.0"
PEERS_DIRECTORY = Path(os.environ.get("PEERS") or BENCHMARKS_DIRECTORY.parent / "build" / "peers")
NO_TELEMETRY_ENV = {"DO_NOT_TRACK": "1", "LANGSMITH_TRACING": "false"}
RALPH_CONFIG = """configVersion = "2.1"
agent = "claude"
tracker = "json"
autoCommit = true
iterationDelay = 0
maxIterations = 0
[notifications]
enabled = false
"""
# ralph-tui has no agent for arbitrary commands, so the stub has the name and the output format of Claude Code.
RALPH_AGENT_SCRIPT = """#!/bin/sh
if [ "$1" = --version ]; then echo "2.1.0 (stub)"; exit; fi
while read -r line; do case $line in "## Your Task: "*) set -- $line; task=$4 ;; esac; done
if [ -e "$NOTES/$task" ]; then read -r duration < "$NOTES/$task"; sleep "$duration"; fi
echo "$task" > "out/$task.txt"
echo '{"type": "assistant", "message": {"content": [{"type": "text", "text": "<promise>COMPLETE</promise>"}]}}'
echo '{"type": "result", "subtype": "success", "result": "<promise>COMPLETE</promise>"}'
"""


def install_peer(name):
    """Install the pinned version of the peer `name` into its own directory, unless it is there."""
    directory, version = PEERS_DIRECTORY / name, VERSIONS[name]
    marker_path = directory / f"{name}=={version}"
    if marker_path.exists():
        return
    if name == "ralph-tui":
        command = ["npm", "install", "--prefix", directory, "--ignore-scripts", f"{name}@{version}", BUN_REQUIREMENT]
    else:
        subprocess.run([sys.executable, "-m", "venv", directory], check=True)
        command = [directory / "bin" / "pip", "install", "--quiet", f"{name}=={version}"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    marker_path.touch()


def _run_isolated(project, command, stdin=""):
    """Run `command` in `project` with only a loopback interface, and return its stdout."""
    # The PID namespace ends all of the peer's processes when the command exits.
    unshare_command = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
    wrapper = [*unshare_command, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    env = project.env | NO_TELEMETRY_ENV | {"NOTES": str(project.records_directory)}
    result = subprocess.run(
        [*wrapper, *command], input=stdin, cwd=project.root, env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, f"{command[0]} failed:\n{result.stdout[-2000:]}{result.stderr[-2000:]}"
    return result.stdout


def _time_ralph(steps, durations_by_step):
    """Run `steps` with ralph-tui, assert that each file is committed, and return the seconds from start to exit."""
    modules_directory = PEERS_DIRECTORY / "ralph-tui" / "node_modules"
    stories = [
        {"id": step["step_id"], "title": step["action"], "description": step["action"], "acceptanceCriteria": []}
        | {"priority": 1, "passes": False, "dependsOn": step["dependencies"]}
        for step in steps
    ]
    with BenchmarkProject() as project:
        write_durations(project, durations_by_step)
        (project.bin_directory / "claude").write_text(RALPH_AGENT_SCRIPT)
        (project.bin_directory / "claude").chmod(0o755)
        (project.root / ".ralph-tui").mkdir()
        (project.root / ".ralph-tui" / "config.toml").write_text(RALPH_CONFIG)
        (project.root / ".gitignore").write_text(".ralph-tui/\n")
        (project.root / "prd.json").write_text(json.dumps({"name": "Write the files", "userStories": stories}))
        project.commit_all()
        command = [modules_directory / "@oven/bun-linux-x64/bin/bun", modules_directory / "ralph-tui/dist/cli.js"]
        command += f"run --prd prd.json --headless --no-setup --parallel {SEAT_COUNT} --direct-merge".split()
        start_time = time.monotonic()
        output = _run_isolated(project, command)
        seconds = time.monotonic() - start_time
        committed_paths = set(project.run_git("ls-tree", "--name-only", "HEAD", "out/").split())
        missing_paths = {f"out/{step['step_id']}.txt" for step in steps} - committed_paths
        assert not missing_paths, f"ralph-tui did not commit {len(missing_paths)} files:\n{output[-2000:]}"
    return seconds


def measure_small_jobs_with_ralph():
    """Time Cockpit and then ralph-tui, so that repeats interleave them."""
    yield from measure_small_jobs()
    for name, steps in SMALL_JOBS.items():
        yield f"{name}: ralph-tui {VERSIONS['ralph-tui']}, start to exit", _time_ralph(steps, {}), "s", ""


def measure_uneven_job_with_ralph():
    steps, durations_by_step, _ = make_uneven_job()
    label = f"408 uneven tasks on 8 seats: ralph-tui {VERSIONS['ralph-tui']}, start to exit"
    yield label, _time_ralph(steps, durations_by_step), "s", ""


def measure_langgraph():
    steps, durations_by_step, lower_bound = make_uneven_job()
    command = [PEERS_DIRECTORY / "langgraph" / "bin" / "python", BENCHMARKS_DIRECTORY / "peer_langgraph.py"]
    arguments = {"steps": steps, "durations_by_step": durations_by_step, "seat_count": SEAT_COUNT}
    with BenchmarkProject() as project:
        seconds = float(_run_isolated(project, command, json.dumps(arguments)).split()[-1])
    label = f"408 uneven tasks on 8 seats: LangGraph {VERSIONS['langgraph']}"
    yield f"{label}, Graph API", seconds, "s", ""
    yield f"{label} over the lower bound", seconds / lower_bound, "×", ""
