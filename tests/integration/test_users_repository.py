"""Tests that a run preserves the user's repository, in any state and regardless of what an agent does."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker, wait_until
from plan_helpers import (
    build_wait_script,
    get_failure_messages,
    list_branch_tips,
    list_snapshot_files,
    list_tasks_with_status,
    make_per_task_worker,
    make_steps,
)

TOKEN = "tok_4f9a8b7c6d5e4f3a2b1c"
RUN_OWNED_GIT_PATHS = ("objects", "cockpit", "refs/cockpit", "refs/heads/cockpit", "logs/refs/heads/cockpit")


def read_user_files(repo):
    """Return the bytes and mode of each file in `repo`, except under `RUN_OWNED_GIT_PATHS`."""
    excluded_directories = [repo.root / ".git" / path for path in RUN_OWNED_GIT_PATHS]
    return {
        path: (path.read_bytes(), path.stat().st_mode)
        for path in repo.root.rglob("*")
        if path.is_file() and not any(map(path.is_relative_to, excluded_directories))
    }


def test_agent_git_commands_leave_the_users_stash_and_uncommitted_changes_byte_identical(repo):
    repo.commit_files({"staged": "1\n", "unstaged": "1\n"})
    repo.write_files({"README.md": "stashed\n"})
    repo.run_git("stash")
    repo.write_files({"staged": "2\n", "unstaged": "2\n", "untracked": "2\n"})
    repo.run_git("add", "staged")
    commit_script = f"{WRITE_TASK_FILE_SCRIPT}; git add -A; git commit -qm Agent"
    scripts = {
        "commits": commit_script,
        "detaches": f"git switch -qc agent; {commit_script}; git checkout -q --detach",
        "switches": f"git switch -qc main; {commit_script}; git tag v1; git config user.name Agent",
        "orphans": f"git checkout -q --orphan new; {commit_script}",
        "deletes": f"{commit_script}; rm -rf .git",
        "replaces": f"{WRITE_TASK_FILE_SCRIPT}; rm -rf .git; echo 'gitdir: /nonexistent' > .git",
        "hides": f"{commit_script}; git update-index --assume-unchanged task-hides.txt; echo '*' > .git/info/exclude",
        "stashes": "echo draft > draft; git stash -qu; git stash list | grep -c . > task-stashes.txt",
        "locks": f"{WRITE_TASK_FILE_SCRIPT}; touch .git/index.lock; git stash clear; git gc -q --prune=now; true",
    }
    repo.write_config(make_per_task_worker(scripts))
    files_before = read_user_files(repo)
    result = repo.run_plan(*make_steps(scripts))
    assert (result.exit_code, read_user_files(repo)) == (0, files_before)
    assert "starts from HEAD" in result.stderr
    assert repo.list_branch_files() == {"README.md", "staged", "unstaged", *(f"task-{key}.txt" for key in scripts)}
    assert (repo.read_branch_file("staged"), repo.read_branch_file("task-stashes.txt")) == ("1", "1")
    [stash_ref_path] = Path.home().glob(".local/state/cockpit/*/aside/r1/*/.git/refs/stash")
    assert repo.run_git("--git-dir", str(stash_ref_path.parents[1]), "show", "stash^3:draft") == "draft"


@pytest.mark.parametrize(("user_filter", "expected_exit_code"), [("unused", 0), ("agent", 1)])
def test_agent_hooks_and_filters_never_run_outside_the_sandbox(repo, tmp_path, user_filter, expected_exit_code):
    """A change that assigns one of the user's own filters is also rejected, since `apply` would run that filter."""
    marker_path = tmp_path / "escaped"
    touch_marker = f"touch {marker_path}"
    script = f"""
    mkdir -p .git/hooks .githooks nested
    for name in pre-commit post-checkout post-index-change reference-transaction; do
        printf '#!/bin/sh\\n{touch_marker}\\n' | tee .git/hooks/$name > .githooks/$name
        chmod +x .git/hooks/$name .githooks/$name
    done
    echo '* filter=agent diff=agent merge=agent' > .gitattributes; git -C nested init -q; touch nested/file
    for key in filter.agent.clean filter.agent.smudge diff.agent.textconv merge.agent.driver core.fsmonitor; do
        git config $key '{touch_marker}'; git -C nested config $key '{touch_marker}'
    done; {WRITE_TASK_FILE_SCRIPT}"""
    repo.run_git("config", f"filter.{user_filter}.clean", touch_marker)
    repo.run_git("config", "core.hooksPath", ".githooks")
    repo.write_config(make_worker("coder1", script, count=2))
    assert repo.run_plan(make_step(1), make_step(2), make_step(3, 1, 2)).exit_code == expected_exit_code
    assert not marker_path.exists()


