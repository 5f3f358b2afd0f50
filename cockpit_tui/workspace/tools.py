"""The workspace tools of a running agent. None of them ends a task, approves a plan or reveals an author."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import Field, ValidationError

from cockpit_tui.records.base import Record, StrictRecord, format_validation_error
from cockpit_tui.records.dispatch import DispatchRequest
from cockpit_tui.records.errors import format_suggestion
from cockpit_tui.records.plan import NonEmptyString
from cockpit_tui.records.rows import Idea, Issue, Knowledge, Note, PlanVersion, Research, Run, Task
from cockpit_tui.records.text import format_bullets, format_sections, truncate_middle
from cockpit_tui.workspace.store import Workspace

MAX_NOTES_PER_DISPATCH = 50


class NoArguments(Record):
    pass


class SearchArguments(StrictRecord):
    text: NonEmptyString = Field(description="Words that an entry must contain.")


class AddNoteArguments(StrictRecord):
    title: NonEmptyString = Field(max_length=300, description="One line.")
    body: str = Field(default="", max_length=100_000, description="Markdown.")


class AddIssueArguments(AddNoteArguments):
    blocking: bool = Field(default=False, description="True if the goal cannot be met until it is resolved.")


class AskUserArguments(StrictRecord):
    question: NonEmptyString = Field(max_length=10_000, description="The question, with the choices that you see.")


@dataclass(frozen=True)
class WorkspaceTool:
    description: str
    arguments_type: type[Record]
    handler: Callable[[WorkspaceTools, Any], Awaitable[str]]


class WorkspaceTools:
    """The tools of one dispatch."""

    def __init__(self, workspace: Workspace, request: DispatchRequest) -> None:
        self._workspace, self._request = workspace, request
        self._added_note_count = 0
        self.pending_question = ""

    @staticmethod
    def list_tool_definitions() -> list[dict[str, Any]]:
        return [
            {"name": name, "description": tool.description, "parameters": tool.arguments_type.model_json_schema()}
            for name, tool in WORKSPACE_TOOLS.items()
        ]

    async def call_tool(self, name: str, arguments: Any) -> str:
        """Return the result of the tool `name`, or an error message for an invalid call."""
        if name not in WORKSPACE_TOOLS:
            return f"Error: there is no tool {name!r}. {format_suggestion(name, WORKSPACE_TOOLS)}"
        try:
            return await WORKSPACE_TOOLS[name].handler(
                self, WORKSPACE_TOOLS[name].arguments_type.model_validate(arguments)
            )
        except ValidationError as error:
            return f"Error: {format_validation_error(error)}"

    async def _read_plan(self, _: NoArguments) -> str:
        run = self._workspace.get_row(Run, self._request.run, self._request.run)
        # Select one field, because loading a large plan would block the event loop for seconds.
        rows = self._workspace.select_fields(
            PlanVersion, ["$.plan.constraints"], run=run.key, key=str(run.plan_version)
        )
        plan_constraints = [
            constraint for (constraints_json,) in rows for constraint in json.loads(constraints_json or "[]")
        ]
        steps = self._workspace.select_fields(Task, ["key", "status", "$.step.action"], run=run.key, dropped=False)
        return format_sections(
            ("Goal", run.goal),
            ("Constraints", format_bullets([*plan_constraints, *run.constraints])),
            (
                "Steps",
                truncate_middle(format_bullets(f"{key} ({status}): {action}" for key, status, action in steps), 40_000),
            ),
        )

    async def _search_workspace(self, query: SearchArguments) -> str:
        results = self._workspace.search_entries(query.text, [Research, Knowledge], limit=10)
        return (
            format_sections(*((result.title, truncate_middle(result.body, 4000) or "(no body)") for result in results))
            or "Nothing was found."
        )

    async def _add_note(self, row_type: type[Note], note: AddNoteArguments) -> str:
        self._added_note_count += 1
        if self._added_note_count > MAX_NOTES_PER_DISPATCH:
            return f"Error: one dispatch may add {MAX_NOTES_PER_DISPATCH} entries. Put the rest in your report."
        request = self._request
        await self._workspace.add_row(row_type(run=request.run, task=request.task, source=request.worker, **dict(note)))
        return "Added."

    async def _ask_user(self, arguments: AskUserArguments) -> str:
        if not self._request.task or self._request.structured:
            await self._add_note(Issue, AddIssueArguments(title=arguments.question[:300], body=arguments.question))
            return "The question is filed as an issue. Answer as well as you can without it."
        self.pending_question = arguments.question
        return "The user will be arguments. End your turn now: your work is kept, and the next brief has the answer."


def _create_note_tool(
    row_type: type[Note], description: str, arguments: type[AddNoteArguments] = AddNoteArguments
) -> WorkspaceTool:
    return WorkspaceTool(description, arguments, lambda tools, note: tools._add_note(row_type, note))


WORKSPACE_TOOLS = {
    "read_plan": WorkspaceTool(
        "Read the goal, its constraints, and each step with its state.", NoArguments, WorkspaceTools._read_plan
    ),
    "search_workspace": WorkspaceTool(
        "Search the team's research and knowledge.", SearchArguments, WorkspaceTools._search_workspace
    ),
    "add_research": _create_note_tool(Research, "Record a finding that later steps can use."),
    "add_knowledge": _create_note_tool(Knowledge, "Record a lasting fact about this repository, for future runs."),
    "add_idea": _create_note_tool(Idea, "Record an idea that is outside your task."),
    "add_issue": _create_note_tool(
        Issue, "Report a problem outside your task, for the PM to triage.", AddIssueArguments
    ),
    "ask_user": WorkspaceTool(
        "Ask the user a question that you cannot continue without.", AskUserArguments, WorkspaceTools._ask_user
    ),
}
