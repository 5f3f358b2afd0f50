"""Restoring the files that the setup command created, so that what one check leaves there cannot affect the next.

A small product is compared file by file, and restored from a backup. An installed dependency tree has no backup: what a
check added is removed, and any other change makes setup run again. In a very large one, only the directories whose
entries changed are compared, which takes one `stat` per directory.
"""

import json
import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

from cockpit_tui.filesystem import remove_path, resolve_path_within, write_text_atomically

MAX_COMPARED_FILE_COUNT = 10_000
_MAX_BACKUP_BYTES = 256 << 20
_DEPENDENCY_MARKERS = ("pyvenv.cfg", "conda-meta")
_BUILD_CACHE_MARKERS = ("CACHEDIR.TAG", "CMakeCache.txt", "build.ninja", "project.assets.json")
_DEPENDENCY_CACHE_NAMES = ("__pycache__", ".cache", ".vite", ".vite-temp", ".tmp")

type FileSignature = list[int]
"""The mode, size and modification time of a file. It is empty for a directory."""
type ProductListing = dict[str, tuple[int, dict[str, FileSignature]]]
"""The modification time and the entries of each directory, by its path. The key "" has the product itself."""


class SetupProducts:
    """The state of the products in `working_directory` after setup, stored in `state_directory`."""

    def __init__(self, working_directory: Path, state_directory: Path) -> None:
        self._working_directory = working_directory
        self._state_directory = state_directory
        self._listings_path = state_directory / "listings.json"
        self._backup_directory = state_directory / "backup"
        self._listings: dict[str, ProductListing] | None = None

    def record_products(self, products: Iterable[str]) -> None:
        """Store the state of `products`, which are relative paths, except those that are a build tool's own cache."""
        remove_path(self._state_directory)
        self._backup_directory.mkdir(parents=True)
        self._listings = {}
        for product in (product.rstrip("/") for product in products):
            path = self._working_directory / product
            is_dependency_tree = path.name == "node_modules" or _has_marker(path, _DEPENDENCY_MARKERS)
            is_build_cache = path.name == ".gradle" or _has_marker(path, _BUILD_CACHE_MARKERS)
            if not os.path.lexists(path) or (is_build_cache and not is_dependency_tree):
                continue
            listing = self._listings[product] = _list_product(path, _DEPENDENCY_CACHE_NAMES * is_dependency_tree)
            sizes = [signature[1] for _, entries in listing.values() for signature in entries.values() if signature]
            if not is_dependency_tree and len(sizes) <= MAX_COMPARED_FILE_COUNT and sum(sizes) <= _MAX_BACKUP_BYTES:
                _copy_path(path, self._backup_directory / product)
        write_text_atomically(self._listings_path, json.dumps(self._listings))

    def restore_products(self) -> bool | None:
        """Undo the changes since `record_products`, and return whether there were any. None means to run setup."""
        try:
            if self._listings is None:
                self._listings = json.loads(self._listings_path.read_bytes())
            has_changes = False
            for product, listing in self._listings.items():
                if (has_product_changed := self._restore_product(product, listing)) is None:
                    return None
                has_changes |= has_product_changed
        except OSError, ValueError:
            return None
        return has_changes

    def _restore_product(self, product: str, listing: ProductListing) -> bool | None:
        if not (path := resolve_path_within(self._working_directory, product)):
            return None
        backup_path = self._backup_directory / product
        has_backup = os.path.lexists(backup_path)
        compares_all_files = sum(len(entries) for _, entries in listing.values()) <= MAX_COMPARED_FILE_COUNT
        has_changes = False
        # A parent precedes its children, so no path below leads through a symlink that a check created.
        for directory, (mtime_ns, old_entries) in listing.items():
            directory_path = os.path.join(path.parent, directory)
            if directory and not compares_all_files and os.lstat(directory_path).st_mtime_ns == mtime_ns:
                continue
            entries = _list_entries(directory_path) if directory else _list_root_entry(path)
            for name in [name for name in entries | old_entries if entries.get(name) != old_entries.get(name)]:
                if not has_backup and name in _DEPENDENCY_CACHE_NAMES and not entries.get(name):
                    continue
                if name in old_entries and not has_backup:
                    return None
                has_changes = True
                remove_path(Path(directory_path, name))
                if name in old_entries:
                    _copy_path(backup_path.parent / directory / name, Path(directory_path, name))
            listing[directory] = (os.lstat(directory_path).st_mtime_ns, old_entries)
        return has_changes


def _list_product(path: Path, cache_names: tuple[str, ...]) -> ProductListing:
    listing: ProductListing = {}
    directories = [""]
    for directory in directories:
        directory_path = os.path.join(path.parent, directory)
        entries = _list_entries(directory_path) if directory else _list_root_entry(path)
        listing[directory] = (os.lstat(directory_path).st_mtime_ns, entries)
        directories += [
            os.path.join(directory, name)
            for name, signature in entries.items()
            if not signature and name not in cache_names
        ]
    return listing


def _list_root_entry(path: Path) -> dict[str, FileSignature]:
    return {path.name: _get_signature(path.lstat())} if os.path.lexists(path) else {}


def _list_entries(directory: str) -> dict[str, FileSignature]:
    with os.scandir(directory) as entries:
        return {entry.name: _get_signature(entry.stat(follow_symlinks=False)) for entry in entries}


def _get_signature(status: os.stat_result) -> FileSignature:
    return [] if stat.S_ISDIR(status.st_mode) else [status.st_mode, status.st_size, status.st_mtime_ns]


def _has_marker(path: Path, markers: Iterable[str]) -> bool:
    return any(os.path.lexists(path / marker) for marker in markers)


def _copy_path(source: Path, target: Path) -> None:
    """Copy `source` with its modification times. Symlinks are not followed, and sockets and pipes are left out."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink() or source.is_file():
        shutil.copy2(source, target, follow_symlinks=False)
    elif source.is_dir():
        target.mkdir()
        for child in source.iterdir():
            _copy_path(child, target / child.name)
