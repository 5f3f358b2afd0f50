"""Tests that each file type is correct in checkouts and in landed commits."""

import hashlib
import os
import subprocess
from pathlib import Path

import pytest
from harness import APPROVE_SCRIPT, WRITE_TASK_FILE_SCRIPT, Repo, make_reviewer, make_step, make_worker
from plan_helpers import (
    PROGRAM_PATHS,
    get_failure_messages,
    list_snapshot_files,
    list_tasks_with_status,
    make_per_task_worker,
    make_steps,
    require_program,
)


def read_branch_bytes(repo, path):
    return subprocess.run(["git", "show", f"cockpit/r1:{path}"], cwd=repo.root, capture_output=True, check=True).stdout


def read_branch_modes(repo):
    """Return the git mode of each file on the first run's branch, by path."""
    entries = repo.run_git("ls-tree", "-rz", "cockpit/r1").split("\0")[:-1]
    return {entry.split("\t")[1]: entry[:6] for entry in entries}


def test_special_files_land_unchanged_without_build_artifacts_or_nested_git_directories(repo):
    repo.commit_files(
        {"tool": "true\n", "to-file/a": "a\n", "to-directory": "f\n", "to-link/a": "a\n", ".gitignore": "!*.pyc\n"}
    )
    (repo.root / "link").symlink_to("tool")
    repo.commit_files({"dos.txt": "a\r\nb\r\n"})
    script = r"""
    test -L link && chmod +x tool && ln -s /etc/hostname outside && printf 'c\r\n' >> dos.txt || exit 1
    printf '\000\377\r\n' > data.bin
    rm -r to-file to-directory to-link
    echo f > to-file; mkdir to-directory; echo a > to-directory/a; ln -s to-directory to-link
    touch -- '$(touch x) "q" '"'"' é' -rf ':(top)*' "$(printf 'new\nline')"
    git init -q nested/deep; echo n > nested/deep/file; git -C nested/deep add .; git -C nested/deep commit -qm Nested
    mkdir -p src/__pycache__ node_modules/x target/debug env/bin .pytest_cache
    touch a.py.orig a.py.rej a.py~
    touch src/__pycache__/a.pyc old.pyc node_modules/x/a target/CACHEDIR.TAG target/debug/a env/pyvenv.cfg env/bin/a
    touch .coverage .pytest_cache/a"""
    check = "touch check-output; [ ! -e data.bin ] || { ./tool && test ! -L outside && test -e nested/deep/file; }"
    repo.write_config(make_worker("coder1", script), make_reviewer(), checks=[check], limits={"attempts": 1})
    assert repo.run_plan(make_step(1)).exit_code == 0

    plain_paths = ["README.md", ".gitignore", "dos.txt", "data.bin", "to-file", "to-directory/a", "nested/deep/file"]
    special_character_paths = ["""$(touch x) "q" ' é""", "-rf", ":(top)*", "new\nline"]
    assert read_branch_modes(repo) == {
        **dict.fromkeys(plain_paths + special_character_paths, "100644"),
        **dict.fromkeys(["link", "to-link"], "120000"),
        "tool": "100755",
    }
    assert read_branch_bytes(repo, "dos.txt") == b"a\r\nb\r\nc\r\n"
    assert read_branch_bytes(repo, "data.bin") == b"\0\xff\r\n"
    [git_backup] = Path.home().glob(".local/state/cockpit/*/aside/r1/d1/nested/deep/.git")
    assert repo.run_git("--git-dir", str(git_backup), "log", "--format=%s") == "Nested"
    assert f"kept in {git_backup.parents[2]}" in repo.run_cli("logs", "1").stdout


