"""Allowing a blocked host from the control room."""

import socket

import pytest
from app_driver import run_app
from harness import make_step, make_worker

from cockpit_tui.process import isolation


@pytest.mark.skipif(isolation.detect_support() != isolation.FULL_SUPPORT, reason="needs user namespaces")
@pytest.mark.parametrize(
    ("navigation_key", "prompt", "key"), [("5", "L Allow", "L"), ("w", "To refuse", "y")], ids=["issues_tab", "dialog"]
)
async def test_one_key_allows_a_blocked_host(repo, navigation_key, prompt, key):
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f'python -Sc "import socket; socket.create_connection({server.getsockname()})" && touch done'
        repo.write_config(make_worker("coder", script), limits={"attempts": 1})
        async with run_app(repo, make_step(1), yes=True) as driver:
            await driver.wait_for_text("Task 1 asks: The sandbox blocked localhost")
            await driver.press_keys(navigation_key)
            await driver.wait_for_text(prompt)
            await driver.press_keys(key)
            await driver.wait_for_text("1/1 tasks done")
