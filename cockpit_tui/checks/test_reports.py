"""Machine-readable test results: requesting them from each runner, and reading them after the command."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from cockpit_tui.checks.junit import read_xml_report
from cockpit_tui.checks.test_output_parser import TestOutputParser
from cockpit_tui.checks.test_results import TestResults
from cockpit_tui.filesystem import resolve_path_within

MAX_REPORT_BYTES = 256 << 20
_REPORTER_NAMES = ("python_reporter.py", "node_reporter.cjs")
_REPORT_PATH_PATTERN = re.compile(r"[\w.][\w./-]*\.(?:xml|trx)\b")
_BUILD_TOOL_PATTERN = re.compile(
    r"\b(mvnw?|gradlew?|dotnet|ctest|phpunit|rspec)\b|Tests run: \d|BUILD SUCCESSFUL|BUILD FAILED|Results File: "
)
_DEFAULT_REPORT_PATTERN = re.compile(
    r"(?P<module>.*?)/?\b(?:target/(?:surefire|failsafe)-reports|build/test-results|TestResults)/.*\.(?:xml|trx)"
)
_UNSEARCHED_DIRECTORY_NAMES = (".git", ".venv", ".gradle", "node_modules", "vendor", "classes", "test-classes", "obj")
_JEST_OUTCOMES = {"passed": "passed", "failed": "failed"}


class TestReportCollector:
    """The collector of one command's test results. `output_parser` must receive the command's output."""

    def __init__(self, command: str, checkout_directory: Path, temp_directory: Path) -> None:
        self._command = command
        self._checkout_directory = checkout_directory
        self._directory = temp_directory / "cockpit"
        self._reports_directory = self._directory / "reports"
        self._junit_path = self._directory / "junit.xml"
        self._fallback_path = self._directory / "fallback.xml"
        """The report of a pytest or jest whose command replaced PYTHONPATH or NODE_OPTIONS, and so has no reporter."""
        self.output_parser = TestOutputParser(f"{checkout_directory}/")
        self._reports_directory.mkdir(parents=True)
        for name in _REPORTER_NAMES:
            (self._directory / name).write_bytes(_read_reporter(name))
        self._start_time_ns = self._directory.stat().st_mtime_ns

    def build_environment(self) -> dict[str, str]:
        return {
            "COCKPIT_JUNIT": str(self._junit_path),
            "COCKPIT_TEST_REPORTS": str(self._reports_directory),
            "JEST_JUNIT_OUTPUT_FILE": str(self._fallback_path),
            "JEST_JUNIT_REPORT_TEST_SUITE_ERRORS": "true",
        }

    def build_shell_command(self) -> str:
        """Return the command, preceded by the runners' options. Those that the user passes are kept."""
        pytest_options = [f"--junitxml={self._fallback_path}", "-o", "junit_family=xunit1"]  # xunit1 has test files
        options_by_variable = {
            "PYTEST_ADDOPTS": shlex.join([*pytest_options, "--continue-on-collection-errors"]),
            "NODE_OPTIONS": f"--require {json.dumps(str(self._directory / 'node_reporter.cjs'), ensure_ascii=False)}",
            "GOFLAGS": "-test.v",  # unlike -v and -json, it affects only `go test`
        }
        assignments = [
            f'{name}={shlex.quote(options)}"${{{name}:+ ${name}}}"' for name, options in options_by_variable.items()
        ]
        # cargo names a test binary on stderr and its tests on stdout. Only a single pipe preserves their order.
        return f"exec 2>&1; export {' '.join(assignments)}; {self._command}"

    def collect_results(self, output: str, *, command_passed: bool) -> TestResults:
        """Return the results in the reports and, for runners that wrote none, in the output."""
        results = TestResults()
        for path in sorted(self._reports_directory.glob("*.json*")):
            with suppress(ValueError, LookupError, TypeError, AttributeError):  # truncated, or written by a test
                if content := self._read_report(path):
                    read_report = self._read_jest_report if path.suffix == ".json" else _read_json_lines
                    read_report(content, results)
        xml_results = TestResults()
        for path, module in dict(self._iter_xml_reports(output, include_fallback=not results.outcomes)).items():
            if content := self._read_report(path):
                read_xml_report(content, self._checkout_directory, xml_results, module)
        results.merge_results(xml_results)
        results.merge_results(self.output_parser.get_package_results())
        if not {"passed", "skipped"} & set(results.outcomes.values()):
            unqualified_results = self.output_parser.get_unqualified_results(command_passed=command_passed)
            if not results.outcomes or "passed" in unqualified_results.outcomes.values():
                results.merge_results(unqualified_results)
        return results

    def _iter_xml_reports(self, output: str, *, include_fallback: bool) -> Iterator[tuple[Path, str]]:
        """Yield each path that may be a report of this command, with the directory of the module that it is for."""
        if include_fallback:
            yield self._fallback_path, ""
        yield self._junit_path, ""
        for path in sorted(self._junit_path.rglob("*")):  # a runner may use $COCKPIT_JUNIT as a directory
            yield path, ""
        for name in _REPORT_PATH_PATTERN.findall(self._command):
            yield self._checkout_directory / name, ""
        if not _BUILD_TOOL_PATTERN.search(f"{self._command}\n{output}"):
            return
        for directory, directory_names, file_names in self._checkout_directory.walk():
            directory_names[:] = sorted(set(directory_names).difference(_UNSEARCHED_DIRECTORY_NAMES))
            for name in sorted(name for name in file_names if name.endswith((".xml", ".trx"))):
                relative_path = str((directory / name).relative_to(self._checkout_directory))
                if match := _DEFAULT_REPORT_PATTERN.fullmatch(relative_path):
                    yield directory / name, match["module"]
                elif "junit" in name.lower():  # the usual name in the settings of PHPUnit, RSpec and CTest
                    yield directory / name, ""

    def _read_report(self, path: Path) -> bytes | None:
        """Return the content of `path` if the command wrote it. A symlink could lead out of the sandbox."""
        root = self._directory.parent if path.is_relative_to(self._directory) else self._checkout_directory
        relative_path = os.path.relpath(path, root)
        if relative_path.startswith("..") or not resolve_path_within(root, relative_path):
            return None
        if path.is_symlink() or not path.is_file() or (status := path.stat()).st_size > MAX_REPORT_BYTES:
            return None
        is_stale = root == self._checkout_directory and status.st_mtime_ns <= self._start_time_ns
        return None if is_stale or not os.access(path, os.R_OK) else path.read_bytes()

    def _read_jest_report(self, content: bytes, results: TestResults) -> None:
        """Add the tests of a JSON report of jest or vitest to `results`."""
        for suite in json.loads(content)["testResults"]:
            file = os.path.relpath(suite["name"], self._checkout_directory)
            tests: list[dict[str, Any]] = suite["assertionResults"]
            for test in tests:
                name = _replace_surrogates(" > ".join([*filter(None, test["ancestorTitles"]), test["title"]]))
                message = "\n".join(test.get("failureMessages") or [])
                results.add_result(f"{file}::{name}", _JEST_OUTCOMES.get(test["status"], "skipped"), message[:4000])
            if suite["status"] == "failed" and all(test["status"] != "failed" for test in tests):
                results.update_result(file, "unloadable", suite.get("message") or "")


def _read_json_lines(content: bytes, results: TestResults) -> None:
    """Add the tests that one of Cockpit's reporters wrote to `results`."""
    records = [json.loads(line) for line in content.splitlines()]
    loaded_files = {test_id for test_id, outcome, _ in records if outcome == "loaded"}
    for test_id, outcome, message in records:
        if outcome in ("passed", "failed", "skipped", "unloadable") and test_id not in loaded_files:
            results.add_result(_replace_surrogates(test_id), outcome, _replace_surrogates(message))


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()


@cache
def _read_reporter(name: str) -> bytes:
    return (Path(__file__).with_name("reporters") / name).read_bytes()
