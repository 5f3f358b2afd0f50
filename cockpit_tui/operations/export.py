"""Export of a run as JSON data or as Markdown files."""

import json
from typing import Any

from cockpit_tui.operations.export_files import sanitize_file_name
from cockpit_tui.queries.run_status import format_run_cost
from cockpit_tui.records.plan import Step
from cockpit_tui.records.rows import (
    EXPORTED_ROW_TYPES,
    Decision,
    Dispatch,
    Idea,
    Issue,
    Knowledge,
    Note,
    PlanVersion,
    Report,
    Research,
    Row,
    Run,
    Task,
)
from cockpit_tui.records.text import format_bullets, format_code_block, format_sections, format_single_line
from cockpit_tui.workspace.store import Workspace

_NOTE_TYPES: tuple[type[Note], ...] = (Research, Issue, Knowledge, Idea, Decision)
_TASK_COLUMNS = ["Task", "Title", "Status", "Attempts", "Worker", "Commit", "Detail"]


def export_run_as_dict(workspace: Workspace, run: Run, *, include_briefs: bool = False) -> dict[str, Any]:
    """Return `run`, and its rows by table name. The `id` of an exported row is its key."""
    exported: dict[str, Any] = {"run": run.model_dump(mode="json")}
    for row_type in EXPORTED_ROW_TYPES:
        documents = workspace.select_fields(row_type, ["data"], **_build_row_filter(run, row_type))
        exported[row_type.table] = [_parse_exported_row(document) for (document,) in documents]
    if include_briefs:
        dispatches = workspace.list_rows(Dispatch, run=run.key)
        briefs_by_key = {dispatch.key: _read_brief(workspace, dispatch) for dispatch in dispatches}
        for row in exported[Dispatch.table]:
            row["brief"] = briefs_by_key.get(row["id"], "")
    return exported


def export_run_as_markdown(workspace: Workspace, run: Run, *, include_briefs: bool = False) -> dict[str, str]:
    """Return the text of each Markdown file, by its relative path."""
    files = {"state.md": _format_run_state(workspace, run)}
    for version in workspace.list_rows(PlanVersion, run=run.key):
        files[f"plans/version-{version.number}.md"] = text = format_plan_markdown(version)
        if version.number == run.plan_version or not run.plan_version:
            files["plan.md"] = text
    for report in workspace.list_rows(Report, run=run.key):  # oldest first, so the newest version overwrites the others
        path = f"reports/{sanitize_file_name(report.name)}.md"
        files[path] = f"# {format_single_line(report.title)}\n\n{report.body}"
    for note_type in _NOTE_TYPES:
        notes = workspace.list_rows(note_type, **_build_row_filter(run, note_type))
        body = "\n\n".join(map(_format_note, notes)) or "None."
        files[f"{note_type.table}.md"] = f"# {note_type.table.title()}\n\n{body}"
    if include_briefs:
        for dispatch in workspace.list_rows(Dispatch, run=run.key):
            files[f"briefs/{sanitize_file_name(dispatch.key)}.md"] = _read_brief(workspace, dispatch)
    return files


def format_plan_markdown(version: PlanVersion) -> str:
    plan = version.plan
    return f"# Plan, version {version.number} ({version.status}, by {version.author})\n\n" + format_sections(
        ("Objective", plan.objective),
        ("Reason for this version", version.change_reason),
        ("Why it was rejected" if version.status == "rejected" else "Why it needs approval", version.reason),
        ("Constraints", format_bullets(plan.constraints)),
        ("Protected paths", format_bullets(plan.protect)),
        ("Checks", _format_checks(plan.checks)),
        ("Risks", format_bullets(plan.risks)),
        ("Rollback", plan.rollback_strategy),
        *((f"Step {format_single_line(step.step_id)}", _format_step(step)) for step in plan.steps),
    )


def _build_row_filter(run: Run, row_type: type[Row]) -> dict[str, Any]:
    """Select the rows of `run`. Knowledge belongs to the repository, so it is not filtered."""
    return {} if row_type is Knowledge else {"run": run.key}


def _parse_exported_row(document: str) -> dict[str, Any]:
    row: dict[str, Any] = json.loads(document)
    row.pop("id", None)
    return {"id": row.pop("key")} | row


def _read_brief(workspace: Workspace, dispatch: Dispatch) -> str:
    path = workspace.get_dispatch_file_path(dispatch, "brief")
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


def _format_checks(commands: list[str]) -> str:
    return format_code_block("\n".join(commands), "sh") if commands else ""


def _format_step(step: Step) -> str:
    lines = []
    for name, value in step.model_dump(exclude={"step_id", "action"}, exclude_defaults=True).items():
        text = ", ".join(f"`{item}`" for item in value) if isinstance(value, list) else value
        lines.append(f"{name.replace('_', ' ').capitalize()}: {text}")
    return f"{step.action}\n\n{format_bullets(lines)}"


def _format_run_state(workspace: Workspace, run: Run) -> str:
    summary = [f"Branch: `{run.branch}`", f"Base: `{run.base[:10]}`", f"Spent: {format_run_cost(run)}"]
    return f"# Run {run.key} is {run.status}\n\n" + format_sections(
        ("Goal", run.goal),
        ("Status", f"{format_bullets(summary)}\n\n{run.full_detail}"),
        ("Tasks", _format_task_table(workspace.list_rows(Task, run=run.key, dropped=False))),
        ("Checks", _format_checks(run.checks)),
    )


def _format_task_table(tasks: list[Task]) -> str:
    rows = [_TASK_COLUMNS, ["---"] * len(_TASK_COLUMNS)]
    for task in tasks:
        commit = (task.commit or "")[:10]
        rows.append([task.key, task.title, task.status, str(task.attempts), task.worker or "", commit, task.detail])
    return "\n".join(map(_format_table_row, rows))


def _format_table_row(cells: list[str]) -> str:
    escaped_cells = (format_single_line(cell, 200).replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(escaped_cells)} |"


def _format_note(note: Note) -> str:
    metadata = [note.source and f"From {note.source}.", note.task and f"Task {note.task}."]
    if isinstance(note, Issue):
        metadata += [f"It is {note.status}.", note.resolution]
    paragraphs = [f"## {format_single_line(note.title, 300)}", " ".join(filter(None, metadata)), note.body]
    return "\n\n".join(filter(None, paragraphs))
