"""Accepting a test change from the control room."""

from app_driver import run_app
from harness import make_step, make_worker


async def test_one_key_accepts_the_refused_test_changes(repo):
    repo.commit_files({"fee": "100\n", "tests/test_fee.sh": "grep -qx 100 fee\n"})
    worker = make_worker("coder", "echo 20 > fee; echo 'grep -qx 20 fee' > tests/test_fee.sh")
    repo.write_config(worker, checks=['for name in tests/*.sh; do sh "$name" || exit 1; done'], limits={"attempts": 1})
    async with run_app(repo, make_step(1), yes=True) as driver:
        await driver.wait_for_text("Task 1 failed")
        await driver.wait_for_text("Y Accept")
        await driver.press_keys("Y")
        await driver.wait_for_text("tests/test_fee.sh (fails), not accepted")
        await driver.press_keys("y")
        await driver.wait_for_text("1/1 tasks done")
    assert len(repo.read_worker_calls()) == 1
