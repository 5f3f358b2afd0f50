"""The user's review of a run's branch: draft comments, viewed marks and requests for changes."""

from cockpit_tui.records.base import Record

REVIEW_KIND = "review"
"""The kind of the step that a request for changes adds."""


class ReviewComment(Record):
    path: str
    line: int
    """The line's number when the comment was written, or 0 for the whole file."""
    is_removed_line: bool = False
    code: str = ""
    """The line's text, which identifies it after its number has changed."""
    text: str = ""

    @property
    def anchor(self) -> tuple[str, int, bool, str]:
        return self.path, self.line, self.is_removed_line, self.code

    def format_location(self) -> str:
        suffix = " (a removed line)" if self.is_removed_line else ""
        return f"{self.path}:{self.line}{suffix}" if self.line else self.path


class ReviewState(Record):
    comments: list[ReviewComment] = []
    """The drafts, which the next request for changes sends."""
    viewed_ranges: dict[str, list[str]] = {}
    """The blob ranges that the user has marked as viewed, by path. A file that changes again is no longer viewed."""
    reviewed_commit: str = ""
    """The tip at the last request for changes, or when every file was last marked as viewed."""
    request_task_keys: list[str] = []

    def set_viewed(self, path: str, blob_range: str, is_viewed: bool) -> None:
        other_ranges = [other_range for other_range in self.viewed_ranges.get(path, []) if other_range != blob_range]
        self.viewed_ranges[path] = [*other_ranges, blob_range] if is_viewed else other_ranges
