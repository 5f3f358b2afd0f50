"""The effect of triage, replanning and verification on what lands."""

import pytest
from fake_workers import (
    CODER_WORKER,
    build_conditional_script,
    build_per_specialist_script,
    build_plan_script,
    build_reject_script,
    count_worker_calls,
    list_called_specialists,
    make_planner,
    make_specialist_reviewer,
    run_goal,
)
from harness import APPROVE_SCRIPT, WRITE_TASK_FILE_SCRIPT, build_answer_script, make_reviewer, make_step, make_worker

CODER_FAILING_BIG_STEP = make_worker(
    "coder1", f"[ $COCKPIT_TASK != big ] || {{ echo the step is too large >&2; exit 1; }}; {WRITE_TASK_FILE_SCRIPT}"
)


def make_issue_reporting_coder(*issues):
    """Return a coder that completes every task, and reports `issues` in task 1."""
    report_script = build_answer_script({"summary": "ok", "issues": list(issues)})
    return make_worker("coder1", f"{WRITE_TASK_FILE_SCRIPT}; if [ $COCKPIT_TASK = 1 ]; then {report_script}\nfi")


def test_constraints_are_in_every_brief_before_and_after_replan_of_50_tasks(repo):
    constraint = "Never call the billing service"
    early_ids, late_ids = range(1, 26), range(26, 50)
    early_steps = [make_step(step_id) for step_id in early_ids]
    replan_script = build_plan_script(
        *early_steps, make_step("replacement"), *(make_step(step_id, "replacement") for step_id in late_ids)
    )
    repo.write_config(
        make_planner(replan_script),
        CODER_FAILING_BIG_STEP | {"count": 4},
        make_reviewer(count=4),
        limits={"attempts": 1},
    )
    steps = [*early_steps, make_step("big", *early_ids), *(make_step(step_id, "big") for step_id in late_ids)]
    result = repo.run_plan(*steps, constraints=[constraint], protect=["billing/**"])
    assert (result.exit_code, len(result.tasks), len(repo.list_branch_files())) == (0, 50, 51)
    calls = repo.read_worker_calls()
    replan_index = [call.specialist for call in calls].index("planner")
    assert replan_index == 51
    assert len(calls[replan_index:]) > 50
    for call in calls:
        brief_prefix = call.brief.partition("## Your role")[0]
        assert f"## Constraints\n- {constraint}\n- Change none of these paths: billing/**\n" in brief_prefix
    assert count_worker_calls(repo, worker="coder1") == 51, "a done step must not run again"


def test_blocking_issue_causes_replan_and_approved_tasks_continue_until_its_approval(repo):
    issue_title = "There is no cron here"
    plan_script = build_conditional_script(
        issue_title,
        build_plan_script(make_step("gated", approve=True), make_step("queue")),
        build_plan_script(make_step(1), make_step(2, 1), make_step("gated", approve=True)),
    )
    repo.write_config(make_planner(plan_script), make_issue_reporting_coder({"title": issue_title, "blocking": True}))
    run_goal(repo)
    repo.run_cli("approve")
    result = repo.resume_run()
    assert (result.exit_code, result.task_statuses) == (3, {"1": "done", "2": "done", "gated": "blocked"})
    assert "Version 2 of the plan needs approval" in result.summary["detail"]
    progress_summary = repo.run_cli("status", "--ledger").stdout
    assert "Done: 2" in progress_summary
    assert f"Replan 1 of 3. Because of the issue “{issue_title}”" in progress_summary

    repo.run_cli("approve")
    assert repo.resume_run().task_statuses == {"1": "done", "2": "done", "gated": "blocked", "queue": "done"}
    coder_task_ids = [call.task for call in repo.read_worker_calls(worker="coder1") if call.task != "gated"]
    assert coder_task_ids == ["1", "2", "queue"]
    assert count_worker_calls(repo, specialist="triager") == 1, "a triager that returns a plan must not be called again"


