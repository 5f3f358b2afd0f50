"""The scripts, npm scripts and make recipes that a check runs, directly or transitively."""

import posixpath
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from cockpit_tui.checkouts.script_parsing import (
    SCRIPT_RUNNERS,
    SHELL_PATTERN,
    iter_simple_commands,
    join_path,
    list_invoked_scripts,
    parse_make_rules,
    parse_package_scripts,
)

MAKEFILE_NAMES = ("GNUmakefile", "makefile", "Makefile")
ANY_PATH_PATTERN = re.compile("")
CHECK_NAME_PATTERN = re.compile(
    r"(?<![a-z])((self|unit|run|smoke)?test(s|ing)?|check(s|er)?|verify|lint|spec|ci)(?![a-z])", re.IGNORECASE
)
_CHECK_SCRIPT_PATTERN = re.compile(rf"{CHECK_NAME_PATTERN.pattern}|(^|/)(scripts?|tools)/", re.IGNORECASE)
_INTERPRETER_PATTERN = re.compile(rf"{SHELL_PATTERN.pattern}|python[\d.]*|node|tsx|ruby|perl|php|lua|source|\.")
_NON_SCRIPT_FLAGS = {"-c", "-m", "-n", "--check", "--test"}
_CONFIG_FILES_BY_PROGRAM = {"tox": ("tox.ini", "tox.toml"), "nox": ("noxfile.py",)}


@dataclass
class ScriptDependencies:
    """The dependencies of the traced checks, in the files of one commit."""

    read_file: Callable[[str], Awaitable[str]]
    script_paths: set[str] = field(default_factory=set)
    """The scripts in which every line affects what a check runs."""
    entry_points: dict[str, set[str]] = field(default_factory=dict)
    """For each package.json and Makefile, the scripts or targets that a check runs."""
    words_by_directory: dict[str, set[str]] = field(default_factory=dict)
    """The programs and arguments of the traced commands, by their working directory."""

    @property
    def check_script_paths(self) -> set[str]:
        """The scripts that are named like a check, and so belong to the tests and not to the code under test."""
        return set(filter(CHECK_NAME_PATTERN.search, self.script_paths))

    def get_words(self, directory: str) -> set[str]:
        """Return the words of the commands that may read the settings in `directory`, where "" is the root."""
        return {
            word
            for working_directory, words in self.words_by_directory.items()
            if not directory or f"{working_directory}/".startswith(f"{directory}/") or f"{directory}/" in words
            for word in words
        }

    async def trace_command(self, script: str, path_pattern: re.Pattern[str], start_directory: str = "") -> None:
        """Record what `script` runs. A program may be the code under test, so its path must match `path_pattern`."""
        for command in iter_simple_commands(script, start_directory):
            if not (argv := command.argv):
                continue
            directory, is_output_captured = command.directory, command.writes_pipe or command.is_substitution
            program, arguments = posixpath.basename(argv[0]), [argument for argument in argv[1:] if argument[:1] != "-"]
            command_pattern = CHECK_NAME_PATTERN if is_output_captured else path_pattern
            words = self.words_by_directory.setdefault(directory, set())
            words.update([program, *argv, *(f"{argument.partition('/')[0]}/" for argument in arguments)])
            self.script_paths.update(
                join_path(directory, name)
                for argument in (program, *arguments)
                for name in _CONFIG_FILES_BY_PROGRAM.get(argument, ())
            )
            if program in SCRIPT_RUNNERS:
                await self._trace_package_scripts(
                    join_path(directory, _get_directory_option(argv, "--prefix", "--dir", "--cwd", "-C")), arguments
                )
            elif program in ("make", "$(MAKE)"):
                make_directory = _get_directory_option(argv, "-C")
                await self._trace_make_targets(
                    join_path(directory, make_directory),
                    [argument for argument in arguments if argument != make_directory],
                )
            elif (
                SHELL_PATTERN.fullmatch(program)
                and arguments
                and any(re.fullmatch(r"-\w*c", argument) for argument in argv)
            ):
                await self.trace_command(max(arguments, key=len), command_pattern, directory)
            elif _INTERPRETER_PATTERN.fullmatch(program):
                files = [argument for argument in arguments if re.search(r"[./]", argument)] or arguments
                if files and _NON_SCRIPT_FLAGS.isdisjoint(argv[: argv.index(files[0])]):
                    await self._trace_script(files[0], command_pattern, directory)
            elif "/" in argv[0]:
                await self._trace_script(argv[0], command_pattern, directory)

    async def _trace_script(self, name: str, path_pattern: re.Pattern[str], directory: str) -> None:
        path = join_path(directory, re.sub(r"^.*[)}]/|^\$\w+/", "", name))
        if path_pattern.search(path) and path not in self.script_paths and (text := await self.read_file(path)):
            self.script_paths.add(path)
            if re.fullmatch(r"[\w./-]+", text):  # git stores a symlink as its target path
                await self._trace_script(text, ANY_PATH_PATTERN, posixpath.dirname(path))
            elif path.endswith("sh") or re.match(r"#!.*sh\b", text):
                for start_directory in {directory, posixpath.dirname(path)}:
                    await self.trace_command(
                        re.sub(r"\$\(dirname [^)]*\)", ".", text), _CHECK_SCRIPT_PATTERN, start_directory
                    )

    async def _trace_package_scripts(self, directory: str, argv: list[str]) -> None:
        path = join_path(directory, "package.json")
        lines, visited = parse_package_scripts(await self.read_file(path)), self.entry_points.setdefault(path, set())
        for name in list_invoked_scripts(lines, argv):
            if name not in visited:
                visited.add(name)
                await self.trace_command(lines.get(name, ""), ANY_PATH_PATTERN, directory)

    async def _trace_make_targets(self, directory: str, targets: list[str]) -> None:
        for path in (join_path(directory, name) for name in MAKEFILE_NAMES):
            visited, rules = self.entry_points.setdefault(path, set()), parse_make_rules(await self.read_file(path))
            pending_targets = [target for target in targets if "=" not in target] or [
                name for name in rules if name[:1].isalpha()
            ][:1]
            while pending_targets:
                if (target := pending_targets.pop()) not in visited:
                    visited.add(target)
                    for rule in rules.get(target, []):
                        rule_header, _, recipe = rule.partition("\n")
                        pending_targets += rule_header.partition(":")[2].split()
                        recipe = re.sub(r"(?m)^\t[@+-]*", "", recipe).replace("$(MAKE)", "make")
                        for line in recipe.splitlines():
                            await self.trace_command(line, _CHECK_SCRIPT_PATTERN, directory)


def _get_directory_option(argv: list[str], *names: str) -> str:
    return next((argv[index + 1] for index, argument in enumerate(argv[:-1]) if argument in names), ".")
