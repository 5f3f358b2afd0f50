"""The review screen, from the diff to the applied branch."""

from app_driver import run_app
from harness import build_answer_script, make_reviewer, make_step, make_worker

SOURCE = "".join(f"value_{number} = {number}\n" for number in range(1, 41))
CODER_SCRIPT = """case "$COCKPIT_TASK" in
  1) sed -i 's/= 3$/= 300/; s/= 30$/= 3000/' src/values.py;;
  2) echo notes > docs.txt;;
  *) sed -i 's/= 300$/= 301/' src/values.py;;
esac"""


def configure_repo(repo):
    repo.commit_files({"src/values.py": SOURCE})
    verdict = {"verdict": "approve", "findings": ["src/values.py:30 is a magic number"]}
    repo.write_config(make_worker("coder", CODER_SCRIPT), make_reviewer(build_answer_script(verdict)))


async def test_comment_becomes_a_change_that_is_reviewed_and_applied(repo):
    configure_repo(repo)
    async with run_app(repo, make_step(1), make_step(2), yes=True, size=(80, 24)) as driver:
        await driver.wait_for_text("Done and verified")
        await driver.press_keys("d")
        await driver.wait_for_text("src/values.py · 1/2", "Unproven (task 1)", "#1")  # unproven, so before docs.txt
        await driver.press_keys("n", "n")
        await driver.wait_for_text("line 30", "Finding (task 1): src/values.py:30")
        await driver.press_keys("N", "j", "enter")
        await driver.wait_for_dialog("Comment on src/values.py:3")
        await driver.submit_text("Why [b]not 301?")
        await driver.wait_for_text("Draft: Why [b]not 301?")
        await driver.press_keys("v")
        await driver.wait_for_text("docs.txt · 2/2", "1 of 2 viewed")
        await driver.press_keys("v", "R")
        await driver.wait_for_dialog("One task addresses 1 draft")
        await driver.press_keys("enter")
        await driver.wait_for_text("3/3 tasks", "Done and verified", "1 of 2 viewed")
        await driver.press_keys("s")
        await driver.wait_for_dialog("Since your last review")
        await driver.press_keys("j", "enter")
        await driver.wait_for_text("- value_3 = 300", "+ value_3 = 301", "0 of 1 viewed")
        await driver.press_keys("A")
        await driver.wait_for_dialog("2 files changed")
        await driver.press_keys("enter")
        await driver.wait_for_text("✓ applied")
    assert "value_3 = 301\n" in (repo.root / "src/values.py").read_text()
    assert [call.specialist for call in repo.read_worker_calls(task="3")] == ["coder", "reviewer"]
    assert len(repo.read_worker_calls(specialist="verifier")) == 1


async def test_wide_screen_is_side_by_side_and_keeps_the_global_keys(repo):
    configure_repo(repo)
    async with run_app(repo, make_step(1), yes=True) as driver:
        await driver.wait_for_text("Done and verified")
        await driver.press_keys("d")
        await driver.wait_until(lambda: any("= 3 " in line and "= 300 " in line for line in driver.screen_lines))
        await driver.press_keys("e")
        await driver.wait_for_text("value_15 = 15")
        await driver.press_keys("t")
        await driver.wait_for_dialog("Add a task")
        await driver.press_keys("escape", "1")
        await driver.wait_for_text("Reach the goal", "Timeline")


async def test_apply_conflict_offers_a_sync(repo):
    repo.write_config(make_worker("coder", "echo run > README.md"))
    async with run_app(repo, make_step(1), yes=True) as driver:
        await driver.wait_for_text("Done and verified")
        repo.commit_files({"README.md": "user\n"})
        await driver.press_keys("A")
        await driver.wait_for_dialog("Squash")
        await driver.press_keys("enter")
        await driver.wait_for_text("conflicts with your newer work", "▸ Sync")
        await driver.press_keys("enter")
        await driver.wait_until(lambda: repo.run_git("rev-list", "--count", "cockpit/r1..main") == "0")