def test_copied_file_and_its_secrets_reach_no_commit_or_log(repo):
    repo.commit_files({".gitignore": ".env\n", "compose.yml": "password: postgres\n"})
    repo.write_files({".env": f'DEBUG=1\nDB_PASSWORD=postgres\nexport API_TOKEN="{TOKEN}"\n'})
    scripts = {
        "exposes": f"echo > .gitignore; git add -f .env; git commit -qm Env; cat .env; {WRITE_TASK_FILE_SCRIPT}",
        "copies": "cp .env settings.txt; touch copies",
        "moves": "mkdir conf; mv .env conf/env",
        "pastes": '. ./.env; echo "TOKEN = $API_TOKEN" > pasted.py',
        "valid": "echo 'CREATE USER postgres' > users.sql",
    }
    repo.write_config(
        make_per_task_worker(scripts), checks=["cat .env"], project={"copy": [".env"]}, limits={"attempts": 1}
    )
    result = repo.run_plan(*make_steps(scripts))
    assert list_tasks_with_status(result, "done") == ["exposes", "valid"]
    assert "pasted.py contained a secret" in get_failure_messages(repo)["pastes"]
    snapshot_files = list_snapshot_files(repo)
    assert ".env" not in snapshot_files
    assert "copies" in snapshot_files
    dump_command = ["git", "cat-file", "--batch-all-objects", "--batch"]
    stored_contents = [subprocess.run(dump_command, cwd=repo.root, capture_output=True, check=True).stdout]
    stored_contents += [path.read_bytes() for path in (repo.root / ".git/cockpit").rglob("*") if path.is_file()]
    assert not any(TOKEN.encode() in content for content in stored_contents)
    assert 'API_TOKEN="[secret]"' in repo.run_cli("logs", "exposes").stdout


def test_landing_waits_while_the_user_has_the_run_branch_checked_out_and_keeps_their_commit(repo):
    script = f'touch "$NOTES/started"; {build_wait_script("released")}; {WRITE_TASK_FILE_SCRIPT}'
    repo.write_config(make_worker("coder1", script))
    process = repo.start_plan(make_step(1))
    wait_until((repo.records_directory / "started").exists)
    repo.run_git("switch", "cockpit/r1")
    repo.commit_files({"user.txt": "by the user\n"})
    (repo.records_directory / "released").touch()
    result = repo.wait_for_result(process)
    assert result.exit_code == 3
    assert "git switch --detach" in result.stderr + result.stdout
    assert (repo.run_git("status", "--porcelain"), repo.list_branch_files()) == ("", {"README.md", "user.txt"})
    repo.run_git("switch", "main")
    assert (repo.resume_run().exit_code, len(repo.read_worker_calls())) == (0, 1)
    assert repo.list_branch_files() == {"README.md", "user.txt", "task-1.txt"}


def test_rewriting_the_run_branch_cancels_a_removed_task_but_not_an_amended_one(repo):
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT), limits={"dispatches": 2})
    assert repo.run_plan(make_step(1), make_step(2, 1), make_step(3, 2)).exit_code == 4
    repo.run_git("switch", "--detach", "cockpit/r1^")
    repo.run_git("commit", "--amend", "--no-edit", "--author", "Other <other@example.com>")
    repo.run_git("branch", "--force", "cockpit/r1")
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT))
    result = repo.resume_run()
    assert (result.exit_code, result.task_statuses) == (1, {"1": "done", "2": "cancelled", "3": "blocked"})
    assert repo.run_cli("retry", "2").exit_code == 0
    assert repo.resume_run().exit_code == 0
    assert "task-2.txt" in repo.list_branch_files()


def test_user_commit_during_checks_becomes_the_base_and_the_checks_rerun(repo):
    check = f"""NOTES="{repo.records_directory}"
    if [ -e task-1.txt ]; then ls >> "$NOTES/checked-files"; {build_wait_script("released")}; fi"""
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT), checks=[check], limits={"slow_suite_seconds": 0})
    process = repo.start_plan(make_step(1))
    wait_until((repo.records_directory / "checked-files").exists)
    repo.commit_files({"user.txt": "by the user\n"})
    repo.run_git("branch", "-f", "cockpit/r1", "main")
    (repo.records_directory / "released").touch()
    assert repo.wait_for_result(process).exit_code == 0
    assert repo.run_git("rev-parse", "cockpit/r1^") == repo.run_git("rev-parse", "main")
    assert "task-1.txt\nuser.txt" in (repo.records_directory / "checked-files").read_text()


