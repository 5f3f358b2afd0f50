"""The Research tab: research notes and ideas, each with its source."""

from cockpit_tui.records.rows import Idea, Note, Research
from cockpit_tui.screens.tabs.notes import MAX_LISTED_ROWS, format_note
from cockpit_tui.screens.tabs.tab import ListDetailTab
from cockpit_tui.screens.widgets.blocks import TextBlock, create_field_blocks
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, create_segment
from cockpit_tui.screens.widgets.table import Cell, Column


class ResearchTab(ListDetailTab[Note]):
    SCOPE_NAME = "Research"
    ROW_TYPES = (Research, Idea)
    COLUMNS = [Column("Kind", 4), Column("Title"), Column("Source", 12)]
    EMPTY_MESSAGE = "What researchers find out about the project will appear here, with the ideas that workers record."

    def load_items(self) -> list[Note]:
        workspace, run_id = self.view_model.workspace, self.view_model.run_id
        return [
            *reversed(workspace.list_rows(Research, newest_count=MAX_LISTED_ROWS, run=run_id)),
            *reversed(workspace.list_rows(Idea, newest_count=MAX_LISTED_ROWS, run=run_id)),
        ]

    def format_cells(self, item: Note) -> list[Cell]:
        return [
            create_segment("idea", "magenta") if isinstance(item, Idea) else create_segment("note", "cyan"),
            item.title,
            create_segment(item.source, MUTED_STYLE),
        ]

    def format_detail(self, item: Note) -> tuple[str, list[TextBlock]]:
        if not isinstance(item, Research):
            return "Idea", format_note(item)
        file_list = ", ".join(item.files[:20])
        if item.files and item.commit:
            file_list += f" as of {item.commit[:10]}"
        return "Note", format_note(
            item,
            *create_field_blocks("Focus", item.focus, label_width=7),
            *create_field_blocks("Files", file_list, label_width=7),
        )
