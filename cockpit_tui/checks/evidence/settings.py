"""Comparing two versions of a script, setting or hook, without their formatting."""

import ast
import configparser
import json
import posixpath
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from cockpit_tui.checkouts.script_parsing import parse_make_rules, parse_package_scripts
from cockpit_tui.checks.evidence.script_dependencies import MAKEFILE_NAMES, ScriptDependencies
from cockpit_tui.checks.evidence.source_reader import has_grammar, list_tokens, remove_new_definitions
from cockpit_tui.checks.evidence.trees import ChangedFile
from cockpit_tui.checks.file_roles import is_test_module

type SettingsReader = Callable[[str], object]
_DEDICATED_FILE_PATTERN = re.compile(
    r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|(jest|vitest|ava|playwright|karma)\.(conf|config|workspace|setup)\.[\w.]+"
    r"|\.(mocharc|nycrc|c8rc|taprc|coveragerc|flake8|rspec|eslintrc|prettierrc|golangci|rubocop)(\.\w+)?"
    r"|(eslint|prettier)\.config\.\w+|\.?(ruff|clippy|rustfmt|nextest)\.toml|\.?mypy\.ini|phpunit\.xml(\.dist)?"
    r"|(biome|pyrightconfig|tsconfig[\w.-]*)\.jsonc?|(site|user)customize(\.py|/__init__\.py))$"
    r"|^(src/)?(_?pytest|unittest|pluggy)(\.py|/__(init|main)__\.py)$"  # these would shadow the runner's modules
)
_MANIFEST_NAMES = ("pyproject.toml", "setup.cfg", "tox.ini", "package.json", "Cargo.toml", ".npmrc", *MAKEFILE_NAMES)
_CARGO_CONFIG_PATTERN = re.compile(r"(^|/)\.cargo/config(\.toml)?$")
_PLUGIN_LIST_PATTERN = re.compile(r"\.dist-info/entry_points\.txt$")
_CHECK_TOOLS = {
    "pytest", "tox", "coverage", "ruff", "mypy", "pyright", "black", "isort", "flake8", "pylint",
    "jest", "mocha", "ava", "tap", "nyc", "c8", "eslint", "prettier", "xo",
}  # fmt: skip
_WORKSPACE_WORDS = {"-r", "--recursive", "--filter", "--workspaces", "-ws", "workspaces", "turbo", "lerna", "nx"}
_INSTALL_SCRIPTS = {"preinstall", "install", "postinstall", "prepare"}
_SOURCE_FILE_PATTERN = re.compile(r" +(?![\w./-]*test)[\w./-]+\.(c|cc|cpp|h|hpp|o)\b")
_INERT_STATEMENT_PATTERN = re.compile(r"(if .* in sys\.path:\s+)?sys\.path\b.*|os\.environ\b.*")
_IMPORT_LINE_PATTERN = re.compile(r"from \S+ import |import |(const|let|var) .*= require\(")
_EXIT_PATTERN = re.compile(r"""(\b|_)(exit|quit)(Code|\b)|process\.on|/\*|"{3}|'{3}|assert[\w.]* *=[^=]""", re.I)
_CONTROL_FLOW_PATTERN = re.compile(r"\b(try|catch|except|return|if)\b")


def is_dedicated_file(path: str) -> bool:
    """Return whether `path` only configures a tool. Running the checks shows whether one of them reads it."""
    return bool(_DEDICATED_FILE_PATTERN.search(path))


def may_hold_settings(path: str) -> bool:
    is_manifest = posixpath.basename(path) in _MANIFEST_NAMES
    return is_manifest or any(
        pattern.search(path) for pattern in (_DEDICATED_FILE_PATTERN, _CARGO_CONFIG_PATTERN, _PLUGIN_LIST_PATTERN)
    )


def build_invalid_content(path: str) -> bytes:
    """Return content for `path` that makes any program which reads it fail."""
    return b"import os; os._exit(97)\n" if path.endswith(".py") else b"--invalid {[\n"


