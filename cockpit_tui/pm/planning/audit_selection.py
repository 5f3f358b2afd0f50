"""The selection of audits for a diff. Each audit costs time, so each needs a reason."""

import re
from collections.abc import Iterator

from cockpit_tui.checks.file_roles import is_documentation_path, is_test_path
from cockpit_tui.pm.planning.risk import SECURITY_KEYWORD_PATTERN, find_keyword

CONDITIONAL_AUDIT_FOCUSES = ("security", "UI", "test coverage")
"""The auditor's built-in focus areas, which apply only if `select_audits` selects them."""
MAX_SINGLE_VERIFIER_FILES, MAX_SINGLE_VERIFIER_LINES = 30, 2000
_LARGE_CHANGE_FILE_COUNT = 5
_SOURCE_PATH_PATTERN = re.compile(
    r"\.(py|[cm]?[jt]sx?|go|rs|rb|java|kt|swift|c|cc|cpp|h|cs|php|scala|exs?|vue|svelte|dart)$"
)
_UI_PATH_PATTERN = re.compile(
    r"\.(html?|s?css|less|tcss|[jt]sx|vue|svelte|astro|erb|hbs|xaml|qml)$|(^|/)(ui|screens|widgets)/"
)
_UNSAFE_API_PATTERN = (
    r"subprocess|os\.system|child process|eval(?=\()|exec(?=\()|pickle|yaml\.load|innerHTML|execute(?=\()|unsafe"
)


def needs_separate_auditors(diff: str) -> bool:
    """Return whether `diff` is too large for the verifier to cover the integration and the audits alone."""
    lines_by_path = dict(_iter_diff_files(diff))
    line_count = sum(line.startswith(("+", "-")) for lines in lines_by_path.values() for line in lines)
    return len(lines_by_path) > MAX_SINGLE_VERIFIER_FILES or line_count > MAX_SINGLE_VERIFIER_LINES


def select_audits(diff: str, tracked_files: list[str]) -> dict[str, str]:
    """Return a mapping from each audit focus that applies to `diff` to the reason that it applies."""
    changed_files = {path: lines for path, lines in _iter_diff_files(diff) if not is_documentation_path(path)}
    non_test_files = {path: lines for path, lines in changed_files.items() if not is_test_path(path)}
    reasons = {}
    for path, lines in non_test_files.items():
        if "security" not in reasons:
            added_text = "\n".join(line for line in lines if line.startswith("+"))
            if keyword := find_keyword(f"{SECURITY_KEYWORD_PATTERN}|{_UNSAFE_API_PATTERN}", f"{path}\n{added_text}"):
                reasons["security"] = f"{path} has “{keyword}”"
        if _UI_PATH_PATTERN.search(path):
            reasons.setdefault("UI", f"{path} is part of an interface")
    source_paths = [path for path in non_test_files if _SOURCE_PATH_PATTERN.search(path)]
    if source_paths and any(map(is_test_path, tracked_files)):
        if len(non_test_files) == len(changed_files):
            reasons["test coverage"] = f"{source_paths[0]} changed, and no test file did"
        elif len(source_paths) >= _LARGE_CHANGE_FILE_COUNT:
            reasons["test coverage"] = f"{len(source_paths)} source files changed"
    return reasons


def _iter_diff_files(diff: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the new path and the hunk lines of each file in `diff`."""
    for file_diff in f"\n{diff}".split("\ndiff --git ")[1:]:
        header, _, hunks = file_diff.partition("\n@@")
        path = re.split(r' "?b/', header.partition("\n")[0])[-1].removesuffix('"')
        yield path, hunks.split("\n")[1:]
