"""Command line output without control characters: results on stdout, and progress and errors on stderr."""

import json
import os
import sys
from typing import TextIO

import click

from cockpit_tui.records.text import strip_control_characters

EXIT_CODES = {"done": 0, "failed": 1, "cancelled": 1, "waiting": 3, "paused": 4}
"""The exit code for each final status of a run."""
USER_ERROR_EXIT_CODE = 2
INTERRUPTED_EXIT_CODE = 130


def print_output(text: str) -> None:
    print_bytes(f"{strip_control_characters(text)}\n".encode())


def print_json(value: object) -> None:
    print_bytes(f"{json.dumps(value)}\n".encode())


def print_bytes(content: bytes) -> None:
    """Write `content` to stdout. A closed pipe discards it, so that the command finishes with its own exit code."""
    try:
        click.echo(content, nl=False)
    except BrokenPipeError:
        _redirect_to_null_device(sys.stdout)


def print_progress(text: str) -> None:
    try:
        print(strip_control_characters(text), file=sys.stderr, flush=True)
    except OSError:  # a closed pipe or terminal must not stop the command
        _redirect_to_null_device(sys.stderr)


def print_error(text: str) -> None:
    print_progress(f"cockpit: {text}")


def _redirect_to_null_device(stream: TextIO) -> None:
    """Discard the rest of `stream`. A failed flush at exit would change the exit code to 120."""
    with open(os.devnull, "w") as null_device:
        os.dup2(null_device.fileno(), stream.fileno())
