"""Eight processes that write one workspace concurrently. As a script, it prints their contention counts as JSON.

Each process handles tasks as the engine does: it starts one and increments the run's dispatch count, adds a report
and a note, then finishes the task and increments the run's cost. For one task in five, it also edits one of ten
shared notes as a user does, with `save_row_if_unchanged`, and retries after a version conflict.
"""

import asyncio
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from cockpit_tui.records.plan import Step
from cockpit_tui.records.rows import Idea, Knowledge, Report, Run, Task
from cockpit_tui.workspace.store import Workspace
from cockpit_tui.workspace.transaction import Transaction, VersionConflictError

WRITER_COUNT = 8
SHARED_NOTE_COUNT = 10


async def run_writer(directory, writer_index, task_count):
    """Write `task_count` tasks to the workspace in `directory`, and print this writer's counts."""
    workspace, rng, counts = Workspace(directory), random.Random(writer_index), Counter()
    await workspace.add_row(Run(run="r1", key="r1", goal="Write", base="", budget_usd=1))
    for note_index in range(SHARED_NOTE_COUNT):
        await workspace.add_row(Knowledge(run="r1", key=str(note_index), title="Shared"))
    print(flush=True)
    sys.stdin.read()  # A barrier: the parent closes stdin once every writer is ready.

    async def advance_task(task, status, counter_field):
        run = workspace.get_row(Run, "r1", "r1")

        def update_rows(transaction):
            counts["stale"] += transaction.get_row(Run, "r1", "r1").version != run.version
            transaction.update_row(run, **{counter_field: lambda count: count + 1})
            transaction.update_row(task, status=status)

        await workspace.run_transaction(update_rows)

    async def append_to_note(note_key, line):
        while True:
            note = workspace.get_row(Knowledge, "r1", note_key)
            note.body += f"{line}\n"
            counts.update(["writes", "saves"])
            try:
                return await workspace.run_transaction(partial(Transaction.save_row_if_unchanged, row=note))
            except VersionConflictError:
                counts["conflicts"] += 1

    for task_index in range(task_count):
        key = f"{writer_index}-{task_index}"
        task = await workspace.add_row(Task(run="r1", key=key, step=Step(step_id=key, action="Work")))
        await advance_task(task, "running", "dispatch_count")
        report = Report(run="r1", name="all", title="All", body=key)
        await workspace.run_transaction(partial(Transaction.add_report_version, report=report))
        await workspace.add_row(Idea(run="r1", title=key))
        await advance_task(task, "done", "cost_usd")
        counts["writes"] += 5
        if rng.random() < 0.2:
            await append_to_note(str(rng.randrange(SHARED_NOTE_COUNT)), key)
    await workspace.close()
    print(json.dumps(counts))


def run_concurrent_writers(directory, task_count):
    """Return the total counts of `writes`, `saves` of notes, version `conflicts` and updates from a `stale` row."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [
        subprocess.Popen([sys.executable, __file__, directory, str(writer_index), str(task_count)], **pipes)
        for writer_index in range(WRITER_COUNT)
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    counts = Counter()
    for writer in writers:
        with writer:
            counts.update(json.load(writer.stdout))
    return counts


if __name__ == "__main__" and sys.argv[1:]:
    asyncio.run(run_writer(Path(sys.argv[1]), *map(int, sys.argv[2:])))
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_directory:
        print(json.dumps(run_concurrent_writers(scratch_directory, 250)))
