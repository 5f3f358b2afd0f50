"""First use without a config: worker discovery, `init`, `trust`, `doctor` and shell completion."""

import os
import subprocess
import tomllib

import pytest
from harness import COCKPIT_EXECUTABLE, WRITE_TASK_FILE_SCRIPT, make_step, make_worker

from cockpit_tui.config.worker_discovery import DEFAULT_MODELS_BY_API_KEY_VARIABLE, discover_workers
from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.records.dispatch import Usage
from cockpit_tui.workers.model_catalog import calculate_cost

PASSING_TEST_FILES = {"test_it.py": "def test_it(): pass\n"}


@pytest.fixture
def install_stub(tmp_path, monkeypatch):
    """Return a function that adds an empty script with the given name to PATH."""
    bin_directory = tmp_path / "bin"
    bin_directory.mkdir()
    monkeypatch.setenv("PATH", f"{bin_directory}{os.pathsep}{os.environ['PATH']}")

    def write_stub(name):
        (bin_directory / name).write_text("#!/bin/sh\n")
        (bin_directory / name).chmod(0o755)

    return write_stub


def test_api_keys_are_discovered_only_if_no_agent_program_is_installed(install_stub, monkeypatch):
    assert discover_workers() == []
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    assert [(worker.agent, worker.api_key_env) for worker in discover_workers()] == [("model", "OPENAI_API_KEY")]
    install_stub("claude")
    install_stub("gemini")
    assert [(worker.name, worker.agent, worker.count, worker.api_key_env) for worker in discover_workers()] == [
        (f"{name}{suffix}", agent, 4, "")
        for name, agent in (("claude", "claude-code"), ("gemini", "gemini"))
        for suffix in ("", "-fast", "-standard", "-strong")
    ]


@pytest.mark.parametrize("model", DEFAULT_MODELS_BY_API_KEY_VARIABLE.values())
def test_default_model_of_each_api_key_has_a_price(model):
    assert calculate_cost(WorkerConfig(name="w", agent="model", model=model), Usage(input_tokens=1)) > 0


def test_run_without_workers_prints_install_instructions_and_writes_no_file(repo):
    result = repo.run_cli("--batch", "Make it so")
    assert result.exit_code == 2 and "npm install -g @openai/codex" in result.stderr
    assert all(variable in result.stderr for variable in DEFAULT_MODELS_BY_API_KEY_VARIABLE)
    assert repo.run_git("status", "--porcelain", "--ignored") == ""


def test_init_writes_the_detected_config_and_never_overwrites_it(repo, install_stub):
    install_stub("codex")
    repo.commit_files(PASSING_TEST_FILES)
    assert repo.run_cli("init").exit_code == 0
    text = (repo.root / "cockpit.toml").read_text()
    config = tomllib.loads(text)
    assert "pytest" in config["project"]["checks"][0] and config["workers"][0]["agent"] == "codex"
    repo.write_files({"cockpit.toml": text + "# edited\n"})
    assert repo.run_cli("init").exit_code == 2 and (repo.root / "cockpit.toml").read_text().endswith("# edited\n")


def test_repository_config_is_used_only_while_its_content_is_trusted(repo):
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT))
    repository_config_path = repo.config_path.rename(repo.root / "cockpit.toml")
    result = repo.run_plan(make_step(1))
    assert result.exit_code == 2 and "cockpit trust" in result.stderr and not repo.read_worker_calls()
    assert repo.run_cli("trust").exit_code == 0 and repo.run_plan(make_step(1)).exit_code == 0
    repository_config_path.write_text(repository_config_path.read_text().replace("task-", "other-"))
    assert repo.run_plan(make_step(1)).exit_code == 2


def test_doctor_runs_each_check_and_worker_in_the_sandbox_and_stores_no_run(repo, tmp_path):
    (tmp_path / "private").write_text("not for workers")
    denied_worker = make_worker("denied", f'cat "{tmp_path}/private"')
    missing_worker = {"name": "missing", "agent": "command", "command": ["no-such-program"]}
    repo.write_config(make_worker("valid", "touch x"), denied_worker, missing_worker, checks=["true", "no-such-runner"])
    result = repo.run_cli("doctor")
    verdicts = [" ".join(line.partition(":")[0].split()) for line in result.stdout.splitlines() if line[0] != " "]
    assert verdicts[3:] == ["ok check", "FAIL check", "ok worker valid", "FAIL worker denied", "FAIL worker missing"]
    assert result.exit_code == 1 and "Permission denied" in result.stdout and "Install it" in result.stdout
    assert repo.run_git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert repo.run_cli("status").exit_code == 2
    repo.write_config(make_worker("valid", "true"))
    assert repo.run_cli("doctor").exit_code == 0


def test_bash_completes_commands_options_and_task_ids(repo):
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT))
    repo.run_plan(make_step("auth"), make_step("a$(rm x)"))

    def get_completions(line):
        command_line = f"cockpit {line}"
        script = f"""eval "$(_COCKPIT_COMPLETE=bash_source cockpit)"; COMP_WORDS=({command_line})
            COMP_CWORD={len(command_line.split()) - 1}; _cockpit_completion "$0"; echo "${{COMPREPLY[@]}}" """
        return subprocess.check_output(["bash", "-c", script, COCKPIT_EXECUTABLE], cwd=repo.root, text=True).split()

    assert get_completions("rev") == ["revert"]
    assert get_completions("--bu") == ["--budget"]
    assert get_completions("retry a") == ["auth"]
