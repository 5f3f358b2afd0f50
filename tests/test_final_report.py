import re

from harness import WRITE_TASK_FILE_SCRIPT, make_reviewer, make_step, make_worker


def read_final_report_sections(repo):
    """Return the text of each section of the latest final report, by heading."""
    body = [report for report in repo.export_workspace()["reports"] if report["name"] == "final"][-1]["body"]
    return dict(re.findall(r"^## (.*)\n((?s:.*?))(?=^## |\Z)", body, re.MULTILINE))


def test_report_lists_verifications_reviewers_and_coverage_gaps(repo):
    repo.commit_files({"test_old.py": "def test_good(): pass\ndef test_bad(): assert 0\n"})
    workers = make_worker("coder1", WRITE_TASK_FILE_SCRIPT, vendor="a"), make_reviewer(vendor="b")
    repo.write_config(*workers, checks=["python -m pytest -q"])
    assert repo.run_plan(make_step(1, checks=["ls task-1.txt"]), make_step(2), checks=["ls task-2.txt"]).exit_code == 0
    sections = read_final_report_sections(repo)
    assert "by coder1; reviewed by judge (another vendor); `ls task-1.txt`" in sections["Done"]
    for expected_text in (
        "`python -m pytest -q`",
        "`ls task-2.txt`",
        "judge (another vendor): 2",
        "judge verified the goal",
    ):
        assert expected_text in sections["What was verified"]
    assert "these tasks: 2." in sections["What no check covered"] and "test_bad" in sections["What no check covered"]
    assert "Work that did not land" not in sections


def test_snapshot_of_each_failed_attempt_can_be_checked_out_by_its_reported_ref(repo, tmp_path):
    repo.write_config(
        make_worker("coder1", "echo $COCKPIT_ATTEMPT > bad"), checks=["test ! -e bad"], limits={"attempts": 2}
    )
    assert repo.run_plan(make_step(1)).exit_code == 1
    section = read_final_report_sections(repo)["Work that did not land"]
    refs = re.findall(r"`(refs/\S+)`", section)
    assert len(refs) == 2 and "git worktree add --detach DIRECTORY REF" in section
    for attempt, ref in enumerate(refs, 1):
        repo.run_git("worktree", "add", "--detach", str(tmp_path / f"attempt-{attempt}"), ref)
        assert (tmp_path / f"attempt-{attempt}" / "bad").read_text() == f"{attempt}\n"
