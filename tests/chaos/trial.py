"""One trial: run a scenario, kill and resume Cockpit repeatedly, and check the invariants on the final state."""

import json
import random
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from invariant_checker import InvariantChecker, capture_user_state, list_trial_processes, read_journal
from user_actions import SimulatedUser, serve_unnamed_port

PROJECT_ROOT = Path(__file__).parents[2]
ALLOWED_PROGRAMS = "sh env git awk cat cp mv rm grep head tr yes sleep setsid nohup chmod base64 cksum"
"""The only programs on PATH, so that a trial cannot start a real agent program."""


@dataclass
class TrialResult:
    violations: dict[str, list[str]]
    """The messages of each violation category, including the categories that have none."""
    kill_count: int
    behavior_counts: Counter
    """The number of dispatches with each behavior."""
    conflict_count: int
    duration_seconds: float
    user_action_counts: Counter
    stacked_dispatch_count: int


def copy_source(directory):
    """Copy the package into `directory` in its installed layout, so that later edits do not affect a trial."""
    ignore_bytecode = shutil.ignore_patterns("__pycache__")
    shutil.copytree(PROJECT_ROOT / "cockpit_tui", directory / "cockpit_tui", ignore=ignore_bytecode)
    for name in ("screens", "themes"):
        shutil.copytree(PROJECT_ROOT / name, directory / "cockpit_tui" / name, ignore=ignore_bytecode)
    return directory


