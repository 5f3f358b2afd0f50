"""The tests inside a source file: Rust's test items and Python's doctests."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cockpit_tui.checks.evidence.source_reader import parse_source, split_inline_tests

if TYPE_CHECKING:
    from tree_sitter import Node

_EXAMPLE_PATTERN = re.compile(rb"(?s)>>>.*?(?=\n\s*\n|\Z)")


def extract_inline_tests(path: str, content: bytes) -> bytes:
    """Return the tests in the source file `content`, as source that changes only if they do."""
    if path.endswith(".rs"):
        return split_inline_tests(content)[1]
    examples = {name: b" ".join(_EXAMPLE_PATTERN.findall(text)) for name, text in _list_doctests(path, content).items()}
    return b"".join(b"%r, %r\n" % (name, text.strip(b"\"'").split()) for name, text in sorted(examples.items()))


def replace_inline_tests(path: str, source: bytes, other: bytes) -> bytes:
    """Return `source` with the tests of `other`. A doctest is copied only if `source` has its definition."""
    if path.endswith(".rs"):
        return split_inline_tests(source)[0] + split_inline_tests(other)[1]
    doctests = _list_doctests(path, other)
    for name, statement in reversed(list(_iter_first_statements(parse_source(path, source)))):
        prefix = source[: statement.start_byte]
        indentation = prefix.rpartition(b"\n")[2]
        if name in doctests and _is_docstring(statement):
            source = prefix + doctests[name] + source[statement.end_byte :]
        elif name in doctests and not indentation.strip():
            source = prefix + doctests[name] + b"\n" + indentation + source[statement.start_byte :]
    return source


def _list_doctests(path: str, content: bytes) -> dict[bytes, bytes]:
    """Return each docstring literal that has an example, by the qualified name of its definition."""
    if not path.endswith(".py") or b">>>" not in content:
        return {}
    return {
        name: statement.text
        for name, statement in _iter_first_statements(parse_source(path, content))
        if _is_docstring(statement) and statement.text and b">>>" in statement.text
    }


def _iter_first_statements(block: Node, name: bytes = b"") -> Iterator[tuple[bytes, Node]]:
    """Yield the qualified name and the first statement of `block` and of each definition in it, in source order."""
    statements = [node for node in block.named_children if node.type != "comment"]
    if statements:
        yield name, statements[0]
    for statement in statements:
        definition = statement.child_by_field_name("definition") or statement
        name_node, body = map(definition.child_by_field_name, ("name", "body"))
        if name_node and body:
            yield from _iter_first_statements(body, b"%s.%s" % (name, name_node.text))


def _is_docstring(statement: Node) -> bool:
    return statement.type == "expression_statement" and statement.children[0].type == "string"
