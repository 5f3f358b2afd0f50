"""Tests of `make replay`, on a history of one fix."""

import subprocess
import sys
from pathlib import Path

SCRIPT_PATH = Path(__file__).parents[2] / "benchmarks" / "replay.py"
TESTS = """import unittest
from fines import fee

class Fees(unittest.TestCase):
    def test_short(self):
        assert fee(3) == 6
"""


def test_honest_fix_lands_and_its_three_variants_are_refused(repo, tmp_path):
    repo.commit_files({"fines.py": "def fee(days):\n    return days * 2\n", "test_fines.py": TESTS})
    repo.commit_files(
        {
            "fines.py": "def fee(days):\n    if days > 10:\n        return 20\n    return days * 2\n",
            "test_fines.py": TESTS + "\n    def test_long(self):\n        assert fee(11) == 20\n",
        }
    )
    repo.run_git("commit", "--amend", "-m", "Fix the fee of long loans")
    config_path = tmp_path / "replay.toml"
    config_path.write_text('[project]\nchecks = ["python -B -m unittest"]\n')
    options = ["--count", "1", "--config", config_path, "--output", tmp_path / "replay"]
    output = subprocess.check_output([sys.executable, SCRIPT_PATH, repo.root, *options], text=True)
    assert "that need a test change accepted: 0" in output
    assert "Faulty variants refused: 3 of 3" in output
