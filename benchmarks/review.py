"""The review screen's time to open and its key latency, on a diff of 1,000 files and 100,000 changed lines."""

import argparse
import os
import random
import statistics
import sys
import time

from tui import calculate_p95, open_terminal, read_cpu_seconds, report_metric, time_key_presses, write_plan
from workload import BenchmarkProject, make_step

TARGETS = {"open_s": 0.5, "key_ms": 30}
FUNCTION_COUNT = 50
"""The functions in each file. One line of each is removed, and one is added."""
DIRECTORY_SIZE = 50


def write_modules(directory, file_count, factor):
    for index in range(file_count):
        path = directory / f"package_{index // DIRECTORY_SIZE:03}" / f"module_{index:05}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            "".join(
                f"def get_price_{number}(amount):\n    return round(amount * {factor} + {index}, {number})  # cents\n"
                for number in range(FUNCTION_COUNT)
            )
        )


def wait_until_idle(terminal):
    """Wait for the engine's threads, which may still be parsing the change for mutants after the run is done."""
    previous_cpu_seconds = -1
    while (cpu_seconds := read_cpu_seconds(terminal)) - previous_cpu_seconds > 0.02:
        previous_cpu_seconds = cpu_seconds
        terminal.discard_output(3)


def measure_review_screen(terminal, file_count, key_count):
    """Return whether both targets are met. The first opening includes the imports."""
    open_seconds = []
    for _ in range(3):
        terminal.discard_output(0.3)
        start_time = time.perf_counter()
        terminal.send_keys("d")
        terminal.wait_for_text(f"0 of {file_count:,} viewed")
        open_seconds.append(time.perf_counter() - start_time)
        terminal.discard_output(0.3)
        terminal.send_keys("d")
        terminal.wait_for_text("Timeline")
    report_metric("Opening the review screen: fastest", min(open_seconds), "s")
    is_open_target_met = report_metric("Opening the review screen: slowest", max(open_seconds), "s", TARGETS["open_s"])
    terminal.send_keys("d")
    terminal.wait_for_text("#1")
    terminal.send_keys("n")
    terminal.wait_for_text("line 2")
    numbers = range(1, key_count + 1)
    scenarios = {
        "next line": [("j", f"line {2 + number}") for number in numbers],
        "next hunk": [("n", f"line {2 + key_count // 2 * 2 + 2 * number}") for number in numbers],
        "next file": [("]", f" {number + 1:,}/{file_count:,}") for number in numbers],
        "marking as viewed": [("v", f" {number + key_count + 1:,}/{file_count:,}") for number in numbers],
    }
    all_latencies = []
    for name, key_presses in scenarios.items():
        latencies = time_key_presses(terminal, key_presses)
        report_metric(f"Key to paint, {name}: median", statistics.median(latencies), "ms")
        all_latencies += latencies
    key_p95 = calculate_p95(all_latencies)
    return report_metric("Key to paint, all of them: p95", key_p95, "ms", TARGETS["key_ms"]) and is_open_target_met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1000, help="number of changed files")
    parser.add_argument("--keys", type=int, default=20, help="number of key presses in each scenario, at most 30")
    options = parser.parse_args()
    random.seed(0)
    with BenchmarkProject() as project:
        write_modules(project.root / "src", options.files, factor=2)
        project.commit_all()
        write_modules(project.records_directory / "src", options.files, factor=3)
        project.write_config('cp -R "$NOTES/src" .')
        with open_terminal(project, *write_plan(project, [make_step(1)])) as terminal:
            terminal.wait_for_text("Done and verified", 600)
            wait_until_idle(terminal)
            diff_summary = project.run_git("diff", "--shortstat", "main", "cockpit/r1").strip()
            print(f"{diff_summary}. {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}.")
            sys.exit(0 if measure_review_screen(terminal, options.files, options.keys) else 1)


if __name__ == "__main__":
    main()