def test_file_that_git_cannot_store_or_display_fails_only_its_own_task(repo):
    scripts = {
        "fifo": "touch unsaved; rm README.md; python -c 'import os; os.mkfifo(\"README.md\")'",
        "non_utf8": "mkdir db; touch \"db/$(printf 'bad\\377\\033[2J')\"",
        "unreadable": "mkdir dir; echo a > dir/a; echo b >> README.md; chmod 0 dir/a dir README.md",
        "last": WRITE_TASK_FILE_SCRIPT,
    }
    repo.write_config(make_per_task_worker(scripts, count=1), project={"protect": ["db/"]}, limits={"attempts": 1})
    result = repo.run_plan(*make_steps(scripts))
    assert result.task_statuses == {"fifo": "failed", "non_utf8": "failed", "unreadable": "done", "last": "done"}
    assert repo.list_branch_files() == {"README.md", "dir/a", "task-last.txt"}
    assert repo.read_branch_file("dir/a") == "a"
    failure_messages = get_failure_messages(repo)
    assert "db/bad" in failure_messages["non_utf8"]
    checkout_directory = failure_messages["fifo"].split("remain in ")[1].split(": ")[0]
    assert Path(checkout_directory, "unsaved").exists()


def test_line_endings_follow_git_config_and_attributes(repo):
    repo.commit_files({"unnormalized.py": "a\r\n", "run.bat": "a\n", "notes.txt": "a\n"})
    repo.write_files({".gitattributes": "*.py text\n*.bat text eol=crlf\n"})
    repo.run_git("add", ".gitattributes")
    repo.run_git("commit", "-m", "Attributes")
    repo.run_git("config", "core.autocrlf", "input")
    scripts = {
        "idle": "touch unnormalized.py",
        "edits": r"""cp run.bat "$NOTES/checked-out.bat"; printf 'b\r\n' | tee -a run.bat >> notes.txt""",
    }
    repo.write_config(make_per_task_worker(scripts), limits={"attempts": 1})
    assert repo.run_plan(*make_steps(scripts)).task_statuses == {"idle": "failed", "edits": "done"}
    assert (repo.records_directory / "checked-out.bat").read_bytes() == b"a\r\n"
    expected_contents = {"run.bat": b"a\nb\n", "notes.txt": b"a\nb\n", "unnormalized.py": b"a\r\n"}
    assert {path: read_branch_bytes(repo, path) for path in expected_contents} == expected_contents


@pytest.fixture
def submodules(repo, tmp_path):
    """Add the submodules `lib`, which contains `lib/inner`, and `unused`, which is not initialized."""
    origins = {name: Repo(tmp_path / name) for name in ("inner", "lib", "unused")}
    submodule_command = ("-c", "protocol.file.allow=always", "submodule")
    for parent, name in ((origins["lib"], "inner"), (repo, "lib"), (repo, "unused")):
        origins[name].commit_files({f"{name}.py": f"{name}\n"})
        parent.run_git(*submodule_command, "add", str(origins[name].root), name)
        parent.commit_files({})
    repo.run_git(*submodule_command, "update", "--init", "--recursive")
    repo.run_git("submodule", "deinit", "unused")


