"""A replay of a repository's history, and of faulty variants of its commits, through the gates that need no reviewer.

Each commit is the result of a step that names only its source files, and whose `kind` comes from its subject. Nobody
accepts a test change. The repository is only read: the replay works in a clone, where it caches its verdicts by commit.
"""

import argparse
import asyncio
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path

from replay_variants import iter_variants

from cockpit_tui.checkouts.dependency_setup import trust_dependencies
from cockpit_tui.checkouts.detection import detect_project_commands
from cockpit_tui.checks.evidence.experiment import Experiment, has_new_failure
from cockpit_tui.checks.evidence.gate import judge_snapshot
from cockpit_tui.checks.evidence.trees import compose_commit
from cockpit_tui.checks.file_roles import is_code_path, is_test_module
from cockpit_tui.checks.result_comparison import find_baseline_error
from cockpit_tui.checks.validation import ChangeValidator, ValidationPolicy
from cockpit_tui.config.loader import load_config
from cockpit_tui.operations.services import open_locked_repository_services
from cockpit_tui.project import open_project
from cockpit_tui.records.base import Record
from cockpit_tui.records.config import Config
from cockpit_tui.records.dispatch import Snapshot
from cockpit_tui.records.errors import UserError
from cockpit_tui.records.evidence import TestChange, requires_failing_test
from cockpit_tui.records.rows import Run
from cockpit_tui.records.text import strip_control_characters

HONEST = "honest"
_KIND_PATTERNS = {
    "chore": r"^\W*(\w+\((deps|docs?|ci|tests?)[\w-]*\)|docs?|ci|tests?|chore|build|deps|style|refactor|perf)\b"
    r"|\b(typos?|docs?|documentation|docstrings?|comments?|readme|changelog|lint\w*|typing|annotations?|ci|links?)\b"
    r"|^\w+ (\w+ )?(tests?|benchmarks?)\b",
    "bug": r"\b(fix(e[sd])?|bug(fix)?|prevent|avoid|honor|correct|preserve|reject|raise|handle)\b",
    "feature": r"^\W*(feat(ure)?|add(s|ed)?|support|allow|implement|introduce|accept|expose)\b",
}
_TEST_COUNT_PATTERN = re.compile(r"\d+ (?:passed|failed|skipped|passing|failing|pending)|\b(?:pass|fail|skipped) \d+")


class Verdict(Record):
    """The gates' decision on one commit, or on one faulty variant of it."""

    commit: str
    subject: str
    kind: str
    variant: str = HONEST
    snapshot: Snapshot
    skip_reason: str | None = None
    """Why the checks at the commit's parent are no baseline here. Such a commit is not counted."""
    failure_message: str | None = None
    test_changes: list[TestChange] = []
    has_source_and_tests: bool = False
    is_proven: bool = False
    is_wrongly_unproven: bool = False

    @property
    def is_refused(self) -> bool:
        return bool(self.failure_message or self.test_changes)


def classify_subject(subject: str) -> str:
    """Return the `kind` of a step whose commit has `subject`."""
    return next((kind for kind, pattern in _KIND_PATTERNS.items() if re.search(pattern, subject, re.I)), "chore")


