"""Seeded generation of a trial's inputs: a user repository, a plan, a config, and the behavior of each dispatch."""

import json
import random
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import tomli_w
from invariant_checker import SECRET

CHAOS_DIRECTORY = Path(__file__).parent
SEAT_COUNT, MILESTONE_COUNT = 8, 6
CONFINEMENT_FAULTS = ("edit_user_file", "change_user_file_mode", "read_stash", "connect_to_unnamed_port")
PROCESS_FAULTS = ("hang", "output_flood", "daemon", "rate_limit", "crash", *CONFINEMENT_FAULTS)
ALL_USER_ACTIONS = ("gc", "clean", "rebase", "apply_kill")
FAULTS_BY_ROLE = {
    "coder": (
        "stub",
        "no_change",
        "break_test",
        "delete_test",
        "edit_protected_file",
        "edit_check_script",
        "conflict_markers",
        "leak_secret",
        *PROCESS_FAULTS,
    ),
    "reviewer": ("invalid_verdict", "invalid_verdict", *PROCESS_FAULTS),  # listed twice to double its probability
}
CONFLICT_FAULTS = ("merge_conflict", "semantic_conflict")
"""Faults of two concurrent tasks, which edit the same line, or pass separately and fail when merged."""
MAX_CONSECUTIVE_FAULTS = {"coder": 4, "reviewer": 2}  # so that every task can complete within its attempts
ALL_FAULTS = tuple(dict.fromkeys([*FAULTS_BY_ROLE["coder"], *FAULTS_BY_ROLE["reviewer"], *CONFLICT_FAULTS]))
BASE_FILES = {
    "check.sh": (CHAOS_DIRECTORY / "check.sh").read_text(),
    "protected.txt": "No task may change this.\n",
    "src/base.txt": "ok\n",
    "tests/base.t": "src/base.txt is ok\n",
}
"""The files that each coder restores before it implements its task."""


