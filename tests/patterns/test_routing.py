"""The router on a real workspace, in isolation and in complete runs."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from harness import WRITE_TASK_FILE_SCRIPT, build_answer_script, make_step, make_worker
from pattern_helpers import read_table_rows

from cockpit_tui.pm.routing.history import MAX_DISPATCHES_PER_IDENTITY, compute_routing_statistics
from cockpit_tui.pm.routing.router import Router, WorkerRequirements
from cockpit_tui.records.config import Config
from cockpit_tui.records.dispatch import Request, Snapshot, Specialist, Usage
from cockpit_tui.records.rows import Dispatch
from cockpit_tui.workers.worker import Worker
from cockpit_tui.workspace.migrations import MIGRATIONS
from cockpit_tui.workspace.transaction import Transaction

PRICE_USD_BY_TIER = {"fast": 0.1, "standard": 0.3, "strong": 1.0}
TIERS = list(PRICE_USD_BY_TIER)
CODER_REQUEST = Request(specialist=Specialist(name="coder", role="coder"), start=Snapshot(commit="", base=""))


class RoutedPool:
    """A router over one worker per tier. Each worker is named after its tier."""

    def __init__(self, connection):
        for migration in MIGRATIONS:
            migration(connection)
        self.transaction = Transaction(connection)
        self.last_reason = None
        self.restart_router()

    def restart_router(self, profile="balanced", **vendors_by_tier):
        defaults = {"agent": "command", "command": ["true"], "roles": ["coder", "planner", "reviewer"]}
        workers = [defaults | {"name": tier, "tier": tier, "vendor": vendors_by_tier.get(tier, "")} for tier in TIERS]
        config = Config.model_validate({"workers": workers, "routing": {"profile": profile}})
        self.workers = {worker_config.name: Worker(worker_config, Path()) for worker_config in config.workers}
        self.router = Router(config, self.workers, self.transaction)

    def record_outcomes(self, name, verified, count=1, task_kind="bug", model="one", seconds=10, cost_usd=None):
        """Store `count` finished dispatches of the worker `name`."""
        dispatch = Dispatch(
            status="done",
            call="",
            digest="",
            kind=task_kind,
            worker=name,
            identity=self.workers[name].identity,
            seat=0,
            reason="",
            created=0,
            ended=seconds,
            usage=Usage(cost_usd=cost_usd or PRICE_USD_BY_TIER[name], model=model),
            request=CODER_REQUEST,
        )
        for _ in range(count):
            self.transaction.update_row(self.transaction.add_row(dispatch), verified=verified)

    def list_preferred_names(self, requirements=None, waiting_count=1):
        requirements = requirements or make_coder_requirements()
        workers = self.router.filter_preferred_workers(requirements, list(self.workers.values()), waiting_count)
        return [worker.name for worker in workers]

    def select_worker_name(self, requirements=None, **fields):
        """Select a worker for `requirements`, or for a coder's task with `fields`, and set `last_reason`."""
        requirements = requirements or make_coder_requirements(**fields)
        preferred_workers = [self.workers[name] for name in self.list_preferred_names(requirements)]
        worker, self.last_reason = self.router.select_worker(requirements, preferred_workers)
        return worker.name


def make_coder_requirements(task_kind="bug", **fields):
    return WorkerRequirements("coder", "standard", task_kind, is_task_work=True, **fields)


@pytest.fixture
def pool():
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        yield RoutedPool(connection)


@pytest.mark.parametrize(
    ("profile", "expected_tier"), [("quality", "strong"), ("balanced", "fast"), ("budget", "fast")]
)
def test_profile_determines_initial_tier(pool, profile, expected_tier):
    pool.restart_router(profile)
    assert pool.select_worker_name() == expected_tier


@pytest.mark.parametrize("profile", ["quality", "balanced", "budget"])
def test_failure_escalates_to_higher_tier(pool, profile):
    pool.restart_router(profile)
    assert pool.select_worker_name(failed_workers=("fast",)) != "fast"
    assert pool.last_reason.startswith("higher tier after fast failed")
    assert pool.select_worker_name(failed_workers=("fast", "standard"), is_last_attempt=True) == "strong"


def test_new_outcomes_immediately_affect_only_their_task_kind(pool):
    assert pool.select_worker_name() == "fast"
    pool.record_outcomes("fast", verified=False, count=6)
    pool.record_outcomes("fast", verified=True, count=6, task_kind="docs")
    assert pool.select_worker_name() == "standard"
    assert pool.select_worker_name(task_kind="docs") == "fast"
    assert "docs: 6 of 6 verified, about $0.10, 10 s" in pool.last_reason


def test_statistics_are_grouped_by_task_kind(pool):
    pool.record_outcomes("fast", verified=False, count=6)
    pool.record_outcomes("fast", verified=True, count=6, task_kind="docs")
    statistics = [
        (row.task_kind, row.attempt_count, row.verified_count, row.mean_seconds, row.mean_cost_usd)
        for row in compute_routing_statistics(pool.transaction)
    ]
    assert statistics == [("bug", 6, 0, 10, pytest.approx(0.1)), ("docs", 6, 6, 10, pytest.approx(0.1))]


