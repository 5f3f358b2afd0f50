"""Updating a run's rows after the user has reset, rebased, renamed, deleted or restored its branch."""

from dataclasses import dataclass
from typing import Any

from cockpit_tui.queries.run_status import determine_final_status
from cockpit_tui.records import keys
from cockpit_tui.records.evidence import TaskEvidence
from cockpit_tui.records.rows import Decision, RemovedLanding, Run, Task
from cockpit_tui.repo import run_branch
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.repository import Repository
from cockpit_tui.workspace.store import Workspace
from cockpit_tui.workspace.transaction import Transaction

type TaskUpdates = list[tuple[Task, dict[str, Any]]]


@dataclass(frozen=True)
class BranchLocation:
    name: str
    tip: str
    """The commit of the branch, or "" if it does not exist."""
    backup_tip: str
    """The commit to which Cockpit last moved the branch, or "" if that is not recorded."""

    @property
    def reconciled_tips(self) -> tuple[str, str] | None:
        """The value of `Run.reconciled_tips` for this location."""
        return None if self.tip == self.backup_tip != "" else (self.tip, self.backup_tip)


async def reconcile_run_branch(repository: Repository, workspace: Workspace, run_id: str) -> bool:
    """Make the rows of `run_id` describe its branch as it is now, and return whether that changed them.

    For an unchanged branch, this costs one git call. It is safe while another process is the PM.
    """
    run = workspace.get_row(Run, run_id, run_id)
    location = await locate_run_branch(repository, run)
    if (location.name, location.reconciled_tips) == (run.branch, run.reconciled_tips):
        return False
    # The PM moves the branch before it marks a task as done, so the tasks must be read before the branch.
    tasks = workspace.list_rows(Task, run=run_id, status=("done", "cancelled"))
    if tasks:
        location = await locate_run_branch(repository, run)
    updates: TaskUpdates = []
    notice = ""
    if location.tip:
        updates = await _compare_tasks(repository, run, tasks, location.tip)
    elif landed_tasks := [task for task in tasks if task.commit]:
        updates, notice = await _compare_tasks_without_branch(repository, run, landed_tasks, location.backup_tip)
    elif not run.reconciled_tips:
        return False  # the branch is not created yet, or nothing has landed on it

    def store_updates(transaction: Transaction) -> bool:
        for task, fields in updates:
            if transaction.get_row(Task, run_id, task.key).version == task.version:
                transaction.update_row(task, **fields)
        old_run = transaction.get_row(Run, run_id, run_id)
        new_run = transaction.update_row(
            old_run,
            renamed_branch="" if location.name == keys.format_run_branch(run_id) else location.name,
            reconciled_tips=location.reconciled_tips,
            deleted_branch_notice=notice,
        )
        if new_run.status in ("done", "cancelled") and any("status" in fields for _, fields in updates):
            reopened_run = new_run.model_copy(update={"status": "paused"})
            status, detail = determine_final_status(transaction, reopened_run, location.tip, [])
            transaction.update_row(new_run, status=status, detail=detail)
        return bool(updates) or (old_run.branch, old_run.branch_notice) != (new_run.branch, new_run.branch_notice)

    return await workspace.run_transaction(store_updates)


async def restore_run_branch(repository: Repository, workspace: Workspace, run: Run) -> str:
    """Recreate a renamed or deleted branch, and return its tip or "". A renamed one never moves."""
    location = await locate_run_branch(repository, run)
    branch, backup_ref = keys.format_run_branch(run.key), keys.format_backup_tip_ref(run.key)
    tip = location.tip or location.backup_tip
    if tip and not (location.tip and location.name == branch):
        await repository.set_ref(f"refs/heads/{branch}", tip, expected="", backup_ref=backup_ref)
        source = location.name if location.tip else backup_ref
        title = f"{branch} was renamed or deleted, so it is created again from {source}"
        await workspace.add_row(Decision(run=run.key, source="PM", title=title))
    elif tip and not location.backup_tip:  # version 0.1.0 wrote no backup ref
        await repository.set_ref(backup_ref, tip)
    return tip


async def locate_run_branch(repository: Repository, run: Run) -> BranchLocation:
    """Find the branch of `run`, under its original name or under the name that the user gave it."""
    original_name, backup_ref = keys.format_run_branch(run.key), keys.format_backup_tip_ref(run.key)
    names = (original_name, run.branch)
    commits_by_ref = await run_branch.read_refs(repository, [backup_ref, *(f"refs/heads/{name}" for name in names)])
    backup_tip = commits_by_ref.get(backup_ref, "")
    for name in names:
        if tip := commits_by_ref.get(f"refs/heads/{name}"):
            return BranchLocation(name, tip, backup_tip)
    is_known_deleted = run.reconciled_tips == ("", backup_tip)
    if not is_known_deleted and (
        new_name := await run_branch.find_renamed_branch(repository, original_name, backup_tip)
    ):
        return BranchLocation(new_name, await repository.resolve_commit(f"refs/heads/{new_name}") or "", backup_tip)
    return BranchLocation(original_name, "", backup_tip)


