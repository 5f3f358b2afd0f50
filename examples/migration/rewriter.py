#!/usr/bin/env python3
"""A codemod that rewrites two assertion forms that Ruff cannot fix into forms that it can, and then runs Ruff."""

import ast
import os
import subprocess
from pathlib import Path


def rewrite_assert_raises(source):
    """Return `source` with each `assertRaises(Error, function, argument)` call rewritten as a `with` block."""
    lines = source.split("\n")
    statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Expr)]
    for node in sorted(statements, key=lambda node: -node.lineno):
        match node.value:
            case ast.Call(ast.Attribute(ast.Name("self"), "assertRaises"), [error, function, *arguments], keywords):
                indent = " " * node.col_offset
                call = ast.unparse(ast.Call(function, arguments, keywords))
                block = [f"{indent}with self.assertRaises({ast.unparse(error)}):", f"{indent}    {call}"]
                lines[node.lineno - 1 : node.end_lineno] = block
    return "\n".join(lines)


file_names = Path(os.environ["COCKPIT_ITEMS"]).read_text().splitlines()
for path in map(Path, file_names):
    source = path.read_text(encoding="utf-8").replace("self.assertMultiLineEqual(", "self.assertEqual(")
    path.write_text(rewrite_assert_raises(source), encoding="utf-8")
subprocess.check_call(
    ["ruff", "check", "--isolated", "--select", "PT009,PT027", "--fix-only", "--unsafe-fixes", *file_names]
)
