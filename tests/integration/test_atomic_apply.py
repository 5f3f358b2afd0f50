"""An update of the user's working tree ends with every file old or every file new."""

import asyncio
import errno
import os
import subprocess
from dataclasses import dataclass

import pytest
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker

from cockpit_tui.checkouts.working_files import snapshot_working_files
from cockpit_tui.operations.apply import apply_run
from cockpit_tui.operations.clean import clean_project
from cockpit_tui.project import open_project
from cockpit_tui.records.errors import UserError
from cockpit_tui.repo import working_tree_update
from cockpit_tui.repo.apply import fast_forward_head, require_no_dirty_overlap
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.repository import Repository
from cockpit_tui.repo.working_tree_update import UpdateJournal, WorkingTreeUpdater, acquire_apply_lock


class SimulatedKill(BaseException):
    """An exit that skips the rollback, as SIGKILL does."""


@dataclass
class PendingUpdate:
    object_store: GitObjectStore
    updater: WorkingTreeUpdater
    head: str
    commit: str

    async def fast_forward(self):
        await fast_forward_head(self.updater, self.object_store.repository.git, self.head, self.commit)

    async def interrupt_before_ref_update(self, error):
        journal = UpdateJournal(head=self.head, old_commit=self.head, new_commit=self.commit, updates_index=True)
        async with self.updater.open_transaction(self.object_store.repository.git, journal) as git:
            await git("read-tree", "-m", "-u", self.head, self.commit)
            raise error


@pytest.fixture
def update(repo):
    """Yield an update that edits, adds and deletes files, and swaps a file and a directory in both directions."""
    repo.commit_files(dict.fromkeys(["edited", "deleted", "to-directory", "to-file/child", "z.dat"], "old\n"))
    repo.commit_files({".gitattributes": "*.dat filter=test\n", "smudge.sh": "cat\n"})
    repo.run_git("switch", "-q", "-c", "run")
    repo.run_git("rm", "-qr", "deleted", "to-directory", "to-file")
    (repo.root / "link").symlink_to("edited")
    new_files = dict.fromkeys(["edited", "added/child", "to-directory/child", "to-file", "z.dat"], "new text\n")
    repo.commit_files(new_files | {"smudge.sh": "echo replaced\n"})
    repo.run_git("switch", "-q", "main")
    object_store = GitObjectStore(Repository.find_from_directory(repo.root))
    with (repo.records_directory / "lock").open("w") as lock_file:
        updater = WorkingTreeUpdater(object_store, lock_file.fileno())
        yield PendingUpdate(object_store, updater, *repo.run_git("rev-parse", "main", "run").split())


def configure_filter(repo, update, **settings):
    for name, value in settings.items():
        repo.run_git("config", f"filter.test.{name}", value)
        update.object_store.repository.git_config[f"filter.test.{name}"] = value


def read_files(repo):
    paths = (path for path in repo.root.rglob("*") if ".git" not in path.parts)
    return {path: path.is_file() and path.read_text() for path in paths}


@pytest.mark.parametrize("settings", [{"smudge": "false", "clean": "cat"}, {"clean": "cat"}], ids=["early", "late"])
async def test_failing_filter_changes_nothing(repo, update, settings):
    configure_filter(repo, update, required="true", **settings)
    original_files = read_files(repo)

    with pytest.raises(UserError, match="Nothing was changed"):
        await update.fast_forward()

    assert read_files(repo) == original_files
    assert (repo.run_git("rev-parse", "main"), repo.run_git("status", "--short")) == (update.head, "")


async def test_failed_update_of_working_files_restores_uncommitted_edits(repo, update):
    configure_filter(repo, update, required="true", clean="cat")  # git fails at the last file, for lack of `smudge`
    repo.write_files({"edited": "uncommitted\n", "untracked": "uncommitted\n"})
    original_files = read_files(repo)

    async with snapshot_working_files(update.object_store, update.head, []) as working_files:
        with pytest.raises(UserError, match="Nothing was changed"):
            await working_files.update_to_commit(update.updater, update.commit)

    assert read_files(repo) == original_files


async def test_filter_script_of_the_new_commit_does_not_run(repo, update):
    configure_filter(repo, update, smudge="sh smudge.sh")

    await update.fast_forward()

    assert (repo.root / "z.dat").read_text() == "new text\n"


@pytest.mark.parametrize("has_hard_links", [True, False])
async def test_full_disk_restores_the_files_and_the_index(repo, update, monkeypatch, has_hard_links):
    def reject_link(*_args, **_kwargs):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", reject_link)
    original_files = read_files(repo)

    with pytest.raises(UserError, match="Nothing was changed"):
        await update.interrupt_before_ref_update(OSError(errno.ENOSPC, "No space left on device"))

    assert (read_files(repo), repo.run_git("status", "--short")) == (original_files, "")


