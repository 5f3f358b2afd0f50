"""Tests of common project layouts, in which valid changes must land and agent code must not get the user's access."""

import sys
from pathlib import Path

import pytest
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker

TOKEN = "npm_0123456789secret"
CREATE_VENV_SCRIPT = f"'{sys.executable}' -m venv --without-pip .venv"
SINGLE_ATTEMPT = {"attempts": 1}


def write_npm_login():
    (Path.home() / ".npmrc").write_text(f"//mirror.test/:_authToken={TOKEN}\n")


@pytest.mark.parametrize(("package_path", "is_installed"), [("src/lib", False), ("src/lib", True), ("lib", True)])
def test_checks_import_from_the_checkout_instead_of_the_copy_that_setup_installed(repo, package_path, is_installed):
    repo.commit_files({f"{package_path}/__init__.py": "N = 1\n", "tests/check.py": "import lib\nassert lib.N == 1\n"})
    setup = CREATE_VENV_SCRIPT
    if is_installed:
        setup += f" && cp -R {package_path} .venv/lib/*/site-packages"  # as `pip install .` does
    script = f'[ "$COCKPIT_TASK" = bad ] && echo "N = 2" > {package_path}/__init__.py; {WRITE_TASK_FILE_SCRIPT}'
    sections = {"project": {"setup": setup, "check_jobs": 1}, "limits": SINGLE_ATTEMPT}
    repo.write_config(make_worker("coder1", script), checks=["python tests/check.py"], **sections)
    assert repo.run_plan(make_step("bad"), make_step("good")).task_statuses == {"bad": "failed", "good": "done"}


def test_extension_module_is_rebuilt_when_its_source_changes(repo):
    repo.commit_files({"setup.py": "setup(ext_modules=[native])", "native.c": "correct\n"})
    sections = {"project": {"setup": "cp native.c native.so", "check_jobs": 1}, "limits": SINGLE_ATTEMPT}
    repo.write_config(make_worker("coder1", "echo broken > native.c"), checks=["grep correct native.so"], **sections)
    assert repo.run_plan(make_step(1)).task_statuses == {"1": "failed"}


def test_declared_file_may_remove_a_test_when_the_runner_starts_in_a_subdirectory(repo):
    repo.commit_files({"api/pyproject.toml": "", "api/tests/test_a.py": "def test_old(): ...\n"})
    script = "echo 'def test_new(): ...' > api/tests/test_a.py"
    repo.write_config(make_worker("coder1", script), checks=None, limits=SINGLE_ATTEMPT)
    assert repo.run_plan(make_step(1, files=["api/tests/test_a.py"])).task_statuses == {"1": "done"}


def test_apply_runs_no_hook_that_an_agent_wrote(repo):
    repo.run_git("config", "core.hooksPath", ".githooks")
    marker_path = repo.root.parent / "executed"
    hook_source = f"#!/bin/sh\\ntouch {marker_path}\\n"
    script = f"mkdir .githooks; printf '{hook_source}' > .githooks/post-merge; chmod +x .githooks/post-merge"
    repo.write_config(make_worker("coder1", script))
    assert repo.run_plan(make_step(1)).exit_code == 0
    assert repo.run_cli("apply").exit_code == 0
    assert (repo.root / ".githooks/post-merge").exists()
    assert not marker_path.exists()


def test_agents_and_checks_get_copies_of_the_caches_of_a_setup_with_logins(repo):
    write_npm_login()
    setup = 'mkdir -p "$CARGO_HOME" && test ! -e "$CARGO_HOME/injected" && echo crate > "$CARGO_HOME/private"'
    use_cache_script = """touch "$CARGO_HOME/injected" "$CARGO_HOME"/../../*/cargo/injected
    grep crate "$CARGO_HOME/private" """
    coder = make_worker("coder1", f"{use_cache_script} && {WRITE_TASK_FILE_SCRIPT}")
    repo.write_config(coder, checks=[use_cache_script], project={"setup": setup}, limits=SINGLE_ATTEMPT)
    assert repo.run_plan(make_step(1)).exit_code == 0
    # A changed setup command runs again, and fails if the first run injected a file into its cache.
    repo.write_config(coder, checks=[use_cache_script], project={"setup": f"{setup};{setup}"})
    assert repo.run_plan(make_step(1)).exit_code == 0


def test_checking_out_the_run_branch_does_not_give_logins_to_its_changes(repo):
    write_npm_login()
    repo.commit_files({"requirements.txt": "user-package\n"})
    log_path = repo.records_directory / "setup.log"
    setup = f'echo $(cat requirements.txt ~/.npmrc) >> "{log_path}"'
    coder = make_worker("coder1", 'echo "agent-$COCKPIT_TASK" >> requirements.txt')
    repo.write_config(coder, project={"setup": setup}, limits={"dispatches": 1})
    assert repo.run_plan(make_step(1), make_step(2, 1)).exit_code == 4
    repo.run_git("switch", "--detach", "cockpit/r1")
    repo.write_config(coder, project={"setup": setup})
    assert repo.resume_run().exit_code == 0
    log_lines = log_path.read_text().splitlines()
    assert {line.split(" //")[0] for line in log_lines if TOKEN in line} == {"user-package"}
