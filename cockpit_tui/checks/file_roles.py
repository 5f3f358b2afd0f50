"""The role of a file by its path: test, test support, documentation or source code.

A role selects which version of a file is run. It never rejects a change by itself.
"""

import re

_CODE_SUFFIX = (
    r"\.(pyi?|pyx|[cm]?[jt]sx?|vue|svelte|go|rs|(ba|z)?sh|bats|rb|php|pl|pm|t|lua|exs?|erl|c|cc|cpp|cxx|h|hpp|m|mm"
    r"|java|kts?|scala|groovy|clj|cs|fs|swift|dart|zig|hs|ml|jl|[rR]|sql)$"
)
_CODE_PATTERN = re.compile(_CODE_SUFFIX)
_TEST_MODULE_PATTERN = re.compile(
    rf"((^|/)(test[_-][^/]*|tests?)|[._-](test|spec|test-d)s?|[a-z]Tests?){_CODE_SUFFIX}|\.bats$"
)
_TEST_DIRECTORY_PATTERN = re.compile(r"(^|/)(tests?|specs?|__tests__|__mocks__|e2e|[\w.]+\.Tests?|\w+[_-]tests)/")
_TEST_DATA_PATTERN = re.compile(
    r"(^|/)(_*fixtures?_*|test[_-]?data|goldens?|__snapshots__|expected)/|\.(snap|golden|ambr|expected)$"
    r"|(^|[/_.-])(golden|expected)([_.-][^/]*)?$|(^|/)(tests?|specs?)/(.*/)?(data|cases|samples|inputs?|resources)/"
)
_DOCUMENTATION_PATTERN = re.compile(
    r"(^|/)(docs?/|licen[cs]e|changelog|readme)|\.(md|rst|txt|adoc|png|jpe?g|gif|svg)$", re.IGNORECASE
)


def is_code_path(path: str) -> bool:
    return bool(_CODE_PATTERN.search(path))


def is_documentation_path(path: str) -> bool:
    return bool(_DOCUMENTATION_PATTERN.search(path))


def is_test_data(path: str) -> bool:
    """Return whether `path` is a fixture or a golden file. Outside a test directory, code needs a data directory."""
    if _TEST_DIRECTORY_PATTERN.search(path) or not is_code_path(path):
        return bool(_TEST_DATA_PATTERN.search(path))
    return bool(re.search(r"(^|/)(__fixtures__|test[_-]?data)/", path))


def is_test_module(path: str) -> bool:
    """Return whether `path` is named like a file that a runner collects tests from."""
    return bool(_TEST_MODULE_PATTERN.search(path)) and not is_test_data(path)


def is_test_path(path: str) -> bool:
    """Return whether `path` belongs to a test suite, including its fixtures and helpers."""
    is_conftest = path.rpartition("/")[2] == "conftest.py"
    return is_conftest or is_test_module(path) or is_test_data(path) or bool(_TEST_DIRECTORY_PATTERN.search(path))
