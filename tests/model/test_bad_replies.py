"""Models that do not call tools, and replies that were recorded from a real small model."""

import json
from pathlib import Path

import pytest
from model_dispatch import BUGGY_SOURCE, FIXED_SOURCE, run_dispatch
from model_server import ErrorResponse, Reply

from cockpit_tui.records.answers import PlanAnswer, Verdict
from cockpit_tui.records.parsing import InvalidAnswerError, parse_answer

RECORDED_REPLIES = {path.stem: path.read_text() for path in (Path(__file__).parent / "replies").iterdir()}
MALFORMED_ANSWER_NAMES = sorted(
    name for name in RECORDED_REPLIES if name.startswith(("plan_", "review_")) and name != "plan_wrong_count"
)
TEST_SOURCE = "from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5\n"
BRIEF = "Fix add() in calc.py, so that test_calc.py passes."


@pytest.fixture(autouse=True)
def buggy_project(repo):
    repo.commit_files({"calc.py": BUGGY_SOURCE, "test_calc.py": TEST_SOURCE})


def read_changed_files(repo):
    """Return the content of each modified or untracked file in `repo`, by path."""
    return {path: (repo.root / path).read_text() for path in repo.run_git("ls-files", "-m", "-o").splitlines()}


@pytest.mark.parametrize("reply_name", MALFORMED_ANSWER_NAMES)
def test_malformed_plan_or_verdict_is_rejected(repo, reply_name):
    role, answer_type = ("planner", PlanAnswer) if reply_name.startswith("plan_") else ("reviewer", Verdict)
    outcome = run_dispatch(repo, RECORDED_REPLIES[reply_name], role=role, answer_type=answer_type).outcome
    with pytest.raises(InvalidAnswerError):
        parse_answer(outcome.text, answer_type)


def test_plan_with_fewer_steps_than_requested_is_valid(repo):
    # Plan approval judges the step count, so the parser does not.
    outcome = run_dispatch(repo, RECORDED_REPLIES["plan_wrong_count"], role="planner", answer_type=PlanAnswer).outcome
    assert len(parse_answer(outcome.text, PlanAnswer).plan.steps) == 2


@pytest.mark.parametrize("role", ["coder", "researcher"])
@pytest.mark.parametrize(
    "script",
    [
        json.loads(RECORDED_REPLIES["action_read_loop"]),
        [RECORDED_REPLIES["tool_fake_tool_response_tag"]],
        [RECORDED_REPLIES["rewrite_unchanged_file"]],
        [Reply(RECORDED_REPLIES["truncated_at_max_tokens"], finish_reason="length")],
        [""],
    ],
)
def test_textual_tool_calls_and_truncated_replies_are_not_submitted(repo, role, script):
    outcome = run_dispatch(repo, *script, role=role, brief=BRIEF).outcome
    assert "no usable answer" in outcome.error and not outcome.text
    assert not read_changed_files(repo)


def test_fabricated_test_output_does_not_overwrite_test_file(repo):
    result = run_dispatch(repo, RECORDED_REPLIES["tool_prose_fence_invented_test_output"], brief=BRIEF)
    assert read_changed_files(repo) == {"calc.py": FIXED_SOURCE}
    tool_loop_request, whole_file_request = result.server.requests
    assert "tools" in tool_loop_request and "tools" not in whole_file_request
    assert BUGGY_SOURCE in whole_file_request["messages"][1]["content"]


def test_unlabeled_code_block_replaces_matching_file(repo):
    repo.commit_files({"even.py": "def is_even(n):\n    return n % 2 == 1\n"})
    reply = RECORDED_REPLIES["rewrite_fence_trailing_prose"]
    result = run_dispatch(repo, reply, brief="Fix the is_even function.", tool_calls=False)
    assert read_changed_files(repo) == {"even.py": "def is_even(n):\n    return n % 2 == 0\n"}
    assert "The issue was" in result.outcome.text
    assert len(result.server.requests) == 1


@pytest.mark.parametrize(
    ("model", "tools_error"),
    [
        ("openai/x", ErrorResponse(400, "Unknown field: tools.")),
        ("llamafile/x", ErrorResponse(500, "tools param requires --jinja")),
    ],
)
def test_labeled_code_blocks_write_multiple_files_with_nested_blocks(repo, model, tools_error):
    markdown = "# Use\n```python\nadd(1, 2)\n```\nThat is all.\n"
    reply = f"**calc.py**\n```python\n{FIXED_SOURCE}```\n\nFile: `docs/use.md`\n```markdown\n{markdown}```"
    run_dispatch(repo, tools_error, reply, brief=BRIEF, model=model)
    assert read_changed_files(repo) == {"calc.py": FIXED_SOURCE, "docs/use.md": markdown}


@pytest.mark.parametrize(
    "reply",
    [
        pytest.param(f"calc.py\n```\n{FIXED_SOURCE}# ... rest of the file\n```", id="elided"),
        pytest.param(f"calc.py\n```\n{FIXED_SOURCE}", id="unterminated"),
        pytest.param(f"calc.py\n```\n{FIXED_SOURCE}```\nREADME.md\n```\nNever shown\n```", id="not-in-prompt"),
        pytest.param(f"calc.py\n```\n{FIXED_SOURCE}```\n../outside.py\n```\nx\n```", id="outside-project"),
        pytest.param(f"calc.py\n```\n{BUGGY_SOURCE}```", id="unchanged"),
    ],
)
def test_reply_with_invalid_code_block_writes_nothing_and_is_retried(repo, reply):
    result = run_dispatch(repo, reply, brief=BRIEF, tool_calls=False)
    assert not read_changed_files(repo) and not (repo.root.parent / "outside.py").exists()
    assert len(result.server.requests) > 1


def test_single_function_does_not_replace_whole_file(repo):
    repo.commit_files({"calc.py": f"{BUGGY_SOURCE}\n\ndef one():\n    pass\n"})
    run_dispatch(repo, f"```python\n{FIXED_SOURCE}```", brief=BRIEF, tool_calls=False)
    assert not read_changed_files(repo)


def test_request_is_retried_without_schema_if_server_rejects_it(repo):
    verdict = '{"verdict": "reject"}'
    script = [ErrorResponse(400, "No schemas."), verdict]
    result = run_dispatch(repo, *script, role="reviewer", answer_type=Verdict, tool_calls=False)
    assert result.outcome.text == verdict
    assert ["response_format" in request for request in result.server.requests] == [True, False]


def test_fix_is_applied_when_model_repeats_it_until_length_limit(repo):
    text = f"The final files:\n\ncalc.py\n```\n{FIXED_SOURCE}```\n\n" * 9 + "calc.py\n```\ndef"
    result = run_dispatch(repo, Reply(text, finish_reason="length"), tool_calls=False)
    assert (repo.root / "calc.py").read_text() == FIXED_SOURCE
    assert (result.outcome.error, len(result.server.requests)) == ("", 1)
