"""Extraction of whole files from a reply's code blocks, where small models also put snippets and invented output."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path

from cockpit_tui.workers.model.tools import resolve_project_path

_FENCE_PATTERN = re.compile(r"(`{3,})([^`]*)")
_PATH_LABEL_PATTERN = re.compile(r"[#*`\s-]*(?:(?:File|Path):[*`\s]*)?([\w@+./-]*[\w@+-])[*`:\s]*", re.IGNORECASE)
_ELISION_PATTERN = re.compile(
    r"^\W*(?:\.\.\.|…)?\W*(?:the )?(?:rest of (?:the )?(?:file|code|class|function)|(?:existing|unchanged) code)\b"
    r"|^\s*(?:#|//) ?(?:\.\.\.|…)",
    re.IGNORECASE | re.MULTILINE,
)
MIN_SIMILARITY_RATIO = 0.6


def parse_file_rewrites(reply: str, prompt_files: dict[str, str]) -> tuple[dict[str, str], str]:
    """Return the new content of each file that `reply` changes, by path, and the remaining text of `reply`.

    `prompt_files` is the content of each file in the prompt. Raises `ValueError` with a correction for the model.
    """
    files: dict[str, str] = {}
    report_lines: list[str] = []
    lines = iter(reply.replace("\r\n", "\n").split("\n"))
    for line in lines:
        if not (match := _FENCE_PATTERN.fullmatch(line.rstrip())):
            report_lines.append(line)
            continue
        fence, info_string = match.groups()
        block = _read_code_block(lines, fence)
        preceding_line = next((text for text in reversed(report_lines) if text.strip()), "")
        path = (
            _parse_path_label(preceding_line, prompt_files)
            or _parse_path_label(info_string, prompt_files)
            or _find_most_similar_path(block, prompt_files)
        )
        if path:
            _require_valid_rewrite(path, block, prompt_files)
            files[path] = block
            report_lines.append(f"(The new content of {path} is omitted here.)")
        else:
            report_lines.append(f"{line}\n{block}{fence}")
    changed_files = {
        path: text for path, text in files.items() if path not in prompt_files or _has_changed(prompt_files[path], text)
    }
    return changed_files, "\n".join(report_lines).strip()


def _read_code_block(lines: Iterator[str], fence: str) -> str:
    """Consume `lines` through the closing `fence`, and return the content of the block."""
    text, depth = "", 0
    for line in lines:
        # A Markdown file may contain nested blocks whose fences are at least as long as the outer one.
        if (match := _FENCE_PATTERN.fullmatch(line.rstrip())) and len(match[1]) >= len(fence):
            depth += 1 if match[2] else -1
            if depth < 0:
                return text
        text += f"{line}\n"
    raise ValueError("A code block is never closed, so nothing was written.")


def _parse_path_label(label: str, prompt_files: dict[str, str]) -> str | None:
    """Return the path if `label` is only a path. A sentence that mentions a file does not identify the block."""
    if (stripped_label := label.strip("#*`: ")) in prompt_files:
        return stripped_label
    if not (match := _PATH_LABEL_PATTERN.fullmatch(label)):
        return None
    path = match[1].removeprefix("./")
    suffix_matches = [candidate for candidate in prompt_files if candidate.endswith(f"/{path}")]
    if len(suffix_matches) == 1 and not Path(path).exists():
        return suffix_matches[0]
    return path if re.search(r"/|\.[A-Za-z]|[a-z]file$", path) or Path(path).is_file() else None


def _find_most_similar_path(block: str, prompt_files: dict[str, str]) -> str | None:
    ratios = {path: SequenceMatcher(None, text.split(), block.split()).ratio() for path, text in prompt_files.items()}
    candidates = [
        path
        for path, ratio in ratios.items()
        if ratio >= MIN_SIMILARITY_RATIO and _has_all_definitions(prompt_files[path], block)
    ]
    return max(candidates, key=ratios.__getitem__, default=None)


def _has_all_definitions(file_text: str, block: str) -> bool:
    """Return whether `block` names every top-level definition in `file_text`. If not, it is only a snippet."""
    names = re.findall(r"^(?:export |pub |async )*(?:def|class|function|fn|func) (\w+)", file_text, re.MULTILINE)
    return all(name in block for name in names)


def _require_valid_rewrite(path: str, block: str, prompt_files: dict[str, str]) -> None:
    if resolve_project_path(path).exists() and path not in prompt_files:
        raise ValueError(f"You were not shown {path}, so you cannot rewrite it. Nothing was written.")
    if len(_ELISION_PATTERN.findall(block)) > len(_ELISION_PATTERN.findall(prompt_files.get(path, ""))):
        raise ValueError(f"Your {path} omits part of the file, so nothing was written.")


def _has_changed(old_text: str, new_text: str) -> bool:
    return new_text.rstrip() != old_text.replace("\r\n", "\n").rstrip()
