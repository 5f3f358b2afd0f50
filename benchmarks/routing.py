"""A seeded simulation of the real router and workspace, over workers with hidden skills and prices.

Each task has a hidden difficulty, size and affinity for each model. A retry is therefore harder than a first attempt,
especially for the model that failed. Every policy is evaluated on the same tasks.
"""

import argparse
import math
import random
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from routing_pools import HELD_OUT_POOLS, MEAN_DIFFICULTY_BY_KIND, TUNING_POOLS

from cockpit_tui.pm.routing.router import Router, WorkerRequirements
from cockpit_tui.records.config import Config, LimitsConfig
from cockpit_tui.records.dispatch import Request, Snapshot, Specialist, Usage
from cockpit_tui.records.rows import Dispatch
from cockpit_tui.workers.worker import Worker
from cockpit_tui.workspace.migrations import MIGRATIONS
from cockpit_tui.workspace.transaction import Transaction

MAX_ATTEMPTS = LimitsConfig().attempts
TASKS_PER_RUN = 50
TASK_KINDS = list(MEAN_DIFFICULTY_BY_KIND)
DIFFICULTY_STDDEV, AFFINITY_STDDEV = 1.0, 1.0
DURATION_SECONDS_BY_TIER = {"fast": 60, "standard": 120, "strong": 240}


@dataclass(frozen=True)
class SimulatedTask:
    index: int
    kind: str
    is_second_half: bool
    size: float
    """The factor on a dispatch's cost and duration. Its mean is 1."""
    pass_probabilities: dict[str, float]
    """The probability that one attempt passes, by model name."""
    random_draws: list[float]
    """One uniform sample per attempt. The attempt passes if it is below the pass probability."""


class PolicyResult(NamedTuple):
    pass_rate: float
    cost_usd: float
    """The mean cost per task, including the tasks that fail."""


def generate_task(rng, pool, task_kind, is_second_half, index=0):
    skills = {model.name: model.get_skill(task_kind, is_second_half) + rng.gauss(0, AFFINITY_STDDEV) for model in pool}
    difficulty = rng.gauss(MEAN_DIFFICULTY_BY_KIND[task_kind], DIFFICULTY_STDDEV)
    return SimulatedTask(
        index,
        task_kind,
        is_second_half,
        size=rng.lognormvariate(-0.125, 0.5),
        pass_probabilities={name: 1 / (1 + math.exp(difficulty - skill)) for name, skill in skills.items()},
        random_draws=[rng.random() for _ in range(MAX_ATTEMPTS)],
    )


class StaticPolicy:
    """A policy that does not learn. `select_model` maps a task and the names of its failed models to a model."""

    def __init__(self, select_model):
        self.select_model = select_model

    def record_outcome(self, task, model, attempt_index, has_passed):
        pass


class RouterPolicy:
    """Cockpit's router, which sees only the tiers and the stored dispatches. Each run creates a new `Router`."""

    def __init__(self, pool, profile, connection):
        for migration in MIGRATIONS:
            migration(connection)
        workers = [{"name": model.name, "agent": "command", "command": ["true"], "tier": model.tier} for model in pool]
        self._config = Config.model_validate({"workers": workers, "routing": {"profile": profile}})
        self._workers = {worker.name: Worker(worker, Path()) for worker in self._config.workers}
        self._models_by_name = {model.name: model for model in pool}
        self._transaction = Transaction(connection)

    def select_model(self, task, failed_names):
        if not failed_names and task.index % TASKS_PER_RUN == 0:
            self._router = Router(self._config, self._workers, self._transaction)
        requirements = WorkerRequirements(
            "coder",
            "standard",
            task.kind,
            is_task_work=True,
            failed_workers=tuple(failed_names),
            is_last_attempt=len(failed_names) + 1 == MAX_ATTEMPTS,
        )
        eligible_workers = self._router.find_eligible_workers(requirements, token_count=1000)
        preferred_workers = self._router.filter_preferred_workers(requirements, eligible_workers)
        worker, _ = self._router.select_worker(requirements, preferred_workers)
        return self._models_by_name[worker.name]

    def record_outcome(self, task, model, attempt_index, has_passed):
        version = 2 if task.is_second_half and model.skill_shift and not model.reports_old_version else 1
        self.store_dispatch(
            task.kind,
            model.name,
            attempt_index,
            has_passed,
            cost_usd=model.price_usd * task.size,
            seconds=DURATION_SECONDS_BY_TIER[model.tier] * task.size,
            version=version,
        )

    def store_dispatch(self, task_kind, model_name, attempt_index, has_passed, *, cost_usd, seconds, version=1):
        coder, start = Specialist(name="coder", role="coder"), Snapshot(commit="", base="")
        dispatch = Dispatch(
            status="done",
            call="",
            digest="",
            kind=task_kind,
            worker=model_name,
            identity=self._workers[model_name].identity,
            seat=0,
            reason="",
            created=0,
            ended=seconds,
            usage=Usage(cost_usd=cost_usd, model=f"{model_name}-{version}"),
            verified=has_passed,
            request=Request(specialist=coder, start=start, attempt=attempt_index + 1),
        )
        self._transaction.add_row(dispatch)


