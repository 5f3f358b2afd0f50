#!/usr/bin/env python3
"""A researcher that runs Ruff's security rules on its items or, if it has none, writes the report."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

NO_RISK_TEXT = "no risk found"


def scan_files(files):
    """Return a JSON answer with one result for each of `files`."""
    options = ["--isolated", "--select", "S", "--ignore", "S101", "--exit-zero", "--output-format", "json"]
    risks_by_file = {file: [] for file in files}
    for violation in json.loads(subprocess.check_output(["ruff", "check", *options, *files])):
        file = os.path.relpath(violation["filename"])
        risks_by_file[file].append(f"line {violation['location']['row']}: {violation['message']}")
    items = [{"item": file, "result": "; ".join(risks) or NO_RISK_TEXT} for file, risks in risks_by_file.items()]
    return json.dumps({"summary": f"Scanned {len(files)} files.", "items": items})


def build_report(brief):
    """Merge the per-file lines of `brief`: the scan's results and, in a later round, the critic's findings."""
    risks_by_file = {}
    for file, result in re.findall(r"^- (\S+\.py): (.*)", brief, re.MULTILINE):
        risks_by_file.setdefault(file, []).extend(re.split(r"; (?=line \d)", result))
    risky_lines, clean_lines = [], []
    for file, risks in sorted(risks_by_file.items()):
        if risk_text := "; ".join(risk for risk in dict.fromkeys(risks) if risk != NO_RISK_TEXT):
            risky_lines.append(f"- {file}: {risk_text}")
        else:
            clean_lines.append(f"- {file}: {NO_RISK_TEXT}")
    summary = f"{len(risky_lines)} of {len(risks_by_file)} files have risky constructs."
    return "\n".join([summary, "", *risky_lines, "", *clean_lines])


if items_path := os.environ.get("COCKPIT_ITEMS"):
    print(scan_files(Path(items_path).read_text().splitlines()))
else:
    print(build_report(sys.stdin.read()))
