"""The sandbox policy: the paths and the hosts that a command may access, and the environment variables that it gets."""

import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from cockpit_tui.filesystem import write_text_atomically
from cockpit_tui.process.allowlist import Allowlist
from cockpit_tui.process.launcher import ProcessSpec
from cockpit_tui.process.layout import ShortTempDirectories, link_siblings
from cockpit_tui.process.named_hosts import find_hosts_in_files, find_hosts_in_variables
from cockpit_tui.process.orphans import CHECKOUT_ENV_VARIABLE
from cockpit_tui.process.output import SecretMasker, find_secrets_in_variables
from cockpit_tui.process.registries import (
    CARGO_CONFIG_PATH,
    RegistrySettings,
    contains_login,
    find_local_paths,
    find_system_login_files,
    get_cargo_home,
)
from cockpit_tui.process.toolchains import (
    DOWNLOAD_VARIABLES,
    SYSTEM_PATHS,
    build_cache_variables,
    contains_private_path,
    exclude_private_paths,
    find_toolchain_paths,
    link_downloads,
)
from cockpit_tui.records.config import Config

CommandPurpose = Literal["agent", "check", "login"]
"""Each purpose has package caches that only it can write. "login" is a setup with the user's registry logins."""
_DEVICE_PATHS = ("/dev/null", "/dev/zero", "/dev/full", "/dev/tty", "/dev/ptmx", "/dev/pts", "/dev/shm")
_CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS",
)  # fmt: skip
_INHERITED_VARIABLES = (
    "PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME", "SHELL", "VIRTUAL_ENV", "CONDA_PREFIX",
    "PYENV_ROOT", "PYENV_VERSION", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "GOROOT", "JAVA_HOME", "DEVELOPER_DIR",
    "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy", *_CERTIFICATE_VARIABLES,
    "TERM", "COLORTERM", "NO_COLOR", *DOWNLOAD_VARIABLES,
)  # fmt: skip
_YARN_DISABLE_RC_LOOKUP = "\n--no-default-rc true\n"


def get_environment_variables(names: Iterable[str]) -> dict[str, str]:
    """Return the value of each of `names` that is set in Cockpit's environment."""
    return {name: os.environ[name] for name in names if name in os.environ}


def create_secret_masker(config: Config, repository_root: Path | None = None) -> SecretMasker:
    """Create a masker for every secret that a command could receive under `config`."""
    api_keys = {name: value for name, value in os.environ.items() if name.endswith("_API_KEY")}
    passed_variables = get_environment_variables([*_INHERITED_VARIABLES, *config.project.pass_env])
    secrets = find_secrets_in_variables(api_keys | passed_variables)
    for worker in config.workers:
        secrets |= find_secrets_in_variables(get_environment_variables(worker.pass_env))
        secrets |= find_secrets_in_variables(worker.env)
        secrets |= find_secrets_in_variables({"KEY": os.environ.get(worker.api_key_env, "")})
    return SecretMasker(secrets | RegistrySettings.load_user_settings(repository_root).collect_secrets())


