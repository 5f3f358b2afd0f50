"""The app's control flow, from the command line or the start screen to a run.

This process executes the run as its PM if no other process does. Otherwise it attaches, to view and control the run.
"""

import asyncio
import logging
from dataclasses import replace
from typing import TYPE_CHECKING

from cockpit_tui.commands import run_control
from cockpit_tui.config import loader
from cockpit_tui.operations import discovery_confirmation
from cockpit_tui.operations.options import RunOptions
from cockpit_tui.operations.run_refresh import refresh_run, refresh_runs
from cockpit_tui.project import Project, ProjectLockedError, open_project
from cockpit_tui.records.errors import ExcludedTestsError, UserError
from cockpit_tui.screens.dialogs import startup_prompts
from cockpit_tui.screens.run_screen import RunScreen
from cockpit_tui.screens.run_view_model import RunViewModel
from cockpit_tui.screens.start import StartScreen

if TYPE_CHECKING:
    from cockpit_tui.pm.engine.event_loop import Engine
    from cockpit_tui.screens.app import CockpitApp

type RunRequest = RunOptions | str
"""The options of a run to start or resume, or the ID of a run to view."""

logger = logging.getLogger(__name__)

BRANCH_POLL_INTERVAL_SECONDS = 2
REFRESHED_RUN_COUNT = 10
"""The number of latest runs that are reconciled before the start screen lists them."""
DECLINED_MESSAGE = (
    "Nothing was spent. To choose the workers and the checks yourself, run `cockpit init` and edit the file."
)


