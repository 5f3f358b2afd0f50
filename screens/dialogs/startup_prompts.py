"""The confirmations that Cockpit asks for before a run starts."""

from typing import Any

from textual.app import App

from cockpit_tui.config.loader import UntrustedConfigError
from cockpit_tui.operations.new_project import initialize_repository, needs_repository
from cockpit_tui.records.errors import UserError
from cockpit_tui.repo.git import GitError
from cockpit_tui.repo.repository import Repository
from cockpit_tui.screens.app import CockpitApp
from cockpit_tui.screens.dialogs.choose import Choice, ChoiceDialog
from cockpit_tui.screens.dialogs.confirm import ConfirmDialog
from cockpit_tui.screens.dialogs.dialog import Dialog
from cockpit_tui.screens.widgets.blocks import BLANK_BLOCK, TextBlock, create_markdown_blocks, create_text_blocks


async def offer_git_init(app: CockpitApp) -> bool:
    """Offer `git init` if the working directory has no git history. Return False if the user closes the dialog."""
    directory = app.working_directory
    is_empty = needs_repository(directory)
    if app.options.resume is not None or (Repository.find_from_directory(directory).is_git_repository and not is_empty):
        return True

    async def apply_choice(should_initialize: bool) -> None:
        if not should_initialize:
            return
        try:
            await initialize_repository(directory)
        except GitError as error:
            raise UserError(f"Cannot create a repository here: {error}") from None
        app.options.include_dirty |= not is_empty

    description = "with an empty first commit" + ("" if is_empty else ". Your files stay as they are")
    choices = [Choice(True, "Run git init", description), Choice(False, "Continue without", "for research only")]
    text = f"{directory} has no git history. Changes land on a branch, so tasks that change files need one."
    return bool(await app.wait_for_screen_result(ChoiceDialog("Start a git repository?", text, choices, apply_choice)))


async def confirm_config_trust(app: CockpitApp, error: UntrustedConfigError) -> bool:
    """Show the untrusted config file of `error`, and return whether the user trusts it."""
    warning = f"{error.path} can name commands to run and servers to send your code to. It contains:"
    body = [*create_text_blocks(warning), BLANK_BLOCK, *create_text_blocks(error.text, "cyan")]
    return await _request_confirmation(app, "Trust this file?", body)


async def confirm_discovered_config(app: CockpitApp, summary: str) -> bool:
    """Show the Markdown `summary` of the detected workers and checks, and return whether the user accepts them."""
    explanation = "There is no config, so Cockpit detected these settings. Nothing is spent yet."
    body = [*create_text_blocks(explanation), BLANK_BLOCK, *create_markdown_blocks(summary)]
    return await _request_confirmation(app, "Continue with these settings?", body)


async def confirm_failing_baseline(app: CockpitApp, output: str) -> bool:
    """Show the `output` of the failed baseline checks, and return whether the user continues anyway."""
    warning = "The checks fail before any change. Continue only if the goal is to fix them."
    body = [*create_text_blocks(warning, "bold"), BLANK_BLOCK, *create_markdown_blocks(output)]
    return await _request_confirmation(app, "Continue with a failing baseline?", body)


async def confirm_excluded_tests(app: CockpitApp, message: str) -> bool:
    """Show the `message` about the tests that the sandbox excludes, and return whether the user leaves them so."""
    explanation = "If you continue, these tests gate nothing, and Cockpit does not ask about them again here."
    body = [*create_text_blocks(explanation, "bold"), BLANK_BLOCK, *create_text_blocks(message)]
    return await _request_confirmation(app, "Leave these tests excluded?", body)


async def show_message(app: App[Any], title: str, text: str) -> None:
    await app.push_screen(Dialog(title, text))


async def _request_confirmation(app: CockpitApp, title: str, body: list[TextBlock]) -> bool:
    return bool(await app.wait_for_screen_result(ConfirmDialog(title, body, guard_input=True)))
