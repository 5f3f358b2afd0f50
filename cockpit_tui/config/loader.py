"""Config loading: the user's file, overridden by the repository's file once that is trusted."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import platformdirs

from cockpit_tui.config.file_parsing import MAX_CONFIG_BYTES, parse_document, read_text_file, validate_document
from cockpit_tui.config.worker_discovery import discover_workers
from cockpit_tui.records.config import Config
from cockpit_tui.records.errors import UserError

if TYPE_CHECKING:
    from cockpit_tui.records.rows import Run


class UntrustedConfigError(UserError):
    """A repository config at `path` whose content, `text`, the user has not trusted."""

    def __init__(self, path: Path, text: str) -> None:
        super().__init__(
            f"{path} can name commands and servers, and you have not trusted this content. "
            "Read it, then run `cockpit trust`."
        )
        self.path = path
        self.text = text


def get_user_config_directory() -> Path:
    return platformdirs.user_config_path("cockpit")


def load_config(root: Path, config_path: Path | None = None) -> Config:
    """Load only `config_path` if it is given. Otherwise merge the user's config with `cockpit.toml` in `root`."""
    if config_path:
        paths = [config_path]
    else:
        default_paths = (get_user_config_directory() / "config.toml", root / "cockpit.toml")
        paths = [path for path in default_paths if path.exists()]
    merged: dict[str, Any] = {}
    for path in paths:
        text = read_text_file(path, MAX_CONFIG_BYTES)
        if not config_path and path.name == "cockpit.toml" and not get_trust_marker_path(path, text).exists():
            raise UntrustedConfigError(path, text)
        data = parse_document(text, path)
        validate_document(Config, data, path)  # before merging, so that an error names the file that has it
        for name, section in data.items():
            merged[name] = merged.get(name, {}) | section if isinstance(section, dict) else section
    config = Config.model_validate(merged)
    if config.uses_worker_discovery:
        config.workers.extend(discover_workers())
    return config


def load_run_config(root: Path, run: Run | None, config_path: Path | None) -> Config:
    """Load `config_path` if it is given, or else the file that `run` last used, or else the default files."""
    stored_path = Path(run.config_file) if run and run.config_file else None
    return load_config(root, config_path or stored_path)


def trust_content(path: Path, text: str) -> None:
    """Record that the user trusts exactly this `text` at this `path`."""
    marker_path = get_trust_marker_path(path, text)
    marker_path.parent.mkdir(parents=True, exist_ok=True)
    marker_path.touch()


def get_trust_marker_path(path: Path, text: str) -> Path:
    """Return the path of the file that exists if the user trusts `text` at `path`."""
    digest = hashlib.sha256(repr((path.resolve(), text)).encode()).hexdigest()
    return platformdirs.user_data_path("cockpit") / "trusted" / digest
