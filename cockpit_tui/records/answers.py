"""The JSON answer types of workers. Only the first key of each type is required."""

from functools import cache
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, model_validator

from cockpit_tui.records.base import OneOrMany, Record
from cockpit_tui.records.plan import NonEmptyString, Plan
from cockpit_tui.records.text import format_bullets, strip_control_characters

LowercaseValidator = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
NullAsEmptyString = Annotated[str, BeforeValidator(lambda value: "" if value is None else value)]
_PLAN_ALTERNATIVE_KEYS = ("questions", "needs_research")


class NoteEntry(Record):
    title: NonEmptyString
    body: str = ""
    blocking: bool = False


class AnswerExtras(Record):
    """Optional keys that any answer may include."""

    cost_usd: float | None = Field(default=None, ge=0)
    issues: list[NoteEntry] = []
    research: list[NoteEntry] = []
    knowledge: list[NoteEntry] = []
    ideas: list[NoteEntry] = []


class Answer(Record):
    answer_type_id: ClassVar[str]
    """The unique ID that the call digest hashes. Changing it prevents a paused run from resuming."""
    json_template: ClassVar[str]
    """The example that ends the brief. It must not be a valid answer, or an echo of the brief would be accepted.

    The parser matches this text and its placeholders, so rewording it changes how stored answers parse.
    """

    @classmethod
    @cache
    def get_json_schema(cls) -> dict[str, Any]:
        """Return the JSON Schema of the object that a worker must output."""
        if not issubclass(cls, PlanAnswer):
            return cls.model_json_schema()
        # Vendors reject `anyOf` at the top level, so the alternatives to a plan are optional keys beside its own.
        schema, answer_schema = Plan.model_json_schema(), cls.model_json_schema()
        del schema["required"]
        schema["properties"] |= {key: answer_schema["properties"][key] for key in _PLAN_ALTERNATIVE_KEYS}
        schema["$defs"][PlannerQuestion.__name__] = answer_schema["$defs"][PlannerQuestion.__name__]
        return schema

    @model_validator(mode="before")
    @classmethod
    def _drop_null_values(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class ItemResult(Record):
    item: Annotated[str, BeforeValidator(str)]
    result: str = ""


def _convert_flag_to_reason(value: Any) -> str:
    reason = "It gave no reason." if value is True else str(value or "").strip()
    return "" if reason.lower() in ("false", "no", "none", "null", "n/a") else reason


def _convert_to_texts(value: Any) -> list[str]:
    entries = value if isinstance(value, list) else [value]
    return [" ".join(map(str, entry.values())) if isinstance(entry, dict) else str(entry) for entry in entries if entry]


class WorkAnswer(Answer):
    answer_type_id = "work"
    json_template = (
        '{"summary": "<what you did or found>", "question": "<only if you cannot go on without the user\'s answer>"}'
    )
    summary: str
    items: list[ItemResult] = []
    question: str = ""
    gave_up: Annotated[str, BeforeValidator(_convert_flag_to_reason)] = ""
    """Why the step cannot be done honestly."""
    warnings: Annotated[list[str], BeforeValidator(_convert_to_texts)] = []
    commit_subject: Annotated[str, BeforeValidator(lambda value: value if isinstance(value, str) else "")] = ""


class Finding(Record):
    text: str

    @model_validator(mode="before")
    @classmethod
    def _wrap_bare_string(cls, data: Any) -> Any:
        return {"text": data} if isinstance(data, str) else data


class AcceptedTestChange(Record):
    id: str
    reason: NullAsEmptyString = ""


class Verdict(Answer):
    answer_type_id = "verdict"
    json_template = (
        '{"verdict": "<approve or reject>", "score": <0 to 1>, "findings": [{"text": "<a fault, and where it is>"}]}'
    )
    verdict: Annotated[Literal["approve", "reject"], LowercaseValidator]
    score: float | None = Field(default=None, ge=0, le=1)
    findings: list[Finding] = []
    must_not: OneOrMany[str] = []
    accepted_test_changes: list[AcceptedTestChange] = []
    kind: str = ""

    @property
    def is_approved(self) -> bool:
        return self.verdict == "approve"

    @property
    def finding_texts(self) -> list[str]:
        """The sanitized text of each non-empty finding."""
        return [text for finding in self.findings if (text := strip_control_characters(finding.text).strip())]

    def format_findings(self) -> str:
        """Format the findings as a Markdown list, with a default entry if there are none."""
        return format_bullets(self.finding_texts) or "- No reason was given."


class ScoredVerdict(Verdict):
    answer_type_id = "scored_verdict"
    json_template = Verdict.json_template[:-1] + ', "must_not": ["<something that no worker may do>"]}'


class PlannerQuestion(Record):
    text: NonEmptyString
    options: OneOrMany[Annotated[str, BeforeValidator(str)]] = []

    @model_validator(mode="before")
    @classmethod
    def _wrap_bare_string(cls, data: Any) -> Any:
        return {"text": data} if isinstance(data, str) else data


class PlanAnswer(Answer):
    """A plan or, in place of one, `questions` for the user or a request for research."""

    answer_type_id = "plan"
    json_template = (
        '{"objective": "<the goal>", "constraints": ["<a rule for every step>"], "risks": ["<a risk>"],\n'
        ' "protect": ["<a path that must not change>"],\n'
        ' "checks": ["<a shell command that exits 0 once the goal is met>"], "rollback_strategy": "<how to undo>",\n'
        ' "steps": [{"step_id": <number>, "action": "<what to do>", "assignee": "<specialist>",\n'
        '   "dependencies": [<step ids>], "acceptance_criteria": "<how to tell that it is done>",\n'
        '   "files": ["<path>"], "checks": ["<shell command>"], "milestone": "<name>", "kind": "<one word>",\n'
        '   "estimated_tokens": <number>}]}'
    )
    plan: Plan | None = None
    questions: list[PlannerQuestion] = Field(default=[], max_length=20)
    needs_research: bool = False

    @model_validator(mode="before")
    @classmethod
    def _nest_plan_fields(cls, data: Any) -> Any:
        """Move the keys of a plan under `plan`. An answer with steps is a plan, whatever else it asks for."""
        alternatives = {key: data[key] for key in _PLAN_ALTERNATIVE_KEYS if data.get(key)}
        if ("questions" in alternatives or data.get("needs_research") is True) and not data.get("steps"):
            return alternatives
        other_keys = {*AnswerExtras.model_fields, *_PLAN_ALTERNATIVE_KEYS}
        return {"plan": {key: value for key, value in data.items() if key not in other_keys}}


class PlanReply(Answer):
    answer_type_id = "plan_reply"
    json_template = '{"reply": "<your answer to the user>"}'
    reply: NonEmptyString


class TriageDecision(Record):
    issue: Annotated[str, BeforeValidator(str)]
    action: Annotated[Literal["leave", "repair", "replan", "ask"], LowercaseValidator]
    reason: NullAsEmptyString = ""
    task: NullAsEmptyString = ""
    check: NullAsEmptyString = ""


class TriageAnswer(Answer):
    answer_type_id = "triage"
    json_template = (
        '{"decisions": [{"issue": "<its id>", "action": "<leave, repair, replan or ask>", "reason": "<why>",\n'
        '   "task": "<for a repair: the step>", "check": "<for a repair: a shell command that proves it, if any>"}]}'
    )
    decisions: list[TriageDecision]

    @model_validator(mode="before")
    @classmethod
    def _accept_plan_as_no_decisions(cls, data: Any) -> Any:
        """Treat a plan as an empty list of decisions, so that a planner that can only write plans is not asked again.

        The PM then triages each issue by its `blocking` flag.
        """
        return {"decisions": []} | data if isinstance(data, dict) and "steps" in data else data
