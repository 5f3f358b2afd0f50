"""The input and the output of one ecosystem's detector."""

import json
import tomllib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any


@dataclass
class ProjectDirectory:
    """The directory of one package in a commit."""

    relative_path: str
    file_paths: set[str]
    """The paths below the directory that detection may read, relative to it."""
    read_file: Callable[[str], Awaitable[str]]
    """A function that returns the text of one of `file_paths`, or "" for any other path."""
    parent: ProjectDirectory | None = None
    """The nearest ancestor directory that is a package."""

    def list_ancestors(self) -> list[ProjectDirectory]:
        """Return the packages that contain this one, from the nearest to the root."""
        return [self.parent, *self.parent.list_ancestors()] if self.parent else []

    def get_path_from(self, ancestor: ProjectDirectory) -> str:
        return self.relative_path.removeprefix(ancestor.relative_path).removeprefix("/")

    async def read_table(self, path: str) -> dict[str, Any]:
        """Parse the JSON, TOML or YAML file at `path`. A missing or invalid file gives an empty table."""
        text = await self.read_file(path)
        return _parse_table(text, path.rpartition(".")[2]) if text else {}


@dataclass
class EcosystemCommands:
    """The commands of one ecosystem in one directory, which is their working directory."""

    setup_command: str = ""
    test_commands: list[str] = field(default_factory=list)
    static_commands: list[str] = field(default_factory=list)
    """The format, lint, type and build checks."""
    covering_path: str | None = None
    """The directory of the ancestor package whose checks include this one, if there is one."""


def get_table(table: object, *keys: str) -> dict[str, Any]:
    """Return the table nested under `keys`, or an empty one if it is missing or not a table."""
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table if isinstance(table, dict) else {}


def get_list(table: object, key: str) -> list[Any]:
    """Return the list at `key`, or an empty one if it is missing or not a list."""
    value = get_table(table).get(key)
    return value if isinstance(value, list) else []


@lru_cache(maxsize=512)
def _parse_table(text: str, extension: str) -> dict[str, Any]:
    try:
        if extension in ("json", "toml"):
            return get_table(json.loads(text) if extension == "json" else tomllib.loads(text))
        import yaml

        try:
            # The base loader keeps every scalar a string, such as the key `on` and the version `1.10`.
            return get_table(yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
        except yaml.YAMLError:
            return {}
    except ValueError, RecursionError:
        return {}
