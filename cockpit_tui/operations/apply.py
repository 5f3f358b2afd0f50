"""Operations on a run's branch: showing its diff, applying it, and trusting its dependency files."""

import sqlite3
import textwrap
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from cockpit_tui.checkouts.dependency_setup import trust_dependencies
from cockpit_tui.checkouts.working_files import snapshot_working_files
from cockpit_tui.checks.commit_message import has_commit_message_hook, run_commit_message_hook
from cockpit_tui.checks.filter_guard import find_filter_violation
from cockpit_tui.checks.validation import ChangeValidator, ValidationPolicy
from cockpit_tui.commands.done_checks import list_done_checks
from cockpit_tui.commands.run_control import execute_command
from cockpit_tui.config.loader import load_run_config
from cockpit_tui.operations.base_commit import get_run_lineage
from cockpit_tui.operations.services import open_repository_services
from cockpit_tui.pm.done_checks import add_passing_checks
from cockpit_tui.process.layout import prepare_checkouts_directory
from cockpit_tui.project import Project
from cockpit_tui.records.config import Config
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.errors import RunStoppedError, SyncRequiredError, UserError
from cockpit_tui.records.keys import format_backup_tip_ref, format_run_ref
from cockpit_tui.records.rows import PlanVersion, Run, Task
from cockpit_tui.records.text import format_bullets, format_single_line, strip_control_characters
from cockpit_tui.repo.apply import RunCommits, fast_forward_head, require_no_dirty_overlap
from cockpit_tui.repo.commit_style import MAX_SUBJECT_LENGTH, CommitStyle
from cockpit_tui.repo.git import GitError
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.run_branch import find_current_base
from cockpit_tui.repo.signing import is_signing_enabled, sign_commits
from cockpit_tui.repo.working_tree_update import WorkingTreeUpdater, acquire_apply_lock

type ProgressCallback = Callable[[str], None]


async def get_run_tip(project: Project, run: Run) -> str:
    """Return the commit at the tip of the run's branch. Raises `UserError` if the branch does not exist."""
    tip_commit, _ = await project.repository.get_branch_state(run.branch)
    if not tip_commit:
        raise UserError(run.deleted_branch_notice or f"Run {run.key} has no branch {run.branch}.")
    return tip_commit


async def find_run_base(project: Project, runs: list[Run], tip_commit: str) -> str:
    """Return the base of `runs[0]` on `tip_commit`, the tip of `runs[-1]`, which the user may have rebased."""
    tasks = [task for run in runs for task in project.workspace.list_rows(Task, run=run.key, status="done")]
    squash_commits = {task.squash_commit for task in tasks if task.squash_commit}
    run_ids = [run.key for run in runs]
    return await find_current_base(
        project.repository, runs[0].base, tip_commit, runs[-1].branch, run_ids, squash_commits
    )


async def load_run_commits(project: Project, runs: list[Run]) -> RunCommits:
    """Return the commits of `runs`, each of which builds on the previous one."""
    tip_commit = await get_run_tip(project, runs[-1])
    base_commits = [await find_run_base(project, runs[index:], tip_commit) for index in range(len(runs))]
    run_commits = RunCommits(GitObjectStore(project.repository), base_commits, tip_commit)
    applied_commit = runs[-1].applied_commit and await project.repository.resolve_commit(runs[-1].applied_commit)
    if applied_commit and await run_commits.is_ancestor(applied_commit, tip_commit):
        base_commits.append(applied_commit)
    return run_commits


async def get_run_diff(project: Project, run: Run, *options: str) -> str:
    """Return the diff from the run's base to its tip, as text. `options` are passed to `git diff`."""
    commits = await load_run_commits(project, [run])
    return await commits.object_store.get_diff(commits.base_commits[0], commits.tip_commit, *options)


