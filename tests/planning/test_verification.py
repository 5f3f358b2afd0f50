"""The dispatches that verify a goal, and the repairs that follow."""

import pytest
from fake_workers import (
    CODER_WORKER,
    build_conditional_script,
    build_reject_script,
    count_worker_calls,
    list_called_specialists,
    make_planner,
    make_specialist_reviewer,
)
from harness import APPROVE_SCRIPT, WRITE_TASK_FILE_SCRIPT, build_answer_script, make_reviewer, make_step, make_worker

from cockpit_tui.pm.planning.finding_groups import group_findings


def write_early_verification_config(repo, last_review_script):
    """Configure a review of task 2 that waits for the verifier, and then runs `last_review_script`."""
    review_script = f"""if [ $COCKPIT_TASK = 1 ]; then {APPROVE_SCRIPT}
    else until [ -e "$NOTES/verified" ]; do sleep 0.05; done; {last_review_script}
    fi"""
    verifier_script = f'cat task-1.txt task-2.txt && touch "$NOTES/verified" && {APPROVE_SCRIPT}'
    coder_script = build_conditional_script("Too short", "touch reworked", WRITE_TASK_FILE_SCRIPT)
    reviewer = make_specialist_reviewer(reviewer=review_script, verifier=verifier_script) | {"count": 3}
    repo.write_config(make_worker("coder1", coder_script), reviewer)


def test_verdict_from_before_the_last_review_stands_if_its_tree_lands(repo):
    write_early_verification_config(repo, APPROVE_SCRIPT)
    assert repo.run_plan(make_step(1), make_step(2)).exit_code == 0
    assert list_called_specialists(repo, task="") == ["verifier"]


def test_stale_verdict_is_followed_by_a_verification_of_what_changed(repo):
    write_early_verification_config(
        repo, f"if [ -e reworked ]; then {APPROVE_SCRIPT}; else {build_reject_script('Too short')}\nfi"
    )
    assert repo.run_plan(make_step(1), make_step(2)).exit_code == 0
    _, second_call = repo.read_worker_calls(specialist="verifier")
    changes = second_call.brief.partition("What has changed since then")[2]
    assert "reworked" in changes
    assert "task-2.txt" not in changes


@pytest.mark.parametrize(
    ("line_count", "expected_specialists"), [(1, ["verifier"]), (1001, ["auditor", "integration-checker", "verifier"])]
)
def test_only_a_large_change_gets_separate_auditors(repo, line_count, expected_specialists):
    repo.write_config(make_worker("coder1", f"seq {line_count} > $COCKPIT_TASK.html"), make_reviewer())
    assert repo.run_plan(make_step(1), make_step(2)).exit_code == 0
    assert sorted(list_called_specialists(repo, task="")) == expected_specialists
    assert sum("reachable by keyboard" in call.brief for call in repo.read_worker_calls()) == 1


def test_non_blocking_issue_goes_to_the_verifier_with_no_triage(repo):
    answer_script = build_answer_script({"summary": "ok", "issues": [{"title": "A leak", "body": "In the pool"}]})
    coder = make_worker("coder1", f"{WRITE_TASK_FILE_SCRIPT}; {answer_script}")
    repo.write_config(make_planner("exit 1"), coder, make_reviewer())
    assert repo.run_plan(make_step(1), make_step(2)).exit_code == 0
    assert count_worker_calls(repo, worker="planner1") == 0
    assert "In the pool" in repo.read_worker_calls(specialist="verifier")[0].brief


def test_repair_needs_no_approval_and_may_find_its_gap_closed(repo):
    verifier_script = build_conditional_script("The last verification", APPROVE_SCRIPT, build_reject_script("A gap"))
    coder = make_worker("coder1", f"[ $COCKPIT_TASK = fix-1 ] || {WRITE_TASK_FILE_SCRIPT}")
    repo.write_config(coder, make_specialist_reviewer(verifier=verifier_script))
    repo.run_cli("--batch", "--plan", repo.write_plan(make_step(1), make_step(2)))
    repo.run_cli("approve")
    assert repo.resume_run().exit_code == 0
    assert (count_worker_calls(repo, task="fix-1"), count_worker_calls(repo, specialist="verifier")) == (1, 2)


def test_follow_up_reviewer_gets_the_earlier_constraints(repo):
    repo.write_config(CODER_WORKER, make_reviewer())
    repo.run_plan(make_step(1), constraints=["Keep the old format"])
    assert repo.run_plan(make_step(2), flags=["--from", "r1"]).exit_code == 0
    assert [call.brief.count("Keep the old format") for call in repo.read_worker_calls(task="2")] == [1, 1]


@pytest.mark.parametrize(
    ("findings", "expected_group_sizes"),
    [
        (["In a.py", "In src/b.py", "Also a.py."], [1, 2]),
        (["In a.py", "In b.py", "Between a.py and b.py"], [3]),
        (["In a.py", "In b.py", "The constant is wrong"], [3]),
    ],
)
def test_findings_are_merged_unless_they_name_different_files(findings, expected_group_sizes):
    assert sorted(map(len, group_findings(findings, ["a.py", "src/b.py"]))) == expected_group_sizes