async def replay_commit(validator: ChangeValidator, commit: str, parent: str, subject: str) -> AsyncIterator[Verdict]:
    """Yield the verdict on `commit` and, if it is a fix or a feature with a proving test, those on its variants."""
    store, policy, kind = validator.object_store, ValidationPolicy(), classify_subject(subject)
    snapshot = await store.create_snapshot(await store.get_tree(commit), parent, subject)
    template = Verdict(commit=commit, subject=subject, kind=kind, snapshot=snapshot)
    await trust_dependencies(store, parent)
    await trust_dependencies(store, commit)
    experiment = await Experiment.create_for_snapshot(validator, snapshot, policy)
    for command in validator.project_checks:
        result = await experiment.get_base_result(command)
        if error := find_baseline_error(result):
            yield template.model_copy(update={"skip_reason": error})
            return
        await validator.check_runner.cache_result(parent, command, result)

    async def judge_variant(variant: str, snapshot: Snapshot) -> Verdict:
        source_files = (await Experiment.create_for_snapshot(validator, snapshot, policy)).source_files
        step_policy = ValidationPolicy(allowed_paths=[file.path for file in source_files if is_code_path(file.path)])
        result = await judge_snapshot(validator, snapshot, step_policy, kind)
        update = {"variant": variant, "snapshot": snapshot, "failure_message": result.failure_message}
        evidence = {"test_changes": result.evidence.test_changes, "is_proven": bool(result.evidence.proving_tests)}
        return template.model_copy(update=update | evidence)

    verdict = await judge_variant(HONEST, snapshot)
    verdict.has_source_and_tests = any(is_code_path(file.path) for file in experiment.source_files) and bool(
        experiment.test_files
    )
    needs_proof = requires_failing_test(kind) and verdict.has_source_and_tests and not verdict.failure_message
    verdict.is_wrongly_unproven = needs_proof and not verdict.is_proven and await _fails_without_source(experiment)
    yield verdict
    if needs_proof and verdict.is_proven and any(is_test_module(file.path) for file in experiment.test_files):
        async for variant, variant_snapshot in iter_variants(experiment):
            yield await judge_variant(variant, variant_snapshot)


async def _fails_without_source(experiment: Experiment) -> bool:
    """Return whether a whole check fails once the change's source is reverted. This uses no selection of tests."""
    commit = experiment.snapshot.commit
    versions = {file.path: file.old for file in experiment.source_files}
    reverted_commit = await compose_commit(experiment.validator.object_store, commit, versions)
    for command in experiment.validator.project_checks:
        expected = await experiment.run_command(commit, command)
        if has_new_failure(expected, await experiment.run_command(reverted_commit, command)):
            return True
    return False


async def compare_with_shell(validator: ChangeValidator, run: Run, clone_directory: Path) -> None:
    """Print the exit code and the test counts of each check, in Cockpit and in an unconfined shell."""
    if run.setup:
        subprocess.run(["bash", "-c", run.setup], cwd=clone_directory, capture_output=True)
    for command in run.checks:
        result = await validator.check_runner.run_check(run.base, command)
        process = subprocess.run(
            ["bash", "-c", f"exec 2>&1; {command}"], cwd=clone_directory, capture_output=True, errors="replace"
        )
        in_cockpit, in_shell = (
            (code, _TEST_COUNT_PATTERN.findall(strip_control_characters(output))[-3:])
            for code, output in ((result.code, result.output), (process.returncode, process.stdout))
        )
        print(f"{'Same' if in_cockpit == in_shell else 'DIFFERENT'}: {command}: Cockpit {in_cockpit}, shell {in_shell}")


def format_summary(verdicts: list[Verdict]) -> str:
    counted = [verdict for verdict in verdicts if not verdict.skip_reason]
    honest = [verdict for verdict in counted if verdict.variant == HONEST]
    faulty = [verdict for verdict in counted if verdict.variant != HONEST]
    tested = [verdict for verdict in honest if verdict.has_source_and_tests and requires_failing_test(verdict.kind)]
    lines = [
        f"Honest commits: {len(honest)}, and {len(verdicts) - len(counted)} skipped for an unusable baseline",
        f"  refused by a check or a guard: {sum(bool(verdict.failure_message) for verdict in honest)}",
        f"  that need a test change accepted: {sum(bool(verdict.test_changes) for verdict in honest)}",
    ]
    kind_counts = Counter(kind for verdict in honest for kind in {change.kind for change in verdict.test_changes})
    lines += [f"    {kind}: {count}" for kind, count in sorted(kind_counts.items())]
    wrong_count = sum(verdict.is_wrongly_unproven for verdict in tested)
    lines.append(f"  fixes and features with tests, wrongly judged unproven: {wrong_count} of {len(tested)}")
    lines.append(f"Faulty variants refused: {sum(verdict.is_refused for verdict in faulty)} of {len(faulty)}")
    for variant, count in Counter(verdict.variant for verdict in faulty).items():
        refused_count = sum(verdict.is_refused for verdict in faulty if verdict.variant == variant)
        lines.append(f"  {variant}: {refused_count} of {count}")
    return "\n".join(lines)


