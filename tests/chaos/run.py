"""Run a plan with faulty workers, kill and resume Cockpit repeatedly, and check the invariants independently."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from mutations import MUTATIONS_BY_GATE
from scenario import Scenario
from trial import Trial, copy_source


def run_chaos_trial(scenario, output_directory):
    """Run `scenario` and print a report. Return whether every kill occurred and no invariant was violated."""
    result = Trial(scenario, output_directory / "trial", copy_source(output_directory / "source")).run_scenario()
    dispatch_count = result.behavior_counts.total()
    fault_count = dispatch_count - result.behavior_counts["normal"]
    print(
        f"Seed {scenario.seed}: {scenario.task_count} tasks, {result.kill_count} kills, {result.duration_seconds:.0f} s"
    )
    print(f"{fault_count} of {dispatch_count} dispatches had a fault, and {result.conflict_count} resolved a conflict")
    print(f"{result.stacked_dispatch_count} dispatches were stacked on unmerged work")
    print(", ".join(f"{behavior} {count}" for behavior, count in sorted(result.behavior_counts.items())))
    print("User actions:", ", ".join(f"{action} {count}" for action, count in result.user_action_counts.items()))
    for category, messages in result.violations.items():
        print(f"{len(messages):5} {category}")
        for message in messages[:5]:
            print(f"        {message}")
    if result.kill_count < scenario.kill_count:
        print(f"The run ended after {result.kill_count} of {scenario.kill_count} kills.")
    return not any(result.violations.values()) and result.kill_count == scenario.kill_count


def run_mutation_trials(gates, seed, output_directory):
    """Return whether the scenario of each of `gates` has no violation with the gate, and the expected one without."""
    original_source = copy_source(output_directory / "source")
    for gate in gates:  # before any trial, so that a stale patch fails immediately
        MUTATIONS_BY_GATE[gate].apply_patches(shutil.copytree(original_source, output_directory / gate / "source"))
    has_passed = True
    for gate in gates:
        mutation, directory = MUTATIONS_BY_GATE[gate], output_directory / gate
        scenario, category = mutation.build_scenario(seed), mutation.expected_violation
        original_violations = Trial(scenario, directory / "on", original_source).run_scenario().violations
        mutant_violations = Trial(scenario, directory / "off", directory / "source").run_scenario().violations
        if error := find_mutation_trial_error(category, original_violations, mutant_violations):
            has_passed, outcome = False, f"FAILED, {error}"
        else:
            messages = mutant_violations[category]
            outcome = f"{len(messages)} {category}, such as: {messages[0].splitlines()[0]:.90}"
        print(f"{gate:22} {outcome}", flush=True)
    return has_passed


def find_mutation_trial_error(expected_category, original_violations, mutant_violations):
    """Return why the two trials do not prove that the gate prevents `expected_category`, or None."""
    if original_messages := [message for messages in original_violations.values() for message in messages]:
        return f"with the gate on: {original_messages[0]}"
    if mutant_violations["crashes"] or not mutant_violations[expected_category]:
        first_messages = {category: messages[0] for category, messages in mutant_violations.items() if messages}
        return f"with the gate off: expected {expected_category!r} and no crash, got {first_messages}"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"seed": Scenario.seed, "tasks": Scenario.task_count, "kills": Scenario.kill_count}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="default: %(default)s")
    parser.add_argument(
        "--gates-off",
        nargs="*",
        choices=MUTATIONS_BY_GATE,
        metavar="GATE",
        help=f"disable each gate in turn, and require a violation (default: {', '.join(MUTATIONS_BY_GATE)})",
    )
    args = parser.parse_args()
    output_directory = Path(tempfile.mkdtemp(prefix="cockpit-chaos-")).resolve()
    if args.gates_off is None:
        has_passed = run_chaos_trial(Scenario(args.seed, args.tasks, args.kills), output_directory)
    else:
        has_passed = run_mutation_trials(args.gates_off or list(MUTATIONS_BY_GATE), args.seed, output_directory)
    if not has_passed:
        sys.exit(f"Failed. The repository, the journal and Cockpit's output are kept in {output_directory}")
    shutil.rmtree(output_directory)
    print("Passed.")


if __name__ == "__main__":
    main()
