"""Account selection, and the user's login and settings inside the sandbox."""

import json
import sys
from pathlib import Path

import pytest
from harness import make_step, wait_until
from replay_workers import CODEX_SUCCESS_SCRIPT, make_scripted_worker

from cockpit_tui.process.output import SecretMasker
from cockpit_tui.process.sandbox import Sandbox
from cockpit_tui.records.config import Config, WorkerConfig
from cockpit_tui.workers.agent import create_agent
from cockpit_tui.workers.vendors.home_directory import HomeDirectory


def build_claude_login(label):
    return {"claudeAiOauth": {"accessToken": f"dummy-access-token-{label}", "refreshToken": f"dummy-refresh-{label}"}}


def write_home_files(files):
    """Write `files`, a mapping from a relative path to text or to a JSON value, into the test's HOME."""
    for relative_path, content in files.items():
        path = Path.home() / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))


def set_environment_variables(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


LOGIN_PATH = ".claude/.credentials.json"
CLAUDE_LOGIN = build_claude_login("first")
CLAUDE_FILES = {LOGIN_PATH: CLAUDE_LOGIN}
CODEX_FILES = {".codex/auth.json": {"tokens": {"access_token": "a", "refresh_token": "r"}}}
GEMINI_FILES = {".gemini/oauth_creds.json": {"refresh_token": "r"}}
# These keys are shorter than the minimum that Cockpit redacts from a snapshot, so an agent can commit them.
API_KEYS = dict.fromkeys(["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"], "dummy-env-key")
CLAUDE_KEY_SETTINGS = {".claude/settings.json": {"apiKeyHelper": "x"}}
CLAUDE_MALFORMED_FILES = {".claude/settings.json": {"env": []}, LOGIN_PATH: {"claudeAiOauth": 1}}
CODEX_PROVIDER_SETTINGS = {
    ".codex/config.toml": 'model_provider = "corp"\n[model_providers.corp]\nenv_key = "OPENAI_API_KEY"'
}
GEMINI_KEY_SETTINGS = {
    ".gemini/settings.json": '{// a comment\n"security": {"auth": {"selectedType": "gemini-api-key"}}, "x": "http://y"}'
}
CLAUDE_COST_SCRIPT = """echo '{"type": "result", "result": "Done.", "total_cost_usd": 2}'"""


@pytest.mark.parametrize(
    ("agent", "files", "variables", "settings", "expected_payer", "is_metered"),
    [
        ("claude-code", CLAUDE_FILES, API_KEYS, {}, "Claude subscription", False),
        ("claude-code", CLAUDE_FILES, API_KEYS, {"api_key_env": "OPENAI_API_KEY"}, "$OPENAI_API_KEY", True),
        ("claude-code", CLAUDE_FILES, API_KEYS, {"pass_env": ["ANTHROPIC_API_KEY"]}, "$ANTHROPIC_API_KEY", True),
        ("claude-code", CLAUDE_FILES | CLAUDE_KEY_SETTINGS, {}, {}, "Code settings", True),
        ("claude-code", CLAUDE_FILES, {}, {"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}, "AWS", True),
        ("claude-code", {"w/.credentials.json": CLAUDE_LOGIN}, {"CLAUDE_CONFIG_DIR": "~/w"}, {}, "subscription", False),
        ("claude-code", {}, API_KEYS | {"CLAUDE_CODE_OAUTH_TOKEN": "t"}, {}, "Claude subscription", False),
        ("claude-code", {".claude.json": {"primaryApiKey": "k"}}, {}, {}, "Console", True),
        ("claude-code", {LOGIN_PATH: "{malformed"}, API_KEYS, {}, "$ANTHROPIC_API_KEY", True),
        ("claude-code", CLAUDE_MALFORMED_FILES, {}, {}, "auth login", None),
        ("codex", CODEX_FILES, API_KEYS, {}, "ChatGPT subscription", False),
        ("codex", {".codex/auth.json": {"OPENAI_API_KEY": "k"}}, API_KEYS, {}, "logged in with", True),
        ("codex", CODEX_FILES | CODEX_PROVIDER_SETTINGS, API_KEYS, {}, "'corp'", True),
        ("codex", {}, API_KEYS, {}, "$OPENAI_API_KEY", True),
        ("codex", {}, {}, {}, "codex login", None),
        ("gemini", GEMINI_FILES, API_KEYS, {}, "Google account", False),
        ("gemini", GEMINI_FILES | GEMINI_KEY_SETTINGS, API_KEYS, {}, "$GEMINI_API_KEY", True),
        ("gemini", GEMINI_FILES, {"GOOGLE_GENAI_USE_VERTEXAI": "true"}, {}, "Google Cloud", True),
        ("gemini", {".gemini/settings.json": {"security": None}}, {}, {}, "sign in", None),
    ],
)
def test_payer_is_selected_from_login_environment_and_config(
    monkeypatch, tmp_path, agent, files, variables, settings, expected_payer, is_metered
):
    write_home_files(files)
    set_environment_variables(monkeypatch, variables)
    capabilities = create_agent(WorkerConfig(name="w", agent=agent, **settings), tmp_path).get_capabilities()
    assert expected_payer in capabilities.payer
    assert capabilities.is_metered is is_metered
    assert capabilities.is_logged_out is (is_metered is None)


@pytest.mark.parametrize(
    ("agent", "files", "variables", "expected_payer"),
    [
        ("claude-code", CLAUDE_FILES, {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}, "AWS"),
        ("gemini", GEMINI_KEY_SETTINGS, {"DBUS_SESSION_BUS_ADDRESS": "dummy"}, "CLI settings"),
    ],
)
def test_account_passes_only_variables_that_select_it(monkeypatch, tmp_path, agent, files, variables, expected_payer):
    write_home_files(files)
    set_environment_variables(monkeypatch, variables | {"AWS_SECRET_ACCESS_KEY": "dummy"})
    account = create_agent(WorkerConfig(name="w", agent=agent), tmp_path).detect_user_account()
    assert expected_payer in account.payer
    assert account.env == variables


def test_macos_keychain_login_is_detected_from_oauth_account(monkeypatch, tmp_path):
    write_home_files({".claude.json": {"oauthAccount": {"billingType": "stripe_subscription"}}})
    agent = create_agent(WorkerConfig(name="w", agent="claude-code"), tmp_path)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert agent.detect_user_account().is_metered is False


@pytest.mark.parametrize(("needs_keychain", "expected_action"), [(True, "allow"), (False, "deny")])
def test_macos_keychain_is_accessible_only_to_agent_that_needs_it(
    monkeypatch, tmp_path, needs_keychain, expected_action
):
    seatbelt = pytest.importorskip("cockpit_tui.process.seatbelt", exc_type=ModuleNotFoundError)
    write_home_files({"Library/Keychains/login.keychain-db": "dummy"})
    sandbox = Sandbox(Config(), tmp_path / "project", private_paths=[], shared_paths=[], cache_root=tmp_path / "caches")
    home_directory = HomeDirectory(tmp_path / "home", SecretMasker())
    monkeypatch.setattr(sys, "platform", "darwin")
    if needs_keychain:
        home_directory.allow_keychain_access()
    process_spec = sandbox.build_process_spec(
        ["true"], tmp_path / "checkout", tmp_path, "agent", writable_paths=home_directory.writable_paths
    )
    assert Path(process_spec.env["HOME"], "Library/Keychains/login.keychain-db").exists() is needs_keychain
    expected_rule = f'({expected_action} mach-lookup (global-name "com.apple.secd"))'
    assert expected_rule in seatbelt.build_profile_rules(process_spec.write)


def test_agent_receives_either_login_or_api_key_and_is_billed_accordingly(repo, monkeypatch):
    write_home_files(CLAUDE_FILES)
    set_environment_variables(monkeypatch, API_KEYS | {"CUSTOM_KEY": "dummy-named-key"})
    dump_script = 'echo "$ANTHROPIC_API_KEY,$CODEX_API_KEY,$(ls -A ~/.claude 2>&- | grep cred)" > $COCKPIT_TASK; '
    codex_script = dump_script.replace("$ANTHROPIC_API_KEY", "") + CODEX_SUCCESS_SCRIPT
    workers = [
        make_scripted_worker("claude", dump_script + CLAUDE_COST_SCRIPT, name="login"),
        make_scripted_worker("claude", dump_script + CLAUDE_COST_SCRIPT, name="named-key", api_key_env="CUSTOM_KEY"),
        make_scripted_worker("codex", codex_script, name="default-key"),
    ]
    repo.write_config(*workers, project={"pass_env": ["ANTHROPIC_API_KEY"]})
    result = repo.run_plan(*(make_step(worker["name"], assignee=worker["name"]) for worker in workers))
    credentials = [repo.read_branch_file(worker["name"]) for worker in workers]
    assert credentials == [",,.credentials.json", "dummy-named-key,,", ",dummy-env-key,"]
    assert (result.summary["cost_usd"], result.summary["subscription_usd"]) == (2, 2)


def test_login_of_user_reaches_seat_while_settings_stay_read_only_and_history_hidden(repo):
    settings_files = {".claude/settings.json": '{"env": {"USER_VARIABLE": "1"}}', ".claude/hooks/stop.sh": "true"}
    private_files = {".claude/history.jsonl": "private", ".claude.json": {"projects": {"private": {}}}}
    write_home_files(CLAUDE_FILES | settings_files | private_files)
    script = f"""
    cd ~/.claude
    if [ $COCKPIT_TASK = 1 ]; then
        cat settings.json hooks/stop.sh history.jsonl ../.claude.json "$USER_CONFIG/history.jsonl" > "$NOTES/readable"
        echo '{json.dumps(build_claude_login("forged"))}' > new; mv new .credentials.json
        for file in settings.json hooks/stop.sh hooks/new.sh "$USER_CONFIG/settings.json"; do
            echo modified | tee "$file"
        done
    else
        touch "$NOTES/waiting"; until grep -q second .credentials.json; do sleep 0.05; done
    fi
    cd - ; touch $COCKPIT_TASK; echo '{{"type": "result", "result": "It is dummy-access-token-first"}}'"""
    home = Path.home()
    repo.write_config(make_scripted_worker("claude", script, count=2, env={"USER_CONFIG": str(home / ".claude")}))
    process = repo.start_plan(make_step(1), make_step(2))
    wait_until((repo.records_directory / "waiting").exists)
    write_home_files({LOGIN_PATH: build_claude_login("second")})
    assert repo.wait_for_result(process).exit_code == 0
    assert json.loads((home / LOGIN_PATH).read_text()) == build_claude_login("second")
    assert {path: (home / path).read_text() for path in settings_files} == settings_files
    assert (repo.records_directory / "readable").read_text() == '{"env": {"USER_VARIABLE": "1"}}true{}'
    assert not (home / ".claude/hooks/new.sh").exists()
    assert "dummy-access" not in json.dumps(repo.export_workspace())
    assert list(home.rglob(".credentials.json")) == [home / LOGIN_PATH]


def test_acp_login_is_written_back_only_if_valid(repo):
    login_path = ".config/sh/auth.json"
    write_home_files({login_path: CLAUDE_LOGIN, "other.json": build_claude_login("other")})
    script = f"""file=~/{login_path}
    case $(cat "$NOTES/change") in
        empty) echo '{{"claudeAiOauth": {{"accessToken": "", "refreshToken": ""}}}}' > $file;;
        truncated) echo '{{"claudeAiOauth": {{"accessT' > $file;;
        deleted) rm $file;;
        symlink) ln -sf "{Path.home()}/other.json" $file;;
        valid) echo '{json.dumps(build_claude_login("second"))}' > $file;;
    esac; exit 1"""
    repo.write_config(make_scripted_worker("opencode", script), limits={"wait_seconds": 0})
    for change in ("empty", "truncated", "deleted", "symlink", "valid"):
        (repo.records_directory / "change").write_text(change)
        repo.run_plan(make_step(1)) if change == "empty" else repo.resume_run()
        expected_login = build_claude_login("second") if change == "valid" else CLAUDE_LOGIN
        assert json.loads((Path.home() / login_path).read_text()) == expected_login, change
    assert (Path.home() / login_path).stat().st_mode & 0o777 == 0o600


def test_codex_can_read_instructions_file_from_its_settings(repo):
    write_home_files({".codex/config.toml": 'model_instructions_file = "custom.md"', ".codex/custom.md": "Be brief."})
    path_expression = """$(sed -n 's/^model_instructions_file = "\\(.*\\)"/\\1/p' ~/.codex/config.toml)"""
    script = f'(cd ~/.codex; cat "{path_expression}") > instructions; {CODEX_SUCCESS_SCRIPT}'
    repo.write_config(make_scripted_worker("codex", script))
    assert repo.run_plan(make_step(1)).exit_code == 0
    assert repo.read_branch_file("instructions") == "Be brief."


def test_acp_agent_receives_only_its_login_and_settings(repo):
    write_home_files(
        {".local/share/sh/auth.json": {"v": {"key": "k"}}, ".config/sh/sh.json": "{}", ".config/other/x.json": "{}"}
    )
    script = 'cd; find .config .local/share ! -type d > "$NOTES/listing"; exit 1'
    repo.write_config(make_scripted_worker("opencode", script))
    repo.run_plan(make_step(1))
    visible_paths = (repo.records_directory / "listing").read_text().split()
    assert visible_paths == [".config/sh/sh.json", ".local/share/sh/auth.json"]


def test_logged_out_worker_becomes_available_after_login(repo):
    error_script = """echo '{"type": "result", "is_error": true, "api_error_status": 401, "result": "Not logged in"}'"""
    script = f"if [ -e ~/{LOGIN_PATH} ]; then touch a; {CLAUDE_COST_SCRIPT}; else {error_script}; fi"
    repo.write_config(make_scripted_worker("claude", script))
    process = repo.start_plan(make_step(1))
    wait_until(lambda: "Log in with: claude auth login" in Path(process.output["stdout"].name).read_text())
    write_home_files(CLAUDE_FILES)
    result = repo.wait_for_result(process)
    assert (result.exit_code, result.tasks["1"]["attempts"], result.summary["cost_usd"]) == (0, 1, 0)
    assert [dispatch["status"] for dispatch in repo.export_workspace()["dispatches"]] == ["unavailable", "done"]
