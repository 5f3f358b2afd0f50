"""Tests that a task lands the files that its worker made, and resolves each conflict on purpose."""

import asyncio
import subprocess

import pytest
from harness import APPROVE_SCRIPT, make_reviewer, make_step, make_worker
from plan_helpers import get_failure_messages, list_snapshot_files, make_per_task_worker, make_steps

from cockpit_tui.repo.conflicts import format_open_conflicts, list_markerless_conflicts, resolve_conflicts
from cockpit_tui.repo.git import Git


def test_named_and_force_added_files_land_and_reach_the_checks(repo):
    repo.commit_files({".gitignore": "*.sql\nlib/\n"})
    expected_paths = ["named.sql", "db/002.sql", "web/lib/a.js", "forced.sql", "a.orig", "tests/env/pyvenv.cfg"]
    by_products = ["dump.sql", "web/lib/__pycache__/a.pyc", "env/pyvenv.cfg", "src/log.sql", "src/a.py~"]
    script = "; ".join(f"mkdir -p $(dirname {path}); echo x > {path}" for path in [*expected_paths, *by_products])
    script += "; echo x > src/a.txt; git add -A; git add -f forced.sql a.orig; git commit -qm Work"
    repo.write_config(make_worker("coder1", script), limits={"attempts": 1})
    files = ["./named.sql", "db/*.sql", "web/lib/", "src", "absent.sql", "../outside", ".git/HEAD"]

    result = repo.run_plan(make_step(1, files=files, checks=[f"cat {' '.join(expected_paths)}"]))

    assert result.exit_code == 0
    assert set(repo.list_branch_files()) == {*expected_paths, "src/a.txt", ".gitignore", "README.md"}


def test_required_file_that_cannot_land_fails_the_task_with_the_reason(repo):
    repo.commit_files({".gitignore": "notes/\n", "tracked": "a\n"})
    repo.write_files({"notes/state.md": "open\n"})
    scripts = {
        "copied": "touch copied; echo done > notes/state.md",
        "link": "ln -s ../elsewhere link",
        "tracked": "ln -sf /etc/hostname tracked",
        "large": "python -c \"open('large', 'w').truncate(101 << 20)\"",
        "cache": "mkdir __pycache__; touch cache __pycache__/a.pyc; git add -f __pycache__",
    }
    repo.write_config(make_per_task_worker(scripts), project={"copy": ["notes"]}, limits={"attempts": 1})
    files = {"copied": {"files": ["notes/state.md"]}, "link": {"files": ["link"]}, "large": {"files": ["large"]}}

    repo.run_plan(*make_steps(scripts, **files))

    messages = get_failure_messages(repo)
    assert "notes/state.md cannot land: it is part of `project.copy`" in messages["copied"]
    assert "link cannot land: it is a symlink to ../elsewhere" in messages["link"]
    assert "tracked cannot land: it is a symlink to /etc/hostname" in messages["tracked"]
    assert "large cannot land: it has 101 MiB" in messages["large"]
    assert "__pycache__/a.pyc cannot land" in messages["cache"]
    assert not {"large", "link", "notes/state.md"} & list_snapshot_files(repo)


def test_links_out_of_the_checkout_are_omitted_and_reported(repo):
    (repo.root / "old").symlink_to("/etc/hostname")
    repo.commit_files({"a": "a\n"})
    script = 'ln -s "$PWD/a" absolute; ln -s . here; ln -s here/.. chained; ln -s ../files/a reentrant; mv old moved'
    repo.write_config(make_worker("coder1", script), limits={"attempts": 1})

    assert repo.run_plan(make_step(1)).exit_code == 0

    assert set(repo.list_branch_files()) == {"README.md", "a", "here", "moved"}
    report = repo.run_cli("report").stdout
    assert all(f"{name} cannot land" in report for name in ("absolute", "chained", "reentrant"))


def merge_scripts(repo, our_script, their_script):
    """Commit each script's changes on the current commit, and return the conflicts without markers of their merge."""
    base, commits = repo.run_git("rev-parse", "HEAD"), []
    for script in (our_script, their_script):
        repo.run_git("checkout", "-q", base)
        subprocess.run(f"{script}; git add -A; git commit -qm Side", shell=True, cwd=repo.root, check=True)
        commits.append(repo.run_git("rev-parse", "HEAD"))
    git = Git.create_with_user_config(repo.root)
    output = git.run_command("merge-tree", "--write-tree", "--name-only", "-z", *commits, allowed_exit_codes=(1,))
    listing, _, messages = output.stdout.decode().partition("\0\0")
    return asyncio.run(list_markerless_conflicts(git, listing.split("\0")[0], messages.split("\0"), *commits))


@pytest.mark.parametrize(("our_script", "their_script", "path"), [
    pytest.param("printf '\\0a' > file", "printf '\\0b' > file", "file", id="binary"),
    pytest.param("rm file", "echo b >> file", "file", id="delete_modify"),
    pytest.param("mv file ours", "mv file theirs", "theirs", id="rename_rename"),
    pytest.param("mv file ours", "rm file", "ours", id="rename_delete"),
    pytest.param("ln -s a link", "ln -s b link", "link", id="symlink"),
    pytest.param("mv src lib", "echo new > src/new", "lib/new", id="directory_rename"),
])  # fmt: skip
def test_conflict_without_markers_needs_a_change_or_a_keep_statement(repo, our_script, their_script, path):
    repo.commit_files({"file": "content\n", "src/a": "a\n"})
    conflicts = merge_scripts(repo, our_script, their_script)
    instructions = format_open_conflicts(conflicts)

    assert len(conflicts) == 1
    assert format_open_conflicts(resolve_conflicts(conflicts, {"other": "M"}, f"I saw {path}. {instructions}"))
    assert not format_open_conflicts(resolve_conflicts(conflicts, {path: "D"}, ""))
    assert not format_open_conflicts(resolve_conflicts(conflicts, {}, f"KEEP {path}: it is newer"))


def test_conflict_with_markers_is_left_to_the_diff_guard(repo):
    assert merge_scripts(repo, "echo a > README.md", "echo b > README.md") == []


def test_displaced_file_cannot_be_kept_under_its_temporary_name(repo):
    [conflict] = merge_scripts(repo, "echo a > docs", "mkdir docs; echo b > docs/index")
    [path] = conflict.temporary_paths

    assert format_open_conflicts(resolve_conflicts([conflict], {"docs/index": "M"}, f"KEEP {path}: fine"))
    assert not format_open_conflicts(resolve_conflicts([conflict], {path: "D", "docs/a": "A"}, ""))


def test_sync_refuses_silence_and_shows_the_kept_side_to_the_reviewer(repo):
    repo.commit_files({"logo": "\0base"})
    script = """if [ "$COCKPIT_TASK" = 1 ]; then printf '\\0task' > logo
        elif grep -q 'is not resolved' "$BRIEF"; then echo 'KEEP logo: it has the new colors'; else echo Done; fi"""
    reviewer_script = f'cp "$BRIEF" "$NOTES/review"; {APPROVE_SCRIPT}'
    repo.write_config(make_worker("coder1", script), make_reviewer(reviewer_script))
    assert repo.run_plan(make_step(1)).exit_code == 0
    repo.commit_files({"logo": "\0user"})

    assert repo.run_cli("sync").exit_code == 0

    assert len(repo.read_worker_calls(worker="coder1")) == 3
    assert repo.read_branch_file("logo") == "\0task"
    assert "kept logo as git left it: it has the new colors" in (repo.records_directory / "review").read_text()
