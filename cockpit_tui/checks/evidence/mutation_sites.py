"""The mutations of a change's source lines, found with tree-sitter."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from cockpit_tui.checks.evidence.source_reader import iter_nodes, list_definitions, parse_source
from cockpit_tui.checks.evidence.trees import ChangedFile
from cockpit_tui.records.text import format_single_line

if TYPE_CHECKING:
    from tree_sitter import Node

_MAX_SOURCE_BYTES = 256 << 10
"""A larger file is probably generated."""
_OPERATOR_REPLACEMENTS = {
    "==": "!=", "!=": "==", "===": "!==", "!==": "===", "<": "<=", "<=": "<", ">": ">=", ">=": ">",
    "+": "-", "-": "+", "*": "/", "/": "*", "//": "*", "%": "*", "+=": "-=", "-=": "+=", "*=": "/=", "/=": "*=",
    "&&": "||", "||": "&&", "and": "or", "or": "and", "in": "not in", "not in": "in", "is": "is not", "is not": "is",
    "++": "--", "--": "++",
}  # fmt: skip
_BOOLEAN_REPLACEMENTS = {"True": "False", "False": "True", "true": "false", "false": "true"}


@dataclass(frozen=True)
class _Language:
    """The node types of one grammar that can be mutated."""

    operator_parents: tuple[str, ...]
    integers: tuple[str, ...]
    skipped: tuple[str, ...]
    """The nodes with no effect at run time, such as type annotations."""
    negation: str = "!({})"
    """The template that negates the condition of an `if`."""
    statement_replacements: Mapping[str, str] = field(default_factory=dict)
    """The text that replaces a statement, by its type or, for an expression statement, by that of its expression."""


_PYTHON = _Language(
    operator_parents=("binary_operator", "boolean_operator", "comparison_operator", "augmented_assignment"),
    integers=("integer",),
    skipped=("type", "decorator"),
    negation="not ({})",
    statement_replacements={"call": "pass", "raise_statement": "pass", "return_statement": "return None"},
)
_JAVASCRIPT = _Language(
    operator_parents=("binary_expression", "augmented_assignment_expression", "update_expression"),
    integers=("number",),
    skipped=("type_annotation", "type_alias_declaration", "interface_declaration", "type_arguments", "decorator"),
    negation="(!{})",  # the node includes its parentheses
    statement_replacements={"call_expression": "{}", "throw_statement": "{}", "return_statement": "return;"},
)
_GO = _Language(
    operator_parents=("binary_expression", "assignment_statement", "inc_statement", "dec_statement"),
    integers=("int_literal",),
    skipped=("array_type",),
    statement_replacements={"call_expression": "{}"},
)
_RUST = _Language(
    operator_parents=("binary_expression", "compound_assignment_expr"),
    integers=("integer_literal",),
    skipped=("attribute_item", "array_type", "macro_definition"),
    statement_replacements={"call_expression": "{}"},
)
_LANGUAGE_BY_SUFFIX = {
    ".py": _PYTHON,
    ".go": _GO,
    ".rs": _RUST,
    **dict.fromkeys([".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx"], _JAVASCRIPT),
}
_CONDITION_PARENTS = ("if_statement", "elif_clause", "if_expression")


@dataclass(frozen=True)
class Mutation:
    """The replacement of one byte range of the file at `path`."""

    path: str
    line: int
    start_byte: int
    end_byte: int
    replacement: str
    description: str

    def apply_to(self, content: bytes) -> bytes:
        return content[: self.start_byte] + self.replacement.encode() + content[self.end_byte :]


def is_mutable_path(path: str) -> bool:
    return PurePosixPath(path).suffix in _LANGUAGE_BY_SUFFIX and not path.endswith(".d.ts")


def list_change_mutations(files: Sequence[ChangedFile]) -> list[Mutation]:
    """Return the mutations of the lines that `files` change, ordered so that any prefix covers many files and lines."""
    # A new file may be a deleted one that was renamed.
    deleted_content = b"\n".join(file.old_content for file in files if not file.new)[:_MAX_SOURCE_BYTES]
    return _interleave_lists(
        [list_mutations(file.path, file.old_content or deleted_content, file.new_content) for file in files]
    )


def list_mutations(path: str, old_content: bytes, new_content: bytes) -> list[Mutation]:
    """Return the mutations of the lines of `new_content` that differ from `old_content`, one of each line first."""
    if not is_mutable_path(path) or not 0 < len(new_content) <= _MAX_SOURCE_BYTES:
        return []
    language, changed_lines = (
        _LANGUAGE_BY_SUFFIX[PurePosixPath(path).suffix],
        _find_changed_lines(old_content, new_content),
    )
    inline_tests = list_definitions(path, new_content) if language is _RUST else []
    test_end_bytes = {test.end_byte for test in inline_tests}

    def is_skipped(node: Node) -> bool:
        is_test = node.type in ("mod_item", "function_item") and node.end_byte in test_end_bytes
        return is_test or node.type in language.skipped or node.is_error

    mutations_by_line: dict[int, list[Mutation]] = {}
    for node in iter_nodes(parse_source(path, new_content), is_skipped):
        if (line := node.start_point.row + 1) not in changed_lines:
            continue
        text = new_content[node.start_byte : node.end_byte].decode(errors="replace")
        for replacement in _iter_replacements(node, text, language):
            context = node.parent if node.parent and not node.is_named else node
            before = new_content[context.start_byte : node.start_byte].decode(errors="replace")[-30:]
            after = new_content[node.end_byte : context.end_byte].decode(errors="replace")[:30]
            old, new = (format_single_line(f"{before}{middle}{after}", 80) for middle in (text, replacement))
            mutation = Mutation(path, line, node.start_byte, node.end_byte, replacement, f"`{old}` → `{new}`")
            if replacement != text:
                mutations_by_line.setdefault(line, []).append(mutation)
    # The innermost mutation of a line is the smallest fault, and so the most informative.
    return _interleave_lists(
        [
            sorted(mutations, key=lambda mutation: mutation.end_byte - mutation.start_byte)
            for mutations in mutations_by_line.values()
        ]
    )


def _iter_replacements(node: Node, text: str, language: _Language) -> Iterator[str]:
    if not (parent := node.parent):
        return
    if parent.type in language.operator_parents and node.type in _OPERATOR_REPLACEMENTS:
        yield _OPERATOR_REPLACEMENTS[node.type]
    elif node.type in language.integers and text.isascii() and text.isdigit() and len(text) < 19:
        yield str(int(text) + 1)
    elif node.type in ("true", "false") and text in _BOOLEAN_REPLACEMENTS:
        yield _BOOLEAN_REPLACEMENTS[text]
    if parent.type in _CONDITION_PARENTS and parent.child_by_field_name("condition") == node and "let" not in node.type:
        yield language.negation.format(text)
    if node.type == "expression_statement" and node.named_children:
        statement_type = node.named_children[0].type
    else:
        statement_type = node.type if node.type.endswith("_statement") and node.named_children else ""
    if statement_type in language.statement_replacements:
        yield language.statement_replacements[statement_type]


def _find_changed_lines(old_content: bytes, new_content: bytes) -> set[int]:
    """Return the numbers of the lines of `new_content` that changed in more than their whitespace."""
    old_lines, new_lines = (
        [b"".join(line.split()) for line in content.split(b"\n")] for content in (old_content, new_content)
    )
    opcodes = difflib.SequenceMatcher(None, old_lines, new_lines).get_opcodes()
    return {index + 1 for tag, _, _, start, end in opcodes if tag != "equal" for index in range(start, end)}


def _interleave_lists(lists: list[list[Mutation]]) -> list[Mutation]:
    return [mutation for row in zip_longest(*lists) for mutation in row if mutation]
