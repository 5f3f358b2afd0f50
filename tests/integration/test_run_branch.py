"""What Cockpit reports and keeps after the user resets, rebases, renames or deletes a run's branch."""

import asyncio
import shlex
import shutil

import pytest
from harness import WRITE_TASK_FILE_SCRIPT, Repo, make_step, make_worker, wait_until

from cockpit_tui.operations.clean import clean_project
from cockpit_tui.operations.run_refresh import refresh_run
from cockpit_tui.project import open_project
from cockpit_tui.records.rows import Report, Task
from cockpit_tui.repo.repository import Repository
from cockpit_tui.repo.run_branch import is_branch_being_rebased

SCRIPT = f'{WRITE_TASK_FILE_SCRIPT}; echo "$COCKPIT_TASK" > shared.txt'
finished_repositories = []


@pytest.fixture
def finished_repo(repo, tmp_path_factory):
    """Return `repo` with a finished run of two tasks, which is executed once and copied for each test."""
    if not finished_repositories:
        original = Repo(tmp_path_factory.mktemp("finished") / "repo")
        original.write_config(make_worker("coder", SCRIPT))
        assert original.run_plan(make_step("1"), make_step("2", "1")).exit_code == 0
        original.close()
        finished_repositories.append(original)
    shutil.rmtree(repo.root)
    shutil.copytree(finished_repositories[0].root, repo.root)
    repo.write_config(make_worker("coder", SCRIPT))
    return repo


def read_state(repo):
    """Refresh r1, and return its row, its done tasks' commits by key, and its final report."""

    async def read_rows():
        async with open_project(repo.root) as project:
            await refresh_run(project, "r1")
            commits = {task.key: task.commit for task in project.workspace.list_rows(Task, run="r1", status="done")}
            return project.get_run("r1"), commits, project.workspace.find_latest_row(Report, name="final").body

    return asyncio.run(read_rows())


def run_clean(repo, *, force):
    async def open_and_clean():
        async with open_project(repo.root) as project:
            await clean_project(project, force=force)

    asyncio.run(open_and_clean())


def prune_objects(repo):
    repo.run_git("reflog", "expire", "--expire=now", "--all")
    repo.run_git("gc", "-q", "--prune=now")


def test_reset_task_is_not_done_in_rows_or_report(finished_repo):
    finished_repo.run_git("branch", "-f", "cockpit/r1", "cockpit/r1~1")
    prune_objects(finished_repo)
    run, commits, report = read_state(finished_repo)
    assert (run.status, list(commits)) == ("cancelled", ["1"])
    assert "1 of 2 tasks are done" in report


def test_undoing_a_reset_restores_the_task(finished_repo):
    _, original_commits, _ = read_state(finished_repo)
    finished_repo.run_git("branch", "-f", "cockpit/r1", "main")
    assert read_state(finished_repo)[1] == {}
    finished_repo.run_git("branch", "-f", "cockpit/r1", original_commits["2"])
    run, commits, report = read_state(finished_repo)
    assert (run.status, run.full_detail, commits) == ("done", "", original_commits)
    assert "2 of 2 tasks are done" in report


def test_reset_task_lands_again_after_retry(finished_repo):
    finished_repo.run_git("branch", "-f", "cockpit/r1", "cockpit/r1~1")
    assert finished_repo.run_cli("retry", "2").exit_code == 0
    assert finished_repo.resume_run().task_statuses == {"1": "done", "2": "done"}
    assert "task-2.txt" in finished_repo.list_branch_files()


def test_rebased_tasks_stay_done_with_new_commits_and_are_reported_as_unverified(finished_repo):
    finished_repo.commit_files({"newer.txt": "x"})
    finished_repo.run_git("rebase", "main", "cockpit/r1")
    run, commits, report = read_state(finished_repo)
    assert [commits["2"], commits["1"]] == finished_repo.run_git("rev-list", "main..cockpit/r1").split()
    assert run.status == "done"
    assert "has changed since it was verified" in report


def test_squashed_tasks_stay_done_after_later_edits(finished_repo):
    finished_repo.run_git("switch", "cockpit/r1")
    finished_repo.run_git("reset", "--soft", "main")
    finished_repo.run_git("commit", "-m", "Both tasks")
    assert list(read_state(finished_repo)[1]) == ["1", "2"]
    finished_repo.commit_files({"shared.txt": "edited"})
    assert list(read_state(finished_repo)[1]) == ["1", "2"]


def test_task_that_is_replaced_by_another_commit_is_not_done(finished_repo):
    finished_repo.run_git("switch", "-C", "cockpit/r1", "cockpit/r1~1")
    finished_repo.commit_files({"other.txt": "x"})
    assert list(read_state(finished_repo)[1]) == ["1"]


def test_status_and_apply_follow_a_renamed_branch(finished_repo):
    finished_repo.run_git("branch", "-m", "cockpit/r1", "feature/x")
    summary = finished_repo.run_cli("status", "--json").summary
    assert (summary["status"], summary["branch"]) == ("done", "feature/x")
    assert finished_repo.run_cli("apply").exit_code == 0
    assert (finished_repo.root / "task-2.txt").exists()


def test_deleted_branch_survives_clean_and_gc_and_is_restored_by_resume(finished_repo):
    tip = finished_repo.run_git("rev-parse", "cockpit/r1")
    finished_repo.run_git("branch", "-D", "cockpit/r1")
    run_clean(finished_repo, force=False)
    prune_objects(finished_repo)
    assert read_state(finished_repo)[1] == {}
    assert "git branch cockpit/r1 refs/cockpit/r1/tip" in finished_repo.run_cli("apply").stderr
    assert finished_repo.resume_run().exit_code == 0
    assert finished_repo.run_git("rev-parse", "cockpit/r1") == tip


