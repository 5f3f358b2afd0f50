"""Tests of the object directory that commands read: what it hides, and what it keeps through `git gc`."""

import os
import subprocess

import pytest
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker, wait_until
from plan_helpers import build_wait_script

from cockpit_tui.repo.object_mirror import ObjectMirror
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.repository import Repository


def run_git(directory, *args):
    identity = ("-c", "user.name=A", "-c", "user.email=a@example.com")
    result = subprocess.run(["git", *identity, *args], cwd=directory, capture_output=True, check=True)
    return result.stdout.decode(errors="replace").strip()


async def open_store(root, scratch_directory=None):
    """Return a store with a mirror that has imported HEAD, and that commit."""
    repository = Repository.find_from_directory(root)
    store = GitObjectStore(repository, ObjectMirror(repository, scratch_directory))
    head = await repository.resolve_commit("HEAD")
    await store.import_commits(head)
    return store, head


async def commit_file(store, parent, text):
    blob = await store.git("hash-object", "-w", "--stdin", stdin=text)
    tree = await store.git("mktree", stdin=f"100644 blob {blob}\tfile\n")
    return await store.create_commit(tree, [parent], "Add a file")


def create_checkout(store, head, directory):
    store.initialize_git_directory(directory / ".git", head, [])
    return directory


def dump_objects(store, head, directory):
    return run_git(create_checkout(store, head, directory), "cat-file", "--batch-all-objects", "--batch")


@pytest.mark.parametrize(
    "commands",
    [["stash -u"], ["stash -u", "stash drop"], ["stash -u", "gc"], ["add ."], ["add .", "gc", "reset"]],
    ids=", ".join,
)
async def test_stashed_or_staged_file_is_not_in_the_mirror(repo, tmp_path, commands):
    repo.commit_files({"tracked": "tracked-content"})
    repo.write_files({"private": "private-content"})
    for command in commands:
        repo.run_git(*command.split())
    objects = dump_objects(*await open_store(repo.root), tmp_path / "checkout")
    assert "tracked-content" in objects
    assert "private-content" not in objects


async def test_pack_with_only_history_is_hard_linked(repo):
    repo.run_git("gc")
    store, _ = await open_store(repo.root)
    [pack] = store.objects_directory.glob("pack/*.pack")
    assert pack.samefile(repo.root / ".git/objects/pack" / pack.name)


async def test_objects_are_copied_where_hard_links_fail(repo, monkeypatch):
    def fail_to_link(source, target):
        raise PermissionError(target)

    monkeypatch.setattr(os, "link", fail_to_link)
    store, head = await open_store(repo.root)
    await store.repository.set_ref("refs/heads/result", await commit_file(store, head, "new"))
    assert repo.read_branch_file("file", "result") == "new"


async def test_object_is_published_although_gc_removes_its_empty_directory(repo, monkeypatch):
    store, head = await open_store(repo.root)
    commit = await commit_file(store, head, "new")
    link, interrupted_targets = os.link, set()

    def link_after_gc(source, target):
        if target not in interrupted_targets and not os.listdir(os.path.dirname(target)):
            interrupted_targets.add(target)
            os.rmdir(os.path.dirname(target))
        link(source, target)

    monkeypatch.setattr(os, "link", link_after_gc)
    await store.repository.set_ref("refs/heads/result", commit)
    assert interrupted_targets
    assert "packs: 0" in repo.run_git("count-objects", "-v")
    assert repo.read_branch_file("file", "result") == "new"


async def test_commit_without_a_ref_survives_gc_even_if_the_user_had_its_blob(repo):
    repo.write_files({"file": "same"})
    repo.run_git("add", "file")
    repo.run_git("reset")
    store, head = await open_store(repo.root)
    commit = await commit_file(store, head, "same")
    repo.run_git("gc", "--prune=now")
    await store.repository.set_ref("refs/heads/result", commit)
    assert repo.read_branch_file("file", "result") == "same"


async def test_commit_without_a_ref_is_visible_to_other_commands(repo):
    store, head = await open_store(repo.root)
    commit = await commit_file(store, head, "new")
    repository = Repository.find_from_directory(repo.root)
    assert await repository.resolve_commit(commit[:12]) == commit
    assert "+new" in await GitObjectStore(repository).get_diff(head, commit)


async def test_packed_blob_that_the_user_pruned_is_published_again(repo):
    repo.commit_files({"file": "old"})
    repo.run_git("gc")
    await open_store(repo.root)
    for command in ("reset --hard HEAD^", "reflog expire --expire=now --all", "gc --prune=now"):
        repo.run_git(*command.split())
    store, head = await open_store(repo.root)
    await store.repository.set_ref("refs/heads/result", await commit_file(store, head, "old"))
    assert repo.read_branch_file("file", "result") == "old"


