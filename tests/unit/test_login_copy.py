"""An ACP agent's copy of a login file, when the agent and the user both change theirs."""

import json
import os

import pytest

from cockpit_tui.process.output import SecretMasker
from cockpit_tui.workers.vendors.home_directory import HomeDirectory

OLD, NEW, USER = ({"refresh": name} for name in ("old", "new", "user"))


@pytest.mark.parametrize(
    ("agent_login", "user_login", "is_recent", "expected_login"),
    [
        ({"a": NEW, "b": OLD}, {"a": OLD, "b": USER}, True, {"a": NEW, "b": USER}),
        ({"a": NEW, "b": OLD}, {}, True, {"a": NEW}),
        ({"a": NEW, "b": OLD}, {}, False, {}),
        ({"a": NEW, "b": OLD}, {"a": USER, "b": OLD}, True, {"a": USER, "b": OLD}),
        ({"b": OLD}, {"a": OLD, "b": OLD}, True, {"a": OLD, "b": OLD}),
    ],
    ids=["different providers", "user lost the race", "logout", "new login", "agent lost the race"],
)
def test_user_keeps_the_valid_tokens(tmp_path, agent_login, user_login, is_recent, expected_login):
    user_path = tmp_path / "auth.json"
    user_path.write_text(json.dumps({"a": OLD, "b": OLD}))
    home = HomeDirectory(tmp_path / "home", SecretMasker())
    home.add_login_file(user_path, "auth.json")

    (tmp_path / "home" / "auth.json").write_text(json.dumps(agent_login))
    user_path.write_text(json.dumps(user_login))
    if not is_recent:
        os.utime(user_path, (0, 0))
    home.close()

    assert json.loads(user_path.read_text()) == expected_login
