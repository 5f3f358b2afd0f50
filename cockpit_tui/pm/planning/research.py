"""Research before a plan: with --research, for a large goal, or at the planner's request."""

import re
from dataclasses import dataclass

from cockpit_tui.checks.diff_guards import build_path_matcher
from cockpit_tui.concurrency import gather_results
from cockpit_tui.pm.context import RunContext
from cockpit_tui.pm.dispatch import briefs
from cockpit_tui.pm.dispatch.pattern_runtime import NO_ANSWER_ERRORS, DurablePatternRuntime
from cockpit_tui.pm.planning.finding_groups import list_mentioned_files
from cockpit_tui.pm.planning.flow_support import record_decision
from cockpit_tui.queries.planning import list_research_by_title
from cockpit_tui.records import keys
from cockpit_tui.records.answers import WorkAnswer
from cockpit_tui.records.rows import Decision, Memo, Report, Research, Run
from cockpit_tui.records.text import format_code_block, format_sections, format_single_line, truncate_middle
from cockpit_tui.repo.git import GitError

MANIFEST_GLOBS = (
    "pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "package.json", "Cargo.toml", "go.mod", "Gemfile",
    "pom.xml", "build.gradle*", "composer.json", "CMakeLists.txt", "Makefile",
)  # fmt: skip
LARGE_GOAL_MIN_WORDS = 300
_BOILERPLATE_PATH_PATTERN = re.compile(r"readme|licen[cs]e|\.git", re.IGNORECASE)


def can_research(context: RunContext) -> bool:
    """Return whether the run has no research yet, and a worker could do it.

    Outside a repository no step can change a file, so the plan's steps are the research.
    """
    researchers = context.worker_services.router.get_workers_with_role("researcher")
    return (
        context.repository.is_git_repository
        and not all(worker.is_misconfigured for worker in researchers)
        and not context.workspace.count_rows(Memo, run=context.run_id, key=keys.RESEARCH_MEMO_KEY)
    )


def find_research_reason(context: RunContext) -> str | None:
    """Return why research precedes the planner's first dispatch, or None if the planner goes first."""
    if context.run.research:
        return "you asked for it"
    if _is_goal_large(context):
        return "the goal is large"
    has_started = context.workspace.count_rows(Decision, run=context.run_id, key=keys.RESEARCH_DECISION_KEY)
    return "it has started" if has_started and can_research(context) else None


async def research_goal(context: RunContext, reason: str) -> None:
    """Store research on the goal in the workspace and, for a large goal, a roadmap. `reason` is for the ledger."""
    runtime = DurablePatternRuntime(context, keys.RESEARCH_PREFIX)
    if can_research(context):
        title = f"Research comes first, since {reason}"
        await context.workspace.add_row(
            Decision(run=context.run_id, key=keys.RESEARCH_DECISION_KEY, source="PM", title=title)
        )
        tip_commit = await runtime.memoize_value("tip", lambda: context.merge_queue.tip_commit)
        researcher = GoalResearcher(runtime, tip_commit, await context.object_store.list_files(tip_commit))
        row_keys = [(report.run, report.key) for report in await researcher.research_all_focus_areas()]
        await context.workspace.add_row(Memo(run=context.run_id, key=keys.RESEARCH_MEMO_KEY, value=row_keys))
    elif not context.workspace.count_rows(Memo, run=context.run_id, key=keys.RESEARCH_MEMO_KEY):
        cause = "no worker can research" if context.repository.is_git_repository else "this is not a repository"
        await record_decision(runtime, "skipped", f"Planning with no research, since {cause}")
    if _is_goal_large(context) and context.repository.is_git_repository:
        await _write_roadmap(runtime)


def _is_goal_large(context: RunContext) -> bool:
    return len(context.run.goal.split()) >= LARGE_GOAL_MIN_WORDS


async def _write_roadmap(runtime: DurablePatternRuntime) -> None:
    await runtime.context.set_run_detail("dividing the goal into milestones")
    brief = format_sections(("Your task", "Write the roadmap."))
    try:
        reply = await runtime.request_answer("roadmap", "roadmapper", brief, WorkAnswer)
    except NO_ANSWER_ERRORS as error:
        title = "Planning with no roadmap, since the roadmapper gave none"
        await record_decision(runtime, "no-roadmap", title, str(error))
        return
    roadmap = Report(name=keys.ROADMAP_REPORT_NAME, title="Roadmap", body=reply.report, source=reply.worker)
    await runtime.add_note("roadmap", roadmap)


