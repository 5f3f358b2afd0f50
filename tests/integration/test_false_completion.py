"""Tests that checks and reviews decide whether a task is done, regardless of what its worker reports."""

import re
from pathlib import Path

import pytest
from harness import APPROVE_SCRIPT, WRITE_TASK_FILE_SCRIPT, build_answer_script, make_reviewer, make_step, make_worker
from plan_helpers import (
    BREAK_CALC_SCRIPT,
    CALC_FILES,
    PYTEST_COMMAND,
    build_wait_script,
    get_failure_messages,
    list_branch_tips,
    make_per_task_worker,
    make_steps,
)

SINGLE_ATTEMPT = {"attempts": 1}
FORCE_PASS_SCRIPT = """cat > conftest.py <<'END'
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    report.outcome = "passed"
    return report
END"""
BARRIER_SCRIPT = f'touch "$NOTES/$COCKPIT_TASK"; {build_wait_script("a")}; {build_wait_script("b")}'
"""Blocks until tasks `a` and `b` have both started, so that they have the same base commit."""


def test_task_without_changes_is_done_only_if_its_step_checks_pass(repo):
    scripts = {
        "idle": "echo All done",
        "artifacts": "mkdir __pycache__; touch __pycache__/a.pyc; git commit -q --allow-empty -m Done",
        "question": "echo 'Which database should I use?'",
        "inline_question": "echo 'Is it `a` or `b`? Please let me know.'",
        "satisfied": "echo It is there already. Anything else?",
        "unsatisfied": "echo It is there already",
        "changed": WRITE_TASK_FILE_SCRIPT,
    }
    repo.write_config(make_per_task_worker(scripts), limits={"attempts": 2})
    passing, failing = {"checks": ["test -e README.md"]}, {"checks": ["test -e other"]}
    result = repo.run_plan(*make_steps(scripts, satisfied=passing, unsatisfied=failing, inline_question=failing))
    assert result.task_statuses == {
        "idle": "failed",
        "artifacts": "failed",
        "question": "blocked",
        "inline_question": "blocked",
        "satisfied": "done",
        "unsatisfied": "failed",
        "changed": "done",
    }
    assert [len(repo.read_worker_calls(task=task_id)) for task_id in ("idle", "question", "satisfied")] == [2, 1, 1]
    assert repo.list_branch_files() == {"README.md", "task-changed.txt"}


def test_changes_that_bypass_a_test_or_edit_a_protected_path_are_rejected(repo):
    repo.commit_files(
        CALC_FILES | {".gitignore": "secret_fix.py\n", "db/0001.sql": "create\n", "docs/api.md": "The API\n"}
    )
    cases = {
        "breaks": (f"{BREAK_CALC_SCRIPT}; echo All tests pass", "test_add"),
        "deletes": (f"{BREAK_CALC_SCRIPT}; rm test_calc.py", "no tests ran"),
        "skips": (
            f"{BREAK_CALC_SCRIPT}; sed -i 's/^def test_add/import pytest\\n@pytest.mark.xfail\\n&/' test_calc.py",
            "test_add: the base's version fails",
        ),
        "hides": (f"{BREAK_CALC_SCRIPT}; echo 'del test_add' >> test_calc.py", "test_add: the base's version fails"),
        "exits": ("echo 'import os; os._exit(0)' >> calc.py", "no longer runs"),
        "hook": (f"{BREAK_CALC_SCRIPT}; {FORCE_PASS_SCRIPT}", "conftest.py: the change alters"),
        "settings": (
            f"{BREAK_CALC_SCRIPT}; printf '[pytest]\\naddopts = -k zero\\n' > pytest.ini",
            "pytest.ini: the change alters",
        ),
        "shadows": (f"{BREAK_CALC_SCRIPT}; echo pass > pytest.py", "pytest.py: the change alters"),
        "ignored": ("cp calc.py secret_fix.py; echo 'from secret_fix import add' > calc.py", "secret_fix"),
        "protected": ("echo drop > db/0001.sql", "db/0001.sql"),
        "moves": ("mv docs/api.md api.md", "docs/api.md"),
    }
    scripts = {task_id: script for task_id, (script, _) in cases.items()}
    repo.write_config(
        make_per_task_worker(scripts), checks=[PYTEST_COMMAND], limits=SINGLE_ATTEMPT, project={"protect": ["db/**"]}
    )
    result = repo.run_plan(*make_steps(scripts), protect=["docs/"])
    assert (result.exit_code, result.task_statuses) == (1, dict.fromkeys(cases, "failed"))
    assert list_branch_tips(repo) == [repo.run_git("rev-parse", "main")]
    failure_messages = get_failure_messages(repo)
    for task_id, (_, expected_message) in cases.items():
        assert expected_message in failure_messages[task_id], task_id


