"""Process output as complete lines of text, with secrets masked, in bounded memory."""

import re
from collections.abc import Callable, Mapping

from cockpit_tui.process.secret_matcher import SecretMatcher, replace_spans

MAX_LINE_BYTES = 16 << 20
type OutputSink = Callable[[str], None]
"""A callback that receives one or more complete lines at a time."""

_SECRET_NAME_PATTERN = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL", re.IGNORECASE)
_SECRET_VALUE_PATTERN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-][\w+=./-]{15,}")
_URL_PASSWORD_PATTERN = re.compile(r"://[^/:@\s]*:([^/@\s]{4,})@")
_WRAPPED_BASE64_LINE_PATTERN = re.compile(rb"(?=.*[a-z])(?=.*[A-Z])[ \t]*[A-Za-z0-9+/_-]{32,128}\r?")
_MAX_HELD_BYTES = 1 << 20


def find_secrets_in_variables(variables: Mapping[str, str]) -> set[str]:
    """Return the values of `variables`, or the parts of them, that must be masked."""
    secrets: set[str] = set()
    for name, value in variables.items():
        for password in _URL_PASSWORD_PATTERN.findall(value):
            # A password such as `test` is also an ordinary word, so it is masked only inside a URL.
            secrets.add(f":{password}@" if re.fullmatch("[a-z]{,10}", password) else password)
        if (_SECRET_NAME_PATTERN.search(name) and not value.startswith("/")) or _SECRET_VALUE_PATTERN.fullmatch(value):
            secrets.update(line for line in value.splitlines() if len(line) >= 8)
    return secrets


class SecretMasker(SecretMatcher):
    """A callable that replaces each registered secret in a text with `[secret]`."""

    def __call__(self, text: str) -> str:
        return replace_spans(text, self.find_spans(text), "[secret]")


class LineBuffer:
    """A buffer that passes only complete lines to `sink`, so that a secret split across two reads is still masked."""

    def __init__(self, sink: OutputSink, secret_masker: SecretMasker) -> None:
        self._sink = sink
        self._secret_masker = secret_masker
        self._pending_bytes = bytearray()
        self._is_discarding_line = False

    def feed_bytes(self, data: bytes) -> None:
        """Append `data`, and emit the lines that it completes. A line over `MAX_LINE_BYTES` is truncated."""
        if self._is_discarding_line:
            _, newline, data = data.partition(b"\n")
            self._is_discarding_line = not newline
        complete_lines, newline, partial_line = data.rpartition(b"\n")
        if newline:
            self._pending_bytes += complete_lines + newline
            # The next line may have the rest of a secret that is wrapped in base64.
            last_line = self._pending_bytes[self._pending_bytes.rfind(b"\n", 0, -1) + 1 : -1]
            if len(self._pending_bytes) > _MAX_HELD_BYTES or not _WRAPPED_BASE64_LINE_PATTERN.fullmatch(last_line):
                self.flush()
        self._pending_bytes += partial_line
        if len(self._pending_bytes) > MAX_LINE_BYTES:
            # Truncate far before the end of the buffer, where a partly read secret would be unmasked.
            self._sink(self._pop_masked_text()[: MAX_LINE_BYTES // 8] + " [… line truncated]\n")
            self._is_discarding_line = True

    def flush(self) -> None:
        if self._pending_bytes:
            self._sink(self._pop_masked_text())

    def _pop_masked_text(self) -> str:
        data, self._pending_bytes = self._pending_bytes, bytearray()
        return self._secret_masker(data.decode(errors="replace"))


class TailBuffer:
    """An `OutputSink` that keeps the last `max_characters` characters."""

    def __init__(self, max_characters: int) -> None:
        self._max_characters = max_characters
        self._chunks: list[str] = []
        self._character_count = 0

    def __call__(self, text: str) -> None:
        self._chunks.append(text)
        self._character_count += len(text)
        if self._character_count > 2 * self._max_characters:
            self._chunks = [self.text]
            self._character_count = self._max_characters

    @property
    def text(self) -> str:
        return "".join(self._chunks)[-self._max_characters :]
