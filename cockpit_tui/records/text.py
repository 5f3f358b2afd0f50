"""Functions that sanitize, truncate, split and format text from users and agents."""

import re
from collections.abc import Iterable

_ESCAPE_SEQUENCE_PATTERN = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)|[@-Z\\-_])")
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
CHARS_PER_TOKEN = 3  # Deliberately low: code and non-English text use more tokens than English prose.


def strip_control_characters(text: str) -> str:
    """Remove the escape sequences and control characters that a terminal would interpret, and normalize newlines."""
    if text.isprintable():
        return text
    text = _ESCAPE_SEQUENCE_PATTERN.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _CONTROL_CHARACTER_PATTERN.sub("", text)


def format_single_line(text: str, width: int = 120) -> str:
    """Collapse `text` to one sanitized line of at most `width` characters."""
    line = " ".join(strip_control_characters(text[: width * 8]).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def truncate_middle(text: str, max_characters: int) -> str:
    """Keep `max_characters` of `text`, and replace the middle with a marker that counts the omitted characters.

    Three quarters come from the end, because that is where programs report failures.
    """
    if len(text) <= max_characters:
        return text
    head_length = max_characters // 4
    omitted_count = len(text) - max_characters
    return f"{text[:head_length]}\n[… {omitted_count:,} characters left out …]\n{text[head_length - max_characters :]}"


def split_text(text: str, max_characters: int, boundary: str) -> list[str]:
    """Split `text` into parts of at most `max_characters` whose concatenation is `text`.

    A part ends at `boundary`, which starts with a newline, if possible. Otherwise it ends at a newline or at the limit.
    """
    parts, start = [], 0
    while len(text) - start > max_characters:
        min_end, max_end = start + max_characters // 4, start + max_characters
        offsets = (text.rfind(separator, min_end, max_end) for separator in (boundary, "\n"))
        end = next((offset + 1 for offset in offsets if offset > 0), max_end)
        parts.append(text[start:end])
        start = end
    return [*parts, text[start:]]


def format_code_block(text: str, language: str = "") -> str:
    """Wrap `text` in a Markdown code fence that is longer than any backtick sequence inside it."""
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall(r"`{3,}", text))])
    return f"{fence}{language}\n{text.rstrip('\n')}\n{fence}"


def format_bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def format_sections(*sections: tuple[str, str]) -> str:
    """Format (heading, body) pairs as Markdown, omitting the sections whose body is blank."""
    return "\n\n".join(f"## {heading}\n{body.strip()}" for heading, body in sections if body.strip())


def format_usd(amount: float | None) -> str:
    return "unknown" if amount is None else f"${amount:,.2f}"