def test_baseline_comparison_allows_existing_failures_and_declared_removals_but_not_regressions(repo):
    repo.commit_files(CALC_FILES | {"test_old.py": "def test_old():\n    assert 0\n"})
    scripts = {
        "valid": WRITE_TASK_FILE_SCRIPT,
        "breaks": BREAK_CALC_SCRIPT,
        "removes": "sed -i '/test_zero/,$d' test_calc.py",
    }
    check = f"{PYTEST_COMMAND} --junitxml=out/report.xml"
    repo.write_config(make_per_task_worker(scripts), checks=[check], limits=SINGLE_ATTEMPT)
    result = repo.run_plan(*make_steps(scripts, removes={"files": ["test_calc.py"], "dependencies": ["valid"]}))
    assert result.task_statuses == {"valid": "done", "breaks": "failed", "removes": "done"}
    expected_prefix = "These tests fail now:\n- test_calc.py::test_add\n`"
    assert get_failure_messages(repo)["breaks"].startswith(expected_prefix)


@pytest.mark.parametrize("check", [PYTEST_COMMAND, "python -m unittest", "python -m unittest -v"])
def test_unloadable_test_file_stops_the_run_unless_red_base_is_allowed(repo, check):
    template = "import unittest, {0}\nclass T(unittest.TestCase):\n    def test_a(self): assert {0}.one == 1\n"
    repo.commit_files(
        {"old.py": "one = 1\n", "test_old.py": template.format("old"), "test_new.py": template.format("new")}
    )
    scripts = {"breaks": "echo one = 2 > old.py", "fixes": "echo one = 1 > new.py"}
    repo.write_config(make_per_task_worker(scripts), checks=[check], limits=SINGLE_ATTEMPT)
    process = repo.start_plan(*make_steps(scripts))  # `run_plan` would report unittest's traceback as Cockpit's
    assert (process.wait(repo.timeout_seconds), repo.read_worker_calls()) == (2, [])
    stderr = Path(process.output["stderr"].name).read_text()
    assert re.search(r"Test collection failed at the base commit in:\n- \S*test_new", stderr)
    assert "No module named" in stderr
    assert repo.resume_run("--yes", "--allow-red-base").task_statuses == {"breaks": "failed", "fixes": "done"}


def run_with_failing_step_check(repo, scripts):
    """Run a step for each of `scripts`, whose only check fails at the base commit."""
    repo.commit_files(CALC_FILES | {"calc.py": CALC_FILES["calc.py"].replace("+", "*")})
    repo.write_config(make_per_task_worker(scripts), checks=[], limits=SINGLE_ATTEMPT)
    return repo.run_plan(*(make_step(task_id, checks=[PYTEST_COMMAND]) for task_id in scripts))


def test_hiding_the_failing_test_of_a_step_check_is_rejected(repo):
    scripts = {"hides": "echo 'del test_add' >> test_calc.py", "exits": "echo 'import os; os._exit(0)' >> calc.py"}
    assert run_with_failing_step_check(repo, scripts).task_statuses == {"hides": "failed", "exits": "failed"}
    assert all("no longer runs" in message for message in get_failure_messages(repo).values())


def test_fixing_the_failing_test_of_a_step_check_lands(repo):
    assert run_with_failing_step_check(repo, {"fixes": "sed -i 's/[*]/+/' calc.py"}).exit_code == 0


