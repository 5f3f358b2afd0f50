"""A script that copies missing and newer files between package caches: `python cache_sync.py SOURCE TARGET`.

It runs in the sandbox, because agents can write to the target. Other processes may be using the target, so each file
is replaced atomically.
"""

import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path


def sync_cache_directory(source_directory: Path, target_directory: Path) -> None:
    for parent, directory_names, file_names in os.walk(source_directory):
        for name in (*directory_names, *file_names):
            source = Path(parent, name)
            with suppress(OSError):  # a missing entry is only a cache miss
                _copy_entry(source, target_directory / source.relative_to(source_directory))


def _copy_entry(source: Path, target: Path) -> None:
    if source.is_dir() and not source.is_symlink():
        target.mkdir(exist_ok=True)
    elif _needs_copy(source, target):
        temporary_path = target.with_name(f".part-{os.urandom(8).hex()}")
        shutil.copy2(source, temporary_path, follow_symlinks=False)
        temporary_path.replace(target)


def _needs_copy(source: Path, target: Path) -> bool:
    if not os.path.lexists(target):
        return True
    # A newer file may be an updated package index. Dotfiles are a package manager's locks or internal state.
    return not source.name.startswith(".") and source.lstat().st_mtime > target.lstat().st_mtime


if __name__ == "__main__":
    sync_cache_directory(Path(sys.argv[1]), Path(sys.argv[2]))