async def get_run_patch(project: Project, run: Run) -> bytes:
    """Return the run's diff byte for byte, as `git apply` needs it."""
    commits = await load_run_commits(project, [run])
    git = commits.object_store.git
    result = await git.run_command_async("diff", "--binary", commits.base_commits[0], commits.tip_commit)
    return result.stdout


async def get_apply_summary(project: Project, run: Run) -> str:
    """Count the files and lines that `run` and the runs that it builds on change, except those already at HEAD."""
    lineage = get_run_lineage(project, run)
    run_commits = await load_run_commits(project, lineage)
    object_store, old_commit, new_commit = run_commits.object_store, run_commits.base_commits[0], run_commits.tip_commit
    merge_base = old_commit
    if run.applied_commit in run_commits.base_commits:
        old_commit = run.applied_commit
    if not lineage[0].head and (head_commit := await project.repository.resolve_commit("HEAD")):
        common_commit = await object_store.git("merge-base", head_commit, new_commit, allowed_exit_codes=(0, 1))
        if common_commit and await run_commits.is_ancestor(merge_base, common_commit):
            merge_base = common_commit
        with suppress(UserError):  # `apply` reports the conflict
            old_commit, new_commit = head_commit, await run_commits.build_merged_tree(head_commit, merge_base)
    return (await object_store.get_diff(old_commit, new_commit, "--shortstat")).strip() or "no file changed"


async def apply_run(
    project: Project,
    run: Run,
    *,
    squash: bool = False,
    can_prompt: bool = False,
    config_path: Path | None = None,
    on_progress: ProgressCallback = lambda _: None,
) -> str:
    """Merge the run's branch into the user's branch, and return a message for the user.

    A run that started with --include-dirty is written to the working files instead. With `can_prompt`, the signing
    program may use the terminal. On `UserError`, nothing has changed unless its message says so.
    """
    # The copy has no cached git config or attributes, which the user may have changed since this process started.
    project = replace(project, repository=replace(project.repository))
    repository = project.repository
    status_note = "" if run.status == "done" else f" The run is {run.status}, so this is only what has landed."
    async with acquire_apply_lock(repository) as lock_fd:
        # HEAD is read under the lock, because the git of a killed `apply` may move it until then.
        head_commit = await repository.resolve_commit("HEAD")
        if not head_commit or not repository.is_git_repository:
            raise UserError(f"{repository.root} has no branch to apply the run to.")
        lineage = get_run_lineage(project, run)
        run_commits = await load_run_commits(project, lineage)
        updater = WorkingTreeUpdater(run_commits.object_store, lock_fd)
        await updater.roll_back()
        operation = _ApplyOperation(project, run, run_commits, head_commit, updater, lock_fd, config_path, on_progress)
        try:
            if lineage[0].head:
                message = f"Your working files already have all of {run.branch}."
                if await operation.update_working_files():
                    message = f"Wrote what {run.branch} added into your working files, uncommitted.{status_note}"
            elif commit := await operation.update_branch(squash=squash, can_prompt=can_prompt):
                message = f"Applied {run.branch}. Your branch is now at {commit[:10]}.{status_note}"
            else:
                message = f"Your branch already has all of {run.branch}."
            with suppress(OSError, sqlite3.Error):  # a full disk must not hide that the files have changed
                await project.workspace.update_row(run, applied_commit=run_commits.tip_commit)
            return message
        finally:
            if not updater.has_journal:  # a later rollback needs the commit
                with suppress(GitError, OSError):  # this must not hide the result, and `clean` removes the ref too
                    await repository.git("update-ref", "-d", operation.pending_ref)


async def allow_registry_credentials(project: Project, run: Run, revision: str) -> str:
    """Let setup use the user's registry logins with the dependency files at `revision`. Returns a message."""
    commit = await project.repository.resolve_commit(revision)
    if not commit:
        raise UserError(f"There is no commit {revision!r}. Copy it from the message in `cockpit status`.")
    await trust_dependencies(GitObjectStore(project.repository), commit)
    # An empty command increments `Run.command_count`, which makes a running PM retry the halted flows.
    await execute_command(project.workspace, run.key, lambda _transaction, _run_id: None)
    return f"Setup may use your registry logins on {commit[:12]}. If the run has stopped: cockpit --resume {run.key}"