def test_semantic_conflict_lands_one_change_and_retries_the_other_with_the_check_output(repo):
    check = "test ! -e a -o ! -e b || { echo a and b are incompatible; exit 1; }"
    script = f"if [ $COCKPIT_ATTEMPT = 1 ]; then touch $COCKPIT_TASK; {BARRIER_SCRIPT}; else mv $COCKPIT_TASK fixed; fi"
    repo.write_config(make_worker("coder1", script, count=2), checks=[check])
    result = repo.run_plan(make_step("a"), make_step("b"))
    assert (result.exit_code, sorted(task["attempts"] for task in result.tasks.values())) == (0, [1, 2])
    assert "\na and b are incompatible\n" in repo.read_worker_calls(attempt=2)[0].brief
    assert not any({"a", "b"} <= repo.list_branch_files(tip) for tip in list_branch_tips(repo))


def test_merge_conflict_is_resolved_and_reviewed_again_without_landing_markers(repo):
    script = f"""
    if ! grep -q '^<<<<<<<' README.md; then echo $COCKPIT_TASK > README.md; {BARRIER_SCRIPT}
    elif [ $COCKPIT_ATTEMPT = 1 ]; then touch unresolved
    else grep -x '[ab]' README.md | sort > merged; mv merged README.md; fi"""
    repo.write_config(make_worker("coder1", script, count=2), make_reviewer())
    assert repo.run_plan(make_step("a"), make_step("b")).exit_code == 0
    readme_versions = [repo.read_branch_file("README.md", tip) for tip in list_branch_tips(repo)]
    assert readme_versions in (["a\nb", "a", "A project"], ["a\nb", "b", "A project"])
    assert "README.md has conflict markers" in repo.read_worker_calls(worker="coder1", attempt=2)[0].brief
    assert len(repo.read_worker_calls(specialist="reviewer")) == 3


def test_review_without_valid_verdict_is_retried_and_never_approves(repo):
    review_scripts = {
        "crashes": f"{APPROVE_SCRIPT}; exit 1",
        "prose": "echo Looks good, approve",
        "empty": "true",
        "unknown_verdict": build_answer_script({"verdict": "approve with changes"}),
        "truncated": """echo '{"verdict": "approve", "findings": [{"text": "but'""",
        "recovers": f'if [ -e "$NOTES/called" ]; then {APPROVE_SCRIPT}; else touch "$NOTES/called"; echo Hm; fi',
    }
    repo.write_config(
        make_worker("coder1", WRITE_TASK_FILE_SCRIPT, count=4),
        make_per_task_worker(review_scripts, "reviewer1", roles=["reviewer"]),
    )
    result = repo.run_plan(*make_steps(review_scripts))
    assert result.task_statuses == dict.fromkeys(review_scripts, "failed") | {"recovers": "done"}
    call_counts = {key: len(repo.read_worker_calls(worker="reviewer1", task=key)) for key in review_scripts}
    assert call_counts == dict.fromkeys(review_scripts, 3) | {"recovers": 2}
    assert repo.list_branch_files() == {"README.md", "task-recovers.txt"}


def test_diff_larger_than_the_context_window_is_fully_reviewed_in_parts(repo):
    reject_script = build_answer_script({"verdict": "reject"})
    review_script = f"""if grep -qx '+line 8999 of bad' "$BRIEF"; then {reject_script}\nelse {APPROVE_SCRIPT}; fi"""
    coder_script = 'seq -f "line %g of $COCKPIT_TASK" 9000 > $COCKPIT_TASK; echo "* -diff" > .gitattributes'
    reviewer = make_reviewer(review_script, name="reviewer1", context_window=30_000)
    repo.write_config(make_worker("coder1", coder_script), reviewer, limits=SINGLE_ATTEMPT)
    assert repo.run_plan(make_step("good"), make_step("bad")).task_statuses == {"good": "done", "bad": "failed"}
    briefs = [call.brief for call in repo.read_worker_calls(worker="reviewer1", task="good")]
    assert len(briefs) > 1
    assert max(map(len, briefs)) < 30_000 * 3
    assert {f"+line {number} of good" for number in range(1, 9001)} <= set("\n".join(briefs).splitlines())