class Sandbox:
    """The sandbox policy of one repository, which builds the `ProcessSpec` of each command."""

    def __init__(
        self,
        config: Config,
        repository_root: Path,
        *,
        private_paths: Iterable[Path],
        shared_paths: Iterable[Path],
        cache_root: Path,
        hosts_directory: Path | None = None,
    ) -> None:
        """Hide `private_paths`, even inside a system directory, and let every command read `shared_paths`.

        `hosts_directory` stores the learned and the allowed hosts. The default is the parent of `cache_root`.
        """
        self.repository_root = repository_root
        self.registry_settings = RegistrySettings.load_user_settings(repository_root)
        self._user_home = Path.home()
        self._cache_root = cache_root.resolve()
        self._private_paths = [self._user_home, repository_root, *private_paths, *find_system_login_files()]

        self._env = get_environment_variables([*_INHERITED_VARIABLES, *config.project.pass_env])
        passed_variables = get_environment_variables(config.project.pass_env)
        self.passed_variable_names = passed_variables.keys() - set(_INHERITED_VARIABLES)
        named_hosts = [
            *config.sandbox.hosts,
            *find_hosts_in_variables(passed_variables),
            *find_hosts_in_files(repository_root / path for path in config.project.copy_),
            *self.registry_settings.list_hosts(),
        ]
        is_confined = config.sandbox.enabled and config.sandbox.network == "allowlist"
        self.allowlist = Allowlist(named_hosts, hosts_directory or cache_root.parent, is_enabled=is_confined)
        self._temp_directories = ShortTempDirectories(self._cache_root.parent / "temp")
        if "VIRTUAL_ENV" not in self._env and (repository_root / ".venv/bin/pytest").exists():
            self._env |= _build_venv_variables(self._env, repository_root / ".venv")
        self._cache_variables = {
            purpose: build_cache_variables(self.get_cache_directory(purpose)) for purpose in get_args(CommandPurpose)
        }

        self._writable_paths = [_locate_path(repository_root, path) for path in config.sandbox.writable]
        configured_readable_paths = [_locate_path(repository_root, path) for path in config.sandbox.readable]
        self._configured_paths = [*configured_readable_paths, *self._writable_paths]
        for purpose in get_args(CommandPurpose):
            link_downloads(self.get_cache_directory(purpose))
        self._readable_paths = [
            *exclude_private_paths(map(Path, filter(os.path.exists, SYSTEM_PATHS)), self._private_paths),
            *find_toolchain_paths(self._env.get("PATH", ""), self._private_paths),
            *map(Path, get_environment_variables(_CERTIFICATE_VARIABLES).values()),
            *configured_readable_paths,
            *shared_paths,
        ]
        self._home_link_paths = self._list_home_relative_paths([*self._readable_paths, *self._writable_paths])
        login_cache = self.get_cache_directory("login")  # packages that a setup installed may link into it
        login_cache.mkdir(parents=True, exist_ok=True)
        self._readable_paths += [login_cache, self._install_sitecustomize(), *self._share_cargo_config()]

        # Like cargo, yarn searches every ancestor directory of a checkout, and fails on a file that it cannot read.
        self._ancestor_rc_files = [
            directory / name
            for directory in self._cache_root.parents
            for name in (".npmrc", ".yarnrc", ".yarnrc.yml")
            if os.path.isfile(directory / name)
        ]
        self._readable_paths += [
            path for path in self._ancestor_rc_files if path.name != ".npmrc" and not contains_login(path)
        ]

    @property
    def has_registry_logins(self) -> bool:
        return self.registry_settings != self.registry_settings.strip_logins() or bool(find_system_login_files())

    def get_cache_directory(self, purpose: CommandPurpose) -> Path:
        return self._cache_root / purpose

    def build_process_spec(
        self,
        argv: list[str],
        checkout_directory: Path,
        temp_directory: Path,
        purpose: CommandPurpose,
        *,
        extra_env: Mapping[str, str] | None = None,
        readable_paths: Iterable[Path] = (),
        writable_paths: Iterable[Path] = (),
    ) -> ProcessSpec:
        """Return the spec that runs `argv` in `checkout_directory`, with its HOME in `temp_directory`."""
        readable_paths, writable_paths = list(readable_paths), list(writable_paths)
        home_directory = self._create_home_directory(temp_directory, [*readable_paths, *writable_paths])
        cache_directory = self.get_cache_directory(purpose)
        cache_directory.mkdir(parents=True, exist_ok=True)

        link_siblings(checkout_directory, self.repository_root, self._configured_paths)
        tmpdir = self._temp_directories.get_directory(temp_directory)

        env = self._env | self._cache_variables[purpose] | {"HOME": str(home_directory), "TMPDIR": str(tmpdir)}
        # Without these, zsh's here-documents and pnpm's locks go to /tmp regardless of TMPDIR.
        env |= {"TMPPREFIX": str(tmpdir / "zsh"), "XDG_RUNTIME_DIR": str(tmpdir)}
        env |= {"GIT_CONFIG_GLOBAL": os.devnull, **(extra_env or {})}
        if (checkout_directory / ".venv/pyvenv.cfg").exists():
            # Resolve the program before activation, so that the project cannot shadow the user's own.
            if os.sep not in argv[0] and (program := shutil.which(argv[0], path=env.get("PATH"))):
                argv = [program, *argv[1:]]
            env |= _build_venv_variables(env, checkout_directory / ".venv")
        env |= {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(self._cache_root / "site"), env.get("PYTHONPATH")])),
            "COCKPIT_REPOSITORY": str(self.repository_root),
            CHECKOUT_ENV_VARIABLE: str(checkout_directory),
        }
        command_directories = [checkout_directory, temp_directory, tmpdir, cache_directory]
        return ProcessSpec(
            argv,
            str(checkout_directory),
            env,
            read=[str(path) for path in (*self._readable_paths, *readable_paths)],
            write=[
                str(path) for path in (*_DEVICE_PATHS, *command_directories, *self._writable_paths, *writable_paths)
            ],
            hosts=self.allowlist.list_entries() if self.allowlist.is_enabled else None,
            is_learning=purpose != "agent" and self.allowlist.is_learning,
        )

    def prepare_setup_environment(
        self, temp_directory: Path, *, include_logins: bool
    ) -> tuple[dict[str, str], list[Path]]:
        """Write the user's registry settings into a new `temp_directory`.

        Returns the environment variables and the readable paths that the setup command needs with them.
        """
        settings = self.registry_settings if include_logins else self.registry_settings.strip_logins()
        rc_files = [path for path in self._ancestor_rc_files if include_logins or not contains_login(path)]
        yarnrc = settings.config_files.get(".yarnrc", "")
        if rc_files != self._ancestor_rc_files:
            yarnrc += _YARN_DISABLE_RC_LOOKUP
        for relative_path, text in (settings.config_files | {".yarnrc": yarnrc}).items():
            if not any(Path(relative_path).is_relative_to(link_path) for link_path in self._home_link_paths):
                config_path = temp_directory / "home" / relative_path
                config_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                config_path.write_text(text, encoding="utf-8")
        # Installers must use the checkout's environment, and never the one that the user has activated.
        overrides = {"VIRTUAL_ENV": "", "CONDA_PREFIX": "", "POETRY_VIRTUALENVS_IN_PROJECT": "true", "CI": "true"}
        readable_paths = [*rc_files, *self._filter_public_paths(settings.list_local_paths())]
        if include_logins:
            # With a hard link, editing an installed file would also edit the cache.
            overrides |= {"UV_LINK_MODE": "copy", "npm_config_package_import_method": "clone-or-copy"}
            readable_paths += find_system_login_files()
        return settings.variables | overrides, readable_paths

    def is_path_readable(self, path: Path) -> bool:
        """Return whether every command may read `path`."""
        allowed_paths = (*self._readable_paths, *self._writable_paths, *map(Path, _DEVICE_PATHS))
        return any(path.is_relative_to(allowed_path) for allowed_path in allowed_paths)

    def is_variable_passed(self, name: str) -> bool:
        """Return whether every command gets the environment variable `name`."""
        return name in self._env

    def _create_home_directory(self, temp_directory: Path, extra_paths: list[Path]) -> Path:
        """Create a private HOME with symlinks to the parts of the user's home that the command may access.

        Programs tolerate a missing config file, but many fail on one that they cannot read.
        """
        home_directory = temp_directory / "home"
        home_directory.mkdir(parents=True, exist_ok=True)
        for relative_path in [*self._home_link_paths, *self._list_home_relative_paths(extra_paths)]:
            symlink = home_directory / relative_path
            if symlink.parent.resolve().is_relative_to(home_directory.resolve()):  # never write through a symlink
                with suppress(FileExistsError):
                    symlink.parent.mkdir(parents=True, exist_ok=True)
                    symlink.symlink_to(self._user_home / relative_path)
        if self._ancestor_rc_files:
            with suppress(FileExistsError), (home_directory / ".yarnrc").open("x") as file:
                file.write(_YARN_DISABLE_RC_LOOKUP)
        return home_directory

    def _install_sitecustomize(self) -> Path:
        """Install `import_redirection.py` as `sitecustomize.py`, and return its directory."""
        site_directory = self._cache_root / "site"
        site_directory.mkdir(parents=True, exist_ok=True)
        source = Path(__file__).with_name("import_redirection.py").read_text(encoding="utf-8")
        write_text_atomically(site_directory / "sitecustomize.py", source)
        return site_directory

    def _share_cargo_config(self) -> list[Path]:
        """Give every command the user's cargo config without its logins, and return the paths that must be readable.

        cargo finds a fetched crate only under the registry source that it came from, so setup alone is not enough.
        """
        public_config = self.registry_settings.strip_logins().config_files.get(CARGO_CONFIG_PATH)
        cargo_home = get_cargo_home()
        # cargo searches every ancestor directory of a checkout, and fails on a file that it cannot read.
        is_in_ancestor = self._cache_root.is_relative_to(cargo_home.parent) and cargo_home.name == ".cargo"
        for purpose in get_args(CommandPurpose):
            copy_path = self.get_cache_directory(purpose) / "cargo" / "config.toml"
            if not copy_path.parent.is_symlink():
                copy_path.unlink(missing_ok=True)
                if public_config and not is_in_ancestor:
                    copy_path.parent.mkdir(parents=True, exist_ok=True)
                    copy_path.write_text(public_config, encoding="utf-8")
        readable_paths = self._filter_public_paths(find_local_paths(public_config or ""))
        if is_in_ancestor and public_config == self.registry_settings.config_files.get(CARGO_CONFIG_PATH):
            readable_paths.insert(0, cargo_home / "config.toml")
        return readable_paths

    def _filter_public_paths(self, paths: Iterable[Path]) -> list[Path]:
        return [path for path in paths if not contains_private_path(path, self._private_paths)]

    def _list_home_relative_paths(self, paths: Iterable[Path]) -> list[Path]:
        """Return the outermost of `paths` that exist in the user's home, relative to it."""
        relative_paths = {
            path.relative_to(self._user_home) for path in paths if self._user_home in path.parents and path.exists()
        }
        return sorted(path for path in relative_paths if relative_paths.isdisjoint(path.parents))


def _locate_path(repository_root: Path, configured_path: str) -> Path:
    return Path(os.path.normpath(repository_root / os.path.expanduser(configured_path)))


def _build_venv_variables(env: Mapping[str, str], venv_directory: Path) -> dict[str, str]:
    """Return the variables that activate `venv_directory` on top of `env`."""
    return {"VIRTUAL_ENV": str(venv_directory), "PATH": f"{venv_directory}/bin:{env.get('PATH', os.defpath)}"}