def build_reverted_task_fields(task: Task, detail: str) -> dict[str, Any]:
    """Return the row update for a `task` whose change is no longer on the branch."""
    return {
        "status": "cancelled",
        "detail": detail,
        "revision": task.revision + 1,
        "commit": None,
        "squash_commit": None,
        "snapshot": None,
        "pattern_state": {},
        "failure_message": "",
        "reviewed_by": "",
        "evidence": TaskEvidence(),
        "held_change": None,
    }


async def _compare_tasks_without_branch(
    repository: Repository, run: Run, landed_tasks: list[Task], backup_tip: str
) -> tuple[TaskUpdates, str]:
    """Return the updates and the notice for a deleted branch. Tasks that the user merged first remain done."""
    notice = f"The branch {keys.format_run_branch(run.key)} has been deleted."
    if backup_tip and (containing_ref := await run_branch.find_containing_ref(repository, backup_tip)):
        return [], f"{notice} Its commits are on {containing_ref}."
    head = await repository.resolve_commit("HEAD") or run.base
    squash_pattern = f"--grep=^Cockpit-Run: {run.key}$"
    if await repository.git("rev-list", "-1", "--ignore-missing", squash_pattern, head, f"^{run.base}"):
        return [], f"{notice} It was applied to your branch as one commit."
    if backup_tip:
        notice += f" To restore it: git branch {keys.format_run_branch(run.key)} {keys.format_backup_tip_ref(run.key)}"
    return await _compare_tasks(repository, run, landed_tasks, head), notice


async def _compare_tasks(repository: Repository, run: Run, tasks: list[Task], tip: str) -> TaskUpdates:
    """Return an update for each of `tasks` whose commit was removed from `tip`, rewritten, or restored."""
    commits = {commit for task in tasks for commit in (task.commit, task.squash_commit) if commit}
    existing_commits = await run_branch.list_existing_commits(repository, commits)
    unreachable_commits = await run_branch.list_unreachable_commits(repository, existing_commits, tip)
    reachable_commits = set(existing_commits).difference(unreachable_commits)
    missing_tasks = [
        task for task in tasks if task.commit and not reachable_commits & {task.commit, task.squash_commit}
    ]
    removed_tasks = [(task, landing) for task in tasks if (landing := task.restorable_landing)]
    if not missing_tasks and not removed_tasks:
        return []

    # A rebase changes a commit's id, and keeps its trailer.
    object_store = GitObjectStore(repository)
    log = await object_store.git("log", run_branch.COMMIT_AND_TRAILER_FORMAT, "--ignore-missing", tip, f"^{run.base}")
    commits_by_trailer = {fields[1]: fields[0] for fields in map(str.split, log.splitlines()) if len(fields) == 2}
    updates: TaskUpdates = []
    for task, landing in removed_tasks:
        if commit := commits_by_trailer.get(keys.format_task_trailer(run.key, task.key, landing.revision)):
            fields = {"status": "done", "detail": "", "commit": commit, "removed_landing": None}
            updates.append((task, fields | dict(landing)))
    tasks_by_commit = {}
    for task in missing_tasks:
        if commit := commits_by_trailer.get(keys.format_task_trailer(run.key, task.key, task.revision)):
            updates.append((task, {"commit": commit, "squash_commit": None}))
        else:
            tasks_by_commit[task.commit] = task

    # A squash drops or combines trailers, so the remaining commits are compared by content.
    old_commits = [commit for commit in unreachable_commits if commit in tasks_by_commit]
    if old_commits:
        refs = "".join(f"update {keys.format_landed_commit_ref(run.key, commit)} {commit}\n" for commit in old_commits)
        await repository.git("update-ref", "--stdin", stdin=refs)
    squashed_commits = await run_branch.find_squashed_commits(object_store, old_commits, tip)
    for task in tasks_by_commit.values():
        if task.commit in squashed_commits:
            updates.append((task, {"squash_commit": tip}))
        else:
            landing = RemovedLanding(revision=task.revision, reviewed_by=task.reviewed_by, evidence=task.evidence)
            detail = f"its commit {task.commit} is no longer on the branch"
            updates.append((task, build_reverted_task_fields(task, detail) | {"removed_landing": landing}))
    return updates
