"""Lenient access to the user's settings for an agent. The agent itself validates them."""

import json
import re
from pathlib import Path
from typing import Any

_STRING_OR_COMMENT_PATTERN = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


def read_settings(path: Path) -> dict[str, Any]:
    """Return the JSON object at `path`, which may have comments, or an empty dict if it is missing or invalid."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        settings = json.loads(_STRING_OR_COMMENT_PATTERN.sub(r"\1", text))
    except OSError, ValueError:
        return {}
    return settings if isinstance(settings, dict) else {}


def get_or_create_table(settings: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Return the nested dict at `keys` in `settings`. A value that is missing or is not a dict is replaced."""
    table = settings
    for key in keys:
        if not isinstance(table.get(key), dict):
            table[key] = {}
        table = table[key]
    return table
