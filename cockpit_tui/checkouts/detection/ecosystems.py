"""The ecosystems whose commands follow from the names and contents of files, as data."""

import re
from dataclasses import dataclass
from fnmatch import filter as filter_names
from shlex import quote

from cockpit_tui.checkouts.detection.project_directory import EcosystemCommands, ProjectDirectory


@dataclass(frozen=True)
class CommandRule:
    """A `command` that applies if a file matches `file_glob`, and its text matches the expression `text_pattern`.

    In `command`, `{file}` is the first such file. A rule without `file_glob` always applies.
    """

    command: str
    file_glob: str = ""
    text_pattern: str = ""


@dataclass(frozen=True)
class Ecosystem:
    """A build tool. The first rule that applies is used from each of `program`, `setup` and `test`."""

    manifest_globs: tuple[str, ...]
    test: tuple[CommandRule, ...]
    setup: tuple[CommandRule, ...] = ()
    static: tuple[CommandRule, ...] = ()
    program: tuple[CommandRule, ...] = ()
    """The value of `{program}` in the other commands."""
    nested_pattern: str | None = None
    """An ancestor's build includes a package if its manifest matches this. `{name}` is the package's directory name."""
    is_primary: bool = False
    """Whether its tests must be usable at the base, even if the repository has others."""


_CMAKE_BUILD = "cmake -S . -B build/cockpit && cmake --build build/cockpit --parallel 4"
_CTEST = 'ctest --test-dir build/cockpit --output-on-failure --output-junit "$COCKPIT_JUNIT"'

ECOSYSTEMS = (
    Ecosystem(
        ("Cargo.toml",),
        # What setup creates survives a reset and stays out of snapshots, so each checkout builds dependencies once.
        setup=(CommandRule("cargo fetch && mkdir -p target"),),
        test=(
            CommandRule("cargo test --no-fail-fast --workspace", "Cargo.toml", r"(?m)^\[workspace\]"),
            CommandRule("cargo test --no-fail-fast"),
        ),
        nested_pattern=r"(?ms)\A(?!.*^exclude\s*=\s*\[[^\]]*\b{name}\b).*^\[workspace\]",
        is_primary=True,
    ),
    Ecosystem(
        ("go.mod",),
        setup=(CommandRule("", "vendor/modules.txt"), CommandRule("go mod download", "go.sum")),
        test=(CommandRule("go test -v ./..."),),
        is_primary=True,
    ),
    Ecosystem(
        ("pom.xml",),
        program=(CommandRule("./mvnw", "mvnw"), CommandRule("mvn")),
        test=(CommandRule("{program} -B test"),),
        static=(CommandRule("{program} -B verify -DskipTests"),),
        nested_pattern=r"<module>[^<]*\b{name}\b",
    ),
    Ecosystem(
        ("settings.gradle", "settings.gradle.kts", "build.gradle", "build.gradle.kts"),
        program=(CommandRule("./gradlew", "gradlew"), CommandRule("gradle")),
        test=(CommandRule("{program} --no-daemon test --continue"),),
        static=(CommandRule("{program} --no-daemon build -x test"),),
        nested_pattern="",
    ),
    Ecosystem(
        ("CMakeLists.txt",),
        test=(
            CommandRule(f"{_CMAKE_BUILD} && {_CTEST}", "CMakeLists.txt", r"(?i)enable_testing|include\s*\(\s*CTest"),
        ),
        static=(CommandRule(_CMAKE_BUILD, "CMakeLists.txt", r"(?is)\A(?!.*(enable_testing|include\s*\(\s*CTest))"),),
        nested_pattern="",
    ),
    Ecosystem(
        ("Gemfile",),
        setup=(CommandRule("bundle install"),),
        test=(
            CommandRule("bundle exec rspec", "spec/*_spec.rb", r"RSpec|require\W+(spec|rails)_helper"),
            CommandRule("bundle exec rails test", "bin/rails"),
            CommandRule("bundle exec rake test", "Rakefile", r"TestTask|task\W+test\b"),
            CommandRule("bundle exec rspec", ".rspec"),
        ),
    ),
    Ecosystem(
        ("composer.json",),
        setup=(CommandRule("composer install --no-interaction"),),
        test=(
            CommandRule('vendor/bin/pest --log-junit "$COCKPIT_JUNIT"', "composer.json", '"pestphp/pest"'),
            CommandRule('vendor/bin/phpunit --log-junit "$COCKPIT_JUNIT"', "phpunit*.xml*"),
            CommandRule("composer run-script test", "composer.json", r'(?s)"scripts".*"test"\s*:'),
        ),
    ),
    Ecosystem(
        ("*.sln", "*.slnx", "*.csproj", "*.fsproj"),
        test=(
            CommandRule("dotnet test {file}", "*.sln"),
            CommandRule("dotnet test {file}", "*.slnx"),
            CommandRule("dotnet test {file}", "*.[cf]sproj", r"Test\.Sdk|MSTest|xunit"),
        ),
        static=(CommandRule("dotnet build {file}", "*.[cf]sproj", r"(?s)\A(?!.*(Test\.Sdk|MSTest|xunit))"),),
        nested_pattern=r"\b{name}\b",
    ),
)


async def detect_ecosystem_commands(ecosystem: Ecosystem, directory: ProjectDirectory) -> EcosystemCommands:
    if not _list_manifests(ecosystem, directory):
        return EcosystemCommands()
    if ecosystem.nested_pattern is not None:
        pattern = ecosystem.nested_pattern.format(name=re.escape(directory.relative_path.rpartition("/")[2]))
        for ancestor in directory.list_ancestors():
            for path in _list_manifests(ecosystem, ancestor):
                if re.search(pattern, await ancestor.read_file(path)):
                    return EcosystemCommands(covering_path=ancestor.relative_path)
    program = "".join((await _apply_rules(ecosystem.program, directory))[:1])
    test_commands = (await _apply_rules(ecosystem.test, directory, program))[:1]
    setup_command = "".join((await _apply_rules(ecosystem.setup, directory))[:1])
    return EcosystemCommands(setup_command, test_commands, await _apply_rules(ecosystem.static, directory, program))


def _list_matching_paths(directory: ProjectDirectory, file_glob: str) -> list[str]:
    if "*" not in file_glob:
        return [file_glob] if file_glob in directory.file_paths else []
    return sorted(path for path in filter_names(directory.file_paths, file_glob) if "/" in file_glob or "/" not in path)


def _list_manifests(ecosystem: Ecosystem, directory: ProjectDirectory) -> list[str]:
    return [path for file_glob in ecosystem.manifest_globs for path in _list_matching_paths(directory, file_glob)]


async def _apply_rules(rules: tuple[CommandRule, ...], directory: ProjectDirectory, program: str = "") -> list[str]:
    """Return the command of each of `rules` that applies to `directory`."""
    commands = []
    for rule in rules:
        for path in _list_matching_paths(directory, rule.file_glob)[:1] if rule.file_glob else [""]:
            if not rule.text_pattern or re.search(rule.text_pattern, await directory.read_file(path)):
                commands.append(rule.command.format(file=quote(f"./{path}"), program=program))
    return commands
