"""The prompt editor: line breaks, drafts, history, file completion and the external editor."""

import os
from contextlib import closing

import pytest
from app_driver import WAIT_FOR_RELEASE_SCRIPT, run_app
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker
from terminal import PseudoTerminal

from cockpit_tui.screens.widgets.file_completion import find_matching_paths, find_reference_query
from cockpit_tui.screens.widgets.prompt_history import HISTORY_FILE_NAME, HistoryEntry, PromptHistory

CODER = make_worker("coder", WRITE_TASK_FILE_SCRIPT)
NEWLINE_SEQUENCES = ("\x1b\r", "\x1b[13;2u", "\x1b[13;3u", "\x1b[27;2;13~", "\x1b[27;3;13~", "\n")


def test_terminal_sequences_add_lines_and_the_draft_survives_the_editor_and_ctrl_c(repo):
    repo.write_config(CODER)
    env = os.environ | {"VISUAL": "printf ' edited' >>"}
    with closing(PseudoTerminal(repo.root, repo.config_path, env=env)) as terminal:
        terminal.wait_for_text("ctrl+g editor")
        terminal.send_keys("".join(f"line{sequence}" for sequence in NEWLINE_SEQUENCES) + "last\x07")
        terminal.wait_for_text("edited")
        terminal.send_keys("\x1b[27u\x03")
        terminal.wait_for_exit()
    expected_text = "line\n" * len(NEWLINE_SEQUENCES) + "last edited"
    assert PromptHistory(repo.root / ".git" / "cockpit").list_texts("Goal") == [expected_text]


async def test_goal_draft_is_restored_in_the_next_session(repo):
    repo.write_config(CODER)
    async with run_app(repo) as driver:
        await driver.wait_for_text("Earlier runs")
        await driver.press_keys(*"one", "shift+enter", *"two", "escape", "ctrl+c")
    async with run_app(repo) as driver:
        await driver.wait_for_text("draft restored")
        assert driver.app.screen.goal_input.text == "one\ntwo"


async def test_dialog_keeps_its_draft_until_it_is_submitted_and_then_recalls_it(repo):
    repo.write_config(make_worker("coder", WAIT_FOR_RELEASE_SCRIPT))
    async with run_app(repo, make_step(1), yes=True) as driver:
        await driver.wait_for_text("1/1 seats busy")
        await driver.press_keys("c")
        await driver.wait_for_dialog("Add a constraint")
        await driver.press_keys(*"No globals", "escape")
        await driver.press_keys("c")
        await driver.wait_for_dialog("draft restored", "No globals")
        await driver.press_keys("enter")
        await driver.wait_until(lambda: driver.view_model.run.constraints == ["No globals"])
        await driver.press_keys("c")
        await driver.wait_for_dialog("Add a constraint")
        [text_input] = driver.app.screen.text_inputs
        assert text_input.text == ""
        await driver.press_keys(*"new", "up")
        assert text_input.text == "No globals"
        await driver.press_keys("down")
        assert text_input.text == "new"


async def test_enter_completes_a_file_reference_and_starts_no_run(repo):
    repo.write_config(CODER)
    for name in ("login.py", "logout.py"):
        (repo.root / name).touch()
    async with run_app(repo) as driver:
        await driver.wait_for_text("Earlier runs")
        await driver.press_keys(*"Fix @log")
        await driver.wait_for_text("▸ login.py", "logout.py")
        await driver.press_keys("down", "enter")
        assert driver.app.screen.goal_input.text == "Fix @logout.py "


@pytest.mark.parametrize(
    ("text", "expected_query"), [("@", ""), ("see (@src/a", "src/a"), ("me@example", None), ("@a b", None)]
)
def test_reference_starts_at_a_word_boundary(text, expected_query):
    assert find_reference_query(text) == expected_query


def test_file_name_prefix_ranks_before_a_substring():
    assert find_matching_paths(["blog.py", "src/app/Log.py", "a.py"], "log") == ["src/app/Log.py", "blog.py"]


@pytest.mark.parametrize("content", ["", "{", "3", "[[1]]", "[null]"])
def test_corrupt_history_file_is_replaced(tmp_path, content):
    (tmp_path / HISTORY_FILE_NAME).write_text(content)
    PromptHistory(tmp_path).store_entry(HistoryEntry("Goal", "text"), "key")
    assert PromptHistory(tmp_path).list_texts("Goal") == ["text"]