def test_triage_repairs_defers_or_escalates_each_issue(repo):
    decisions = [
        {"issue": "i1", "action": "repair", "task": "Close the file", "check": "test -e task-fix-1.txt"},
        {"issue": "i2", "action": "leave", "reason": "It is outside the goal"},
        {"issue": "i3", "action": "ask", "reason": "Which region: EU or US?"},
    ]
    coder = make_issue_reporting_coder(
        *({"title": title, "blocking": True} for title in ("A leak", "Old docs", "No region"))
    )
    repo.write_config(make_planner(build_answer_script({"decisions": decisions})), coder)
    result = repo.run_plan(make_step(1))
    assert (result.exit_code, result.task_statuses) == (3, {"1": "done", "fix-1": "done"})
    assert "Which region: EU or US?" in result.summary["detail"]
    assert "Old docs" not in result.summary["detail"]
    assert "Close the file" in repo.read_worker_calls(task="fix-1")[0].brief
    assert any("It is outside the goal" in decision["title"] for decision in repo.export_workspace()["decisions"])
    repo.run_cli("answer", "i3", "EU")
    assert repo.resume_run().exit_code == 0


@pytest.mark.parametrize(
    "planners",
    [[], [make_planner("echo invalid")], [make_planner(build_plan_script(make_step(1)))]],
    ids=["no planner", "invalid answer", "unchanged plan"],
)
def test_blocking_issue_without_triage_decision_waits_for_user(repo, planners):
    coder = make_issue_reporting_coder({"title": "No key", "blocking": True}, {"title": "A typo"})
    repo.write_config(coder, *planners)
    result = repo.run_plan(make_step(1))
    assert (result.exit_code, result.task_statuses) == (3, {"1": "done"})
    assert "No key" in result.summary["detail"]
    assert "A typo" not in result.summary["detail"]


def run_plan_with_split_step(repo, check):
    """Run a plan whose step "big" has `check`, exhausts its attempts, and is replanned as the steps "a" and "b"."""
    split_plan_script = build_plan_script(make_step("a"), make_step("b"), make_step("last", "a", "b"))
    planner = make_planner(build_conditional_script("the step is too large", split_plan_script, "exit 1"))
    repo.write_config(planner, CODER_FAILING_BIG_STEP, limits={"attempts": 1, "replans": 1})
    return repo.run_plan(make_step(1), make_step("big", 1, checks=[check]), make_step("last", "big"))


def test_replan_splits_task_that_exhausted_its_attempts(repo):
    result = run_plan_with_split_step(repo, "test -e task-b.txt")
    assert (result.exit_code, result.task_statuses) == (0, dict.fromkeys(["1", "last", "a", "b"], "done"))


def test_user_check_of_replaced_step_must_still_pass(repo):
    result = run_plan_with_split_step(repo, "test -e missing-file")
    assert result.exit_code == 1
    assert "missing-file" in result.summary["detail"]


def test_verifier_applies_acceptance_criteria_of_replaced_user_step(repo):
    criteria = "It has a purple cover"
    repo.write_config(
        make_planner(build_plan_script(make_step("easier"))),
        CODER_FAILING_BIG_STEP,
        make_specialist_reviewer(
            verifier=build_conditional_script(criteria, build_reject_script("There is no cover"), APPROVE_SCRIPT)
        ),
        limits={"attempts": 1, "replans": 1},
    )
    result = repo.run_plan(make_step("big", acceptance_criteria=criteria))
    assert (result.exit_code, result.task_statuses) == (1, {"easier": "done"})
    assert "There is no cover" in result.summary["detail"]


def test_replan_that_returns_same_plan_fails_run_without_retry(repo):
    steps = [make_step("big"), make_step(2, "big")]
    repo.write_config(make_planner(build_plan_script(*steps)), CODER_FAILING_BIG_STEP, limits={"attempts": 1})
    result = repo.run_plan(*steps)
    assert (result.exit_code, result.task_statuses) == (1, {"big": "failed", "2": "blocked"})
    assert count_worker_calls(repo) == 2
    assert repo.resume_run("--yes").exit_code == 1
    assert count_worker_calls(repo) == 2


def test_replanning_stops_at_limit(repo):
    unique_plan_script = """echo '{"objective": "x", "steps": [{"step_id": "big", "action": "Try '$$'"}]}'"""
    repo.write_config(make_planner(unique_plan_script), CODER_FAILING_BIG_STEP, limits={"attempts": 1, "replans": 2})
    assert repo.run_plan(make_step("big")).exit_code == 1
    assert list_called_specialists(repo) == ["coder", "planner", "coder", "planner", "coder"]


