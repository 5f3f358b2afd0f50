"""Merging a verification's findings, so that one gap that is reported twice does not become two conflicting tasks."""

import re
from collections.abc import Iterable


def list_mentioned_files(text: str, tracked_files: Iterable[str]) -> list[str]:
    """Return the `tracked_files` that `text` names by path or by base name."""
    tokens = {token.rstrip(".").removeprefix("./") for token in re.findall(r"[\w./@+-]+", text)}
    return [path for path in tracked_files if path in tokens or path.rpartition("/")[2] in tokens]


def group_findings(findings: list[str], tracked_files: list[str]) -> list[list[str]]:
    """Partition `findings` into groups that name no common file.

    A finding that names no file may repeat any other, so all findings are then one group.
    """
    groups: list[tuple[set[str], list[str]]] = []
    for finding in findings:
        if not (paths := set(list_mentioned_files(finding, tracked_files))):
            return [findings]
        overlapping_groups = [group for group in groups if group[0] & paths]
        groups = [group for group in groups if not group[0] & paths]
        merged_findings = [text for _, texts in overlapping_groups for text in texts]
        groups.append((paths.union(*(group[0] for group in overlapping_groups)), [*merged_findings, finding]))
    return [texts for _, texts in groups]
