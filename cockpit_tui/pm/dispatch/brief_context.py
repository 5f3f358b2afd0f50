"""The optional sections of a brief: only what the role needs, and only as much as the worker's window holds."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from cockpit_tui.filesystem import is_image
from cockpit_tui.pm.context import RunContext
from cockpit_tui.queries.tasks import (
    find_task_report,
    list_recent_done_tasks,
    list_recent_knowledge,
    list_recent_worker_findings,
)
from cockpit_tui.records.dispatch import Specialist
from cockpit_tui.records.keys import FINAL_REPORT_NAME, RESEARCH_MEMO_KEY
from cockpit_tui.records.rows import Memo, Note, PlanVersion, Report, Research, Run, Task
from cockpit_tui.records.text import (
    format_bullets,
    format_code_block,
    format_sections,
    strip_control_characters,
    truncate_middle,
)
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.workers.agent import AgentCapabilities

LARGE_CONTEXT_WINDOW_TOKENS = 500_000
"""With a window of this size or more, a brief has earlier reports and research in full."""
ENTRY_OVERHEAD_CHARACTERS = 200
"""The size of an entry's heading, its code fence and its truncation notice."""
MAX_RELEVANT_NOTES, MAX_SCANNED_NOTES = 8, 300

type BriefEntries = Sequence[tuple[str, str]]
"""Pairs of a title and a body."""


@dataclass
class BriefContextBuilder:
    context: RunContext
    specialist: Specialist
    task: Task | None
    capabilities: AgentCapabilities

    def build_sections(self, remaining_characters: int) -> tuple[str, str]:
        """Return the sections that the run's briefs share, and those for this brief, in `remaining_characters`."""

        def build_section(heading: str, entries: BriefEntries, max_characters: int, *, required: bool = False) -> str:
            """Allocate space, in call order. If `required` entries do not fit, say how to read them in full."""
            nonlocal remaining_characters
            size = min(max_characters, remaining_characters) - len(heading)
            body = _format_entries(entries, size)
            if required and not all(text.rstrip("\n") in body and title[:120] in body for title, text in entries):
                blob_id = _store_entries_as_blob(self.context.object_store, tuple(entries))
                excerpt = _format_entries(entries, size - ENTRY_OVERHEAD_CHARACTERS)
                body = f"This is truncated. Read all of it with `git show {blob_id}`.\n\n{excerpt}"
            section = format_sections((heading, body))
            remaining_characters -= len(section)
            return section

        is_large_window = self.capabilities.context_window >= LARGE_CONTEXT_WINDOW_TOKENS
        scale = 10 if is_large_window else 1
        is_reviewer, is_planner = self.specialist.role == "reviewer", self.specialist.role == "planner"
        needs_research = is_planner or self.specialist.is_writer
        attachments = build_section(
            "Files that the user attached", self._list_attachments(), remaining_characters * 3 // 4, required=True
        )
        dependency_reports = build_section(
            "Reports of the steps before this one",
            self._list_dependency_reports(has_commit=False),
            remaining_characters * 3 // 4,
            required=True,
        )
        instructions = build_section("The repository's instructions", self._list_instruction_files(), 32_000)
        parent_reports = build_section(
            "The run that this one follows", [] if is_reviewer else self._list_parent_run_reports(), 12_000 * scale
        )
        earlier_constraints = build_section(
            "Constraints of the runs that this one follows. They apply unless the goal overrides them",
            self._list_earlier_constraints(is_reviewer),
            6000 * scale,
        )
        research = build_section(
            "Research",
            self._list_research(prefer_sources=is_large_window) if needs_research else [],
            (60_000 if is_planner else 8000) * scale,
        )
        change_reports = build_section(
            "Reports of the changes that this step builds on",
            self._list_dependency_reports(has_commit=True) if self.specialist.is_writer else [],
            12_000 * scale,
        )
        notes = build_section(
            "Known from earlier work (it may be out of date)", self._list_relevant_notes(is_reviewer), 6000 * scale
        )
        other_reports = build_section(
            "Reports of other steps", self._list_other_reports() if is_large_window and needs_research else [], 200_000
        )
        return (
            "\n\n".join(filter(None, (attachments, instructions, parent_reports, earlier_constraints, research))),
            "\n\n".join(filter(None, (other_reports, notes, change_reports, dependency_reports))),
        )

    def _list_attachments(self) -> BriefEntries:
        paths = map(Path, self.context.run.attachments)
        return [(path.name, _read_attachment(path)) for path in paths if not is_image(path)]

    def _list_instruction_files(self) -> BriefEntries:
        if self.capabilities.reads_agents_md:
            return []
        text = _read_agents_md(self.context.object_store, self.context.run.base)
        return [("AGENTS.md", text)] if text else []

    def _list_dependency_reports(self, *, has_commit: bool) -> BriefEntries:
        """Return the reports of the dependencies with or without a commit. For the latter, it is the only result."""
        workspace, run_id = self.context.workspace, self.context.run_id
        dependencies = self.task.step.dependencies if self.task else []
        return _convert_to_entries(
            find_task_report(workspace, run_id, key)
            for key in dependencies
            if bool(workspace.get_row(Task, run_id, key).commit) == has_commit
        )

    def _list_other_reports(self) -> BriefEntries:
        workspace, run_id = self.context.workspace, self.context.run_id
        dependencies = self.task.step.dependencies if self.task else []
        return _convert_to_entries(
            find_task_report(workspace, run_id, key)
            for key, _ in list_recent_done_tasks(workspace, run_id, 50)
            if key not in dependencies
        )

    def _list_parent_run_reports(self) -> BriefEntries:
        parent_id = self.context.run.parent
        reports = self.context.workspace.list_rows(Report, newest_count=30, run=parent_id) if parent_id else []
        latest_versions = {report.name: report for report in reversed(reports)}.values()
        return _convert_to_entries(sorted(latest_versions, key=lambda report: report.name != FINAL_REPORT_NAME))

    def _list_earlier_constraints(self, is_reviewer: bool) -> BriefEntries:
        """Return the constraints of each ancestor run. Only a reviewer lacks the parent's, from its final report."""
        workspace, run = self.context.workspace, self.context.run
        entries = []
        while run.parent and (parent := workspace.find_row(Run, run.parent, run.parent)):
            rows = workspace.select_fields(PlanVersion, ["$.plan.constraints"], run=parent.key, status="approved")
            constraints = [*(text for (array,) in rows for text in json.loads(array or "[]")), *parent.constraints]
            if constraints and (is_reviewer or run.key != self.context.run_id):
                entries.append((f"Run {parent.key}", format_bullets(dict.fromkeys(constraints))))
            run = parent
        return entries

    def _list_research(self, *, prefer_sources: bool) -> BriefEntries:
        """Return the research summary or its sources, but never both."""
        workspace = self.context.workspace
        memo = workspace.find_row(Memo, self.context.run_id, RESEARCH_MEMO_KEY)
        rows = [row for run, key in (memo.value if memo else []) if (row := workspace.find_row(Research, run, key))]
        if rows and rows[0].focus == "summary":
            rows = rows[1:] if prefer_sources else rows[:1]
        return _convert_to_entries(rows)

    def _list_relevant_notes(self, is_reviewer: bool) -> BriefEntries:
        """Return the notes that share the most terms with the step or the goal.

        A worker's finding must share at least one. A reviewer gets no note of this run, which could be the author's.
        """
        workspace, run = self.context.workspace, self.context.run
        terms = _extract_terms(" ".join([self.task.step.action, *self.task.step.files]) if self.task else run.goal)
        notes = list_recent_knowledge(workspace, MAX_SCANNED_NOTES) + [
            finding
            for finding in list_recent_worker_findings(workspace, MAX_SCANNED_NOTES)
            if terms & _extract_terms(f"{finding.title} {finding.body}")
        ]
        entries = dict.fromkeys(
            (note.title, note.body) for note in notes if not (is_reviewer and note.run_id == run.key)
        )
        return sorted(entries, key=lambda entry: -len(terms & _extract_terms(" ".join(entry))))[:MAX_RELEVANT_NOTES]


