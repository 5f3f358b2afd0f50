"""Commands for the versions of the plan and of reports."""

import time

import click

from cockpit_tui.cli.common import RunTarget, create_run_command
from cockpit_tui.cli.output import print_json, print_output
from cockpit_tui.records.keys import FINAL_REPORT_NAME
from cockpit_tui.records.text import format_single_line

_add_version_option = click.option(
    "--version", "version_number", type=int, metavar="N", help="Version N, not the newest."
)


@create_run_command("plan")
@_add_version_option
@click.option("--json", "as_json", is_flag=True, help="Print it in the format that --plan reads.")
async def show_plan(target: RunTarget, version_number: int | None, as_json: bool) -> None:
    """Show the plan."""
    from cockpit_tui.commands.user_edits import get_plan_version
    from cockpit_tui.operations.export import format_plan_markdown

    version = get_plan_version(target.project.workspace, target.run.key, version_number)
    if as_json:
        print_json(version.plan.model_dump(mode="json", exclude_defaults=True))
    else:
        print_output(format_plan_markdown(version))


@create_run_command("report")
@click.argument("name", default=FINAL_REPORT_NAME)
@_add_version_option
async def show_report(target: RunTarget, name: str, version_number: int | None) -> None:
    """Show the final report, the report NAME, or that of task NAME."""
    from cockpit_tui.commands.user_edits import get_report_version

    print_output(get_report_version(target.project.workspace, target.run.key, name, version_number).body)


@create_run_command("versions")
async def list_versions(target: RunTarget) -> None:
    """List every version of the plan and of each report."""
    from cockpit_tui.records.rows import PlanVersion, Report

    workspace, run_id = target.project.workspace, target.run.key
    # Only these fields are read, because loading each whole plan is slow for large plans.
    plan_fields = ["number", "$.created", "$.author", "status", "$.change_reason"]
    rows = [
        ("plan", number, created, f"{author}: {status}. {reason}")
        for number, created, author, status, reason in workspace.select_fields(PlanVersion, plan_fields, run=run_id)
    ]
    for report in sorted(workspace.list_rows(Report, run=run_id), key=lambda report: report.name):
        description = f"{report.source}: {report.title}"
        rows.append((format_single_line(report.name), report.number, report.created, description))
    name_width = max((len(name) for name, *_ in rows), default=0)
    for name, number, created, description in rows:
        timestamp = time.strftime("%Y-%m-%d %H:%M", time.localtime(created))
        print_output(f"{name:<{name_width}}  {number:>2}  {timestamp}  {format_single_line(description, 100)}")
    if not rows:
        print_output(f"Run {run_id} has no plan or report yet.")


@create_run_command("restore")
@click.argument("name")
@click.argument("version", type=int)
async def restore_earlier_version(target: RunTarget, name: str, version: int) -> None:
    """Make an earlier VERSION the newest. NAME is `plan`, or the name of a report."""
    from cockpit_tui.commands.run_control import execute_command
    from cockpit_tui.commands.user_edits import restore_version

    print_output(await execute_command(target.project.workspace, target.run.key, restore_version, name, version))


COMMANDS = [show_plan, show_report, list_versions, restore_earlier_version]
