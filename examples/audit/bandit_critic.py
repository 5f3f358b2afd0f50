#!/usr/bin/env python3
"""A reviewer that runs Bandit.

As the reviewer of a batch, if review is enabled, it verifies each reported risk.
As the critic, it also lists the files and risks that the report omits.
"""

import json
import os
import re
import subprocess
import sys

result_section = sys.stdin.read().partition("\n## The result")[2].partition("\n## ")[0]
claims_by_file = dict(re.findall(r"^- (\S+\.py): (.*)", result_section, re.MULTILINE))
claimed_locations = {
    (file, int(line)) for file, text in claims_by_file.items() for line in re.findall(r"line (\d+):", text)
}
is_critic = os.environ["COCKPIT_SPECIALIST"] == "critic"
if is_critic:
    files = subprocess.check_output(["git", "ls-files", "*.py"], text=True).splitlines()
else:
    files = list(claims_by_file)
output = subprocess.check_output(["bandit", "--quiet", "--exit-zero", "--skip", "B101", "--format", "json", *files])
issues_by_location = {
    (os.path.normpath(issue["filename"]), issue["line_number"]): issue for issue in json.loads(output)["results"]
}

false_positives = sorted(claimed_locations - issues_by_location.keys())
findings = [f"Nothing risky is on line {line} of {file}." for file, line in false_positives]
if is_critic:
    findings += [f"The report leaves out {file}." for file in files if file not in claims_by_file]
    for file, line in sorted(issues_by_location.keys() - claimed_locations):
        # The first sentence describes the risk. The others describe the fix.
        findings.append(f"{file}: line {line}: {issues_by_location[file, line]['issue_text'].split('. ')[0]}")
print(json.dumps({"verdict": "reject" if findings else "approve", "findings": [{"text": text} for text in findings]}))
