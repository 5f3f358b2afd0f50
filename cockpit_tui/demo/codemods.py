"""The demo's workers: `python codemods.py WORKER_NAME DELAY_SECONDS`, in a checkout, with the brief on stdin."""

import ast
import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

type SourceEdits = Iterator[tuple[str, str]]
"""Pairs of source text and its replacement."""


def remove_unused_imports(path: Path, brief: str) -> SourceEdits:
    """Remove the imports that `path` does not use, and restore any that a failed check in `brief` reports missing.

    This reads only one file, so only a failed check can reveal that another module uses an import.
    """
    source = path.read_text(encoding="utf-8")
    missing_names = re.findall(r"has no attribute '(\w+)'", brief)
    used_names = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    current_imports = _parse_imports(source)
    for name, statement in current_imports.items():
        if name not in used_names and name not in missing_names:
            yield f"{statement}\n", ""
    for name, statement in _parse_imports(_read_initial_source(path)).items():
        if name in missing_names and name not in current_imports:
            print(f"The failed check in the brief shows that another module uses `{name}`.")
            first_line = source.partition("\n")[0]
            yield first_line, f"{statement}  # re-exported for other modules\n{first_line}"


def fix_none_comparisons(path: Path, _brief: str) -> SourceEdits:
    for node, text in _iter_expressions(path):
        match node:
            case ast.Compare(operand, [ast.Eq() | ast.NotEq() as operator], [ast.Constant(None)]):
                identity_operator = "is not" if isinstance(operator, ast.NotEq) else "is"
                yield text, f"{ast.unparse(operand)} {identity_operator} None"


def convert_to_f_strings(path: Path, _brief: str) -> SourceEdits:
    for node, text in _iter_expressions(path):
        match node:
            case ast.BinOp(ast.Constant(str(template)), ast.Mod(), ast.Tuple(values)):
                for value, specifier in zip(values, re.findall(r"%[sr]", template), strict=True):
                    conversion = "!r" if specifier == "%r" else ""
                    template = template.replace(specifier, f"{{{ast.unparse(value)}{conversion}}}", 1)
                yield text, f'f"{template}"'


CODEMOD_BY_WORKER_NAME = {
    "imports": remove_unused_imports,
    "comparisons": fix_none_comparisons,
    "strings": convert_to_f_strings,
}


def review_public_signatures(brief: str) -> dict[str, object]:
    """Return a verdict on the plan's constraint that no public function signature changes."""
    findings = []
    for path in sorted(Path("shop").glob("*.py")):
        current_signatures = _parse_signatures(path.read_text(encoding="utf-8"))
        missing_signatures = _parse_signatures(_read_initial_source(path)) - current_signatures
        print(f"{path}: {'a public function changed' if missing_signatures else 'public functions are unchanged'}")
        findings += [{"text": f"{path} no longer has {signature}"} for signature in sorted(missing_signatures)]
    return {"verdict": "reject" if findings else "approve", "findings": findings or _list_reexport_findings(brief)}


def _list_reexport_findings(brief: str) -> list[dict[str, str]]:
    """Return a finding for each re-export that the diff in `brief` adds."""
    return [
        {"text": f"{path}:{number} is imported only for other modules, which could import it themselves."}
        for path in sorted(Path("shop").glob("*.py"))
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        if "re-exported" in line and f"\n+{line}\n" in brief
    ]


def record_comments_as_todos(comments: list[tuple[str, str, str]]) -> None:
    """Write each of `comments`, a path, a line number and a text, above its line. A codemod cannot understand one."""
    for name, number, text in sorted(comments, key=lambda comment: -int(comment[1] or 0)):
        lines = Path(name).read_text(encoding="utf-8").splitlines(keepends=True)
        lines.insert(max(0, int(number or 0) - 1), f"# TODO: {text}\n")
        Path(name).write_text("".join(lines), encoding="utf-8")
    print(json.dumps({"summary": "Add a TODO for each review comment"}))


def _iter_expressions(path: Path) -> Iterator[tuple[ast.expr, str]]:
    """Yield each expression in `path` with its source text."""
    source = path.read_text(encoding="utf-8")
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.expr):
            yield node, ast.get_source_segment(source, node) or ""


def _parse_imports(source: str) -> dict[str, str]:
    """Return each top-level import statement by the first name that it imports."""
    nodes = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
    return {node.names[0].name: ast.unparse(node) for node in nodes}


def _parse_signatures(source: str) -> set[str]:
    functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    return {f"{node.name}({ast.unparse(node.args)})" for node in functions}


def _read_initial_source(path: Path) -> str:
    root_commit = subprocess.check_output(["git", "rev-list", "--max-parents=0", "HEAD"], text=True).strip()
    return subprocess.check_output(["git", "show", f"{root_commit}:{path}"], encoding="utf-8")


def main(worker_name: str, delay_seconds: float) -> None:
    brief = sys.stdin.read()
    if worker_name == "review":
        time.sleep(delay_seconds)
        print(json.dumps(review_public_signatures(brief)))
        return
    if comments := re.findall(r"^Comment on (shop/\w+\.py):?(\d*).*\n(?:```\n.*\n```\n)?(.+)", brief, re.MULTILINE):
        record_comments_as_todos(comments)
        return
    generate_edits = CODEMOD_BY_WORKER_NAME[worker_name]
    for path in map(Path, re.findall(r"^- (shop/\w+\.py)$", brief, re.MULTILINE)):
        for old_text, new_text in list(generate_edits(path, brief)):
            summary = new_text.partition("\n")[0] or "(removed)"
            print(f"{path}: {old_text.strip()}  →  {summary}", flush=True)
            path.write_text(path.read_text(encoding="utf-8").replace(old_text, new_text, 1), encoding="utf-8")
            time.sleep(delay_seconds)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
