"""Tests of the mutation sites, and of the background runs of mutants."""

import asyncio
from pathlib import Path

import pytest
from harness import APPROVE_SCRIPT, make_reviewer, make_step, wait_until
from plan_helpers import build_wait_script, make_per_task_worker

from cockpit_tui.checks.evidence.mutation_sites import list_mutations
from cockpit_tui.checks.evidence.source_reader import has_grammar_error
from cockpit_tui.checks.executor import CheckRequest, CheckResult
from cockpit_tui.checks.preemptive_executor import PreemptiveCheckExecutor

JAVASCRIPT_SOURCE = "function f(a) {\n  if (a < 2 && true) log(a);\n  return a + 1;\n}\n"


@pytest.mark.parametrize(("path", "source"), [
    ("a.py", "def f(a: Literal[7]):\n    if a < 2 and True: log(a)\n    return a + 1  # 7 > 7\n"),
    ("a.js", JAVASCRIPT_SOURCE),
    ("a.ts", JAVASCRIPT_SOURCE.replace("f(a)", "f(a: Array<7>)")),
    ("a.go", "package a; func f(a int, b [7]int) int {\n  if a < 2 && true { log(a) }\n  return a + 1\n}\n"),
    ("a.rs", "fn f(a: i32) -> i32 {\n  if a < 2 && true { log(a); }\n  a + 1\n}\n#[test]\nfn t() { f(7); }\n"),
])  # fmt: skip
def test_mutants_parse_and_cover_operators_literals_conditions_and_calls(path, source):
    mutants = [mutation.apply_to(source.encode()).decode() for mutation in list_mutations(path, b"", source.encode())]

    assert not any(has_grammar_error(path, mutant.encode()) for mutant in mutants)
    for expected_text in ("a <= 2", "a < 3", "false", "a - 1"):
        assert any(expected_text in mutant.lower() for mutant in mutants)
    assert any("log(a)" not in mutant for mutant in mutants)
    assert any("!(a" in mutant or "not (a" in mutant for mutant in mutants)
    assert not any("8" in mutant for mutant in mutants)


def test_only_changed_lines_are_mutated_and_each_comes_before_a_second_mutation():
    old_content, new_content = b"a = 1+2\n", b"a = 1 + 2\nb = 3 * 4\nc = x not in y\n"

    mutations = list_mutations("a.py", old_content, new_content)

    assert [mutation.line for mutation in mutations] == [2, 3, 2, 2]
    assert mutations[1].description == "`x not in y` → `x in y`"


class RecordingExecutor:
    """An executor whose first request runs until it is cancelled."""

    def __init__(self):
        self.events, self.has_started = [], asyncio.Event()

    async def run_check(self, request):
        self.events.append(f"start {request.command}")
        try:
            if not self.has_started.is_set():
                self.has_started.set()
                await asyncio.Event().wait()
            return CheckResult()
        finally:
            self.events.append(f"end {request.command}")


def test_check_cancels_the_background_request_which_then_starts_again():
    recorder = RecordingExecutor()

    async def run_requests():
        executor = PreemptiveCheckExecutor(recorder, idle_delay_seconds=0)
        mutant, check = (CheckRequest(commit="", command=name, timeout_seconds=1) for name in ("mutant", "check"))
        background_task = asyncio.create_task(executor.run_background_check(mutant))
        await recorder.has_started.wait()
        await executor.run_check(check)
        await background_task

    asyncio.run(run_requests())

    assert recorder.events == ["start mutant", "end mutant", "start check", "end check", "start mutant", "end mutant"]


def test_mutants_that_finish_during_the_review_are_stored_when_the_task_lands(repo):
    marker_path = repo.records_directory / "last-mutant"
    check = f"if grep -qs 'B = 6' calc.py; then touch {marker_path}; fi"
    reviewer = make_reviewer(f"{build_wait_script(marker_path.name)}; {APPROVE_SCRIPT}")
    repo.write_config(make_per_task_worker({1: "printf 'A = 1\\nB = 5\\n' > calc.py"}), reviewer, checks=[check])

    assert repo.run_plan(make_step(1)).exit_code == 0

    assert "calc.py:1: `1` → `2`" in repo.run_cli("report").stdout


def test_survivor_reaches_the_report_and_the_verifier_and_a_hanging_mutant_is_killed(repo):
    source = "UNTESTED = 1\nTESTED = 1\nwhile False: pass\n"
    scripts = {1: f"printf '{source}' > calc.py", 2: f"{build_wait_script('tested')}; touch notes.txt"}
    reviewer_script = f'cp "$BRIEF" "$NOTES/$COCKPIT_SPECIALIST"; {APPROVE_SCRIPT}'
    check = "[ ! -e calc.py ] || python -S -c 'import calc; assert calc.TESTED == 1'"
    repo.write_config(make_per_task_worker(scripts), make_reviewer(reviewer_script), checks=[check])

    process = repo.start_plan(make_step(1), make_step(2, 1))
    wait_until(lambda: '"mutant_count":3' in repo.run_cli("status", "--json").stdout.replace(" ", ""))
    (repo.records_directory / "tested").touch()

    assert repo.wait_for_result(process).exit_code == 0
    report = repo.run_cli("report").stdout
    assert "3 tested, 1 survived" in report
    assert "calc.py:1: `1` → `2`" in report
    assert "calc.py:1: `1` → `2`" in (repo.records_directory / "verifier").read_text()


def test_resumed_run_tests_the_mutants_of_a_task_that_landed_without_any(repo):
    worker = make_per_task_worker({1: "echo 'A = 1' > calc.py", 2: f"{build_wait_script('tested')}; touch notes.txt"})
    repo.write_config(worker, limits={"mutants": 0})
    process = repo.start_plan(make_step(1), make_step(2, 1))
    wait_until(lambda: "Task 1 done" in Path(process.output["stderr"].name).read_text())
    process.terminate()
    repo.wait_for_result(process)
    repo.write_config(worker)

    process = repo.start_cli("--batch", "--yes", "--resume")
    wait_until(lambda: '"mutant_count":1' in repo.run_cli("status", "--json").stdout.replace(" ", ""))
    (repo.records_directory / "tested").touch()

    assert repo.wait_for_result(process).exit_code == 0
    assert "calc.py:1: `1` → `2`" in repo.run_cli("report").stdout
