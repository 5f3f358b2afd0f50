"""The guards that reject a change based on its diff alone."""

import re
from collections.abc import Callable, Iterable

from cockpit_tui.checkouts.copied_files import REDACTION_MARKER
from cockpit_tui.concurrency import gather_results
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.text import format_bullets
from cockpit_tui.repo.conflicts import format_open_conflicts
from cockpit_tui.repo.object_store import GitObjectStore


def build_path_matcher(patterns: Iterable[str]) -> Callable[[str], bool]:
    """Build a predicate that matches a path against `patterns`, each a literal path or a gitignore pattern."""
    names = [pattern.removeprefix("./") for pattern in patterns]
    if not names:
        return lambda _: False
    from pathspec import GitIgnoreSpec

    def escape_invalid_pattern(name: str) -> str:
        try:
            GitIgnoreSpec.from_lines([name])
        except re.error, ValueError:  # such as a directory named [user-id]
            return re.sub(r"[\[\]!\\]", r"\\\g<0>", name)
        return name

    spec = GitIgnoreSpec.from_lines(map(escape_invalid_pattern, names))
    return lambda path: path in names or spec.match_file(path)


async def find_diff_violation(
    object_store: GitObjectStore, snapshot: Snapshot, protected_paths: list[str]
) -> str | None:
    """Return the reason that `snapshot` may not land."""
    if open_conflicts := format_open_conflicts(snapshot.conflicts):
        return f"A merge conflict is not resolved. {open_conflicts}"
    if snapshot.is_empty:
        return None
    diff = await object_store.get_diff(snapshot.base, snapshot.commit)
    changed_paths = await object_store.list_changed_paths(snapshot.base, snapshot.commit)
    if protected := list(filter(build_path_matcher(protected_paths), changed_paths)):
        return f"The change touches protected paths. Restore them:\n{format_bullets(protected[:30])}"
    return await _find_content_violation(object_store, snapshot, diff, changed_paths)


async def _find_content_violation(
    object_store: GitObjectStore, snapshot: Snapshot, diff: str, changed_paths: list[str]
) -> str | None:
    """Detect edits inside a submodule, conflict markers and redacted secrets."""
    if "\ndeleted file mode 160000\n" in diff:
        deleted_submodules = [
            submodule
            for submodule in await object_store.get_submodule_commits(snapshot.base)
            if submodule in changed_paths
        ]
        # A submodule that was emptied, not removed, is still in .gitmodules.
        edited_submodules = [
            submodule
            for submodule in deleted_submodules
            if any(path.startswith(f"{submodule}/") for path in changed_paths)
        ]
        if edited_submodules := edited_submodules if ".gitmodules" in changed_paths else deleted_submodules:
            return (
                f"The change edits files inside the submodule {edited_submodules[0]}, which belongs to "
                f"another repository and cannot land. The edit is kept in commit {snapshot.commit[:12]}. "
                "Undo it, or ask the user to make it."
            )
    if re.search(rf"^\+([<=>]{{7}}( |\r?$)|.*{re.escape(REDACTION_MARKER)})", diff, re.MULTILINE):
        for path in changed_paths:
            before, after = await _read_file_versions(object_store, snapshot, path)
            count_separators = bool(before) and not path.endswith((".md", ".rst"))
            # No merge produced a new Markdown file, and its code blocks may show conflict markers as examples.
            is_new_markdown = not before and path.endswith(".md")
            scanned_text = re.sub(r"(?ms)^```.*?^```", "", after) if is_new_markdown else after
            if _count_conflict_markers(scanned_text, count_separators) > _count_conflict_markers(
                before, count_separators
            ):
                return f"{path} has conflict markers. Combine the changes of both sides, and remove the markers."
            if after.count(REDACTION_MARKER) > before.count(REDACTION_MARKER):
                return (
                    f"{path} contained a secret, which must never be committed. "
                    f"Remove each `{REDACTION_MARKER}`, or the file."
                )
    return None


def _count_conflict_markers(text: str, count_separators: bool) -> int:
    """Count conflict markers. With `count_separators`, include each ======= that does not underline a heading."""
    separators = [
        previous_line
        for previous_line in re.findall(r"^(.*)\n={7}\r?$", text, re.MULTILINE)
        if len(previous_line.strip()) != 7
    ]
    return len(re.findall(r"^(?:<{7}|>{7})(?: |\r?$)", text, re.MULTILINE)) + (
        len(separators) if count_separators else 0
    )


async def _read_file_versions(object_store: GitObjectStore, snapshot: Snapshot, path: str) -> list[str]:
    return await gather_results(
        object_store.read_file(snapshot.base, path), object_store.read_file(snapshot.commit, path)
    )
