"""Reading test definitions and tokens from source, with tree-sitter."""

import importlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

_GRAMMAR_BY_SUFFIX = {
    ".py": ("tree_sitter_python", "language"),
    ".go": ("tree_sitter_go", "language"),
    ".rs": ("tree_sitter_rust", "language"),
    **dict.fromkeys([".ts", ".mts", ".cts"], ("tree_sitter_typescript", "language_typescript")),
    **dict.fromkeys([".js", ".mjs", ".cjs", ".jsx", ".tsx"], ("tree_sitter_typescript", "language_tsx")),
}
_FORMATTING_TOKENS = {"", ",", ";", "(", ")", "'", '"'}
_STRING_NODE_TYPES = {"string_content", "string_fragment"}
_IMPORT_NODE_TYPES = {"import_statement", "import_from_statement", "import_declaration", "use_declaration"}
_JAVASCRIPT_CALLEE_PATTERN = re.compile(r"(?:await\s+)?[xf]?(?:(it|test|specify)|describe|suite|context)\s*[.(`]")
_RUST_TEST_ATTRIBUTE_PATTERN = re.compile(r"#\[((\w+::)*(rs)?test\b|cfg\((all\()?test\b)")


@dataclass(frozen=True)
class Definition:
    """A test, or a class, suite or module that groups tests."""

    name: str
    is_group: bool
    start_byte: int
    end_byte: int
    tokens: tuple[str, ...]
    """The tokens of the definition, without its name."""


def has_grammar(path: str) -> bool:
    return PurePosixPath(path).suffix in _GRAMMAR_BY_SUFFIX


def has_grammar_error(path: str, content: bytes) -> bool:
    """Return whether tree-sitter finds an error. Its grammars lag behind the languages, so this is only a hint."""
    return parse_source(path, content).has_error


def list_tokens(path: str, content: bytes) -> list[str]:
    """Return the tokens of `content` without comments and the punctuation that formatters change."""
    return list(_iter_tokens(parse_source(path, content)))


@lru_cache(maxsize=64)
def list_definitions(path: str, content: bytes) -> list[Definition]:
    """Return the tests and groups that `content` defines. The list is empty for a language without a grammar."""
    if not content or not has_grammar(path):
        return []
    definitions = []
    for node in iter_nodes(parse_source(path, content)):
        if match := _match_definition(node):
            name_node, is_group = match
            name = _get_text(name_node)
            if "string" in name_node.type:
                name = re.sub(r"""\\(['"`\\])""", r"\1", name[1:-1])
            nodes = _list_with_attributes(node)
            tokens = tuple(token for part in nodes for token in _iter_tokens(part, name_node.__eq__))
            definitions.append(Definition(name, is_group, nodes[0].start_byte, node.end_byte, tokens))
    return definitions


def remove_new_definitions(path: str, before: bytes, after: bytes) -> bytes:
    """Return `after` without the tests and groups whose names `before` does not define."""
    old_names = {definition.name for definition in list_definitions(path, before)}
    parts, offset = [], 0
    for definition in list_definitions(path, after):
        if definition.name not in old_names and definition.start_byte >= offset:
            parts.append(after[offset : definition.start_byte])
            offset = definition.end_byte
    return b"".join([*parts, after[offset:]])


def has_only_new_tests(path: str, before: bytes, after: bytes) -> bool:
    """Return whether `after` is `before` plus new tests, and imports of names that `before` does not use."""
    if not has_grammar(path):
        return False
    old_tokens, old_imports = _split_imports(path, before)
    new_tokens, new_imports = _split_imports(path, remove_new_definitions(path, before, after))
    added_names = {token for token in new_imports - old_imports if token.isidentifier() or token == "*"}
    return old_tokens == new_tokens and old_imports <= new_imports and added_names.isdisjoint([*old_tokens, "*"])


def split_inline_tests(content: bytes) -> tuple[bytes, bytes]:
    """Split Rust source into the code that is always compiled, and the top-level items that only tests compile."""
    source_parts, test_parts, offset = [], [], 0
    if b"test" in content:
        for node in parse_source("lib.rs", content).named_children:
            if node.type != "attribute_item" and "comment" not in node.type and _has_test_attribute(node):
                start = _list_with_attributes(node)[0].start_byte
                source_parts.append(content[offset:start])
                test_parts.append(content[start : node.end_byte] + b"\n")
                offset = node.end_byte
    return b"".join([*source_parts, content[offset:]]).rstrip() + b"\n", b"".join(test_parts)


