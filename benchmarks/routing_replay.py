"""A replay of the real router on recorded SWE-bench outcomes and costs, from `OpenHands/openhands-index-results`.

The data has one run of each model on each task, so a second attempt by the same model is skipped: it is neither paid
for nor able to succeed. "Best alone" is therefore a single attempt.
"""

import argparse
import json
import random
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from routing import MAX_ATTEMPTS, PolicyResult, RouterPolicy, StaticPolicy, compute_mean_result

from cockpit_tui.records.base import TIERS

RESULTS_PATH_TEMPLATE = "{}/instance_results/swe-bench.json"
# Each pool has one directory for each of `TIERS`, or None. The tiers follow the vendors' product lines, not the scores.
POOLS = {
    "Claude Code: Sonnet 4.5, Opus 4.7": (
        None,
        "alternative_agents/acp-claude/claude-sonnet-4-5",
        "alternative_agents/acp-claude/claude-opus-4-7",
    ),
    "Gemini CLI: 3 Flash, 3.1 Pro": (
        None,
        "alternative_agents/acp-gemini/Gemini-3-Flash",
        "alternative_agents/acp-gemini/Gemini-3.1-Pro",
    ),
    "GPT-5.4, GPT-5.5": (None, "results/GPT-5.4", "results/GPT-5.5"),
    "Gemini 3 Flash, GPT-5.4, Opus 4.7": ("results/Gemini-3-Flash", "results/GPT-5.4", "results/claude-opus-4-7"),
    "MiniMax M3, Sonnet 4.5, Fable 5": ("results/MiniMax-M3", "results/claude-sonnet-4-5", "results/claude-fable-5"),
    "Nemotron 3 Nano, Kimi K2.6, GPT-5.5": ("results/Nemotron-3-Nano", "results/Kimi-K2.6", "results/GPT-5.5"),
}


class RecordedModel(NamedTuple):
    name: str
    tier: str
    outcomes: dict[str, PolicyResult]
    """By task id. `pass_rate` is 0 or 1."""


def load_model(results_directory, name, tier):
    """Read the outcomes of `name` under `results_directory`, without the tasks that have no result or no cost."""
    records = json.loads((results_directory / RESULTS_PATH_TEMPLATE.format(name)).read_bytes())
    outcomes = {
        task_id: PolicyResult(float(record["resolved"]), record["cost"])
        for task_id, record in records.items()
        if record.get("resolved") is not None and record.get("cost")
    }
    return RecordedModel(name, tier, outcomes)


class ReplayedRouterPolicy(RouterPolicy):
    """The router, which learns each recorded cost. The data has no durations, so all are equal."""

    def record_outcome(self, task, model, attempt_index, has_passed):
        cost_usd = model.outcomes[task.task_id].cost_usd
        self.store_dispatch(task.kind, model.name, attempt_index, has_passed, cost_usd=cost_usd, seconds=1)


def replay_policy(policy, task_ids):
    """Return the mean result of `policy` on `task_ids`, in that order."""
    results = []
    for index, task_id in enumerate(task_ids):
        task = SimpleNamespace(index=index, task_id=task_id, kind="bug")
        failed_names, has_passed, cost_usd = [], False, 0.0
        while not has_passed and len(failed_names) < MAX_ATTEMPTS:
            model = policy.select_model(task, failed_names)
            if model.name not in failed_names:
                outcome = model.outcomes[task_id]
                has_passed, cost_usd = bool(outcome.pass_rate), cost_usd + outcome.cost_usd
                policy.record_outcome(task, model, len(failed_names), has_passed)
            failed_names.append(model.name)
        results.append(PolicyResult(float(has_passed), cost_usd))
    return compute_mean_result(results)


def replay_pool(pool, seed_count, profile="balanced"):
    """Return the number of tasks that every model of `pool` has, and the result of each policy on them."""
    task_ids = sorted(set.intersection(*(set(model.outcomes) for model in pool)))
    router_results = []
    for seed in range(seed_count):
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
            shuffled_ids = random.Random(seed).sample(task_ids, len(task_ids))
            router_results.append(replay_policy(ReplayedRouterPolicy(pool, profile, connection), shuffled_ids))

    def replay_order(models):
        policy = StaticPolicy(lambda task, failed_names: models[min(len(failed_names), len(models) - 1)])
        return replay_policy(policy, task_ids)

    return len(task_ids), {
        "Cockpit": compute_mean_result(router_results),
        "best alone": max(replay_order([model]) for model in pool),
        "lowest tier alone": replay_order(pool[:1]),
        "ascending": replay_order(pool),
        "descending": replay_order(pool[::-1]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results_directory", type=Path, help="a clone of OpenHands/openhands-index-results")
    parser.add_argument("--seeds", type=int, default=5, help="the number of task orders")
    parser.add_argument("--profile", choices=["quality", "balanced", "budget"], default="balanced")
    options = parser.parse_args()
    try:
        pools = {
            label: [
                load_model(options.results_directory, name, tier)
                for name, tier in zip(names, TIERS, strict=True)
                if name
            ]
            for label, names in POOLS.items()
        }
    except (OSError, ValueError) as error:
        parser.error(f"results_directory is not a clone of OpenHands/openhands-index-results: {error}")
    for index, (label, pool) in enumerate(pools.items()):
        task_count, results = replay_pool(pool, options.seeds, options.profile)
        if not index:
            print(f"| Pool | Tasks | {' | '.join(results)} | ÷ best alone |\n{'|---' * (len(results) + 3)}|")
        cells = (f"{result.pass_rate:.1%}, ${result.cost_usd:.2f}" for result in results.values())
        cost_ratio = results["Cockpit"].cost_usd / results["best alone"].cost_usd
        print(f"| {label} | {task_count} | {' | '.join(cells)} | {cost_ratio:.2f} |")


if __name__ == "__main__":
    main()
