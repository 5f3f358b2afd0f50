"""Matching test changes against what a reviewer, the user or the plan accepted."""

import re
from collections.abc import Iterable, Sequence

from cockpit_tui.checks.diff_guards import build_path_matcher
from cockpit_tui.records.evidence import TestChange
from cockpit_tui.records.text import format_bullets, format_code_block

MAX_LISTED_CHANGE_COUNT = 50
_DESCRIPTION_BY_KIND = {
    "fails": "the base's version fails on the new source",
    "removed": "no longer runs, and was not renamed or moved",
    "settings": "the change alters what the checks run",
    "unproven": "no new test or check of the step fails without the change",
    "obsolete_check": "this check of a done task fails now",
}


def accept_changes(changes: list[TestChange], names: Sequence[str], accepted_by: str, reason: str) -> list[TestChange]:
    """Return `changes`, with each open one accepted that `names` cover. A name is an id, a path or a path pattern."""
    if not names or not changes:
        return changes
    is_path_named = build_path_matcher(names)

    def is_covered(change: TestChange) -> bool:
        return (
            not {change.id, change.id.partition("[")[0]}.isdisjoint(names)
            or bool(change.path and is_path_named(change.path))
            or bool(change.cause_paths and all(map(is_path_named, change.cause_paths)))
        )

    acceptance = {"accepted_by": accepted_by, "reason": reason}
    return [
        change.model_copy(update=acceptance) if not change.accepted_by and is_covered(change) else change
        for change in changes
    ]


def list_literal_names(changes: list[TestChange], name: str) -> list[str]:
    """Return `name` if it is an id or a file of `changes`. A reviewer accepts nothing by a pattern such as `*`."""
    name = name.strip().strip("`").removeprefix("./")
    is_known = any(name in (change.id, change.id.partition("[")[0], change.path) for change in changes)
    return [name] if name and is_known else []


def list_names_in_question(changes: list[TestChange], question: str) -> list[str]:
    """Return the ids of the `changes` that `question` names or, if it names no test, their files that it names."""

    def is_named(name: str) -> bool:
        return bool(name and re.search(rf"(?<![\w/.-]){re.escape(name)}(?![\w/\[-]|::|\.\w)", question))

    def list_aliases(change: TestChange) -> list[str]:
        name = change.id.rpartition("::")[2]
        aliases = [change.id, change.id.partition("[")[0], name, name.partition("[")[0]]
        return [alias for alias in aliases if not alias.isalpha()]  # a title such as "works" may be mere prose

    test_ids = [change.id for change in changes if any(map(is_named, list_aliases(change)))]
    return test_ids or [path for change in changes for path in (change.path, *change.cause_paths) if is_named(path)]


def list_open_changes(changes: Iterable[TestChange]) -> list[TestChange]:
    return [change for change in changes if not change.accepted_by]


def describe_change(change: TestChange) -> str:
    return _DESCRIPTION_BY_KIND[change.kind]


def format_changes(changes: list[TestChange]) -> str:
    """Format `changes` as a list, followed by the output that shows them."""
    lines = [f"{change.id}: {describe_change(change)}" for change in changes[:MAX_LISTED_CHANGE_COUNT]]
    if unlisted := changes[MAX_LISTED_CHANGE_COUNT:]:
        paths = dict.fromkeys(change.path for change in unlisted if change.path)
        lines.append(f"and {len(unlisted)} more, in {', '.join(paths) or 'other files'}")
    details = list(dict.fromkeys(change.detail for change in changes if change.detail))[:3]
    return "\n".join([format_bullets(lines), *map(format_code_block, details)])


def format_refusal(changes: list[TestChange]) -> str | None:
    """Return the failure message for the `changes` that nobody accepted, or None if there are none."""
    if not (open_changes := list_open_changes(changes)):
        return None
    advice = (
        "Add a test that fails without the change. If none can"
        if all(change.kind == "unproven" for change in open_changes)
        else "Make the existing tests pass as they are. If the step requires these changes"
    )
    return (
        f"Test changes were not accepted: {', '.join(change.id for change in open_changes[:3])}\n"
        f"{format_changes(open_changes)}\n{advice}, ask the user a question that names each id or its file. "
        "The user can also accept them with `cockpit retry TASK --allow ID`."
    )
