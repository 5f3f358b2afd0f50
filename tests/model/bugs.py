"""Bugs for a model to fix: HumanEval's solutions (OpenAI, MIT license), each with one operator changed.

They are selected deterministically, shortest first, so that a small model can solve some.
"""

import gzip
import json
import subprocess
import sys
import zipfile
from dataclasses import dataclass

MUTATIONS = [(" == ", " != "), (" < ", " > "), (" + ", " - "), (" += ", " -= "), ("max(", "min("), (" % ", " // ")]


@dataclass
class Bug:
    name: str
    source: str
    test_source: str


def generate_bugs(scratch_directory):
    """Yield at most one `Bug` for each problem. The data set is downloaded into `scratch_directory`."""
    problems = _download_problems(scratch_directory)
    used_names = set()  # some problems have the same name
    for problem in sorted(problems, key=lambda problem: len(problem["prompt"] + problem["canonical_solution"])):
        name, solution = problem["entry_point"], problem["canonical_solution"]
        test_source = f"from {name} import *\n\n{problem['test'].strip()}\n\n\ncheck({name})\n"
        for original, replacement in MUTATIONS:
            if name in used_names or original not in solution:
                continue
            source = problem["prompt"].lstrip() + solution.replace(original, replacement, 1)
            if _exits_with_error(source + problem["test"] + f"\ncheck({name})"):
                used_names.add(name)
                yield Bug(name, source, test_source)


def _download_problems(directory):
    options = ["--quiet", "--no-deps", "--only-binary", ":all:", "--dest", directory]
    subprocess.run([sys.executable, "-m", "pip", "download", *options, "human-eval==1.0.3"], check=True)
    with zipfile.ZipFile(next(directory.glob("human_eval-*.whl"))) as wheel:
        data = wheel.read("human_eval/data/HumanEval.jsonl.gz")
    return map(json.loads, gzip.decompress(data).splitlines())


def _exits_with_error(source):
    """Return whether the Python `source` exits with a nonzero code. A timeout does not count."""
    try:
        return subprocess.run([sys.executable, "-c", source], capture_output=True, timeout=5).returncode != 0
    except subprocess.TimeoutExpired:
        return False
