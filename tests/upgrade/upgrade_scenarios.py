"""The scenarios of the upgrade fixtures.

Each has a `configure_*` function, which the generator and the tests share, and a `create_*` function, which drives
`cockpit` to the state that the fixture stores.
"""

import signal
from contextlib import contextmanager

from harness import (
    APPROVE_SCRIPT,
    WRITE_TASK_FILE_SCRIPT,
    build_answer_script,
    make_reviewer,
    make_step,
    make_worker,
    wait_until,
)

from cockpit_tui.filesystem import try_lock_file

BLOCK_SCRIPT = 'while [ -e "$NOTES/blocking" ]; do touch "$NOTES/blocked"; sleep 0.05; done'
"""Blocks the worker inside `enable_blocking`, and has no effect elsewhere."""
WRITE_ITEM_FILES_SCRIPT = 'for item in $(cat "$COCKPIT_ITEMS"); do echo "$item" > "$item.txt"; done'
RESEARCH_GOAL = "Add layered configuration merging with a command line, tests and documentation"


@contextmanager
def enable_blocking(repo):
    """Make `BLOCK_SCRIPT` block until the context exits."""
    marker_path = repo.records_directory / "blocking"
    marker_path.touch()
    try:
        yield
    finally:
        marker_path.unlink()


def wait_for_blocked_worker(repo, process):
    marker_path = repo.records_directory / "blocked"
    wait_until(lambda: marker_path.exists() or process.poll() is not None)
    assert marker_path.exists(), f"cockpit exited before a worker blocked: {repo.wait_for_result(process)}"


def interrupt_at_blocked_worker(repo, process, task_statuses=None):
    """Send SIGINT to `process` once a worker blocks and the tasks have `task_statuses`."""
    wait_for_blocked_worker(repo, process)
    if task_statuses:
        wait_until(lambda: {task["id"]: task["status"] for task in repo.export_workspace()["tasks"]} == task_statuses)
    process.send_signal(signal.SIGINT)
    repo.wait_for_result(process)


def assert_exit_code(result, expected_exit_code):
    assert result.exit_code == expected_exit_code, result


def build_conditional_script(condition, script):
    return f"if {condition}; then\n{script}\nfi\n"


def make_fan_out_step(items):
    return make_step("all", pattern="fan_out", items=list(items), batch=2, item_check='test -f "$COCKPIT_ITEM.txt"')


def configure_research(repo):
    """Configure one researcher seat, which blocks on its fourth call. In 0.1.0, the first call estimated the size."""
    researcher_script = build_conditional_script('[ "$(wc -l < "$NOTES/calls")" -eq 4 ]', BLOCK_SCRIPT)
    plan = {"objective": RESEARCH_GOAL, "steps": [make_step("a")]}
    repo.write_config(
        make_worker("researcher", researcher_script + "echo 'Size: medium'", roles=["researcher"]),
        make_worker("planner", build_answer_script(plan), roles=["planner"]),
        make_worker("coder", WRITE_TASK_FILE_SCRIPT),
    )


def create_research(repo, *flags):
    """Interrupt a run during its research, before it has a plan. Since 0.2.0, `flags` must request research."""
    repo.commit_files({"app.py": "VERSION = 1\n"})
    configure_research(repo)
    with enable_blocking(repo):
        interrupt_at_blocked_worker(repo, repo.start_cli("--batch", "--yes", *flags, RESEARCH_GOAL))


def configure_mixed_tasks(repo):
    question = {"summary": "Blocked", "question": "Which port?", "knowledge": [{"title": "Ports differ by host"}]}
    coder_script = build_conditional_script(
        '[ "$COCKPIT_TASK" = asking ] && ! grep -q "port 4711" "$BRIEF"', build_answer_script(question) + "\nexit"
    )
    reviewer_script = build_conditional_script('[ "$COCKPIT_TASK" = reviewed ]', BLOCK_SCRIPT)
    repo.write_config(
        make_worker("coder", coder_script + WRITE_TASK_FILE_SCRIPT),
        make_reviewer(reviewer_script + APPROVE_SCRIPT, name="reviewer", count=2),
    )


