"""The repository's commit-msg hook, run in the sandbox on each message that Cockpit writes."""

import os
import re

from cockpit_tui.checks.validation import ChangeValidator
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.errors import UserActionRequiredError
from cockpit_tui.records.text import format_code_block
from cockpit_tui.repo.repository import Repository

_TRAILER_PATTERN = re.compile(r"^Cockpit-[\w-]+ *:.*\n?", re.MULTILINE | re.IGNORECASE)
_CANNOT_EXECUTE_EXIT_CODES = (126, 127)


def has_commit_message_hook(repository: Repository) -> bool:
    return os.access(repository.hooks_directory / "commit-msg", os.X_OK)


async def run_commit_message_hook(validator: ChangeValidator, snapshot: Snapshot, message: str) -> str:
    """Return `message` as the hook edited it with `snapshot` staged, but with Cockpit's trailers unchanged.

    A rejection raises `UserActionRequiredError`: no worker writes the message, so another attempt cannot help.
    """
    git = validator.object_store.git
    if not has_commit_message_hook(validator.object_store.repository):
        return message
    result, edited_message = await validator.check_runner.run_commit_message_hook(snapshot, message)
    if result.has_passed and edited_message == message:
        return message
    body = await git("stripspace", stdin=_TRAILER_PATTERN.sub("", edited_message))
    if not (result.has_passed and body):
        reason = "It left the message empty." if result.has_passed else result.format_summary()
        raise UserActionRequiredError(
            f"Your commit-msg hook rejected this message:\n{format_code_block(message)}\n{reason}\n"
            "A message comes from the step's action or the run's goal. Change that or the hook, then try again."
        )
    # A resume finds a task's commit by its trailer, which git reads only from the last paragraph.
    trailers = _TRAILER_PATTERN.findall(message.rstrip().rpartition("\n\n")[2])
    options = [f"--trailer={trailer.strip()}" for trailer in trailers]
    return await git("interpret-trailers", "--no-divider", *options, stdin=f"{body}\n") + "\n"


async def find_commit_message_hook_error(validator: ChangeValidator, commit: str) -> str | None:
    """Return a message if the hook cannot run at `commit`. Its verdict on the message of `commit` is irrelevant."""
    if not has_commit_message_hook(validator.object_store.repository):
        return None
    message = await validator.object_store.git.get_output_text("log", "-1", "--format=%B", commit)
    result, _ = await validator.check_runner.run_commit_message_hook(Snapshot(commit=commit, base=commit), message)
    if result.has_timed_out or result.code in _CANNOT_EXECUTE_EXIT_CODES:
        return f"Your commit-msg hook cannot run in the sandbox: {result.format_summary()}"
    return None
