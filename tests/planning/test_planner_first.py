"""The planner's questions and its request for research, and the plan check beside the first tasks."""

import pytest
from fake_workers import (
    CODER_WORKER,
    build_conditional_script,
    build_plan_script,
    build_reject_script,
    count_worker_calls,
    list_called_specialists,
    make_planner,
    make_researcher,
    make_specialist_reviewer,
    run_goal,
)
from harness import APPROVE_SCRIPT, WRITE_TASK_FILE_SCRIPT, build_answer_script, make_step, make_worker, wait_until

from cockpit_tui.queries.plan_order import compute_plan_order
from cockpit_tui.records.answers import PlanAnswer
from cockpit_tui.records.parsing import InvalidAnswerError, parse_answer
from cockpit_tui.records.plan import Plan

QUESTION_SCRIPT = build_answer_script({"questions": [{"text": "Which cache?", "options": ["Redis", "In memory"]}]})
ONE_STEP_SCRIPT = build_plan_script(make_step(1))
WAIT_FOR_RELEASE = 'until [ -e "$NOTES/release" ]; do sleep 0.05; done; '


def test_question_lists_its_options_and_the_answer_reaches_each_brief_once(repo):
    repo.write_config(
        make_planner(build_conditional_script("In memory", ONE_STEP_SCRIPT, QUESTION_SCRIPT)), CODER_WORKER
    )
    assert "cockpit answer i1 'In memory'" in run_goal(repo).summary["detail"]
    assert (repo.resume_run().exit_code, count_worker_calls(repo)) == (3, 1)
    repo.run_cli("answer", "i1", "In memory")
    assert repo.resume_run("--yes").exit_code == 0
    assert [call.brief.count("In memory") for call in repo.read_worker_calls()] == [0, 1, 1]


def test_unattended_planner_is_told_to_decide_its_own_question(repo):
    script = build_conditional_script("decide yourself", ONE_STEP_SCRIPT, QUESTION_SCRIPT)
    repo.write_config(make_planner(script), CODER_WORKER)
    assert run_goal(repo, "--yes").exit_code == 0
    assert "state each assumption" in repo.read_worker_calls()[0].brief


def test_unattended_planner_that_asks_twice_waits_for_the_user(repo):
    repo.write_config(make_planner(QUESTION_SCRIPT), CODER_WORKER)
    assert (run_goal(repo, "--yes").exit_code, count_worker_calls(repo)) == (3, 2)


def test_research_runs_once_although_the_planner_keeps_requesting_it(repo):
    script = build_conditional_script("not available", ONE_STEP_SCRIPT, build_answer_script({"needs_research": True}))
    repo.write_config(make_planner(script), make_researcher("echo A finding"), CODER_WORKER)
    assert run_goal(repo, "--yes").exit_code == 0
    assert list_called_specialists(repo) == [
        "planner",
        *["researcher"] * 4,
        "synthesizer",
        "planner",
        "planner",
        "coder",
    ]


@pytest.mark.parametrize("text", ['{"questions": []}', '{"needs_research": false}', '{"questions": [{"text": " "}]}'])
def test_answer_without_plan_question_or_request_is_invalid(text):
    with pytest.raises(InvalidAnswerError):
        parse_answer(text, PlanAnswer)


def test_plan_may_have_empty_alternative_keys():
    text = '{"objective": "x", "steps": [{"step_id": 1, "action": "a"}], "questions": [], "needs_research": false}'
    assert parse_answer(text, PlanAnswer).plan


def test_tasks_run_beside_the_plan_check_and_a_rejected_draft_lands_nothing(repo):
    checker = WAIT_FOR_RELEASE + build_conditional_script(
        "Do step wrong", build_reject_script("Bad step"), APPROVE_SCRIPT
    )
    planner = build_conditional_script(
        "Bad step", build_plan_script(make_step(1), make_step(2)), build_plan_script(make_step(1), make_step("wrong"))
    )
    repo.write_config(
        make_planner(planner), CODER_WORKER, make_specialist_reviewer(plan_checker=checker) | {"count": 2}
    )
    process = repo.start_cli("--batch", "--json", "--yes", "Add a cache")
    wait_until(lambda: count_worker_calls(repo, specialist="reviewer") == 2)
    wait_until(lambda: repo.run_cli("status").stdout.count("waits for the plan check") == 2)
    assert repo.list_branch_files() == {"README.md"}
    (repo.records_directory / "release").touch()
    assert repo.wait_for_result(process).exit_code == 0
    assert repo.list_branch_files() == {"README.md", "task-1.txt", "task-2.txt"}
    assert count_worker_calls(repo, specialist="coder", task="1") == 1


def test_run_stops_for_approval_of_a_rewrite_while_tasks_of_the_approved_draft_wait(repo):
    checker = WAIT_FOR_RELEASE + build_conditional_script("Do step 3", APPROVE_SCRIPT, build_reject_script("No step 3"))
    steps = [make_step(1), make_step(2)]
    planner = build_conditional_script("No step 3", build_plan_script(*steps, make_step(3)), build_plan_script(*steps))
    coder = make_worker("coder1", f'{WRITE_TASK_FILE_SCRIPT}; touch "$NOTES/release"')
    repo.write_config(make_planner(planner), coder, make_specialist_reviewer(plan_checker=checker))
    process = repo.start_cli("--batch", "--json", "Add a cache")
    wait_until(lambda: count_worker_calls(repo, specialist="plan-checker"))
    assert repo.run_cli("approve").exit_code == 0
    result = repo.wait_for_result(process)
    assert (result.exit_code, repo.list_branch_files()) == (3, {"README.md"})
    assert "Critical path: " in result.stderr
    repo.run_cli("approve")
    assert repo.resume_run().exit_code == 0
    assert count_worker_calls(repo, specialist="coder") == 3


def test_plan_order_serializes_steps_that_share_a_file():
    steps = [make_step("a", files=["x"]), make_step("b", files=["./x"]), make_step("c", "b"), make_step("d")]
    assert compute_plan_order(Plan(objective="x", steps=steps)).waves == {"b": 1, "d": 1, "a": 2, "c": 2}


def test_plan_order_ignores_a_shared_export_list_and_lock_file():
    steps = [make_step(name, files=[f"{name}.py", "__init__.py", "uv.lock"]) for name in "ab"]
    assert compute_plan_order(Plan(objective="x", steps=steps)).waves == {"a": 1, "b": 1}


def test_critical_path_has_the_most_estimated_tokens():
    steps = [make_step(1), make_step(2, 1), make_step(3, 2), make_step(4, 1, estimated_tokens=9000)]
    assert compute_plan_order(Plan(objective="x", steps=steps)).critical_path == ["1", "4"]
