"""Tasks that start on the snapshots of unmerged dependencies."""

import json

import pytest
from harness import APPROVE_SCRIPT, make_reviewer, make_step, make_worker, wait_until
from plan_helpers import build_wait_script, make_per_task_worker

REJECT_SCRIPT = """echo '{"verdict": "reject", "findings": [{"text": "Wrong value"}]}'"""
REWORKED_PARENT_SCRIPT = 'echo "v$COCKPIT_ATTEMPT" > parent.txt'
CHILD_SCRIPT = "echo child > child.txt"
STEPS = make_step("parent"), make_step("child", "parent")


def make_gated_reviewer(accepted_version="v1"):
    """Return a reviewer whose verdict on `parent` waits for the marker `release`, and requires `accepted_version`."""
    return make_reviewer(
        f'if [ "$COCKPIT_TASK" = parent ]; then {build_wait_script("release")}\n'
        f"grep -q {accepted_version} parent.txt || {{ {REJECT_SCRIPT}; exit; }}; fi; {APPROVE_SCRIPT}",
        count=3,
    )


def wait_for_status_text(repo, expected_text):
    wait_until(lambda: repo.read_worker_calls(task="child") and expected_text in repo.run_cli("status").stdout)


def release_review(repo, process):
    (repo.records_directory / "release").touch()
    return repo.wait_for_result(process)


def list_attempts(repo, task, specialist="coder"):
    return [call.attempt for call in repo.read_worker_calls(task=task, specialist=specialist)]


@pytest.fixture
def stacked_process(repo):
    """A run in which `child` is accepted, while `parent` is in a review that will reject its first version."""
    coder = make_per_task_worker({"parent": REWORKED_PARENT_SCRIPT, "child": CHILD_SCRIPT})
    repo.write_config(coder, make_gated_reviewer("v2"))
    process = repo.start_plan(*STEPS)
    wait_for_status_text(repo, "accepted, and waits")
    return process


def test_status_names_the_parent_of_a_stacked_task(repo, stacked_process):
    tasks = json.loads(repo.run_cli("status", "--json").stdout)["tasks"]
    assert [task.get("stacked_on") for task in tasks] == [None, ["parent"]]
    assert "stacked on parent" in repo.run_cli("status").stdout
    assert repo.list_branch_files() == {"README.md"}


def test_review_of_a_stacked_task_covers_only_its_own_change(repo, stacked_process):
    [review] = repo.read_worker_calls(task="child", specialist="reviewer")
    assert "b/child.txt" in review.brief and "b/parent.txt" not in review.brief


def test_kill_and_rework_of_the_parent_repeat_no_dispatch_of_the_dependent(repo, stacked_process):
    stacked_process.kill()
    stacked_process.wait()
    (repo.records_directory / "release").touch()
    assert repo.resume_run().exit_code == 0
    assert (list_attempts(repo, "child"), list_attempts(repo, "child", "reviewer")) == ([1], [1])
    assert repo.read_branch_file("parent.txt") == "v2"
    assert repo.run_git("show", "--format=", "--name-only", "cockpit/r1") == "child.txt"


def test_cancelled_parent_blocks_its_accepted_dependent(repo, stacked_process):
    repo.run_cli("cancel", "parent")
    assert repo.wait_for_result(stacked_process).task_statuses == {"parent": "cancelled", "child": "blocked"}
    assert repo.list_branch_files() == {"README.md"}


def test_check_that_fails_because_of_the_parent_is_repeated_without_a_dispatch(repo):
    coder = make_per_task_worker({"parent": REWORKED_PARENT_SCRIPT, "child": CHILD_SCRIPT})
    repo.write_config(coder, make_gated_reviewer("v2"))
    process = repo.start_plan(make_step("parent"), make_step("child", "parent", checks=["grep -q v2 parent.txt"]))
    wait_for_status_text(repo, "rejected, and waits")
    assert release_review(repo, process).exit_code == 0
    assert list_attempts(repo, "child") == [1]


def test_dependent_that_the_rework_breaks_goes_back_to_a_worker_and_uses_no_attempt(repo):
    coder = make_per_task_worker({"parent": REWORKED_PARENT_SCRIPT, "child": "cp parent.txt child.txt"})
    repo.write_config(coder, make_gated_reviewer("v2"))
    process = repo.start_plan(make_step("parent"), make_step("child", "parent", checks=["cmp parent.txt child.txt"]))
    wait_for_status_text(repo, "accepted, and waits")
    assert release_review(repo, process).exit_code == 0
    assert (list_attempts(repo, "child"), repo.read_branch_file("child.txt")) == ([1, 1], "v2")


