"""The effect of research, the plan checker and approval on what lands."""

from fake_workers import (
    CODER_WORKER,
    GOAL,
    build_breakpoint_script,
    build_conditional_script,
    build_per_specialist_script,
    build_plan_script,
    build_reject_script,
    count_worker_calls,
    kill_at_breakpoint,
    list_called_specialists,
    make_planner,
    make_researcher,
    make_specialist_reviewer,
    run_goal,
)
from harness import APPROVE_SCRIPT, WRITE_TASK_FILE_SCRIPT, build_answer_script, make_reviewer, make_step, make_worker

APPROACH_HEADING = "Propose your approach first"


def list_research_specialists(repo, start_index=0):
    """Return the sorted specialists of the researcher's calls, from the worker call at `start_index`."""
    return sorted(call.specialist for call in repo.read_worker_calls()[start_index:] if call.worker == "researcher1")


def test_research_affects_plan_and_is_reused_until_its_files_or_goal_change(repo):
    repo.commit_files({"store.py": "", "setup.cfg": "", "other.py": ""})
    researcher = make_researcher(
        build_conditional_script("focus: pitfalls", "echo RAW store.py is not thread-safe", "echo RAW see store.py"),
        mapper=build_conditional_script(
            "focus: stack", "echo RAW It is built by setup.cfg", "echo RAW All goes through store.py"
        ),
        synthesizer=build_conditional_script("not thread-safe", "echo Take a lock", "echo No risks"),
    )
    plan_script = build_conditional_script(
        "Take a lock", build_plan_script(make_step("lock"), make_step(2)), build_plan_script(make_step(2))
    )
    repo.write_config(researcher, make_planner(plan_script), CODER_WORKER, make_reviewer())
    assert run_goal(repo, "--yes", "--research").exit_code == 0
    assert "RAW" not in repo.read_worker_calls(specialist="planner")[0].brief
    assert "task-lock.txt" in repo.list_branch_files()
    assert list_research_specialists(repo) == ["mapper", "mapper", "researcher", "researcher", "synthesizer"]
    coder_brief = repo.read_worker_calls(task="lock")[0].brief
    assert "Take a lock" in coder_brief
    assert "RAW" not in coder_brief
    verifier_brief = repo.read_worker_calls(specialist="verifier")[0].brief
    assert "Do step lock" in verifier_brief
    assert "RAW" not in verifier_brief
    assert "Take a lock" not in verifier_brief

    repo.commit_files({"other.py": "changed"})
    start_index = count_worker_calls(repo)
    assert set(run_goal(repo, "--research").task_statuses) == {"lock", "2"}
    assert list_research_specialists(repo, start_index) == []

    repo.commit_files({"setup.cfg": "changed"})
    start_index = count_worker_calls(repo)
    run_goal(repo, "--research")
    assert list_research_specialists(repo, start_index) == ["mapper", "synthesizer"]
    assert "focus: stack" in repo.read_worker_calls(specialist="mapper")[-1].brief

    start_index = count_worker_calls(repo)
    run_goal(repo, "--research", goal="Add an index to the store")
    assert list_research_specialists(repo, start_index) == ["researcher", "researcher", "synthesizer"]


def write_goal_sizing_config(repo):
    """Configure a roadmapper, and researchers that fail."""
    planner_script = build_per_specialist_script(build_plan_script(make_step(1)), roadmapper="echo First the core")
    repo.write_config(make_researcher("exit 1"), make_planner(planner_script), CODER_WORKER, make_reviewer())


def test_trivial_goal_skips_research(repo):
    write_goal_sizing_config(repo)
    assert run_goal(repo, "--yes", goal="Fix the typo in the README").exit_code == 0
    assert list_called_specialists(repo) == ["planner", "coder", "reviewer"]


def test_large_goal_is_planned_from_roadmap_even_if_researchers_fail(repo):
    write_goal_sizing_config(repo)
    assert run_goal(repo, goal="Build everything. " * 150).exit_code == 3
    assert "First the core" in repo.read_worker_calls(specialist="planner")[-1].brief


def test_quick_run_dispatches_only_coder_and_reviewer(repo):
    issue_script = build_answer_script({"summary": "ok", "issues": [{"title": "The docs are outdated"}]})
    coder = make_worker("coder1", f"touch new; {issue_script}")
    repo.write_config(make_researcher("true"), make_planner("exit 1"), coder, make_reviewer())
    assert run_goal(repo, "--yes", "--quick").exit_code == 0
    assert list_called_specialists(repo) == ["coder", "reviewer"]
    assert "Other workers" not in repo.read_worker_calls()[0].brief


