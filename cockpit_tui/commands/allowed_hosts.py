"""Allowing hosts that the sandbox blocked."""

from collections.abc import Sequence
from pathlib import Path

from cockpit_tui.commands import run_control
from cockpit_tui.process.allowlist import add_user_hosts
from cockpit_tui.process.hosts import is_entry_allowed
from cockpit_tui.records.config import validate_host_entry
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.rows import Issue, Task
from cockpit_tui.workspace.transaction import Transaction


def allow_hosts(transaction: Transaction, run_id: str, workspace_directory: Path, hosts: Sequence[str]) -> str:
    """Allow `hosts` for the repository, reopen the tasks that wait for one, and return a confirmation message.

    Without `hosts`, allow those that the run's tasks wait for.
    """
    issues = [issue for issue in transaction.list_rows(Issue, run=run_id, status="triaged") if issue.blocked_hosts]
    try:
        entries = [validate_host_entry(host) for host in hosts]
    except ValueError as error:
        raise UserError(str(error)) from None
    entries = entries or list(dict.fromkeys(host for issue in issues for host in issue.blocked_hosts))
    if not entries:
        raise UserError("No task waits for a blocked host. Name the host: cockpit allow-host HOST[:PORT]")
    add_user_hosts(workspace_directory, entries)
    message = f"Allowed {', '.join(entries)} for this repository."
    for issue in issues:
        is_answered = any(is_entry_allowed(host, entries) for host in issue.blocked_hosts)
        if is_answered and transaction.get_row(Task, run_id, issue.task).question:
            transaction.update_row(issue, blocked_hosts=[])  # those of a closed issue count as refused
            run_control.answer_task_question(transaction, run_id, issue.task, message, approves_approach=False)
    return message
