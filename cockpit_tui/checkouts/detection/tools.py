"""The format, lint, type and build tools that Cockpit recognizes, and the checking mode of each."""

import re
from dataclasses import dataclass
from typing import Literal

type ToolRuntime = Literal["python", "node", "ruby", "php", "system"]


@dataclass(frozen=True)
class Tool:
    name: str
    """The program, with its subcommand if it has one."""
    runtime: ToolRuntime
    default_arguments: str = ""
    """The arguments to use if the project's own are unknown."""
    check_options: str = ""
    """The options that make it report a problem instead of rewriting the file."""
    config: str = ""
    """Space-separated globs of its config files. `FILE:KEY` is a section of a shared file."""
    aliases: str = ""
    """Space-separated ids of the pre-commit hooks and the GitHub actions that run it, other than its name."""
    template: str = "{}"
    """The check's command, where `{}` is the tool's invocation."""
    package: str = ""
    """The Python distribution that installs it, if that is not the program's name."""

    @property
    def program(self) -> str:
        return self.name.split()[0]


_NO_OUTPUT = "! {} 2>&1 | grep ."
_C_SOURCES = "git ls-files -z '*.c' '*.cc' '*.cpp' '*.h' '*.hpp' | xargs -0 {}"
_CMAKE_SOURCES = "git ls-files -z '*CMakeLists.txt' '*.cmake' | xargs -0 {}"

TOOLS = (
    Tool("ruff check", "python", ".", "--no-fix", "ruff.toml .ruff.toml pyproject.toml:tool.ruff", "ruff ruff-action"),
    Tool("ruff format", "python", ".", "--check", "pyproject.toml:tool.ruff.format ruff.toml:format"),
    Tool("black", "python", ".", "--check", "pyproject.toml:tool.black", "black-jupyter"),
    Tool("isort", "python", ".", "--check-only", ".isort.cfg pyproject.toml:tool.isort setup.cfg:isort"),
    Tool("flake8", "python", config=".flake8 setup.cfg:flake8 tox.ini:flake8"),
    Tool("pylint", "python", "--recursive=y .", config=".pylintrc pylintrc pyproject.toml:tool.pylint"),
    Tool("interrogate", "python", ".", config="pyproject.toml:tool.interrogate"),
    Tool("mypy", "python", ".", config="mypy.ini .mypy.ini pyproject.toml:tool.mypy setup.cfg:mypy"),
    Tool("pyright", "python", config="pyrightconfig.json pyproject.toml:tool.pyright", aliases="pyright-action"),
    Tool("basedpyright", "python", config="pyproject.toml:tool.basedpyright"),
    Tool("ty check", "python", config="ty.toml pyproject.toml:tool.ty", aliases="ty"),
    Tool("pyrefly check", "python", config="pyrefly.toml pyproject.toml:tool.pyrefly"),
    Tool("pyproject-build", "python", aliases="build-and-inspect-python-package", package="build"),
    Tool("uv build", "system"),
    Tool("poetry build", "system"),
    Tool("pdm build", "system"),
    Tool("hatch fmt", "system", check_options="--check"),
    Tool("eslint", "node", ".", config="eslint.config.* .eslintrc*"),
    Tool("oxlint", "node", config=".oxlintrc.json"),
    Tool("biome check", "node", ".", config="biome.json biome.jsonc"),
    Tool("biome ci", "node", "."),
    Tool("biome lint", "node", "."),
    Tool("biome format", "node", "."),
    Tool("stylelint", "node", "'**/*.css'"),
    Tool("xo", "node"),
    Tool("knip", "node"),
    Tool("prettier", "node", ".", "--check", ".prettierrc* prettier.config.*"),
    Tool("oxfmt", "node", check_options="--check", config=".oxfmtrc.json"),
    Tool("tsc", "node", "--noEmit", config="tsconfig.json"),
    Tool("vue-tsc", "node", "--noEmit"),
    Tool("svelte-check", "node"),
    Tool("tsd", "node"),
    Tool("cargo fmt", "system", "--all", "--check", "rustfmt.toml .rustfmt.toml"),
    Tool("cargo clippy", "system", "--all-targets", config="clippy.toml .clippy.toml", aliases="clippy clippy-check"),
    Tool("cargo check", "system", "--all-targets"),
    Tool("cargo build", "system"),
    Tool("gofmt", "system", ".", "-l", aliases="go-fmt", template=_NO_OUTPUT),
    Tool("gofumpt", "system", ".", "-l", template=_NO_OUTPUT),
    Tool("goimports", "system", ".", "-l", template=_NO_OUTPUT),
    Tool("go vet", "system", "./..."),
    Tool("go build", "system", "./..."),
    Tool("staticcheck", "system", "./...", config="staticcheck.conf", aliases="staticcheck-action"),
    Tool("golangci-lint run", "system", config=".golangci.*", aliases="golangci-lint golangci-lint-action"),
    Tool("rubocop", "ruby", config=".rubocop.yml"),
    Tool("standardrb", "ruby", config=".standard.yml"),
    Tool("phpstan", "php", "analyse", config="phpstan*.neon.dist phpstan.neon phpstan.dist.neon"),
    Tool("psalm", "php", config="psalm.xml psalm.xml.dist"),
    Tool("phpcs", "php", config="phpcs.xml* .phpcs.xml*"),
    Tool("php-cs-fixer fix", "php", check_options="--dry-run", config=".php-cs-fixer*.php"),
    Tool("pint", "php", check_options="--test", config="pint.json"),
    Tool("dotnet format", "system", check_options="--verify-no-changes"),
    Tool("clang-format", "system", check_options="--dry-run --Werror", config=".clang-format", template=_C_SOURCES),
    Tool("cmake-format", "system", check_options="--check", template=_CMAKE_SOURCES),
)
_TOOLS_BY_NAME = {tool.name: tool for tool in TOOLS}
_TOOLS_BY_ALIAS = {alias: tool for tool in TOOLS for alias in (tool.name.replace(" ", "-"), *tool.aliases.split())}

