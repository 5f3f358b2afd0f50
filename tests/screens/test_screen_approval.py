"""Approving, rejecting and editing plans and approaches in the TUI."""

import contextlib
import time

from app_driver import WAIT_FOR_RELEASE_SCRIPT, release_workers, run_app
from harness import WRITE_TASK_FILE_SCRIPT, build_answer_script, make_reviewer, make_step, make_worker
from textual import events

from cockpit_tui.commands import approvals
from cockpit_tui.records.rows import Issue, PlanVersion, Task
from cockpit_tui.screens.dialogs import dialog

CODER = make_worker("coder", WRITE_TASK_FILE_SCRIPT)


async def test_keyboard_workflow_from_goal_through_plan_rejection_to_applied_branch(repo):
    first_plan = {"objective": "Add files", "risks": ["It may conflict"], "steps": [make_step(1)]}
    second_plan = first_plan | {"steps": [make_step(1), make_step(2, 1)]}
    planner_script = (
        f'if grep -q "two steps" "$BRIEF"; then\n{build_answer_script(second_plan)}\n'
        f"else\n{build_answer_script(first_plan)}\nfi"
    )
    repo.write_config(CODER, make_worker("planner", planner_script, ["planner"]), make_reviewer())
    async with run_app(repo, size=(80, 24)) as driver:
        await driver.wait_for_text("Goal", "Runs in this directory will be listed here")
        await driver.press_keys("enter")
        await driver.wait_for_text("The goal is empty")
        await driver.submit_text("Add [b]two[/b] files, quickly?")
        await driver.wait_for_dialog(
            "Approve version 1", "Do step 1", "It may conflict", "no history", "coder: 1 seat, paid by"
        )
        assert driver.bell_count == 1 and not repo.read_worker_calls(worker="coder")
        await driver.press_keys("r", "enter")
        await driver.wait_for_text("Give a reason")
        await driver.submit_text("I want two steps")
        await driver.wait_for_dialog("Approve version 2", "Changed since version 1", "+ step 2: Do step 2")
        await driver.press_keys("a")
        await driver.wait_for_text("Add [b]two[/b] files, quickly?", "2/2 tasks", "Done and verified")
        await driver.press_keys("d")
        await driver.wait_for_text("task-1.txt · 1/2 · new", "Whole result · 0 of 2 viewed")
        await driver.press_keys("escape", "A")
        await driver.wait_for_text("Apply cockpit/r1 to your branch?", "2 files changed")
        await driver.press_keys("enter")
        await driver.wait_for_text("Applied cockpit/r1")
        await driver.press_keys("H")
        await driver.wait_for_text("Earlier runs", "✓ applied", "2/2")
        await driver.submit_text("Add more files")
        await driver.wait_for_dialog("Approve version 1", "based on 2 earlier tasks")
    assert repo.list_branch_files("main") == {"README.md", "task-1.txt", "task-2.txt"}


async def test_approval_dialog_ignores_keys_typed_for_another_screen(repo, monkeypatch):
    monkeypatch.setattr(dialog, "INPUT_GUARD_SECONDS", 1000)
    repo.write_config(CODER, checks=[WAIT_FOR_RELEASE_SCRIPT.replace("$NOTES", str(repo.records_directory))])
    async with run_app(repo, make_step(1)) as driver:
        await driver.wait_for_text("needs your approval")
        await driver.press_keys("c", *"Partial input")
        release_workers(repo)
        await driver.wait_until(lambda: driver.view_model.run.status == "waiting")
        await driver.press_keys(*", and a suffix")
        await driver.wait_for_text("Partial input, and a suffix", "r1 ! waiting")
        await driver.press_keys("escape")
        await driver.wait_for_text("Approve version 1", "Keys are ignored until")
        await driver.press_keys("a", "a", "enter", "x")
        assert [version.status for version in driver.list_rows(PlanVersion)] == ["proposed"]

        stale_event = events.Key("a", "a")
        monkeypatch.setattr(dialog, "INPUT_GUARD_SECONDS", 0)
        await driver.press_keys("j")
        await driver.wait_for_dialog("a Approve")
        assert stale_event.time < time.monotonic() and driver.app.screen.should_discard_event(stale_event)
        await driver.wait_for_dialog("a Approve")
        await driver.press_keys("escape")
        await driver.wait_for_text("Version 1 of the plan needs your approval")
        await driver.press_keys("w", "a")
        await driver.wait_for_text("1/1 tasks done")


