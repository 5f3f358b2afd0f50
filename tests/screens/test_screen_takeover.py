"""Taking over and amending a task, and discussing and editing a plan, in the TUI."""

import contextlib

from app_driver import run_app
from harness import build_answer_script, make_step, make_worker

from cockpit_tui.commands import run_control
from cockpit_tui.records.rows import PlanVersion


async def test_task_is_finished_in_the_editor_and_submitted(repo, monkeypatch):
    monkeypatch.setenv("EDITOR", "touch done.txt")
    repo.write_config(make_worker("coder", "touch draft.txt"), limits={"attempts": 1})
    async with run_app(repo, make_step("1", checks=["test -f done.txt"]), yes=True, size=(80, 24)) as driver:
        driver.app.suspend = contextlib.nullcontext
        await driver.wait_for_text("Task 1 failed")
        await driver.press_keys("E")
        await driver.wait_for_dialog("Amend step 1", "Do step 1", "test -f done.txt")
        await driver.press_keys("escape", "o")
        await driver.wait_for_dialog("Take over task 1", "Open your editor")
        await driver.press_keys("down", "enter")
        await driver.wait_for_dialog("Return it to an agent")
        await driver.press_keys("enter")
        await driver.wait_until(lambda: driver.view_model.run.status == "done")
        assert driver.get_task("1").worker == "user"
    assert repo.list_branch_files() == {"README.md", "draft.txt", "done.txt"}


async def test_plan_dialog_shows_an_answer_undoes_a_drop_and_stays_closed(repo):
    repo.write_config(make_worker("planner", build_answer_script({"reply": "They differ"}), ["planner", "coder"]))
    async with run_app(repo, make_step(1), make_step(2, 1), size=(80, 24)) as driver:
        await driver.wait_for_dialog("Approve version 1")
        await driver.press_keys("i")
        await driver.submit_text("Why two?")
        await driver.wait_for_dialog("Why two?", "They differ")
        await driver.press_keys("x")
        await driver.wait_for_dialog("Approve version 2", "Undo")
        await driver.press_keys("u")
        await driver.wait_for_dialog("Approve version 3")
        first, _, third = driver.list_rows(PlanVersion)
        assert third.plan == first.plan
        await driver.wait_until(lambda: driver.view_model.run.status == "waiting")
        await driver.press_keys("escape")
        await driver.wait_for_text_absent("Approve version")
        driver.app.screen._show_pending_plan()
        assert len(driver.app.screen_stack) == 2


async def test_plan_dialog_names_a_done_task_that_will_run_again(repo):
    repo.write_config(make_worker("coder", "touch done.txt"))
    repo.run_plan(make_step("1"))
    async with run_app(repo, resume="r1") as driver:
        await driver.wait_for_text("1/1")
        plan = driver.list_rows(PlanVersion)[0].plan
        plan.steps[0].action = "Do it differently"
        await driver.view_model.execute_command(run_control.revise_plan, plan, "Changed")
        await driver.wait_for_text("will run again because their steps change: 1")
