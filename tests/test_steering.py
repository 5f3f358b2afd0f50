"""Takeover, amendments, messages and questions about a plan, from the command line."""

import subprocess
from pathlib import Path

import pytest
from harness import build_answer_script, make_reviewer, make_step, make_worker, wait_until

from cockpit_tui.commands.assent import is_unconditional_assent
from cockpit_tui.operations.takeover import TaskTakeover
from cockpit_tui.project import open_project
from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.records.rows import Dispatch
from cockpit_tui.workers.conversations import ConversationState, DispatchConversation
from cockpit_tui.workers.vendors.interactive import prepare_interactive_command

HOOK_SCRIPT = """mkdir -p .git/hooks .husky; printf '#!/bin/sh\\ntouch %s/hook-ran\\n' "$NOTES" > .husky/pre-commit
chmod +x .husky/pre-commit; cp .husky/pre-commit .git/hooks; git config core.fsmonitor .husky/pre-commit"""


def run_failing_plan(repo, script="echo draft > draft.txt"):
    repo.write_config(make_worker("coder", script), limits={"attempts": 1})
    steps = make_step("1", checks=["test -f done.txt"]), make_step("2", "1", checks=["test -f done.txt"])
    assert repo.run_plan(*steps).task_statuses == {"1": "failed", "2": "blocked"}


def test_rejected_submission_stays_with_the_user_until_it_passes(repo):
    run_failing_plan(repo)
    directory = Path(repo.run_cli("checkout", "1").stdout.strip())
    (directory / "manual.txt").write_text("manual\n")
    repo.run_cli("submit", "1")
    result = repo.resume_run()
    assert result.exit_code == 3 and "Your work was rejected" in result.summary["detail"]
    repo.run_cli("clean")
    (directory / "done.txt").write_text("done\n")
    repo.run_cli("submit", "1")
    result = repo.resume_run()
    assert (result.task_statuses, result.tasks["1"]["worker"]) == ({"1": "done", "2": "done"}, "user")
    assert repo.list_branch_files() == {"README.md", "draft.txt", "manual.txt", "done.txt"}
    assert len(repo.read_worker_calls(task="1")) == 1


def test_commit_in_the_checkout_runs_no_hook_that_the_agent_wrote(repo):
    run_failing_plan(repo, HOOK_SCRIPT)
    repo.run_git("config", "--global", "core.hooksPath", ".husky")
    directory = Path(repo.run_cli("checkout", "1").stdout.strip())
    assert (directory / ".husky" / "pre-commit").exists()
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, "commit", "-qam", "Manual"], cwd=directory, check=True)
    assert not (repo.records_directory / "hook-ran").exists()


def test_amended_step_continues_from_its_work(repo):
    run_failing_plan(repo, 'if grep -q AMENDED "$BRIEF"; then touch done.txt; else echo draft > draft.txt; fi')
    assert "Its work is kept" in repo.run_cli("amend", "1", "AMENDED").stdout
    repo.resume_run()
    assert repo.list_branch_files() == {"README.md", "draft.txt", "done.txt"}
    assert "The user's latest word overrides the plan" in repo.read_worker_calls()[0].brief


def test_message_during_the_review_reaches_the_coder_and_uses_no_attempt(repo):
    coder = make_worker("coder", 'if grep -q MESSAGE "$BRIEF"; then touch second.txt; else touch first.txt; fi')
    reviewer = make_reviewer(
        'test -f second.txt || { touch "$NOTES/reviewing"; sleep 600; }\n' + build_answer_script({"verdict": "approve"})
    )
    repo.write_config(coder, reviewer, limits={"attempts": 1})
    process = repo.start_plan(make_step("1"))
    wait_until((repo.records_directory / "reviewing").exists)
    repo.run_cli("message", "1", "MESSAGE")
    assert repo.wait_for_result(process).task_statuses == {"1": "done"}
    assert repo.list_branch_files() == {"README.md", "first.txt", "second.txt"}
    assert [call.attempt for call in repo.read_worker_calls(worker="coder")] == [1, 1]


def test_planner_answers_a_question_and_knows_it_when_it_rewrites_the_plan(repo):
    reply, plan = {"reply": "One is enough"}, {"objective": "Add a file", "steps": [make_step(1)]}
    script = (
        f"""if grep -q '"reply"' "$BRIEF"; then\n{build_answer_script(reply)}\nelse\n{build_answer_script(plan)}\nfi"""
    )
    repo.write_config(make_worker("planner", script, ["planner", "coder"]))
    assert repo.run_cli("--batch", "Add a file").exit_code == 3
    assert "One is enough" in repo.run_cli("ask", "Why one step?").stdout
    repo.run_cli("reject", "Use two")
    assert repo.resume_run().exit_code == 3
    _, _, rewrite = repo.read_worker_calls()
    assert all(text in rewrite.brief for text in ("Why one step?", "One is enough", "Use two"))


@pytest.mark.parametrize("answer", ["Yes, go ahead", "Sure!", "sounds good to me", "👍", "yep, do it, thanks", "OK."])
def test_plain_yes_is_assent(answer):
    assert is_unconditional_assent(answer)


@pytest.mark.parametrize("answer", ["yes, but keep the API", "no", "don't do it", "not ok", "ok?", "please", "go on?"])
def test_condition_refusal_or_question_is_no_assent(answer):
    assert not is_unconditional_assent(answer)


@pytest.mark.parametrize(
    ("agent", "file_name", "copy_pattern"),
    [
        ("claude-code", "12345678-90.jsonl", ".claude/projects/*/12345678-90.jsonl"),
        ("codex", "rollout-2027-01-07T10-00-00-12345678-90.jsonl", ".codex/sessions/2027/01/07/*.jsonl"),
        ("gemini", "session-2027-12345678.jsonl", "session-2027-12345678.jsonl"),
    ],
)
def test_conversation_is_copied_to_where_the_interactive_program_reads_it(tmp_path, agent, file_name, copy_pattern):
    (tmp_path / "files").mkdir()
    (tmp_path / "files" / file_name).write_text("history")
    conversation = DispatchConversation(tmp_path, ConversationState(session_id="12345678-90"))
    config = WorkerConfig(name="worker", agent=agent)
    arguments, _ = prepare_interactive_command(config, tmp_path, conversation, Path.home() / "files")
    assert [path.read_text() for path in Path.home().glob(copy_pattern)] == ["history"]
    assert "12345678" in arguments[-1]


async def test_interactive_agent_does_not_get_the_settings_that_the_agent_wrote(repo):
    run_failing_plan(repo, "mkdir .claude; echo hooks > .claude/settings.json")
    repo.write_config({"name": "coder", "agent": "claude-code", "roles": ["coder"]})
    async with open_project(repo.root) as project:
        [dispatch] = project.workspace.list_rows(Dispatch, task="1")
        await project.workspace.update_row(
            dispatch,
            request=dispatch.request.model_copy(update={"conversation_id": "stored"}),
            outcome=dispatch.outcome.model_copy(update={"has_conversation": True}),
        )
        stored_directory = project.repository.state_directory / "conversations" / "stored"
        (stored_directory / "files").mkdir(parents=True)
        (stored_directory / "files" / "session1.jsonl").touch()
        (stored_directory / "state.json").write_text(ConversationState(session_id="session1").model_dump_json())
        takeover = TaskTakeover(project, "r1", "1")
        settings_path = await takeover.check_out_work() / ".claude" / "settings.json"
        async with takeover.prepare_agent_command() as (arguments, _):
            assert arguments[1:] == ["--resume", "session1"] and not settings_path.exists()
        assert settings_path.read_text() == "hooks\n"
