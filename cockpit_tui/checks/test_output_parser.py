"""A parser of test outcomes in a command's output, for runners that write no report."""

import json
import os
import re
from contextlib import suppress

from cockpit_tui.checks.test_results import MAX_TEST_COUNT, TestResults
from cockpit_tui.records.text import strip_control_characters

UNNAMED_TEST_PREFIX = "::a test that the runner only counts::"
"""The prefix of generated test names. It is stored in cached results, so it must not change."""
_MAX_LINE_LENGTH = 2000
_MAX_MESSAGE_LENGTH = 4000
_OUTCOME_BY_STATUS = {
    "FAILED": "failed", "FAIL": "failed", "ERROR": "failed", "not ok": "failed", "✖": "failed",
    "ignored": "skipped", "SKIP": "skipped", "TODO": "skipped", "skipped": "skipped", "expected failure": "skipped",
}  # fmt: skip
_CARGO_PATTERN = re.compile(
    r"""\ +(?:Running\ (?:unittests\ )?(?P<source>\S+)\ \(.*/(?P<binary>[^/]+)-[0-9a-f]+\)|Doc-tests\ (?P<crate>\S+))$
    | test\ (?P<name>.+?)(?:\ \(line\ \d+\))?(?:\ -\ [a-z ]+)?\ \.\.\.\ (?P<status>ignored|FAILED)?(?P<reason>.*)
    | ----\ (?P<failed>.+?)(?:\ \(line\ \d+\))?\ stdout\ ----
    | (?P<summary>failures:|test\ result:)
    | error:\ could\ not\ compile\ `(?P<unbuilt>[^`]+)`""",
    re.VERBOSE,
)
_GO_PATTERN = re.compile(
    r"""===\ (?:RUN|CONT|NAME)\ +(?P<running>\S+)
    | \ *---\ (?P<status>PASS|FAIL|SKIP):\ (?P<name>\S+)\ \(
    | (?P<package_status>ok\ \ |FAIL)\t(?P<package>\S+)""",
    re.VERBOSE,
)
_CTEST_PATTERN = re.compile(r" *\d+/\d+ Test +#\d+: (?P<name>.+?) \.*(?: +|\*{3})(?P<status>[A-Z].*?) +[\d.]+ sec$")
_TEST_LINE_PATTERN = re.compile(
    r"""^(?:
      \ *(?P<tap_status>ok|not\ ok)\ \d+\ -\ (?P<tap>.{1,300}?)(?:\ \#\ (?P<tap_skip>SKIP|TODO)?.*)?$     # TAP
    | \ *(?P<spec_status>[✔✖﹣⚠])\ (?P<spec>.{1,300})\ \(\d+\.\d+ms\)(?P<spec_skip>\ \#\ )?              # node:test
    | (?:(?P<unit_failed>FAIL|ERROR):\ )?(?P<method>\w+)\ \((?P<unit>\w+\.[\w.]+?)(?:\.(?P=method))?\)  # unittest -v
        (?:(?:\n.*)??\ \.\.\.\ (?P<unit_status>skipped|expected\ failure)?|(?(unit_failed)|(?!)))
    )""",
    re.MULTILINE | re.VERBOSE,
)
_STATUS_GROUPS = ("tap_skip", "tap_status", "spec_status", "unit_failed", "unit_status")
_SUMMARY_LINE_PATTERN = re.compile(
    r"""^(?:
      Ran\ (?P<unittest>\d+)\ tests?\ in
    | (?:OK|FAILED)\ \((?P<unittest_details>.*=.*)\)$
    | \ *Tests:?\ .*?\b(?P<jest>\d+)\ passed
    | \ +(?P<mocha>\d+)\ passing\ \(
    | \S\ pass\ (?P<node>\d+)$
    | test\ result:\ ok\.\ (?P<cargo>\d+)\ passed
    | OK\ \((?P<phpunit>\d+)\ tests?,
    | (?P<rspec>\d+)\ examples?,\ 0\ failures$
    | Passed!\ .*?Passed:\ +(?P<dotnet>\d+)
    )""",
    re.MULTILINE | re.VERBOSE,
)


class _CargoParser:
    """A parser of `cargo test`, which has no stable machine-readable output. An id is `source::binary::test`."""

    def __init__(self, results: TestResults) -> None:
        self._results = results
        self._prefix = "::"
        self._ids_by_name: dict[str, str] = {}
        self._failed_id: str | None = None

    def parse_line(self, line: str) -> None:
        if not (match := _CARGO_PATTERN.match(line)):
            if self._failed_id:
                message = self._results.messages.get(self._failed_id, "")
                self._results.update_result(self._failed_id, "failed", f"{message}\n{line}")
            return
        self._failed_id = None
        if match["source"] or match["crate"]:
            self._prefix = f"{match['source']}::{match['binary']}::" if match["source"] else f"{match['crate']}::"
            self._ids_by_name = {}
        elif name := match["name"]:
            outcome = _OUTCOME_BY_STATUS.get(match["status"], "passed")
            self._ids_by_name[name] = self._results.add_result(self._prefix + name, outcome, match["reason"])
        elif name := match["failed"]:
            self._failed_id = self._ids_by_name.get(name, self._prefix + name)
            self._results.update_result(self._failed_id, "failed")
        elif match["unbuilt"]:
            self._results.update_result(match["unbuilt"], "unloadable")


