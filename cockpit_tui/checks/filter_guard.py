"""The guard that keeps unfiltered content, such as the plaintext of an encrypted file, off the run's branch."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.text import format_bullets
from cockpit_tui.repo.git import Git, GitError, join_nul_terminated
from cockpit_tui.repo.git_rules import ATTRIBUTES_FILE_NAME, list_configured_filters, read_filter_attributes
from cockpit_tui.repo.object_store import GitObjectStore

# git ignores a filter that is not configured, which is harmless unless it encrypts, as in a locked git-crypt clone.
_ENCRYPTING_FILTER_PATTERN = re.compile(r"crypt|secret|sops|vault|gpg|agebox|\bage\b", re.IGNORECASE)
_MAX_LISTED_PATH_COUNT = 10
_MIN_PLAINTEXT_BYTES = 8


async def find_filter_violation(object_store: GitObjectStore, snapshot: Snapshot) -> str | None:
    """Return a message if `snapshot` has a file that did not pass through the filter which the user requires."""
    if snapshot.is_empty or not _list_required_filters(object_store):
        return None
    changed_paths = await object_store.list_changed_paths(snapshot.base, snapshot.commit)
    with _create_scratch_git(object_store) as git:
        paths = await object_store.list_files(snapshot.commit)
        filters = await read_filter_attributes(git, snapshot.commit, paths)
        changes_attributes = any(PurePosixPath(path).name == ATTRIBUTES_FILE_NAME for path in changed_paths)
        if changes_attributes and (mismatches := await _list_filter_mismatches(object_store, snapshot.commit, filters)):
            return (
                f"Only the user can change which git filter applies to a file. Undo the edit to {ATTRIBUTES_FILE_NAME} "
                f"that affects:\n{mismatches}"
            )
        changed_filters = {path: filters[path] for path in changed_paths if path in filters}
        try:
            for path, name in changed_filters.items():
                if _ENCRYPTING_FILTER_PATTERN.search(name) and not await _is_encrypted(object_store, git, path, name):
                    return (
                        f"{path} is not encrypted by its git filter {name!r}, which was not configured when the file "
                        "was written. Undo the change to this file."
                    )
            return await _find_plaintext_copy(object_store, git, snapshot, changed_filters)
        except GitError as error:
            return f"A git filter fails on the changed files: {error}"


async def _is_encrypted(object_store: GitObjectStore, git: Git, path: str, filter_name: str) -> bool:
    """Return whether the blob of `path` in the index of `git` is an output of the filter `filter_name`."""
    if not object_store.repository.git_rules.has_filter(filter_name):
        return False
    await git("checkout-index", "--force", "--", path)
    if (git.working_directory / path).is_symlink():
        return True  # git filters no symlink
    blob_id = await git("rev-parse", f":0:{path}")
    # Some filters pass plaintext through when they smudge, and some encrypt differently each time.
    is_decoded = await git("hash-object", "--no-filters", "--", path) != blob_id
    return is_decoded or await git("hash-object", "--", path) == blob_id


async def find_filter_error(object_store: GitObjectStore, commit: str) -> str | None:
    """Return a message if the user's filters cannot be applied to the files of `commit`, the tip of a run's branch."""
    if not list_configured_filters(object_store.repository.git_config):
        return None
    rules = object_store.repository.git_rules
    with _create_scratch_git(object_store) as git:
        filters = await read_filter_attributes(git, commit, await object_store.list_files(commit))
        if mismatches := await _list_filter_mismatches(object_store, commit, filters):
            return (
                f"Your HEAD and the run's commit {commit[:10]} assign different git filters to:\n{mismatches}\n"
                f"Commit your {ATTRIBUTES_FILE_NAME}, or switch to the branch that the run starts from."
            )
        for name, path in {name: path for path, name in filters.items() if rules.has_filter(name)}.items():
            try:
                await git("checkout-index", "--", path)
                if not (git.working_directory / path).is_symlink():
                    await git("hash-object", "--", path)
            except GitError as error:
                return f"Your git filter {name!r} fails on {path}: {error}"
    return None


def _list_required_filters(object_store: GitObjectStore) -> set[str]:
    repository = object_store.repository
    encrypting_filters = filter(_ENCRYPTING_FILTER_PATTERN.search, repository.git_rules.filter_names)
    return list_configured_filters(repository.git_config).union(encrypting_filters)


@contextmanager
def _create_scratch_git(object_store: GitObjectStore) -> Iterator[Git]:
    """Yield the git of `object_store` with an empty index and working tree."""
    with tempfile.TemporaryDirectory() as directory:
        (work_tree := Path(directory) / "files").mkdir()
        yield object_store.git.with_work_tree(work_tree, Path(directory) / "index")


async def _list_filter_mismatches(object_store: GitObjectStore, commit: str, applied_filters: dict[str, str]) -> str:
    """Format the paths for which the attributes of `commit` disagree with the filter that Cockpit applies."""
    repository, required_filters = object_store.repository, _list_required_filters(object_store)
    with tempfile.TemporaryDirectory() as directory:
        git = repository.object_publisher.git.with_work_tree(repository.root, Path(directory) / "index")
        declared_filters = await read_filter_attributes(git, commit, list(applied_filters))
    unused_filters = list_configured_filters(repository.git_config) - repository.git_rules.filter_names
    paths = [
        path
        for path, name in declared_filters.items()
        if name in unused_filters
        or (name != applied_filters[path] and {name, applied_filters[path]} & (required_filters | {"lfs"}))
    ]
    return format_bullets(paths[:_MAX_LISTED_PATH_COUNT])


async def _find_plaintext_copy(
    object_store: GitObjectStore, git: Git, snapshot: Snapshot, changed_filters: dict[str, str]
) -> str | None:
    """Return a message if an unfiltered file gained the whole plaintext of an encrypted file, as after a move."""
    repository = object_store.repository

    def is_encoding_filter(name: str) -> bool:
        has_smudge = repository.git_config.get(f"filter.{name}.smudge", "cat") != "cat"
        return repository.git_rules.has_filter(name) and (
            has_smudge or f"filter.{name}.process" in repository.git_config
        )

    async def read_blob(commit: str, path: str) -> bytes:
        result = await git.run_command_async("cat-file", "blob", f"{commit}:{path}", allowed_exit_codes=(0, 128))
        return result.stdout

    if not any(map(is_encoding_filter, repository.git_rules.filter_names)):
        return None
    base_filters = await read_filter_attributes(git, snapshot.base, await object_store.list_files(snapshot.base))
    encoded_paths = [path for path, name in base_filters.items() if is_encoding_filter(name)]
    await git("checkout-index", "--force", "-z", "--stdin", stdin=join_nul_terminated(encoded_paths))
    plaintexts = {
        path: file.read_bytes().strip()
        for path in encoded_paths
        if not (file := git.working_directory / path).is_symlink()
    }
    for path in (path for path, name in changed_filters.items() if not is_encoding_filter(name)):
        content = await read_blob(snapshot.commit, path)
        for source_path, plaintext in plaintexts.items():
            if len(plaintext) < _MIN_PLAINTEXT_BYTES or plaintext not in content:
                continue
            if all([plaintext not in await read_blob(snapshot.base, name) for name in (path, source_path)]):
                return f"{path} has no git filter, and contains the decoded content of {source_path}. Remove it there."
    return None
