"""Search for secrets in a text: literal, JSON-escaped, percent-encoded, or anywhere inside base64."""

import base64
import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from urllib.parse import quote

type Span = tuple[int, int]

_MIN_BASE64_SECRET_BYTES = 6
_SHORT_WORD_PATTERN = re.compile(r"[A-Za-z]{1,11}|[0-9]{1,11}")
# A real or escaped line break, with the indentation, quotes and comment signs that source code puts around it.
_LINE_BREAK_PATTERN = re.compile(r"""(?:["',\\ ]{1,4}(?:\+ ?)?)?(?:\r?\n|(?:\\{1,4}r)?\\{1,4}n)[ \t"'#>]*""")


class SecretMatcher:
    """A set of secrets, with the encodings of each."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self.secrets: list[str] = []
        """The literal forms, longest first."""
        self._registered_secrets: set[str] = set()
        self._base64_fragments: set[str] = set()
        self.add_secrets(secrets)

    def add_secrets(self, secrets: Iterable[str]) -> None:
        new_secrets = set(secrets) - self._registered_secrets - {""}
        self._registered_secrets |= new_secrets
        literals, fragments = set(self.secrets), set(self._base64_fragments)
        for secret in new_secrets:
            content = secret.encode(errors="surrogateescape")
            literals |= {secret, json.dumps(secret)[1:-1], quote(content, safe="")}
            if len(content) >= _MIN_BASE64_SECRET_BYTES:
                fragments.update(_iter_base64_fragments(content))
        # These are replaced, not mutated, because another thread may be searching.
        self.secrets, self._base64_fragments = sorted(literals, key=len, reverse=True), fragments

    def find_spans(self, text: str) -> list[Span]:
        """Return the start and end offsets of each occurrence of a secret in `text`, sorted by start."""
        spans = [span for secret in self.secrets for span in _iter_spans(text, secret) if _is_whole_word(text, *span)]
        return sorted([*spans, *self._find_base64_spans(text)])

    def _find_base64_spans(self, text: str) -> list[Span]:
        if not self._base64_fragments:
            return []
        unwrapped_text = _LINE_BREAK_PATTERN.sub("", text).replace("-", "+").replace("_", "/")
        spans = [span for fragment in self._base64_fragments for span in _iter_spans(unwrapped_text, fragment)]
        if not spans:
            return []
        break_offsets, removed_counts = [], [0]
        for match in _LINE_BREAK_PATTERN.finditer(text):
            break_offsets.append(match.start() - removed_counts[-1])
            removed_counts.append(removed_counts[-1] + len(match[0]))

        def get_text_offset(unwrapped_offset: int) -> int:
            return unwrapped_offset + removed_counts[bisect_right(break_offsets, unwrapped_offset)]

        return [(get_text_offset(start), get_text_offset(end - 1) + 1) for start, end in spans]


def replace_spans(text: str, spans: list[Span], replacement: str) -> str:
    """Return `text` with one `replacement` for each group of overlapping `spans`, which are sorted by start."""
    parts: list[str] = []
    offset = 0
    for start, end in spans:
        if start >= offset:
            parts += text[offset:start], replacement
        offset = max(offset, end)
    return "".join([*parts, text[offset:]])


def _iter_base64_fragments(content: bytes) -> Iterator[str]:
    """Yield, for each of the three alignments, the base64 characters that depend on nothing but `content`."""
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + content).decode()
        yield encoded[(offset * 8 + 5) // 6 : (offset + len(content)) * 8 // 6]


def _iter_spans(text: str, substring: str) -> Iterator[Span]:
    end = 0
    while (start := text.find(substring, end)) >= 0:
        end = start + len(substring)
        yield start, end


def _is_whole_word(text: str, start: int, end: int) -> bool:
    """Return False for a short word or number that is only a part of a longer one, as `dragon` is of `dragonfly`."""
    if not _SHORT_WORD_PATTERN.fullmatch(text, start, end):
        return True
    continues_word = str.isdigit if text[start].isdigit() else str.isalpha
    before = text[max(0, start - 2) : start]
    return (before.startswith("\\") or not continues_word(before[-1:])) and not continues_word(text[end : end + 1])
