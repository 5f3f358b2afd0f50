"""How failures, questions and milestones are displayed, and the keys that replace shell commands."""

from types import SimpleNamespace

import pytest
from app_driver import WAIT_FOR_RELEASE_SCRIPT, run_app
from harness import WRITE_TASK_FILE_SCRIPT, build_answer_script, make_step, make_worker
from textual import events

from cockpit_tui.queries.task_time import compute_task_time
from cockpit_tui.screens.key_hints import replace_commands_with_keys
from cockpit_tui.screens.tabs.failure_excerpt import extract_failure_excerpt
from cockpit_tui.screens.widgets.segments import create_segment, get_plain_text
from cockpit_tui.screens.widgets.table import Column, VirtualTable

FAILING_CHECK = "seq 30; echo Assertion''Error: 3 != 4; exit 1"


async def test_failed_task_opens_on_its_assertion_and_the_palette_retries_it_from_another_tab(repo):
    repo.write_config(make_worker("coder", WRITE_TASK_FILE_SCRIPT))
    async with run_app(repo, make_step(1), make_step(2, checks=[FAILING_CHECK]), yes=True, size=(80, 24)) as driver:
        await driver.wait_for_text("1/2 tasks", "✗ 1 failed", "│ AssertionError: 3 != 4")
        await driver.press_keys("g", "7")
        await driver.wait_for_text("█ coder", "· idle")
        commands = driver.app.get_system_commands(driver.app.screen)
        [retry_command] = (command for command in commands if "Retry the task" in command.title)
        driver.app.call_later(retry_command.callback)
        await driver.wait_for_dialog("Retry task 2")


async def test_header_has_no_estimate_while_a_task_needs_the_user(repo):
    question_script = build_answer_script({"summary": "", "question": "Which color?"})
    script = f'if mkdir "$NOTES/asked"; then\n{question_script}\nexit; fi\n{WAIT_FOR_RELEASE_SCRIPT}'
    repo.write_config(make_worker("coder", script))
    async with run_app(repo, make_step(1), make_step(2), yes=True) as driver:
        await driver.wait_for_text("! 1 needs you", "! needs you", "1/1 seats busy")
        await driver.wait_until(lambda: driver.view_model.remaining_seconds is not None)
        await driver.pilot.pause()
        assert " left" not in driver.screen_lines[1]


async def test_dragging_the_mouse_copies_text(repo):
    repo.write_config(make_worker("coder", f"echo alpha beta gamma; {WAIT_FOR_RELEASE_SCRIPT}"))
    async with run_app(repo, make_step(1), yes=True) as driver:
        await driver.wait_for_text("│ alpha beta gamma")
        y, line = next((y, line) for y, line in enumerate(driver.screen_lines) if "│ alpha beta" in line)
        start_x = line.rindex("beta")
        for event_type, x in ((events.MouseDown, start_x), (events.MouseMove, start_x + 3), (events.MouseUp, start_x)):
            driver.app.post_message(event_type(None, x, y, 0, 0, 1, False, False, False))
        await driver.wait_until(lambda: driver.app.clipboard == "beta")


@pytest.mark.parametrize("height", [1, 2, 3, 6, 40])
def test_cursor_row_of_a_grouped_table_is_always_visible(height):
    table = VirtualTable("Items", [Column("")], lambda item: [f"item {item}."])
    table.format_group_heading = lambda item: [create_segment(f"group {item // 3}")]
    table.set_items(range(10))
    for index in (*range(10), *reversed(range(10)), 9, 0):
        table.cursor_index = index
        lines = list(map(get_plain_text, table.draw_body(30, height)))
        assert len(lines) <= height and f"▸ item {index}." in map(str.strip, lines)
        assert height == 1 or f"group {index // 3}" in lines


@pytest.mark.parametrize(
    ("spans", "expected_time"),
    [([(0, 5), (900, 903)], (8, None)), ([(0, 5), (1, 3), (2, 7)], (7, None)), ([(0, 5), (900, None)], (5, 900))],
)
def test_task_time_excludes_waits_and_counts_parallel_dispatches_once(spans, expected_time):
    assert compute_task_time(SimpleNamespace(select_fields=lambda *_, **__: spans), "r1", "1") == expected_time


@pytest.mark.parametrize(
    "excerpt",
    [
        ">       assert fee(3) == 4\nE       assert 3 == 4",
        "AssertionError: 3 != 4",
        "fee_test.go:12: got 3, expected 4",
        "thread 'fee' panicked at src/lib.rs:9:5:\n  left: 3",
        "expect(received).toBe(expected)\nExpected: 4",
        "fee.c:3:1: error: expected ';'",
    ],
)
def test_excerpt_is_the_failed_assertion(excerpt):
    assert extract_failure_excerpt(f"The check failed:\n```\ncollected 9 items\n{excerpt}\n```\nFix it.") == excerpt


@pytest.mark.parametrize(
    ("message", "expected_message"),
    [
        ("Interrupted. Continue with: cockpit --resume r12", "Interrupted. Continue with the p key"),
        ("Continue with: cockpit --resume r12 --budget USD", "Continue with the b key"),
        ("To try one again: cockpit retry TASK", "To try one again: press R in the Tasks tab"),
        ("Accept them with `cockpit retry TASK --allow ID`.", "Accept them with the Y key."),
        ("Commit, run `cockpit sync` to fix that.", "Commit, press S to fix that."),
        ("Raise limits.dispatches, then: cockpit --resume r1", None),
        ("Continue with: cockpit --resume r12 --max-time 9", None),
        ("Continue in its new directory: cockpit --resume", None),
    ],
)
def test_command_is_replaced_only_where_a_key_does_the_same(message, expected_message):
    assert replace_commands_with_keys(message) == (expected_message or message)
