"""Access to the files in an agent's home directory, where any path may have been replaced with a symlink."""

import shutil
from collections.abc import Iterable
from pathlib import Path


def prepare_home_path(home_directory: Path, relative_path: str | Path) -> Path:
    """Create the parents of `relative_path`, remove anything at that path, and return it as an absolute path.

    The project's setup command has used `home_directory` too, so no symlink in the path is followed.
    """
    path = home_directory / relative_path
    for directory in reversed(path.parents[: len(Path(relative_path).parts)]):
        if directory.is_symlink() or directory.is_file():
            directory.unlink()
        directory.mkdir(mode=0o700, exist_ok=True)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    return path


def list_regular_files(home_directory: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the relative paths of the regular files that match `patterns` and are not reached through a symlink."""
    root = home_directory.parent.resolve() / home_directory.name
    paths = {path for pattern in patterns for path in root.glob(pattern)}
    return sorted(path.relative_to(root) for path in paths if path.resolve() == path and path.is_file())
