"""The user's trust in Codex hooks, which is keyed by a file's path, translated to the paths that a seat has."""

from pathlib import Path
from typing import Any

from cockpit_tui.workers.vendors.settings import get_or_create_table


def translate_hook_trust(settings: dict[str, Any], user_directory: Path, seat_directory: Path) -> bool:
    """Add to `settings` the state of each hook under `user_directory` at its path under `seat_directory`.

    Return whether there was one. The state has the hook's hash, so an edited hook stays untrusted.
    """
    if not isinstance(settings.get("hooks"), dict):
        return False
    states = get_or_create_table(settings, "hooks", "state")
    translated_states = {
        f"{target}/{key.removeprefix(f'{source}/')}": state
        for key, state in states.items()
        for source in (user_directory, user_directory.resolve())
        for target in (seat_directory, seat_directory.resolve())
        if key.startswith(f"{source}/")
    }
    states |= translated_states
    return bool(translated_states)
