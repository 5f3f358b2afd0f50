"""Reading JUnit XML reports, and the TRX reports that .NET writes in their place."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from cockpit_tui.checks.test_results import TestResults

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_SCRIPT_FILE_PATTERN = re.compile(r"\.[cm]?[jt]sx?$")
_TRX_OUTCOMES = {"Passed": "passed", "NotExecuted": "skipped", "Inconclusive": "skipped"}


def read_xml_report(content: bytes, checkout_directory: Path, results: TestResults, module: str = "") -> None:
    """Add the tests of the report `content` to `results`. `module` identifies those that have no file."""
    from xml.etree import ElementTree

    try:
        root = ElementTree.fromstring(content.replace(f"{checkout_directory}/".encode(), b""))
    except ElementTree.ParseError:
        return
    for result in root.iterfind(".//{*}UnitTestResult"):
        outcome = _TRX_OUTCOMES.get(result.get("outcome", ""), "failed")
        results.add_result(f"{module}::{result.get('testName')}", outcome, "".join(result.itertext()))
    for suite in root.iter():
        for test_case in suite.iterfind("testcase"):
            file = (test_case.get("file") or suite.get("file") or module).removeprefix("./")
            _add_test_case(test_case, file, checkout_directory, results)


def _add_test_case(test_case: Element, file: str, checkout_directory: Path, results: TestResults) -> None:
    class_name, name = test_case.get("classname", ""), test_case.get("name", "")
    # vitest's class is the file. That of CTest, which alone sets `status`, is the name.
    if not file and _SCRIPT_FILE_PATTERN.search(class_name) and "status" not in test_case.attrib:
        file = class_name
    details = [child for child in test_case if child.tag in ("failure", "error", "skipped")]
    message = "\n".join(f"{detail.text or ''}\n{detail.get('message', '')}" for detail in details)
    tags = {detail.tag for detail in details}
    outcome = "failed" if tags - {"skipped"} else "skipped" if tags else "passed"
    if test_case.get("status") == "disabled":  # CTest
        outcome = "skipped"
    elif test_case.get("status") == "notrun" and "Unable to find executable" in message:
        outcome = "unloadable"
    # A collection error represents a whole file, so its entry disappears when the file is fixed.
    is_whole_file = (
        (file.endswith(".py") and not class_name)
        or f"/{file}".endswith(f"/{name}")
        or class_name.startswith("Test suite failed to run")  # jest-junit
    )
    if outcome == "failed" and is_whole_file:
        results.update_result(file or name, "unloadable", message)
    else:
        results.add_result(_format_test_id(file, class_name, name, checkout_directory), outcome, message)


def _format_test_id(file: str, class_name: str, case_name: str, checkout_directory: Path) -> str:
    """Return pytest's node id, such as `tests/test_fee.py::test_fee[50]`, or else `file::class_name::case_name`."""
    if file.endswith(".py"):
        if not class_name:  # a module that skipped itself
            return file
        # `class_name` is the dotted module and its classes. `file` is another module for an inherited or wrapped test.
        module = file.removesuffix(".py").replace("/", ".")
        if f"{class_name}.".startswith(f"{module}."):
            return "::".join([file, *class_name.removeprefix(module).split(".")[1:], case_name])
        parts = class_name.split(".")
        for count in range(len(parts), 0, -1):
            if (checkout_directory / (path := "/".join(parts[:count]) + ".py")).is_file():
                return "::".join([path, *parts[count:], case_name])
    if class_name in ("", file, case_name):
        return f"{file}::{case_name}"
    return "::".join(filter(None, [file, class_name, case_name]))
