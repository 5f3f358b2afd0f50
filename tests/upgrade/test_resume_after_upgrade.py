"""Runs that the release paused, killed or packed resume with the current build, and repeat no finished dispatch."""

import time

from upgrade_fixtures import PACK_PATH, get_workspace_directory, restore_fixture, update_stored_rows
from upgrade_scenarios import SCENARIOS, assert_exit_code, create_research

IMMUTABLE_FIELDS_BY_TABLE = {
    "plans": ["number", "author", "plan"],
    "tasks": ["step"],
    "dispatches": ["call", "worker", "request"],
    "research": ["title", "body", "commit", "files"],
    "reports": ["name", "title", "body"],
    "issues": ["title", "body", "source"],
    "knowledge": ["title", "body"],
    "ideas": ["title", "body"],
    "decisions": ["title", "body"],
}
FINAL_FIELDS_BY_TABLE = {"tasks": ["status", "worker", "commit", "attempts"], "dispatches": ["status", "outcome"]}
"""The further fields that no longer change once a row's status is `done`."""
RESEARCHER_FILE = """---
role: researcher
---
Answer from the code.

## Focus: features
Which features exist?

## Focus: pitfalls
What could go wrong?
"""


def restore_scenario(repo, name):
    """Restore the fixture `name`, configure its workers, and return the release's export."""
    configure_workers, _ = SCENARIOS[name]
    configure_workers(repo)
    return restore_fixture(repo, name)


def resume_to_done(repo, earlier_export):
    """Resume run r1, and return the new export.

    Assert that the run is done, that it has every row of `earlier_export`, and that it repeated no finished call.
    """
    result = repo.run_cli("--batch", "--json", "--yes", "--resume", "r1")
    assert (result.exit_code, result.summary["status"]) == (0, "done"), result
    export = repo.export_workspace()
    assert_rows_preserved(earlier_export, export)
    finished_calls = {row["call"] for row in earlier_export["dispatches"] if row["status"] in ("done", "failed")}
    new_calls = {row["call"] for row in export["dispatches"][len(earlier_export["dispatches"]) :]}
    assert not finished_calls & new_calls
    return export


def remove_added_defaults(value, earlier_value):
    """Return `value` without the keys, at any depth, that `earlier_value` lacks and that have an empty default."""
    if isinstance(value, dict) and isinstance(earlier_value, dict):
        return {
            key: remove_added_defaults(item, earlier_value.get(key))
            for key, item in value.items()
            if item or key in earlier_value
        }
    if isinstance(value, list) and isinstance(earlier_value, list) and len(value) == len(earlier_value):
        return list(map(remove_added_defaults, value, earlier_value, strict=True))
    return value


def assert_rows_preserved(earlier_export, export):
    for table, immutable_fields in IMMUTABLE_FIELDS_BY_TABLE.items():
        rows_by_id = {row["id"]: row for row in export[table]}
        for earlier_row in earlier_export[table]:
            final_fields = FINAL_FIELDS_BY_TABLE[table] if earlier_row.get("status") == "done" else []
            for field in ("created", *immutable_fields, *final_fields):
                value, earlier_value = rows_by_id[earlier_row["id"]][field], earlier_row[field]
                assert remove_added_defaults(value, earlier_value) == earlier_value, (table, earlier_row["id"], field)


def list_calls(repo):
    """Return the specialist and the task of each worker call, sorted."""
    return sorted((call.specialist, call.task) for call in repo.read_worker_calls())


def finish_mixed_tasks(repo, earlier_export):
    assert_exit_code(repo.run_cli("answer", "asking", "Use port 4711"), 0)
    resume_to_done(repo, earlier_export)
    assert list_calls(repo) == [
        ("coder", "asking"),
        ("coder", "last"),
        ("reviewer", "asking"),
        ("reviewer", "last"),
        ("reviewer", "reviewed"),
        ("verifier", ""),
    ]
    changed_files = repo.run_git("log", "--format=", "--name-only", "main..cockpit/r1").split()
    assert sorted(changed_files) == ["task-asking.txt", "task-landed.txt", "task-last.txt", "task-reviewed.txt"]


def test_interrupted_research_requests_only_the_remaining_foci(repo):
    export = resume_to_done(repo, restore_scenario(repo, "research"))
    assert list_calls(repo) == [
        ("coder", "a"),
        ("mapper", ""),
        ("planner", ""),
        ("researcher", ""),
        ("synthesizer", ""),
    ]
    foci = sorted(row["focus"] for row in export["research"])
    assert foci == ["architecture", "features", "pitfalls", "size", "stack", "summary"]


def test_done_reviewed_and_blocked_tasks_each_land_once(repo):
    finish_mixed_tasks(repo, restore_scenario(repo, "mixed_tasks"))


