"""Tests of the control room with tests that the baseline excludes."""

from app_driver import run_app
from harness import WRITE_TASK_FILE_SCRIPT, make_step, make_worker

TESTS = """import unittest
class Shop(unittest.TestCase):
    def test_total(self): ...
    @unittest.skip("DATABASE_URL is not set")
    def test_query(self): ...
"""


async def test_user_leaves_tests_excluded_and_sees_them_at_approval(repo, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://secret")
    repo.commit_files({"test_a.py": TESTS})
    repo.write_config(make_worker("coder", WRITE_TASK_FILE_SCRIPT), checks=["python -m unittest"])
    async with run_app(repo, make_step(1)) as driver:
        await driver.wait_for_dialog("Leave these tests excluded?", "test_a.py::Shop::test_query", "pass_env")
        await driver.press_keys("y")
        await driver.wait_for_text("Approve version 1", "Excluded", "test_a.py::Shop::test_query")
    assert not repo.read_worker_calls()
