"""The PM's flows avoid false completion, stale answers and infinite loops, and resume after a kill."""

import asyncio

import pytest
from fake_workers import (
    CODER_WORKER,
    build_breakpoint_script,
    build_conditional_script,
    build_per_specialist_script,
    build_plan_script,
    build_reject_script,
    count_worker_calls,
    kill_at_breakpoint,
    make_planner,
    make_specialist_reviewer,
    run_goal,
)
from harness import APPROVE_SCRIPT, WRITE_TASK_FILE_SCRIPT, build_answer_script, make_reviewer, make_step, make_worker

from cockpit_tui.commands import run_control
from cockpit_tui.config.loader import get_user_config_directory
from cockpit_tui.project import open_project
from cockpit_tui.records.errors import UserError

BLOCKING_ISSUE_SCRIPT = build_answer_script(
    {"summary": "ok", "issues": [{"title": "The store leaks", "blocking": True}]}
)
ISSUE_REPORTING_CODER = make_worker(
    "coder1", f"{WRITE_TASK_FILE_SCRIPT}; if [ $COCKPIT_TASK = 1 ]; then {BLOCKING_ISSUE_SCRIPT}\nfi"
)


def build_triage_script(action, **fields):
    """Return a triager's script that selects `action` for issue i1."""
    return build_answer_script({"decisions": [{"issue": "i1", "action": action}], **fields})


def test_goal_is_verified_when_only_task_changed_nothing_and_had_no_review(repo):
    repo.write_config(
        make_worker("coder1", "true"), make_reviewer(build_reject_script("There is no cache")), limits={"replans": 0}
    )
    result = repo.run_plan(make_step(1, checks=["true"]))
    assert result.exit_code == 1
    assert "There is no cache" in result.summary["detail"]


def test_triager_that_always_adds_an_issue_is_called_once(repo):
    planner = make_planner(build_triage_script("leave", issues=[{"title": "Another issue"}]))
    repo.write_config(planner, ISSUE_REPORTING_CODER, limits={"dispatches": 5})
    assert repo.run_plan(make_step(1)).exit_code == 0
    assert count_worker_calls(repo, worker="planner1") == 1


@pytest.mark.parametrize("action", ["repair", "replan"])
def test_issue_still_blocks_when_plan_version_that_fixes_it_is_rejected(repo, action):
    plan_script = build_conditional_script(
        "Why plans were rejected", build_plan_script(make_step(1)), build_plan_script(make_step(1), make_step(2))
    )
    lead_script = build_conditional_script(
        "The store leaks",
        build_reject_script("Wrong approach"),
        build_answer_script({"verdict": "approve", "score": 1}),
    )
    repo.write_config(
        make_planner(build_per_specialist_script(plan_script, triager=build_triage_script(action))),
        ISSUE_REPORTING_CODER,
        make_reviewer(lead_script),
        review={"enabled": False},
        approval={"by": "lead"},
    )
    result = repo.run_cli("--batch", "--json", "--plan", repo.write_plan(make_step(1)))
    assert result.exit_code == 3
    assert "blocks the goal: The store leaks" in result.summary["detail"]


def test_replan_does_not_replay_earlier_rewrite_that_changed_nothing(repo):
    steps = [make_step(1, assignee="coder1"), make_step("big", 1, assignee="coder2", approve=True)]
    plan_script = build_conditional_script(
        "Step big ran out of attempts", build_plan_script(make_step("small")), build_plan_script(*steps)
    )
    failing_script = build_conditional_script("Propose your approach first", "echo An approach", "exit 1")
    repo.write_config(
        make_planner(build_per_specialist_script(plan_script, triager=build_triage_script("repair"))),
        ISSUE_REPORTING_CODER,
        make_worker("coder2", f"case $COCKPIT_TASK in big) {failing_script};; *) {WRITE_TASK_FILE_SCRIPT};; esac"),
        limits={"attempts": 1, "replans": 2},
    )
    repo.run_cli("--batch", "--plan", repo.write_plan(*steps))
    repo.run_cli("approve")
    repo.resume_run()
    repo.run_cli("reject", "No repair is needed")
    repo.resume_run()
    repo.run_cli("approve")
    assert "Version 3 of the plan needs approval" in repo.resume_run().summary["detail"]


def test_question_that_blocks_a_task_cannot_be_closed_without_answer(repo):
    repo.write_config(make_worker("coder1", build_answer_script({"summary": "", "question": "Which port?"})))
    assert repo.run_plan(make_step(1)).exit_code == 3

    async def close_question():
        async with open_project(repo.root) as project:
            await run_control.execute_command(project.workspace, "r1", run_control.close_issue, "i1")

    with pytest.raises(UserError, match="waits for the answer"):
        asyncio.run(close_question())


