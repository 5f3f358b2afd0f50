"""Builders for the briefs of the patterns."""

from cockpit_tui.patterns.protocol import Candidate, PatternRuntime, TaskAssignment
from cockpit_tui.records.text import format_bullets, format_code_block, format_sections, truncate_middle

MAX_EXCERPT_CHARACTERS = 40_000


def build_work_brief(task: TaskAssignment, *sections: tuple[str, str]) -> str:
    """Build the brief for a worker that implements `task`, followed by the (heading, body) `sections`."""
    return f"{task.brief}\n\n{format_sections(*sections)}".strip()


def build_evaluation_brief(task: TaskAssignment, *sections: tuple[str, str]) -> str:
    """Build the brief for a worker that evaluates or directs `task`, followed by the (heading, body) `sections`."""
    return format_sections(
        ("The step", task.step.action), ("Acceptance criteria", task.step.acceptance_criteria), *sections
    )


def format_specialists(descriptions_by_name: dict[str, str]) -> str:
    return format_bullets(f"{name}: {description}" for name, description in descriptions_by_name.items())


async def format_candidate(task: TaskAssignment, runtime: PatternRuntime, candidate: Candidate) -> str:
    """Format `candidate` for a blind review: only the diff if `task` writes files, and otherwise only the report."""
    if not (task.writes_files and candidate.snapshot):
        return format_code_block(truncate_middle(candidate.report, MAX_EXCERPT_CHARACTERS))
    diff = await runtime.get_diff(candidate.snapshot)
    excerpt = format_code_block(truncate_middle(diff, MAX_EXCERPT_CHARACTERS), "diff")
    if len(diff) > MAX_EXCERPT_CHARACTERS:
        return f"{excerpt}\nRead all of it with `git show {candidate.snapshot.commit}`."
    return excerpt
