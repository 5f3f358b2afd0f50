"""The outcome of each pattern, which must be the same if Cockpit is killed during the pattern and resumed."""

import pytest
from harness import build_answer_script, make_step
from pattern_helpers import (
    count_finished_dispatches,
    make_specialist_worker,
    read_report,
    read_table_rows,
    run_pattern_step,
)

pytestmark = pytest.mark.parametrize("kill", [False, True], ids=["uninterrupted", "killed"])
WRITE_CANDIDATE_NUMBER_SCRIPT = (
    "number=$(sed -n 's/^Yours is attempt \\([0-9]*\\) .*/\\1/p' \"$BRIEF\"); echo $number > out"
)


def read_decision_titles(repo):
    return [row["title"] for row in read_table_rows(repo, "decisions", task="1")]


def test_route_selects_specialist_and_tier(repo, kill):
    scripts = {
        "manager": build_answer_script({"specialist": "tester", "tier": "strong", "kind": "Tests"}),
        "tester": "touch tested",
    }
    repo.write_config(
        *(make_specialist_worker(tier, settings={"tier": tier}, **scripts) for tier in ("fast", "strong"))
    )
    result = run_pattern_step(repo, make_step(1, pattern="route"), kill, kill_point=("tester", "Do step 1"))
    assert result.exit_code == 0
    manager_dispatch, tester_dispatch = read_table_rows(repo, "dispatches", task="1", status="done")[:2]
    assert (manager_dispatch["worker"], tester_dispatch["worker"]) == ("fast", "strong")
    assert (tester_dispatch["kind"], tester_dispatch["verified"]) == ("tests", True)
    assert "tested" in repo.list_branch_files()
    assert read_decision_titles(repo) == ["Task 1 goes to the tester"]


def test_adversarial_records_findings_of_blind_critics_and_redoes_work(repo, kill):
    coder_script = """if brief_contains "Fails on zero"; then echo correct > out; else echo defective > out; fi
    echo written by author1"""
    critic_script = """if brief_contains +defective && brief_contains "an input or a case"
    then print_rejection "Fails on zero"; else print_approval; fi"""
    repo.write_config(
        make_specialist_worker("author1", ["coder"], coder=coder_script),
        make_specialist_worker("reviewer1", ["reviewer"], critic=critic_script),
    )
    result = run_pattern_step(repo, make_step(1, pattern="adversarial"), kill, kill_point=("coder", "Fails on zero"))
    assert (result.exit_code, repo.read_branch_file("out")) == (0, "correct")
    issues = read_table_rows(repo, "issues")
    assert [(issue["title"], issue["status"]) for issue in issues] == [("Fails on zero", "closed")]
    assert count_finished_dispatches(repo) == {"coder": 2, "critic": 4, "reviewer": 1}
    assert not any("author1" in call.brief for call in repo.read_worker_calls(specialist="critic"))


def test_generate_filter_lands_highest_scored_passing_candidate(repo, kill):
    critic_script = """printf '{"verdict": "approve", "score": 0.%s}' $(cat out)"""
    repo.write_config(
        make_specialist_worker(coder=WRITE_CANDIDATE_NUMBER_SCRIPT, critic=critic_script), checks=["! grep -qx 4 out"]
    )
    result = run_pattern_step(repo, make_step(1, pattern="generate_filter", width=4), kill, kill_point=("critic", "+2"))
    assert (result.exit_code, repo.read_branch_file("out")) == (0, "3")
    assert count_finished_dispatches(repo) == {"coder": 4, "critic": 3, "reviewer": 1}
    assert read_decision_titles(repo) == ["Task 1 takes candidate 3 of 4, by worker1"]
    losing_commits = [idea["body"].partition("git show ")[2][:40] for idea in read_table_rows(repo, "ideas")]
    assert [repo.read_branch_file("out", commit) for commit in losing_commits] == ["2", "1", "4"]
    assert all(repo.run_git("for-each-ref", "--contains", commit, "refs/cockpit") for commit in losing_commits)


def test_tournament_ranks_anonymous_candidates_in_both_orders(repo, kill):
    # The judge prefers candidate 3, and otherwise the candidate that it is shown first.
    judge_script = """if print_section "Candidate B" | grep -qx +3; then choice=B; else choice=A; fi
    printf '{"choice": "%s"}' $choice"""
    coder_script = f"{WRITE_CANDIDATE_NUMBER_SCRIPT}; [ $number != 1 ] || echo padding >> out"
    authors = ["author1", "author2"]
    repo.write_config(
        *(make_specialist_worker(name, ["coder"], coder=coder_script) for name in authors),
        make_specialist_worker("reviewer1", ["reviewer"], judge=judge_script),
    )
    result = run_pattern_step(repo, make_step(1, pattern="tournament"), kill, kill_point=("judge", "+3"))
    assert (result.exit_code, repo.read_branch_file("out")) == (0, "3")
    ranking = read_report(repo, "ranking-1")
    assert [line.split()[2] for line in ranking.splitlines()] == ["3", "2", "1"]
    assert "changed with the order" in ranking
    assert count_finished_dispatches(repo) == {"coder": 3, "judge": 4, "reviewer": 1}
    assert {call.worker for call in repo.read_worker_calls(specialist="coder")} == set(authors)
    assert not any(name in call.brief for call in repo.read_worker_calls(worker="reviewer1") for name in authors)


