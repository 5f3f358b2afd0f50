"""Base classes for records: `Record` for data that code creates, and `StrictRecord` for handwritten input."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import CoreSchema, core_schema

from cockpit_tui.records.errors import format_suggestion

Role = Literal["planner", "coder", "tester", "reviewer", "researcher"]
Tier = Literal["fast", "standard", "strong"]
ROLES: tuple[Role, ...] = ("planner", "coder", "tester", "reviewer", "researcher")
WRITER_ROLES: tuple[Role, ...] = ("coder", "tester")
TIERS: tuple[Tier, ...] = ("fast", "standard", "strong")

STORED_ROW_CONTEXT = object()
"""The validation context for a workspace row. It skips the input checks, which ran before the row was stored."""
_NUL_OR_SURROGATE_PATTERN = re.compile(r"[\0\ud800-\udfff]")


def _wrap_scalar_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


@dataclass(frozen=True)
class InputConverter:
    """A `BeforeValidator` for handwritten input, which is validated as Python objects.

    Stored JSON is already converted and skips `convert`, which makes loading a row several times faster.
    """

    convert: Callable[[Any], Any]

    def __get_pydantic_core_schema__(self, source_type: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        schema = handler(source_type)
        input_schema = core_schema.no_info_before_validator_function(self.convert, schema)
        return core_schema.json_or_python_schema(json_schema=schema, python_schema=input_schema)


T = TypeVar("T")  # A `type` statement would add a separate definition for each list to the schemas that agents receive.
OneOrMany = Annotated[list[T], Field(fail_fast=True), InputConverter(_wrap_scalar_in_list)]
"""A list that also accepts a single scalar, because users and models omit the brackets."""


class SourceFloat(float):
    """A float that keeps its source text, because the step IDs 1.1 and 1.10 are different."""

    source_text: str

    def __new__(cls, source_text: str) -> Self:
        number = super().__new__(cls, source_text)
        number.source_text = source_text
        return number


class Record(BaseModel):
    # Schemas are built on first use, so that a command builds only those of the records that it uses.
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


class StrictRecord(Record):
    """A record from a file or a planner. An unknown key is an error, and a null value counts as absent."""

    @model_validator(mode="before")
    @classmethod
    def _validate_input_fields(cls, data: Any, info: ValidationInfo) -> Any:
        if info.context is STORED_ROW_CONTEXT or not isinstance(data, dict):
            return data
        accepts_bool_by_key = _get_accepts_bool_by_key(cls)
        for key, value in data.items():
            if key not in accepts_bool_by_key:
                raise ValueError(_format_unknown_key_error(cls, key[:80]))
            if isinstance(value, bool) and not accepts_bool_by_key[key]:  # pydantic would coerce it to 0 or 1.
                raise ValueError(f"{key} cannot be {str(value).lower()}. Give it a value, or leave it out.")
            _reject_invalid_characters(key, value)
        return {key: value for key, value in data.items() if value is not None}


def _reject_invalid_characters(key: str, value: Any) -> None:
    """Raise `ValueError` if `value`, or one of its direct elements, is a string with a NUL or a surrogate."""
    if isinstance(value, dict):
        value = list(value.values())
    for element in value if isinstance(value, list) else [value]:
        if isinstance(element, str) and (match := _NUL_OR_SURROGATE_PATTERN.search(element)):
            raise ValueError(f"{key} contains {match[0]!r}, a NUL or an unpaired surrogate. Remove it.")


@cache
def _get_accepts_bool_by_key(record_type: type[BaseModel]) -> dict[str, bool]:
    """Map each valid input key of `record_type` to whether its field accepts a boolean."""
    return {
        field.alias or name: bool in (field.annotation, *get_args(field.annotation))
        for name, field in record_type.model_fields.items()
    }


@cache
def _format_unknown_key_error(record_type: type[BaseModel], key: str) -> str:
    return f"unknown key {key!r}. {format_suggestion(key, _get_accepts_bool_by_key(record_type))}"


def format_validation_error(error: ValidationError) -> str:
    """Format the first ten errors, one per line with its location, such as `steps[2].action: is required`."""
    lines = []
    for details in error.errors(include_url=False)[:10]:
        location = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in details["loc"]).lstrip(".")
        message = details["msg"].removeprefix("Value error, ")
        if details["type"] == "missing":
            message = "is required. Add it."
        elif details["type"] in ("string_too_short", "too_short"):
            message = "is empty. Fill it in."
        elif details["type"] == "model_type":
            message = f"should be a table of keys and values, but it is {details['input']!r:.60}"
        elif details["type"] != "value_error":
            message = f"{message.removeprefix('Input ')}, but it is {details['input']!r:.60}"
        lines.append(f"{location}: {message}" if location else message)
    return "\n".join(lines)


def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a dictionary from `pairs`, and raise `ValueError` if a key has two different values.

    Use it as the `object_pairs_hook` of `json.loads`, which otherwise drops the first value silently.
    """
    data: dict[str, Any] = {}
    for key, value in pairs:
        if data.setdefault(key, value) is not value and data[key] != value:
            raise ValueError(f"the key {key!r:.80} is given twice, with different values. Keep one.")
    return data
