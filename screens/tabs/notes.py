"""Text blocks for any `Note` row: its title, its origin and its Markdown body."""

from cockpit_tui.records.rows import Note
from cockpit_tui.screens.widgets.blocks import BLANK_BLOCK, TextBlock, create_markdown_blocks, create_text_blocks
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, format_timestamp

MAX_LISTED_ROWS = 2000
"""The number of latest rows that a tab lists. `cockpit search` finds the older ones."""


def format_note(note: Note, *extra_blocks: TextBlock) -> list[TextBlock]:
    """Format `note`, with `extra_blocks` between its origin and its body."""
    origin_parts = [
        f"From {note.source}" if note.source else "",
        f"task {note.task}" if note.task else "",
        note.run,
        format_timestamp(note.created),
    ]
    return [
        *create_text_blocks(note.title, "bold"),
        TextBlock(" · ".join(filter(None, origin_parts)), MUTED_STYLE),
        *extra_blocks,
        BLANK_BLOCK,
        *create_markdown_blocks(note.body),
    ]
