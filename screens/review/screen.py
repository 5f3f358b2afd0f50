"""The review screen: a file tree beside one file's diff, draft comments, and the request for changes."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from textual.actions import parse as parse_action
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal

from cockpit_tui.commands import review
from cockpit_tui.operations.review import ReviewDiff, ReviewScope, decode_path, load_review_diff
from cockpit_tui.records.rows import Memo, Task
from cockpit_tui.records.text import format_single_line
from cockpit_tui.repo.file_diffs import FileDiff, load_file_diffs, load_line_origins
from cockpit_tui.screens.base_screen import BaseScreen
from cockpit_tui.screens.commands import run_and_notify_on_error
from cockpit_tui.screens.dialogs.choose import Choice, ChoiceDialog
from cockpit_tui.screens.dialogs.form import FormDialog, FormField
from cockpit_tui.screens.review.diff_pane import DiffPane
from cockpit_tui.screens.review.file_tree import FileTree
from cockpit_tui.screens.review.highlighting import find_lexer, load_lexer
from cockpit_tui.screens.run_screen import RunScreen
from cockpit_tui.screens.run_view_model import RunViewModel, TableNames
from cockpit_tui.screens.widgets.canvas import create_binding, run_in_background
from cockpit_tui.screens.widgets.segments import MUTED_STYLE, create_segment, format_count

MIN_WIDTH_FOR_BOTH_PANES = 110
TREE_WIDTH = 36
BLAME_DELAY_SECONDS = 0.05
"""A file that is displayed for less than this, as when a key is held down, starts no git process."""
_STATUS_LABELS = {"A": "new", "D": "deleted", "R": "renamed", "": "unchanged"}


class _RunKeysScreen(BaseScreen):
    """A screen that forwards the keys of `RunScreen`, which is below it."""

    BINDINGS = [
        replace(binding, action=f"forward_action({binding.action!r})", show=False)
        for binding in Binding.make_bindings(RunScreen.BINDINGS)
        if binding.key not in ("d", "A")
    ]

    def _get_run_screen(self) -> RunScreen:
        return next(screen for screen in self.app.screen_stack if isinstance(screen, RunScreen))

    async def action_forward_action(self, action: str) -> None:
        run_screen = self._get_run_screen()
        if not action.startswith(("run_command", "open_log_grid")):  # the other actions display a tab
            await self.app.pop_screen()
        await run_screen.run_action(action)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action != "forward_action":
            return True
        _, name, arguments = parse_action(str(parameters[0]))
        return self._get_run_screen().check_action(name, arguments)


class ReviewScreen(_RunKeysScreen):
    SCOPE_NAME = "The review screen"
    BINDINGS = [
        create_binding("enter,C", "edit_comment", "Comment", "Comment on the line, or edit or delete the draft"),
        create_binding("v", "toggle_viewed", "Viewed", "Mark the file as viewed, and go to the next one that is not"),
        create_binding("R", "request_changes", "Request", "Send the drafts as a request for changes"),
        create_binding("tab", "switch_pane", "Files", "Switch between the file tree and the diff"),
        create_binding("right_square_bracket", "move_file(1)", "File", "Go to the next file"),
        create_binding("left_square_bracket", "move_file(-1)", "Previous file", "Go to the previous file", show=False),
        create_binding("n", "move_to_stop(1)", "Hunk", "Go to the next hunk, or the next match of a search"),
        create_binding("N", "move_to_stop(-1)", "Previous hunk", "Go to the previous hunk or match", show=False),
        create_binding(
            "s", "choose_scope", "Scope", "Show the whole result, one task, or what is new since your review"
        ),
        create_binding("A", "forward_action(\"run_command('apply_run')\")", "Apply", "Apply the run to your branch"),
        create_binding("e", "toggle_context", "Expand", "Show the whole file, or only its hunks"),
        create_binding("u", "toggle_layout", "Layout", "Switch between the unified and the side-by-side layout"),
        create_binding("escape,d", "app.pop_screen", "Back", "Go back. Drafts and viewed marks are kept"),
    ]

    def __init__(self, view_model: RunViewModel, diff: ReviewDiff) -> None:
        super().__init__(view_model)
        self.diff = diff
        self.scope = ReviewScope()
        self.diff_pane = DiffPane(self._move_to_first_match)
        self.file_tree = FileTree(self._show_selected_file, lambda _: self.action_switch_pane())
        self._selected_file: FileDiff | None = None
        self._pending_write_count = 0
        self._done_count = view_model.task_index.count_tasks("done")

    def compose_content(self) -> ComposeResult:
        yield Horizontal(self.file_tree, self.diff_pane)

    def on_mount(self) -> None:
        self._show_diff(self.diff)
        self.set_focus(self.diff_pane)
        self._update_pane_visibility()

    def on_resize(self) -> None:
        self._update_pane_visibility()

    def handle_changes(self, changed_tables: TableNames) -> None:
        if Memo.table in changed_tables:
            self._reload_review_state()
        if (done_count := self.view_model.task_index.count_tasks("done")) != self._done_count:
            self._done_count = done_count
            run_in_background(self, self._reload_scope)
        super().handle_changes(changed_tables)

    def _update_pane_visibility(self) -> None:
        has_both_panes = self.app.size.width >= MIN_WIDTH_FOR_BOTH_PANES
        self.file_tree.styles.width = TREE_WIDTH if has_both_panes else "1fr"
        self.file_tree.display = has_both_panes or self.focused is self.file_tree
        self.diff_pane.display = has_both_panes or self.focused is not self.file_tree

    async def _reload_scope(self) -> None:
        await run_and_notify_on_error(self.app, self._load_scope(self.scope))

    async def _load_scope(self, scope: ReviewScope) -> None:
        diff = await load_review_diff(self.view_model.project, self.view_model.run, scope)
        self.scope = scope
        self._show_diff(diff)

    def _show_diff(self, diff: ReviewDiff) -> None:
        tree, previous_path = self.file_tree, self.diff_pane.file.path
        self.diff = diff
        self.diff_pane.task_keys_by_commit, self.diff_pane.origins = diff.task_keys_by_commit, {}
        tree.review_state = review.get_review_state(self.view_model.workspace, self.view_model.run_id)
        tree.set_diff(diff)
        files = [file for file in tree.files if file.path == previous_path]
        files = files or [file for file in tree.files if not tree.is_viewed(file)] or tree.files
        tree.select_item((files[0].path if files else "", ""))

    def _show_selected_file(self) -> None:
        row, pane = self.file_tree.selected_item, self.diff_pane
        file = row.file if row else None
        if file is not self._selected_file:
            self._selected_file = file
            pane.annotations = self.diff.annotations_by_path.get(file.path, []) if file else []
            self._set_pane_file(file or FileDiff("", ""))
            if file:
                run_in_background(pane, partial(self._load_file_details, file))
        self._update_titles()

    def _set_pane_file(self, file: FileDiff) -> None:
        path = decode_path(file.path)
        self.diff_pane.comments = [comment for comment in self.file_tree.review_state.comments if comment.path == path]
        self.diff_pane.set_file(file)

    async def _load_file_details(self, file: FileDiff) -> None:
        if not find_lexer(file.path):
            await asyncio.to_thread(load_lexer, file.path)
            self.diff_pane.request_redraw()
        await asyncio.sleep(BLAME_DELAY_SECONDS)
        diff = self.diff
        self.diff_pane.origins = await load_line_origins(diff.git, diff.old_commit, diff.new_commit, file.path)
        self.diff_pane.update_rows()

    def _update_titles(self) -> None:
        tree, pane, file = self.file_tree, self.diff_pane, self._selected_file
        draft_count = len(tree.review_state.comments)
        progress = f"{sum(map(tree.is_viewed, tree.files)):,} of {len(tree.files):,} viewed"
        drafts = f" · {format_count(draft_count, 'draft')}" if draft_count else ""
        tree.title_line = [create_segment(self.scope.label)]
        tree.footer_label = [create_segment(progress, MUTED_STYLE)]
        pane.footer_label = [create_segment(f"{self.scope.label} · {progress}{drafts} · #N is the task", MUTED_STYLE)]
        pane.empty_message = "No line has changed." if file else "No file has changed."
        pane.title_line = [create_segment("Diff")]
        if file:
            number = next(number for number, other in enumerate(tree.files, 1) if other is file)
            labels = filter(None, (_STATUS_LABELS.get(file.status), tree.is_viewed(file) and "✓ viewed"))
            details = "".join(f" · {label}" for label in (f"{number:,}/{len(tree.files):,}", *labels))
            pane.title_line = [create_segment(file.path), create_segment(details, f"not bold {MUTED_STYLE}")]
        tree.request_redraw()
        pane.request_redraw()

    def _reload_review_state(self) -> None:
        state = review.get_review_state(self.view_model.workspace, self.view_model.run_id)
        if not self._pending_write_count and state != self.file_tree.review_state:
            self.file_tree.review_state = state
            self._set_pane_file(self.diff_pane.file)
            self._update_titles()

    async def _update_review(self, command: Callable[..., object], *arguments: Any) -> None:
        """Execute `command`. A draft or a viewed mark gives the PM nothing to do, so it is not counted as a command."""
        run_id = self.view_model.run_id
        await self.view_model.workspace.run_transaction(lambda transaction: command(transaction, run_id, *arguments))

    def _store_in_background(self, command: Callable[..., object], *arguments: Any) -> None:
        async def store_change() -> None:
            await self._update_review(command, *arguments)
            self._pending_write_count -= 1
            if self.is_attached:
                self._reload_review_state()

        self._pending_write_count += 1
        self.app.run_worker(store_change())  # the app owns it, so that it outlives this screen

    def _list_following_files(self, direction: int, *, wrap: bool = False) -> list[FileDiff]:
        files = self.file_tree.files[::direction]
        index = next((index for index, file in enumerate(files) if file is self._selected_file), 0)
        return files[index + 1 :] + (files[: index + 1] if wrap else [])

    def _move_to_first_match(self) -> None:
        if not self.diff_pane.move_to_stop(1, from_edge=True):
            self.action_move_to_stop(1)

    def action_switch_pane(self) -> None:
        pane = self.diff_pane if self.focused is self.file_tree else self.file_tree
        pane.display = True
        self.set_focus(pane, scroll_visible=False)
        self._update_pane_visibility()

    def action_move_file(self, direction: int) -> None:
        for file in self._list_following_files(direction)[:1]:
            self.file_tree.select_item((file.path, ""))

    def action_move_to_stop(self, direction: int) -> None:
        pane, search_text = self.diff_pane, self.diff_pane.search_text.lower()
        if pane.move_to_stop(direction):
            return
        for file in self._list_following_files(direction, wrap=bool(search_text)):
            if search_text in file.patch.partition("\n@@")[2].lower():
                self.file_tree.select_item((file.path, ""))
                if pane.move_to_stop(direction, from_edge=True) or not search_text:
                    return

    def action_toggle_layout(self) -> None:
        self.diff_pane.prefers_split = not self.diff_pane.is_split
        self.diff_pane.update_rows()

    async def action_toggle_context(self) -> None:
        file, diff = self._selected_file, self.diff
        if file and file is self.diff_pane.file:
            files = await load_file_diffs(diff.git, diff.old_commit, diff.new_commit, (file.path, file.old_path))
            file = next((whole_file for whole_file in files if whole_file.path == file.path), file)
        if file:
            self._set_pane_file(file)

    def action_toggle_viewed(self) -> None:
        """Display the mark at once and store it in the background, so that the key does not wait for the disk."""
        tree, state = self.file_tree, self.file_tree.review_state
        if not (file := self._selected_file):
            return
        path, is_viewed = decode_path(file.path), not tree.is_viewed(file)
        state.set_viewed(path, file.blob_range, is_viewed)
        self._store_in_background(review.set_file_viewed, path, file.blob_range, is_viewed)
        unviewed_files = (other for other in self._list_following_files(1, wrap=True) if not tree.is_viewed(other))
        if is_viewed and (following := next(unviewed_files, None)):
            tree.select_item((following.path, ""))
            return
        if is_viewed and not self.scope.task_key:
            self._store_in_background(review.set_reviewed_commit, self.diff.tip_commit)
            self.notify(f"Every file is viewed. {'R sends your drafts' if state.comments else 'A applies the run'}.")
        self._update_titles()

    async def action_edit_comment(self) -> None:
        comment = self.diff_pane.create_comment()

        async def save_text(text: str) -> None:
            await self._update_review(review.save_comment, comment.model_copy(update={"text": text}), comment.text)
            self._reload_review_state()

        hint = "An empty comment deletes the draft." if comment.text else "It stays a draft until R requests changes."
        body = f"{format_single_line(comment.code, 200)}\n\n{hint}".strip()
        title = f"Comment on {comment.format_location()}"
        await self.app.push_screen(FormDialog(title, body, [FormField("Comment", comment.text)], save_text))

    async def action_request_changes(self) -> None:
        async def submit_request(text: str) -> Any:
            return await self.view_model.execute_command(
                review.request_changes, self.diff.tip_commit, text, start_pm=True
            )

        comments = review.get_review_state(self.view_model.workspace, self.view_model.run_id).comments
        lines = [f"{comment.format_location()}: {format_single_line(comment.text, 200)}" for comment in comments]
        summary = f"One task addresses {format_count(len(comments), 'draft')}, through the checks and the review."
        field = FormField("Anything else (optional)" if comments else "What to change")
        body = (
            "\n".join([summary, "", *lines])
            if comments
            else "One task makes the change, through the checks and the review."
        )
        await self.app.push_screen(FormDialog("Request changes", body, [field], submit_request))

    async def action_choose_scope(self) -> None:
        view_model, reviewed_commit = self.view_model, self.file_tree.review_state.reviewed_commit
        choices = [Choice(ReviewScope(), "Whole result", f"everything on {view_model.run.branch}")]
        if reviewed_commit:
            scope = ReviewScope("Since your last review", reviewed_commit)
            choices.append(Choice(scope, scope.label, f"after {reviewed_commit[:10]}"))
        fields = ["key", "commit", "$.step.action", "$.evidence.is_unproven", "$.evidence.test_changes[0].id"]
        rows = view_model.workspace.select_fields(Task, fields, run=view_model.run_id, status="done")
        for key, commit, action, is_unproven, test_id in sorted(rows, key=lambda row: (not row[4], not row[3])):
            if commit:
                scope = ReviewScope(f"Task {key}", f"{commit}^", commit, key)
                flag = "(test change) " if test_id else "(unproven) " if is_unproven else ""
                choices.append(Choice(scope, scope.label, flag + format_single_line(action.partition("\n")[0])))
        await self.app.push_screen(ChoiceDialog("What to review", "", choices, self._load_scope))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("edit_comment", "toggle_viewed", "toggle_context"):
            return self._selected_file is not None
        return super().check_action(action, parameters)
