"""The files in which a project says which tools it runs: workflows, task runners, hooks and config sections."""

import re
import shlex
from collections.abc import Iterator
from fnmatch import filter as filter_names
from functools import lru_cache
from typing import Any

from cockpit_tui.checkouts.detection.project_directory import ProjectDirectory, get_list, get_table
from cockpit_tui.checkouts.detection.tools import TOOLS, ToolInvocation, find_tool_by_alias, parse_tool_invocation
from cockpit_tui.checkouts.script_parsing import iter_simple_commands, join_path, parse_make_rules

type LocatedInvocations = list[tuple[str, ToolInvocation]]
"""Invocations, each with its working directory relative to the repository's root."""

SCRIPT_PATH_PATTERN = r"(?:scripts?|bin|ci)/(?:check|lint|format|typecheck)[\w-]*(?:\.sh)?"
_WORKFLOW_PATH_PATTERN = re.compile(r"\.github/workflows/[^/]+\.ya?ml")
_CHANGE_EVENTS = ("pull_request", "merge_group", "workflow_call", "push")
_CHECK_TARGET_PATTERN = re.compile(r"lint|check|fmt|format|typ(e|ing)|vet|style|static|mypy|ruff|verify|^(ci|build)$")
_TOX_COMMANDS_PATTERN = re.compile(r"^commands\s*=(.*\n(?:[ \t].*\n)*)", re.MULTILINE)
_NOX_RUN_PATTERN = re.compile(r"session\.run\(([^()]*)\)")
_TASK_TABLE_KEYS = frozenset(("scripts", "tasks", "commands"))


async def list_workflow_invocations(root: ProjectDirectory) -> LocatedInvocations:
    """Return the tools that gate a change in GitHub Actions or GitLab CI."""
    invocations: LocatedInvocations = []
    for path in sorted(filter(_WORKFLOW_PATH_PATTERN.fullmatch, root.file_paths)):
        workflow = await root.read_table(path)
        if _runs_on_changes(workflow.get("on", "")):
            for job in get_table(workflow, "jobs").values():
                invocations += _iter_job_invocations(workflow, get_table(job))
    for job in (await root.read_table(".gitlab-ci.yml")).values():
        if get_table(job).get("allow_failure") != "true":
            invocations += parse_script("\n".join(line for line in get_list(job, "script") if isinstance(line, str)))
    return invocations


async def list_task_invocations(directory: ProjectDirectory) -> list[LocatedInvocations]:
    """Return the tools of each task runner and hook manager in `directory`, from the most specific source."""
    sources = [
        [*_iter_make_recipes(await directory.read_file("Makefile") or await directory.read_file("justfile"))],
        [
            await directory.read_file(path)
            for path in sorted(directory.file_paths)
            if re.fullmatch(SCRIPT_PATH_PATTERN, path)
        ][:1],
        [
            _expand_placeholders(re.sub(r"(?m)^\s*[\w,!{}-]+: ", "", commands))
            for commands in _TOX_COMMANDS_PATTERN.findall(await directory.read_file("tox.ini") + "\n")
        ],
        [
            " ".join(word[1:-1] or "$unknown" for word in re.findall(r"""("[^"]*"|'[^']*')|\*\w|\b[A-Z_]{2,}""", call))
            for call in _NOX_RUN_PATTERN.findall(await directory.read_file("noxfile.py"))
        ],
        [
            *_iter_task_commands(get_table(await directory.read_table("pyproject.toml"), "tool")),
            *_iter_task_commands(await directory.read_table("hatch.toml")),
            *_iter_task_commands(await directory.read_table("tox.toml")),
            *_iter_task_commands(await directory.read_table("composer.json")),
        ],
    ]
    path = directory.relative_path
    return [
        *([invocation for script in scripts for invocation in parse_script(script, path)] for scripts in sources),
        [(path, invocation) for invocation in _iter_hook_invocations(await read_pre_commit_repositories(directory))],
    ]


async def list_configured_invocations(directory: ProjectDirectory) -> LocatedInvocations:
    """Return the tools that have a config file or section in `directory`."""
    names = [path for path in directory.file_paths if "/" not in path]
    invocations: LocatedInvocations = []
    for tool in TOOLS:
        for file_glob, _, section in (entry.partition(":") for entry in tool.config.split()):
            if section:
                is_present = bool(re.search(rf"(?m)^\[{re.escape(section)}[].]", await directory.read_file(file_glob)))
            else:
                is_present = bool(filter_names(names, file_glob))
            if is_present:
                invocations.append((directory.relative_path, ToolInvocation(tool)))
                break
    return invocations


