"""Applying a run's commits to the user's branch, which happens only on the user's command."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from cockpit_tui.records.errors import SyncRequiredError, UserError
from cockpit_tui.records.text import format_bullets, strip_control_characters
from cockpit_tui.repo.git import Git
from cockpit_tui.repo.object_store import GitObjectStore, MergeResult
from cockpit_tui.repo.signing import copy_commits
from cockpit_tui.repo.working_tree_update import UpdateJournal, WorkingTreeUpdater

_MAX_LISTED_PATH_COUNT = 30


@dataclass
class RunCommits:
    """The commits of a run and of the earlier runs that it builds on."""

    object_store: GitObjectStore
    base_commits: list[str]
    """The base commit of each run, oldest first, and then the commit that was last applied, if any."""
    tip_commit: str

    async def substitute_signed_copies(self, head: str) -> RunCommits:
        """Return the same changes on top of the signed copies that an earlier `apply` added to `head`."""
        copies = await copy_commits(self.object_store, self.tip_commit, [head, self.base_commits[0]])
        *base_commits, tip_commit = (copies.get(commit, commit) for commit in (*self.base_commits, self.tip_commit))
        return RunCommits(self.object_store, base_commits, tip_commit)

    async def build_branch_commit(
        self, head: str, build_message: Callable[[str], Awaitable[str]], *, squash: bool
    ) -> str:
        """Return the commit that the user's branch should move to, or `head` if it already has all of the changes.

        `build_message` receives the tree of a merge or squash commit, if one is needed.
        """
        merge_base = await self.object_store.git("merge-base", head, self.tip_commit, allowed_exit_codes=(0, 1))
        if not merge_base:
            raise UserError("Your branch shares no history with the run. Nothing was changed.")
        if merge_base == self.tip_commit:
            return head
        if merge_base == head and not squash:
            return self.tip_commit
        # A merge would also bring in the run's base: another branch, or commits that have since been rewritten.
        run_base = self.base_commits[0]
        base_has_diverged = merge_base not in (head, run_base) and await self.is_ancestor(merge_base, run_base)
        tree = await self.build_merged_tree(head, run_base if base_has_diverged else merge_base)
        if tree == await self.object_store.get_tree(head):
            return head
        if base_has_diverged and not squash and (replayed_tip := await self._replay_commits(head, tree)):
            return replayed_tip
        parents = [head] if squash or base_has_diverged else [head, self.tip_commit]
        return await self.object_store.create_commit(tree, parents, await build_message(tree))

    async def build_merged_tree(self, ours: str, base: str) -> str:
        """Return the tree of `ours` with the run's changes since `base`. Raises `UserError` on a conflict."""
        merge_result = await self._merge_three_way(base, ours, self.tip_commit)
        if merge_result.conflicted_paths:
            # `ours` may already have an earlier run, squashed or uncommitted, which its history does not show.
            no_change = MergeResult(await self.object_store.get_tree(ours), [])
            for later_base in reversed(self.base_commits[1:]):
                if await self._merge_three_way(base, ours, later_base) == no_change:
                    merge_result = await self._merge_three_way(later_base, ours, self.tip_commit)
                    break
        if merge_result.conflicted_paths:
            raise SyncRequiredError(
                "The run conflicts with your newer work, so nothing was changed:\n"
                f"{format_path_list(merge_result.conflicted_paths)}"
            )
        return merge_result.tree

    async def _replay_commits(self, head: str, expected_tree: str) -> str | None:
        """Cherry-pick the commits onto `head`. Returns the tip, or None on a conflict or if its tree is unexpected."""
        git = self.object_store.git
        commits = await git("rev-list", "--reverse", f"{self.base_commits[0]}..{self.tip_commit}")
        for commit in commits.split():
            merge_result = await self._merge_three_way(f"{commit}^", head, commit)
            if merge_result.conflicted_paths:
                return None
            message = await git("log", "-1", "--format=%B", commit)
            head = await self.object_store.create_commit(merge_result.tree, [head], message)
        return head if await self.object_store.get_tree(head) == expected_tree else None

    async def _merge_three_way(self, base: str, ours: str, theirs: str) -> MergeResult:
        """Merge `ours` and `theirs` with `base` as the merge base, regardless of their history."""
        sides = []
        for commit in (ours, theirs):
            tree = await self.object_store.get_tree(commit)
            sides.append(await self.object_store.create_commit(tree, [base], "Temporary merge parent"))
        return await self.object_store.merge_commits(*sides)

    async def is_ancestor(self, ancestor: str, descendant: str) -> bool:
        result = await self.object_store.git.run_command_async(
            "merge-base", "--is-ancestor", ancestor, descendant, allowed_exit_codes=(0, 1)
        )
        return result.returncode == 0


async def require_no_dirty_overlap(object_store: GitObjectStore, head: str, commit: str) -> None:
    """Raise `UserError` if a file that differs between `head` and `commit` has uncommitted changes.

    git would also refuse, but only after the checks have run.
    """
    dirty_paths = set(await object_store.repository.list_dirty_files())
    if overlapping_paths := sorted(dirty_paths.intersection(await object_store.list_changed_paths(head, commit))):
        raise UserError(
            "Nothing was changed, since you have uncommitted changes in files that the run changes too:\n"
            f"{format_path_list(overlapping_paths)}\nCommit or stash them, then apply again."
        )


async def fast_forward_head(updater: WorkingTreeUpdater, git: Git, head: str, commit: str) -> None:
    """Fast-forward the user's branch from `head` to `commit`, completely or not at all. It overwrites no edit.

    No hook runs: if the hooks are tracked files, an agent may have written them.
    """
    journal = UpdateJournal(head=head, old_commit=head, new_commit=commit, updates_index=True)
    async with updater.open_transaction(git, journal) as transaction_git:
        await transaction_git("merge", "--ff-only", "--no-overwrite-ignore", "--no-autostash", "--quiet", commit)


def format_path_list(paths: list[str]) -> str:
    """Format `paths` as bullets. A long list is truncated, and ends with the total count."""
    total = [f"… {len(paths):,} files in all"] if len(paths) > _MAX_LISTED_PATH_COUNT else []
    return format_bullets([*map(strip_control_characters, paths[:_MAX_LISTED_PATH_COUNT]), *total])
