"""Learning the allowlist from the setup and the checks, at a commit that the user wrote."""

import hashlib
from collections.abc import Awaitable, Callable
from pathlib import PurePosixPath

from cockpit_tui.checkouts.command_runner import CommandResult
from cockpit_tui.checkouts.registry_probes import PROBES_BY_PROGRAM
from cockpit_tui.pm.context import RunContext
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.keys import SANDBOX_DECISION_KEY
from cockpit_tui.records.rows import Decision, Run
from cockpit_tui.repo.repository import Repository

_AGENT_COMMIT_PATTERN = "^(Cockpit-[A-Za-z]+: |Snapshot refs/cockpit/|Merge .* into cockpit/)"


async def run_baseline_and_learn_hosts(context: RunContext, run_baseline: Callable[[], Awaitable[None]]) -> None:
    """Call `run_baseline` if the run has no baseline, and learn the hosts of the user's commit if they are unknown.

    Raises `UserError` if a check passes only with the open network.
    """
    run, allowlist = context.run, context.repository_services.command_runner.sandbox.allowlist
    needs_baseline = run.baseline_seconds is None
    is_needed = allowlist.is_enabled and (needs_baseline or not allowlist.stored.base_digest)
    commit = await _find_trusted_base(context, run) if is_needed else None
    digest = hashlib.sha256(repr((commit, run.setup, run.checks)).encode()).hexdigest()
    is_baseline_trusted = needs_baseline and commit == context.merge_queue.tip_commit
    if commit and (is_baseline_trusted or digest != allowlist.stored.base_digest):
        allowlist.update_stored(base_digest="")  # so that a resume learns again, unless this completes
        runner = context.validator.check_runner
        with allowlist.learn_hosts() as learned_hosts:
            if is_baseline_trusted:
                await run_baseline()
                results = [await runner.get_cached_result(commit, command) for command in context.run.checks]
            else:
                results = [await runner.run_check(commit, command) for command in run.checks]
                await runner.run_setup(commit)
        allowlist.update_stored(check_hosts=learned_hosts.entries)
        if learned_hosts.entries and not run.allow_red_base:
            await _require_confined_results(context, commit, results)
        if not allowlist.stored.setup_hosts and context.config.project.setup != "":
            await _probe_project_registries(context, commit)
        allowlist.update_stored(base_digest=digest)
    if needs_baseline and not is_baseline_trusted:
        await run_baseline()


async def record_sandbox_limits(context: RunContext) -> None:
    """Tell the user, once for each run, what this system does not let the sandbox confine."""
    limits = context.repository_services.command_runner.launcher.describe_sandbox_limits()
    if limits and not context.workspace.find_row(Decision, context.run_id, SANDBOX_DECISION_KEY):
        title, _, body = limits.partition("\n")
        decision = Decision(run=context.run_id, key=SANDBOX_DECISION_KEY, source="PM", title=title, body=body)
        await context.workspace.add_row(decision)


async def _find_trusted_base(context: RunContext, run: Run) -> str | None:
    """Return the base of the first run that `run` builds on or, if an agent wrote that, the user's latest ancestor."""
    while run.parent:
        run = context.workspace.get_row(Run, run.parent, run.parent)
    head_commit = run.head or run.base
    commit = await find_user_commit(context.repository, head_commit)
    return run.base if commit == head_commit else commit


async def find_user_commit(repository: Repository, commit: str) -> str | None:
    """Return `commit` or, if an agent wrote it, its latest ancestor that no agent wrote."""
    options = ("-1", "--first-parent", "--extended-regexp", "--invert-grep", f"--grep={_AGENT_COMMIT_PATTERN}")
    return await repository.git("rev-list", *options, commit, allowed_exit_codes=(0, 128)) or None


async def _require_confined_results(context: RunContext, commit: str, open_results: list[CommandResult | None]) -> None:
    """Run the checks again under the allowlist, and raise `UserError` if one does worse than in `open_results`."""
    runner = context.validator.check_runner
    for command, open_result in zip(context.run.checks, open_results, strict=True):
        result = await runner.run_check(commit, command)
        if open_result and _has_regressed(open_result, result) and not result.blocked_hosts:  # it may be flaky
            result = await runner.run_check(commit, command)
        if open_result and _has_regressed(open_result, result):
            raise UserError(
                f"A check passes at the base only with the open network: {result.format_summary()}\n"
                "Nothing was spent. Add its hosts to `hosts` under [sandbox]. If its ports change with every run, as "
                'those of containers do, add "localhost" there, or set `network = "open"`.'
            )


def _has_regressed(open_result: CommandResult, confined_result: CommandResult) -> bool:
    def list_passed_tests(result: CommandResult) -> set[str]:
        return {name for name, outcome in (result.tests or {}).items() if outcome == "passed"}

    has_lost_tests = len(list_passed_tests(confined_result)) < len(list_passed_tests(open_result))
    return has_lost_tests or (open_result.has_passed and not confined_result.has_passed)


async def _probe_project_registries(context: RunContext, commit: str) -> None:
    file_names = {PurePosixPath(path).name for path in await context.object_store.list_files(commit)}
    programs = [name for name, probe in PROBES_BY_PROGRAM.items() if file_names.intersection(probe.manifest_names)]
    await context.repository_services.command_runner.probe_registries(programs)
