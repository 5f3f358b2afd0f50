"""User commands that store a review, and turn its comments into a task."""

from cockpit_tui.commands import run_control
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.keys import REVIEW_STATE_MEMO_KEY
from cockpit_tui.records.review import REVIEW_KIND, ReviewComment, ReviewState
from cockpit_tui.records.rows import Memo
from cockpit_tui.records.text import format_code_block, format_single_line, strip_control_characters, truncate_middle
from cockpit_tui.workspace.reader import WorkspaceReader
from cockpit_tui.workspace.transaction import Transaction

_MAX_QUOTED_CHARACTERS = 1000
_ACCEPTANCE_CRITERIA = (
    "Each comment is addressed, and nothing else changes. The user's comments override the goal and the plan. "
    "If a line has moved, the quoted text identifies it."
)


def get_review_state(reader: WorkspaceReader, run_id: str) -> ReviewState:
    memo = reader.find_row(Memo, run_id, REVIEW_STATE_MEMO_KEY)
    return ReviewState.model_validate(memo.value) if memo else ReviewState()


def save_comment(transaction: Transaction, run_id: str, comment: ReviewComment, replaced_text: str = "") -> int:
    """Store `comment` as a draft, and return the number of drafts.

    It replaces the draft at the same anchor whose text is `replaced_text`. A blank `comment` only deletes that draft.
    """
    text = strip_control_characters(comment.text).strip()
    if not (text or replaced_text):
        raise UserError("The comment is empty.")
    comments = [
        draft
        for draft in get_review_state(transaction, run_id).comments
        if draft.anchor != comment.anchor or draft.text not in (replaced_text, text)
    ]
    if text:
        comments.append(comment.model_copy(update={"text": text}))
    _update_state(transaction, run_id, comments=sorted(comments, key=lambda draft: draft.anchor))
    return len(comments)


def set_file_viewed(transaction: Transaction, run_id: str, path: str, blob_range: str, is_viewed: bool) -> None:
    state = get_review_state(transaction, run_id)
    state.set_viewed(path, blob_range, is_viewed)
    _update_state(transaction, run_id, viewed_ranges=state.viewed_ranges)


def set_reviewed_commit(transaction: Transaction, run_id: str, commit: str) -> None:
    _update_state(transaction, run_id, reviewed_commit=commit)


def request_changes(transaction: Transaction, run_id: str, reviewed_commit: str, text: str = "") -> str:
    """Add one task for the drafts and `text`, delete the drafts, and return a confirmation message."""
    state = get_review_state(transaction, run_id)
    text = strip_control_characters(text).strip()
    if not (state.comments or text):
        raise UserError("There is nothing to request. Comment on a line first, or describe the change.")
    paths = list(dict.fromkeys(comment.path for comment in state.comments))
    subject = format_single_line(paths[0]) if len(paths) == 1 else f"{len(paths)} files" if paths else "the branch"
    paragraphs = [f"Address the user's review of {subject}", text, *map(_format_comment, state.comments)]
    task_key = run_control.add_task(
        transaction,
        run_id,
        "\n\n".join(filter(None, paragraphs)),
        kind=REVIEW_KIND,
        acceptance_criteria=_ACCEPTANCE_CRITERIA,
        context_files=paths,
    )
    task_keys = [*state.request_task_keys, task_key]
    _update_state(transaction, run_id, comments=[], reviewed_commit=reviewed_commit, request_task_keys=task_keys)
    return f"Requested the changes as task {task_key}."


def _format_comment(comment: ReviewComment) -> str:
    code = truncate_middle(comment.code, _MAX_QUOTED_CHARACTERS)
    quote = f"{format_code_block(code)}\n" if code.strip() else ""
    return f"Comment on {comment.format_location()}\n{quote}{comment.text}"


def _update_state(transaction: Transaction, run_id: str, **fields: object) -> None:
    state = get_review_state(transaction, run_id).model_copy(update=fields)
    memo = transaction.add_row(Memo(run=run_id, key=REVIEW_STATE_MEMO_KEY, value={}))
    transaction.update_row(memo, value=state.model_dump())
