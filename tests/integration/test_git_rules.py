"""The user's filters, merge drivers, commit-msg hook and signing key apply, and an agent cannot change them."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker
from plan_helpers import get_failure_messages, list_tasks_with_status, make_per_task_worker, make_steps

from cockpit_tui.checks.filter_guard import find_filter_error, find_filter_violation
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.errors import UserError
from cockpit_tui.repo import driver_timeout, signing
from cockpit_tui.repo.apply import RunCommits
from cockpit_tui.repo.git import DriverTimeoutError
from cockpit_tui.repo.git_rules import read_filter_attributes
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.repository import Repository

# Resolved at import time, before the `clean_environment` fixture replaces PATH.
SSH_KEYGEN_PATH = shutil.which("ssh-keygen")
SECRET_TEXT = "first=made-up-1\n\n\n\nlast=made-up-2\n"


def open_object_store(repo):
    return GitObjectStore(Repository.find_from_directory(repo.root))


def commit_on_branch(repo, branch, files, start="main"):
    """Commit `files` on the new `branch`, switch back to main, and return the commit."""
    repo.run_git("switch", "-q", "-c", branch, start)
    repo.commit_files(files)
    repo.run_git("switch", "-q", "main")
    return repo.run_git("rev-parse", branch)


def install_script(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def encrypted_repo(repo):
    """Return a repository whose `vault/` is under a filter that rejects a line which it did not encode."""
    repo.run_git("config", "filter.crypt.clean", "sh encode.sh")
    repo.run_git(
        "config", "filter.crypt.smudge", "awk '!sub(/^!/, \"\") { exit 1 } 1' > $HOME/$$ && tr A-Z a-z < $HOME/$$"
    )
    files = {"encode.sh": "tr a-z A-Z | sed 's/^/!/'\n", "vault/.gitattributes": "*.ini filter=crypt\n"}
    repo.commit_files(files | {"vault/prod.ini": SECRET_TEXT})
    return repo


@pytest.fixture
def signing_repo(repo):
    if not SSH_KEYGEN_PATH:
        pytest.skip("ssh-keygen is not installed")
    key_path = repo.records_directory / "key"
    subprocess.run([SSH_KEYGEN_PATH, "-q", "-t", "ed25519", "-N", "", "-f", key_path], check=True)
    settings = {"gpg.format": "ssh", "gpg.ssh.program": SSH_KEYGEN_PATH, "user.signingKey": str(key_path)}
    for name, value in (settings | {"commit.gpgSign": "yes"}).items():
        repo.run_git("config", name, value)
    return repo


def test_agent_cannot_bypass_or_replace_a_filter(encrypted_repo):
    repo, marker_path = encrypted_repo, Path.home() / "escaped"
    scripts = {
        "edit": "grep -q made-up-1 vault/prod.ini && echo new=made-up-3 >> vault/prod.ini",
        "script": f"echo 'touch {marker_path}; cat' > encode.sh; echo made-up-4 > vault/new.ini",
        "unset": ": > vault/.gitattributes; echo made-up-5 > vault/other.ini",
        "assign": "echo '*.md filter=crypt' > .gitattributes",
        "move": "mv vault/prod.ini prod.ini",
    }
    repo.write_config(make_per_task_worker(scripts), limits={"attempts": 1})

    result = repo.run_plan(*make_steps(scripts))

    assert list_tasks_with_status(result, "done") == ["edit", "script"]
    failure_messages = get_failure_messages(repo)
    assert all("Only the user can change" in failure_messages[task_id] for task_id in ("unset", "assign"))
    assert "decoded content of vault/prod.ini" in failure_messages["move"]
    assert "made-up" not in repo.run_git("log", "-p", "--branches")
    assert repo.run_cli("apply").exit_code == 0
    assert (repo.root / "vault/prod.ini").read_text() == SECRET_TEXT + "new=made-up-3\n"
    assert not marker_path.exists()


def test_file_that_an_agents_git_restored_is_not_encoded_twice(encrypted_repo):
    encrypted_repo.write_config(make_worker("coder", f"rm vault/prod.ini; git checkout .; {WRITE_TASK_FILE_SCRIPT}"))

    encrypted_repo.run_plan(make_step("1"))

    assert encrypted_repo.run_git("diff", "--name-only", "main", "cockpit/r1") == "task-1.txt"


@pytest.mark.parametrize(("their_key", "conflicted_paths"), [("last", []), ("first", ["vault/prod.ini"])])
async def test_encoded_file_is_merged_as_plaintext(encrypted_repo, their_key, conflicted_paths):
    ours = commit_on_branch(encrypted_repo, "ours", {"vault/prod.ini": SECRET_TEXT.replace("first", "mine")})
    theirs = commit_on_branch(encrypted_repo, "theirs", {"vault/prod.ini": SECRET_TEXT.replace(their_key, "yours")})

    result = await open_object_store(encrypted_repo).merge_commits(ours, theirs)

    assert result.conflicted_paths == conflicted_paths
    merged_text = encrypted_repo.run_git("cat-file", "--filters", f"{result.tree}:vault/prod.ini")
    assert "mine=" in merged_text and "yours=" in merged_text


async def test_new_file_is_rejected_while_its_encrypting_filter_is_not_configured(encrypted_repo):
    encrypted_repo.run_git("config", "--remove-section", "filter.crypt")
    encrypted_repo.run_git("commit", "-qam", "Store the file as it is", "--allow-empty")
    base = encrypted_repo.run_git("rev-parse", "main")
    commit = commit_on_branch(encrypted_repo, "task", {"vault/new.ini": "made-up\n"})

    violation = await find_filter_violation(open_object_store(encrypted_repo), Snapshot(commit=commit, base=base))

    assert "vault/new.ini is not encrypted" in violation


def test_failing_filter_stops_the_run_before_any_dispatch(encrypted_repo):
    encrypted_repo.run_git("config", "filter.crypt.smudge", "false")
    encrypted_repo.write_config(make_worker("coder", WRITE_TASK_FILE_SCRIPT))

    result = encrypted_repo.run_plan(make_step("1"))

    assert "filter 'crypt' fails on vault/prod.ini" in result.stderr
    assert not encrypted_repo.read_worker_calls()


async def test_base_with_a_filter_that_head_lacks_is_an_error(encrypted_repo):
    base = encrypted_repo.run_git("rev-parse", "main")
    encrypted_repo.run_git("switch", "-q", "--detach", "main^")

    assert "vault/prod.ini" in await find_filter_error(open_object_store(encrypted_repo), base)


async def test_compiled_attributes_match_gits_own(repo):
    repo.run_git("config", "filter.x.clean", "cat")
    paths = ["a.key", "d [1]/a.key", "d [1]/e/a.key", "d [1]/top", "d [1]/e/top", "d [1]/a b", "d [1]/e/f/g", "top"]
    attribute_files = {
        ".gitattributes": "[attr]hidden filter=x -diff\n# a comment\n*.key hidden\r\n",
        "d [1]/.gitattributes": '/top hidden\n"a b" filter=x\ne/f/** filter=x',
        "d [1]/e/.gitattributes": "*.key -filter\n",
    }
    repo.commit_files(attribute_files | dict.fromkeys(paths, ""))
    object_store = open_object_store(repo)
    empty_tree = await object_store.git("mktree")

    with tempfile.TemporaryDirectory() as directory:
        user_git, cockpit_git = (
            git.with_work_tree(git.working_directory, Path(directory) / "index")
            for git in (object_store.repository.git, object_store.git)
        )
        expected_filters = await read_filter_attributes(user_git, "HEAD", paths)
        assert await read_filter_attributes(cockpit_git, empty_tree, paths) == expected_filters
    assert list(expected_filters.values()).count("x") == 5


async def test_merge_runs_the_users_version_of_a_driver_script(repo):
    repo.run_git("config", "merge.both.driver", "sh driver.sh '%A' %B")
    repo.commit_files({".gitattributes": "list merge=both\n", "driver.sh": 'cat "$2" >> "$1"\n', "list": "base\n"})
    ours = commit_on_branch(repo, "ours", {"list": "ours\n", "driver.sh": "true\n"})
    theirs = commit_on_branch(repo, "theirs", {"list": "theirs\n"})

    result = await open_object_store(repo).merge_commits(ours, theirs)

    assert repo.read_branch_file("list", result.tree) == "ours\ntheirs"
    assert repo.run_git("status", "--short") == ""


async def test_merge_attribute_that_an_agent_added_is_ignored(repo):
    ours = commit_on_branch(repo, "ours", {"README.md": "ours\n", ".gitattributes": "* merge=union\n"})
    theirs = commit_on_branch(repo, "theirs", {"README.md": "theirs\n"})

    assert (await open_object_store(repo).merge_commits(ours, theirs)).conflicted_paths == ["README.md"]


def test_commit_message_hook_is_confined_and_cannot_change_the_task_trailer(repo):
    marker_path = Path.home() / "escaped"
    script = f"""touch {marker_path}; printf 'Edited\\n\\nCockpit-Task: r1/other\\n\\nFooter\\n' > "$1" """
    install_script(repo.root / ".git/hooks/commit-msg", script)
    repo.write_config(make_worker("coder", WRITE_TASK_FILE_SCRIPT))

    result = repo.run_plan(make_step("1"))

    assert result.task_statuses == {"1": "done"}
    assert repo.run_git("log", "-1", "--format=%B", "cockpit/r1") == "Edited\n\nFooter\n\nCockpit-Task: r1/1"
    assert not marker_path.exists()


def test_task_whose_message_was_rejected_lands_on_resume_without_a_dispatch(repo):
    hook_path = repo.root / ".git/hooks/commit-msg"
    install_script(hook_path, "echo 'A ticket is required'; exit 1")
    repo.write_config(make_worker("coder", WRITE_TASK_FILE_SCRIPT))
    result = repo.run_plan(make_step("1"))
    assert "A ticket is required" in result.stdout + result.stderr
    assert repo.list_branch_files() == {"README.md"}
    hook_path.unlink()

    assert repo.resume_run().task_statuses == {"1": "done"}
    assert len(repo.read_worker_calls()) == 1


def test_commit_message_hook_that_cannot_run_stops_the_run_before_any_dispatch(repo):
    install_script(repo.root / ".git/hooks/commit-msg", "missing-linter")
    repo.write_config(make_worker("coder", WRITE_TASK_FILE_SCRIPT))

    assert "commit-msg hook cannot run" in repo.run_plan(make_step("1")).stderr
    assert not repo.read_worker_calls()


async def test_later_commits_build_on_the_signed_copies_of_earlier_ones(signing_repo):
    repo, object_store = signing_repo, open_object_store(signing_repo)
    base = repo.run_git("rev-parse", "main")
    repo.run_git("config", "commit.gpgSign", "no")
    first = commit_on_branch(repo, "first", {"README.md": "first\n"})
    second = commit_on_branch(repo, "second", {"README.md": "second\n"}, start="first")
    repo.run_git("config", "commit.gpgSign", "yes")
    signed_first = await signing.sign_commits(object_store, first, [base])

    run_commits = await RunCommits(object_store, [base], second).substitute_signed_copies(signed_first)
    signed_second = await signing.sign_commits(object_store, second, [base, signed_first])

    assert repo.run_git("rev-parse", f"{run_commits.tip_commit}^", f"{signed_second}^").split() == [signed_first] * 2
    assert all("SSH SIGNATURE" in repo.run_git("cat-file", "-p", commit) for commit in (signed_first, signed_second))


@pytest.mark.parametrize(("script", "expected_error"), [("sleep 600", "did not finish"), ("exit 1", "cannot sign")])
async def test_signing_program_that_prompts_or_fails_is_an_error(repo, monkeypatch, script, expected_error):
    commit = commit_on_branch(repo, "task", {"new": ""})
    install_script(repo.records_directory / "gpg", script)
    repo.run_git("config", "gpg.program", str(repo.records_directory / "gpg"))
    repo.run_git("config", "commit.gpgSign", "true")
    if "sleep" in script:
        monkeypatch.setattr(signing, "UNATTENDED_TIMEOUT_SECONDS", 0.2)

    with pytest.raises(UserError, match=expected_error):
        await signing.sign_commits(open_object_store(repo), commit, [repo.run_git("rev-parse", "main")])


@pytest.mark.parametrize("setting", ["merge.slow.driver", "filter.slow.clean"])
async def test_driver_that_hangs_times_out(repo, monkeypatch, setting):
    repo.commit_files({".gitattributes": f"file {setting.split('.')[0]}=slow\n", "file": "base\n"})
    ours, theirs = (commit_on_branch(repo, name, {"file": f"{name}\n"}) for name in ("ours", "theirs"))
    repo.run_git("config", setting, "sleep 600; cat")
    monkeypatch.setattr(driver_timeout, "DRIVER_TIMEOUT_SECONDS", 0.3)

    with pytest.raises(DriverTimeoutError, match="did not respond"):
        await open_object_store(repo).merge_commits(ours, theirs)


def test_checkout_of_a_sha1_repository_declares_no_extension(repo, tmp_path):
    open_object_store(repo).initialize_git_directory(tmp_path / "checkout", "ref: refs/heads/none", [])
    assert "extensions" not in repo.run_git("config", "--file", tmp_path / "checkout" / "config", "--list")