def test_kill_during_planning_repeats_no_finished_dispatch(repo):
    researcher = make_researcher("echo A finding", synthesizer=build_breakpoint_script("synthesis") + "echo A summary")
    plan_script = build_conditional_script(
        "No step b",
        build_breakpoint_script("rewrite") + build_plan_script(make_step("a"), make_step("b")),
        build_plan_script(make_step("a"), make_step("x")),
    )
    reviewer = make_specialist_reviewer(
        plan_checker=build_conditional_script("Do step b", APPROVE_SCRIPT, build_reject_script("No step b"))
    )
    repo.write_config(researcher, make_planner(plan_script), CODER_WORKER, reviewer)
    kill_at_breakpoint(repo, "synthesis", "--research", GOAL)
    kill_at_breakpoint(repo, "rewrite", "--resume")
    assert repo.resume_run("--yes").task_statuses == {"a": "done", "b": "done"}
    assert list_research_specialists(repo) == ["researcher"] * 4 + ["synthesizer"] * 2
    assert count_worker_calls(repo, specialist="planner") == 3
    assert count_worker_calls(repo, specialist="plan-checker") == 2
    assert "A summary" in repo.read_worker_calls(specialist="planner")[-1].brief
    assert [version["status"] for version in repo.export_workspace()["plans"]] == ["superseded", "approved"]


def test_plan_checker_finding_causes_plan_rewrite(repo):
    finding = "Nothing updates the docs"
    reviewer = make_specialist_reviewer(
        plan_checker=build_conditional_script("Do step docs", APPROVE_SCRIPT, build_reject_script(finding))
    )
    plan_script = build_conditional_script(
        finding, build_plan_script(make_step(1), make_step("docs")), build_plan_script(make_step(1), make_step(2))
    )
    repo.write_config(make_planner(plan_script), CODER_WORKER, reviewer)
    assert run_goal(repo, "--yes").exit_code == 0
    assert repo.list_branch_files() == {"README.md", "task-1.txt", "task-docs.txt"}


def test_plan_requires_user_approval_after_three_rejected_rewrites(repo):
    unique_plan_script = """echo '{"objective": "x", "steps": [{"step_id": 1, "action": "a"},
        {"step_id": 2, "action": "Draft '$(wc -l < "$NOTES/calls")'"}]}'"""
    reviewer = make_reviewer(build_reject_script("Too vague"))
    repo.write_config(make_planner(unique_plan_script), CODER_WORKER, reviewer, approval={"by": "risk"})
    result = run_goal(repo)
    assert (result.exit_code, count_worker_calls(repo, specialist="planner")) == (3, 4)
    assert "Too vague" in result.summary["detail"]
    assert count_worker_calls(repo, worker="coder1") == 0


def test_resume_calls_planner_again_after_it_returned_no_plan(repo):
    repo.write_config(make_planner(f'[ -e "$NOTES/fixed" ] || exit 1; {build_plan_script(make_step(1))}'), CODER_WORKER)
    assert run_goal(repo, "--yes").exit_code == 1
    (repo.records_directory / "fixed").touch()
    assert repo.resume_run("--yes").task_statuses == {"1": "done"}


def test_lead_approves_at_score_threshold_and_its_must_not_constrains_coder(repo):
    lead_script = build_conditional_script(
        "Do step safe",
        build_answer_script({"verdict": "approve", "score": 0.8, "must_not": ["touch the old format"]}),
        build_answer_script({"verdict": "approve", "score": 0.79, "findings": ["No rollback is possible"]}),
    )
    plan_script = build_conditional_script(
        "No rollback is possible", build_plan_script(make_step("safe")), build_plan_script(make_step("unsafe"))
    )
    repo.write_config(
        make_planner(plan_script),
        make_worker("coder1", build_conditional_script("touch the old format", "touch new-format", "touch old-format")),
        make_specialist_reviewer(lead=lead_script),
        approval={"by": "lead"},
    )
    result = run_goal(repo)
    assert (result.exit_code, result.task_statuses) == (0, {"safe": "done"})
    assert repo.list_branch_files() == {"README.md", "new-format"}


def write_lead_approval_config(repo, lead_script):
    planner = make_planner(build_plan_script(make_step(1)))
    repo.write_config(planner, CODER_WORKER, make_reviewer(lead_script), approval={"by": "lead"})


def test_plan_requires_user_approval_after_three_lead_rejections(repo):
    write_lead_approval_config(repo, build_reject_script("No", score=0.9))
    assert run_goal(repo).exit_code == 3
    assert [version["status"] for version in repo.export_workspace()["plans"]] == ["rejected", "rejected", "proposed"]
    assert count_worker_calls(repo, worker="coder1") == 0


