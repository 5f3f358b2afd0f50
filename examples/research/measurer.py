#!/usr/bin/env python3
"""A researcher that ranks the library's modules by one metric, or reuses that ranking if its brief contains it.

In the first round of a debate it answers from its own ranking. In later rounds it combines all rankings by Borda count.
"""

import json
import re
import subprocess
import sys
from collections import Counter

LIBRARY = "markdown"
RANKING_LENGTH = 8


def run_command(command):
    return subprocess.check_output(command.split(), text=True)


def measure_complexity():
    options = "--isolated --select C901 --config lint.mccabe.max-complexity=0 --exit-zero --output-format concise"
    output = run_command(f"ruff check {options} {LIBRARY}")
    scores = Counter()
    for file, score in re.findall(r"^(\S+\.py):.*\((\d+) > 0\)", output, re.MULTILINE):
        scores[file] += int(score)
    return scores


def count_untested_lines():
    run_command(f"coverage run --source {LIBRARY} -m unittest discover tests")
    coverage_by_file = json.loads(run_command("coverage json --quiet -o -"))["files"]
    return Counter({file: coverage["summary"]["missing_lines"] for file, coverage in coverage_by_file.items()})


def count_dependents():
    graph = json.loads(run_command(f"ruff analyze graph --isolated --direction dependents {LIBRARY}"))
    return Counter({file: len(dependents) for file, dependents in graph.items() if not file.endswith("__init__.py")})


def parse_rankings(text):
    """Return the ranking lines in `text`, by metric name."""
    return {name.lower(): line for line, name in re.findall(r"(By ([a-z ]+): (?:\S+\.py \(\d+\),? ?)+)", text)}


METRICS = {"complexity": measure_complexity, "untested lines": count_untested_lines, "dependents": count_dependents}

metric = sys.argv[1]
brief = sys.stdin.read()
if ranking := parse_rankings(brief).get(metric):
    answer = {"summary": f"Taken from a note, and not measured again. {ranking}"}
else:
    top_scores = METRICS[metric]().most_common(RANKING_LENGTH)
    ranking = f"By {metric}: " + ", ".join(f"{file} ({score})" for file, score in top_scores)
    note = {"title": f"The library's modules, ranked by {metric}", "body": ranking}
    answer = {"summary": f"Measured now. {ranking}", "research": [note]}

if "## This is a debate" in brief:
    rankings = parse_rankings(brief.partition("## The last round's answers")[2]) | {metric: ranking}
    points = Counter()
    for _, line in sorted(rankings.items()):
        points.update({file: RANKING_LENGTH - rank for rank, file in enumerate(re.findall(r"\S+\.py", line))})
    answer = {"answer": points.most_common(1)[0][0], "reason": "\n".join(sorted(rankings.values()))}
print(json.dumps(answer))
