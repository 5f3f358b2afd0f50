"""The prompts that precede a run."""

import os
import subprocess

from app_driver import read_stored_rows, run_app
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker

from cockpit_tui.config.loader import load_config
from cockpit_tui.records.rows import Dispatch

CODER = make_worker("coder", WRITE_TASK_FILE_SCRIPT)


async def test_repository_config_is_shown_and_used_only_after_it_is_trusted(repo):
    repo.write_config(CODER)
    repo.config_path.rename(repo.root / "cockpit.toml")
    async with run_app(repo, make_step(1), yes=True) as driver:
        await driver.wait_for_dialog("Trust this file?", 'name = "coder"')
        await driver.press_keys("n")
        await driver.wait_until(lambda: driver.app.startup_error)
    assert "cockpit trust" in str(driver.app.startup_error) and not repo.read_worker_calls()
    async with run_app(repo, make_step(1), yes=True) as driver:
        await driver.wait_for_dialog("Trust this file?")
        await driver.press_keys("y")
        await driver.wait_for_text("1/1 tasks done")
    assert load_config(repo.root).workers


async def test_failing_baseline_prompt_shows_the_check_output(repo):
    repo.write_config(CODER, checks=["test -e task-1.txt || { echo the file is missing; exit 1; }"])
    async with run_app(repo, make_step(1), yes=True) as driver:
        await driver.wait_for_dialog("Continue with a failing baseline?", "the file is missing")
        assert not repo.read_worker_calls() and "│ ```" not in driver.screen_text
        await driver.press_keys("y")
        await driver.wait_for_text("1/1 tasks done")


async def test_declining_detected_settings_dispatches_nothing_and_keeps_the_goal(repo, tmp_path, monkeypatch):
    (tmp_path / "codex").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "codex").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    async with run_app(repo) as driver:
        await driver.wait_for_text("Earlier runs")
        await driver.submit_text("Improve the code")
        await driver.wait_for_dialog("Continue with these settings?", "codex", "Checks")
        await driver.press_keys("n")
        await driver.wait_for_text("Nothing was spent", "cockpit init", "Earlier runs")
        assert driver.app.screen.goal_input.text == "Improve the code"
    assert await read_stored_rows(repo, Dispatch) == []


async def test_declining_git_init_leaves_the_directory_empty(repo, tmp_path):
    directory = tmp_path / "new"
    directory.mkdir()
    repo.write_config(CODER)
    async with run_app(repo, directory=directory) as driver:
        await driver.wait_for_text("Start a git repository?", "for research only")
        await driver.press_keys("j", "enter")
        await driver.wait_for_text("Earlier runs")
    assert not list(directory.iterdir())


async def test_quick_run_after_git_init_reuses_the_goal_of_a_failed_start(repo, tmp_path):
    directory = tmp_path / "new"
    directory.mkdir()
    repo.write_config(CODER)
    async with run_app(repo, directory=directory, yes=True) as driver:
        await driver.wait_for_text("Start a git repository?")
        await driver.press_keys("enter")
        await driver.wait_for_text("Earlier runs")
        await driver.submit_text("Write a file")
        await driver.wait_for_text("No worker is a planner", "Write a file")
        await driver.press_keys("ctrl+o")
        await driver.wait_for_text("1/1 tasks done")
    assert subprocess.check_output(["git", "show", "cockpit/r1:task-1.txt"], cwd=directory) == b"1\n"
