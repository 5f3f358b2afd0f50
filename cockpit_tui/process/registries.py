"""The user's package registry settings. Only setup commands get them, with or without the logins."""

import os
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cockpit_tui.process.named_hosts import find_url_hosts
from cockpit_tui.process.output import find_secrets_in_variables

CARGO_CONFIG_PATH = ".cargo/config.toml"
_CONFIG_FILES = (
    ".config/pip/pip.conf", ".pip/pip.conf", "Library/Application Support/pip/pip.conf", ".config/uv/uv.toml",
    ".config/pypoetry/config.toml", "Library/Application Support/pypoetry/config.toml", ".npmrc", ".config/pnpm/rc",
    ".yarnrc", ".yarnrc.yml", ".config/go/env", "Library/Application Support/go/env", CARGO_CONFIG_PATH,
)  # fmt: skip
_LOGIN_FILES = (".netrc", ".config/pypoetry/auth.toml", "Library/Application Support/pypoetry/auth.toml")
_SYSTEM_CONFIG_FILES = ("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "/etc/uv/uv.toml", "/etc/npmrc", "/usr/etc/npmrc")
_CONFIG_FILE_BY_OVERRIDE_VARIABLE = {
    "PIP_CONFIG_FILE": ".config/pip/pip.conf",
    "UV_CONFIG_FILE": ".config/uv/uv.toml",
    "NETRC": ".netrc",
    "NPM_CONFIG_USERCONFIG": ".npmrc",
    "npm_config_userconfig": ".npmrc",
}
_REGISTRY_VARIABLE_PATTERN = re.compile(
    r"(PIP|UV|POETRY|YARN|COREPACK|NPM_CONFIG|CARGO_(REGISTRIES|REGISTRY|HTTP|NET))_.*|(NPM|NODE_AUTH)_TOKEN"
    r"|GO(PROXY|PRIVATE|NOPROXY|SUMDB|NOSUMDB|INSECURE)",
    re.IGNORECASE,
)
# These variables would install packages outside the checkout, or are for publishing.
_EXCLUDED_VARIABLE_PATTERN = re.compile(
    r"(CACHE|PREFIX|_DIR|FOLDER|HOME|TARGET|_USER|ENVIRONMENT|SYSTEM_PYTHON)$|VIRTUALENV|PUBLISH|PYPI_TOKEN",
    re.IGNORECASE,
)
_LOGIN_VARIABLE_PATTERN = re.compile(r"TOKEN|PASSW|USERNAME|SECRET|_AUTH", re.IGNORECASE)
_LOGIN_LINE_PATTERN = re.compile(
    r"""^[^=\n]*?(?:token|password|_auth|AuthIdent)["']?[ \t]*[=: ][ \t]*["']?([^\s"']+).*$""",
    re.IGNORECASE | re.MULTILINE,
)
_URL_USERINFO_PATTERN = re.compile(r"(?<=://)(?!git@)([^/@\s]+)@")
_PATH_SETTING_PATTERN = re.compile(
    r"^[ \t]*(?:PIP_|UV_|NPM_CONFIG_)?(?:find.links|(?:extra.)?index.url|url|cert|cafile|constraint|directory"
    r"|local-registry)[ \t]*=(.*(?:\n[ \t]+[^\s=]+$)*)",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class RegistrySettings:
    variables: dict[str, str]
    config_files: dict[str, str]
    """The text of each file, by its path relative to the home directory."""

    @staticmethod
    def load_user_settings(repository_root: Path | None = None) -> RegistrySettings:
        """Load the settings from the environment and the home directory.

        With `repository_root`, also load its .npmrc, which git often ignores, and the login variables that its npm and
        yarn configs reference.
        """
        config_files = {
            relative_path: text
            for relative_path in (*_CONFIG_FILES, *_LOGIN_FILES)
            if (text := _read_optional_file(_locate_config_file(relative_path)))
        }
        project_yarnrc = ""
        if repository_root:
            project_yarnrc = _read_optional_file(repository_root / ".yarnrc.yml")
            if project_npmrc := _read_optional_file(repository_root / ".npmrc"):
                config_files[".npmrc"] = f"{config_files.get('.npmrc', '')}\n{project_npmrc}"
        referenced_names = re.findall(r"\$\{(\w+)", "\n".join([*config_files.values(), project_yarnrc]))
        variables = {name: value for name, value in os.environ.items() if _is_registry_variable(name, referenced_names)}
        return RegistrySettings(_load_cargo_tokens() | variables, config_files)

    def strip_logins(self) -> RegistrySettings:
        """Return a copy without tokens, passwords or user names."""
        variables = {
            name: _URL_USERINFO_PATTERN.sub("", value)
            for name, value in self.variables.items()
            if not _LOGIN_VARIABLE_PATTERN.search(name)
        }
        config_files = {
            relative_path: _remove_logins(text)
            for relative_path, text in self.config_files.items()
            if relative_path not in _LOGIN_FILES
        }
        return RegistrySettings(variables, config_files)

    def list_local_paths(self) -> list[Path]:
        """Return the local mirrors, package directories and certificates that the settings reference."""
        texts = [*self.config_files.values(), *(f"{name}={value}" for name, value in self.variables.items())]
        return [path for text in texts for path in find_local_paths(text)]

    def list_hosts(self) -> list[str]:
        """Return the allowlist entries of the registries that the settings name. A proxy is not one."""
        text = "\n".join([*self.config_files.values(), *(f"{name}={value}" for name, value in self.variables.items())])
        return find_url_hosts(re.sub(r"(?im)^\s*[#;].*|^[^=:\n]*(?<!go)proxy.*", "", text))

    def collect_secrets(self) -> set[str]:
        """Return the tokens and passwords in these settings and in the system-wide config files."""
        secrets = find_secrets_in_variables(
            {name: value for name, value in self.variables.items() if _LOGIN_VARIABLE_PATTERN.search(name)}
        )
        system_texts = map(_read_optional_file, find_system_login_files())
        for text in (*self.variables.values(), *self.config_files.values(), *system_texts):
            # Short user names without a password, and comments, are skipped: masking them would corrupt the output.
            for userinfo in _URL_USERINFO_PATTERN.findall(text):
                if ":" in userinfo or len(userinfo) > 15:
                    secrets.add(userinfo.rpartition(":")[2])
            secrets.update(_LOGIN_LINE_PATTERN.findall(re.sub(r"(?m)^\s*[#;].*", "", text)))
        return {secret for secret in secrets if len(secret) >= 6 and not secret.startswith("$")}


def find_local_paths(config_text: str) -> list[Path]:
    """Return the existing absolute paths that the index, mirror and certificate settings of `config_text` name."""
    values = " ".join(_PATH_SETTING_PATTERN.findall(config_text))
    tokens = [quoted or unquoted for quoted, unquoted in re.findall(r'"([^"\n]*)"|(\S+)', values)]
    paths = [Path(os.path.expanduser(token.removeprefix("file://"))) for token in tokens]
    return [path for path in paths if path.is_absolute() and os.path.exists(path)]


def find_system_login_files() -> list[Path]:
    """Return the system-wide config files that contain a login. They must be hidden although their directory is not."""
    return list(filter(contains_login, map(Path, _SYSTEM_CONFIG_FILES)))


def contains_login(path: Path) -> bool:
    """Return whether the file at `path` has a literal login. A `${VARIABLE}` reference does not count."""
    text = _read_optional_file(path)
    text_without_references = _LOGIN_LINE_PATTERN.sub(lambda match: "" if match[1].startswith("${") else match[0], text)
    return _remove_logins(text) != text_without_references


def get_cargo_home() -> Path:
    return Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")


def _is_registry_variable(name: str, referenced_names: list[str]) -> bool:
    if name in _CONFIG_FILE_BY_OVERRIDE_VARIABLE or _EXCLUDED_VARIABLE_PATTERN.search(name):
        return False
    is_referenced_login = name in referenced_names and _LOGIN_VARIABLE_PATTERN.search(name)
    return bool(_REGISTRY_VARIABLE_PATTERN.fullmatch(name) or is_referenced_login)


def _remove_logins(text: str) -> str:
    return _LOGIN_LINE_PATTERN.sub("", _URL_USERINFO_PATTERN.sub("", text))


def _locate_config_file(relative_path: str) -> Path:
    """Return the location of the config file that is by default at `relative_path` in the home directory."""
    overrides = [
        os.environ[name]
        for name, default_path in _CONFIG_FILE_BY_OVERRIDE_VARIABLE.items()
        if default_path == relative_path and name in os.environ
    ]
    if overrides and overrides[0]:
        return Path(overrides[0])
    if relative_path.startswith(".config/") and os.environ.get("XDG_CONFIG_HOME"):
        return Path(os.environ["XDG_CONFIG_HOME"], relative_path.removeprefix(".config/"))
    return get_cargo_home() / "config.toml" if relative_path == CARGO_CONFIG_PATH else Path.home() / relative_path


def _load_cargo_tokens() -> dict[str, str]:
    """Return cargo's tokens as variables, because its credentials file would be in the cache that checks share."""
    with suppress(tomllib.TOMLDecodeError):
        registries = tomllib.loads(_read_optional_file(get_cargo_home() / "credentials.toml")).get("registries", {})
        return {
            f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}_TOKEN": entry["token"]
            for name, entry in registries.items()
            if "token" in entry
        }
    return {}


def _read_optional_file(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""
