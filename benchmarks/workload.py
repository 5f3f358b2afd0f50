"""A temporary repository in which the installed `cockpit` command runs, with shell scripts as workers."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import tomli_w

COCKPIT_EXECUTABLE = os.environ.get("COCKPIT") or str(Path(sys.executable).with_name("cockpit"))
RELEASED_EXECUTABLE = os.environ.get("COCKPIT_RELEASED")
"""The `cockpit` command of an earlier release. If it is set, some benchmarks measure that too."""
ALLOWED_PROGRAMS = "sh env git cat cp date grep head tail ls mkdir rm sleep touch true wc yes ip unshare ps which"
WRITE_TASK_FILE_SCRIPT = 'echo "$COCKPIT_TASK" > "out/$COCKPIT_TASK.txt"'
APPROVE_SCRIPT = """echo '{"verdict": "approve"}'"""


@dataclass
class Measurement:
    elapsed_seconds: float
    peak_memory_mb: float


def build_timestamp_script(name):
    """Return a shell command that records the current time under `name`, for `read_timestamps`."""
    return f'echo "{name} $COCKPIT_TASK $(date +%s.%N)" >> "$NOTES/times"\n'


def make_step(step_id, *dependencies, **fields):
    return {
        "step_id": str(step_id),
        "action": f"Write file {step_id}",
        "dependencies": list(map(str, dependencies)),
        **fields,
    }


def make_step_chain(step_count):
    return [make_step(0), *(make_step(index, index - 1) for index in range(1, step_count))]


def make_random_step_graph(step_count, seed=1):
    """Return `step_count` steps. After the first eight, each depends on one to three of the 40 before it."""
    rng = random.Random(seed)
    steps = []
    for index in range(step_count):
        dependency_count = rng.randint(1, 3) if index >= 8 else 0
        steps.append(make_step(index, *rng.sample(range(max(0, index - 40), index), dependency_count)))
    return steps


class BenchmarkProject:
    """A repository of `file_count` files, with an isolated HOME and PATH. Leaving the context deletes it."""

    def __init__(self, file_count=1, executable=COCKPIT_EXECUTABLE):
        self.executable = executable
        self.temporary_directory = Path(tempfile.mkdtemp(prefix="cockpit-bench-")).resolve()
        self.root = self.temporary_directory / "repo"
        self.records_directory = self.temporary_directory / "notes"
        self.bin_directory = self.temporary_directory / "bin"
        self.config_path = self.temporary_directory / "config.toml"
        self.plan_path = self.temporary_directory / "plan.json"
        self._output_path = self.temporary_directory / "output"
        home_directory = self.temporary_directory / "home"
        for directory in (self.root / "out", self.records_directory, self.bin_directory, home_directory):
            directory.mkdir(parents=True)
        # PATH has only these programs, so that Cockpit cannot find a real agent CLI.
        for name in ALLOWED_PROGRAMS.split():
            if program_path := shutil.which(name):
                (self.bin_directory / name).symlink_to(program_path)
        self.env = {"HOME": str(home_directory), "PATH": str(self.bin_directory), "LANG": "C.UTF-8"}
        (self.root / "out" / "keep").touch()
        for index in range(file_count):
            path = self.root / "src" / str(index // 100) / f"{index}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"File {index}\n" * 20)
        self.run_git("init", "-b", "main")
        self.run_git("config", "user.name", "Test")
        self.run_git("config", "user.email", "test@example.com")
        self.commit_all()
        self.run_git("gc")  # pack the objects, as in a clone
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.terminate()
            process.wait()
        shutil.rmtree(self.temporary_directory, ignore_errors=True)

    def run_git(self, *args):
        command = ["git", "-c", "gc.auto=0", *args]
        return subprocess.run(command, cwd=self.root, env=self.env, check=True, capture_output=True, text=True).stdout

    def commit_all(self):
        self.run_git("add", "-A")
        self.run_git("commit", "-m", "Start")

    def write_config(
        self,
        coder_script=WRITE_TASK_FILE_SCRIPT,
        reviewer_script=APPROVE_SCRIPT,
        *,
        seat_count=8,
        check_command="test -d out",
        **limits,
    ):
        """Write a config with the sandbox, checks and review enabled. Each worker has `seat_count` seats."""
        workers = [
            {"name": name, "agent": "command", "command": ["sh", "-c", script], "roles": roles, "count": seat_count}
            | {"env": {"NOTES": str(self.records_directory)}}
            for name, script, roles in (
                ("writer", coder_script, ["coder", "researcher", "planner"]),
                ("judge", reviewer_script, ["reviewer"]),
            )
        ]
        config = {
            "project": {"checks": [check_command]},
            "sandbox": {"writable": [str(self.records_directory)]},
            "workers": workers,
        }
        self.config_path.write_text(tomli_w.dumps(config | {"limits": {"dispatches": 10**6} | limits}))

    def write_plan(self, steps):
        """Write a plan of `steps`, and return the flags that run it in batch mode, without `--yes`."""
        self.plan_path.write_text(json.dumps({"objective": "Write the files", "steps": steps}))
        return "--batch", "--plan", str(self.plan_path)

    def start_cli(self, *args):
        with self._output_path.open("w") as output:
            command = [self.executable, "--config", str(self.config_path), *args]
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self._processes.append(subprocess.Popen(command, cwd=self.root, env=self.env, **streams))
        return self._processes[-1]

    def run_cli(self, *args, expected_exit_code=0):
        """Run `cockpit` with `args`, assert `expected_exit_code`, and return a `Measurement`."""
        start_time = time.monotonic()
        process = self.start_cli(*args)
        peak_memory_mb = 0
        while True:
            peak_memory_mb = max(peak_memory_mb, read_peak_memory_mb(process))
            if process.poll() is not None:
                break
            time.sleep(0.002 if time.monotonic() - start_time < 2 else 0.02)
        assert process.returncode == expected_exit_code, (
            f"cockpit {args} exited with {process.returncode}:\n{self.read_output_tail()}"
        )
        return Measurement(time.monotonic() - start_time, peak_memory_mb)

    def run_plan(self, steps, expected_exit_code=0):
        return self.run_cli(*self.write_plan(steps), "--yes", expected_exit_code=expected_exit_code)

    def read_output_tail(self):
        return self._output_path.read_text()[-3000:]

    def read_events(self):
        """Return the events that the last command printed with `--json`."""
        lines = self._output_path.read_text().splitlines()
        return [event for event in (json.loads(line) for line in lines if line.startswith('{"')) if "time" in event]

    def read_timestamps(self, name):
        """Return the timestamps recorded under `name`, by task key."""
        timestamps_by_task = defaultdict(list)
        path = self.records_directory / "times"
        complete_lines = path.read_text().split("\n")[:-1] if path.exists() else []
        for line in complete_lines:
            recorded_name, task_key, timestamp = line.split(" ")
            if recorded_name == name:
                timestamps_by_task[task_key].append(float(timestamp))
        return timestamps_by_task

    def wait_until(self, process, condition):
        """Poll until `condition` is true. Fail if `process` exits first."""
        while not condition():
            assert process.poll() is None, (
                f"Cockpit exited early with code {process.returncode}:\n{self.read_output_tail()}"
            )
            time.sleep(0.05)


def read_peak_memory_mb(process):
    """Return the peak RSS of a running `process`. The rusage of an exited child would include its parent's memory."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM")), 0)
