"""The tabs of the run screen, on real runs."""

import re
from datetime import date

from app_driver import WAIT_FOR_RELEASE_SCRIPT, release_workers, run_app
from harness import APPROVE_SCRIPT, WRITE_TASK_FILE_SCRIPT, build_answer_script, make_reviewer, make_step, make_worker
from rich.cells import cell_len

from cockpit_tui.records.rows import Issue, Knowledge, Report
from cockpit_tui.screens.keys import iter_key_bindings
from cockpit_tui.screens.widgets.segments import format_precise_duration
from cockpit_tui.themes import palettes

CODER_ANSWER = {
    "summary": "Second try",
    "cost_usd": 0.25,
    "research": [{"title": "How it is built", "body": "## Layers\n- **one** [a link](https://example.com) <b>x</b>"}],
    "ideas": [{"title": "Cache it"}],
    "knowledge": [{"title": "Tests need no network", "body": "They use files."}],
    "issues": [{"title": "The docs are stale"}],
}
CODER = make_worker(
    "coder",
    f"""{WRITE_TASK_FILE_SCRIPT}; rm -f broken
    if [ "$COCKPIT_TASK$COCKPIT_ATTEMPT" = 11 ]; then touch broken; echo First try; exit; fi
    if [ "$COCKPIT_TASK" = 1 ]; then\n{build_answer_script(CODER_ANSWER)}\nfi""",
)
CHECK_COMMAND = "test ! -e broken || { echo it is broken; exit 1; }"


async def test_each_tab_shows_the_data_of_a_finished_run(repo):
    review_script = build_answer_script({"verdict": "approve", "score": 0.9, "findings": ["Neat work"]})
    repo.write_config(CODER, make_reviewer(review_script), checks=[CHECK_COMMAND])
    steps = make_step(1, milestone="First"), make_step(2, 1, milestone="First") | {"action": "한국어로 된 단계"}
    async with run_app(repo, *steps, plan_fields={"constraints": ["Keep the API"]}, yes=True) as driver:
        await driver.wait_for_text("Done and verified", "2/2 tasks done", "$0.25 of $25.00")
        assert driver.bell_count == 1
        await check_tasks_tab(driver)
        await check_plan_tab(driver)
        await check_research_tab(driver)
        await check_reports_tab(driver)
        await check_knowledge_tab(driver)
        await check_activity_tab(driver)


async def check_tasks_tab(driver):
    await driver.press_keys("g")
    await driver.wait_for_text("Second try", "coder as coder, attempt 2")
    await driver.press_keys(",")
    await driver.wait_for_text("First try", "attempt 1")
    await driver.press_keys("j", "k")
    for expected_text in (
        "Milestone    First",
        "Keep the API",
        "+++ b/task-1.txt",
        "it is broken",
        "Neat work",
        "Attempt 2",
    ):
        await driver.press_keys("]")
        await driver.wait_for_text(expected_text)
    await driver.click_text("Checks ·")
    await driver.wait_for_text("✓ passed on attempt 2", "✗ failed on attempt 1")
    english_row, korean_row = (line.partition(" coder ")[0] for line in driver.screen_lines if "✓ done  " in line)
    assert cell_len(english_row) == cell_len(korean_row) != len(korean_row)
    await driver.press_keys("2", "tab", "g", "/", *"한국어", "enter")


async def check_plan_tab(driver):
    await driver.press_keys("1")
    await driver.wait_for_text("Keep the API", "━━━━ 2/2  First", "✓ 2", "Task 2 done", "Done: 2", "✓ approved")


async def check_research_tab(driver):
    await driver.click_text("3 Research")
    await driver.wait_for_text(
        "How it is built", "From coder · task 1", "Layers", "• one a link (https://example.com) <b>x</b>"
    )
    await driver.press_keys("/", *"cache", "enter")
    await driver.wait_for_text("▸ idea  Cache it", "1 of 1")
    await driver.press_keys("escape", "enter")
    await driver.wait_for_text_absent("How it is built")
    await driver.press_keys("y", "escape")
    await driver.wait_for_text("How it is built")
    assert driver.app.clipboard.startswith("Cache it\nFrom coder")


async def check_reports_tab(driver):
    await driver.press_keys("4")
    await driver.wait_for_text("▸ final", "2 of 2 tasks")
    await driver.press_keys("/", *"task-1", "enter", "v")
    await driver.wait_for_text("Version 2 of 2: what it changed", "-First try", "+Second try")
    await driver.press_keys("v", ",", "u", "y")
    await driver.wait_for_text("Version 3 of 3", "First try")
    report_bodies = [report.body for report in driver.list_rows(Report, name="task-1")]
    assert report_bodies == ["First try", "Second try", "First try"]


