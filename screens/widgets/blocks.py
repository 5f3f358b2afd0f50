"""Text blocks, the content of a pager. A block is wrapped only when it scrolls into view."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segment
from rich.text import Text
from rich.theme import Theme

from cockpit_tui.records.text import strip_control_characters
from cockpit_tui.screens.widgets.segments import (
    ACCENT_STYLE,
    MUTED_STYLE,
    SegmentLine,
    create_segment,
    fit_to_width,
    measure_width,
)

MAX_BLOCK_CHARACTERS = 4000
MAX_CODE_BLOCK_LINES = 100
_DIFF_STYLES_BY_PREFIX = {
    "diff ": "bold",
    "+++": MUTED_STYLE,
    "---": MUTED_STYLE,
    "index ": MUTED_STYLE,
    "@@": "cyan",
    "+": "green",
    "-": "red",
    "~": "yellow",
}
_DIFF_PREFIXES = tuple(_DIFF_STYLES_BY_PREFIX)
_HEADING_STYLES = {f"markdown.h{level}": f"bold {ACCENT_STYLE}" for level in range(1, 7)}
_CONSOLE = Console(theme=Theme(_HEADING_STYLES | {"markdown.code": "cyan", "markdown.code_block": "none"}))


class TextBlock(NamedTuple):
    text: str = ""
    style: str = ""
    prefix: tuple[Segment, ...] = ()
    """Segments before the first line. The following lines are indented by the same width."""
    render_mode: Literal["wrapped", "line", "markdown"] = "wrapped"
    """`line` truncates the text instead of wrapping it."""


BLANK_BLOCK = TextBlock()


@lru_cache(maxsize=2048)
def render_block(block: TextBlock, width: int) -> list[SegmentLine]:
    """Return the lines of `block` at `width` cells. The result is cached, so callers must not modify it."""
    if block.render_mode == "markdown":
        return _render_markdown(block.text, width)
    prefix_width = measure_width(block.prefix)
    text_width = max(1, width - prefix_width)
    if block.render_mode == "line" or cell_len(block.text) <= text_width:
        return [fit_to_width([*block.prefix, create_segment(block.text, block.style)], width)]
    indent = (create_segment(" " * prefix_width),)
    return [
        [*(indent if index else block.prefix), create_segment(line.plain, block.style)]
        for index, line in enumerate(Text(block.text).wrap(_CONSOLE, text_width, overflow="fold"))
    ]


def render_text(text: str, width: int, style: str = "") -> list[SegmentLine]:
    """Return the lines of `text`, wrapped at `width` cells."""
    return [line for block in create_text_blocks(text, style) for line in render_block(block, width)]


def _render_markdown(text: str, width: int) -> list[SegmentLine]:
    """Render `text` as Markdown, without leading and trailing blank lines."""
    from cockpit_tui.screens.widgets.markdown import SanitizedMarkdown

    lines = _CONSOLE.render_lines(SanitizedMarkdown(text), _CONSOLE.options.update_width(width), pad=False)
    nonblank_indexes = [index for index, line in enumerate(lines) if any(segment.text.strip() for segment in line)]
    return lines[nonblank_indexes[0] : nonblank_indexes[-1] + 1] if nonblank_indexes else []


def _iter_sanitized_lines(text: str) -> Iterator[str]:
    """Yield the lines of `text` without control characters, split at `MAX_BLOCK_CHARACTERS`."""
    for line in strip_control_characters(text).expandtabs(4).rstrip("\n").split("\n"):
        for start in range(0, len(line) or 1, MAX_BLOCK_CHARACTERS):
            yield line[start : start + MAX_BLOCK_CHARACTERS]


def create_text_blocks(text: str, style: str = "") -> list[TextBlock]:
    """Create one block for each line of `text`, and none if `text` is empty."""
    return [TextBlock(line, style) for line in _iter_sanitized_lines(text)] if text else []


def create_heading_blocks(text: str) -> list[TextBlock]:
    return [BLANK_BLOCK, TextBlock(text, f"bold {ACCENT_STYLE}")]


def create_field_blocks(
    label: str, values: str | Iterable[str], style: str = "", label_width: int = 13
) -> list[TextBlock]:
    """Create blocks that list `values` to the right of `label`, and none if all values are empty."""
    if isinstance(values, str):
        values = [values]
    lines = [line for value in values if value for line in _iter_sanitized_lines(value)]
    return [
        TextBlock(line, style, (create_segment(("" if index else label).ljust(label_width), MUTED_STYLE),))
        for index, line in enumerate(lines)
    ]


def create_diff_blocks(diff: str) -> list[TextBlock]:
    """Create one block for each line of `diff`, colored by its prefix."""
    return [TextBlock(line, _get_diff_style(line)) for line in _iter_sanitized_lines(diff)] if diff else []


def _get_diff_style(line: str) -> str:
    if not line.startswith(_DIFF_PREFIXES):
        return ""
    return next(style for prefix, style in _DIFF_STYLES_BY_PREFIX.items() if line.startswith(prefix))


def create_markdown_blocks(text: str) -> list[TextBlock]:
    """Create one block for each paragraph, code block, table or list item, so that a long report opens at once."""
    blocks: list[TextBlock] = []
    pending_lines: list[str] = []
    open_fence = ""
    # The two empty lines flush the last paragraph.
    for line in [*_iter_sanitized_lines(text), "", ""]:
        if open_fence:
            if len(pending_lines) > MAX_CODE_BLOCK_LINES:
                blocks.append(_create_markdown_block(pending_lines))
                pending_lines = [open_fence]
        elif pending_lines and not line.startswith(" ") and (not pending_lines[-1] or line.startswith(("- ", "* "))):
            if any(pending_lines):
                blocks.append(_create_markdown_block(pending_lines))
                if not pending_lines[-1]:
                    blocks.append(BLANK_BLOCK)
            pending_lines = []
        pending_lines.append(line)
        if match := re.match(r"\s*(`{3,}|~{3,})(.*)", line):
            fence, info_string = match.groups()
            if not open_fence:
                open_fence = fence
            elif fence.startswith(open_fence) and not info_string:
                open_fence = ""
    if any(pending_lines):  # an unclosed code block
        return [*blocks, _create_markdown_block(pending_lines)]
    return blocks[:-1]


def _create_markdown_block(lines: list[str]) -> TextBlock:
    return TextBlock("\n".join(lines), render_mode="markdown")
