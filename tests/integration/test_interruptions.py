"""Moved repositories, stalled readers, corrupt archives, held ref locks and strict git settings."""

import asyncio
import os
import shutil
import signal
import subprocess
import zipfile
from contextlib import suppress

import pytest
from harness import COCKPIT_EXECUTABLE, WRITE_TASK_FILE_SCRIPT, make_step, make_worker, wait_until

from cockpit_tui.operations.archive import import_run_archive
from cockpit_tui.project import open_project
from cockpit_tui.records.errors import UserError
from cockpit_tui.repo.relocation import claim_state_directory
from cockpit_tui.repo.repository import Repository

BLOCK_ONCE_SCRIPT = (
    'if mkdir "$NOTES/started"; then echo x > draft.txt; touch "$NOTES/blocked"; '
    f'while [ -e "$NOTES/blocked" ]; do sleep 0.05; done; fi; {WRITE_TASK_FILE_SCRIPT}'
)


def claim_repository(root):
    repository = Repository.find_from_directory(root)
    repository.workspace_directory.mkdir(exist_ok=True)
    claim_state_directory(repository)
    return repository


def create_leased_checkout(repository):
    (repository.state_directory / "checkouts" / "agent-1").mkdir(parents=True)
    (repository.state_directory / "checkouts" / "agent-1" / "lease").touch()


def count_leases(repository):
    return len(list(repository.state_directory.glob("checkouts/*/lease")))


def start_with_stdout(repo, descriptor):
    repo.write_config(make_worker("coder", BLOCK_ONCE_SCRIPT))
    flags = ["--config", repo.config_path, "--batch", "--json", "--yes", "--plan", repo.write_plan(make_step("1"))]
    return subprocess.Popen([COCKPIT_EXECUTABLE, *flags], cwd=repo.root, stdout=descriptor, stderr=descriptor)


def test_run_pauses_when_its_repository_moves_and_resumes_with_its_work(repo):
    repo.write_config(make_worker("coder", BLOCK_ONCE_SCRIPT))
    repo.config_path = repo.config_path.rename(repo.root / ".git" / "config.toml")
    process = repo.start_plan(make_step("1"))
    wait_until((repo.records_directory / "blocked").exists)
    old_root, repo.root = repo.root, repo.root.rename(repo.root.with_name("moved"))
    (repo.records_directory / "blocked").unlink()
    result = repo.wait_for_result(process)
    assert (result.exit_code, old_root.exists()) == (4, False)
    assert "has been moved" in result.summary["detail"]
    assert repo.resume_run().exit_code == 0
    assert {"draft.txt", "task-1.txt"} <= repo.list_branch_files()


def test_copy_of_a_repository_does_not_take_its_checkouts(repo, tmp_path):
    original = claim_repository(repo.root)
    create_leased_checkout(original)
    copy = claim_repository(shutil.copytree(repo.root, tmp_path / "copy"))
    assert (count_leases(original), count_leases(copy)) == (1, 0)


def test_new_clone_at_the_old_path_does_not_take_the_checkouts_of_a_moved_repository(repo, tmp_path):
    create_leased_checkout(claim_repository(repo.root))
    moved_root = repo.root.rename(tmp_path / "moved")
    subprocess.run(["git", "clone", "-q", moved_root, repo.root], check=True)
    assert count_leases(claim_repository(repo.root)) == 0
    assert count_leases(claim_repository(moved_root)) == 1


def test_sigterm_ends_a_run_whose_output_pipe_is_full(repo):
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    with suppress(BlockingIOError):
        while True:
            os.write(write_end, b"\n")
    os.set_blocking(write_end, True)
    process = start_with_stdout(repo, write_end)
    try:
        wait_until((repo.records_directory / "blocked").exists)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
    finally:
        process.kill()
        os.close(read_end)
        os.close(write_end)


def test_closed_pipe_does_not_change_exit_codes(repo):
    (repo.records_directory / "started").mkdir()
    read_end, write_end = os.pipe()
    os.close(read_end)
    assert start_with_stdout(repo, write_end).wait(60) == 0
    assert subprocess.run([COCKPIT_EXECUTABLE, "apply"], cwd=repo.root, stdout=write_end).returncode == 0
    os.close(write_end)


def test_corrupting_any_byte_of_an_archive_raises_user_error(repo, tmp_path):
    path = tmp_path / "run.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("label.json", '{"run": "r1", "refs": {}, "needs": []}')
    content = path.read_bytes()

    async def unpack_corrupt_variants():
        async with open_project(repo.root, create=True) as project:
            for offset in range(len(content)):
                for mask in (0x01, 0x55, 0xFF):
                    path.write_bytes(content[:offset] + bytes([content[offset] ^ mask]) + content[offset + 1 :])
                    with pytest.raises(UserError, match="Cannot unpack"):
                        await import_run_archive(project, path)

    asyncio.run(unpack_corrupt_variants())


def test_plain_directory_works_with_safe_bare_repository_explicit(tmp_path):
    subprocess.run(["git", "config", "--global", "safe.bareRepository", "explicit"], check=True)
    repository = Repository.find_from_directory(tmp_path)
    repository.prepare_for_run()
    assert asyncio.run(repository.get_branch_state("cockpit/r1")) == ("", "")


@pytest.mark.parametrize(
    ("options", "lock_name"), [((), "refs/heads/new.lock"), (("--ref-format=reftable",), "reftable/tables.list.lock")]
)
def test_ref_update_waits_for_a_held_lock(tmp_path, options, lock_name):
    if subprocess.run(["git", "init", "-q", *options, tmp_path], capture_output=True).returncode:
        pytest.skip("reftable needs git 2.45 or later")
    repository = Repository.find_from_directory(tmp_path)
    repository.git.run_command("-c", "user.name=T", "-c", "user.email=t@t", "commit", "--allow-empty", "-m", "Start")
    (tmp_path / ".git" / lock_name).touch()

    async def update_ref_and_release_lock():
        update = asyncio.create_task(repository.set_ref("refs/heads/new", "HEAD"))
        await asyncio.wait([update], timeout=1.5)  # git's default timeout is 0.1 s
        (tmp_path / ".git" / lock_name).unlink()
        await update
        return await repository.resolve_commit("new")

    assert asyncio.run(update_ref_and_release_lock())
