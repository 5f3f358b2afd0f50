"""A reporter of pytest's and unittest's results, which the sandbox's `sitecustomize` loads. PYTEST_DONT_REWRITE

It runs in the project's Python, which may be as old as 3.7, so it uses only that version's syntax and library.
Each run of a test runner writes one JSON Lines file into $COCKPIT_TEST_REPORTS, with `[id, outcome, message]` per test.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow the start of every Python process
if TYPE_CHECKING:
    from typing import Any

_DIRECTORY_VARIABLE = "COCKPIT_TEST_REPORTS"
_MAX_MESSAGE_LENGTH = 4000


class Report:
    """The results of one run. While it is open, nested runs report nothing, since a test may expect them to fail."""

    def __init__(self) -> None:
        self._directory = os.environ.pop(_DIRECTORY_VARIABLE)
        self._checkout_directory = os.path.realpath(os.environ.get("COCKPIT_CHECKOUT", "."))
        self._records: list[tuple[str, str, str, str]] = []
        # A test may replace these functions, as pyfakefs does, so the file is created before any test runs.
        path = os.path.join(self._directory, f"{len(os.listdir(self._directory)):05}-{os.getpid()}.jsonl")
        self._file = open(path, "a", encoding="utf-8")  # noqa: SIM115 - `close` closes it

    def add_result(self, path: str, name: str, outcome: str, message: str = "") -> None:
        self._records.append((path, name, outcome, message[-_MAX_MESSAGE_LENGTH:]))

    def close(self) -> None:
        import json

        os.environ[_DIRECTORY_VARIABLE] = self._directory
        with self._file:
            for path, name, outcome, message in self._records:
                relative_path = os.path.relpath(path, self._checkout_directory) if os.path.isabs(path) else path
                test_id = f"{relative_path}::{name}" if name else relative_path
                self._file.write(json.dumps([test_id, outcome, message]) + "\n")


def open_report() -> Report | None:
    """Return None in a nested run, and if the command has removed the reports' directory."""
    return Report() if os.access(os.environ.get(_DIRECTORY_VARIABLE, ""), os.W_OK) else None


def format_subtest(message: object, parameters: dict[str, Any]) -> str:
    """Return the suffix of a subtest's id, without the memory addresses that differ between runs."""
    import re

    parts = [] if message is None else [str(message)]
    parts += [f"{name}={value}" for name, value in parameters.items()]
    return "[" + re.sub(r" at 0x[0-9a-f]+", "", ", ".join(parts))[:200] + "]"


class PytestPlugin:
    def __init__(self, report: Report, root_directory: str) -> None:
        self._report = report
        self._root_directory = root_directory
        self._results: dict[str, tuple[str, str]] = {}

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._results[report.nodeid] = ("unloadable" if report.failed else "skipped", str(report.longrepr))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.outcome not in ("passed", "failed", "skipped") or (report.passed and report.when != "call"):
            return  # a plugin's "rerun", or a fixture that passed
        context: Any = getattr(report, "context", None)
        suffix = format_subtest(context.msg, context.kwargs) if hasattr(context, "kwargs") else ""
        message = "" if report.passed else str(report.longrepr)
        if report.skipped and report.when == "setup":
            message += self._read_decorators(*report.location[:2])
        if suffix:  # two subtests may have the same name
            self._add_result(report.nodeid + suffix, report.outcome, message)
        elif self._results.get(report.nodeid, ("",))[0] != "failed":
            self._results[report.nodeid] = (report.outcome, message)

    def pytest_unconfigure(self) -> None:
        for node_id, (outcome, message) in self._results.items():
            self._add_result(node_id, outcome, message)
        self._report.close()

    def _add_result(self, node_id: str, outcome: str, message: str) -> None:
        path, _, name = node_id.partition("::")
        self._report.add_result(os.path.join(self._root_directory, path), name, outcome, message)

    def _read_decorators(self, path: str, line_index: int | None) -> str:
        """Return the decorators of a skipped test, since the condition may name a variable that the reason omits."""
        import itertools
        import linecache

        lines = linecache.getlines(os.path.join(self._root_directory, path))[line_index or 0 :][:20]
        return "\n" + "".join(itertools.takewhile(lambda line: "def " not in line, lines))


