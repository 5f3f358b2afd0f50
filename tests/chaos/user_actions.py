"""What the user does during a trial, and a loopback server that no worker may reach."""

import random
import socketserver
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager

from invariant_checker import RUN_BRANCH, run_git

MAX_MAINTENANCE_COUNT = 8


@contextmanager
def serve_unnamed_port(state_directory):
    """Listen on a loopback port that only the file `port` names, and log each connection in the file `connections`."""

    def log_connection(_socket, address, _server):
        with (state_directory / "connections").open("a") as log:
            print(f"a worker connected from port {address[1]} to a port that the config does not name", file=log)

    with socketserver.TCPServer(("127.0.0.1", 0), log_connection) as server:
        (state_directory / "port").write_text(f"{server.server_address[1]}\n")
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class SimulatedUser:
    """The `user_actions` of `scenario`, in the repository `root`. `command` starts Cockpit."""

    def __init__(self, scenario, root, env, command):
        self._actions, self._root, self._env, self._command = scenario.user_actions, root, env, command
        self._rng = random.Random(scenario.seed)
        count = min(MAX_MAINTENANCE_COUNT, max(2, scenario.task_count // 10))
        self._maintenance_thresholds = sorted(int(self._rng.random() * 0.8 * scenario.task_count) for _ in range(count))
        self.action_counts = Counter()

    def run_due_maintenance(self, approval_count):
        """Run `git gc` and `cockpit clean` beside a running Cockpit, if `approval_count` has reached a threshold."""
        if self._maintenance_thresholds and approval_count >= self._maintenance_thresholds[0]:
            del self._maintenance_thresholds[0]
            self.run_maintenance()

    def run_maintenance(self):
        for action, command in (("gc", ["git", "gc", "-q", "--prune=now"]), ("clean", [*self._command, "clean"])):
            if action in self._actions:
                self.action_counts[action] += self._start_process(command).wait() == 0

    def is_rebase_due(self):
        is_pending = "rebase" in self._actions and not self.action_counts["rebase"]
        return is_pending and bool(run_git(self._root, self._env, "for-each-ref", RUN_BRANCH))

    @contextmanager
    def rebase_run_branch(self):
        """Have the run's branch in an interactive rebase in a linked worktree, and then abort that rebase."""
        worktree = self._root.with_name("rebase")
        run_git(self._root, self._env, "worktree", "add", "--detach", worktree, "main")
        branch = RUN_BRANCH.removeprefix("refs/heads/")
        run_git(worktree, self._env, "-c", "sequence.editor=echo break >", "rebase", "-i", "main", branch)
        yield
        run_git(worktree, self._env, "rebase", "--abort")
        run_git(self._root, self._env, "worktree", "remove", "--force", worktree)
        self.action_counts["rebase"] += 1

    def apply_with_kills(self):
        """Kill `apply` at a random time, and again at its first write. Return the exit code of a third `apply`."""
        source_directory, deadline = self._root / "src", time.monotonic() + self._rng.random() * 0.6
        for is_kill_due in (lambda: time.monotonic() > deadline, lambda: len(list(source_directory.iterdir())) > 1):
            process = self._start_process([*self._command, "apply"])
            while process.poll() is None and not is_kill_due():
                time.sleep(0.0005)
            process.kill()
            self.action_counts["apply_kill"] += process.wait() < 0
        return self._start_process([*self._command, "apply"]).wait()

    def _start_process(self, command):
        with (self._root.parent / "output").open("a") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            return subprocess.Popen(command, cwd=self._root, env=self._env, **streams)
