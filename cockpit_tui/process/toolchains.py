"""The system, toolchain and cache directories that sandboxed programs need."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

SYSTEM_PATHS = (
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/proc", "/sys", "/nix", "/snap",
    "/run/systemd/resolve", "/run/current-system", "/mnt/wsl/resolv.conf", "/dev/urandom", "/dev/random",
    "/System", "/Library", "/Applications", "/private/etc", "/private/var/db", "/private/var/select",
)  # fmt: skip
_UV_PYTHON_DIRECTORY = ".local/share/uv/python"
_HOME_TOOLCHAIN_PATHS = (".local/lib", ".rustup", ".tool-versions", "Library/Python", _UV_PYTHON_DIRECTORY)
_DOWNLOAD_DIRECTORY_NAMES = (
    "ms-playwright",
    "ms-playwright-go",
    "puppeteer",
    "Cypress",
    "selenium",
    "electron",
    "prisma",
)
"""The directories in the user's cache to which tools download the programs that they run, such as browsers."""
DOWNLOAD_VARIABLES = ("PLAYWRIGHT_BROWSERS_PATH", "PUPPETEER_CACHE_DIR", "CYPRESS_CACHE_FOLDER", "SE_CACHE_PATH")
_CACHE_SUBDIRECTORY_BY_VARIABLE = {
    "XDG_CACHE_HOME": "xdg", "PIP_CACHE_DIR": "pip", "UV_CACHE_DIR": "uv", "POETRY_CACHE_DIR": "poetry",
    "npm_config_cache": "npm", "PNPM_HOME": "pnpm", "YARN_CACHE_FOLDER": "yarn", "YARN_GLOBAL_FOLDER": "yarn-global",
    "CARGO_HOME": "cargo", "GOPATH": "go", "GOCACHE": "go-build", "BUN_INSTALL_CACHE_DIR": "bun",
    "GRADLE_USER_HOME": "gradle", "NUGET_PACKAGES": "nuget", "COMPOSER_CACHE_DIR": "composer", "GEM_HOME": "gems",
}  # fmt: skip
_INSTALLATION_MARKERS = ("lib", "libexec", "versions", "installs", "pkg", "pyvenv.cfg")


def build_cache_variables(cache_directory: Path) -> dict[str, str]:
    """Return the variables that send each package manager's downloads to `cache_directory`, which checkouts share."""
    variables = {name: str(cache_directory / child) for name, child in _CACHE_SUBDIRECTORY_BY_VARIABLE.items()}
    uv_python_directory = Path.home() / _UV_PYTHON_DIRECTORY
    if not uv_python_directory.exists():
        uv_python_directory = cache_directory / "uv-python"
    # Java takes the home directory from the user database, and ignores HOME.
    variables["MAVEN_OPTS"] = f"-Dmaven.repo.local={cache_directory / 'maven'}"
    return variables | {"UV_PYTHON_INSTALL_DIR": str(uv_python_directory)}


def find_download_directories() -> list[Path]:
    cache_directories = [os.environ.get("XDG_CACHE_HOME"), Path.home() / ".cache", Path.home() / "Library/Caches"]
    paths = [Path(parent, name) for parent in filter(None, cache_directories) for name in _DOWNLOAD_DIRECTORY_NAMES]
    return [path for path in paths if os.path.isdir(path)]


def link_downloads(cache_directory: Path) -> None:
    """Link each of the user's downloads into the XDG cache in `cache_directory`, where tools can add versions."""
    for source_directory in find_download_directories():
        target_directory = cache_directory / _CACHE_SUBDIRECTORY_BY_VARIABLE["XDG_CACHE_HOME"] / source_directory.name
        if target_directory.resolve() == target_directory:  # never write through a symlink that a command created
            for source in source_directory.glob("[!._]*"):  # the others are the tool's locks and state
                with suppress(OSError):
                    target_directory.mkdir(parents=True, exist_ok=True)
                    (target_directory / source.name).symlink_to(source)


def find_toolchain_paths(search_path: str, private_paths: Iterable[Path]) -> list[Path]:
    """Return the installations behind `search_path` (a PATH value), and the Python of Cockpit's child programs.

    An installation that contains one of `private_paths` is omitted.
    """
    private_paths = list(private_paths)
    paths = [Path.home() / name for name in _HOME_TOOLCHAIN_PATHS]
    paths += [Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[1]]
    bin_directories = {
        Path(entry) for entry in search_path.split(os.pathsep) if os.path.isabs(entry) and os.path.isdir(entry)
    }
    for directory in list(bin_directories):
        if not str(directory).startswith(SYSTEM_PATHS):
            bin_directories.update(_iter_symlink_target_directories(directory))
    path_variables = ("RUSTUP_HOME", "GOROOT", "JAVA_HOME", "DOTNET_ROOT", *DOWNLOAD_VARIABLES)
    paths += [Path(os.environ[name]) for name in path_variables if os.path.isabs(os.environ.get(name, ""))]
    paths += find_download_directories()
    paths += [find_installation_root(directory, private_paths) for directory in sorted(bin_directories)]
    return [path for path in paths if path.exists() and not contains_private_path(path, private_paths)]


def find_installation_root(bin_directory: Path, private_paths: Iterable[Path]) -> Path:
    """Return the installation that owns `bin_directory`, or `bin_directory` itself if its parent has other data."""
    for ancestor in reversed(bin_directory.parents):
        if ancestor.name == "node_modules":
            return ancestor
    parent = bin_directory.parent
    if parent == Path.home() / ".local" or contains_private_path(parent, private_paths):
        return bin_directory
    return parent if any((parent / marker).exists() for marker in _INSTALLATION_MARKERS) else bin_directory


def contains_private_path(path: Path, private_paths: Iterable[Path]) -> bool:
    """Return whether `path` is one of `private_paths`, or an ancestor of one."""
    return any(private_path.is_relative_to(path) for private_path in private_paths)


def exclude_private_paths(allowed_paths: Iterable[Path], private_paths: Iterable[Path]) -> list[Path]:
    """Return `allowed_paths` without `private_paths`. Landlock has no deny rules, so their siblings are listed."""
    private_paths = list(private_paths)
    public_paths = []
    for path in allowed_paths:
        if not contains_private_path(path, private_paths):
            public_paths.append(path)
        elif path not in private_paths and os.access(path, os.R_OK):
            children = (child for child in path.iterdir() if not child.is_symlink())
            public_paths += exclude_private_paths(children, private_paths)
    return public_paths


def _iter_symlink_target_directories(bin_directory: Path) -> Iterator[Path]:
    try:
        with os.scandir(bin_directory) as entries:
            symlinks = [entry.path for entry in entries if entry.is_symlink() and entry.is_file()]
    except PermissionError:
        return
    for symlink in symlinks:
        target_directory = Path(symlink).resolve().parent
        yield target_directory
        if (python := target_directory / "python").is_symlink():  # a tool's virtual environment, as pipx creates
            yield python.resolve().parent
