"""The user's filters and merge drivers, from their git config and the attributes of their HEAD commit.

The attributes go into `info/attributes`, which overrides any `.gitattributes` that an agent wrote. The commands run
in the user's working tree, so a script that they name is the user's version.
"""

import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from cockpit_tui.repo.git import Git, join_nul_terminated

ATTRIBUTES_FILE_NAME = ".gitattributes"
_ATTRIBUTE_LINE_PATTERN = re.compile(r'\s*("(?:[^"\\]|\\.)*"|[^\s#!]\S*)\s+(.*)')
_RULE_PATTERN = re.compile(r"[-!]?(filter|merge)(=.*)?")
_CONFIG_LOCATION_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_OBJECT_STORE_VARIABLES = (
    "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_CONFIG_COUNT", "GIT_CONFIG_PARAMETERS",
    *_CONFIG_LOCATION_VARIABLES,
)  # fmt: skip
_DECODING_DRIVER_NAME = "cockpit-decoded"
# git merges blobs, but conflict markers in an encoded blob would make it impossible to check out.
_DECODING_DRIVER_COMMAND = """
d=$(mktemp -d) || exit 1; trap 'rm -rf "$d"' EXIT
decode() { [ ! -s "$1" ] || git cat-file --filters --path=%P "$(git hash-object -w --no-filters "$1")"; }
decode %A >"$d/ours" && decode %O >"$d/base" && decode %B >"$d/theirs" || exit 1
git merge-file -q -L ours -L base -L theirs "$d/ours" "$d/base" "$d/theirs"; conflict_count=$?
blob=$(git hash-object -w --stdin --path=%P <"$d/ours") && git cat-file blob "$blob" >%A && [ $conflict_count = 0 ]
"""


