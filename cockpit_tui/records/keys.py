"""The formats of call keys, memo keys, issue keys, report names and refs.

These strings are stored, and a resume finds finished work by them. Changing one requires a migration.
"""

import hashlib
from typing import TYPE_CHECKING
from urllib.parse import quote

if TYPE_CHECKING:
    from cockpit_tui.records.rows import Issue, Task

RESEARCH_PREFIX = "research"
RESEARCH_MEMO_KEY = "research"
"""The memo that lists a run's research as (run, key) pairs, the summary first."""
RESEARCH_DECISION_KEY = "research/effort"
PLANNING_STATE_MEMO_NAME = "standing"
WORK_CALL_NAME = "work"
APPROACH_CALL_NAME = "approach"
REVIEW_CALL_NAME = "review"
ITEMS_MEMO_NAME = "items"
CHECKS_MEMO_NAME = "checks"
EVIDENCE_MEMO_NAME = "evidence"
RECHECK_MEMO_NAME = "recheck"
EVIDENCE_RECHECK_MEMO_NAME = "recheck-evidence"
RESTACK_MEMO_NAME = "restack"
"""The candidate of the previous turn, which was based on work that has since been rejected."""
RESTACK_SNAPSHOT_MEMO_NAME = "restack-snapshot"
USER_SNAPSHOT_MEMO_NAME = "user-snapshot"
PLANNING_PREFIX = "plan-"
DONE_CHECKS_MEMO_NAME = "done-checks"
VERIFICATION_PREFIX = "verify-"
VERIFICATION_ACCEPTED_NAME = "accepted"
REVIEW_STATE_MEMO_KEY = "user-review"
DISCOVERY_DECISION_KEY = "found"
SANDBOX_DECISION_KEY = "sandbox"
FINAL_REPORT_NAME = "final"
ROADMAP_REPORT_NAME = "roadmap"
TASK_TRAILER_KEY = "Cockpit-Task"


def join_key(prefix: str, name: str) -> str:
    return f"{prefix}/{name}"


def format_retry_key(call_key: str, retry_number: int) -> str:
    """Return the key under which `call_key` is requested again after an invalid answer. Number 0 is the first call."""
    return f"{call_key}/again-{retry_number}" if retry_number else call_key


def format_revision_prefix(task: Task) -> str:
    """Return the start of every key that belongs to the current revision of `task`."""
    return f"task-{task.id}.{task.revision}/"


def format_turn_prefix(task: Task, turn: int) -> str:
    return f"{format_revision_prefix(task)}turn-{turn}"


def format_stack_key(task: Task, base_commit: str) -> str:
    """Return the memo key of the unmerged tasks whose snapshots `base_commit` contains."""
    return f"{format_turn_prefix(task, task.turn)}/stack-{base_commit}"


def get_task_key_range(task: Task) -> tuple[str, str]:
    """Return the lower and upper bound of the keys of all revisions of `task`."""
    return f"task-{task.id}.", f"task-{task.id}/"


def format_planning_prefix(version_number: int, replan_count: int, latest_status: str) -> str:
    return f"{PLANNING_PREFIX}{version_number}.{replan_count}{latest_status}"


def format_plan_question_prefix(index: int) -> str:
    return f"{PLANNING_PREFIX}question-{index}"


def format_flow_retry_prefix(prefix: str, failure_count: int) -> str:
    return f"{prefix}~{failure_count}"


def format_flow_failures_key(prefix: str) -> str:
    return f"{prefix}/failures"


def format_lead_prefix(subject: int | str) -> str:
    """Return the prefix of the lead's decision on `subject`: a plan's version number or an approach's issue key."""
    return f"lead-{subject}"


def format_triage_prefix(first_issue: Issue) -> str:
    return f"triage-{first_issue.key}.{first_issue.version}"


def format_verification_prefix(plan_version: int, commit_or_tree: str) -> str:
    return f"{VERIFICATION_PREFIX}{plan_version}-{commit_or_tree[:12]}"


def format_early_verification_prefix(plan_version: int) -> str:
    return f"{VERIFICATION_PREFIX}{plan_version}-early"


def is_goal_acceptance_key(decision_key: str) -> bool:
    return decision_key.startswith(VERIFICATION_PREFIX) and decision_key.endswith(f"/{VERIFICATION_ACCEPTED_NAME}")


def is_milestone_acceptance_key(decision_key: str) -> bool:
    return decision_key.startswith("milestone-") and decision_key.endswith(f"/{VERIFICATION_ACCEPTED_NAME}")


def format_milestone_prefix(milestone: str) -> str:
    return f"milestone-{_hash_text(milestone)}"


def format_milestone_finished_key(milestone: str) -> str:
    return f"{format_milestone_prefix(milestone)}/over"


def format_sync_prefix(sync_count: int) -> str:
    return f"sync-{sync_count}"


def format_plan_retained_key(rejected_version: int) -> str:
    """Return the memo key that records that the approved plan stays in force after `rejected_version`."""
    return f"stands/{rejected_version}"


def format_replanned_key(task_row_id: int, turn: int) -> str:
    """Return the memo key that records that a task's failure in `turn` has had its replan."""
    return f"replanned/{task_row_id}.{turn}"


def format_approach_prefix(task: Task) -> str:
    """Return the start of the issue keys of the approaches for the current revision of `task`."""
    return f"approach-{task.id}.{task.revision}."


def format_approach_key(task: Task) -> str:
    return f"{format_approach_prefix(task)}{task.turn}"


def format_gap_key(verification_prefix: str, number: int) -> str:
    return f"gap-{_hash_text(verification_prefix)}-{number}"


def format_payer_decision_key(worker_name: str, payer: str) -> str:
    return f"payer-{_hash_text(f'{worker_name} {payer}')}"


def format_flaky_check_key(command: str) -> str:
    return f"flaky-{_hash_text(command)}"


def format_task_report_name(task_key: str) -> str:
    return f"task-{task_key}"


def format_report_key(name: str, number: int) -> str:
    return f"{name}@{number}"


def format_task_trailer(run_id: str, task_key: str, revision: int) -> str:
    """Return the value of the commit trailer `TASK_TRAILER_KEY`."""
    return f"{run_id}/{quote(task_key, safe='')}" + (f"@{revision}" if revision > 1 else "")


def format_run_branch(run_id: str) -> str:
    """Return the name of the branch that the merge queue writes."""
    return f"cockpit/{run_id}"


def format_backup_tip_ref(run_id: str) -> str:
    """Return the ref of the commit that last landed, which outlives a reset or a deletion of the branch."""
    return format_run_ref(run_id, "tip")


def format_landed_commit_ref(run_id: str, commit: str) -> str:
    """Return the ref that keeps a task's `commit` reachable after the user has squashed or removed it."""
    return format_run_ref(run_id, f"landed-{commit[:12]}")


def format_run_ref(run_id: str, name: str) -> str:
    """Return the git ref that keeps the commit `name`, such as a dispatch's snapshot, reachable."""
    return f"refs/cockpit/{run_id}/{name}"


def format_joined_batches_ref(run_id: str, turn_prefix: str) -> str:
    return format_run_ref(run_id, f"joined-{_hash_text(turn_prefix, length=12)}")


def format_restack_ref(run_id: str, turn_prefix: str) -> str:
    return format_run_ref(run_id, f"restack-{_hash_text(turn_prefix, length=12)}")


def format_takeover_ref(task: Task, name: str) -> str:
    return format_run_ref(task.run, f"{name}-{task.id}-{task.turn}")


def _hash_text(text: str, length: int = 6) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]
