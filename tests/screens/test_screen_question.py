"""Answering the planner's question in the control room."""

import pytest
from app_driver import read_stored_rows, run_app
from harness import WRITE_TASK_FILE_SCRIPT, build_answer_script, make_step, make_worker

from cockpit_tui.records.rows import Issue


@pytest.mark.parametrize(
    ("keys", "expected_answer"), [(["2"], "[b]Memory"), (["3", "i", "x", "enter"], "x")], ids=["option", "typed"]
)
async def test_question_is_answered_by_key_and_the_plan_shows_its_critical_path(repo, keys, expected_answer):
    questions = build_answer_script({"questions": [{"text": "Which cache?", "options": ["Redis", "[b]Memory"]}]})
    plan = build_answer_script({"objective": "x", "steps": [make_step("a"), make_step("b", "a"), make_step("c")]})
    planner_script = f'if grep -q "the user says" "$BRIEF"; then {plan}\nelse {questions}\nfi'
    repo.write_config(make_worker("planner", planner_script, ["planner"]), make_worker("coder", WRITE_TASK_FILE_SCRIPT))
    async with run_app(repo, goal="Add a cache") as driver:
        await driver.wait_for_text("The planner asks: Which cache?")
        await driver.press_keys("w")
        await driver.wait_for_text("2 Option 2")
        await driver.wait_for_text("[b]Memory")
        await driver.press_keys(*keys)
        await driver.wait_for_text("Critical path: a → b (2 of 3 steps in series)")
    assert [issue.resolution for issue in await read_stored_rows(repo, Issue)] == [expected_answer]
