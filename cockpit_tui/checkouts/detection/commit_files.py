"""The files of a commit that detection reads, and the package directories that they form."""

import hashlib
import posixpath
import re
from dataclasses import dataclass
from fnmatch import translate
from functools import lru_cache

from cockpit_tui.checkouts.detection.ecosystems import ECOSYSTEMS
from cockpit_tui.checkouts.detection.node import PACKAGE_MANAGERS
from cockpit_tui.checkouts.detection.project_directory import ProjectDirectory
from cockpit_tui.checkouts.detection.tool_sources import SCRIPT_PATH_PATTERN
from cockpit_tui.checkouts.detection.tools import TOOLS
from cockpit_tui.repo.object_store import GitObjectStore

_MANIFEST_GLOBS = (
    "pyproject.toml", "setup.py", "requirements.txt", "manage.py", "package.json",
    *(glob for ecosystem in ECOSYSTEMS for glob in ecosystem.manifest_globs),
)  # fmt: skip
_CONFIG_GLOBS = (
    *_MANIFEST_GLOBS,
    *(name for manager in PACKAGE_MANAGERS for name in manager.lock_files),
    *(entry.partition(":")[0] for tool in TOOLS for entry in tool.config.split()),
    "*requirements*.txt", "uv.lock", "poetry.lock", "pdm.lock", "hatch.toml", "pytest.ini", "tox.toml", "noxfile.py",
    "pnpm-workspace.yaml", "Makefile", "justfile", ".pre-commit-config.yaml", ".gitlab-ci.yml", "go.sum", "modules.txt",
    "mvnw", "gradlew", "Rakefile", ".rspec", "rails", "phpunit*.xml*",
)  # fmt: skip
_TEST_GLOBS = ("test_*.py", "*_test.py", "__init__.py", "*_spec.rb", "*.test.[jt]s*", "*.spec.[jt]s*")
_CONFIG_PATH_PATTERN = rf"\.github/workflows/[^/]+|(.*/)?({SCRIPT_PATH_PATTERN}|(requirements|dev|tests?)/[^/]+\.txt)"
_NON_PROJECT_DIRECTORY_PATTERN = re.compile(
    r"\..*|_*(docs?|examples?|samples?|demos?|vendor(ed)?|third.?party|3rd.?party|extern(al)?|deps|node_modules"
    r"|site-packages|venv|tests?|spec|e2e|test.?(data|cases|files|projects)|(.*[-_])?fixtures?|templates?"
    r"|bench(es|marks?)?|fuzz|playgrounds?|.*\{\{.*)_*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class CommitFiles:
    """Blob ids by path."""

    config_blobs: dict[str, str]
    test_blobs: dict[str, str]

    def hash_config(self) -> str:
        return hashlib.sha256(ascii(self.config_blobs).encode()).hexdigest()[:16]


@lru_cache(maxsize=8)
def _compile_globs(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, globs)))


async def list_commit_files(object_store: GitObjectStore, commit: str) -> CommitFiles:
    files = CommitFiles({}, {})
    config_pattern, test_pattern = _compile_globs(_CONFIG_GLOBS), _compile_globs(_TEST_GLOBS)
    path_pattern = re.compile(_CONFIG_PATH_PATTERN)
    for entry in await object_store.git.get_output_entries("ls-tree", "-r", "-z", commit):
        metadata, _, path = entry.partition("\t")
        name = path.rpartition("/")[2]
        if test_pattern.match(name):
            files.test_blobs[path] = metadata.rpartition(" ")[2]
        elif config_pattern.match(name) or path_pattern.fullmatch(path):
            files.config_blobs[path] = metadata.rpartition(" ")[2]
    return files


def create_package_directories(
    object_store: GitObjectStore, files: CommitFiles, blob_texts: dict[str, str]
) -> list[ProjectDirectory]:
    """Return the root and each directory with a manifest, shallowest first. `blob_texts` caches what they read."""
    blobs = files.config_blobs | files.test_blobs

    def create_directory(relative_path: str) -> ProjectDirectory:
        async def read_file(path: str) -> str:
            if not (blob := blobs.get(posixpath.join(relative_path, path))):
                return ""
            if blob not in blob_texts:
                text = await object_store.git.get_output_text("cat-file", "blob", blob, allowed_exit_codes=(0, 128))
                blob_texts[blob] = text.removeprefix("\ufeff")
            return blob_texts[blob]

        return ProjectDirectory(relative_path, set(), read_file)

    package_paths = {
        parent
        for parent, name in map(posixpath.split, files.config_blobs)
        if is_manifest_path(name) and not is_outside_project(parent)
    }
    ordered_paths = sorted(package_paths | {""}, key=lambda path: (path.count("/"), path))
    directories = {path: create_directory(path) for path in ordered_paths}
    for path in blobs:
        for parent in filter(directories.__contains__, list_parent_paths(path)):
            directories[parent].file_paths.add(path[len(parent) :].removeprefix("/"))
    for path in ordered_paths[1:]:
        directories[path].parent = directories[next(filter(directories.__contains__, list_parent_paths(path)))]
    return list(directories.values())


def is_manifest_path(path: str) -> bool:
    return bool(_compile_globs(_MANIFEST_GLOBS).match(posixpath.basename(path)))


def has_manifest(directory: ProjectDirectory) -> bool:
    return any(is_manifest_path(path) for path in directory.file_paths if "/" not in path)


def is_outside_project(directory_path: str) -> bool:
    """Return whether `directory_path` is in fixtures, examples, documentation or vendored code."""
    return any(map(_NON_PROJECT_DIRECTORY_PATTERN.fullmatch, directory_path.split("/")))


def list_parent_paths(path: str) -> list[str]:
    """Return the directories that contain `path`, from the nearest to the root, which is ""."""
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in reversed(range(len(parts)))]
