"""A range of a pane's lines that the user selects by dragging the mouse."""

from collections.abc import Iterator
from dataclasses import dataclass

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Offset

from cockpit_tui.screens.widgets.segments import SegmentLine, get_plain_text, measure_width

SELECTION_STYLE = Style(reverse=True)


@dataclass
class MouseSelection:
    lines: list[SegmentLine]
    """The lines at the start of the drag. They stay on the screen, so that a live log cannot move the selection."""
    anchor: Offset
    end: Offset

    def _split_lines(self) -> Iterator[tuple[SegmentLine, SegmentLine | None, SegmentLine]]:
        """Yield the parts of each line before, in and after the selection. The second is None outside its rows."""
        first, last = sorted((self.anchor, self.end), key=lambda offset: (offset.y, offset.x))
        for y, line in enumerate(self.lines):
            if not first.y <= y <= last.y:
                yield line, None, []
                continue
            width = measure_width(line)
            cuts = (first.x if y == first.y else 0, last.x + 1 if y == last.y else width, width)
            parts = list(Segment.divide(line, [max(0, min(cut, width)) for cut in cuts]))
            parts += [[]] * (len(cuts) - len(parts))  # `divide` omits the parts after the end of the line
            yield parts[0], parts[1], parts[2]

    def draw_lines(self) -> list[SegmentLine]:
        return [
            [*before, *Segment.apply_style(selected or [], post_style=SELECTION_STYLE), *after]
            for before, selected, after in self._split_lines()
        ]

    def get_text(self) -> str:
        parts = (selected for _, selected, _ in self._split_lines() if selected is not None)
        return "\n".join(get_plain_text(part).rstrip() for part in parts)