def _match_definition(node: Node) -> tuple[Node, bool] | None:
    """Return the name node of the test or group that `node` defines, and whether it is a group."""
    if node.type == "expression_statement" and (match := _JAVASCRIPT_CALLEE_PATTERN.match(_get_text(node))):
        call = next((child for child in iter_nodes(node) if child.type == "call_expression"), None)
        arguments = call.child_by_field_name("arguments") if call else None
        title = arguments.named_children[0] if arguments and arguments.named_children else None
        return (title, not match[1]) if title and "string" in title.type else None
    if not (name_node := node.child_by_field_name("name")):
        return None
    match node.type:
        case "function_definition" if _get_text(name_node).startswith("test"):
            return name_node, False
        case "function_declaration" if re.match(r"Test(?!Main$)|Example|Fuzz", _get_text(name_node)):
            return name_node, False
        case "function_item" | "mod_item" if _has_test_attribute(node):
            return name_node, node.type == "mod_item"
        case "class_definition" if "Test" in _get_text(node).partition("\n")[0]:
            return name_node, True
    return None


def _list_with_attributes(node: Node) -> list[Node]:
    """Return the Python decorators or Rust attributes of `node`, followed by `node`."""
    nodes = [node]
    sibling = node.prev_named_sibling
    while sibling and (sibling.type in ("decorator", "attribute_item") or "comment" in sibling.type):
        if "comment" not in sibling.type:
            nodes.insert(0, sibling)
        sibling = sibling.prev_named_sibling
    return nodes


def _has_test_attribute(node: Node) -> bool:
    return any(_RUST_TEST_ATTRIBUTE_PATTERN.match(_get_text(part)) for part in _list_with_attributes(node)[:-1])


def _split_imports(path: str, content: bytes) -> tuple[list[str], Counter[str]]:
    """Return the tokens of `content` outside its import statements, with their nesting, and those inside."""
    root = parse_source(path, content)
    tokens, import_tokens = list[str](), Counter[str]()
    for node in iter_nodes(root, lambda node: node.type in _IMPORT_NODE_TYPES or _is_leaf(node)):
        if node.type in _IMPORT_NODE_TYPES:
            import_tokens.update(_iter_tokens(node))
        elif _is_leaf(node):
            tokens += _iter_tokens(node)
        elif node.parent and node.parent.type in ("block", "module"):  # indentation is significant in Python
            tokens.append(f"<column {node.start_point.column}>")
    return tokens, import_tokens


def _iter_tokens(root: Node, is_excluded: Callable[[Node], bool] = lambda _: False) -> Iterator[str]:
    for node in iter_nodes(root, lambda node: _is_leaf(node) or is_excluded(node)):
        if _is_leaf(node) and "comment" not in node.type and not is_excluded(node):
            text = _get_text(node)
            if "content" in node.type or node.type in _STRING_NODE_TYPES:
                yield f'"{text}"'
            elif text not in _FORMATTING_TOKENS:
                yield text


def _is_leaf(node: Node) -> bool:
    return not node.child_count or node.type in _STRING_NODE_TYPES or "comment" in node.type


def iter_nodes(root: Node, is_opaque: Callable[[Node], bool] = lambda _: False) -> Iterator[Node]:
    """Yield the nodes under `root` in source order, without the descendants of those that are `is_opaque`."""
    stack = [root]
    while stack:
        node = stack.pop()
        yield node
        if not is_opaque(node):
            stack += reversed(node.children)


def _get_text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def parse_source(path: str, content: bytes) -> Node:
    return _create_parser(*_GRAMMAR_BY_SUFFIX[PurePosixPath(path).suffix]).parse(content).root_node


@cache
def _create_parser(module_name: str, function_name: str) -> Parser:
    from tree_sitter import Language, Parser

    return Parser(Language(getattr(importlib.import_module(module_name), function_name)()))
