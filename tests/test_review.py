"""Review comments, requests for changes, the subjects of their commits, and applying a run twice."""

import pytest
from harness import build_answer_script, make_reviewer, make_step, make_worker

from cockpit_tui.operations.apply import get_apply_summary
from cockpit_tui.operations.review import create_comment
from cockpit_tui.project import open_project
from cockpit_tui.records.errors import UserError
from cockpit_tui.repo.commit_style import CommitStyle
from cockpit_tui.repo.file_diffs import load_file_diffs
from cockpit_tui.repo.git import Git
from cockpit_tui.screens.review.highlighting import escape_invisible_characters, highlight_line

LONG_GOAL = "Make the importer accept files with a byte order mark, since several customers export them from Excel"


@pytest.mark.parametrize(
    ("action", "options", "expected_subject"),
    [
        (LONG_GOAL, {"proposed_subject": "fix: accept a byte order mark"}, "fix: accept a byte order mark"),
        (LONG_GOAL, {"description": "Support a byte order mark. I ran the tests."}, "feat: support a byte order mark"),
        (LONG_GOAL, {"description": "Done", "step_kind": "bug"}, "fix: update a.py"),
        ("Why is the fee negative?", {"proposed_subject": "fix(fee): clamp the fee"}, "fix: clamp the fee"),
        ("Login crashes without a password", {"proposed_subject": "Reject no password"}, "fix: reject no password"),
        ("Add a cache to\nthe store", {"proposed_subject": "feat: cache"}, "feat: add a cache to the store"),
        ("Handle refunds", {"step_kind": "feature"}, "feat: handle refunds"),
        ("", {"step_kind": "review"}, "fix: update a.py"),
    ],
)
def test_commit_subject_describes_the_change(action, options, expected_subject):
    assert (
        CommitStyle(("feat: add x", "fix: correct y")).format_subject(action, ["a.py"], **options) == expected_subject
    )


async def test_file_diffs_match_each_patch_to_its_path(repo):
    repo.commit_files({"link": "text\n", "old.txt": "a\nb\nc\n", "gone": "-- comment\n"})
    (repo.root / "link").unlink()
    (repo.root / "link").symlink_to("README.md")
    (repo.root / "gone").unlink()
    repo.run_git("mv", "old.txt", "new.txt")
    repo.commit_files({"binary": "\0\0\0", "empty": "", 'z "q"\n.txt': "diff --git a b\n++ x"})
    files = await load_file_diffs(Git.create_with_user_config(repo.root), "HEAD^", "HEAD")
    assert {file.path: (file.status, *file.line_counts) for file in files} == {
        "binary": ("A", 0, 0),
        "empty": ("A", 0, 0),
        "gone": ("D", 0, 1),
        "link": ("T", 1, 1),
        "new.txt": ("R", 0, 0),
        'z "q"\n.txt': ("A", 2, 0),
    }
    assert [(line.text, line.new_number) for line in files[-1].parse_lines() if line.sign == "+"] == [
        ("diff --git a b", 1),
        ("++ x", 2),
    ]


def test_only_the_changed_words_are_marked():
    segments = highlight_line("total = price * 3", "total = price * 2", None, "", "bold")
    assert [segment.text for segment in segments if segment.style.bold] == ["3"]


def test_control_characters_are_displayed_as_escapes():
    assert escape_invisible_characters("a\x1b[2J\u202eb") == r"a\x1b[2J\u202eb"


async def test_comment_on_a_missing_line_is_refused(repo):
    repo.write_config(make_worker("coder", "echo 1 > a.txt"))
    repo.run_plan(make_step(1))
    async with open_project(repo.root) as project:
        for location, message in {"a.txt": "FILE:LINE", "a.tx:1": "Did you mean", "a.txt:2": "no line 2"}.items():
            with pytest.raises(UserError, match=message):
                await create_comment(project, project.get_run("r1"), location, "Why?")


def test_reply_without_a_change_becomes_a_question(repo):
    script = 'if [ "$COCKPIT_TASK" = 1 ]; then echo 1 > a.txt; else echo "It must be 1."; fi'
    repo.write_config(make_worker("coder", script), make_reviewer())
    repo.run_plan(make_step(1))
    repo.run_cli("request-changes", "Why 1?")
    result = repo.resume_run()
    assert result.exit_code == 3 and "It must be 1." in result.summary["detail"]
    assert len(repo.read_worker_calls(task="2")) == 1


async def test_change_to_a_squashed_line_is_counted_and_applied_alone(repo):
    answer = build_answer_script({"summary": "Done", "commit_subject": "fix: count from two"})
    script = f'if [ "$COCKPIT_TASK" = 1 ]; then echo 1 | tee a.txt b.txt; else echo 2 > a.txt; {answer}\nfi'
    repo.write_config(make_worker("coder", script))
    repo.run_plan(make_step(1))
    repo.run_cli("apply", "--squash")
    assert "has been applied" in repo.run_cli("status").stdout
    repo.run_cli("comment", "a.txt:1", "Use two")
    repo.run_cli("request-changes")
    repo.resume_run()
    assert repo.run_git("log", "-1", "--format=%s", "cockpit/r1") == "Count from two"
    async with open_project(repo.root) as project:
        assert not project.get_run("r1").is_applied
        assert (await get_apply_summary(project, project.get_run("r1"))).startswith("1 file changed")
    assert repo.run_cli("apply", "--squash").exit_code == 0
    assert (repo.root / "a.txt").read_text() == "2\n"
