"""Hints that name the setting which fixes a failure caused by the sandbox or the environment."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from cockpit_tui.checkouts.checkout import Checkout
from cockpit_tui.process.private_tmp import TMP_DIRECTORY
from cockpit_tui.process.sandbox import Sandbox

_MAX_HINT_COUNT = 3
_MAX_EXAMINED_MESSAGE_COUNT = 500
# The sandbox or the shell sets each of these for every command.
_ALWAYS_SET_VARIABLES = ("HOME", "TMPDIR", "PYTHONPATH", "PWD", "OLDPWD", "SHLVL", "XDG_RUNTIME_DIR")
_PERMISSION_ERROR_PATTERN = re.compile(
    r"permission denied|not permitted|EACCES|EPERM|read-only file system", re.IGNORECASE
)
_MISSING_FILE_PATTERN = re.compile(
    r"no such file|not found|ENOENT|cannot (open|find)|can't open|does not exist", re.IGNORECASE
)
_UNAVAILABLE_PATH_PATTERN = re.compile(
    rf"{_MISSING_FILE_PATTERN.pattern}|skip|missing|needs|requires|available|exists|is_?(file|dir)", re.IGNORECASE
)
_MISSING_VARIABLE_PATTERN = re.compile(
    r"KeyError|not set|unset|unbound|not defined|missing|required|must be set|env", re.IGNORECASE
)
_MISSING_PROGRAM_PATTERN = re.compile(r"([\w.+/-]+): (?:command )?not found$", re.MULTILINE)
_MISSING_MODULE_PATTERN = re.compile(r"No module named '?(\w+)|Cannot find (?:module|package) '([\w@][\w@/.-]*)'")
_PATH_PATTERN = re.compile(r"""'([^'\n]+)'|"([^"\n]+)"|`([^`\n]+)`|([\w./@+~-]+)""")


def build_failure_hint(exit_code: int | None, output: str, sandbox: Sandbox, checkout_directory: Path) -> str:
    """Return one hint per line for a failed command's `output`. An `exit_code` of None is a timeout."""
    if exit_code is None:
        return "If it needs longer, set `check_seconds` under [limits]. If it waits for input, change `checks`."
    unique_hints = list(dict.fromkeys(_iter_hints(output, sandbox, checkout_directory)))
    return "\n".join(unique_hints[:_MAX_HINT_COUNT])


def build_test_hints(messages: Mapping[str, str], sandbox: Sandbox, checkout: Checkout) -> dict[str, str]:
    """Return a hint for each test whose error or skip reason in `messages` names a hidden variable or path."""
    hints_by_message = {}
    for message in list(dict.fromkeys(messages.values()))[:_MAX_EXAMINED_MESSAGE_COUNT]:
        hints = list(_iter_variable_hints(message, sandbox))
        for line in (line[:1000] for line in message.splitlines()):
            if _PERMISSION_ERROR_PATTERN.search(line) or _UNAVAILABLE_PATH_PATTERN.search(line):
                hints += filter(
                    None, (_find_hidden_path_hint(path, sandbox, checkout) for path in _extract_paths(line))
                )
        hints_by_message[message] = "\n".join(list(dict.fromkeys(hints))[:_MAX_HINT_COUNT])
    return {test_id: hint for test_id, message in messages.items() if (hint := hints_by_message.get(message))}


def _find_hidden_path_hint(path: Path, sandbox: Sandbox, checkout: Checkout) -> str | None:
    """Return a hint if the user has the file that a command knows as `path`, and the sandbox hides it."""
    if "\0" in str(path) or not (path.suffix or len(path.parts) > 1 + path.is_absolute()):
        return None  # an ordinary word, or a top-level directory
    working_directory, sandbox_home = checkout.working_directory, checkout.temp_directory / "home"
    command_path = Path(os.path.normpath(working_directory / os.path.expanduser(path)))
    if command_path.is_relative_to(sandbox_home):
        user_path = Path.home() / command_path.relative_to(sandbox_home)
    elif command_path.is_relative_to(checkout.root_directory.parent):
        user_path = Path(os.path.normpath(sandbox.repository_root / os.path.relpath(command_path, working_directory)))
    else:
        user_path = command_path
    if not os.path.exists(user_path) or sandbox.is_path_readable(user_path):
        return None
    if not command_path.is_relative_to(working_directory):
        return f"The sandbox hides {user_path}. To allow it, add it to `readable` or `writable` under [sandbox]."
    if os.path.lexists(command_path):
        return None
    relative_path = command_path.relative_to(working_directory)
    return f"You have {relative_path}, and the checkout does not. If git ignores it, add it to `copy` under [project]."