async def test_dropping_reassigning_editing_and_restoring_each_create_a_plan_version(repo, monkeypatch):
    repo.write_config(CODER, make_worker("other", WRITE_TASK_FILE_SCRIPT))
    async with run_app(
        repo, make_step(1), make_step(2, 1), make_step(3, 2, acceptance_criteria="The file exists")
    ) as driver:
        monkeypatch.setattr(driver.app, "suspend", contextlib.nullcontext)  # the pilot has no terminal for the editor
        await driver.wait_for_dialog("3 steps in 3 waves")
        await driver.press_keys("r")
        await driver.wait_for_text("No worker is a planner, so this ends the run")
        await driver.press_keys("escape", "G", "enter")
        await driver.wait_for_text("Step 3", "The file exists")
        await driver.press_keys("escape", "k", "x")
        await driver.wait_for_text("Approve version 2", "- step 2: Do step 2", "+   dependencies: 1")
        await driver.press_keys("m", "j", "enter")
        await driver.wait_for_text("Approve version 3", "+   assignee: other")

        monkeypatch.setenv("EDITOR", """sed -i -e 's/"other"/"othre"/' -e 's/Do step 1/Edited action/'""")
        await driver.press_keys("e")
        await driver.wait_for_text("'othre' is not a worker", "Approve version 3")
        monkeypatch.setenv("EDITOR", "sed -i s/othre/other/")
        await driver.press_keys("e")
        await driver.wait_for_dialog("Approve version 4", "Edited action")
        await driver.press_keys("a")
        await driver.wait_for_text("2/2 tasks done", "Done and verified")
        assert [(task.key, task.worker) for task in driver.list_rows(Task)][1:] == [("3", "other")]

        await driver.press_keys("1", "[", "j", "enter")
        await driver.wait_for_text("Version 3 of the plan", "Changed since version 2")
        await driver.press_keys("escape", "G", "u", "y")
        await driver.wait_for_dialog("Approve version 5", "The user restored version 1", "+ step 2")


async def test_approach_is_proposed_again_after_each_rejection_until_approved(repo):
    propose_script = 'if grep -q "Use a queue" "$BRIEF"; then echo "I use a queue"; else echo "I use a stack"; fi'
    repo.write_config(make_worker("coder", f"{propose_script}; {WRITE_TASK_FILE_SCRIPT}"))
    async with run_app(repo, make_step(1, approve=True)) as driver:
        await driver.wait_for_dialog("Approve version 1")
        await driver.press_keys("a")
        await driver.wait_for_text("The approach of task 1 needs your approval")
        await driver.wait_until(lambda: driver.view_model.run.status == "waiting")
        await driver.press_keys("w")
        await driver.wait_for_text("Approve the approach of task 1?", "I use a stack")
        (first_proposal,) = driver.list_rows(Issue)
        await driver.press_keys("r")
        await driver.submit_text("Use a queue")
        assert all(
            action.kind == "issue" and action.key != first_proposal.key for action in driver.view_model.pending_actions
        )
        await driver.wait_until(
            lambda: (
                len(repo.read_worker_calls()) == 2
                and driver.view_model.pending_actions
                and driver.view_model.display_status == "waiting"
            )
        )
        await driver.press_keys("a")
        await driver.wait_for_dialog("Approve the approach", "I use a queue")
        # Reject it as another process would, while the dialog is open.
        await driver.view_model.execute_command(approvals.reject_proposal, "Try again", "1")
        await driver.wait_until(lambda: any(action.kind == "issue" for action in driver.view_model.pending_actions))
        await driver.press_keys("a")
        await driver.wait_for_text("decided elsewhere")
        await driver.press_keys("escape")
        await driver.wait_for_text("! waiting  approach")
        await driver.press_keys("w", "a")
        await driver.wait_for_text("1/1 tasks done")
