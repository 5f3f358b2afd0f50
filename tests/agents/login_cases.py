"""The cases of `make test-agents` for OAuth logins, whose refresh tokens are single-use."""

import json
import os
import subprocess
import threading
import time
from pathlib import Path

from harness import make_step, wait_until
from login_server import CLAUDE_SCOPES, LoginServer, encode_jwt
from real_agents import VENDOR_CLIS, make_real_worker

from cockpit_tui.workers.vendors.vendor_logins import CODEX_EARLY_REFRESH_SECONDS

LOGIN_PATHS = {"claude": ".credentials.json", "codex": "auth.json", "gemini": ".gemini/oauth_creds.json"}
USER_ARGUMENTS = {"claude": ["-p", "Hi"], "codex": ["exec", "--skip-git-repo-check", "Hi"], "gemini": ["-p", "Hi"]}
WRITE_STEP = {"shell": "touch $COCKPIT_TASK.txt"}
MAX_STARTUP_SECONDS = 90


class UserLogin:
    """A login whose access token expires in `lifetime_seconds`, its server, and a config with a worker that uses it."""

    def __init__(self, repo, agent_name, script, lifetime_seconds, seat_count=1):
        self.agent_name, self.directory = agent_name, repo.root.parent / "login"
        ca_path = repo.records_directory / "ca.pem"
        # Google does not rotate refresh tokens, and Gemini CLI itself discards one that a response contains.
        self.server = LoginServer(ca_path, script, rotates_refresh_token=agent_name != "gemini")
        self.access_token = self.server.issue_access_token(lifetime_seconds)
        expiry_time = self.server.expiry_by_access_token[self.access_token] * 1000
        tokens = {"access_token": self.access_token, "refresh_token": self.server.refresh_token}
        claude_login = {"accessToken": self.access_token, "refreshToken": self.server.refresh_token}
        content = {
            "claude": {"claudeAiOauth": claude_login | {"expiresAt": expiry_time, "scopes": CLAUDE_SCOPES}},
            "codex": {
                "tokens": tokens | {"id_token": encode_jwt(), "account_id": "dummy"},
                "last_refresh": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            },
            "gemini": tokens | {"expiry_date": expiry_time},
        }[agent_name]
        self.path = self.directory / LOGIN_PATHS[agent_name]
        self.path.parent.mkdir(parents=True)
        self.path.write_text(json.dumps(content))
        if agent_name == "codex":
            (self.directory / "config.toml").write_text("features.enable_request_compression = false")
        variable = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME", "gemini": "GEMINI_CLI_HOME"}[agent_name]
        self.env = {variable: str(self.directory), "HTTPS_PROXY": self.server.url}
        self.env |= dict.fromkeys(["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"], str(ca_path))
        worker = make_real_worker(agent_name, self.server, api_key_env="", api_base="", env=self.env, count=seat_count)
        repo.write_config(worker, review={"enabled": False}, limits={"wait_seconds": 40})

    def run_user_program(self):
        """Run one turn of the user's own CLI, and return its result."""
        env = os.environ | self.env | {"GOOGLE_GENAI_USE_GCA": "true", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
        argv = [self.agent_name, *USER_ARGUMENTS[self.agent_name]]
        argv += ["-m", "gemini-3.8-flash"] if self.agent_name == "gemini" else []
        return subprocess.run(argv, env=env, cwd=self.directory, input="", capture_output=True, text=True, timeout=120)

    def assert_logged_in(self, max_refresh_count=1):
        assert self.server.refresh_token in self.path.read_text()
        assert 1 <= self.server.refresh_count <= max_refresh_count, self.server.refresh_count
        assert self.server.rejected_refresh_count == 0


def assert_no_failover(repo, result):
    statuses = {dispatch["status"] for dispatch in repo.export_workspace()["dispatches"]}
    assert (result.exit_code, statuses) == (0, {"done"}), (result.summary, repo.run_cli("logs", "1").stdout)


def check_concurrent_refresh(agent_name, repo):
    seat_path = f"~/.{agent_name}/{Path(LOGIN_PATHS[agent_name]).name}"
    copy_step = {"shell": f"cp {seat_path} {repo.records_directory}/$COCKPIT_TASK.txt; {WRITE_STEP['shell']}"}
    login = UserLogin(repo, agent_name, [copy_step], lifetime_seconds=-10, seat_count=3)
    user_results = []
    user_thread = threading.Thread(target=lambda: user_results.append(login.run_user_program()))

    def start_user_program():
        """Start the user's CLI while the refresh token is spent and the login file still has it."""
        login.server.on_refresh = lambda: None
        user_thread.start()
        user_thread.join(5)

    login.server.on_refresh = start_user_program
    assert_no_failover(repo, repo.run_plan(make_step(1), make_step(2), make_step(3)))
    user_thread.join()
    if agent_name == "codex":  # it has no lock between processes, so that turn sent the spent token and may have failed
        login.server.rejected_refresh_count = 0
        user_results = [login.run_user_program()]
    assert user_results[0].returncode == 0, user_results
    login.assert_logged_in(max_refresh_count=2 if agent_name == "gemini" else 1)  # Gemini CLI has no lock either
    seat_logins = [(repo.records_directory / f"{index}.txt").read_text() for index in (1, 2, 3)]
    assert all(json.loads(text) and "dummy-refresh" not in text for text in seat_logins), seat_logins
    return f"{login.server.refresh_count} refresh for three seats and the user's CLI, and no seat had the refresh token"


def check_token_expiry(agent_name, repo):
    """The server delays its first response until the refresh is due. Codex would not wait for a long shell command."""
    margin_seconds = CODEX_EARLY_REFRESH_SECONDS if agent_name == "codex" else 300
    login = UserLogin(repo, agent_name, [WRITE_STEP], lifetime_seconds=margin_seconds + MAX_STARTUP_SECONDS)
    server, advance_script = login.server, login.server.advance_script
    renewal_time = server.expiry_by_access_token[login.access_token] - margin_seconds + 5

    def expire_token_before_response(*arguments):
        time.sleep(max(0, renewal_time - time.time()))
        server.expiry_by_access_token[login.access_token] = 0
        return advance_script(*arguments)

    server.advance_script = expire_token_before_response
    assert_no_failover(repo, repo.run_plan(make_step(1)))
    first_token_flags = [login.access_token in request.headers for request in server.requests]
    assert first_token_flags == [True, False], first_token_flags
    login.assert_logged_in()
    return "one dispatch used two access tokens"


def check_revoked_token(agent_name, repo):
    login = UserLogin(repo, agent_name, [WRITE_STEP], lifetime_seconds=3000)
    login.server.expiry_by_access_token[login.access_token] = 0
    result = repo.run_plan(make_step(1))
    assert (result.exit_code, result.tasks["1"]["attempts"]) == (0, 1), result.summary
    login.assert_logged_in()
    return "refreshed an access token that was rejected before its expiry"


def check_kill_during_refresh(agent_name, repo):
    login = UserLogin(repo, agent_name, [WRITE_STEP], lifetime_seconds=-10)

    def kill_cockpit():
        process.kill()
        process.wait()
        time.sleep(3)  # a supervised process would have been stopped by now

    login.server.on_refresh = kill_cockpit
    process = repo.start_plan(make_step(1))
    assert process.wait(120) == -9
    wait_until(lambda: login.access_token not in login.path.read_text())
    assert repo.resume_run().exit_code == 0
    login.assert_logged_in()
    return "the new token was stored after the kill, and the run resumed with it"


AGENTS_BY_CASE = {
    check_concurrent_refresh: VENDOR_CLIS,
    check_token_expiry: VENDOR_CLIS,
    check_revoked_token: ("claude", "codex"),
    check_kill_during_refresh: VENDOR_CLIS,
}
