"""Parsing of settings files (dotenv, JSON, YAML, TOML, INI, and others by line) into names and values."""

import configparser
import io
import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import PurePath

type Setting = tuple[str, str]
"""A name and a value. A nested name is joined with dots."""

_ASSIGNMENT_PATTERN = re.compile(
    r"""([\w.-]{1,200})["']?[ \t]*(?:=>|=|:(?!//))[ \t]*"""
    r"""(?:"([^"]*)"|'([^']*)'|([^\s"'{\[].*?)[,;]?(?:[ \t]+#.*|\s*)$)"""
)
_OTHER_SETTING_PATTERNS = (
    re.compile(r"<([\w.:-]+)>([^<]+)</"),  # XML
    re.compile(r"""["'](\w+)["'], *["']([^"']+)["']"""),  # PHP's define()
    re.compile(r"\b(password)[ \t]+([^\s=:]\S*)\s*$"),  # .netrc
)
_COMMENTED_SETTING_PATTERN = re.compile(
    r"""(?m)(?:^|\s)[#;]+[ \t]*(?:export )?([\w.-]+)[ \t]*[=:][ \t]*["']?(\S+?)["']?\s*$"""
)


def parse_settings(file_name: str, text: str) -> list[Setting] | None:
    """Return the settings in `text`, commented-out ones included, or None if no parser accepts it."""
    import yaml

    text = text.removeprefix("\ufeff")
    suffixes = set(PurePath(f"_{file_name.lower()}").suffixes)
    try:
        if suffixes & {".yaml", ".yml"}:
            settings = list(_flatten_value("", list(yaml.load_all(text, yaml.BaseLoader)), set()))
        elif ".toml" in suffixes:
            settings = list(_flatten_value("", tomllib.loads(text), set()))
        elif re.match(r"\s*(\{|\[\s*[{\"])", text):
            settings = list(_flatten_value("", json.loads(text), set()))
        elif re.search(r"(?m)^\[.+\]\s*$", text):
            settings = _parse_ini(text)
        else:
            settings = _parse_dotenv(text)
    except ValueError, RecursionError, yaml.YAMLError, configparser.Error:
        return None
    return settings + _COMMENTED_SETTING_PATTERN.findall(text)


def scan_settings(text: str) -> Iterator[Setting]:
    """Yield whatever resembles a setting in `text`, whose format is unknown or invalid."""
    for line in text.splitlines():
        for name, *value_groups in _ASSIGNMENT_PATTERN.findall(line):
            yield name, "".join(value_groups)
        for pattern in _OTHER_SETTING_PATTERNS:
            yield from pattern.findall(line)


def _parse_dotenv(text: str) -> list[Setting]:
    # Unlike `dotenv_values`, this yields overridden values too, and logs nothing.
    from dotenv.parser import parse_stream

    bindings = list(parse_stream(io.StringIO(text)))
    if any(binding.error or (binding.key and not _is_assignment(binding.key, binding.value)) for binding in bindings):
        raise ValueError("not a dotenv file")
    return [(binding.key, binding.value) for binding in bindings if binding.key and binding.value]


def _is_assignment(name: str, value: str | None) -> bool:
    """Return False for a bare line, and for base64 whose padding parses as an assignment."""
    return value is not None and (bool(value.strip("=")) or bool(re.fullmatch(r"[A-Z0-9_]+|[a-z0-9_.]+", name)))


def _parse_ini(text: str) -> list[Setting]:
    parser = configparser.ConfigParser(interpolation=None, allow_no_value=True, inline_comment_prefixes=("#", ";"))
    parser.read_string(text)
    return [
        (f"{section}.{name}", value.strip("\"'"))
        for section, options in parser.items()
        for name, value in options.items()
        if value
    ]


def _flatten_value(name: str, value: object, visited_ids: set[int]) -> Iterator[Setting]:
    if not isinstance(value, dict | list):
        yield name, str(value)
    elif id(value) not in visited_ids:  # YAML aliases repeat a value, possibly an exponential number of times
        visited_ids.add(id(value))
        if isinstance(value, list):
            children = [(name, item) for item in value]
        else:
            # In `{name: DB_PASSWORD, value: ...}`, the value belongs to that name.
            children = [
                (f"{name}.{value.get('name', key) if key == 'value' else key}", item) for key, item in value.items()
            ]
        for child_name, child in children:
            yield from _flatten_value(child_name, child, visited_ids)