def evaluate_policy(policy, tasks):
    """Return the mean result of `policy`. It learns from sampled outcomes, and is scored by their expected value."""
    results = []
    for task in tasks:
        models, failure_probability, cost_usd = [], 1, 0
        for _ in range(MAX_ATTEMPTS):
            model = policy.select_model(task, [failed_model.name for failed_model in models])
            models.append(model)
            cost_usd += failure_probability * model.price_usd * task.size
            failure_probability *= 1 - task.pass_probabilities[model.name]
        results.append(PolicyResult(1 - failure_probability, cost_usd))  # less variance than the sampled outcome
        for attempt_index, model in enumerate(models):
            has_passed = task.random_draws[attempt_index] < task.pass_probabilities[model.name]
            policy.record_outcome(task, model, attempt_index, has_passed)
            if has_passed:
                break
    return compute_mean_result(results)


def compute_expected_results(pool, sample_count):
    """Return the expected result of every order of attempts, by (task kind, is_second_half) and then by order."""
    rng, expected_results = random.Random("expectations"), {}
    for case in product(TASK_KINDS, (False, True)):
        tasks = [generate_task(rng, pool, *case) for _ in range(sample_count)]
        # For each order of model names: the probability that each task is still failing, and the mean cost so far.
        states_by_order = {(): ([1.0] * sample_count, 0.0)}
        for _ in range(MAX_ATTEMPTS):
            states_by_order = {
                (*order, model.name): _add_attempt(model, tasks, *state)
                for order, state in states_by_order.items()
                for model in pool
            }
        expected_results[case] = {
            order: PolicyResult(1 - fmean(failure_probabilities), cost_usd)
            for order, (failure_probabilities, cost_usd) in states_by_order.items()
        }
    return expected_results


def _add_attempt(model, tasks, failure_probabilities, cost_usd):
    """Return the `failure_probabilities` of `tasks` and the mean `cost_usd` after one more attempt by `model`."""
    new_probabilities = [
        probability * (1 - task.pass_probabilities[model.name])
        for probability, task in zip(failure_probabilities, tasks, strict=True)
    ]
    return new_probabilities, cost_usd + model.price_usd * fmean(failure_probabilities)


def find_optimal_orders(expected_results, target_pass_rate):
    """Return the oracle's order for each case: the cheapest that reach `target_pass_rate` on average.

    The oracle knows the skills and the prices, but not the difficulty of a task.
    """

    def select_best_order(results_by_order, pass_value_usd):
        utilities = {
            order: pass_value_usd * result.pass_rate - result.cost_usd for order, result in results_by_order.items()
        }
        return max(utilities, key=utilities.get)

    for step in range(400):
        pass_value_usd = 0.01 * 1.05**step
        orders = {case: select_best_order(results, pass_value_usd) for case, results in expected_results.items()}
        if fmean(expected_results[case][order].pass_rate for case, order in orders.items()) >= target_pass_rate:
            break
    return orders


def build_static_policies(pool, sample_count):
    """Return the baseline policies for `pool`, by name."""
    expected_results = compute_expected_results(pool, sample_count)
    models_by_name = {model.name: model for model in pool}
    single_model_pass_rates = {
        name: fmean(results[(name,) * MAX_ATTEMPTS].pass_rate for results in expected_results.values())
        for name in models_by_name
    }
    strongest_model = max(pool, key=lambda model: single_model_pass_rates[model.name])
    cheapest_model = min(pool, key=lambda model: model.price_usd)
    optimal_orders = find_optimal_orders(expected_results, single_model_pass_rates[strongest_model.name])

    def select_optimal_model(task, failed_names):
        return models_by_name[optimal_orders[task.kind, task.is_second_half][len(failed_names)]]

    return {
        "strongest": StaticPolicy(lambda task, failed_names: strongest_model),
        "oracle": StaticPolicy(select_optimal_model),
        "round-robin": StaticPolicy(lambda task, failed_names: pool[(task.index + len(failed_names)) % len(pool)]),
        "cheapest": StaticPolicy(lambda task, failed_names: cheapest_model),
    }


