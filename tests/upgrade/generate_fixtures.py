"""Write the fixtures in format_1/ with a `cockpit` of release 0.1.0, which stores workspace format 1.

A fixture stands for data that users already have. Regenerate one only if its scenario changes, never to fix a test.
"""

import argparse
import os
import shutil
import sqlite3
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import harness
import platformdirs
from conftest import ALLOWED_PROGRAMS
from upgrade_fixtures import (
    FIXTURE_DIRECTORY,
    PACK_PATH,
    collect_fixture_files,
    get_workspace_directory,
    write_fixture_archive,
)
from upgrade_scenarios import SCENARIOS, assert_exit_code


class UserConfigRepo(harness.Repo):
    """A repository that uses the user's config file, because a run stores the absolute path of a `--config` file."""

    def write_config(self, *workers, **sections):
        super().write_config(*workers, **sections)
        self.config_path.replace(platformdirs.user_config_path("cockpit", ensure_exists=True) / "config.toml")


def isolate_environment(directory):
    """Replace the environment with one that has a new HOME in `directory`, and only `ALLOWED_PROGRAMS` in PATH."""
    home_directory, tools_directory = directory / "home", directory / "tools"
    home_directory.mkdir()
    tools_directory.mkdir()
    for name in ALLOWED_PROGRAMS.split():
        if program := shutil.which(name):
            (tools_directory / name).symlink_to(program)
    os.environ.clear()
    os.environ.update(HOME=str(home_directory), PATH=str(tools_directory), LANG="C.UTF-8", GIT_CONFIG_NOSYSTEM="1")


def require_format_1(repo):
    with closing(sqlite3.connect(get_workspace_directory(repo) / "workspace.db")) as db:
        (format_version,) = db.execute("PRAGMA user_version").fetchone()
    if format_version != 1:
        sys.exit(f"{harness.COCKPIT_EXECUTABLE} wrote workspace format {format_version}. Use release 0.1.0.")


def require_no_local_paths(directory, local_paths):
    """Exit if a file below `directory` contains one of `local_paths`."""
    for file_path in filter(Path.is_file, directory.rglob("*")):
        for local_path in local_paths:
            if os.fsencode(local_path) in file_path.read_bytes():
                sys.exit(f"{file_path.relative_to(directory)} contains the local path {local_path}.")


def generate_fixture(name, directory, local_paths):
    """Run the scenario `name` in the empty `directory`, and write its fixture unless that has one of `local_paths`."""
    _, create_state = SCENARIOS[name]
    fixture_directory, pack_path = directory / "fixture", directory / "run.zip"
    with closing(UserConfigRepo(directory / "repository")) as repo:
        create_state(repo)
        collect_fixture_files(repo, fixture_directory)
        require_format_1(repo)
        require_no_local_paths(fixture_directory, local_paths)
        if name == PACK_PATH.stem:
            assert_exit_code(repo.run_cli("pack", str(pack_path)), 0)
            with zipfile.ZipFile(pack_path) as archive:
                archive.extractall(directory / "pack")
            require_no_local_paths(directory / "pack", local_paths)
            shutil.copyfile(pack_path, PACK_PATH)
    write_fixture_archive(name, fixture_directory)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cockpit", type=Path, help="the path of the released executable")
    parser.add_argument("scenarios", nargs="*", choices=list(SCENARIOS), help="default: all")
    arguments = parser.parse_args()
    executable_path = arguments.cockpit.absolute()
    harness.COCKPIT_EXECUTABLE = str(executable_path)
    FIXTURE_DIRECTORY.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory).resolve()
        local_paths = [directory, executable_path.parents[1], Path.home(), Path(__file__).resolve().parents[2]]
        isolate_environment(directory)
        for name in arguments.scenarios or SCENARIOS:
            (directory / name).mkdir()
            generate_fixture(name, directory / name, local_paths)
            print(f"Wrote {name}")


if __name__ == "__main__":
    main()
