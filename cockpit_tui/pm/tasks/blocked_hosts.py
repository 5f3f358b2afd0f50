"""Asking the user about hosts that the sandbox blocked, instead of counting the attempt that failed without them."""

from cockpit_tui.patterns.protocol import AttemptFailedError, Candidate, UserInputRequiredError
from cockpit_tui.pm.context import RunContext
from cockpit_tui.process.allowlist import MAX_HINTED_HOSTS
from cockpit_tui.process.hosts import is_entry_allowed
from cockpit_tui.records import keys
from cockpit_tui.records.rows import Dispatch, Issue, Task


class HostsBlockedError(UserInputRequiredError):
    """The task waits for the user to allow or refuse `hosts`."""

    def __init__(self, hosts: list[str]) -> None:
        super().__init__(f"The sandbox blocked {', '.join(hosts)}. Allow it?")
        self.hosts = hosts


class HostsAllowedError(AttemptFailedError):
    """The attempt failed without hosts that have been allowed since, so it is repeated and not counted."""


def attribute_failure_to_hosts(
    context: RunContext, task: Task, failure: AttemptFailedError, candidate: Candidate | None
) -> AttemptFailedError:
    """Return the error to record for `failure`. The user is asked about each host only once for a task."""
    allowlist = context.repository_services.command_runner.sandbox.allowlist
    if not allowlist.stored.blocked_hosts or isinstance(failure, UserInputRequiredError):
        return failure
    turn_prefix = keys.join_key(keys.format_turn_prefix(task, task.turn), "")
    dispatches = context.workspace.list_rows(Dispatch, run=task.run, task=task.key)
    outcomes = [row.outcome for row in dispatches if row.outcome and row.call.startswith(turn_prefix)]
    agent_hosts = [host for outcome in outcomes for host in outcome.blocked_hosts]
    # A check's result reaches this point only as its summary, whose hint names the blocked hosts.
    check_hosts = [host for host in allowlist.list_blocked_hosts() if f"allow-host {host}\n" in f"{failure}\n"]
    issues = context.workspace.list_rows(Issue, run=task.run, status="closed")
    decided_hosts = {host for issue in issues if issue.task == task.key for host in issue.blocked_hosts}
    hosts = [host for host in dict.fromkeys([*check_hosts, *agent_hosts]) if host not in decided_hosts]
    entries = allowlist.list_entries()
    if any(is_entry_allowed(host, entries) for host in hosts):
        return HostsAllowedError(str(failure))
    # An agent that delivered a change, and does not mention the host, evidently did not need it.
    has_delivered = candidate and candidate.snapshot and not candidate.snapshot.is_empty
    if has_delivered and not any(outcome.error for outcome in outcomes):
        reports = " ".join(outcome.text for outcome in outcomes)
        hosts = [host for host in hosts if host in check_hosts or host.rsplit(":", 1)[0] in reports]
    return HostsBlockedError(hosts[:MAX_HINTED_HOSTS]) if hosts else failure
