"""Syntax colors and word-level changes for one line of a diff."""

import re
from difflib import SequenceMatcher
from functools import cache, lru_cache
from pathlib import PurePosixPath
from typing import Any

from rich.segment import Segment
from rich.style import Style
from rich.syntax import Syntax

MAX_HIGHLIGHTED_CHARACTERS = 500
MIN_WORD_SIMILARITY = 0.4
"""Two lines that are less similar than this are a rewrite, in which no words are marked."""
_WORD_PATTERN = re.compile(r"\w+|\s+|.")
_SYNTAX_THEME = Syntax.get_theme("ansi_dark")
"""It uses only ANSI color names, which each of Cockpit's themes maps to its own colors."""
_lexers_by_file_type: dict[str, Any] = {}


def escape_invisible_characters(text: str) -> str:
    """Expand tabs, and replace each control or format character with its escape, so that a reviewer sees it."""
    text = text.expandtabs(4)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def find_lexer(path: str) -> Any:
    """Return the lexer for `path` if `load_lexer` has loaded it, and otherwise None."""
    return _lexers_by_file_type.get(_get_file_type(path))


def load_lexer(path: str) -> None:
    """Load the lexer for `path`. The first load of a language takes tens of milliseconds, so call this on a thread."""
    if (file_type := _get_file_type(path)) not in _lexers_by_file_type:
        _lexers_by_file_type[file_type] = Syntax("", Syntax.guess_lexer(path)).lexer


@lru_cache(maxsize=4096)
def highlight_line(text: str, other_text: str | None, lexer: Any, line_style: str, word_style: str) -> list[Segment]:
    """Return `text` in `line_style`, with `word_style` on the words that differ from `other_text`."""
    base_style = Style.parse(line_style or "none")
    if len(text) > MAX_HIGHLIGHTED_CHARACTERS:
        return [Segment(text, base_style)]
    changed_indexes = _find_changed_indexes(text, other_text) if other_text else set()
    tokens = [(token, value) for _, token, value in lexer.get_tokens_unprocessed(f"{text}\n")] if lexer else []
    if "".join(value for _, value in tokens) != f"{text}\n":
        tokens = [(None, text)]
    segments, offset = [], 0
    for token, value in tokens:
        value = value.removesuffix("\n")
        start = 0
        is_unchanged = changed_indexes.isdisjoint(range(offset, offset + len(value)))
        for end in [len(value)] if is_unchanged else range(1, len(value) + 1):
            is_changed = offset + start in changed_indexes
            if end == len(value) or (offset + end in changed_indexes) != is_changed:
                segments.append(Segment(value[start:end], _get_style(token, word_style if is_changed else line_style)))
                start = end
        offset += len(value)
    return list(Segment.simplify(segments))


@cache
def _get_style(token: Any, background_style: str) -> Style:
    token_style = _SYNTAX_THEME.get_style_for_token(token) if token and "Error" not in token else Style()
    color = "bright_black" if token_style.dim else token_style.color
    return Style(color=None if token and "Whitespace" in token else color) + Style.parse(background_style or "none")


def _find_changed_indexes(text: str, other_text: str) -> set[int]:
    """Return the indexes of the characters of `text` that are in words which `other_text` lacks."""
    words, other_words = _WORD_PATTERN.findall(text), _WORD_PATTERN.findall(other_text[:MAX_HIGHLIGHTED_CHARACTERS])
    # `SequenceMatcher` is slow, and most of a changed line is a common start and a common end.
    while words and other_words and words[-1] == other_words[-1]:
        del words[-1], other_words[-1]
    offset = 0
    while words and other_words and words[0] == other_words[0]:
        offset += len(words[0])
        del words[0], other_words[0]
    matcher = SequenceMatcher(None, words, other_words)
    indexes: set[int] = set()
    for operation, start, end, _, _ in matcher.get_opcodes():
        length = sum(map(len, words[start:end]))
        if operation != "equal":
            indexes.update(range(offset, offset + length))
        offset += length
    return indexes if len(text) - len(indexes) >= MIN_WORD_SIMILARITY * min(len(text), len(other_text)) else set()


@lru_cache(maxsize=16)
def _get_file_type(path: str) -> str:
    return PurePosixPath(path).suffix or PurePosixPath(path).name
