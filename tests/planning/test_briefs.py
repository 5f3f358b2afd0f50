"""The content of each role's brief, and its truncation to a worker's context window."""

import re

from fake_workers import CODER_WORKER
from harness import WRITE_TASK_FILE_SCRIPT, build_answer_script, make_reviewer, make_step, make_worker

from cockpit_tui.records.text import CHARS_PER_TOKEN


def test_brief_has_context_that_fits_window_after_stable_prefix(repo):
    (repo.root / "AGENTS.md").symlink_to("RULES.md")
    repo.commit_files({"RULES.md": "Indent with tabs\n"})
    spec_path = repo.root.parent / "spec.txt"
    spec_path.write_text("The spec begins\n" + "filler\n" * 20_000 + "The spec ends\n")
    context_windows = {"small": 4000, "medium": 200_000, "large": 500_000}
    script = f'{WRITE_TASK_FILE_SCRIPT}; echo "Report of $COCKPIT_TASK"'
    repo.write_config(*(make_worker(name, script, context_window=size) for name, size in context_windows.items()))
    dependents = [make_step(name, 1, assignee=name) for name in context_windows]
    result = repo.run_plan(make_step(1, assignee="medium"), *dependents, flags=["--attach", str(spec_path)])
    assert result.exit_code == 0
    first_brief, small_brief, medium_brief, large_brief = (
        repo.read_worker_calls(task=task_id)[0].brief for task_id in ("1", *context_windows)
    )
    assert len(small_brief) <= 4000 * CHARS_PER_TOKEN * 0.6
    assert "characters left out" in small_brief
    assert "Do step small" in small_brief
    assert "Indent with tabs" in small_brief, "a long attachment must not displace the other sections"
    assert medium_brief.count("filler") == 20_000
    assert "Indent with tabs" in medium_brief
    assert "Report of 1" in medium_brief
    assert large_brief.count("Report of 1") == 1
    assert first_brief.partition("## Your step")[0] == medium_brief.partition("## Reports of the ")[0]


def test_knowledge_and_parent_run_reports_reach_coder_but_not_reviewer(repo):
    knowledge = [{"title": "The parser is generated"}, *({"title": f"Unrelated {index}"} for index in range(20))]
    answer_script = build_answer_script({"summary": "Deferred the lexer", "knowledge": knowledge})
    repo.write_config(make_worker("coder1", f"echo $COCKPIT_RUN > out; {answer_script}"), make_reviewer())
    repo.run_plan(make_step(1))
    assert "parser is generated" not in repo.read_worker_calls(specialist="reviewer")[0].brief

    assert repo.run_plan(make_step(1, action="Fix the parser"), flags=["--from", "r1"]).exit_code == 0
    coder_brief = repo.read_worker_calls(specialist="coder")[-1].brief
    assert "The parser is generated" in coder_brief
    assert coder_brief.count("Unrelated") < 20
    assert "Deferred the lexer" in coder_brief
    assert "Deferred the lexer" not in repo.read_worker_calls(specialist="reviewer")[-1].brief


def test_large_diff_is_reviewed_in_parts_that_each_name_the_test_change(repo):
    repo.commit_files({"tests/test_sum.py": "def test_sum():\n    assert total() == 3\n"})
    script = "rm tests/test_sum.py; seq -f 'line-%g-end' 1500 > big; seq -s , 2000 > wide"
    accepted = [{"id": "tests/test_sum.py", "reason": "It is obsolete"}]
    verdict_script = build_answer_script({"verdict": "approve", "accepted_test_changes": accepted})
    reviewer = make_reviewer(verdict_script, name="reviewer1", context_window=4000, count=2)
    repo.write_config(make_worker("coder1", script), reviewer)
    assert repo.run_plan(make_step(1)).exit_code == 0
    briefs = sorted(
        (call.brief for call in repo.read_worker_calls(worker="reviewer1")),
        key=lambda brief: int(re.search(r"part (\d+)", brief)[1]),
    )
    diff_parts = [re.search(r"```diff\n(.*)\n```", brief, re.DOTALL)[1] for brief in briefs]
    assert "".join(diff_parts).replace("\n", "") == repo.run_git("diff", "main", "cockpit/r1").replace("\n", "")
    for brief in briefs:
        assert len(brief) <= 4000 * CHARS_PER_TOKEN
        assert "tests/test_sum.py::test_sum: no longer runs" in brief


def test_repository_adds_and_replaces_specialists(repo):
    repo.write_files(
        {
            ".cockpit/specialists/translator.md": "---\nrole: coder\n---\nTranslate.",
            ".cockpit/specialists/coder.md": "---\nrole: coder\n---\nRefactor.",
        }
    )
    # The worker "lead" has the name of a built-in specialist.
    repo.write_config(CODER_WORKER, make_worker("lead", WRITE_TASK_FILE_SCRIPT))
    assert repo.run_plan(make_step(1, assignee="translator"), make_step(2, assignee="lead")).exit_code == 0
    assert "## Your role\nTranslate." in repo.read_worker_calls(task="1")[0].brief
    assert "## Your role\nRefactor." in repo.read_worker_calls(task="2", worker="lead", specialist="coder")[0].brief


def test_replacement_specialist_cannot_change_role(repo):
    repo.write_files({".cockpit/specialists/verifier.md": "---\nrole: coder\n---\nFix it yourself."})
    repo.write_config(CODER_WORKER)
    result = repo.run_plan(make_step(1))
    assert result.exit_code == 2
    assert "must be a reviewer" in result.stderr
