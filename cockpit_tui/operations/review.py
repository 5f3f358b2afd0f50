"""Loading a part of a run's branch for review, with its evidence, and anchoring a comment to a line."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cockpit_tui.operations.apply import find_run_base, get_run_tip
from cockpit_tui.project import Project
from cockpit_tui.queries.evidence import get_evidence_by_task, list_test_changes
from cockpit_tui.queries.evidence_text import UNPROVEN_TEXT, format_test_change
from cockpit_tui.records.errors import UserError, format_suggestion
from cockpit_tui.records.evidence import TaskEvidence
from cockpit_tui.records.review import ReviewComment
from cockpit_tui.records.rows import Run, Task
from cockpit_tui.repo.file_diffs import FileDiff, load_file_diffs
from cockpit_tui.repo.git import Git
from cockpit_tui.repo.object_store import GitObjectStore

type AnnotationKind = Literal["test change", "unproven", "finding", "surviving mutant"]


class Annotation(NamedTuple):
    """A piece of evidence about one file."""

    kind: AnnotationKind
    task_key: str
    text: str
    line: int = 0
    """The line's number in the task's commit, or 0 for the whole file."""


class ReviewScope(NamedTuple):
    """The commits to compare. An empty commit stands for the run's base or its tip."""

    label: str = "Whole result"
    old_commit: str = ""
    new_commit: str = ""
    task_key: str = ""


@dataclass
class ReviewDiff:
    git: Git
    old_commit: str
    new_commit: str
    tip_commit: str
    files: list[FileDiff]
    annotations_by_path: dict[str, list[Annotation]]
    task_keys_by_commit: dict[str, str]


async def load_review_diff(project: Project, run: Run, scope: ReviewScope) -> ReviewDiff:
    git, tip_commit = GitObjectStore(project.repository).git, await get_run_tip(project, run)
    old_commit, new_commit = (
        scope.old_commit or await _find_review_base(project, git, run, tip_commit),
        scope.new_commit or tip_commit,
    )
    files = await load_file_diffs(git, old_commit, new_commit)
    rows = project.workspace.select_fields(Task, ["commit", "key"], run=run.key, status="done")
    commits = set((await git("rev-list", f"{old_commit}..{new_commit}")).split())
    task_keys_by_commit = {commit: key for commit, key in rows if commit in commits}
    task_keys = set(task_keys_by_commit.values())
    evidence_by_task = {
        key: evidence for key, evidence in get_evidence_by_task(project.workspace, run.key).items() if key in task_keys
    }
    paths_by_task = await _list_task_paths(
        git, {commit: key for commit, key in task_keys_by_commit.items() if key in evidence_by_task}
    )
    annotations_by_path: dict[str, list[Annotation]] = defaultdict(list)
    for key, change in list_test_changes(run, evidence_by_task):
        if key in task_keys or not scope.old_commit:
            named_paths = [path for path in (change.path, *change.cause_paths) if path]
            for path in named_paths or paths_by_task[key][:1]:
                annotations_by_path[path].append(Annotation("test change", key, format_test_change(change)))
    for key, evidence in evidence_by_task.items():
        for path, annotation in _list_annotations(key, evidence, paths_by_task[key]):
            annotations_by_path[path].append(annotation)
    return ReviewDiff(git, old_commit, new_commit, tip_commit, files, dict(annotations_by_path), task_keys_by_commit)


async def create_comment(project: Project, run: Run, location: str, text: str) -> ReviewComment:
    """Return a comment on `location`, which is FILE:LINE at the tip. Raise `UserError` if there is no such line."""
    if not (match := re.fullmatch(r"(.+):([0-9]{1,9})", location, re.DOTALL)):
        raise UserError(f"{location!r} is not a file and a line. Write it as FILE:LINE, such as src/app.py:12.")
    object_store, tip_commit = GitObjectStore(project.repository), await get_run_tip(project, run)
    name, line = match[1], int(match[2])
    tracked_paths = await object_store.list_files(tip_commit)
    candidate_paths = (os.path.relpath(name, project.repository.root), os.path.normpath(name))
    path = next((path for path in candidate_paths if path in tracked_paths), None)
    if path is None:
        raise UserError(f"{run.branch} has no file {name!r}. {format_suggestion(name, tracked_paths)}")
    content = await object_store.git.get_output_text(
        "cat-file", "blob", f"{tip_commit}:{path}", allowed_exit_codes=(0, 128)
    )
    lines = content.removesuffix("\n").split("\n")
    if not 1 <= line <= len(lines):
        raise UserError(f"{path} has no line {line} on {run.branch}. Choose from 1 to {len(lines)}.")
    return ReviewComment(path=decode_path(path), line=line, code=lines[line - 1], text=text)


def decode_path(path: str) -> str:
    """Return `path` as valid Unicode, which the workspace can store."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


async def _find_review_base(project: Project, git: Git, run: Run, tip_commit: str) -> str:
    """Return the user's commit that was last synced, or else the base, so that the diff has only the run's work."""
    base_commit = await find_run_base(project, [run], tip_commit)
    if not run.sync_count:
        return base_commit
    merge = await git("rev-list", "--first-parent", "--merges", "--parents", "-1", f"{base_commit}..{tip_commit}")
    return merge.split()[-1] if merge else base_commit


async def _list_task_paths(git: Git, task_keys_by_commit: dict[str, str]) -> dict[str, list[str]]:
    paths_by_task: dict[str, list[str]] = defaultdict(list)
    if task_keys_by_commit:
        commit_lines = "".join(f"{commit}\n" for commit in task_keys_by_commit)
        output = await git("diff-tree", "--stdin", "-r", "--find-renames", "--name-only", "-z", stdin=commit_lines)
        key = ""
        for entry in output.split("\0")[:-1]:
            if entry in task_keys_by_commit:
                key = task_keys_by_commit[entry]
            else:
                paths_by_task[key].append(entry)
    return paths_by_task


def _list_annotations(task_key: str, evidence: TaskEvidence, paths: list[str]) -> list[tuple[str, Annotation]]:
    """Return each annotation with its path. A finding that names none of `paths` belongs to the first."""
    annotations = [(path, Annotation("unproven", task_key, UNPROVEN_TEXT)) for path in paths if evidence.is_unproven]
    for mutant in evidence.surviving_mutants:
        annotations.append((mutant.path, Annotation("surviving mutant", task_key, mutant.description, mutant.line)))
    for finding in evidence.review_findings:
        named_paths = [path for path in paths if path in finding]
        named_paths = named_paths or [path for path in paths if os.path.basename(path) in finding]
        for path in named_paths or paths[:1]:
            match = re.search(rf"{re.escape(os.path.basename(path))}`?(?::|,? line )(\d{{1,9}})", finding)
            annotations.append((path, Annotation("finding", task_key, finding, int(match[1]) if match else 0)))
    return annotations
