"""The generator of the command, config and key references, which `make docs` runs."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import click

from cockpit_tui.cli.main import COMMANDS
from cockpit_tui.cli.run import run_goal
from cockpit_tui.records.config import Config, WorkerConfig
from cockpit_tui.screens.keys import iter_key_bindings

DOCS_DIRECTORY = Path(__file__).parent
COMMON_OPTIONS = ("-C", "--config", "--run")
GENERATED_SECTION_PATTERN = re.compile(r"(?<=<!-- generated -->).*(?=<!-- end -->)", re.DOTALL)


def format_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    all_rows = [headers, ["---"] * len(headers), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in all_rows)


def list_option_rows(command: click.Command, excluded_options: Sequence[str] = ()) -> list[tuple[str, str]]:
    """Return the usage and the help text of each option of `command` that is not in `excluded_options`."""
    context = click.Context(command)
    help_records = [
        parameter.get_help_record(context)
        for parameter in command.params
        if isinstance(parameter, click.Option) and parameter.opts[0] not in excluded_options
    ]
    return [(f"`{usage}`", help_text) for usage, help_text in filter(None, help_records)]


def format_command_reference() -> str:
    parts = ["## cockpit [GOAL]", run_goal.help, format_table(["Option", "Meaning"], list_option_rows(run_goal))]
    for name, command in COMMANDS.items():
        arguments = " ".join(command.collect_usage_pieces(click.Context(command))[1:])
        parts += [f"## cockpit {name} {arguments}".strip(), " ".join(command.help.split())]
        if option_rows := list_option_rows(command, COMMON_OPTIONS):
            parts.append(format_table(["Option", "Meaning"], option_rows))
    return "\n\n".join(parts)


def format_config_row(key: str, field_schema: dict[str, Any], *, is_required: bool) -> list[str]:
    """Return the cells of the config key `key`: its name, its default and its description."""
    default = "required" if is_required else ""
    if field_schema.get("default") not in (None, "", [], {}):
        default = f"`{json.dumps(field_schema['default'])}`"
    description = field_schema["description"]
    if choices := field_schema.get("items", field_schema).get("enum"):
        description += f" Values: {', '.join(f'`{choice}`' for choice in choices)}."
    return [f"`{key}`", default, description]


def format_config_reference() -> str:
    models = {f"[{name}]": field.annotation for name, field in Config.model_fields.items() if name != "workers"}
    models["[[workers]]"] = WorkerConfig
    parts = []
    for heading, model in models.items():
        schema = model.model_json_schema()
        rows = [
            format_config_row(key, field_schema, is_required=key in schema.get("required", []))
            for key, field_schema in schema["properties"].items()
        ]
        parts += [f"### `{heading}`", format_table(["Key", "Default", "Meaning"], rows)]
    return "\n\n".join(parts)


def format_key_reference() -> str:
    parts = []
    for scope_name, bindings in groupby(iter_key_bindings(), key=itemgetter(0)):
        rows = [(f"`{keys}`", help_text) for _, keys, help_text in bindings]
        parts += [f"## {scope_name}", format_table(["Key", "Action"], rows)]
    return "\n\n".join(parts)


def generate_pages() -> Iterator[tuple[Path, str]]:
    """Yield the path of each reference page, and its text with the section between the markers regenerated."""
    formatters = {
        "commands.md": format_command_reference,
        "configuration.md": format_config_reference,
        "keys.md": format_key_reference,
    }
    for file_name, format_reference in formatters.items():
        path = DOCS_DIRECTORY / file_name
        prefix, suffix = GENERATED_SECTION_PATTERN.split(path.read_text(encoding="utf-8"))
        yield path, f"{prefix}\n{format_reference()}\n{suffix}"


if __name__ == "__main__":
    for page_path, page_text in generate_pages():
        page_path.write_text(page_text, encoding="utf-8")
