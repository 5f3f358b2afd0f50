"""Patterns terminate within their limits, fall back when a specialist gives no valid answer, and never pass falsely."""

from itertools import pairwise

from harness import WRITE_TASK_FILE_SCRIPT, build_answer_script, make_step
from pattern_helpers import count_finished_dispatches, make_specialist_worker, read_report, read_table_rows

PATTERNS_WITH_FALLBACK = ["route", "generate_filter", "loop", "reflexion", "blackboard", "handoff", "ledger"]
SINGLE_ATTEMPT_LIMITS = {"attempts": 1, "replans": 0}


def test_every_pattern_produces_report_when_workers_know_only_required_answer_formats(repo):
    researcher_script = f"""if brief_contains '{{"answer"'; then {build_answer_script({"answer": "It is in README.md"})}
    else echo It is in README.md; touch discarded; fi"""
    judge_script = f"""if brief_contains '{{"choice"'; then {build_answer_script({"choice": "a"})}
    else print_approval; fi"""
    repo.write_config(
        make_specialist_worker(roles=["researcher", "reviewer"], researcher=researcher_script, judge=judge_script)
    )
    patterns = [*PATTERNS_WITH_FALLBACK, "adversarial", "tournament", "debate"]
    result = repo.run_plan(*(make_step(name, pattern=name, assignee="researcher", width=2) for name in patterns))
    assert (result.exit_code, repo.list_branch_files()) == (0, {"README.md"})
    assert all(read_report(repo, f"task-{name}").count("It is in README.md") == 1 for name in patterns)
    assert count_finished_dispatches(repo, "loop")["researcher"] == 2


def test_patterns_fall_back_to_single_coder_without_structured_answers(repo):
    repo.write_config(
        make_specialist_worker(roles=["coder"], coder=WRITE_TASK_FILE_SCRIPT, tester="exit 1", architect="exit 1")
    )
    patterns = [*PATTERNS_WITH_FALLBACK, "debate"]
    assert repo.run_plan(*(make_step(name, pattern=name, width=2) for name in patterns)).exit_code == 0
    assert repo.list_branch_files() == {"README.md", *(f"task-{name}.txt" for name in patterns)}
    assert read_table_rows(repo, "decisions", task="debate")[0]["title"].startswith("No debate")


def test_tournament_without_reviewer_is_rejected(repo):
    repo.write_config(make_specialist_worker(roles=["coder"], coder=WRITE_TASK_FILE_SCRIPT))
    result = repo.run_plan(make_step(1, pattern="tournament"))
    assert result.exit_code == 2
    assert "No worker is a reviewer" in result.stderr


def test_patterns_that_never_converge_fail_within_their_limits_and_land_nothing(repo):
    coder_script = f"""echo x >> out
    if [ $COCKPIT_TASK = cycle ]; then {build_answer_script({"summary": "To the tester", "handoff": "tester"})}
    fi"""
    repo.write_config(
        make_specialist_worker(
            coder=coder_script,
            tester=build_answer_script({"summary": "To the coder", "handoff": "coder"}),
            critic='if [ $COCKPIT_TASK = invalid_verdict ]; then echo LGTM; else print_rejection "It is wrong"; fi',
            judge="echo Both are fine",
            manager=f"""if [ $COCKPIT_TASK = false_completion ]; then {build_answer_script({"next": "done"})}
            else echo "{{\\"next\\": \\"architect\\", \\"approach\\": \\"Plan $$\\"}}"; fi""",
            architect="echo No progress",
        ),
        limits=SINGLE_ATTEMPT_LIMITS,
    )
    result = repo.run_plan(
        make_step("refuted", pattern="adversarial", rounds=2, width=1),
        make_step("invalid_verdict", pattern="adversarial", width=1),
        make_step("invalid_choice", pattern="tournament", width=2),
        make_step("rejected", pattern="generate_filter", width=2),
        make_step("divergent", pattern="loop", rounds=2),
        make_step("cycle", pattern="handoff"),
        make_step("stalled", pattern="ledger"),
        make_step("false_completion", pattern="ledger", checks=["false"]),
    )
    assert (result.exit_code, set(result.task_statuses.values())) == (1, {"failed"})
    assert repo.list_branch_files() == {"README.md"}
    assert count_finished_dispatches(repo, "refuted") == {"coder": 2, "critic": 2}
    critic_issues = read_table_rows(repo, "issues", task="refuted", source="critic")
    assert [issue["title"] for issue in critic_issues] == ["It is wrong"]
    assert {issue["key"] for issue in read_table_rows(repo, "issues")} == {"i1", "i2"}
    assert count_finished_dispatches(repo, "divergent") == {"coder": 2}
    assert count_finished_dispatches(repo, "stalled") == {"manager": 4, "architect": 4}
    assert "cycle: coder → tester → coder" in read_table_rows(repo, "issues", task="cycle")[0]["title"]
    assert [len(read_table_rows(repo, "ideas", task=task_id)) for task_id in ("invalid_choice", "rejected")] == [2, 2]


def test_handoff_fails_after_five_hops(repo):
    chain = ["coder", *(f"hop{number}" for number in range(1, 7))]
    repo.commit_files({f".cockpit/specialists/{name}.md": "---\nrole: coder\n---\nDo your part." for name in chain[1:]})
    scripts = {name: "touch out; " + build_answer_script({"handoff": successor}) for name, successor in pairwise(chain)}
    repo.write_config(make_specialist_worker(roles=["coder"], **scripts), limits=SINGLE_ATTEMPT_LIMITS)
    assert repo.run_plan(make_step(1, pattern="handoff", rounds=50)).exit_code == 1
    assert list(count_finished_dispatches(repo)) == chain[:6]
    assert "more than 5 hops" in read_table_rows(repo, "issues")[0]["title"]


def test_debate_without_agreement_is_decided_by_vote_or_by_judge_on_tie(repo):
    def make_debater(name, answer):
        script = f"""if brief_contains "This is a debate"
        then touch discarded; {build_answer_script({"answer": answer})}
        else print_section "The approach to take, which a debate chose" | head -1 > "$COCKPIT_TASK"; fi"""
        return make_specialist_worker(name, ["coder"], {"model": name}, coder=script)

    judge_script = """if print_section "Candidate A" | grep -q heap; then choice=A; else choice=B; fi
    printf '{"choice": "%s"}' $choice"""
    repo.write_config(
        make_debater("a", "list"),
        make_debater("b", "heap"),
        make_debater("c", "List"),
        make_specialist_worker("reviewer1", ["reviewer"], judge=judge_script),
    )
    result = repo.run_plan(
        make_step("vote", pattern="debate", rounds=2), make_step("tie", pattern="debate", width=2, rounds=1)
    )
    assert result.exit_code == 0
    assert (repo.read_branch_file("vote"), repo.read_branch_file("tie")) == ("list", "heap")
    assert repo.list_branch_files() == {"README.md", "vote", "tie"}
    assert "2 of 3 votes" in read_table_rows(repo, "decisions", task="vote")[0]["body"]
    assert count_finished_dispatches(repo, "vote")["coder"] == 3 * 2 + 1
