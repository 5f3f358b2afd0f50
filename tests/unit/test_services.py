"""The per-process services: sharing between runs, serializable executor interfaces, and error logging."""

import asyncio
import shlex
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import pytest
from harness import INTERNAL_ERROR_MARKERS, WRITE_TASK_FILE_SCRIPT, make_reviewer, make_step, make_worker, wait_until

from cockpit_tui.checks.executor import CheckRequest, CheckResult
from cockpit_tui.commands.run_control import cancel_task_or_run, execute_command, set_run_paused
from cockpit_tui.config.loader import load_config
from cockpit_tui.operations.apply import apply_run
from cockpit_tui.operations.options import RunOptions
from cockpit_tui.operations.run_creation import create_run
from cockpit_tui.operations.services import open_services
from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.engine.event_loop import Engine
from cockpit_tui.pm.services import RepositoryServices, WorkerServices
from cockpit_tui.project import Project, open_project
from cockpit_tui.records.config import Config
from cockpit_tui.records.dispatch import DispatchRequest, DispatchResult
from cockpit_tui.records.rows import Dispatch
from cockpit_tui.workers.worker import Worker

RUN_TIMEOUT_SECONDS = 120
# It writes the task's file, then blocks until the test calls `release_workers` for its run.
BLOCKING_SCRIPT = f"""{WRITE_TASK_FILE_SCRIPT}
echo "start $COCKPIT_RUN" >> "$NOTES/events"
until [ -e "$NOTES/release-$COCKPIT_RUN" ]; do sleep 0.05; done
echo "end $COCKPIT_RUN" >> "$NOTES/events"
"""


@dataclass
class InProcessPm:
    """The PM of a repository, in the test's process."""

    project: Project
    config: Config
    repository_services: RepositoryServices
    worker_services: WorkerServices
    task_group: asyncio.TaskGroup

    async def start_plan(self, plan_path):
        """Start a run of the plan at `plan_path`, and return the asyncio task whose result is its final row."""
        run = await create_run(self.project, self.config, RunOptions(plan=Path(plan_path)))
        services = self.repository_services, self.worker_services
        engine = Engine(RunContext(self.project, self.config, run, *services, auto_approve=True))
        return self.task_group.create_task(engine.run_until_idle(RUN_TIMEOUT_SECONDS))

    async def run_plan(self, plan_path):
        return await (await self.start_plan(plan_path))

    def list_dispatch_statuses(self, run_id):
        return [dispatch.status for dispatch in self.project.workspace.list_rows(Dispatch, run=run_id)]


@asynccontextmanager
async def open_pm(repo):
    config = load_config(repo.root, repo.config_path)
    async with (
        open_project(repo.root, create=True) as project,
        open_services(project, config) as services,
        asyncio.TaskGroup() as task_group,
    ):
        yield InProcessPm(project, config, *services, task_group)


def read_worker_events(repo):
    path = repo.records_directory / "events"
    return path.read_text().splitlines() if path.exists() else []


async def wait_for_worker_start(repo, run_id):
    await asyncio.to_thread(wait_until, lambda: f"start {run_id}" in read_worker_events(repo))


def release_workers(repo, *run_ids):
    for run_id in run_ids:
        (repo.records_directory / f"release-{run_id}").touch()


async def test_concurrent_runs_finish_without_exceeding_the_shared_seats(repo, monkeypatch):
    repo.write_config(make_worker("coder1", BLOCKING_SCRIPT, count=2))
    async with open_pm(repo) as pm:
        allocator, seat_requests = pm.worker_services.seat_allocator, []
        acquire_seat = allocator.acquire_seat

        def record_seat_request(*args, **kwargs):
            seat_requests.append(args)
            return acquire_seat(*args, **kwargs)

        monkeypatch.setattr(allocator, "acquire_seat", record_seat_request)
        first_run = await pm.start_plan(repo.write_plan(make_step("a"), make_step("b")))
        second_run = await pm.start_plan(repo.write_plan(make_step("c"), make_step("d")))
        # No worker exits until all four tasks compete for the two seats.
        await asyncio.to_thread(wait_until, lambda: len(seat_requests) == 4 and len(read_worker_events(repo)) >= 2)
        release_workers(repo, "r1", "r2")
        assert [(await run).status for run in (first_run, second_run)] == ["done", "done"]
    active_worker_counts = accumulate(1 if event.startswith("start") else -1 for event in read_worker_events(repo))
    assert max(active_worker_counts) == 2
    assert repo.list_branch_files("cockpit/r1") == {"README.md", "task-a.txt", "task-b.txt"}
    assert repo.list_branch_files("cockpit/r2") == {"README.md", "task-c.txt", "task-d.txt"}


