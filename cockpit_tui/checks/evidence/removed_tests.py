"""Finding the tests that no longer run, and that were not renamed or moved."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import PurePosixPath

from cockpit_tui.checks.evidence.source_reader import Definition, list_definitions
from cockpit_tui.checks.evidence.trees import ChangedFile
from cockpit_tui.checks.file_roles import is_code_path, is_test_data, is_test_module
from cockpit_tui.checks.test_output_parser import UNNAMED_TEST_PREFIX

MIN_RETAINED_FRACTION = 0.75
"""The part of a test's tokens, or of a file's lines, that its renamed version must retain."""
_PARAMETERS_PATTERN = re.compile(r"(?<=\w)\[.*\]$", re.DOTALL)


@dataclass(frozen=True)
class LocatedTest:
    id: str
    path: str
    """The file that defines the test, or "" if that is unknown."""
    definition: Definition | None


class DefinitionIndex:
    """The test definitions in one version of the changed files, for looking up a runner's test ids."""

    def __init__(self, content_by_path: Mapping[str, bytes]) -> None:
        self._paths = list(content_by_path)
        self.tests = [
            LocatedTest(f"{path}::{definition.name}", path, definition)
            for path, content in content_by_path.items()
            if not is_test_data(path)
            for definition in list_definitions(path, content)
        ]

    def locate_test(self, test_id: str) -> LocatedTest:
        """Return the file and the definition of `test_id`, as far as the id and the changed files show them."""
        file = test_id.partition("::")[0]
        file = file if is_code_path(file) else ""
        # A runner that starts in a subdirectory reports paths relative to it.
        paths = [path for path in self._paths if not file or path == file or path.endswith(f"/{file}")]
        if file in paths:
            paths = [file]
        name = _strip_parameters(test_id)
        candidates = [
            test
            for test in self.tests
            if test.definition and test.definition.name in name and test.path in paths
            if re.search(rf"(?<!\w){re.escape(test.definition.name)}($|/)", name)
        ]
        if not candidates:
            return LocatedTest(test_id, paths[0] if file and paths else file, None)
        best = max(candidates, key=lambda test: (PurePosixPath(test.path).stem in name, len(_get_name(test))))
        return LocatedTest(test_id, best.path, best.definition)


def list_executed_tests(outcomes: Mapping[str, str] | None) -> list[str]:
    return [name for name, outcome in (outcomes or {}).items() if outcome in ("passed", "failed")]


def has_test_names(outcomes: Mapping[str, str] | None) -> bool:
    return bool(outcomes) and f"{UNNAMED_TEST_PREFIX}0" not in (outcomes or {})


def find_removed_results(
    before: Mapping[str, str], after: Mapping[str, str], old_index: DefinitionIndex, new_index: DefinitionIndex
) -> list[LocatedTest]:
    """Return the tests that ran in `before`, and have no counterpart among those that ran in `after`."""
    old_cases, new_cases = _group_cases(before), _group_cases(after)
    missing = [old_index.locate_test(name) for name in old_cases if name not in new_cases]
    added = [new_index.locate_test(name) for name in new_cases if name not in old_cases] if missing else []
    new_name_by_old = _pair_renamed_tests(missing, added)
    removed_ids = []
    for name, cases in old_cases.items():
        new_name = new_name_by_old.get(name, name)
        remaining = {case.removeprefix(new_name) for case in new_cases.get(new_name, [])}
        # Parameters can differ between runs, so a case counts only if there are fewer now, or if it was failing.
        removed_ids += [
            case
            for case in cases
            if case.removeprefix(name) not in remaining and (len(remaining) < len(cases) or before[case] == "failed")
        ]
    return list(map(old_index.locate_test, removed_ids))


def find_removed_definitions(
    files: list[ChangedFile], old_index: DefinitionIndex, new_index: DefinitionIndex
) -> list[LocatedTest]:
    """Return the tests that the source no longer defines, for a runner that does not name its tests.

    A test module in a language without a grammar counts as one test.
    """
    old_tests, new_tests = (
        [test for test in index.tests if test.definition and not test.definition.is_group]
        for index in (old_index, new_index)
    )
    missing = []
    for test in old_tests:
        if counterpart := next((new_test for new_test in new_tests if new_test.id == test.id), None):
            new_tests.remove(counterpart)
        else:
            missing.append(test)
    renamed_ids = _pair_renamed_tests(missing, new_tests)
    removed = [test for test in missing if test.id not in renamed_ids]
    parsed_paths = {test.path for test in old_tests}
    added_lines = [file.new_content.split(b"\n") for file in files if not file.old]
    for file in files:
        is_script = is_test_module(file.path) or (file.path.endswith(".sh") and not is_test_data(file.path))
        if is_script and file.path not in parsed_paths and file.old_content.strip() and not file.new_content.strip():
            old_lines = file.old_content.split(b"\n")
            if not any(_get_retained_fraction(old_lines, lines) >= MIN_RETAINED_FRACTION for lines in added_lines):
                removed.append(LocatedTest(file.path, file.path, None))
    return removed


def _pair_renamed_tests(missing: list[LocatedTest], added: list[LocatedTest]) -> dict[str, str]:
    """Map the id of each moved or renamed test of `missing` to that of a different test of `added`."""
    pairs: dict[str, str] = {}
    unpaired = list(added)
    for is_counterpart in (_has_same_name, _has_same_body, _has_similar_body):
        for old in missing:
            if old.id not in pairs and (new := next((new for new in unpaired if is_counterpart(old, new)), None)):
                pairs[old.id] = new.id
                unpaired.remove(new)
    return pairs


def _has_same_name(old: LocatedTest, new: LocatedTest) -> bool:
    return _get_name(old) == _get_name(new)


def _has_same_body(old: LocatedTest, new: LocatedTest) -> bool:
    return bool(old.definition and new.definition and old.definition.tokens == new.definition.tokens)


def _has_similar_body(old: LocatedTest, new: LocatedTest) -> bool:
    """Return whether `new` retains every literal and most tokens of `old`. Other literals make it another test."""
    if not (old.definition and new.definition) or old.definition.is_group != new.definition.is_group:
        return False
    literals = {token for token in old.definition.tokens if token[0] == '"' or token[0].isdigit()}
    if not (old.definition.is_group or literals <= set(new.definition.tokens)):
        return False
    minimum = MIN_RETAINED_FRACTION if literals else (1 + MIN_RETAINED_FRACTION) / 2
    return _get_retained_fraction(old.definition.tokens, new.definition.tokens) >= minimum


def _get_retained_fraction[T](old: Iterable[T], new: Iterable[T]) -> float:
    old_items = list(old)
    blocks = SequenceMatcher(None, old_items, list(new), autojunk=False).get_matching_blocks()
    return sum(block.size for block in blocks) / max(1, len(old_items))


def _get_name(test: LocatedTest) -> str:
    return test.definition.name if test.definition else re.split(r"::| > ", test.id)[-1]


def _group_cases(outcomes: Mapping[str, str]) -> dict[str, list[str]]:
    cases = defaultdict(list)
    for test_id in list_executed_tests(outcomes):
        cases[_strip_parameters(test_id)].append(test_id)
    return cases


def _strip_parameters(test_id: str) -> str:
    return _PARAMETERS_PATTERN.sub("", test_id)