class _GoParser:
    """A parser of `go test`, with or without -json. An id is `package::Test/subtest`."""

    def __init__(self, results: TestResults) -> None:
        self._results = results
        self._outcomes: dict[tuple[str, str], str] = {}
        """The outcomes by package and test. In text, the package is "" until its result line names it."""
        self._messages: dict[tuple[str, str], str] = {}
        self._running_test = ""

    def parse_line(self, line: str) -> None:
        if line.startswith(('{"Time":', '{"Action":')):
            with suppress(ValueError, KeyError):
                self._parse_event(json.loads(line))
        elif not (match := _GO_PATTERN.match(line)):
            if self._running_test:
                self._add_output(("", self._running_test), f"{line}\n")
        elif match["running"]:
            self._running_test = match["running"]
        elif match["name"]:
            self._outcomes["", match["name"]] = _OUTCOME_BY_STATUS.get(match["status"], "passed")
        else:
            self._finish_package("", match["package"], has_failed=match["package_status"] == "FAIL")

    def _parse_event(self, event: dict[str, str]) -> None:
        package, test, action = event["Package"], event.get("Test", ""), event["Action"]
        if action == "output" and test:
            self._add_output((package, test), event["Output"])
        elif action in ("pass", "fail", "skip") and test:
            self._outcomes[package, test] = _OUTCOME_BY_STATUS.get(action.upper(), "passed")
        elif action in ("pass", "fail"):
            self._finish_package(package, package, has_failed=action == "fail")

    def _add_output(self, key: tuple[str, str], text: str) -> None:
        self._messages[key] = (self._messages.get(key, "") + text)[-_MAX_MESSAGE_LENGTH:]

    def _finish_package(self, key_package: str, package: str, *, has_failed: bool) -> None:
        outcomes = {key: self._outcomes.pop(key) for key in list(self._outcomes) if key[0] == key_package}
        for key, outcome in outcomes.items():
            self._results.add_result(f"{package}::{key[1]}", outcome, self._messages.pop(key, ""))
        if has_failed and "failed" not in outcomes.values():  # a build failure, or an exit outside of a test
            self._results.update_result(package, "unloadable")
        self._running_test = ""


class TestOutputParser:
    """An output sink that collects test outcomes from whole lines, with `path_prefix` removed from test names."""

    def __init__(self, path_prefix: str) -> None:
        self._path_prefix = path_prefix
        self._package_results = TestResults()
        self._line_parsers = (_CargoParser(self._package_results), _GoParser(self._package_results))
        self._ctest_results = TestResults()
        self._unqualified_results = TestResults()
        self._summary_test_count = 0
        self._last_line = ""

    def __call__(self, text: str) -> None:
        text = strip_control_characters(text).replace(self._path_prefix, "")
        for line in text.splitlines():
            for parser in self._line_parsers:
                parser.parse_line(line[:_MAX_LINE_LENGTH])
            if match := _CTEST_PATTERN.match(line[:_MAX_LINE_LENGTH]):
                self._ctest_results.add_result(f"::{match['name']}", _get_ctest_outcome(match["status"]))
        # unittest prints a test's docstring between its name and its outcome, so the last line is parsed again.
        for match in _TEST_LINE_PATTERN.finditer(self._last_line + text):
            self._record_test_line(match)
        self._last_line = text[text.rfind("\n", 0, -1) + 1 :][:1000]
        for match in _SUMMARY_LINE_PATTERN.finditer(text):
            if details := match["unittest_details"]:
                skip_counts = re.findall(r"(?:skipped|expected failures)=(\d+)", details)
                self._summary_test_count -= sum(map(int, skip_counts))
            else:
                self._summary_test_count += int(match[match.lastindex or 0][:7])

    def get_package_results(self) -> TestResults:
        """Return the results of cargo, go and CTest, whose output identifies each test."""
        self._package_results.merge_results(self._ctest_results)
        return self._package_results

    def get_unqualified_results(self, *, command_passed: bool) -> TestResults:
        """Return the results of other runners, whose output names no test's file.

        If the runner prints only a count, the tests get numbered names, so that a lower count shows as dropped tests.
        """
        named_outcomes = self._unqualified_results.outcomes
        if {"passed", "skipped"} & set(named_outcomes.values()):
            return self._unqualified_results
        if not (command_passed or 0 < len(named_outcomes) < self._summary_test_count):
            return TestResults()
        test_count = min(self._summary_test_count, MAX_TEST_COUNT)
        outcomes = {f"{UNNAMED_TEST_PREFIX}{index}": "passed" for index in range(test_count)}
        # The runner names only failures. They are "listed", not "failed", so that a fixed test does not look dropped.
        outcomes |= {name: "listed" if outcome == "failed" else outcome for name, outcome in named_outcomes.items()}
        return TestResults(outcomes)

    def _record_test_line(self, match: re.Match[str]) -> None:
        name = match["tap"] or match["spec"] or f"{match['unit']}.{match['method']}"
        status = next((match[group] for group in _STATUS_GROUPS if match[group]), "")
        outcome = "skipped" if match["spec_skip"] else _OUTCOME_BY_STATUS.get(status, "passed")
        if name.startswith("unittest.loader."):
            outcome = "unloadable"
        if re.search(r"\.[cm]?[jt]sx?$", name) and os.path.isfile(os.path.join(self._path_prefix, name)):
            if outcome != "failed":
                return  # node reports a file that defines no tests as a passing test
            outcome = "unloadable"
        self._unqualified_results.update_result(f"::{name}", outcome)


def _get_ctest_outcome(status: str) -> str:
    if status.startswith(("Skipped", "Not Run (Disabled)")):
        return "skipped"
    return "passed" if status == "Passed" else "failed"