def test_lead_approval_without_score_does_not_approve_plan(repo):
    write_lead_approval_config(repo, APPROVE_SCRIPT)
    assert run_goal(repo).exit_code == 3
    assert count_worker_calls(repo, worker="coder1") == 0


def run_plan_with_risk_approval(repo, step, **plan_fields):
    repo.write_config(CODER_WORKER, approval={"by": "risk"})
    return repo.run_cli("--batch", "--json", "--plan", repo.write_plan(step, **plan_fields))


def test_plan_with_risky_step_runs_only_after_user_approval(repo):
    result = run_plan_with_risk_approval(repo, make_step(1, files=["db/migrations/0002.py"]))
    assert (result.exit_code, repo.list_branch_files(), repo.read_worker_calls()) == (3, {"README.md"}, [])
    assert "a schema change" in result.summary["detail"]
    repo.run_cli("approve")
    assert repo.resume_run().exit_code == 0
    assert "task-1.txt" in repo.list_branch_files()


def test_risk_keyword_in_constraint_requires_no_approval(repo):
    assert run_plan_with_risk_approval(repo, make_step(1), constraints=["Leave the schema"]).exit_code == 0


def test_risk_keyword_in_objective_requires_approval(repo):
    result = run_plan_with_risk_approval(repo, make_step(1), objective="Add OAuth")
    assert result.exit_code == 3
    assert "security (“OAuth”" in result.summary["detail"]


def test_approach_waits_for_user_and_files_written_before_approval_do_not_land(repo):
    approach_script = "touch unapproved; " + build_conditional_script(
        "Rejected: too slow", "echo Use an index", "echo Use a full scan"
    )
    work_script = build_conditional_script("Use an index", "touch index", "false")
    repo.write_config(make_worker("coder1", build_conditional_script(APPROACH_HEADING, approach_script, work_script)))
    result = repo.run_plan(make_step(1, approve=True))
    assert result.exit_code == 3
    assert "Use a full scan" in result.summary["detail"]
    assert repo.run_cli("reject", "too slow").exit_code == 0
    assert "Use an index" in repo.resume_run("--yes").summary["detail"]
    assert repo.run_cli("approve").exit_code == 0
    result = repo.resume_run()
    assert (result.exit_code, result.tasks["1"]["attempts"], repo.list_branch_files()) == (0, 1, {"README.md", "index"})


def test_lead_approves_or_rejects_approaches(repo):
    lead_script = build_conditional_script(
        "Do step bad",
        build_reject_script("Wrong approach", score=0.2),
        build_answer_script({"verdict": "approve", "score": 0.9}),
    )
    coder = make_worker(
        "coder1", build_conditional_script(APPROACH_HEADING, "echo An approach", WRITE_TASK_FILE_SCRIPT)
    )
    repo.write_config(coder, make_specialist_reviewer(lead=lead_script), approval={"by": "lead"})
    result = repo.run_plan(make_step("good", approve=True), make_step("bad", approve=True))
    assert (result.exit_code, result.task_statuses) == (3, {"good": "done", "bad": "blocked"})
    assert count_worker_calls(repo, task="bad") == 3


def test_planner_must_add_step_checks_when_project_has_none(repo):
    plan_script = build_conditional_script(
        "What to correct",
        build_plan_script(make_step(1, checks=["test -e task-1.txt"])),
        build_plan_script(make_step(1)),
    )
    repo.write_config(make_planner(plan_script), CODER_WORKER, checks=None)
    assert run_goal(repo, "--yes").exit_code == 0
    first_call, second_call = repo.read_worker_calls(specialist="planner")
    assert "must have `checks` of its own" in first_call.brief
    assert "needs its own" in second_call.brief


def test_only_read_only_steps_are_planned_outside_repository(repo):
    (repo.root / ".git").rename(repo.root.parent / "moved")
    plan_script = build_conditional_script(
        "What to correct", build_plan_script(make_step(1, assignee="researcher")), build_plan_script(make_step(1))
    )
    repo.write_config(make_planner(plan_script), CODER_WORKER, make_researcher("echo The answer is 42"), checks=None)
    result = run_goal(repo, "--yes", goal="Compare two queues")
    assert (result.exit_code, result.summary["detail"]) == (0, "")
    planner_brief = repo.read_worker_calls(specialist="planner")[0].brief
    assert "- researcher:" in planner_brief
    assert "- coder:" not in planner_brief
    assert count_worker_calls(repo, worker="coder1") == 0


def test_run_reports_goal_that_is_already_met(repo):
    planner = make_planner(build_plan_script(make_step(1, checks=["test -e README.md"])))
    repo.write_config(planner, make_worker("coder1", "true"), make_reviewer())
    result = run_goal(repo, "--yes")
    assert result.exit_code == 0
    assert "already met" in result.summary["detail"]