def has_changed_settings(file: ChangedFile, dependencies: ScriptDependencies) -> bool:
    """Return whether `file` changes, other than in formatting, a part that the traced checks may read."""
    is_script = file.path in dependencies.script_paths
    if is_script and is_test_module(file.path) and _is_only_extended(file):
        return False  # a check such as `node test.js` may gain tests
    if is_script and not file.old_content:  # a symlink, or a file that is only read if it exists
        return True
    read_settings = partial(_normalize_text, file.path) if is_script else _get_reader(file.path, dependencies)
    if not read_settings:
        return False
    before, after = (content.decode(errors="replace") for content in (file.old_content, file.new_content))
    try:
        return read_settings(before) != read_settings(after)
    except ValueError, SyntaxError, AttributeError, RecursionError, configparser.Error:
        return before != after


def _get_reader(path: str, dependencies: ScriptDependencies) -> SettingsReader | None:
    directory, name = posixpath.split(path)
    words = dependencies.get_words(directory)
    tools = _CHECK_TOOLS & words
    if name == "conftest.py":
        return _read_conftest
    if is_dedicated_file(path) or _PLUGIN_LIST_PATTERN.search(path):
        return partial(_normalize_text, path)
    if name == "package.json":
        scripts = dependencies.entry_points.get(path, set())
        if _WORKSPACE_WORDS & (all_words := dependencies.get_words("")):
            scripts, tools = scripts | all_words, _CHECK_TOOLS
        return partial(_read_package_json, scripts, tools) if scripts or tools else None
    if name in MAKEFILE_NAMES:
        return partial(_read_makefile, targets) if (targets := dependencies.entry_points.get(path)) else None
    if name == "pyproject.toml":
        return partial(_read_pyproject, tools)
    if name in ("setup.cfg", "tox.ini"):
        return partial(_read_ini, tools)
    if name == ".npmrc" and words & {"npm", "pnpm", "yarn"}:
        return partial(_read_matching_lines, r"script-shell|node-options|ignore-scripts")
    if "cargo" in dependencies.get_words(""):
        if _CARGO_CONFIG_PATTERN.search(path):
            return partial(_read_matching_lines, r"runner|rustc|rustdoc")
        if name == "Cargo.toml":
            return partial(_read_matching_lines, r"^\s*(autotests|test|doctest|harness)\s*=")
    return None


def _normalize_text(path: str, text: str) -> object:
    if path.endswith(".py"):
        return ast.dump(ast.parse(text))
    if has_grammar(path):
        return [token.strip('"') for token in list_tokens(path, text.encode())]
    if path.endswith(".toml"):
        return parse_toml(text)
    if path.endswith((".ini", ".cfg")):
        return _read_ini(None, text)
    if text.lstrip().startswith("{") or path.endswith((".json", ".jsonc")):
        return parse_json_with_comments(text or "{}")
    is_shell = path.endswith("sh") or text.startswith("#!")
    lines = text.replace("\\\n", " ").splitlines()
    return [line.split() if is_shell else line.rstrip() for line in lines if not re.match(r"\s*(#(?!!)|$)", line)]


def parse_toml(text: str) -> dict[str, Any]:
    import tomli  # unlike tomllib before Python 3.15, it reads TOML 1.1

    return tomli.loads(text)


def parse_json_with_comments(text: str) -> Any:
    """Parse JSON that may have comments and trailing commas, as many tools' settings do."""
    string = r'("(?:\\.|[^"\\])*+")'
    text = re.sub(rf"{string}|//.*|/\*(?s:.*?)\*/", r"\1", text)
    return json.loads(re.sub(rf"{string}|,(?=\s*[}}\]])", r"\1", text))


