"""Tests of workers that are stuck, looping, orphaned or rate-limited."""

import signal
import time
from pathlib import Path

import psutil
import pytest
from harness import WRITE_TASK_FILE_SCRIPT, build_answer_script, make_step, make_worker, wait_until
from plan_helpers import build_wait_script, get_failure_messages, list_live_processes, make_per_task_worker, make_steps

START_DAEMON_SCRIPT = "setsid sh -c 'trap \"\" TERM HUP; sleep 600 & sleep 600' >/dev/null 2>&1 &"
BLOCK_UNTIL_RELEASED_SCRIPT = f'touch "$NOTES/started"; {build_wait_script("released")}'


def test_silent_or_looping_worker_is_stopped(repo):
    silent_scripts = {
        "sleeps": "touch partial; sleep 600",
        "ignores_sigterm": "trap '' TERM; sleep 600",
        "sleeps_in_child": "python -Sc 'import time; time.sleep(600)'; true",
    }
    looping_scripts = {
        "repeats": "while :; do echo Reading a.py; echo Reading b.py; sleep 0.05; done",
        "rewrites": "while :; do echo Editing; echo same > same; sleep 0.05; done",
    }
    scripts = silent_scripts | looping_scripts
    repo.write_config(
        make_per_task_worker(scripts, "stuck", count=5),
        make_worker("unassigned", WRITE_TASK_FILE_SCRIPT),
        limits={"idle_seconds": 0.6, "attempts": 1},
    )
    assert repo.run_plan(*(make_step(task_id, assignee="stuck") for task_id in scripts)).exit_code == 1
    failure_messages = get_failure_messages(repo)
    for task_id in silent_scripts:
        assert "stopped as silent after" in failure_messages[task_id], task_id
    for task_id in looping_scripts:
        assert "stopped as looping:" in failure_messages[task_id], task_id
    assert list_live_processes(repo) == []


def test_another_worker_continues_from_the_edits_of_a_stopped_worker(repo):
    script = f'if mkdir "$NOTES/first-call"; then touch partial; sleep 600; fi; {WRITE_TASK_FILE_SCRIPT}'
    repo.write_config(make_worker("coder1", script), make_worker("coder2", script), limits={"idle_seconds": 2})
    assert repo.run_plan(make_step(1)).exit_code == 0
    assert sorted(call.worker for call in repo.read_worker_calls(task="1")) == ["coder1", "coder2"]
    assert "partial" in repo.list_branch_files()
    assert list_live_processes(repo) == []


def test_silent_worker_that_writes_files_or_waits_for_tests_is_not_stopped(repo):
    repo.commit_files({"run_tests.sh": "sleep 5\n"})
    scripts = {
        "writes": "for number in $(seq 25); do echo $number >> progress; sleep 0.2; done",
        "tests": f"sh run_tests.sh > /dev/null; {WRITE_TASK_FILE_SCRIPT}",
        "tool": f"python -Sc 'import time; time.sleep(5)'; {WRITE_TASK_FILE_SCRIPT}",
        "heartbeat": f"(while :; do echo Waiting; sleep 0.2; done) & sh run_tests.sh; {WRITE_TASK_FILE_SCRIPT}",
    }
    repo.write_config(make_per_task_worker(scripts), limits={"idle_seconds": 2, "attempts": 1})
    assert repo.run_plan(*make_steps(scripts)).task_statuses == dict.fromkeys(scripts, "done")


def test_suspended_time_does_not_count_toward_timeouts(repo):
    repo.write_config(
        make_worker("coder1", f"{BLOCK_UNTIL_RELEASED_SCRIPT}; sleep 0.3; {WRITE_TASK_FILE_SCRIPT}"),
        limits={"idle_seconds": 3, "dispatch_seconds": 3.5, "attempts": 1},
    )
    process = repo.start_plan(make_step(1))
    wait_until((repo.records_directory / "started").exists)
    process.send_signal(signal.SIGSTOP)
    time.sleep(4)  # longer than both timeouts
    process.send_signal(signal.SIGCONT)
    (repo.records_directory / "released").touch()
    assert repo.wait_for_result(process).exit_code == 0


def test_dispatch_accepts_the_result_and_terminates_all_its_processes(repo):
    start_orphan_script = '(env -i NOTES="$NOTES" "$(command -v sleep)" 600 &)'
    scripts = {
        "never_exits": f"{WRITE_TASK_FILE_SCRIPT}; {build_answer_script({'summary': 'Done'})}\nsleep 600",
        "open_pipe": f"{WRITE_TASK_FILE_SCRIPT}; sleep 600 &",
        "daemon": f"{WRITE_TASK_FILE_SCRIPT}; {START_DAEMON_SCRIPT} {start_orphan_script}",
        "error": f"{WRITE_TASK_FILE_SCRIPT}; echo 'Error 429: rate limit exceeded. Please log in' | tee /dev/stderr",
    }
    dependencies = list(scripts)
    scripts["last"] = """touch "$NOTES/started" last
    until [ -e "$NOTES/released" ]; do echo $((count += 1)); sleep 0.1; done"""
    check = f'NOTES="{repo.records_directory}" {START_DAEMON_SCRIPT}'
    repo.write_config(make_per_task_worker(scripts), checks=[check], limits={"attempts": 1})
    process = repo.start_plan(*make_steps(scripts, last={"dependencies": dependencies}))
    wait_until((repo.records_directory / "started").exists)
    assert not [child for child in list_live_processes(repo) if child.cmdline()[1:] == ["600"]]
    (repo.records_directory / "released").touch()
    assert (repo.wait_for_result(process).exit_code, list_live_processes(repo)) == (0, [])


