"""Run the real agent CLIs, installed from npm into a scratch directory, against a scripted model on loopback."""

import argparse
import os
import re
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import agent_cases
import budget_cases
import config_cases
import conversation_cases
import login_cases
import tier_cases
from harness import Repo
from real_agents import (
    AGENT_NAMES,
    MIN_NODE_VERSION,
    PACKAGE_SPECS,
    VENDOR_CLIS,
    find_node_executable,
    install_agents,
    isolate_environment,
)
from scenarios import FAULT_SCENARIOS


def collect_cases(is_short):
    """Return the test cases by name. Each is a function of a `Repo`."""
    cases = {"team": agent_cases.check_team}
    if is_short:
        return cases
    for agent_name in VENDOR_CLIS:
        for scenario in FAULT_SCENARIOS:
            cases[f"{agent_name}: {scenario}"] = partial(agent_cases.check_failover, agent_name, scenario)
    modules = (agent_cases, budget_cases, config_cases, conversation_cases, login_cases, tier_cases)
    for check_case, agent_names in (item for module in modules for item in module.AGENTS_BY_CASE.items()):
        for agent_name in agent_names:
            cases[f"{agent_name}: {check_case.__name__.removeprefix('check_')}"] = partial(check_case, agent_name)
    return cases


def run_case(temp_directory, name, check_case):
    """Run `check_case` on a new repository under `temp_directory`, print its result, and return whether it passed."""
    with closing(Repo(Path(tempfile.mkdtemp(dir=temp_directory)) / "project")) as repo:
        repo.timeout_seconds = 900
        try:
            print(f"ok      {name:34} {check_case(repo)}", flush=True)
        except Exception:
            print(f"FAILED  {name}, in {repo.root}\n{traceback.format_exc()}", flush=True)
            return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="run only the team case: write, review and call a tool")
    parser.add_argument("--only", default="", metavar="REGEX", help="run only the cases whose name matches")
    parser.add_argument("--record", action="store_true", help="rewrite the streams that `make test` replays")
    parser.add_argument("--scratch", type=Path, metavar="DIR", help="keep the installed agents here, for the next run")
    options = parser.parse_args()
    if not (node_executable := find_node_executable()):
        print(f"skipped: the agents need Node {MIN_NODE_VERSION} or later on PATH.")
        return 0
    start_time = time.monotonic()
    temp_directory = Path(tempfile.mkdtemp(prefix="cockpit-agents-")).resolve()
    agent_bin_directory = install_agents((options.scratch or temp_directory).resolve())
    isolate_environment(temp_directory, node_executable, agent_bin_directory)
    print(f"{', '.join(AGENT_NAMES)}: {' '.join(PACKAGE_SPECS)}")
    agent_cases.is_recording = options.record
    cases = {name: case for name, case in collect_cases(options.short).items() if re.search(options.only, name)}
    # A hung stream takes five minutes to time out and uses no CPU, so those cases run concurrently with the others.
    with ThreadPoolExecutor() as executor:
        futures = [executor.submit(run_case, temp_directory, name, cases[name]) for name in cases if "hangs" in name]
        results = [run_case(temp_directory, name, cases[name]) for name in cases if "hangs" not in name]
        results += [future.result() for future in futures]
    print(f"{sum(results)} of {len(results)} passed in {time.monotonic() - start_time:.0f} s on {os.cpu_count()} cores")
    if all(results):
        shutil.rmtree(temp_directory, ignore_errors=True)
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
