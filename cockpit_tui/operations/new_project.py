"""Creation of a git repository in an empty directory."""

from pathlib import Path

from cockpit_tui.operations.base_commit import create_empty_commit
from cockpit_tui.repo.git import Git
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.repository import Repository


def needs_repository(directory: Path) -> bool:
    """Check whether to offer `initialize_repository`: `directory` has only hidden files, and no commit."""
    if any(not entry.name.startswith(".") for entry in directory.iterdir()):
        return False
    repository = Repository.find_from_directory(directory)
    if not repository.is_git_repository:
        return True
    return not repository.git.run_command("rev-parse", "--quiet", "--verify", "HEAD", allowed_exit_codes=(0, 1)).stdout


async def initialize_repository(directory: Path) -> None:
    """Run `git init` if needed, and create the empty commit that a run starts from. Call it before `open_project`."""
    if not Repository.find_from_directory(directory).is_git_repository:
        await Git.create_with_user_config(directory)("init", "--quiet")
    repository = Repository.find_from_directory(directory)
    root_commit = await create_empty_commit(GitObjectStore(repository), "Start the project\n")
    await repository.set_ref("HEAD", root_commit, expected="")
