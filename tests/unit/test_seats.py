"""Properties of the seat allocator: ordering, absence of starvation, and the dispatch and budget limits."""

import asyncio
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cockpit_tui.pm.routing.budget import Budget
from cockpit_tui.pm.routing.router import Router, WorkerRequirements
from cockpit_tui.pm.routing.seats import SeatAllocator
from cockpit_tui.records.config import Config
from cockpit_tui.records.errors import RunPausedError
from cockpit_tui.records.rows import Run
from cockpit_tui.workers.worker import Worker
from cockpit_tui.workspace.store import Workspace

ROLES = ["coder", "reviewer"]
# Each worker is (roles, seat count). The first has every role, so that every request can be served.
POOLS = st.lists(st.tuples(st.sampled_from([["coder"], ["reviewer"], ROLES]), st.integers(1, 3)), max_size=3).map(
    lambda other_workers: [(ROLES, 1), *other_workers]
)
# Each request is (role, priority, duration in event loop iterations).
REQUESTS = st.lists(st.tuples(st.sampled_from(ROLES), st.integers(0, 9), st.integers(0, 5)), min_size=1, max_size=30)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("workspace"))
    yield workspace
    workspace.db.close()


class InMemoryRunBudget(Budget):
    """A budget whose run is not stored, so that spending takes no event loop iteration and no disk write."""

    def __init__(self, workers, workspace, limits, run):
        self._run = run
        super().__init__(workers, workspace, limits, run.key)

    def get_run(self):
        return self._run


async def serve_requests(workspace, pool, requests, *, dispatch_limit=1000, budget_usd=None):
    """Return the indexes of the `requests` that got a seat, in order, and the run.

    With `budget_usd`, each request spends its allowance.
    """
    worker_configs = [
        {"name": str(index), "agent": "command", "command": ["true"], "roles": roles, "count": seat_count}
        for index, (roles, seat_count) in enumerate(pool)
    ]
    config = Config(workers=worker_configs, limits={"dispatches": dispatch_limit})
    workers = {worker_config.name: Worker(worker_config, workspace.directory) for worker_config in config.workers}
    for worker in workers.values():
        worker.capabilities = replace(worker.capabilities, is_metered=budget_usd is not None, is_stoppable=True)
    run = Run(key="r1", goal="", base="", budget_usd=budget_usd or 0)
    budget = InMemoryRunBudget(workers, workspace, config.limits, run)
    allocator = SeatAllocator(Router(config, workers, workspace), config.limits)
    served_indexes, holder_counts = [], Counter()

    async def hold_seat(index, role, priority, iteration_count):
        async with allocator.acquire_seat(budget, WorkerRequirements(role, "standard"), 1, (0, priority)) as seat:
            served_indexes.append(index)
            holder_counts[seat.worker.name, seat.number] += 1
            assert role in seat.worker.config.roles and seat.number < seat.worker.config.count
            assert max(holder_counts.values()) == 1
            assert budget.reserved_usd <= run.budget_usd - run.cost_usd + 1e-6
            for _ in range(iteration_count):
                await asyncio.sleep(0)
            run.cost_usd += seat.reservation.allowance_usd or 0
            holder_counts[seat.worker.name, seat.number] -= 1

    async with asyncio.timeout(60):
        coroutines = (hold_seat(index, *request) for index, request in enumerate(requests))
        results = await asyncio.gather(*coroutines, return_exceptions=True)
    assert all(result is None or isinstance(result, RunPausedError) for result in results), results
    assert results.count(None) == len(served_indexes) and not budget.reservations
    return served_indexes, run


@given(pool=POOLS, requests=REQUESTS)
async def test_every_request_is_served_by_priority_and_then_by_arrival(workspace, pool, requests):
    served_indexes, _ = await serve_requests(workspace, pool, requests)
    assert sorted(served_indexes) == list(range(len(requests)))
    for role in ROLES:
        order = [(requests[index][1], index) for index in served_indexes if requests[index][0] == role]
        assert order == sorted(order)


@given(pool=POOLS, requests=REQUESTS, dispatch_limit=st.integers(1, 30))
async def test_dispatch_limit_is_reached_and_never_exceeded(workspace, pool, requests, dispatch_limit):
    served_indexes, _ = await serve_requests(workspace, pool, requests, dispatch_limit=dispatch_limit)
    assert len(served_indexes) == min(dispatch_limit, len(requests))


@given(pool=POOLS, requests=REQUESTS, budget_usd=st.floats(0.01, 50))
async def test_total_reservations_never_exceed_the_budget(workspace, pool, requests, budget_usd):
    served_indexes, run = await serve_requests(workspace, pool, requests, budget_usd=budget_usd)
    assert 0 < run.cost_usd <= budget_usd + 1e-6
    assert len(served_indexes) == len(requests) or run.cost_usd == pytest.approx(budget_usd)
