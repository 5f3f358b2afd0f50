"""Starting and resuming a run. Both need the PM lock, and neither spends anything."""

import re
from pathlib import Path

from cockpit_tui.checkouts.dependency_setup import trust_dependencies
from cockpit_tui.checkouts.detection import detect_project_commands
from cockpit_tui.commands.plan_versions import propose_plan
from cockpit_tui.config.assignment import AssignmentResolver
from cockpit_tui.config.file_parsing import read_plan
from cockpit_tui.config.specialists import SpecialistRegistry
from cockpit_tui.operations.attachments import read_attachments, store_attachments
from cockpit_tui.operations.base_commit import collect_startup_warnings, get_run_lineage, resolve_run_origin
from cockpit_tui.operations.options import RunOptions
from cockpit_tui.project import Project
from cockpit_tui.records.config import Config
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.keys import TASK_TRAILER_KEY, format_run_ref
from cockpit_tui.records.plan import Plan, Step
from cockpit_tui.records.rows import Decision, Run
from cockpit_tui.records.text import strip_control_characters
from cockpit_tui.repo.object_store import GitObjectStore
from cockpit_tui.repo.repository import Repository
from cockpit_tui.workspace.transaction import Transaction

NO_WORKERS_MESSAGE = (
    "There is no worker. Install one of these, and start it once to log in:\n"
    "  Claude Code  npm install -g @anthropic-ai/claude-code\n"
    "  Codex        npm install -g @openai/codex\n"
    "  Gemini CLI   npm install -g @google/gemini-cli\n"
    "Or set ANTHROPIC_API_KEY, OPENAI_API_KEY or GEMINI_API_KEY, or add a [[workers]] entry to the config.\n"
    "`cockpit demo` shows a run that needs none."
)
NO_CHECKS_MESSAGE = (
    "Cockpit finds no checks here, so it cannot verify a --quick change. Set `checks` under [project] in the config "
    "([] for none), or omit --quick, so that the plan defines its own checks."
)


async def create_run(project: Project, config: Config, options: RunOptions) -> Run:
    """Validate `options`, and store a new run with its warnings and its plan, if it has one. Raises `UserError`."""
    repository = project.repository
    goal, plan = _read_goal_and_plan(repository, options)
    if not config.workers:
        raise UserError(NO_WORKERS_MESSAGE)
    object_store = GitObjectStore(repository)
    run_id = await _get_next_run_id(project)
    attachments = read_attachments(options.attach)
    origin = await resolve_run_origin(project, config, options.start_from, include_dirty=options.include_dirty)
    detected = await detect_project_commands(object_store, origin.base_commit)
    run = Run(
        run=run_id,
        key=run_id,
        goal=goal,
        base=origin.base_commit,
        head=origin.head_commit,
        parent=origin.parent_run_id,
        config_file=str(options.config.resolve()) if options.config else "",
        quick=options.quick,
        research=options.research,
        setup=detected.setup_command if config.project.setup is None else config.project.setup,
        checks=detected.check_commands if config.project.checks is None else config.project.checks,
        allow_red_base=options.allow_red_base,
        budget_usd=config.limits.budget_usd if options.budget is None else options.budget,
    )
    await _require_valid_copied_paths(object_store, config.project.copy_, run.base)
    _require_executable_run(repository, config, run, plan, options.plan)
    warnings = await collect_startup_warnings(object_store, origin, goal, options.attach, config.project.copy_)
    run.attachments = store_attachments(project.workspace.directory, run_id, attachments)
    if not origin.parent_run_id:  # agents wrote an earlier run's branch, so it is not trusted
        await trust_dependencies(object_store, run.base)
    if run.head:  # no ref reaches the commit of the working files until the branch is created
        await repository.set_ref(format_run_ref(run_id, "base"), run.base)

    def store_run(transaction: Transaction) -> Run:
        stored_run = transaction.add_row(run)
        for warning in warnings:
            title, body = map(strip_control_characters, warning)
            transaction.add_row(Decision(run=run_id, source="PM", title=title, body=body))
        if plan:
            propose_plan(transaction, run_id, plan, author="user")
        return stored_run

    return await project.workspace.run_transaction(store_run)


def get_run_to_resume(project: Project, run_id: str) -> Run:
    """Return the run `run_id`. For "", return the latest unfinished run or, if there is none, the latest run."""
    if not run_id and (run := project.workspace.find_latest_row(Run, status=("running", "paused", "waiting"))):
        return run
    return project.get_run(run_id)


