"""The growth of time and memory when one dimension of a run grows tenfold."""

import time

from latency import measure_busy_memory_mb
from workload import (
    WRITE_TASK_FILE_SCRIPT,
    BenchmarkProject,
    Measurement,
    build_timestamp_script,
    make_random_step_graph,
    make_step,
    make_step_chain,
    read_peak_memory_mb,
)


def _compare_measurements(small_label, large_label, small, large):
    """Yield the time and memory of the measurements `small` and `large`, and their ratios."""
    for label, measurement in ((small_label, small), (large_label, large)):
        yield f"{label}: time", measurement.elapsed_seconds, "s", ""
        yield f"{label}: memory", measurement.peak_memory_mb, "MB", ""
    yield f"{large_label} over {small_label}: time", large.elapsed_seconds / small.elapsed_seconds, "×", "at most 10"
    yield f"{large_label} over {small_label}: memory", large.peak_memory_mb / small.peak_memory_mb, "×", "at most 10"


def measure_task_scaling():
    small, *_ = _measure_until_last_task(408)
    large, *resumes = _measure_until_last_task(4080)
    yield from _compare_measurements("408 tasks", "4,080 tasks", small, large)
    for resume in resumes:
        yield "Resuming 4,080 tasks after SIGKILL, to the first dispatch", resume.elapsed_seconds, "s", "1"


def _measure_until_last_task(task_count):
    """Return the measurements up to the last task's dispatch: of the first start, and of five resumes after SIGKILL."""
    steps = make_random_step_graph(task_count - 1)
    dependency_ids = {dependency for step in steps for dependency in step["dependencies"]}
    leaf_ids = {step["step_id"] for step in steps} - dependency_ids
    with BenchmarkProject() as project:
        project.write_config(
            f'if [ "$COCKPIT_TASK" = last ]; then {build_timestamp_script("start")}exec sleep 600; fi; '
            f"{WRITE_TASK_FILE_SCRIPT}"
        )
        start_flags = (*project.write_plan([*steps, make_step("last", *sorted(leaf_ids))]), "--yes")
        resume_flags = ("--batch", "--resume")
        measurements = []
        for flags in [start_flags, *[resume_flags] * 5]:
            start_time = time.time()
            process = project.start_cli(*flags)
            project.wait_until(process, lambda: len(project.read_timestamps("start")["last"]) > len(measurements))
            dispatch_time = project.read_timestamps("start")["last"][-1]
            measurements.append(Measurement(dispatch_time - start_time, read_peak_memory_mb(process)))
            process.kill()
            process.wait()
        return measurements


def measure_seat_scaling():
    def measure_run(seat_count):
        with BenchmarkProject() as project:
            project.write_config(f"sleep 1; {WRITE_TASK_FILE_SCRIPT}", seat_count=seat_count, budget_usd=seat_count)
            steps = [make_step(index) for index in range(3 * seat_count)]
            return Measurement(project.run_plan(steps).elapsed_seconds, measure_busy_memory_mb(seat_count))

    yield from _compare_measurements(
        "8 seats with 24 tasks", "80 seats with 240 tasks", measure_run(8), measure_run(80)
    )


def measure_file_scaling():
    def measure_run(file_count):
        with BenchmarkProject(file_count) as project:
            project.write_config()
            return project.run_plan(make_step_chain(5))

    yield from _compare_measurements("10,000 files", "100,000 files", measure_run(10_000), measure_run(100_000))


def measure_log_scaling():
    def measure_run(total_mb):
        task_count = 10  # the log of one dispatch is limited to 128 MB
        total_bytes = total_mb * 10**6
        with BenchmarkProject() as project:
            project.write_config(
                f'yes "a line of the log, as a build might print it" | head -c {total_bytes // task_count}; '
                f"{WRITE_TASK_FILE_SCRIPT}"
            )
            measurement = project.run_plan([make_step(index) for index in range(task_count)])
            assert sum(path.stat().st_size for path in project.root.glob(".git/cockpit/logs/*/*.log")) >= total_bytes
            return measurement

    yield from _compare_measurements("100 MB of logs", "1 GB of logs", measure_run(100), measure_run(1000))