@pytest.mark.parametrize(
    ("action", "expected_status", "expected_dispatch_status"),
    [("pause", "paused", "done"), ("interrupt", "paused", "interrupted"), ("cancel", "cancelled", "interrupted")],
)
async def test_stopping_one_run_does_not_affect_the_running_dispatch_of_another(
    repo, action, expected_status, expected_dispatch_status
):
    repo.write_config(make_worker("coder1", f"{BLOCKING_SCRIPT}touch after-release", count=2))
    async with open_pm(repo) as pm:
        stopped_run = await pm.start_plan(repo.write_plan(make_step("a"), make_step("b", "a")))
        await wait_for_worker_start(repo, "r1")
        other_run = await pm.start_plan(repo.write_plan(make_step("c")))
        await wait_for_worker_start(repo, "r2")
        if action == "pause":
            await execute_command(pm.project.workspace, "r1", set_run_paused, True)
            release_workers(repo, "r1")
        elif action == "cancel":
            await execute_command(pm.project.workspace, "r1", cancel_task_or_run)
        else:
            stopped_run.cancel()
        await asyncio.wait([stopped_run])
        assert pm.project.get_run("r1").status == expected_status
        assert pm.list_dispatch_statuses("r1") == [expected_dispatch_status]
        assert pm.list_dispatch_statuses("r2") == ["running"]
        release_workers(repo, "r2")
        assert (await other_run).status == "done"
        assert pm.list_dispatch_statuses("r2") == ["done"]
    assert repo.list_branch_files("cockpit/r2") == {"README.md", "task-c.txt", "after-release"}


class JsonExecutorProxy:
    """A `DispatchExecutor` or `CheckExecutor` that passes the requests and results of `executor` through JSON."""

    def __init__(self, executor):
        self._executor = executor
        self.round_trips = []
        """Each value, with its decoded copy."""

    async def execute_dispatch(self, request):
        result = await self._executor.execute_dispatch(self._copy_through_json(request, DispatchRequest))
        return self._copy_through_json(result, DispatchResult)

    async def recover_dispatches(self, requests):
        requests = [self._copy_through_json(request, DispatchRequest) for request in requests]
        results = await self._executor.recover_dispatches(requests)
        return [self._copy_through_json(result, DispatchResult) for result in results]

    async def run_check(self, request):
        result = await self._executor.run_check(self._copy_through_json(request, CheckRequest))
        return self._copy_through_json(result, CheckResult)

    def list_values(self, record_type):
        return [copy for _, copy in self.round_trips if isinstance(copy, record_type)]

    def assert_lossless(self):
        for original, copy in self.round_trips:
            if isinstance(original, DispatchRequest):
                # The instructions are serialized only as part of the brief, which a recovery does not need.
                assert not copy.brief or original.specialist.instructions in copy.brief
                original.specialist.instructions = ""
            assert copy == original

    def _copy_through_json(self, value, record_type):
        encoded = value.model_dump_json()
        self.round_trips.append((value.model_copy(deep=True), record_type.model_validate_json(encoded)))
        return record_type.model_validate_json(encoded)


