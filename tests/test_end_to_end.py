"""End-to-end runs, from a goal or a plan to a verified branch."""

import signal

from harness import (
    APPROVE_SCRIPT,
    WRITE_TASK_FILE_SCRIPT,
    build_answer_script,
    make_reviewer,
    make_step,
    make_worker,
    wait_until,
)


def test_each_task_lands_as_one_commit_after_its_dependencies(repo):
    repo.write_config(
        make_worker("coder1", f'ls > "$NOTES/files-$COCKPIT_TASK"; {WRITE_TASK_FILE_SCRIPT}', count=2), make_reviewer()
    )
    result = repo.run_plan(make_step(1), make_step(2), make_step(3, 1, 2), constraints=["Keep the API"])
    assert (result.exit_code, result.summary["status"], result.summary["branch"]) == (0, "done", "cockpit/r1")
    assert repo.list_branch_files() == {"README.md", "task-1.txt", "task-2.txt", "task-3.txt"}
    assert {task["commit"] for task in result.tasks.values()} == set(
        repo.run_git("rev-list", "main..cockpit/r1").split()
    )
    assert {"task-1.txt", "task-2.txt"} <= set((repo.records_directory / "files-3").read_text().split())
    assert [call.specialist for call in repo.read_worker_calls(task="")] == ["verifier"]
    for call in repo.read_worker_calls():
        assert call.brief.startswith("## Goal\nReach the goal\n\n## Constraints\n- Keep the API\n")


def test_retry_keeps_the_edits_and_receives_the_check_output(repo):
    script = 'if [ $COCKPIT_ATTEMPT = 1 ]; then touch good bad; else rm bad; fi; echo "All tests pass"'
    repo.write_config(make_worker("coder1", script), checks=["test ! -e bad || { echo bad exists; exit 1; }"])
    result = repo.run_plan(make_step(1))
    assert (result.exit_code, result.tasks["1"]["attempts"]) == (0, 2)
    assert repo.list_branch_files() == {"README.md", "good"}
    assert "\nbad exists\n" in repo.read_worker_calls(attempt=2)[0].brief


def test_failed_task_blocks_only_its_dependents_until_it_is_retried(repo):
    script = f'[ $COCKPIT_TASK != 1 -o -e "$NOTES/fixed" ] || exit 9; {WRITE_TASK_FILE_SCRIPT}'
    repo.write_config(make_worker("coder1", script), limits={"attempts": 2})
    result = repo.run_plan(make_step(1), make_step(2, 1), make_step(3))
    assert (result.exit_code, result.task_statuses) == (1, {"1": "failed", "2": "blocked", "3": "done"})
    assert "exited with 9" in repo.run_cli("logs", "1").stdout
    (repo.records_directory / "fixed").touch()
    assert repo.run_cli("retry", "1").exit_code == 0
    assert repo.resume_run().exit_code == 0
    assert [call.attempt for call in repo.read_worker_calls(task="1")] == [1, 2, 3]


def test_review_is_blind_and_its_findings_reach_the_next_attempt(repo):
    reject_script = build_answer_script({"verdict": "reject", "findings": [{"text": "Say 2, not 1"}]})
    reviewer = make_reviewer(f"touch by-reviewer; if grep -qx 2 out; then {APPROVE_SCRIPT}; else {reject_script}\nfi")
    repo.write_config(make_worker("author1", "echo $COCKPIT_ATTEMPT > out; echo signed by me"), reviewer)
    assert repo.run_plan(make_step(1)).exit_code == 0
    assert repo.list_branch_files() == {"README.md", "out"} and repo.read_branch_file("out") == "2"
    assert "Say 2, not 1" in repo.read_worker_calls(worker="author1")[1].brief
    assert all(
        "author1" not in call.brief and "signed" not in call.brief for call in repo.read_worker_calls(worker="judge")
    )