def create_mixed_tasks(repo):
    """Interrupt a run with one task done, one in review, one blocked on a question, and a dependent of the last two."""
    configure_mixed_tasks(repo)
    steps = [*map(make_step, ("landed", "reviewed", "asking")), make_step("last", "reviewed", "asking")]
    task_statuses = {"landed": "done", "reviewed": "running", "asking": "blocked", "last": "blocked"}
    with enable_blocking(repo):
        interrupt_at_blocked_worker(repo, repo.start_plan(*steps), task_statuses)


def configure_killed_fan_out(repo):
    """Configure a coder that blocks on item d, after it has written a file that no later call writes."""
    blocking_script = build_conditional_script(
        '[ -e "$NOTES/blocking" ] && grep -qx d "$COCKPIT_ITEMS"', f"echo partial > partial.txt\n{BLOCK_SCRIPT}"
    )
    repo.write_config(make_worker("coder", blocking_script + WRITE_ITEM_FILES_SCRIPT))


def create_killed_fan_out(repo):
    """Kill a fan-out with one batch done, one in progress and one not started."""
    configure_killed_fan_out(repo)
    with enable_blocking(repo):
        process = repo.start_plan(make_fan_out_step("abcdef"))
        wait_for_blocked_worker(repo, process)
        wait_until(lambda: repo.export_workspace()["tasks"][0]["carry"].get("done"))  # Field names of format 1.
        process.kill()
        wait_for_child_exit(repo)


def wait_for_child_exit(repo):
    """Wait until every child of a killed `cockpit` has exited, and so has released the lock that it inherited."""
    with (repo.root / ".git" / "cockpit" / "children.lock").open() as lock_file:
        wait_until(lambda: try_lock_file(lock_file))


def configure_receipt(repo):
    repo.write_config(make_worker("coder", f"{BLOCK_SCRIPT}\n{WRITE_TASK_FILE_SCRIPT}; echo 'Wrote the file'"))


def create_receipt(repo):
    """Kill a run after its coder has exited, and before the outcome is stored. Only the receipt has the outcome."""
    configure_receipt(repo)
    with enable_blocking(repo):
        process = repo.start_plan(make_step("a"))
        wait_for_blocked_worker(repo, process)
        process.send_signal(signal.SIGSTOP)
    wait_until(lambda: list(repo.root.glob(".git/cockpit/logs/r1/*.receipt")))
    process.kill()
    wait_for_child_exit(repo)


def configure_approved_approach(repo):
    repo.write_config(make_worker("coder", f"echo 'Add one file'; {WRITE_TASK_FILE_SCRIPT}"))


def create_approved_approach(repo):
    """Approve the approach of a task, and do not resume the run."""
    configure_approved_approach(repo)
    assert repo.run_plan(make_step("a", approve=True)).summary["status"] == "waiting"
    assert_exit_code(repo.run_cli("approve"), 0)


def configure_replan(repo):
    """Configure a coder whose task `obsolete` raises a blocking issue, and a planner that replaces that task."""
    answer = {"summary": "Blocked", "question": "Which API?", "issues": [{"title": "API removed", "blocking": True}]}
    coder_script = build_conditional_script('[ "$COCKPIT_TASK" = obsolete ]', build_answer_script(answer) + "\nexit")
    # Without a decision on it, a blocking issue causes a replan.
    triager_script = build_conditional_script(
        '[ "$COCKPIT_SPECIALIST" = triager ]', build_answer_script({"decisions": []}) + "\nexit"
    )
    plan = {"objective": "Reach the goal", "steps": [make_step("replacement")]}
    repo.write_config(
        make_worker("coder", coder_script + WRITE_TASK_FILE_SCRIPT),
        make_worker("planner", triager_script + build_answer_script(plan), roles=["planner"]),
        make_reviewer(
            build_conditional_script('[ "$COCKPIT_SPECIALIST" = plan-checker ]', BLOCK_SCRIPT) + APPROVE_SCRIPT,
            name="reviewer",
        ),
    )


def create_replan(repo):
    """Interrupt a replan that triage requested, after the planner has answered and before the plan checker has."""
    configure_replan(repo)
    with enable_blocking(repo):
        process = repo.start_plan(make_step("landed"), make_step("obsolete", "landed"))
        interrupt_at_blocked_worker(repo, process, {"landed": "done", "obsolete": "blocked"})