def test_loop_repeats_until_check_passes_and_every_issue_had_a_round(repo, kill):
    issue_script = build_answer_script({"summary": "Second", "issues": [{"title": "An unhandled case"}]})
    coder_script = f"""if brief_contains "An unhandled case"; then touch handled
    else echo x >> out; if brief_contains "round 2"; then {issue_script}
    fi; fi"""
    repo.write_config(make_specialist_worker(roles=["coder"], coder=coder_script))
    step = make_step(1, pattern="loop", checks=["test $(wc -l < out) = 2"])
    result = run_pattern_step(repo, step, kill, kill_point=("coder", "This is round 2"))
    assert (result.exit_code, result.tasks["1"]["attempts"], count_finished_dispatches(repo)) == (0, 1, {"coder": 3})
    assert repo.list_branch_files() == {"README.md", "out", "handled"}


def test_debate_starts_with_independent_answers_and_stops_on_agreement(repo, kill):
    correct_script = build_answer_script({"answer": 42, "reason": "By counting"})
    revising_script = f"""if brief_contains "By counting"; then {build_answer_script({"answer": "42."})}
    else {build_answer_script({"answer": "41"})}
    fi"""
    repo.write_config(
        make_specialist_worker("a", settings={"model": "one"}, researcher=correct_script),
        make_specialist_worker("a2", settings={"model": "one"}, researcher=correct_script),
        make_specialist_worker("b", settings={"model": "two"}, researcher=revising_script),
    )
    step = make_step(1, pattern="debate", assignee="researcher", width=2, rounds=5)
    assert run_pattern_step(repo, step, kill, kill_point=("researcher", "The last round's answers")).exit_code == 0
    assert read_report(repo).startswith("42\n")
    assert "All 2 agreed in round 2" in read_report(repo)
    assert count_finished_dispatches(repo)["researcher"] == 4
    assert read_decision_titles(repo) == ["Debate: 42"]
    first_round_calls = repo.read_worker_calls(specialist="researcher")[:2]
    assert {call.worker for call in first_round_calls} == {"a", "b"}
    assert not any("By counting" in call.brief for call in first_round_calls)


def test_reflexion_passes_merged_advice_to_retry(repo, kill):
    repo.write_config(
        make_specialist_worker(
            coder='if brief_contains "Use a lock"; then echo good > out; else echo bad > out; fi',
            critic="""focus=$(print_section "Your focus" | head -1 | cut -d: -f1)
            brief_contains +bad && print_rejection "Finding about $focus" """,
            judge="""for focus in security performance upkeep correctness; do
                brief_contains "Finding about $focus" || exit 1
            done; print_rejection "Use a lock" """,
        )
    )
    step = make_step(1, pattern="reflexion", checks=["grep -q good out"])
    result = run_pattern_step(repo, step, kill, kill_point=("judge", "Merge them"))
    assert (result.exit_code, result.tasks["1"]["attempts"], repo.read_branch_file("out")) == (0, 2, "good")
    assert count_finished_dispatches(repo) == {"coder": 2, "critic": 4, "judge": 1, "reviewer": 1}


def test_blackboard_dispatches_highest_bidder_until_check_passes(repo, kill):
    def build_bidder_script(condition, confidence, action_script):
        return f"""if brief_contains "Do you volunteer"; then
            if {condition}; then confidence={confidence}; else confidence=0; fi
            printf '{{"confidence": %s}}' $confidence; touch written-during-bid
        else {action_script}; fi"""

    repo.write_config(
        make_specialist_worker(
            architect=build_bidder_script("[ ! -e log ]", 0.9, "echo spec >> log; echo The spec is ready"),
            coder=build_bidder_script("true", 0.5, 'brief_contains "The spec is ready" && echo code >> log'),
            tester=build_bidder_script("false", 1, "exit 1"),
        )
    )
    step = make_step(1, pattern="blackboard", checks=["grep -q code log"])
    assert run_pattern_step(repo, step, kill, kill_point=("coder", "The spec is ready")).exit_code == 0
    assert (repo.read_branch_file("log"), repo.list_branch_files()) == ("spec\ncode", {"README.md", "log"})
    assert read_decision_titles(repo) == ["Task 1: the architect acts next", "Task 1: the coder acts next"]


def test_handoff_passes_snapshot_and_summary_to_next_specialist(repo, kill):
    repo.write_config(
        make_specialist_worker(
            coder="echo code > log; " + build_answer_script({"summary": "It lacks tests", "handoff": "tester"}),
            tester='brief_contains "It lacks tests" && echo tests >> log; echo Tested',
        )
    )
    result = run_pattern_step(repo, make_step(1, pattern="handoff"), kill, kill_point=("tester", "It lacks tests"))
    assert (result.exit_code, repo.read_branch_file("log")) == (0, "code\ntests")
    assert count_finished_dispatches(repo) == {"coder": 1, "tester": 1, "reviewer": 1}


def test_ledger_records_manager_decisions_and_replans_on_stall(repo, kill):
    replan_answer = {"next": "tester", "instruction": "Use the workaround", "approach": "Plan B"}
    manager_script = f"""if [ -e out ]; then {build_answer_script({"next": "done", "reason": "The file exists"})}
    elif brief_contains "has stalled"; then {build_answer_script(replan_answer)}
    else {build_answer_script({"next": "coder", "reason": "It needs code", "approach": "Plan A"})}
    fi"""
    repo.write_config(
        make_specialist_worker(
            manager=manager_script, coder="echo No progress", tester='brief_contains "Use the workaround" && touch out'
        )
    )
    result = run_pattern_step(repo, make_step(1, pattern="ledger"), kill, kill_point=("manager", "has stalled"))
    assert (result.exit_code, result.tasks["1"]["attempts"], repo.list_branch_files()) == (0, 1, {"README.md", "out"})
    assert read_decision_titles(repo) == [
        "Task 1: the coder acts next",
        "Task 1: the coder acts next",
        "Task 1: replanned after a stall; the tester acts next",
        "Task 1: it is done",
    ]
    assert "It needs code" in read_table_rows(repo, "decisions", task="1")[0]["body"]
