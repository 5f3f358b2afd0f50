"""Exit codes, final output and terminal state of the installed command on a pseudo-terminal."""

import os
import re
import signal
import termios
from contextlib import ExitStack, closing

import pytest
from app_driver import WAIT_FOR_RELEASE_SCRIPT
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker
from terminal import PseudoTerminal

EXIT_ALTERNATE_SCREEN = "\x1b[?1049l"
COLOR_SEQUENCE_PATTERN = r"\x1b\[(\d+;)*([34][0-8]|9[0-7]|10[0-7])(;\d+)*m"
CRASH_LOG_GRID_CODE = """
import sys

if "--yes" in sys.orig_argv:
    from cockpit_tui.screens.log_grid import LogGridScreen

    LogGridScreen.handle_changes = lambda *_: 1 / 0
"""


@pytest.fixture
def open_terminal(repo):
    """A function that starts `cockpit` with the given arguments and extra environment variables."""
    with ExitStack() as exit_stack:

        def start_cockpit(*arguments, **env):
            terminal = PseudoTerminal(repo.root, repo.config_path, *arguments, env=os.environ | env)
            return exit_stack.enter_context(closing(terminal))

        yield start_cockpit


def start_blocked_run(repo, open_terminal, **env):
    """Start a run, and return its terminal once the worker has written a file and is blocked."""
    repo.write_config(make_worker("coder", f"echo half > half.txt; echo halfway; {WAIT_FOR_RELEASE_SCRIPT}"))
    terminal = open_terminal("--yes", "--plan", repo.write_plan(make_step(1)), **env)
    terminal.wait_for_text("halfway")
    return terminal


def get_final_output(terminal):
    """Return the output that follows the exit from the alternate screen."""
    return terminal.output_text.rpartition(EXIT_ALTERNATE_SCREEN)[2]


def assert_run_paused_and_terminal_restored(terminal):
    assert "Run r1 is paused" in get_final_output(terminal)
    assert termios.tcgetattr(terminal.slave_fd) == terminal.initial_attributes


def assert_snapshot_saved(repo):
    (dispatch,) = repo.export_workspace()["dispatches"]
    assert dispatch["status"] == "interrupted"
    assert repo.read_branch_file("half.txt", f"refs/cockpit/r1/{dispatch['id']}") == "half"


def test_finished_run_rings_the_bell_prints_its_summary_and_honors_no_color(repo, open_terminal):
    repo.write_config(make_worker("coder", WRITE_TASK_FILE_SCRIPT))
    terminal = open_terminal("--plan", repo.write_plan(make_step(1)), NO_COLOR="1", EDITOR="sed -i s/Do/Finish/")
    terminal.wait_for_text("Approve version 1")
    terminal.wait_for_text("Reassign")
    terminal.send_keys("e")
    terminal.wait_for_text("Approve version 2")
    terminal.send_keys("a")
    terminal.wait_for_text("Done and verified")
    terminal.send_keys("q")
    assert terminal.wait_for_exit() == 0
    screen_output, _, final_output = terminal.output_text.rpartition(EXIT_ALTERNATE_SCREEN)
    assert "Run r1 is done" in final_output and "Finish step 1" in final_output
    assert "\a" in screen_output
    assert not re.search(COLOR_SEQUENCE_PATTERN, screen_output)


def test_sigterm_pauses_the_run_and_restores_the_terminal(repo, open_terminal):
    terminal = start_blocked_run(repo, open_terminal)
    terminal.process.send_signal(signal.SIGTERM)
    assert terminal.wait_for_exit() == 130
    assert_run_paused_and_terminal_restored(terminal)
    assert_snapshot_saved(repo)


def test_terminal_hangup_interrupts_the_run_and_saves_a_snapshot(repo, open_terminal):
    terminal = start_blocked_run(repo, open_terminal)
    terminal.close_master()
    assert terminal.process.wait(60) == 130
    assert_snapshot_saved(repo)


def test_screen_crash_pauses_the_run_and_restores_the_terminal(repo, open_terminal, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(CRASH_LOG_GRID_CODE)
    terminal = start_blocked_run(repo, open_terminal, PYTHONPATH=str(tmp_path))
    terminal.send_keys("l")
    assert terminal.wait_for_exit() == 1
    assert_run_paused_and_terminal_restored(terminal)
    assert_snapshot_saved(repo)


def test_invalid_plan_exits_2_and_prints_the_error_after_the_screen_closes(repo, open_terminal):
    repo.write_config(make_worker("coder", WRITE_TASK_FILE_SCRIPT))
    terminal = open_terminal("--plan", repo.write_plan(make_step(1, 7)))
    assert terminal.wait_for_exit() == 2
    assert "there is no step '7'" in get_final_output(terminal)
