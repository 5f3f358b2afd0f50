"""Carrying unsaved work over to a moved repository, whose state directory is named after its path."""

import json
import os
import shutil
import uuid
from pathlib import Path

from cockpit_tui.filesystem import remove_path, write_text_atomically
from cockpit_tui.records.base import Record
from cockpit_tui.repo.repository import Repository

_LOCATION_FILE_NAME = "location.json"


class WorkspaceLocation(Record):
    """Where a workspace was last used. Both the workspace directory and its state directory have a copy."""

    workspace_id: str
    root: str
    workspace_directory: str
    state_directory: str


def read_previous_location(repository: Repository) -> WorkspaceLocation | None:
    """Return the previous location of `repository` if it has moved. A copy of a repository has not moved."""
    location = _read_location(repository.workspace_directory)
    if not location or _is_owned_by(Path(location.workspace_directory), location.workspace_id):
        return None
    return location


def claim_state_directory(repository: Repository) -> None:
    """Make the state directory belong to `repository`, and move its unsaved work there. Needs the PM lock."""
    workspace_directory, state_directory = repository.workspace_directory, repository.state_directory
    stored_location = _read_location(workspace_directory)
    is_same_workspace = stored_location and (
        stored_location.workspace_directory == str(workspace_directory) or read_previous_location(repository)
    )
    location = WorkspaceLocation(
        workspace_id=stored_location.workspace_id if stored_location and is_same_workspace else uuid.uuid4().hex,
        root=str(repository.root),
        workspace_directory=str(workspace_directory),
        state_directory=str(state_directory),
    )
    owner = _read_location(state_directory)
    if location == stored_location == owner:
        return
    if owner and owner.workspace_id != location.workspace_id:  # another repository was at this path
        _move_unsaved_work(state_directory, state_directory.with_name(owner.workspace_id))
    state_directory.mkdir(parents=True, exist_ok=True)
    write_text_atomically(state_directory / _LOCATION_FILE_NAME, json.dumps(dict(location)))
    old_directories = [state_directory.with_name(location.workspace_id)]
    if stored_location and _is_owned_by(Path(stored_location.state_directory), location.workspace_id):
        old_directories.append(Path(stored_location.state_directory))
    for old_directory in old_directories:
        if old_directory.exists() and not old_directory.samefile(state_directory):
            _move_unsaved_work(old_directory, state_directory)
            remove_path((old_directory / "checkouts").resolve())  # it may link to a directory that is not hidden
            remove_path(old_directory)
    write_text_atomically(workspace_directory / _LOCATION_FILE_NAME, json.dumps(dict(location)))


def _move_unsaved_work(source: Path, target: Path) -> None:
    """Move the checkouts with an open lease, the agents' git backups and the trusted dependency digests."""
    # A renamed checkout is never reused, because the output of setup contains its old absolute path.
    moves = [
        (lease.parent.resolve(), f"checkouts/moved-{uuid.uuid4().hex[:8]}")
        for lease in source.glob("checkouts/*/lease")
    ]
    for pattern in ("aside/*/*", "vouched/*"):
        moves += [(path, os.path.relpath(path, source)) for path in source.glob(pattern)]
    for path, relative_path in moves:
        (target / relative_path).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target / relative_path)


def _is_owned_by(directory: Path, workspace_id: str) -> bool:
    location = _read_location(directory)
    return location is not None and location.workspace_id == workspace_id


def _read_location(directory: Path) -> WorkspaceLocation | None:
    try:
        return WorkspaceLocation.model_validate(json.loads((directory / _LOCATION_FILE_NAME).read_bytes()))
    except OSError, ValueError:
        return None