def test_kill_during_triage_replan_or_verification_repeats_no_finished_dispatch(repo):
    planner_script = build_per_specialist_script(
        build_breakpoint_script("replan") + build_plan_script(make_step(1), make_step(2)),
        triager=build_breakpoint_script("triage") + build_triage_script("replan"),
    )
    verifier_script = f"""if [ -e task-fix-1.txt ]; then {build_breakpoint_script("reverify")} {APPROVE_SCRIPT}
    else {build_breakpoint_script("verify")} {build_reject_script("A gap")}
    fi"""
    reviewer = make_specialist_reviewer(
        plan_checker=build_breakpoint_script("check") + APPROVE_SCRIPT, verifier=verifier_script
    )
    repo.write_config(make_planner(planner_script), ISSUE_REPORTING_CODER, reviewer)
    kill_at_breakpoint(repo, "triage", "--plan", repo.write_plan(make_step(1)))
    for breakpoint_name in ("replan", "check", "verify", "reverify"):
        kill_at_breakpoint(repo, breakpoint_name, "--resume")
    result = repo.resume_run("--yes")
    assert (result.exit_code, list(result.tasks)) == (0, ["1", "2", "fix-1"])
    export = repo.export_workspace()
    finished_call_keys = [dispatch["call"] for dispatch in export["dispatches"] if dispatch["status"] == "done"]
    assert len(set(finished_call_keys)) == len(finished_call_keys)
    assert (len(export["plans"]), len(export["issues"])) == (3, 2)
    expected_counts = {"triager": 2, "planner": 2, "plan-checker": 2, "verifier": 4}
    assert {name: count_worker_calls(repo, specialist=name) for name in expected_counts} == expected_counts


def test_worker_can_read_full_text_of_truncated_attachment_and_report(repo):
    spec_path = repo.root.parent / "spec.txt"
    spec_path.write_text("".join(f"rule-{index}\n" for index in range(9000)))
    repo.write_config(
        make_worker("researcher1", "seq -f 'fact-%g' 9000", ["researcher"]),
        make_worker("coder1", 'grep -o "git show [0-9a-f]*" "$BRIEF" | sh > full-text', context_window=4000),
    )
    result = repo.run_plan(make_step(1, assignee="researcher"), make_step(2, 1), flags=["--attach", str(spec_path)])
    assert result.exit_code == 0
    assert "rule-5000" not in repo.read_worker_calls(task="2")[0].brief
    full_text = repo.read_branch_file("full-text")
    assert (full_text.count("rule-"), full_text.count("fact-")) == (9000, 9000)


def test_sync_leaves_approved_run_paused_and_finished_run_done(repo):
    repo.write_config(CODER_WORKER)
    assert repo.run_cli("--batch", "--plan", repo.write_plan(make_step(1))).exit_code == 3
    repo.run_cli("approve")
    repo.commit_files({"user.txt": "new\n"})
    assert repo.run_cli("sync").exit_code == 0
    assert repo.run_cli("status", "--json").summary["status"] == "paused"
    assert repo.resume_run().exit_code == 0

    # This sync has a conflict, and no worker can review its resolution.
    repo.write_config(make_worker("coder1", "echo both > task-1.txt"), review={"enabled": True})
    repo.commit_files({"task-1.txt": "user\n"})
    assert "cannot be merged" in repo.run_cli("sync").stdout
    assert repo.run_cli("status", "--json").summary["status"] == "done"


def test_startup_error_pauses_new_run_and_leaves_finished_run_done(repo):
    repo.write_config(CODER_WORKER, checks=["echo It is broken; false"])
    assert repo.run_plan(make_step(1)).exit_code == 2
    summary = repo.run_cli("status", "--json").summary
    assert summary["status"] == "paused"
    assert "It is broken" in summary["detail"]
    assert "approval" not in summary["detail"]
    assert repo.resume_run("--yes", "--allow-red-base").exit_code == 0

    repo.write_config(CODER_WORKER | {"command": ["no-such-program"]}, checks=["echo It is broken; false"])
    result = repo.resume_run()
    assert (result.exit_code, "No worker can run" in result.stderr) == (2, True)
    assert repo.run_cli("status", "--json").summary["status"] == "done"


def test_planner_cannot_attach_image_outside_repository(repo):
    (repo.root.parent / "private.png").touch()
    plan_script = build_conditional_script(
        "is outside the repository",
        build_plan_script(make_step(1)),
        build_plan_script(make_step("read-image", images=["../private.png"])),
    )
    repo.write_config(make_planner(plan_script), CODER_WORKER)
    assert run_goal(repo, "--yes").task_statuses == {"1": "done"}


def test_handoff_cycle_issue_is_closed_when_later_attempt_completes(repo):
    cycle_script = build_answer_script({"summary": "To the coder", "handoff": "coder"})
    coder_script = f"{WRITE_TASK_FILE_SCRIPT}; if [ $COCKPIT_ATTEMPT = 1 ]; then {cycle_script}\nfi"
    repo.write_config(make_worker("coder1", coder_script))
    assert repo.run_plan(make_step(1, pattern="handoff")).exit_code == 0
    assert [issue["status"] for issue in repo.export_workspace()["issues"]] == ["closed"]


def test_doctor_reports_review_enabled_without_reviewer(repo):
    repo.write_config(CODER_WORKER, review={"enabled": True})
    assert "No worker is a reviewer" in repo.run_cli("doctor").stdout


def test_init_writes_detected_checks_unless_user_config_sets_checks(repo):
    repo.commit_files({"Makefile": "test:\n\ttrue\n"})
    assert "make test" in repo.run_cli("init").stdout

    (repo.root / "cockpit.toml").unlink()
    get_user_config_directory().mkdir(parents=True, exist_ok=True)
    (get_user_config_directory() / "config.toml").write_text("[project]\nchecks = []\n")
    result = repo.run_cli("init")
    assert result.exit_code == 0
    assert "make test" not in result.stdout
