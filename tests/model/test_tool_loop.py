"""The tool loop, through the real LiteLLM, against a scripted server."""

import json

import pytest
from model_dispatch import BUGGY_SOURCE, DOLLAR_PER_CALL_PRICE, FIXED_SOURCE, run_dispatch
from model_server import ErrorResponse, Reply, make_tool_call

from cockpit_tui.records.answers import Verdict


@pytest.fixture(autouse=True)
def buggy_project(repo):
    repo.commit_files({"calc.py": BUGGY_SOURCE})


def test_builtin_tools_read_search_edit_write_and_run(repo):
    result = run_dispatch(
        repo,
        Reply("Looking.", [("read", {"path": "calc.py"}), ("search", {"pattern": "a [-+] b"})]),
        make_tool_call("edit", path="calc.py", old="a - b", new="a + b"),
        make_tool_call("write", path="docs/new.md", content="é\n"),
        make_tool_call("run", command="cat docs/new.md; exit 3"),
        make_tool_call("read", path="docs"),
        "Fixed.",
    )
    assert result.outcome.text == "Fixed."
    assert result.server.tool_results == [
        BUGGY_SOURCE.rstrip(),
        "calc.py:2:    return a - b",
        "Edited.",
        "Written.",
        "é\n[Exit code 3.]",
        "docs/new.md",
    ]
    assert (repo.root / "calc.py").read_text() == FIXED_SOURCE


def test_usage_is_summed_over_requests_and_unknown_cost_is_none(repo):
    usage = run_dispatch(repo, *(make_tool_call("search", pattern=str(index)) for index in range(5)), "Done.").usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (6000, 1200, 300)
    assert usage.cost_usd is None


def test_invalid_tool_calls_return_errors_and_change_nothing(repo):
    (repo.root / "link").symlink_to(repo.records_directory)
    (repo.root / "image").write_bytes(b"\xff\xfe\x00")
    calls_by_error = {
        "outside the project": ("write", {"path": "link/escaped", "content": ""}),
        "is outside": ("read", {"path": f"../{repo.records_directory.name}/credential.json"}),
        "No such file": ("read", {"path": "..."}),
        "can't decode": ("read", {"path": "image"}),
        "occurs 2 times": ("edit", {"path": "calc.py", "old": "b", "new": "c"}),
        "occurs 0 times": ("edit", {"path": "calc.py", "old": "a * b", "new": "c"}),
        "content: is required": ("write", {"path": "calc.py"}),
        "an unpaired surrogate": ("write", {"path": "calc.py", "content": "\ud800"}),
        "not one valid JSON": ("write", '{"path": "calc.py", "content": "def ad'),
        "no tool 'reed'": ("reed", {}),
    }
    result = run_dispatch(repo, Reply(tool_calls=list(calls_by_error.values())), "Failed.")
    for expected_error, tool_result in zip(calls_by_error, result.server.tool_results, strict=True):
        assert tool_result.startswith("Error") and expected_error in tool_result
    assert (repo.root / "calc.py").read_text() == BUGGY_SOURCE
    assert not (repo.records_directory / "escaped").exists()


def test_edit_preserves_line_endings(repo):
    (repo.root / "calc.py").write_bytes(b"a\r\nb\r\nc\r\n")
    run_dispatch(repo, make_tool_call("edit", path="calc.py", old="a\nb", new="x\ny"), "Done.")
    assert (repo.root / "calc.py").read_bytes() == b"x\r\ny\r\nc\r\n"


def test_specialist_has_only_permitted_tools(repo):
    forbidden_calls = [("write", {"path": "x", "content": ""}), ("run", {"command": "touch x"})]
    result = run_dispatch(repo, Reply(tool_calls=forbidden_calls), "Done.", role="researcher", tools=["read"])
    assert [tool["function"]["name"] for tool in result.server.requests[0]["tools"]] == ["read", "search"]
    assert not (repo.root / "x").exists()


@pytest.mark.parametrize("cycle_length", [1, 3])
def test_repeated_calls_are_warned_and_then_aborted(repo, cycle_length):
    script = [make_tool_call("search", pattern=f"word{index % cycle_length}") for index in range(40)]
    result = run_dispatch(repo, *script)
    assert "looping" in result.outcome.error
    assert len(result.server.requests) == cycle_length + 6
    assert "Try something else" in result.server.tool_results[-1]


