"""A small chaos trial, and tests of the invariant checker and the mutations."""

import ast
from pathlib import Path

import invariant_checker
import pytest
from mutations import MUTATIONS_BY_GATE, StalePatchError, build_function_patch, build_text_patch
from scenario import ALL_USER_ACTIONS, Scenario
from trial import Trial, copy_source


def test_invariants_hold_under_worker_faults_and_kills(tmp_path):
    scenario = Scenario(seed=1, task_count=24, kill_count=3, fault_probability=0.3, idle_seconds=3)
    result = Trial(scenario, tmp_path / "trial", copy_source(tmp_path / "source")).run_scenario()
    assert {category: messages for category, messages in result.violations.items() if messages} == {}
    assert result.kill_count > 0
    assert result.stacked_dispatch_count > 0
    assert set(+result.user_action_counts) == set(ALL_USER_ACTIONS)
    assert len(result.behavior_counts) > 8


def test_checker_reports_false_completion_when_review_is_disabled(tmp_path):
    mutation, source_directory = MUTATIONS_BY_GATE["review"], copy_source(tmp_path / "source")
    mutation.apply_patches(source_directory)
    result = Trial(mutation.build_scenario(seed=1), tmp_path / "trial", source_directory).run_scenario()
    assert [category for category, messages in result.violations.items() if messages] == ["false completion"]


@pytest.mark.parametrize("gate", MUTATIONS_BY_GATE)
def test_mutation_applies_to_current_source(tmp_path, gate):
    MUTATIONS_BY_GATE[gate].apply_patches(copy_source(tmp_path))


@pytest.mark.parametrize(
    ("apply_patch", "expected_message"),
    [
        (build_function_patch("module.py", "missing", "pass"), "0 functions named missing"),
        (build_text_patch("module.py", "missing", ""), "0 occurrences"),
        (build_text_patch("module.py", "1", "2"), "2 occurrences"),
        (build_text_patch("missing.py", "", ""), "does not exist"),
        (build_function_patch("module.py", "get_sum", "return 1 + 1"), "unchanged"),
    ],
)
def test_stale_patch_raises_error(tmp_path, apply_patch, expected_message):
    (tmp_path / "module.py").write_text("def get_sum():\n    return 1 + 1\n")
    with pytest.raises(StalePatchError, match=expected_message):
        apply_patch(tmp_path)


def test_checker_imports_nothing_from_cockpit():
    tree = ast.parse(Path(invariant_checker.__file__).read_text())
    imports = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports
    assert [statement for statement in imports if "cockpit" in statement] == []
