"""Tests of runs in which detected checks gate, are listed as not enforced, or are left to the merge queue."""

import json
import os
from types import SimpleNamespace

import pytest
from harness import make_reviewer, make_step, make_worker

from cockpit_tui.checkouts.detection import MAX_EAGER_PACKAGE_COUNT
from cockpit_tui.pm.services import RepositoryServices
from cockpit_tui.records.config import Config
from cockpit_tui.records.evidence import DetectedCheck
from cockpit_tui.records.rows import Run


@pytest.fixture(autouse=True)
def script_runner(tmp_path, monkeypatch):
    """Put an `npm` on PATH that runs the script NAME as the file NAME.sh."""
    npm_path = tmp_path / "bin" / "npm"
    npm_path.parent.mkdir()
    npm_path.write_text('#!/bin/sh\n[ "$1" = run ] && shift\nexec sh "$1.sh"\n')
    npm_path.chmod(0o755)
    monkeypatch.setenv("PATH", f"{npm_path.parent}:{os.environ['PATH']}")


def build_package(directory="", **scripts):
    manifest = json.dumps({"scripts": dict.fromkeys(scripts, "script")})
    return {f"{directory}package.json": manifest} | {f"{directory}{name}.sh": text for name, text in scripts.items()}


def run_two_tasks(repo, first_script, second_script, **limits):
    script = f'if [ "$COCKPIT_TASK" = 1 ]; then {first_script}; else {second_script}; fi'
    repo.write_config(make_worker("coder1", script), checks=None, limits={"attempts": 1, **limits})
    return repo.run_plan(make_step(1), make_step(2, 1))


def test_check_that_fails_at_the_base_is_listed_and_the_others_gate(repo):
    repo.commit_files(build_package(test="true", lint="test ! -f bad", typecheck="echo 3 errors; false"))
    result = run_two_tasks(repo, "touch good", "touch bad")
    assert result.task_statuses == {"1": "done", "2": "failed"}
    assert "`npm run typecheck` fails at the base, so it is not enforced" in result.stderr
    assert "npm run typecheck (3 errors)" in json.dumps(repo.export_workspace()["reports"])


def test_slow_check_gates_in_the_merge_queue(repo):
    repo.commit_files(build_package(test="true", build="test ! -f bad"))
    result = run_two_tasks(repo, "touch good", "touch bad", slow_suite_seconds=0)
    assert result.task_statuses == {"1": "done", "2": "failed"}
    assert result.stderr.count("in the merge queue") == 2


def test_on_demand_package_gates_once_a_change_touches_it(repo):
    files = build_package(test="true")
    for index in range(MAX_EAGER_PACKAGE_COUNT + 2):
        files |= build_package(f"apps/p{index}/", test="test ! -f bad")
    repo.commit_files(files)
    touched_path, untouched_path = (f"apps/p{MAX_EAGER_PACKAGE_COUNT + offset}" for offset in (0, 1))
    result = run_two_tasks(repo, "touch good", f"touch {touched_path}/bad")
    assert result.task_statuses == {"1": "done", "2": "failed"}
    assert not any(untouched_path in command for command in repo.export_workspace()["run"]["checks"])


def test_changed_package_without_a_check_is_reported(repo):
    repo.commit_files(build_package(test="true") | build_package("apps/web/"))
    run_two_tasks(repo, "touch good apps/web/README.md", "touch apps/web/code")
    workspace = repo.export_workspace()
    assert [task["evidence"]["uncovered_packages"] for task in workspace["tasks"]] == [[], ["apps/web"]]
    assert "apps/web" in json.dumps(workspace["reports"])


def test_reviewer_is_told_of_a_changed_package_without_a_check(repo):
    repo.commit_files(build_package(test="true") | build_package("apps/web/"))
    repo.write_config(make_worker("coder1", "touch apps/web/code"), make_reviewer(), checks=None)
    repo.run_plan(make_step(1))
    assert "- apps/web\n" in repo.read_worker_calls(worker="judge")[0].brief.partition("no check covers")[2]


def test_approval_lists_unenforced_checks_and_the_excluded_tests_of_a_nested_package(repo):
    tap_output = "echo 'TAP version 13'; echo 'ok 1 - adds'; echo 'not ok 2 - legacy'; echo 1..2; false"
    repo.commit_files(build_package(test="true", lint="echo 3 errors; false") | build_package("web/", test=tap_output))
    repo.write_config(make_worker("coder1", "true"), checks=None)
    result = repo.run_cli("--batch", "--plan", repo.write_plan(make_step(1)))
    output = result.stdout + result.stderr + repo.run_cli("plan").stdout
    assert (result.exit_code, "Not enforced: npm run lint (3 errors)" in output, "legacy" in output) == (3, True, True)


@pytest.mark.parametrize(
    ("first_script", "expected_statuses"),
    [
        ("mv web ui", {"1": "done", "2": "failed"}),
        ("rm -r web", {"1": "done", "2": "done"}),
        ("mv web ui; touch ui/bad", {"1": "failed", "2": "blocked"}),
    ],
)
def test_checks_follow_a_moved_or_deleted_package(repo, first_script, expected_statuses):
    repo.commit_files(build_package(test="true") | build_package("web/", test="test ! -f bad"))
    script = f'if [ "$COCKPIT_TASK" = 1 ]; then {first_script}; else mkdir -p ui; touch ui/bad; fi'
    repo.write_config(make_worker("coder1", script), checks=None, limits={"attempts": 1})
    assert repo.run_plan(make_step(1, files=["web/", "ui/"]), make_step(2, 1)).task_statuses == expected_statuses


def test_deleting_a_package_with_a_check_is_a_test_change(repo):
    repo.commit_files(build_package(test="true") | build_package("web/", test="true"))
    assert "Test changes were not accepted: web/" in run_two_tasks(repo, "rm -r web", "true").stderr


def test_test_change_inside_a_fan_out_is_refused(repo):
    repo.commit_files(build_package(test="sh tests/fee.sh") | {"fee": "100\n", "tests/fee.sh": "grep -qx 100 fee\n"})
    worker = make_worker("coder1", "echo 20 > fee; echo 'grep -qx 20 fee' > tests/fee.sh")
    repo.write_config(worker, checks=None, limits={"attempts": 1})
    result = repo.run_plan(make_step(1, pattern="fan_out", items=["fee"], item_check="true"))
    assert (result.task_statuses, repo.read_branch_file("fee")) == ({"1": "failed"}, "100")
    assert "tests/fee.sh" in json.dumps(repo.export_workspace()["tasks"])


def test_timeout_allows_for_the_slowest_adopted_check():
    run = Run(key="r1", goal="Test", base="", budget_usd=1, baseline_seconds=1)
    run.detected_checks["npm run build"] = DetectedCheck(is_static=True, seconds=500, config_digest="")
    assert RepositoryServices.get_check_timeout_seconds(SimpleNamespace(_config=Config()), run) == 1500
