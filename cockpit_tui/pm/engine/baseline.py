"""The first stage of a run: the checks at the base, which stop the run before it spends unless they can gate."""

import json

from cockpit_tui.checkouts.detection import DetectedCommands, detect_project_commands
from cockpit_tui.checks.baseline import (
    ACCEPTED_EXCLUSIONS_FILE_NAME,
    Baseline,
    format_sandbox_exclusions,
    read_accepted_exclusions,
    run_baseline,
)
from cockpit_tui.checks.commit_message import find_commit_message_hook_error
from cockpit_tui.filesystem import write_text_atomically
from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.detected_checks import adopt_base_checks
from cockpit_tui.queries.excluded_tests import describe_excluded_tests
from cockpit_tui.records.errors import ExcludedTestsError, UserError
from cockpit_tui.records.rows import Decision, PlanVersion, Run
from cockpit_tui.records.text import format_single_line


async def establish_baseline(context: RunContext, run: Run) -> None:
    """Run the checks at the branch's tip, and store the result in `run`. Raise `UserError` if the run must stop."""
    await context.set_run_detail("running the checks at the base")
    validator, tip = context.validator, context.merge_queue.tip_commit
    is_detected = context.config.project.checks is None
    detected = await detect_project_commands(context.object_store, tip) if is_detected else DetectedCommands()
    baseline = await run_baseline(validator, tip, detected)
    error = baseline.error
    if not (error or run.allow_red_base):
        error = await find_commit_message_hook_error(validator, tip)
    if not error and (version := context.workspace.find_latest_row(PlanVersion, run=run.key)):
        step_checks = (check for step in version.plan.steps for check in (*step.checks, step.item_check))
        error = await validator.find_missing_runner_error(tip, [*version.plan.checks, *step_checks])
    exclusion_error = _find_exclusion_error(context, run, baseline)
    run = await context.workspace.update_row(run, red_base=bool(error), excluded_tests=baseline.excluded_tests)
    spending = "Nothing more was spent." if run.dispatch_count else "Nothing was spent."
    if error:
        message = "\n".join(filter(None, [error, exclusion_error]))
        raise UserError(f"{message}\n{spending} Fix it or, if that is the goal, add --allow-red-base.")
    if exclusion_error:
        raise ExcludedTestsError(
            f"{exclusion_error}\n{spending} Change the config or, to continue without these tests, add "
            "--leave-tests-excluded. That is remembered for this repository."
        )
    await adopt_base_checks(context, detected, baseline)
    run = context.run
    seconds = sum(result.seconds for command, result in baseline.results.items() if command not in run.detected_checks)
    run = await context.workspace.update_row(run, baseline_seconds=seconds, detail="")
    if run.excluded_tests:  # the title is a line of batch output, with or without --json
        test_list = format_single_line(", ".join(run.excluded_tests[:50]), 150)
        title = f"Tests excluded at the base ({len(run.excluded_tests)}): {test_list}"
        body = "\n".join(describe_excluded_tests(run))
        await context.workspace.add_row(Decision(run=run.key, source="PM", title=title, body=body))
    validator.check_runner.timeout_seconds = context.repository_services.get_check_timeout_seconds(run)


def _find_exclusion_error(context: RunContext, run: Run, baseline: Baseline) -> str | None:
    """Describe the tests that the sandbox probably excludes, except those that the user has left excluded."""
    state_directory = context.repository.state_directory
    accepted_tests = read_accepted_exclusions(state_directory)
    if context.leave_tests_excluded and baseline.sandbox_hints:
        accepted_tests.update(baseline.sandbox_hints)
        write_text_atomically(state_directory / ACCEPTED_EXCLUSIONS_FILE_NAME, json.dumps(sorted(accepted_tests)))
    return None if run.allow_red_base else format_sandbox_exclusions(baseline, accepted_tests)
