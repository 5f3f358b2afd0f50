"""Recovery from a SIGKILL after a workspace write. EVERY_WRITE=1 tests every write instead of a sample."""

import os
import random
import signal
import subprocess
import sys

import pytest
from harness import Repo, make_reviewer, make_step, make_worker

WRITE_COUNT_BOUND = 80  # The test asserts that the run makes fewer writes.
SAMPLED_WRITE_NUMBERS = sorted(random.Random(1).sample(range(1, 36), 6))
WRITE_NUMBERS = range(1, WRITE_COUNT_BOUND) if os.environ.get("EVERY_WRITE") else SAMPLED_WRITE_NUMBERS
KILL_AFTER_WRITE_SCRIPT = """
import itertools, os, signal, sys
from cockpit_tui.cli.main import main
from cockpit_tui.workspace import queue

last_write_number, write_numbers, commit_group = int(sys.argv.pop(1)), itertools.count(1), queue._commit_group

def commit_individually(db, writes):
    results = []
    for write in writes:
        results += commit_group(db, [write])
        if next(write_numbers) == last_write_number:
            os.kill(os.getpid(), signal.SIGKILL)
    return results

queue._commit_group = commit_individually
main()
"""
# Task 2, which is stacked on task 1, fails the checks once and is then rejected once.
CODER_SCRIPT = """echo "attempt $COCKPIT_ATTEMPT" > "$COCKPIT_TASK.txt"
echo '{"summary": "Done", "ideas": [{"title": "x"}]}'"""
REVIEWER_SCRIPT = """grep -qs 'attempt 2' 2.txt && verdict=reject
echo "{\\"verdict\\": \\"${verdict:-approve}\\"}" """


def run_kill_and_resume(directory, write_number):
    """Kill a run after write `write_number`, and resume it. Return whether it was killed, and its final state."""
    repo = Repo(directory / "repo")
    workers = make_worker("w", CODER_SCRIPT), make_reviewer(REVIEWER_SCRIPT)
    repo.write_config(*workers, checks=["! grep -qs 'attempt 1' 2.txt"])
    flags = ["--config", repo.config_path, "--batch", "--yes", "--plan", repo.write_plan(make_step(1), make_step(2, 1))]
    command = [sys.executable, "-c", KILL_AFTER_WRITE_SCRIPT, str(write_number), *flags]
    was_killed = subprocess.run(command, cwd=repo.root, capture_output=True).returncode == -signal.SIGKILL
    summary, rows = repo.resume_run("--yes").summary, repo.export_workspace()
    repo.close()
    calls = sorted(repo.read_worker_calls(), key=lambda call: call.task)  # The tasks' dispatches overlap.
    return was_killed, {
        "tasks": [(task["id"], task["status"], task["attempts"]) for task in summary["tasks"]],
        "status": summary["status"],
        "history": repo.run_git("log", "--format=%T %B", "cockpit/r1"),
        "calls": [(call.task, call.specialist, call.attempt) for call in calls],
        "row_counts": {table: len(rows[table]) for table in ("plans", "reports", "issues", "ideas", "decisions")},
    }


@pytest.fixture(scope="module")
def expected_state():
    """Cache the state of an uninterrupted run. The first test fills it, because `clean_environment` is per test."""
    return {}


@pytest.mark.parametrize("write_number", WRITE_NUMBERS)
def test_resume_after_sigkill_reaches_the_state_of_an_uninterrupted_run(tmp_path_factory, expected_state, write_number):
    if not expected_state:
        was_killed, state = run_kill_and_resume(tmp_path_factory.mktemp("uninterrupted"), WRITE_COUNT_BOUND)
        assert not was_killed and state["tasks"] == [("1", "done", 1), ("2", "done", 3)]
        expected_state.update(state)
    was_killed, state = run_kill_and_resume(tmp_path_factory.mktemp("killed"), write_number)
    assert state == expected_state
    assert was_killed or write_number > 30
