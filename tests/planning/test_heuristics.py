"""The decisions that the PM makes in code, without a dispatch."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cockpit_tui.config.specialists import SpecialistRegistry
from cockpit_tui.pm.planning.audit_selection import select_audits
from cockpit_tui.pm.planning.replanning import PlanningState, find_modified_completed_steps, merge_with_previous_plan
from cockpit_tui.pm.planning.risk import find_plan_risks
from cockpit_tui.records import answers
from cockpit_tui.records.parsing import InvalidAnswerError, parse_answer
from cockpit_tui.records.plan import Plan, Step
from cockpit_tui.records.text import split_text

TRACKED_FILES = [f"src/m{index}.py" for index in range(10)]


def find_step_risks(fields):
    return find_plan_risks([Step(**{"step_id": 1, "action": "Do it"} | fields)], [], TRACKED_FILES)


@pytest.mark.parametrize(
    ("fields", "expected_risk"),
    [
        ({"files": TRACKED_FILES}, "10 files"),
        ({"files": ["src/"]}, "10 files"),
        ({"pattern": "fan_out", "items_glob": "src/*.py"}, "10 files"),
        ({"action": "Add a column to the users table"}, "schema"),
        ({"action": "Call the GitHub API for stars"}, "outside API"),
        ({"action": "Post each event to the Slack API"}, "outside API"),
        ({"files": ["app/reset_password.py"]}, "security"),
    ],
)
def test_risky_step_has_exactly_the_expected_risk(fields, expected_risk):
    (risk,) = find_step_risks(fields)
    assert expected_risk in risk


@pytest.mark.parametrize(
    "fields",
    [
        {"files": TRACKED_FILES[:9]},
        {"action": "Document the REST API, and the public API"},
        {"action": "Show the author of each token in the lexer's public API"},
    ],
)
def test_safe_step_has_no_risk(fields):
    assert find_step_risks(fields) == []


def build_diff(path, *lines):
    return f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n" + "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    ("diff", "expected_audits"),
    [
        (build_diff("README.md", "+Set a password"), set()),
        (build_diff("a.py", "+x = 1"), {"test coverage"}),
        (build_diff("a.py", "+x = 1") + build_diff("tests/test_a.py", "+import subprocess"), set()),
        (build_diff("a.py", "+eval(text)") + build_diff("a_test.py", "+pass"), {"security"}),
        (build_diff("my site/page.css", "+b {}"), {"UI"}),
    ],
)
def test_audits_are_selected_from_diff(diff, expected_audits):
    assert set(select_audits(diff, ["tests/test_a.py"])) == expected_audits


@given(st.text("ab\n#", max_size=200), st.integers(1, 50))
def test_split_text_preserves_text_within_size_limit(text, max_characters):
    parts = split_text(text, max_characters, "\n#")
    assert "".join(parts) == text
    assert max(map(len, parts)) <= max_characters


def make_plan(*steps, **fields):
    return Plan(objective="x", steps=[{"action": "Do it"} | step for step in steps], **fields)


APPROVED_PLAN = make_plan(
    {"step_id": "done", "checks": ["true"]},
    {"step_id": "failed", "approve": True},
    {"step_id": "not-shown", "dependencies": ["done", "failed"]},
    protect=["docs"],
)
NEW_PLAN = make_plan({"step_id": "done"}, {"step_id": "replacement", "dependencies": ["done"]})
PLANNING_STATE = PlanningState(done_step_ids=["done"], shown_step_ids=["failed"])


@pytest.fixture
def merged_plan():
    return merge_with_previous_plan(NEW_PLAN, APPROVED_PLAN, None, PLANNING_STATE)


def test_replan_keeps_done_steps_and_protected_paths(merged_plan):
    assert merged_plan.steps[0] == APPROVED_PLAN.steps[0]
    assert merged_plan.protect == ["docs"]


def test_replan_keeps_steps_not_shown_to_planner_and_redirects_their_dependencies(merged_plan):
    assert [(step.step_id, step.dependencies) for step in merged_plan.steps[1:]] == [
        ("not-shown", ["done", "replacement"]),
        ("replacement", ["done"]),
    ]


def test_replacement_step_inherits_approval_requirement(merged_plan):
    assert merged_plan.steps[-1].approve


@pytest.mark.parametrize(
    ("new_plan", "expected_step_ids"),
    [(NEW_PLAN, []), (make_plan({"step_id": "done", "action": "Something else"}), ["done"])],
    ids=["omitted field", "changed field"],
)
def test_done_step_is_modified_only_by_changed_field(new_plan, expected_step_ids):
    assert find_modified_completed_steps(new_plan, APPROVED_PLAN, PLANNING_STATE) == expected_step_ids


@pytest.mark.parametrize(
    "answer_type", [answers.Verdict, answers.ScoredVerdict, answers.PlanAnswer, answers.TriageAnswer]
)
def test_echoed_answer_template_is_invalid(answer_type):
    with pytest.raises(InvalidAnswerError):
        parse_answer(answer_type.json_template, answer_type)


@pytest.fixture
def registry(tmp_path):
    return SpecialistRegistry(tmp_path)


def test_every_specialist_has_instructions_and_description(registry):
    assert all(registry[name].instructions and registry[name].description for name in registry.paths_by_name)


def test_only_researcher_has_web_access(registry):
    assert [name for name in registry.paths_by_name if "web" in registry[name].tools] == ["researcher"]


def test_focus_sections_are_separate_from_instructions(registry):
    assert list(registry.get_focus_sections("auditor")) == ["security", "UI", "test coverage"]
    assert "Focus" not in registry["auditor"].instructions