def test_submodules_are_checked_out_and_edits_inside_them_are_snapshotted_but_rejected(repo, submodules):
    scripts = {
        "reads": 'test -z "$(git status --porcelain)" && cat lib/lib.py lib/inner/inner.py > reads',
        "edits": "echo edited >> lib/lib.py; touch edits",
        "commits": "cd lib/inner; touch deep; git add deep; git commit -qm Deep",
        "empties": "rm -r lib/* lib/.gitmodules; touch empties",
        "populates": "touch unused/new populates",
        "keeps_edit": "[ $COCKPIT_ATTEMPT = 2 ] || echo edited >> lib/lib.py; touch keeps_edit",
        "reverts": "if [ $COCKPIT_ATTEMPT = 1 ]; then touch lib/extra unused/extra; else rm */extra; fi; touch reverts",
    }
    check = "grep -qx inner lib/inner/inner.py"
    repo.write_config(make_per_task_worker(scripts, count=2), checks=[check], limits={"attempts": 2})
    result = repo.run_plan(*make_steps(scripts))
    assert list_tasks_with_status(result, "done") == ["reads", "reverts"]
    assert repo.run_git("diff", "--name-only", "main", "cockpit/r1").split() == ["reads", "reverts"]
    assert repo.read_branch_file("reads") == "lib\ninner"

    failure_messages = get_failure_messages(repo)
    for task_id in ("edits", "commits", "empties", "populates", "keeps_edit"):
        assert "inside the submodule" in failure_messages[task_id], task_id
    assert {"lib/inner/deep", "unused/new"} <= list_snapshot_files(repo)
    repo.run_git("fsck")
    repo.run_git("gc", "--quiet")
    snapshot_commit = failure_messages["edits"].split("commit ")[1][:12]
    assert repo.read_branch_file("lib/lib.py", snapshot_commit).endswith("edited")
    assert repo.run_git("status", "--porcelain") == ""


@require_program("git-lfs")
def test_lfs_files_have_content_in_checkouts_and_pointers_in_commits(repo, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "git-lfs").symlink_to(PROGRAM_PATHS["git-lfs"])
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{tmp_path / 'bin'}")
    repo.run_git("lfs", "install", "--local")
    repo.run_git("lfs", "track", "*.bin")
    repo.commit_files({"old.bin": "old content", "absent.bin": "never downloaded"})
    digest = hashlib.sha256(b"never downloaded").hexdigest()
    next(repo.root.glob(f".git/lfs/objects/*/*/{digest}")).unlink()
    script = 'test -z "$(git status --porcelain)" && cat old.bin old.bin > new.bin'
    repo.write_config(make_worker("coder1", script), checks=["grep -q content old.bin && ! grep -s oid new.bin"])
    assert repo.run_plan(make_step(1)).exit_code == 0
    assert repo.run_git("diff", "--name-only", "main", "cockpit/r1") == "new.bin"
    assert repo.read_branch_file("new.bin").startswith("version https://git-lfs")
    assert repo.run_cli("apply").exit_code == 0
    assert (repo.root / "new.bin").read_text() == "old contentold content"


def test_checkout_modified_by_a_reviewer_or_check_is_reset_before_reuse(repo):
    repo.commit_files({"src/a": "a\n", "lib/b": "b\n", "c": "c\n", ".gitignore": "ignored\n"})
    is_clean = 'test "$(cat src/a lib/b c | tr -d "\\n")" = abc -a ! -e ignored -a ! -e empty -a ! -L lib -a -e deps/a'
    modifications_by_task = {
        1: "mkdir empty; touch ignored",
        2: 'cp -pR lib "$TMPDIR/lib"; rm -r lib; ln -s "$TMPDIR/lib" lib',
        3: 'cp -p c "$TMPDIR/c"; echo d > c; touch -r "$TMPDIR/c" c; mkdir src/locked; chmod 0 src/locked src',
        4: "rm -r src c; mkdir c; git init -q c",
    }
    modify_script = f"{is_clean} || exit; " + "".join(
        f"if [ -e task-{number}.txt -a ! -e task-{number + 1}.txt ]; then {modification}; fi; "
        for number, modification in modifications_by_task.items()
    )
    repo.write_config(
        make_worker("coder1", f"{is_clean} && {WRITE_TASK_FILE_SCRIPT}"),
        make_reviewer(modify_script + APPROVE_SCRIPT),
        checks=[modify_script + "true"],
        project={"setup": "mkdir deps; touch deps/a"},
        limits={"attempts": 1},
    )
    assert repo.run_plan(make_step(1), *(make_step(number, number - 1) for number in range(2, 6))).exit_code == 0
    changed_paths = repo.run_git("diff", "--name-only", "main", "cockpit/r1").split()
    assert changed_paths == [f"task-{number}.txt" for number in range(1, 6)]
