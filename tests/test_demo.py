import re
import subprocess
import sys

from harness import COCKPIT_EXECUTABLE


def test_demo_rejects_a_breaking_change_and_lands_the_next_attempt(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    result = subprocess.run([COCKPIT_EXECUTABLE, "demo"], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "No model is involved" in result.stderr and "Task 1 pending: rejected" in result.stderr
    assert re.findall(r"(\d+) attempts", result.stdout) == ["2"] and "9 of 9 tasks done" in result.stdout
    (demo_repository,) = tmp_path.glob("cockpit-demo-*/shop")
    subprocess.run(["git", "clone", "-q", "--branch=cockpit/r1", demo_repository, tmp_path / "clone"], check=True)
    subprocess.run([sys.executable, "-m", "unittest"], cwd=tmp_path / "clone", check=True)
    cart_source = (tmp_path / "clone/shop/cart.py").read_text()
    assert "import cents" in cart_source and not re.search(r"import (os|json)|%|!= None", cart_source)
