"""The widgets and text helpers that the screens use."""

import asyncio
import gc
from contextlib import closing

import pytest
from app_driver import AppDriver
from hypothesis import given
from hypothesis import strategies as st
from textual.app import App
from textual.strip import Strip

from cockpit_tui.commands import user_edits
from cockpit_tui.records.plan import Plan
from cockpit_tui.records.text import strip_control_characters
from cockpit_tui.screens.widgets import blocks, pager_sources
from cockpit_tui.screens.widgets.segments import create_segment, fit_to_width, measure_width
from cockpit_tui.screens.widgets.table import Column, VirtualTable
from cockpit_tui.workers.log import DispatchLog

TEXT_STRATEGY = st.lists(
    st.sampled_from(["한국어", " ", "\n", "\t", "word", "[/b", "\x1b[2J", "```", "- ", "# ", "&#27;", "\r"])
).map("".join)


@given(TEXT_STRATEGY, st.integers(4, 40))
def test_fit_to_width_returns_exactly_the_requested_width(text, width):
    assert measure_width(fit_to_width([create_segment(text), create_segment(text)], width)) == width


@given(TEXT_STRATEGY, st.integers(4, 40))
def test_rendered_blocks_contain_no_control_characters(text, width):
    for create_blocks in (blocks.create_text_blocks, blocks.create_markdown_blocks, blocks.create_diff_blocks):
        for block in create_blocks(text):
            for row in blocks.render_block(block, width):
                row_text = "".join(segment.text for segment in fit_to_width(row, width))
                assert row_text == strip_control_characters(row_text)
                assert "\n" not in row_text and "\t" not in row_text


@pytest.fixture
def log_file(tmp_path, monkeypatch):
    """A log with one tool call and 5,000 lines, which spans many search chunks."""
    monkeypatch.setattr(pager_sources, "SEARCH_CHUNK_BYTES", 1000)
    with closing(DispatchLog(tmp_path / "log", lambda text: text)) as log:
        log.write_tool_call("run", "pytest " * 30)
        log.write_text("\n".join(f"줄 {number}." for number in range(5000)))
    return pager_sources.LogFile(tmp_path / "log", "magenta", is_live=False)


def test_tool_call_renders_as_one_line_in_the_specialist_color(log_file):
    (row,) = blocks.render_block(log_file.read_block(0)[0], 30)
    assert "".join(segment.text for segment in row) == "▸ run pytest pytest pytest py…"
    assert {segment.style.color.name for segment in row} == {"magenta"}


def test_log_search_finds_the_same_line_in_both_directions(log_file):
    offset = log_file.find_text("줄 2500.", 0, backward=False)
    assert offset == log_file.find_text("줄 2500.", log_file.end_offset, backward=True)
    assert log_file.read_block(offset)[0].text == "줄 2500."
    assert log_file.read_block(log_file.get_previous_offset(offset))[0].text == "줄 2499."


def test_log_search_returns_none_without_a_match(log_file):
    assert log_file.find_text("absent", 0, backward=False) is None
    assert log_file.find_text("absent", log_file.end_offset, backward=True) is None


def test_plan_round_trips_through_the_editor_toml():
    steps = [{"step_id": 1, "action": 'Say """\nthis\\'}, {"step_id": "b", "action": "Go", "dependencies": [1]}]
    plan = Plan.model_validate({"objective": "목표", "risks": ["One"], "steps": steps})
    assert user_edits.parse_plan_toml(user_edits.format_plan_toml(plan)) == plan


class TableApp(App):
    def __init__(self, row_count):
        super().__init__()
        self.table = VirtualTable("Numbers", [Column("")], lambda number: [f"row {number}"], id="numbers")
        self.table.set_items(range(row_count))

    def compose(self):
        self.table.styles.height = 20
        yield self.table


async def test_filtering_a_large_table_does_not_block_the_key_handler():
    async with TableApp(5000).run_test() as pilot:
        table = pilot.app.table
        table.action_jump_to_edge(True)
        table.action_start_search()
        for search_text in ("1", "row 499"):
            table.search_text = search_text
            table.apply_search()
            assert len(table.filtered_items) == 5000
            await asyncio.sleep(0)
        await AppDriver(pilot).wait_for_text("row 4999", "1 of 15")
        table.action_clear_search()
        assert len(table.filtered_items) == 5000


async def test_rendered_rows_are_freed_without_the_garbage_collector():
    def count_strips():
        return sum(isinstance(instance, Strip) for instance in gc.get_objects())

    async with TableApp(5000).run_test() as pilot:
        gc.disable()
        try:
            initial_strip_count = count_strips()
            for _ in range(20):
                pilot.app.table.action_page(1)
                await AppDriver(pilot).wait_for_text(f"▸ row {pilot.app.table.cursor_index} ")
            assert count_strips() - initial_strip_count < 200  # 20 pages have 360 rows
        finally:
            gc.enable()
