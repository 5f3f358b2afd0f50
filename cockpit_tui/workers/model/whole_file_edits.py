"""Whole-file mode, for a model that calls no tools: the prompt contains the files, and the reply rewrites them."""

import math
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from cockpit_tui.records.text import CHARS_PER_TOKEN, format_code_block, format_sections, truncate_middle
from cockpit_tui.workers.model.chat import ChatClient, RequestRejectedError
from cockpit_tui.workers.model.code_blocks import parse_file_rewrites
from cockpit_tui.workers.model.conversation import Conversation, estimate_tokens
from cockpit_tui.workers.model.ipc_protocol import DispatchAbortedError, IpcClient, ModelProcessRequest
from cockpit_tui.workers.model.reply_validation import MAX_CORRECTIONS, find_reply_error, has_question
from cockpit_tui.workers.model.tools import list_project_files, match_line_endings, read_text, write_text

SYSTEM_PROMPT = "You have no tools, and cannot run anything. You are shown the files that you need."
WRITE_INSTRUCTIONS = (
    "To change or create a file, write its path alone on a line, and then its whole new content in one code block. "
    "Leave nothing out of it. Write only the files that must change, each once. Before them, say in one sentence "
    "what you change. After them, stop."
)
MAX_FILE_CONTEXT_TOKENS = 30_000
MAX_RANKED_FILES = 2000


def run_whole_file_mode(process_request: ModelProcessRequest, chat_client: ChatClient, ipc_client: IpcClient) -> str:
    """Send the relevant files with the brief, write the files that the reply contains, and return the answer."""
    request, brief = process_request.request, process_request.brief
    can_write = request.specialist.is_writer and "write" in request.specialist.tools
    paths = list_project_files(ipc_client) if "read" in request.specialist.tools else []
    prompt, prompt_files = _build_prompt(brief, paths, chat_client.max_prompt_tokens, can_write=can_write)
    conversation = Conversation(SYSTEM_PROMPT, prompt, request.images)
    options: dict[str, Any] = {}
    if request.structured and not can_write:
        json_schema = {"name": "answer", "schema": process_request.answer_schema}
        options["response_format"] = {"type": "json_schema", "json_schema": json_schema}
    for correction_count in range(MAX_CORRECTIONS + 1):
        try:
            reply = chat_client.request_reply(conversation, **options)
        except RequestRejectedError:
            if not options:
                raise
            options = {}  # the server may not support `response_format`
            reply = chat_client.request_reply(conversation)
        correction = find_reply_error(reply, process_request)
        if correction is None and can_write and not has_question(reply.text):
            try:
                changed_files, report = parse_file_rewrites(reply.text, prompt_files)
                for path, text in changed_files.items():
                    write_text(path, match_line_endings(prompt_files.get(path, ""), text), ipc_client)
                if changed_files or correction_count:
                    return report or f"Wrote {', '.join(changed_files) or 'nothing'}."
                correction = "That changes no file."
            except (ValueError, OSError) as error:
                correction = str(error)
        if correction is None:
            return reply.text
        ipc_client.send_event("notice", correction)
        response = f"{correction} {WRITE_INSTRUCTIONS}" if can_write else correction
        conversation.add_exchange({"role": "assistant", "content": reply.text}, response)
    raise DispatchAbortedError(f"The model gave no usable answer. Last correction: {correction}")


def _build_prompt(
    brief: str, paths: list[str], max_prompt_tokens: int, *, can_write: bool
) -> tuple[str, dict[str, str]]:
    """Return the prompt, and the content of each file from `paths` that it includes."""
    # A third of the tokens that remain after the brief is reserved for a correction.
    max_file_tokens = min(MAX_FILE_CONTEXT_TOKENS, max(0, max_prompt_tokens - estimate_tokens(brief)) * 2 // 3)
    file_listing = truncate_middle("\n".join(paths), max_file_tokens * CHARS_PER_TOKEN // 8 + 100)
    prompt_files = _select_files(paths, brief, max_file_tokens - estimate_tokens(file_listing))
    file_blocks = "\n\n".join(f"{path}\n{format_code_block(text)}" for path, text in prompt_files.items())
    instructions = WRITE_INSTRUCTIONS if can_write else ""
    if can_write and (step_paths := [path for path in prompt_files if _is_step_file(path, brief)]):
        instructions += f" Now do your step, in {', '.join(step_paths)}."  # a small model forgets it after the files
    sections = [
        format_sections(("The project's files", file_listing)),
        brief,
        format_sections(("The files, before your change", file_blocks), ("How to write", instructions)),
    ]
    return "\n\n".join(filter(None, sections)), prompt_files


def _select_files(paths: list[str], brief: str, max_tokens: int) -> dict[str, str]:
    """Read up to `max_tokens` of the files that `brief` names or, if it names none, that share most words with it."""
    mentions = {word.rstrip(".").removeprefix("./") for word in re.findall(r"[\w./@+-]+", brief)}
    named_paths = [path for path in paths if path in mentions or (" " in path and path in brief)]
    named_paths += [path for path in paths if Path(path).name in mentions and "." in path and path not in named_paths]
    named_paths.sort(key=lambda path: not _is_step_file(path, brief))
    contents = {}
    for path in named_paths or paths[:MAX_RANKED_FILES]:
        with suppress(ValueError, OSError):  # a binary file, or a symlink to a path outside the project
            if Path(path).stat().st_size <= max_tokens * CHARS_PER_TOKEN:
                contents[path] = read_text(path)
    ranked_paths = list(contents)
    if not named_paths:
        brief_words = _extract_words(brief)
        ranked_paths.sort(key=lambda path: -_score_overlap(brief_words, _extract_words(f"{path} {contents[path]}")))
    selected_files, remaining_tokens = {}, max_tokens
    for path in ranked_paths:
        token_count = estimate_tokens(f"{path}\n{format_code_block(contents[path])}")
        if token_count <= remaining_tokens:
            selected_files[path] = contents[path]
            remaining_tokens -= token_count
    return selected_files


def _is_step_file(path: str, brief: str) -> bool:
    """Return whether `brief` lists `path` among the step's `files`."""
    return f"- {path}\n" in brief


def _extract_words(text: str) -> set[str]:
    return set(re.findall(r"\w{4,}", text.lower()))


def _score_overlap(brief_words: set[str], file_words: set[str]) -> float:
    return len(brief_words & file_words) / math.sqrt(len(file_words) + 1)
