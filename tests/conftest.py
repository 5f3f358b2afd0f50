import os
import shutil
import sys
from pathlib import Path

import pytest
from harness import Repo
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def clean_environment(tmp_path_factory, monkeypatch):
    """Set a temporary HOME and a minimal PATH, so that no test can reach a real agent program, login or key."""
    home, scripts_directory = tmp_path_factory.mktemp("home"), Path(sys.executable).parent
    path = os.pathsep.join([str(scripts_directory), str(create_tools_directory(tmp_path_factory))])
    for name in list(os.environ):
        if not name.startswith("PYTEST_"):
            monkeypatch.delenv(name)
    for name, value in {"HOME": str(home), "PATH": path, "LANG": "C.UTF-8", "GIT_CONFIG_NOSYSTEM": "1"}.items():
        monkeypatch.setenv(name, value)


ALLOWED_PROGRAMS = """sh bash env git make cat cp mv rm ls ln mkdir touch chmod echo printf test true false sleep grep
sed awk head tail tr wc cut sort seq yes find xargs dirname basename date kill setsid nohup uname cmp diff mktemp tee
git-lfs node mount unshare dd"""


def create_tools_directory(tmp_path_factory):
    """Return a directory that contains only symlinks to the `ALLOWED_PROGRAMS` that are installed."""
    tools_directory = tmp_path_factory.getbasetemp() / "tools"
    if not tools_directory.exists():
        tools_directory.mkdir()
        for name in ALLOWED_PROGRAMS.split():
            if program := shutil.which(name):
                (tools_directory / name).symlink_to(program)
    return tools_directory


@pytest.fixture
def repo(tmp_path):
    """Yield a git repository with one commit, at a path that contains a space, a quote and a non-ASCII letter."""
    repository = Repo(tmp_path / "the user's café")
    yield repository
    repository.close()
