"""The JSON answer types that the patterns request. Only the first key of each type is required."""

import json
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StringConstraints

from cockpit_tui.records.answers import Answer, LowercaseValidator, WorkAnswer
from cockpit_tui.records.base import Record, Tier


def _coerce_to_string(value: Any) -> str:
    """Serialize `value` unless it is a string, because workers also return numbers, lists and objects for text."""
    if value in (None, [], {}):
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


CoercedString = Annotated[str, BeforeValidator(_coerce_to_string)]
NonEmptyCoercedString = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1), BeforeValidator(_coerce_to_string)
]


class ComparisonAnswer(Answer):
    answer_type_id = "comparison"
    json_template = '{"choice": "<A or B>", "reason": "<the difference that decides it>"}'
    choice: Annotated[Literal["A", "B"], BeforeValidator(lambda value: str(value).strip().upper())]
    reason: CoercedString = ""


class DebateAnswer(Answer):
    answer_type_id = "debate"
    json_template = (
        '{"answer": "<your answer, as short as it can be>", "reason": "<why, and where any other answer errs>"}'
    )
    answer: NonEmptyCoercedString
    reason: CoercedString = ""


class ReportedItemResult(Record):
    item: CoercedString = ""
    result: CoercedString = ""


class FanOutAnswer(WorkAnswer):
    answer_type_id = "fan_out"
    json_template = (
        '{"summary": "<what you did or found>",\n'
        ' "items": [{"item": "<an item, exactly as given>", "result": "<what you did or found for that item>"}]}'
    )
    summary: CoercedString = ""
    items: list[ReportedItemResult] = []  # type: ignore[assignment]


class HandoffAnswer(WorkAnswer):
    answer_type_id = "handoff"
    json_template = (
        '{"summary": "<what you did, and what is left>", "handoff": "<who goes on; leave out if the step is done>"}'
    )
    summary: CoercedString = ""
    handoff: CoercedString = ""


class RoutingAnswer(Answer):
    answer_type_id = "routing"
    json_template = (
        '{"specialist": "<a name from the list>", "tier": "<fast, standard or strong>", "kind": "<one word>"}'
    )
    specialist: NonEmptyCoercedString
    tier: Annotated[Tier | None, LowercaseValidator] = None
    kind: CoercedString = ""


class BidAnswer(Answer):
    answer_type_id = "bid"
    json_template = '{"confidence": <0 to 1; 0 if you have nothing to add>, "offer": "<what you would do next>"}'
    confidence: float = Field(ge=0, le=1)
    offer: CoercedString = ""


class NextActionAnswer(Answer):
    answer_type_id = "next_action"
    json_template = (
        '{"next": "<a name from the list, or done>", "instruction": "<what they are to do now>",\n'
        ' "reason": "<why>", "approach": "<your plan for the step; leave out if it is unchanged>"}'
    )
    next: NonEmptyCoercedString
    instruction: CoercedString = ""
    reason: CoercedString = ""
    approach: CoercedString = ""
