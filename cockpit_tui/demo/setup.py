"""Creation of the demo's repository, and of a config whose workers are codemods."""

import os
import shutil
import sys
from pathlib import Path

import tomli_w

from cockpit_tui.operations.options import RunOptions
from cockpit_tui.repo.git import Git

DEMO_DIRECTORY = Path(__file__).parent
_ROLE_BY_WORKER_NAME = {"imports": "coder", "comparisons": "coder", "strings": "coder", "review": "reviewer"}


def create_demo_project(directory: Path, *, edit_delay_seconds: float) -> tuple[Path, RunOptions]:
    """Create the demo in `directory`, and return the repository root and the options of its run.

    Workers sleep for `edit_delay_seconds` after each edit, so that the user can follow the run.
    """
    repository_root = directory / "shop"
    _create_repository(repository_root)
    config_path = directory / "config.toml"
    _write_config(config_path, edit_delay_seconds)
    # The checks run on Cockpit's Python, and the checkouts are deleted with `directory`.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    os.environ["XDG_STATE_HOME"] = str(directory / "state")
    return repository_root, RunOptions(
        plan=DEMO_DIRECTORY / "plan.toml", config=config_path, open_review_when_done=True
    )


def _create_repository(repository_root: Path) -> None:
    shutil.copytree(DEMO_DIRECTORY / "project", repository_root, ignore=shutil.ignore_patterns("__pycache__"))
    git = Git.create_with_user_config(repository_root)
    git.run_command("init", "--quiet", "--initial-branch=main", "--template=")
    for setting in (("user.name", "Cockpit demo"), ("user.email", "demo@localhost"), ("commit.gpgSign", "false")):
        git.run_command("config", *setting)
    git.run_command("add", "--force", ".")
    git.run_command("commit", "--quiet", "--message=Add the shop package")


def _write_config(config_path: Path, edit_delay_seconds: float) -> None:
    program = [sys.executable, "-I", "-S", "-X", "utf8", str(DEMO_DIRECTORY / "codemods.py")]
    workers = [
        {
            "name": name,
            "agent": "command",
            "command": [*program, name, str(edit_delay_seconds)],
            "roles": [role],
            "count": 2,
        }
        for name, role in _ROLE_BY_WORKER_NAME.items()
    ]
    config = {"project": {"setup": "", "checks": ["python3 -m unittest"]}, "workers": workers}
    config_path.write_text(tomli_w.dumps(config), encoding="utf-8")
