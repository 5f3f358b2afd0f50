"""The setup command, which runs once in each checkout and again only when a dependency file changes.

Installing dependencies runs the project's code, so only a commit that the user trusts gets the user's registry logins.
"""

import asyncio
import hashlib
import re
import shlex
import sys
from pathlib import Path, PurePosixPath

from cockpit_tui.checkouts.checkout import Checkout, SetupState
from cockpit_tui.checkouts.command_runner import CommandResult, CommandRunner
from cockpit_tui.checkouts.detection import detect_project_commands
from cockpit_tui.checkouts.setup_products import SetupProducts
from cockpit_tui.concurrency import await_shielded
from cockpit_tui.filesystem import write_text_atomically
from cockpit_tui.process import cache_sync
from cockpit_tui.process.sandbox import CommandPurpose
from cockpit_tui.records.errors import UserActionRequiredError
from cockpit_tui.repo.object_store import GitObjectStore

DEPENDENCY_FILE_PATTERNS = (
    "pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "requirements/*", "constraints*.txt", "uv.lock",
    "uv.toml", "poetry.lock", "poetry.toml", "package.json", "package-lock.json", "npm-shrinkwrap.json", ".npmrc",
    "pnpm-lock.yaml", "pnpm-workspace.yaml", "yarn.lock", ".yarnrc", ".yarnrc.yml", "Cargo.toml", "Cargo.lock",
    ".cargo/config.toml", "go.mod", "go.sum", "Gemfile", "Gemfile.lock", "*.gemspec", "bun.lock", "bun.lockb",
    "pdm.lock", "hatch.toml", "composer.json", "composer.lock", ".pre-commit-config.yaml",
)  # fmt: skip
_NATIVE_SOURCE_PATTERNS = (
    "*.c", "*.cc", "*.cpp", "*.h", "*.hpp", "*.pyx", "*.pxd", "*.rs", "*.f90", "CMakeLists.txt", "meson.build",
)  # fmt: skip
_EXTENSION_BUILD_PATTERN = re.compile(r"ext.modules|cythonize|maturin|setuptools.rust|scikit.build|mesonpy")
_AUTHENTICATION_ERROR_PATTERN = re.compile(
    r"\bE?40[13]\b|unauthori[sz]ed|forbidden|authenticat|credentials|no token|User for |404.*@[\w.-]+(/|%2f)",
    re.IGNORECASE,
)
_DETECTED_SETUP_HINT = (
    'This setup was detected. To change it, set `setup` under [project]; "" uses what is installed already.'
)
# A trust file contains a commit. Its name is that commit's dependency digest, or one of these.
_LATEST_TRUST_FILE = "latest"
_NO_DEPENDENCIES_TRUST_FILE = "none"


async def trust_dependencies(object_store: GitObjectStore, commit: str) -> None:
    """Allow setup to use the registry logins at `commit`, on behalf of every commit with the same dependency files."""
    trust_directory = _get_trust_directory(object_store)
    trust_directory.mkdir(parents=True, exist_ok=True)
    dependency_digest = await hash_dependency_files(object_store, commit)
    for file_name in (dependency_digest or _NO_DEPENDENCIES_TRUST_FILE, _LATEST_TRUST_FILE):
        write_text_atomically(trust_directory / file_name, commit)


class DependencySetup:
    """The runner of `command`. If that is None, it is detected per commit, so a task can add the first dependency."""

    def __init__(self, command: str | None, command_runner: CommandRunner, object_store: GitObjectStore) -> None:
        self._configured_command = command
        self._command_runner = command_runner
        self._object_store = object_store
        self._detected_commands: dict[str, str] = {}
        """The setup command by dependency digest."""
        self._products: dict[Path, SetupProducts] = {}
        """The products of setup in each checkout for checks, by its root directory."""

    async def prepare_checkout(
        self, checkout: Checkout, commit: str, purpose: CommandPurpose, head: str | None, *, timeout_seconds: float
    ) -> CommandResult | None:
        """Reset `checkout` to `commit` with its dependencies installed. Return the setup result if it failed."""
        is_disabled = self._configured_command == ""
        dependency_digest = "" if is_disabled else await hash_dependency_files(self._object_store, commit)
        command = await self._get_command(commit, dependency_digest)
        setup_digest = _hash_text(f"{command}\0{dependency_digest}") if command else ""
        failure = None
        is_prepared = setup_digest == checkout.setup_state.digest
        if is_prepared and command and purpose == "check":
            is_prepared = await self._restore_products(checkout)
        if not is_prepared:
            checkout.root_directory.mkdir(parents=True, exist_ok=True)
            checkout.save_setup_state(SetupState())
            if command:
                failure = await self._install_dependencies(
                    checkout, commit, dependency_digest, purpose, timeout_seconds
                )
                products = [path for path in checkout.setup_state.products if PurePosixPath(path).name != "__pycache__"]
                if purpose == "check" and not failure:
                    checkout.remove_copied_files()  # each reset copies them again
                    await await_shielded(asyncio.to_thread(self._get_products(checkout).record_products, products))
                checkout.save_setup_state(SetupState(digest="failed" if failure else setup_digest, products=products))
        await checkout.reset_to_commit(commit, head)
        return failure

    def _get_products(self, checkout: Checkout) -> SetupProducts:
        products = SetupProducts(checkout.working_directory, checkout.root_directory / "setup-products")
        return self._products.setdefault(checkout.root_directory, products)

    async def _restore_products(self, checkout: Checkout) -> bool:
        """Undo what earlier checks did to the products of setup. Return False if only setup can do that."""
        has_changes = await await_shielded(asyncio.to_thread(self._get_products(checkout).restore_products))
        if has_changes:  # a removed file may be tracked in this commit, so the reset must compare the files again
            checkout.save_setup_state(checkout.setup_state)
        return has_changes is not None

    async def _get_command(self, commit: str, dependency_digest: str) -> str:
        if self._configured_command is not None:
            return self._configured_command
        if dependency_digest not in self._detected_commands:
            commands = await detect_project_commands(self._object_store, commit)
            self._detected_commands[dependency_digest] = commands.setup_command
        return self._detected_commands[dependency_digest]

    async def _install_dependencies(
        self, checkout: Checkout, commit: str, dependency_digest: str, purpose: CommandPurpose, timeout_seconds: float
    ) -> CommandResult | None:
        """Install private packages from a trusted commit with logins, then an agent's additions without logins."""
        has_logins = self._command_runner.sandbox.has_registry_logins
        equivalent_commit = trusted_commit = None
        if has_logins:
            equivalent_commit = await self._read_trusted_commit(dependency_digest or _NO_DEPENDENCIES_TRUST_FILE)
            trusted_commit = equivalent_commit or await self._read_trusted_commit(_LATEST_TRUST_FILE)
        if trusted_commit:
            failure = await self._run_setup(checkout, trusted_commit, purpose, timeout_seconds, use_logins=True)
            if trusted_commit == commit or (equivalent_commit and not failure):
                return failure
        failure = await self._run_setup(checkout, commit, purpose, timeout_seconds, use_logins=False)
        is_untrusted_check = has_logins and not equivalent_commit and purpose == "check"
        if failure and is_untrusted_check and _AUTHENTICATION_ERROR_PATTERN.search(failure.output):
            raise UserActionRequiredError(
                f"An agent changed the dependency files, and setup fails without your registry logins: "
                f"{failure.format_summary()}\n"
                f"Read the change: git diff {(trusted_commit or 'HEAD')[:12]} {commit[:12]}\n"
                f"Cancel the task or, to run its setup with your logins: cockpit allow-logins {commit[:12]}"
            )
        return failure

    async def _run_setup(
        self, checkout: Checkout, commit: str, purpose: CommandPurpose, timeout_seconds: float, *, use_logins: bool
    ) -> CommandResult | None:
        """Run the setup command at `commit`, and return its result if it failed."""
        sandbox = self._command_runner.sandbox
        command = await self._get_command(commit, await hash_dependency_files(self._object_store, commit))
        await checkout.reset_to_commit(commit)  # also removes the previous command's HOME, with any logins in it
        env, readable_paths = sandbox.prepare_setup_environment(checkout.temp_directory, include_logins=use_logins)
        env["PIP_NO_INPUT"] = "1"
        # pip skips an index that denies access, which suits public packages, and reports that only in its log.
        pip_log_path = checkout.temp_directory / "pip.log"
        if sandbox.has_registry_logins and not use_logins:
            env["PIP_LOG"] = str(pip_log_path)
        result = await self._command_runner.run_command(
            command,
            checkout,
            "login" if use_logins else purpose,
            timeout_seconds=timeout_seconds,
            env=env,
            readable_paths=readable_paths,
            is_setup=True,
        )
        if not result.has_passed and await self._command_runner.allow_blocked_registries(result.blocked_hosts, command):
            return await self._run_setup(checkout, commit, purpose, timeout_seconds, use_logins=use_logins)
        if use_logins:  # commands without logins can get private packages only from the cache of their purpose
            cache_directories = [str(sandbox.get_cache_directory("login")), str(sandbox.get_cache_directory(purpose))]
            sync_command = shlex.join([sys.executable, "-IS", cache_sync.__file__, *cache_directories])
            await self._command_runner.run_command(sync_command, checkout, purpose, timeout_seconds=timeout_seconds)
        if "No matching distribution" in result.output and _has_authentication_error(pip_log_path):
            result.output += "\nA package index answered 401 or 403."  # matches _AUTHENTICATION_ERROR_PATTERN
        checkout.save_setup_state(SetupState(digest="unfinished", products=await checkout.list_untracked_paths()))
        if result.has_passed:
            return None
        if self._configured_command is None and "`setup`" not in result.hint:
            result.hint = f"{result.hint}\n{_DETECTED_SETUP_HINT}".strip()
        return result

    async def _read_trusted_commit(self, file_name: str) -> str | None:
        path = _get_trust_directory(self._object_store) / file_name
        return await self._object_store.repository.resolve_commit(path.read_text()) if path.exists() else None


def _has_authentication_error(pip_log_path: Path) -> bool:
    return pip_log_path.is_file() and bool(re.search(rb"\b40[13] Client Error", pip_log_path.read_bytes()))


def _get_trust_directory(object_store: GitObjectStore) -> Path:
    return object_store.repository.state_directory / "vouched"


async def hash_dependency_files(object_store: GitObjectStore, commit: str) -> str:
    """Return a digest of the dependency files of `commit`, or "" if it has none."""
    listing = await object_store.get_file_listing(commit, DEPENDENCY_FILE_PATTERNS)
    manifest_paths = re.findall(r"\t((?:[^/\n]+/)?(?:setup\.py|pyproject\.toml))$", listing, re.MULTILINE)
    # Setup compiles a Python project's extension modules, so it must run again when their sources change.
    if manifest_paths and (source_listing := await object_store.get_file_listing(commit, _NATIVE_SOURCE_PATTERNS)):
        manifests = [await object_store.read_file(commit, path) for path in manifest_paths]
        if _EXTENSION_BUILD_PATTERN.search("".join(manifests)):
            listing += source_listing
    return _hash_text(listing) if listing else ""


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