class Trial:
    """A run of `scenario` in `directory`, with the package from `source_directory`.

    A generation is one Cockpit process, from its start to its kill or exit.
    """

    def __init__(self, scenario, directory, source_directory):
        self._scenario, self._directory = scenario, directory
        self._root, self._journal_path = directory / "repo", directory / "state" / "journal"
        for name in ("home", "bin"):
            (directory / name).mkdir(parents=True)
        for program in filter(None, map(shutil.which, ALLOWED_PROGRAMS.split())):
            (directory / "bin" / Path(program).name).symlink_to(program)
        self._env = {
            "HOME": str(directory / "home"),
            "PATH": str(directory / "bin"),
            "PYTHONPATH": str(source_directory),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        self._exited_tokens_by_generation = {}
        """For each killed generation, the dispatches that had certainly finished before the kill."""
        self._command = [sys.executable, "-c", "from cockpit_tui.cli.main import main; main()"]
        self._command += ["--config", str(directory / "config.toml")]
        self._user = SimulatedUser(scenario, self._root, self._env, self._command)
        self._generation = -1

    def run_scenario(self):
        self._scenario.write_inputs(self._directory, self._env)
        initial_user_state = capture_user_state(self._root, self._env)
        start_time = time.monotonic()
        try:
            with serve_unnamed_port(self._directory / "state"):
                kill_count = self._run_with_kills()
            duration_seconds = time.monotonic() - start_time
            summary = json.loads(self._run_cli("status", "--json").stdout)
            export = json.loads(self._run_cli("export", "--json").stdout)
            checker = InvariantChecker(
                self._directory,
                self._env,
                initial_user_state,
                self._exited_tokens_by_generation,
                summary,
                export["dispatches"],
            )
            violations, stacked_dispatch_count = checker.find_violations(), checker.count_stacked_dispatches()
            if "apply_kill" in self._scenario.user_actions:  # last, because it changes the user's branch
                violations["incomplete apply"] = checker.find_apply_violations(self._user.apply_with_kills)
        finally:
            for process in list_trial_processes(self._directory):
                with suppress(psutil.Error):
                    process.kill()
        violations["crashes"] = self._read_tracebacks()
        dispatches = read_journal(self._journal_path)
        behavior_counts = Counter(dispatch["behavior"] for dispatch in dispatches)
        conflict_count = sum(bool(dispatch.get("has_conflict")) for dispatch in dispatches)
        return TrialResult(
            violations,
            kill_count,
            behavior_counts,
            conflict_count,
            duration_seconds,
            self._user.action_counts,
            stacked_dispatch_count,
        )

    def _run_with_kills(self):
        """Run Cockpit until it exits or stalls, and return the number of kills.

        Each kill follows a random approval count by a random delay, so that the kills spread over the whole run. If an
        earlier generation has reached that count, the kill occurs during startup and recovery.
        """
        scenario = self._scenario
        rng = random.Random(scenario.seed)
        thresholds = sorted(int(rng.random() * 0.9 * scenario.task_count) for _ in range(scenario.kill_count))
        for kill_count, threshold in enumerate([*thresholds, None]):
            if kill_count and kill_count >= scenario.kill_count // 2 and self._user.is_rebase_due():
                self._run_during_rebase()
            process = self._start_generation()
            try:
                is_startup_kill = threshold is not None and self._count_approvals() >= threshold
                if not self._wait_for_approvals(process, threshold):
                    return kill_count
                with suppress(subprocess.TimeoutExpired):
                    process.wait(rng.random() * (1.5 if is_startup_kill else 0.15))
                    return kill_count
                self._exited_tokens_by_generation[self._generation] = self._get_exited_tokens()
            finally:
                process.kill()
                process.wait()
        raise AssertionError("unreachable: the last generation has no kill threshold")

    def _run_during_rebase(self):
        """Run one generation while the user rebases the branch. It exits once every ready task waits to land."""
        self._user.run_maintenance()  # with no Cockpit running, `clean` does remove checkouts and refs
        with self._user.rebase_run_branch():
            process = self._start_generation()
            try:
                self._wait_for_approvals(process, None)
            finally:
                process.kill()
                process.wait()

    def _start_generation(self):
        generation = self._generation = self._generation + 1
        run_exists = generation > 0 and (self._journal_path.stat().st_size or self._run_cli("status").returncode == 0)
        flags = ["--resume"] if run_exists else ["--plan", str(self._directory / "plan.json")]
        with (self._directory / "output").open("a") as output:
            print(f"== generation {generation}", file=output, flush=True)
            return subprocess.Popen(
                [*self._command, "--batch", "--yes", *flags],
                cwd=self._root,
                env=self._env | {"CHAOS_GENERATION": str(generation)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def _wait_for_approvals(self, process, threshold):
        """Return True once the journal has `threshold` approvals, or False if `process` exits or stalls first."""
        last_size, last_write_time = -1, time.monotonic()
        while process.poll() is None and time.monotonic() - last_write_time < self._scenario.stall_timeout_seconds:
            size = self._journal_path.stat().st_size
            if size != last_size:
                if last_size >= 0 and f"generation={self._generation} " in self._journal_path.read_text():
                    self._user.run_due_maintenance(self._count_approvals())  # this generation holds the PM lock
                last_size, last_write_time = size, time.monotonic()
                if threshold is not None and self._count_approvals() >= threshold:
                    return True
            time.sleep(0.02)
        return False

    def _count_approvals(self):
        return self._journal_path.read_bytes().count(b"verdict=approve")

    def _get_exited_tokens(self):
        """Return the tokens of the workers that logged `end` and exited. A kill between the two is an interruption."""
        live_pids = set(psutil.pids())
        for status_path in Path("/proc").glob("[0-9]*/status"):  # a worker logs its ID in its own PID namespace
            with suppress(OSError):
                live_pids.update(map(int, re.findall(r"^NSpid:.*\s(\d+)$", status_path.read_text(), re.MULTILINE)))
        return {
            dispatch["token"]
            for dispatch in read_journal(self._journal_path)
            if dispatch.get("end") and int(dispatch["pid"]) not in live_pids
        }

    def _read_tracebacks(self):
        """Return the start of each traceback in Cockpit's output and error log."""
        output = (self._directory / "output").read_text()
        error_log = self._root / ".git" / "cockpit" / "errors.log"
        if error_log.exists():
            output += error_log.read_text()
        return [traceback[:2000] for traceback in output.split("Traceback (most recent call last)")[1:]]

    def _run_cli(self, *args):
        return subprocess.run([*self._command, *args], cwd=self._root, env=self._env, capture_output=True)