async def test_objects_that_a_concurrent_prune_deleted_are_restored(repo):
    store, head = await open_store(repo.root)
    commit = await commit_file(store, head, "new")
    await store.repository.set_ref("refs/cockpit/r1/d1", commit)
    repo.run_git("update-ref", "-d", "refs/cockpit/r1/d1")  # a prune that started earlier does not see the ref
    repo.run_git("prune", "--expire=now")
    store.repository.object_publisher.restore_pruned_objects(verify_all=True)
    assert repo.read_branch_file("file", commit) == "new"


@pytest.mark.parametrize("revision", ["cockpit/r1", "cockpit/r1:file"], ids=["commit", "blob"])
async def test_object_that_was_pruned_after_exit_is_restored_by_the_next_process(repo, revision):
    store, head = await open_store(repo.root)
    await store.repository.set_ref("refs/heads/cockpit/r1", await commit_file(store, head, "new"))
    object_id = repo.run_git("rev-parse", revision)
    (repo.root / ".git/objects" / object_id[:2] / object_id[2:]).unlink()
    Repository.find_from_directory(repo.root).object_publisher.repair_run_refs()
    assert repo.read_branch_file("file") == "new"


async def test_commit_in_a_scratch_directory_is_hidden_from_later_runs(repo, tmp_path):
    store, head = await open_store(repo.root, tmp_path / "scratch")
    commit = await commit_file(store, head, "private-content")
    assert "private-content" in dump_objects(store, commit, tmp_path / "first")
    assert "private-content" not in dump_objects(*await open_store(repo.root), tmp_path / "second")


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
@pytest.mark.parametrize("clone_option", ["--shared", "--depth=1", "--filter=blob:none"])
async def test_each_kind_of_clone_has_tags_and_remote_refs_and_can_publish(tmp_path, object_format, clone_option):
    origin, clone = tmp_path / "origin", tmp_path / "a:clone"
    run_git(tmp_path, "init", "-b", "main", f"--object-format={object_format}", "origin")
    run_git(origin, "config", "uploadpack.allowFilter", "true")
    for text in ("first", "second"):
        (origin / "file").write_text(text)
        run_git(origin, "add", "file")
        run_git(origin, "commit", "-m", text)
    run_git(origin, "tag", "-am", "Release", "v1")
    run_git(tmp_path, "clone", clone_option, origin if clone_option == "--shared" else origin.as_uri(), clone)
    store, head = await open_store(clone)
    commit = await commit_file(store, head, "third")
    checkout = create_checkout(store, commit, tmp_path / "checkout")
    assert run_git(checkout, "describe").startswith("v1-1-")
    assert "-second" in run_git(checkout, "diff", "origin/main", "HEAD")
    assert run_git(checkout, "remote") == ""
    await store.repository.set_ref("refs/heads/result", commit)
    assert run_git(clone, "show", "result:file") == "third"
    run_git(clone, "fsck")


async def test_history_is_imported_after_a_shallow_clone_is_deepened(repo, tmp_path):
    repo.commit_files({"file": "new"})
    run_git(tmp_path, "clone", "--depth=1", repo.root.as_uri(), "clone")
    await open_store(tmp_path / "clone")
    run_git(tmp_path / "clone", "fetch", "--unshallow")
    checkout = create_checkout(*await open_store(tmp_path / "clone"), tmp_path / "checkout")
    assert run_git(checkout, "rev-list", "--count", "HEAD") == "2"


def test_base_with_uncommitted_files_survives_gc_during_the_baseline(repo):
    check = f'NOTES="{repo.records_directory}"; touch "$NOTES/started"; {build_wait_script("released")}'
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT), checks=[check])
    repo.write_files({"uncommitted": "text"})
    process = repo.start_plan(make_step(1), flags=["--include-dirty"])
    wait_until((repo.records_directory / "started").exists)
    repo.run_git("gc", "--prune=now")
    (repo.records_directory / "released").touch()
    assert repo.wait_for_result(process).exit_code == 0
    assert repo.read_branch_file("uncommitted") == "text"
    repo.run_git("fsck")


def test_clean_removes_the_mirror_of_finished_runs_and_keeps_their_commits(repo):
    repo.write_config(make_worker("coder1", "echo text > file"))
    assert repo.run_plan(make_step(1)).exit_code == 0
    assert repo.run_cli("clean").exit_code == 0
    assert not (repo.root / ".git/cockpit/objects").exists()
    assert repo.read_branch_file("file") == "text"
    repo.run_git("fsck")
