"""Exceptions whose messages are shown to the user."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_LISTED_CHOICES = 25


class UserError(Exception):
    """Invalid usage, config, plan or repository. The message gives the location of the error and the fix."""


class ExcludedTestsError(UserError):
    """The sandbox probably excludes tests at the base. The user can change a setting, or leave them excluded."""


class SyncRequiredError(UserError):
    """The run cannot be applied until it is synced with the user's branch, because of `cause`."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"{cause}\nCommit your changes, run `cockpit sync` to have a worker fix that, then apply again."
        )
        self.cause = cause


class RunStoppedError(Exception):
    """A condition that halts a flow. Once no flow is running, the run gets `status`."""

    status: str


class RunPausedError(RunStoppedError):
    """An external condition that stops the run until it changes. The work itself has not failed."""

    status = "paused"


class RepositoryMovedError(RunPausedError):
    """The repository is no longer at the path where this process opened it."""

    def __init__(self) -> None:
        super().__init__("The repository has been moved or deleted. Continue in its new directory: cockpit --resume")


class UserActionRequiredError(RunStoppedError):
    """A pause that only a user action can end."""

    status = "waiting"


class RunFailedError(RunStoppedError):
    """A condition that prevents the run, in its current state, from reaching its goal."""

    status = "failed"


def format_suggestion(invalid_name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match for `invalid_name`, or otherwise lists `valid_names`."""
    names = list(valid_names)
    if not names:
        return "There is none to choose from."
    if matches := get_close_matches(invalid_name, names, n=1):
        return f"Did you mean {matches[0]!r}?"
    ellipsis = ", …" if len(names) > _MAX_LISTED_CHOICES else ""
    return f"Choose from: {', '.join(names[:_MAX_LISTED_CHOICES])}{ellipsis}."
