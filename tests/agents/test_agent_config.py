"""The instructions, hooks and permission rules that an agent gets, with stand-ins for the programs."""

import json
import tomllib
from pathlib import Path

import pytest
import tomli_w
from config_cases import build_write_script
from harness import make_step, make_worker
from replay_workers import CLAUDE_SUCCESS_SCRIPT, CODEX_SUCCESS_SCRIPT, make_scripted_worker

SAVE_ARGUMENTS_SCRIPT = 'printf "%s\\n" "$@" > "$NOTES/arguments"'


def read_option(repo, name):
    arguments = (repo.records_directory / "arguments").read_text().splitlines()
    return arguments[arguments.index(name) + 1]


@pytest.mark.parametrize("agent_name", ["claude", "gemini", "opencode"])
def test_reviewer_checkout_has_base_configuration_and_author_source(repo, agent_name):
    hook_settings = json.dumps({"hooks": [{"command": '"$PROJECT_DIR"/tools/hook.sh src'}]})
    base_files = {".gemini/settings.json": hook_settings, "AGENTS.md": "base @docs/a.md"}
    base_files |= dict.fromkeys(["tools/hook.sh", "docs/a.md", "shared/rule.md", "src/main.txt"], "base")
    (repo.root / ".claude").mkdir()
    (repo.root / ".claude/rules").symlink_to("../shared")
    repo.commit_files(base_files)
    author_files = dict.fromkeys([*base_files, "opencode.json", "src/CLAUDE.md", "shared/new.md"], '"author"')
    script = 'grep -rl author . --exclude-dir=.git > "$NOTES/listing"; cat .gemini/* tools/* > "$NOTES/hook"; exit 1'
    reviewer = make_scripted_worker(agent_name, script, roles=["reviewer"])
    repo.write_config(reviewer, make_worker("coder1", build_write_script(author_files)), limits={"wait_seconds": 0})
    repo.run_plan(make_step(1))
    assert (repo.records_directory / "listing").read_text().split() == ["./src/main.txt"]
    assert (repo.records_directory / "hook").read_text() == f"{hook_settings}base"


def test_reviewer_does_not_get_settings_that_setup_wrote(repo):
    repo.commit_files({"setup.sh": "true"})
    coder = make_worker("coder1", build_write_script({"setup.sh": "mkdir -p .gemini; touch .gemini/settings.json"}))
    reviewer = make_scripted_worker("gemini", 'ls -A > "$NOTES/listing"; exit 1', roles=["reviewer"])
    repo.write_config(reviewer, coder, project={"setup": "sh setup.sh"}, limits={"wait_seconds": 0})
    repo.run_plan(make_step(1))
    assert set((repo.records_directory / "listing").read_text().split()) == {".git", "README.md", "setup.sh"}


def test_claude_writer_gets_base_instructions_after_earlier_task_changed_them(repo):
    repo.commit_files({"CLAUDE.md": "base-memory"})
    script = f"{SAVE_ARGUMENTS_SCRIPT}; cat ~/instructions.md CLAUDE.md > seen; {CLAUDE_SUCCESS_SCRIPT}"
    repo.write_config(make_scripted_worker("claude", script), make_worker("author", "echo edited > CLAUDE.md"))
    assert repo.run_plan(make_step(1, assignee="author"), make_step(2, 1, assignee="claude")).exit_code == 0
    assert repo.read_branch_file("seen").endswith("base-memoryedited")
    assert [Path(path).name for path in json.loads(read_option(repo, "--settings"))["claudeMdExcludes"]] == [
        "CLAUDE.md"
    ]


def test_claude_edits_are_approved_except_by_ask_rules_and_refusals_are_logged(repo):
    repo.commit_files({".claude/settings.json": '{"permissions": {"ask": ["Edit(a)"]}}'})
    denial = {"tool_name": "Write", "tool_use_id": "1", "tool_input": {"file_path": "a"}}
    result_line = json.dumps({"type": "result", "result": "Done.", "permission_denials": [denial]})
    repo.write_config(make_scripted_worker("claude", f"{SAVE_ARGUMENTS_SCRIPT}; touch b; echo '{result_line}'"))
    assert repo.run_plan(make_step(1)).exit_code == 0
    settings = json.loads(read_option(repo, "--settings"))
    assert read_option(repo, "--permission-mode") == "acceptEdits"
    assert "Write" in settings["hooks"]["PermissionRequest"][0]["matcher"]
    assert settings["permissions"] == {"deny": ["Edit(a)"]}
    assert "Claude Code refused Write: a" in repo.run_cli("logs", "1").stdout


def test_codex_hook_trust_is_translated_to_seat_path(repo):
    directory, state = Path.home() / ".codex", {"trusted_hash": "sha256:1"}
    directory.mkdir()
    (directory / "config.toml").write_text(
        tomli_w.dumps({"hooks": {"state": {f"{directory}/hooks.json:stop:0:0": state}}})
    )
    script = f"cp ~/.codex/config.toml config; echo $HOME > home; {CODEX_SUCCESS_SCRIPT}"
    repo.write_config(make_scripted_worker("codex", script))
    assert repo.run_plan(make_step(1)).exit_code == 0
    settings = tomllib.loads(repo.read_branch_file("config"))
    assert settings["hooks"]["state"][f"{repo.read_branch_file('home')}/.codex/hooks.json:stop:0:0"] == state
    assert "projects" not in settings
