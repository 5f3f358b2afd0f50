"""A private /tmp in a command's mount namespace, for programs that ignore TMPDIR."""

import os
from contextlib import suppress

from cockpit_tui.process import namespaces

TMP_DIRECTORY = "/tmp"


def mount_private_tmp(allowed_paths: list[str], working_directory: str) -> bool:
    """Replace /tmp with an empty tmpfs that has only `allowed_paths`, with their current mount flags.

    Return False, and change nothing, if /tmp itself is allowed or contains `working_directory`.
    """
    real_paths = {os.path.realpath(path) for path in allowed_paths if os.path.exists(path)}
    if os.path.islink(TMP_DIRECTORY) or not os.path.isdir(TMP_DIRECTORY):
        return False
    if real_paths & {"/", TMP_DIRECTORY} or _is_in_tmp(os.path.realpath(working_directory)):
        return False
    link_targets = {
        os.path.join(os.path.realpath(os.path.dirname(prefix)), os.path.basename(prefix)): os.path.realpath(prefix)
        for path in allowed_paths
        for prefix in _list_prefixes_in_tmp(path)
        if os.path.islink(prefix)
    }
    trees = []
    for path in filter(_is_in_tmp, real_paths):
        if real_paths.isdisjoint(_list_prefixes_in_tmp(path)[1:]):  # a clone includes the mounts below it
            with suppress(FileNotFoundError):
                trees.append((path, os.path.isdir(path), namespaces.clone_mount_tree(path)))
    namespaces.mount_tmpfs(TMP_DIRECTORY)
    for path, is_directory, tree_fd in trees:
        os.makedirs(path if is_directory else os.path.dirname(path), exist_ok=True)
        if not is_directory:
            os.close(os.open(path, os.O_CREAT, 0o600))
        namespaces.attach_mount_tree(tree_fd, path)
    for path, target in link_targets.items():
        if _is_in_tmp(path) and not os.path.lexists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.symlink(target, path)
    return True


def list_bound_socket_paths() -> list[str]:
    """Return the paths in /tmp of this network namespace's Unix sockets, such as that of a local database."""
    with suppress(OSError), open("/proc/net/unix", "rb") as file:
        return list(filter(_is_in_tmp, {os.fsdecode(line.rstrip(b"\n").split(None, 7)[-1]) for line in file}))
    return []


def _is_in_tmp(path: str) -> bool:
    return path.startswith(f"{TMP_DIRECTORY}/")


def _list_prefixes_in_tmp(path: str) -> list[str]:
    """Return `path` and its ancestors below /tmp, longest first."""
    return [path, *_list_prefixes_in_tmp(os.path.dirname(path))] if _is_in_tmp(path) else []
