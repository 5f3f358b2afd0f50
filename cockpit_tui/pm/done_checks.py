"""A done task stays done: its checks run again on the final tree, on a revert, on a sync and on an apply."""

from dataclasses import replace

from cockpit_tui.checks.validation import ChangeValidator, ValidationPolicy
from cockpit_tui.commands.done_checks import DoneCheck
from cockpit_tui.concurrency import gather_results
from cockpit_tui.records.dispatch import Snapshot


async def find_done_check_failures(
    validator: ChangeValidator, commit: str, checks: list[DoneCheck]
) -> list[tuple[DoneCheck, str]]:
    """Run `checks` on `commit`, each distinct one once, and return those that fail with their messages."""
    snapshot = Snapshot(commit=commit, base=commit)
    distinct_checks = {(check.command, *check.items): check for check in checks}
    messages = await gather_results(
        *(
            validator.find_check_failure(
                snapshot, _add_checks(ValidationPolicy(), [check]), include_project_checks=False
            )
            for check in distinct_checks.values()
        )
    )
    message_by_key = dict(zip(distinct_checks, messages, strict=True))
    return [(check, message) for check in checks if (message := message_by_key[check.command, *check.items])]


async def add_passing_checks(
    validator: ChangeValidator, policy: ValidationPolicy, tip_commit: str, checks: list[DoneCheck]
) -> ValidationPolicy:
    """Return `policy` with the `checks` that pass on `tip_commit`. One that fails there is left to the verification."""
    failing_ids = {check.id for check, _ in await find_done_check_failures(validator, tip_commit, checks)}
    return _add_checks(policy, [check for check in checks if check.id not in failing_ids])


def _add_checks(policy: ValidationPolicy, checks: list[DoneCheck]) -> ValidationPolicy:
    return replace(
        policy,
        step_checks=[*policy.step_checks, *(check.command for check in checks if not check.items)],
        item_checks=[*policy.item_checks, *((check.command, item) for check in checks for item in check.items)],
    )