def simulate_policies(pool, task_count, seed_count, profile="balanced", sample_count=2000):
    """Return the mean result by policy. Each seed starts without history, so the cost of learning is included."""
    static_policies, seed_results = build_static_policies(pool, sample_count), []
    for seed in range(seed_count):
        rng = random.Random(f"tasks {seed}")
        tasks = [
            generate_task(rng, pool, rng.choice(TASK_KINDS), index >= task_count / 2, index)
            for index in range(task_count)
        ]
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
            policies = {"Cockpit": RouterPolicy(pool, profile, connection), **static_policies}
            seed_results.append({name: evaluate_policy(policy, tasks) for name, policy in policies.items()})
    return compute_means_by_policy(seed_results)


def compute_mean_result(results):
    return PolicyResult(fmean(result.pass_rate for result in results), fmean(result.cost_usd for result in results))


def compute_means_by_policy(simulations):
    """Return the mean result by policy. Each of `simulations` maps the policy names to their results."""
    return {policy: compute_mean_result([results[policy] for results in simulations]) for policy in simulations[0]}


def list_missed_targets(results_by_policy):
    """Return the names of the targets that Cockpit misses."""
    cockpit, strongest, oracle = (results_by_policy[policy] for policy in ("Cockpit", "strongest", "oracle"))
    is_met_by_target = {
        "rate": cockpit.pass_rate >= strongest.pass_rate,
        "half": cockpit.cost_usd <= strongest.cost_usd / 2,
        "20%": cockpit.cost_usd <= oracle.cost_usd * 1.2,
    }
    return [target for target, is_met in is_met_by_target.items() if not is_met]


def format_table_row(label, results_by_policy):
    cells = [label, *(f"{result.pass_rate:.2%}, ${result.cost_usd:.2f}" for result in results_by_policy.values())]
    for baseline in ("strongest", "oracle"):
        cells.append(f"{results_by_policy['Cockpit'].cost_usd / results_by_policy[baseline].cost_usd:.2f}")
    cells.append(", ".join(list_missed_targets(results_by_policy)) or "none")
    return f"| {' | '.join(cells)} |"


def print_results_table(title, pools, options):
    results_by_pool = {
        name: simulate_policies(pool, options.tasks, options.seeds, options.profile) for name, pool in pools.items()
    }
    # The oracle's cost selects these pools, so that the selection does not depend on Cockpit's result.
    feasible_results_by_pool = {
        name: results
        for name, results in results_by_pool.items()
        if results["oracle"].cost_usd <= results["strongest"].cost_usd / 2
    }
    policies = next(iter(results_by_pool.values())).keys()
    headers = ["Pool", *policies, "÷ strongest", "÷ oracle", "Targets missed"]
    print(f"\n{title} (simulated): rate of verified tasks, and cost per task\n")
    print(f"| {' | '.join(headers)} |\n{'|---' * len(headers)}|")
    for name, results in results_by_pool.items():
        print(format_table_row(name if name in feasible_results_by_pool else f"{name} †", results))
    for label, group in (("all", results_by_pool), ("without †", feasible_results_by_pool)):
        print(format_table_row(f"**Mean of {len(group)}, {label}**", compute_means_by_policy(list(group.values()))))
    passing_pool_count = sum(not list_missed_targets(results) for results in results_by_pool.values())
    print(f"\nAll three targets are met on {passing_pool_count} of {len(results_by_pool)} pools.")
    print("† Even the oracle, which knows the skills, cannot halve the cost here.")


def benchmark_router(dispatch_count=100_000):
    """Print the CPU time per selection, with `dispatch_count` dispatches in an in-memory workspace."""
    pool, rng = TUNING_POOLS["three tiers"], random.Random("speed")
    tasks = [generate_task(rng, pool, rng.choice(TASK_KINDS), False, index) for index in range(TASKS_PER_RUN)]
    durations_ms = []
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        policy = RouterPolicy(pool, "balanced", connection)
        for _ in range(dispatch_count):
            policy.record_outcome(rng.choice(tasks), rng.choice(pool), attempt_index=0, has_passed=rng.random() < 0.8)
        for task in tasks:
            start_time = time.process_time()
            model = policy.select_model(task, [])
            durations_ms.append((time.process_time() - start_time) * 1000)
            policy.record_outcome(task, model, attempt_index=0, has_passed=True)
    print(
        f"{dispatch_count:,} stored dispatches: {durations_ms[0]:.0f} ms for the first selection, "
        f"then {fmean(durations_ms[1:]):.1f} ms each."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000, help="the number of tasks per pool and seed")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--profile", choices=["quality", "balanced", "budget"], default="balanced")
    parser.add_argument("--pools", choices=["tuned", "held-out", "both"], default="both")
    parser.add_argument("--speed", action="store_true", help="only measure the router's CPU time on a long history")
    options = parser.parse_args()
    if options.speed:
        benchmark_router()
        return
    if options.pools != "held-out":
        print_results_table("Pools that the router was tuned on", TUNING_POOLS, options)
    if options.pools != "tuned":
        print_results_table("Held-out pools", HELD_OUT_POOLS, options)


if __name__ == "__main__":
    main()