def test_replan_cannot_complete_run_by_omitting_failed_step(repo):
    repo.write_config(make_planner(build_plan_script(make_step(1))), CODER_FAILING_BIG_STEP, limits={"attempts": 1})
    result = repo.run_plan(make_step(1), make_step("big", 1))
    assert (result.exit_code, result.task_statuses) == (1, {"1": "done", "big": "failed"})


def test_failed_task_is_retried_when_replan_adds_dependency(repo):
    coder = make_worker("coder1", f"[ $COCKPIT_TASK != 1 -o -e task-tool.txt ] || exit 1; {WRITE_TASK_FILE_SCRIPT}")
    planner = make_planner(build_plan_script(make_step("tool"), make_step(1, "tool")))
    repo.write_config(planner, coder, limits={"attempts": 1})
    assert repo.run_plan(make_step(1)).task_statuses == {"1": "done", "tool": "done"}


def test_verifier_finding_becomes_repair_task(repo):
    finding = "The cache is never called"
    verifier_script = f"if [ -e integrated ]; then {APPROVE_SCRIPT}; else {build_reject_script(finding)}\nfi"
    coder = make_worker("coder1", build_conditional_script(finding, "touch integrated", WRITE_TASK_FILE_SCRIPT))
    repo.write_config(coder, make_specialist_reviewer(verifier=verifier_script))
    result = repo.run_plan(make_step(1, acceptance_criteria="A second read is a hit"), make_step(2))
    assert (result.exit_code, list(result.tasks)) == (0, ["1", "2", "fix-1"])
    assert "integrated" in repo.list_branch_files()
    assert "A second read is a hit" in repo.read_worker_calls(specialist="verifier")[0].brief


@pytest.mark.parametrize("verifier_script", [build_reject_script(), "echo invalid"], ids=["rejects", "invalid answer"])
def test_verifier_that_never_approves_fails_run_within_replan_limit(repo, verifier_script):
    repo.write_config(CODER_WORKER, make_specialist_reviewer(verifier=verifier_script), limits={"replans": 2})
    result = repo.run_plan(make_step(1), make_step(2))
    assert (result.exit_code, set(result.task_statuses.values())) == (1, {"done"})
    assert count_worker_calls(repo, specialist="verifier") == 3


def test_rejected_repair_leaves_goal_unverified(repo):
    repo.write_config(CODER_WORKER, make_specialist_reviewer(verifier=build_reject_script("A gap in the login")))
    repo.run_cli("--batch", "--plan", repo.write_plan(make_step(1), make_step(2)))
    repo.run_cli("approve")
    assert repo.resume_run().exit_code == 3
    repo.run_cli("reject", "No more work")
    result = repo.resume_run()
    assert (result.exit_code, list(result.tasks)) == (1, ["1", "2"])
    assert "A gap" in result.summary["detail"]


def test_milestone_is_verified_with_applicable_audits_while_later_tasks_run(repo):
    coder_script = """case $COCKPIT_TASK in
    1) echo "def login(password): pass" > auth.py;;
    2) touch page.html;;
    3) until [ -e "$NOTES/fixed" ]; do sleep 0.05; done; touch last;;
    *) touch hashed "$NOTES/fixed";;
    esac"""
    verifier_script = build_conditional_script(
        "audit: security",
        f"if [ -e hashed ]; then {APPROVE_SCRIPT}; else {build_reject_script('Plaintext passwords')}\nfi",
        APPROVE_SCRIPT,
    )
    repo.write_config(
        make_worker("coder1", coder_script, count=2),
        make_reviewer(build_per_specialist_script(APPROVE_SCRIPT, verifier=verifier_script), count=2),
    )
    result = repo.run_plan(
        make_step(1, milestone="Login"), make_step(2, milestone="Login"), make_step(3, 1, 2, milestone="Later")
    )
    assert (result.exit_code, result.task_statuses["fix-1"]) == (0, "done")
    milestone_calls = [call for call in repo.read_worker_calls(task="") if "Milestone Login" in call.brief]
    assert [call.specialist for call in milestone_calls] == ["verifier"]
    assert not any("Do step 3" in call.brief for call in milestone_calls)
    assert "Also audit: UI" in milestone_calls[0].brief
