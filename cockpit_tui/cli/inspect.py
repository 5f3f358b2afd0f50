"""Commands that only read the workspace."""

from pathlib import Path

import click

from cockpit_tui.cli.common import RunTarget, add_task_argument, create_run_command
from cockpit_tui.cli.output import print_json, print_output
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.text import format_single_line

READ_CHUNK_SIZE = 1 << 20


@create_run_command("status")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@click.option("--ledger", "as_ledger", is_flag=True, help="Show what is done, running and waiting, and why.")
async def show_status(target: RunTarget, as_json: bool, as_ledger: bool) -> None:
    """Show the status of the run and its tasks."""
    from cockpit_tui.cli.formatting import format_run_status
    from cockpit_tui.queries.progress_summary import format_progress_summary
    from cockpit_tui.queries.run_status import build_run_summary

    run, workspace = target.run, target.project.workspace
    if run.status == "running" and not target.project.find_pm_pid():
        run.status = "paused"
        run.detail = f"Its Cockpit process was killed. Continue with: cockpit --resume {run.key}"
    if as_json:
        print_json(build_run_summary(workspace, run))
    elif as_ledger:
        print_output(format_progress_summary(workspace, run))
    else:
        print_output(format_run_status(workspace, run))


@create_run_command("logs")
@add_task_argument(required=False)
@click.option("--brief", "include_briefs", is_flag=True, help="Show the exact brief of each dispatch too.")
async def show_logs(target: RunTarget, task: str | None, include_briefs: bool) -> None:
    """Show each dispatch of TASK with its log. With no TASK, those for the whole run, such as planning."""
    from cockpit_tui.commands.run_control import get_task
    from cockpit_tui.records.rows import Dispatch

    run, workspace = target.run, target.project.workspace
    task_row = get_task(workspace, run.key, task) if task else None
    for dispatch in workspace.list_rows(Dispatch, run=run.key, task=task or ""):
        request = dispatch.request
        assignee = f"{dispatch.worker} as {request.specialist.name}"
        print_output(f"── {dispatch.key}: {assignee}, attempt {request.attempt}: {dispatch.status}")
        if include_briefs:
            _print_file_if_exists(workspace.get_dispatch_file_path(dispatch, "brief"))
        _print_file_if_exists(workspace.get_dispatch_file_path(dispatch, "log"))
        snapshot = dispatch.outcome.snapshot if dispatch.outcome else None
        if snapshot and not snapshot.is_empty and request.specialist.is_writer:
            print_output(f"• Its changes: git show {dispatch.snapshot_ref}")
    if task_row and task_row.failure_message and task_row.status != "done":
        print_output(f"── Why it was rejected\n{task_row.failure_message}")


@create_run_command("search")
@click.argument("text", nargs=-1, required=True)
async def search_workspace(target: RunTarget, text: tuple[str, ...]) -> None:
    """Search the plans, tasks, research, reports, issues, knowledge, ideas and decisions of every run."""
    terms = " ".join(text).split()
    results = target.project.workspace.search_entries(" ".join(terms), run=target.run_id)
    for result in results:
        excerpt_offset = max(0, result.body.lower().find(terms[0].lower()) - 40) if terms else 0
        heading = f"{result.run} {result.table} {format_single_line(result.key)}: {format_single_line(result.title)}"
        print_output(f"{heading}\n    {format_single_line(result.body[excerpt_offset:], 160)}".rstrip())
    if not results:
        print_output("Nothing was found.")


@create_run_command("export")
@click.option("--json", "as_json", is_flag=True, help="Print the run as one JSON object.")
@click.option(
    "--markdown", "output_directory", type=click.Path(path_type=Path), metavar="DIR", help="Write it as files in DIR."
)
@click.option("--briefs", "include_briefs", is_flag=True, help="Include the exact brief of each dispatch.")
async def export_run(target: RunTarget, as_json: bool, output_directory: Path | None, include_briefs: bool) -> None:
    """Export everything that the workspace stores about the run."""
    from cockpit_tui.operations.export import export_run_as_dict, export_run_as_markdown
    from cockpit_tui.operations.export_files import write_export_files

    if as_json == bool(output_directory):
        raise UserError("Choose one export format: either --json or --markdown DIR.")
    if output_directory:
        files = export_run_as_markdown(target.project.workspace, target.run, include_briefs=include_briefs)
        write_export_files(output_directory, files)
        print_output(f"Wrote {len(files)} files. Start at {output_directory / 'state.md'}")
    else:
        print_json(export_run_as_dict(target.project.workspace, target.run, include_briefs=include_briefs))


def _print_file_if_exists(path: Path) -> None:
    """Print the file in chunks of whole lines, because a log can be too large to hold in memory."""
    if not path.exists():
        return
    with path.open(encoding="utf-8", errors="replace") as file:
        while lines := file.readlines(READ_CHUNK_SIZE):
            print_output("".join(lines).removesuffix("\n"))


COMMANDS = [show_status, show_logs, search_workspace, export_run]
