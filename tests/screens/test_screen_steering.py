"""User commands on a live run, in this process or in another."""

import asyncio
import json

from app_driver import WAIT_FOR_RELEASE_SCRIPT, read_stored_rows, release_workers, run_app
from harness import WRITE_TASK_FILE_SCRIPT, build_answer_script, make_reviewer, make_step, make_worker, wait_until

from cockpit_tui.pm.engine.event_loop import Engine
from cockpit_tui.records.rows import Dispatch, Run


async def test_task_commands_note_reassign_cancel_retry_add_revert_and_sync_in_one_run(repo):
    repo.write_config(
        make_worker("slow", f"echo started; {WAIT_FOR_RELEASE_SCRIPT}; {WRITE_TASK_FILE_SCRIPT}"),
        make_worker("quick", WRITE_TASK_FILE_SCRIPT),
    )
    async with run_app(repo, make_step(1, assignee="slow"), make_step(2, 1, assignee="slow"), yes=True) as driver:
        await driver.wait_for_text("● running", "started", "waits for 1", "1/2 seats busy", "coder, task 1")
        await driver.press_keys("e")
        await driver.submit_text("Handle empty input")
        await driver.press_keys("c")
        await driver.submit_text("Never push")
        await driver.press_keys("m", "j", "enter")
        await driver.wait_for_text("1/2 tasks done", "coder, task 2")
        brief = repo.read_worker_calls(worker="quick")[0].brief
        assert "Handle empty input" in brief and "Never push" in brief
        await driver.press_keys("1")
        await driver.wait_for_text("• Task 2, Do step 2: slow is working", "• Task 1, Do step 1")
        assert driver.screen_text.index("Running") < driver.screen_text.index("Done: 1")

        await driver.press_keys("2", "G", "x")
        await driver.wait_for_text("Cancel task 2?")
        await driver.press_keys("y")
        await driver.wait_for_text("– cancelled", "R Retry")
        release_workers(repo)
        await driver.press_keys("R", *"Once more", "enter", "enter")
        await driver.wait_for_text("2/2 tasks done", "Done and verified")
        assert "Once more" in repo.read_worker_calls(task="2")[-1].brief

        await driver.press_keys("t", *"One more", "enter", *"test -f task-3.txt", "enter")
        await driver.wait_for_text("3/3 tasks done", "Done and verified")
        await driver.press_keys("G", "U")
        await driver.wait_for_text("Revert task 3?", "Tasks that depend on it: none")
        await driver.press_keys("y")
        await driver.wait_for_text("2/3 tasks done", "One more  reverted by", "Reverted task 3")
        repo.commit_files({"user.txt": "user\n"})
        await driver.press_keys("S", "y")
        await driver.wait_until(lambda: "user.txt" in repo.list_branch_files())
    assert repo.list_branch_files() == {"README.md", "task-1.txt", "task-2.txt", "user.txt"}


async def test_run_continues_after_a_pause_a_budget_increase_and_an_answer(repo):
    question_script = build_answer_script({"summary": "", "question": "Which color?", "cost_usd": 1})
    script = (
        f"{WAIT_FOR_RELEASE_SCRIPT}\n"
        f'if [ "$COCKPIT_TASK" = 2 ] && ! grep -q Blue "$BRIEF"; then\n{question_script}\nexit; fi\n'
        f"{WRITE_TASK_FILE_SCRIPT}\n"
    )
    repo.write_config(make_worker("coder", script + build_answer_script({"summary": "Done", "cost_usd": 1})))
    async with run_app(repo, make_step(1), make_step(2, 1), yes=True, budget=1.5) as driver:
        await driver.wait_for_text("1/1 seats busy")
        await driver.press_keys("p")
        await driver.wait_for_text("‖ paused", "p resumes")
        release_workers(repo)
        await driver.wait_until(lambda: driver.view_model.run.status == "paused")
        assert (driver.get_task("1").status, len(repo.read_worker_calls())) == ("done", 1)
        await driver.press_keys("p")
        await driver.wait_for_text("$1.00 of $1.50 is spent", "w go there")
        await driver.press_keys("b")
        await driver.submit_text("plenty")
        await driver.wait_for_text("must be a number", "plenty")
        await driver.press_keys("escape", "b")
        await driver.submit_text("$9")
        await driver.wait_for_text("Task 2 asks: Which color?", "of $9.00")
        await driver.press_keys("G")
        await driver.wait_for_text("╰─ asks: Which color?")
        await driver.press_keys("w")
        await driver.submit_text("Blue")
        await driver.wait_for_text("2/2 tasks done", "$3.00 of $9.00")


