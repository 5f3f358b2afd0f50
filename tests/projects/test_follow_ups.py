"""Tests of a run's inputs and base commit, and of `cockpit apply`."""

import fcntl
import shutil

from harness import WRITE_TASK_FILE_SCRIPT, make_reviewer, make_step, make_worker

NUMBERED_LINES = "".join(f"line {number}\n" for number in range(9))


def read_head_and_index(repo):
    return repo.run_git("rev-parse", "HEAD"), repo.run_git("ls-files", "--stage")


def read_repository_state(repo):
    """Return the bytes of each working file, the HEAD commit and the index."""
    files = {path: path.read_bytes() for path in repo.root.rglob("*") if path.is_file() and ".git" not in path.parts}
    return files, *read_head_and_index(repo)


def run_rejected_command(repo, *arguments):
    """Assert that `cockpit` exits with 2 for `arguments` and changes nothing in `repo`. Return its stderr."""
    state_before = read_repository_state(repo)
    result = repo.run_cli(*arguments)
    assert result.exit_code == 2
    assert read_repository_state(repo) == state_before
    return result.stderr


def test_missing_attachment_is_rejected(repo):
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT), make_reviewer())
    assert "missing.md" in run_rejected_command(
        repo, "--batch", "--quick", "Write the answer", "--attach", "missing.md"
    )


def test_quick_run_is_one_dispatch_and_one_review_that_both_get_the_stored_attachment(repo, tmp_path):
    attachment_path = tmp_path / "spec.md"
    attachment_path.write_text("The answer is 42.\n")
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT), make_reviewer())
    assert repo.run_cli("--batch", "--quick", "Write the answer", "--attach", str(attachment_path)).exit_code == 3
    attachment_path.unlink()
    assert repo.resume_run("--yes").exit_code == 0
    assert [call.specialist for call in repo.read_worker_calls()] == ["coder", "reviewer"]
    assert all("The answer is 42." in call.brief for call in repo.read_worker_calls())


def test_goal_that_names_an_uncommitted_file_is_rejected(repo):
    repo.write_files({"notes/my spec.md": "Do it"})
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT))
    stderr = run_rejected_command(repo, "--batch", "--yes", "--quick", "Build what `notes/my spec.md` says.")
    assert "- notes/my spec.md" in stderr
    assert "--include-dirty" in stderr
    assert repo.read_worker_calls() == []


def test_goal_that_names_a_misspelled_or_ignored_file_prints_a_warning(repo):
    repo.commit_files({"app/parser.py": "", ".gitignore": "*.log\n"})
    repo.write_files({"notes/my spec.md": "Do it", "run.log": ""})
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT))
    result = repo.run_cli("--batch", "--quick", "Fix app/parsr.py and parser.py for Node.js, e.g. as in run.log.")
    assert (result.exit_code, repo.read_worker_calls()) == (3, [])
    assert "names app/parsr.py (did you mean app/parser.py?), which" in result.stderr
    assert "names run.log, which" in result.stderr


def test_apply_after_include_dirty_writes_only_the_changes_of_the_runs(repo):
    user_text = NUMBERED_LINES.replace("line 0", "user edit")
    repo.commit_files({"a.txt": NUMBERED_LINES, "deleted.txt": "", ".gitignore": "secret\n"})
    repo.write_files({"a.txt": user_text, "new.txt": "new\n", "staged.txt": "s\n", "secret": "s"})
    repo.run_git("add", "staged.txt")
    (repo.root / "deleted.txt").unlink()
    repo.write_config(make_worker("coder1", 'cp new.txt copy.txt; sed "\\$s/.*/$COCKPIT_RUN/" a.txt > b; mv b a.txt'))
    state_before, head_and_index_before = read_repository_state(repo), read_head_and_index(repo)
    assert repo.run_plan(make_step(1), flags=["--include-dirty"]).exit_code == 0
    assert read_repository_state(repo) == state_before
    assert repo.list_branch_files() == {"README.md", ".gitignore", "a.txt", "new.txt", "staged.txt", "copy.txt"}

    repo.write_files({"a.txt": NUMBERED_LINES.replace("line 8", "conflicting edit")})
    assert "- a.txt" in run_rejected_command(repo, "apply")
    later_user_text = NUMBERED_LINES.replace("line 0", "later user edit")
    repo.write_files({"a.txt": later_user_text})
    assert repo.run_cli("apply").exit_code == 0
    assert (repo.root / "a.txt").read_text() == later_user_text.replace("line 8", "r1")
    assert (repo.root / "copy.txt").read_text() == "new\n"

    assert repo.run_plan(make_step(1), flags=["--from", "r1"]).exit_code == 0
    assert repo.run_cli("apply").exit_code == 0
    assert (repo.root / "a.txt").read_text() == later_user_text.replace("line 8", "r2")
    assert read_head_and_index(repo) == head_and_index_before


