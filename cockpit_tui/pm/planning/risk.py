"""Heuristics that decide from a plan's text and paths whether it requires the user's approval."""

import re

from cockpit_tui.checks.diff_guards import build_path_matcher
from cockpit_tui.records.plan import Step

RISKY_FILE_COUNT = 10
SECURITY_KEYWORD_PATTERN = (
    r"secur(e|ity|ing)|o?auth\d?|auth[nz]|authenticat\w+|authori[sz]\w+|log-?ins?|sign-?(in|up)|passwords?|passwd"
    r"|credentials?|secrets?|permissions?|access control|(api|private|ssh) keys?|(access|bearer|session) tokens?"
    r"|jwt|csrf|xss|cors|sso|tls|ssl|(en|de)crypt\w*|crypto\w*|vulnerab\w+|(sql|command|shell) injection|sanitiz\w+"
)
RISK_KEYWORD_PATTERNS = {
    "a schema change": r"schemas?|migrations?|(alter|create|drop) table|database (tables?|columns?)|sql|prisma|alembic"
    r"|columns? (to|in|from|of) (the )?(\w+ )?(table|database)",
    "an outside API": r"(outside|external|third.party|remote|payments?) (\w+ )?(apis?|services?|providers?|gateways?)"
    r"|(call|query|fetch|use)\w* (from )?(the|an?) \w+ api|https?://(?!localhost|127\.)\S+|webhooks?"
    r"|the (?-i:[A-Z][a-z]\w*) api|stripe|paypal|twilio|sendgrid|aws",
    "security": SECURITY_KEYWORD_PATTERN,
}


def find_keyword(pattern: str, text: str) -> str | None:
    """Return the first whole-word match of `pattern` in `text`. An underscore separates words, as in a file name."""
    match = re.search(rf"\b(?:{pattern})\b", text.replace("_", " "), re.IGNORECASE)
    return match[0] if match else None


def find_plan_risks(steps: list[Step], statements: list[str], tracked_files: list[str]) -> list[str]:
    """Return the reasons why the user must approve `steps`, which all change files.

    `statements` are the plan's objective and its stated risks.
    """
    risks = []
    if (file_count := _estimate_file_count(steps, tracked_files)) >= RISKY_FILE_COUNT:
        risks.append(f"it changes {file_count} files")
    texts = [("its objective or risks", "\n".join(statements))]
    for step in steps:
        fields = [step.action, step.acceptance_criteria, step.kind, step.items_glob, *step.files, *step.items]
        texts.append((f"step {step.step_id}", "\n".join(fields)))
    for category, pattern in RISK_KEYWORD_PATTERNS.items():
        for location, text in texts:
            if keyword := find_keyword(pattern, text):
                risks.append(f"{category} (“{keyword}” in {location})")
                break
    return risks


def format_risks(risks: list[str]) -> str:
    """Format the result of `find_plan_risks` as a version's hold reason, which is empty if there are no `risks`."""
    return f"It is risky: {'; '.join(risks)}." if risks else ""


def _estimate_file_count(steps: list[Step], tracked_files: list[str]) -> int:
    """Count the files that `steps` name. A glob or directory counts as its files, and a step without paths as one."""
    paths = {path for step in steps for path in (*step.files, *step.items, step.items_glob) if path}
    directories = {path[:index] for path in tracked_files for index, character in enumerate(path) if character == "/"}
    patterns = {path for path in paths if path.strip("/") in directories or re.search(r"[*?]", path)}
    matched_files = set(filter(build_path_matcher(patterns), tracked_files))
    pathless_step_count = sum(not (step.files or step.items or step.items_glob) for step in steps)
    return len((paths - patterns) | matched_files) + pathless_step_count