def _iter_hints(output: str, sandbox: Sandbox, checkout_directory: Path) -> Iterator[str]:
    for program in _MISSING_PROGRAM_PATTERN.findall(output):
        yield f"`{program}` is missing. Install it and put it on PATH, or set `setup` or `checks` under [project]."
    # Some programs print the cause on a separate line, below the path.
    joined_output = re.sub(r"\s*Caused by:\s*(?=Permission)", ": ", output)
    for line in (line[:1000] for line in joined_output.splitlines()):
        if _PERMISSION_ERROR_PATTERN.search(line):
            yield from _iter_permission_hints(line, sandbox, checkout_directory)
        elif _MISSING_FILE_PATTERN.search(line):
            yield from _iter_missing_file_hints(line, sandbox, checkout_directory)
        if _MISSING_VARIABLE_PATTERN.search(line):
            yield from _iter_variable_hints(line, sandbox)
    for python_module, node_module in _MISSING_MODULE_PATTERN.findall(output):
        module = python_module or node_module
        is_project_module = any(
            (checkout_directory / directory / name).exists()
            for directory in (".", "src")
            for name in (module, f"{python_module}.py")
        )
        if not is_project_module:
            yield (
                f"If `{module}` is a package, declare it as a dependency, or set `setup` under [project]. "
                "If it is a file outside the repository, add its directory to `readable` under [sandbox]."
            )


def _iter_permission_hints(line: str, sandbox: Sandbox, checkout_directory: Path) -> Iterator[str]:
    for path in _extract_paths(line):
        if path.is_absolute() and not path.is_relative_to(checkout_directory.parent):
            if sandbox.is_path_readable(path) or not os.path.lexists(path):
                yield f"The sandbox forbids writing {path}. Add its directory to `writable` under [sandbox]."
            else:
                yield f"The sandbox hides {path}. To allow it, add it to `readable` or `writable` under [sandbox]."
            return


def _iter_missing_file_hints(line: str, sandbox: Sandbox, checkout_directory: Path) -> Iterator[str]:
    sandbox_home = checkout_directory.parent / "tmp" / "home"
    for path in _extract_paths(line):
        if path.is_relative_to(sandbox_home) and os.path.exists(Path.home() / path.relative_to(sandbox_home)):
            relative_path = path.relative_to(sandbox_home)
            yield f'Commands have their own HOME. Add "~/{relative_path}" to `readable` under [sandbox].'
        elif (
            Path(TMP_DIRECTORY) in path.parents
            and not checkout_directory.is_relative_to(TMP_DIRECTORY)
            and os.path.exists(path)
            and not sandbox.is_path_readable(path)
        ):
            yield f"Commands have their own /tmp. Add {path} to `readable` or `writable` under [sandbox]."
        elif (
            not path.is_absolute()
            and os.path.isfile(sandbox.repository_root / path)
            and not os.path.exists(checkout_directory / path)
        ):
            yield f"You have {path}, and the checkout does not. If git ignores it, add it to `copy` under [project]."


def _iter_variable_hints(line: str, sandbox: Sandbox) -> Iterator[str]:
    for name in re.findall(r"\b[A-Z][A-Z0-9_]{3,}\b", line):
        if name in os.environ and not sandbox.is_variable_passed(name) and name not in _ALWAYS_SET_VARIABLES:
            yield f'Commands do not see your ${name}. To pass it, add "{name}" to `pass_env` under [project].'


def _extract_paths(line: str) -> list[Path]:
    """Return the candidate paths in `line`. Quoted ones come first, because only those can contain spaces."""
    matches = sorted(_PATH_PATTERN.findall(line), key=lambda groups: bool(groups[3]))
    candidates = ["".join(groups) for groups in matches]
    return [Path(candidate) for candidate in candidates if candidate not in ("/bin/sh", "/bin/bash")]
