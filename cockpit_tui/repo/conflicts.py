"""The merge conflicts that leave no markers, such as those of a binary, deleted or renamed file."""

import re
from collections.abc import Iterable, Iterator

from cockpit_tui.records.dispatch import MarkerlessConflict
from cockpit_tui.records.text import format_bullets, format_single_line, strip_control_characters
from cockpit_tui.repo.git import Git

RESOLUTION_INSTRUCTIONS = (
    "These conflicts have no markers, and the checkout contains only git's guess. `git show COMMIT:PATH` prints either "
    "side. Resolve each one: edit, move or delete the file. To keep it exactly as it is in the checkout, put a line "
    "`KEEP <path>: <reason>` in your report. The work is refused until each is resolved."
)
_CONTENT_CONFLICT_TYPE = "CONFLICT (contents)"


async def list_markerless_conflicts(
    git: Git, tree: str, message_fields: list[str], ours: str, theirs: str
) -> list[MarkerlessConflict]:
    """Return the conflicts without markers in `tree`, from the `message_fields` of `git merge-tree -z ours theirs`."""
    groups: list[tuple[list[str], list[str]]] = []
    for paths, conflict_type, message in _iter_messages(message_fields):
        if not conflict_type.startswith("CONFLICT"):
            continue
        if conflict_type == _CONTENT_CONFLICT_TYPE:
            blob = await git.run_command_async("cat-file", "blob", f"{tree}:{paths[0]}", allowed_exit_codes=(0, 128))
            if re.search(rb"(?m)^<{7} ", blob.stdout):
                continue
            message = f"{paths[0]} differs between {ours} and {theirs}, and cannot be merged line by line."
        messages = [] if conflict_type == "CONFLICT (binary)" else [message.strip()]
        for group in [group for group in groups if set(group[0]) & set(paths)]:  # git reports some conflicts twice
            groups.remove(group)
            paths, messages = [*group[0], *paths], [*group[1], *messages]
        groups.append((list(dict.fromkeys(paths)), messages))
    conflicts = []
    for paths, messages in groups:
        description = " ".join(messages) or f"{paths[0]} is binary, and differs between {ours} and {theirs}."
        for commit, label in ((ours, "the branch"), (theirs, "the incoming work")):
            description = re.sub(f"(?<!~){commit}", f"{label} (commit {commit[:12]})", description)
        paths = list(map(strip_control_characters, paths))
        conflicts.append(
            MarkerlessConflict(
                paths=paths,
                description=format_single_line(description, 1000),
                temporary_paths=[path for path in paths if f"~{ours}" in path or f"~{theirs}" in path],
            )
        )
    return conflicts


def combine_conflicts(*conflict_lists: Iterable[MarkerlessConflict]) -> list[MarkerlessConflict]:
    """Return one conflict for each set of paths. A later list takes precedence."""
    return list({tuple(conflict.paths): conflict for conflicts in conflict_lists for conflict in conflicts}.values())


def resolve_conflicts(
    conflicts: list[MarkerlessConflict], status_by_path: dict[str, str], report: str
) -> list[MarkerlessConflict]:
    """Return `conflicts` with the resolutions of one dispatch, which has changed the files of `status_by_path`.

    A status is a letter of `git diff --name-status`. `report` is the worker's, which may keep a file as it is.
    """
    status_by_path = {strip_control_characters(path): status for path, status in status_by_path.items()}
    results = []
    for conflict in conflicts:
        remaining_paths = [path for path in conflict.temporary_paths if status_by_path.get(path) != "D"]
        resolution = conflict.resolution
        if not resolution and not remaining_paths:
            resolution = _describe_changes(conflict, status_by_path) or _find_keep_statement(conflict, report)
        results.append(conflict.model_copy(update={"resolution": resolution, "temporary_paths": remaining_paths}))
    return results


def format_open_conflicts(conflicts: list[MarkerlessConflict]) -> str:
    """Return the instructions for the unresolved `conflicts`, or "" if there are none."""
    lines = [
        conflict.description + "".join(f" {path} must be moved or deleted." for path in conflict.temporary_paths)
        for conflict in conflicts
        if not conflict.resolution
    ]
    return f"{RESOLUTION_INSTRUCTIONS}\n{format_bullets(lines)}" if lines else ""


def list_resolutions(conflicts: list[MarkerlessConflict]) -> list[str]:
    return [f"{conflict.description} {conflict.resolution}" for conflict in conflicts if conflict.resolution]


def _iter_messages(fields: list[str]) -> Iterator[tuple[list[str], str, str]]:
    """Yield the paths, the type and the text of each message."""
    index = 0
    while index < len(fields) and fields[index].isdigit():
        type_index = index + 1 + int(fields[index])
        yield fields[index + 1 : type_index], fields[type_index], fields[type_index + 1]
        index = type_index + 2


def _describe_changes(conflict: MarkerlessConflict, status_by_path: dict[str, str]) -> str:
    prefixes = tuple(f"{path}/" for path in conflict.paths)
    changes = [
        f"{ {'A': 'added', 'D': 'deleted'}.get(status, 'changed') } {path}"
        for path, status in status_by_path.items()
        if f"{path}/".startswith(prefixes)
    ]
    return f"The worker {', '.join(changes[:5])}." if changes else ""


def _find_keep_statement(conflict: MarkerlessConflict, report: str) -> str:
    paths_pattern = "|".join(map(re.escape, conflict.paths))
    match = re.search(rf"(?i:\bKEEP)[*:]* +[`'\"]?(?:\./)?({paths_pattern})[`'\"*]*: *(\S.*)", report)
    return f"The worker kept {match[1]} as git left it: {format_single_line(match[2], 300)}" if match else ""
