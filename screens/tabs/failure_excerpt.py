"""The lines of a check's output that show the assertion that failed."""

import re
from textwrap import dedent

MAX_EXCERPT_LINES = 6
_FAILURE_PATTERNS = (
    # pytest
    re.compile(r"^(?:> .*\n(?: +[\^~]+\n)?)?E {2,}\S", re.MULTILINE),
    # unittest, Node.js, Jest, Go, Rust, JUnit and RSpec
    re.compile(
        r"^.*(?:Assertion\w*(?:Error|Exception)\b|expect\(received\)|\w_test\.go:\d+: |panicked at |Failure/Error:)",
        re.MULTILINE,
    ),
    # Compilers, type checkers and uncaught exceptions
    re.compile(r"^.*(?:\berror(?:\[\w+\]| TS\d+)?: |\w(?:Error|Exception): )", re.MULTILINE),
)
_END_PATTERN = re.compile(r"```|[=_-]{5}|\s+at ")


def extract_failure_excerpt(message: str) -> str:
    """Return the first failed assertion or error in `message` with the lines that follow it, or "" if it has none."""
    match = next(filter(None, (pattern.search(message) for pattern in _FAILURE_PATTERNS)), None)
    if not match:
        return ""
    lines: list[str] = []
    for line in filter(str.strip, message[match.start() :].splitlines()):
        if lines and (len(lines) == MAX_EXCERPT_LINES or _END_PATTERN.match(line)):
            break
        lines.append(line[:300])
    return dedent("\n".join(lines))
