"""Generation of an editable config file from the workers and commands that Cockpit detects."""

from pathlib import Path
from typing import Any

import tomli_w

from cockpit_tui.checkouts.detection import detect_project_commands
from cockpit_tui.config.loader import get_user_config_directory, load_config, trust_content
from cockpit_tui.config.worker_discovery import discover_workers
from cockpit_tui.operations.run_creation import NO_WORKERS_MESSAGE
from cockpit_tui.records.config import Config, LimitsConfig
from cockpit_tui.records.errors import UserError
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.repository import Repository

CONFIG_FILE_HEADER = "# Written by `cockpit init`. Any setting that you remove is detected again on each run.\n\n"


async def write_initial_config(directory: Path, config_path: Path | None) -> str:
    """Create and trust `config_path`, or the repository's `cockpit.toml`, and return a message for the user.

    An existing file is never replaced. `cockpit.toml` omits the settings that the user's config already has.
    """
    repository = Repository.find_from_directory(directory)
    user_config_path = get_user_config_directory() / "config.toml"
    user_config = None
    if user_config_path.exists() and not config_path:
        user_config = load_config(repository.root, user_config_path)

    settings: dict[str, Any] = {}
    if repository.is_git_repository and (head_commit := await repository.resolve_commit("HEAD")):
        settings["project"] = await _detect_project_settings(repository, head_commit, user_config)
    if not user_config:
        settings["limits"] = {"budget_usd": LimitsConfig().budget_usd}
    workers = user_config.workers if user_config else discover_workers()
    if workers and (not user_config or user_config.uses_worker_discovery):
        settings["workers"] = [worker.model_dump(exclude_defaults=True, exclude={"roles"}) for worker in workers]

    path = config_path or repository.root / "cockpit.toml"
    text = CONFIG_FILE_HEADER + tomli_w.dumps(settings)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Nothing was changed.") from None
    trust_content(path, text)
    next_step = "Try it with: cockpit doctor" if workers else NO_WORKERS_MESSAGE
    return f"Wrote {path}, and trusted it.\n\n{text}\n{next_step}"


async def _detect_project_settings(repository: Repository, commit: str, user_config: Config | None) -> dict[str, Any]:
    """Return the [project] settings that are detected at `commit` and are not set in `user_config`."""
    detected = await detect_project_commands(GitObjectStore(repository), commit)
    configured_names = user_config.project.model_fields_set if user_config else set()
    # A configured check must pass at the base, so a list would either require the optional ones or disable them.
    has_optional_checks = detected.optional_commands or any(each.is_on_demand for each in detected.packages.values())
    commands = {"setup": detected.setup_command, "checks": [] if has_optional_checks else detected.check_commands}
    return {name: value for name, value in commands.items() if value and name not in configured_names}