def test_rerunning_command_after_each_edit_is_not_loop(repo):
    script = []
    for index in range(7):
        script += [make_tool_call("write", path="counter", content=str(index)), make_tool_call("run", command="false")]
    assert run_dispatch(repo, *script, "Done.").outcome.text == "Done."


def test_dispatch_stops_before_call_that_would_exceed_allowance(repo):
    script = [make_tool_call("search", pattern=str(index)) for index in range(9)]
    result = run_dispatch(repo, *script, price=DOLLAR_PER_CALL_PRICE, allowance_usd=2.5)
    assert result.outcome.has_reached_allowance
    assert result.usage.cost_usd == 2


def test_long_conversation_is_trimmed_to_context_window_and_keeps_brief(repo):
    files = {f"{index}.txt": f"a line of file {index}\n" * 3000 for index in range(12)}
    repo.commit_files(files)
    result = run_dispatch(repo, *(make_tool_call("read", path=path) for path in files), "Done.", window=4096)
    assert result.outcome.text == "Done."
    for request in result.server.requests:
        assert len(json.dumps([request["messages"], request["tools"]])) / 3.5 + request["max_tokens"] < 4096
        assert "Fix add()" in request["messages"][1]["content"]
        assert [message["role"] for message in request["messages"][2:4]] in ([], ["assistant", "tool"])
    assert '"0.txt"' in result.server.requests[-1]["messages"][1]["content"]
    assert "of 3000.]" in result.server.tool_results[-1]


def test_context_window_shrinks_after_overflow_error(repo):
    files = {f"{index}.txt": f"line {index}\n" * 400 for index in range(4)}
    repo.commit_files(files)
    replies = iter([*(make_tool_call("read", path=path) for path in files), "Done."])
    overflow_error = ErrorResponse(400, "This model's maximum context length is 3000 tokens.")
    result = run_dispatch(repo, lambda request: overflow_error if len(json.dumps(request)) > 12_000 else next(replies))
    assert result.outcome.text == "Done."
    assert len(result.server.requests) > 5


@pytest.mark.parametrize("link_name", ["screenshot.png", "latest"])
def test_images_are_sent_with_brief(repo, link_name):
    (repo.records_directory / "target.PNG").write_bytes(b"\x89PNG")
    link_path = repo.records_directory / link_name
    link_path.symlink_to("target.PNG")
    result = run_dispatch(repo, '{"verdict": "reject"}', role="reviewer", answer_type=Verdict, images=[str(link_path)])
    image_part = result.server.requests[0]["messages"][1]["content"][1]
    assert image_part["image_url"]["url"] == "data:image/png;base64,iVBORw=="


def test_malformed_answer_is_corrected_in_same_conversation(repo):
    verdict = '{"verdict": "approve"}'
    script = [make_tool_call("read", path="calc.py"), "Fine.", verdict]
    assert run_dispatch(repo, *script, role="reviewer", answer_type=Verdict).outcome.text == verdict


def test_anthropic_request_enables_prompt_caching(repo):
    result = run_dispatch(repo, "An answer.", role="researcher", model="anthropic/claude-sonnet-4-5")
    assert "cache_control" in json.dumps(result.server.requests[0]["messages"][-1])


def test_anthropic_usage_is_priced_by_token_type(repo):
    usage = run_dispatch(repo, "An answer.", role="researcher", model="anthropic/claude-sonnet-4-5").usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (1000, 200, 50)
    assert usage.cost_usd == pytest.approx((500 * 3 + 200 * 0.3 + 300 * 3.75 + 50 * 15) / 1e6)


@pytest.mark.parametrize(("model", "expected_effort"), [("openai/gpt-5", "low"), ("openai/gpt-4o", None)])
def test_effort_is_sent_only_to_a_model_that_supports_it(repo, model, expected_effort):
    result = run_dispatch(repo, Reply("Done."), role="researcher", model=model, effort="low")
    assert result.server.requests[0].get("reasoning_effort") == expected_effort