def test_pack_file_resumes_in_another_clone(repo):
    earlier_export = restore_scenario(repo, "mixed_tasks")
    clone_directory = repo.root.with_name("clone")
    repo.run_git("clone", "--no-local", "--single-branch", ".", str(clone_directory))
    repo.root = clone_directory
    assert_exit_code(repo.run_cli("unpack", str(PACK_PATH)), 0)
    finish_mixed_tasks(repo, earlier_export)


def test_killed_fan_out_keeps_its_finished_batch_and_its_partial_work(repo):
    export = resume_to_done(repo, restore_scenario(repo, "killed_fan_out"))
    assert list_calls(repo) == [("coder", "all"), ("coder", "all")]
    assert sorted(row["request"]["items"] for row in export["dispatches"][2:]) == [["c", "d"], ["e", "f"]]
    assert repo.list_branch_files() == {"README.md", "partial.txt", *(f"{item}.txt" for item in "abcdef")}


def test_receipt_of_a_killed_run_becomes_the_outcome(repo):
    export = resume_to_done(repo, restore_scenario(repo, "receipt"))
    assert list_calls(repo) == []
    assert [row["outcome"]["text"].strip() for row in export["dispatches"]] == ["Wrote the file"]
    assert "task-a.txt" in repo.list_branch_files()


def test_approved_approach_is_not_requested_again(repo):
    export = resume_to_done(repo, restore_scenario(repo, "approved_approach"))
    assert list_calls(repo) == [("coder", "a")]
    assert [(row["kind"], row["disposition"]) for row in export["issues"]] == [("approach", "approved")]


def test_requested_replan_continues_from_the_planners_answer(repo):
    export = resume_to_done(repo, restore_scenario(repo, "replan"))
    assert list_calls(repo) == [
        ("coder", "replacement"),
        ("plan-checker", ""),
        ("reviewer", "replacement"),
        ("verifier", ""),
    ]
    plan_version, issue = export["plans"][-1], export["issues"][0]
    assert [step["step_id"] for step in plan_version["plan"]["steps"]] == ["landed", "replacement"]
    assert "API removed" in plan_version["change_reason"]
    assert (issue["status"], issue["disposition"], issue["plan_version"]) == ("closed", "planned", 2)


def test_second_turn_of_a_fan_out_dispatches_only_the_remaining_items(repo):
    export = resume_to_done(repo, restore_scenario(repo, "retried_fan_out"))
    assert [call.attempt for call in repo.read_worker_calls()] == [2]
    assert export["dispatches"][-1]["request"]["items"] == ["c", "d"]
    assert repo.list_branch_files() == {"README.md", *(f"{item}.txt" for item in "abcd")}


def test_attempt_after_an_escalated_handoff_closes_the_issue(repo):
    export = resume_to_done(repo, restore_scenario(repo, "escalated_handoff"))
    assert [(call.specialist, call.attempt) for call in repo.read_worker_calls()] == [("coder", 2)]
    assert [row["status"] for row in export["issues"]] == ["closed"]


def test_sync_lands_the_stored_conflict_resolution(repo):
    resume_to_done(repo, restore_scenario(repo, "sync_conflict"))
    assert list_calls(repo) == [("reviewer", "")]
    assert repo.read_branch_file("README.md") == "From both"
    assert repo.run_git("rev-parse", "cockpit/r1^2") == repo.run_git("rev-parse", "main")


def test_worker_whose_backoff_has_expired_is_called_without_using_an_attempt(repo):
    resume_to_done(repo, restore_scenario(repo, "backoff"))
    assert [(call.task, call.attempt) for call in repo.read_worker_calls()] == [("a", 1)]


def test_worker_whose_backoff_has_not_expired_is_not_called(repo):
    restore_scenario(repo, "backoff")
    update_stored_rows(get_workspace_directory(repo), "workers", {"until": time.time() + 3600})
    summary = repo.resume_run().summary
    assert list_calls(repo) == []
    assert summary["status"] == "paused"
    assert "- coder: rate limit: Too many requests\n" in summary["detail"]


def test_verified_run_without_changes_still_reports_that_the_goal_was_already_met(repo):
    export = resume_to_done(repo, restore_scenario(repo, "no_change"))
    assert list_calls(repo) == []
    assert export["run"]["detail"].startswith("The goal was already met")


def test_reworded_specialist_file_repeats_no_finished_dispatch(repo):
    """Use the current build throughout: a later release may reword any prompt."""
    specialist_path = ".cockpit/specialists/researcher.md"
    repo.commit_files({specialist_path: RESEARCHER_FILE})
    create_research(repo, "--research")
    earlier_export = repo.export_workspace()
    assert any(row["call"].startswith("research/researcher-") for row in earlier_export["dispatches"][:-1])
    repo.write_files({specialist_path: RESEARCHER_FILE.replace("?\n", "? Be brief.\n")})
    export = resume_to_done(repo, earlier_export)
    assert len(repo.read_worker_calls()) == len(export["dispatches"])
