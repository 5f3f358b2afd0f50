"""The options of a run, in their own module so that the control room can draw before the engine is imported."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class RunOptions:
    """The options from the command line or the start screen. Each field is named after its flag."""

    goal: str = ""
    plan: Path | None = None
    resume: str | None = None
    """A run id, "" for the latest unfinished run, or None to start a new run."""
    config: Path | None = None
    yes: bool = False
    budget: float | None = None
    max_time: float | None = None
    quick: bool = False
    research: bool = False
    start_from: str = ""
    include_dirty: bool = False
    attach: list[Path] = field(default_factory=list)
    allow_red_base: bool = False
    leave_tests_excluded: bool = False
    open_review_when_done: bool = False
    """Set only by the demo, and has no flag."""
