"""The makespan of a large plan, relative to the lower bound that its dependencies and 8 seats impose."""

import math
import random

from workload import WRITE_TASK_FILE_SCRIPT, BenchmarkProject, make_random_step_graph

SEAT_COUNT = 8
MEAN_DURATION_SECONDS = 2
SEED = 6
"""Of seeds 1 to 15, it has the median penalty for scheduling in waves. With seed 1, the critical path dominates."""


def make_uneven_job():
    """Return the steps, their durations by step ID, and the lower bound of the makespan, in seconds."""
    rng = random.Random(SEED)
    steps = make_random_step_graph(408, SEED)
    durations_by_step, earliest_end_times = {}, {}
    for step in steps:
        duration = round(rng.lognormvariate(math.log(MEAN_DURATION_SECONDS) - 0.5, 1), 3)
        durations_by_step[step["step_id"]] = duration
        # An estimate is typically off by a factor of 1.6.
        step["estimated_tokens"] = math.ceil(1000 * duration * rng.lognormvariate(0, 0.5))
        earliest_start_time = max((earliest_end_times[dependency] for dependency in step["dependencies"]), default=0)
        earliest_end_times[step["step_id"]] = earliest_start_time + duration
    lower_bound = max(*earliest_end_times.values(), sum(durations_by_step.values()) / SEAT_COUNT)
    return steps, durations_by_step, lower_bound


def write_durations(project, durations_by_step):
    """Write each step's duration to a file in the records directory, where its stub agent reads it."""
    for step_id, duration in durations_by_step.items():
        (project.records_directory / step_id).write_text(f"{duration}\n")


def measure_makespan():
    steps, durations_by_step, lower_bound = make_uneven_job()
    with BenchmarkProject() as project:
        write_durations(project, durations_by_step)
        script = f'read -r duration < "$NOTES/$COCKPIT_TASK"; sleep "$duration"; {WRITE_TASK_FILE_SCRIPT}'
        project.write_config(script, seat_count=SEAT_COUNT)
        seconds = project.run_plan(steps).elapsed_seconds
    label = "408 uneven tasks on 8 seats: Cockpit"
    yield f"{label}, start to exit", seconds, "s", ""
    yield f"{label} over the lower bound of {lower_bound:.0f} s", seconds / lower_bound, "×", "1.15"
