"""The checks of a run's done tasks, which must keep passing unless they are accepted as obsolete."""

from typing import NamedTuple

from cockpit_tui.records import keys
from cockpit_tui.records.errors import UserError, format_suggestion
from cockpit_tui.records.evidence import TestChange, format_test_id
from cockpit_tui.records.rows import Memo, Task
from cockpit_tui.workspace.reader import WorkspaceReader
from cockpit_tui.workspace.transaction import Transaction


class DoneCheck(NamedTuple):
    task_key: str
    command: str
    items: list[str]
    """The items of a fan-out's `item_check`. Empty for any other check."""

    @property
    def id(self) -> str:
        return format_test_id(f"check of task {self.task_key}: {self.command}")


def list_task_checks(reader: WorkspaceReader, task: Task) -> list[DoneCheck]:
    """Return the checks of the done `task`, except those that were accepted as obsolete."""
    checks = [DoneCheck(task.key, command, []) for command in task.step.checks]
    if task.step.item_check:
        memo_key = keys.join_key(keys.format_turn_prefix(task, task.turn), keys.ITEMS_MEMO_NAME)
        memo = reader.find_row(Memo, task.run, memo_key)
        if items := memo.value if memo else task.step.items:
            checks.append(DoneCheck(task.key, task.step.item_check, items))
    accepted_ids = {change.id for change in task.evidence.test_changes}
    return [check for check in checks if check.id not in accepted_ids]


def list_done_checks(reader: WorkspaceReader, run_id: str) -> list[DoneCheck]:
    """Return the checks of every done task. Only the tasks that have a check are loaded."""
    fields = ["key", "$.step.checks[0]", "$.step.item_check"]
    rows = reader.select_fields(Task, fields, run=run_id, status="done", dropped=False)
    tasks = (reader.get_row(Task, run_id, key) for key, check, item_check in rows if check or item_check)
    return [check for task in tasks for check in list_task_checks(reader, task)]


def accept_obsolete_checks(transaction: Transaction, task: Task, names: tuple[str, ...]) -> None:
    """Stop running the checks `names` of the done `task`. A name is a check's command or its id."""
    checks = list_task_checks(transaction, task)
    ids_by_name = {name: check.id for check in checks for name in (check.command, check.id)}
    if unknown_names := [name for name in names if name not in ids_by_name]:
        suggestion = format_suggestion(unknown_names[0], [check.command for check in checks])
        raise UserError(f"Task {task.key} is done, and has no check {unknown_names[0]!r}. {suggestion}")
    changes = [
        TestChange(id=check_id, kind="obsolete_check", reason="The user allowed it.", accepted_by="user")
        for check_id in dict.fromkeys(ids_by_name[name] for name in names)
    ]
    transaction.update_row(task, evidence=task.evidence.add_test_changes(changes))
