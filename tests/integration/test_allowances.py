"""Allowances: what `command` workers reserve and are told, and the continuation of a stopped dispatch."""

import json
from functools import partial

from harness import WRITE_TASK_FILE_SCRIPT, build_answer_script, make_step, make_worker, wait_until

from cockpit_tui.commands.run_control import execute_command, set_budget
from cockpit_tui.project import open_project

PRICE = {"input": 1, "output": 5}


def make_paid_worker(name, cost_usd, **settings):
    answer_script = build_answer_script({"summary": "ok", "cost_usd": cost_usd})
    script = f'echo $COCKPIT_ALLOWANCE_USD >> "$NOTES/allowances"; {WRITE_TASK_FILE_SCRIPT}; {answer_script}'
    return make_worker(name, script, price=PRICE, **settings)


def test_first_dispatch_of_each_priced_command_runs_alone(repo):
    repo.write_config(*(make_paid_worker(f"coder{index}", 20, count=2) for index in range(3)))
    result = repo.run_plan(*map(make_step, range(6)), flags=["--budget", "25"])
    assert (result.exit_code, result.summary["cost_usd"]) == (4, 40)


def test_commands_are_told_allowances_that_fill_every_seat_and_fit_the_budget(repo):
    repo.write_config(make_paid_worker("coder", 1, count=4))
    result = repo.run_plan(make_step(0), *(make_step(index, 0) for index in range(1, 5)), flags=["--budget", "9"])
    assert result.exit_code == 0
    assert list(map(float, (repo.records_directory / "allowances").read_text().split())) == [9, 2, 2, 2, 2]


def test_highest_cost_of_a_command_is_reserved_after_a_resume(repo):
    script = f'{WRITE_TASK_FILE_SCRIPT}; echo "{{\\"summary\\": \\"ok\\", \\"cost_usd\\": $COCKPIT_TASK}}"'
    repo.write_config(make_worker("coder", script))
    assert repo.run_plan(make_step(1), make_step(9, 1), make_step(2, 9), flags=["--budget", "16"]).exit_code == 4
    assert repo.resume_run().exit_code == 4
    assert repo.resume_run("--budget", "19").exit_code == 0


def test_work_that_is_stopped_at_its_allowance_continues_in_the_same_attempt(repo):
    stop_event = json.dumps({"type": "result", "subtype": "error_max_budget_usd", "total_cost_usd": 2})
    success_event = json.dumps({"type": "result", "subtype": "success", "result": "Done.", "total_cost_usd": 1})
    script = f"""[ "$1" = --version ] && exit
        if [ -e first.txt ]; then touch second.txt; echo '{success_event}'
        else touch first.txt; echo '{stop_event}'; fi
    """
    worker = {"name": "claude", "agent": "claude-code", "command": ["sh", "-c", script, "sh"], "count": 5}
    repo.write_config(
        worker | {"env": {"ANTHROPIC_API_KEY": "dummy"}}, review={"enabled": False}, limits={"attempts": 1}
    )
    result = repo.run_plan(make_step(1), flags=["--budget", "10"])
    assert (result.exit_code, result.tasks["1"]["attempts"], result.summary["cost_usd"]) == (0, 1, 3)
    assert {"first.txt", "second.txt"} <= set(repo.list_branch_files())
    assert [dispatch["request"]["allowance_usd"] for dispatch in repo.export_workspace()["dispatches"]] == [2, 4]


def test_kill_during_the_first_dispatch_leaves_budget_for_the_resume(repo):
    script = f'[ -e "$NOTES/started" ] || {{ touch "$NOTES/started"; sleep 600; }}; {WRITE_TASK_FILE_SCRIPT}'
    repo.write_config(make_worker("coder", script, price=PRICE))
    process = repo.start_plan(make_step(1), flags=["--budget", "10"])
    wait_until((repo.records_directory / "started").exists)
    process.kill()
    process.wait()
    assert repo.resume_run().exit_code == 0


def start_blocked_claude_run(repo):
    """Start a run with a budget of $10, and return its process once the agent has reported $3 and blocks."""
    usage = {"input_tokens": 3_000_000, "output_tokens": 0}
    event = json.dumps({"type": "assistant", "message": {"id": "1", "content": [], "usage": usage}})
    script = f"""[ "$1" = --version ] && exit; echo '{event}'; exec sleep 600"""
    worker = {"name": "claude", "agent": "claude-code", "command": ["sh", "-c", script, "sh"], "price": PRICE}
    repo.write_config(worker | {"count": 1, "env": {"ANTHROPIC_API_KEY": "dummy"}}, review={"enabled": False})
    process = repo.start_plan(make_step(1), flags=["--budget", "10"])
    wait_until(lambda: list(repo.root.glob(".git/cockpit/logs/r1/*.usage")))
    return process


def test_killed_dispatch_is_charged_its_last_reported_cost(repo):
    process = start_blocked_claude_run(repo)
    process.kill()
    process.wait()
    assert repo.resume_run("--budget", "0").summary["cost_usd"] == 3


async def test_lowering_the_budget_stops_a_running_dispatch_without_using_an_attempt(repo):
    process = start_blocked_claude_run(repo)
    async with open_project(repo.root) as project:
        await execute_command(project.workspace, "r1", partial(set_budget, budget_usd=2))
    result = repo.wait_for_result(process)
    assert (result.exit_code, result.summary["cost_usd"], result.tasks["1"]["status"]) == (4, 3, "pending")
    assert [dispatch["status"] for dispatch in repo.export_workspace()["dispatches"]] == ["interrupted"]