async def check_knowledge_tab(driver):
    await driver.press_keys("6")
    await driver.wait_for_text("Tests need no network", "They use files.", "2/3", "67%")


async def check_activity_tab(driver):
    await driver.press_keys("7")
    await driver.wait_for_text("coder 1", "judge 1", "$0.25 │")
    timeline = driver.app.screen.active_tab.dispatch_timeline
    assert timeline.dispatch_counts_by_day.total() == 6
    assert [span.status for span in timeline.spans_by_seat["coder", 0]][:2] == ["failed", "done"]
    assert timeline.spans_by_seat["judge", 0][-1].label == "verifier"
    await driver.wait_for_text(f"today: {timeline.dispatch_counts_by_day[date.today()]}")
    await driver.press_keys("+", "+")
    await driver.wait_for_text("0 Whole run")
    await driver.press_keys(",", "0")
    await driver.wait_for_text_absent("0 Whole run")


async def test_editing_tabs_and_squash_apply_work_at_80_columns(repo):
    repo.write_config(CODER, checks=[CHECK_COMMAND])
    async with run_app(repo, make_step(1), yes=True, size=(80, 24)) as driver:
        await driver.wait_for_text("Done and verified")
        await check_issue_editing(driver)
        await check_knowledge_editing(driver)
        await check_narrow_statistics_views(driver)
        await driver.press_keys("A", "j", "enter")
        await driver.wait_for_text("Applied cockpit/r1")
    assert repo.run_git("log", "--format=%s") == "Reach the goal\nWork by the user"


async def check_issue_editing(driver):
    await driver.press_keys("5")
    await driver.wait_for_text("The docs are stale", "Outcome")
    await driver.press_keys("x", *"Not now", "enter")
    await driver.wait_for_text("✓ closed", "Not now")
    await driver.press_keys("n", *"Mine", "enter", *"Some", "ctrl+j", *"detail", "enter")
    await driver.wait_for_text("Mine")
    await driver.press_keys("g", "i")
    await driver.submit_text("Leave it")
    await driver.wait_until(lambda: driver.view_model.run.constraints)
    assert [(issue.body, issue.resolution) for issue in driver.list_rows(Issue)][1] == ("Some\ndetail", "Leave it")
    await driver.press_keys("B", *"Stop", "enter", "enter", "g")
    await driver.wait_for_text("blocking  Stop")


async def check_knowledge_editing(driver):
    await driver.press_keys("6", "e", *" at all")
    (entry,) = driver.list_rows(Knowledge)
    await driver.view_model.workspace.update_row(entry, body="Changed elsewhere")
    await driver.press_keys("enter", "enter")
    await driver.wait_for_text("changed by someone else", "Changed elsewhere", "no network at all")
    await driver.press_keys("enter")
    await driver.wait_for_text_absent("Edit the entry")
    await driver.press_keys("n", *"Fresh", "enter", "enter")
    await driver.wait_for_text("▸ Fresh")
    assert [entry.title for entry in driver.list_rows(Knowledge)] == ["Tests need no network at all", "Fresh"]
    await driver.press_keys("x", "y")
    await driver.wait_for_text_absent("Fresh")


async def check_narrow_statistics_views(driver):
    await driver.click_text("Worker statistics")
    await driver.wait_for_text("Verified", "50%")
    await driver.press_keys("7")
    await driver.wait_for_text("Seats · Workers · Dispatches by day · Spend", "coder 1")
    await driver.press_keys("]")
    await driver.wait_for_text("Mean", "Paid by", "$0.25")


async def test_placeholders_help_theme_and_command_palette_work_during_planning(repo):
    repo.write_config(make_worker("planner", f"echo thinking; {WAIT_FOR_RELEASE_SCRIPT}", ["planner"]), CODER)
    async with run_app(repo, goal="Improve the code", size=(80, 24)) as driver:
        await driver.wait_for_text("1/2 seats")
        await check_empty_tab_placeholders(driver)
        await check_help_search(driver)
        await driver.press_keys("T")
        assert driver.app.theme == palettes.load_theme_name() == "light"
        await check_command_palette(driver)


async def check_empty_tab_placeholders(driver):
    placeholders = [
        "plan's steps",
        "A task for each",
        "researchers find",
        "task's report",
        "workers raise",
        "workers learn",
    ]
    for tab_number, placeholder in enumerate(placeholders, 1):
        await driver.press_keys(str(tab_number))
        await driver.wait_for_text(placeholder, "appear")