async def read_pre_commit_repositories(directory: ProjectDirectory) -> list[dict[str, Any]]:
    return list(map(get_table, get_list(await directory.read_table(".pre-commit-config.yaml"), "repos")))


@lru_cache(maxsize=2048)
def parse_script(script: str, working_directory: str = "") -> LocatedInvocations:
    """Return the recognized tools that the shell text `script` invokes. The result is shared, so do not modify it."""
    return [
        (command.directory, invocation)
        for command in iter_simple_commands(script, working_directory)
        if (invocation := parse_tool_invocation(command.words))
        # Go's formatters exit 0 on a difference, so scripts test their output: test -z "$(gofmt -l .)"
        if not command.is_substitution or invocation.tool.template != "{}"
    ]


def _runs_on_changes(triggers: Any) -> bool:
    events = {triggers} if isinstance(triggers, str) else set(map(str, triggers))
    if "tags" in get_table(triggers, "push") and "branches" not in get_table(triggers, "push"):
        events.discard("push")
    return not events.isdisjoint(_CHANGE_EVENTS)


def _iter_job_invocations(workflow: dict[str, Any], job: dict[str, Any]) -> Iterator[tuple[str, ToolInvocation]]:
    defaults = get_table(workflow, "defaults", "run") | get_table(job, "defaults", "run")
    for step in map(get_table, get_list(job, "steps")):
        if "true" in (step.get("continue-on-error"), job.get("continue-on-error")):
            continue
        path = join_path("", str((defaults | get_table(step, "with") | step).get("working-directory", "")))
        yield from parse_script(str(step.get("run", "")), path)
        if tool := find_tool_by_alias(str(step.get("uses", "")).partition("@")[0].rpartition("/")[2]):
            yield path, ToolInvocation(tool)


def _iter_hook_invocations(repositories: list[dict[str, Any]]) -> Iterator[ToolInvocation]:
    for repository in repositories:
        for hook in map(get_table, get_list(repository, "hooks")):
            if hook.get("stages") == ["manual"]:
                continue
            entry_tools = [invocation.tool for _, invocation in parse_script(str(hook.get("entry", "")))]
            if tool := next(iter(entry_tools), None) or find_tool_by_alias(str(hook.get("id", ""))):
                words = [shlex.quote(str(argument)) for argument in get_list(hook, "args")]
                has_paths = hook.get("pass_filenames") == "false" or (words and not words[0].startswith("-"))
                paths = [] if has_paths else tool.default_arguments.split()  # in place of those that pre-commit appends
                invocation = parse_tool_invocation([*tool.name.split(), *words, *paths])
                yield invocation if invocation and words else ToolInvocation(tool)


def _iter_make_recipes(makefile: str) -> Iterator[str]:
    """Yield each recipe line of the targets whose names suggest a check, with simple variables substituted."""
    rules = parse_make_rules(re.sub(r"(?m)^ +", "\t", makefile))  # a justfile indents with spaces
    variables = dict(re.findall(r"(?m)^(\w+)[ \t]*[:?]*=[ \t]*([^#\n]*)", "\n".join(rules.pop("", []))))
    for target, blocks in rules.items():
        recipe = "\n".join(block.partition("\n")[2] for block in blocks)
        if _CHECK_TARGET_PATTERN.search(target) and "report" not in target:
            for _ in range(3):  # a variable's value may name another
                recipe = re.sub(r"\$[({](\w+)[)}]", lambda match: variables.get(match[1], match[0]), recipe)
            yield from (line.lstrip("\t @") for line in recipe.splitlines() if not line.lstrip().startswith("-"))


def _iter_task_commands(value: object, *, is_task: bool = False) -> Iterator[str]:
    """Yield the commands in the task tables of hatch, pdm, poe, tox and Composer that are nested in `value`."""
    if isinstance(value, dict):
        for key, child in value.items():
            if key not in ("help", "description"):
                yield from _iter_task_commands(child, is_task=is_task or key in _TASK_TABLE_KEYS)
    elif is_task and isinstance(value, str):
        yield _expand_placeholders(value)
    elif is_task and isinstance(value, list):
        for item in value:
            if isinstance(item, list):  # tox gives each command as a list of arguments
                item = shlex.join(word for word in item if isinstance(word, str))
            yield from _iter_task_commands(item, is_task=True)


def _expand_placeholders(command: str) -> str:
    """Replace `{posargs:DEFAULT}` and `{args:DEFAULT}` in `command` with their defaults."""
    return re.sub(r"\{(?:pos)?args:?([^{}]*)\}", r"\1", command)
