"""Tests that the findings of a verifier that approves are not lost."""

from harness import WRITE_TASK_FILE_SCRIPT, build_answer_script, make_reviewer, make_step, make_worker


def test_findings_of_an_approving_verifier_reach_the_report(repo):
    answer = build_answer_script({"verdict": "approve", "findings": [{"text": "The cache\nis unbounded"}]})
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT), make_reviewer(answer))
    repo.run_plan(make_step(1), make_step(2))
    section = repo.run_cli("report").stdout.partition("The verifier's findings")[2]
    assert section.strip().startswith("- The cache is unbounded")
