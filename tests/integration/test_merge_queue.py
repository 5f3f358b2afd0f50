"""Tests of the merge queue, which runs a slow suite once for each stack and bisects a stack that fails."""

from pathlib import Path

import pytest
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker, wait_until
from plan_helpers import build_wait_script, list_branch_tips, list_tasks_with_status, make_steps

SLOW_SUITE_LIMITS = {"slow_suite_seconds": 0}


@pytest.mark.parametrize(("failing_task", "max_suite_runs"), [(None, 4), ("0", 12), ("17", 12)])
def test_24_concurrent_submissions_share_the_runs_of_a_slow_suite(repo, failing_task, max_suite_runs):
    # The suite's first run in the queue blocks until all tasks are queued, which simulates a slow suite.
    check = f"""NOTES="{repo.records_directory}"; echo >> "$NOTES/suite-runs"
    if ls task-* >/dev/null 2>&1; then {build_wait_script("all-queued")}; fi; test ! -e bad"""
    script = f"""{WRITE_TASK_FILE_SCRIPT}
    if [ "$COCKPIT_TASK.$COCKPIT_ATTEMPT" = {failing_task}.1 ]; then touch bad; else rm -f bad; fi"""
    repo.write_config(make_worker("coder1", script, count=8), checks=[check], limits=SLOW_SUITE_LIMITS)
    process = repo.start_plan(*map(make_step, range(24)))
    stderr_path = Path(process.output["stderr"].name)
    wait_until(lambda: stderr_path.read_text().count("in the merge queue") == 24)
    (repo.records_directory / "all-queued").touch()
    assert repo.wait_for_result(process).exit_code == 0
    assert len(repo.list_branch_files()) == 25
    assert repo.run_git("rev-list", "--count", "main..cockpit/r1") == "24"
    assert (repo.records_directory / "suite-runs").read_text().count("\n") <= max_suite_runs
    assert [call.task for call in repo.read_worker_calls(attempt=2)] == ([] if failing_task is None else [failing_task])
    assert not any("bad" in repo.list_branch_files(tip) for tip in list_branch_tips(repo))


def test_stack_with_suite_failures_a_step_check_failure_and_a_conflict_terminates(repo):
    script = "case $COCKPIT_TASK in conflict*) echo $COCKPIT_TASK > conflict;; *) touch $COCKPIT_TASK;; esac"
    task_ids = ["good1", "bad1", "conflict1", "conflict2", "step_check", "bad2", "good2"]
    repo.write_config(
        make_worker("coder1", script, count=7),
        checks=["sleep 0.1; ! ls bad*"],
        limits=SLOW_SUITE_LIMITS | {"attempts": 1},
    )
    result = repo.run_plan(*make_steps(task_ids, step_check={"checks": ["false"]}))
    assert list_tasks_with_status(result, "failed") == ["bad1", "bad2", "step_check"]
    assert repo.list_branch_files() == {"README.md", "good1", "good2", "conflict"}


def test_concurrent_checks_never_share_a_slot(repo):
    slot_path = f'"{repo.records_directory}/slot-$COCKPIT_SLOT"'
    check = f"mkdir {slot_path} || touch {slot_path}.shared; touch {slot_path}.used; sleep 0.2; rm -r {slot_path}"
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT, count=6), checks=[check], project={"check_jobs": 2})
    assert repo.run_plan(*map(make_step, range(6))).exit_code == 0
    assert {path.name for path in repo.records_directory.glob("slot-*")} == {"slot-0.used", "slot-1.used"}
