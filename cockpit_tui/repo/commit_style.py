"""Commit subjects that follow the conventions of the repository's history."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

from cockpit_tui.records.review import REVIEW_KIND
from cockpit_tui.records.text import format_single_line
from cockpit_tui.repo.object_store import GitObjectStore

SAMPLE_COMMIT_COUNT = 30
MAX_SUBJECT_LENGTH = 72
_KEYWORD_PATTERN_BY_COMMIT_TYPE = {
    "feat": r"feat(ure)?|implement|introduce",
    "fix": r"fix(e[sd])?|stop|avoid|repair|correct|mend|resolve|handle|prevent|bug(fix)?",
    "docs": r"document(ation)?|docs?|describe|explain",
    "test": r"test(s|ing)?|cover",
    "refactor": r"refactor(ing)?|rename|move|extract|simplify|split|tidy|clean(up)?|replace|migrate|convert",
    "perf": r"perf(ormance)?|speed|optimi[sz]e",
    "chore": r"chore|bump|upgrade|remove|delete|drop|format",
}
_INSTRUCTION_PATTERN = re.compile(
    rf"({'|'.join(_KEYWORD_PATTERN_BY_COMMIT_TYPE.values())}|add|allow|change|create|make|reject|return|set|show|support"
    r"|update|use|validate|write) \S",
    re.IGNORECASE,
)
_DEFECT_PATTERN = re.compile(
    r"\b(bugs?|fix\w*|crash\w*|broken|breaks|wrong\w*|incorrect\w*|fails|failing|regression|hangs|leaks?|raises|throws"
    r"|off.by.one|no longer|(does|do|is|are)( not|n't))\b",
    re.IGNORECASE,
)
_PATH_PATTERN_BY_COMMIT_TYPE = {"docs": r"^docs?/|\.(md|rst)$", "test": r"(^|/|_|\.)(tests?|spec)(/|_|\.)"}
_CONVENTIONAL_PREFIX = re.compile(r"(feat|fix|docs|test|refactor|perf|chore|build|ci|style|revert)(\([^)]*\))?!?: ")
_TICKET_PREFIX = re.compile(r"\[?([A-Z][A-Z0-9]+)-\d+\]?:? ")
_AREA_PREFIX = re.compile(r"[\w./-]+: ")
_SENTENCE_BOUNDARY = re.compile(r"(?<=\w{3})\.\s+(?=[A-Z])")
_style_by_commit: dict[str, CommitStyle] = {}


@dataclass(frozen=True)
class CommitStyle:
    """The prefix, capitalization and punctuation that most of `recent_subjects` use."""

    recent_subjects: tuple[str, ...] = ()

    @staticmethod
    async def infer_from_history(object_store: GitObjectStore, commit: str) -> CommitStyle:
        if commit not in _style_by_commit:
            log = await object_store.git.get_output_text(
                "log", "--no-merges", f"-{SAMPLE_COMMIT_COUNT}", "--format=%s", commit
            )
            _style_by_commit[commit] = CommitStyle(tuple(filter(None, log.splitlines())))
        return _style_by_commit[commit]

    def format_subject(
        self,
        action: str,
        paths: list[str],
        *,
        step_kind: str = "",
        goal: str = "",
        proposed_subject: str = "",
        description: str = "",
    ) -> str:
        """Return a subject that describes the change, and is never a question or a truncated sentence.

        It is the first that fits of: `action`'s first sentence if that is an instruction, `proposed_subject`,
        `description`'s first sentence if that is an instruction, `action`'s first sentence, and a summary of `paths`.
        `step_kind` and `paths` determine the commit type or area. `action` or `goal` may name a ticket.
        """
        action_sentence, description_sentence = _get_first_sentence(action), _get_first_sentence(description)
        proposal = _get_first_sentence(proposed_subject)
        proposed_prefix = _CONVENTIONAL_PREFIX.match(proposal)
        if proposed_prefix:
            proposal = re.sub(r"^[a-z]+(?= )", lambda word: word[0].title(), proposal[proposed_prefix.end() :])
        is_action_instruction = _INSTRUCTION_PATTERN.match(action_sentence) or _CONVENTIONAL_PREFIX.match(
            action_sentence
        )
        summaries = [
            action_sentence if is_action_instruction else "",
            proposal,
            description_sentence if _INSTRUCTION_PATTERN.match(description_sentence) else "",
            action_sentence,
            f"Update {', '.join(paths)}" if paths else "",
        ]
        type_keywords = [step_kind, proposed_prefix[1] if proposed_prefix else ""]
        suffix = "." if self._matches_majority(lambda subject: subject.endswith(".")) else ""

        def format_summary(summary: str) -> str:
            commit_type = _infer_commit_type(type_keywords, action_sentence or summary, summary, paths)
            prefix = "" if _parse_prefix(summary) else self._build_prefix(commit_type, paths, f"{action}\n{goal}")
            return format_single_line(prefix + self._apply_capitalization(summary) + suffix, 1000)

        subjects = (format_summary(summary) for summary in summaries if summary and summary[-1] not in "?:,…")
        fallback = f"Update {len(paths)} {'file' if len(paths) == 1 else 'files'}"
        return next((subject for subject in subjects if len(subject) <= MAX_SUBJECT_LENGTH), format_summary(fallback))

    def _apply_capitalization(self, summary: str) -> str:
        first_word = summary.partition(" ")[0]
        if not (first_word.isalpha() and (first_word.istitle() or first_word.islower())):
            return summary  # an identifier keeps its case
        if self._matches_majority(lambda subject: _remove_prefix(subject)[:1].islower()):
            return summary[0].lower() + summary[1:]
        if self._matches_majority(lambda subject: _remove_prefix(subject)[:1].isupper()):
            return summary[0].upper() + summary[1:]
        return summary

    def _build_prefix(self, commit_type: str, paths: list[str], ticket_search_text: str) -> str:
        if self._matches_majority(_CONVENTIONAL_PREFIX.match):
            return f"{commit_type}: "
        if self._matches_majority(_TICKET_PREFIX.match):
            example = next(filter(None, map(_TICKET_PREFIX.match, self.recent_subjects)))
            ticket = re.search(rf"\b{example[1]}-\d+", ticket_search_text)
            return re.sub(r"\w+-\d+", ticket[0], example[0]) if ticket else ""
        if self._matches_majority(_AREA_PREFIX.match) and paths:
            return f"{self._infer_area(paths)}: "
        return ""

    def _infer_area(self, paths: list[str]) -> str:
        """Return the innermost component of the common path of `paths`, preferring one that the history uses."""
        source_paths = [path for path in paths if "test" not in path] or paths
        common_path = PurePosixPath(os.path.commonpath(source_paths))
        recent_areas = {subject.partition(": ")[0] for subject in self.recent_subjects}
        candidates = (common_path.stem, *reversed(common_path.parent.parts))
        return next((name for name in candidates if name in recent_areas), common_path.stem) or "all"

    def _matches_majority(self, predicate: Callable[[str], object]) -> bool:
        """Return whether there are at least two recent subjects, and `predicate` is true for more than half."""
        match_count = sum(1 for subject in self.recent_subjects if predicate(subject))
        return 2 * match_count > len(self.recent_subjects) > 1


def _parse_prefix(subject: str) -> str:
    match = _CONVENTIONAL_PREFIX.match(subject) or _TICKET_PREFIX.match(subject) or _AREA_PREFIX.match(subject)
    return match[0] if match else ""


def _remove_prefix(subject: str) -> str:
    return subject.removeprefix(_parse_prefix(subject))


def _get_first_sentence(text: str) -> str:
    """Return the first sentence of `text` on one line. A line that starts in lowercase continues the previous one."""
    first_line = re.split(r"\n(?![a-z])", text.strip(), maxsplit=1)[0]
    return _SENTENCE_BOUNDARY.split(format_single_line(first_line, 500))[0].removesuffix(".")


def _infer_commit_type(keywords: list[str], action: str, summary: str, paths: list[str]) -> str:
    """Return the Conventional Commits type, from `paths`, else `keywords`, else the words of `action` and `summary`."""
    for commit_type, pattern in _PATH_PATTERN_BY_COMMIT_TYPE.items():
        if paths and all(re.search(pattern, path) for path in paths):
            return commit_type
    for keyword in (*keywords, action.partition(" ")[0], summary.partition(" ")[0]):
        for commit_type, pattern in _KEYWORD_PATTERN_BY_COMMIT_TYPE.items():
            if re.fullmatch(pattern, keyword.strip().lower()):
                return commit_type
    return "fix" if REVIEW_KIND in keywords or _DEFECT_PATTERN.search(f"{action} {summary}") else "feat"
