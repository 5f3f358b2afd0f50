"""Scripted specialists for the pattern tests, and a run that can be killed in the middle of a pattern."""

import json
import sqlite3
from collections import Counter
from contextlib import closing

from harness import APPROVE_SCRIPT, make_worker, wait_until

ALL_ROLES = ["planner", "coder", "tester", "reviewer", "researcher"]
SHELL_HELPERS = """
brief_contains() { grep -qF -- "$1" "$BRIEF"; }
print_section() { awk -v heading="## $1" '/^## /{in_section = ($0 == heading); next} in_section' "$BRIEF"; }
print_rejection() { printf '{"verdict": "reject", "findings": [{"text": "%s"}]}\\n' "$1"; }
print_approval() { echo '{"verdict": "approve"}'; }
if [ -e "$NOTES/breakpoint" ] && [ "$COCKPIT_SPECIALIST" = "$(head -1 "$NOTES/breakpoint")" ] &&
    brief_contains "$(tail -1 "$NOTES/breakpoint")"
then touch "$NOTES/breakpoint-reached"; sleep 600; fi
"""
"""Shell functions for the scripts. A worker hangs if $NOTES/breakpoint has its specialist and a text of its brief."""


def make_specialist_worker(name="worker1", roles=ALL_ROLES, settings=None, **scripts):
    """Return a worker that runs `scripts[specialist]`. A specialist without a script approves."""
    cases = "".join(f"{specialist}) {script}\n;;\n" for specialist, script in scripts.items())
    script = f'{SHELL_HELPERS}case "$COCKPIT_SPECIALIST" in\n{cases}*) {APPROVE_SCRIPT};;\nesac'
    return make_worker(name, script, roles, **({"count": 3} | (settings or {})))


def read_table_rows(repo, table, **filters):
    """Return the rows of the workspace's `table` whose fields equal `filters`, oldest first."""
    with closing(sqlite3.connect(repo.root / ".git" / "cockpit" / "workspace.db")) as connection:
        rows = [json.loads(data) for (data,) in connection.execute(f"SELECT data FROM {table} ORDER BY id")]
    return [row for row in rows if all(row[name] == value for name, value in filters.items())]


def count_finished_dispatches(repo, task="1"):
    """Return the number of finished dispatches of `task` by specialist, and assert that no call finished twice."""
    dispatches = [row for row in read_table_rows(repo, "dispatches", task=task) if row["status"] in ("done", "failed")]
    assert len({row["call"] for row in dispatches}) == len(dispatches), f"task {task} repeated a finished dispatch"
    return Counter(row["request"]["specialist"]["name"] for row in dispatches)


def read_report(repo, name="task-1"):
    """Return the body of the latest version of the report `name`."""
    return read_table_rows(repo, "reports", name=name)[-1]["body"]


def run_pattern_step(repo, step, kill, kill_point):
    """Run a plan that has only `step`, and return the result.

    `kill_point` is a (specialist, text) pair. With `kill`, Cockpit is killed when that specialist receives a brief
    that contains the text, and is then resumed.
    """
    if not kill:
        return repo.run_plan(step)
    breakpoint_path = repo.records_directory / "breakpoint"
    breakpoint_path.write_text("\n".join(kill_point))
    process = repo.start_plan(step)
    wait_until(lambda: (repo.records_directory / "breakpoint-reached").exists() or process.poll() is not None)
    assert process.poll() is None, repo.wait_for_result(process).stderr
    process.kill()
    process.wait()
    assert count_finished_dispatches(repo), f"no dispatch finished before the kill point {kill_point}"
    breakpoint_path.unlink()
    result = repo.resume_run()
    assert read_table_rows(repo, "dispatches", status="interrupted")
    return result