async def test_update_completes_after_a_kill_that_truncated_a_file(repo, update):
    with pytest.raises(SimulatedKill):
        await update.interrupt_before_ref_update(SimulatedKill())
    repo.write_files({"edited": "new t"})

    await update.updater.roll_back()
    await update.fast_forward()

    assert (repo.run_git("rev-parse", "main"), repo.run_git("status", "--short")) == (update.commit, "")


async def test_rollback_keeps_an_edit_that_the_user_made_after_a_kill(repo, update):
    with pytest.raises(SimulatedKill):
        await update.interrupt_before_ref_update(SimulatedKill())
    repo.write_files({"edited": "by the user\n"})

    await update.updater.roll_back()

    assert (repo.root / "edited").read_text() == "by the user\n"
    assert repo.run_git("status", "--short") == "M edited"


async def test_rollback_keeps_an_update_that_git_finished_after_a_kill(repo, update):
    with pytest.raises(SimulatedKill):
        await update.interrupt_before_ref_update(SimulatedKill())
    repo.run_git("update-ref", "HEAD", update.commit)

    await update.updater.roll_back()

    assert repo.run_git("status", "--short") == ""


async def test_ignored_file_that_blocks_the_update_is_kept(repo, update):
    repo.write_files({".git/info/exclude": "added/\n", "added/child": "new text\n"})

    with pytest.raises(UserError, match="added/child"):
        await update.fast_forward()

    assert (repo.root / "added/child").exists()


async def test_overlap_error_counts_every_file_of_an_untracked_directory(repo, update):
    files = {f"generated/{index}": "" for index in range(40)}
    repo.commit_files(files)
    commit = repo.run_git("rev-parse", "HEAD")
    repo.run_git("reset", "-q", "HEAD^")

    with pytest.raises(UserError, match="40 files in all"):
        await require_no_dirty_overlap(update.object_store, update.head, commit)


async def test_clean_removes_nothing_during_apply(repo):
    async with open_project(repo.root, create=True) as project:
        (checkout_directory := project.repository.state_directory / "checkouts" / "aside").mkdir(parents=True)
        async with acquire_apply_lock(project.repository):
            assert "apply is in progress" in await clean_project(project, force=True)

    assert checkout_directory.exists()


@pytest.mark.parametrize("command", ["sh smudge.sh", 'sh "./smudge.sh"', 'sh "$(pwd)"/smudge.sh'])
async def test_process_filter_runs_the_old_version_of_its_script(repo, update, command):
    configure_filter(repo, update, process=f"{command} </dev/null >>.git/filter-output")
    configure_filter(repo, update, clean="cat")
    journal = UpdateJournal(head=update.head, old_commit=update.head, new_commit=update.commit, updates_index=True)

    with pytest.raises(UserError, match="Nothing was changed"):  # the script does not implement git's protocol
        async with update.updater.open_transaction(update.object_store.repository.git, journal) as git:
            (repo.root / "smudge.sh").unlink()
            repo.write_files({"smudge.sh": "echo replaced\n"})
            await git("hash-object", "z.dat")

    assert (repo.root / ".git" / "filter-output").read_text() == ""


async def test_apply_lock_waits_for_the_git_of_a_killed_apply(repo):
    async with open_project(repo.root, create=True) as project:
        async with acquire_apply_lock(project.repository) as lock_fd:
            orphan = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[lock_fd])
        asyncio.get_running_loop().call_soon(orphan.communicate)  # It runs only once the next acquisition waits.
        async with acquire_apply_lock(project.repository):
            assert orphan.returncode == 0


async def test_apply_starts_from_the_head_that_it_finds_after_waiting_for_the_lock(repo, monkeypatch):
    repo.write_config(make_worker("coder", WRITE_TASK_FILE_SCRIPT))
    assert repo.run_plan(make_step(1)).exit_code == 0
    wait_for_file_lock = working_tree_update.wait_for_file_lock

    async def merge_while_waiting(file, timeout_seconds):
        repo.run_git("merge", "-q", "--ff-only", "cockpit/r1")
        return await wait_for_file_lock(file, timeout_seconds)

    monkeypatch.setattr(working_tree_update, "wait_for_file_lock", merge_while_waiting)
    async with open_project(repo.root) as project:
        assert await apply_run(project, project.get_run()) == "Your branch already has all of cockpit/r1."
