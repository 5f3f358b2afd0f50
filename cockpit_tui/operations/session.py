"""The PM session of a new or resumed run. Both the control room and --batch start here."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cockpit_tui.config.loader import load_run_config
from cockpit_tui.operations.options import RunOptions
from cockpit_tui.operations.run_creation import create_run, get_run_to_resume, resume_run
from cockpit_tui.operations.run_monitor import monitor_run
from cockpit_tui.operations.services import open_services
from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.engine.event_loop import Engine
from cockpit_tui.project import Project


@asynccontextmanager
async def open_session(project: Project, options: RunOptions, *, notify: bool = True) -> AsyncIterator[Engine]:
    """Become the PM, start or resume the run in `options`, and yield its engine.

    `notify` enables the config's `notify` command. Raises `UserError`, including `ProjectLockedError` and
    `UntrustedConfigError`, before anything is spent.
    """
    existing_run = None if options.resume is None else get_run_to_resume(project, options.resume)
    config = load_run_config(project.repository.root, existing_run, options.config)
    async with open_services(project, config) as (repository_services, worker_services):
        if existing_run:
            run = await resume_run(project, config, existing_run, options)
        else:
            run = await create_run(project, config, options)
        context = RunContext(project, config, run, repository_services, worker_services, auto_approve=options.yes)
        context.leave_tests_excluded = options.leave_tests_excluded
        async with monitor_run(context, notify=notify):
            yield Engine(context)
