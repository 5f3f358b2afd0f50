"""The evidence of a run, collected from its done tasks."""

from typing import Any

from cockpit_tui.records.evidence import TaskEvidence, TestChange
from cockpit_tui.records.rows import Run, Task
from cockpit_tui.workspace.reader import WorkspaceReader


def get_evidence_by_task(reader: WorkspaceReader, run_id: str) -> dict[str, TaskEvidence]:
    """Return the evidence of each done task that has any, by task key."""
    empty_json = TaskEvidence().model_dump_json()
    return {
        key: TaskEvidence.model_validate_json(data)
        for key, data in reader.select_fields(Task, ["key", "$.evidence"], run=run_id, status="done")
        if data and data != empty_json
    }


def list_test_changes(run: Run, evidence_by_task: dict[str, TaskEvidence]) -> list[tuple[str, TestChange]]:
    """Return each accepted test change with the key of its task, or with "sync"."""
    changes = [(key, change) for key, evidence in evidence_by_task.items() for change in evidence.test_changes]
    return changes + [("sync", change) for change in run.sync_test_changes]


def build_evidence_summary(reader: WorkspaceReader, run: Run) -> dict[str, Any]:
    """Return the `evidence` object of the JSON summary of `run`."""
    evidence_by_task = get_evidence_by_task(reader, run.key)
    return {
        "excluded_tests": run.excluded_tests,
        "test_changes": [
            {"task": key, **change.model_dump(include={"id", "kind", "reason", "accepted_by"})}
            for key, change in list_test_changes(run, evidence_by_task)
        ],
        "unproven_tasks": [key for key, evidence in evidence_by_task.items() if evidence.is_unproven],
        "tasks": {
            key: evidence.model_dump(exclude={"test_changes", "is_unproven", "reviewed_kind"})
            for key, evidence in evidence_by_task.items()
        },
    }
