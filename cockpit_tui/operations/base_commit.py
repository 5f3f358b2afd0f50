"""Selection of a run's base commit, and warnings about files that the base commit lacks."""

import os
import re
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path, PurePosixPath

from cockpit_tui.checkouts.working_files import snapshot_working_files
from cockpit_tui.pm.branch_reconciliation import locate_run_branch
from cockpit_tui.project import Project
from cockpit_tui.records.config import Config
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.rows import Run
from cockpit_tui.records.text import format_bullets
from cockpit_tui.repo.object_store import GitObjectStore

MAX_CANDIDATE_PATHS = 200
_QUOTED_TEXT_PATTERN = re.compile(r"""[`"“']([^`"”'\n]{1,200})[`"”']""")
_TOKEN_PATTERN = re.compile(r"(?<![\w.:/@~-])(?:~?/)?[\w.][\w./-]{0,200}")
_PATH_LIKE_PATTERN = re.compile(r"\w/\w|\.[A-Za-z]\w*$")
_PROSE_PATTERN = re.compile(r".*\s.*|[A-Z]\w+\.js")  # a phrase, or a product name such as Node.js
_COMMON_EXTENSIONS = {".md", ".txt", ".log", ".csv", ".json"}


@dataclass(frozen=True)
class RunOrigin:
    """The starting point of a run."""

    base_commit: str
    head_commit: str = ""
    """The user's HEAD, if `base_commit` adds their working files to it."""
    parent_run_id: str = ""
    is_explicit: bool = False
    """Whether the user chose the base, and so needs no warning about uncommitted files."""


async def resolve_run_origin(project: Project, config: Config, start_from: str, *, include_dirty: bool) -> RunOrigin:
    """Resolve `start_from`, which is a run id, a git revision, or "" for HEAD. Raises `UserError`."""
    repository = project.repository
    object_store = GitObjectStore(repository)
    if include_dirty and start_from:
        raise UserError("--from and --include-dirty do not go together. Give one of them.")
    run_id = start_from.removeprefix("cockpit/")
    if parent := project.workspace.find_row(Run, run_id, run_id):
        if tip_commit := (await locate_run_branch(repository, parent)).tip:
            return RunOrigin(tip_commit, parent_run_id=parent.key, is_explicit=True)
        raise UserError(f"--from: run {run_id} has no branch {parent.branch}. Start from a commit or another run.")
    if start_from:
        if commit := await repository.resolve_commit(start_from):
            return RunOrigin(commit, is_explicit=True)
        raise UserError(f"--from: {start_from!r} is not a run, branch, tag or commit here. See `git branch --all`.")
    if not repository.is_git_repository:
        if include_dirty:
            raise UserError(f"--include-dirty: {repository.root} is not a git repository. Pass files with --attach.")
        return RunOrigin(await create_empty_commit(object_store, "An empty base"))
    head_commit = await repository.resolve_commit("HEAD")
    if not head_commit:
        raise UserError(
            f"{repository.root} has no commit yet. Make one: git add -A && git commit --allow-empty -m Start"
        )
    if not include_dirty:
        return RunOrigin(head_commit)
    async with snapshot_working_files(object_store, head_commit, config.project.copy_) as working_files:
        return RunOrigin(working_files.commit, head_commit=head_commit, is_explicit=True)


async def create_empty_commit(object_store: GitObjectStore, message: str) -> str:
    """Create a commit with no parent and no files, and return its id."""
    return await object_store.create_commit(await object_store.git("mktree"), [], message)


def get_run_lineage(project: Project, run: Run) -> list[Run]:
    """Return the runs that `run` builds on, oldest first, followed by `run`."""
    ancestors = get_run_lineage(project, project.get_run(run.parent)) if run.parent else []
    return [*ancestors, run]


