"""Saving and restoring the fixtures that a released `cockpit` wrote. Each is an archive with these members:

workspace/    .git/cockpit: the database, its write-ahead log, the briefs, the logs and the receipts
state/        the checkouts that have an open lease, from the state directory
objects.pack  every git object, including the commits that only a row refers to
refs          every git ref, as input for `git update-ref --stdin`
export.json   the release's output of `cockpit export --json`
"""

import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path

import platformdirs

FIXTURE_DIRECTORY = Path(__file__).with_name("format_1")
PACK_PATH = FIXTURE_DIRECTORY / "mixed_tasks.zip"
"""The release's output of `cockpit pack` for the fixture `mixed_tasks`."""


def get_workspace_directory(repo):
    return repo.root / ".git" / "cockpit"


def get_state_directory(repo):
    """Return the state directory as the release computes it, so that a test fails if the current build moves it."""
    digest = hashlib.sha256(os.fsencode(repo.root.resolve() / ".git")).hexdigest()[:12]
    return platformdirs.user_state_path("cockpit").resolve() / digest


def collect_fixture_files(repo, output_directory):
    """Write the members of the fixture for `repo` to `output_directory`."""
    shutil.copytree(get_workspace_directory(repo), output_directory / "workspace")
    state_directory = get_state_directory(repo)
    for lease_path in state_directory.glob("checkouts/*/lease"):
        checkout_directory = output_directory / "state" / lease_path.parent.relative_to(state_directory)
        # These contain absolute paths, and recovery reads neither.
        shutil.copytree(lease_path.parent, checkout_directory, ignore=shutil.ignore_patterns(".git", "tmp"))
    object_ids = repo.run_git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
    objects = _run_git_with_input(repo, f"{object_ids}\n".encode(), "pack-objects", "--stdout")
    (output_directory / "objects.pack").write_bytes(objects)
    (output_directory / "refs").write_text(
        repo.run_git("for-each-ref", "--format=update %(refname) %(objectname)") + "\n"
    )
    # The export comes last, because it checkpoints the write-ahead log that a killed run leaves.
    (output_directory / "export.json").write_text(json.dumps(repo.export_workspace()))


def write_fixture_archive(name, input_directory):
    def remove_owner(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(FIXTURE_DIRECTORY / f"{name}.tar.xz", "w:xz") as archive:
        archive.add(input_directory, ".", filter=remove_owner)


def extract_fixture(name, output_directory):
    with tarfile.open(FIXTURE_DIRECTORY / f"{name}.tar.xz") as archive:
        archive.extractall(output_directory)


def restore_fixture(repo, name):
    """Give `repo` the history, the workspace and the state of the fixture `name`. Return the release's export."""
    directory = repo.root.parent / "fixture"
    extract_fixture(name, directory)
    _run_git_with_input(repo, (directory / "objects.pack").read_bytes(), "unpack-objects")
    _run_git_with_input(repo, (directory / "refs").read_bytes(), "update-ref", "--stdin")
    repo.run_git("reset", "--hard")
    (directory / "workspace").rename(get_workspace_directory(repo))
    if (directory / "state").exists():
        shutil.copytree(directory / "state", get_state_directory(repo))
    return json.loads((directory / "export.json").read_text())


def update_stored_rows(workspace_directory, table, fields):
    """Set `fields` on every row of `table`, without migrating the workspace. A field that is None is removed."""
    with closing(sqlite3.connect(workspace_directory / "workspace.db")) as db, db:
        db.execute(f"UPDATE {table} SET data = json_patch(data, ?)", [json.dumps(fields)])


def _run_git_with_input(repo, input_bytes, *args):
    return subprocess.run(["git", *args], cwd=repo.root, input=input_bytes, check=True, capture_output=True).stdout
