"""The simulated time from a goal to a verified branch. Each stub agent sleeps for a scaled, realistic duration."""

import json
import os
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import mean

import tomli_w
from workload import APPROVE_SCRIPT, COCKPIT_EXECUTABLE, RELEASED_EXECUTABLE, BenchmarkProject, make_step

SECONDS_PER_MINUTE = float(os.environ.get("SECONDS_PER_MINUTE") or 3)
CONCURRENT_RUN_COUNT = int(os.environ.get("CONCURRENT_RUNS") or 2 * (os.process_cpu_count() or 1))
MINUTES_BY_SPECIALIST = {"scout": 0.5, "synthesizer": 1, "planner": 3, "plan-checker": 1.5, "coder": 4, "verifier": 3}
DEFAULT_MINUTES = 2
SUITE_MINUTES = 0.75
ROLES = ["planner", "coder", "reviewer", "researcher"]
REJECTION_RATE = 0.25
SEEDS = range(1, int(os.environ.get("SEED_COUNT") or 20) + 1)
GOAL = "Add layered configuration merging with a command line, tests and documentation"
FEATURE_GRAPH = {"a": "", "b": "", "c": "a", "d": "ab", "e": "cd", "f": "e"}
LAYERED_GRAPH = {
    f"s{layer}{index}": [f"s{layer - 1}{(index + offset) % 4}" for offset in (0, 1)] if layer else []
    for layer in range(6)
    for index in range(4)
}
"""Six layers of four steps, each of which depends on two steps of the layer before."""
TEST_TEMPLATE = """import unittest
from app import {name}
class Test(unittest.TestCase):
    def test_value(self):
        self.assertEqual({name}.VALUE, 1)
"""
# A coder consumes the file `defect-TASK`, so only its first attempt has the defect that the reviewer rejects.
WORKER_SCRIPT = """echo "$COCKPIT_SPECIALIST $COCKPIT_TASK $(date +%s.%N)" >> "$NOTES/times"
case $COCKPIT_SPECIALIST in {sleep_cases} esac
case $COCKPIT_ROLE:$COCKPIT_SPECIALIST in
coder:*)
    echo "VALUE = 1" > "app/$COCKPIT_TASK.py"
    cp "$NOTES/test_$COCKPIT_TASK.py" tests/
    if rm "$NOTES/defect-$COCKPIT_TASK" 2>/dev/null; then echo "IS_DEFECTIVE = True" >> "app/$COCKPIT_TASK.py"; fi
    echo "Added the module and its test." ;;
*:planner) cat "$NOTES/plan.json" ;;
researcher:* | *:synthesizer) echo "Size: medium. The modules are in app/." ;;
*:reviewer)
    if grep -q IS_DEFECTIVE "app/$COCKPIT_TASK.py"
    then echo '{{"verdict": "reject", "findings": [{{"text": "Remove IS_DEFECTIVE."}}]}}'
    else {approve_script}; fi ;;
*) {approve_script} ;;
esac"""


@dataclass
class GoalResult:
    minutes: float
    """The simulated time from the command's start until every task has landed and the goal is verified."""
    dispatch_counts: Counter
    """The number of dispatches by specialist."""


def _create_project_files(project):
    """Commit a Python package whose existing tests take `SUITE_MINUTES`. The tests that the steps add are instant."""
    sleep_line = f"        import time; time.sleep({SUITE_MINUTES * SECONDS_PER_MINUTE})\n"
    files = {
        "app/__init__.py": "",
        "app/base.py": "VALUE = 1\n",
        "tests/__init__.py": "",
        "tests/test_base.py": TEST_TEMPLATE.format(name="base") + sleep_line,
    }
    for name, text in files.items():
        (project.root / name).parent.mkdir(exist_ok=True)
        (project.root / name).write_text(text)
    (project.bin_directory / "python").symlink_to(os.path.realpath(sys.executable))
    project.commit_all()


def _write_goal_config(project, limits):
    """Write a config with two workers of four seats, and with the sandbox, checks and review enabled."""
    minutes_by_pattern = MINUTES_BY_SPECIALIST | {"*": DEFAULT_MINUTES}
    cases = " ".join(f"{name}) sleep {minutes * SECONDS_PER_MINUTE} ;;" for name, minutes in minutes_by_pattern.items())
    script = WORKER_SCRIPT.format(sleep_cases=cases, approve_script=APPROVE_SCRIPT)
    worker = {"agent": "command", "command": ["sh", "-c", script], "count": 4, "roles": ROLES}
    worker["env"] = {"NOTES": str(project.records_directory)}
    config = {
        "project": {"checks": ["python -m unittest -v"]},
        "sandbox": {"writable": [str(project.records_directory)]},
        "limits": {"slow_suite_seconds": SECONDS_PER_MINUTE, **limits},  # the default is one minute
        "workers": [worker | {"name": name} for name in ("first", "second")],
    }
    project.config_path.write_text(tomli_w.dumps(config))


