"""Run archives: one file with a run's rows, logs and attachments, and the commits that another clone lacks."""

import os
import re
import sqlite3
import tempfile
import zipfile
import zlib
from contextlib import closing
from pathlib import Path

from cockpit_tui.config.loader import load_run_config
from cockpit_tui.operations.base_commit import get_run_lineage
from cockpit_tui.operations.services import open_services
from cockpit_tui.project import Project
from cockpit_tui.records.base import Record
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.keys import format_run_branch, format_run_ref
from cockpit_tui.records.rows import STORED_ROW_TYPES, Dispatch, Knowledge, Run
from cockpit_tui.records.text import format_bullets
from cockpit_tui.repo.git import GitError
from cockpit_tui.repo.repository import Repository
from cockpit_tui.workspace.store import Workspace

_MANIFEST_NAME = "label.json"
_DATABASE_NAME = "workspace.db"
_PACKFILE_NAME = "objects.pack"
_RUN_REF_PATTERN = re.compile(r"refs/(heads/)?cockpit/r\d+(/[\w.@-]+)*")
_RUN_FILE_PATTERN = re.compile(r"(logs|attachments)/r\d+/.+", re.DOTALL)
_QUOTED_OBJECT_ID_PATTERN = re.compile(r'"([0-9a-f]{40}|[0-9a-f]{64})"')
# zipfile raises `RuntimeError` for a corrupt version or flag, and `ValueError` for a corrupt name.
_ARCHIVE_ERRORS = (OSError, EOFError, KeyError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error, GitError)


class ArchiveManifest(Record):
    """The description of an archive. Its field names are stored."""

    run: str
    refs: dict[str, str]
    needs: list[str]
    """The commits that are omitted, with all their history, because a remote has them."""


async def create_run_archive(project: Project, run: Run, archive_path: Path, config_path: Path | None) -> None:
    """Write `run` and the runs that it builds on to `archive_path`. Only an earlier archive is ever replaced."""
    workspace = project.workspace
    lineage = get_run_lineage(project, run)
    if archive_path.exists() and not _is_run_archive(archive_path):
        raise UserError(f"{archive_path} exists, and is not a packed run. Choose another name.")
    if workspace.count_rows(Dispatch, status="running"):  # Cockpit was killed, so some changes are only in a checkout
        config = load_run_config(project.repository.root, run, config_path)
        async with open_services(project, config) as (_, worker_services):
            await worker_services.recover_dispatches()
    async with project.acquire_pm_lock():
        with tempfile.TemporaryDirectory(dir=archive_path.absolute().parent) as temp_directory:
            database_path = Path(temp_directory, _DATABASE_NAME)
            packfile_path = Path(temp_directory, _PACKFILE_NAME)
            partial_path = Path(temp_directory, "part")
            object_ids = _export_rows(workspace, [ancestor.key for ancestor in lineage], database_path)
            manifest = await _export_commits(project.repository, lineage, object_ids, packfile_path)
            with zipfile.ZipFile(partial_path, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
                archive.writestr(_MANIFEST_NAME, manifest.model_dump_json())
                archive.write(database_path, _DATABASE_NAME)
                archive.write(packfile_path, _PACKFILE_NAME, zipfile.ZIP_STORED)
                for ancestor in lineage:
                    for path in filter(Path.is_file, workspace.directory.glob(f"*/{ancestor.key}/**/*")):
                        archive.write(path, path.relative_to(workspace.directory))
            partial_path.replace(archive_path)


async def import_run_archive(project: Project, archive_path: Path) -> Run:
    """Unpack `archive_path`, and return its run. The project must have no runs, because rows keep their ids."""
    workspace = project.workspace
    async with project.acquire_pm_lock():
        if workspace.count_rows(Run):
            raise UserError("This repository already has runs, and is untouched. Unpack in a fresh clone.")
        try:
            manifest = await _extract_archive(project, archive_path)
        except _ARCHIVE_ERRORS as error:
            raise UserError(f"Cannot unpack {archive_path}: {error}\nGive a file that `cockpit pack` wrote.") from None
        for run in workspace.list_rows(Run):
            attachment_paths = [
                str(workspace.directory.joinpath("attachments", *Path(path).parts[-3:])) for path in run.attachments
            ]
            # This machine's user decides which config to trust, and the baseline must be run again here.
            await workspace.update_row(run, attachments=attachment_paths, config_file="", baseline_seconds=None)
    return project.get_run(manifest.run)


async def _extract_archive(project: Project, archive_path: Path) -> ArchiveManifest:
    """Copy the commits, files and rows of the archive into `project`. The rows come last, so a failure adds no run."""
    with zipfile.ZipFile(archive_path) as archive, tempfile.TemporaryDirectory() as temp_directory:
        if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in archive.infolist()):
            raise zipfile.BadZipFile("an entry has an unexpected compression method")
        if corrupt_name := archive.testzip():  # before anything is written to the repository
            raise zipfile.BadZipFile(f"its entry {corrupt_name!r} is corrupt")
        manifest = ArchiveManifest.model_validate_json(archive.read(_MANIFEST_NAME))
        database_path = archive.extract(_DATABASE_NAME, temp_directory)
        packfile_path = archive.extract(_PACKFILE_NAME, temp_directory)
        # Opening the database migrates an older format in place, and rejects a newer one. That must precede the
        # copy, because the project's workspace is already open and is not migrated again.
        await Workspace(Path(temp_directory)).close()
        await _import_commits(project.repository, manifest, Path(packfile_path))
        run_files = [name for name in archive.namelist() if _RUN_FILE_PATTERN.fullmatch(name)]
        archive.extractall(project.workspace.directory, run_files)
        with closing(sqlite3.connect(database_path)) as migrated_database:
            _copy_database(migrated_database, project.workspace.database_path)
    return manifest