@dataclass(frozen=True)
class GitRules:
    attributes: str
    """The `filter` and `merge` attributes, with patterns relative to the repository's root."""
    settings: dict[str, str]
    """The git config that defines the filters and merge drivers which `attributes` names."""
    filter_names: frozenset[str]
    """The filters that `attributes` names, configured or not. LFS has its own fixed config, and is not included."""

    @property
    def digest(self) -> str:
        """A hash that changes with the rules, or "" if there are none."""
        text = repr((self.attributes, self.settings))
        return hashlib.sha256(text.encode()).hexdigest()[:12] if self.attributes or self.settings else ""

    @property
    def has_merge_driver(self) -> bool:
        """Whether one of the user's own merge drivers may run."""
        return any(name.endswith(".driver") and _DECODING_DRIVER_NAME not in name for name in self.settings)

    def has_filter(self, name: str) -> bool:
        """Return whether the filter `name` runs in checkouts and snapshots."""
        return f"filter.{name}.required" in self.settings

    def build_environment(self, base_settings: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that give git `base_settings` and the drivers, which need the user's environment."""
        env = {name: value for name, value in os.environ.items() if self.settings and not name.startswith("GIT_")}
        return env | build_config_environment({**base_settings, **self.settings})


def build_config_environment(settings: Mapping[str, str]) -> dict[str, str]:
    env = {"GIT_CONFIG_COUNT": str(len(settings))}
    for index, (name, value) in enumerate(settings.items()):
        env |= {f"GIT_CONFIG_KEY_{index}": name, f"GIT_CONFIG_VALUE_{index}": value}
    return env


def list_configured_filters(git_config: Mapping[str, str]) -> set[str]:
    """Return the name of each filter, other than LFS, that has a command in `git_config`."""
    matches = (re.fullmatch(r"filter\.(.+)\.(clean|smudge|process)", key) for key, value in git_config.items() if value)
    return {match[1] for match in matches if match} - {"lfs"}


def load_git_rules(git: Git, git_config: Mapping[str, str], global_attributes: str, local_attributes: str) -> GitRules:
    """Read the rules of the repository at `git.working_directory`, in increasing order of precedence."""
    sources = [("", global_attributes), *_read_committed_attributes(git), ("", local_attributes)]
    rules = list(_compile_attributes(sources))
    used_attributes = {attribute for _, attribute in rules}
    filter_names = {text.removeprefix("filter=") for text in used_attributes if text.startswith("filter=")} - {"lfs"}
    prefix = _build_command_prefix(git.working_directory)
    escaped_prefix = prefix.replace("%", "%%")  # git expands placeholders in every command except `process`
    settings = {}
    enabled_filters = sorted(filter_names & list_configured_filters(git_config))
    for name in enabled_filters:
        settings[f"filter.{name}.required"] = "true"  # otherwise git stores the unfiltered content after a failure
        if command := git_config.get(f"filter.{name}.process"):
            settings[f"filter.{name}.process"] = prefix + command
        for key in (f"filter.{name}.clean", f"filter.{name}.smudge"):
            settings[key] = escaped_prefix + git_config[key] if git_config.get(key) else "cat"
    if default_driver := git_config.get("merge.default"):
        settings["merge.default"] = default_driver
        used_attributes.add(f"merge={default_driver}")
    for key, command in git_config.items():
        if (match := re.fullmatch(r"merge\.(.+)\.driver", key)) and f"merge={match[1]}" in used_attributes:
            settings[key] = escaped_prefix + command
    if enabled_filters:
        settings[f"merge.{_DECODING_DRIVER_NAME}.driver"] = _DECODING_DRIVER_COMMAND
        filtered_patterns = [pattern for pattern, text in rules if text.removeprefix("filter=") in enabled_filters]
        rules = [
            ("*", "!filter"),
            *((pattern, f"merge={_DECODING_DRIVER_NAME}") for pattern in filtered_patterns),
            *rules,
        ]
    else:  # with no filter of the user's to protect, a change may start or stop tracking files with LFS
        rules = [(pattern, text) for pattern, text in rules if text.lstrip("-!").startswith("merge")]
    return GitRules("\n".join(map(" ".join, rules)), settings, frozenset(filter_names))


def _build_command_prefix(root: Path) -> str:
    """Return shell code that moves a driver from Cockpit's git directory to the user's repository at `root`."""
    exports = "".join(
        f"export {name}={shlex.quote(os.environ[name])}; " for name in _CONFIG_LOCATION_VARIABLES if name in os.environ
    )
    return f"cd {shlex.quote(str(root))} || exit; unset {' '.join(_OBJECT_STORE_VARIABLES)}; {exports}"


def _read_committed_attributes(git: Git) -> list[tuple[str, str]]:
    """Return the directory and the text of each attributes file at HEAD, parents first."""
    options = ("-z", "--text", "--no-line-number", "--no-column", "--no-color", "--no-recurse-submodules")
    result = git.run_command(
        "grep", *options, "-e", "", "HEAD", "--", f":(glob)**/{ATTRIBUTES_FILE_NAME}", allowed_exit_codes=(0, 1, 128)
    )  # 128 means that there is no commit yet
    lines = re.findall(rf"HEAD:([^\0]*){ATTRIBUTES_FILE_NAME}\0(.*)\n", os.fsdecode(result.stdout))
    return sorted(lines, key=lambda line: line[0].count("/"))


def _compile_attributes(sources: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Yield a root-relative pattern and one `filter` or `merge` attribute for each that `sources` assign."""
    lines = [
        (directory, match[1], match[2].split())
        for directory, text in sources
        for line in text.removeprefix("\ufeff").splitlines()
        if (match := _ATTRIBUTE_LINE_PATTERN.match(line))
    ]
    macros = {"binary": ["-merge"]}
    macros |= {name[6:]: values for directory, name, values in lines if name.startswith("[attr]") and not directory}

    def expand_macros(attributes: list[str], parents: tuple[str, ...] = ()) -> Iterator[str]:
        for attribute in attributes:
            if attribute in macros and attribute not in parents:
                yield from expand_macros(macros[attribute], (*parents, attribute))
            elif _RULE_PATTERN.fullmatch(attribute):
                yield attribute

    for directory, pattern, attributes in lines:
        if not pattern.startswith("[attr]"):
            yield from ((_prefix_pattern(directory, pattern), attribute) for attribute in expand_macros(attributes))


def _prefix_pattern(directory: str, pattern: str) -> str:
    """Convert `pattern` of the attributes file in `directory`, which ends with a slash, to a root-relative one."""
    if not directory:
        return pattern
    quoted_pattern = pattern[1:-1] if pattern.startswith('"') else _escape_c_string(pattern)
    separator = "" if "/" in quoted_pattern.rstrip("/") else "**/"
    quoted_directory = _escape_c_string(re.sub(r"[\\*?\[]", r"\\\g<0>", directory))
    return f'"/{quoted_directory}{separator}{quoted_pattern.removeprefix("/")}"'


def _escape_c_string(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


async def read_filter_attributes(git: Git, commit: str, paths: list[str]) -> dict[str, str]:
    """Load `commit` into the index of `git`, which must be temporary, and return each path's `filter` attribute."""
    await git("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", "read-tree", commit)
    output = await git("check-attr", "--cached", "-z", "--stdin", "filter", stdin=join_nul_terminated(paths))
    fields = output.split("\0")[:-1]
    return dict(zip(fields[::3], fields[2::3], strict=True))
