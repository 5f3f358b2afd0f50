"""Messages and constraints that the user sends to running agents."""

from harness import make_step, make_worker, wait_until
from replay_workers import CLAUDE_SUCCESS_SCRIPT, make_scripted_worker


def test_constraint_interrupts_every_command_worker_and_uses_no_attempt(repo):
    script = 'grep -q CONSTRAINT-4711 "$BRIEF" || { touch "draft-$COCKPIT_TASK" "$NOTES/up-$COCKPIT_TASK"; sleep 600; }'
    repo.write_config(make_worker("coder", script, count=2), limits={"attempts": 1})
    process = repo.start_plan(make_step(1), make_step(2))
    wait_until(lambda: len(list(repo.records_directory.glob("up-*"))) == 2)
    repo.run_cli("add-constraint", "CONSTRAINT-4711")
    assert repo.wait_for_result(process).task_statuses == {"1": "done", "2": "done"}
    assert {"draft-1", "draft-2"} <= set(repo.list_branch_files())
    assert "is done already" in repo.run_cli("message", "1", "Too late").stderr


def test_agent_that_ends_its_turn_with_an_unread_message_is_dispatched_again(repo):
    wait_for_mailbox = 'touch "$NOTES/up"; until test -e "$HOME/../cockpit-mailbox"; do sleep 0.05; done'
    script = f"if grep -q MESSAGE-4711; then touch read; else {wait_for_mailbox}; fi; {CLAUDE_SUCCESS_SCRIPT}"
    repo.write_config(make_scripted_worker("claude", script), limits={"attempts": 1})
    process = repo.start_plan(make_step(1))
    wait_until((repo.records_directory / "up").exists)
    repo.run_cli("message", "1", "MESSAGE-4711")
    assert repo.wait_for_result(process).task_statuses == {"1": "done"}
    assert "read" in repo.list_branch_files()