def test_failure_of_a_dependent_uses_an_attempt_once_its_parent_lands_unchanged(repo):
    coder = make_per_task_worker({"parent": REWORKED_PARENT_SCRIPT, "child": CHILD_SCRIPT})
    repo.write_config(coder, make_gated_reviewer(), limits={"attempts": 1})
    process = repo.start_plan(make_step("parent"), make_step("child", "parent", checks=["false"]))
    wait_for_status_text(repo, "rejected, and waits")
    assert release_review(repo, process).task_statuses == {"parent": "done", "child": "failed"}
    assert list_attempts(repo, "child") == [1]


def test_task_with_two_unmerged_parents_starts_on_their_merge(repo):
    scripts = {"a": "echo a > a.txt", "b": "echo b > b.txt", "child": 'cat a.txt b.txt > c.txt; touch "$NOTES/release"'}
    reviewer = make_reviewer(f"{build_wait_script('release')}; {APPROVE_SCRIPT}", count=3)
    repo.write_config(make_per_task_worker(scripts), reviewer)
    assert repo.run_plan(make_step("a"), make_step("b"), make_step("child", "a", "b")).exit_code == 0
    assert repo.read_branch_file("c.txt") == "a\nb"


@pytest.mark.parametrize(
    "settings", [{"count": 1}, {"count": 4, "pass_env": ["DATABASE_URL"]}], ids=["only-seat", "own-pass-env"]
)
def test_dependent_waits_for_the_merge_if_no_seat_may_take_stacked_work(repo, settings):
    script = f'if [ "$COCKPIT_ROLE" = coder ]; then touch "$COCKPIT_TASK.txt"; else {APPROVE_SCRIPT}; fi'
    repo.write_config(make_worker("agent", script, roles=("coder", "reviewer"), **settings))
    assert repo.run_plan(*STEPS).exit_code == 0
    dispatch = next(row for row in repo.export_workspace()["dispatches"] if row["task"] == "child")
    assert dispatch["request"]["start"]["base"] == repo.run_git("rev-parse", "cockpit/r1^")


def test_tasks_that_conflict_in_one_file_need_one_resolution_each(repo):
    script = 'mkdir -p deps; touch "deps/$COCKPIT_TASK"; echo deps/* > deps.lock'
    repo.write_config(make_worker("agent", script, count=5))
    assert repo.run_plan(*(make_step(key, files=[f"deps/{key}", "deps.lock"]) for key in "abcde")).exit_code == 0
    assert len(repo.read_worker_calls()) <= 9


def run_export_plan(repo, line, check="true"):
    """Run three tasks that all start on the base, and append `line` to an export list. Return their dispatches."""
    repo.commit_files({"pkg/__init__.py": "from .base import base\n"})
    barrier = "; ".join(map(build_wait_script, "abc"))
    append = f'touch "$NOTES/$COCKPIT_TASK" "pkg/$COCKPIT_TASK.py"; {barrier}; echo "{line}" >> pkg/__init__.py'
    resolve = "lines=$(grep -v '^[<=>]' pkg/__init__.py | sort); echo \"$lines\" > pkg/__init__.py"
    script = f'if [ -e "pkg/$COCKPIT_TASK.py" ]; then {resolve}; else {append}; fi'
    repo.write_config(make_worker("agent", script, count=3), checks=[check], limits={"attempts": 1})
    result = repo.run_plan(*(make_step(key, files=[f"pkg/{key}.py", "pkg/__init__.py"]) for key in "abc"))
    assert result.exit_code == 0, result.stderr
    assert len(set(repo.read_branch_file("pkg/__init__.py").splitlines())) == 4
    return repo.read_worker_calls()


def test_entries_that_tasks_add_to_an_export_list_merge_without_a_dispatch(repo):
    assert len(run_export_plan(repo, "from .$COCKPIT_TASK import $COCKPIT_TASK")) == 3


def test_other_statements_in_an_export_list_are_resolved_by_a_worker(repo):
    assert len(run_export_plan(repo, "value = '$COCKPIT_TASK'")) == 5


def test_merged_export_list_that_fails_a_check_uses_no_attempt(repo):
    # One appended line passes. More pass only when sorted, which moves them before the base's line.
    check = "test $(grep -c . pkg/__init__.py) -le 2 || sort -c pkg/__init__.py"
    assert len(run_export_plan(repo, "from .a_$COCKPIT_TASK import $COCKPIT_TASK", check)) == 5
