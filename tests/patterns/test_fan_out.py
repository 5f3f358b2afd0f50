"""The `fan_out` pattern verifies each item, regardless of what its workers report."""

import pytest
from harness import make_step, wait_until
from pattern_helpers import (
    count_finished_dispatches,
    make_specialist_worker,
    read_report,
    read_table_rows,
    run_pattern_step,
)

REPORT_ALL_ITEMS_SCRIPT = """printf '{"summary": "All done", "items": ['; separator=; while read -r item; do
printf '%s{"item": "%s", "result": "%s"}' "$separator" "$item" "$(print_result "$item")"; separator=,
done < "$COCKPIT_ITEMS"; echo ']}'"""
"""Reports a result for every item. The calling script defines `print_result ITEM`."""
LOG_ITEMS_SCRIPT = 'cat "$COCKPIT_ITEMS" >> "$NOTES/items-$COCKPIT_TASK"; '
WRITE_OUTPUTS_SCRIPT = 'while read -r item; do echo output > "./$item.out"; done'
OUTPUT_EXISTS_CHECK = 'test -f "./$COCKPIT_ITEM.out"'


def make_fan_out_step(step_id=1, items="abcd", batch=2, **fields):
    return make_step(step_id, pattern="fan_out", items=list(items), batch=batch, **fields)


def read_dispatched_items(repo):
    """Return the items that task 1 dispatched, once per dispatch."""
    return (repo.records_directory / "items-1").read_text().splitlines()


@pytest.mark.parametrize(("item_count", "kill"), [(50, False), (10, True)])
def test_all_items_complete_when_worker_reports_items_it_skipped(repo, item_count, kill):
    items = [f"src/{index}.py" for index in range(item_count)]
    repo.commit_files(dict.fromkeys(items, ""))
    coder_script = f"""print_result() {{ echo done; }}
    head -2 "$COCKPIT_ITEMS" | {WRITE_OUTPUTS_SCRIPT}; {REPORT_ALL_ITEMS_SCRIPT}"""
    repo.write_config(make_specialist_worker(coder=coder_script), limits={"attempts": 1})
    step = make_step(1, pattern="fan_out", items_glob="src/*.py", batch=5, item_check=OUTPUT_EXISTS_CHECK)
    result = run_pattern_step(repo, step, kill, kill_point=("coder", "Why these items failed"))
    assert (result.exit_code, result.tasks["1"]["attempts"]) == (0, 1)
    assert {path for path in repo.list_branch_files() if path.endswith(".out")} == {f"{item}.out" for item in items}
    assert repo.run_git("rev-list", "--count", "main..cockpit/r1") == "1"
    report = read_report(repo)
    assert all(f"- {item}: " in report for item in items)
    assert f"{item_count} of {item_count} items" in report
    assert count_finished_dispatches(repo)["coder"] <= item_count // 2 + 2


def test_items_with_empty_or_rejected_results_are_dispatched_again(repo):
    result_function = """print_result() { dispatch_count=$(grep -cx "$1" "$NOTES/items-1"); case "$1$dispatch_count" in
    h1.py1|h4.py1) echo " ";; h10.py1) echo incorrect;; *) echo "$1 checks the token";; esac; }; """
    repo.write_config(
        make_specialist_worker(
            researcher=LOG_ITEMS_SCRIPT + result_function + REPORT_ALL_ITEMS_SCRIPT,
            reviewer="""if brief_contains "h10.py: incorrect"; then print_rejection "h10.py was not read"
            else print_approval; fi""",
            synthesizer="echo Every handler is guarded",
        )
    )
    items = ["h1.py", "h2.py", "h3.py", "h4.py", "h10.py", "h1"]
    result = repo.run_plan(make_fan_out_step(items=items, batch=3, assignee="researcher"))
    assert (result.exit_code, result.tasks["1"]["attempts"], repo.list_branch_files()) == (0, 1, {"README.md"})
    assert sorted(read_dispatched_items(repo)) == sorted([*items, "h1.py", "h4.py", "h10.py"])
    report = read_report(repo)
    assert all(f"- {item}: {item} checks the token" in report for item in items)
    assert "Every handler is guarded" in report
    assert "incorrect" not in report


def test_incomplete_fan_out_lands_nothing_and_retry_keeps_completed_items(repo):
    coder_script = f"""{LOG_ITEMS_SCRIPT}
    if [ -e "$NOTES/fixed" ]; then cat; else grep -vx c; fi < "$COCKPIT_ITEMS" | {WRITE_OUTPUTS_SCRIPT}"""
    repo.write_config(make_specialist_worker(coder=coder_script), limits={"attempts": 2, "replans": 0})
    result = repo.run_plan(make_fan_out_step(item_check=OUTPUT_EXISTS_CHECK))
    assert (result.exit_code, result.tasks["1"]["attempts"], repo.list_branch_files()) == (1, 2, {"README.md"})
    assert "3 of 4 items" in read_report(repo)
    assert "## Not done\n- c: " in read_report(repo)
    assert read_table_rows(repo, "tasks")[0]["detail"].startswith("3 of 4 items are done. Not done: c.")

    (repo.records_directory / "fixed").touch()
    assert repo.run_cli("retry", "1").exit_code == 0
    assert repo.resume_run().exit_code == 0
    assert repo.list_branch_files() == {"README.md", "a.out", "b.out", "c.out", "d.out"}
    assert sorted(read_dispatched_items(repo)) == list("abccccd")