@pytest.mark.parametrize("option", ["--ff-only", "--squash"])
def test_branch_that_is_deleted_after_a_merge_stays_done(finished_repo, option):
    finished_repo.run_git("merge", option, "cockpit/r1")
    finished_repo.commit_files({"newer.txt": "x"})
    finished_repo.run_git("branch", "-D", "cockpit/r1")
    run, commits, _ = read_state(finished_repo)
    assert (run.status, list(commits)) == ("done", ["1", "2"])
    assert "has been deleted" in run.full_detail


def test_run_id_is_not_reused_while_its_refs_exist(finished_repo):
    finished_repo.run_git("branch", "-D", "cockpit/r1")
    shutil.rmtree(finished_repo.root / ".git" / "cockpit")
    assert finished_repo.run_plan(make_step("1")).summary["run"] == "r2"


def test_only_forced_clean_removes_logs(finished_repo):
    log_directory = finished_repo.root / ".git" / "cockpit" / "logs" / "r1"
    run_clean(finished_repo, force=False)
    assert list(log_directory.iterdir())
    run_clean(finished_repo, force=True)
    assert not log_directory.exists()


@pytest.mark.parametrize("arguments", [("main", "cockpit/r1"), ("--update-refs", "main", "stacked")])
def test_rebase_in_a_linked_worktree_is_detected(finished_repo, tmp_path, arguments):
    repository = Repository.find_from_directory(finished_repo.root)
    finished_repo.run_git("branch", "stacked", "cockpit/r1")
    finished_repo.run_git("worktree", "add", "--detach", tmp_path / "linked")
    editor = "sequence.editor=sed -i.bak s/^pick/edit/"
    finished_repo.run_git("-C", tmp_path / "linked", "-c", editor, "rebase", "-i", *arguments)
    assert is_branch_being_rebased(repository, "cockpit/r1")
    finished_repo.run_git("-C", tmp_path / "linked", "rebase", "--abort")
    assert not is_branch_being_rebased(repository, "cockpit/r1")


def test_forced_clean_truncates_a_landed_tasks_long_output_and_shrinks_the_workspace(finished_repo):
    async def add_long_report():
        async with open_project(finished_repo.root) as project:
            body = "".join(f"line {number}\n" for number in range(200_000))
            await project.workspace.add_row(Report(run="r1", task="1", name="task-1", title="Output", body=body))

    asyncio.run(add_long_report())
    run_clean(finished_repo, force=True)
    assert (finished_repo.root / ".git" / "cockpit" / "workspace.db").stat().st_size < 1_000_000


def list_diff_paths(repo):
    return [line.split(" b/")[-1] for line in repo.run_cli("diff").stdout.splitlines() if line.startswith("diff --git")]


@pytest.mark.parametrize("command", ["rebase", "merge"])
def test_diff_omits_upstream_commits_and_keeps_the_users_additions(finished_repo, command):
    finished_repo.commit_files({"upstream.txt": "x"})
    finished_repo.run_git("switch", "cockpit/r1")
    finished_repo.run_git(command, "main")
    finished_repo.commit_files({"addition.txt": "x"})
    finished_repo.run_git("branch", "-f", "main", "cockpit/r1")  # as after `apply`
    assert list_diff_paths(finished_repo) == ["addition.txt", "shared.txt", "task-1.txt", "task-2.txt"]


def test_diff_omits_upstream_commits_after_a_squash(finished_repo):
    finished_repo.commit_files({"upstream.txt": "x"})
    finished_repo.run_git("rebase", "main", "cockpit/r1")
    finished_repo.run_git("reset", "--soft", "main")
    finished_repo.run_git("commit", "-m", "Both tasks")
    assert list_diff_paths(finished_repo) == ["shared.txt", "task-1.txt", "task-2.txt"]


def test_apply_runs_the_checks_on_a_rebased_branch(repo):
    repo.write_config(make_worker("coder", SCRIPT), checks=["! [ -e task-1.txt -a -e upstream.txt ]"])
    assert repo.run_plan(make_step("1")).exit_code == 0
    repo.commit_files({"upstream.txt": "x"})
    repo.run_git("rebase", "main", "cockpit/r1")
    repo.run_git("switch", "main")
    result = repo.run_cli("apply")
    assert (result.exit_code, (repo.root / "task-1.txt").exists()) == (2, False)
    assert "fails its checks" in result.stderr


def test_apply_survives_gc_during_its_checks(repo):
    started_path, released_path = repo.records_directory / "started", repo.records_directory / "released"
    wait_script = f"touch {shlex.quote(str(started_path))}; until [ -e {shlex.quote(str(released_path))} ]"
    check = f"if [ -e task-1.txt -a -e upstream.txt ]; then {wait_script}; do sleep 0.02; done; fi"
    repo.write_config(make_worker("coder", SCRIPT), checks=[check])
    assert repo.run_plan(make_step("1")).exit_code == 0
    repo.commit_files({"upstream.txt": "x"})
    process = repo.start_cli("apply")
    wait_until(started_path.exists)
    prune_objects(repo)
    released_path.touch()
    assert repo.wait_for_result(process).exit_code == 0
    assert {"task-1.txt", "upstream.txt"} <= set(repo.list_branch_files("main"))
    assert not repo.run_git("for-each-ref", "refs/cockpit/r1/apply")


def test_check_can_compare_with_a_local_branch(repo):
    repo.write_config(make_worker("coder", SCRIPT), checks=["git diff --check main"])
    assert repo.run_plan(make_step("1")).exit_code == 0