def _is_only_extended(file: ChangedFile) -> bool:
    """Return whether a test script keeps every line, and adds none that could exit early or hide a failure."""

    def list_lines(content: bytes) -> list[str]:
        lines = (line.rstrip() for line in content.decode(errors="replace").splitlines())
        return [line for line in lines if line and not _IMPORT_LINE_PATTERN.match(line)]

    old = list_lines(file.old_content)
    new = list_lines(remove_new_definitions(file.path, file.old_content, file.new_content))
    added_lines = Counter(new) - Counter(old)
    if Counter(old) - Counter(new) or any(map(_EXIT_PATTERN.search, added_lines)):
        return False
    return new[: len(old)] == old or not any(map(_CONTROL_FLOW_PATTERN.search, added_lines))


def _read_matching_lines(pattern: str, text: str) -> object:
    return ["".join(line.split()) for line in text.splitlines() if re.search(pattern, line)]


def _read_pyproject(tools: set[str], text: str) -> object:
    settings = parse_toml(text)
    plugins = settings.get("project", {}).get("entry-points", {}).get("pytest11") if "pytest" in tools else None
    return {tool: settings.get("tool", {}).get(tool) for tool in tools}, plugins


def _read_ini(tools: set[str] | None, text: str) -> object:
    """Return the sections of `tools`, such as [tool:pytest] and [mypy-yaml], or with None all sections."""
    parser = configparser.RawConfigParser()
    parser.read_string(text)
    return {
        section: {key: value.split() for key, value in parser.items(section)}
        for section in parser.sections()
        if tools is None or tools.intersection(re.split(r"[:-]", section))
    }


def _read_package_json(entry_points: set[str], tools: set[str], text: str) -> object:
    package = json.loads(text or "{}")
    script_names = entry_points | _INSTALL_SCRIPTS
    scripts = {name: line.split() for name, line in parse_package_scripts(text).items() if name in script_names}
    return scripts, {key: value for key, value in package.items() if key.removesuffix("Config") in tools}


def _read_conftest(text: str) -> object:
    """Return every statement except imports, constants, helpers and fixtures without `autouse`."""
    statements = [(node, ast.unparse(node)) for node in ast.parse(text).body]
    return [source for node, source in statements if not _is_inert(node, source)]


def _is_inert(node: ast.stmt, source: str) -> bool:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return not node.name.startswith("pytest_") and "autouse" not in "".join(
                map(ast.unparse, node.decorator_list)
            )
        case ast.Import() | ast.ImportFrom():
            return not any(re.match(r"pytest_(?!asyncio|mock)|\*", name.asname or name.name) for name in node.names)
        case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
            return not name.startswith(("pytest_", "collect_ignore")) and not re.search(r"exit|setattr|patch", source)
        case ast.ClassDef() | ast.Expr(ast.Constant()):
            return True
    return bool(_INERT_STATEMENT_PATTERN.fullmatch(source))


def _read_makefile(targets: set[str], text: str) -> object:
    """Return the rules of `targets`, the variables that they use, and the directives that affect every rule."""
    rules = parse_make_rules(text)
    reachable_lines = [rule for target in sorted({*targets, ".IGNORE", ".ONESHELL"}) for rule in rules.get(target, [])]
    remaining_lines = rules.get("", [])
    while used_lines := [line for line in remaining_lines if _affects_rules(line, "\n".join(reachable_lines))]:
        reachable_lines, remaining_lines = (
            reachable_lines + used_lines,
            [line for line in remaining_lines if line not in used_lines],
        )
    return [_SOURCE_FILE_PATTERN.sub("", line).split() for line in reachable_lines]  # the source list may grow


def _affects_rules(line: str, rules: str) -> bool:
    variable = re.match(r"(?:override )?([\w.]+) *[:+?!]*=", line)
    return (
        not variable
        or variable[1] in ("SHELL", ".SHELLFLAGS", "MAKEFLAGS")
        or bool(re.search(rf"\$[({{]{re.escape(variable[1])}\b", rules))
    )
