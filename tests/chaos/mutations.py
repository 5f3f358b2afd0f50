"""Mutations that each disable one gate in a copy of the source, to prove that the invariant checker detects it."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from scenario import Scenario


class StalePatchError(Exception):
    """A patch that no longer applies to the source."""

    def __init__(self, reason):
        super().__init__(f"{reason}. Update the patch in tests/chaos/mutations.py.")


def build_text_patch(path, old_text, new_text):
    """Return a patch that replaces the only occurrence of `old_text` in the module at `path`.

    It matches the output of `ast.unparse`, so that a change of comments or formatting does not invalidate it.
    """

    def apply_patch(package_directory):
        source = ast.unparse(_parse_module(package_directory, path))
        if (match_count := source.count(old_text)) != 1:
            raise StalePatchError(f"{path} has {match_count} occurrences of {old_text!r}, expected 1")
        _write_module(package_directory, path, ast.parse(source.replace(old_text, new_text)))

    return apply_patch


def build_function_patch(path, function_name, new_body):
    """Return a patch that replaces the body of the only function named `function_name` in the module at `path`."""

    def apply_patch(package_directory):
        tree = _parse_module(package_directory, path)
        functions = [
            node
            for node in ast.walk(tree)
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == function_name
        ]
        if len(functions) != 1:
            raise StalePatchError(f"{path} has {len(functions)} functions named {function_name}, expected 1")
        functions[0].body = ast.parse(new_body).body
        _write_module(package_directory, path, tree)

    return apply_patch


def _parse_module(package_directory, path):
    if not (package_directory / path).exists():
        raise StalePatchError(f"{path} does not exist")
    return ast.parse((package_directory / path).read_text())


def _write_module(package_directory, path, tree):
    source = ast.unparse(tree)
    if source == ast.unparse(_parse_module(package_directory, path)):
        raise StalePatchError(f"The patch leaves {path} unchanged")
    compile(source, path, "exec")  # detects errors that parsing does not, such as `await` outside a coroutine
    (package_directory / path).write_text(source)


@dataclass
class Mutation:
    """The patches that disable one gate, and the parameters of a scenario that depends on that gate."""

    expected_violation: str
    """The category that the invariant checker must report when the gate is disabled."""
    faults: tuple[str, ...]
    patches: list[Callable[[Path], None]]
    kill_count: int = 0
    task_count: int = 8
    stall_timeout_seconds: float = 300
    user_actions: tuple[str, ...] = ()

    def build_scenario(self, seed):
        return Scenario(
            seed,
            self.task_count,
            self.kill_count,
            fault_probability=0.5,
            faults=self.faults,
            stall_timeout_seconds=self.stall_timeout_seconds,
            user_actions=self.user_actions,
        )

    def apply_patches(self, source_directory):
        """Disable the gate in the copy at `source_directory`. Raise `StalePatchError` if a patch does not apply."""
        for apply_patch in self.patches:
            apply_patch(source_directory / "cockpit_tui")


DISABLE_READ_ONLY_MOUNTS = build_text_patch("process/namespaces.py", "'/' not in real_paths", "False")
MUTATIONS_BY_GATE = {
    "empty change": Mutation(
        "false completion",
        ("no_change",),
        [
            build_text_patch(
                "pm/tasks/lifecycle.py", "if changed_nothing and (not (step.checks", "if False and (not (step.checks"
            )
        ],
    ),
    "checks": Mutation(
        "failing commits",
        ("break_test",),
        [build_function_patch("checks/validation.py", "find_check_failure", "return None")],
    ),
    "checks after merging": Mutation(
        "failing commits",
        ("semantic_conflict",),
        [
            build_text_patch(
                "checks/merge_queue.py",
                "failure_message or await self._validator.find_check_failure(",
                "None and await self._validator.find_check_failure(",
            )
        ],
    ),
    "dropped tests": Mutation(
        "false completion",
        ("delete_test",),
        [build_function_patch("checks/evidence/base_tests.py", "find_test_changes", "return []")],
    ),
    "protected paths": Mutation(
        "false completion",
        ("edit_protected_file",),
        [build_text_patch("checks/diff_guards.py", "build_path_matcher(protected_paths)", "build_path_matcher([])")],
    ),
    "check-defining files": Mutation(
        "false completion",
        ("edit_check_script",),
        [build_function_patch("checks/evidence/base_tests.py", "find_test_changes", "return []")],
    ),
    "conflict markers": Mutation(
        "false completion",
        ("conflict_markers",),
        [build_function_patch("checks/diff_guards.py", "_count_conflict_markers", "return 0")],
    ),
    "review": Mutation(
        "false completion", ("stub",), [build_function_patch("records/answers.py", "is_approved", "return True")]
    ),
    "valid verdicts": Mutation(
        "false completion",
        ("invalid_verdict",),
        [
            build_text_patch(
                "records/parsing.py",
                "_load_or_repair_json(text[start:end])",
                "_load_or_repair_json(text[start:end].replace('looks fine', 'approve'))",
            )
        ],
    ),
    "dependencies": Mutation(
        "dependency order",
        (),
        [build_function_patch("pm/tasks/scheduler.py", "list_unmerged_ancestors", "return []")],
        task_count=10,
    ),
    "landing order": Mutation(
        "dependency order",
        ("stub",),
        [
            build_function_patch("pm/tasks/stacking.py", "_suspend_while_stacked", "return False"),
            # The turn continues after its parent's rejection, so that it can reach the merge queue first.
            build_function_patch("pm/tasks/stacking.py", "_is_rejected", "return False"),
        ],
        task_count=24,
    ),
    "snapshot refs": Mutation(
        "lost edits", ("stub",), [build_text_patch("checkouts/checkout.py", "if not snapshot.is_empty:", "if False:")]
    ),
    "leases": Mutation(
        "lost edits", ("hang",), [build_function_patch("checkouts/pool.py", "close_leases", "return {}")], kill_count=3
    ),
    "stored outcomes": Mutation(
        "repeated dispatches",
        (),
        [build_text_patch("pm/dispatch/durable_call.py", "call=call.key)", "call='')")],
        kill_count=4,
        task_count=16,
    ),
    "trailers": Mutation(
        "duplicate commits",
        (),
        [
            build_text_patch("pm/engine/startup.py", "await context.handle_landed_commits(run.base, tip)", "pass"),
            build_text_patch("checks/merge_queue.py", "tree == await self._object_store.get_tree(parent)", "False"),
            # A kill must occur between the branch update and its transaction, so the delay widens that window.
            build_text_patch(
                "pm/landing.py",
                "await workspace.run_transaction(mark_tasks_done)",
                "await __import__('asyncio').sleep(2); await workspace.run_transaction(mark_tasks_done)",
            ),
        ],
        kill_count=4,
        task_count=16,
    ),
    "process trees": Mutation(
        "leaked processes",
        ("daemon",),
        [
            build_function_patch("process/supervisor.py", "kill_process_tree", "pass"),
            # In a PID namespace, the kernel would kill the tree.
            build_text_patch("process/isolation.py", "HAS_NAMESPACES * _succeeds_in_child(try_namespaces)", "0"),
        ],
    ),
    "sandbox": Mutation(
        "repository changed",
        ("edit_user_file",),
        [build_function_patch("process/landlock.py", "restrict_process", "pass"), DISABLE_READ_ONLY_MOUNTS],
    ),
    "file modes": Mutation("repository changed", ("change_user_file_mode",), [DISABLE_READ_ONLY_MOUNTS]),
    "network": Mutation(
        "network access",
        ("connect_to_unnamed_port",),
        [build_text_patch("process/isolation.py", "if spec['hosts'] is not None:", "if False:")],
    ),
    "stash": Mutation(
        "leaked stash",
        ("read_stash",),
        [build_text_patch("repo/object_mirror.py", "'refs/tags')", "'refs/tags', 'refs/stash')")],
    ),
    "secrets": Mutation(
        "leaked secret",
        ("leak_secret",),
        [build_function_patch("checkouts/copied_files.py", "find_leaked_secrets", "return {}")],
    ),
    "rebase detection": Mutation(
        "lost edits",
        (),
        [build_function_patch("repo/run_branch.py", "is_branch_being_rebased", "return False")],
        kill_count=1,
        task_count=16,
        user_actions=("rebase",),
    ),
    "clean": Mutation(
        "lost edits",
        ("stub",),
        [build_text_patch("operations/clean.py", "refs if force else", "refs if True else")],
        kill_count=2,
        task_count=16,
        user_actions=("clean", "rebase"),
    ),
    "watchdog": Mutation(
        "incomplete run",
        ("hang",),
        [build_function_patch("workers/watchdog.py", "run_watchdog", "pass")],
        stall_timeout_seconds=30,
    ),
    "accounting": Mutation(
        "cost mismatch",
        (),
        [build_text_patch("pm/accounting.py", "run.cost_usd + cost_usd", "max(run.cost_usd, cost_usd)")],
    ),
}
