"""Removal of checkouts, caches, conversations, snapshots and logs. Branches and rows are never removed."""

from functools import partial
from pathlib import Path

from cockpit_tui.filesystem import remove_path
from cockpit_tui.operations.output_compaction import truncate_agent_output
from cockpit_tui.operations.run_refresh import refresh_runs
from cockpit_tui.process.layout import USER_CHECKOUTS_NAME, list_checkouts, remove_checkout_links
from cockpit_tui.project import Project, ProjectLockedError
from cockpit_tui.records.keys import format_backup_tip_ref, format_run_ref
from cockpit_tui.records.rows import Dispatch, Run, Task
from cockpit_tui.repo.working_tree_update import ApplyLockedError, acquire_apply_lock
from cockpit_tui.workers.conversations import CONVERSATIONS_DIRECTORY_NAME
from cockpit_tui.workspace.reader import WorkspaceReader


async def clean_project(project: Project, *, force: bool) -> str:
    """Free disk space, and return a message for the user. Only `force` removes work that never landed."""
    try:
        async with project.acquire_pm_lock(), acquire_apply_lock(project.repository):
            await refresh_runs(project)
            removed_checkout_count, kept_directory_count = _remove_directories(project, force=force)
            removed_ref_count, kept_ref_count = await _remove_snapshot_refs(project, force=force)
            if force:
                await _remove_finished_run_data(project)
    except ApplyLockedError:
        return "An apply is in progress, so its checkouts and the snapshots are kept. Clean again when it has ended."
    except ProjectLockedError:
        return "A run is in progress, so its checkouts and snapshots are kept. Clean again when it has ended."
    message = f"Removed {removed_checkout_count} checkouts and {removed_ref_count} snapshots."
    if force:
        message += " Removed the logs and briefs of finished runs."
    if kept_count := kept_directory_count + kept_ref_count:
        message += f" Kept {kept_count} with work that never landed: `cockpit clean --force` removes those too."
    return message


def _remove_directories(project: Project, *, force: bool) -> tuple[int, int]:
    """Remove checkouts and caches. Returns the number of checkouts removed, and the number of directories kept."""
    state_directory = project.repository.state_directory
    checkouts = list_checkouts(state_directory)
    removable_checkouts = [checkout for checkout in checkouts if force or not _has_unlanded_work(project, checkout)]
    git_backups = list((state_directory / "aside").glob("*/*"))  # repositories that agents created or committed to
    removable_backups = git_backups if force else []
    caches = [state_directory / name for name in ("caches", "results", CONVERSATIONS_DIRECTORY_NAME)]
    for path in (*removable_checkouts, *removable_backups, *caches):
        remove_path(path)
    remove_checkout_links(state_directory)
    kept_count = len(checkouts) - len(removable_checkouts) + len(git_backups) - len(removable_backups)
    if not kept_count:
        _remove_object_mirror(project, force=force)
    return len(removable_checkouts), kept_count


def _has_unlanded_work(project: Project, checkout: Path) -> bool:
    if checkout.parent.name != USER_CHECKOUTS_NAME:
        return (checkout / "lease").exists()
    rows = project.workspace.select_fields(Task, ["$.takeover.directory_name", "$.worker"], status="done")
    return (checkout.name, "user") not in map(tuple, rows)


def _remove_object_mirror(project: Project, *, force: bool) -> None:
    """Remove Cockpit's object directory, unless a run that can continue may have a commit only there."""
    final_statuses = ("done", "cancelled", "failed") if force else ("done", "cancelled")
    if all(run.status in final_statuses for run in project.workspace.list_rows(Run)):
        project.repository.object_publisher.repair_run_refs()
        mirror_directory = project.repository.mirror_directory
        remove_path(mirror_directory / "info")  # first, so that no record of an import outlives its objects
        remove_path(mirror_directory)


async def _remove_snapshot_refs(project: Project, *, force: bool) -> tuple[int, int]:
    """Delete snapshot refs. Returns the number deleted and the number kept."""
    git = project.repository.git
    listing = await git("for-each-ref", "--format=%(objectname) %(refname)", "refs/cockpit")
    runs = project.workspace.list_rows(Run)
    base_commits = {run.base for run in runs}  # `diff` and `apply` need these
    refs = {ref for commit, ref in map(str.split, listing.splitlines()) if commit not in base_commits}
    refs -= {format_backup_tip_ref(run.key) for run in runs}
    removable_refs = refs if force else refs & _list_landed_snapshot_refs(project.workspace)
    await git("update-ref", "--stdin", stdin="".join(f"delete {ref}\n" for ref in removable_refs))
    return len(removable_refs), len(refs) - len(removable_refs)


async def _remove_finished_run_data(project: Project) -> None:
    """Remove each finished run's logs, briefs and long outputs, and the backup ref of a deleted branch."""
    truncated_count = 0
    for run in project.workspace.list_rows(Run, status=("done", "failed", "cancelled")):
        if not project.workspace.count_rows(Dispatch, run=run.key, status="running"):  # recovery reads their logs
            remove_path(project.workspace.directory / "logs" / run.key)
            truncated_count += await project.workspace.run_transaction(partial(truncate_agent_output, run_id=run.key))
        if run.deleted_branch_notice:
            await project.repository.git("update-ref", "-d", format_backup_tip_ref(run.key))
    if truncated_count:
        project.workspace.compact_database()


def _list_landed_snapshot_refs(reader: WorkspaceReader) -> set[str]:
    """List the ref of each done task's last verified snapshot. Its other snapshots hold changes that did not land."""
    done_tasks = set(reader.select_fields(Task, ["run", "key"], status="done"))
    verified_dispatches = reader.select_fields(Dispatch, ["run", "task", "key"], verified=True)
    refs_by_task = {
        (run_id, task_key): format_run_ref(run_id, dispatch_key)
        for run_id, task_key, dispatch_key in verified_dispatches
        if (run_id, task_key) in done_tasks
    }
    return set(refs_by_task.values())
