"""Parsing of shell text, makefiles and package scripts. Nothing is evaluated."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile

SHELL_PATTERN = re.compile(r"(ba|z|da)?sh")
SCRIPT_RUNNERS = ("npm", "pnpm", "yarn", "bun", "npm-run-all", "run-s", "run-p", "concurrently")
_SUBSTITUTION = r"[$<>]\((?:[^()]|\([^()]*\))*\)|`[^`]*`"
_TOKEN_PATTERN = re.compile(
    rf"""\#[^\n]*|(?:\d|&)?[<>]+&?[ \t]*[^\s;&|()]+|&&|\|\||[;&|()\n]
    |(?:\\.|"(?:\\.|[^"\\])*"|'[^']*'|\$\{{\{{.*?\}}\}}|{_SUBSTITUTION}|[^\s;&|()<>"'])+""",
    re.VERBOSE,
)
_OPERATORS = frozenset(("&&", "||", *";&|()\n"))
_KEYWORDS = frozenset(("if", "elif", "while", "then", "else", "do", "!", "{", "}"))
_WRAPPER_PATTERN = re.compile(
    r"\w+=.*|-.*|[\d.]+[smh]?|env|cross-env|exec|time|timeout|nice|uv|poetry|run|npx", re.DOTALL
)


@dataclass(frozen=True)
class SimpleCommand:
    directory: str
    """The working directory, relative to the repository's root, which is ""."""
    words: list[str]
    """The words with their quotes, and without redirections."""
    reads_pipe: bool = False
    writes_pipe: bool = False
    is_substitution: bool = False

    @property
    def argv(self) -> list[str]:
        """The unquoted program and arguments, without leading assignments and wrappers such as `env` and `uv run`."""
        return list(dropwhile(_WRAPPER_PATTERN.fullmatch, map(_unquote_word, self.words)))


def iter_simple_commands(script: str, working_directory: str = "") -> Iterator[SimpleCommand]:
    """Yield the commands of `script` other than `cd`, in the order in which they run."""
    script = script.replace("\r\n", "\n").replace("\\\n", " ")
    directories, words, reads_pipe = [working_directory], list[str](), False
    for token in (*_TOKEN_PATTERN.findall(script), "\n"):
        if token not in _OPERATORS:
            if not re.match(r"#|[\d&]?[<>](?!\()", token) and (words or token not in _KEYWORDS):
                words.append(token)
            continue
        if words[:1] == ["cd"]:
            directories[-1] = join_path(directories[-1], _unquote_word(words[-1]))
        elif words:
            for substitution in re.findall(_SUBSTITUTION, " ".join(word for word in words if word[0] != "'")):
                inner_script = re.sub(r"^(`|.\((shell )?)", "", substitution[:-1])
                for command in iter_simple_commands(inner_script, directories[-1]):
                    yield replace(command, is_substitution=True)
            yield SimpleCommand(directories[-1], words, reads_pipe, writes_pipe=token == "|")
        words, reads_pipe = [], token == "|"
        if token == "(":
            directories.append(directories[-1])
        elif token == ")" and len(directories) > 1:
            directories.pop()


def join_path(directory: str, name: str) -> str:
    """Return the normalized path of `name` in `directory`. The root is ""."""
    path = posixpath.normpath(posixpath.join(directory, name))
    return "" if path == "." else path


def parse_make_rules(text: str) -> dict[str, list[str]]:
    """Return the rules by target. The key "" has the lines outside any rule, such as variable assignments."""
    rules: dict[str, list[str]] = {}
    text = re.sub(r"(?m)^ *(#.*)?\n", "", text.replace("\r\n", "\n").replace("\\\n", " "))
    for block in re.findall(r"(?m)^.+(?:\n\t.*)*", text):
        targets = re.match(r"([^:=\t\n]+):(?!:?=)", block)
        for target in targets[1].split() if targets else [""]:
            rules.setdefault(target, []).append(block)
    return rules


def parse_package_scripts(text: str) -> dict[str, str]:
    """Return the scripts of the package.json `text`, without npm's placeholder test."""
    try:
        scripts = json.loads(text)["scripts"].items()
        return {name: line for name, line in scripts if isinstance(line, str) and "no test specified" not in line}
    except ValueError, KeyError, TypeError, AttributeError, RecursionError:
        return {}


def list_invoked_scripts(scripts: dict[str, str], arguments: Iterable[str]) -> list[str]:
    """Return the names that one of `SCRIPT_RUNNERS` may run for `arguments`, with their `pre` and `post` scripts."""
    patterns = [
        argument.removeprefix("npm:").removeprefix("npm run ")
        for argument in takewhile(lambda argument: argument != "--", arguments)
    ]
    return [
        f"{prefix}{name}"
        for pattern in patterns
        for name in scripts
        if name == pattern or ("*" in pattern and name.startswith(pattern.partition("*")[0]))
        for prefix in ("pre", "", "post")
    ]


def _unquote_word(word: str) -> str:
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word
