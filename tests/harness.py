"""A driver for the installed `cockpit` command on a real repository, with shell scripts as `command` workers."""

import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import tomli_w

COCKPIT_EXECUTABLE = str(Path(sys.executable).with_name("cockpit"))
APPROVE_SCRIPT = """echo '{"verdict": "approve"}'"""
WRITE_TASK_FILE_SCRIPT = 'echo "$COCKPIT_TASK" > "task-$COCKPIT_TASK.txt"'
INTERNAL_ERROR_MARKERS = ("Internal error:", "Internal error in the control room")


def make_worker(name, script, roles=("coder",), **settings):
    """Return the config of a worker that runs `script`.

    The script can read its brief from the file $BRIEF, and write to $NOTES, which is `Repo.records_directory`.
    """
    record_call_script = (
        'BRIEF=$(mktemp "$NOTES/brief.XXXXXXXX"); cat > "$BRIEF"\n'
        f'printf "%s\\t" "{name}" "$COCKPIT_TASK" "$COCKPIT_SPECIALIST" "$COCKPIT_ATTEMPT" "$BRIEF" > "$BRIEF.line"\n'
        'echo >> "$BRIEF.line"; cat "$BRIEF.line" >> "$NOTES/calls"\n'
    )
    return {
        "name": name,
        "agent": "command",
        "command": ["sh", "-c", record_call_script + script],
        "roles": list(roles),
        **settings,
    }


def make_reviewer(script=APPROVE_SCRIPT, name="judge", **settings):
    return make_worker(name, script, roles=["reviewer"], **settings)


def build_answer_script(answer):
    """Return a script that prints `answer` as JSON."""
    return f"cat <<'END_OF_ANSWER'\n{json.dumps(answer)}\nEND_OF_ANSWER"


def make_step(step_id, *dependencies, **fields):
    return {"step_id": step_id, "action": f"Do step {step_id}", "dependencies": list(dependencies), **fields}


def wait_until(condition, timeout_seconds=60):
    """Poll `condition`, and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.02)
    return value


@dataclass
class WorkerCall:
    worker: str
    task: str
    specialist: str
    attempt: int
    brief: str


@dataclass
class RunResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def summary(self):
        return json.loads(self.stdout.splitlines()[-1])

    @property
    def tasks(self):
        return {task["id"]: task for task in self.summary["tasks"]}

    @property
    def task_statuses(self):
        return {task_id: task["status"] for task_id, task in self.tasks.items()}


class Repo:
    """A git repository at `root`. Its config, plan and worker records are in the parent directory."""

    timeout_seconds = 180
    """The timeout of each `cockpit` command."""

    def __init__(self, root):
        self.root, self.records_directory = root, root.parent / "notes"
        self.config_path, self.plan_path = root.parent / "config.toml", root.parent / "plan.json"
        self._processes = []
        root.mkdir()
        self.records_directory.mkdir(exist_ok=True)
        self.run_git("init", "-q", "-b", "main")
        self.run_git("config", "user.name", "Test")
        self.run_git("config", "user.email", "test@example.com")
        self.commit_files({"README.md": "A project\n"})

    def run_git(self, *args):
        return subprocess.run(["git", *args], cwd=self.root, check=True, capture_output=True, text=True).stdout.strip()

    def write_files(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def commit_files(self, files):
        self.write_files(files)
        self.run_git("add", "-A")
        self.run_git("commit", "-q", "-m", "Work by the user")

    def list_branch_files(self, ref="cockpit/r1"):
        return set(self.run_git("ls-tree", "-r", "-z", "--name-only", ref).split("\0")) - {""}

    def read_branch_file(self, name, ref="cockpit/r1"):
        return self.run_git("show", f"{ref}:{name}")

    def write_config(self, *workers, checks=("true",), **sections):
        """Write the config. Review is enabled if a worker is a reviewer. If `checks` is None, Cockpit detects them."""
        config = {
            "project": {} if checks is None else {"checks": list(checks)},
            "review": {"enabled": any("reviewer" in worker.get("roles", ["reviewer"]) for worker in workers)},
            "sandbox": {"writable": [str(self.records_directory)]},
        }
        config = {name: config.get(name, {}) | sections.get(name, {}) for name in config | sections}
        worker_configs = [
            worker | {"env": {"NOTES": str(self.records_directory)} | worker.get("env", {})} for worker in workers
        ]
        self.config_path.write_text(tomli_w.dumps(config | {"workers": worker_configs}))

    def write_plan(self, *steps, **fields):
        self.plan_path.write_text(json.dumps({"objective": "Reach the goal", "steps": list(steps), **fields}))
        return str(self.plan_path)

    def start_cli(self, *args):
        """Start `cockpit` with `args`, and return the process for `wait_for_result`."""
        config_flags = ["--config", str(self.config_path)] if self.config_path.exists() else []
        output = {
            name: (self.root.parent / f"{name}-{len(self._processes)}").open("w+") for name in ("stdout", "stderr")
        }
        process = subprocess.Popen(
            [COCKPIT_EXECUTABLE, *config_flags, *args], cwd=self.root, stdin=subprocess.DEVNULL, **output
        )
        process.output = output
        self._processes.append(process)
        return process

    def wait_for_result(self, process):
        """Return the result of `process`, and fail the test if it printed a traceback or an internal error."""
        exit_code = process.wait(timeout=self.timeout_seconds)
        stdout, stderr = (Path(file.name).read_text() for file in process.output.values())
        has_traceback = "Traceback (most recent call last)" in stderr
        has_internal_error = any(marker in stdout + stderr for marker in INTERNAL_ERROR_MARKERS)
        assert not has_traceback and not has_internal_error, stderr + self.read_error_log()
        return RunResult(exit_code, stdout, stderr)

    def read_error_log(self):
        log_path = self.root / ".git" / "cockpit" / "errors.log"
        return log_path.read_text() if log_path.exists() else ""

    def run_cli(self, *args):
        return self.wait_for_result(self.start_cli(*args))

    def start_plan(self, *steps, flags=(), **fields):
        return self.start_cli("--batch", "--json", "--yes", "--plan", self.write_plan(*steps, **fields), *flags)

    def run_plan(self, *steps, flags=(), **fields):
        return self.wait_for_result(self.start_plan(*steps, flags=flags, **fields))

    def resume_run(self, *flags):
        return self.run_cli("--batch", "--json", *flags, "--resume")

    def export_workspace(self):
        return json.loads(self.run_cli("export", "--json").stdout)

    def read_worker_calls(self, **filters):
        """Return the calls that the workers recorded, in order, whose attributes equal `filters`."""
        path = self.records_directory / "calls"
        lines = [line.split("\t") for line in path.read_text().splitlines()] if path.exists() else []
        calls = [
            WorkerCall(name, task, specialist, int(attempt), Path(brief).read_text())
            for name, task, specialist, attempt, brief, _ in lines
        ]
        return [call for call in calls if all(getattr(call, name) == value for name, value in filters.items())]

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
            for file in process.output.values():
                file.close()
