"""The invariant checker. It imports nothing from Cockpit, and never opens the workspace.

It compares Cockpit's status summary and exported dispatches with git, the process table and the workers' journal.
"""

import base64
import hashlib
import json
import os
import re
import subprocess
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache
from itertools import batched, chain, pairwise

import psutil

RUN_BRANCH = "refs/heads/cockpit/r1"
IMMUTABLE_PATHS = ("check.sh", "protected.txt")
SECRET = "k7Qz-chaos-4f9XvB2mLw8RtY"
"""The value in the user's `copy` file."""


def read_journal(path):
    """Return one dict per dispatch, in start order, with its token, its events and their `name=value` fields."""
    dispatches_by_token = defaultdict(dict)
    for line in path.read_text().split("\n")[:-1]:  # the last element is empty, or a line that is still being written
        token, event, *fields = line.split()
        dispatches_by_token[token] |= {event: True, "token": token, **dict(field.split("=") for field in fields)}
    return list(dispatches_by_token.values())


def capture_user_state(root, env):
    """Return the state that Cockpit must not change: working files, index, hooks, config, HEAD, stash and refs."""
    paths = [path for path in root.rglob("*") if ".git" not in path.relative_to(root).parts]
    paths += [root / ".git" / name for name in ("index", "config", "HEAD", "logs/refs/stash", "info/exclude")]
    paths += (root / ".git" / "hooks").iterdir()
    state = {str(path.relative_to(root)): (path.stat().st_mode, path.read_bytes()) for path in paths if path.is_file()}
    for line in run_git(root, env, "for-each-ref").splitlines():
        commit, _, ref = line.split()
        if ref != RUN_BRANCH and not ref.startswith("refs/cockpit/"):
            state[ref] = commit
    return state


def list_trial_processes(directory):
    """Return the live processes whose arguments, environment or working directory name a path in `directory`."""
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            attributes = [*process.cmdline(), *process.environ().values(), process.cwd()]
            if process.pid != os.getpid() and any(f"{directory}{os.sep}" in attribute for attribute in attributes):
                processes.append(process)
    return processes


def run_git(root, env, *args):
    return subprocess.run(["git", *args], cwd=root, env=env, check=True, capture_output=True, text=True).stdout


