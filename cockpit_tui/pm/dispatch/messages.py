"""Relaying the user's new notes and constraints to the agent of a running dispatch."""

import asyncio
from functools import partial

from cockpit_tui.pm.context import RunContext
from cockpit_tui.records.dispatch import DispatchRequest
from cockpit_tui.records.rows import Run, Task
from cockpit_tui.records.text import format_bullets, format_sections
from cockpit_tui.workspace.transaction import Transaction

POLL_INTERVAL_SECONDS = 0.25
USER_PRECEDENCE_NOTICE = "The user's latest word overrides the plan and any earlier instruction."


def mark_messages_read(transaction: Transaction, task: Task) -> None:
    """Record that the author of the work has received the notes of the row `task`, unless there are newer ones."""
    stored_task = transaction.get_row(Task, task.run, task.key)
    if stored_task.notes == task.notes:
        transaction.update_row(stored_task, has_unread_message=False)


async def relay_messages(
    context: RunContext, request: DispatchRequest, run: Run, task: Task | None, *, is_author: bool
) -> None:
    """Send each note and constraint that the rows `run` and `task` lack to the agent of `request`, until cancelled."""
    while True:
        await asyncio.sleep(POLL_INTERVAL_SECONDS)
        latest_run = context.run
        if (latest_run.command_count, latest_run.constraints) == (run.command_count, run.constraints):
            continue
        latest_task = task and context.workspace.get_row(Task, task.run, task.key)
        notes = latest_task.notes[len(task.notes) :] if task and latest_task else []
        text = format_sections(
            ("New constraints", format_bullets(item for item in latest_run.constraints if item not in run.constraints)),
            ("New from the user", format_bullets(notes)),
        )
        executor = context.worker_services.executor
        if not text or await executor.send_message(request, f"{text}\n\n{USER_PRECEDENCE_NOTICE}"):
            run, task = latest_run, latest_task
            if is_author and task and notes:
                await context.workspace.run_transaction(partial(mark_messages_read, task=task))