def start_run_with_blocked_agent(repo):
    """Start a run, and return its process once its agent has written `partial` and started a daemon."""
    script = f'[ -e partial ] || {{ {START_DAEMON_SCRIPT} touch partial "$NOTES/started"; trap "" TERM; sleep 600; }}'
    repo.write_config(make_worker("coder1", script))
    process = repo.start_plan(make_step(1))
    wait_until((repo.records_directory / "started").exists)
    return process


def assert_resume_lands_partial_edit(repo):
    result = repo.resume_run()
    assert (result.exit_code, result.tasks["1"]["attempts"]) == (0, 1)
    assert "partial" in repo.list_branch_files()
    assert list_live_processes(repo) == []


@pytest.mark.parametrize(("signal_name", "expected_exit_code"), [("SIGKILL", -9), ("SIGTERM", 130), ("SIGHUP", 130)])
def test_signal_to_cockpit_stops_agents_and_keeps_their_edits(repo, signal_name, expected_exit_code):
    process = start_run_with_blocked_agent(repo)
    process.send_signal(signal.Signals[signal_name])
    assert process.wait() == expected_exit_code
    wait_until(lambda: not list_live_processes(repo))
    assert_resume_lands_partial_edit(repo)


def test_resume_stops_agents_whose_supervisors_were_killed_and_keeps_their_edits(repo):
    process = start_run_with_blocked_agent(repo)
    process.send_signal(signal.SIGSTOP)
    [launcher] = psutil.Process(process.pid).children()
    for child in (*launcher.children(), launcher):
        child.kill()
    process.kill()
    assert process.wait() == -9
    assert_resume_lands_partial_edit(repo)


def test_run_reports_backoff_while_all_workers_are_rate_limited_and_then_continues(repo):
    script = f'[ -e "$NOTES/available" ] || exit 75; {WRITE_TASK_FILE_SCRIPT}'
    workers = [make_worker("coder1", script, count=3), make_worker("coder2", script)]
    repo.write_config(*workers, limits={"wait_seconds": 0.5})
    result = repo.run_plan(*map(make_step, range(8)))
    assert result.exit_code == 4
    assert "backs off until" in result.stderr
    assert len(repo.read_worker_calls()) <= 8

    repo.write_config(*workers)
    process = repo.start_cli("--batch", "--json", "--resume")
    wait_until(lambda: "backs off until" in Path(process.output["stderr"].name).read_text())
    (repo.records_directory / "available").touch()
    result = repo.wait_for_result(process)
    assert (result.exit_code, {task["attempts"] for task in result.tasks.values()}) == (0, {1})


def test_worker_with_missing_program_gets_no_dispatch_and_an_install_hint(repo):
    worker = {"name": "missing", "agent": "command", "command": ["no-such-agent"], "count": 4, "roles": ["coder"]}
    repo.write_config(worker, make_worker("coder1", WRITE_TASK_FILE_SCRIPT))
    result = repo.run_plan(make_step(1), make_step(2))
    assert result.exit_code == 0, result.stderr
    assert "Install it" in result.stderr
    assert len(repo.export_workspace()["dispatches"]) == 2


def test_attempt_count_and_cost_persist_across_restart_and_retry_grants_new_attempts(repo):
    block_once = '[ $COCKPIT_ATTEMPT != 2 ] || ! mkdir "$NOTES/started" || sleep 600'
    script = f"{block_once}; echo $COCKPIT_ATTEMPT > attempt; {build_answer_script({'summary': 'ok', 'cost_usd': 1})}"
    repo.write_config(make_worker("coder1", script))
    process = repo.start_plan(make_step(1, checks=["grep -qx 4 attempt"]))
    wait_until((repo.records_directory / "started").exists)
    process.kill()
    process.wait()
    result = repo.resume_run()
    # The killed dispatch is charged the amount that was reserved for it.
    assert (result.exit_code, result.tasks["1"]["attempts"], result.summary["cost_usd"]) == (1, 3, 4)
    repo.run_cli("retry", "1")
    assert repo.resume_run().exit_code == 0
    assert [call.attempt for call in repo.read_worker_calls()] == [1, 2, 2, 3, 4]


def test_second_cockpit_reports_the_pid_of_the_lock_holder(repo):
    repo.write_config(make_worker("coder1", f"{BLOCK_UNTIL_RELEASED_SCRIPT}; {WRITE_TASK_FILE_SCRIPT}"))
    lock_holder = repo.start_plan(make_step(1))
    wait_until((repo.records_directory / "started").exists)
    for result in (repo.resume_run(), repo.run_plan(make_step(2))):
        assert result.exit_code == 2
        assert f"process {lock_holder.pid}" in result.stderr
    (repo.records_directory / "released").touch()
    assert (repo.wait_for_result(lock_holder).exit_code, len(repo.read_worker_calls())) == (0, 1)
