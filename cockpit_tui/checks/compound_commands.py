"""The parts of a compound check: a shell list, and the make recipes, package scripts and shell scripts that it runs."""

import re
import shlex
from dataclasses import dataclass

from cockpit_tui.checkouts import script_parsing
from cockpit_tui.checkouts.command_runner import CommandResult
from cockpit_tui.checkouts.script_parsing import SimpleCommand
from cockpit_tui.checks.result_comparison import list_failing_tests
from cockpit_tui.checks.runner import CheckRunner
from cockpit_tui.repo.object_store import GitObjectStore

_MAX_DEPTH = 5
_PROGRAMS_WITHOUT_VERDICT = frozenset(
    [".", ":", "[", "[[", "case", "cat", "cp", "done", "echo", "esac", "exit", "export", "fi", "for", "kill", "mkdir",
     "mv", "popd", "printf", "pushd", "rm", "set", "shift", "source", "touch", "trap", "true", "unset"]
)  # fmt: skip
_TEST_RUNNER_PATTERN = re.compile(r"test|jest|mocha|rspec|phpunit|\b(?:tox|nox|ava|tap|mvnw?|gradlew?)\b")
_STATIC_ANALYZER_PATTERN = re.compile(r"\b(?:ruff|flake8|mypy|pylint|black|isort|eslint|prettier|tsc|install)\b")


@dataclass
class CompoundCheckAnalyzer:
    object_store: GitObjectStore
    check_runner: CheckRunner
    commit: str

    async def list_masked_parts(self, result: CommandResult) -> list[str]:
        """Return the parts of `result.command` if its failing tests may keep one of them from gating."""
        parts = await self._expand_command(result.command, "", 0)
        texts = [" ".join(part.words) for part in parts]
        if len(parts) < 2 or (_may_run_tests(texts[-1]) and not any(map(_may_run_tests, texts[:-1]))):
            return []
        # If the other parts pass, and run none of the failing tests, then the failure is in the last part.
        prefix = " && ".join(
            f'(cd {shlex.quote(f"./{part.directory}")} && PATH="$PWD/node_modules/.bin:$PATH" && {text})'
            for part, text in zip(parts[:-1], texts, strict=False)
        )
        prefix_result = await self.check_runner.run_check(self.commit, prefix)
        has_failing_test = not set(list_failing_tests(result)).isdisjoint(prefix_result.tests or {})
        return [] if prefix_result.has_passed and not has_failing_test else texts

    async def _expand_command(self, script: str, directory: str, depth: int) -> list[SimpleCommand]:
        """Return the commands with a verdict that `script` runs in `directory`, in order."""
        parts = []
        for command in script_parsing.iter_simple_commands(script, directory):
            argv = command.argv
            if (
                argv
                and argv[0] not in _PROGRAMS_WITHOUT_VERDICT
                and not (command.reads_pipe or command.is_substitution)
            ):
                body = await self._read_command_body(argv, command.directory) if depth < _MAX_DEPTH else None
                parts += await self._expand_command(body, command.directory, depth + 1) if body else [command]
        return parts

    async def _read_command_body(self, argv: list[str], directory: str) -> str | None:
        """Return the shell text that `argv` runs, or None if it is a program of its own."""
        program, arguments = argv[0], [word for word in argv[1:] if not word.startswith("-")]
        if program in ("make", "gmake"):
            options = shlex.join(["-C", f"./{directory}", "-n", "--no-print-directory", *argv[1:]])
            result = await self.check_runner.run_check(self.commit, f"{program} {options}")
            lines = result.output.replace("\\\n", " ").splitlines() if result.has_passed else []
            # The dry run also prints the commands of a recursive make.
            return _join_subshells([line for line in lines if not re.match(r"\S*make\b", line)])
        if program in script_parsing.SCRIPT_RUNNERS:
            scripts = script_parsing.parse_package_scripts(await self._read_file(directory, "package.json"))
            names = script_parsing.list_invoked_scripts(scripts, argv[1:])
            return _join_subshells([scripts[name] for name in names if name in scripts])
        if script_parsing.SHELL_PATTERN.fullmatch(program) and arguments:
            is_inline = any(re.fullmatch(r"-[a-z]*c", word) for word in argv)
            return arguments[-1] if is_inline else await self._read_file(directory, arguments[0])
        if "/" in program and re.match(r"#!.*\b(?:ba|z)?sh\b", script := await self._read_file(directory, program)):
            return script
        return None

    async def _read_file(self, directory: str, name: str) -> str:
        return await self.object_store.read_file(self.commit, script_parsing.join_path(directory, name))


def _join_subshells(scripts: list[str]) -> str:
    return "".join(f"(\n{script}\n)\n" for script in scripts)


def _may_run_tests(part: str) -> bool:
    return bool(_TEST_RUNNER_PATTERN.search(part)) and not _STATIC_ANALYZER_PATTERN.search(part)
