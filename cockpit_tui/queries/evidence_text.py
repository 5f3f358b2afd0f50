"""A task's evidence as labeled lines, for the final report and the control room."""

from cockpit_tui.records.evidence import TaskEvidence, TestChange

UNPROVEN_TEXT = "No test or check fails without the change."


def format_test_change(change: TestChange) -> str:
    decision = f"accepted by {change.accepted_by}: {change.reason}" if change.accepted_by else "not accepted"
    return f"{change.id} ({change.kind.replace('_', ' ')}), {decision}"


def list_evidence_fields(evidence: TaskEvidence) -> list[tuple[str, list[str]]]:
    """Return the label and the lines of each part of `evidence` that is not empty."""
    survivors = [mutant.format_line() for mutant in evidence.surviving_mutants]
    fields = [
        ("Fails without it", evidence.proving_tests),
        ("Unproven", [UNPROVEN_TEXT] if evidence.is_unproven else []),
        ("Test change", list(map(format_test_change, evidence.test_changes))),
        ("Mutants", [f"{evidence.mutant_count} tested, {len(survivors)} survived"] if evidence.mutant_count else []),
        ("Surviving mutant", survivors),
        ("Resolved conflict", evidence.resolved_conflicts),
        ("Omitted file", evidence.omitted_files),
        ("No check covers", evidence.uncovered_packages),
        ("Review finding", evidence.review_findings),
        ("Worker's warning", evidence.worker_warnings),
    ]
    return [(label, lines) for label, lines in fields if lines]