def test_no_task_starts_before_approval_and_a_rejection_reaches_the_planner(repo):
    old_plan, new_plan = ({"objective": "x", "steps": [make_step(name)]} for name in ("old", "new"))
    planner = make_worker(
        "planner1",
        f'if grep -q "too vague" "$BRIEF"; then {build_answer_script(new_plan)}\n'
        f"else {build_answer_script(old_plan)}\nfi",
        ["planner"],
    )
    repo.write_config(planner, make_worker("coder1", WRITE_TASK_FILE_SCRIPT))
    result = repo.run_cli("--batch", "--json", "Make it so")
    assert (result.exit_code, result.summary["status"], result.task_statuses) == (3, "waiting", {"old": "pending"})
    assert repo.run_cli("reject", "too vague").exit_code == 0
    assert repo.resume_run().exit_code == 3
    assert not repo.read_worker_calls(worker="coder1")
    assert repo.run_cli("approve").exit_code == 0
    assert repo.resume_run().task_statuses == {"new": "done"}
    assert [plan["status"] for plan in repo.export_workspace()["plans"]] == ["rejected", "approved"]


def test_invalid_plan_is_returned_with_the_error_a_bounded_number_of_times(repo):
    cyclic_plan_script = build_answer_script({"objective": "x", "steps": [make_step(1, 2), make_step(2, 1)]})
    repo.write_config(
        make_worker("planner1", cyclic_plan_script, ["planner"]), make_worker("coder1", WRITE_TASK_FILE_SCRIPT)
    )
    assert repo.run_cli("--batch", "--yes", "Make it so").exit_code == 1
    planner_calls = repo.read_worker_calls(specialist="planner")
    assert ["form a cycle" in call.brief for call in planner_calls] == [False, True, True]


def test_question_blocks_only_its_task_until_it_is_answered(repo):
    ask_script = build_answer_script({"summary": "", "question": "Which color?"})
    script = (
        f'if [ $COCKPIT_TASK = 2 ] || grep -q "Answer: blue" "$BRIEF"; then {WRITE_TASK_FILE_SCRIPT}; '
        f"else {ask_script}\nfi"
    )
    repo.write_config(make_worker("coder1", script))
    result = repo.run_plan(make_step(1), make_step(2))
    assert (result.exit_code, result.task_statuses) == (3, {"1": "blocked", "2": "done"})
    assert repo.run_cli("answer", "1", "blue").exit_code == 0
    result = repo.resume_run()
    assert (result.exit_code, result.tasks["1"]["attempts"]) == (0, 1)


def test_resume_after_sigkill_keeps_the_edits_and_repeats_no_finished_dispatch(repo):
    script = (
        'if [ $COCKPIT_TASK = 2 -a ! -e partial ]; then touch partial "$NOTES/started"; sleep 600; fi; '
        + WRITE_TASK_FILE_SCRIPT
    )
    repo.write_config(make_worker("coder1", script))
    process = repo.start_plan(make_step(1), make_step(2, 1))
    wait_until((repo.records_directory / "started").exists)
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert repo.run_cli("status", "--json").summary["status"] == "paused"
    result = repo.resume_run()
    assert (result.exit_code, result.tasks["2"]["attempts"]) == (0, 1)
    assert repo.list_branch_files() == {"README.md", "partial", "task-1.txt", "task-2.txt"}
    assert [call.task for call in repo.read_worker_calls()] == ["1", "2", "2"]


def test_cancel_stops_a_running_task_and_retry_continues_from_its_snapshot(repo):
    repo.write_config(make_worker("coder1", '[ -e partial ] || { touch partial "$NOTES/started"; sleep 600; }'))
    process = repo.start_plan(make_step(1))
    wait_until((repo.records_directory / "started").exists)
    assert repo.run_cli("cancel", "1").exit_code == 0
    result = repo.wait_for_result(process)
    assert (result.exit_code, result.summary["status"]) == (1, "cancelled")
    repo.run_cli("retry", "1")
    assert repo.resume_run().exit_code == 0 and "partial" in repo.list_branch_files()


