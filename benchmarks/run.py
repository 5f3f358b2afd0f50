"""Benchmarks of the installed command and its peers, printed as a Markdown table. Requires Linux."""

import argparse
import os
import platform
import subprocess
import sys
import time
import traceback
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import median

import commands
import goals
import latency
import patterns
import peers
import scale
import scheduling

# Each benchmark is a generator of (label, value, unit, target) tuples. The keys are the names on the command line.
SHORT_BENCHMARKS = {
    "small": latency.measure_small_jobs,
    "ralph": peers.measure_small_jobs_with_ralph,
    "hop": latency.measure_dependency_latency,
    "memory": latency.measure_memory,
}
BENCHMARKS = SHORT_BENCHMARKS | {
    "langgraph": peers.measure_langgraph,
    "ralph-schedule": peers.measure_uneven_job_with_ralph,
    "feature": goals.measure_feature_goal,
    "rejections": goals.measure_rejections,
    "layers": goals.measure_layered_goal,
    "suite": latency.measure_slow_suite_runs,
    "writes": latency.measure_write_conflicts,
    "schedule": scheduling.measure_makespan,
    "tasks": scale.measure_task_scaling,
    "seats": scale.measure_seat_scaling,
    "files": scale.measure_file_scaling,
    "logs": scale.measure_log_scaling,
    "commands": commands.measure_commands,
    "patterns": patterns.measure_patterns,
    "briefs": patterns.measure_brief_tokens,
}
TUI_BENCHMARK_NAME = "room"
PEERS_BY_BENCHMARK = {"ralph": "ralph-tui", "ralph-schedule": "ralph-tui", "langgraph": "langgraph"}
PEER_COMPARISONS = [
    ("Chain of 5 tasks", "released build", "1"),
    ("24 independent tasks", "released build", "1"),
    ("Chain of 5 tasks", "ralph-tui", "0.7"),
    ("24 independent tasks", "ralph-tui", "1.5"),
    ("408 uneven tasks on 8 seats", "ralph-tui", "2"),
    ("408 uneven tasks on 8 seats", "LangGraph", "2"),
]
"""The job, the peer, and the target for the peer's duration divided by Cockpit's."""


def run_benchmark(name, repeat_count):
    """Return the samples of the benchmark `name`, by (label, unit, target). A failure adds an entry with no samples."""
    samples = defaultdict(list)
    start_time = time.monotonic()
    try:
        for _ in range(repeat_count):
            for label, value, unit, target in BENCHMARKS[name]():
                samples[label, unit, target].append(value)
    except Exception:
        traceback.print_exc()
        samples[f"{name} FAILED", "", ""] = []
    print(f"{name}: {time.monotonic() - start_time:.0f} s", file=sys.stderr)
    return samples


def calculate_peer_ratios(samples):
    """Return the ratio of each peer duration to each Cockpit duration for the same job, keyed like `samples`."""

    def find_durations(label_prefix):
        for (label, unit, _), values in samples.items():
            if label.startswith(label_prefix) and unit == "s":
                return values
        return []

    ratios = {}
    for job, peer, target in PEER_COMPARISONS:
        pairs = product(find_durations(f"{job}: {peer}"), find_durations(f"{job}: Cockpit"))
        if values := [peer_seconds / cockpit_seconds for peer_seconds, cockpit_seconds in pairs]:
            ratios[f"{job}: {peer}'s time over Cockpit's", "×", target] = values
    return ratios


def format_number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_table(samples):
    lines = ["| Work | Median | Spread | Samples | Goal |", "|---|---|---|---|---|"]
    for (label, unit, target), values in samples.items():
        median_text = f"{format_number(median(values))} {unit}" if values else ""
        spread_text = f"{format_number(min(values))}–{format_number(max(values))}" if len(values) > 1 else ""
        lines.append(f"| {label} | {median_text} | {spread_text} | {len(values)} | {target} |")
    return "\n".join(lines)


def run_benchmarks(repeat_counts):
    """Run each benchmark that `repeat_counts` names, and return all samples."""
    samples = {}
    with ThreadPoolExecutor() as executor:
        # LangGraph's nodes only sleep, so after its startup it can run concurrently with the other benchmarks.
        langgraph_future = None
        if "langgraph" in repeat_counts:
            langgraph_future = executor.submit(run_benchmark, "langgraph", repeat_counts["langgraph"])
            time.sleep(5)
        for name, repeat_count in repeat_counts.items():
            if name != "langgraph":
                samples |= run_benchmark(name, repeat_count)
        if langgraph_future:
            samples |= langgraph_future.result()
    return samples


def main():
    valid_names = [*BENCHMARKS, TUI_BENCHMARK_NAME]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="BENCHMARK", help=f"default: {', '.join(valid_names)}")
    parser.add_argument("--repeats", type=int, default=3, help=f"for {', '.join(SHORT_BENCHMARKS)} (default: 3)")
    parser.add_argument("--long-repeats", type=int, default=1, help="for the other benchmarks (default: 1)")
    options = parser.parse_args()
    if unknown_names := set(options.names) - set(valid_names):
        parser.error(f"there is no benchmark {min(unknown_names)!r}. Choose from: {', '.join(valid_names)}")
    selected_names = options.names or valid_names
    for name in {PEERS_BY_BENCHMARK[name] for name in selected_names if name in PEERS_BY_BENCHMARK}:
        try:
            peers.install_peer(name)
        except (OSError, subprocess.CalledProcessError) as error:
            parser.error(f"cannot install {name}: {error}")
    repeat_counts = {
        name: options.repeats if name in SHORT_BENCHMARKS else options.long_repeats
        for name in selected_names
        if name in BENCHMARKS
    }
    samples = run_benchmarks(repeat_counts)
    print(f"{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}\n")
    print(format_table(samples | calculate_peer_ratios(samples)), end="\n\n", flush=True)
    has_failure = not all(samples.values())
    if TUI_BENCHMARK_NAME in selected_names:
        tui_result = subprocess.run([sys.executable, Path(__file__).with_name("tui.py"), "--seconds", "30"])
        review_result = subprocess.run([sys.executable, Path(__file__).with_name("review.py")])
        has_failure |= tui_result.returncode != 0 or review_result.returncode != 0
    sys.exit(1 if has_failure else 0)


if __name__ == "__main__":
    main()
