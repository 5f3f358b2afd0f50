"""The refresh of the user's OAuth login, with a stand-in for the vendor's program."""

import asyncio
import json
import os
import sys
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from harness import make_step, wait_until
from replay_workers import CLAUDE_SUCCESS_SCRIPT, CODEX_SUCCESS_SCRIPT, make_scripted_worker

from cockpit_tui.process.output import SecretMasker
from cockpit_tui.workers.vendors.token_endpoint import TokenEndpoint
from cockpit_tui.workers.vendors.vendor_logins import ClaudeLogin, CodexLogin, GeminiLogin

CLAUDE_PATH = ".claude/.credentials.json"


def build_claude_login(label, lifetime_seconds=3600):
    tokens = {"accessToken": f"dummy-access-token-{label}", "refreshToken": f"dummy-refresh-{label}"}
    return json.dumps({"claudeAiOauth": tokens | {"expiresAt": (time.time() + lifetime_seconds) * 1000}})


def write_login(relative_path, text):
    path = Path.home() / relative_path
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def make_claude_worker(repo, seat_script, before_write="true", **settings):
    """Return a worker that refreshes the user's login outside a dispatch, and otherwise runs `seat_script`."""
    script = f"""
    if [ -z "$COCKPIT_TASK" ]; then
        echo >> {repo.records_directory}/refreshes; {before_write}
        echo '{build_claude_login("new")}' > ~/{CLAUDE_PATH}; exit
    fi
    touch $COCKPIT_TASK; {seat_script}; {CLAUDE_SUCCESS_SCRIPT}"""
    return make_scripted_worker("claude", script, **settings)


def count_refreshes(repo):
    return (repo.records_directory / "refreshes").read_text().count("\n")


def test_three_seats_share_one_refresh_and_get_no_refresh_token(repo):
    path = write_login(CLAUDE_PATH, build_claude_login("old", -1))
    repo.write_config(make_claude_worker(repo, f'cat ~/{CLAUDE_PATH} >> "$NOTES/seats"', count=3))
    assert repo.run_plan(make_step(1), make_step(2), make_step(3)).exit_code == 0
    seat_logins = (repo.records_directory / "seats").read_text()
    assert seat_logins.count("dummy-access-token-new") == 3 and "refresh" not in seat_logins
    assert count_refreshes(repo) == 1 and "dummy-refresh-new" in path.read_text()


def test_running_seat_gets_new_access_token_before_expiry(repo):
    write_login(CLAUDE_PATH, build_claude_login("old"))
    script = f'touch "$NOTES/started"; until grep -q token-new ~/{CLAUDE_PATH}; do sleep 0.05; done'
    repo.write_config(make_claude_worker(repo, script))
    process = repo.start_plan(make_step(1))
    wait_until((repo.records_directory / "started").exists)
    write_login(CLAUDE_PATH, build_claude_login("old", 60))
    assert repo.wait_for_result(process).exit_code == 0
    assert count_refreshes(repo) == 1


def test_refresh_completes_after_cockpit_is_killed(repo):
    path, killed_path = write_login(CLAUDE_PATH, build_claude_login("old", -1)), repo.records_directory / "killed"
    repo.write_config(make_claude_worker(repo, "true", f"until [ -e {killed_path} ]; do sleep 0.05; done"))
    process = repo.start_plan(make_step(1))
    wait_until((repo.records_directory / "refreshes").exists)
    process.kill()
    process.wait()
    killed_path.touch()
    wait_until(lambda: "dummy-refresh-new" in path.read_text())
    assert repo.resume_run().exit_code == 0
    assert count_refreshes(repo) == 1


def test_codex_seat_refreshes_at_loopback_endpoint(repo):
    tokens = {"access_token": "old", "refresh_token": "dummy-refresh"}
    write_login(".codex/auth.json", json.dumps({"tokens": tokens}))
    new_login = json.dumps({"tokens": tokens | {"access_token": "new"}})
    request_code = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1], b'{}').read().decode())"
    script = f"""
    [ "$1" = app-server ] && echo '{new_login}' > ~/.codex/auth.json && exit
    cat ~/.codex/auth.json > seat; {sys.executable} -c "{request_code}" $CODEX_REFRESH_TOKEN_URL_OVERRIDE > response
    {CODEX_SUCCESS_SCRIPT}"""
    repo.write_config(make_scripted_worker("codex", script))
    assert repo.run_plan(make_step(1)).exit_code == 0
    assert "dummy-refresh" not in repo.read_branch_file("seat")
    assert json.loads(repo.read_branch_file("response")).keys() == {"access_token", "token_type", "expires_in"}
    assert json.loads(repo.read_branch_file("response"))["access_token"] == "new"


def create_login(login_type, path, new_content):
    """Return a login whose program appends a line to `refreshes` beside `path`, and writes `new_content`."""
    argv = ["sh", "-c", f"echo >> refreshes; echo '{json.dumps(new_content)}' > {path.name}"]
    return login_type(path, argv, dict(os.environ))


def test_two_cockpit_processes_share_one_refresh():
    path = write_login(".gemini/oauth_creds.json", '{"refresh_token": "r"}')
    logins = [create_login(GeminiLogin, path, {"access_token": "new"}) for _ in range(2)]

    async def get_tokens():
        return await asyncio.gather(*(login.get_access_token() for login in logins))

    assert [token.value for token in asyncio.run(get_tokens())] == ["new", "new"]
    assert path.with_name("refreshes").read_text() == "\n"


def test_repeated_rejection_causes_one_refresh():
    path = write_login(".codex/auth.json", '{"tokens": {"access_token": "old"}}')
    login = create_login(CodexLogin, path, {"tokens": {"access_token": "new"}})
    assert [asyncio.run(login.get_access_token(token)).value for token in ("old", "new")] == ["new", "new"]
    assert path.with_name("refreshes").read_text() == "\n"


@pytest.mark.parametrize(("url_suffix", "expected_error"), [("", HTTPError), ("/other", ConnectionError)])
def test_endpoint_refuses_expired_login_and_unknown_path(url_suffix, expected_error):
    content = {"access_token": "old", "expiry_date": 1}
    path = write_login(".gemini/oauth_creds.json", json.dumps(content))
    endpoint = TokenEndpoint(create_login(GeminiLogin, path, content), SecretMasker())

    async def request_token():
        await endpoint.start_listening()
        try:
            await asyncio.to_thread(build_opener(ProxyHandler({})).open, endpoint.url + url_suffix, b"")
        finally:
            endpoint.close()

    with pytest.raises(expected_error) as error:
        asyncio.run(request_token())
    if expected_error is HTTPError:
        error.value.close()
    assert path.with_name("refreshes").exists() is (expected_error is HTTPError)


def test_macos_seat_gets_access_token_from_keychain(monkeypatch, tmp_path):
    (tmp_path / "security").write_text(f"#!/bin/sh\necho '{build_claude_login('keychain')}'")
    (tmp_path / "security").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "platform", "darwin")
    content = ClaudeLogin(tmp_path / "missing.json", ["claude"], {}).build_seat_content()["claudeAiOauth"]
    assert content["accessToken"] == "dummy-access-token-keychain" and "refreshToken" not in content
