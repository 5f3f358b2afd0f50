"""Git queries about a run's branch, which the user may reset, rebase, rename or delete at any time."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.keys import TASK_TRAILER_KEY
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.object_transfer import join_lines
from cockpit_tui.repo.repository import Repository

COMMIT_AND_TRAILER_FORMAT = f"--format=%H %(trailers:key={TASK_TRAILER_KEY},valueonly,separator=%x20)"
# The files in which a rebase lists the branches that it overwrites when it finishes or aborts.
_REBASE_STATE_FILES = ("rebase-merge/head-name", "rebase-apply/head-name", "rebase-merge/update-refs")


def is_branch_being_rebased(repository: Repository, branch: str) -> bool:
    """Return whether any worktree has an unfinished rebase of `branch`. Its HEAD is detached in that state."""
    git_directories: list[Path] = [repository.common_directory, *repository.common_directory.glob("worktrees/*")]
    for path in (directory / name for directory in git_directories for name in _REBASE_STATE_FILES):
        with suppress(FileNotFoundError, NotADirectoryError):
            if os.fsencode(f"refs/heads/{branch}") in path.read_bytes().split():
                return True
    return False


async def read_refs(repository: Repository, refs: list[str]) -> dict[str, str]:
    """Return the commit of each of `refs` that exists."""
    listing = await repository.git("for-each-ref", "--format=%(refname) %(objectname)", *refs)
    return dict(line.rsplit(" ", 1) for line in listing.split("\n") if line)


async def find_renamed_branch(repository: Repository, old_name: str, last_tip: str) -> str | None:
    """Return the current name of the branch `old_name`, unless `last_tip` has commits that landed after the rename."""
    pattern = f"--grep-reflog=renamed refs/heads/{old_name} to "
    options = ("--walk-reflogs", "--fixed-strings", "--no-show-signature", "--format=%H %gD", "-1")
    entry = await repository.git("log", *options, pattern, "--branches", allowed_exit_codes=(0, 128))
    renamed_commit, _, selector = entry.partition(" ")
    if not entry:
        return None
    if last_tip not in ("", renamed_commit) and not await list_unreachable_commits(
        repository, [renamed_commit], last_tip
    ):
        return None
    return selector.rpartition("@{")[0].removeprefix("refs/heads/")


async def find_containing_ref(repository: Repository, commit: str) -> str | None:
    """Return the short name of a branch or a tag from which `commit` is reachable."""
    options = ("--count=1", "--format=%(refname:short)", f"--contains={commit}")
    return await repository.git("for-each-ref", *options, "refs/heads", "refs/remotes", "refs/tags") or None


async def list_existing_commits(repository: Repository, commits: Iterable[str]) -> list[str]:
    """Return those of `commits` that `git gc` has not pruned."""
    listing = await repository.git(
        "rev-list", "--no-walk=unsorted", "--ignore-missing", "--stdin", stdin=join_lines(commits)
    )
    return listing.split()


async def list_unreachable_commits(repository: Repository, commits: Iterable[str], tip: str) -> list[str]:
    """Return `commits` and their ancestors that are not reachable from `tip`, children first."""
    return (
        await repository.git("rev-list", "--topo-order", "--stdin", stdin=join_lines([*commits, f"^{tip}"]))
    ).split()


async def find_current_base(
    repository: Repository, base: str, tip: str, branch: str, run_ids: list[str], squash_commits: set[str]
) -> str:
    """Return the commit that replaces `base` after the user rebased `branch`, or merged newer commits into it.

    That is the newest commit of `tip` whose history has no task of `run_ids`, and none of `squash_commits`.
    """
    git = repository.object_publisher.git
    log_format = COMMIT_AND_TRAILER_FORMAT.replace("%H ", "%H %P%x09")
    log = await git("log", "--topo-order", "--reverse", "--no-show-signature", log_format, tip, f"^{base}", "--")
    trailer_prefixes = tuple(f"{run_id}/" for run_id in run_ids)
    run_commits: set[str] = set()
    upstream_commits: list[str] = []
    has_merge = False
    for line in log.splitlines():
        commit_ids, _, trailers = line.partition("\t")
        commit, *parents = commit_ids.split()
        has_merge |= len(parents) > 1
        if trailers.startswith(trailer_prefixes) or commit in squash_commits or run_commits.intersection(parents):
            if not run_commits and not upstream_commits and not has_merge:
                upstream_commits += parents
            run_commits.add(commit)
        else:
            upstream_commits.append(commit)
    if upstream_commits in ([], [base]):
        return base
    if run_commits and not has_merge and await list_unreachable_commits(repository, [base], tip):
        return upstream_commits[-1]  # `base` itself was rewritten or dropped
    # A commit that only `branch` has is the user's addition to the run.
    other_refs = ("--exclude=cockpit/*", f"--exclude={branch}", "--branches", "--exclude=*/cockpit/*", "--remotes")
    branch_only_commits = set((await git("rev-list", tip, f"^{base}", "--not", *other_refs, "--tags", "--")).split())
    commit = next((commit for commit in reversed(upstream_commits) if commit not in branch_only_commits), base)
    return base if await list_unreachable_commits(repository, [base], commit) else commit


async def find_squashed_commits(object_store: GitObjectStore, commits: list[str], tip: str) -> set[str]:
    """Return those of `commits`, which are ordered children first, whose whole change is in the tree of `tip`."""
    excluded = [f"^{commit}" for commit in commits]
    if not commits or not await object_store.git("rev-list", "-1", "--stdin", stdin=join_lines([tip, *excluded])):
        return set()  # a plain reset adds no commit that could contain their changes
    squashed_commits = set()
    for commit in commits:
        parent = await object_store.git("rev-parse", f"{commit}^")
        result = await object_store.apply_snapshot(Snapshot(commit=commit, base=parent), tip)
        if result.conflicted_paths or result.tree != await object_store.get_tree(tip):
            continue
        squashed_commits.add(commit)
        # Undo the change, because it may have modified the lines of an older commit.
        inverse = await object_store.create_commit(await object_store.get_tree(parent), [commit], "Temporary revert")
        result = await object_store.apply_snapshot(Snapshot(commit=inverse, base=commit), tip)
        if not result.conflicted_paths:
            tip = await object_store.create_commit(result.tree, [tip], "Temporary revert")
    return squashed_commits
