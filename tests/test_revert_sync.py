"""`cockpit revert` and `cockpit sync`."""

from harness import APPROVE_SCRIPT, WRITE_TASK_FILE_SCRIPT, make_reviewer, make_step, make_worker, wait_until


def test_revert_undoes_one_task_lists_its_dependents_and_can_be_retried(repo):
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT))
    repo.run_plan(make_step(1), make_step(2, 1), make_step(3, 2), make_step(4), rollback_strategy="Restore the backup")
    result = repo.run_cli("revert", "1")
    assert result.exit_code == 0 and "2 (done), 3 (done)." in result.stdout and "Restore the backup" in result.stdout
    assert repo.list_branch_files() == {"README.md", "task-2.txt", "task-3.txt", "task-4.txt"}
    assert repo.run_cli("revert", "1").exit_code == 2
    assert repo.run_cli("revert", "4").exit_code == 0 and "task-4.txt" not in repo.list_branch_files()
    assert (repo.resume_run().task_statuses["1"], len(repo.read_worker_calls())) == ("cancelled", 4)
    repo.run_cli("retry", "1")
    repo.run_cli("retry", "4")
    assert repo.resume_run().exit_code == 0 and {"task-1.txt", "task-4.txt"} <= repo.list_branch_files()


def test_revert_that_fails_the_checks_is_rejected(repo):
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT), checks=["test ! -e task-2.txt || ls task-1.txt"])
    repo.run_plan(make_step(1), make_step(2, 1))
    tip, result = repo.run_git("rev-parse", "cockpit/r1"), repo.run_cli("revert", "1")
    assert result.exit_code == 1 and "No such file" in result.stdout
    assert repo.run_git("rev-parse", "cockpit/r1") == tip
    assert repo.run_cli("status", "--json").summary["status"] == "done"


def test_running_pm_executes_a_revert_and_a_sync(repo):
    wait_script = 'touch "$NOTES/started"; until [ -e "$NOTES/release" ]; do sleep 0.05; done'
    repo.write_config(make_worker("coder1", f"[ $COCKPIT_TASK = 1 ] || {{ {wait_script}; }}; {WRITE_TASK_FILE_SCRIPT}"))
    process = repo.start_plan(make_step(1), make_step(2))
    wait_until(lambda: (repo.records_directory / "started").exists() and "task-1.txt" in repo.list_branch_files())
    repo.commit_files({"user-file": "new\n"})
    assert repo.run_cli("sync").exit_code == 0
    assert repo.run_cli("revert", "1").exit_code == 0
    (repo.records_directory / "release").touch()
    assert repo.wait_for_result(process).task_statuses == {"1": "cancelled", "2": "done"}
    assert repo.list_branch_files() == {"README.md", "user-file", "task-2.txt"}


def test_sync_starts_no_task_of_a_paused_run(repo):
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT), limits={"dispatches": 1})
    assert repo.run_plan(make_step(1), make_step(2, 1)).exit_code == 4
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT))
    repo.commit_files({"user-file": "new\n"})
    assert repo.run_cli("sync").exit_code == 0
    assert (repo.run_cli("status", "--json").summary["status"], len(repo.read_worker_calls())) == ("paused", 1)
    assert repo.resume_run().exit_code == 0


def test_worker_resolves_sync_conflicts_and_only_the_resolution_is_reviewed(repo):
    script = """[ "$COCKPIT_TASK" ] && echo worker > shared
        ! grep -q "has conflict markers" "$BRIEF" || echo both > shared"""
    repo.write_config(make_worker("coder1", script), make_reviewer(APPROVE_SCRIPT), project={"protect": ["secret"]})
    repo.run_plan(make_step(1))
    repo.commit_files({"shared": "user\n", "secret": "the user may change this\n"})
    assert repo.run_cli("apply").exit_code == 2
    assert repo.run_cli("sync").exit_code == 0
    assert repo.read_branch_file("shared") == "both" and "secret" in repo.list_branch_files()
    review_brief = repo.read_worker_calls(worker="judge")[-1].brief
    assert "+both" in review_brief and "the user may change this" not in review_brief
    assert "secret" not in repo.run_cli("diff").stdout
    call_count = len(repo.read_worker_calls())
    assert (repo.run_cli("sync").exit_code, repo.resume_run().exit_code) == (0, 0)
    assert len(repo.read_worker_calls()) == call_count
    assert repo.run_cli("apply").exit_code == 0
    assert repo.run_git("rev-parse", "HEAD") == repo.run_git("rev-parse", "cockpit/r1")


def test_sync_that_no_worker_can_fix_leaves_the_branch_unchanged(repo):
    repo.write_config(make_worker("coder1", 'echo "${COCKPIT_TASK:-bad}" > shared'), checks=["! grep -qs bad shared"])
    repo.run_plan(make_step(1))
    repo.commit_files({"shared": "user\n"})
    tip, result = repo.run_git("rev-parse", "cockpit/r1"), repo.run_cli("sync")
    assert result.exit_code == 1 and "cannot be merged" in result.stdout
    assert (repo.run_git("rev-parse", "cockpit/r1"), len(repo.read_worker_calls(task=""))) == (tip, 3)
