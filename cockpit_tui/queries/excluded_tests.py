"""The tests that gate nothing in a run, as the user reads them."""

from cockpit_tui.records.rows import Run
from cockpit_tui.records.text import format_single_line

MAX_LISTED_TEST_COUNT = 20


def describe_excluded_tests(run: Run) -> list[str]:
    """Return a heading and a line for each of the first excluded tests of `run`, or [] if it has none."""
    if not run.excluded_tests:
        return []
    lines = [format_single_line(test_id, 200) for test_id in run.excluded_tests[:MAX_LISTED_TEST_COUNT]]
    if remaining_count := len(run.excluded_tests) - len(lines):
        lines.append(f"… and {remaining_count} more, which `cockpit status --json` lists")
    return ["These tests fail or are skipped at the base, so they gate nothing:", *(f"  {line}" for line in lines)]