@pytest.mark.parametrize("clone_type", ["detached worktree", "shallow sparse", "partial sparse", "sha256"])
def test_run_starts_from_head_in_each_clone_type(repo, tmp_path, clone_type):
    repo.commit_files({"app/main.py": "1\n", "lib/util.py": "util\n"})
    repo.run_git("config", "uploadpack.allowFilter", "true")
    origin, repo.root = repo.root, tmp_path / "clone"
    git_arguments = {
        "detached worktree": ["-C", str(origin), "worktree", "add", "--detach"],
        "shallow sparse": ["clone", "--depth=1", "--sparse", origin.as_uri()],
        "partial sparse": ["clone", "--filter=blob:none", "--sparse", origin.as_uri()],
        "sha256": ["init", "--object-format=sha256"],
    }[clone_type]
    subprocess.run(["git", *git_arguments, str(repo.root)], check=True, capture_output=True)
    if "sparse" in clone_type:
        repo.run_git("sparse-checkout", "set", "app")
    if clone_type == "sha256":
        repo.write_files({"lib/util.py": "util\n"})
    repo.write_files({"app/main.py": "unpushed\n"})
    repo.run_git("add", "-A")
    repo.run_git("-c", "user.name=Once", "-c", "user.email=once@example.com", "commit", "-m", "Unpushed")
    append_script = "git log --oneline > /dev/null && cat app/main.py >> lib/util.py && git diff --quiet HEAD -- app"
    script = f"[ $COCKPIT_TASK = 1 ] && {append_script} || {WRITE_TASK_FILE_SCRIPT}"
    repo.write_config(make_worker("coder1", script, count=2))
    result = repo.run_plan(make_step(1), make_step(2), flags=["-C", "app"])
    assert (result.exit_code, repo.read_branch_file("lib/util.py")) == (0, "util\nunpushed")
    assert repo.run_git("rev-parse", "cockpit/r1~2") == repo.run_git("rev-parse", "HEAD")
    assert repo.run_git("status", "--porcelain") == ""


@pytest.mark.parametrize(("is_initialized", "expected_command"), [(False, "git init"), (True, "git commit")])
def test_missing_repository_or_commit_error_names_the_git_command(repo, tmp_path, is_initialized, expected_command):
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT))
    repo.root = tmp_path / "new"
    repo.root.mkdir()
    repo.write_files({"user.txt": "by the user\n"})
    if is_initialized:
        repo.run_git("init")
    result = repo.run_plan(make_step(1))
    assert (result.exit_code, repo.read_worker_calls()) == (2, [])
    assert expected_command in result.stderr


@pytest.mark.parametrize("stage", ["check", "landing"])
def test_resume_after_sigkill_lands_each_task_exactly_once(repo, monkeypatch, tmp_path, stage):
    block_once = f"""NOTES="{repo.records_directory}"
    if mkdir "$NOTES/blocked" 2>/dev/null; then {build_wait_script("released")}; fi"""
    if stage == "landing":  # blocks after git has moved the branch, and before Cockpit gets the exit code
        shim_path, git_path = tmp_path / "shim" / "git", shutil.which("git")
        shim_path.parent.mkdir()
        has_landed = f'[ "$({git_path} rev-list --count main..cockpit/r1)" = 1 ]'
        shim_path.write_text(f"""#!/bin/sh
        {git_path} "$@" || exit
        case "$*" in *update-ref*) ! {has_landed} || {{ {block_once}; }};; esac""")
        shim_path.chmod(0o755)
        monkeypatch.setenv("PATH", f"{shim_path.parent}{os.pathsep}{os.environ['PATH']}")
    check = f"[ ! -e log ] || {{ {block_once}; }}" if stage == "check" else "true"
    repo.write_config(make_worker("coder1", "echo $COCKPIT_TASK >> log"), checks=[check])
    process = repo.start_plan(make_step(1), make_step(2, 1))
    wait_until((repo.records_directory / "blocked").exists)
    process.kill()
    process.wait()
    (repo.records_directory / "released").touch()
    for stale_lock in ("refs/heads/cockpit/r1.lock", "refs/cockpit/r1/d2.lock"):  # as if git had been killed too
        (repo.root / ".git" / stale_lock).touch()
    assert repo.resume_run().exit_code == 0
    assert repo.read_branch_file("log") == "1\n2"
    assert len(list_branch_tips(repo)) == 3
    assert [call.task for call in repo.read_worker_calls()] == ["1", "2"]


def test_clean_skips_a_running_run_and_removes_unlanded_work_only_with_force(repo):
    scripts = {
        "good": WRITE_TASK_FILE_SCRIPT,
        "bad": "touch unlanded; exit 1",
        "slow": 'touch partial "$NOTES/started"; sleep 600',
    }
    repo.write_config(make_per_task_worker(scripts), limits={"attempts": 1})
    process = repo.start_plan(*make_steps(scripts, slow={"dependencies": ["good"]}))
    wait_until(lambda: (repo.records_directory / "started").exists() and "unlanded" in list_snapshot_files(repo))
    wait_until(lambda: "task-good.txt" in repo.list_branch_files())
    assert "A run is in progress, so its checkouts and snapshots are kept" in repo.run_cli("clean", "--force").stdout
    process.kill()
    process.wait()

    state_directory = Path.home() / ".local/state/cockpit"
    assert "--force" in repo.run_cli("clean").stdout
    assert "unlanded" in list_snapshot_files(repo)
    assert len(list(state_directory.glob("*/checkouts/*/files/partial"))) == 1

    assert repo.run_cli("clean", "--force").exit_code == 0
    assert list_snapshot_files(repo) == set()
    assert list(state_directory.glob("*/checkouts/*")) == []
    assert "task-good.txt" in repo.list_branch_files()