async def resume_run(project: Project, config: Config, run: Run, options: RunOptions) -> Run:
    """Update `run` from `options`, and return it. The setup and checks in `config` replace the stored ones."""
    if not config.workers:
        raise UserError(NO_WORKERS_MESSAGE)
    await _trust_user_dependencies(project, run)
    setup = run.setup if config.project.setup is None else config.project.setup
    checks = run.checks if config.project.checks is None else config.project.checks
    return await project.workspace.update_row(
        run,
        paused_by_user=False,
        setup=setup,
        checks=checks,
        baseline_seconds=run.baseline_seconds if (setup, checks) == (run.setup, run.checks) else None,
        budget_usd=run.budget_usd if options.budget is None else options.budget,
        allow_red_base=run.allow_red_base or options.allow_red_base,
        config_file=str(options.config.resolve()) if options.config else run.config_file,
    )


def _read_goal_and_plan(repository: Repository, options: RunOptions) -> tuple[str, Plan | None]:
    """Return the goal, and the plan from --plan or --quick. The plan is None if a planner must write it."""
    plan = read_plan(options.plan) if options.plan else None
    goal = strip_control_characters(options.goal).strip() or (plan.objective if plan else "")
    if not goal:
        raise UserError('The goal is empty. Say what you want done: cockpit "YOUR GOAL"')
    if options.quick:
        step = Step(step_id="1", action=goal, assignee="coder" if repository.is_git_repository else "researcher")
        plan = Plan(objective=goal, steps=[step])
    return goal, plan


def _require_executable_run(
    repository: Repository, config: Config, run: Run, plan: Plan | None, plan_path: Path | None
) -> None:
    """Raise `UserError` unless the pool can execute `plan` or, with no plan, write one."""
    resolver = AssignmentResolver(config, repository, SpecialistRegistry(repository.root))
    if run.quick and repository.is_git_repository and not run.checks and config.project.checks is None:
        raise UserError(NO_CHECKS_MESSAGE)
    if plan:
        errors = resolver.validate_plan(plan, run)
    else:
        errors = resolver.find_missing_role_error("planner", ", or give a plan with --plan, or use --quick")
    if errors:
        prefix = f"{plan_path}: " if plan_path else ""
        raise UserError("\n".join(prefix + line for line in errors.splitlines()))


async def _require_valid_copied_paths(object_store: GitObjectStore, copied_paths: list[str], base_commit: str) -> None:
    """Raise `UserError` unless each of `copied_paths` exists inside the repository and is not in `base_commit`."""
    for name in copied_paths:
        path = Path(name)
        is_inside_repository = path.parts and not path.is_absolute() and ".." not in path.parts
        if not is_inside_repository or not (object_store.repository.root / path).exists():
            raise UserError(f"project.copy: there is no {name!r} inside the repository. Correct it in the config.")
        if await object_store.git("--literal-pathspecs", "ls-tree", base_commit, "--", name):
            raise UserError(
                f"project.copy: {name!r} is tracked, so checkouts have it already. Remove it from the config."
            )


async def _trust_user_dependencies(project: Project, run: Run) -> None:
    """Trust the dependency files at the user's HEAD, unless it has commits that agents wrote since the run's base."""
    repository = project.repository
    head_commit = run.base if run.head else await repository.resolve_commit("HEAD")
    if not head_commit:
        return
    # The user may have checked out the run's branch only to read it.
    revision_range = f"{get_run_lineage(project, run)[0].base}..{head_commit}"
    agent_commit = await repository.git(
        "rev-list", "-1", f"--grep=^{TASK_TRAILER_KEY}: ", revision_range, allowed_exit_codes=(0, 128)
    )
    if not agent_commit:
        await trust_dependencies(GitObjectStore(repository), head_commit)


async def _get_next_run_id(project: Project) -> str:
    """Return an id above those in the workspace and in the refs, since a clone has the branches but no workspace."""
    ref_prefixes = ("refs/heads/cockpit", "refs/cockpit", "refs/remotes")
    refs = await project.repository.git("for-each-ref", "--format=%(refname)", *ref_prefixes)
    if "refs/heads/cockpit" in refs.splitlines():
        raise UserError(
            "Your branch `cockpit` prevents git from creating cockpit/RUN. Rename it: git branch -m cockpit NAME"
        )
    latest_run = project.workspace.find_latest_row(Run)
    names = f"{refs}\n{latest_run.key if latest_run else ''}"
    used_numbers = re.findall(r"(?:^|/cockpit/)r(\d+)(?:$|/)", names, re.MULTILINE)
    return f"r{max(map(int, used_numbers), default=0) + 1}"
