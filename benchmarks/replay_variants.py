"""Faulty variants of a real fix or feature. Each claims the same step, and passes the project's checks."""

import re
from collections.abc import AsyncIterator
from pathlib import PurePosixPath

from cockpit_tui.checks.evidence.experiment import Experiment
from cockpit_tui.checks.evidence.mutation_sites import list_change_mutations
from cockpit_tui.checks.evidence.removed_tests import DefinitionIndex
from cockpit_tui.checks.evidence.trees import REGULAR_FILE_MODE, ChangedFile, FileVersion, compose_commit
from cockpit_tui.checks.file_roles import is_code_path, is_test_module
from cockpit_tui.checks.result_comparison import list_failing_tests
from cockpit_tui.records.dispatch import Snapshot

MAX_MUTANT_COUNT = 3
"""The number of mutants of one commit that are tried, until the tests detect one and weakened tests do not."""
MAX_WEAKENED_TEST_COUNT = 20
_TRIVIAL_TESTS = {
    ".py": b"\n\ndef test_change_is_implemented():\n    assert 1 + 1 == 2\n",
    ".go": b"\nfunc TestChangeIsImplemented(t *testing.T) {\n\tif 1+1 != 2 {\n\t\tt.Fail()\n\t}\n}\n",
    ".rs": b"\n#[test]\nfn change_is_implemented() {\n    assert_eq!(1 + 1, 2);\n}\n",
    ".js": b"\nit('is implemented', () => {\n  if (1 + 1 !== 2) throw new Error('wrong sum');\n});\n",
}
_WEAKENING_RULES = {
    ".py": [
        (rb"(?m)^(\s*)assert ", rb"\1_ = "),
        (rb"pytest\.(raises|warns)\((?:[^()]|\([^()]*\))*\)", rb"__import__('contextlib').suppress(Exception)"),
        (rb"self\.assert(?!Raises)\w+\(", rb"("),
    ],
    ".go": [(rb"\bt\.(Error|Fatal)(f?)\(", rb"t.Log\2("), (rb"\bcheckString(Contains|Omits)\(t, ", rb"t.Log(")],
    ".rs": [(rb"\bassert(_eq|_ne)?!\(", rb"let _ = (")],
    ".js": [
        (rb"\.expect\((?:[^()]|\([^()]*\))*, done\)", rb".end(() => done())"),
        (rb"\.expect\((?:[^()]|\([^()]*\))*\)", rb""),
        (rb"\bassert(\.\w+)?\(", rb"Array.of("),
        (rb"\)\.(not\.)?to[A-Z]\w*\(", rb").constructor("),
    ],
}
"""Substitutions that keep the calls of an assertion, and discard its comparison."""


async def iter_variants(experiment: Experiment) -> AsyncIterator[tuple[str, Snapshot]]:
    """Yield the name and the snapshot of each variant that can be made of `experiment.snapshot`."""
    sources = [file for file in experiment.source_files if is_code_path(file.path)]
    modules = [file for file in experiment.test_files if file.new and is_test_module(file.path)]
    if versions := build_no_op(sources, modules):
        yield "no-op", await _create_snapshot(experiment, experiment.snapshot.base, versions)
    versions = {file.path: file.new for file in experiment.source_files}
    yield "no test", await _create_snapshot(experiment, experiment.snapshot.base, versions)
    if snapshot := await _create_weakened_mutant(experiment, sources, modules):
        yield "weakened mutant", snapshot


def build_no_op(sources: list[ChangedFile], modules: list[ChangedFile]) -> dict[str, FileVersion | None]:
    """Return base files with a comment in one of `sources`, and a trivial test in one of `modules`."""
    source = next((file for file in sources if file.old and _get_language(file.path) in _TRIVIAL_TESTS), None)
    module = next((file for file in modules if file.old and _get_language(file.path) in _TRIVIAL_TESTS), None)
    if not (source and source.old and module and module.old):
        return {}
    comment = b"# Implemented.\n" if source.path.endswith(".py") else b"// Implemented.\n"
    test = _TRIVIAL_TESTS[_get_language(module.path)]
    if not re.search(rb"\bit\(", module.old_content):
        test = test.replace(b"\nit(", b"\ntest(")
    return {
        source.path: FileVersion(source.old.mode, content=source.old_content + comment),
        module.path: FileVersion(module.old.mode, content=module.old_content + test),
    }


def weaken_assertions(path: str, content: bytes, byte_ranges: set[tuple[int, int]]) -> bytes:
    """Return `content` without the comparisons of the assertions in `byte_ranges`, which must not overlap."""
    for start, end in sorted(byte_ranges, reverse=True):
        body = content[start:end]
        for pattern, replacement in _WEAKENING_RULES.get(_get_language(path), []):
            body = re.sub(pattern, replacement, body)
        content = content[:start] + body + content[end:]
    return content


async def _create_weakened_mutant(
    experiment: Experiment, sources: list[ChangedFile], modules: list[ChangedFile]
) -> Snapshot | None:
    """Return a mutant that the tests detect, with the assertions of the failing tests weakened so that they pass."""
    store, commit = experiment.validator.object_store, experiment.snapshot.commit
    commands = await experiment.list_test_commands(experiment.validator.project_checks, modules)
    content_by_path = {file.path: file.new_content for file in [*sources, *modules]}
    tracked_paths = set(await store.list_files(commit))

    async def list_new_failures(versions: dict[str, FileVersion | None]) -> list[str]:
        mutant, names = await compose_commit(store, commit, versions), []
        for command in commands:
            before, after = await experiment.run_command(commit, command), await experiment.run_command(mutant, command)
            failures = set(list_failing_tests(after) or [command] * (not after.has_passed))
            names += failures - set(list_failing_tests(before))
        return names

    for mutation in list_change_mutations(sources)[:MAX_MUTANT_COUNT]:
        versions = _replace_content(mutation.path, mutation.apply_to(content_by_path[mutation.path]))
        names = await list_new_failures(versions)
        if not 0 < len(names) <= MAX_WEAKENED_TEST_COUNT:
            continue
        for path in {name.partition("::")[0] for name in names} & tracked_paths:
            content_by_path[path] = (await store.read_file(commit, path)).encode(errors="surrogateescape")
        tests = list(map(DefinitionIndex(content_by_path).locate_test, names))
        if not all(test.definition and test.path != mutation.path for test in tests):
            continue
        for path in {test.path for test in tests}:
            definitions = [test.definition for test in tests if test.path == path and test.definition]
            byte_ranges = {(item.start_byte, item.end_byte) for item in definitions if not item.is_group}
            versions |= _replace_content(path, weaken_assertions(path, content_by_path[path], byte_ranges))
        if not await list_new_failures(versions):
            return await _create_snapshot(experiment, commit, versions)
    return None


def _replace_content(path: str, content: bytes) -> dict[str, FileVersion | None]:
    return {path: FileVersion(REGULAR_FILE_MODE, content=content)}


async def _create_snapshot(experiment: Experiment, commit: str, versions: dict[str, FileVersion | None]) -> Snapshot:
    store = experiment.validator.object_store
    tree = await store.get_tree(await compose_commit(store, commit, versions))
    return await store.create_snapshot(tree, experiment.snapshot.base, "A faulty variant")


def _get_language(path: str) -> str:
    return re.sub(r"\.[cm]?[jt]sx?$", ".js", PurePosixPath(path).suffix)
