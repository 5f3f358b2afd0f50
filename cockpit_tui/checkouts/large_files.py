"""Scanning of files of any size for secrets, in bounded memory."""

import re
from collections.abc import Iterator
from pathlib import Path

from cockpit_tui.checkouts.secret_detection import find_secrets_in_file

CHUNK_BYTES = 16 << 20
OVERLAP_BYTES = 2 << 20
"""More than the longest encoding of a secret, which may be a whole settings file."""
MAX_PARSED_FILE_BYTES = 2 << 20
MAX_SECRET_COUNT = 1000
"""A file with more is a data set, whose ids are no secrets. Each secret slows the masking of all output."""
_SECRET_KEYWORDS = (b"passw", b"secret", b"token", b"key", b"credential")
_SETTING_TAIL_PATTERN = re.compile(rb"""\w{,30}["']?[ \t]*[=:][ \t]*["']?([^\s"',;]{6,4096})""")
_URL_LOGIN_PATTERN = re.compile(rb"://[^\s/:@]{,100}:[^\s/@]{1,200}@[\w.-]+")
_ENV_LINE_PATTERN = re.compile(rb"\n(?:export )?[A-Z][A-Z0-9_]*=[^\n]{,4096}")


def iter_overlapping_chunks(file: Path) -> Iterator[bytes]:
    """Yield the content of `file`, such that each range of up to `OVERLAP_BYTES` is whole in some chunk."""
    with file.open("rb") as stream:
        chunk = b""
        while data := stream.read(CHUNK_BYTES):
            chunk = chunk[-OVERLAP_BYTES:] + data
            yield chunk


def find_secrets_in_large_file(file: Path) -> set[str]:
    """Return the secrets of a text `file`. In a data set, those are only what is named or formed like a credential."""
    with file.open("rb") as stream:
        content = stream.read(MAX_PARSED_FILE_BYTES + 1)
    if b"\0" in content:
        return set()
    if len(content) <= MAX_PARSED_FILE_BYTES:
        secrets = find_secrets_in_file(file.name, content.decode(errors="replace"))
        if len(secrets) <= MAX_SECRET_COUNT:
            return secrets
    secrets = set()
    for chunk in iter_overlapping_chunks(file):
        for line in _iter_credential_lines(chunk):
            secrets |= find_secrets_in_file(".env", line.decode(errors="replace"))
            if len(secrets) >= MAX_SECRET_COUNT:
                return secrets
    return secrets


def _iter_credential_lines(chunk: bytes) -> Iterator[bytes]:
    """Yield a dotenv line for each variable, URL with a password, and value under a secret's name in `chunk`."""
    yield from dict.fromkeys(_ENV_LINE_PATTERN.findall(b"\n" + chunk))
    yield from (b"URL=scheme" + url for url in dict.fromkeys(_URL_LOGIN_PATTERN.findall(chunk)))
    lowercase_chunk = chunk.lower()
    for keyword in _SECRET_KEYWORDS:
        keyword_matches = re.finditer(keyword, lowercase_chunk)
        matches = (_SETTING_TAIL_PATTERN.match(chunk, match.end()) for match in keyword_matches)
        yield from dict.fromkeys(b"VALUE=" + match[1] for match in matches if match)
