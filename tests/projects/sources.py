"""Download of published source packages into a test repository, with each registry's own client."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def run_command(*argv, cwd):
    """Run `argv` in `cwd`, assert that it succeeds, and return its stdout."""
    process = subprocess.run(argv, cwd=cwd, capture_output=True, text=True)
    output_tail = process.stdout[-3000:] + process.stderr[-3000:]
    assert process.returncode == 0, f"{' '.join(map(str, argv))} exited with {process.returncode}:\n{output_tail}"
    return process.stdout


def import_pypi_package(repo, name, version):
    pip_command = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", name]
    _import_archive(repo, *pip_command, f"{name}=={version}")


def import_npm_package(repo, name, version):
    _import_archive(repo, "npm", "pack", f"{name}@{version}")


def import_debian_crate(repo, crate, *dependencies):
    """Commit the source of `crate`, and extract `dependencies` to a directory that replaces crates.io for cargo."""
    download_directory = Path.home() / "debian"
    download_directory.mkdir()
    package_names = [f"librust-{name}-dev" for name in (crate, *dependencies)]
    run_command("apt-get", "download", *package_names, cwd=download_directory)
    for package_path in download_directory.glob("*.deb"):
        run_command("dpkg-deb", "--extract", package_path, ".", cwd=download_directory)
    registry_directory = download_directory / "usr/share/cargo/registry"
    (Path.home() / ".cargo").mkdir(exist_ok=True)
    (Path.home() / ".cargo/config.toml").write_text(
        f'[source.crates-io]\nreplace-with = "debian"\n[source.debian]\ndirectory = "{registry_directory}"\n'
    )
    _commit_directory(repo, next(registry_directory.glob(crate.replace("-", "?") + "-[0-9]*")))


def _import_archive(repo, *download_command):
    """Commit the contents of the archive that `download_command` writes to its working directory."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_command(*download_command, cwd=temporary_directory)
        archive_path = next(Path(temporary_directory).iterdir())
        extraction_directory = Path(temporary_directory, "source")
        shutil.unpack_archive(archive_path, extraction_directory)
        _commit_directory(repo, next(extraction_directory.iterdir()))


def _commit_directory(repo, source_directory):
    (repo.root / "README.md").unlink()
    shutil.copytree(source_directory, repo.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.egg-info"))
    repo.commit_files({})
