"""The object store's shortcuts give the same results as the git commands that they replace."""

import pytest

from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.repo.git import GitError
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.repository import Repository


def open_object_store(repo):
    return GitObjectStore(Repository.find_from_directory(repo.root))


def commit_files(repo, files):
    repo.commit_files(files)
    return repo.run_git("rev-parse", "HEAD").strip()


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
async def test_commit_has_the_id_that_commit_tree_gives_it(repo, object_format):
    repo.run_git("init", "--quiet", f"--object-format={object_format}", "nested")
    repo.run_git("-C", "nested", "config", "user.name", " Zoë <the> Tester, ")
    store = GitObjectStore(Repository.find_from_directory(repo.root / "nested"))
    tree, message = await store.git("mktree"), "Änderung\n\n# not a comment\nno final newline"
    parents = [await store.create_commit(tree, [], name) for name in ("first", "second")]
    commit = await store.create_commit(tree, parents, message)
    date = await store.git("log", "-1", "--format=%ad", "--date=raw", commit)
    store.git.env.update(GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
    assert commit == await store.git("commit-tree", tree, *(f"-p{parent}" for parent in parents), stdin=message)
    await store.git("fsck", "--strict", commit)


async def test_parent_given_as_a_revision_is_resolved(repo):
    first, second = (commit_files(repo, {"a.txt": text}) for text in ("1", "2"))
    store = open_object_store(repo)
    commit = await store.create_commit(await store.get_tree(second), [f"{second}^"], "Sibling")
    assert await store.git("rev-parse", f"{commit}^") == first


async def test_message_with_a_nul_character_is_refused(repo):
    store = open_object_store(repo)
    with pytest.raises(GitError, match="NUL"):
        await store.create_commit(await store.git("mktree"), [], "a\0b")


async def test_tree_changes_are_the_same_after_a_diff_with_a_rename(repo):
    base = commit_files(repo, {"z old.txt": "line\n" * 20, "edited.txt": "1\n", "deleted.txt": "gone\n"})
    repo.run_git("mv", "z old.txt", "a\nnew.txt")
    repo.run_git("rm", "deleted.txt")
    commit = commit_files(repo, {"edited.txt": "2\n"})
    store = open_object_store(repo)
    uncached_changes = await store.list_tree_changes(base, commit)
    assert "rename from" in await store.get_diff(base, commit)
    assert await store.list_tree_changes(base, commit) == uncached_changes
    assert [change.path for change in uncached_changes] == ["a\nnew.txt", "deleted.txt", "edited.txt", "z old.txt"]


async def test_snapshot_applies_to_another_commit_with_the_tree_of_its_base(repo):
    base, commit = (commit_files(repo, {"a.txt": text}) for text in ("1", "2"))
    store = open_object_store(repo)
    rewritten_base = await store.create_commit(await store.get_tree(base), [], "Rewritten")
    result = await store.apply_snapshot(Snapshot(commit=commit, base=base), rewritten_base)
    assert (result.tree, result.conflicted_paths) == (await store.get_tree(commit), [])
