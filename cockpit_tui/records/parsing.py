"""Extraction of the JSON answer and the report from a worker's output."""

import json
import re
from typing import Any

from pydantic import ValidationError

from cockpit_tui.records.answers import Answer, AnswerExtras, WorkAnswer
from cockpit_tui.records.base import SourceFloat, format_validation_error, reject_duplicate_keys

MAX_JSON_REPAIR_CHARACTERS = 1 << 20
_REVERSED_DELIMITER_PATTERN = re.compile(r'[{}\[\]]|"\\*')
"""In reversed text: a bracket, or a quote with the backslashes that preceded it."""
_FENCED_OBJECT_PATTERN = re.compile(r"^```(?:json)?[ \t]*\n(\{.*?\})\s*\n```", re.DOTALL | re.MULTILINE)
_APPROVAL_PATTERN = re.compile(r"""["']approve["']""", re.IGNORECASE)
_RETRACTION_PATTERN = re.compile(r"reject|(not|n't) approve", re.IGNORECASE)
_SURROGATE_PATTERN = re.compile(r"[\ud800-\udfff]")


class InvalidAnswerError(ValueError):
    """An answer that cannot be parsed. The message tells the worker what to correct."""


def parse_answer[A: Answer](text: str, answer_type: type[A]) -> A:
    """Parse the JSON object at the end of `text` as `answer_type`, or raise `InvalidAnswerError`.

    For `WorkAnswer` itself, text without a valid object becomes the summary.
    """
    text = _strip_echoed_brief(text)
    try:
        data = parse_final_json_object(text)
        placeholders = re.findall(r'"(<[^"]*>)"', answer_type.json_template)
        if answer_type is WorkAnswer:
            data |= {key: "" for key, value in data.items() if value in placeholders}
            if "question" in data or "gave_up" in data:
                data.setdefault("summary", "")
        else:
            _reject_placeholders(data, placeholders)
        return answer_type.model_validate(data)
    except (InvalidAnswerError, ValidationError) as error:
        if answer_type is WorkAnswer:
            return answer_type.model_validate({"summary": text.strip()})
        message = format_validation_error(error) if isinstance(error, ValidationError) else str(error)
        raise InvalidAnswerError(message) from None


def parse_answer_extras(text: str) -> AnswerExtras:
    """Parse the cost and the notes from the JSON object at the end of `text`, dropping only the malformed keys."""
    try:
        data = parse_final_json_object(text)
    except InvalidAnswerError:
        return AnswerExtras()
    try:
        return AnswerExtras.model_validate(data)
    except ValidationError as error:
        malformed_keys = {details["loc"][0] for details in error.errors()}
        return AnswerExtras.model_validate({key: value for key, value in data.items() if key not in malformed_keys})


def extract_report_text(text: str) -> str:
    """Return the prose of `text`, followed by the summary from its final JSON object."""
    text = _strip_echoed_brief(text)
    summary = parse_answer(text, WorkAnswer).summary
    if summary == text.strip():
        return summary
    object_start, _ = _locate_final_object(text)
    prose = text[:object_start].rstrip().removesuffix("```json").removesuffix("```").strip()
    return prose if summary in prose else f"{prose}\n\n{summary}".strip()


def parse_final_json_object(text: str) -> dict[str, Any]:
    """Parse the JSON object at the end of `text`, repairing minor syntax errors, or raise `InvalidAnswerError`."""
    text = _strip_echoed_brief(text)
    start, end = _locate_final_object(text)
    try:
        data = _replace_surrogates(_load_or_repair_json(text[start:end]))
    except (ValueError, RecursionError) as error:
        raise InvalidAnswerError(f"The JSON object is malformed: {error}") from None
    if not isinstance(data, dict):
        raise InvalidAnswerError("The answer must be one JSON object.")
    return data


def _load_or_repair_json(source: str) -> Any:
    try:
        return json.loads(source, strict=False, object_pairs_hook=reject_duplicate_keys, parse_float=SourceFloat)
    except json.JSONDecodeError:
        if len(source) > MAX_JSON_REPAIR_CHARACTERS:
            raise
        from json_repair import repair_json

        # The brackets of `source` are balanced, so this fixes commas and quotes but never completes a truncated answer.
        return json.loads(repair_json(source) or "{}")


def _reject_placeholders(data: dict[str, Any], placeholders: list[str]) -> None:
    serialized_data = json.dumps(data, ensure_ascii=False)
    for placeholder in placeholders:
        if f'"{placeholder}"' in serialized_data:
            raise InvalidAnswerError(
                f"{placeholder} is a placeholder from the template. Replace it with a value, or omit it."
            )


def _list_json_templates(answer_type: type[Answer] = Answer) -> list[str]:
    """List the JSON templates of `answer_type` and all of its imported subclasses."""
    templates = [answer_type.json_template] if hasattr(answer_type, "json_template") else []
    for subclass in answer_type.__subclasses__():
        templates += _list_json_templates(subclass)
    return templates


def _strip_echoed_brief(text: str) -> str:
    """Remove everything up to the end of the last JSON template in `text`.

    A brief ends with a template, so that text is an echo of the brief, whatever JSON objects it contains.
    """
    end_offsets = (text.rindex(template) + len(template) for template in _list_json_templates() if template in text)
    return text[max(end_offsets, default=0) :]


def _replace_surrogates(value: Any) -> Any:
    """Replace the surrogates in each string of the JSON `value` with U+FFFD, so that it can be stored as UTF-8."""
    if isinstance(value, dict):
        return {_replace_surrogates(key): _replace_surrogates(element) for key, element in value.items()}
    if isinstance(value, list):
        return list(map(_replace_surrogates, value))
    return _SURROGATE_PATTERN.sub("\ufffd", value) if isinstance(value, str) else value


def _locate_final_object(text: str) -> tuple[int, int]:
    """Return the start and end offsets of the last JSON object in `text`, by matching brackets backward.

    Prose may follow the object only if the object is in the only code fence and the prose retracts no approval.
    """
    end = len(text.rstrip(" \t\r\n`."))
    if not text.endswith("}", 0, end):
        fence = _FENCED_OBJECT_PATTERN.search(text) if text.count("```") == 2 else None
        if not fence or (_APPROVAL_PATTERN.search(fence[1]) and _RETRACTION_PATTERN.search(text, fence.end())):
            raise InvalidAnswerError("The reply does not end with a complete JSON object.")
        end = fence.end(1)
    closing_brackets, is_in_string = [], False
    for match in _REVERSED_DELIMITER_PATTERN.finditer(text[:end][::-1]):
        delimiter, start = match[0], end - match.end()
        if delimiter[0] == '"':
            is_in_string ^= len(delimiter) % 2 == 1  # An odd number of backslashes escapes the quote.
        elif is_in_string:
            continue
        elif delimiter in "}]":
            closing_brackets.append(delimiter)
        elif delimiter + closing_brackets.pop() not in ("{}", "[]"):
            break
        elif not closing_brackets:
            if text[:start].rstrip().endswith(('":', "[", "},")):
                break  # The object is nested in a larger one that is truncated.
            return start, end
    raise InvalidAnswerError("The JSON object is cut off, or its brackets do not match.")
