"""The syntax rule: a file that parsed at the base, or is new, must parse, unless it is test data or a template."""

import ast
import json
import re
import shlex
import warnings
from collections.abc import Sequence
from pathlib import PurePosixPath

from cockpit_tui.checks.evidence.settings import parse_json_with_comments, parse_toml
from cockpit_tui.checks.evidence.source_reader import has_grammar, has_grammar_error
from cockpit_tui.checks.evidence.trees import ChangedFile
from cockpit_tui.checks.file_roles import is_test_module, is_test_path
from cockpit_tui.checks.runner import CheckRunner
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.text import format_code_block

_INVALID_EXIT_CODE = 65
_PYTHON_SCRIPT = "import ast, sys; ast.parse(open(sys.argv[1], 'rb').read(), sys.argv[1])"
_TYPESCRIPT_SCRIPT = (
    "const ts = require('typescript'), fileName = process.argv[1], text = fs.readFileSync(fileName, 'utf8');"
    "const [error] = ts.createSourceFile(fileName, text, ts.ScriptTarget.Latest).parseDiagnostics;"
    "if (error) { console.error(error.messageText); process.exit(1) }"
)
_TYPESCRIPT_API_PARSER = f'node -e {shlex.quote(_TYPESCRIPT_SCRIPT)} "$1"'
_TYPESCRIPT_7_PARSER = 'node_modules/.bin/tsc --ignoreConfig --noCheck --noEmit --noResolve --jsx preserve "$1"'
"""TypeScript 7 has no JavaScript API."""
_PARSERS_BY_SUFFIX: dict[str, Sequence[str]] = {
    ".py": [f'{python} -c {shlex.quote(_PYTHON_SCRIPT)} "$1"' for python in (".venv/bin/python", "python", "python3")],
    **dict.fromkeys([".js", ".mjs", ".cjs"], ('node --check "$1"',)),
    **dict.fromkeys([".ts", ".mts", ".cts", ".tsx"], (_TYPESCRIPT_API_PARSER, _TYPESCRIPT_7_PARSER)),
    ".jsx": [_TYPESCRIPT_API_PARSER],
    ".go": ['gofmt -e < "$1" > /dev/null'],
    ".rs": [f'rustfmt --edition {edition} < "$1" > /dev/null' for edition in (2015, 2021, 2024)],
    ".sh": ['bash -O extglob -n "$1"'],
    ".rb": ['ruby -c "$1"'],
    ".php": ['php -l "$1"'],
}
"""The languages' own parsers, as shell commands. A file is invalid if one is installed, and none accepts it."""
_TEMPLATE_PATH_PATTERN = re.compile(r"template|cookiecutter|skeleton|scaffold|snippet|\.(tmpl|tpl|in)\.|\{\{", re.I)
_OTHER_LANGUAGE_PATTERN = re.compile(rb"\{\{-? *[\w.]+ *(\|.*)?-?\}\}|\{%|<%|@flow|\A#!.*\b(zsh|ksh|fish)")
"""A template's placeholder, or the marker of a dialect that the suffix does not show."""


def has_syntax_rule(path: str) -> bool:
    is_exempt = (is_test_path(path) and not is_test_module(path)) or _TEMPLATE_PATH_PATTERN.search(path)
    return PurePosixPath(path).suffix in (*_PARSERS_BY_SUFFIX, ".json", ".toml") and not is_exempt


async def find_syntax_error(check_runner: CheckRunner, snapshot: Snapshot, files: list[ChangedFile]) -> str | None:
    """Describe the first of `files` that `snapshot` leaves unparsable."""
    for file in files:
        if not file.new_content or not has_syntax_rule(file.path):
            continue
        error = await _find_file_error(check_runner, snapshot.commit, file.path, file.new_content)
        if not error:
            continue
        if _OTHER_LANGUAGE_PATTERN.search(file.old_content if file.old else file.new_content):
            continue
        if not (file.old_content and await _find_file_error(check_runner, snapshot.base, file.path, file.old_content)):
            return f"{file.path} has a syntax error:\n{format_code_block(error)}"
    return None


async def _find_file_error(check_runner: CheckRunner, commit: str, path: str, content: bytes) -> str | None:
    if path.endswith((".json", ".toml")):
        return _find_data_error(path, content.decode("utf-8-sig", errors="replace"))
    if not _may_be_invalid(path, content):
        return None
    # A parser that fails on the smallest valid file is not installed.
    suffix = PurePosixPath(path).suffix
    minimal_source = "package empty" if suffix == ".go" else ""
    lines = [f'empty="$TMPDIR/empty{suffix}"; echo "{minimal_source}" > "$empty"; code=0']
    for parser in _PARSERS_BY_SUFFIX[suffix]:
        lines.append(f"parse() {{ {parser}; }}")
        lines.append(
            f'if parse "$empty" > /dev/null 2>&1; then output=$(parse {shlex.quote(f"./{path}")} 2>&1) && exit 0; '
            f"code={_INVALID_EXIT_CODE}; fi"
        )
    result = await check_runner.run_check_cached(commit, "\n".join([*lines, 'echo "$output" | tail -20; exit $code']))
    return result.output if result.code == _INVALID_EXIT_CODE else None


def _may_be_invalid(path: str, content: bytes) -> bool:
    """Return False if a parser in this process accepts `content`, which saves starting the language's own."""
    if not path.endswith(".py"):
        return not has_grammar(path) or has_grammar_error(path, content)
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(content)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return True
    return False


def _find_data_error(path: str, text: str) -> str | None:
    try:
        if path.endswith(".toml"):
            parse_toml(text)
        elif path.endswith("package.json"):
            json.loads(text)
        else:
            parse_json_with_comments(text)
    except RecursionError:
        return None
    except ValueError as error:
        is_json_lines = isinstance(error, json.JSONDecodeError) and error.msg == "Extra data" and error.lineno == 2
        return None if is_json_lines else str(error)
    return None
