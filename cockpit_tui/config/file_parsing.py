"""Parsing of user-written files: configs, plans and goals."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cockpit_tui.records.base import SourceFloat, StrictRecord, format_validation_error, reject_duplicate_keys
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.plan import Plan

MAX_GOAL_BYTES = 1 << 20
MAX_CONFIG_BYTES = 1 << 20
MAX_PLAN_BYTES = 32 << 20
MAX_NESTING_DEPTH = 50
# tomllib's time and memory grow with the square of a dotted key's length, so a deep key is rejected before parsing.
_KEY_SEGMENT = r"""(?:[\w-]++|"(?:\\.|[^"\\\n])*+"|'[^'\n]*+')"""
_DEEP_KEY_PATTERN = re.compile(rf"(?:^|[\[{{,])(?:[ \t]*+{_KEY_SEGMENT}[ \t]*+\.){{{MAX_NESTING_DEPTH}}}", re.MULTILINE)
_SYNTAX_HINTS_BY_TOKEN = {
    "```": "Remove the Markdown code fence.",
    "//": "JSON has no comments. Remove it.",
    "\xa0": "The line contains a no-break space. Replace it with a plain space.",
    "“": "The line contains curly quotes. Replace them with straight quotes.",
    "\\": "In double quotes, a backslash is written twice.",
}


def read_text_file(path: Path, max_length: int) -> str:
    """Read at most `max_length` characters of UTF-8, with an optional BOM and any line endings. `-` is stdin."""
    try:
        with open(os.dup(0) if str(path) == "-" else path, encoding="utf-8-sig") as file:
            text = file.read(max_length + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        line_number = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(
            f"{path} is not plain text: line {line_number} contains a NUL character. Save it as UTF-8 text."
        )
    if len(text) > max_length:
        raise UserError(f"{path} is larger than the limit of {max_length >> 20} MB. Shorten it, or split the work.")
    return text


def parse_document(text: str, source: object, *, as_json: bool = False) -> Any:
    """Parse `text` as TOML or JSON. Raises `UserError`, with `source` as the document's name."""
    depth_error = UserError(
        f"{source} is nested deeper than the limit of {MAX_NESTING_DEPTH} levels. No setting needs over 5."
    )
    if not as_json and _DEEP_KEY_PATTERN.search(text):
        raise depth_error
    try:
        if as_json:
            data = json.loads(text, object_pairs_hook=reject_duplicate_keys, parse_float=SourceFloat)
        else:
            data = tomllib.loads(text, parse_float=SourceFloat)
    except RecursionError:
        raise depth_error from None
    except ValueError as error:
        format_name = "JSON" if as_json else "TOML"
        raise UserError(
            f"{source} is not valid {format_name}: {error}{_format_error_context(text, str(error))}"
        ) from None
    if _exceeds_max_depth(data):
        raise depth_error
    return data


def validate_document[T: StrictRecord](record_type: type[T], data: Any, source: object) -> T:
    """Convert `data` to `record_type`. Raises `UserError`, with `source` before each line of the message."""
    try:
        return record_type.model_validate(data)
    except ValidationError as error:
        lines = format_validation_error(error).splitlines()
        raise UserError("\n".join(f"{source}: {line}" for line in lines)) from None


def read_plan(path: Path) -> Plan:
    """Read and validate the JSON or TOML plan at `path`."""
    text = read_text_file(path, MAX_PLAN_BYTES)
    if not text.strip():
        raise UserError(f"{path} is empty. A plan needs an objective and at least one step.")
    as_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
    return validate_document(Plan, parse_document(text, path, as_json=as_json), path)


def _exceeds_max_depth(data: object) -> bool:
    containers = [data] if isinstance(data, dict | list) else []
    for _ in range(MAX_NESTING_DEPTH):
        children = (container.values() if isinstance(container, dict) else container for container in containers)
        containers = [value for values in children for value in values if isinstance(value, dict | list)]
    return bool(containers)


def _format_error_context(text: str, parser_message: str) -> str:
    """Quote `text` at the position in `parser_message`, with a hint for common mistakes."""
    position = re.search(r"line (\d+),? column (\d+)", parser_message)
    if not position:
        return ""
    line_number, column = map(int, position.groups())
    *previous_lines, line = text.split("\n", line_number)[:line_number]
    excerpt = line[max(0, column - 40) : column + 40]
    preceding_text = "".join([*previous_lines[-9:], line[: column - 1]])
    if line[column - 1 :].startswith(("}", "]")) and preceding_text.rstrip().endswith(","):
        hint = "Remove the comma before it."
    else:
        hint = next((hint for token, hint in _SYNTAX_HINTS_BY_TOKEN.items() if token in excerpt), "Correct it there.")
    return f"\n  {excerpt.strip()!r}\n{hint}"