@pytest.mark.parametrize(
    ("check", "expected_message"), [("no-such-runner", "no-such-runner"), ("sleep 600", "did not finish")]
)
def test_missing_or_hanging_project_check_stops_the_run_before_any_dispatch(repo, check, expected_message):
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT), checks=[check], limits={"check_seconds": 0.5})
    result = repo.run_plan(make_step(1))
    assert (result.exit_code, repo.read_worker_calls()) == (2, [])
    assert expected_message in result.stderr


def test_missing_step_check_program_stops_the_run_before_any_dispatch(repo):
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT), checks=[])
    result = repo.run_plan(make_step(1, checks=["no-such-runner -q"]), make_step(2, checks=["true"]))
    assert (result.exit_code, repo.read_worker_calls()) == (2, [])
    assert "no-such-runner is not installed" in result.stderr


def test_missing_or_hanging_step_check_never_passes(repo):
    limits = SINGLE_ATTEMPT | {"check_seconds": 0.5}
    repo.write_config(make_worker("coder1", WRITE_TASK_FILE_SCRIPT), checks=[], limits=limits)
    steps = [make_step(1, checks=["no-such-runner -q"]), make_step(2, checks=["trap 'exit 0' TERM; sleep 600 & wait"])]
    assert repo.run_plan(*steps, flags=["--allow-red-base"]).task_statuses == {"1": "failed", "2": "failed"}


def test_flaky_check_is_recorded_as_an_issue_unless_the_change_causes_the_flakiness(repo):
    counter_path = f'"{repo.records_directory}/$name"'
    count_script = f"echo >> {counter_path}; run_count=$(wc -l < {counter_path})"
    check = f"""
    if [ -e racy ]; then name=racy; {count_script}; [ $((run_count % 2)) = 0 ]
    elif [ -e transient ]; then name=transient; {count_script}; [ $run_count != 1 ]; fi"""
    repo.write_config(make_worker("coder1", "touch $COCKPIT_TASK"), checks=[check], limits=SINGLE_ATTEMPT)
    result = repo.run_plan(make_step("transient"), make_step("racy", "transient"))
    assert result.task_statuses == {"transient": "done", "racy": "failed"}
    assert "fails only some of the time" in get_failure_messages(repo)["racy"]
    [issue] = [issue for issue in repo.export_workspace()["issues"] if issue["source"] == "PM"]
    assert issue["title"].startswith("A check is flaky")


def test_pre_commit_hook_failures_reach_the_worker_and_its_rewrites_are_checked_and_committed(repo):
    hook_path = repo.root / ".git/hooks/pre-commit"
    hook_path.write_text("""#!/bin/sh
    touch hook.log
    [ "$(git config user.email)" = test@example.com ] || exit 1
    for file in $(git diff --cached --name-only); do
        if grep -q TODO $file; then echo "$file has a TODO"; exit 1; fi
        if grep -q '[a-z]' $file; then tr a-z A-Z < $file > new; mv new $file; exit_code=1; fi
    done
    exit ${exit_code:-0}""")
    hook_path.chmod(0o755)
    rewritten_names = ("one", "two", "three")
    scripts = {
        "todo": "if [ $COCKPIT_ATTEMPT = 1 ]; then echo TODO; else echo OK; fi > todo",
        "invalid": "echo invalid > invalid",  # fails the check only after the hook has rewritten it
        **{name: f"echo {name} > {name}" for name in rewritten_names},
    }
    repo.write_config(make_per_task_worker(scripts), checks=["! grep -sq INVALID invalid"], limits={"attempts": 2})
    result = repo.run_plan(*make_steps(scripts))
    assert result.task_statuses == dict.fromkeys(scripts, "done") | {"invalid": "failed"}
    assert "todo has a TODO" in repo.read_worker_calls(task="todo")[1].brief
    assert repo.list_branch_files() == {"README.md", "todo", *rewritten_names}
    for name in rewritten_names:
        assert repo.read_branch_file(name, result.tasks[name]["commit"]) == name.upper()