def test_measured_cost_and_duration_outweigh_tier(pool):
    for name, seconds, docs_cost_usd in [("fast", 900, 0.3), ("standard", 10, 0.3), ("strong", 900, 0.01)]:
        pool.record_outcomes(name, verified=True, count=40, cost_usd=0.3, seconds=seconds)
        pool.record_outcomes(name, verified=True, count=40, task_kind="docs", cost_usd=docs_cost_usd)
    assert pool.select_worker_name() == "standard"
    assert pool.select_worker_name(task_kind="docs") == "strong"


def test_history_resets_when_alias_resolves_to_new_model(pool):
    pool.record_outcomes("fast", verified=False, count=30)
    assert pool.select_worker_name() == "standard"
    pool.record_outcomes("fast", verified=None, task_kind="reviewer", model="two")
    assert pool.select_worker_name() == "fast"
    pool.restart_router()
    assert pool.select_worker_name() == "fast"


def test_low_rated_worker_is_explored_occasionally(pool):
    pool.record_outcomes("fast", verified=False, count=10)
    selected_names = []
    for index in range(500):
        name = pool.select_worker_name()
        selected_names.append(name)
        pool.record_outcomes(name, verified=name != "fast" and index % 5 != 0)
    assert 1 <= selected_names.count("fast") <= 50


def test_idle_worker_is_skipped_only_if_measured_gain_outweighs_wait(pool):
    assert pool.list_preferred_names() == TIERS
    pool.record_outcomes("fast", verified=False, count=2)
    assert pool.list_preferred_names() == TIERS
    pool.record_outcomes("fast", verified=False, count=8)
    assert "fast" not in pool.list_preferred_names()
    for name in TIERS:
        pool.record_outcomes(name, verified=True, count=30)
    assert "strong" not in pool.list_preferred_names(waiting_count=1)
    assert "strong" in pool.list_preferred_names(waiting_count=4)


def test_planning_waits_for_highest_tier(pool):
    pool.restart_router("budget", fast="b", standard="a", strong="a")
    assert pool.list_preferred_names(WorkerRequirements("planner", "strong", minimum_tier="strong")) == ["strong"]


def test_review_prefers_another_vendor(pool):
    pool.restart_router("budget", fast="b", standard="a", strong="a")
    assert pool.select_worker_name(WorkerRequirements("reviewer", "standard", author="strong")) == "fast"
    assert pool.last_reason == "another vendor"


def test_diverse_selection_takes_highest_tier_then_another_vendor(pool):
    pool.restart_router("budget", fast="b", standard="a", strong="a")
    assert pool.router.select_diverse_workers("coder", 2) == ["strong", "fast"]


def test_query_cost_of_first_selection_does_not_grow_with_history(pool):
    def measure_query_cost():
        """Return the number of SQLite instructions, in hundreds, that a new router's first selection executes."""
        pool.restart_router()
        handler_calls = []
        pool.transaction.db.set_progress_handler(lambda: handler_calls.append(None), 100)
        pool.select_worker_name()
        pool.transaction.db.set_progress_handler(None, 0)
        return len(handler_calls)

    pool.record_outcomes("fast", verified=True, count=MAX_DISPATCHES_PER_IDENTITY)
    initial_cost = measure_query_cost()
    pool.record_outcomes("fast", verified=True, count=MAX_DISPATCHES_PER_IDENTITY)
    assert 0 < measure_query_cost() <= initial_cost * 1.05


def test_run_escalates_after_failure_and_next_run_uses_that_history(repo):
    fast_script = "touch defect; " + build_answer_script({"summary": "Done", "cost_usd": 0.1})
    strong_script = f"rm -f defect; {WRITE_TASK_FILE_SCRIPT}; " + build_answer_script(
        {"summary": "Done", "cost_usd": 0.2}
    )
    repo.write_config(
        make_worker("strong", strong_script, tier="strong"),
        make_worker("fast", fast_script, tier="fast"),
        checks=["test ! -e defect"],
        limits={"stack_depth": 0},  # so that each task is routed with the outcomes of those before it
    )
    assert repo.run_plan(make_step(1), *(make_step(number, number - 1) for number in range(2, 6))).exit_code == 0
    dispatches = read_table_rows(repo, "dispatches")[:2]
    assert [(row["worker"], row["verified"]) for row in dispatches] == [("fast", False), ("strong", True)]
    assert dispatches[1]["reason"].startswith("higher tier after fast failed")

    next_run_task = repo.run_plan(make_step(1)).tasks["1"]
    assert (next_run_task["worker"], next_run_task["attempts"]) == ("strong", 1)


def test_simulated_router_matches_strongest_pass_rate_at_half_the_cost(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import routing

    simulations = [
        routing.simulate_policies(models, task_count=1000, seed_count=1, sample_count=300)
        for models in routing.TUNING_POOLS.values()
    ]
    means = routing.compute_means_by_policy(simulations)
    assert routing.list_missed_targets(means) == [], means
    # Controls: the trivial policies do not meet the targets.
    assert routing.list_missed_targets(means | {"Cockpit": means["round-robin"]})
    assert means["cheapest"].pass_rate < means["Cockpit"].pass_rate