# Options that rewrite files, never exit, install packages, or hide a failure.
_NON_CHECKING_OPTION_PATTERN = re.compile(
    r"--(fix.*|unsafe.*|write|apply.*|watch|in-place|auto-?correct.*|alter|allow-(dirty|staged)|exit-zero"
    r"|exit-non-zero-on-\w+|install-types|non-interactive|add-noqa|init|(generate|update|set)-baseline.*)(=.*)?|-w"
)
_SHORT_WRITE_OPTIONS_BY_TOOL = {"rubocop": ("-a", "-A", "-x"), "prettier": ("-l", "-c", "--list-different")}
_LITERAL_ARGUMENT_PATTERN = re.compile(r"""(?:[\w.,:=+@/*-]|"[^"$`\\\n]*"|'[^'$\n]*')+""")
_LAUNCHER_PATTERN = re.compile(
    r"""@?(?:(?:\w+=\S*|time|exec|xargs|php|npx|bunx|pnpx|uvx|(?:uv|poetry|pdm|pipx|pipenv|hatch)\ run|bundle\ exec
    |(?:npm|pnpm|yarn|composer)\ exec|go\ tool|pnpm|yarn|bun|\S*python[\d.]*\ -I?m
    |--(?:group|only-group|extra|with|from|python)\ \S+|--?[\w=.-]*)\ )*""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class ToolInvocation:
    tool: Tool
    arguments: tuple[str, ...] | None = None
    """The project's own arguments as shell words, or None to use the tool's defaults."""

    @property
    def is_checking(self) -> bool:
        """Whether the project's own arguments already select the checking mode."""
        arguments = set(self.arguments or ())
        if self.tool.name == "prettier":
            return bool(arguments & {"--check", "-c", "-l", "--list-different"}) and not arguments & {"--write", "-w"}
        has_check_options = set(self.tool.check_options.split()) - {"--no-fix"} <= arguments
        return has_check_options and self.tool.template == "{}" and not any(map(self._is_non_checking, arguments))

    def format_command(self, launcher: str) -> str:
        """Return the command that runs the tool in its checking mode. `launcher` is prepended to its name."""
        tool = self.tool
        arguments = tool.default_arguments.split() if self.arguments is None else self.arguments
        if "xargs" in tool.template:  # the template supplies the paths
            arguments = []
        kept_arguments = [argument for argument in arguments if not self._is_non_checking(argument)]
        options = [option for option in tool.check_options.split() if option not in kept_arguments]
        return tool.template.format(" ".join([launcher + tool.name, *options, *kept_arguments]))

    def _is_non_checking(self, argument: str) -> bool:
        short_options = _SHORT_WRITE_OPTIONS_BY_TOOL.get(self.tool.name, ())
        return argument in short_options or bool(_NON_CHECKING_OPTION_PATTERN.fullmatch(argument))


def find_tool_by_alias(alias: str) -> Tool | None:
    """Return the tool that the pre-commit hook or the GitHub action `alias` runs."""
    return _TOOLS_BY_ALIAS.get(alias)


def parse_tool_invocation(words: list[str]) -> ToolInvocation | None:
    """Recognize the simple command `words`, after any launcher such as `uv run`, as an invocation of a tool."""
    text = " ".join(words) + " "
    launcher = match[0] if (match := _LAUNCHER_PATTERN.match(text)) else ""
    words = words[launcher.count(" ") :] if " " not in "".join(words[: launcher.count(" ")]) else []
    if not words:
        return None
    program = re.sub(r"^[-@]+|^.*[/}]|(-\d+|@.*)$", "", words[0])
    if program == "build" and re.search(r" -I?m $", launcher):
        program = "pyproject-build"
    arguments = [word for word in words[1:] if not (program == "cargo" and word.startswith("+"))]
    if arguments and (tool := _TOOLS_BY_NAME.get(f"{program} {arguments[0]}")):
        arguments = arguments[1:]
    elif not (tool := _TOOLS_BY_NAME.get(program)):
        return None
    if {"--version", "-V", "--help", "version"} & set(arguments):
        return None
    is_literal = all(map(_LITERAL_ARGUMENT_PATTERN.fullmatch, arguments)) and "xargs" not in launcher
    # A build's own arguments name output paths and target platforms.
    return ToolInvocation(tool, tuple(arguments) if is_literal and not tool.name.endswith("build") else None)
