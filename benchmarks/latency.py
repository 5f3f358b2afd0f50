"""Cockpit's latency and memory overhead, with workers that return immediately."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median

import psutil
from workload import (
    COCKPIT_EXECUTABLE,
    RELEASED_EXECUTABLE,
    WRITE_TASK_FILE_SCRIPT,
    BenchmarkProject,
    build_timestamp_script,
    make_step,
    make_step_chain,
)

SMALL_JOBS = {
    "Chain of 5 tasks": make_step_chain(5),
    "24 independent tasks": [make_step(index) for index in range(24)],
}
WRITERS_SCRIPT_PATH = Path(__file__).parents[1] / "tests" / "unit" / "writers.py"


def measure_small_jobs():
    """Time each job with each build in turn, so that a change in the machine's load affects all of them."""
    executables = {"Cockpit": COCKPIT_EXECUTABLE, "released build": RELEASED_EXECUTABLE}
    for name, steps in SMALL_JOBS.items():
        for build_name, executable in executables.items():
            if executable:
                with BenchmarkProject(executable=executable) as project:
                    project.write_config()
                    yield f"{name}: {build_name}, start to exit", project.run_plan(steps).elapsed_seconds, "s", ""


def measure_dependency_latency():
    """Measure the time from the exit of a task's worker to the start of its dependent's worker."""
    with BenchmarkProject(file_count=10_000) as project:
        project.write_config(
            f"{build_timestamp_script('start')}{WRITE_TASK_FILE_SCRIPT}\n{build_timestamp_script('end')}"
        )
        project.run_plan(make_step_chain(10))
        start_times, end_times = project.read_timestamps("start"), project.read_timestamps("end")
        latencies_ms = [1000 * (start_times[str(index + 1)][0] - end_times[str(index)][0]) for index in range(9)]
        label = "Submission to the dependent's start, 10,000 files"
        yield f"{label}: median hop", median(latencies_ms), "ms", "under 320"
        yield f"{label}: slowest hop", max(latencies_ms), "ms", ""


def measure_slow_suite_runs():
    """Count the runs of a slow check when 24 tasks submit at the same time."""
    barrier = 'touch "$NOTES/at-$COCKPIT_TASK"; until set -- "$NOTES"/at-*; [ $# -ge 24 ]; do sleep 0.1; done'
    for name, failing_task, target in (("all passing", "none", "4"), ("one failing", "13", "12")):
        has_failure = failing_task != "none"
        with BenchmarkProject() as project:
            project.write_config(
                f"{WRITE_TASK_FILE_SCRIPT}; {barrier}",
                seat_count=24,
                check_command=f'echo >> "{project.records_directory}/runs"; sleep 2; ! test -e out/{failing_task}.txt',
                slow_suite_seconds=1,
                attempts=1,
                replans=0,
            )
            project.run_plan(SMALL_JOBS["24 independent tasks"], expected_exit_code=1 if has_failure else 0)
            assert len(project.run_git("rev-list", "main..cockpit/r1").split()) == (23 if has_failure else 24)
            run_count = (project.records_directory / "runs").read_text().count("\n")
            yield f"24 tasks submit together behind a slow suite, {name}", run_count, "runs", target


def measure_memory():
    yield "Cockpit's own memory with 8 busy seats, supervisors included (PSS)", measure_busy_memory_mb(8), "MB", "120"


def measure_busy_memory_mb(seat_count):
    """Return the PSS of Cockpit's processes, without the workers, while `seat_count` seats are busy."""
    with BenchmarkProject() as project:
        # Each dispatch reserves $1 of the budget.
        project.write_config(
            f"{build_timestamp_script('start')}exec sleep 600", seat_count=seat_count, budget_usd=seat_count
        )
        process = project.start_cli(*project.write_plan([make_step(index) for index in range(seat_count)]), "--yes")
        project.wait_until(process, lambda: len(project.read_timestamps("start")) == seat_count)
        main_process = psutil.Process(process.pid)
        children = [child for child in main_process.children(recursive=True) if child.name() not in ("sleep", "sh")]
        return sum(member.memory_full_info().pss for member in (main_process, *children)) / 2**20


def measure_write_conflicts():
    counts = json.loads(subprocess.run([sys.executable, WRITERS_SCRIPT_PATH], check=True, capture_output=True).stdout)
    for name, numerator, denominator, target in (
        ("writes with a version conflict", "conflicts", "writes", "under 2"),
        ("user edits with a version conflict", "conflicts", "saves", ""),
        ("writes that would conflict if the row were not read inside the transaction", "stale", "writes", ""),
    ):
        yield f"8 writers: {name}", 100 * counts.get(numerator, 0) / counts[denominator], "%", target
