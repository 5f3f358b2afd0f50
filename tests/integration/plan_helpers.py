"""Helpers for integration tests. One plan can hold many cases, each as a task with its own script."""

import shutil
from contextlib import suppress

import psutil
import pytest
from harness import make_step, make_worker

PYTEST_COMMAND = "python -m pytest -q -p no:cacheprovider -p no:hypothesispytest -p no:asyncio -p no:anyio -p no:xdist"
CALC_FILES = {
    "calc.py": "def add(a, b):\n    return a + b\n",
    "test_calc.py": "from calc import add\ndef test_add():\n    assert add(1, 2) == 3\ndef test_zero(): ...\n",
}
BREAK_CALC_SCRIPT = "sed -i.old 's/a + b/a - b/' calc.py; rm calc.py.old"
# Resolved at import time, before the `clean_environment` fixture replaces PATH.
PROGRAM_PATHS = {name: shutil.which(name) for name in ("git-lfs", "node", "unshare", "mount")}


def require_program(program):
    """Return a mark that skips the test if `program` is not installed."""
    return pytest.mark.skipif(not PROGRAM_PATHS[program], reason=f"{program} is not installed")


def make_per_task_worker(scripts, name="coder1", **settings):
    """Return a worker that runs `scripts[task_id]` for each task."""
    branches = "".join(f"{task_id})\n{script}\n;;\n" for task_id, script in scripts.items())
    return make_worker(name, f'case "$COCKPIT_TASK" in\n{branches}esac', **{"count": 4} | settings)


def make_steps(scripts, **fields_by_task):
    """Return a step for each task ID in `scripts`, with the extra fields in `fields_by_task`."""
    return [make_step(task_id, **fields_by_task.get(task_id, {})) for task_id in scripts]


def build_wait_script(marker_name):
    """Return a script that blocks until the file `marker_name` exists in the records directory."""
    return f'until [ -e "$NOTES/{marker_name}" ]; do sleep 0.05; done'


def get_failure_messages(repo):
    """Return the reason that each task's last attempt was rejected, by task ID."""
    return {task["id"]: task["failure_message"] for task in repo.export_workspace()["tasks"]}


def list_tasks_with_status(result, status):
    """Return the sorted IDs of the tasks in `result` that have `status`."""
    return sorted(task_id for task_id, task_status in result.task_statuses.items() if task_status == status)


def list_branch_tips(repo):
    """Return every commit that the first run's branch has pointed to, newest first."""
    return repo.run_git("reflog", "--format=%H", "cockpit/r1").split()


def list_snapshot_files(repo):
    """Return the paths that are in any snapshot."""
    refs = repo.run_git("for-each-ref", "--format=%(refname)", "refs/cockpit").split()
    return {path for ref in refs if not ref.endswith("/tip") for path in repo.list_branch_files(ref)}


def list_live_processes(repo):
    """Return the running processes that the workers and checks of `repo` started."""
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            belongs_to_repo = process.environ().get("NOTES") == str(repo.records_directory)
            if belongs_to_repo and process.status() != psutil.STATUS_ZOMBIE:
                processes.append(process)
    return processes