@dataclass
class GoalResearcher:
    """Research on the repository at `tip_commit`, which reuses stored reports that are still current."""

    runtime: DurablePatternRuntime
    tip_commit: str
    tracked_files: list[str]

    async def research_all_focus_areas(self) -> list[Research]:
        """Research all focus areas concurrently, and return the reports with their summary first.

        Mappers describe the existing code, if there is any. Researchers cover the remaining focus areas.
        """
        context = self.runtime.context
        registry = context.assignment_resolver.specialists
        is_new_project = all(_BOILERPLATE_PATH_PATTERN.match(path) for path in self.tracked_files)
        specialists = ["researcher"] if is_new_project else ["researcher", "mapper"]
        assignments = {
            focus: (specialist, question)
            for specialist in specialists
            for focus, question in registry.get_focus_sections(specialist).items()
        }
        await context.set_run_detail(f"researching: {', '.join(assignments)}")
        requests = (
            self.research_focus_area(specialist, focus, question)
            for focus, (specialist, question) in assignments.items()
        )
        reports = [report for report in await gather_results(*requests) if report]
        if len(reports) < 2:
            return reports
        await context.set_run_detail("summarizing the research")
        max_report_characters = briefs.get_max_content_characters(context, "researcher") // len(reports)
        report_sections = "\n\n".join(
            f"### {report.title}\n{format_code_block(truncate_middle(report.body, max_report_characters))}"
            for report in reports
        )
        question = await self.runtime.memoize_value(
            "reports", lambda: f"Merge these, in under 800 words.\n\n{report_sections}"
        )
        summary = await self.research_focus_area("synthesizer", "summary", question, sources=reports)
        return [summary, *reports] if summary else reports

    async def research_focus_area(
        self, specialist: str, focus: str, question: str, sources: list[Research] | None = None
    ) -> Research | None:
        """Return a stored report on `focus` if it is still current, or else request a new one from `specialist`.

        `sources` are the reports that a summary is based on. Return None if the specialist gives no report.
        """
        runtime, context, key = self.runtime, self.runtime.context, f"{specialist}-{focus}"
        # Stored reports are looked up by title. A map applies to any goal, and other research only to this one.
        is_map = specialist == "mapper"
        title = f"Map of the {focus}" if is_map else f"{focus.capitalize()}: {format_single_line(context.run.goal, 80)}"
        newest_source_id = max((source.id for source in sources or []), default=0)
        row_key = await runtime.memoize_async_value(
            f"{key}/held", lambda: self._find_reusable_report(title, newest_source_id, any_goal=is_map)
        )
        if row_key and (stored_report := context.workspace.find_row(Research, *row_key)):
            decision_title = f"Reusing “{title}” from run {stored_report.run}: its files have not changed"
            await record_decision(runtime, f"{key}/reused", decision_title)
            return stored_report
        brief = format_sections((f"Your focus: {focus}", question))
        try:
            reply = await runtime.request_answer(key, specialist, brief, WorkAnswer)
        except NO_ANSWER_ERRORS as error:
            decision_title = f"Continuing without “{title}”, since the {specialist} gave none"
            await record_decision(runtime, f"{key}/failed", decision_title, str(error))
            return None
        if not reply.report:
            return None
        report = Research(title=title, body=reply.report, source=reply.worker, focus=focus, commit=self.tip_commit)
        # A report with no `files` depends on every file. A summary depends on the files of all its sources.
        if not sources:
            report.files = self._list_mentioned_files(focus, reply.report)
        elif all(source.files for source in sources):
            report.files = sorted({path for source in sources for path in source.files})
        return await runtime.add_note(key, report)

    async def _find_reusable_report(self, title: str, after_id: int, *, any_goal: bool) -> tuple[str, str] | None:
        """Return the run id and key of a current report with `title` that is newer than row `after_id`."""
        context = self.runtime.context
        workspace, run = context.workspace, context.run
        for report in list_research_by_title(workspace, title, limit=5):
            report_run = workspace.find_row(Run, report.run, report.run)
            has_same_goal = (
                report_run and report_run.goal == run.goal and not report_run.attachments and not run.attachments
            )
            is_applicable = report.commit and report.id > after_id and (any_goal or has_same_goal)
            if is_applicable and await self._is_current(report):
                return report.run, report.key
        return None

    async def _is_current(self, report: Research) -> bool:
        """Return whether the files that `report` describes are unchanged since its commit."""
        try:
            changed_paths = await self.runtime.context.object_store.list_changed_paths(report.commit, self.tip_commit)
        except GitError:  # The commit was rewritten and garbage-collected.
            return False
        return not any(map(build_path_matcher(report.files or ["*"]), changed_paths))

    def _list_mentioned_files(self, focus: str, text: str) -> list[str]:
        """Return the tracked files that `text` names by path or base name, plus all manifests for the stack's map."""
        paths = list_mentioned_files(text, self.tracked_files)
        return [*paths, *MANIFEST_GLOBS] if paths and focus == "stack" else paths