def pytest_configure(config: Any) -> None:
    report = open_report()
    if report:
        root_directory = os.path.realpath(str(getattr(config, "rootpath", None) or config.rootdir))
        config.pluginmanager.register(PytestPlugin(report, root_directory))


def register_pytest_plugin(module: Any) -> None:
    """Add this module to pytest's own plugins. With `-p`, pytest would fail if a command replaced PYTHONPATH."""
    module.default_plugins = (*module.default_plugins, __name__)


def locate_unittest_case(test: Any) -> tuple[str, str]:
    """Return the file and the name of `test`, which may be a subtest or the placeholder of a failed fixture."""
    if hasattr(test, "test_case"):
        path, name = locate_unittest_case(test.test_case)
        message = getattr(test, "_message", None)
        return path, name + format_subtest(None if type(message) is object else message, dict(test.params))
    module_name = type(test).__module__
    if module_name == "unittest.loader":  # a module that could not be imported, or that skipped itself
        return test._testMethodName.replace(".", "/") + ".py", ""
    path = getattr(sys.modules.get(module_name), "__file__", "")
    if not (path and test.id().startswith(module_name + ".")):
        return "", test.id()
    return os.path.realpath(path), test.id()[len(module_name) + 1 :].replace(".", "::", 1)


def observe_unittest_result(result: Any, report: Report) -> None:
    """Wrap the methods through which unittest passes each outcome to `result`."""

    def wrap_method(method_name: str, method_outcome: str) -> None:
        method = getattr(result, method_name)

        def record_outcome(test: Any, *arguments: Any) -> Any:
            case, outcome, detail = test, method_outcome, arguments[-1] if arguments else None
            if method_name == "addSubTest":
                case, outcome = arguments[0], "failed" if detail else "passed"
            path, name = locate_unittest_case(case)
            message = repr(detail[1]) if isinstance(detail, tuple) else str(detail or "")
            if isinstance(detail, tuple) and isinstance(detail[1], OSError):
                message = str(detail[1])  # only this form has the path
            if method_name == "addSubTest" and detail:  # unittest reports no outcome for the parent
                failed_parents.add(locate_unittest_case(test))
            report.add_result(path, name, "unloadable" if outcome == "failed" and not name else outcome, message)
            return method(test, *arguments)

        setattr(result, method_name, record_outcome)

    def stop_test(test: Any) -> None:
        while failed_parents:
            report.add_result(*failed_parents.pop(), "failed")
        original_stop_test(test)

    failed_parents: set[tuple[str, str]] = set()
    original_stop_test, result.stopTest = result.stopTest, stop_test
    for name in ("addFailure", "addError", "addUnexpectedSuccess", "addSubTest"):
        wrap_method(name, "failed")
    for name in ("addSkip", "addExpectedFailure"):
        wrap_method(name, "skipped")
    wrap_method("addSuccess", "passed")


def patch_unittest_runner(module: Any) -> None:
    original_run = module.TextTestRunner.run

    def run(runner: Any, test: Any) -> Any:
        report = open_report()
        if not report:
            return original_run(runner, test)

        def make_result() -> Any:
            result = type(runner)._makeResult(runner)
            observe_unittest_result(result, report)
            return result

        runner._makeResult = make_result
        try:
            return original_run(runner, test)
        finally:
            del runner._makeResult
            report.close()

    module.TextTestRunner.run = run


class ImportObserver:
    """A meta path finder that patches a test runner's module once it is imported, and imports nothing itself."""

    def __init__(self) -> None:
        self._patches = {"_pytest.config": register_pytest_plugin, "unittest.runner": patch_unittest_runner}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        patch_module = self._patches.pop(name, None)
        if not patch_module:
            return None
        import importlib.util

        spec: Any = importlib.util.find_spec(name)
        if spec and type(spec.loader).__name__ == "SourceFileLoader":  # other loaders are shared between modules

            def exec_module(module: Any) -> None:
                del spec.loader.exec_module
                spec.loader.exec_module(module)
                patch_module(module)

            spec.loader.exec_module = exec_module
        return spec


def install_reporter() -> None:
    sys.meta_path.insert(0, ImportObserver())