async def collect_startup_warnings(
    object_store: GitObjectStore, origin: RunOrigin, goal: str, attached_paths: list[Path], copied_paths: list[str]
) -> list[tuple[str, str]]:
    """Return a title and a body for each warning. Raises `UserError` if `goal` names an uncommitted file."""
    repository = object_store.repository
    provided_names = {*copied_paths, *(path.name for path in attached_paths)}
    hints_by_missing_name = await _find_missing_paths(object_store, origin.base_commit, goal, provided_names)
    local_paths = {name: path for name in hints_by_missing_name if (path := _find_local_file(name, repository.root))}
    dirty_files = await repository.list_dirty_files() if repository.is_git_repository and not origin.is_explicit else []
    uncommitted_names = [
        name
        for name, path in local_paths.items()
        if any(path.is_relative_to(repository.root / entry) for entry in dirty_files)
        and not await repository.git("check-ignore", "--", str(path), allowed_exit_codes=(0, 1, 128))
    ]
    if uncommitted_names:
        raise UserError(
            "The goal names files that you have not committed, so no agent would see them:\n"
            f"{format_bullets(uncommitted_names)}\n"
            "Nothing was spent. Commit them, or add --include-dirty or --attach FILE. "
            "To continue without them: --from HEAD"
        )

    warnings = []
    if not repository.is_git_repository:
        warnings.append(("This is not a git repository, so the run can only research. To change files: git init", ""))
    if dirty_files:
        title = f"The run starts from HEAD, without your {len(dirty_files)} uncommitted files (see --include-dirty)"
        warnings.append((title, "\n".join(dirty_files[:100])))
    if local_paths:
        names = ", ".join(list(local_paths)[:5])
        title = f"The goal names {names}, which agents cannot see (see --attach, and `copy`)"
        warnings.append((title, format_bullets(local_paths)))
    nonexistent_names = [
        f"{name}{hint}" for name, hint in hints_by_missing_name.items() if name not in local_paths and hint is not None
    ]
    if nonexistent_names:
        title = f"The goal names {', '.join(nonexistent_names[:5])}, which the starting commit lacks"
        warnings.append((title, format_bullets(nonexistent_names)))
    return warnings


async def _find_missing_paths(
    object_store: GitObjectStore, commit: str, goal: str, provided_names: set[str]
) -> dict[str, str | None]:
    """Find the path-like names in `goal` that are neither in `commit` nor in `provided_names`.

    Each name maps to a spelling hint, to "" if there is no hint, or to None if the name may not be a path at all.
    """
    names = _extract_path_candidates(goal, provided_names)
    files = await object_store.list_files(commit) if names else []
    file_set = set(files)
    listing = "".join(f"/{file}/\n" for file in files)  # one substring search matches any run of path components
    extensions = (_COMMON_EXTENSIONS | {os.path.splitext(file)[1] for file in files}) - {""}
    hints_by_name: dict[str, str | None] = {}
    for name in names:
        relative_path = name.removeprefix(f"{object_store.repository.root}/").strip("/")
        is_under_submodule_or_symlink = any(str(parent) in file_set for parent in PurePosixPath(relative_path).parents)
        is_part_of_spaced_name = any(name in other.split() and f"/{other}/" in listing for other in names)
        if f"/{relative_path}/" in listing or is_under_submodule_or_symlink or is_part_of_spaced_name:
            continue
        hints_by_name[name] = None
        if os.path.splitext(name)[1] in extensions and not _PROSE_PATTERN.fullmatch(name):
            matches = get_close_matches(name, files[:5000], n=1, cutoff=0.85) if len(hints_by_name) < 10 else []
            hints_by_name[name] = f" (did you mean {matches[0]}?)" if matches else ""
    return hints_by_name


def _extract_path_candidates(goal: str, excluded_names: set[str]) -> list[str]:
    matches = (*_QUOTED_TEXT_PATTERN.findall(goal), *_TOKEN_PATTERN.findall(goal))
    tokens = dict.fromkeys(match.rstrip(".").removeprefix("./") for match in matches)
    candidates = [
        token
        for token in tokens
        if _PATH_LIKE_PATTERN.search(token) and excluded_names.isdisjoint({token, PurePosixPath(token).name})
    ]
    return candidates[:MAX_CANDIDATE_PATHS]


def _find_local_file(name: str, root: Path) -> Path | None:
    """Find the file `name` on disk, relative to `root` or to the current directory."""
    paths = (Path(os.path.abspath(directory / os.path.expanduser(name))) for directory in (root, Path.cwd()))
    return next(filter(os.path.isfile, paths), None)
