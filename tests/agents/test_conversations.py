"""Continued conversations, with a shell script in place of Claude Code that keeps its prompts in a session file."""

import json
import stat
import zipfile
from pathlib import Path

import pytest
from harness import make_step, wait_until
from replay_workers import make_scripted_worker

SESSION_SCRIPT = """
session=$HOME/.claude/projects/p/session.jsonl; mkdir -p "${session%/*}"
case "$*" in *--resume*) grep -q PRIVATE-4711 "$session" || exit 1;; esac
echo PRIVATE-4711 >> "$session"; cat >> "$session"
cp "$session" "$NOTES/$COCKPIT_ROLE-$(ls "$NOTES" | grep -c "^$COCKPIT_ROLE-")"
echo '{"type": "assistant", "session_id": "s1", "message": {"id": "m", "usage": {"input_tokens": 777},' \\
    '"model": "claude-sonnet-5", "content": [{"type": "text", "text": "Hi"}]}}'
"""
WRITE_ATTEMPT_SCRIPT = "echo $COCKPIT_ATTEMPT > attempt.txt"


def build_result_script(text):
    return f"echo '{json.dumps({'type': 'result', 'result': text if isinstance(text, str) else json.dumps(text)})}'"


def make_session_worker(script, name="author", **settings):
    script = f"{SESSION_SCRIPT}{script}\n{build_result_script('CLAIM-4711')}"
    return make_scripted_worker("claude", script, name=name, env={"ANTHROPIC_API_KEY": "dummy-key-0123"}, **settings)


def read_prompts(repo, role, index):
    """Return the prompts that the conversation of `role` had in its dispatch number `index`."""
    return (repo.records_directory / f"{role}-{index}").read_text().split("PRIVATE-4711\n")[1:]


def list_conversation_files(repo):
    return list(Path.home().glob("**/conversations/*/files/**/*.jsonl"))


def test_retry_continues_with_the_same_worker_until_two_failures(repo):
    cheap = make_session_worker(WRITE_ATTEMPT_SCRIPT, "cheap", tier="fast", price={"input": 1, "output": 1})
    strong = make_session_worker(WRITE_ATTEMPT_SCRIPT, "strong", tier="strong", price={"input": 99, "output": 99})
    repo.write_config(cheap, strong)
    assert repo.run_plan(make_step(1, checks=["grep 3 attempt.txt"])).exit_code == 0
    assert [dispatch["worker"] for dispatch in repo.export_workspace()["dispatches"]] == ["cheap", "cheap", "strong"]
    brief, follow_up = read_prompts(repo, "coder", 1)
    assert "grep 3 attempt.txt" in follow_up and "Your role" in brief and "Your role" not in follow_up
    assert len(read_prompts(repo, "coder", 2)) == 1


def test_answer_continues_the_conversation_that_asked(repo):
    question = build_result_script({"summary": "Blocked", "question": "Which color?"})
    repo.write_config(make_session_worker(f'grep -q ANSWER-4711 "$session" || {{ {question}; exit; }}; touch a'))
    assert repo.run_plan(make_step(1)).exit_code == 3
    repo.run_cli("answer", "1", "ANSWER-4711")
    assert repo.resume_run().exit_code == 0
    assert "ANSWER-4711" in read_prompts(repo, "coder", 1)[1]


def test_resume_after_a_kill_continues_the_conversation_and_charges_only_its_usage(repo):
    repo.write_config(make_session_worker("test -e $NOTES/coder-1 && touch a || sleep 600"))
    process = repo.start_plan(make_step(1))
    wait_until(lambda: any("777" in path.read_text() for path in repo.root.glob(".git/**/logs/r1/*.usage")))
    process.kill()
    process.wait()
    assert repo.resume_run().tasks["1"]["attempts"] == 1
    assert "You were interrupted" in read_prompts(repo, "coder", 1)[1]
    assert repo.export_workspace()["dispatches"][0]["cost_usd"] < 0.01


@pytest.mark.parametrize("damage_file", [lambda path: path.unlink(), lambda path: path.write_text("corrupt")])
def test_lost_conversation_falls_back_to_the_full_brief_in_the_same_attempt(repo, damage_file):
    repo.write_config(make_session_worker(WRITE_ATTEMPT_SCRIPT), limits={"attempts": 1})
    assert repo.run_plan(make_step(1, checks=["grep 2 attempt.txt"])).task_statuses == {"1": "failed"}
    (session_path,) = list_conversation_files(repo)
    damage_file(session_path)
    repo.run_cli("retry", "1")
    assert repo.resume_run().exit_code == 0
    (brief,) = read_prompts(repo, "coder", 1)
    assert "Your role" in brief and "Why the last attempt was not accepted" in brief


def test_second_review_continues_blind_with_only_what_changed(repo):
    rejection = build_result_script({"verdict": "reject", "findings": [{"text": "FINDING-4711"}]})
    review = f"if test -e second; then {build_result_script({'verdict': 'approve'})}; else {rejection}; fi; exit"
    work = "if test -e first; then echo NEW-LINE > second; else echo OLD-LINE > first; fi"
    script = f'if [ "$COCKPIT_ROLE" = reviewer ]; then {review}; fi; {work}'
    repo.write_config(make_session_worker(script, roles=["coder", "reviewer"]))
    assert repo.run_plan(make_step(1)).exit_code == 0
    brief, follow_up = read_prompts(repo, "reviewer", 1)
    assert "+NEW-LINE" in follow_up and "FINDING-4711" in follow_up and "OLD-LINE" not in follow_up
    assert "+OLD-LINE" in brief and "CLAIM-4711" not in brief + follow_up
    assert "FINDING-4711" in read_prompts(repo, "coder", 1)[1]


def test_conversation_is_private_follows_no_symlink_and_is_removed_by_clean(repo):
    repo.write_config(make_session_worker(f'touch a; ln -s {repo.config_path} "${{session%/*}}/link.jsonl"'))
    assert repo.run_plan(make_step(1)).exit_code == 0
    (session_path,) = list_conversation_files(repo)
    store_directory = next(path for path in session_path.parents if path.name == "conversations")
    assert stat.S_IMODE(store_directory.stat().st_mode) == 0o700
    repo.run_cli("pack", str(archive_path := repo.root.parent / "run.zip"))
    with zipfile.ZipFile(archive_path) as archive:
        assert not [name for name in archive.namelist() if name.endswith(".jsonl") or "conversation" in name]
    repo.run_cli("clean")
    assert not store_directory.exists()
