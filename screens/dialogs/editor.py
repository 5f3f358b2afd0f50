"""Text editing in the user's external editor, while the run continues."""

import asyncio
import os
import tempfile
from pathlib import Path

from textual.app import SuspendNotSupported

from cockpit_tui.config.file_parsing import MAX_PLAN_BYTES, read_text_file
from cockpit_tui.records.errors import UserError
from cockpit_tui.screens.app import CockpitApp


def get_editor_command() -> str:
    return os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"


async def run_in_terminal(
    app: CockpitApp, arguments: list[str], directory: Path | None = None, extra_env: dict[str, str] | None = None
) -> int:
    """Suspend `app`, run `arguments` in `directory` on its terminal, and return the exit code."""
    env = dict(os.environ) | (extra_env or {})
    app.is_editor_open = True
    try:
        with app.batch_update(), app.suspend():
            try:
                return await (await asyncio.create_subprocess_exec(*arguments, cwd=directory, env=env)).wait()
            except OSError as error:  # `suspend` does not resume the app after an exception
                message = f"{arguments[0]} cannot be started: {error.strerror}."
    except SuspendNotSupported:
        message = "An editor or a shell cannot be opened in this terminal."
    finally:
        app.is_editor_open = False
    raise UserError(message)


async def edit_in_external_editor(app: CockpitApp, text: str, file_name: str) -> str:
    """Suspend `app`, open `text` in $VISUAL or $EDITOR as a temporary `file_name`, and return the saved text."""
    editor = get_editor_command()
    with tempfile.TemporaryDirectory(prefix="cockpit-") as directory:
        path = Path(directory, file_name)
        path.write_text(text, encoding="utf-8")
        # The shell runs the editor, as in git, so that $EDITOR may contain options.
        exit_code = await run_in_terminal(app, ["sh", "-c", f'{editor} "$1"', "sh", str(path)])
        if exit_code:
            raise UserError(
                f"The editor ({editor}) ended with exit code {exit_code}, so nothing is changed. Check $EDITOR."
            )
        return read_text_file(path, MAX_PLAN_BYTES)