def test_apply_after_include_dirty_writes_files_outside_the_sparse_checkout(repo):
    repo.commit_files({"included/a": "", "excluded/a": "old\n"})
    repo.run_git("sparse-checkout", "set", "included")
    repo.write_config(make_worker("coder1", "echo new | tee excluded/a > excluded/b"))
    assert repo.run_plan(make_step(1), flags=["--include-dirty"]).exit_code == 0
    assert repo.run_cli("apply").exit_code == 0
    assert repo.run_git("status", "--porcelain").split() == ["M", "excluded/a", "??", "excluded/b"]
    assert "already have all" in repo.run_cli("apply").stdout


def test_from_rejects_an_unknown_run(repo):
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT))
    stderr = run_rejected_command(repo, "--batch", "--plan", repo.write_plan(make_step(1)), "--from", "r9")
    assert "'r9' is not a run" in stderr


def test_follow_up_run_gets_earlier_reports_and_apply_brings_both_runs_in_the_commit_style(repo):
    for subject in ("feat: add a page", "fix(ui): correct it"):
        repo.run_git("commit", "--allow-empty", "-m", subject)
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT + '; echo "Learned in $COCKPIT_RUN"'))
    assert repo.run_plan(make_step(1)).exit_code == 0
    assert repo.run_plan(make_step(2), flags=["--from", "r1"]).exit_code == 0
    assert "Learned in r1" in repo.read_worker_calls(task="2")[0].brief

    repo.write_files({"task-1.txt": "by the user"})
    assert "- task-1.txt" in run_rejected_command(repo, "apply")
    (repo.root / "task-1.txt").unlink()
    assert repo.run_cli("apply").exit_code == 0
    assert repo.run_git("rev-parse", "HEAD") == repo.run_git("rev-parse", "cockpit/r2")
    assert repo.run_git("log", "-1", "--format=%B") == "feat: do step 2\n\nCockpit-Task: r2/2"

    repo.run_git("reset", "--hard", "HEAD~2")
    assert repo.run_cli("apply", "--squash").exit_code == 0
    assert repo.run_git("log", "-2", "--format=%s").splitlines() == ["feat: reach the goal", "fix(ui): correct it"]
    assert repo.list_branch_files("HEAD") == {"README.md", "task-1.txt", "task-2.txt"}
    assert "already has all" in repo.run_cli("apply").stdout


def test_apply_to_a_diverged_branch_requires_a_clean_merge_that_passes_the_checks(repo):
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT), checks=["! test -f task-1.txt -a -f incompatible"])
    assert repo.run_plan(make_step(1)).exit_code == 0
    for path, expected_message in (("task-1.txt", "conflicts"), ("incompatible", "fails its checks")):
        repo.commit_files({path: "by the user\n"})
        stderr = run_rejected_command(repo, "apply")
        assert expected_message in stderr
        assert "cockpit sync" in stderr
        repo.run_git("reset", "--hard", "HEAD~1")
    repo.commit_files({"compatible": ""})
    with (repo.root / ".git/cockpit/pm.lock").open() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)  # an open TUI holds this lock
        assert repo.run_cli("apply").exit_code == 0
    assert repo.list_branch_files("HEAD") == {"README.md", "compatible", "task-1.txt"}
    assert repo.run_git("rev-parse", "HEAD^2") == repo.run_git("rev-parse", "cockpit/r1")


def test_apply_excludes_the_commits_of_the_branch_that_the_run_started_from(repo):
    repo.run_git("switch", "-c", "other")
    repo.commit_files({"other.txt": ""})
    repo.run_git("switch", "main")
    repo.commit_files({"main.txt": ""})
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT))
    assert repo.run_plan(make_step(1), flags=["--from", "other"]).exit_code == 0
    assert repo.list_branch_files() == {"README.md", "other.txt", "task-1.txt"}
    assert repo.run_cli("apply").exit_code == 0
    assert repo.list_branch_files("HEAD") == {"README.md", "main.txt", "task-1.txt"}
    assert "Cockpit-Task: r1/1" in repo.run_git("log", "-1", "--format=%B")


def test_research_run_needs_no_repository_and_prints_its_report(repo):
    shutil.rmtree(repo.root / ".git")
    repo.write_config(make_worker("researcher1", "echo Queues are faster here.", roles=["researcher"]), checks=None)
    result = repo.run_cli("--batch", "--yes", "--quick", "Compare queues and locks")
    assert result.exit_code == 0
    assert result.stdout.startswith("# Compare queues and locks\n\nQueues are faster here.")
    assert "cockpit apply" not in result.stdout
    assert "git init" in result.stderr
    assert [path.name for path in repo.root.iterdir()] == ["README.md"]
