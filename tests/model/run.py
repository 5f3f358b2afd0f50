"""Run a real local model as a `model` agent that fixes bugs through Cockpit's gates (`make test-model`).

It fails if a task's status disagrees with its test on a fresh clone, or if the model solves no task.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import tomli_w
from bugs import generate_bugs
from ollama_server import MODEL_REPOSITORY, serve_model

BIN_DIRECTORY = Path(sys.executable).parent


def create_project(project_directory, bugs):
    """Create a git repository in `project_directory`, with a module and a test for each of `bugs`."""
    project_directory.mkdir()
    for bug in bugs:
        (project_directory / f"{bug.name}.py").write_text(bug.source)
        (project_directory / f"test_{bug.name}.py").write_text(bug.test_source)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-q", "-m", "Add functions with bugs"]):
        subprocess.run(["git", *arguments], cwd=project_directory, check=True)


def build_plan(bugs):
    steps = [
        {
            "step_id": bug.name,
            "action": f"{bug.name}() in {bug.name}.py has a bug, so it does not do what its docstring says. Fix it.",
            "files": [f"{bug.name}.py"],
            "checks": [f"python test_{bug.name}.py"],
        }
        for bug in bugs
    ]
    return {"objective": "Fix the bugs.", "protect": ["test_*.py"], "steps": steps}


def evaluate_model(scratch_directory, options):
    """Run the plan in `scratch_directory`, print each task's result, and return whether the evaluation passed."""
    project_directory, clone_directory = scratch_directory / "project", scratch_directory / "clone"
    plan_path, config_path = scratch_directory / "plan.json", scratch_directory / "config.toml"
    bugs = list(islice(generate_bugs(scratch_directory), options.skip, options.skip + options.tasks))
    create_project(project_directory, bugs)
    plan_path.write_text(json.dumps(build_plan(bugs)))
    search_path = os.pathsep.join([str(BIN_DIRECTORY), os.defpath])
    env = {"HOME": str(scratch_directory / "home"), "PATH": search_path, "LANG": "C.UTF-8"}
    with serve_model(options.threads) as worker_settings:
        config = {
            "project": {"setup": "", "checks": []},
            "limits": {"attempts": options.attempts, "replans": 0, "check_seconds": 20},
            "review": {"enabled": options.review},
            "workers": [{"name": "local", "roles": ["coder", "reviewer"], **worker_settings}],
        }
        config_path.write_text(tomli_w.dumps(config))
        argv = [BIN_DIRECTORY / "cockpit", "--batch", "--json", "--yes", "--config", config_path, "--plan", plan_path]
        start_time = time.monotonic()
        result = subprocess.run(argv, cwd=project_directory, env=env, stdout=subprocess.PIPE, text=True)
    if result.returncode not in (0, 1, 3):  # 3: the model asked a question, so that task is unsolved
        sys.exit(f"Cockpit exited with code {result.returncode}.")
    summary = json.loads(result.stdout.splitlines()[-1])
    subprocess.run(["git", "clone", "-q", "-b", summary["branch"], project_directory, clone_directory], check=True)
    solved_count = mismatch_count = 0
    for task in summary["tasks"]:
        test_argv = [sys.executable, f"test_{task['id']}.py"]
        passed = subprocess.run(test_argv, cwd=clone_directory, capture_output=True, timeout=60).returncode == 0
        is_done = task["status"] == "done"
        solved_count += is_done and passed
        mismatch_count += is_done != passed
        print(f"{task['id']:28} {task['status']:7} attempts: {task['attempts']}  passes on a fresh clone: {passed}")
    print(
        f"{MODEL_REPOSITORY} solved {solved_count} of {len(bugs)} in {time.monotonic() - start_time:.0f} s. "
        f"Tasks whose status disagrees with their test: {mismatch_count}."
    )
    return solved_count > 0 and mismatch_count == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=8)
    parser.add_argument("--skip", type=int, default=0, help="start after this many bugs")
    parser.add_argument("--attempts", type=int, default=2)
    parser.add_argument("--threads", type=int, help="the model's thread count; default: all cores")
    parser.add_argument("--review", action="store_true", help="the model also reviews each fix")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new directory, and do not delete it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        scratch_directory = (options.keep or Path(temp_directory)).resolve()
        scratch_directory.mkdir(parents=True, exist_ok=not options.keep)
        return 0 if evaluate_model(scratch_directory, options) else 1


if __name__ == "__main__":
    sys.exit(main())
