"""Extraction of the JSON answer from a worker's output."""

import json
import re

import pytest
from harness import make_reviewer, make_step, make_worker
from hypothesis import given
from hypothesis import strategies as st

from cockpit_tui.records import pattern_answers
from cockpit_tui.records.answers import Answer, PlanAnswer, Verdict, WorkAnswer
from cockpit_tui.records.parsing import InvalidAnswerError, extract_report_text, parse_answer, parse_answer_extras

APPROVAL_JSON = '{"verdict": "approve"}'
# `WorkAnswer` and its subclasses accept plain text.
STRUCTURED_ANSWER_TYPES = [answer_type for answer_type in Answer.__subclasses__() if answer_type is not WorkAnswer]
assert {Verdict, pattern_answers.ComparisonAnswer} <= set(STRUCTURED_ANSWER_TYPES)


@pytest.mark.parametrize(
    "text",
    [
        APPROVAL_JSON,
        f"It reads {{well}}, I'd \"say.\n{APPROVAL_JSON}\n",
        f"```json\n{APPROVAL_JSON}\n```",
        f"```json\n{APPROVAL_JSON}\n```\nI hope that helps!",
        f'First I thought {{"verdict": "reject"}}, but:\n{APPROVAL_JSON}',
        "{'verdict': 'Approve', }",
        '{"verdict": "approve", "score": null, "findings": ["a } and a \\" and a \\\\"]}',
        f"A brief.\n{Verdict.json_template}\n{APPROVAL_JSON}",
    ],
)
def test_last_json_object_is_the_answer(text):
    assert parse_answer(text, Verdict).is_approved


@pytest.mark.parametrize(
    "text",
    [
        "",
        f"```json\n{APPROVAL_JSON}\n```\nOn second thought, I reject it.",
        "approve",
        '{"verdict": "looks fine"}',
        json.dumps({"verdict": "approve", "findings": re.findall('"(<[^"]*>)"', Verdict.json_template)[1:]}),
        '{"verdict": "approve", "findings": [{"text": "cut"}',
        '{"verdict": "reject", "draft": {"verdict": "approve"}',
        '{"verdict": "reject", "verdict": "approve"}',
        f"{APPROVAL_JSON} is what I would say if it worked",
        '{"a":' * 100_000 + "1" + "}" * 100_000,
        "\\" * 2_000_000 + "}",
    ],
    ids=lambda text: text[:50],
)
def test_output_without_a_valid_final_object_is_rejected(text):
    with pytest.raises(InvalidAnswerError):
        parse_answer(text, Verdict)


@given(st.text(), st.text(min_size=1).filter(lambda text: not text.startswith("<")))
def test_summary_is_parsed_after_any_prose(prose, summary):
    assert parse_answer(f"{prose}.\n{json.dumps({'summary': summary})}", WorkAnswer).summary == summary


@given(st.text(alphabet='{}[]":,\\ a1`\n'))
def test_arbitrary_text_does_not_crash_the_parser(text):
    assert isinstance(extract_report_text(text), str) and parse_answer_extras(text).cost_usd is None


@pytest.mark.parametrize("answer_type", STRUCTURED_ANSWER_TYPES)
@pytest.mark.parametrize("suffix", ["", "\n", "\nDone."])
def test_echoed_brief_is_rejected_even_if_it_quotes_an_answer(answer_type, suffix):
    with pytest.raises(InvalidAnswerError):
        parse_answer(
            f"The report:\n```\n{APPROVAL_JSON}\n```\nEnd with:\n{answer_type.json_template}{suffix}", answer_type
        )


@pytest.mark.parametrize("answer_type", STRUCTURED_ANSWER_TYPES)
def test_template_with_different_whitespace_is_rejected(answer_type):
    with pytest.raises(InvalidAnswerError):
        parse_answer(answer_type.json_template.replace('": ', '":  '), answer_type)


def test_echoed_template_yields_no_report_and_no_question():
    echo = f"Is this done?\n{WorkAnswer.json_template}\n"
    assert (extract_report_text(echo), parse_answer(echo, WorkAnswer).question) == ("", "")


def test_placeholder_question_is_ignored():
    answer = parse_answer(json.dumps(json.loads(WorkAnswer.json_template) | {"summary": "<b>Added it</b>"}), WorkAnswer)
    assert (answer.summary, answer.question) == ("<b>Added it</b>", "")


def test_tasks_fail_without_a_question_if_workers_echo_their_briefs(repo):
    echo_script = 'if [ "$COCKPIT_TASK" = edit ]; then echo x > x; fi; cat "$BRIEF"'
    repo.write_config(
        make_worker("echo", echo_script, roles=["coder", "researcher"]),
        make_reviewer(echo_script),
        limits={"attempts": 1},
    )
    result = repo.run_plan(make_step("idle"), make_step("edit"), make_step("read", assignee="researcher"))
    assert (result.exit_code, set(result.task_statuses.values())) == (1, {"failed"})


def test_work_answer_may_be_plain_text():
    assert parse_answer("I changed {a} and b.", WorkAnswer).summary == "I changed {a} and b."


def test_work_answer_may_be_only_a_question():
    assert parse_answer('{"question": "Which port?"}', WorkAnswer).question == "Which port?"


def test_report_is_the_prose_followed_by_the_summary():
    assert extract_report_text('The details.\n```json\n{"summary": "In short"}\n```') == "The details.\n\nIn short"


def test_malformed_list_does_not_discard_the_other_extras():
    extras = parse_answer_extras('{"summary": "", "cost_usd": 0.5, "issues": 7, "ideas": [{"title": "Cache \\ud800"}]}')
    assert (extras.cost_usd, extras.issues, extras.ideas[0].title) == (0.5, [], "Cache \ufffd")


def test_plan_answer_distinguishes_step_ids_1_1_and_1_10():
    steps = '[{"step_id": 1.1, "action": "a"}, {"step_id": 1.10, "action": "b", "dependencies": [1.1]}]'
    plan = parse_answer(f'{{"objective": "o", "steps": {steps}}}', PlanAnswer).plan
    assert plan.compute_waves() == {"1.1": 1, "1.10": 2}