def test_exhausted_budget_pauses_the_run_until_it_is_raised(repo):
    repo.write_config(
        make_worker(
            "coder1", f"{WRITE_TASK_FILE_SCRIPT}; {build_answer_script({'summary': 'ok', 'cost_usd': 1})}", count=8
        )
    )
    result = repo.run_plan(*map(make_step, range(8)), flags=["--budget", "3"])
    assert (result.exit_code, result.summary["status"], result.summary["cost_usd"]) == (4, "paused", 3)
    result = repo.resume_run("--budget", "8")
    assert (result.exit_code, result.summary["cost_usd"], len(repo.read_worker_calls())) == (0, 8, 8)


def test_dispatch_limit_persists_across_a_restart(repo):
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT), limits={"dispatches": 2})
    assert repo.run_plan(make_step(1), make_step(2), make_step(3)).exit_code == 4
    assert (repo.resume_run().exit_code, len(repo.read_worker_calls())) == (4, 2)


def test_unavailable_worker_passes_on_its_edits_and_uses_no_attempt(repo):
    repo.write_config(
        make_worker("unavailable", "touch partial; exit 75"), make_worker("available", WRITE_TASK_FILE_SCRIPT)
    )
    task = repo.run_plan(make_step(1)).tasks["1"]
    assert (task["status"], task["attempts"], task["worker"]) == ("done", 1, "available")
    assert "partial" in repo.list_branch_files()


def test_research_report_is_searchable_and_reaches_the_dependent_step(repo):
    researcher = make_worker("researcher1", "touch scratch-file; echo The 설정 parser is quadratic", ["researcher"])
    repo.write_config(researcher, make_worker("coder1", WRITE_TASK_FILE_SCRIPT))
    assert repo.run_plan(make_step(1, assignee="researcher"), make_step(2, 1)).exit_code == 0
    assert repo.list_branch_files() == {"README.md", "task-2.txt"}
    assert "parser is quadratic" in repo.read_worker_calls(task="2")[0].brief
    assert all("reports task-1" in repo.run_cli("search", text).stdout for text in ("QUADRATIC", "설정"))


def test_finished_run_can_be_diffed_applied_and_cleaned(repo):
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT))
    repo.run_plan(make_step(1), make_step(2))
    assert "+++ b/task-1.txt" in repo.run_cli("diff").stdout
    assert repo.run_cli("apply").exit_code == 0
    assert repo.run_git("rev-parse", "HEAD") == repo.run_git("rev-parse", "cockpit/r1")
    assert (repo.root / "task-2.txt").exists()
    assert repo.run_cli("clean").exit_code == 0
    refs = repo.run_git("for-each-ref", "--format=%(refname)").split()
    assert refs == ["refs/cockpit/r1/tip", "refs/heads/cockpit/r1", "refs/heads/main"]


def test_typed_answer_approves_an_approach_only_if_it_has_no_condition(repo):
    answers = {"unconditional": "Yes, go ahead", "conditional": "yes, but keep the old API"}
    repo.write_config(make_worker("coder1", f"{WRITE_TASK_FILE_SCRIPT}; echo Add a file"))
    result = repo.run_plan(*(make_step(task_id, approve=True) for task_id in answers))
    assert result.task_statuses == {"unconditional": "blocked", "conditional": "blocked"}
    for task_id, answer in answers.items():
        assert repo.run_cli("answer", task_id, answer).exit_code == 0
    result = repo.resume_run()
    assert (result.exit_code, result.task_statuses) == (3, {"unconditional": "done", "conditional": "blocked"})
    assert repo.list_branch_files() == {"README.md", "task-unconditional.txt"}
    second_brief = repo.read_worker_calls(task="conditional")[1].brief
    assert "Propose your approach first" in second_brief and answers["conditional"] in second_brief