def _is_run_archive(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {_MANIFEST_NAME, _PACKFILE_NAME} <= set(archive.namelist())
    except _ARCHIVE_ERRORS:
        return False


def _copy_database(source: sqlite3.Connection, destination_path: Path) -> None:
    with closing(sqlite3.connect(destination_path)) as destination:
        source.backup(destination)


def _export_rows(workspace: Workspace, run_ids: list[str], database_path: Path) -> set[str]:
    """Copy the rows of `run_ids`, and all knowledge, to `database_path`. Returns the git object ids in those rows."""
    _copy_database(workspace.db, database_path)
    object_ids: set[str] = set()
    with closing(sqlite3.connect(database_path, isolation_level=None)) as database:
        is_other_run = f"run NOT IN ({', '.join('?' * len(run_ids))})"
        for table in (row_type.table for row_type in STORED_ROW_TYPES if row_type is not Knowledge):
            database.execute(f"DELETE FROM {table} WHERE {is_other_run}", run_ids)
            for (data,) in database.execute(f"SELECT data FROM {table}"):
                object_ids.update(_QUOTED_OBJECT_ID_PATTERN.findall(data))
        for table in ("events", "texts"):
            database.execute(f"DELETE FROM {table} WHERE {is_other_run} AND kind != '{Knowledge.table}'", run_ids)
        database.execute("INSERT INTO search (search) VALUES ('rebuild')")
        database.execute("VACUUM")
    return object_ids


async def _export_commits(
    repository: Repository, lineage: list[Run], object_ids: set[str], packfile_path: Path
) -> ArchiveManifest:
    """Write a packfile with the refs of `lineage` and the commits in `object_ids`, without history that is pushed."""
    git = repository.object_publisher.git  # a memoized commit may be only in the mirror
    ref_patterns = [ref for run in lineage for ref in (f"refs/heads/{run.branch}", format_run_ref(run.key, ""))]
    ref_listing = await git("for-each-ref", "--format=%(refname) %(objectname)", *ref_patterns)
    refs = dict(line.split() for line in ref_listing.splitlines())
    for run in lineage:  # a renamed branch is packed under its original name
        if tip_commit := refs.pop(f"refs/heads/{run.branch}", None):
            refs[f"refs/heads/{format_run_branch(run.key)}"] = tip_commit
    object_listing = await git("cat-file", "--batch-check", stdin="".join(f"{name}\n" for name in object_ids))
    commits = {*refs.values(), *(line.split()[0] for line in object_listing.splitlines() if " commit " in line)}
    base_commit = lineage[0].base
    unpushed = (await git("rev-list", "--boundary", base_commit, "--not", "--remotes")).split()
    prerequisites = [line[1:] for line in unpushed if line.startswith("-")] if unpushed else [base_commit]
    revisions = "".join(f"{line}\n" for line in (*commits, "--not", *prerequisites))
    result = await git.run_command_async("pack-objects", "--quiet", "--revs", "--stdout", stdin=revisions)
    packfile_path.write_bytes(result.stdout)
    return ArchiveManifest(run=lineage[-1].key, refs=refs, needs=prerequisites)


async def _import_commits(repository: Repository, manifest: ArchiveManifest, packfile_path: Path) -> None:
    """Store the objects of the packfile, and create the refs of `manifest`. No existing ref is moved."""
    if not all(_RUN_REF_PATTERN.fullmatch(ref) and commit.isalnum() for ref, commit in manifest.refs.items()):
        raise GitError("it names a ref that is not Cockpit's")
    if missing_commits := [commit for commit in manifest.needs if not await repository.resolve_commit(commit)]:
        raise UserError(
            f"This clone lacks commits that the run builds on:\n{format_bullets(missing_commits)}\n"
            "Fetch them (git fetch origin COMMIT), then unpack again."
        )
    new_refs = {ref: commit for ref, commit in manifest.refs.items() if await repository.resolve_commit(ref) != commit}
    if conflicting_refs := [ref for ref in new_refs if await repository.resolve_commit(ref)]:
        raise UserError(
            f"This clone already has a different {conflicting_refs[0]}, and is untouched. "
            "Rename that ref, then unpack again."
        )
    for commit in manifest.needs:  # it may be only in the mirror
        repository.object_publisher.publish_commit(commit)
    await repository.git("index-pack", "--stdin", stdin=os.fsdecode(packfile_path.read_bytes()))
    updates = "".join(f"create {ref} {commit}\n" for ref, commit in new_refs.items())
    await repository.git("update-ref", "--stdin", stdin=updates)