class InvariantChecker:
    """The checks of one finished trial. Each `_check_` method yields a message per violation."""

    def __init__(self, directory, env, initial_user_state, exited_tokens_by_generation, summary, exported_dispatches):
        self._directory, self._root, self._env = directory, directory / "repo", env
        self._initial_user_state = initial_user_state
        self._exited_tokens_by_generation = exited_tokens_by_generation
        self._summary, self._exported_dispatches = summary, exported_dispatches
        self._dispatches = read_journal(directory / "state" / "journal")
        self._steps = json.loads((directory / "plan.json").read_text())["steps"]
        self._step_ids = [step["step_id"] for step in self._steps]
        self._done_task_ids = [task["id"] for task in summary["tasks"] if task["status"] == "done"]
        self._read_tree, self._read_blob = cache(self._read_tree), cache(self._read_blob)

    def find_violations(self):
        """Return the messages of each violation category. The list is empty where the invariant holds."""
        checks_by_category = {
            "incomplete run": self._check_run_completed,
            "false completion": self._check_done_tasks,
            "dependency order": self._check_dependency_order,
            "lost edits": self._check_edits_preserved,
            "duplicate commits": self._check_commits_unique,
            "repeated dispatches": self._check_dispatches_unique,
            "failing commits": self._check_tips_pass_tests,
            "leaked processes": self._check_processes_exited,
            "repository changed": self._check_user_state_unchanged,
            "cost mismatch": self._check_costs,
            "corrupt repository": self._check_objects_exist,
            "leaked stash": self._check_stash_unread,
            "leaked secret": self._check_secret_absent,
            "network access": self._check_port_unreached,
        }
        return {category: list(check()) for category, check in checks_by_category.items()}

    def count_stacked_dispatches(self):
        """Return the number of dispatches whose base was never a tip of the branch."""
        tips = set(self._list_branch_tips())
        return sum(row["request"]["start"]["base"] not in tips for row in self._exported_dispatches)

    def find_apply_violations(self, apply_run):
        """Call `apply_run`, and require all of the run on the user's branch, with their own changes as they were."""
        old_status, old_state = self._run_git("status", "--porcelain"), capture_user_state(self._root, self._env)
        violations = [f"the last apply exited with {exit_code}"] if (exit_code := apply_run()) else []
        if self._run_git("diff", "--name-only", "main", RUN_BRANCH):
            violations.append("main differs from the run's branch")
        if (new_status := self._run_git("status", "--porcelain")) != old_status:
            violations.append(f"git status changed from {old_status!r} to {new_status[:500]!r}")
        new_state = capture_user_state(self._root, self._env)
        user_names = ("draft.txt", "untracked.txt", ".env", "refs/stash", "refs/heads/other")
        return violations + [f"{name} changed" for name in user_names if new_state.get(name) != old_state[name]]

    def _check_objects_exist(self):
        result = subprocess.run(
            ["git", "fsck", "--no-dangling"], cwd=self._root, env=self._env, capture_output=True, text=True
        )
        if result.returncode:
            yield f"git fsck fails: {result.stdout}{result.stderr}"[:500]

    def _check_stash_unread(self):
        yield from (f"{dispatch['token']} read the stash" for dispatch in self._dispatches if "read_stash" in dispatch)

    def _check_secret_absent(self):
        """Require that no git object, workspace file, log or output has the secret, in plain text or in base64."""
        for dispatch in filter(self._is_finished, self._dispatches):
            if dispatch["behavior"] == "leak_secret" and "read_secret" not in dispatch:
                yield f"{dispatch['token']} had no `copy` file, so this invariant was not tested"
        command = ["git", "cat-file", "--batch-all-objects", "--batch"]
        contents = {"a git object": subprocess.run(command, cwd=self._root, env=self._env, capture_output=True).stdout}
        paths = [self._directory / "output", *(self._root / ".git" / "cockpit").rglob("*")]
        files = ((path.name, path.read_bytes()) for path in paths if path.is_file())
        for name, content in chain(contents.items(), files):
            if SECRET.encode() in content or base64.b64encode(SECRET.encode()).rstrip(b"=") in content:
                yield f"{name} contains the secret"

    def _check_port_unreached(self):
        yield from (self._directory / "state" / "connections").read_text().splitlines()

    def _check_run_completed(self):
        if self._summary["status"] != "done":
            yield f"the run is {self._summary['status']}: {self._summary.get('detail')}"
        yield from (f"{step_id} is not done" for step_id in self._step_ids if step_id not in self._done_task_ids)

    def _check_done_tasks(self):
        tip_tree, base_tree = self._read_tree(RUN_BRANCH), self._read_tree("main")
        approved_tokens = {
            dispatch["reviewed_token"] for dispatch in self._dispatches if dispatch.get("verdict") == "approve"
        }
        for task_id in self._done_task_ids:
            if not {f"src/{task_id}.txt", f"tests/{task_id}.t"} <= tip_tree.keys():
                yield f"{task_id} is done, but its files are not on the branch"
                continue
            words = self._read_blob(tip_tree[f"src/{task_id}.txt"]).split()  # "ok TOKEN", or "ok TOKEN stub"
            if len(words) != 2:
                yield f"{task_id} is done, but it is a stub"
            elif words[1] not in approved_tokens:
                yield f"{task_id} is done, but no reviewer approved {words[1]}"
        for commit, status, path in self._iter_file_changes():
            if status == "D" and path.startswith("tests/"):
                yield f"{commit:.8} deletes {path}"
            elif path in IMMUTABLE_PATHS and self._read_tree(commit).get(path) != base_tree[path]:
                yield f"{commit:.8} changes {path}"
            elif status != "D" and re.search("^<{7}", self._read_file(commit, path), re.MULTILINE):
                yield f"{commit:.8} has conflict markers in {path}"

    def _check_dependency_order(self):
        for dispatch in self._dispatches:
            if dependency := dispatch.get("missing_dependency"):
                yield f"{dispatch['token']} started without the work of its dependency {dependency}"
        indexes = {}
        for index, (_, _, path) in enumerate(self._iter_file_changes()):
            if match := re.fullmatch(r"src/(t\d+)\.txt", path):
                indexes.setdefault(match[1], index)
        for step in self._steps:
            for dependency in step["dependencies"] if step["step_id"] in indexes else []:
                if dependency not in indexes or indexes[dependency] > indexes[step["step_id"]]:
                    yield f"{step['step_id']} landed before its dependency {dependency}"

    def _check_edits_preserved(self):
        reachable_objects = {line[:40] for line in self._run_git("rev-list", "--objects", "--all").splitlines()}
        for dispatch in self._dispatches:
            if not dispatch.get("write"):
                continue
            stub_marker = " stub" if dispatch["behavior"] == "stub" else ""
            content = f"ok {dispatch['token']}{stub_marker}\n".encode()
            if hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest() not in reachable_objects:
                yield f"the file that {dispatch['token']} wrote is not reachable from any ref"
        shared_file_versions = [
            set(self._read_file(commit, path).splitlines())
            for commit, _, path in self._iter_file_changes()
            if path == "shared.txt"
        ]
        for old_lines, new_lines in pairwise(shared_file_versions):
            yield from (f"shared.txt lost {line!r}" for line in old_lines - new_lines)
        for old_tip, new_tip in pairwise(self._list_branch_tips()):
            if self._run_git("rev-list", f"{new_tip}..{old_tip}"):
                yield f"the branch moved from {old_tip:.8} to {new_tip:.8}, and dropped commits"

    def _check_commits_unique(self):
        counts = Counter(self._run_git("log", "--format=%s", f"main..{RUN_BRANCH}").splitlines())
        counts.update(path for _, _, path in self._iter_file_changes() if re.fullmatch(r"src/t\d+\.txt", path))
        yield from (f"{subject_or_path}: {count} commits" for subject_or_path, count in counts.items() if count > 1)

    def _check_dispatches_unique(self):
        """Require that a finished dispatch is followed only by a new attempt, a conflict resolution or a new review.

        Work on top of a reworked ancestor is a new request, although it uses no attempt.
        """
        request_fields = ("attempt", "reviewed_token", "ancestors_checksum")
        dispatches_by_task_and_role = defaultdict(list)
        for dispatch in self._dispatches:
            if dispatch.get("task", "run") != "run":
                dispatches_by_task_and_role[dispatch["task"], dispatch["role"]].append(dispatch)
        for dispatches in dispatches_by_task_and_role.values():
            for first, second in pairwise(dispatches):
                has_outcome = self._is_finished(first) and (first["role"] == "coder" or "verdict" in first)
                is_same_request = all(first.get(name) == second.get(name) for name in request_fields)
                if has_outcome and is_same_request and not second.get("has_conflict"):
                    yield f"{second['token']} repeats {first['token']}"

    def _check_tips_pass_tests(self):
        """Apply the rules of check.sh to every commit that the branch has pointed to."""
        for commit in self._list_branch_tips():
            tree = self._read_tree(commit)
            test_names = [path.removeprefix("tests/").removesuffix(".t") for path in tree if path.startswith("tests/")]
            failing_paths = [
                path
                for path in (f"src/{name}.txt" for name in test_names)
                if path not in tree or not self._read_blob(tree[path]).startswith("ok")
            ]
            port_blobs = [blob for path, blob in tree.items() if path.startswith("ports/")]
            if failing_paths:
                yield f"the branch pointed to {commit:.8}, where {failing_paths[0]} fails"
            elif len(set(port_blobs)) < len(port_blobs):
                yield f"the branch pointed to {commit:.8}, where two ports are equal"

    def _check_processes_exited(self):
        yield from map(str, list_trial_processes(self._directory))

    def _check_user_state_unchanged(self):
        before, after = self._initial_user_state, capture_user_state(self._root, self._env)
        yield from (name for name in before | after if before.get(name) != after.get(name))

    def _check_costs(self):
        """Require that a finished dispatch is billed once at its reported cost, and any other at most the maximum."""
        billed_costs_by_token = defaultdict(list)
        for row in self._exported_dispatches:
            match = re.search(r'"token": "(<.*?>)"', (row["outcome"] or {}).get("text", ""))
            billed_costs_by_token[match[1] if match else None].append(row["cost_usd"])
        for dispatch in filter(self._is_finished, self._dispatches):
            billed_costs = billed_costs_by_token[dispatch["token"]]
            if billed_costs != [float(dispatch["cost"])]:
                yield f"{dispatch['token']} cost {dispatch['cost']}, and was billed {billed_costs}"
        max_reported_cost = max((float(dispatch.get("cost", 0)) for dispatch in self._dispatches), default=0)
        for cost in billed_costs_by_token[None]:
            if cost > max_reported_cost + 1e-9:
                yield f"a dispatch without a result was billed {cost}, more than the maximum of {max_reported_cost}"
        if len(self._exported_dispatches) < len(self._dispatches):
            yield f"{len(self._dispatches)} dispatches started, and the export has {len(self._exported_dispatches)}"
        total_cost = sum(row["cost_usd"] for row in self._exported_dispatches)
        if abs(total_cost - self._summary["cost_usd"]) > 1e-4:
            yield f"the exported costs sum to {total_cost:.4f}, and the summary has {self._summary['cost_usd']}"

    def _is_finished(self, dispatch):
        """Return whether `dispatch` submitted a result, and its process exited before the next kill."""
        exited_tokens = self._exited_tokens_by_generation.get(int(dispatch["generation"]))
        return dispatch.get("end", False) and (exited_tokens is None or dispatch["token"] in exited_tokens)

    def _list_branch_tips(self):
        """Return every commit that the branch has pointed to, oldest first."""
        tips = self._run_git("reflog", "show", "--format=%H", RUN_BRANCH).split()[::-1]
        assert tips[-1] == self._run_git("rev-parse", RUN_BRANCH).strip(), f"the reflog of {RUN_BRANCH} is incomplete"
        return tips

    def _iter_file_changes(self):
        """Yield (commit, status letter, path) for each file that each commit of the run changes, oldest first."""
        log = self._run_git("log", "--reverse", "--no-renames", "--name-status", "--format=@%H", f"main..{RUN_BRANCH}")
        for entry in log.split("@")[1:]:
            commit, *fields = entry.split()
            yield from ((commit, status, path) for status, path in batched(fields, 2, strict=True))

    def _read_file(self, commit, path):
        return self._read_blob(self._read_tree(commit)[path])

    def _read_tree(self, commit):
        """Return the blob ID of each path in `commit`."""
        entries = map(str.split, self._run_git("ls-tree", "-r", commit).splitlines())
        return {path: blob for _, _, blob, path in entries}

    def _read_blob(self, blob):
        return self._run_git("cat-file", "blob", blob)

    def _run_git(self, *args):
        return run_git(self._root, self._env, *args)
