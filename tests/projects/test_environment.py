"""Tests of what setup, checks and agents can access on the user's machine, and of the hints when access fails."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker

from cockpit_tui.operations.new_project import initialize_repository, needs_repository

TOKEN = "npm_0123456789secret"


def test_pytest_project_needs_no_config_or_network(repo):
    repo.commit_files(
        {
            "pyproject.toml": '[project]\nname = "lib"\n',
            "src/lib/__init__.py": "N = 1\n",
            "tests/test_lib.py": "import lib\ndef test_n(): assert lib.N == 1\n",
        }
    )
    script = f'[ "$COCKPIT_TASK" = bad ] && echo "N = 2" > src/lib/__init__.py; {WRITE_TASK_FILE_SCRIPT}'
    repo.write_config(make_worker("coder1", script), checks=None, limits={"attempts": 1})
    assert repo.run_plan(make_step("bad"), make_step("good")).task_statuses == {"bad": "failed", "good": "done"}


@pytest.mark.parametrize("install_type", ["path", "finder"])
def test_checks_import_from_the_checkout_instead_of_an_editable_install(repo, install_type):
    repo.commit_files({"code/lib.py": "N = 1\n", ".gitignore": "env\n"})
    venv_directory = repo.root / "env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv_directory], check=True)
    site_packages = next(venv_directory.glob("lib/*/site-packages"))
    pth_line = f"{repo.root}/code" if install_type == "path" else "import __editable___lib_finder"
    (site_packages / "lib.pth").write_text(f"{pth_line}\n")
    (site_packages / "__editable___lib_finder.py").write_text(
        f"import sys, importlib.util\nMAPPING = {{'lib': {str(repo.root / 'code/lib.py')!r}}}\n"
        "class Finder:\n"
        "    def find_spec(name, *_):\n"
        "        return importlib.util.spec_from_file_location(name, MAPPING[name]) if name in MAPPING else None\n"
        "sys.meta_path.append(Finder)\n"
    )
    # Without the sandbox the user's unchanged lib.py is readable, so only import redirection makes the check fail.
    repo.write_config(
        make_worker("coder1", 'echo "N = 2" > code/lib.py'),
        checks=[f'"{venv_directory}/bin/python" -c "import lib; exit(lib.N != 1)"'],
        limits={"attempts": 1},
        sandbox={"enabled": False},
    )
    assert repo.run_plan(make_step(1)).task_statuses == {"1": "failed"}


def test_only_setup_gets_logins_and_agent_changes_need_allow_logins(repo, monkeypatch):
    (Path.home() / ".npmrc").write_text(f"registry=http://mirror.test/\n//mirror.test/:_authToken={TOKEN}\n")
    monkeypatch.setenv("PIP_INDEX_URL", f"http://me:{TOKEN}@mirror.test/simple")
    log_path = repo.records_directory / "environment.log"

    def build_log_script(label):
        return f'echo {label} $(cat requirements.txt code.txt ~/.npmrc) "$PIP_INDEX_URL" >> "{log_path}"'

    setup = f"""{build_log_script("setup")}
    if grep -q private requirements.txt && ! grep -q _auth ~/.npmrc; then echo 401 Unauthorized; exit 1; fi"""
    script = f'{build_log_script("agent")}; echo agent-code > code.txt; echo "$COCKPIT_TASK" >> requirements.txt'
    repo.commit_files({"requirements.txt": "base\n", "code.txt": "user-code\n"})
    repo.write_config(make_worker("coder1", script), checks=[build_log_script("check")], project={"setup": setup})

    result = repo.run_plan(make_step("public"), make_step("private", "public"))
    assert (result.exit_code, result.task_statuses["public"]) == (3, "done")
    log_lines = log_path.read_text().splitlines()
    assert {line.split(" registry=")[0] for line in log_lines if TOKEN in line} == {"setup base user-code"}
    assert "setup base public agent-code registry=http://mirror.test/ http://mirror.test/simple" in log_lines
    assert not [line for line in log_lines if "mirror" in line and not line.startswith("setup")]

    assert repo.run_cli("allow-logins", result.summary["detail"].split()[-1]).exit_code == 0
    assert repo.resume_run().task_statuses == {"public": "done", "private": "done"}
    assert len(repo.read_worker_calls()) == 2


def test_login_in_setup_output_is_masked(repo):
    (Path.home() / ".netrc").write_text(f"machine mirror.test login me password {TOKEN}\n")
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT), project={"setup": "cat ~/.netrc; false"})
    result = repo.run_plan(make_step(1))
    assert (result.exit_code, repo.read_worker_calls()) == (2, [])
    assert "password [secret]" in result.stderr
    assert TOKEN not in result.stderr


def test_package_directory_in_registry_settings_is_readable_only_by_setup(repo, monkeypatch):
    wheel_path, private_path = Path.home() / "wheels/a.whl", Path.home() / "private.txt"
    wheel_path.parent.mkdir()
    wheel_path.touch()
    private_path.touch()
    monkeypatch.setenv("PIP_FIND_LINKS", f"{Path.home()} {wheel_path.parent}")
    repo.write_config(
        make_worker("coder1", WRITE_TASK_FILE_SCRIPT),
        checks=[f"! cat {wheel_path}"],
        project={"setup": f"cat {wheel_path} && ! cat {private_path}"},
    )
    assert repo.run_plan(make_step(1)).exit_code == 0


def test_each_access_failure_names_the_setting_that_fixes_it(repo, monkeypatch):
    external_path = repo.root.parent / "data.csv"
    external_path.write_text("1")
    repo.commit_files({".gitignore": ".env\n"})
    repo.write_files({".env": "A=1\n"})
    monkeypatch.setenv("DATABASE_URL", "sqlite://")
    check = f'cat .env && cat {external_path} && : "${{DATABASE_URL:?}}"'
    sections = {"project": {}, "sandbox": {}}
    # Each iteration applies the hint, so the next run proves the fix by failing at the next command.
    for section, setting, value in [
        ("project", "copy", ".env"),
        ("sandbox", "readable", str(external_path)),
        ("project", "pass_env", "DATABASE_URL"),
    ]:
        repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT), checks=[check], **sections)
        result = repo.run_plan(make_step(1))
        assert (result.exit_code, repo.read_worker_calls()) == (2, [])
        hint = next(
            line for line in result.stderr.splitlines() if f"under [{section}]" in line and f"`{setting}`" in line
        )
        assert value in hint
        sections[section][setting] = [value]

    script = f"[ $COCKPIT_TASK = 1 ] || echo > {external_path} || exit 1; {WRITE_TASK_FILE_SCRIPT}"
    repo.write_config(make_worker("coder1", script), checks=[check], limits={"attempts": 1}, **sections)
    assert repo.run_plan(make_step(1), make_step(2)).task_statuses == {"1": "done", "2": "failed"}
    assert f"forbids writing {external_path}. Add its directory to `writable`" in repo.run_cli("logs", "2").stdout


@pytest.mark.parametrize(
    ("check", "check_seconds", "expected_hint"),
    [("no-such-runner", 60, "on PATH"), ("sleep 600", 0.5, "`check_seconds`")],
)
def test_missing_or_hanging_check_stops_the_run_with_a_hint(repo, check, check_seconds, expected_hint):
    repo.write_config(
        make_worker("coder1", WRITE_TASK_FILE_SCRIPT), checks=[check], limits={"check_seconds": check_seconds}
    )
    result = repo.run_plan(make_step(1))
    assert (result.exit_code, repo.read_worker_calls()) == (2, [])
    assert expected_hint in result.stderr


def test_failing_baseline_stops_the_run_unless_red_base_is_allowed(repo):
    repo.write_config(make_worker("coder1", "touch built"), checks=["echo the build is broken; test -f built"])
    result = repo.run_plan(make_step(1))
    assert (result.exit_code, repo.read_worker_calls()) == (2, [])
    assert "the build is broken\n" in result.stderr
    assert "--allow-red-base" in result.stderr
    assert repo.resume_run("--yes", "--allow-red-base").exit_code == 0


def test_setup_and_checks_are_detected_after_the_first_manifest_lands(repo, tmp_path, monkeypatch):
    npm_path = tmp_path / "bin" / "npm"
    npm_path.parent.mkdir()
    npm_path.write_text('#!/bin/sh\n[ "$1" = ci ] && exec mkdir node_modules\ntest -d node_modules && test ! -f bad\n')
    npm_path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{npm_path.parent}:{os.environ['PATH']}")
    write_manifest_script = """echo '{"scripts": {"test": "t"}}' > package.json; touch package-lock.json"""
    script = f'if [ "$COCKPIT_TASK" = 1 ]; then {write_manifest_script}; else touch bad; fi'
    repo.write_config(make_worker("coder1", script), checks=None, limits={"attempts": 1})
    result = repo.run_plan(make_step(1, checks=["npm test"]), make_step(2, 1, checks=["true"]))
    assert result.task_statuses == {"1": "done", "2": "failed"}
    assert repo.export_workspace()["run"]["checks"] == ["npm test"]


def test_non_empty_directory_needs_no_repository(repo):
    shutil.rmtree(repo.root / ".git")
    assert not needs_repository(repo.root)


async def test_empty_directory_is_initialized_as_a_repository(repo):
    shutil.rmtree(repo.root / ".git")
    (repo.root / "README.md").unlink()
    assert needs_repository(repo.root)
    await initialize_repository(repo.root)
    assert not needs_repository(repo.root)
    assert repo.run_git("log", "--format=%s") == "Start the project"