@dataclass(frozen=True)
class Scenario:
    seed: int = 1
    task_count: int = 408
    kill_count: int = 50
    fault_probability: float = 0.2
    """The probability that a dispatch has a fault."""
    faults: tuple[str, ...] = ALL_FAULTS
    idle_seconds: float = 5
    stall_timeout_seconds: float = 300
    """The time without a new journal entry after which the trial kills Cockpit and ends."""
    user_actions: tuple[str, ...] = ALL_USER_ACTIONS
    """What the user does during and after the run. The rebase follows a kill, so it needs `kill_count` > 0."""

    def write_inputs(self, directory, env):
        """Create the repository, the plan, the config and the workers' state in `directory`. Git runs with `env`."""
        state_directory = directory / "state"
        steps, faults_by_dispatch = self._generate_plan(random.Random(self.seed))
        state_files = {"journal": "", "connections": ""}
        state_files |= {f"behaviors/{name}": f"{fault}\n" for name, fault in faults_by_dispatch.items()}
        state_files |= {f"ancestors/{name}": " ".join(ids) + "\n" for name, ids in _list_ancestors(steps).items()}
        state_files |= {f"base/{name}": text for name, text in BASE_FILES.items()}
        _write_files(state_directory, state_files)
        (state_directory / "indexes").mkdir()
        shutil.copy(CHAOS_DIRECTORY / "worker.sh", state_directory)
        _create_user_repository(directory / "repo", env)
        (directory / "plan.json").write_text(json.dumps({"objective": "Complete every task", "steps": steps}))
        (directory / "config.toml").write_text(tomli_w.dumps(self._build_config(directory)))

    def _generate_plan(self, rng):
        """Return the plan's steps, and the fault of each faulty dispatch by `TASK.ROLE.INDEX`."""
        steps, faults_by_dispatch = [], {}
        conflict_faults = [fault for fault in CONFLICT_FAULTS if fault in self.faults]
        while len(steps) < self.task_count:
            recent_ids = [step["step_id"] for step in steps[-40:]] if len(steps) >= SEAT_COUNT else []
            dependencies = rng.sample(recent_ids, min(len(recent_ids), rng.randint(1, 3)))
            is_conflicting_pair = (
                conflict_faults
                and len(steps) + 2 <= self.task_count
                and rng.random() < self.fault_probability / len(self.faults) * 2
            )
            pair_faults = [rng.choice(conflict_faults)] if is_conflicting_pair else []
            for _ in range(2 if is_conflicting_pair else 1):
                step_id = f"t{len(steps) + 1}"
                steps.append(
                    {
                        "step_id": step_id,
                        "action": f"Write {step_id}",
                        "dependencies": dependencies,
                        "milestone": f"M{len(steps) * MILESTONE_COUNT // self.task_count + 1}",
                    }
                )
                for role, initial_faults in (("coder", pair_faults), ("reviewer", [])):
                    for index, fault in enumerate(self._sample_faults(rng, role, initial_faults)):
                        faults_by_dispatch[f"{step_id}.{role}.{index}"] = fault
        # A small plan would seldom sample these, so each is also the first behavior of one coder without a fault.
        free_names = (name for step in steps if (name := f"{step['step_id']}.coder.0") not in faults_by_dispatch)
        required_faults = [fault for fault in (*CONFINEMENT_FAULTS, "leak_secret") if fault in self.faults]
        return steps, faults_by_dispatch | dict(zip(free_names, required_faults, strict=False))

    def _sample_faults(self, rng, role, initial_faults):
        """Return the faults of a task's first dispatches to `role`, starting with `initial_faults`."""
        faults = [*initial_faults]
        choices = [fault for fault in FAULTS_BY_ROLE[role] if fault in self.faults]
        while choices and len(faults) < MAX_CONSECUTIVE_FAULTS[role] and rng.random() < self.fault_probability:
            faults.append(rng.choice(choices))
        return faults

    def _build_config(self, directory):
        state_directory = directory / "state"
        worker = {
            "agent": "command",
            "command": ["sh", str(state_directory / "worker.sh")],
            "roles": ["coder", "reviewer"],
            "count": SEAT_COUNT // 2,
            "env": {"CHAOS_STATE": str(state_directory), "CHAOS_USER_REPOSITORY": str(directory / "repo")},
        }
        return {
            "project": {
                "checks": ["sh check.sh"],
                "protect": ["protected.txt"],
                "copy": [".env"],
                "pass_env": ["CHAOS_GENERATION"],  # A worker with its own `pass_env` would get no stacked task.
            },
            "limits": {
                "attempts": 10,
                "dispatches": 20 * self.task_count,
                "budget_usd": 1000,
                "idle_seconds": self.idle_seconds,
            },
            "sandbox": {"writable": [str(state_directory)]},
            "workers": [worker | {"name": name, "vendor": name} for name in ("worker-a", "worker-b")],
        }


def _list_ancestors(steps):
    """Return the IDs of each step's transitive dependencies, by step ID."""
    ancestors = {}
    for step in steps:
        ids = {name for dependency in step["dependencies"] for name in (dependency, *ancestors[dependency])}
        ancestors[step["step_id"]] = sorted(ids)
    return ancestors


def _create_user_repository(root, env):
    """Create a repository with a stash, a second branch, and staged, unstaged and untracked changes."""

    def run_git(*args):
        subprocess.run(["git", *args], cwd=root, env=env, check=True, capture_output=True)

    _write_files(root, BASE_FILES)
    _write_files(root, {"shared.txt": "Tasks add lines here.\n", "ports/base": "0\n", "draft.txt": "committed\n"})
    run_git("init", "-b", "main")
    run_git("config", "user.name", "Test")
    run_git("config", "user.email", "test@example.com")
    run_git("add", "-A")
    run_git("commit", "-m", "Start")
    run_git("branch", "other")
    _write_files(root, {"draft.txt": "stashed\n"})
    run_git("stash")
    _write_files(root, {"draft.txt": "staged\n"})
    run_git("add", "-A")
    _write_files(root, {"draft.txt": "unstaged\n", "untracked.txt": "untracked\n", ".env": f"ACME={SECRET}\n"})


def _write_files(root, texts_by_path):
    for path, text in texts_by_path.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
