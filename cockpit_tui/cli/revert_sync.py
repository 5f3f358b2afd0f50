"""Commands that change the run's branch. The running PM executes them or, if there is none, this process does."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from cockpit_tui.cli.common import RunTarget, add_task_argument, create_run_command
from cockpit_tui.cli.output import EXIT_CODES, print_output

if TYPE_CHECKING:
    from cockpit_tui.workspace.transaction import Transaction

POLL_INTERVAL_SECONDS = 0.1


@create_run_command("revert")
@add_task_argument()
async def revert_task(target: RunTarget, task: str) -> None:
    """Undo TASK's commit on the run's branch, through the checks."""
    from cockpit_tui.commands.run_control import get_landed_task, get_task, request_revert
    from cockpit_tui.pm.branch.revert import describe_revert_impact

    workspace, run = target.project.workspace, target.run
    get_landed_task(workspace, run.key, task)  # raises `UserError` if there is no commit to revert
    print_output(describe_revert_impact(workspace, run, task))
    await execute_and_wait(
        target,
        request_revert,
        task,
        is_pending=lambda: get_task(workspace, run.key, task).reverting,
        decision_source="revert",
    )
    if get_task(workspace, run.key, task).status == "done":
        sys.exit(EXIT_CODES["failed"])


@create_run_command("sync")
async def sync_branch(target: RunTarget) -> None:
    """Merge your newer commits into the run's branch, through the checks. A worker resolves conflicts."""
    from cockpit_tui.commands.run_control import request_sync
    from cockpit_tui.pm.branch.sync import branch_contains_commit, get_user_head

    repository = target.project.repository
    head_commit = await get_user_head(repository)
    await execute_and_wait(
        target, request_sync, head_commit, is_pending=lambda: bool(target.run.sync_commit), decision_source="sync"
    )
    if not await branch_contains_commit(repository, target.run, head_commit):
        sys.exit(EXIT_CODES["failed"])


async def execute_and_wait(
    target: RunTarget,
    command: Callable[[Transaction, str, str], None],
    argument: str,
    *,
    is_pending: Callable[[], bool],
    decision_source: str,
) -> None:
    """Execute `command` with `argument`, wait for the PM, and print its latest decision from `decision_source`.

    Exits with a nonzero code if the PM stops while `is_pending` is still true.
    """
    import asyncio
    import time

    from cockpit_tui.commands.run_control import execute_command, get_active_run_id
    from cockpit_tui.operations.options import RunOptions
    from cockpit_tui.operations.session import open_session
    from cockpit_tui.project import ProjectLockedError
    from cockpit_tui.records.rows import Decision

    project, run_id = target.project, target.run.key
    request_time = time.time()
    try:
        async with open_session(project, RunOptions(resume=run_id, config=target.config_path), notify=False) as engine:
            await execute_command(project.workspace, run_id, command, argument)
            await engine.run_until_idle(branch_flows_only=True)
    except ProjectLockedError:
        if run_id != get_active_run_id(project.workspace):
            raise
        await execute_command(project.workspace, run_id, command, argument)
        while is_pending() and project.find_pm_pid() and (target.run.ended or 0) < request_time:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
    if is_pending():
        print_output(f"It is not done yet, and continues when the run does.\n{target.run.detail}".strip())
        sys.exit(EXIT_CODES.get(target.run.status) or EXIT_CODES["paused"])
    decision = project.workspace.find_latest_row(Decision, run=run_id, **{"$.source": decision_source})
    assert decision
    print_output(f"{decision.title}.\n{decision.body}".strip())


COMMANDS = [revert_task, sync_branch]