@dataclass
class _ApplyOperation:
    """One `apply`, which holds the lock `lock_fd`."""

    project: Project
    run: Run
    run_commits: RunCommits
    head_commit: str
    updater: WorkingTreeUpdater
    lock_fd: int
    config_path: Path | None
    on_progress: ProgressCallback

    @property
    def pending_ref(self) -> str:
        """The ref that keeps the commit being applied from `git gc --prune=now`."""
        return format_run_ref(self.run.key, "apply")

    async def update_working_files(self) -> bool:
        """Write the run's changes to the working files, and return whether any file changed."""
        object_store, base_commit = self.run_commits.object_store, self.run_commits.base_commits[0]
        copied_paths = self._load_config().project.copy_
        async with snapshot_working_files(object_store, self.head_commit, copied_paths) as working_files:
            merged_tree = await self.run_commits.build_merged_tree(working_files.commit, base_commit)
            merged = await object_store.create_snapshot(merged_tree, working_files.commit, "Applied")
            if not merged.is_empty:
                await self._set_pending_ref(merged.commit)
                await self._require_passing_checks(merged)
                await working_files.update_to_commit(self.updater, merged.commit)
        return not merged.is_empty

    async def update_branch(self, *, squash: bool, can_prompt: bool) -> str | None:
        """Move the user's branch, and return its new commit, or None if it already has the run's changes."""
        object_store, head_commit, run_commits = self.run_commits.object_store, self.head_commit, self.run_commits
        if await is_signing_enabled(object_store):
            run_commits = await run_commits.substitute_signed_copies(head_commit)
        commit = await run_commits.build_branch_commit(
            head_commit, partial(self._build_message, squash=squash), squash=squash
        )
        if commit == head_commit:
            return None
        await self._set_pending_ref(commit)
        await require_no_dirty_overlap(object_store, head_commit, commit)
        merged = Snapshot(commit=commit, base=head_commit)
        base_commit = run_commits.base_commits[0]
        is_rebased = base_commit != get_run_lineage(self.project, self.run)[0].base
        if is_rebased and await run_commits.is_ancestor(head_commit, base_commit):
            merged.base = base_commit  # the upstream commits may remove tests and change attributes
        if violation := await find_filter_violation(object_store, merged):
            raise UserError(f"Nothing was changed. {strip_control_characters(violation)}")
        await self._require_passing_checks(merged)
        commit = await sign_commits(object_store, commit, [head_commit, base_commit], can_prompt=can_prompt)
        await fast_forward_head(self.updater, self.project.repository.git, head_commit, commit)
        return commit

    async def _set_pending_ref(self, commit: str) -> None:
        try:
            await self.project.repository.set_ref(self.pending_ref, commit)
        except GitError as error:
            raise UserError(f"Nothing was changed. Fix the cause, then apply again.\n{error}") from None

    async def _build_message(self, tree: str, *, squash: bool) -> str:
        """Return the message of the squash or merge commit of `tree`, as the commit-msg hook edited it."""
        if squash:
            version = self.project.workspace.find_row(PlanVersion, self.run.key, str(self.run.plan_version))
            objective = version.plan.objective if version else ""
            message = await _build_squash_message(self.run_commits, self.run, objective, self.head_commit)
        else:
            message = f"Merge {self.run.branch}\n\n{textwrap.fill(format_single_line(self.run.goal, 2000), 72)}\n"
        if not has_commit_message_hook(self.project.repository):
            return message
        snapshot = await self.run_commits.object_store.create_snapshot(tree, self.head_commit, message)
        await self._set_pending_ref(snapshot.commit)
        async with self._open_validator(self.head_commit) as validator:
            return await run_commit_message_hook(validator, snapshot, message)

    async def _require_passing_checks(self, merged: Snapshot) -> None:
        """Run the checks on `merged`, unless the run has checked that tree. Failures at `merged.base` are ignored."""
        object_store, run = self.run_commits.object_store, self.run
        checked_commit, tip_commit = await self._find_checked_commit(), self.run_commits.tip_commit
        checked_tree = await object_store.get_tree(checked_commit)
        if await object_store.get_tree(merged.commit) == checked_tree:
            return
        if await object_store.get_tree(tip_commit) == checked_tree:
            self.on_progress("Your files have changed since the run started, so the checks run on the merged files.")
        else:
            self.on_progress(f"{run.branch} has changed since its checks passed, so they run again.")
        plan_checks = []
        if run.status == "done" and run.plan_version:
            plan_checks = self.project.workspace.get_row(PlanVersion, run.key, str(run.plan_version)).plan.checks
        done_checks = list_done_checks(self.project.workspace, run.key)
        async with self._open_validator(merged.base) as validator:
            policy = await add_passing_checks(validator, ValidationPolicy(plan_checks), checked_commit, done_checks)
            failure_message = await validator.find_check_failure(merged, policy)
        if failure_message:
            raise SyncRequiredError(
                f"Merged with your newer work, the run fails its checks, so nothing was changed. {failure_message}"
            )

    async def _find_checked_commit(self) -> str:
        """Return the last commit of the run's branch on which the checks passed, which precedes the user's edits."""
        repository, run, tip_commit = self.project.repository, self.run, self.run_commits.tip_commit
        if tip_commit == run.verified_commit:
            return tip_commit
        for revision in filter(None, (format_backup_tip_ref(run.key), run.verified_commit)):
            if commit := await repository.resolve_commit(revision):
                return commit
        return tip_commit  # version 0.1.0 wrote no backup ref

    @asynccontextmanager
    async def _open_validator(self, user_commit: str) -> AsyncIterator[ChangeValidator]:
        """Yield a validator with its own checkouts, so that `apply` works while another process is the PM."""
        repository = self.project.repository
        directory = prepare_checkouts_directory(repository.state_directory) / "aside" / "checkouts"
        await trust_dependencies(self.run_commits.object_store, user_commit)
        async with open_repository_services(repository, self._load_config(), self.lock_fd, directory) as services:
            try:
                yield services.create_validator(self.project.workspace, self.run)
            except RunStoppedError as error:
                raise UserError(f"Nothing was changed. {error}") from None

    def _load_config(self) -> Config:
        return load_run_config(self.project.repository.root, self.run, self.config_path)


async def _build_squash_message(run_commits: RunCommits, run: Run, objective: str, head_commit: str) -> str:
    """Build a commit message in the style of the history of `head_commit` that lists the run's commits."""
    object_store = run_commits.object_store
    base_commit, tip_commit = run_commits.base_commits[0], run_commits.tip_commit
    style = await CommitStyle.infer_from_history(object_store, head_commit)
    log = await object_store.git.get_output_text(
        "log", "--reverse", "--first-parent", "--no-merges", "--format=%s", f"{base_commit}..{tip_commit}"
    )
    subjects = log.splitlines()
    is_only_description = len(subjects) == 1 and len(run.goal) > MAX_SUBJECT_LENGTH
    subject = style.format_subject(
        run.goal,
        await object_store.list_changed_paths(base_commit, tip_commit),
        step_kind="bug" if subjects and all(subject.startswith(("fix:", "fix(")) for subject in subjects) else "",
        proposed_subject=subjects[0] if subjects and (run.quick or is_only_description) else "",
        description=objective,
    )
    return f"{subject}\n\n{format_bullets(subjects)}\n\nCockpit-Run: {run.key}\n"