class SessionController:
    def __init__(self, app: CockpitApp) -> None:
        self._app = app
        self._view_model: RunViewModel | None = None

    async def run_sessions(self) -> None:
        """Open the project and handle run requests until the user quits. Store a `UserError` in `app.startup_error`."""
        app = self._app
        try:
            if await startup_prompts.offer_git_init(app):
                async with open_project(app.working_directory, create=app.options.resume is None) as project:
                    app.repository = project.repository
                    await refresh_runs(project, REFRESHED_RUN_COUNT)
                    poll_task = asyncio.create_task(self._poll_run_branch(project))
                    try:
                        await self._handle_requests(project)
                    finally:
                        poll_task.cancel()
                        await asyncio.wait([poll_task])
        except UserError as error:
            app.startup_error = error

    async def _poll_run_branch(self, project: Project) -> None:
        """Reconcile the displayed run with its branch, which the user may change in another terminal."""
        while True:
            await asyncio.sleep(BRANCH_POLL_INTERVAL_SECONDS)
            if self._view_model:
                try:
                    await refresh_run(project, self._view_model.run_id)
                except Exception as error:  # the next poll retries
                    logger.debug("Reading the run's branch failed: %s", error)

    async def _handle_requests(self, project: Project) -> None:
        app = self._app
        options = app.options
        error_message = None
        has_command_line_request = options.goal or options.plan or options.resume is not None
        request: RunRequest | None = options if has_command_line_request else _find_executing_run_id(project)
        while request := request or await app.wait_for_screen_result(StartScreen(project, options, error_message)):
            error = await self._open_run_until_left(project, request)
            options = replace(options, goal="", plan=None, resume=None)
            error_message = None
            if error:
                # Only a request from the start screen can be corrected there.
                if request is app.options or not isinstance(error, UserError):
                    raise error
                options.goal = request.goal if isinstance(request, RunOptions) else ""
                error_message = str(error)
            await self._show_run(None)
            request = None

    async def _open_run_until_left(self, project: Project, request: RunRequest) -> BaseException | None:
        """Open the run until the user returns to the start screen, or return the exception that ended it earlier."""
        self._app.start_screen_requested.clear()
        run_task = asyncio.create_task(self._open_run(project, request))
        leave_task = asyncio.create_task(self._app.start_screen_requested.wait())
        try:
            await asyncio.wait([run_task, leave_task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leave_task.cancel()
            run_task.cancel()
            await asyncio.wait([run_task])
        return None if run_task.cancelled() else run_task.exception()

    async def _open_run(self, project: Project, request: RunRequest) -> None:
        """Execute or view a run until cancelled. Raise `UserError` if `request` cannot be fulfilled."""
        if isinstance(request, RunOptions):
            try:
                await self._run_as_pm(project, request)
            except ProjectLockedError:
                if not (run_id := _find_executing_run_id(project)):
                    raise
                message = "Another Cockpit process is running in this repository. This is its run."
                if request.resume is None:
                    message += " Your new run was not started."
                self._app.notify(message, timeout=12)
                request = run_id
        assert isinstance(request, str)  # `_run_as_pm` never returns normally
        await self._view_run(project, request)

    async def _view_run(self, project: Project, run_id: str) -> None:
        """Display the run, and become its PM when a user command needs one and no other process is the PM."""
        await refresh_run(project, run_id)
        view_model = RunViewModel(project, run_id)
        await self._show_run(view_model)
        options = self._app.options
        while await view_model.pm_requested.wait():
            view_model.pm_requested.clear()
            if view_model.other_pm_pid:
                continue
            resume_options = RunOptions(
                resume=run_id, config=options.config, yes=options.yes, max_time=options.max_time
            )
            try:
                await self._run_as_pm(project, resume_options)
            except UserError as error:
                await startup_prompts.show_message(self._app, "The run cannot continue", str(error))

    async def _run_as_pm(self, project: Project, options: RunOptions) -> None:
        """Open a session and execute its run until cancelled. Retry after the user trusts a config file."""
        from cockpit_tui.operations.session import open_session

        while True:
            try:
                async with open_session(project, options) as engine:
                    await self._execute_session(project, engine, options)
            except loader.UntrustedConfigError as error:
                if not await startup_prompts.confirm_config_trust(self._app, error):
                    raise
                loader.trust_content(error.path, error.text)

    async def _execute_session(self, project: Project, engine: Engine, options: RunOptions) -> None:
        app, context = self._app, engine.context
        if discovery_summary := discovery_confirmation.get_unconfirmed_discovery_summary(context):
            await context.workspace.update_row(context.run, status="paused", detail=DECLINED_MESSAGE)
            if not await startup_prompts.confirm_discovered_config(app, discovery_summary):
                raise UserError(DECLINED_MESSAGE)
            discovery_confirmation.confirm_discovery(context)
        view_model = self._view_model
        if view_model is None or view_model.run_id != context.run_id:
            view_model = RunViewModel(project, context.run_id)
        with view_model.act_as_pm(is_approval_delegated=options.yes or context.config.approval.by != "person"):
            await self._show_run(view_model)
            while True:
                try:
                    await self._run_engine(engine, options)
                except ExcludedTestsError as error:
                    if not await startup_prompts.confirm_excluded_tests(app, str(error)):
                        raise
                    context.leave_tests_excluded = True
                    continue
                except UserError as error:
                    is_baseline_failure = context.run.red_base and not context.run.allow_red_base
                    if not (is_baseline_failure and await startup_prompts.confirm_failing_baseline(app, str(error))):
                        raise
                    await view_model.execute_command(run_control.allow_red_base)
                await engine.wait_for_user_command()

    async def _run_engine(self, engine: Engine, options: RunOptions) -> None:
        self._app.executing_view_model = self._view_model
        try:
            await engine.run_until_idle(options.max_time)
        finally:
            self._app.executing_view_model = None

    async def _show_run(self, view_model: RunViewModel | None) -> None:
        """Replace the open screens with a `RunScreen` of `view_model`, or only close them if it is None."""
        if view_model is self._view_model:
            return
        app = self._app
        self._view_model = view_model
        if view_model:
            app.last_run_id = view_model.run_id
        while len(app.screen_stack) > 1:
            await app.pop_screen()
        if view_model:
            await app.push_screen(RunScreen(view_model))


def _find_executing_run_id(project: Project) -> str | None:
    """Return the ID of the run that a live PM process is executing, or None."""
    return run_control.get_active_run_id(project.workspace) if project.find_pm_pid() else None
