"""The evidence in the brief of a reviewer or a verifier, and the test changes that its verdict accepts."""

from collections.abc import Sequence

from cockpit_tui.checks.evidence import acceptance
from cockpit_tui.patterns.protocol import WorkerReply
from cockpit_tui.records.answers import Verdict
from cockpit_tui.records.evidence import NO_FAILING_TEST_ID, TaskEvidence, TestChange, requires_failing_test
from cockpit_tui.records.text import format_bullets, format_sections, format_single_line, truncate_middle

_DECISION_INSTRUCTIONS = (
    "Each of these stands only if you accept it, and an approval alone accepts none. Accept one only if the step or "
    "the goal requires it, and never because it makes the checks pass. To accept, add to your JSON answer "
    '`"accepted_test_changes": [{"id": "…", "reason": "…"}]`. A test file\'s path, as the id, accepts all of its tests.'
)
_UNPROVEN_NOTICE = "No test or check fails without this change, so it is unproven: verify its behavior yourself."
_KIND_INSTRUCTIONS = (
    'The step has no kind. Add `"kind"` to your JSON answer: feature, bug, refactor, performance, test, docs or '
    "chore. A feature or a bug then goes back for a test, unless no test is possible and you accept that with "
    f'`"accepted_test_changes": [{{"id": "{NO_FAILING_TEST_ID}", "reason": "…"}}]`.'
)


def format_decision_section(changes: list[TestChange], max_characters: int) -> str:
    """Return the brief's section on the open test changes of `changes`, or "" if there are none."""
    if not (open_changes := acceptance.list_open_changes(changes)):
        return ""
    listing = truncate_middle(acceptance.format_changes(open_changes), max_characters)
    return format_sections(("Test changes to decide on", f"{_DECISION_INSTRUCTIONS}\n{listing}"))


def format_evidence_sections(evidence: TaskEvidence, kind: str, max_characters: int) -> str:
    """Return the sections of a review brief on the `evidence` for a step of `kind`."""
    accepted = [f"{change.id} (by {change.accepted_by})" for change in evidence.test_changes if change.accepted_by]
    notice = f"{_UNPROVEN_NOTICE} {'' if kind else _KIND_INSTRUCTIONS}".strip() if evidence.is_unproven else ""
    sections = format_sections(
        ("Tests that fail without the change", format_bullets(evidence.proving_tests[:10])),
        ("Unproven", notice),
        ("Changed packages that no check covers", format_bullets(evidence.uncovered_packages[:20])),
        (
            "Merge conflicts that had no markers. The diff does not show a discarded side, so judge each resolution",
            truncate_middle(format_bullets(evidence.resolved_conflicts), max_characters // 2),
        ),
        ("Files that cannot land", truncate_middle(format_bullets(evidence.omitted_files), max_characters // 4)),
        ("Test changes that are already accepted", truncate_middle(format_bullets(accepted), max_characters // 4)),
    )
    return f"{sections}\n\n{format_decision_section(evidence.test_changes, max_characters)}".strip()


def list_open_ids(changes: list[TestChange]) -> list[str]:
    return [change.id for change in acceptance.list_open_changes(changes)]


def accept_from_verdicts(changes: list[TestChange], replies: Sequence[WorkerReply[Verdict]]) -> list[TestChange]:
    """Return `changes`, with each accepted that one of `replies` names with a reason."""
    for reply in replies:
        for entry in reply.answer.accepted_test_changes:
            if reason := format_single_line(entry.reason, 500):
                names = acceptance.list_literal_names(changes, entry.id)
                changes = acceptance.accept_changes(changes, names, reply.worker, reason)
    return changes


def apply_verdicts(evidence: TaskEvidence, kind: str, replies: Sequence[WorkerReply[Verdict]]) -> TaskEvidence:
    """Return `evidence` with the acceptances and findings of `replies`, which give the kind if `kind` is empty."""
    changes = evidence.test_changes
    if not kind and evidence.is_unproven and any(requires_failing_test(reply.answer.kind) for reply in replies):
        changes = [*changes, TestChange(id=NO_FAILING_TEST_ID, kind="unproven")]
    findings = list(dict.fromkeys(text for reply in replies for text in reply.answer.finding_texts))
    update = {"test_changes": accept_from_verdicts(changes, replies), "review_findings": findings}
    reviewed_kind = "" if kind else next((reply.answer.kind for reply in replies if reply.answer.kind), "")
    return evidence.model_copy(update={**update, "reviewed_kind": reviewed_kind})