def configure_retried_fan_out(repo):
    """Configure a coder that skips the batch with item c on attempt 1, and blocks on attempt 2."""
    skip_script = build_conditional_script('[ "$COCKPIT_ATTEMPT" = 1 ] && grep -qx c "$COCKPIT_ITEMS"', "exit")
    blocking_script = build_conditional_script('[ "$COCKPIT_ATTEMPT" = 2 ]', BLOCK_SCRIPT)
    repo.write_config(make_worker("coder", skip_script + blocking_script + WRITE_ITEM_FILES_SCRIPT))


def create_retried_fan_out(repo):
    """Interrupt the second turn of a fan-out whose first turn completed items a and b."""
    configure_retried_fan_out(repo)
    with enable_blocking(repo):
        interrupt_at_blocked_worker(repo, repo.start_plan(make_fan_out_step("abcd")))


def configure_escalated_handoff(repo):
    """Configure specialists that hand off in a cycle on attempt 1, and block on attempt 2."""
    cycle_script = build_conditional_script(
        '[ "$COCKPIT_ATTEMPT" = 1 ]',
        'if [ "$COCKPIT_SPECIALIST" = coder ]; then successor=tester; else successor=coder; fi\n'
        """printf '{"summary": "Handing off", "handoff": "%s"}' "$successor"; exit""",
    )
    script = f"{cycle_script}{BLOCK_SCRIPT}\n{WRITE_TASK_FILE_SCRIPT}"
    repo.write_config(make_worker("coder", script, roles=["coder", "tester"]))


def create_escalated_handoff(repo):
    """Interrupt the attempt that follows a handoff cycle, while the issue about the cycle is still unresolved."""
    configure_escalated_handoff(repo)
    with enable_blocking(repo):
        interrupt_at_blocked_worker(repo, repo.start_plan(make_step("a", pattern="handoff")))


def configure_sync_conflict(repo):
    """Configure a coder that edits README.md in the task and in the sync, and a reviewer that blocks on the sync."""
    coder_script = 'if [ -n "$COCKPIT_TASK" ]; then echo "From the task"; else echo "From both"; fi > README.md'
    repo.write_config(
        make_worker("coder", coder_script), make_reviewer(f"{BLOCK_SCRIPT}\n{APPROVE_SCRIPT}", name="reviewer")
    )


def create_sync_conflict(repo):
    """Interrupt the sync of a done run, after the coder has resolved a conflict and before the review of that."""
    configure_sync_conflict(repo)
    assert_exit_code(repo.run_plan(make_step("a")), 0)
    repo.commit_files({"README.md": "From the user\n"})
    with enable_blocking(repo):
        interrupt_at_blocked_worker(repo, repo.start_cli("sync"))


def configure_backoff(repo, script=WRITE_TASK_FILE_SCRIPT):
    """Configure a run that pauses as soon as its only worker backs off."""
    repo.write_config(make_worker("coder", script), limits={"wait_seconds": 0})


def create_backoff(repo):
    """Pause a run whose worker backs off after a rate limit."""
    configure_backoff(repo, "echo 'Too many requests' >&2; exit 75")
    assert repo.run_plan(make_step("a")).summary["status"] == "paused"


def configure_no_change(repo):
    repo.write_config(make_worker("coder", "echo 'It exists already'"), make_reviewer(name="reviewer"))


def create_no_change(repo):
    """Finish and verify a run whose tasks needed no change."""
    configure_no_change(repo)
    assert_exit_code(repo.run_plan(*(make_step(step_id, checks=["test -f README.md"]) for step_id in "ab")), 0)


SCENARIOS = {
    "research": (configure_research, create_research),
    "mixed_tasks": (configure_mixed_tasks, create_mixed_tasks),
    "killed_fan_out": (configure_killed_fan_out, create_killed_fan_out),
    "receipt": (configure_receipt, create_receipt),
    "approved_approach": (configure_approved_approach, create_approved_approach),
    "replan": (configure_replan, create_replan),
    "retried_fan_out": (configure_retried_fan_out, create_retried_fan_out),
    "escalated_handoff": (configure_escalated_handoff, create_escalated_handoff),
    "sync_conflict": (configure_sync_conflict, create_sync_conflict),
    "backoff": (configure_backoff, create_backoff),
    "no_change": (configure_no_change, create_no_change),
}