async def test_confirmed_quit_saves_a_snapshot_and_leaves_the_run_resumable(repo):
    repo.write_config(make_worker("coder", f"echo half > half.txt; echo halfway; {WAIT_FOR_RELEASE_SCRIPT}"))
    async with run_app(repo, make_step(1), yes=True) as driver:
        await driver.wait_for_text("halfway")
        await driver.press_keys("q")
        await driver.wait_for_text("Quit, and pause the run?")
        await driver.press_keys("n")
        await driver.wait_for_text_absent("Quit, and pause")
        await driver.press_keys("q", "y")
    assert driver.app.was_interrupted
    assert [run.status for run in await read_stored_rows(repo, Run)] == ["paused"]
    assert repo.read_branch_file("half.txt", (await read_stored_rows(repo, Dispatch))[0].snapshot_ref) == "half"

    async with run_app(repo) as driver:
        await driver.wait_for_text("Earlier runs", "‖ paused")
        await driver.press_keys("tab", "enter")
        await driver.wait_for_text("0/1 tasks done", "p Resume")
        await driver.press_keys("7")
        await driver.wait_for_text("coder 1 ‖1")
        await driver.press_keys("2")
        assert len(repo.read_worker_calls()) == 1
        await driver.press_keys("p")
        await driver.wait_for_text("● running", "1/1 seats busy")
        await driver.press_keys("X", "y")
        await driver.wait_for_text("r1 – cancelled")


async def test_quitting_a_done_run_needs_no_confirmation_while_the_engine_is_active(repo, monkeypatch):
    async def run_then_block(*arguments, **options):
        await run_until_idle(*arguments, **options)
        await asyncio.Event().wait()

    run_until_idle = Engine.run_until_idle
    monkeypatch.setattr(Engine, "run_until_idle", run_then_block)
    repo.write_config(make_worker("coder", WRITE_TASK_FILE_SCRIPT))
    async with run_app(repo, make_step(1), yes=True) as driver:
        await driver.wait_for_text("Done and verified")
        await driver.press_keys("q")
        assert driver.app._exit
    assert not driver.app.was_interrupted


async def test_second_process_attaches_to_a_batch_run_and_controls_it(repo):
    repo.write_config(
        make_worker("coder", f"echo worker output; {WAIT_FOR_RELEASE_SCRIPT}; {WRITE_TASK_FILE_SCRIPT}"),
        make_reviewer(),
    )
    batch_process = repo.start_plan(make_step(1), make_step(2, 1))
    wait_until(repo.read_worker_calls)
    async with run_app(repo) as driver:
        await driver.wait_for_text("attached", "worker output", "following")
        await driver.press_keys("G", "x", "y")
        await driver.wait_for_text("– cancelled")
        release_workers(repo)
        await driver.wait_until(lambda: batch_process.poll() is not None)
        assert repo.wait_for_result(batch_process).task_statuses == {"1": "done", "2": "cancelled"}
        await driver.wait_for_text_absent("attached")
        await driver.press_keys("R", "enter", "enter")
        await driver.wait_for_text("2/2 tasks done", "Done and verified")


async def test_account_shows_its_shared_seats_and_its_remaining_quota(repo):
    window = {"utilization": 0.42, "resetsAt": 4_000_000_000}
    events = [
        {"type": "rate_limit_event", "rate_limit_info": {"unifiedWindows": {"five_hour": window}}},
        {"type": "result", "subtype": "success", "result": "Done."},
    ]
    script = "touch a; " + "; ".join(f"echo '{json.dumps(event)}'" for event in events)
    settings = {"agent": "claude-code", "command": ["sh", "-c", script], "account": "max", "count": 2}
    repo.write_config(
        {"name": "max-fast", **settings},
        {"name": "max-strong", **settings},
        make_worker("slow", WAIT_FOR_RELEASE_SCRIPT),
        review={"enabled": False},
    )
    async with run_app(repo, make_step(1, assignee="max-fast"), make_step(2, assignee="slow"), yes=True) as driver:
        await driver.wait_for_text("quota left: max 58%", "58% of 5 h left", "1/3 seats busy")


async def test_worker_in_backoff_shows_its_retry_countdown(repo):
    repo.write_config(make_worker("limited", "exit 75"))
    async with run_app(repo, make_step(1), yes=True) as driver:
        await driver.wait_for_text("limited: retry in", "‖ backoff")