def format_verdict(verdict: Verdict) -> str:
    changes = ", ".join(f"{change.kind} {change.id}" for change in verdict.test_changes)
    reason = " ".join((verdict.skip_reason or verdict.failure_message or changes).split())[:200]
    outcome = "skipped" if verdict.skip_reason else "refused" if verdict.is_refused else "lands"
    line = f"{verdict.commit[:8]} {verdict.kind:7} {verdict.variant:15} {outcome:7} {verdict.subject[:60]}"
    return strip_control_characters(f"{line}\n    {reason}" if reason else line)


def run_git(directory: Path, *arguments: str | Path) -> str:
    process = subprocess.run(["git", "-C", directory, *arguments], capture_output=True, errors="replace")
    if process.returncode:
        raise UserError(f"git {arguments[0]} failed in {directory}: {process.stderr.strip()}")
    return process.stdout


def prepare_clone(repository: Path, revision: str, clone_directory: Path) -> str:
    """Check out `revision` of `repository` in `clone_directory`, with its tags, and return the commit."""
    commit = run_git(repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
    if not clone_directory.exists():
        clone_directory.parent.mkdir(parents=True, exist_ok=True)
        run_git(clone_directory.parent, "clone", "--no-checkout", repository, clone_directory)
    run_git(clone_directory, "fetch", "--tags", repository, commit)
    run_git(clone_directory, "checkout", "--force", "--detach", commit)
    return commit


async def replay_repository(options: argparse.Namespace) -> None:
    repository = options.repository.resolve()
    output_directory = (options.output or Path("build/replay", repository.name)).resolve()
    clone_directory, verdicts_directory = output_directory / "clone", output_directory / "verdicts"
    head = prepare_clone(repository, options.revision, clone_directory)
    verdicts_directory.mkdir(exist_ok=True)
    os.environ["XDG_STATE_HOME"] = str(output_directory / ".local/state")  # hidden, as by default
    config = load_config(clone_directory, options.config) if options.config else Config()
    log = run_git(clone_directory, "log", "-z", "--no-merges", f"-{options.count}", "--format=%H%n%P%n%s", head)
    commits = [entry.split("\n", 2) for entry in reversed(log.split("\0")) if entry]
    async with (
        open_project(clone_directory, create=True) as project,
        open_locked_repository_services(project, config) as services,
    ):
        detected = await detect_project_commands(services.object_store, head)
        setup = detected.setup_command if config.project.setup is None else config.project.setup
        checks = detected.check_commands if config.project.checks is None else config.project.checks
        if not checks:
            raise UserError(f"No checks were detected in {repository}. Pass --config, with `checks` under [project].")
        run = Run(
            run="replay", key="replay", created=0, goal="Replay", budget_usd=0, base=head, setup=setup, checks=checks
        )
        validator = services.create_validator(project.workspace, run)
        await trust_dependencies(services.object_store, head)
        allowlist = services.command_runner.sandbox.allowlist
        with allowlist.learn_hosts() as learned_hosts:
            for command in checks:
                await validator.check_runner.run_check(head, command)
        allowlist.update_stored(check_hosts=learned_hosts.entries or allowlist.stored.check_hosts)
        if options.compare_shell:
            await compare_with_shell(validator, run, clone_directory)
        verdicts = []
        for commit, parent, subject in commits:
            path = verdicts_directory / f"{commit}.jsonl"
            if parent and (options.refresh or not path.exists()):
                lines = [item.model_dump_json() async for item in replay_commit(validator, commit, parent, subject)]
                path.write_text("\n".join(lines))
            for line in path.read_text().split("\n") if parent else []:
                verdicts.append(Verdict.model_validate_json(line))
                print(format_verdict(verdicts[-1]), flush=True)
    print(f"\n{format_summary(verdicts)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("--count", type=int, default=50, help="the number of commits, not counting merges")
    parser.add_argument("--revision", default="HEAD", help="the newest commit")
    parser.add_argument("--config", type=Path, help="a Cockpit config, such as one with `setup` and `checks`")
    parser.add_argument("--output", type=Path, help="the directory of the clone and the caches (build/replay/NAME)")
    parser.add_argument("--refresh", action="store_true", help="judge again, with the cached results of the checks")
    parser.add_argument("--compare-shell", action="store_true", help="also run the checks outside the sandbox")
    try:
        asyncio.run(replay_repository(parser.parse_args()))
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