def _convert_to_entries(notes: Iterable[Note | None]) -> BriefEntries:
    return [(note.title, note.body) for note in notes if note]


def _format_entries(entries: BriefEntries, max_characters: int) -> str:
    """Format the first `entries` that fit. Short ones stay complete, and long ones share the remaining space."""
    entries = entries[: max(0, max_characters) // (2 * ENTRY_OVERHEAD_CHARACTERS)]
    texts: dict[int, str] = {}
    for index in sorted(range(len(entries)), key=lambda index: len(entries[index][1])):
        title, body = entries[index]
        body_size = max(0, max_characters // (len(entries) - len(texts)) - ENTRY_OVERHEAD_CHARACTERS)
        texts[index] = f"### {title[:120]}" + (
            f"\n{format_code_block(truncate_middle(body, body_size))}" if body else ""
        )
        max_characters -= len(texts[index])
    return "\n\n".join(texts[index] for index in sorted(texts))


@lru_cache(maxsize=2 * MAX_SCANNED_NOTES + 100)
def _extract_terms(text: str) -> frozenset[str]:
    return frozenset(word[:6] for word in re.findall(r"[^\W_]{4,}", text[:4000].lower()))


@lru_cache(maxsize=8)
def _store_entries_as_blob(object_store: GitObjectStore, entries: tuple[tuple[str, str], ...]) -> str:
    """Return the id of a blob with `entries` in full. Every agent can read git's objects, and no ref reaches it."""
    content = "\n\n".join(f"### {title}\n{body}" for title, body in entries)
    return object_store.git.run_command("hash-object", "-w", "--stdin", stdin=content).stdout.decode().strip()


@lru_cache(maxsize=32)
def _read_attachment(path: Path) -> str:
    try:
        return strip_control_characters(path.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError as error:
        return f"(It can no longer be read: {error.strerror}.)"


@lru_cache(maxsize=4)
def _read_agents_md(object_store: GitObjectStore, base_commit: str) -> str:
    """Read AGENTS.md at `base_commit`, following symlinks, so that no task can change later tasks' instructions."""
    result = object_store.git.run_command(
        "cat-file", "--batch", "--follow-symlinks", stdin=f"{base_commit}:AGENTS.md\n"
    )
    header, _, text = result.stdout.decode(errors="replace").partition("\n")
    return text.strip() if " blob " in header else ""