def run_goal(graph, rejected_step_ids=(), executable=COCKPIT_EXECUTABLE, **limits):
    """Run `GOAL`, for which the planner answers with `graph`. The first review of each `rejected_step_ids` rejects."""
    with BenchmarkProject(executable=executable) as project:
        _create_project_files(project)
        _write_goal_config(project, limits)
        steps = []
        for step_id, dependencies in graph.items():
            files = [f"app/{step_id}.py", f"tests/test_{step_id}.py"]
            steps.append(make_step(step_id, *dependencies, kind="feature", files=files))
            (project.records_directory / f"test_{step_id}.py").write_text(TEST_TEMPLATE.format(name=step_id))
        for step_id in rejected_step_ids:
            (project.records_directory / f"defect-{step_id}").touch()
        (project.records_directory / "plan.json").write_text(json.dumps({"objective": GOAL, "steps": steps}))
        start_time = time.time()
        project.run_cli("--batch", "--json", "--yes", GOAL)
        # The exit may wait up to 15 s for mutants. That limit is not scaled, and the branch is already verified.
        [verified_time] = (event["time"] for event in project.read_events() if "verified the goal" in event["text"])
        landed_text = project.run_git("show", *(f"cockpit/r1:app/{step_id}.py" for step_id in graph))
        assert landed_text == "VALUE = 1\n" * len(graph), f"the branch has a defect:\n{landed_text}"
        lines = (project.records_directory / "times").read_text().splitlines()
        return GoalResult((verified_time - start_time) / SECONDS_PER_MINUTE, Counter(line.split()[0] for line in lines))


def _measure_goal(label, graph, minutes_target="", dispatch_target=""):
    """Yield the duration and the dispatch count of `graph`, and the speedup over one agent."""
    one_agent_minutes = MINUTES_BY_SPECIALIST["planner"] + len(graph) * MINUTES_BY_SPECIALIST["coder"]
    one_agent_minutes += MINUTES_BY_SPECIALIST["verifier"]
    with ThreadPoolExecutor() as executor:
        released_future = RELEASED_EXECUTABLE and executor.submit(run_goal, graph, executable=RELEASED_EXECUTABLE)
        result = run_goal(graph)
    yield f"{label}: to a verified branch", result.minutes, "simulated min", minutes_target
    yield f"{label}: dispatches", result.dispatch_counts.total(), "", dispatch_target
    speedup_target = "" if minutes_target else "3"
    speedup = one_agent_minutes / result.minutes
    yield f"{label}: one agent's {one_agent_minutes} min over Cockpit's", speedup, "×", speedup_target
    if released_future:
        yield f"{label}: released build", released_future.result().minutes, "simulated min", ""
        yield f"{label}: released build's dispatches", released_future.result().dispatch_counts.total(), "", ""


def measure_feature_goal():
    yield from _measure_goal("Feature goal", FEATURE_GRAPH, "25", "15")


def measure_layered_goal():
    yield from _measure_goal("24-step goal", LAYERED_GRAPH)


def select_rejected_steps(seed):
    rng = random.Random(seed)
    return [step_id for step_id in FEATURE_GRAPH if rng.random() < REJECTION_RATE]


def measure_rejections():
    """Run the feature goal for each seed and variant. The runs mostly sleep, so `CONCURRENT_RUN_COUNT` overlap."""
    variants = {"Cockpit": {}, "`stack_depth = 0`": {"stack_depth": 0}}
    if RELEASED_EXECUTABLE:
        variants["released build"] = {"executable": RELEASED_EXECUTABLE}
    futures = {name: [] for name in variants}
    with ThreadPoolExecutor(CONCURRENT_RUN_COUNT) as executor:
        for seed in SEEDS:
            for name, options in variants.items():
                futures[name].append(executor.submit(run_goal, FEATURE_GRAPH, select_rejected_steps(seed), **options))
                time.sleep(1)  # simultaneous starts would compete for the CPU
    label = f"Feature goal with {REJECTION_RATE:.0%} rejected, mean of {len(SEEDS)} seeds"
    minutes, coder_minutes = {}, {}
    for name in variants:
        results = [future.result() for future in futures[name]]
        minutes[name] = mean(result.minutes for result in results)
        coder_minutes[name] = MINUTES_BY_SPECIALIST["coder"] * mean(item.dispatch_counts["coder"] for item in results)
        yield f"{label}: {name}", minutes[name], "simulated min", ""
        yield f"{label}: {name}, coder time", coder_minutes[name], "simulated min", ""
        yield f"{label}: {name}, dispatches", mean(result.dispatch_counts.total() for result in results), "", ""
    extra_percent = 100 * (coder_minutes["Cockpit"] / coder_minutes["`stack_depth = 0`"] - 1)
    yield f"{label}: extra coder time from stacking", extra_percent, "%", "at most 10"
    if RELEASED_EXECUTABLE:
        speedup = minutes["released build"] / minutes["Cockpit"]
        yield f"{label}: released build's time over Cockpit's", speedup, "×", "1.6"