def test_retry_after_cancel_keeps_completed_batches(repo):
    repo.write_config(make_specialist_worker(coder=f'{LOG_ITEMS_SCRIPT} {WRITE_OUTPUTS_SCRIPT} < "$COCKPIT_ITEMS"'))
    (repo.records_directory / "breakpoint").write_text("coder\nslow-item")
    process = repo.start_plan(make_fan_out_step(items=["a", "b", "slow-item"], item_check=OUTPUT_EXISTS_CHECK))
    wait_until((repo.records_directory / "breakpoint-reached").exists)
    wait_until(lambda: read_table_rows(repo, "tasks")[0]["pattern_state"].get("results"))
    assert repo.run_cli("cancel", "1").exit_code == 0
    assert repo.wait_for_result(process).exit_code == 1

    (repo.records_directory / "breakpoint").unlink()
    assert repo.run_cli("retry", "1").exit_code == 0
    assert repo.resume_run().exit_code == 0
    assert read_dispatched_items(repo) == ["a", "b", "slow-item"]
    assert {"a.out", "slow-item.out"} <= repo.list_branch_files()


def test_fan_out_lands_only_if_every_item_is_verified_in_edge_cases(repo):
    """Each step is one edge case. They share a run, because starting Cockpit is slow."""
    special_items = ["$(touch injected)", "-rf", 'it\'s "so"', "a; b", "한글"]
    coder_script = f"""case $COCKPIT_TASK in
    special_characters) {WRITE_OUTPUTS_SCRIPT} < "$COCKPIT_ITEMS";;
    conflict) cat "$COCKPIT_ITEMS" >> list;;
    regression) item=$(cat "$COCKPIT_ITEMS"); echo "$item" | {WRITE_OUTPUTS_SCRIPT}
        [ $item = x ] || touch defect; [ $item = y ] || rm -f defect;;
    crash) exit 1;;
    unreported) touch "$(head -1 "$COCKPIT_ITEMS").new"; echo All done;;
    step_check) {WRITE_OUTPUTS_SCRIPT} < "$COCKPIT_ITEMS"; if brief_contains "was not accepted"; then touch fixed; fi;;
    esac"""
    regression_check = f'{OUTPUT_EXISTS_CHECK} && {{ [ "$COCKPIT_ITEM" = y ] || [ ! -e defect ]; }}'
    repo.write_config(make_specialist_worker(coder=coder_script), limits={"attempts": 2, "replans": 0})
    result = repo.run_plan(
        make_fan_out_step("special_characters", special_items, item_check=OUTPUT_EXISTS_CHECK),
        make_fan_out_step("conflict", item_check='grep -qx "$COCKPIT_ITEM" list'),
        make_fan_out_step("regression", "xy", batch=1, item_check=regression_check),
        make_fan_out_step("crash", "a", item_check="true"),
        make_fan_out_step("unreported", "a"),
        make_fan_out_step("step_check", "pq", item_check=OUTPUT_EXISTS_CHECK, checks=["test -e fixed"]),
        make_step("empty_glob", pattern="fan_out", items_glob="*.rs", item_check="true"),
    )
    incomplete_task_ids = {task_id for task_id, status in result.task_statuses.items() if status != "done"}
    assert incomplete_task_ids == {"crash", "unreported", "empty_glob"}
    expected_outputs = {f"{item}.out" for item in [*special_items, *"xypq"]}
    assert repo.list_branch_files() == {"README.md", "list", "fixed", *expected_outputs}
    assert sorted(repo.read_branch_file("list").split()) == list("abcd")
    assert [result.tasks[task_id]["attempts"] for task_id in ("conflict", "regression", "step_check")] == [1, 1, 2]
    assert "matches no tracked file" in read_table_rows(repo, "tasks", key="empty_glob")[0]["detail"]


def test_item_broken_by_concurrent_task_is_fixed_before_landing(repo):
    coder_script = f"""if [ $COCKPIT_TASK = 2 ]; then
        until [ -e "$NOTES/review-started" ]; do sleep 0.05; done; touch defect
    else {WRITE_OUTPUTS_SCRIPT} < "$COCKPIT_ITEMS"; rm -f defect; fi"""
    reviewer_script = """if [ $COCKPIT_TASK = 1 ]; then touch "$NOTES/review-started"
    until [ -e "$NOTES/continue" ]; do sleep 0.05; done; fi
    print_approval"""
    repo.write_config(make_specialist_worker(coder=coder_script, reviewer=reviewer_script))
    step = make_fan_out_step(items="a", item_check=f"{OUTPUT_EXISTS_CHECK} && test ! -e defect")
    process = repo.start_plan(step, make_step(2))
    wait_until((repo.records_directory / "review-started").exists)
    wait_until(lambda: read_table_rows(repo, "tasks", key="2", status="done"))
    (repo.records_directory / "continue").touch()
    assert repo.wait_for_result(process).exit_code == 0
    assert repo.list_branch_files() == {"README.md", "a.out"}
