"""--batch: the engine without the control room."""

import asyncio
import json
import signal
import time
from contextlib import suppress
from pathlib import Path

from cockpit_tui.cli.background_writer import STDERR, STDOUT, BackgroundWriter
from cockpit_tui.cli.formatting import format_plan_version, format_research_findings, format_run_status
from cockpit_tui.cli.output import EXIT_CODES, INTERRUPTED_EXIT_CODE
from cockpit_tui.operations.options import RunOptions
from cockpit_tui.operations.session import open_session
from cockpit_tui.project import open_project
from cockpit_tui.queries.run_status import build_run_summary
from cockpit_tui.records.rows import Dispatch, Memo, PlanVersion, Run
from cockpit_tui.records.text import strip_control_characters
from cockpit_tui.workspace.reader import WorkspaceEvent
from cockpit_tui.workspace.store import Workspace


class ProgressPrinter:
    """A printer of new workspace events: as text on stderr and, with `as_json`, as JSON lines on stdout."""

    def __init__(self, workspace: Workspace, writer: BackgroundWriter, *, as_json: bool) -> None:
        self._workspace = workspace
        self._writer = writer
        self._as_json = as_json
        self._last_event_id = workspace.get_latest_event_id()

    async def follow_events(self) -> None:
        """Print events as they occur, until cancelled. While a reader is stalled, they wait in the workspace."""
        async for _ in self._workspace.watch_events(self._last_event_id):
            self.print_new_events()
            await self._writer.flush_lines()

    def print_new_events(self) -> None:
        for event in self._workspace.list_events_after(self._last_event_id):
            self._last_event_id = event.id
            if event.text:
                self._writer.write_line(STDERR, strip_control_characters(event.text))
            if self._as_json and event.table != Memo.table and (event.text or event.table != Run.table):
                self._writer.write_line(STDOUT, json.dumps(_serialize_event(event)))


async def run_batch(directory: Path, options: RunOptions, *, as_json: bool) -> int:
    """Execute the run in `options` until it stops, print its result, and return the exit code."""
    writer = BackgroundWriter()
    deadline = None if options.max_time is None else time.monotonic() + options.max_time
    exit_code = None
    try:
        exit_code = await _execute_run(directory, options, writer, as_json=as_json)
    finally:
        with suppress(asyncio.CancelledError):  # a signal ends the wait for a stalled reader
            await writer.flush_lines(0 if exit_code == INTERRUPTED_EXIT_CODE else deadline)
    if writer.stdout_error:
        raise writer.stdout_error
    return exit_code


async def _execute_run(directory: Path, options: RunOptions, writer: BackgroundWriter, *, as_json: bool) -> int:
    async with open_project(directory, create=options.resume is None) as project:
        progress_printer = ProgressPrinter(project.workspace, writer, as_json=as_json)
        _cancel_current_task_on_signals()
        progress_task = asyncio.create_task(progress_printer.follow_events())
        run_id = None
        was_interrupted = False
        try:
            async with open_session(project, options) as engine:
                run_id = engine.context.run_id
                await engine.run_until_idle(options.max_time)
        except asyncio.CancelledError:
            was_interrupted = True
        finally:
            progress_task.cancel()
        progress_printer.print_new_events()
        if run_id is None:
            return INTERRUPTED_EXIT_CODE
        run = project.get_run(run_id)
        _print_result(project.workspace, run, writer, as_json=as_json)
        return INTERRUPTED_EXIT_CODE if was_interrupted else EXIT_CODES[run.status]


def _cancel_current_task_on_signals() -> None:
    task = asyncio.current_task()
    assert task
    signal_numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # under nohup, SIGHUP must stay ignored
        signal_numbers.append(signal.SIGHUP)
    for signal_number in signal_numbers:
        asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)


def _print_result(workspace: Workspace, run: Run, writer: BackgroundWriter, *, as_json: bool) -> None:
    if proposed_version := workspace.find_latest_row(PlanVersion, run=run.key, status="proposed"):
        writer.write_line(STDERR, strip_control_characters(format_plan_version(workspace, run, proposed_version)))
    findings = format_research_findings(workspace, run)
    if as_json:
        if findings:
            writer.write_line(STDOUT, json.dumps({"type": "findings", "run": run.key, "text": findings}))
        writer.write_line(STDOUT, json.dumps(build_run_summary(workspace, run)))
    else:
        text = "\n\n".join(filter(None, [findings, format_run_status(workspace, run)]))
        writer.write_line(STDOUT, strip_control_characters(text))


def _serialize_event(event: WorkspaceEvent) -> dict[str, object]:
    return {
        "type": "dispatch" if event.table == Dispatch.table else event.table.removesuffix("s"),
        "time": event.time,
        "run": event.run,
        "id": event.key,
        "status": event.status,
        "text": event.text,
    }
