"""The directories that a command sees: its checkout, its TMPDIR, and links to the repository's siblings."""

import itertools
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cockpit_tui.filesystem import remove_path, try_lock_file
from cockpit_tui.records.errors import UserError

USER_CHECKOUTS_NAME = "user"
"""The directory, beside the other checkouts, that contains those of `cockpit checkout`."""
_RELEASED_DIRECTORY_NAME = "released-checkouts"
_CHECKOUT_ENTRY_NAMES = ("files", "tmp", "index", "lease", "prepared", "setup-products")


def prepare_checkouts_directory(state_directory: Path) -> Path:
    """Return a directory for checkouts with no hidden component, which `state_directory/checkouts` is or links to.

    Many tools skip every file below a hidden directory, and the state directory is usually in ~/.local.
    """
    link, released_directory = state_directory / "checkouts", state_directory / _RELEASED_DIRECTORY_NAME
    if not _is_hidden(state_directory):
        return link
    if link.is_dir() and not link.is_symlink():  # it has the checkouts of version 0.1, or of a moved repository
        released_directory.mkdir(exist_ok=True)
        for checkout in list(link.iterdir()):
            checkout.rename(released_directory / f"{checkout.name}-{os.urandom(4).hex()}")
        link.rmdir()
    if not link.exists():
        state_directory.mkdir(parents=True, exist_ok=True)
        directory = _create_visible_directory()
        if not link.exists():  # it may be dangling, or another process may have just created it
            link.unlink(missing_ok=True)
        with suppress(FileExistsError):
            link.symlink_to(directory)
    directory = link.resolve()
    for checkout in released_directory.glob("*"):  # the pool recovers an open lease through its link
        checkout_link = directory / f"released-{checkout.name}"
        if not (checkout / "lease").exists():
            checkout_link.unlink(missing_ok=True)
            remove_path(checkout)
        elif not checkout_link.is_symlink():
            checkout_link.symlink_to(checkout)
    with suppress(OSError):
        released_directory.rmdir()
    return directory


def list_checkouts(state_directory: Path) -> list[Path]:
    directories = (state_directory / "checkouts", state_directory / _RELEASED_DIRECTORY_NAME)
    paths = [path for directory in directories for path in directory.glob("*") if path.name != USER_CHECKOUTS_NAME]
    paths += (state_directory / "checkouts" / USER_CHECKOUTS_NAME).glob("*")
    return [path for path in paths if not path.is_symlink()]


def remove_checkout_links(state_directory: Path) -> None:
    """Remove the links beside the checkouts, which are created again on demand, and the visible directory if empty."""
    link = state_directory / "checkouts"
    for path in filter(Path.is_symlink, list(link.glob("*"))):
        path.unlink()
    with suppress(OSError):
        (link / USER_CHECKOUTS_NAME).rmdir()
    if link.is_symlink():
        with suppress(OSError):
            link.resolve().rmdir()
            link.resolve().parent.rmdir()


def _create_visible_directory() -> Path:
    parents = [Path.home().resolve() / "cockpit-checkouts", Path("/var/tmp").resolve() / f"cockpit-{os.getuid()}"]
    for parent in itertools.filterfalse(_is_hidden, parents):
        with suppress(OSError):
            parent.mkdir(mode=0o700, exist_ok=True)
            if parent.lstat().st_uid == os.getuid():
                return Path(tempfile.mkdtemp(prefix="r", dir=parent))  # unique, since a repository can move
    raise UserError(f"Cannot create {parents[0]}. Set XDG_STATE_HOME to a writable path with no hidden directory.")


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def link_siblings(checkout_directory: Path, repository_root: Path, paths: Iterable[Path]) -> None:
    """Make each of `paths` that is one or two levels above `repository_root` resolve from `checkout_directory` too."""
    for path in paths:
        parts = Path(os.path.relpath(path, repository_root)).parts
        level = parts.count("..")
        if level in (1, 2) and len(parts) > level and (level == 2 or parts[level] not in _CHECKOUT_ENTRY_NAMES):
            with suppress(OSError):
                link = checkout_directory.parents[level - 1] / parts[level]
                target = repository_root.parents[level - 1] / parts[level]
                if link.is_symlink() and link.readlink() != target:  # the repository has moved
                    link.unlink()
                link.symlink_to(target)


class ShortTempDirectories:
    """The TMPDIR of each checkout. They are in /tmp, because a Unix socket's path has at most 103 bytes."""

    def __init__(self, registry_directory: Path) -> None:
        """`registry_directory` has a link to each process's directory, so that one can be removed after a kill."""
        self._registry_directory = registry_directory
        self._root: Path | None = None
        self._directories: dict[Path, Path] = {}
        self._numbers = itertools.count()

    def get_directory(self, temp_directory: Path) -> Path:
        """Return the directory that belongs to `temp_directory`. It is emptied whenever that has been."""
        marker_path, directory = temp_directory / "tmpdir", self._directories.get(temp_directory)
        if directory and marker_path.is_symlink() and directory.exists():
            return directory
        if not self._root or not self._root.exists():
            self._root = self._create_root()
        unused_path = self._root / f"{next(self._numbers):x}"
        try:  # the path is reused, because OpenCode puts it in its prompt, whose cache a new one would invalidate
            directory = directory or unused_path
            threading.Thread(target=_remove_quietly, args=[directory.rename(unused_path)]).start()
        except OSError:
            directory = self._directories[temp_directory] = unused_path
        directory.mkdir(mode=0o700)
        with suppress(FileExistsError):
            marker_path.symlink_to(directory)
        return directory

    def _create_root(self) -> Path:
        self._registry_directory.mkdir(parents=True, exist_ok=True)
        for link in self._registry_directory.iterdir():
            with suppress(OSError), (link / "lock").open() as lock_file:
                if link.stat().st_uid == os.getuid() and try_lock_file(lock_file):
                    remove_path(link.resolve())
            if not link.exists():
                link.unlink(missing_ok=True)
        root = Path(tempfile.mkdtemp(prefix="ck", dir="/tmp" if os.access("/tmp", os.W_OK) else None)).resolve()
        lock_file = (root / "lock").open("w")
        try_lock_file(lock_file)
        (self._registry_directory / root.name).symlink_to(root)
        weakref.finalize(self, lock_file.close)
        weakref.finalize(self, _remove_quietly, root)
        return root


def _remove_quietly(path: Path) -> None:
    with suppress(OSError):
        remove_path(path)
