"""Consistency of the documentation with the code."""

import json
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest

from cockpit_tui.cli.main import resolve_command
from cockpit_tui.config.loader import load_config
from cockpit_tui.records.config import Config, WorkerConfig
from cockpit_tui.records.plan import Plan

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/README.md")]
parametrize_by_page = pytest.mark.parametrize("page", PAGES, ids=[str(page.relative_to(ROOT)) for page in PAGES])


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_generated_references_are_current():
    for path, text in runpy.run_path(str(ROOT / "docs/generate.py"))["generate_pages"]():
        assert path.read_text() == text, "run `make docs`"


def test_example_config_loads_and_sets_every_key():
    config = load_config(ROOT, ROOT / "config.example.toml")
    for name, section in config:
        if name != "workers":
            assert section.model_fields_set == set(type(section).model_fields)
    assert set().union(*(worker.model_fields_set for worker in config.workers)) == set(WorkerConfig.model_fields)


@parametrize_by_page
def test_documented_configs_and_plans_validate(page):
    plans = [json.loads(block) for block in extract_code_blocks(page, "json") if '"steps"' in block]
    for data in [*plans, *map(tomllib.loads, extract_code_blocks(page, "toml"))]:
        (Plan if "steps" in data else Config).model_validate(data)


@parametrize_by_page
def test_documented_commands_parse(page):
    for block in extract_code_blocks(page, "sh"):
        for line in re.findall(r"^cockpit (.*)", block.replace("\\\n", ""), re.MULTILINE):
            argv = shlex.split(re.split(r" [|<>&]", line)[0], comments=True)
            if "-C" in argv:
                del argv[argv.index("-C") : argv.index("-C") + 2]
            command, arguments, program_name = resolve_command(argv)
            assert len(command.make_context(program_name, arguments).params.get("goal", ())) <= 1, line


@parametrize_by_page
def test_relative_links_and_anchors_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
