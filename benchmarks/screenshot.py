"""A script that regenerates docs/screenshot.svg from a real run of the demo."""

import asyncio
import os
import re
import sys
from pathlib import Path

from workload import BenchmarkProject

from cockpit_tui.demo.setup import create_demo_project
from cockpit_tui.screens.app import CockpitApp

ROOT = Path(__file__).parents[1]
sys.path[:0] = [str(ROOT / "tests" / "screens")]

from app_driver import AppDriver  # noqa: E402

TERMINAL_SIZE = (164, 31)


async def capture_screenshot(directory):
    """Return an SVG of the review screen at the end of the demo, with a draft comment."""
    repository_root, options = create_demo_project(directory, edit_delay_seconds=0)
    options.yes = True
    async with CockpitApp(repository_root, options).run_test(size=TERMINAL_SIZE) as pilot:
        driver = AppDriver(pilot)
        await driver.wait_until(lambda: "0 of 3 viewed" in driver.screen_text, 240)
        await driver.press_keys("]", "v", "[", "[", "n", "n", "enter")
        await driver.submit_text("Can we drop the None case, and make the default 0?")
        await driver.wait_for_text("Draft:", "Finding", "#4")
        await driver.wait_until(lambda: driver.view_model.run.status == "done")
        await pilot.pause()
        return driver.app.export_screenshot(title="cockpit demo", simplify=True)


def main():
    with BenchmarkProject() as project:
        os.environ.clear()
        os.environ.update(project.env)
        svg = asyncio.run(capture_screenshot(project.temporary_directory))
    # Rich would make each viewer fetch a font from a third-party site.
    svg = re.sub(r"@font-face \{.*?\}", "", svg, flags=re.DOTALL)
    svg = svg.replace("Fira Code, monospace", "Menlo, DejaVu Sans Mono, Consolas, monospace")
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    for path in (str(project.temporary_directory), sys.prefix, sys.base_prefix, str(ROOT)):
        if path in svg:
            sys.exit(f"The screen shows {path}, a local path, so the screenshot is not saved.")
    (ROOT / "docs" / "screenshot.svg").write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    main()