async def test_dispatch_requests_and_results_survive_a_json_round_trip(repo):
    workers = make_worker("unavailable", "exit 75"), make_worker("coder1", f"{WRITE_TASK_FILE_SCRIPT}; echo café 토큰")
    repo.write_config(*workers, make_reviewer())
    async with open_pm(repo) as pm:
        proxy = pm.worker_services.executor = JsonExecutorProxy(pm.worker_services.executor)
        assert (await pm.run_plan(repo.write_plan(make_step(1)))).status == "done"
    proxy.assert_lossless()
    assert any(request.answer_schema for request in proxy.list_values(DispatchRequest))
    assert any(result.outcome.fault for result in proxy.list_values(DispatchResult))
    assert repo.list_branch_files() == {"README.md", "task-1.txt"}


async def test_recovered_dispatch_survives_a_json_round_trip(repo):
    repo.write_config(make_worker("coder1", BLOCKING_SCRIPT))
    async with open_pm(repo) as pm:
        proxy = pm.worker_services.executor = JsonExecutorProxy(pm.worker_services.executor)
        run = await pm.start_plan(repo.write_plan(make_step(1)))
        await wait_for_worker_start(repo, "r1")
        run.cancel()
    proxy.assert_lossless()
    (result,) = proxy.list_values(DispatchResult)
    assert result.is_interrupted and "task-1.txt" in repo.list_branch_files(result.outcome.snapshot.commit)


async def test_check_requests_and_results_survive_a_json_round_trip(repo):
    repo.commit_files({"test_it.py": "import os\ndef test_café(): assert not os.path.exists('bad')\n"})
    repo.write_files({".git/hooks/pre-commit": "#!/bin/sh\n"})
    (repo.root / ".git/hooks/pre-commit").chmod(0o755)
    script = f"if [ $COCKPIT_ATTEMPT = 1 ]; then touch bad; else rm bad; fi; {WRITE_TASK_FILE_SCRIPT}"
    repo.write_config(make_worker("coder1", script), checks=["python -m pytest -q"], project={"setup": "true"})
    async with open_pm(repo) as pm:
        check_executor = pm.repository_services.check_executor
        proxy = check_executor.executor = JsonExecutorProxy(check_executor.executor)
        assert (await pm.run_plan(repo.write_plan(make_step(1)))).status == "done"
    proxy.assert_lossless()
    assert {request.kind for request in proxy.list_values(CheckRequest)} == {"check", "setup", "pre_commit"}
    command_results = [result.command_result for result in proxy.list_values(CheckResult) if result.command_result]
    assert {result.has_passed for result in command_results if result.tests} == {True, False}
    assert repo.list_branch_files() == {"README.md", "test_it.py", "task-1.txt"}


async def test_apply_runs_the_checks_without_constructing_a_worker(repo, monkeypatch):
    marker_path = repo.records_directory / "merged-tree-checked"
    check = f"if [ -e user-file -a -e task-1.txt ]; then touch {shlex.quote(str(marker_path))}; fi"
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT), checks=[check])
    async with open_pm(repo) as pm:
        run = await pm.run_plan(repo.write_plan(make_step(1)))
    repo.commit_files({"user-file": "new\n"})
    monkeypatch.setattr(Worker, "__init__", lambda *_: pytest.fail("apply constructed a Worker"))
    async with open_project(repo.root) as project:
        await apply_run(project, run, config_path=repo.config_path)
    assert marker_path.exists()
    assert repo.list_branch_files("HEAD") == {"README.md", "task-1.txt", "user-file"}


async def test_internal_error_is_reported_and_its_traceback_is_logged(repo, monkeypatch):
    async def raise_unexpected_error(_request):
        raise ZeroDivisionError("injected failure")

    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT))
    async with open_pm(repo) as pm:
        monkeypatch.setattr(pm.worker_services.executor, "execute_dispatch", raise_unexpected_error)
        run = await pm.run_plan(repo.write_plan(make_step(1)))
    assert run.status == "failed" and "Internal error: injected failure" in run.detail and "errors.log" in run.detail
    assert any(marker in run.detail for marker in INTERNAL_ERROR_MARKERS), "the harness would not detect this message"
    error_log = repo.read_error_log()
    assert "Traceback (most recent call last)" in error_log and "in raise_unexpected_error" in error_log
    assert "ZeroDivisionError: injected failure" in error_log