async def check_help_search(driver):
    await driver.press_keys("?")
    await driver.wait_for_text("Keys", "Add an entry")
    await driver.press_keys("/", *"zoom in", "enter")
    await driver.wait_for_text("Zoom in")
    await driver.press_keys("escape", "escape")


async def check_command_palette(driver):
    await driver.press_keys(":")
    await driver.wait_for_text("Search for commands")
    await driver.pilot.press(*"busy seats")
    await driver.wait_until(
        lambda: all(worker.is_finished for worker in driver.app.workers if worker.node is driver.app.screen)
    )
    await driver.wait_for_text("Watch the logs of all busy seats")
    await driver.wait_for_text_absent("Add an entry")
    await driver.press_keys("enter")
    await driver.wait_for_text("planner 1", "thinking")


async def test_running_tasks_can_be_filtered_and_their_logs_followed_paused_and_searched(repo):
    print_escape_sequences = r'printf "\033]0;[red]x\a[/bad \033[31mtag\n"'
    script = (
        f'seq -f "line %g of $COCKPIT_TASK" 300; {print_escape_sequences}; '
        f'{WAIT_FOR_RELEASE_SCRIPT}; seq -f "late %g" 99; sleep 600'
    )
    repo.write_config(make_worker("coder", script, count=2), make_reviewer(APPROVE_SCRIPT))
    async with run_app(repo, make_step(1), make_step(2), yes=True, size=(80, 24)) as driver:
        await driver.wait_for_text("2/3 seats", "l Logs")
        await driver.press_keys("s")
        await driver.wait_for_text("Running tasks", "Do step 2")
        await driver.press_keys("s")
        await driver.wait_for_text("Stopped tasks", "No stopped tasks")
        await driver.press_keys("s")
        await driver.click_text("Do step 2")
        await driver.wait_for_text("line 300 of 2")
        await driver.press_keys("enter")
        await driver.wait_for_text_absent("Do step 1")
        await driver.press_keys("escape")
        await driver.wait_for_text("Do step 1")
        await driver.press_keys("l")
        await driver.wait_until(
            lambda: any("line 300 of 1" in line and "line 300 of 2" in line for line in driver.screen_lines)
        )
        await driver.wait_for_text("[/bad tag")
        await driver.press_keys("enter")
        await driver.wait_for_text("line 290", "following")
        await driver.press_keys("f")
        release_workers(repo)
        await driver.wait_until(lambda: "late 99" in driver.app.screen.pager.source.get_clipboard_text())
        await driver.wait_for_text("paused", "line 290")
        assert "late 99" not in driver.screen_text
        await driver.press_keys("/", *"LINE 12", "enter")
        await driver.wait_for_text("line 12 of")
        await driver.press_keys("n")
        await driver.wait_for_text("line 120 of")
        await driver.press_keys("escape", "G")
        await driver.wait_for_text("late 99", "following")


async def test_timeline_zooms_with_distinct_axis_labels_for_any_run_duration(repo):
    repo.write_config(make_worker("coder", WAIT_FOR_RELEASE_SCRIPT))
    async with run_app(repo, make_step(1)) as driver:
        await driver.wait_for_dialog("Approve version 1")
        await driver.wait_until(lambda: driver.view_model.run.status == "waiting")
        await driver.press_keys("escape", "7")
        for duration_seconds, zoomed_label in ((0.4, "0.1s"), (2, "0.5s"), (402, "1m40s"), (400_020, "27h46m")):
            await driver.view_model.workspace.update_row(
                driver.view_model.run, ended=driver.view_model.run.created + duration_seconds
            )
            await driver.wait_for_text(f"{format_precise_duration(duration_seconds)} in view")
            await driver.press_keys("+", "+")
            await driver.wait_for_text("0 Whole run", f" {zoomed_label} in view")
            axis_line = next(line for line in driver.screen_lines if "▕" in line)
            axis_labels = re.findall(r"\d\d:\d\d[:.\d]*", axis_line)
            assert len(set(axis_labels)) == len(axis_labels) > 3
            await driver.press_keys("0")


def test_each_key_binding_is_described_once_per_scope():
    rows = list(iter_key_bindings())
    assert ("Every tab", "1", "Open the Plan tab") in rows and ("The approval dialog", "a", "Approve the plan") in rows
    assert all(all(row) for row in rows) and len(set(rows)) == len(rows)
