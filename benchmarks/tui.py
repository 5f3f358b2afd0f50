"""The TUI's latency, CPU and memory, measured on the installed command in a 200 by 60 pseudo-terminal.

A key's latency is the time from writing it to the terminal until the expected text has been read back.
"""

import argparse
import json
import os
import random
import statistics
import sys
import time
from contextlib import closing
from pathlib import Path

import psutil
from workload import BenchmarkProject, make_step

TESTS_DIRECTORY = Path(__file__).parents[1] / "tests"
sys.path[:0] = [str(TESTS_DIRECTORY), str(TESTS_DIRECTORY / "screens")]

from terminal import PseudoTerminal  # noqa: E402

TERMINAL_SIZE = (200, 60)
SEAT_COUNT = 8
FILTER_TEXT = "pending file 12"
TARGETS = {"key_ms": 30, "idle_percent": 1, "first_frame_s": 0.5, "growth_percent": 2}
LOG_WRITER_CODE = """
import itertools, time
start_time = time.monotonic()
for burst in itertools.count():
    lines = (f"line {burst * 20 + n}: tests/test_module_{n}.py::test_case_{burst % 97} PASSED" for n in range(20))
    print(*lines, sep="\\n", flush=True)
    time.sleep(max(0, start_time + (burst + 1) / 50 - time.monotonic()))
"""


def report_metric(label, value, unit, target=None):
    """Print the metric, and return whether `value` is at most `target`, if there is one."""
    is_target_met = target is None or value <= target
    verdict = "" if target is None else f"  (goal {target:g}: {'met' if is_target_met else 'MISSED'})"
    print(f"{label:<58}{value:>9.2f} {unit}{verdict}", flush=True)
    return is_target_met


def read_cpu_seconds(terminal):
    return sum(psutil.Process(terminal.process.pid).cpu_times()[:2])


def count_log_lines(project):
    return sum(path.read_bytes().count(b"\n") for path in (project.root / ".git" / "cockpit" / "logs").rglob("*.log"))


def calculate_p95(values):
    return statistics.quantiles(values, n=20)[-1]


def open_terminal(project, *arguments):
    return closing(PseudoTerminal(project.root, project.config_path, *arguments, size=TERMINAL_SIZE, env=project.env))


def write_plan(project, steps):
    """Write a plan of `steps`, and return the flags that run it in the TUI without approval."""
    project.plan_path.write_text(json.dumps({"objective": "Keep up", "steps": steps}))
    return "--yes", "--plan", str(project.plan_path)


def time_key_presses(terminal, key_presses):
    """Return the latency in milliseconds of each (key, expected text) pair in `key_presses`."""
    latencies_ms = []
    for key, expected_text in key_presses:
        terminal.discard_output(random.uniform(0.05, 0.15))
        start_time = time.perf_counter()
        terminal.send_keys(key)
        terminal.wait_for_text(expected_text)
        latencies_ms.append(1000 * (time.perf_counter() - start_time))
    return latencies_ms


