"""Keeping task rows consistent with the run's branch. A commit's trailer names its task, so git is the record."""

import textwrap
import time
from urllib.parse import unquote

from cockpit_tui.queries.tasks import list_task_keys
from cockpit_tui.records.answers import WorkAnswer
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.keys import TASK_TRAILER_KEY, format_task_trailer
from cockpit_tui.records.review import REVIEW_KIND
from cockpit_tui.records.rows import Run, Task
from cockpit_tui.records.text import strip_control_characters
from cockpit_tui.repo.commit_style import CommitStyle
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.run_branch import COMMIT_AND_TRAILER_FORMAT
from cockpit_tui.workspace.store import Workspace
from cockpit_tui.workspace.transaction import Transaction


async def build_commit_message(
    object_store: GitObjectStore, run: Run, task: Task, snapshot: Snapshot, answer: WorkAnswer, kind: str
) -> str:
    """Return the commit message for `task` of `kind`, in the style of the history that `run` started from."""
    action = strip_control_characters(task.step.action)
    style = await CommitStyle.infer_from_history(object_store, run.head or run.base)
    changed_paths = await object_store.list_changed_paths(snapshot.base, snapshot.commit)
    # The action of a request for changes quotes the user's comments, and does not describe the change.
    subject = style.format_subject(
        "" if kind == REVIEW_KIND else action,
        changed_paths,
        step_kind=kind,
        goal=run.goal,
        proposed_subject=answer.commit_subject,
        description=answer.summary,
    )
    paragraphs = [subject]
    if action.lower().removesuffix(".") not in paragraphs[0].lower():
        lines = (
            textwrap.fill(line, 72, break_long_words=False, break_on_hyphens=False) for line in action.splitlines()
        )
        paragraphs.append("\n".join(lines))
    paragraphs.append(f"{TASK_TRAILER_KEY}: {format_task_trailer(task.run, task.key, task.revision)}")
    return "\n\n".join(paragraphs) + "\n"


async def record_landings(
    workspace: Workspace, object_store: GitObjectStore, run_id: str, old_tip: str, new_tip: str
) -> None:
    """Mark as done each task that has a commit between `old_tip` and `new_tip`."""
    log = await object_store.git("log", "--first-parent", COMMIT_AND_TRAILER_FORMAT, f"{old_tip}..{new_tip}")
    lines = log.splitlines()

    def mark_tasks_done(transaction: Transaction) -> None:
        # A resume passes the whole branch, and loading each of thousands of done tasks would be slow.
        done_keys = set(list_task_keys(transaction, run_id, "done")) if len(lines) > 50 else set()
        for line in lines:
            commit, _, trailer = line.partition(f" {run_id}/")
            key, _, revision = trailer.partition("@")
            task = None if unquote(key) in done_keys else transaction.find_row(Task, run_id, unquote(key))
            if task and task.status != "done" and str(task.revision) == (revision or "1"):
                transaction.update_row(
                    task, status="done", phase=None, detail="", commit=commit, question="", ended=time.time()
                )

    await workspace.run_transaction(mark_tasks_done)