def measure_key_latency(terminal, task_count, key_count):
    """Time about `key_count` keys in each scenario, ending on the log grid. Return whether the target is met."""
    terminal.send_keys("g")
    view_keys = [("]", "Assignee"), ("[", "following")]
    tab_keys = [("7", "Zoom in"), ("1", "More"), ("5", "New blocking"), ("2", "Reassign")]
    typed_keys = [(character, f"/{FILTER_TEXT[:length]}") for length, character in enumerate(FILTER_TEXT, 1)]
    filter_keys = [("/", "Type to search"), *typed_keys, ("\r", "Clear")]
    scenarios = {
        "changing the view of a task": view_keys * (key_count // 2),
        "changing tabs": tab_keys * (key_count // 4),
        "moving through the tasks": [("j", f"{row:,} of {task_count:,}") for row in range(2, key_count + 2)],
        "typing a filter": filter_keys * max(1, key_count // len(filter_keys)),
    }
    latencies_by_scenario = {name: time_key_presses(terminal, key_presses) for name, key_presses in scenarios.items()}
    terminal.send_keys("l")
    terminal.wait_for_text("Next seat")
    terminal.discard_output(2)
    pause_keys = [("f", "paused: f"), ("f", "following")] * (key_count // 2)
    latencies_by_scenario["pausing one of 8 live logs"] = time_key_presses(terminal, pause_keys)
    for name, latencies in latencies_by_scenario.items():
        report_metric(f"Key to paint, {name}: median", statistics.median(latencies), "ms")
        report_metric(f"Key to paint, {name}: p95", calculate_p95(latencies), "ms")
    all_latencies = [latency for latencies in latencies_by_scenario.values() for latency in latencies]
    return report_metric("Key to paint, all of them: p95", calculate_p95(all_latencies), "ms", TARGETS["key_ms"])


def measure_resource_usage(project, terminal, duration_seconds):
    """Measure log throughput, CPU and memory for `duration_seconds`. Return whether the growth target is met."""
    process = psutil.Process(terminal.process.pid)
    terminal.discard_output(duration_seconds / 4)
    initial_line_count = count_log_lines(project)
    initial_rss = process.memory_info().rss
    initial_cpu_seconds = read_cpu_seconds(terminal)
    start_time = time.monotonic()
    terminal.discard_output(duration_seconds)
    elapsed_seconds = time.monotonic() - start_time
    growth_percent = 100 * (process.memory_info().rss - initial_rss) / initial_rss
    cpu_percent = 100 * (read_cpu_seconds(terminal) - initial_cpu_seconds) / elapsed_seconds
    lines_per_second = (count_log_lines(project) - initial_line_count) / elapsed_seconds
    report_metric(f"Lines a second, from {SEAT_COUNT} seats", lines_per_second, "")
    report_metric("CPU with 8 live logs in view, engine included", cpu_percent, "% of a core")
    report_metric("Memory, engine included", initial_rss / 2**20, "MB")
    return report_metric(f"Its growth over {duration_seconds:g} s", growth_percent, "%", TARGETS["growth_percent"])


def measure_under_load(project, task_count, key_count, duration_seconds):
    """Measure a run in which each seat logs 1,000 lines a second. Return whether the targets are met."""
    (project.records_directory / "log_writer.py").write_text(LOG_WRITER_CODE)
    (project.bin_directory / "python").symlink_to(Path(sys.executable).resolve())
    project.write_config('exec python -S "$NOTES/log_writer.py"', seat_count=SEAT_COUNT)
    steps = []
    for number in range(1, task_count + 1):
        dependencies = [number % SEAT_COUNT + 1] if number > SEAT_COUNT else []
        steps.append(make_step(number, *dependencies, milestone=f"M{number * 5 // (task_count + 1)}"))
    with open_terminal(project, *write_plan(project, steps)) as terminal:
        terminal.wait_for_text("PASSED", 900)
        terminal.discard_output(5)
        is_latency_met = measure_key_latency(terminal, task_count, key_count)
        is_growth_met = measure_resource_usage(project, terminal, duration_seconds)
    return is_latency_met and is_growth_met


def measure_idle_cpu(project, duration_seconds):
    """Measure the CPU usage of a finished run for `duration_seconds`. Return whether the target is met."""
    project.write_config()
    with open_terminal(project, *write_plan(project, [make_step(1), make_step(2)])) as terminal:
        terminal.wait_for_text("Done and verified")
        terminal.discard_output(2)
        initial_cpu_seconds = read_cpu_seconds(terminal)
        terminal.discard_output(duration_seconds)
        cpu_percent = 100 * (read_cpu_seconds(terminal) - initial_cpu_seconds) / duration_seconds
    return report_metric("CPU when idle", cpu_percent, "% of a core", TARGETS["idle_percent"])


def measure_startup(project):
    """Time the first frame and the start screen. Return whether the target is met."""
    first_frame_seconds, start_screen_seconds = [], []
    for _ in range(7):
        start_time = time.perf_counter()
        with open_terminal(project) as terminal:
            terminal.wait_for_text(" Cockpit ")
            first_frame_seconds.append(time.perf_counter() - start_time)
            terminal.wait_for_text("Earlier runs")
            start_screen_seconds.append(time.perf_counter() - start_time)
    report_metric("First screen, ready for a goal: median", statistics.median(start_screen_seconds), "s")
    return report_metric("First frame: median", statistics.median(first_frame_seconds), "s", TARGETS["first_frame_s"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=100_000, help="number of tasks in the run")
    parser.add_argument("--keys", type=int, default=100, help="number of key presses in each scenario")
    parser.add_argument("--seconds", type=float, default=120, help="duration of the memory measurement")
    options = parser.parse_args()
    random.seed(0)
    print(f"{options.tasks:,} tasks in the run. {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}.")
    with BenchmarkProject() as idle_project, BenchmarkProject() as busy_project:
        targets_met = [
            measure_idle_cpu(idle_project, min(options.seconds, 20)),
            measure_startup(idle_project),
            measure_under_load(busy_project, options.tasks, options.keys, options.seconds),
        ]
    sys.exit(0 if all(targets_met) else 1)


if __name__ == "__main__":
    main()
